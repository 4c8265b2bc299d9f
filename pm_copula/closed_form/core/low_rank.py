"""Symmetric matrices of far more features than rows, held in the space that the rows span.

Time and memory are then linear in the features. The functions here take either form.

References
----------
Hager (1989). Updating the inverse of a matrix. SIAM Review 31, 221-239.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.closed_form.core.gaussian import Gaussian

# Up to this many columns, a full matrix is factorised in a few hundredths of a second.
MOST_FULL_COLUMNS = 500
# A rank above this share of the columns saves nothing.
MOST_RANK_SHARE = 0.5
# Eigenvalues below this share of the largest are the rounding error of a difference.
ROUNDING = 1e-14


@dataclass(frozen=True)
class LowRank:
    """``diag(ridge) + root.T @ diag(weights) @ root``, with ``root`` of shape ``(rank, size)``."""

    ridge: Array
    root: Array
    weights: Array

    @classmethod
    def zero(cls, size: int) -> "LowRank":
        """Return a matrix of zeros."""
        return cls(np.zeros(size), np.zeros((0, size)), np.zeros(0))

    def __len__(self) -> int:
        return len(self.ridge)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        matrix = (self.root.T * self.weights) @ self.root
        matrix[np.diag_indices_from(matrix)] += self.ridge
        return matrix

    def __mul__(self, factor: float) -> "LowRank":
        return LowRank(self.ridge * factor, self.root, self.weights * factor)

    def __truediv__(self, divisor: float) -> "LowRank":
        return self * (1 / divisor)

    def diagonal(self) -> Array:
        """Return the diagonal."""
        return self.ridge + self.weights @ self.root**2

    def principal(self, scale: Array) -> tuple[Array, Array]:
        """Return the eigenvalues and vectors, as rows, without the ridge and in units of scale."""
        basis, triangle = np.linalg.qr(divide(self.root, scale).T)
        values, turn = np.linalg.eigh((triangle * self.weights) @ triangle.T)
        return values, turn.T @ basis.T


Symmetric = Any  # a full array, or a LowRank


def is_wide(rows: float, columns: int) -> bool:
    """Tell whether the scatter of so many rows is better held by its rank."""
    return columns > MOST_FULL_COLUMNS and rows <= MOST_RANK_SHARE * columns


def scatter_of(rows: Array) -> LowRank:
    """Return ``rows.T @ rows``, in a form that no longer shows the single rows."""
    return _compressed(LowRank(np.zeros(rows.shape[1]), rows, np.ones(len(rows))))


def summed(first: Symmetric, second: Symmetric) -> Symmetric:
    """Add two matrices. The sum is full if either is, or if its rank is no longer low."""
    if isinstance(first, LowRank) and isinstance(second, LowRank):
        root = np.vstack([first.root, second.root])
        weights = np.append(first.weights, second.weights)
        total = _compressed(LowRank(first.ridge + second.ridge, root, weights))
        return total if is_wide(len(total.root), len(total)) else np.asarray(total)
    return np.asarray(first) + np.asarray(second)


def plus_products(matrix: Symmetric, rows: Array, weights: Array) -> Symmetric:
    """Add ``rows.T @ diag(weights) @ rows``."""
    if isinstance(matrix, LowRank):
        root = np.vstack([matrix.root, rows])
        return LowRank(matrix.ridge, root, np.append(matrix.weights, weights))
    return matrix + (rows.T * weights) @ rows


def plus_diagonal(matrix: Symmetric, ridge: Array) -> Symmetric:
    """Add a diagonal matrix."""
    if isinstance(matrix, LowRank):
        return replace(matrix, ridge=matrix.ridge + ridge)
    return matrix + np.diag(ridge)


def rescaled(matrix: Symmetric, factors: Array) -> Symmetric:
    """Multiply each row and column by its factor."""
    if isinstance(matrix, LowRank):
        return LowRank(matrix.ridge * factors**2, matrix.root * factors, matrix.weights)
    return matrix * np.outer(factors, factors)


def mapped(scatter: Symmetric, matrix: Array) -> Symmetric:
    """Return ``matrix.T @ scatter @ matrix``. Of a ridge's image only the diagonal is kept."""
    if isinstance(scatter, LowRank):
        ridge = np.einsum("i,ij,ij->j", scatter.ridge, matrix, matrix)
        return LowRank(ridge, scatter.root @ matrix, scatter.weights)
    return matrix.T @ scatter @ matrix


def submatrix(matrix: Symmetric, chosen: Index | Mask | slice) -> Symmetric:
    """Return some rows and the same columns."""
    if isinstance(matrix, LowRank):
        return LowRank(matrix.ridge[chosen], matrix.root[:, chosen], matrix.weights)
    return matrix[chosen, chosen] if isinstance(chosen, slice) else matrix[np.ix_(chosen, chosen)]


def first_rows(matrix: Symmetric, count: int) -> Array:
    """Return the first rows in full."""
    if isinstance(matrix, LowRank):
        rows = (matrix.root[:, :count].T * matrix.weights) @ matrix.root
        return rows + np.eye(count, len(matrix)) * matrix.ridge
    return matrix[:count]


def eigenvalues(scatter: Symmetric) -> Array:
    """Return all the eigenvalues of a scatter, rising. A ridge, which gaps leave, is left out."""
    if isinstance(scatter, LowRank):
        values, _ = scatter.principal(np.ones(len(scatter)))
        return np.sort(np.pad(values, (len(scatter) - len(values), 0)))
    return np.linalg.eigvalsh(scatter)


def gaussian(covariance: Symmetric) -> Gaussian:
    """Return the normal with this covariance."""
    return (LowRankGaussian if isinstance(covariance, LowRank) else Gaussian)(covariance)


def _compressed(matrix: LowRank) -> LowRank:
    """Rewrite a matrix with as few directions as its rank. Units change nothing."""
    scale = np.sqrt(abs(matrix.weights) @ matrix.root**2)
    values, vectors = matrix.principal(scale)
    kept = abs(values) > ROUNDING * abs(values).max(initial=0)
    return LowRank(matrix.ridge, vectors[kept] * scale, values[kept])


class _Spectrum(NamedTuple):
    """In units of ``scale``, a covariance is the identity but for ``variances`` along ``axes``."""

    scale: Array
    variances: Array
    axes: Array

    def to_power(self, values: Array, power: float) -> Array:
        return values + (values @ self.axes.T * (self.variances**power - 1)) @ self.axes


@dataclass(frozen=True)
class LowRankGaussian(Gaussian):
    """A ``Gaussian`` whose covariance is a ``LowRank`` with a positive ridge."""

    covariance: Any

    @cached_property
    def _spectrum(self) -> _Spectrum:
        scale = np.sqrt(self.covariance.ridge)
        values, axes = self.covariance.principal(scale)
        return _Spectrum(scale, 1 + values.clip(min=0), axes)

    @cached_property
    def log_det(self) -> float:
        """The log determinant of the covariance."""
        return float(np.log(self.covariance.ridge).sum() + np.log(self._spectrum.variances).sum())

    @property
    def precision_diagonal(self) -> Array:
        """One over each coordinate's variance given all the others."""
        _, variances, axes = self._spectrum
        return (1 + (1 / variances - 1) @ axes**2) / self.covariance.ridge

    def precision_among(self, columns: Index) -> Array:
        """Return the precision's block for each set of ``(sets, count)`` columns."""
        scale, variances, axes = self._spectrum
        own = axes.T[columns]
        blocks = np.eye(columns.shape[1]) + (own * (1 / variances - 1)) @ own.mT
        return blocks / (scale[columns, None] * scale[columns][:, None])

    def solve(self, values: Array) -> Array:
        """Multiply complete rows by the precision."""
        scale = self._spectrum.scale
        return self._spectrum.to_power(values / scale, -1) / scale

    def times(self, values: Array) -> Array:
        """Undo ``solve``."""
        scale = self._spectrum.scale
        return self._spectrum.to_power(values * scale, 1) * scale

    def whiten(self, values: Array) -> Array:
        """Decorrelate complete rows."""
        return self._spectrum.to_power(values / self._spectrum.scale, -0.5)

    def colour(self, white: Array) -> Array:
        """Undo ``whiten``."""
        return self._spectrum.to_power(white, 0.5) * self._spectrum.scale

    def marginal(self, kept: Mask) -> Gaussian:
        """Return the distribution of some coordinates."""
        return LowRankGaussian(submatrix(self.covariance, kept))
