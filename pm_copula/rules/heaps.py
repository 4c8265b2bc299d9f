"""Heaping: values that far more rows share than their neighbours, such as round prices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import Column
from pm_copula.data.privacy import SEVERAL_PEOPLE
from pm_copula.rules.one_column import Range
from pm_copula.rules.rule import FALSE_ALARM, Rule, in_words

MOST_HEAPS = 1_000
# A value's count is compared with that of so many values on either side.
NEIGHBOURS = 3
SHOWN = 3


@dataclass(frozen=True)
class Heaps(Rule):
    """Rising ``values`` of a column, and the share of the rows on each."""

    column: int
    values: Array
    shares: Array

    @classmethod
    def found(
        cls, column: int, x: Array, once: Array, weight: Array, step: float
    ) -> "Heaps | None":
        """Look for heaps in ``x``, which is rounded to ``step``, or not at all if that is zero.

        ``once`` is ``x`` without each person's repeats. A column is heaped if some counts of people
        are too high for a Poisson rate that is even among their neighbours, by the rule of
        Benjamini and Hochberg (1995). Then all shared values are kept.
        """
        distinct, counts = np.unique(once[~np.isnan(once)], return_counts=True)
        shared = np.flatnonzero(counts >= SEVERAL_PEOPLE)
        if len(shared) < 2:
            return None
        first = (shared - NEIGHBOURS).clip(min=0)
        last = (shared + NEIGHBOURS).clip(max=len(counts) - 1)
        through = np.append(0, np.cumsum(counts))
        places = (distinct[last] - distinct[first]) / step + 1 if step else np.inf
        rate = (through[last + 1] - through[first]) / places
        # A smooth density can be steep, as near zero, but a heap stands above both its sides.
        for side in (-1, 1):
            neighbour = (shared + side).clip(0, len(counts) - 1)
            adjacent = np.rint(abs(distinct[neighbour] - distinct[shared]) / (step or np.nan)) == 1
            rate = np.maximum(rate, adjacent * counts[neighbour])
        chance = pdtrc(counts[shared] - 1, rate) / np.maximum(-np.expm1(-rate), 1e-300)
        # One spike at the commonest value is a point mass, which the marginals have already.
        chance = np.sort(np.delete(chance, counts[shared].argmax()))
        if not (chance < FALSE_ALARM * np.arange(1, len(chance) + 1) / len(counts)).any():
            return None
        kept = np.sort(shared[np.argsort(-counts[shared], kind="stable")[:MOST_HEAPS]])
        known = ~np.isnan(x)
        totals = np.bincount(np.searchsorted(distinct, x[known]), weight[known])
        return cls(column, distinct[kept], totals[kept] / totals.sum())

    @property
    def columns(self) -> list[int]:
        """The one column."""
        return [self.column]

    def broken(self, cells: Array) -> Mask:
        """Mark no row, since heaping is a matter of shares."""
        return np.zeros(len(cells), bool)

    def described(self, columns: Sequence[Column]) -> str:
        """Name the largest heaps."""
        largest = np.sort(self.values[np.argsort(-self.shares, kind="stable")[:SHOWN]])
        column = columns[self.column]
        examples = ", ".join(in_words(column, value) for value in largest)
        return f"{column.name} heaps on {len(self.values)} values such as {examples}"

    def catchments(self, column: Column, drawn: Array) -> "Catchments":
        """Give each heap the range around it that holds its share of a model's draws."""
        from scipy.optimize import isotonic_regression

        drawn = drawn[~np.isnan(drawn)]
        distinct, counts = np.unique(drawn, return_counts=True)
        masses = distinct[counts > 1]
        smooth = distinct[counts == 1]
        lacking = ~np.isin(self.values, masses)
        if len(smooth) < 2 or not lacking.any():
            return Catchments(np.zeros(1), np.zeros(1), masses)
        values = self.values[lacking]
        shares = self.shares[lacking] * len(drawn) / len(smooth)
        shares /= max(1, shares.sum())

        levels = np.linspace(0, 1, len(smooth))
        before = np.cumsum(shares) - shares
        # What is left between the catchments must not be negative, so it has to rise.
        free_below = np.interp(values, smooth, levels) - shares / 2 - before
        free_below = isotonic_regression(free_below, weights=shares).x.clip(0, 1 - shares.sum())
        ends = (free_below + before)[:, None] + shares[:, None] * [0, 1]
        ends, heaped = np.interp(ends.ravel(), levels, smooth), values.repeat(2)
        # Between two catchments, the draws follow the column's quantiles.
        between = Catchments.onto(column, drawn)
        place = np.searchsorted(ends, between.drawn)
        kept = place == 2 * np.searchsorted(values, between.heaped)
        nodes = np.sort([np.r_[ends, between.drawn[kept]], np.r_[heaped, between.heaped[kept]]])
        return Catchments(nodes[0], nodes[1], masses)


@dataclass(frozen=True)
class Catchments:
    """A rising map through the points ``(drawn, heaped)``, which is flat at each heap.

    It keeps ranks, and so dependence. The model's own point ``masses`` stay where they are.
    """

    drawn: Array
    heaped: Array
    masses: Array

    @classmethod
    def onto(cls, column: Column, drawn: Array) -> "Catchments":
        """Give draws the quantiles of a column."""
        drawn = np.sort(drawn)
        levels = (np.arange(len(drawn)) + 0.5) / len(drawn)
        distinct, first, counts = np.unique(drawn, return_index=True, return_counts=True)
        once = first[counts == 1] if (counts == 1).any() else first
        return cls(drawn[once], column.quantile(levels[once]), distinct[counts > 1])

    def applied(self, x: Array) -> Array:
        """Heap drawn values."""
        beyond = x - x.clip(self.drawn[0], self.drawn[-1])
        return np.where(np.isin(x, self.masses), x, np.interp(x, self.drawn, self.heaped) + beyond)

    def source_range(self, wanted: Range) -> Range:
        """Return the values that are moved into ``wanted``."""
        ends = np.array(wanted)
        beyond = ends - ends.clip(self.heaped[0], self.heaped[-1])
        # An end that is on a heap takes in its whole catchment.
        low = -np.interp(-wanted.low, -self.heaped[::-1], -self.drawn[::-1]) + beyond[0]
        high = np.interp(wanted.high, self.heaped, self.drawn) + beyond[1]
        inside = self.masses[(wanted.low <= self.masses) & (self.masses <= wanted.high)]
        return Range(inside.min(initial=low), inside.max(initial=high))
