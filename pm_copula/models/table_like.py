"""Draws of a density on the whole line, rounded to the table's levels, point masses and signs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array
from pm_copula.data.column import Column
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows, Schema

# Simulated rows place a rank to within half a percent; wide tables can afford only the fewer.
REFERENCE_ROWS = 10_000
LEAST_REFERENCE_ROWS = 1_000
# A value is a point mass if it holds this many percent of a column; at an end, far fewer suffice.
MASS_INSIDE = 15
MASS_AT_END = 4
# A share of draws of the wrong sign that users would notice.
WRONG_SIGN = 0.01
# Handicaps move by steps that shrink to a twentieth, which matches shares to about a percent.
HANDICAP_STEPS = 60
STEP_DECAY = 0.95
# One simulated row's share, so that a level that has not won yet falls finitely short.
LEAST_SHARE = 1 / REFERENCE_ROWS


@dataclass(frozen=True)
class TableLike:
    """Maps each column that is no plain number by rank, from the density's draws to its quantiles.

    ``references`` holds, for each such column, sorted draws or else the handicaps of its levels.
    """

    coding: Coding
    references: dict[int, Array]

    @classmethod
    def of(
        cls, coding: Coding, schema: Schema, draw: Callable[[np.random.Generator, Rows], Array]
    ) -> "TableLike":
        """Simulate coded features over all labels, the same way every time."""
        rng = np.random.default_rng(0)
        affordable = WIDE_BLOCK_CELLS // len(schema.features)
        n = int(np.clip(affordable, LEAST_REFERENCE_ROWS, REFERENCE_ROWS))
        values = np.full((n, len(schema.columns)), np.nan)
        for j in range(len(schema.features), len(schema.columns)):
            values[:, j] = schema.columns[j].quantile((rng.permutation(n) + 0.5) / n)
        simulated = draw(rng, schema.rows_of(values))
        references = {}
        for j, column in enumerate(coding.columns):
            drawn = simulated[:, coding.source == j]
            if _is_spelt_out(column):
                references[j] = _handicaps(drawn @ coding.tables[j].T, column.profile)
            elif _is_unlike(column, drawn[:, 0]):
                references[j] = np.sort(drawn[:, 0])
        return cls(coding, references)

    def __call__(self, coded: Array) -> Array:
        """Turn coded draws into features."""
        coding = self.coding
        values = coding.collapse(coded)
        for j, reference in self.references.items():
            column = coding.columns[j]
            drawn = coded[:, coding.source == j]
            if _is_spelt_out(column):
                values[:, j] = (drawn @ coding.tables[j].T + reference).argmax(axis=1)
            else:
                rank = np.searchsorted(reference, drawn[:, 0])
                values[:, j] = column.quantile((rank + 0.5) / (len(reference) + 1))
        return values


def _is_unlike(column: Column, drawn: Array) -> bool:
    """Tell whether draws lack a column's point masses or its sign."""
    profile = column.profile
    wrong_sign = np.mean(drawn < 0) * (profile[0] >= 0) + np.mean(drawn > 0) * (profile[-1] <= 0)
    return bool(not _is_plain(column) or wrong_sign > WRONG_SIGN)


def _is_plain(column: Column) -> bool:
    """Tell whether a column holds numbers, none of which is a point mass."""
    if column.levels:
        return False
    return bool(column.ties.max() < MASS_INSIDE and column.ties[[0, -1]].max() < MASS_AT_END)


def _is_spelt_out(column: Column) -> bool:
    return column.unordered and len(column.levels) > 2


def _handicaps(closeness: Array, shares: Array) -> Array:
    """Find what to add to each level's closeness, so that it wins its share of the rows."""
    # Heavy tails, stretched by undoing the warp, would swamp a standard deviation.
    low, high = np.quantile(closeness, [0.05, 0.95])
    first_step = (high - low) / 6  # about half a standard deviation
    handicap = np.zeros(len(shares))
    for step in range(HANDICAP_STEPS):
        won = np.bincount((closeness + handicap).argmax(axis=1), minlength=len(shares))
        shortfall = np.log((shares + LEAST_SHARE) / (won / len(closeness) + LEAST_SHARE))
        handicap += first_step * STEP_DECAY**step * np.tanh(shortfall)
    return handicap
