"""A copula taken apart into tensors and the rest, and put together again."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from pm_copula.distributions.copulas.dependence import Dependence
from pm_copula.distributions.marginals.columns import Columns, Scores, spread
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import may_hold_nan


@dataclass(frozen=True)
class Joint:
    """Marginals and a dependence, some columns of which are a random variable.

    The variable's op keeps a copy without tensors, and takes the tensors as its inputs.
    """

    dependence: Dependence
    marginals: Columns
    columns: tuple[int, ...]  # those that the variable holds
    known: tuple[int, ...] = ()  # those that it is conditioned on
    given: Tensor = None  # their values, (..., len(known))
    names: tuple[Hashable, ...] | None = None  # of all d columns
    uncensors: bool = False  # whether draws replace a known cell on a censoring limit
    ranged: tuple[int, ...] = ()  # those of the known that have a range, and NaN as their value
    ranges: Tensor = None  # their lower and upper limits, (..., 2, len(ranged))
    whitens: bool = False  # whether draws are the residuals of the known cells

    @property
    def d(self) -> int:
        """The number of columns, held or not."""
        return self.dependence.d

    def flatten(self) -> list[Tensor]:
        """List the tensors."""
        given = [self.given] * bool(self.known) + [self.ranges] * bool(self.ranged)
        return [*self.dependence.params, *self.marginals.flatten(), *given]

    def bind(self, params: Iterable[Tensor]) -> Self:
        """Return a copy with other tensors, in the order of `flatten`."""
        params = iter(params)
        dependence = self.dependence.bind(params)
        marginals = self.marginals.bind(params)
        given = next(params) if self.known else None
        ranges = next(params) if self.ranged else None
        return replace(self, dependence=dependence, marginals=marginals, given=given, ranges=ranges)

    def stripped(self) -> Self:
        """Return a copy without tensors."""
        return self.bind(repeat(None))

    def ready(self, params: Iterable[Tensor]) -> Self:
        """Return a copy with tensors to compute from; it can no longer be flattened."""
        joint = self.bind(params)
        return replace(joint, marginals=joint.marginals.merged())

    def whole_rows(self, cells: Tensor, columns: Sequence[int]) -> Tensor:
        """Place the cells of some columns in rows of all d, with NaN in the others."""
        return spread(cells, columns, range(self.d), np.nan)

    def given_rows(self, like: Tensor) -> Tensor:
        """Return the given values as whole rows, broadcast against others."""
        return self.whole_rows(self.given, self.known) + pt.zeros_like(like)

    def given_scores(self, like: Tensor) -> tuple[Tensor, Scores]:
        """Evaluate the marginals at the given values, broadcast against whole rows."""
        return self.evaluate(self.given_rows(like), self.known, may_hold_nan(self.given))

    def evaluate(
        self, rows: Tensor, columns: Sequence[int], has_gaps: bool
    ) -> tuple[Tensor, Scores]:
        """Evaluate the marginals on whole rows, whose gaps lie within the given ranges."""
        own, scores = self.marginals.evaluate(rows, columns, has_gaps or bool(self.ranged))
        if not self.ranged:
            return own, scores
        low, high = (
            self.whole_rows(self.ranges[..., end, :], self.ranged) + pt.zeros_like(scores.lower)
            for end in (0, 1)
        )
        start = self.marginals.limit_scores(low, self.ranged, is_lower=True)
        stop = self.marginals.limit_scores(high, self.ranged, is_lower=False)
        # A range of one value is that point, unless the column has point masses.
        is_dense = ~np.isin(np.arange(self.d), self.marginals.with_atoms(self.ranged))
        is_possible = (start < stop) | (is_dense & pt.eq(low, high) & ~pt.isinf(start))
        own = check_parameters(own, is_possible, msg="each given range holds some probability")
        is_gap = pt.isnan(rows) & is_possible
        more = len(set(self.ranged) - set(self.marginals.with_atoms(columns)))
        return pt.switch(((rows < low) | (rows > high)).any(-1), -np.inf, own), Scores(
            lower=pt.switch(is_gap, start, scores.lower),
            upper=pt.switch(is_gap, stop, scores.upper),
            is_complete=False,
            intervals=scores.intervals + more,
            bounded_below=scores.bounded_below + more,
            bounded_above=scores.bounded_above + more,
        )

    def checked(self, result: Tensor, rows: Tensor, is_logp: bool = False) -> Tensor:
        """Make a result on whole rows raise on invalid parameters; a quantile accepts any."""
        return self.marginals.checked(self.dependence.checked(result, is_logp), rows, is_logp)

    def logp(self, rows: Tensor, columns: Sequence[int], has_gaps: bool) -> Tensor:
        """Return the joint logp of some columns of whole rows, not conditioned on any."""
        own, scores = self.evaluate(rows, columns, has_gaps)
        return own + self.dependence.log_joint(scores)


def held_and_known(
    d: int, names: Sequence | None, given: Iterable[Any], columns: Any
) -> tuple[list[int], list[int]]:
    """Find the columns that a variable holds and those that are given, from its arguments."""
    known = positions(given, d, names, "given")
    if columns is None:
        return [j for j in range(d) if j not in known], known
    return positions([columns] if isinstance(columns, str) else columns, d, names, "columns"), known


def positions(keys: Iterable[Any], d: int, names: Sequence | None, argument: str) -> list[int]:
    """Find columns by name or by number; negative numbers count from the end."""
    keys, found = list(keys), []
    for key in keys:
        if names is not None and key in names:
            found.append(names.index(key))
        elif isinstance(key, int | np.integer) and -d <= key < d:
            found.append(int(key) % d)
        else:
            allowed = f"column numbers below {d}" + (
                f" or the names {list(names)}" if names else ""
            )
            hint = " To name columns, give the marginals as a mapping." * (
                names is None and isinstance(key, str)
            )
            raise ValueError(f"`{argument}` must hold {allowed}, but got {keys}.{hint}")
    if len(set(found)) < len(found):
        raise ValueError(f"`{argument}` names a column twice: {keys}.")
    return found
