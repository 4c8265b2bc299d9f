"""What the Archimedean copulas share: one parameter, as θ or as Kendall's τ, and rotations."""

# The methods of the dependence are documented once, on Dependence.
# ruff: noqa: D102

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from pm_copula._compat import draw_with_next_rng
from pm_copula.distributions.copulas.base import Copula, Marginals
from pm_copula.distributions.copulas.dependence import Dependence, Draw
from pm_copula.distributions.copulas.pairs import Pair, PairFamily, one_of, refuse_unmet
from pm_copula.distributions.kernels import archimedean
from pm_copula.distributions.kernels.compiling import Kernel
from pm_copula.distributions.kernels.ops import KernelOp, RowOp, on_rows
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import TINY, Tensor, magnitude

# A row with k intervals is an alternating sum of 2ᵏ terms, which soon loses its digits.
MOST_INTERVALS = 8
# The columns that each rotation turns over, as in pyvinecopulib; None stands for all.
TURNED = {0: (), 90: (0,), 180: None, 270: (1,)}


class Generator:
    """The operations that follow from a family's two functions; see `kernels.archimedean`.

    Numba links by name, so each of a family's functions has the family's name in its own.
    """

    def __init__(self, generator: Kernel, log_derivative: Kernel) -> None:
        module = generator.__module__
        self.log_joint = RowOp(archimedean.log_joint(generator, log_derivative), module)
        self.draw_given = KernelOp(archimedean.draw_given(generator, log_derivative), module)


@dataclass(frozen=True, eq=False)
class Archimedean(Dependence, PairFamily):
    """An exchangeable dependence with the one parameter θ, which grows with its strength."""

    rotation: int = 0

    core_ndims = (0,)
    generator: ClassVar[Generator]
    independence: ClassVar[float]  # the θ at which there is none
    has_either_sign: ClassVar[bool] = False  # whether, for two columns, -θ is θ rotated by 90

    @staticmethod
    @abstractmethod
    def theta_of(tau: Tensor) -> Tensor:
        """Return the θ that has a valid Kendall's τ."""

    @classmethod
    def from_tau(cls, tau: Tensor) -> Tensor:
        return _theta_of(cls, tau, 0, 2)

    @classmethod
    def pair_requirements(cls, theta: Tensor, nu: Tensor) -> dict[str, Tensor]:
        return cls((theta,), 2).requirements()

    @property
    def is_signed(self) -> bool:
        """Whether θ may be negative."""
        return self.has_either_sign and self.d == 2

    @property
    def _theta(self) -> Tensor:
        return magnitude(self.params[0]) if self.is_signed else self.params[0]

    def requirements(self) -> dict[str, Tensor]:
        if self.is_signed:
            return {"theta is finite, and -1 < tau < 1": self._theta < np.inf}
        taus = "-1 < tau <= 0" if self.rotation in (90, 270) else "0 <= tau < 1"
        words = f"{self.independence:g} <= theta < inf, and {taus}"
        return {words + self._remedy(): (self._theta >= self.independence) & (self._theta < np.inf)}

    def _remedy(self) -> str:
        """Say how to get dependence of the other sign."""
        if self.has_either_sign:
            return ", since only two columns can have negative dependence"
        if self.rotation in (90, 270):
            return " (for positive dependence, use rotation=0 or 180)"
        width = "" if self.d == 2 else ", on two columns or on a pair of a VineCopula"
        return f" (for negative dependence, use rotation=90 or 270 with a negative tau{width})"

    def _is_turned(self) -> Tensor:
        if self.is_signed:
            return (self.params[0] < 0)[..., None] & np.array([True, False])
        turned = TURNED[self.rotation]
        return np.isin(np.arange(self.d), range(self.d) if turned is None else turned)

    def _unrotated(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """Return the limits as the plain family sees them, if it can take that many."""
        # A lower end costs a difference. An upper one does too, once its column is turned over.
        counts = {0: scores.bounded_below, 180: scores.bounded_above}
        self.check_intervals(counts.get(self.rotation, scores.intervals))
        if not (self.rotation or self.is_signed):
            return scores.lower, scores.upper
        is_turned = self._is_turned()
        lower = pt.switch(is_turned, -scores.upper, scores.lower)
        return lower, pt.switch(is_turned, -scores.lower, scores.upper)

    def check_intervals(self, count: int) -> None:
        if count > MOST_INTERVALS:
            raise ValueError(
                f"A {self.name}Copula takes at most {MOST_INTERVALS} columns that have point "
                f"masses or limits, but got {count}. GaussianCopula and StudentTCopula take any."
            )

    def log_joint(self, scores: Scores) -> Tensor:
        return on_rows(self.generator.log_joint, *self._unrotated(scores), (self._theta, 0))

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        return self.draw_given(rng, batch, Scores.unknown((*batch, self.d)))

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        size = (*batch, self.d)
        rng, u = draw_with_next_rng(pt.random.uniform, size=size, rng=rng, dtype="float64")
        others = (self._theta, 0), (pt.maximum(u, TINY), 1)
        z = on_rows(self.generator.draw_given, *self._unrotated(scores), *others)
        return rng, pt.switch(self._is_turned(), -z, z)


class ArchimedeanCopula(Copula):
    """Marginals joined by the `Archimedean` dependence that a subclass names."""

    family: ClassVar[type[Archimedean]]

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        marginals: Marginals,
        theta: Any = None,
        *,
        tau: Any = None,
        rotation: int = 0,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        dependence = partial(cls._dependence, *one_of("theta", theta, tau), rotation)
        return cls.join(dependence, None, marginals, given, columns, **kwargs)

    @classmethod
    def pair(cls, theta: Any = None, *, tau: Any = None, rotation: int = 0) -> Pair:
        """Create a pair for `VineCopula`.

        Parameters
        ----------
        theta, tau : tensor_like of float, optional
            The family's parameter, or Kendall's τ. Give one; it may vary by row.
        rotation : {0, 90, 180, 270}, default 0
            90 turns the pair's first column over, 270 its second, and 180 both. ``tau`` is
            negative under 90 and 270. `FrankCopula` has no rotation, and takes either sign.

        Returns
        -------
        Pair

        Examples
        --------
        >>> import pm_copula as pmc
        >>> pmc.GumbelCopula.pair(tau=-0.4, rotation=90)
        <Gumbel 90 pair>
        """
        name, value = one_of("theta", theta, tau)
        cls._check_rotation(rotation)
        if isinstance(value, Constant):
            cls._dependence(name, value, rotation, 2)
        return Pair(cls.family, value, is_tau=name == "tau", rotation=int(rotation))

    @classmethod
    def _check_rotation(cls, rotation: Any) -> None:
        if not isinstance(rotation, int | np.integer) or rotation not in TURNED:
            raise ValueError(f"`rotation` must be 0, 90, 180 or 270, but got {rotation!r}.")
        if rotation and cls.family.has_either_sign:
            raise ValueError(f"{cls.__name__} is symmetric: give a negative parameter instead.")

    @classmethod
    def _dependence(cls, name: str, value: Tensor, rotation: int, d: int) -> Archimedean:
        """Return the dependence of d columns, and refuse a constant that is out of range."""
        cls._check_rotation(rotation)
        if d != 2 and rotation in (90, 270):
            raise ValueError(f"A rotation by {rotation} needs two columns, but there are {d}.")
        theta = value if name == "theta" else _theta_of(cls.family, value, rotation, d)
        result = cls.family((theta,), d, int(rotation))
        if isinstance(value, Constant):
            refuse_unmet(cls.family.name, result.requirements(), f"{name}={value.data}")
        return result


def _theta_of(family: type[Archimedean], tau: Tensor, rotation: int, d: int) -> Tensor:
    """Convert Kendall's τ to θ, which is NaN where τ is out of range."""
    tau = -tau if rotation in (90, 270) else tau
    is_valid = (tau < 1) & (tau > -1 if family.has_either_sign and d == 2 else tau >= 0)
    return pt.switch(is_valid, family.theta_of(pt.switch(is_valid, tau, 0.0)), np.nan)
