"""A stack of multivariate normals, of which each row knows different coordinates.

Results are ``(normals, rows)``, so that sums over the normals run over contiguous rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks
from pm_copula.closed_form.core.gaussian import gap_batches, lower_inverse

# From one normal for so many columns on, the rows' products in pairs are worth tabulating.
COLUMNS_PER_NORMAL = 4
# A table of this many products stays in the processor's cache.
CACHED_CELLS = 200_000


class Gaps(NamedTuple):
    """The ``columns``, ``(rows, gaps)``, that some ``rows`` lack, and each normal's view of them.

    ``mean`` is ``(normals, rows, gaps)``, and ``covariance`` has one more axis of gaps.
    """

    rows: Index
    columns: Index
    mean: Array
    covariance: Array


class Measured(NamedTuple):
    """The squared distance and log determinant of the cells that rows have."""

    squared: Array
    log_det: Array
    gaps: list[Gaps]


@dataclass(frozen=True)
class Normals:
    """``mean`` is ``(normals, columns)``, and ``covariance`` ``(normals, columns, columns)``."""

    mean: Array
    covariance: Array

    def marginal(self, columns: Index) -> "Normals":
        """Return the distributions of some coordinates."""
        if len(columns) == self.mean.shape[1]:
            return self
        return Normals(self.mean[:, columns], self.covariance[:, columns[:, None], columns])

    @cached_property
    def factor(self) -> Array:
        """The lower Cholesky factors."""
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def whitener(self) -> Array:
        """The inverses of the factors."""
        return lower_inverse(self.factor)

    @cached_property
    def precision(self) -> Array:
        """The inverses of the covariances."""
        return self.whitener.mT @ self.whitener

    @cached_property
    def log_det(self) -> Array:
        """The log determinants of the covariances."""
        return 2 * np.log(np.einsum("kii->ki", self.factor)).sum(axis=1)

    @cached_property
    def monomial_weights(self) -> Array:
        """Each squared distance as a sum of ``monomials``: ``(normals, monomials)``."""
        pull = np.vecdot(self.precision, self.mean[:, None])
        i, j = pairs(self.mean.shape[1])
        products = self.precision[:, i, j] * np.where(i == j, 1, 2)
        return np.column_stack([np.vecdot(pull, self.mean), -2 * pull, products])

    def measure(self, values: Array, keep_gaps: bool = False) -> Measured:
        """Measure ``(rows, columns)`` values, integrating out those that are NaN."""
        missing = np.isnan(values)
        values = np.where(missing, 0, values) if missing.any() else values
        squared = np.hstack(list(self._squared(values)))
        log_det = np.repeat(self.log_det[:, None], len(values), axis=1)
        count, size = self.mean.shape
        gaps = []
        for rows, columns, first, same in gap_batches(missing, size, count):
            among = self.precision[:, columns[first, :, None], columns[first, None, :]]
            pull = (values[rows] - self.mean[:, None]) @ self.precision
            pull = np.take_along_axis(pull, columns[None], axis=2)
            covariance = np.linalg.inv(among)[:, same]
            mean = -np.vecdot(covariance, pull[:, :, None])
            squared[:, rows] += np.vecdot(mean, pull)
            log_det[:, rows] += np.linalg.slogdet(among).logabsdet[:, same]
            if keep_gaps:
                gaps.append(Gaps(rows, columns, mean, covariance))
        empty = missing.all(axis=1)
        squared[:, empty] = log_det[:, empty] = 0
        return Measured(squared.clip(min=0, out=squared), log_det, gaps)

    def _squared(self, values: Array) -> Iterator[Array]:
        count, size = self.mean.shape
        if count * COLUMNS_PER_NORMAL >= size:
            weights = self.monomial_weights
            for rows in blocks(len(values), weights.shape[1], CACHED_CELLS):
                yield weights @ monomials(values[rows].T)
            return
        for rows in blocks(len(values), count * size):
            white = (values[rows] - self.mean[:, None]) @ self.whitener.mT
            yield np.vecdot(white, white)


@cache
def pairs(size: int) -> tuple[Index, Index]:
    """Return the two columns of each product among the ``monomials``."""
    first, second = np.triu_indices(size)
    return first, second


def monomials(columns: Array) -> Array:
    """Return 1, the ``(..., columns, rows)`` and their products in pairs, along the same axis."""
    *batch, size, rows = columns.shape
    table = np.empty((*batch, 1 + size + size * (size + 1) // 2, rows))
    table[..., 0, :] = 1
    plain = table[..., 1 : 1 + size, :]
    plain[:] = columns
    start = 1 + size
    for i in range(size):
        stop = start + size - i
        np.multiply(plain[..., i : i + 1, :], plain[..., i:, :], out=table[..., start:stop, :])
        start = stop
    return table
