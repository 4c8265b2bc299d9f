"""One normal-score transform for each feature, shared by all labels."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from pm_copula.closed_form.core.arrays import Array, Index, blocks, divide, locate
from pm_copula.closed_form.core.threads import in_threads
from pm_copula.closed_form.marginals.layout import Counts, Layout
from pm_copula.closed_form.marginals.point_masses import DIFFERENT_ROWS
from pm_copula.closed_form.marginals.points import bulk_of

# More knots would follow the noise of the ranks, and bend relations that are straight.
KNOTS = 8
# A value gets a knot of its own if it holds this share of the rows, and is no single person's.
HEAVY_SHARE = 0.1
# Scores beyond this rest on a few rows each, so their excess is cut to a third, as in winsorising.
TRUSTED_SCORE = 2.0
EXCESS_KEPT = 1 / 3
# Normal data stay within this many deviations, so the straight warp leaves them as they are.
STRAIGHT_REACH = 4.0
# The hyperbolic sine of this is about the largest value that a table may hold.
LARGEST_EXCESS = 300


@dataclass(frozen=True)
class Warp:
    """Linear between a few knots, and ``asinh(slope * excess)`` beyond the outer ones.

    ``knots`` and ``scores`` are ``(column, knot)``, padded with inf past ``size`` entries.
    """

    knots: Array
    scores: Array
    size: Index

    @classmethod
    def fit(cls, layout: Layout, counts: Counts) -> "Warp":
        """Place knots evenly in the pooled mid-rank score, and on values that hold many rows."""
        columns = [_knots(*column) for column in _distributions(layout, counts)]
        size = np.array([len(knots) for knots, _ in columns])
        tables = np.full((2, len(size), size.max()), np.inf)
        for j, column in enumerate(columns):
            tables[:, j, : size[j]] = column
        return cls(tables[0], tables[1], size)

    @classmethod
    def straight(cls, layout: Layout, counts: Counts) -> "Warp":
        """Only standardise, out to ``STRAIGHT_REACH`` standard deviations."""
        knots = []
        for values, rows in _distributions(layout, counts):
            bulk = bulk_of(values, rows)
            mean = bulk.mean.item()
            sd = bulk.sd.item() or max(1, abs(mean))
            knots.append(mean + sd * STRAIGHT_REACH * np.array([-1, 1]))
        scores = np.tile([-STRAIGHT_REACH, STRAIGHT_REACH], (len(knots), 1))
        return cls(np.array(knots), scores, np.full(len(knots), 2))

    def select(self, columns: Index) -> "Warp":
        """Return the transforms of some columns."""
        return Warp(self.knots[columns], self.scores[columns], self.size[columns])

    def forward(self, values: Array) -> Array:
        """Map values to scores."""
        scores = _interpolated(values, self.knots, self.scores, self.size)
        for cell, excess, slope in self._beyond(values, self.knots):
            scores[cell] += np.arcsinh(slope * excess)
        return scores

    def backward(self, scores: Array) -> Array:
        """Map scores to values."""
        values = _interpolated(scores, self.scores, self.knots, self.size)
        for cell, excess, slope in self._beyond(scores, self.scores):
            values[cell] += np.sinh(excess.clip(-LARGEST_EXCESS, LARGEST_EXCESS)) / slope
        return values

    def log_slope(self, values: Array) -> Array:
        """Return the log derivative of ``forward``, or 0 where a value is missing."""
        column = np.arange(len(self.size))
        left = locate(self.knots, column, values) - column * self.knots.shape[1]
        log_slope = np.log(self.slopes[column, np.minimum(left, self.size - 2)])
        for cell, excess, slope in self._beyond(values, self.knots):
            log_slope[cell] -= np.log(np.hypot(1, slope * excess))
        return np.where(np.isnan(values), 0, log_slope)

    @property
    def slopes(self) -> Array:
        """The slope between neighbouring knots; NaN in the padding."""
        with np.errstate(invalid="ignore"):
            return np.diff(self.scores) / np.diff(self.knots)

    @property
    def log_unit(self) -> Array:
        """About the entropy of each column: that of a normal of its mean width a score."""
        last = np.arange(len(self.size)), self.size - 1
        width = (self.knots[last] - self.knots[:, 0]) / (self.scores[last] - self.scores[:, 0])
        return np.log(np.sqrt(2 * np.pi * np.e) * width)

    def _beyond(self, x: Array, table: Array) -> list[tuple[tuple[Index, Index], Array, Array]]:
        column, slopes, sides = np.arange(len(self.size)), self.slopes, []
        for edge, slope, past in (
            (table[:, 0], slopes[:, 0], np.less),
            (table[column, self.size - 1], slopes[column, self.size - 2], np.greater),
        ):
            i, j = np.divmod(np.flatnonzero(past(x, edge)), x.shape[1])
            sides.append(((i, j), x[i, j] - edge[j], slope[j]))
        return sides


def _interpolated(x: Array, known_x: Array, known_y: Array, size: Index) -> Array:
    def of_block(rows: slice) -> Array:
        columns = x[rows].T.astype(float, order="C")
        for j, column in enumerate(columns):
            column[:] = np.interp(column, known_x[j, : size[j]], known_y[j, : size[j]])
        return columns.T

    result = np.empty(x.shape)
    parts = list(blocks(*x.shape))
    for rows, block in zip(parts, in_threads(of_block, parts), strict=True):
        result[rows] = block
    return result


def _distributions(layout: Layout, counts: Counts) -> Iterator[tuple[Array, Array]]:
    """Go through the columns' atoms and bins, in order, with their rows."""
    histogram = counts.histogram
    location = histogram.edges + divide(histogram.total[0], histogram.count[0])
    weights = np.hstack([counts.on_atom[0], histogram.count[0]])
    for x, weight in zip(np.hstack([layout.atoms, location]), weights, strict=True):
        values, position = np.unique(x[weight > 0], return_inverse=True)
        rows = np.bincount(position, weight[weight > 0])
        # A fold may have no value of a sparse column.
        yield (values, rows) if len(values) else (np.zeros(1), np.ones(1))


def _knots(values: Array, rows: Array) -> tuple[Array, Array]:
    if len(values) == 1:
        return values + np.array([0, max(1, abs(values[0]))]), np.array([0.0, 1.0])
    share = rows / rows.sum()
    score = ndtri(np.cumsum(share) - share / 2)
    even = np.linspace(score[0], score[-1], KNOTS)
    heavy = (share > HEAVY_SHARE + 1e-9) & (rows >= DIFFERENT_ROWS)
    fixed = np.union1d(score[heavy], score[[0, -1]])
    apart = abs(even[:, None] - fixed).min(axis=1) > 1e-3
    chosen = np.union1d(even[apart], fixed)
    knots, first = np.unique(np.interp(chosen, score, values), return_index=True)
    inner = chosen[first].clip(-TRUSTED_SCORE, TRUSTED_SCORE)
    return knots, inner + EXCESS_KEPT * (chosen[first] - inner)
