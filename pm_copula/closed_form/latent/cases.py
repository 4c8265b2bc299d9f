"""Rows as a mixture sees them: scores that are points, intervals or missing, and levels' flags."""

from dataclasses import dataclass, replace

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask


@dataclass(frozen=True)
class Box:
    """The ``columns`` in which a cell may fix only an interval of its score.

    ``lower`` and ``upper`` are ``(rows, columns)``: equal for a point, infinite on an open side.
    ``resolved`` is the share of each score's variance that its cells usually reveal.
    """

    columns: Index
    lower: Array
    upper: Array
    resolved: Array


@dataclass(frozen=True)
class Cases:
    """``scores``, ``(rows, columns)``, are NaN where missing, and the mean score of an interval.

    ``flags``, ``(rows, levels)``, indicate the levels that have no score, and are zero where
    a column is missing. A row's ``variance`` scales the covariance of its scores.
    """

    scores: Array
    flags: Array
    variance: Array
    box: Box | None = None

    @classmethod
    def of_points(cls, scores: Array) -> "Cases":
        """Wrap plain scores."""
        return cls(scores, scores[:, :0], np.ones(len(scores)))

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def is_bounded(self) -> bool:
        """Whether any cell of the box has an end."""
        return bool(self.box and (np.isfinite(self.box.lower) | np.isfinite(self.box.upper)).any())

    def take(self, rows: slice | Index | Mask) -> "Cases":
        """Return some rows."""
        box = self.box
        box = box and replace(box, lower=box.lower[rows], upper=box.upper[rows])
        return Cases(self.scores[rows], self.flags[rows], self.variance[rows], box)

    def select(self, columns: Mask, levels: Mask) -> "Cases":
        """Return some columns, with the flags of the other levels cleared."""
        box = None
        if self.box and (kept := columns[self.box.columns]).any():
            position = (np.cumsum(columns) - 1)[self.box.columns[kept]]
            ends = self.box.lower[:, kept], self.box.upper[:, kept]
            box = Box(position, *ends, self.box.resolved[kept])
        return Cases(self.scores[:, columns], self.flags * levels, self.variance, box)

    def ends(self) -> tuple[Array, Array]:
        """Return the least and the greatest score that each cell allows."""
        missing = np.isnan(self.scores)
        lower = np.where(missing, -np.inf, self.scores)
        upper = np.where(missing, np.inf, self.scores)
        if self.box:
            lower[:, self.box.columns] = self.box.lower
            upper[:, self.box.columns] = self.box.upper
        return lower, upper
