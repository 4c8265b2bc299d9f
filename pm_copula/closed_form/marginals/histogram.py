"""Mergeable summaries of columns, from which marginals are smoothed."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, locate
from pm_copula.closed_form.marginals.points import Points

# No bin then holds over 1% of the rows, and each keeps its own mean and variance.
BINS = 128
# Further edges lie this many widths of the column's middle half from its median. Far values, seen
# in the sample or not, then share no bin with the bulk. Ever larger steps reach any range.
LADDER = 2.0 ** np.array([3, 4, 6, 9, 13, 19, 28, 42])


def finer_in_the_tails(even: Array) -> Array:
    """Bend levels between 0 and 1 so that they lie twice as densely at both ends."""
    return (even + np.sin(np.pi / 2 * even) ** 2) / 2


def bin_edges(samples: list[Array], bins: int = BINS) -> Array:
    """Pick the left edges of bins so that each sorted sample gets its share, however small."""
    levels = finer_in_the_tails(np.linspace(0, 1, bins))
    each = [
        part if len(part) <= bins else part[np.rint(levels * (len(part) - 1)).astype(int)]
        for part in samples
    ]
    edges = np.unique(np.concatenate(each))
    if len(edges) > bins:
        edges = edges[np.linspace(0, len(edges) - 1, bins).round().astype(int)]
    lower, median, upper = edges[np.array([1, 2, 3]) * (len(edges) - 1) // 4]
    # The irrational factor keeps whole numbers off the edges, where units would decide their bin.
    rungs = (upper - lower) * LADDER * np.sqrt(2)
    return np.unique(np.concatenate([median - rungs, edges, median + rungs]))


@dataclass(frozen=True)
class Histogram:
    """Count, sum and sum of squares in each bin, as ``(layer, column, bin)``.

    Sums are of distances from the bin's left edge, so large offsets cost no precision. The first
    bin is open to the left. Histograms on the same ``edges`` add and subtract.
    """

    edges: Array
    count: Array
    total: Array
    square: Array

    @classmethod
    def of(
        cls,
        edges: Array,
        values: Array,
        column: Index,
        layer: Index | int = 0,
        layers: int = 1,
        weight: Array | None = None,
    ) -> "Histogram":
        """Summarise ``values``, each in its layer and column; ``edges`` are padded with inf."""
        cell = locate(edges, column, values)
        offset = values - edges.take(cell)
        cell = cell + layer * edges.size
        each = 1 if weight is None else weight
        count, total, square = (
            np.bincount(cell, weights, layers * edges.size).astype(float).reshape(-1, *edges.shape)
            for weights in (weight, each * offset, each * offset**2)
        )
        return cls(edges, count, total, square)

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram(
            self.edges,
            self.count + other.count,
            self.total + other.total,
            self.square + other.square,
        )

    def points(self) -> Points:
        """Return the bins that hold something, a row for each layer and column."""
        origin = np.broadcast_to(np.where(np.isfinite(self.edges), self.edges, 0), self.count.shape)
        arrays = origin, self.count, self.total, self.square
        return Points.of_sums(*(array.reshape(-1, array.shape[-1]) for array in arrays))
