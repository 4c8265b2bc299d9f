"""What one cell says about a normal variable: that it equals a point, or lies in an interval.

A name ``by_x`` holds the derivative of a result in x.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import inlined, jit
from pm_copula.distributions.kernels.normal import INF, LOG_ROOT_2PI, log_mass, log_pdf, place

# The cdf and density are expanded about the nearest knot of a table. That leaves 12 digits within
# four standard deviations, in a fraction of the time of erfc and exp.
REACH = 10.0
KNOTS_PER_UNIT = 128
LEAST_TABLED_MASS = 1e-9  # smaller ones are found in logs
FAR = 1e15  # stands for infinity, so that a zero density times its powers is zero
LARGEST_LOG_DENSITY = 40.0  # reached only by an interval whose mass is lost to rounding

EMPTY_SUM = (-INF, 0.0)  # a sum is the log of its largest term, and itself over that term

_KNOTS = np.linspace(-REACH, REACH, int(2 * REACH * KNOTS_PER_UNIT) + 1)
_DENSITIES = np.exp(-(_KNOTS**2) / 2 - LOG_ROOT_2PI) * (abs(_KNOTS) < REACH)
_TABLE = np.column_stack([special.ndtr(_KNOTS), _DENSITIES])


class Update(NamedTuple):
    """A cell's log probability or log density, and its derivatives in the variable's mean.

    Anything whose covariance with the variable is k moves by ``k * slope``, and loses the
    variance ``k² * curvature``. Densities leave out their factor of ``1 / √(2π)``.
    """

    log_p: float
    slope: float
    curvature: float
    variance: float
    lower: float  # the limits, standardised
    upper: float
    left: float  # the density at each, of the standard normal between them
    right: float
    is_point: bool


@inlined
def repeated(rows: Array, cell: int) -> int:
    """Return the row that serves a cell, of an array that repeats to cover all cells."""
    return cell if cell < len(rows) else 0 if len(rows) == 1 else cell % len(rows)


@inlined
def is_gap(lower: float, upper: float) -> bool:
    """Tell whether a cell says nothing."""
    return lower == -INF and upper == INF


@inlined
def add_term(total: tuple[float, float], log_term: float) -> tuple[tuple[float, float], float]:
    """Return a sum with one more term, and that term's share of it."""
    log_largest, multiple = total
    if not multiple:
        return (log_term, 1.0), 1.0
    if log_term > log_largest:
        multiple = 1 + multiple * math.exp(log_largest - log_term)
        return (log_term, multiple), 1 / multiple
    term = math.exp(log_term - log_largest)
    return (log_largest, multiple + term), term / (multiple + term)


@inlined
def log_of_sum(total: tuple[float, float]) -> float:
    """Return the log of a sum that `add_term` made."""
    return total[0] if total[1] == 1 else total[0] + math.log(total[1])


@inlined
def _cdf_and_pdf(z: float) -> tuple[float, float]:
    z = z if z > -REACH else -REACH  # NaN too, which must not become an index
    z = z if z < REACH else REACH
    nearest = np.rint(z * KNOTS_PER_UNIT)
    i = np.uint64(np.int32(nearest + REACH * KNOTS_PER_UNIT))  # the types that vectorise
    knot, at_knot = nearest / KNOTS_PER_UNIT, _TABLE[i, 1]
    step = z - knot
    fall = step * (knot + step / 2)
    pdf = at_knot * (1 - fall * (1 - fall * (1 / 2 - fall * (1 / 6 - fall * (1 / 24)))))
    # The trapezoidal rule, with Euler and Maclaurin's correction.
    area = step * ((at_knot + pdf) / 2 + step * (z * pdf - knot * at_knot) * (1 / 12))
    return _TABLE[i, 0] + area, pdf


@inlined
def tabled_between(lower: float, upper: float) -> tuple[float, float, float]:
    """Do as `between` does for a mass above `LEAST_TABLED_MASS`, with no branch."""
    # The lower tail keeps its digits.
    below, at_start = _cdf_and_pdf(min(lower, -upper))
    above, at_stop = _cdf_and_pdf(min(upper, -lower))
    is_turned, inverse = -upper < lower, 1 / (above - below)
    left, right = (at_stop if is_turned else at_start), (at_start if is_turned else at_stop)
    return above - below, left * inverse, right * inverse


@inlined
def between(lower: float, upper: float) -> tuple[float, float, float, float]:
    """Return a standard normal's mass ``p * exp(log_rest)``, and its densities at the two limits.

    The densities are those within the interval.
    """
    p, left, right = tabled_between(lower, upper)
    if p > LEAST_TABLED_MASS:
        return p, 0.0, left, right
    log_p = log_mass((lower, upper))
    left = math.exp(min(log_pdf(lower) - log_p, LARGEST_LOG_DENSITY))
    return 1.0, log_p, left, math.exp(min(log_pdf(upper) - log_p, LARGEST_LOG_DENSITY))


@jit
def update(lower: float, upper: float, mean: float, variance: float) -> Update:
    """Confront a normal variable with a cell."""
    precision = 1 / variance
    scale = math.sqrt(precision)
    if lower == upper:
        z = (lower - mean) * scale
        return Update(
            math.log(scale) - z * z / 2, z * scale, precision, variance, z, z, 0.0, 0.0, True
        )
    a, b = max((lower - mean) * scale, -FAR), min((upper - mean) * scale, FAR)
    p, log_rest, left, right = between(a, b)
    offset = min(max(left - right, a), b)
    lost = min(max((b - offset) * right - (a - offset) * left, 0.0), 1.0)
    log_p = math.log(p) + log_rest
    return Update(log_p, offset * scale, lost * precision, variance, a, b, left, right, False)


@inlined
def undo_update(
    found: Update, by_log_p: float, by_slope: float, by_curvature: float
) -> tuple[float, float, float]:
    """Return the derivatives in the two limits and the variance.

    That in the mean is minus the sum of the first two.
    """
    precision = 1 / found.variance
    scale = math.sqrt(precision)
    by_offset, by_lost = by_slope * scale, by_curvature * precision
    by_log_variance = -by_slope * found.slope / 2 - by_curvature * found.curvature
    if found.is_point:
        by_a = by_b = (by_offset - by_log_p * found.lower) / 2
        by_log_variance -= by_log_p / 2
    else:
        offset, kept = found.slope * found.variance * scale, 1 - found.curvature * found.variance
        below, above = found.lower - offset, found.upper - offset
        by_a = -found.left * (by_log_p + by_offset * below - by_lost * (below * below - kept))
        by_b = found.right * (by_log_p + by_offset * above - by_lost * (above * above - kept))
    by_log_variance -= (by_a * found.lower + by_b * found.upper) / 2
    return by_a * scale, by_b * scale, by_log_variance * precision


@jit
def draw_within(lower: float, upper: float, mean: float, variance: float, u: float) -> float:
    """Turn a uniform number into a draw of a normal variable, given a cell."""
    if lower == upper:
        return lower
    sd = math.sqrt(variance)
    return mean + sd * place(((lower - mean) / sd, (upper - mean) / sd), u)
