"""The standard normal restricted to an interval, far into its tails. All work cell by cell."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.marginals.tail_models import normal_logpdf

# Stands for infinity, so that the sums and products of the ends stay finite.
FAR = 1e6
# An interval too narrow to tell from a point keeps this share of the mass below it.
LEAST_SHARE = 1e-15
# From here outwards the formula of the variance cancels, and the distribution is exponential.
EXPONENTIAL_FROM = -50
# Keeps the precision of a narrow interval finite.
LEAST_VARIANCE = 1e-8
# The plain formulas serve intervals within so many deviations, that hold this share of their tail.
PLAIN_REACH = 20
PLAIN_SHARE = 1e-5
# Quadrature stops where the density is exp(-REACH² / 2) of its peak, which is 1.5e-8.
REACH = 6
# Enough for the fourth moment of a whole normal over that reach.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)


class IntervalMoments(NamedTuple):
    """The log probability of intervals, and the mean and variance within them."""

    log_mass: Array
    mean: Array
    variance: Array


def moments_within(lower: Array, upper: Array) -> IntervalMoments:
    """Return the mass, mean and variance, by the plain formulas wherever they keep their digits."""
    edge = PLAIN_REACH + REACH
    low, high = (np.minimum(np.maximum(end, -edge), edge) for end in (lower, upper))
    far, near = np.minimum(low, -high), np.minimum(high, -low)
    below = ndtr(near)
    mass = below - ndtr(far)
    is_hard = (mass < PLAIN_SHARE * below) | (near < -PLAIN_REACH)
    mass[is_hard] = 1
    scale = 1 / (np.sqrt(2 * np.pi) * mass)
    at_far, at_near = (scale * np.exp(-0.5 * end * end) for end in (far, near))
    mean = at_far - at_near
    variance = 1 + far * at_far - near * at_near - mean * mean
    variance = np.minimum(np.maximum(variance, LEAST_VARIANCE), 1)
    found = IntervalMoments(np.log(mass), np.copysign(mean, low + high), variance)
    if is_hard.any():
        exact = Interval.of(lower[is_hard], upper[is_hard]).moments()
        for whole, part in zip(found, exact, strict=True):
            whole[is_hard] = part
    return found


class IntervalShape(NamedTuple):
    """The skewness and excess kurtosis within intervals."""

    skewness: Array
    kurtosis: Array


class Interval(NamedTuple):
    """Intervals turned into the left tail, where the cdf is precise; ``sign`` turns them back."""

    sign: Array
    lower: Array
    upper: Array
    log_below_upper: Array
    log_mass: Array

    @classmethod
    def of(cls, lower: Array, upper: Array) -> "Interval":
        """Mirror the intervals that lie mostly to the right."""
        lower = lower.clip(-FAR, FAR - 1)
        upper = upper.clip(1 - FAR, FAR)
        sign = np.where(lower + upper > 0, -1.0, 1.0)
        left = np.where(sign > 0, lower, -upper)
        right = np.where(sign > 0, upper, -lower)
        top = log_ndtr(right)
        log_ratio = np.minimum(log_ndtr(left) - top, -LEAST_SHARE)
        return cls(sign, left, right, top, log_mass=top + np.log(-np.expm1(log_ratio)))

    def moments(self) -> IntervalMoments:
        """Return the mass, mean and variance."""
        lower = self.lower
        upper = self.upper
        at_lower = np.exp(normal_logpdf(lower) - self.log_mass)
        at_upper = np.exp(normal_logpdf(upper) - self.log_mass)
        mean = (at_lower - at_upper).clip(lower, upper)
        variance = 1 + (lower - mean) * at_lower - (upper - mean) * at_upper

        exponential = upper.clip(max=EXPONENTIAL_FROM) ** -2
        uniform = (upper - lower) ** 2 / 12
        variance = np.where(upper < EXPONENTIAL_FROM, np.minimum(exponential, uniform), variance)
        return IntervalMoments(self.log_mass, self.sign * mean, variance.clip(LEAST_VARIANCE, 1))

    def shape(self) -> IntervalShape:
        """Return the skewness and kurtosis by quadrature, since their formulas cancel."""
        bounded = self.upper < FAR
        peak = self.upper.clip(max=0)
        lower = np.maximum(self.lower, -np.hypot(peak, REACH))
        upper = self.upper.clip(max=REACH)
        from_peak = (upper - peak)[..., None] - (upper - lower)[..., None] * (NODES + 1) / 2
        weight = WEIGHTS * np.exp(-from_peak * (from_peak / 2 + peak[..., None]))
        weight /= weight.sum(axis=-1, keepdims=True)

        # Standardised moments are the same in the nodes' own units, which run downwards.
        centred = np.vecdot(weight, NODES)[..., None] - NODES
        square = weight * centred**2
        variance = square.sum(axis=-1)
        skewness = self.sign * np.vecdot(square, centred) / variance**1.5
        kurtosis = np.vecdot(square, centred**2) / variance**2 - 3
        return IntervalShape(bounded * skewness, bounded * kurtosis)

    def draw(self, rng: np.random.Generator) -> Array:
        """Draw a value in each interval, by inverting the cdf."""
        share = np.exp(self.log_mass - self.log_below_upper)
        log_level = self.log_below_upper + np.log1p(-rng.random(share.shape) * share)
        return self.sign * ndtri_exp(log_level).clip(self.lower, self.upper)


def quantile_within(level: Array, lower: Array, upper: Array) -> Array:
    """Return quantiles within intervals: quicker than ``Interval``, up to scores of 37."""
    sign = np.where(lower > -upper, -1.0, 1.0)
    first, second = ndtr(sign * lower), ndtr(sign * upper)
    share = np.maximum(first + level * (second - first), 1e-300)
    return np.minimum(np.maximum(sign * ndtri(share), lower), upper)
