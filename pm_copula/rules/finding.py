"""Find the rules of the training rows, and give a fit the rows without what they settle.

Candidates come from a sample. One pass checks them against every row, and another finds the
extremes of the recoded columns.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.partitions import Summary
from pm_copula.data.profile import profiled, reweighted
from pm_copula.data.row_order import RowOrder
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import Source
from pm_copula.rules.candidates import RuleSample, own_rules
from pm_copula.rules.heaps import Heaps
from pm_copula.rules.identities import Identity
from pm_copula.rules.lookups import Lookup
from pm_copula.rules.orders import Order
from pm_copula.rules.recoding import Recoding
from pm_copula.rules.rule import Rule
from pm_copula.rules.selection import Selection
from pm_copula.rules.shapes import nearest_position

# A column is fitted whole if a level leaves fewer people than this, lest it be theirs alone.
LEAST_PEOPLE_LEFT = 20


class Recoded(Source):
    """Another source's rows and samples, as their free columns. The ``whole`` keep every cell."""

    def __init__(self, source: Source, recoding: Recoding, whole: Collection[int]) -> None:
        super().__init__(recoding.free_schema, source.tick)
        self.source = source
        self.recoded = partial(recoding.free_rows, whole=whole)

    def reduce(self, summarise: Callable[[Rows], Summary]) -> Summary:
        """Sum the summaries of the parts."""
        recoded = self.recoded
        return self.source.reduce(lambda rows: summarise(recoded(rows)))

    def reduce_labels(self, summarise: Callable[[Array, Array], Summary]) -> Summary:
        """Sum the summaries of the parts' labels and weights."""
        return self.source.reduce_labels(summarise)

    @property
    def class_rows(self) -> Index:
        """The rows of each class."""
        return self.source.class_rows

    @cached_property
    def order(self) -> RowOrder:
        """An order of the recoded rows. Samples are still dealt in the source's."""
        return RowOrder.of(self.schema, self.reduce)

    @property
    def pool_size(self) -> int:
        """That of the source, which may have its pool at hand."""
        return self.source.pool_size

    def rows_at(self, places: Index) -> Rows:
        """Return the rows at these rising places of the source's order."""
        return self.recoded(self.source.rows_at(places))


def find_rules(source: Source) -> tuple[Recoding, Source]:
    """Return a table's rules, and its rows as the density is to see them."""
    schema = source.schema
    sample = RuleSample(schema, source.fair_sample(source.pool_size))
    plain = Recoding.plain(schema)
    own = sample.column_rules()
    steps = np.array([shape.grain for shape in replace(plain, rules=tuple(own)).shapes])
    steps *= [not column.levels for column in schema.columns]
    held = _confirmed(
        source, [*own, *sample.identities(steps), *sample.lookups(), *sample.orders()]
    )
    found = replace(plain, rules=tuple(held))

    label = len(schema.columns) - 1 if schema.label else None
    own = [rule for rule in held if len(rule.columns) == 1]
    selection = Selection(sample.values, replace(plain, rules=tuple(own)).shapes, label)
    for identity in found.of_kind(Identity):
        selection.add_identity(identity)
    for lookup in sorted(found.of_kind(Lookup), key=lambda rule: not rule.complete):
        selection.add_lookup(lookup)
    selection.add_orders(found.of_kind(Order))

    recoding = Recoding(schema, (*selection.relations, *own), selection.added, ())
    recoding, whole = _with_free_columns(recoding, source, sample)
    recoding = replace(recoding, rules=(*recoding.rules, *_heaps(recoding, sample)))
    return recoding, Recoded(source, recoding, whole) if recoding.of_density.relations else source


def _confirmed(source: Source, candidates: list[Any]) -> list[Any]:
    """Keep the candidates that no row of the whole table breaks, and of lookups such keys."""
    if not candidates:
        return []
    held = []
    breaches = source.reduce(partial(_breaches, source.schema, candidates))
    for rule, count in zip(candidates, breaches, strict=True):
        if isinstance(rule, Lookup) and (kept := count[:-1] == 0).any():
            complete = rule.complete and not count.any()
            keys, values = rule.keys[kept], rule.values[kept]
            held.append(replace(rule, keys=keys, values=values, complete=complete))
        elif not count.any():
            held.append(rule)
    return held


def _breaches(schema: Schema, rules: list[Rule], rows: Rows) -> tuple[Array, ...]:
    """Count the rows that break each rule: a lookup's by key, and then those that have no key."""
    values = np.asfortranarray(schema.values(rows))

    def counted(rule: Rule) -> Array:
        broken = rule.broken(values)
        if not isinstance(rule, Lookup):
            return broken.sum(keepdims=True)
        source = values[:, rule.source]
        by_key = np.bincount(nearest_position(rule.keys, source[broken]), minlength=len(rule.keys))
        return np.append(by_key, np.sum(~rule.applies(values) & ~np.isnan(source)))

    return tuple(map(counted, rules))


def _with_free_columns(
    recoding: Recoding, source: Source, sample: RuleSample
) -> tuple[Recoding, set[int]]:
    """Lay out and describe the free columns. Also return those that are fitted whole."""
    density, columns = recoding.of_density, recoding.columns
    width = len(recoding.schema.columns)
    places: list[int | None] = list(range(len(recoding.schema.features)))
    partly = set()
    for rule in density.relations:
        if isinstance(rule, Lookup) and not rule.complete:
            partly.add(rule.target)
            continue
        for j in rule.targets:
            places[j] = None
        places[rule.targets[0]] = next((j for j in rule.inputs if j >= width), None)
    free = tuple(j for j in places if j is not None)

    shown = _shown(density, sample.rows)
    once = sample.once_each(shown, columns)
    left = {j: np.sum(~np.isnan(once[:, j])) for j in partly}
    whole = {j for j in partly if left[j] < LEAST_PEOPLE_LEFT}
    changed = [j for j in free if (j >= width or j in partly - whole) and not columns[j].levels]
    if not changed:
        return replace(recoding, free=free), whole

    extremes = source.reduce(partial(_Extremes.of, density, changed))
    ends = np.column_stack([extremes.low, extremes.high])
    bare = [replace(columns[j], profile=end) for j, end in zip(changed, ends, strict=True)]
    modelled = dict(recoding.modelled)
    rules = list(recoding.rules)
    described = profiled(bare, shown[:, changed], once[:, changed])
    for j, column in zip(changed, described, strict=True):
        x, weight = shown[:, j], sample.rows.weight
        modelled[j] = column if weight is None else reweighted(column, x, weight)
        if j >= width:
            rules += own_rules(j, column, *np.unique(x[~np.isnan(x)], return_counts=True))
    rules = [
        replace(r, strict=bool(modelled[r.gap].profile[0] > 0)) if isinstance(r, Order) else r
        for r in rules
    ]
    return Recoding(recoding.schema, tuple(rules), modelled, free), whole


def _shown(recoding: Recoding, rows: Rows) -> Array:
    return recoding.hide(recoding.settle(recoding.cells(rows.features)))


@dataclass(frozen=True)
class _Extremes:
    """The least and greatest value of some recoded columns; a sum covers both parts."""

    low: Array
    high: Array

    @classmethod
    def of(cls, recoding: Recoding, columns: Sequence[int], rows: Rows) -> "_Extremes":
        cells = _shown(recoding, rows)[:, columns]
        return cls(*(end.reduce(cells, initial=np.nan) for end in (np.fmin, np.fmax)))

    def __add__(self, other: "_Extremes") -> "_Extremes":
        return _Extremes(np.fmin(self.low, other.low), np.fmax(self.high, other.high))


def _heaps(recoding: Recoding, sample: RuleSample) -> list[Heaps]:
    """Find the heaps of the free columns, and of those that are a gap away from one."""
    density = recoding.of_density
    beyond = [order.target for order in recoding.of_kind(Order)]
    cells = density.hide(density.settle(density.cells(sample.rows.features)), whole=beyond)
    numbers = [j for j in (*recoding.free, *beyond) if not recoding.columns[j].levels]
    once = sample.once_each(cells, recoding.columns)
    weight, shapes = sample.rows.weights, recoding.shapes
    found = (Heaps.found(j, cells[:, j], once[:, j], weight, shapes[j].grain) for j in numbers)
    return [heaps for heaps in found if heaps]
