"""Fit a curve to one sample: by kernels, or through the empirical cdf."""

import numpy as np
from numpy.typing import ArrayLike

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.empirical import empirical_curve
from pm_copula.closed_form.marginals.histogram import BINS, Histogram, bin_edges
from pm_copula.closed_form.marginals.kernels import Kernels, kernel_curve, local_kernels
from pm_copula.closed_form.marginals.knots import Knots
from pm_copula.closed_form.marginals.points import Bulk, Points
from pm_copula.closed_form.marginals.tail_models import tail_pair

Bounds = tuple[float | None, float | None]
# One curve can afford to be finer than those of a whole table.
FINE_BINS = 8 * BINS
FINE_KNOTS = Knots(321, by_mass=0.2)


def kde(
    data: ArrayLike,
    bandwidth: float | None = None,
    bounds: Bounds = (None, None),
    walls: Array | None = None,
) -> Curve:
    """Fit a Gaussian kernel estimate, with a local bandwidth unless one is given.

    Kernels are reflected at the bounds, or at ``walls``, ``(1, 2)``, which the tails may pass.
    """
    values, limits = checked(data, bounds)
    if bandwidth is not None and not 0 < bandwidth < np.inf:
        raise ValueError(f"bandwidth must be a positive number, not {bandwidth!r}.")
    points = _points(values)
    bulk = points.bulk()
    if bandwidth is None:
        kernels = local_kernels(points, bulk, _sample_sd(bulk))
    else:
        kernels = Kernels(points, np.full((1, 1), bandwidth), bulk, _sample_sd(bulk))
    return kernel_curve(kernels, FINE_KNOTS, limits if walls is None else walls, limits)


def empirical(
    data: ArrayLike, tails: str | tuple[str, str] = "gaussian", bounds: Bounds = (None, None)
) -> Curve:
    """Fit a smooth empirical cdf, with mass ``1 / 2n`` in each tail."""
    values, limits = checked(data, bounds)
    points = _points(_unrounded(values, limits))
    return empirical_curve(points, _sample_sd(points.bulk()), limits, tail_pair(tails))


def as_limits(bounds: Bounds) -> tuple[float, float]:
    """Replace the open ends of ``(lower, upper)`` with infinities."""
    if np.array(bounds, dtype=object).shape != (2,):
        raise ValueError(f"Bounds are a pair (lower, upper), with None if open; got {bounds!r}.")
    lower = -np.inf if bounds[0] is None else float(bounds[0])
    upper = np.inf if bounds[1] is None else float(bounds[1])
    if not lower < upper:
        raise ValueError(f"The lower bound must be below the upper one; got {bounds!r}.")
    return lower, upper


def checked(data: ArrayLike, bounds: Bounds) -> tuple[Array, Array]:
    """Return a sample without its NaN, and its limits as ``(1, 2)``, or refuse them."""
    values = np.asarray(data, dtype=float)
    lower, upper = as_limits(bounds)
    if values.ndim != 1:
        raise ValueError(f"data must be one-dimensional, not of shape {values.shape}.")
    values = values[~np.isnan(values)]
    if np.isinf(values).any():
        raise ValueError("data holds an infinite value. Remove it, or replace it with NaN.")
    if len(values) == 0 or values.min() == values.max():
        raise ValueError("data needs at least two different values to estimate a density.")
    if values.min() < lower or values.max() > upper:
        raise ValueError(f"data runs from {values.min()} to {values.max()}, outside {bounds}.")
    return values, np.array([[lower, upper]])


def _unrounded(values: Array, limits: Array) -> Array:
    """Spread each tie evenly over the interval that rounds to it, to give it its middle rank."""
    distinct, counts = np.unique(values, return_counts=True)
    gaps = np.pad(np.diff(distinct), 1, mode="edge")
    reach = np.where(counts > 1, np.minimum(gaps[:-1], gaps[1:]) / 2, 0)
    low, high = ((distinct + side * reach).clip(*limits[0]) for side in (-1, 1))
    own = np.repeat(np.arange(len(distinct)), counts)
    rank = np.arange(len(values)) - (np.cumsum(counts) - counts)[own]
    return low[own] + (high - low)[own] * (rank + 0.5) / counts[own]


def _points(values: Array) -> Points:
    edges = bin_edges([np.sort(values)], FINE_BINS)[None]
    return Histogram.of(edges, values, np.zeros(len(values), np.intp)).points()


def _sample_sd(bulk: Bulk) -> Array:
    return np.sqrt(bulk.scatter / (bulk.rows - 1))
