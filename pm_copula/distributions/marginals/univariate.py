"""What a copula needs from a marginal: its density, tails, point masses and quantiles.

A ``.dist()`` is parsed into a small tree that holds parameters but no random variable, so the
copula can take the parameters as its own inputs and put the tree together again later.
"""

# The methods are documented once, on Univariate.
# ruff: noqa: D102

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, singledispatch
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import constant_fold
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneConst

from pm_copula.distributions.graphs import as_floatx, is_random_variable, last_length, with_width
from pm_copula.distributions.marginals.log_tails import (
    LOG_ZERO,
    SQRT_2,
    TINY,
    Tails,
    Tensor,
    log_subtract,
    normal_tails,
    saturated_score,
)
from pm_copula.distributions.marginals.missing import only_where, varies
from pm_copula.distributions.marginals.pymc_families import (
    LOGP,
    QUANTILE,
    SCORE,
    TAILS,
    Bounds,
    is_tabled,
    lookup,
    support,
)

# Quantiles are bisected on a log scale, which reaches values of any size to 13 digits. For a
# density the scale is ±exp(|t| - 700), and so spans all floats; for counts it is sinh(t).
LOG_SMALLEST = 700
DENSITY_REACH, DENSITY_STEPS = 2.0 * LOG_SMALLEST, 54
COUNT_REACH, COUNT_STEPS = 36.0, 50
LARGEST_COUNT = 2.0**62  # fits an int64


@dataclass(frozen=True, eq=False)
class Univariate(ABC):
    """A distribution on the line. Its methods and their gradients are defined at any finite x."""

    params: tuple[Tensor, ...]
    parts: tuple["Univariate", ...] = ()

    def flatten(self) -> list[Tensor]:
        """List the parameters of the whole tree."""
        return [*self.params, *(param for part in self.parts for param in part.flatten())]

    def bind(self, params: Iterator[Tensor]) -> Self:
        """Return a copy that takes its parameters, in the order of `flatten`, from an iterator."""
        own = tuple(next(params) for _ in self.params)
        return replace(self, params=own, parts=tuple(part.bind(params) for part in self.parts))

    def core_ndims(self) -> list[int | None]:
        """For each of `flatten`, count the last axes that belong to one cell; None if unknown."""
        return [*[0] * len(self.params), *(n for part in self.parts for n in part.core_ndims())]

    def only_for(self, is_needed: Tensor) -> Self:
        """Return a copy in which the other cells' parameters, even NaN, have no effect."""
        pairs = zip(self.flatten(), self.core_ndims(), strict=True)
        return self.bind(p if n is None else only_where(is_needed, p, n) for p, n in pairs)

    def is_defined(self) -> Tensor:
        """Flag the cells that have no NaN among the parameters which vary from cell to cell."""
        is_defined = pt.as_tensor(np.True_)
        for param, core in zip(self.flatten(), self.core_ndims(), strict=True):
            if core is not None and varies(param, core):
                is_defined &= ~pt.isnan(param).any(tuple(range(param.ndim - core, param.ndim)))
        return is_defined

    def as_observed(self, x: Tensor) -> Tensor:
        """Round values as the point masses are rounded."""
        return rounded(x) if self.has_atoms else x

    @property
    def has_density(self) -> bool:
        """Whether some of the probability is spread continuously."""
        return any(part.has_density for part in self.parts)

    @property
    def has_atoms(self) -> bool:
        """Whether some of the probability sits in point masses."""
        return any(part.has_atoms for part in self.parts)

    @abstractmethod
    def logp(self, x: Tensor) -> Tensor:
        """Return the log mass at a point mass and the log density elsewhere."""

    @abstractmethod
    def tails(self, x: Tensor) -> Tails:
        """Return the log probabilities up to x and beyond it."""

    @abstractmethod
    def last_atom(self, x: Tensor) -> Tensor:
        """Return the largest point mass up to x, or minus infinity."""

    def bounds(self) -> Bounds:
        """Return the ends of the support."""
        return None, None

    def score(self, x: Tensor) -> Tensor:
        """Return the standard normal quantile of the cdf."""
        return self.tails(x).score()

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        """Invert `score`, without a gradient. Scores beyond 8 need ``extreme=True``."""
        reach = DENSITY_REACH if self.has_density else COUNT_REACH
        steps = DENSITY_STEPS if self.has_density else COUNT_STEPS
        target = normal_tails(z)

        def position(t: Tensor) -> Tensor:
            return pt.sign(t) * pt.exp(pt.abs(t) - LOG_SMALLEST) if self.has_density else pt.sinh(t)

        def halve(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
            middle = (low + high) / 2
            tails = self.tails(position(middle))
            excess = pt.switch(z < 0, tails.below - target.below, target.above - tails.above)
            is_past = pt.switch(pt.isnan(excess), middle > 0, excess >= 0)
            bracket = pt.switch(is_past, low, middle), pt.switch(is_past, middle, high)
            return low.type.filter_variable(bracket[0]), high.type.filter_variable(bracket[1])

        start = [pt.full_like(z, end, dtype="float64") for end in (-reach, reach)]
        brackets = pytensor.scan(halve, outputs_info=start, n_steps=steps, return_updates=False)
        low, high = (position(ends[-1]) for ends in brackets)
        atom = self.last_atom(high)
        x = pt.switch(atom >= low, atom, high)
        # A bracket that has kept one of its first ends holds no quantile: that lies beyond it.
        lower, upper = self.bounds()
        x = pt.switch(pt.eq(brackets[0][-1], -reach), -np.inf if lower is None else lower, x)
        return pt.switch(pt.eq(brackets[1][-1], reach), np.inf if upper is None else upper, x)


@dataclass(frozen=True, eq=False)
class Family(Univariate):
    """A distribution that is not made of others."""

    op: Any = None
    is_integer: bool = False

    @property
    def has_density(self) -> bool:
        return not self.is_integer

    @property
    def has_atoms(self) -> bool:
        return self.is_integer

    def core_ndims(self) -> list[int | None]:
        if isinstance(self.op, RandomVariable):
            return list(self.op.ndims_params)
        return [0 if hasattr(self.op, "rv_op") else None] * len(self.params)

    @cached_property
    def rv(self) -> Tensor:
        """The distribution as PyMC knows it."""
        if hasattr(self.op, "rv_op"):
            return self.op.rv_op(*self.params)
        if isinstance(self.op, RandomVariable):
            return self.op.make_node(_new_rng(), None, *self.params).default_output()
        # A symbolic CustomDist: its size, if it has one, is the first parameter.
        inputs = [NoneConst] if self.op.input_types[0] == NoneConst.type else []
        inputs += self.params
        return self.op(*inputs, *(_new_rng() for _ in self.op.input_types[len(inputs) :]))

    def bounds(self) -> Bounds:
        return support(self.rv, self.params)

    def logp(self, x: Tensor) -> Tensor:
        if not self.is_integer:
            safe, is_under, is_over = self._confine(x)
            return pt.switch(is_under | is_over, -np.inf, self._logp_inside(safe))
        lower, upper = self.bounds()
        safe = pt.floor(x) if lower is None else pt.maximum(pt.floor(x), lower)
        safe = safe if upper is None else pt.minimum(safe, upper)
        return pt.switch(pt.eq(x, safe), self._logp_inside(safe.astype("int64")), -np.inf)

    def _logp_inside(self, x: Tensor) -> Tensor:
        if own := lookup(LOGP, self.op):
            logp = own(x.astype("float64"), *self.params)
            return pt.switch(logp < LOG_ZERO / 2, -np.inf, logp)
        return pm.logp(self.rv, x)

    def tails(self, x: Tensor) -> Tails:
        safe, is_under, is_over = self._confine(x)
        if tails := lookup(TAILS, self.op):
            return tails(safe, *self.params).saturated(is_under, is_over)
        if score := lookup(SCORE, self.op):
            return normal_tails(score(safe, *self.params)).saturated(is_under, is_over)
        if self.rv.ndim:  # a logcdf that PyMC derives from a graph does not broadcast the value
            safe = safe + pt.zeros(constant_fold(tuple(self.rv.shape), raise_not_constant=False))
        below = pt.maximum(pm.logcdf(self.rv, safe), LOG_ZERO)
        return Tails(below, log_subtract(0.0, below)).saturated(is_under, is_over)

    def last_atom(self, x: Tensor) -> Tensor:
        return pt.floor(x) if self.is_integer else pt.full_like(x, -np.inf)

    def score(self, x: Tensor) -> Tensor:
        if score := lookup(SCORE, self.op):
            safe, is_under, is_over = self._confine(x)
            return saturated_score(score(safe, *self.params), is_under, is_over)
        return super().score(x)

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        if quantile := lookup(QUANTILE, self.op):
            return quantile(z, *self.params)
        if extreme or self.is_integer:
            return super().quantile(z)
        try:
            return pm.icdf(self.rv, pt.erfc(-z / SQRT_2) / 2, warn_rvs=False)
        except NotImplementedError:
            return super().quantile(z)

    def _confine(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Flag where the cdf is 0 or 1, and swap x there for a harmless point."""
        lower, upper = self.bounds()
        if self.is_integer:
            # The cast tells the gradient that a step function has no slope.
            x = pt.floor(pt.clip(x, -LARGEST_COUNT, LARGEST_COUNT)).astype("int64").astype(x.dtype)
        is_under = is_over = pt.as_tensor(np.False_)
        if lower is not None:
            is_under = x < lower if self.is_integer else x <= lower
        if upper is not None:
            is_over = x >= upper
        if lower is not None and upper is not None:
            inside = lower if self.is_integer else (lower + upper) / 2
        elif lower is not None:
            inside = lower + 1
        elif upper is not None:
            inside = upper - 1
        else:
            return x, is_under, is_over
        return pt.switch(is_under | is_over, inside, x), is_under, is_over


class Levels(Family):
    """A categorical distribution. Rows that share its probabilities share its few scores."""

    def score(self, x: Tensor) -> Tensor:
        [p] = self.params
        # Besides the rows, x may have an axis for the two ends of each cell.
        is_shared = x.ndim - p.broadcastable[:-1].count(False) >= 2
        if not (is_shared and p.type.shape[-1]):
            return super().score(x)
        levels = np.arange(-1.0, p.type.shape[-1])
        scores = super().score(pt.shape_padright(levels, p.ndim - 1))
        is_at = pt.eq(pt.floor(x).clip(levels[0], levels[-1])[..., None], levels)
        return (pt.moveaxis(scores, 0, -1) * is_at).sum(-1)


class PointMass(Univariate):
    """All the probability at one value, which need not be an integer."""

    has_density = False
    has_atoms = True

    def logp(self, x: Tensor) -> Tensor:
        return pt.switch(pt.eq(x, self.params[0]), np.float64(0), -np.inf)

    def tails(self, x: Tensor) -> Tails:
        return Tails(0.0, LOG_ZERO).saturated(x < self.params[0], np.False_)

    def last_atom(self, x: Tensor) -> Tensor:
        return pt.switch(x < self.params[0], -np.inf, self.params[0])

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return pt.zeros_like(z) + self.params[0]

    def bounds(self) -> Bounds:
        return self.params[0], self.params[0]


def just_below(x: Tensor) -> Tensor:
    """Step down to the next number of floatX, which turns ``P(X <= x)`` into ``P(X < x)``."""
    # JAX computes in floatX, whatever the graph says. This step rounds to one place at any x.
    limits = np.finfo(pytensor.config.floatX)
    step, least = np.float64(0.6 * limits.eps), np.float64(max(TINY, 1e3 * limits.tiny))
    return x - pt.maximum(pt.abs(x) * step, least)


def rounded(x: Tensor) -> Tensor:
    """Round to floatX as PyMC rounds observed values, so that they still meet their point mass."""
    return as_floatx(x).astype("float64")


def precise(x: Tensor) -> Tensor:
    """Return x in double precision.

    PyTensor stores ``3`` in one byte and divides by it in single precision, so a cast would come
    too late for a parameter that PyMC has derived, such as the scale of ``Gamma.dist(2, 3)``.
    """
    if x.dtype in ("float16", "float32") and x.owner and not x.name:
        op = x.owner.op
        if isinstance(op, Elemwise | DimShuffle):
            x = op(*(i if i.dtype == "bool" else precise(i) for i in x.owner.inputs))
    return pt.as_tensor(x.data.astype(float)) if isinstance(x, Constant) else x.astype("float64")


def describe(rv: Tensor) -> Univariate:
    """Parse any univariate ``.dist()``, or a monotone function of one."""
    return parse(rv.owner.op, rv)


@singledispatch
def parse(op: Any, rv: Tensor) -> Univariate:
    """Describe the output of a ``.dist()``, given with its op."""
    name = getattr(op, "_print_name", [op])[0]
    if not is_random_variable(rv):
        raise TypeError(f"Marginals must be made with `.dist()`, but one ends in {name}.")
    if op.ndim_supp != 0:
        raise ValueError(f"Marginals must be univariate, but {name} is not.")
    if isinstance(op, pm.Flat | pm.HalfFlat):
        raise ValueError(f"{name} cannot be a marginal of a copula: it is improper.")
    params = tuple(map(precise, op.dist_params(rv.owner)))
    if not (isinstance(op, RandomVariable) or hasattr(op, "rv_op")):
        params = tuple(x for x in rv.owner.inputs[: 1 + len(params)] if x.type != NoneConst.type)
    if isinstance(op, pm.Categorical) and (levels := last_length(params[0])):
        params = (with_width(params[0], levels),)  # JAX needs the number before it runs
    kind = Levels if isinstance(op, pm.Categorical) else Family
    family = kind(params, op=op, is_integer=not rv.dtype.startswith("float"))
    try:
        if not is_tabled(op):
            family.bind(param.type() for param in params).tails(pt.dscalar())
    except NotImplementedError:
        raise NotImplementedError(
            f"{name} cannot be a marginal of a copula: it has no logcdf."
        ) from None
    return family


@parse.register(pm.DiracDelta)
def _parse_point_mass(op: Any, rv: Tensor) -> Univariate:
    return PointMass((rounded(precise(rv.owner.inputs[-1])),))


def _new_rng() -> Any:
    return pytensor.shared(np.random.default_rng())
