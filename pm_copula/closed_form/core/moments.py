"""Means and scatter matrices that add and subtract.

References
----------
Chan, Golub and LeVeque (1983). Algorithms for computing the sample variance. The American
Statistician 37, 242-247.
"""

from dataclasses import dataclass, replace

import numpy as np

from pm_copula.closed_form.core import low_rank
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.low_rank import LowRank, Symmetric
from pm_copula.closed_form.core.row_covariance import RowCovariance

# A difference that leaves less than this share of a column's scatter leaves only rounding error.
ROUNDING = 1e-13


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of Gaussian rows, centred so that offsets cost no precision.

    With ``P = inv(V)``, ``weight`` is ``1'P1``, and ``mean``, ``(columns,)``, and ``scatter``,
    ``(columns, columns)``, are weighted by ``P``.
    """

    count: float
    weight: float
    mean: Array
    scatter: Symmetric
    log_det_rows: float = 0.0

    @classmethod
    def of(
        cls,
        *parts: Array,
        covariance: RowCovariance | None = None,
        wide: bool = False,
        weight: Array | None = None,
    ) -> "Moments":
        """Summarise the columns of ``parts``, side by side; if ``wide``, with a ``LowRank``.

        Rows count by their sampling ``weight``.
        """
        count = len(parts[0])
        edges = np.cumsum([1] + [part.shape[1] for part in parts])
        columns = edges[-1] - 1
        if count == 0:
            return cls.empty(columns, wide)
        # Measuring from the first row leaves a constant column a scatter of exactly zero.
        shifted = np.empty((count, 1 + columns))
        shifted[:, 0] = 1
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            np.subtract(part, part[0], out=shifted[:, start:stop])
        white = shifted if covariance is None else covariance.whiten(shifted)
        white = white if weight is None else white * np.sqrt(weight)[:, None]
        if wide:
            ones = white[:, 0]
            total = float(ones @ ones)
            shift = ones @ white[:, 1:] / total
            scatter: Symmetric = low_rank.scatter_of(white[:, 1:] - np.outer(ones, shift))
        else:
            gram = white.T @ white
            total = gram[0, 0]
            shift = gram[0, 1:] / total
            scatter = gram[1:, 1:] - total * np.outer(shift, shift)
        mean = np.concatenate([part[0] for part in parts]) + shift
        log_det = 0.0 if covariance is None else covariance.log_det
        return cls(count if weight is None else float(weight.sum()), total, mean, scatter, log_det)

    @classmethod
    def empty(cls, columns: int, wide: bool) -> "Moments":
        """Return the moments of no rows."""
        scatter = LowRank.zero(columns) if wide else np.zeros((columns, columns))
        return cls(0, 0.0, np.zeros(columns), scatter)

    @property
    def wide(self) -> bool:
        """Whether the scatter is held by its rank."""
        return isinstance(self.scatter, LowRank)

    def in_full(self) -> "Moments":
        """Return the same moments with the whole scatter matrix."""
        return replace(self, scatter=np.asarray(self.scatter))

    def __add__(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        weight = self.weight + other.weight
        gap = other.mean - self.mean
        between = np.array([self.weight * other.weight / weight])
        theirs = low_rank.plus_products(other.scatter, gap[None], between)
        return Moments(
            count=self.count + other.count,
            weight=weight,
            mean=self.mean + gap * (other.weight / weight),
            scatter=low_rank.summed(self.scatter, theirs),
            log_det_rows=self.log_det_rows + other.log_det_rows,
        )

    def __sub__(self, part: "Moments") -> "Moments":
        if part.count == self.count:
            return Moments.empty(len(self.mean), self.wide)
        negative = Moments(
            -part.count, -part.weight, part.mean, part.scatter * -1, -part.log_det_rows
        )
        rest = self + negative
        # A column that only varied in the removed part must come out exactly constant.
        varies = rest.scatter.diagonal() > ROUNDING * self.scatter.diagonal()
        return replace(rest, scatter=low_rank.rescaled(rest.scatter, 1.0 * varies))

    def mapped(self, matrix: Array, offset: Array) -> "Moments":
        """Return the moments of ``rows @ matrix + offset``."""
        scatter = low_rank.mapped(self.scatter, matrix)
        return replace(self, mean=self.mean @ matrix + offset, scatter=scatter)

    def select(self, columns: Index) -> "Moments":
        """Return the moments of some columns."""
        scatter = low_rank.submatrix(self.scatter, columns)
        return replace(self, mean=self.mean[columns], scatter=scatter)
