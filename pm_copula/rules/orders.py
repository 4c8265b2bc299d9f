"""One column that is never above another, as a stay's start and its end."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks
from pm_copula.data.column import Column
from pm_copula.rules.relation import Relation, confine
from pm_copula.rules.shapes import Shape

# Columns whose bulks, without this share at each end, do not meet are in order by size alone.
OVERLAP = 0.02
OVERLAP_ROWS = 1_000
# Nearly all pairs of columns are out of order within so many rows.
FIRST_ROWS = 16
MOST_ORDERS = 100
# A gap is wide if it has this share of its target's deviation.
WIDE = 1 / 3


@dataclass(frozen=True)
class Order(Relation):
    """Column ``target`` lies beyond all ``bases``: above if ``side`` is 1, and below if it is -1.

    How far it lies beyond the nearest is the column ``gap``, which is modelled in its place.
    """

    target: int
    bases: tuple[int, ...]
    side: int
    gap: int = -1
    strict: bool = False

    @property
    def columns(self) -> list[int]:
        """The bases and the target."""
        return [*self.bases, self.target]

    @property
    def targets(self) -> list[int]:
        """The target."""
        return [self.target]

    @property
    def inputs(self) -> list[int]:
        """The gap and the bases."""
        return [self.gap, *self.bases]

    def edge(self, cells: Array) -> Array:
        """Return the nearest base."""
        return self.side * (self.side * cells[:, self.bases]).max(axis=1)

    def gaps(self, cells: Array) -> Array:
        """Return how far the target lies beyond the bases."""
        return self.side * (cells[:, self.target] - self.edge(cells))

    def exact_target(self, cells: Array) -> Array:
        """Return the target that the bases and the gap give, in no particular form."""
        return self.edge(cells) + self.side * cells[:, self.gap]

    def broken(self, cells: Array) -> Mask:
        """Mark the rows that are out of order."""
        return self._is_wrong(self.side * (cells[:, [self.target]] - cells[:, self.bases])).any(1)

    def _is_wrong(self, gaps: Array) -> Mask:
        return gaps <= 0 if self.strict else gaps < 0

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Work out the gap, the target, or an only base."""
        gap, target, edge = cells[:, self.gap], cells[:, self.target], self.edge(cells)
        gaps = self.side * (target - edge)
        rows = np.isnan(gap) & ~np.isnan(gaps) & ~self._is_wrong(gaps)
        # Rounding makes 0.3 - 0.1 and 0.4 - 0.2 the same gap.
        gap[rows] = shapes[self.gap].column.rounded(gaps[rows])

        rows = np.isnan(target) & ~np.isnan(edge + gap)
        exact = edge[rows] + self.side * gap[rows]
        shape = shapes[self.target]
        target[rows] = shape.nearest(exact)
        if shape.catchments is not None:
            heaped = shape.drawn(exact)
            # A gap of zero, as in a bill that is paid in full, stays one.
            stays = self._is_wrong(self.side * (heaped - edge[rows])) | (gap[rows] == 0)
            target[rows] = np.where(stays, target[rows], heaped)

        if len(self.bases) == 1:
            [base] = self.bases
            rows = np.isnan(edge) & ~np.isnan(target + gap)
            cells[rows, base] = shapes[base].nearest(target[rows] - self.side * gap[rows])

    def unsettled(self, cells: Array) -> Mask:
        """Mark the gap if an only base is missing, since it is the narrower; or else the bases."""
        missing = super().unsettled(cells)
        if len(self.bases) == 1:
            return missing.all(axis=1, keepdims=True) & [True, False]
        return missing & (np.array(self.inputs) != self.gap)

    def narrow(self, low: Array, high: Array) -> None:
        """Keep the columns a gap apart."""
        least, most = low[:, self.gap], high[:, self.gap] if len(self.bases) == 1 else np.inf
        for base in self.bases:
            lower, upper = (base, self.target)[:: self.side]
            confine(low, high, upper, low[:, lower] + least, high[:, lower] + most)
            confine(low, high, lower, low[:, upper] - most, high[:, upper] - least)

    def gap_column(self, columns: Sequence[Column]) -> Column:
        """Describe the gap, as a column whose profile is yet to come."""
        target = columns[self.target]
        names = ", ".join(str(columns[j].name) for j in self.bases)
        edge = f"{'max' if self.side > 0 else 'min'}({names})" if len(self.bases) > 1 else names
        name = " - ".join([str(target.name), edge][:: self.side])
        form = "duration" if target.form in ("date", "duration") else "number"
        step = 1.0 if target.levels else min(columns[j].step for j in self.columns)
        return Column(name, form, "float64", None, np.array([0, np.inf]), step=step)

    def described(self, columns: Sequence[Column]) -> str:
        """Write the inequality."""
        bases = " and ".join(str(columns[j].name) for j in self.bases)
        sides = [bases, str(columns[self.target].name)][:: self.side]
        return (" < " if self.strict else " ≤ ").join(sides)


def is_wide(gaps: Array, targets: Array) -> bool:
    """Tell whether gaps vary so much that they, and not just the base, shape their target."""
    return bool(np.nanstd(gaps) > WIDE * np.nanstd(targets))


def find_orders(values: Array, kinds: Index) -> list[Order]:
    """Find the orders between columns of equal ``kinds``, less those that a chain implies.

    A negative kind has no order.
    """
    ordered = np.sort(values[:: 1 + len(values) // OVERLAP_ROWS].T, axis=1)
    last = (~np.isnan(ordered)).sum(axis=1) - 1
    column = np.arange(len(kinds))
    low = ordered[column, (OVERLAP * last).astype(np.intp)]
    high = ordered[column, np.ceil((1 - OVERLAP) * last).astype(np.intp)]
    possible = (kinds[:, None] == kinds) & (kinds >= 0) & (high[:, None] > low)
    for row in values[:: 1 + len(values) // FIRST_ROWS]:
        row = row.copy()  # contiguous, whatever the layout of the values
        possible &= ~(row[:, None] > row)
    np.fill_diagonal(possible, False)

    lower, upper = np.nonzero(possible)
    # The rows are taken in rounds, each spread over the table and twice as long as the last.
    stride = 2 ** int(np.log2(max(len(values) / FIRST_ROWS, 1)))
    while len(lower) and stride:
        part = values[::stride].T.copy()
        pieces = blocks(len(lower), part.shape[1])
        holds = np.concatenate([~(part[lower[i]] > part[upper[i]]).any(axis=1) for i in pieces])
        lower, upper = lower[holds], upper[holds]
        stride //= 2
    return [Order(b, (a,), 1) for a, b in _links_of_chains(lower, upper)][:MOST_ORDERS]


def _links_of_chains(lower: Index, upper: Index) -> list[tuple[int, int]]:
    involved, position = np.unique([lower, upper], return_inverse=True)
    below = np.zeros((len(involved), len(involved)), np.float32)
    below[tuple(position.reshape(2, -1))] = 1
    below *= 1 - below.T  # columns that are each below the other are equal, or never meet
    first, second = np.nonzero((below > 0) & (below @ below == 0))
    return list(zip(involved[first].tolist(), involved[second].tolist(), strict=True))
