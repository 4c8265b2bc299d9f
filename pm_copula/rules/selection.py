"""Choose the relations that can be a recoding, and which of their columns to leave out.

No column may follow from itself or be worked out twice, and none may be bent by being worked out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pm_copula.closed_form.calibration.units import connected
from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import Column
from pm_copula.rules.candidates import BLURRED_ROWS, blurred, resized
from pm_copula.rules.flags import OneFlag
from pm_copula.rules.heaps import Catchments
from pm_copula.rules.identities import Identity
from pm_copula.rules.lookups import Blank, Lookup
from pm_copula.rules.orders import Order, is_wide
from pm_copula.rules.relation import Relation, has_room, is_circular
from pm_copula.rules.shapes import Shape

# A cell whose row lacks what it follows from is lost to the fit. At most this share may be.
MOST_LOST = 1 / 3


class Selection:
    """The ``relations`` that have been chosen so far, and the columns that they have ``added``."""

    def __init__(self, values: Array, shapes: Sequence[Shape], label: int | None) -> None:
        self.values, self.shapes, self.label = values, shapes, label
        self.columns = [shape.column for shape in shapes]
        self.relations: list[Relation] = []
        self.added: dict[int, Column] = {}
        self._recoding: list[Relation] = []

    def add_identity(self, identity: Identity) -> None:
        """Leave out the widest term that is not bent by it, or join dummies into one column."""
        flags = OneFlag(tuple(identity.columns), self._next_column)
        if self._is_one_flag(identity) and self._has_room(flags):
            return self._add(flags, flags.choice_column(self.columns, self.values))
        for rule in filter(self._has_room, identity.choices(self.values, self.shapes)):
            if self._bend(rule) <= 1:
                return self._add(rule)

    def _is_one_flag(self, identity: Identity) -> bool:
        cells = self.values[:, identity.terms]
        adds_to_one = (identity.weights == -1).all() and identity.constant == -1
        return bool(adds_to_one and np.isin(cells[~np.isnan(cells)], [0, 1]).all())

    def add_lookup(self, rule: Lookup) -> None:
        """Keep a lookup, unless those before it cover its rows."""
        new = rule.applies(self.values)
        for other in (other for other in self.relations if isinstance(other, Lookup)):
            alike = type(other) is type(rule) and other.target == rule.target
            if alike and (other.source != self.label or isinstance(rule, Blank)):
                new &= ~other.applies(self.values)
            # What a determined column fixes, its own source fixes too.
            new &= rule.complete or not (
                other.complete and other.target == rule.source != self.label
            )
        if not new.any():
            return
        if self.label in rule.columns:
            return self.relations.append(rule)
        target = self.values[:, rule.target]
        with_source = np.where(np.isnan(self.values[:, rule.source]), np.nan, target)
        lost = 1 - np.sum(~np.isnan(with_source)) / np.sum(~np.isnan(target))
        unbent = (
            lost <= MOST_LOST and _distance(with_source, target, self.columns[rule.target]) <= 1
        )
        if unbent and isinstance(rule, Blank):
            return self.relations.append(rule)
        # Several levels may each fix some of a column's cells.
        dropping = [r for r in self._recoding if not isinstance(r, Lookup) or r.complete]
        if unbent and has_room(rule, dropping) and not is_circular(rule, self._recoding):
            self._add(rule)

    def add_orders(self, pairs: list[Order]) -> None:
        """Work out ordered columns upwards or downwards, whichever has more merit."""
        sums = [set(rule.columns) for rule in self.relations if not isinstance(rule, Lookup)]
        pairs = [pair for pair in pairs if not any(set(pair.columns) <= each for each in sums)]
        ends = np.array([pair.columns for pair in pairs], np.intp).reshape(-1, 2)
        chain = connected(len(self.columns), *ends.T)[ends[:, 0]]
        for number in np.unique(chain):
            left = {(lower, upper) for lower, upper in ends[chain == number].tolist()}
            tried = {side: list(self._orders(left, side)) for side in (1, -1)}
            first = max(tried, key=lambda side: self._merit(tried[side]))
            for rule in tried[first]:
                self._add_order(rule)
                left -= {(base, rule.target)[::first] for base in rule.bases}
            for rule in self._orders(left, -first):
                self._add_order(rule)

    def _orders(self, pairs: set[tuple[int, int]], side: int) -> Iterator[Order]:
        links = sorted(pair[::side] for pair in pairs)
        for target in sorted({target for _, target in links}):
            bases = tuple(base for base, other in links if other == target)
            rule = Order(target, bases, side, gap=len(self.columns))
            if self._has_room(rule) and self._bend(rule) <= 1:
                yield rule

    def _merit(self, orders: list[Order]) -> tuple[int, int]:
        """Prefer more orders, and then to work out the emptier columns."""
        targets = self.values[:, [rule.target for rule in orders]].T
        return sum(len(rule.bases) for rule in orders), np.isnan(targets).sum()

    def _add_order(self, rule: Order) -> None:
        if self._has_room(rule):
            self._add(replace(rule, gap=self._next_column), rule.gap_column(self.columns))

    @property
    def _next_column(self) -> int:
        return len(self.columns) + len(self.added)

    def _add(self, rule: Relation, column: Column | None = None) -> None:
        self.relations.append(rule)
        self._recoding.append(rule)
        if column is not None:
            self.added[self._next_column] = column

    def _has_room(self, rule: Relation) -> bool:
        return has_room(rule, self._recoding)

    def _bend(self, rule: Identity | Order) -> float:
        """Work the target out from blurred inputs, and see how far any column moves.

        The unit is what sampling error allows.
        """
        width, [target] = len(self.columns), rule.targets
        rows = resized(np.flatnonzero(~np.isnan(self.values[:, rule.columns]).all(axis=1)))
        cells = np.zeros((BLURRED_ROWS, width + 1), order="F")
        cells[:, rule.columns], cells[:, width] = self.values[:, rule.columns][rows], np.nan
        gap = rule.gap_column(self.columns) if isinstance(rule, Order) else self.columns[target]
        shapes = [*self.shapes, Shape(gap, gap)]
        known: Mask = ~np.isnan(cells[:, target])
        rule.fill(cells, shapes)
        if rule.unsettled(cells).any(axis=1).sum() >= MOST_LOST * known.sum():
            return np.inf
        wide = isinstance(rule, Order) and is_wide(cells[:, width], cells[:, target])
        cells[:, rule.inputs] = blurred(cells[:, rule.inputs], jointly=True)
        if isinstance(rule, Order) and wide:
            onto = Catchments.onto(self.columns[target], rule.exact_target(cells)[known])
            shapes[target] = replace(shapes[target], catchments=onto)
            # Without the rule, the rows that lack the target would not get it from a wide gap.
            known = np.ones(len(cells), bool)
        cells[:, target] = np.nan
        rule.fill(cells, shapes)
        kept = ~rule.broken(cells)
        cells[~known, target] = np.nan
        return max(
            _distance(cells[kept, j], self.values[:, j], self.columns[j]) for j in rule.columns
        )


def _distance(new: Array, real: Array, column: Column) -> float:
    """Return the greatest difference of two cdfs, or of shares, over its usual sampling error."""
    if np.isnan(new).all():
        return np.inf
    gap = cdf_gaps(new, real)
    gap = np.diff(gap, prepend=0) if column.unordered else gap
    # The blurred rows have a sampling error of their own.
    return abs(gap).max() / np.sqrt(1 / np.sum(~np.isnan(real)) + 4 / BLURRED_ROWS)


def cdf_gaps(first: Array, second: Array) -> Array:
    """Return the differences of two samples' cdfs, at each of their values."""
    samples = [np.sort(x[~np.isnan(x)]) for x in (first, second)]
    both = np.union1d(*samples)
    return np.subtract(*(np.searchsorted(x, both, "right") / len(x) for x in samples))
