"""One column's drawn numbers, given the form that its real values have."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.column import Column
from pm_copula.rules.heaps import Catchments
from pm_copula.rules.one_column import Ceiling, ColumnRule, Range, Step

# A column with no more steps than this is a scale, which ends at its least and greatest value.
SCALE_STEPS = 12


@dataclass(frozen=True)
class Shape:
    """A column with its own rules, which are applied in order.

    Attributes
    ----------
    modelled
        The column without the cells that a level fixes.
    among
        The only values that the column has, if it is the source of a lookup.
    is_open
        Whether it is a sum or a gap, which goes as far as the other cells take it.
    """

    column: Column
    modelled: Column
    rules: Sequence[ColumnRule] = ()
    among: Array | None = None
    is_open: bool = False
    catchments: Catchments | None = None

    @cached_property
    def grain(self) -> float:
        """The widest space between neighbouring values, or zero."""
        rounding = 1.0 if self.column.levels else self.column.step
        return max([rounding, *(rule.grain for rule in self.rules)])

    @property
    def is_scale(self) -> bool:
        """Whether the column has few values."""
        return bool(self.column.levels) or np.ptp(self.column.profile) <= SCALE_STEPS * self.grain

    @cached_property
    def limits(self) -> Range:
        """The least and greatest value that a cell can be drawn with."""
        low, high = self.column.limits
        ceilings = (rule.height for rule in self.rules if isinstance(rule, Ceiling))
        return Range(low, min([high, *ceilings]))

    @cached_property
    def solved_limits(self) -> Range:
        """The same for a cell that is worked out, which stays on a scale."""
        on_scale = self.is_scale and not (self.column.levels or self.is_open)
        return Range(*self.column.profile[[0, -1]]) if on_scale else self.limits

    @cached_property
    def reach(self) -> Range:
        """The range in which a modelled cell is plausible: the seen one, twice as wide."""
        low, high = self.modelled.limits
        if self.column.levels:
            return Range(low, high)
        least, most = self.modelled.profile[[0, -1]]
        spare = (most - least) / 2
        return Range(max(low, least - spare), min(high, most + spare))

    def drawn(self, x: Array) -> Array:
        """Shape a model's draws."""
        x = x if self.catchments is None else self.catchments.applied(x)
        if not self.rules and self.among is None:
            return self.modelled.tidy(x)
        # Rounding twice would favour the values that lie towards even numbers.
        return self._ruled(replace(self.modelled, step=0.0).tidy(x))

    def nearest(self, x: Array) -> Array:
        """Move numbers that were worked out from others to the closest that the column has."""
        return self._ruled(x.clip(*self.solved_limits))

    def _ruled(self, x: Array) -> Array:
        if self.column.levels:
            return np.rint(x)
        if self.among is not None:
            return self.among[nearest_position(self.among, x)]
        for rule in self.rules:
            x = rule.applied(x, self.limits)
        return self.column.rounded(x.clip(*self.limits))

    def source_range(self, wanted: Range) -> Range:
        """Return a range that holds the draws which end up in ``wanted``, and few others."""
        if self.column.levels:
            return wanted
        ends = wanted
        if self.among is not None:
            edges = np.r_[-np.inf, (self.among[1:] + self.among[:-1]) / 2, np.inf]
            first = np.searchsorted(self.among, wanted.low)
            ends = Range(edges[first], edges[np.searchsorted(self.among, wanted.high, "right")])
        elif not any(rule.grain for rule in self.rules) and self.column.step:
            per = max(1, round(1 / self.column.step))
            ends = Step(0, self.column.step * per, offset=0, per=per).source_range(ends)
        for rule in reversed(self.rules if self.among is None else ()):
            ends = rule.source_range(ends)
        if self.catchments is not None:
            ends = self.catchments.source_range(ends)
        # What spills over a limit comes back inside, so a range that reaches the limit is open.
        low = -np.inf if wanted.low <= self.limits.low else ends.low
        high = np.inf if wanted.high >= self.limits.high else ends.high
        return Range(low, high)

    def has_value_in(self, wanted: Range) -> bool:
        """Tell whether some drawn value can lie in a range."""
        low, high = max(wanted.low, self.limits.low), min(wanted.high, self.limits.high)
        if low > high or not np.isfinite([low, high]).all() or high - low > self.grain:
            return low <= high
        return bool(low <= self._ruled(np.array([(low + high) / 2]))[0] <= high)


def nearest_position(rising: Array, x: Array) -> Array:
    """Return the position of the value that is closest to each ``x``."""
    return np.searchsorted((rising[1:] + rising[:-1]) / 2, x)
