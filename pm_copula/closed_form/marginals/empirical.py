"""A smooth curve through the empirical cdf, with the tail models of the YADA paper."""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, interpolate_rows
from pm_copula.closed_form.marginals.curve import Curve, rising
from pm_copula.closed_form.marginals.histogram import finer_in_the_tails
from pm_copula.closed_form.marginals.points import Points
from pm_copula.closed_form.marginals.tail_models import TAILS

# Segments of about √n rows keep the cdf within its own sampling error.
SEGMENTS_PER_ROOT = 1.5
MAX_SEGMENTS = 256
# An extreme that coincides with the mean would give its tail no scale at all.
LEAST_TAIL_SCALE = 1e-6


def empirical_curve(points: Points, scale: Array, bounds: Array, tails: tuple[str, str]) -> Curve:
    """Pass a spline through about √n quantiles, and join the tail models smoothly.

    ``scale``, ``(row, 1)``, spreads a row that has one value. ``bounds`` are ``(row, 2)``.
    """
    count = points.count
    mean = points.bulk().mean
    tail_mass = 1 / (2 * count.clip(min=2))
    x = points.location
    level = (np.cumsum(points.weight, axis=1) - points.weight / 2) / count
    # Anchor the first and the last point at the tails' masses, however many rows tie there.
    level = np.where(x == x[:, :1], tail_mass, np.where(x == x[:, -1:], 1 - tail_mass, level))

    segments = int(np.clip(SEGMENTS_PER_ROOT * np.sqrt(np.median(count)), 2, MAX_SEGMENTS))
    segments |= 1  # with an even number, the middle knot would be one row's exact value
    even = np.linspace(0, 1, segments + 1)
    cdf = tail_mass + (1 - 2 * tail_mass) * finer_in_the_tails(even)
    grid = interpolate_rows(cdf, level, x)
    grid[:, [0, -1]] = x[:, [0, -1]]
    grid = np.where(x[:, :1] == x[:, -1:], mean + scale * (2 * even - 1), grid)
    tail_scale = abs(grid[:, [0, -1]] - mean).clip(min=LEAST_TAIL_SCALE * scale)

    bounded = np.isfinite(bounds)
    grid = grid.clip(bounds[:, :1], bounds[:, 1:])
    grid[:, [0, -1]] = np.where(bounded, bounds, grid[:, [0, -1]])
    cdf[:, [0, -1]] = np.where(bounded, [0, 1], cdf[:, [0, -1]])
    grid = rising(grid)

    pdf = _slopes(grid, cdf)
    for side, name in enumerate(tails):
        at_edge = np.exp(TAILS[name].log_density(np.ones(len(grid)), tail_mass[:, 0]))
        pdf[:, -side] = np.where(bounded[:, side], pdf[:, -side], at_edge / tail_scale[:, side])
    return Curve(grid, cdf, pdf, tail_scale, tails)


def _slopes(grid: Array, cdf: Array) -> Array:
    """Average the log secants beside each knot, trusting the shorter segment more.

    A segment that spans a gap then keeps its mass near the crowded end.
    """
    length = np.pad(np.diff(grid), ((0, 0), (1, 1)), mode="edge")
    log_secant = np.pad(np.log(np.diff(cdf) / np.diff(grid)), ((0, 0), (1, 1)), mode="edge")
    left_share = length[:, 1:] / (length[:, :-1] + length[:, 1:])
    return np.exp(left_share * log_secant[:, :-1] + (1 - left_share) * log_secant[:, 1:])
