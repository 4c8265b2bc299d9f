"""The rules of a format-2 file, whose density is one of all columns.

That density keeps its answers. Rows are drawn from it, or from the ``wider`` one that was fitted
with the gaps of orders as further columns, as if the columns that rules work out were not in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import Column
from pm_copula.models.density import Density
from pm_copula.rules.density import RuledDensity
from pm_copula.rules.gaps import GapTrees
from pm_copula.rules.identities import Identity
from pm_copula.rules.lookups import Blank, Lookup
from pm_copula.rules.orders import Order
from pm_copula.rules.recoding import Recoding
from pm_copula.rules.relation import Relation, confine, has_room, is_circular
from pm_copula.rules.shapes import Shape


def determined(source: int, target: int, keys: Array, table: Array) -> Lookup:
    """Read a lookup whose ``table`` is NaN where it is not known."""
    known = ~np.isnan(table)
    return Lookup(source, target, keys[known], table[known], bool(known.all()))


def blank(source: int, target: int, keys: Array, blank: Mask) -> Blank:
    """Read a rule that lists all of its source's values, and marks the ``blank`` ones."""
    return Blank(source, target, keys[blank], np.full(blank.sum(), np.nan))


@dataclass(frozen=True)
class GaplessOrder(Relation):
    """Column ``lower`` is at most ``upper``, by a gap of ``least`` to ``most`` with no density.

    It works nothing out, so a row that breaks it is drawn again.
    """

    lower: int
    upper: int
    least: float
    most: float

    @property
    def columns(self) -> list[int]:
        """The lower column and the upper."""
        return [self.lower, self.upper]

    @property
    def targets(self) -> list[int]:
        """None."""
        return []

    @property
    def inputs(self) -> list[int]:
        """Both columns."""
        return self.columns

    def as_order(self, side: int = 1, gap: int = -1) -> Order:
        """Return the order that works out the upper column, or with ``side=-1`` the lower."""
        base, target = self.columns[::side]
        return Order(target, (base,), side, gap, strict=self.least > 0)

    def broken(self, cells: Array) -> Mask:
        """Mark the rows that are out of order."""
        return self.as_order().broken(cells)

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Fill nothing."""

    def narrow(self, low: Array, high: Array) -> None:
        """Keep the columns the least gap apart."""
        confine(low, high, self.upper, low[:, self.lower] + self.least, np.nan)
        confine(low, high, self.lower, np.nan, high[:, self.upper] - self.least)

    def described(self, columns: Sequence[Column]) -> str:
        """Write the inequality."""
        return self.as_order().described(columns)


@dataclass(frozen=True)
class PatternsOfFormat2:
    """Rules that number the schema's columns, and after them the gap of each order.

    ``give_way`` lists the terms of identities, in the order in which they were solved for.
    """

    rules: tuple[Any, ...] = ()
    give_way: tuple[int, ...] = ()
    wider: Any = None
    gaps: GapTrees | None = None

    def drawing(self, density: Density) -> RuledDensity | None:
        """Return what a model with this density is to draw from, if it has rules."""
        if not self.rules:
            return None
        schema = density.schema
        drawn: Density = self.wider.density if self.wider else density
        width, features = len(schema.columns), len(schema.features)
        added = dict(enumerate(drawn.schema.features[features:], start=width))
        label = width - 1 if schema.label else None
        recoding: list[Relation] = []
        others, gap = [], width
        for rule in self.rules:
            choices: list[Relation] = []
            if isinstance(rule, Identity):
                terms = sorted(rule.columns, key=self.give_way.index)
                choices = [
                    replace(rule, priority=(j, *(i for i in terms if i != j))) for j in terms
                ]
            elif isinstance(rule, GaplessOrder):
                choices = [rule.as_order(side, gap) for side in (1, -1) if gap in added]
                gap += 1
            elif type(rule) is Lookup and label not in rule.columns:
                if not is_circular(rule, recoding):
                    recoding.append(rule)
                continue
            if chosen := next((each for each in choices if has_room(each, recoding)), None):
                recoding.append(chosen)
            elif not isinstance(rule, Identity):
                others.append(rule)
        free = (*range(features), *added)
        return RuledDensity(drawn, Recoding(schema, (*recoding, *others), added, free), self.gaps)
