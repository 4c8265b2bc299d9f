"""Rules of a single column: its step, its calendar and its ceiling. Times are in seconds."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Array, Index, Mask, scrambled
from pm_copula.data.column import Column
from pm_copula.rules.rule import Rule, is_beyond_chance

DAY = 86_400
SECONDS = {"week": 7 * DAY, "day": DAY, "hour": 3_600, "minute": 60, "second": 1}
# The first day of 1970, from which times are counted, was a Thursday.
WEEKDAYS = ("Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday")
SHORTEST_MONTH = 28
LONGEST_MONTH = 31
# Beyond this, floats skip whole numbers and so have a step of their own.
LONGEST_WHOLE = 2.0**52
# How far from a whole number of ticks a value may be, relative to its size: single precision.
TICK_ERROR = 2e-7
FINEST_FRACTION = 100_000
CEILINGS = (1.0, 100.0)
# A column presses against a ceiling if this many values lie within half a deviation of it.
PRESSING_VALUES = 5


class Range(NamedTuple):
    """A closed range, whose ends may be infinite."""

    low: float
    high: float


@dataclass(frozen=True)
class ColumnRule(Rule):
    """A rule that a drawn value is made to obey by moving it a little."""

    column: int

    @property
    def columns(self) -> list[int]:
        """The one column."""
        return [self.column]

    @property
    def grain(self) -> float:
        """The widest space that the rule leaves between neighbouring values on a grid."""
        return 0.0

    @abstractmethod
    def applied(self, x: Array, limits: Range) -> Array:
        """Move values onto the rule, within the ``limits`` that the column must keep."""

    @abstractmethod
    def source_range(self, wanted: Range) -> Range:
        """Return a range that holds the values which ``applied`` moves into ``wanted``."""


@dataclass(frozen=True)
class Step(ColumnRule):
    """The values are ``(offset + k * size) / per`` for whole k. All three are whole numbers."""

    size: float
    offset: float
    per: float

    @classmethod
    def found(cls, column: int, distinct: Array, rounding: float) -> "Step | None":
        """Look for a step beyond the decimal ``rounding``, in sorted values that all differ."""
        per = max(1, round(1 / rounding)) if rounding else _denominator(distinct)
        if per is None or abs(distinct).max() * per > LONGEST_WHOLE:
            return None
        ticks = np.rint(distinct * per).astype(np.int64)
        size = max(int(np.gcd.reduce(np.diff(ticks))), 1)
        rule = cls(column, float(size), float(ticks[0] % size), float(per))
        if rounding == 0:
            # Any number is near enough to a step that is fine beside it.
            log_chance = np.log((2 * TICK_ERROR * abs(ticks[ticks != 0]) / size).clip(max=1))
            # The two closest values were bound to fit.
            sure = is_beyond_chance(np.sort(log_chance)[2:].sum(), 1)
            return rule if sure and not rule._off_step(distinct).any() else None
        coarser = size / (rounding * per)
        # One value sets the offset; if that is zero, it was a coincidence too.
        log_chance = -(len(distinct) - (rule.offset != 0)) * np.log(coarser)
        return rule if is_beyond_chance(log_chance, coarser) else None

    @property
    def grain(self) -> float:
        """The step."""
        return self.size / self.per

    def broken(self, cells: Array) -> Mask:
        """Mark the rows that are off the step."""
        return self._off_step(cells[:, self.column])

    def _off_step(self, x: Array) -> Mask:
        ticks = x * self.per
        nearest = self.offset + self.size * np.rint((ticks - self.offset) / self.size)
        return abs(ticks - nearest) > np.minimum(TICK_ERROR * abs(ticks), 0.5)

    def applied(self, x: Array, limits: Range) -> Array:
        """Round to the step."""
        k = np.rint(self._steps(x)).clip(*self._steps_within(limits))
        return (self.offset + k * self.size) / self.per + 0.0

    def source_range(self, wanted: Range) -> Range:
        """Reach half a step beyond the outermost values in range."""
        k = np.add(self._steps_within(wanted), [-0.5, 0.5])
        return Range(*(self.offset + k * self.size) / self.per)

    def _steps(self, x: Array | float) -> Array:
        return (np.multiply(x, self.per) - self.offset) / self.size

    def _steps_within(self, ends: Range) -> Range:
        low, high = self._steps(np.array(ends)).round(6)
        return Range(np.ceil(low), np.floor(high))

    def described(self, columns: Sequence[Column]) -> str:
        """Name the step."""
        column = columns[self.column]
        is_time = column.form in ("date", "duration")
        step = _duration(self.grain) if is_time else f"{self.grain:.6g}"
        return f"{column.name} moves in steps of {step}"


def _duration(seconds: float) -> str:
    for unit, size in SECONDS.items():
        if seconds % size == 0:
            return f"{seconds / size:g} {unit}{'s' * (seconds != size)}"
    return str(pd.Timedelta(seconds, "s"))


def _denominator(distinct: Array) -> int | None:
    """Return q if the closest values are 1/q apart, as with minutes in hours."""
    closest = np.diff(distinct).min()
    if not 1 / FINEST_FRACTION <= closest < 1:
        return None
    return round(1 / closest)


@dataclass(frozen=True)
class Months(ColumnRule):
    """The dates are ``shift`` seconds from the first of a month, one of each ``every`` months.

    A negative shift counts back, as the last day of a month does. ``phase`` tells which months.
    """

    shift: float
    every: int
    phase: int

    @classmethod
    def found(cls, column: int, distinct: Array) -> "Months | None":
        """Look for dates that share their place in the month."""
        if not is_beyond_chance(-(len(distinct) - 1) * np.log(SHORTEST_MONTH), 1):
            return None
        for months in (_month_of(distinct), _month_of(distinct) + 1):
            shift = distinct - _start_of(months)
            if np.ptp(shift) == 0 and abs(shift[0]) < SHORTEST_MONTH * DAY:
                every = int(np.gcd.reduce(np.diff(months)))
                return cls(column, float(shift[0]), every, int(months[0] % every))
        return None

    @property
    def grain(self) -> float:
        """The longest step."""
        return self.every * LONGEST_MONTH * DAY

    def broken(self, cells: Array) -> Mask:
        """Mark the rows on other days."""
        x = cells[:, self.column]
        return abs(self._date(np.rint(self._count(x))) - x) > 0

    def applied(self, x: Array, limits: Range) -> Array:
        """Take the nearest such date."""
        first, last = (self._count(end) if np.isfinite(end) else end for end in np.array(limits))
        return self._date(np.rint(self._count(x)).clip(np.ceil(first), np.floor(last)))

    def source_range(self, wanted: Range) -> Range:
        """Reach half a step further."""
        return Range(wanted.low - self.grain / 2, wanted.high + self.grain / 2)

    def _count(self, x: Array) -> Array:
        """Return how many of the rule's dates have passed, with the fraction of the next."""
        x = np.nan_to_num(x) - self.shift
        month = _month_of(x)
        fraction = (x - _start_of(month)) / (_start_of(month + 1) - _start_of(month))
        return (month + fraction - self.phase) / self.every

    def _date(self, count: Array) -> Array:
        return _start_of((self.phase + count * self.every).astype(np.int64)) + self.shift

    def described(self, columns: Sequence[Column]) -> str:
        """Name the day."""
        day = int(self.shift // DAY)
        which = {0: "the first day", -1: "the last day"}.get(day, f"day {day + (day > 0)}")
        month = "a month" if self.every == 1 else f"one month in {self.every}"
        return f"{columns[self.column].name} is {which} of {month}"


def _month_of(seconds: Array) -> Index:
    return np.floor(seconds).astype(np.int64).astype("M8[s]").astype("M8[M]").astype(np.int64)


def _start_of(month: Index) -> Array:
    return month.astype("M8[M]").astype("M8[s]").astype(np.int64).astype(float)


@dataclass(frozen=True)
class Weekdays(ColumnRule):
    """The dates fall only on the ``allowed`` days of ``WEEKDAYS``, once they are rounded."""

    allowed: Mask
    rounding: float

    @classmethod
    def found(cls, column: int, distinct: Array, rounding: float) -> "Weekdays | None":
        """Look for days of the week that no date falls on."""
        days = np.unique(distinct // DAY).astype(np.int64)
        allowed = np.bincount(days % 7, minlength=7) > 0
        log_chance = len(days) * np.log(allowed.mean())
        # Of the sets of days, at most 35 have any one size.
        return cls(column, allowed, rounding) if is_beyond_chance(log_chance, 35) else None

    def broken(self, cells: Array) -> Mask:
        """Mark the rows on other days."""
        x = cells[:, self.column]
        return ~self.allowed[_weekday(x)] & ~np.isnan(x)

    def applied(self, x: Array, limits: Range) -> Array:
        """Share the other days' dates among all allowed days, lest Monday get every Sunday."""
        days = np.flatnonzero(self.allowed)
        chosen = days[scrambled(x.astype(float).view(np.uint64)) % len(days)]
        x = np.rint(x / self.rounding) * self.rounding if self.rounding else x
        weekday = _weekday(x)
        moved = x + DAY * ((chosen - weekday + 3) % 7 - 3)
        moved += 7 * DAY * (1.0 * (moved < limits.low) - (moved > limits.high))
        return np.where(self.allowed[weekday], x, moved.clip(*limits))

    def source_range(self, wanted: Range) -> Range:
        """Reach three days further, and their rounding."""
        reach = 3 * DAY + self.rounding
        return Range(wanted.low - reach, wanted.high + reach)

    def described(self, columns: Sequence[Column]) -> str:
        """Name the days that are left out."""
        never = " or ".join(np.array(WEEKDAYS)[~self.allowed])
        return f"{columns[self.column].name} is never a {never}"


def _weekday(seconds: Array) -> Index:
    return (np.nan_to_num(seconds) // DAY % 7).astype(np.intp)


@dataclass(frozen=True)
class Ceiling(ColumnRule):
    """The values, whose step is ``rounding``, are at most ``height``, as percentages are."""

    height: float
    rounding: float

    @classmethod
    def found(cls, column: int, x: Array, rounding: float) -> "Ceiling | None":
        """Look for a ceiling that the values press against."""
        height = next((height for height in CEILINGS if abs(x).max() <= height), None)
        if height is None or rounding >= height:
            return None
        pressing = np.count_nonzero(x > height - x.std() / 2)
        return cls(column, height, rounding) if pressing >= PRESSING_VALUES else None

    def broken(self, cells: Array) -> Mask:
        """Mark the rows above the ceiling."""
        return cells[:, self.column] > self.height

    def applied(self, x: Array, limits: Range) -> Array:
        """Reflect what spills over, which unlike clipping piles nothing up."""
        wall = self.height + self.rounding / 2
        return np.where(x > wall, 2 * wall - x, x).clip(*limits)

    def source_range(self, wanted: Range) -> Range:
        """Return the range itself: one that reaches a column's limit is left open anyway."""
        return wanted

    def described(self, columns: Sequence[Column]) -> str:
        """Name the ceiling."""
        return f"{columns[self.column].name} is at most {self.height:g}"
