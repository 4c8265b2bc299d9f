"""The probability that many correlated normals lie in a box, by expectation propagation.

Each interval is replaced by the Gaussian factor ``exp(shift * z - weight * z² / 2)`` that gives its
variable the same mean and variance. What the factors miss is then estimated from the third and
fourth cumulants of each pair of variables. The gradient retraces the steps, so it is exactly that
of the value. A name ``by_x`` holds the derivative of the result in x.

References
----------
Cunningham, Hennig and Lacoste-Julien (2011), "Gaussian probabilities and expectation propagation".
Opper, Paquet and Winther (2013), "Perturbative corrections for approximate inference in Gaussian
latent variable models", JMLR 14.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import jit
from pm_copula.distributions.kernels.normal import log_mass, log_pdf, mass

# A further sweep changes the result by less than the method's own error. The factor of an interval
# with two ends hardly depends on the others, so a box with mostly such sides needs fewer.
SWEEPS_IF_CLOSED = 2
SWEEPS_IF_OPEN = 3
THINNEST = 1e-4  # of a factor's variance: a thinner one only loses digits when it is divided out
FAR = 1e15  # stands for infinity, so that a zero density times its powers is zero
LARGEST_LOG_DENSITY = 40.0  # reached only by an interval whose mass is lost to rounding
LEAST_PLAIN_MASS = 1e-12  # smaller ones are divided out in logs, which is slower
ROOT_2PI = math.sqrt(2 * math.pi)

# The rows of the approximation's state, which has a column for each variable.
MEAN, SHIFT, WEIGHT = range(3)


class Site(NamedTuple):
    """One variable under its own interval and the others' factors."""

    variable: int
    mean: float  # under all the factors
    variance: float
    centre: float  # the mean without its own factor
    spread: float  # and the variance
    # The rest describe the standard normal between the standardised limits.
    lower: float
    upper: float
    left: float  # the density at the lower limit
    right: float
    offset: float  # the mean
    second: float  # the central moments
    third: float
    fourth: float


@jit
def _end_densities(lower: float, upper: float) -> tuple[float, float]:
    """Return the density at each limit, of the standard normal between them."""
    p = mass((lower, upper))
    if p > LEAST_PLAIN_MASS:
        return _kernel(lower) / (ROOT_2PI * p), _kernel(upper) / (ROOT_2PI * p)
    log_p = log_mass((lower, upper))
    left = math.exp(min(log_pdf(lower) - log_p, LARGEST_LOG_DENSITY))
    right = math.exp(min(log_pdf(upper) - log_p, LARGEST_LOG_DENSITY))
    return left, right


@jit
def _kernel(z: float) -> float:
    # An exponential that underflows is several times slower.
    return math.exp(-z * z / 2) if abs(z) < FAR else 0.0


@jit
def _site(i: int, ends: Array, state: Array, cov: Array) -> Site:
    mean, variance = state[MEAN, i], cov[i, i]
    spread = 1 / (1 / variance - state[WEIGHT, i])
    centre = spread * (mean / variance - state[SHIFT, i])
    sd = math.sqrt(spread)
    lower = max((ends[0, i] - centre) / sd, -FAR)
    upper = min((ends[1, i] - centre) / sd, FAR)
    left, right = _end_densities(lower, upper)
    offset = min(max(left - right, lower), upper)
    below, above = lower - offset, upper - offset
    second = 1 + below * left - above * right
    third = below**2 * left - above**2 * right - offset * second
    fourth = below**3 * left - above**3 * right - offset * third + 3 * second
    moments = offset, second, third, fourth
    return Site(i, mean, variance, centre, spread, lower, upper, left, right, *moments)


@jit
def _ratio(site: Site) -> float:
    """Return the share of the variance that the interval leaves."""
    return min(max(site.second, THINNEST), 1.0)


@jit
def _matched(site: Site) -> tuple[float, float]:
    """Return the variable's mean and variance within its interval."""
    return site.centre + math.sqrt(site.spread) * site.offset, site.spread * _ratio(site)


@jit
def _shape(site: Site) -> tuple[float, float]:
    """Return skewness and excess kurtosis, which only rounding takes past these limits."""
    ratio = _ratio(site)
    skew = site.third / (ratio * math.sqrt(ratio))
    kurtosis = (site.fourth - 3 * site.second**2) / ratio**2
    return min(max(skew, -2.0), 2.0), min(max(kurtosis, -1.2), 6.0)


@jit
def _update(site: Site, state: Array, cov: Array, slope: Array) -> float:
    """Refit one factor, fill in the others' ``slope`` on it, and return the change of log |cov|."""
    i = site.variable
    mean, variance = _matched(site)
    precision = 1 / site.variance
    for j in range(len(cov)):
        slope[j] = cov[i, j] * precision
    for j in range(len(cov)):
        state[MEAN, j] += slope[j] * (mean - site.mean)
        change = slope[j] * (variance - site.variance)
        for other in range(len(cov)):
            cov[j, other] += change * slope[other]
    state[SHIFT, i] = mean / variance - site.centre / site.spread
    state[WEIGHT, i] = 1 / variance - 1 / site.spread
    return math.log(variance / site.variance)


@jit
def _undo_site(
    site: Site,
    by_moments: tuple[float, float, float, float, float],
    by_centre: float,
    by_spread: float,
    by_ends: Array,
    by_state: Array,
    by_cov: Array,
) -> None:
    """Pass derivatives in a site's log mass, offset and central moments back to its sources."""
    by_log_mass, by_offset, by_second, by_third, by_fourth = by_moments
    i, sd = site.variable, math.sqrt(site.spread)
    for end in range(2):
        limit = site.upper if end else site.lower
        u = limit - site.offset
        influence = by_log_mass + by_offset * u + by_second * (u**2 - site.second)
        influence += by_third * (u**3 - site.third - 3 * site.second * u)
        influence += by_fourth * (u**4 - site.fourth - 4 * site.third * u)
        by_limit = influence * (site.right if end else -site.left)
        by_ends[end, i] += by_limit / sd
        by_centre -= by_limit / sd
        by_spread -= by_limit * limit / (2 * site.spread)
    by_natural = by_centre * site.spread
    by_precision = -site.spread * (by_spread * site.spread + by_centre * site.centre)
    by_cov[i, i] -= (by_precision + by_natural * site.mean) / site.variance**2
    by_state[MEAN, i] += by_natural / site.variance
    by_state[SHIFT, i] = -by_natural
    by_state[WEIGHT, i] = -by_precision


@jit
def _undo_update(
    site: Site, slope: Array, pull: Array, by_ends: Array, by_state: Array, by_cov: Array
) -> None:
    """Take the derivatives back through `_update`. ``pull`` is working space."""
    i, k = site.variable, len(slope)
    mean, variance = _matched(site)
    for j in range(k):
        total = 0.0
        for other in range(k):
            total += by_cov[j, other] * slope[other]
        pull[j] = total

    precision = 1 / site.variance
    by_move, by_change, by_old_variance = 0.0, 0.0, -precision / 2
    for j in range(k):
        by_move += by_state[MEAN, j] * slope[j]
        by_change += pull[j] * slope[j]
        by_slope = 2 * pull[j] * (variance - site.variance) + by_state[MEAN, j] * (mean - site.mean)
        by_entry = by_slope * precision
        by_cov[i, j] += by_entry / 2
        by_cov[j, i] += by_entry / 2
        by_old_variance -= by_entry * slope[j]
    by_state[MEAN, i] -= by_move
    by_cov[i, i] += by_old_variance - by_change

    by_shift, by_weight = by_state[SHIFT, i], by_state[WEIGHT, i]
    by_mean = by_move + by_shift / variance
    by_variance = by_change + 0.5 / variance - (by_shift * mean + by_weight) / variance**2
    sd = math.sqrt(site.spread)
    by_centre = by_mean - by_shift / site.spread
    by_spread = by_mean * site.offset / (2 * sd) + by_variance * _ratio(site)
    by_spread += (by_shift * site.centre + by_weight) / site.spread**2
    by_second = by_variance * site.spread if site.second > THINNEST else 0.0
    by_moments = 0.0, by_mean * sd, by_second, 0.0, 0.0
    _undo_site(site, by_moments, by_centre, by_spread, by_ends, by_state, by_cov)


@jit
def _pair_correction(cov: Array, shape: Array, by_cov: Array, by_shape: Array) -> float:
    """Return the correction for ``shape`` (2, k), skewness and kurtosis, and write its gradient."""
    total = 0.0
    for i in range(len(cov)):
        for j in range(i):
            scale = 1 / math.sqrt(cov[i, i] * cov[j, j])
            r = cov[i, j] * scale
            skews = shape[0, i] * shape[0, j] / 6
            kurtoses = shape[1, i] * shape[1, j] / 24
            total += r**3 * (skews + r * kurtoses)
            by_r = r**2 * (3 * skews + 4 * r * kurtoses)
            for one, other in ((i, j), (j, i)):
                by_cov[one, other] = by_r * scale / 2
                by_cov[one, one] -= by_r * r / (2 * cov[one, one])
                by_shape[0, one] += r**3 * shape[0, other] / 6
                by_shape[1, one] += r**4 * shape[1, other] / 24
    return total


@jit
def _undo_factor(
    site: Site, by_shape: Array, by_ends: Array, by_state: Array, by_cov: Array
) -> None:
    """Start the derivatives from one variable's terms in the result."""
    i, ratio = site.variable, _ratio(site)
    skew, kurtosis = _shape(site)
    by_skew = by_shape[0, i] if abs(skew) < 2 else 0.0
    by_kurtosis = by_shape[1, i] if -1.2 < kurtosis < 6 else 0.0
    by_fourth = by_kurtosis / ratio**2
    by_second = -6 * site.second * by_fourth
    if site.second > THINNEST:
        by_second -= (1.5 * by_skew * skew + 2 * by_kurtosis * kurtosis) / ratio
    by_moments = 1.0, 0.0, by_second, by_skew / (ratio * math.sqrt(ratio)), by_fourth

    by_cov[i, i] -= 0.5 / site.variance
    by_state[MEAN, i] -= site.centre / (2 * site.spread)
    by_centre = (2 * site.centre - site.mean) / (2 * site.spread)
    by_spread = (1 - site.centre * (site.centre - site.mean) / site.spread) / (2 * site.spread)
    _undo_site(site, by_moments, by_centre, by_spread, by_ends, by_state, by_cov)


@jit
def _sweeps(ends: Array) -> int:
    open_sides = 0
    for i in range(ends.shape[1]):
        open_sides += math.isinf(ends[0, i]) or math.isinf(ends[1, i])
    return SWEEPS_IF_CLOSED if 2 * open_sides <= ends.shape[1] else SWEEPS_IF_OPEN


@jit
def box_of_many(
    ends: Array, cov: Array, by_ends: Array, by_cov: Array, has_gradient: bool
) -> float:
    """Return the log probability of a box; the arguments are those of `boxes.box_of_two`."""
    k = len(cov)
    steps = _sweeps(ends) * k
    cov, state, slopes = cov.copy(), np.zeros((3, k)), np.empty((steps, k))
    shape, by_shape = np.empty((2, k)), np.zeros((2, k))
    log_p = 0.0
    sites = []
    for step in range(steps + k):
        site = _site(step % k, ends, state, cov)
        sites.append(site)
        if step < steps:
            log_p += _update(site, state, cov, slopes[step]) / 2
        else:  # a last pass reads the result off the finished factors
            log_p += log_mass((site.lower, site.upper)) + math.log(site.spread / site.variance) / 2
            log_p += site.centre * (site.centre - site.mean) / (2 * site.spread)
            shape[0, site.variable], shape[1, site.variable] = _shape(site)
    by_cov.fill(0.0)
    log_p += _pair_correction(cov, shape, by_cov, by_shape)

    if has_gradient:
        by_ends.fill(0.0)
        by_state, pull = np.zeros((3, k)), np.empty(k)
        for step in range(steps, steps + k):
            _undo_factor(sites[step], by_shape, by_ends, by_state, by_cov)
        for step in range(steps - 1, -1, -1):
            _undo_update(sites[step], slopes[step], pull, by_ends, by_state, by_cov)
    return log_p
