"""Training rows, as a fit sees them: sums over their parts, and samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Self

import numpy as np

from pm_copula.closed_form.core.arrays import BLOCK_CELLS, Array, Index, blocks
from pm_copula.closed_form.core.order_statistics import KeyCounts, as_keys, evenly, from_keys
from pm_copula.closed_form.core.partitions import Summary, add
from pm_copula.closed_form.core.threads import in_threads
from pm_copula.data.privacy import once_each
from pm_copula.data.profile import profiled, reweighted
from pm_copula.data.row_order import RowOrder
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.table import Table

# Samples of up to about this many cells, within these rows, all come from one pass.
POOL_CELLS = 2_000_000
POOL_ROWS = (4_000, 20_000)
# Columns are described from about so many cells of the pool, and at least so many rows.
OVERVIEW_CELLS = 400_000
LEAST_OVERVIEW_ROWS = 1_024
# Rare classes get more than their share of a sample, because their rows tell most about the log
# loss: at least so many rows each, and this part of an equal share.
LEAST_CLASS_ROWS = 10
LEAST_CLASS_SHARE = 0.1
# A column with fewer values than this in a sample is read again, for twice as many of its own.
LEAST_PROFILE_VALUES = 500
SPARSE_COLUMN_ROOM = 8_000


class Source(ABC):
    """Rows in memory or on a cluster. Both give the very same samples of the same rows.

    Sampling weights are scaled to add up to their effective sample size.
    """

    def __init__(self, schema: Schema, tick: Callable[[], None]) -> None:
        self.schema = schema
        self.tick = tick

    @abstractmethod
    def reduce(self, summarise: Callable[[Rows], Summary]) -> Summary:
        """Sum the summaries of the parts, in one pass."""

    def reduce_labels(self, summarise: Callable[[Array, Array], Summary]) -> Summary:
        """Sum the summaries of the parts' labels and weights."""
        return self.reduce(lambda rows: summarise(rows.label, rows.weights))

    @property
    def independent(self) -> bool:
        """Whether the rows are independent of each other."""
        return True

    @property
    @abstractmethod
    def class_rows(self) -> Index:
        """The rows of each class; without classes, all rows as one."""

    @property
    @abstractmethod
    def order(self) -> RowOrder:
        """The order in which rows are dealt to samples."""

    @abstractmethod
    def rows_at(self, places: Index) -> Rows:
        """Return the rows at these rising places of ``order``."""

    def sample(self, size: int) -> Rows:
        """Return about ``size`` rows, evenly spread within each class, or all if there are fewer.

        Rare classes get more than their share.
        """
        return self.rows_at(self._places(self._class_counts(size, favour_rare=True)))

    def fair_sample(self, size: int) -> Rows:
        """Return about ``size`` rows, in which each class has its own share."""
        return self.rows_at(self._places(self._class_counts(size, favour_rare=False)))

    def level_scores(self) -> list[Array]:
        """For each feature, sum the scores of each level's rows, which tells levels apart."""
        return list(self.reduce(partial(_level_scores, self.order)))

    def with_profiles(self) -> Self:
        """Complete a schema that knows only the columns' extremes, and return the source."""
        schema = self.schema
        overview = self.overview
        sample = schema.values(overview)
        once = once_each(sample, schema.columns, overview.group)
        columns = profiled(schema.columns, sample, once)
        present = (~np.isnan(sample)).sum(axis=0)
        sparse = [
            j for j, c in enumerate(columns) if not c.levels and present[j] < LEAST_PROFILE_VALUES
        ]
        if sparse and len(sample) < self.class_rows.sum():
            counted = self.reduce(partial(_value_counts, schema, sparse))
            for j, counts in zip(sparse, counted, strict=True):
                total = int(counts.counts.sum())
                ranks = evenly(total, min(total, 2 * LEAST_PROFILE_VALUES))
                values = from_keys(counts.least[counts.holding(ranks)])
                [columns[j]] = profiled([schema.columns[j]], values[:, None])
        if overview.weight is not None:
            each = zip(columns, sample.T, strict=True)
            columns = [reweighted(column, values, overview.weight) for column, values in each]
            # On Dask the label's shares count the rows of each class.
            columns[-1] = schema.columns[-1] if schema.classes else columns[-1]
        self.schema = schema.with_columns(columns)
        return self

    @cached_property
    def overview(self) -> Rows:
        """A fair sample that is enough to describe the columns, in any order."""
        return self.fair_sample(self._overview_size)

    @property
    def _overview_size(self) -> int:
        rows = max(LEAST_OVERVIEW_ROWS, OVERVIEW_CELLS // len(self.schema.features))
        return min(rows, self.pool_size)

    @property
    def pool_size(self) -> int:
        """The size of the sample from which all smaller ones are taken."""
        return int(np.clip(POOL_CELLS // len(self.schema.features), *POOL_ROWS))

    def _class_counts(self, size: int, favour_rare: bool) -> Index:
        rows = self.class_rows
        counts = np.rint(size * rows / rows.sum())
        if favour_rare:
            equal_share = size / np.count_nonzero(rows)
            counts = counts.clip(min=max(LEAST_CLASS_ROWS, int(LEAST_CLASS_SHARE * equal_share)))
        return np.minimum(counts, rows).astype(np.intp)

    def _places(self, counts: Index) -> Index:
        """Choose so many places in each class: among the pool's, if it has enough."""
        rows = self.class_rows
        pool = self._class_counts(self.pool_size, favour_rare=True)
        pool = pool if (counts <= pool).all() else counts
        starts = np.cumsum(rows) - rows
        each = zip(starts, rows, pool, counts, strict=True)
        return np.concatenate([start + evenly(n, m)[evenly(m, k)] for start, n, m, k in each])


class InMemory(Source):
    """Rows that are summarised block by block, so that no step copies the whole table."""

    def __init__(self, schema: Schema, rows: Rows, tick: Callable[[], None] = lambda: None) -> None:
        super().__init__(schema, tick)
        self.rows = rows

    @classmethod
    def of(cls, schema: Schema, table: Table, tick: Callable[[], None] = lambda: None) -> Self:
        """Encode a table, and scale its weights."""
        rows = schema.rows(table)
        if rows.weight is not None:
            rows = replace(rows, weight=rows.weight / rows.weight.max())
            rows = replace(rows, weight=rows.weights / weight_unit(weight_sums(rows)))
        return cls(schema, rows, tick)

    def reduce(self, summarise: Callable[[Rows], Summary]) -> Summary:
        """Sum the summaries of the blocks. Correlated rows are one block."""
        width = self.rows.features.shape[1]
        # A summary may be as large as width², so a block should be well larger than that.
        cells = max(BLOCK_CELLS, 10 * width**2)
        parts = blocks(len(self.rows), width, cells) if self.independent else [slice(None)]

        def summaries() -> Iterator[Summary]:
            for summary in in_threads(lambda block: summarise(self.rows.take(block)), parts):
                self.tick()
                yield summary

        return reduce(add, summaries())

    def reduce_labels(self, summarise: Callable[[Array, Array], Summary]) -> Summary:
        """Summarise the labels and their weights."""
        return summarise(self.rows.label, self.rows.weights)

    @property
    def independent(self) -> bool:
        """Whether the rows are independent of each other."""
        return self.rows.covariance.independent

    @cached_property
    def class_rows(self) -> Index:
        """The rows of each class; without classes, all rows as one."""
        if not self.schema.classes:
            return np.array([len(self.rows)])
        return np.bincount(self.rows.classes, minlength=len(self.schema.classes))

    @cached_property
    def order(self) -> RowOrder:
        """The order in which rows are dealt to samples."""
        return RowOrder.of(self.schema, lambda summarise: summarise(self.rows))

    @cached_property
    def _positions(self) -> Index:
        return self.order.keys(self.rows).order()

    def rows_at(self, places: Index) -> Rows:
        """Return the rows at these rising places of ``order``."""
        return self.rows.take(self._positions[places])

    @cached_property
    def overview(self) -> Rows:
        """A fair sample of the rows. A short table need not be put in order for it."""
        size = self._overview_size
        return self.rows if len(self.rows) <= size else self.fair_sample(size)


def weight_sums(rows: Rows) -> Array:
    """Return the sum of the weights, and of their squares."""
    return np.array([rows.weights.sum(), rows.weights @ rows.weights])


def weight_unit(sums: Array) -> float:
    """Return what to divide weights by, so that they add up to Kish's effective sample size."""
    return sums[1] / sums[0]


def _value_counts(schema: Schema, columns: list[int], rows: Rows) -> tuple[KeyCounts, ...]:
    each = schema.values(rows).T[columns]
    return tuple(KeyCounts.of(as_keys(v[~np.isnan(v)]), SPARSE_COLUMN_ROOM) for v in each)


def _level_scores(order: RowOrder, rows: Rows) -> tuple[Array, ...]:
    score = order.keys(rows).score

    def of_column(codes: Array, levels: int) -> Array:
        known = ~np.isnan(codes) & (levels > 0)
        return np.bincount(codes[known].astype(np.intp), score[known], levels)

    columns = zip(rows.features.T, order.schema.features, strict=True)
    return tuple(of_column(codes, len(column.levels)) for codes, column in columns)
