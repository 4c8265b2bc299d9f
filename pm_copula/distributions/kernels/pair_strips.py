"""``log_strip`` of `pairs`, for a family whose quadrants have closed forms.

A strip is the difference of two quadrants. Each keeps its digits however small it is, so the two
that are smallest are taken. Where even they cancel, the conditional cdf is flat across the strip.
"""

import math

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels import jet
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.jet import Jet, Variation
from pm_copula.distributions.kernels.normal import INF, LOG_ZERO, log_pdf, place
from pm_copula.distributions.kernels.pair_intervals import log_mass_with_slopes
from pm_copula.distributions.kernels.pairs import PairKernels, each_row, log_level
from pm_copula.distributions.kernels.scale_mixture import Three

LOG_CANCELLED = math.log(1e-6)  # a difference this small beside its terms has ten digits left
ROUNDING = 1e-12  # of a log that took many steps


@jit
def _log_subtract(large: Jet, small: Jet) -> Jet:
    """Return the log of a difference, or `LOG_ZERO` if only rounding is left of it."""
    gap = small.value - large.value
    if not gap < -ROUNDING * (1 + abs(large.value)):
        return jet.constant(LOG_ZERO)
    part = -math.expm1(gap)
    by_large, by_small = 1 / part, -math.exp(gap) / part
    return jet.chain_two(large.value + math.log(part), by_large, large, by_small, small)


@jit
def _middle(lower: Jet, upper: Jet) -> Jet:
    """Return the score that halves an interval's probability."""
    z = place((lower.value, upper.value), 0.5)
    by_lower = math.exp(log_pdf(lower.value) - log_pdf(z)) / 2
    by_upper = math.exp(log_pdf(upper.value) - log_pdf(z)) / 2
    return jet.chain_two(z, by_lower, lower, by_upper, upper)


def closed_pair(pair: Kernel, quadrants: Kernel) -> PairKernels:
    """Make a family's kernels from two functions of the jets a, b and θ.

    ``quadrants`` returns the log probabilities that the first score is below a, and the second
    below and above b. ``pair`` is the function that `pairs.each_row` takes.
    """

    @jit
    def around(a: Jet, b: Jet, theta: Jet) -> tuple[Jet, Jet, Jet]:
        """Return those two, and then the quadrant above a and below b."""
        nothing = jet.constant(LOG_ZERO)
        if a.value == -INF:
            return nothing, nothing, log_level(b)
        if a.value == INF:
            return log_level(b), log_level(-b), nothing
        below, above = quadrants(a, b, theta)
        return below, above, quadrants(b, a, theta)[1]

    @jit
    def log_strip(ends: Array, theta: float, nu: float, by_ends: Array) -> Three:
        finite = 1 if ends[0, 1] == -INF else 0
        parameter = Variation(theta, 1.0, 0.0, 0.0, 0.0)
        lower = Variation(ends[0, 0], 0.0, 1.0, 0.0, 0.0)
        upper = Variation(ends[1, 0], 0.0, 0.0, 1.0, 0.0)
        b = Variation(ends[finite, 1], 0.0, 0.0, 0.0, 1.0)
        log_mass, by_lower, by_upper = log_mass_with_slopes((lower.value, upper.value))
        whole = jet.chain_two(log_mass, by_lower, lower, by_upper, upper)

        start, stop = around(lower, b, parameter), around(upper, b, parameter)
        is_low = stop[0].value < start[2].value
        large, small = (stop[0], start[0]) if is_low else (start[2], stop[2])
        found, largest = _log_subtract(large, small), large.value
        if not finite:  # the strip lies above b
            found, largest = _log_subtract(whole, found), max(whole.value, largest)
            if stop[1].value < largest:
                found, largest = _log_subtract(stop[1], start[1]), stop[1].value
        if not found.value > largest + LOG_CANCELLED:
            z = pair(_middle(lower, upper), b, parameter)[2]
            found = whole + log_level(z if finite else -z)
        by_ends[0, 0], by_ends[1, 0], by_ends[finite, 1] = found[2], found[3], found[4]
        return found.value, found[1], 0.0

    return PairKernels(each_row(pair), log_strip)
