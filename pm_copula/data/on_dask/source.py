"""Training rows that stay on the workers."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.order_statistics import KeyCounts, Selected, select
from pm_copula.closed_form.core.partitions import Summary
from pm_copula.closed_form.core.row_covariance import RowCovariance
from pm_copula.data.on_dask.digest import Digest
from pm_copula.data.on_dask.partitions import partitions, summed
from pm_copula.data.row_order import Keys, RowOrder
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import InMemory, Source, weight_sums, weight_unit
from pm_copula.data.table import ZERO_WEIGHTS, Table, report_left_out

# How many keys a summary may count. A worker that adds up several then needs about 100 MB.
# Longer tables take another pass or two.
KEY_ROOM = 400_000
# A pass must be able to split each wanted set of keys at least this many ways.
LEAST_SPLIT = 8
# Up to so many cells, copies of a row keep their own positions, which runs of rows are found by.
COPY_ROOM = 10_000_000
# More rows than a partition holds, so that positions follow the order of the whole table.
PARTITION_STRIDE = 2**32


class OnDask(Source):
    """A table that is read a partition at a time, once for each sum."""

    def __init__(
        self, schema: Schema, parts: list[tuple[Any, ...]], rows: int, tick: Callable[[], None]
    ) -> None:
        super().__init__(schema, tick)
        self.parts = parts
        self.total = rows
        self.weight_unit = 1.0

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        covariates: Any,
        groups: Any,
        weights: Any,
        declared: Collection[Hashable],
        describe: Callable[[Table], Schema],
        tick: Callable[[], None],
    ) -> "OnDask":
        """Learn the table's columns, of which the ``declared`` ones have a kind from the user."""
        parts = partitions(X, y, covariates, groups, weights)
        numbered = [(number, *part) for number, part in enumerate(parts)]
        digest = summed(partial(_of_table, partial(Digest.of, declared)), numbered)
        if digest is None:
            raise ValueError("The table has no rows.")
        if weights is not None and digest.usable == digest.lacking == 0:
            raise ValueError(ZERO_WEIGHTS)
        report_left_out(digest.usable, digest.lacking, covariates is not None)
        source = cls(describe(digest.table), numbered, digest.usable, tick)
        if weights is not None:
            source.weight_unit = weight_unit(source.reduce(weight_sums))
        return source.with_profiles()

    def reduce(self, summarise: Callable[[Rows], Summary]) -> Summary:
        """Sum the summaries of the partitions' blocks."""
        return self._of_partitions(partial(_by_blocks, self.schema, summarise))

    def _of_partitions(self, summarise: Callable[[Rows], Summary]) -> Summary:
        self.tick()
        of_table = partial(_summary, self.schema, self.weight_unit, summarise)
        return summed(partial(_of_table, of_table), self.parts)

    @cached_property
    def class_rows(self) -> Index:
        """The rows of each class; without classes, all rows as one."""
        label = self.schema.label
        shares = label.profile if label and label.levels else np.ones(1)
        return np.rint(self.total * shares).astype(np.intp)

    @cached_property
    def order(self) -> RowOrder:
        """The order in which rows are dealt to samples."""
        return RowOrder.of(self.schema, self._of_partitions)

    @cached_property
    def _all_keys(self) -> KeyCounts:
        return self._of_partitions(partial(_key_counts, self.order, KEY_ROOM, None, 0))

    @cached_property
    def _pool(self) -> tuple[Index, Rows]:
        places = self._places(self._class_counts(self.pool_size, favour_rare=True))
        return places, self._fetched(places)

    def rows_at(self, places: Index) -> Rows:
        """Return the rows at these rising places of ``order``."""
        pooled, rows = self._pool
        if np.isin(places, pooled).all():
            return rows.take(np.searchsorted(pooled, places))
        return self._fetched(places)

    def _fetched(self, places: Index) -> Rows:
        room = max(KEY_ROOM, LEAST_SPLIT * len(places))

        def count(prefixes: Array, shift: int) -> KeyCounts:
            return self._of_partitions(partial(_key_counts, self.order, room, prefixes, shift))

        selected = select(self._all_keys, places, count)
        found = self._of_partitions(partial(_Found.of, self.order, np.unique(selected.keys)))
        values = found.at(selected)
        position, weight, group = values[:, -3:].T
        return replace(
            self.schema.rows_of(values[:, :-3]),
            covariance=RowCovariance(None, position.astype(np.intp)),
            weight=None if np.isnan(weight).all() else weight,
            group=None if np.isnan(group).all() else group,
        ).take(slice(None))


@dataclass(frozen=True)
class _Found:
    """Rows in their order, and how many copies each stands for.

    ``values`` are those of ``Schema.values``, and then each row's position, weight and group.
    """

    key: Array
    tie_break: Array
    values: Array
    counts: Index

    @classmethod
    def of(cls, order: RowOrder, wanted: Array, rows: Rows) -> "_Found":
        keys = order.keys(rows)
        hit = np.flatnonzero(_is_among(keys.key, wanted))
        found = rows.take(hit)
        design = [
            np.full(len(hit), np.nan) if x is None else x for x in (found.weight, found.group)
        ]
        values = np.column_stack([order.schema.values(found), found.covariance.position, *design])
        return cls(keys.key[hit], keys.tie_break[hit], values, np.ones(len(hit), np.intp))._joined()

    def __add__(self, other: "_Found") -> "_Found":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return _Found(*map(np.concatenate, pairs))._joined()

    def _joined(self) -> "_Found":
        if len(self.key) == 0:
            return self
        order = Keys(self.key, self.tie_break, self.tie_break).order()
        differs = (np.diff(self.key[order]) != 0) | (np.diff(self.tie_break[order]) != 0)
        differs |= self.values.size <= COPY_ROOM
        starts = np.flatnonzero(np.append(True, differs))
        first = order[starts]
        counts = np.add.reduceat(self.counts[order], starts)
        return _Found(self.key[first], self.tie_break[first], self.values[first], counts)

    def at(self, selected: Selected) -> Array:
        if not _is_among(selected.keys, self.key).all():
            raise ValueError("The Dask table gave other rows when it was read again. Persist it.")
        through = np.cumsum(self.counts)
        before = (through - self.counts)[np.searchsorted(self.key, selected.keys)]
        return self.values[np.searchsorted(through, before + selected.among_equals, side="right")]


def _is_among(keys: Array, rising: Array) -> Array:
    if len(rising) == 0:
        return np.zeros(len(keys), bool)
    return rising[np.searchsorted(rising, keys).clip(max=len(rising) - 1)] == keys


def _key_counts(
    order: RowOrder, room: int, prefixes: Array | None, shift: int, rows: Rows
) -> KeyCounts:
    keys = order.keys(rows).key
    return KeyCounts.of(
        keys if prefixes is None else keys[_is_among(keys >> shift, prefixes)], room
    )


def _by_blocks(schema: Schema, summarise: Callable[[Rows], Summary], rows: Rows) -> Summary:
    return InMemory(schema, rows).reduce(summarise)


def _of_table(
    summarise: Callable[[Table], Summary],
    number: int,
    X: Any,
    y: Any,
    covariates: Any,
    groups: Any,
    weights: Any,
) -> Summary | None:
    if len(X) == 0:
        return None
    table = Table.of(X, y, covariates, groups=groups, weights=weights)
    position = number * PARTITION_STRIDE + np.arange(len(table))
    return summarise(replace(table, covariance=RowCovariance(None, position)))


def _summary(
    schema: Schema, unit: float, summarise: Callable[[Rows], Summary], table: Table
) -> Summary | None:
    usable, _ = table.usable()
    if not usable.any():
        return None
    table = table if usable.all() else table.take(usable)
    weight = None if table.weights is None else table.weights / unit
    return summarise(replace(schema.rows(table), covariance=table.covariance, weight=weight))
