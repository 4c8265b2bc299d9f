"""Kernel density estimates, tabulated as splines.

References
----------
Breiman, Meisel and Purcell (1977). Variable kernel estimates of multivariate densities.
Technometrics 19, 135-144.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from pm_copula.closed_form.core.arrays import Array, Index, blocks, interpolate_rows
from pm_copula.closed_form.core.threads import in_threads
from pm_copula.closed_form.marginals.curve import NEAR_ZERO, Curve, rising
from pm_copula.closed_form.marginals.knots import Knots, place_knots
from pm_copula.closed_form.marginals.points import Bulk, Points
from pm_copula.closed_form.marginals.tail_models import POWER

# The spline ends this many bandwidths past the last kernel, which leaves out 3e-5 of a row.
KERNEL_REACH = 4.0
# From this many bandwidths away, a kernel's cdf is a step to nine digits.
NEGLIGIBLE_REACH = 6.0
# Beside a kernel, others are at most this many times as wide. Wider ones stay so many bandwidths
# away that 0.1% of them passes it.
WIDTH_RATIO = 3.0
CLEARANCE = 3.0
# Scott's rule: the bandwidth is the deviation times the rows to this power.
SCOTT = -0.2
# A far value is smoothed as if it lay this many deviations out, as a normal's extremes do.
FAR_DEVIATIONS = 4.0
# Values this many steps of a float apart differ only by rounding error.
ROUNDING_STEPS = 16
# Every segment keeps this share of the mass, so that the cdf rises strictly in floating point.
LEAST_MASS = 1e-12
# A block of this many knots x kernels stays in the processor's cache.
BLOCK_CELLS = 200_000


class Kernels(NamedTuple):
    """Gaussian kernels of a ``width`` on the ``points``, whose ``bulk`` has the given ``scale``.

    ``width`` is ``(row, point)`` or ``(row, 1)``, and ``scale`` is ``(row, 1)``.
    """

    points: Points
    width: Array
    bulk: Bulk
    scale: Array


def scale_at(points: Points, bulk: Bulk, scale: Array) -> Array:
    """Return the scale by which to smooth each point: the bulk's, or more for a far one."""
    own = np.where(bulk.far, abs(points.location - bulk.mean) / FAR_DEVIATIONS, 0)
    return np.maximum(scale, own)


def local_kernels(
    points: Points, bulk: Bulk, scale: Array, neighbours: Array | None = None
) -> Kernels:
    """Give each point the distance past so many ``neighbours`` on the nearer side, by default √n.

    That keeps the cdf within sampling error of the data at spikes, edges and gaps. Scott's rule is
    the ceiling, and half the gap to the next point is the floor, so rounded data come out smooth.
    """
    x = points.location
    count = points.count
    rank = np.cumsum(points.weight, axis=1) - points.weight / 2
    reach = np.sqrt(count) if neighbours is None else neighbours
    left = np.where(rank > reach, x - interpolate_rows(rank - reach, rank, x), np.inf)
    right = np.where(count - rank > reach, interpolate_rows(rank + reach, rank, x) - x, np.inf)

    resolution = _resolution(x)
    gaps = np.where(np.diff(x) > resolution[:, 1:], np.diff(x), np.inf)
    gaps = np.pad(gaps, ((0, 0), (1, 1)), constant_values=np.inf)
    nearest = np.minimum(gaps[:, :-1], gaps[:, 1:])
    width = np.maximum(np.minimum(left, right), nearest / 2)
    if neighbours is None:  # a caller who asks for more wants smoothness before a close fit
        width = np.maximum(_slowly_varying(x, width), nearest / 2)
    width = np.minimum(width, scale_at(points, bulk, scale) * count**SCOTT)
    return Kernels(points, np.maximum(width, resolution), bulk, scale)


def _resolution(x: Array) -> Array:
    return ROUNDING_STEPS * np.spacing(abs(x) + NEAR_ZERO)


def _slowly_varying(x: Array, width: Array) -> Array:
    """Narrow the kernels that would spill over a place where the points are far more crowded."""
    rise, widest = x / CLEARANCE, WIDTH_RATIO * width
    from_left = np.minimum.accumulate(widest - rise, axis=1) + rise
    from_right = np.minimum.accumulate((widest + rise)[:, ::-1], axis=1)[:, ::-1] - rise
    return np.minimum(width, np.minimum(from_left, from_right))


def kernel_curve(
    kernels: Kernels, knots: Knots, walls: Array, bounds: Array, t_rows: float = 1.0
) -> Curve:
    """Mix the kernels with ``t_rows`` rows' worth of a t with 3 degrees of freedom.

    Kernels are reflected at ``walls``. The t passes the walls and is cut at ``bounds``. Both are
    ``(row, 2)``, and infinite where there is none.
    """
    points, _, bulk, scale = kernels
    count = points.count
    x = points.location
    width = np.maximum(np.hypot(kernels.width, np.sqrt(points.variance)), _resolution(x))
    bounded = np.isfinite(bounds)

    start = np.maximum((x - KERNEL_REACH * width).min(axis=1, keepdims=True), walls[:, :1])
    stop = np.minimum((x + KERNEL_REACH * width).max(axis=1, keepdims=True), walls[:, 1:])
    ends = np.hstack([start, stop])
    grid = place_knots(Points(x, points.weight, width**2), bulk.far, scale, ends, knots)
    grid[:, [0, -1]] = np.where(bounded, bounds, ends)

    kernel_cdf, kernel_pdf = _kernel_sums(grid, x, points.weight, width, walls)
    free = ends != walls
    outside = ndtr(np.stack([start - x, x - stop]) / width)
    spilt = (points.weight * outside).sum(axis=2).T * free * ~bounded
    inside = (count - spilt.sum(axis=1, keepdims=True)) / (kernel_cdf[:, -1:] - kernel_cdf[:, :1])
    t_cdf, t_pdf = _student_3(grid - bulk.mean, scale)

    tail_mass = spilt + t_rows * abs(t_cdf[:, [0, -1]] - [0, 1])
    tail_mass = np.where(bounded, 0, tail_mass.clip(min=LEAST_MASS * count))
    steps = np.diff(inside * kernel_cdf + t_rows * t_cdf).clip(min=LEAST_MASS * count)
    cdf = np.cumsum(np.hstack([tail_mass[:, :1], steps]), axis=1)
    total = cdf[:, -1:] + tail_mass[:, 1:]
    pdf = inside * kernel_pdf + t_rows * t_pdf
    # The density is continuous into the tails, except at a wall.
    edge_pdf = np.where(free, pdf[:, [0, -1]], t_rows * t_pdf[:, [0, -1]])
    tail_scale = np.where(bounded, scale, POWER * tail_mass / edge_pdf)

    return Curve(rising(grid), cdf / total, pdf / total, tail_scale, ("power", "power"))


def _student_3(x: Array, scale: Array) -> tuple[Array, Array]:
    """Return the cdf and the density of a t with 3 degrees of freedom."""
    t = x / (np.sqrt(3) * scale)
    cosine = 1 / np.hypot(1, t)
    cdf = 0.5 + (t * cosine**2 + np.arctan(t)) / np.pi
    pdf = 2 * cosine**4 / (np.pi * np.sqrt(3) * scale)
    # Very far out the density would be too small for the mass that every segment keeps.
    return cdf, np.maximum(pdf, LEAST_MASS**2 * cosine / scale)


def _kernel_sums(
    grid: Array, x: Array, weight: Array, width: Array, walls: Array
) -> tuple[Array, Array]:
    """Return the summed cdfs and densities of the kernels and their reflections, at ``grid``."""

    def of_block(rows: slice) -> Array:
        sums = np.zeros((2, *grid[rows].shape))
        images: list[tuple[slice | Index, Array]] = [(slice(None), x[rows])]
        for wall in walls[rows].T:
            walled = np.flatnonzero(np.isfinite(wall))
            images.append((walled, 2 * wall[walled, None] - x[rows][walled]))
        for row, centres in images:
            unit = 1 / width[rows][row]
            mass = weight[rows][row]
            z = grid[rows][row, :, None] - centres[:, None, :]
            z *= unit[:, None, :]
            # Most kernels are out of a knot's reach, and the special functions are the cost.
            near = np.flatnonzero((abs(z) < NEGLIGIBLE_REACH) & (mass > 0)[:, None, :])
            step = (z > 0).astype(float)
            bell = np.zeros(z.shape)
            z = z.take(near)
            step.put(near, ndtr(z))
            bell.put(near, np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi))
            sums[0, row] += (step @ mass[..., None])[..., 0]
            sums[1, row] += (bell @ (mass * unit)[..., None])[..., 0]
        return sums

    parts = blocks(len(x), grid.shape[1] * x.shape[1], BLOCK_CELLS)
    cdf, pdf = np.hstack(list(in_threads(of_block, parts)))
    return cdf, pdf
