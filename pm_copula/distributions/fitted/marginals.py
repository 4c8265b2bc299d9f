"""The marginals of fitted models, as blocks of columns that compile once for all of them."""

# The methods are documented once, on Univariate.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.distributions.fitted.piecewise import unwarped, warped
from pm_copula.distributions.marginals.columns import Block
from pm_copula.distributions.marginals.log_tails import (
    FAR,
    LOG_2PI,
    Tails,
    Tensor,
    log_sum,
    normal_tails,
)
from pm_copula.distributions.marginals.pymc_families import Bounds
from pm_copula.distributions.marginals.spline import Tabulated
from pm_copula.distributions.marginals.univariate import Univariate

# An indicator whose score is positive where it is set; the dependence gives its real chance.
FLAG = ColumnMarginal(np.array([0.0, 1.0]), np.array([0.5, 0.5]), None)


@dataclass(frozen=True, eq=False)
class Warped(Univariate):
    """The columns whose scores under a ``warp`` are standard normal."""

    warp: Warp = field(kw_only=True)
    has_density = True

    def logp(self, x: Tensor) -> Tensor:
        z, log_slope = warped(self.warp, x)
        return log_slope - (z**2 + LOG_2PI) / 2

    def tails(self, x: Tensor) -> Tails:
        return normal_tails(self.score(x))

    def last_atom(self, x: Tensor) -> Tensor:
        return pt.full_like(x, -np.inf)

    def score(self, x: Tensor) -> Tensor:
        return warped(self.warp, x)[0]

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return unwarped(self.warp, z)


@dataclass(frozen=True, eq=False)
class Moved(Univariate):
    """Columns whose scores are moved to a mixture's margins, as in files of formats 1 and 2.

    The ``warp`` is from its part's scores. The margins' moments are ``(columns, components)``.
    """

    warp: Warp = field(kw_only=True)
    log_weight: Array = field(kw_only=True)
    mean: Array = field(kw_only=True)
    sd: Array = field(kw_only=True)

    def logp(self, x: Tensor) -> Tensor:
        z = self.score(x)
        standard = (z[..., None] - self.mean) / self.sd
        margin = log_sum(self.log_weight - np.log(self.sd) - standard**2 / 2)
        return self.parts[0].logp(x) - pt.switch(pt.abs(z) < FAR, z**2 / 2 + margin, 0.0)

    def tails(self, x: Tensor) -> Tails:
        return normal_tails(self.score(x))

    def last_atom(self, x: Tensor) -> Tensor:
        return self.parts[0].last_atom(x)

    def bounds(self) -> Bounds:
        return self.parts[0].bounds()

    def score(self, x: Tensor) -> Tensor:
        z = self.parts[0].score(x)
        return pt.switch(pt.abs(z) < FAR, warped(self.warp, z)[0], z)

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return self.parts[0].quantile(unwarped(self.warp, z))


class OfClass(Univariate):
    """In each row, the one of its ``parts`` whose position is the parameter."""

    def core_ndims(self) -> list[int | None]:
        return [None]

    def _each(self, function: Callable[[Univariate], Tensor]) -> Tensor:
        return by_class(self.params[0][..., None], [function(part) for part in self.parts])

    def logp(self, x: Tensor) -> Tensor:
        return self._each(lambda part: part.logp(x))

    def tails(self, x: Tensor) -> Tails:
        sides = zip(*(part.tails(x) for part in self.parts), strict=True)
        return Tails(*(by_class(self.params[0][..., None], side) for side in sides))

    def last_atom(self, x: Tensor) -> Tensor:
        return self.parts[0].last_atom(x)

    def bounds(self) -> Bounds:
        return self.parts[0].bounds()

    def score(self, x: Tensor) -> Tensor:
        return self._each(lambda part: part.score(x))

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return self._each(lambda part: part.quantile(z))


def by_class(label: Tensor, each: Sequence[Tensor]) -> Tensor:
    """Take for each row the result of its class."""
    chosen = each[0]
    for k, own in enumerate(each[1:], 1):
        chosen = pt.switch(pt.eq(label, k), own, chosen)
    return chosen


def tabulated_blocks(
    classes: Sequence[dict[int, ColumnMarginal]],
    label: Tensor,
    adapt: Callable[[Univariate, int, list[int]], Univariate] = lambda law, k, columns: law,
) -> list[Block]:
    """Join columns of a kind into blocks. Each class has its marginals by column."""
    kinds: dict[Any, list[int]] = {}
    for j in classes[0]:
        kinds.setdefault(tuple(Tabulated.of(each[j]).kind for each in classes), []).append(j)
    blocks = []
    for columns in kinds.values():
        laws = (Tabulated.of(tuple(each[j] for j in columns)) for each in classes)
        parts = tuple(adapt(law, k, columns) for k, law in enumerate(laws))
        law = parts[0] if len(parts) == 1 else OfClass((label,), parts)
        blocks.append(Block(law, tuple(columns), is_vector=True))
    return blocks
