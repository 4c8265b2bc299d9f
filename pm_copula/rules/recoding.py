"""A table's cells as its free columns, and back."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import UNSEEN, Column
from pm_copula.data.schema import Rows, Schema
from pm_copula.rules.heaps import Heaps
from pm_copula.rules.identities import Identity, solve_jointly
from pm_copula.rules.lookups import Blank, Lookup
from pm_copula.rules.one_column import ColumnRule, Range
from pm_copula.rules.orders import Order
from pm_copula.rules.relation import Relation
from pm_copula.rules.rule import Rule
from pm_copula.rules.shapes import Shape

SHOWN_RULES = 30
# The relative error of adding up the ends of ranges.
RANGE_ERROR = 1e-12

Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Recoding:
    """The rules of a table, and the columns that are left to model.

    Attributes
    ----------
    modelled
        By position, the columns that rules add, and those of which they hide some cells.
    free
        The positions of the features of the density.
    """

    schema: Schema
    rules: tuple[Rule, ...]
    modelled: dict[int, Column]
    free: tuple[int, ...]

    @classmethod
    def plain(cls, schema: Schema) -> "Recoding":
        """Leave a table as it is."""
        return cls(schema, (), {}, tuple(range(len(schema.features))))

    def of_kind(self, kind: type[Kind]) -> list[Kind]:
        """Return the rules of one class."""
        return [rule for rule in self.rules if isinstance(rule, kind)]

    @cached_property
    def relations(self) -> list[Relation]:
        """The rules between columns."""
        return [rule for rule in self.rules if isinstance(rule, Relation)]

    @property
    def has_heaps(self) -> bool:
        """Whether the draws of some column are to be moved onto its real values' shares."""
        return bool(self.of_kind(Heaps) or self.of_kind(Order))

    @cached_property
    def of_density(self) -> "Recoding":
        """The same without blanks and rules about the label, which only drawn rows keep.

        What a class fixes is evidence of that class, and so stays in the density.
        """
        label = len(self.schema.columns) - 1 if self.schema.label else None
        rules = (r for r in self.rules if not isinstance(r, Blank) and label not in r.columns)
        return replace(self, rules=tuple(rules))

    @cached_property
    def columns(self) -> list[Column]:
        """The schema's columns, and those that rules add."""
        own = self.schema.columns
        return [*own, *(self.modelled[j] for j in sorted(self.modelled) if j >= len(own))]

    @cached_property
    def free_schema(self) -> Schema:
        """The schema of the density."""
        if not self.of_density.relations:
            return self.schema
        features = tuple(self.modelled.get(j, self.columns[j]) for j in self.free)
        order = tuple(range(len(features) + bool(self.schema.label)))
        return replace(self.schema, features=features, order=order, empty={})

    @cached_property
    def shapes(self) -> list[Shape]:
        """The form of each column."""
        own: list[list[ColumnRule]] = [[] for _ in self.columns]
        for rule in self.of_kind(ColumnRule):  # type: ignore[type-abstract]
            own[rule.column].append(rule)
        among = {rule.source: rule.keys for rule in self.of_kind(Lookup) if rule.complete}
        sums = {rule.priority[0] for rule in self.of_kind(Identity) if rule.is_sum}
        is_open = sums | {order.gap for order in self.of_kind(Order)}
        return [
            Shape(column, self.modelled.get(j, column), own[j], among.get(j), j in is_open)
            for j, column in enumerate(self.columns)
        ]

    def cells(self, values: Array) -> Array:
        """Add the rules' columns, still missing, to values of the schema's."""
        cells = np.full((len(values), len(self.columns)), np.nan, order="F")
        cells[:, : values.shape[1]] = values
        for rule in self.of_density.of_kind(Lookup):
            if rule.complete and self.columns[rule.source].levels:
                # Of a new town, the model knows only its region.
                source = cells[:, rule.source]
                source[(source == UNSEEN) & ~np.isnan(cells[:, rule.target])] = np.nan
        return cells

    @cached_property
    def _related(self) -> list[int]:
        return sorted({j for rule in self.relations for j in (*rule.targets, *rule.inputs)})

    def settle(self, cells: Array, shapes: Sequence[Shape] | None = None) -> Array:
        """Fill in every cell that the known ones settle, in place."""
        before = -1
        while (missing := np.isnan(cells[:, self._related]).sum()) not in (0, before):
            before = missing
            for rule in self.relations:
                rule.fill(cells, shapes or self.shapes)
            if missing == np.isnan(cells[:, self._related]).sum():
                solve_jointly(self.of_kind(Identity), cells, shapes or self.shapes)
        return cells

    @cached_property
    def stages(self) -> list[list[int]]:
        """The free columns, in sets that each come after the levels which may fix their cells."""
        depth = dict.fromkeys(range(len(self.columns)), 0)
        relations = self.of_density.relations
        for rule in relations * len(relations):
            for j in rule.targets:
                depth[j] = max(depth[j], *(depth[i] + (j in self.free) for i in rule.inputs))
        deepest = max(depth[j] for j in self.free)
        return [[j for j in self.free if depth[j] == stage] for stage in range(deepest + 1)]

    def filled(self, known: Array, drawn: Array, shapes: Sequence[Shape]) -> Array:
        """Take the free cells that no rule settles from ``drawn``, and work out the others."""
        cells = known.copy(order="F")
        for stage in self.stages:
            cells[:, stage] = np.where(np.isnan(cells[:, stage]), drawn[:, stage], cells[:, stage])
            self.settle(cells, shapes)
        return cells

    def nearest(self, known: Array, drawn: Array) -> Array:
        """Do the same one cell at a time, each moved into the range that the rules leave it."""
        cells = known.copy(order="F")
        related = [j for stage in self.stages for j in stage if j in self._related]
        for j in related:
            low, high, culprit = self.ranges(cells, {})
            rows = np.isnan(cells[:, j]) & (culprit < 0)
            cells[rows, j] = self.shapes[j].nearest(
                drawn[rows, j].clip(low[rows, j], high[rows, j])
            )
            self.settle(cells)
        return np.where(np.isnan(cells), drawn, cells)

    def hide(self, cells: Array, whole: Collection[int] = ()) -> Array:
        """Return settled cells without those that rules work out, but for ``whole`` columns."""
        shown = cells.copy(order="F")
        for rule in self.of_density.relations:
            for j in set(rule.targets).difference(whole):
                shown[rule.hidden(cells), j] = np.nan
        return shown

    def free_rows(self, rows: Rows, whole: Collection[int] = ()) -> Rows:
        """Recode rows, as far as their cells settle the free ones."""
        if not self.of_density.relations:
            return rows
        cells = self.of_density.settle(self.cells(rows.features))
        return replace(rows, features=self.hide(cells, whole).take(self.free, axis=1))

    def restored(self, rows: Rows) -> Rows:
        """Undo ``free_rows``, as far as the free cells settle the others."""
        if not self.of_density.relations:
            return rows
        cells = np.full((len(rows), len(self.columns)), np.nan, order="F")
        cells[:, self.free] = rows.features
        features = self.of_density.settle(cells)[:, : len(self.schema.features)]
        return replace(rows, features=np.ascontiguousarray(features))

    def broken(self, cells: Array, known: Array | None = None) -> Mask:
        """Mark ``(rows, relations)`` that are broken. A blank can only be by a ``known`` value."""
        marks = np.zeros((len(cells), len(self.relations)), bool, order="F")
        for mark, rule in zip(marks.T, self.relations, strict=True):
            mark[:] = rule.broken(cells)
            if isinstance(rule, Blank) and known is not None:
                mark &= ~np.isnan(known[:, rule.target])
        return marks

    def unsettled(self, cells: Array) -> Mask:
        """Mark the rows with a known cell that the free ones do not account for."""
        marks = np.zeros(len(cells), bool)
        for rule in self.relations:
            marks |= rule.unsettled(cells).any(axis=1)
        return marks

    def ranges(self, cells: Array, wanted: dict[int, Range]) -> tuple[Array, Array, Array]:
        """Return each cell's least and greatest possible value, given the known and ``wanted``.

        Last comes each row's first relation that leaves some cell no value, or else -1.
        """
        ends = np.array([shape.solved_limits for shape in self.shapes], float)
        for j, asked in wanted.items():
            ends[j] = np.clip(asked, *self.shapes[j].limits)
        low, high = (np.where(np.isnan(cells), end, cells) for end in ends.T)
        culprit = np.full(len(cells), -1)
        # A second round takes what a later rule found to the earlier ones.
        for number, rule in [*enumerate(self.relations)] * 2:
            with np.errstate(invalid="ignore"):  # an empty range may have two infinite ends
                rule.narrow(low, high)
                least, most = low[:, rule.columns], high[:, rule.columns]
                empty = least - most > RANGE_ERROR * np.minimum(abs(least), 1e300)
            culprit[(culprit < 0) & empty.any(axis=1)] = number
        return low, high, culprit

    def contradicted(self, values: Array, wanted: dict[int, Range]) -> Relation | None:
        """Return a relation that some row's known values, or the ranges, cannot keep."""
        known = self.cells(values)
        *_, culprit = self.ranges(known, wanted)
        if (culprit >= 0).any():
            return self.relations[culprit.max()]
        broken = self.broken(self.settle(known.copy(order="F")), known).any(axis=0)
        for rule, is_broken in zip(self.relations, broken, strict=True):
            is_blank = (
                isinstance(rule, Blank) and rule.target in wanted and rule.applies(known).any()
            )
            if is_broken or is_blank:
                return rule
        return None

    def blanks(self, values: Array) -> Mask:
        """Mark the cells that real rows leave blank."""
        blank = np.zeros(values.shape, bool)
        for rule in self.of_kind(Blank):
            blank[:, rule.target] |= rule.applies(values)
        return blank

    def described(self) -> list[str]:
        """Return the lines for a model's repr. Rules between columns come first."""
        rules = [rule for rule in self.rules if max(rule.columns) < len(self.schema.columns)]
        rules.sort(key=lambda rule: len(rule.columns) == 1)
        lines = [rule.described(self.columns) for rule in rules[:SHOWN_RULES]]
        if len(rules) > SHOWN_RULES:
            lines.append(f"and {len(rules) - SHOWN_RULES} more")
        return ["  rules:", *(f"    {line}" for line in lines)] if lines else []
