"""What a family of copulas supplies. It sees only normal scores, never a marginal."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

from pymc.distributions.dist_math import check_parameters

from pm_copula.distributions.graphs import shape_of
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import Tensor

Draw: TypeAlias = tuple[Any, Tensor]  # the next state of the generator, and scores (..., d)


@dataclass(frozen=True, eq=False)
class Dependence(ABC):
    """The joint distribution of d scores, each of which alone is standard normal."""

    params: tuple[Tensor, ...]
    d: int

    name: ClassVar[str]
    core_ndims: ClassVar[tuple[int, ...]]  # of each parameter; any axes before them are batch axes

    @abstractmethod
    def requirements(self) -> dict[str, Tensor]:
        """Return the conditions on the parameters, each under the words that state it."""

    @abstractmethod
    def log_joint(self, scores: Scores) -> Tensor:
        """Return the copula's log density at the points, plus the log probability of the intervals.

        The probability is given the points. The result has one value for each row.
        """

    @abstractmethod
    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        """Draw rows of scores."""

    @abstractmethod
    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        """Draw rows of scores that lie on their points and within their intervals."""

    def check_intervals(self, count: int) -> None:  # noqa: B027
        """Raise if a row with this many intervals is beyond the family's reach."""

    def residuals(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        """Draw what is left of each score given the earlier ones: independent standard normals."""
        raise ValueError("Residuals need `corr` to be an AR1, ARMA, Exchangeable or Factor.")

    def bind(self, params: Iterator[Tensor]) -> Self:
        """Return a copy that takes its parameters from an iterator."""
        return replace(self, params=tuple(next(params) for _ in self.params))

    def batch_shapes(self) -> list[tuple]:
        """Return the batch shape of each parameter."""
        pairs = zip(self.params, self.core_ndims, strict=True)
        return [shape_of(param)[: param.ndim - core] for param, core in pairs]

    def checked(self, x: Tensor, is_logp: bool = True) -> Tensor:
        """Make a tensor raise on invalid parameters; in a model, a logp becomes minus infinity."""
        return check_all(x, self.requirements(), is_logp)


def check_all(x: Tensor, requirements: dict[str, Tensor], is_logp: bool) -> Tensor:
    """Make a tensor raise unless all conditions hold, with the words of one that does not."""
    for words, condition in requirements.items():
        x = check_parameters(x, condition, msg=words, can_be_replaced_by_ninf=is_logp)
    return x
