"""A pair whose two cells may be intervals, as those of point masses are.

Given an interval, a conditional cdf is a strip's probability over the interval's. An interval's own
ends go through that cdf, and the ratio of its new probability to its old stands for the density.

References
----------
Panagiotelis, Czado and Joe (2012), "Pair copula constructions for multivariate discrete data",
Journal of the American Statistical Association 107.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.normal import INF, Interval, log_mass, log_pdf, score

LOG_MOST = math.log(0.9)  # past this probability, its complement is computed instead
NARROWEST = 1e-12  # relative width below which rounding would close an interval


@jit
def log_mass_with_slopes(interval: Interval) -> tuple[float, float, float]:
    """Return the log probability of an interval, and its slopes in the two ends."""
    log_p = log_mass(interval)
    return log_p, -math.exp(log_pdf(interval[0]) - log_p), math.exp(log_pdf(interval[1]) - log_p)


def _given_interval(log_strip: Kernel) -> Kernel:
    @jit
    def given_interval(cells: Array, side: int, end: int, out: Array) -> None:
        """Write the score of one end of a cell given the other cell's interval, and its slopes."""
        own, other = 2 + 2 * end + side, 3 - side
        ends, by_ends = np.empty((2, 2)), np.empty((2, 2))
        ends[0, 0], ends[1, 0] = cells[other], cells[other + 2]
        log_given, by_lower, by_upper = log_mass_with_slopes((ends[0, 0], ends[1, 0]))
        for tail in (1, 0):  # the end of the strip that is finite
            sign = 2.0 * tail - 1
            ends[tail, 1], ends[1 - tail, 1] = cells[own], -sign * INF
            log_p, by_theta, by_nu = log_strip(ends, cells[0], cells[1], by_ends)
            z, slope = score(min(log_p - log_given, LOG_MOST))
            slope *= sign
            out[0], out[1], out[2] = sign * z, slope * by_theta, slope * by_nu
            out[1 + own] = slope * by_ends[tail, 1]
            out[1 + other] = slope * (by_ends[0, 0] - by_lower)
            out[3 + other] = slope * (by_ends[1, 0] - by_upper)
            if log_p - log_given < LOG_MOST:
                break

    return given_interval


@jit
def _points_at(cells: Array, end: int) -> Array:
    """Return the parameters and one end of both cells, with zero for an infinite one."""
    points = np.empty((len(cells), 4))
    for row in range(len(cells)):
        for j in range(2):
            z = cells[row, 2 + 2 * end + j]
            points[row, j], points[row, 2 + j] = cells[row, j], 0.0 if math.isinf(z) else z
    return points


@jit
def _log_ratio(cells: Array, side: int, out: Array) -> None:
    """Write the log of an interval's probability given the other cell, over that without it."""
    before = log_mass_with_slopes((cells[2 + side], cells[4 + side]))
    after = log_mass_with_slopes((out[1 + side, 0], out[3 + side, 0]))
    out[0, 0] = after[0] - before[0]
    for i in range(1, 7):
        out[0, i] = after[1] * out[1 + side, i] + after[2] * out[3 + side, i]
    out[0, 3 + side] -= before[1]
    out[0, 5 + side] -= before[2]


def with_intervals(at_points: Kernel, log_strip: Kernel) -> Kernel:
    """Extend a family's ``at_points`` to intervals.

    Its cells, results and slopes each gain the upper ends of a and b, after the lower ones. A
    conditional cdf that is not needed may be left at zero.
    """
    given_interval = _given_interval(log_strip)

    @jit
    def at_intervals(cells: Array, is_needed: tuple[bool, bool], out: Array) -> None:
        found = np.empty((2, len(cells), 3, 5))
        for end in range(2):
            at_points(_points_at(cells, end), found[end])
        out.fill(0.0)
        for row in range(len(cells)):
            own, result = cells[row], out[row]
            is_wide = own[2] < own[4], own[3] < own[5]
            # Either interval gives the same ratio, so one that is needed anyway is taken.
            scored = 0 if is_wide[0] and (is_needed[0] or not is_wide[1]) else 1
            for side in range(2):
                if not (is_needed[side] or side == scored):
                    continue
                for end in range(2):
                    part = 1 + 2 * end + side
                    if math.isinf(own[1 + part]):
                        result[part, 0] = own[1 + part]
                    elif end == 1 and not is_wide[side]:
                        for i in range(7):
                            result[part, i] = result[1 + side, i]
                    elif is_wide[1 - side]:
                        given_interval(own, side, end, result[part])
                    else:
                        for i in range(5):
                            result[part, i + 2 * end * (i > 2)] = found[end, row, 1 + side, i]
                lower = result[1 + side, 0]
                if is_wide[side] and lower > -INF:
                    least = lower + NARROWEST * (1 + abs(lower))
                    result[3 + side, 0] = max(result[3 + side, 0], least)
            if is_wide[scored]:
                _log_ratio(own, scored, result)
            else:
                for i in range(5):
                    result[0, i] = found[0, row, 0, i]

    return at_intervals


def without_intervals(at_points: Kernel) -> Kernel:
    """Give ``at_points`` the arguments of `with_intervals`, so that no strip is compiled."""

    @jit
    def only_points(cells: Array, is_needed: tuple[bool, bool], out: Array) -> None:
        at_points(cells, out)

    return only_points
