"""An order of the rows that depends on their values alone.

Samples and folds are dealt in this order, so fitting needs no random seed. No order of the rows or
columns, no partitioning, and no change of units or names alters it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks, divide, scrambled
from pm_copula.data.column import Column
from pm_copula.data.schema import Rows, Schema

# Cells are scaled to lie between 0 and 1, and a gap stands apart from them all.
GAP = -0.5
CACHED_CELLS = 100_000
# Scores that agree in this many bits differ only by rounding error.
SCORE_BITS = 36
# The last bits of a key tell apart rows whose tie-breaks differ by this much.
TIE_RESOLUTION = 2.0**-44
# Fine enough to tell most rows apart, and so coarse that rounding error moves no cell.
HASHED_BINS = 1021


class Keys(NamedTuple):
    """Rows are in the order of ``key``, an int64, and then of ``tie_break``.

    Rows that agree in both are the same row. ``score`` is the part of the key that no renaming or
    order of columns alters; rows that only mirror each other share it.
    """

    key: Array
    tie_break: Array
    score: Array

    def order(self) -> Index:
        """Return the positions of the rows, in order."""
        order = np.argsort(self.key)
        ordered = self.key[order]
        same = ordered[1:] == ordered[:-1]
        tied = np.append(same, False) | np.append(False, same)
        rows = np.sort(order[tied])
        order[tied] = rows[np.lexsort([self.tie_break[rows], self.key[rows]])]
        return order


@dataclass(frozen=True)
class RowOrder:
    """Sorts rows by class, and then by a weighted sum of their scaled features and target.

    Each column's weight follows from its own mean, so that it does not depend on its position.
    Covariates only break ties, so that repeating one changes nothing.
    """

    schema: Schema
    weights: Array

    @classmethod
    def of(cls, schema: Schema, add_up: Callable[[Callable[[Rows], Array]], Array]) -> "RowOrder":
        """Weigh the columns, in one pass of ``add_up`` over the parts of a table."""
        unweighted = cls(schema, np.zeros(0))
        totals = add_up(unweighted._totals)
        means = totals[:-1] / totals[-1]
        # Any weights will do that are positive and differ widely between similar means.
        return replace(unweighted, weights=2 + np.sin(1 + 20 * means))

    def keys(self, rows: Rows) -> Keys:
        """Place some rows."""
        score, tie_break = np.empty((2, len(rows)))
        # Irrational weights, so that different rows of whole numbers get different sums.
        by_position = np.sqrt(np.pi + np.arange(len(self._columns))) % 1 + 1
        scored = len(self.weights)
        for block, cells in self._scaled(rows):
            # Unlike BLAS, einsum gives a row the same sum wherever in a block it lies.
            tie_break[block] = np.einsum("ij,j->i", cells, by_position)
            nameless = self._nameless(cells, self._shares)
            score[block] = np.einsum("ij,j->i", nameless[:, :scored], self.weights)
        for part in (rows.weight, rows.group):
            # Equal rows of different weights or groups are not the same row.
            tie_break += 0 if part is None else np.arctan(part)
        key = np.empty(len(rows), np.int64)
        for block in blocks(len(rows), 1, CACHED_CELLS):
            key[block] = self._packed(rows.label[block], score[block], tie_break[block])
        return Keys(key, tie_break, score)

    def hashes(self, rows: Rows) -> Array:
        """Give each row 64 random bits that follow from its cells, and not from the other rows.

        Folds and random starts come from these, so a row more or less hardly moves a fit.
        """
        total = np.empty(len(rows), np.uint64)
        for block, cells in self._scaled(rows):
            cells = self._nameless(cells, self._ranks)[:, : len(self.weights)]
            # The irrational phase keeps round values off the edges of the bins.
            bins = (HASHED_BINS * (cells - GAP) + 1 / np.pi).astype(np.uint64)
            total[block] = scrambled(bins).sum(axis=1)
        return total

    def _packed(self, label: Array, score: Array, tie_break: Array) -> Array:
        """Put the class, the score and the tie-break into the bits of one integer."""
        classes = len(self.schema.classes)
        tie_bits = 63 - SCORE_BITS - classes.bit_length()
        # With weights from 1 to 3 and cells from GAP to 1, a column adds from -1.5 to 3.
        level = (score / len(self.weights) + 2) / 5.5
        key = (level * 2.0**SCORE_BITS).astype(np.int64)
        if classes:
            key += label.astype(np.int64) << SCORE_BITS
        ticks = np.rint(tie_break / TIE_RESOLUTION).astype(np.int64)
        return (key << tie_bits) + (ticks & (2**tie_bits - 1))

    @cached_property
    def _scored(self) -> tuple[Column, ...]:
        label = self.schema.label
        return (*self.schema.features, *([label] if label and not label.levels else []))

    @cached_property
    def _columns(self) -> tuple[Column, ...]:
        return (*self._scored, *self.schema.covariates)

    @cached_property
    def _shares(self) -> dict[int, Array]:
        """For each unordered column, its levels' scaled shares and then ``GAP``."""
        return {
            j: np.append(divide(c.profile - c.profile.min(), np.ptp(c.profile)), GAP)
            for j, c in enumerate(self._scored)
            if c.unordered
        }

    @cached_property
    def _ranks(self) -> dict[int, Array]:
        """The same with the shares' ranks, which a row more or less leaves as they are."""
        return {j: np.unique(shares, return_inverse=True)[1] for j, shares in self._shares.items()}

    def _scaled(self, rows: Rows) -> Iterator[tuple[slice, Array]]:
        """Yield blocks of ``_columns``, scaled to their range."""
        low, high = _ranges(self._columns)
        parts = list(blocks(len(rows), len(low), CACHED_CELLS))
        # NumPy is several times as fast with operands of one shape as with a broadcast row.
        low, unit = (np.tile(row, (parts[0].stop, 1)) for row in (low, divide(1, high - low)))
        roles = [rows.features, rows.covariates]
        if len(self._scored) > len(self.schema.features):
            roles.insert(1, rows.label[:, None])
        for block in parts:
            size = block.stop - block.start
            cells = np.empty_like(low[:size])
            np.concatenate([role[block] for role in roles], axis=1, out=cells)
            cells -= low[:size]
            cells *= unit[:size]
            if np.isnan(cells.max(initial=0)):
                cells[np.isnan(cells)] = GAP
            yield block, cells

    def _nameless(self, cells: Array, of_levels: dict[int, Array]) -> Array:
        """Put each level's share in place of its position, which depends on its name."""
        for j, shares in of_levels.items():
            codes = np.rint(cells[:, j] * (len(shares) - 2)).astype(np.intp)
            cells[:, j] = shares[np.where(cells[:, j] < 0, -1, codes)]
        return cells

    def _totals(self, rows: Rows) -> Array:
        """Return the sum of each scored column, and then the number of rows."""
        sums = np.zeros(len(self._columns))
        for _, cells in self._scaled(rows):
            sums += np.ones(len(cells)) @ self._nameless(cells, self._shares)
        return np.append(sums[: len(self._scored)], len(rows))


def _ranges(columns: Sequence[Column]) -> Array:
    """Return the least and the greatest encoded values, as ``(2, columns)``."""
    ends = [(0, len(c.levels) - 1) if c.levels else (c.profile[0], c.profile[-1]) for c in columns]
    return np.array(ends, dtype=float).T.copy()
