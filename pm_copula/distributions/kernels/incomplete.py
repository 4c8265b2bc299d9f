"""Normal scores of the gamma and beta distributions, with their derivatives in the shapes.

Each incomplete function is a leading factor over a continued fraction (DLMF 8.9 and 8.17(v)). Only
the nearer tail is computed, in logs, so neither tail rounds to 1 or underflows.
"""

import math

from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.normal import LOG_ROOT_2PI, Slopes, score

Term = tuple[float, float, float]  # a number and its derivatives in the two shapes

STIRLING_FROM = 10.0  # from here, six terms of Stirling's series have 15 digits
DEEPEST = 2**21  # terms of a fraction; shapes of 1e15 need fewer
SETTLED = 1e-9  # the change on doubling the depth; what remains is about its square
LARGEST_LOG = 600.0  # its exponential can still be halved and squared
MOST_SUMMED = 100  # counts below this are quicker to sum than to put in a fraction


@jit
def stirling_error(a: float) -> tuple[float, float]:
    """Return ``log Γ(a)`` minus Stirling's formula, and its derivative."""
    if not a > 0:
        return math.nan, math.nan
    shifted, reciprocals = a, 0.0
    while shifted < STIRLING_FROM:
        reciprocals += 1 / shifted
        shifted += 1
    w = 1 / (shifted * shifted)
    slope = 1 / 120 - w * (1 / 252 - w * (1 / 240 - w * (1 / 132 - w * 691 / 32760)))
    slope = -w * (1 / 12 - w * slope)
    if a < STIRLING_FROM:
        log_a = math.log(a)
        digamma = slope + math.log(shifted) - 0.5 / shifted - reciprocals
        return math.lgamma(a) - (a - 0.5) * log_a + a - LOG_ROOT_2PI, digamma - log_a + 0.5 / a
    error = 1 / 360 - w * (1 / 1260 - w * (1 / 1680 - w * (1 / 1188 - w * 691 / 360360)))
    return (1 / 12 - w * error) / a, slope


@jit
def log_gamma_peak(a: float) -> tuple[float, float]:
    """Return ``log(a^a exp(-a) / Γ(a))``, which does not cancel at large a, and its derivative."""
    error, slope = stirling_error(a)
    return math.log(a) / 2 - LOG_ROOT_2PI - error, 0.5 / a - slope


@jit
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


def _fraction(term: Kernel) -> Kernel:
    """Make the function ``1 + d₁ / (1 + d₂ / ...)``. Its derivatives are those of its log."""

    @jit
    def fraction(x: float, a: float, b: float) -> Term:
        depth = 8
        last, last_slopes = math.inf, math.inf
        while True:
            value, by_a, by_b = 1.0, 0.0, 0.0
            for n in range(depth, 0, -1):
                d, d_by_a, d_by_b = term(n, x, a, b)
                inverse = 1 / value
                by_a = (d_by_a - d * by_a * inverse) * inverse
                by_b = (d_by_b - d * by_b * inverse) * inverse
                value = 1 + d * inverse
            # A whole shape ends the fraction, but not its derivative.
            slopes = abs(a * by_a) + abs(b * by_b)
            change = abs(value - last) + abs(slopes - last_slopes)
            if depth >= DEEPEST or not change > SETTLED * (abs(value) + slopes):
                return value, by_a / value, by_b / value
            last, last_slopes = value, slopes
            depth *= 2

    return fraction


@jit
def _lower_gamma_term(n: int, x: float, a: float, b: float) -> Term:
    m = n // 2
    inverse = 1 / ((a + n - 1) * (a + n))
    d = (-(a + m) if n % 2 else m) * x * inverse
    return d, (-x * (n % 2) - d * (2 * (a + n) - 1)) * inverse, 0.0


@jit
def _upper_gamma_term(n: int, x: float, a: float, b: float) -> Term:
    return ((n + 1) // 2 - a * (n % 2)) / x, -(n % 2) / x, 0.0


@jit
def _beta_term(n: int, x: float, a: float, b: float) -> Term:
    m = n // 2
    inverse = 1 / ((a + n - 1) * (a + n))
    if n % 2:
        top, top_by_a, top_by_b = -(a + m) * (a + b + m), -(2 * (a + m) + b), -(a + m)
    else:
        top, top_by_a, top_by_b = m * (b - m), 0.0, float(m)
    d = top * x * inverse
    return d, (top_by_a * x - d * (2 * (a + n) - 1)) * inverse, top_by_b * x * inverse


_lower_gamma_fraction = _fraction(_lower_gamma_term)
_upper_gamma_fraction = _fraction(_upper_gamma_term)
_beta_fraction = _fraction(_beta_term)


@jit
def gamma_score(log_x: float, a: float, unused: float) -> Slopes:
    """Return the score of ``exp(log_x)`` under the gamma distribution of shape a and scale 1."""
    log_x = min(log_x, LARGEST_LOG)
    x = math.exp(log_x)
    peak, peak_by_a = log_gamma_peak(a)
    offset = log_x - math.log(a)
    log_density = peak - a * (math.expm1(offset) - offset)  # of log x
    by_a = peak_by_a + offset
    if x < a + 1:
        fraction, fraction_by_a, _ = _lower_gamma_fraction(x, a, 0.0)
        sign, hazard = 1.0, a * fraction
        by_a -= 1 / a
    else:
        fraction, fraction_by_a, _ = _upper_gamma_fraction(x, a, 0.0)
        sign, hazard = -1.0, x * fraction
    z, slope = score(log_density - math.log(hazard))
    return sign * z, slope * hazard, sign * slope * (by_a - fraction_by_a), 0.0


@jit
def log_gamma_quantile(z: float, a: float, unused: float) -> Slopes:
    """Invert `gamma_score`. It is convex, so Newton's method descends from an upper bound."""
    if math.isinf(z):
        return z, 0.0, 0.0, 0.0
    above = max(z, 0.0)
    log_x = math.log(a + above * (math.sqrt(a) + above / 2))
    by_x, by_a = 1.0, 0.0
    for _ in range(100):
        reached, by_x, by_a, _ = gamma_score(log_x, a, 0.0)
        if by_x == 0:  # the score stands for infinity
            return math.copysign(math.inf, z), 0.0, 0.0, 0.0
        log_x += (z - reached) / by_x
        if not abs(z - reached) > 1e-9 * (1 + abs(z)):
            break
    return log_x, 1 / by_x, -by_a / by_x, 0.0


@jit
def beta_score(log_odds: float, a: float, b: float) -> Slopes:
    """Return the score, under the beta distribution, of the point with these log odds."""
    is_upper = log_odds > math.log((a + 1) / (b + 1))
    if is_upper:
        log_odds, a, b = -log_odds, b, a
    log_rest = -_softplus(log_odds)
    log_x = log_odds + log_rest
    # The logs of x and 1 - x over their means keep large shapes from cancelling.
    offset_a = log_x + math.log1p(b / a)
    offset_b = log_rest + math.log1p(a / b)
    peak_a, peak_by_a = log_gamma_peak(a)
    peak_b, peak_by_b = log_gamma_peak(b)
    peak_both, peak_by_both = log_gamma_peak(a + b)
    log_density = peak_a + peak_b - peak_both  # of the log odds
    log_density -= a * (math.expm1(offset_a) - offset_a) + b * (math.expm1(offset_b) - offset_b)

    fraction, fraction_by_a, fraction_by_b = _beta_fraction(math.exp(log_x), a, b)
    hazard = a * fraction
    z, slope = score(log_density - math.log(hazard))
    by_a = slope * (offset_a + peak_by_a - peak_by_both - 1 / a - fraction_by_a)
    by_b = slope * (offset_b + peak_by_b - peak_by_both - fraction_by_b)
    return (-z, slope * hazard, -by_b, -by_a) if is_upper else (z, slope * hazard, by_a, by_b)


@jit
def negative_binomial_score(log_odds: float, n: float, k: float) -> Slopes:
    """Return the score of at most k failures before n successes; k has no derivative."""
    lesser_odds = math.exp(-abs(log_odds))
    log_p = min(log_odds, 0.0) - math.log1p(lesser_odds)
    if k < MOST_SUMMED and n * log_p > -LARGEST_LOG:
        q = (lesser_odds if log_odds > 0 else 1.0) / (1 + lesser_odds)
        # Each mass is taken over the first, which is pⁿ.
        term, total, harmonic, total_by_n = 1.0, 1.0, 0.0, 0.0
        for j in range(int(k)):
            term *= (n + j) * q / (j + 1)
            harmonic += 1 / (n + j)
            total += term
            total_by_n += term * harmonic
        log_cdf = n * log_p + math.log(total)
        if log_cdf < -1e-3:  # nearer to 1, the upper tail would lose more than three digits
            z, slope = score(log_cdf)
            return z, slope * (n + k) * q * term / total, slope * (log_p + total_by_n / total), 0.0
    z, by_odds, by_n, _ = beta_score(log_odds, n, k + 1)
    return z, by_odds, by_n, 0.0


@jit
def student_quantile(z: float, nu: float, unused: float) -> Slopes:
    """Return the value of Student's t whose normal score is z.

    It is ``√ν sinh(s / 2)``, where s is the log odds of a beta variable with both shapes ν / 2.
    """
    if math.isinf(z):
        return z, 0.0, 0.0, 0.0
    a = nu / 2
    s = z * math.sqrt(2 / a + (z / nu) ** 2)  # right at the centre, and in the far tails
    by_s, by_a, by_b = 1.0, 0.0, 0.0
    for _ in range(50):
        reached, by_s, by_a, by_b = beta_score(s, a, a)
        s += (z - reached) / by_s
        if not abs(z - reached) > 1e-11 * (1 + abs(z)):
            break
    if abs(s) > LARGEST_LOG:
        return math.copysign(math.exp(LARGEST_LOG / 2), z), 0.0, 0.0, 0.0
    t = math.sqrt(nu) * math.sinh(s / 2)
    by_z = math.sqrt(nu + t * t) / (2 * by_s)
    return t, by_z, t / (2 * nu) - by_z * (by_a + by_b) / 2, 0.0
