"""Draws of the shape of kernel estimates.

References
----------
Rubin (1981). The Bayesian bootstrap. Annals of Statistics 9, 130-134.
"""

from dataclasses import replace

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.kernels import LEAST_MASS, SCOTT

# A bin of so many bandwidths is as high as the kernel of a row in it.
BIN_WIDTH = np.sqrt(2 * np.pi)


def bootstrapped(rng: np.random.Generator, curve: Curve, rows: Array) -> Curve:
    """Reweigh the bins that kernels resolve, in curves of so many ``(curves, 1)`` rows each."""
    mass, width = np.diff(curve.cdf), np.diff(curve.knots)
    middle = curve.knots[:, :-1] + width / 2
    mean = np.vecdot(mass, middle)[:, None]
    scott = np.sqrt(np.vecdot(mass, (middle - mean) ** 2))[:, None] * rows**SCOTT
    # A kernel reaches past the root of the rows, or as far as Scott's rule lets it.
    bins = np.cumsum(np.maximum(mass * np.sqrt(rows), width / scott), axis=1) / BIN_WIDTH
    cell = _numbered(bins + rng.random(rows.shape))
    count = np.bincount(cell.ravel(), (rows * mass).ravel()).clip(min=1)
    factor = (rng.gamma(count) / count)[cell]
    # Each half keeps its mass, since the latent normal draws the location.
    half = _numbered(2 * curve.cdf[:, :-1])
    factor *= (_totals(half, mass) / _totals(half, mass * factor))[half]

    steps = (mass * factor).clip(min=LEAST_MASS)
    steps *= mass.sum(axis=1, keepdims=True) / steps.sum(axis=1, keepdims=True)
    cdf = curve.cdf.copy()
    cdf[:, 1:-1] = cdf[:, :1] + np.cumsum(steps[:, :-1], axis=1)
    beside = np.pad(factor, ((0, 0), (1, 1)), mode="edge")
    return replace(curve, cdf=cdf, pdf=curve.pdf * np.sqrt(beside[:, 1:] * beside[:, :-1]))


def _numbered(rising: Array) -> Index:
    """Give the cells of a row that share a whole part one number, which no other row has."""
    is_first = np.diff(np.floor(rising), prepend=-1) != 0
    return np.cumsum(is_first).reshape(rising.shape) - 1


def _totals(number: Index, values: Array) -> Array:
    return np.bincount(number.ravel(), values.ravel())
