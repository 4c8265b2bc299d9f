"""The chance that a cell is missing, given the rest of its row: a small tree for each column.

The trees are grown as in Breiman, Friedman, Olshen and Stone, "Classification and Regression
Trees" (1984), on binned cells, and split only where the likelihood ratio is beyond chance.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, xlogy

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, divide
from pm_copula.data.schema import Schema
from pm_copula.data.source import Source

MAX_DEPTH = 5
LEAST_LEAF_ROWS = 5
# The chance of splitting a node in which gaps depend on nothing.
FALSE_SPLIT = 0.01
# In a wide table, a tree chooses among the columns that correlate most with its gaps.
MOST_PREDICTORS = 24
# Neighbouring thresholds are much alike: all of a column's count as about so many tests.
THRESHOLD_TESTS = 10


@dataclass(frozen=True)
class GapTree:
    """A leaf with its ``rate``, or a split of the bins of ``column`` into two ``branches``.

    ``second`` marks the bins that go to the second branch. The last bin is a missing cell.
    """

    rate: float
    column: int = -1
    second: Mask | None = None
    branches: tuple["GapTree", ...] = ()

    def rates(self, bins: Index, rows: Index) -> Array:
        """Return the chance of a gap in some rows of ``(rows, columns)`` bins."""
        rates = np.full(len(rows), self.rate)
        if self.second is not None:
            goes_second = self.second[bins[rows, self.column]]
            for branch, taken in zip(self.branches, (~goes_second, goes_second), strict=True):
                rates[taken] = branch.rates(bins, rows[taken])
        return rates


@dataclass(frozen=True)
class GapTrees:
    """A tree for each of the ``columns`` that have gaps, which sees the earlier ones' gaps too."""

    columns: Index
    trees: tuple[GapTree, ...]

    @classmethod
    def fit(cls, source: Source) -> "GapTrees":
        """Learn when each feature is missing."""
        if not np.isnan(source.overview.features.sum()):
            return cls(np.zeros(0, np.intp), ())
        schema, sample = source.schema, source.fair_sample(source.pool_size)
        bins = _binned(schema, schema.values(sample))
        sizes = np.array([len(column.profile) + (not column.levels) for column in schema.columns])
        unordered = np.array([column.unordered for column in schema.columns])
        # Weights that add up to the effective sample size keep the test of a split honest.
        weight = sample.weights * sample.weights.sum() / (sample.weights @ sample.weights)
        gaps = bins < 0
        columns = np.flatnonzero(gaps.any(axis=0))
        columns = columns[np.argsort(gaps[:, columns].sum(axis=0), kind="stable")]
        # A column whose gaps are yet to be drawn has none, so here it borrows others' values.
        seen = bins.copy()
        for j in columns:
            present = bins[~gaps[:, j], j]
            borrowed = np.random.default_rng(0).permutation(
                np.append(present, 0)[: len(present) or 1]
            )
            seen[gaps[:, j], j] = np.resize(borrowed, gaps[:, j].sum())
        trees = []
        for j, predictors in zip(columns, _predictors(seen, gaps, columns), strict=True):
            table = _Predictors(predictors, sizes[predictors], unordered[predictors])
            trees.append(_grown(table, seen[:, predictors], gaps[:, j], weight, MAX_DEPTH))
            seen[:, j] = bins[:, j]
        return cls(columns, tuple(trees))

    def drawn(self, rng: np.random.Generator, schema: Schema, values: Array, fixed: Mask) -> Array:
        """Take cells out of ``(rows, columns)`` values, but none that are ``fixed``."""
        bins = _binned(schema, values)
        rows = np.arange(len(bins))
        for j, tree in zip(self.columns, self.trees, strict=True):
            bins[(rng.random(len(rows)) < tree.rates(bins, rows)) & ~fixed[:, j], j] = -1
        return np.where(bins < 0, np.nan, values)


def _binned(schema: Schema, values: Array) -> Index:
    """Return each cell's level, or its place among the column's quantiles; -1 is missing."""
    bins = np.empty(values.shape, np.intp)
    for j, (column, x) in enumerate(zip(schema.columns, values.T, strict=True)):
        place = x if column.levels else np.searchsorted(column.profile, x)
        bins[:, j] = np.where(np.isnan(x), -1, place)
    return bins


class _Predictors(NamedTuple):
    columns: Index
    sizes: Index
    unordered: Mask


def _predictors(bins: Index, gaps: Mask, columns: Index) -> list[Index]:
    """Choose the columns that each tree may split on."""
    everything = np.arange(bins.shape[1])
    if len(everything) <= MOST_PREDICTORS + 1:
        return [np.delete(everything, j) for j in columns]

    def standard(values: np.ndarray) -> Array:
        centred = (values - values.mean(axis=0)).astype(np.float32)
        return centred * divide(1, centred.std(axis=0)).astype(np.float32)

    marks = standard(gaps[:, columns])
    cells = standard(bins)
    predictors: list[Index] = []
    for block in blocks(len(columns), len(everything)):
        strength = abs(marks[:, block].T @ cells)
        with_earlier_gaps = np.tril(abs(marks[:, block].T @ marks), block.start - 1)
        strength[:, columns] = np.maximum(strength[:, columns], with_earlier_gaps)
        strength[np.arange(len(strength)), columns[block]] = -1
        predictors += map(_strongest, strength)
    return predictors


def _strongest(strength: Array) -> Index:
    least = np.partition(strength, -MOST_PREDICTORS)[-MOST_PREDICTORS]
    strong = np.flatnonzero(strength >= least)
    return strong[np.argsort(-strength[strong], kind="stable")[:MOST_PREDICTORS]]


def _grown(table: _Predictors, bins: Index, gap: Mask, weight: Array, depth: int) -> GapTree:
    total, missing = weight.sum(), weight[gap].sum()
    leaf = GapTree(float(missing / total))
    if depth == 0 or gap.all() or not gap.any() or len(table.columns) == 0:
        return leaf
    width = int(table.sizes.max()) + 1
    flat = (bins % width + width * np.arange(len(table.columns))).ravel()
    shape = len(table.columns), width
    rows, gaps = (
        np.bincount(flat, counted.repeat(shape[0]), shape[0] * width).reshape(shape)
        for counted in (weight, weight * gap)
    )

    # Sorting levels by their rate puts the best split among the thresholds (Fisher, 1958).
    rate = divide(gaps, rows, leaf.rate)
    order = np.argsort(np.where(table.unordered[:, None], rate, np.arange(width)), 1, kind="stable")
    below = [np.cumsum(np.take_along_axis(count, order, 1), axis=1) for count in (gaps, rows)]
    gain = _log_likelihood(*below) + _log_likelihood(missing - below[0], total - below[1])
    gain -= _log_likelihood(missing, total)
    gain[np.minimum(below[1], total - below[1]) < LEAST_LEAF_ROWS] = 0
    df = np.where(table.unordered, (np.count_nonzero(rows, axis=1) - 1).clip(min=1), 1)
    tests = len(table.columns) * np.where(table.unordered, 1, THRESHOLD_TESTS)
    surplus = 2 * gain.max(axis=1) - chdtri(df, FALSE_SPLIT / tests)
    best = surplus.argmax()
    if surplus[best] <= 0:
        return leaf

    second = np.zeros(width, bool)
    # Of equal thresholds take the last, which leaves a missing cell on a side of its own.
    second[order[best, width - gain[best, ::-1].argmax() :]] = True
    taken = second[bins[:, best]]
    branches = tuple(
        _grown(table, bins[side], gap[side], weight[side], depth - 1) for side in (~taken, taken)
    )
    return GapTree(leaf.rate, int(table.columns[best]), second, branches)


def _log_likelihood(gaps: Any, rows: Any) -> Array:
    # Differences of sums of weights can fall just below zero.
    gaps, filled = np.maximum(gaps, 0), np.maximum(rows - gaps, 0)
    return xlogy(gaps, gaps) + xlogy(filled, filled) - xlogy(gaps + filled, gaps + filled)
