"""Multivariate normals of which each row knows different coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, members

# Columns of a triangle that are multiplied at a time: enough for BLAS to run at full speed.
STRIP = 200
# Below this size, halving a triangle saves less than it costs.
SMALL_TRIANGLE = 32
# Up to so many small triangles, a general inverse of each is quicker than a loop over their rows.
FEW_TRIANGLES = 8


@dataclass(frozen=True)
class Unknown:
    """The coordinates ``columns[i]`` that row ``rows[i]`` lacks, and their conditional spread."""

    rows: Index
    columns: Index
    covariance: Array
    log_det: Array

    @property
    def cells(self) -> tuple[Index, Index]:
        """The index of the unknown cells in a table."""
        return self.rows[:, None], self.columns


@dataclass(frozen=True)
class Gaussian:
    """A zero-mean normal, factorised once.

    A row that lacks ``m`` coordinates costs one ``m x m`` inverse, taken from the precision matrix.
    Rows that lack equally many are solved together.
    """

    covariance: Array

    @cached_property
    def factor(self) -> Array:
        """The lower Cholesky factor."""
        return np.linalg.cholesky(self.covariance)

    @cached_property
    def log_det(self) -> float:
        """The log determinant of the covariance."""
        return float(2 * np.log(self.factor.diagonal()).sum())

    @cached_property
    def whitener(self) -> Array:
        """The inverse of the factor."""
        return lower_inverse(self.factor)

    @cached_property
    def precision(self) -> Array:
        """The inverse of the covariance."""
        return self.whitener.T @ self.whitener

    @property
    def precision_diagonal(self) -> Array:
        """One over each coordinate's variance given all the others."""
        return np.einsum("ij,ij->j", self.whitener, self.whitener)

    def precision_among(self, columns: Index) -> Array:
        """Return the precision's block for each set of ``(sets, count)`` columns."""
        return self.precision[columns[:, :, None], columns[:, None, :]]

    def colour(self, white: Array) -> Array:
        """Undo ``whiten``."""
        return white @ self.factor.T

    def solve(self, values: Array) -> Array:
        """Multiply complete rows by the precision."""
        return values @ self.precision

    def times(self, values: Array) -> Array:
        """Undo ``solve``."""
        return values @ self.covariance

    def whiten(self, values: Array) -> Array:
        """Decorrelate complete rows."""
        size = len(self.covariance)
        white = np.empty((len(values), size))
        # Going in strips skips most of the triangle of zeros.
        for strip in blocks(size, 1, STRIP):
            np.matmul(
                values[:, : strip.stop], self.whitener[strip, : strip.stop].T, out=white[:, strip]
            )
        return white

    def marginal(self, kept: Mask) -> "Gaussian":
        """Return the distribution of some coordinates."""
        return Gaussian(self.covariance[np.ix_(kept, kept)])

    @staticmethod
    def worth_keeping(unknown: Mask) -> Mask | None:
        """Mark the coordinates that some row has, if dropping the others would save work."""
        kept = ~unknown.all(axis=0)
        cost_of_keeping = len(unknown) * (~kept).sum() ** 2
        cost_of_dropping = len(kept) ** 2
        return kept if kept.any() and cost_of_keeping > cost_of_dropping else None

    def unknowns(self, unknown: Mask, cells_per_column: int = 0) -> Iterator[Unknown]:
        """Go through the incomplete rows in batches of bounded size."""
        for rows, columns, first, same in gap_batches(unknown, cells_per_column):
            precision = self.precision_among(columns[first])
            log_det = -np.linalg.slogdet(precision).logabsdet
            yield Unknown(rows, columns, np.linalg.inv(precision)[same], log_det[same])

    def condition(
        self, values: Array, unknown: Mask, cells_per_column: int = 0
    ) -> Iterator[tuple[Unknown, Array]]:
        """Go through the incomplete rows with the conditional means of what they lack."""
        for part in self.unknowns(unknown, cells_per_column):
            known = np.where(unknown[part.rows], 0, values[part.rows])
            pull = np.take_along_axis(self.solve(known), part.columns, axis=1)
            yield part, -np.einsum("rij,rj->ri", part.covariance, pull)

    def expected(self, values: Array) -> Array:
        """Put the NaN cells of rows at their conditional means."""
        unknown = np.isnan(values)
        expected = np.where(unknown, 0, values)
        if unknown.all():
            return expected
        if (kept := self.worth_keeping(unknown)) is not None:
            seen = self.marginal(kept)
            expected[:, kept] = seen.solve(seen.expected(values[:, kept]))
            return np.where(unknown, self.times(expected), values)
        for part, mean in self.condition(values, unknown):
            expected[part.cells] = mean
        return expected

    def distance(self, values: Array, unknown: Mask | None = None) -> tuple[Array, Array]:
        """Return the squared Mahalanobis distance and the log determinant of what is known."""
        if unknown is not None and (kept := self.worth_keeping(unknown)) is not None:
            return self.marginal(kept).distance(values[:, kept], unknown[:, kept])
        log_det = np.full(len(values), self.log_det)
        if unknown is not None and unknown.any():
            values = values.copy()
            for part, mean in self.condition(values, unknown):
                values[part.cells] = mean
                log_det[part.rows] -= part.log_det
            log_det[unknown.all(axis=1)] = 0
        white = self.whiten(values)
        return np.einsum("ij,ij->i", white, white), log_det


def gap_batches(
    unknown: Mask, cells_per_column: int = 0, copies: int = 1
) -> Iterator[tuple[Index, Index, Index, Index]]:
    """Go through rows that lack equally many cells, in batches that fit so many ``copies``.

    Yields the rows, their unknown columns, the first row of each pattern, and each row's pattern.
    """
    counts = unknown.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        group = np.flatnonzero(counts == count)
        # Rows with the same pattern go side by side, and share one inverse.
        pattern = pattern_numbers(unknown[group])
        order = np.argsort(pattern, kind="stable")
        for block in blocks(len(group), copies * count * (count + cells_per_column)):
            rows = group[order[block]]
            _, first, same = np.unique(
                pattern[order[block]], return_index=True, return_inverse=True
            )
            yield rows, np.nonzero(unknown[rows])[1].reshape(len(rows), count), first, same


def patterns(known: Mask) -> Iterator[tuple[Index, Index]]:
    """Go through the rows that have the same columns, with those columns; skip empty rows."""
    pattern = np.zeros(len(known), np.intp) if known.all() else pattern_numbers(known)
    for rows in members(pattern):
        if known[rows[0]].any():
            yield rows, np.flatnonzero(known[rows[0]])


def pattern_numbers(marks: Mask) -> Index:
    """Give equal rows the same number."""
    packed = np.ascontiguousarray(np.packbits(marks, axis=1))
    return np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)[1]


def lower_inverse(factor: Array) -> Array:
    """Invert lower-triangular matrices: small ones row by row, and large ones by halves.

    SciPy can do this, but it has its own BLAS, whose idle threads stall NumPy's.
    """
    size = factor.shape[-1]
    if size <= SMALL_TRIANGLE and factor.size <= FEW_TRIANGLES * size**2:
        # Upper triangles need no pivoting, so their zeros stay exact.
        return np.linalg.inv(factor.mT).mT
    inverse = np.zeros_like(factor)
    if size <= SMALL_TRIANGLE:
        unit = np.einsum("...ii->...i", inverse)
        unit[:] = 1 / np.einsum("...ii->...i", factor)
        slopes = factor * -unit[..., None]
        for i in range(1, size):
            inverse[..., i : i + 1, :i] = slopes[..., i : i + 1, :i] @ inverse[..., :i, :i]
        return inverse
    top, bottom = slice(size // 2), slice(size // 2, None)
    first = inverse[..., top, top] = lower_inverse(factor[..., top, top])
    second = inverse[..., bottom, bottom] = lower_inverse(factor[..., bottom, bottom])
    inverse[..., bottom, top] = -second @ factor[..., bottom, top] @ first
    return inverse


def draw_covariances(
    rng: np.random.Generator, Omega: Array, nu: Array, shares: Array | None = None
) -> Array:
    """Draw an inverse-Wishart matrix for each ``nu``, as a root ``R`` of ``R @ R.T``.

    Bartlett's decomposition regresses each column on those before it. ``shares``, ``(size, size)``,
    says that each variance and slope rests on only that share of the rows.
    """
    size = Omega.shape[-1]
    shares = np.ones((size, size)) if shares is None else shares
    bartlett = np.tril(rng.standard_normal((len(nu), size, size))) / np.sqrt(shares)
    df = (nu[:, None] - size + 1 + np.arange(size)) * shares.diagonal()
    np.einsum("kii->ki", bartlett)[:] = np.sqrt(rng.chisquare(df) / shares.diagonal())
    return np.linalg.cholesky(Omega) @ lower_inverse(bartlett)
