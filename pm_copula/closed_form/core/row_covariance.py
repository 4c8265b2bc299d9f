"""The known covariance between rows, ``V`` in the MBI paper."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # it loads `sparse` on first use, which most fits never come to

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.structures import (
    AR1,
    ARMA,
    WHOLE,
    Exchangeable,
    Factor,
    checked_times,
    group_codes,
    time_steps,
)

# Relative to the largest entry, this much asymmetry is rounding error.
ASYMMETRY = 1e-8


@dataclass(frozen=True)
class RowCovariance:
    """The part of ``V`` for the rows at ``position``: None, variances, a matrix or a structure."""

    V: Array | AR1 | Exchangeable | None
    position: Index

    @classmethod
    def checked(cls, V: Any, rows: int) -> "RowCovariance":
        """Validate a user's ``obs_cov``."""
        refuse_other_structures(V)
        if isinstance(V, AR1 | Exchangeable):
            V = _checked_structure(V, rows)
        elif V is not None:
            V = np.asarray(V, dtype=float)
            if V.shape not in ((rows,), (rows, rows)):
                raise ValueError(
                    f"obs_cov has shape {V.shape}, but the table has {rows} rows. Give {rows} "
                    f"variances, a {rows} x {rows} matrix, pm_copula.AR1 or pm_copula.Exchangeable."
                )
            if not np.isfinite(V).all() or (V if V.ndim == 1 else V.diagonal()).min() <= 0:
                raise ValueError("obs_cov must be finite, with positive variances.")
            if abs(V - V.T).max() > ASYMMETRY * abs(V).max():
                raise ValueError("obs_cov must be a symmetric matrix.")
        return cls(V, np.arange(rows))

    def take(self, rows: slice | Index | Mask) -> "RowCovariance":
        """Return the covariance of some rows."""
        return RowCovariance(self.V, self.position[rows])

    def diagonal(self) -> "RowCovariance":
        """Return the covariance of the same rows, were they independent."""
        if self.independent:
            return self
        return RowCovariance(self.variances, np.arange(len(self.position)))

    @property
    def independent(self) -> bool:
        """Whether ``V`` is diagonal."""
        return self.V is None or (isinstance(self.V, np.ndarray) and self.V.ndim == 1)

    @property
    def variances(self) -> Array:
        """The diagonal of ``V``."""
        if not isinstance(self.V, np.ndarray):
            return np.ones(len(self.position))
        return (self.V if self.V.ndim == 1 else self.V.diagonal())[self.position]

    @property
    def groups(self) -> Index | None:
        """The number of each row's group, if ``V`` was given any."""
        groups = getattr(self.V, "groups", None)
        return None if groups is None else groups[self.position]

    @cached_property
    def _structure(self) -> tuple[Any, Array]:
        """A structure's whitener, and the variances that it divides out."""
        assert isinstance(self.V, AR1 | Exchangeable)
        if isinstance(self.V, Exchangeable):
            return _exchangeable(float(self.V.rho), *time_steps(self.groups, self.position))
        times = self.position if self.V.times is None else self.V.times[self.position]
        return _autoregressive(float(self.V.rho), *time_steps(self.groups, times))

    @cached_property
    def whitener(self) -> Any:
        """A square ``W`` with ``W.T @ W = inv(V)``, sparse unless ``V`` is a matrix."""
        if isinstance(self.V, AR1 | Exchangeable):
            return self._structure[0]
        if self.V is None or self.V.ndim == 1:
            return scipy.sparse.diags_array(self.variances**-0.5).tocsr()
        try:
            return Gaussian(self.V[np.ix_(self.position, self.position)]).whitener
        except np.linalg.LinAlgError:
            raise ValueError("obs_cov must be positive definite.") from None

    def whiten(self, values: Array) -> Array:
        """Make the rows independent, with unit variance."""
        return values if self.V is None else self.whitener @ values

    def colour(self, noise: Array) -> Array:
        """Give independent rows the covariance ``V``."""
        from scipy.sparse.linalg import spsolve, spsolve_triangular

        if self.V is None:
            return noise
        if self.independent:
            return noise * np.sqrt(self.variances)[:, None]
        if isinstance(self.V, Exchangeable):  # the whitener's rows are orthogonal
            return self.whitener.T @ (self._structure[1][:, None] * noise)
        if isinstance(self.V, AR1):
            return spsolve(self.whitener, noise).reshape(noise.shape)
        return spsolve_triangular(scipy.sparse.csr_array(self.whitener), noise)

    @property
    def log_det(self) -> float:
        """The log determinant of ``V``."""
        if isinstance(self.V, AR1 | Exchangeable):
            return float(np.log(self._structure[1]).sum())
        return 0.0 if self.V is None else float(-2 * np.log(self.whitener.diagonal()).sum())


def refuse_other_structures(V: Any) -> None:
    """Raise for a structure that only copulas take."""
    if isinstance(V, ARMA | Factor):
        raise TypeError(f"obs_cov takes AR1, Exchangeable or a matrix, not {type(V).__name__}.")


def _checked_structure(V: AR1 | Exchangeable, rows: int) -> AR1 | Exchangeable:
    """Return a structure with numbered groups, and with times if it needs them."""
    name, rho = type(V).__name__, float(V.rho)
    if not -1 < rho < 1:
        raise ValueError(f"{name} needs rho strictly between -1 and 1, not {V.rho}.")
    groups = None if V.groups is None else group_codes(V.groups)
    times = None if getattr(V, "times", None) is None else checked_times(V.times, groups)  # type: ignore[union-attr]
    for argument, values in (("groups", groups), ("times", times)):
        if values is not None and len(values) != rows:
            raise ValueError(
                f"obs_cov has {len(values)} {argument}, but the table has {rows} rows."
            )
    if isinstance(V, Exchangeable):
        largest = rows if groups is None else np.bincount(groups).max()
        if 1 + (largest - 1) * rho <= 0:
            raise ValueError(f"A group of {largest} rows needs rho above -1 / {largest - 1}.")
        return Exchangeable(rho, groups)
    if times is not None:
        steps = time_steps(groups, times)[1]
        if rho < 0 and not np.allclose(steps, steps.round(), rtol=WHOLE, atol=0):
            raise ValueError("A negative rho needs times that are whole steps apart.")
    elif groups is not None:
        # Rows that are left out later must keep their places in time.
        times = np.argsort(np.argsort(groups, kind="stable")).astype(float)
    return AR1(rho, groups, times)


def _autoregressive(rho: float, order: Index, steps: Array) -> tuple[Any, Array]:
    """Whiten by taking from each row what the one before it predicts."""
    later = np.flatnonzero(np.isfinite(steps))
    link = rho ** (steps[later].round() if rho < 0 else steps[later])
    variances = np.ones(len(order))
    variances[order[later]] = 1 - link**2
    predictor = scipy.sparse.csr_array((link, (order[later], order[later - 1])), (len(order),) * 2)
    return _scaled(scipy.sparse.eye_array(len(order)) - predictor, variances)


def _exchangeable(rho: float, order: Index, steps: Array) -> tuple[Any, Array]:
    """Whiten by each group's mean, and by contrasts between its halves, quarters and so on.

    Haar's contrasts keep the matrix sparse, however large a group is.
    """
    is_first = np.isinf(steps)
    starts, group = np.flatnonzero(is_first), is_first.cumsum() - 1
    cells = np.arange(len(order))
    start, size = starts[group], np.bincount(group)[group]
    rank = cells - start
    parts = [(size**-0.5, start, cells)]
    for half in 2 ** np.arange(int(size.max(initial=1) - 1).bit_length()):
        # The contrast takes the place of the second half's first row.
        middle = rank // (2 * half) * 2 * half + half
        has_two = middle < size
        rest = np.minimum(size - middle, half)[has_two]
        weights = np.where((rank < middle)[has_two], rest, -half)
        weights = weights / np.sqrt(half * rest * (half + rest))
        parts.append((weights, (start + middle)[has_two], cells[has_two]))
    weights, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    contrasts = scipy.sparse.csr_array((weights, (rows, order[columns])), (len(order),) * 2)
    return _scaled(contrasts, np.where(is_first, 1 + (size - 1) * rho, 1 - rho))


def _scaled(contrasts: Any, variances: Array) -> tuple[Any, Array]:
    return (scipy.sparse.diags_array(variances**-0.5) @ contrasts).tocsr(), variances
