"""What one column's level settles about another: its value, or that it is blank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.data.column import Column
from pm_copula.data.privacy import SEVERAL_PEOPLE
from pm_copula.rules.relation import Relation, confine
from pm_copula.rules.rule import in_words, is_beyond_chance
from pm_copula.rules.shapes import Shape, nearest_position

# Nearly all pairs of columns show within so many rows that they have no rule.
FIRST_ROWS = (16, 128, 1024)
# Without a rule, a column that is nearly determined is taken to differ in so many rows, at most.
NEAR_MISSES = 0.05
SHOWN_LEVELS = 4


@dataclass(frozen=True)
class Lookup(Relation):
    """Where column ``source`` has one of the rising ``keys``, ``target`` has that key's value.

    If it is ``complete`` the source has no other values, and the target is not modelled at all.
    """

    source: int
    target: int
    keys: Array
    values: Array
    complete: bool = False

    @property
    def columns(self) -> list[int]:
        """The source and the target."""
        return [self.source, self.target]

    @property
    def targets(self) -> list[int]:
        """The target."""
        return [self.target]

    @property
    def inputs(self) -> list[int]:
        """The source."""
        return [self.source]

    def applies(self, cells: Array) -> Mask:
        """Mark the rows whose source is a key."""
        source = cells[:, self.source]
        return self.keys[nearest_position(self.keys, source)] == source

    def _implied(self, cells: Array) -> Array:
        return self.values[nearest_position(self.keys, cells[:, self.source])]

    def broken(self, cells: Array) -> Mask:
        """Mark the rows with another value."""
        target = cells[:, self.target]
        return self.applies(cells) & ~np.isnan(target) & (target != self._implied(cells))

    def hidden(self, cells: Array) -> Mask:
        """Mark the rows whose target is fixed, or may be."""
        return self.complete | self.applies(cells) | np.isnan(cells[:, self.source])

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Look up the target. In a complete table, a value that one key has gives that key."""
        source, target = cells[:, self.source], cells[:, self.target]
        rows = np.isnan(target) & ~np.isnan(source) & (self.complete | self.applies(cells))
        target[rows] = self._implied(cells)[rows]
        if self.complete and len(self._sole):
            values = self.values[self._sole]
            rows = np.isnan(source) & np.isin(target, values)
            source[rows] = self.keys[self._sole][np.searchsorted(values, target[rows])]

    @cached_property
    def _sole(self) -> Index:
        """The positions of the values that only one key has, in rising order of value."""
        _, first, count = np.unique(self.values, return_index=True, return_counts=True)
        return first[count == 1]

    def narrow(self, low: Array, high: Array) -> None:
        """Keep to the keys that agree with both ranges, unless the source may be another value."""
        first, last = low[:, [self.source]], high[:, [self.source]]
        inside = (first <= self.keys) & (self.keys <= last)
        bound = inside.any(axis=1) & (self.complete | (first == last)[:, 0])
        inside &= (low[:, [self.target]] <= self.values) & (self.values <= high[:, [self.target]])
        for j, each in ((self.source, self.keys), (self.target, self.values)):
            ends = np.where(inside, each, np.inf).min(1), np.where(inside, each, -np.inf).max(1)
            confine(low, high, j, *np.where(bound, ends, np.nan))

    def described(self, columns: Sequence[Column]) -> str:
        """Name the value and its levels, or else only the two columns."""
        source, target = columns[self.source], columns[self.target]
        values = np.unique(self.values)
        if self.complete:
            return f"{source.name} determines {target.name}"
        value = "fixed" if len(values) > 1 else self._said(target, values[0])
        named = [in_words(source, key) for key in self.keys[:SHOWN_LEVELS]]
        more = len(self.keys) - SHOWN_LEVELS
        levels = " or ".join(named + [f"{more} others"] * (more > 0))
        return f"{target.name} is {value} where {source.name} is {levels}"

    def _said(self, target: Column, value: float) -> str:
        return in_words(target, value)


@dataclass(frozen=True)
class Blank(Lookup):
    """The target is missing at the keys, as a balance without a loan. The ``values`` are NaN."""

    @property
    def targets(self) -> list[int]:
        """None, since a blank cell can be imputed."""
        return []

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Fill nothing."""

    def narrow(self, low: Array, high: Array) -> None:
        """Narrow nothing."""

    def unsettled(self, cells: Array) -> Mask:
        """Mark the missing sources of rows that have a value."""
        return np.isnan(cells[:, [self.source]]) & ~np.isnan(cells[:, [self.target]])

    def _said(self, target: Column, value: float) -> str:
        return "blank"


@dataclass(frozen=True)
class Groups:
    """The ``rows`` of ``cells`` that have a ``source``, sorted by it, and one of each person.

    Each of the ``keys`` has so many rows as ``sizes`` says.
    """

    cells: Array
    source: int
    keys: Array
    rows: Index
    sizes: Index

    @classmethod
    def of(cls, cells: Array, source: int, once: Array) -> "Groups":
        """Sort the rows by ``once``, which is the source without each person's repeats."""
        rows = np.argsort(once, kind="stable")[: np.count_nonzero(~np.isnan(once))]
        starts = np.flatnonzero(np.diff(once[rows], prepend=-np.inf))
        return cls(cells, source, once[rows[starts]], rows, np.diff(starts, append=len(rows)))

    @cached_property
    def _starts(self) -> Index:
        return np.cumsum(self.sizes) - self.sizes

    def _spread(self, keys: Index, each: int, targets: Index) -> Array:
        """Return ``(keys, each, targets)`` cells, spread over each key's rows."""
        places = self._starts[keys, None] + np.arange(each) * self.sizes[keys, None] // each
        return self.cells[self.rows[places][..., None], targets]

    def _count(self, marks: Mask) -> Index:
        return np.add.reduceat(marks.astype(np.intp), self._starts)

    def _constants(self, x: Array) -> tuple[Array, Mask]:
        """Return each key's only value of ``x`` or else NaN, and mark the keys with several."""
        low, high = (extreme.reduceat(x, self._starts) for extreme in (np.fmin, np.fmax))
        return np.where(low == high, low, np.nan), low < high

    def determined(
        self, targets: Index, columns: Sequence[Column], rivals: int
    ) -> Iterator[Lookup]:
        """Find the ``targets`` that have one value for each key."""
        first = self.rows[self._starts].repeat(self.sizes)
        for count in FIRST_ROWS:
            some = slice(None, None, 1 + len(first) // count)
            own, theirs = (self.cells[np.ix_(rows[some], targets)] for rows in (self.rows, first))
            targets = targets[~(abs(own - theirs) > 0).any(axis=0)]
        for target in targets.tolist():
            x = self.cells[self.rows, target]
            values, varies = self._constants(x)
            people = self._count(~np.isnan(x))
            distinct, counts = np.unique(x[~np.isnan(x)], return_counts=True)
            variety = 1 - np.sum((counts / counts.sum()) ** 2) if len(counts) else 0
            # Each key's first row was bound to fit.
            log_chance = (people - 1).clip(min=0).sum() * np.log1p(-min(NEAR_MISSES, variety / 10))
            if varies.any() or not is_beyond_chance(log_chance, rivals):
                continue
            kept = people >= SEVERAL_PEOPLE
            if columns[self.source].levels and columns[target].levels:
                # The file lists the levels anyway.
                kept = np.isin(values, distinct[counts >= SEVERAL_PEOPLE])
            if kept.any():
                yield Lookup(self.source, target, self.keys[kept], values[kept], bool(kept.all()))

    def constant(self, targets: Index) -> Iterator[Lookup]:
        """Find the ``targets`` that several people of some key have, all with one value."""
        keys = np.flatnonzero(self.sizes >= SEVERAL_PEOPLE)
        for count in FIRST_ROWS[:2]:
            some = self._spread(keys, min(count, int(self.sizes.max())), targets)
            alike = np.fmin.reduce(some, axis=1) >= np.fmax.reduce(some, axis=1)
            alike |= np.isnan(some).all(axis=1)
            keys, targets = keys[alike.any(axis=1)], targets[alike.any(axis=0)]
        for target in targets.tolist():
            x = self.cells[self.rows, target]
            values, _ = self._constants(x)
            kept = ~np.isnan(values) & (self._count(~np.isnan(x)) >= SEVERAL_PEOPLE)
            if kept.any():
                yield Lookup(self.source, target, self.keys[kept], values[kept])

    def fixed(self, targets: Index, rivals: int) -> Iterator[Lookup]:
        """Find the same, for the keys at which that is beyond chance."""
        for rule in self.constant(targets):
            x = self.cells[self.rows, rule.target]
            sizes = self._count(~np.isnan(x))
            sure = np.zeros(len(self.keys), bool)
            for value in np.unique(rule.values):
                sure |= _surely_all(self._count(x == value), sizes, rivals)
            if (kept := np.isin(rule.keys, self.keys[sure])).any():
                yield Lookup(self.source, rule.target, rule.keys[kept], rule.values[kept])

    def blank(self, gappy: Index, rivals: int) -> Iterator[Blank]:
        """Find the ``gappy`` columns that some keys never have."""
        keys = np.flatnonzero(self.sizes >= SEVERAL_PEOPLE)
        perhaps = np.isnan(self._spread(keys, FIRST_ROWS[0], gappy)).all(axis=1).any(axis=0)
        for target in gappy[perhaps].tolist():
            missing = self._count(np.isnan(self.cells[self.rows, target]))
            sure = _surely_all(missing, self.sizes, rivals) & (self.sizes >= SEVERAL_PEOPLE)
            if sure.any():
                yield Blank(self.source, target, self.keys[sure], np.full(sure.sum(), np.nan))


def _surely_all(hits: Index, sizes: Index, rivals: int) -> Mask:
    """Mark the keys whose rows are all hits, beyond what hits at random would give."""
    whole = (hits == sizes) & (sizes > 0)
    others = hits < sizes
    if not (whole.any() and others.any()):
        return np.zeros_like(whole)
    rate = hits.sum() / sizes.sum()
    if not hits[others].any():
        # The chance that each key has all hits or none.
        each = np.logaddexp(sizes * np.log(rate), sizes * np.log1p(-rate))
        if is_beyond_chance(each[sizes > 0].sum(), rivals):
            return whole
    # Hits may be much commoner for some keys than others, so the rule is weighed against the most.
    most = max(rate, ((hits + 1) / (sizes + 2))[others].max())
    return whole & is_beyond_chance(sizes * np.log((1 + most) / 2), rivals * len(sizes))
