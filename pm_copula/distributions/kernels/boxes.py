"""The probability that up to three correlated standard normals lie in a box, and its gradient.

The variables' intervals are a, b and c, and their correlations ab, ac and bc. A variable that is
absent has the interval `WHOLE_LINE` and no correlation.

References
----------
Plackett (1954), "A reduction formula for normal multivariate integrals", Biometrika 41.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.normal import (
    INF,
    LOG_ROOT_2PI,
    Interval,
    Slopes,
    log_mass,
    log_pdf,
    mass,
    score,
)

WHOLE_LINE = (-INF, INF)

# Gauss-Legendre on (0, 1). Eight nodes give Plackett's integral 14 decimals over a panel this wide.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)
_NODES, _WEIGHTS = (_NODES + 1) / 2, _WEIGHTS / 2
PANEL = 0.55
# Plackett's integral is exact in absolute terms, so smaller probabilities are integrated in logs.
SMALLEST_PAIR = 1e-5
SMALLEST_TRIPLE = 1e-7
LEAST_PLAIN_LOG = -300.0  # of a probability, beside which one that underflows is nothing
STEEPEST = 6.0  # the fall of a log integrand that one panel follows to 10 digits
NEGLIGIBLE = 30.0  # the fall at which the integration stops
NARROW_PANELS = 100  # after so many, the panels grow whatever the correlation


@jit
def _rest(r: float) -> float:
    """Return the standard deviation that is left given a variable with correlation r."""
    return math.sqrt((1 - r) * (1 + r))


@jit
def _standardised(interval: Interval, mean: float, sd: float) -> Interval:
    return (interval[0] - mean) / sd, (interval[1] - mean) / sd


@jit
def _by_correlation(
    a: Interval, b: Interval, c: Interval, ab: float, ac: float, bc: float, log_unit: float
) -> float:
    """Return the derivative of the probability in ab, over ``exp(log_unit)``."""
    rest = (1 - ab) * (1 + ab)
    total = 0.0
    for i in range(2):
        for j in range(2):
            x, y = a[i], b[j]
            if math.isinf(x) or math.isinf(y):
                continue
            exponent = -(x * x + (y - ab * x) ** 2 / rest) / 2
            if c[0] > -INF or c[1] < INF:
                slope = (bc - ab * ac) / rest
                sd = math.sqrt(1 - ac * ac - slope * slope * rest)
                exponent += log_mass(_standardised(c, ac * x + slope * (y - ab * x), sd))
            total += (1 if i == j else -1) * math.exp(exponent - log_unit)
    return total / (2 * math.pi * math.sqrt(rest))


@jit
def _dependence(a: Interval, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
    """Return what the probability gains as ab and ac grow from zero, by Plackett's integral."""
    multiple = math.sqrt(ab * ab + (ac - ab * bc) ** 2 / ((1 - bc) * (1 + bc)))
    if not multiple < 1:
        return math.nan
    if multiple == 0:
        return 0.0
    # On the scale of atanh, the singular matrix lies at infinity.
    reach = math.atanh(multiple)
    panels = int(reach / PANEL) + 1
    total = 0.0
    for panel in range(panels):
        for node in range(len(_NODES)):
            r = 1 - 2 / (1 + math.exp(2 * reach * (panel + _NODES[node]) / panels))
            t = r / multiple
            slope = ab * _by_correlation(a, b, c, t * ab, t * ac, bc, 0.0)
            if ac != 0:
                slope += ac * _by_correlation(a, c, b, t * ac, t * ab, bc, 0.0)
            total += _WEIGHTS[node] * (1 - r * r) * slope
    return total * reach / (panels * multiple)


@jit
def _likeliest(a: Interval, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
    """Return the first coordinate of the box's most probable point, by coordinate ascent."""
    x, y, z = 0.0, 0.0, 0.0
    for _ in range(30):
        x = min(max(((ab - ac * bc) * y + (ac - ab * bc) * z) / (1 - bc * bc), a[0]), a[1])
        y = min(max(((ab - ac * bc) * x + (bc - ab * ac) * z) / (1 - ac * ac), b[0]), b[1])
        z = min(max(((ac - ab * bc) * x + (bc - ab * ac) * y) / (1 - ab * ab), c[0]), c[1])
    return x


def _integral(log_edge: Kernel) -> Kernel:
    """Make the log probability of a box as an integral over a, outwards from the peak."""

    @jit
    def integral(a: Interval, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
        # The integrand is log-concave, and no sharper than a's density given b and c.
        sharpest = math.sqrt(1 - ab * ab - (ac - ab * bc) ** 2 / (1 - bc * bc))
        if not sharpest > 0:
            return math.nan
        start = _likeliest(a, b, c, ab, ac, bc)
        at_start = log_edge(start, b, c, ab, ac, bc)
        peak, total = at_start, 0.0
        for end in a:
            x, here, width = start, at_start, sharpest
            for panel in range(2 * NARROW_PANELS):
                if x == end or not here > peak - NEGLIGIBLE:
                    break
                width = 2 * (min(width, sharpest) if panel < NARROW_PANELS else width)
                while True:
                    stop = min(max(end, x - width), x + width)
                    there = log_edge(stop, b, c, ab, ac, bc)
                    if not here - there > STEEPEST:
                        break
                    width /= 2
                if there > peak:
                    total *= math.exp(peak - there)
                    peak = there
                for node in range(len(_NODES)):
                    inside = log_edge(x + (stop - x) * _NODES[node], b, c, ab, ac, bc)
                    total += abs(stop - x) * _WEIGHTS[node] * math.exp(inside - peak)
                x, here = stop, there
        return peak + math.log(total) if total > 0 else peak

    return integral


@jit
def _pair_edge(x: float, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
    """Return the log of the density of a at x, times the probability of b given that."""
    return log_pdf(x) + log_mass(_standardised(b, ab * x, _rest(ab)))


_pair_integral = _integral(_pair_edge)


@jit
def _pair_dependence(a: Interval, b: Interval, ab: float) -> float:
    """Do as `_dependence` does for two variables, whose integrand needs no roots or logs.

    With w² = (1 + r) / (1 - r), a corner's density times dr is
    ``exp(-((x - y)² (1 + w²) + (x + y)² (1 + 1 / w²)) / 8) dw / (π (1 + w²))``.
    """
    if not abs(ab) < 1:
        return math.nan
    reach = math.log((1 + ab) / (1 - ab)) / 2
    panels = int(abs(reach) / PANEL) + 1
    step = math.exp(reach / (2 * panels))
    # About a panel's centre, w = centre (1 + u) / (1 - u) spaces the nodes nearly evenly in log w.
    half = (step - 1) / (step + 1)
    centre, total = step, 0.0
    for _ in range(panels):
        for node in range(len(_NODES)):
            u = half * (2 * _NODES[node] - 1)
            top, bottom = (centre * (1 + u)) ** 2, (1 - u) ** 2
            along, across = (1 + bottom / top) / 8, (1 + top / bottom) / 8
            corners = _corners(a, b, along, across, 0.0)
            total += _WEIGHTS[node] * centre * corners / (top + bottom)
        centre *= step * step
    return 4 * half * total / math.pi


@jit
def _corners(a: Interval, b: Interval, along: float, across: float, log_unit: float) -> float:
    """Sum a normal kernel over a rectangle's corners, with their signs, over ``exp(log_unit)``."""
    total = 0.0
    for i in range(2):
        for j in range(2):
            x, y = a[i], b[j]
            if not (math.isinf(x) or math.isinf(y)):
                exponent = -((x + y) ** 2) * along - (x - y) ** 2 * across
                total += (1 if i == j else -1) * math.exp(exponent - log_unit)
    return total


@jit
def log_pair(a: Interval, b: Interval, ab: float) -> float:
    """Return the log probability of a rectangle."""
    p = mass(a) * mass(b) + _pair_dependence(a, b, ab)
    return math.log(p) if p > SMALLEST_PAIR else _pair_integral(a, b, WHOLE_LINE, ab, 0.0, 0.0)


@jit
def _triple_edge(x: float, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
    b = _standardised(b, ab * x, _rest(ab))
    c = _standardised(c, ac * x, _rest(ac))
    return log_pdf(x) + log_pair(b, c, (bc - ab * ac) / (_rest(ab) * _rest(ac)))


_triple_integral = _integral(_triple_edge)


@jit
def _log_triple(a: Interval, b: Interval, c: Interval, ab: float, ac: float, bc: float) -> float:
    p = mass(a) * math.exp(log_pair(b, c, bc)) + _dependence(a, b, c, ab, ac, bc)
    return math.log(p) if p > SMALLEST_TRIPLE else _triple_integral(a, b, c, ab, ac, bc)


@jit
def _side(ends: Array, cov: Array, i: int) -> Interval:
    return _standardised((ends[0, i], ends[1, i]), 0.0, math.sqrt(cov[i, i]))


@jit
def _correlation(cov: Array, i: int, j: int) -> float:
    return cov[i, j] / math.sqrt(cov[i, i] * cov[j, j])


@jit
def _fill_diagonal(ends: Array, cov: Array, by_ends: Array, by_cov: Array) -> None:
    """Complete a gradient: scaling a variable together with its limits changes nothing."""
    for i in range(len(cov)):
        by_scale = 0.0
        for end in range(2):
            if not math.isinf(ends[end, i]):
                by_scale += by_ends[end, i] * ends[end, i]
        for other in range(len(cov)):
            if other != i:
                by_scale += 2 * by_cov[i, other] * cov[i, other]
        by_cov[i, i] = -by_scale / (2 * cov[i, i])


@jit
def _pair_edge_over(x: float, b: Interval, ab: float, log_p: float) -> float:
    """Return ``exp(_pair_edge - log_p)``, without logs where nothing can underflow."""
    if math.isinf(x):
        return 0.0
    given = _standardised(b, ab * x, _rest(ab))
    if log_p > LEAST_PLAIN_LOG:
        return math.exp(log_pdf(x) - log_p) * mass(given)
    return math.exp(log_pdf(x) + log_mass(given) - log_p)


@jit
def box_of_two(ends: Array, cov: Array, by_ends: Array, by_cov: Array, has_gradient: bool) -> float:
    """Return the log probability of one or two centred normals: ``ends`` (2, k), ``cov`` (k, k).

    With ``has_gradient`` it writes the derivatives to ``by_ends`` and the symmetric ``by_cov``.
    """
    k = len(cov)
    a, b, ab = _side(ends, cov, 0), WHOLE_LINE, 0.0
    if k == 2:
        b, ab = _side(ends, cov, 1), _correlation(cov, 0, 1)
    log_p = log_pair(a, b, ab) if k == 2 else log_mass(a)
    if not has_gradient:
        return log_p

    for i in range(k):
        own, other = (b, a) if i else (a, b)
        sd = math.sqrt(cov[i, i])
        by_ends[0, i] = -_pair_edge_over(own[0], other, ab, log_p) / sd
        by_ends[1, i] = _pair_edge_over(own[1], other, ab, log_p) / sd
    if k == 2:
        slope = _corners(a, b, 0.25 / (1 + ab), 0.25 / (1 - ab), log_p) / (2 * math.pi * _rest(ab))
        by_cov[0, 1] = by_cov[1, 0] = slope / (2 * math.sqrt(cov[0, 0] * cov[1, 1]))
    _fill_diagonal(ends, cov, by_ends, by_cov)
    return log_p


@jit
def box_of_three(
    ends: Array, cov: Array, by_ends: Array, by_cov: Array, has_gradient: bool
) -> float:
    """Do as `box_of_two` does, for three."""
    sides = _side(ends, cov, 0), _side(ends, cov, 1), _side(ends, cov, 2)
    opposite = _correlation(cov, 1, 2), _correlation(cov, 0, 2), _correlation(cov, 0, 1)
    log_p = _log_triple(sides[0], sides[1], sides[2], opposite[2], opposite[1], opposite[0])
    if not has_gradient:
        return log_p

    for i in range(3):
        j, third = (i + 1) % 3, (i + 2) % 3
        a, b, c = sides[i], sides[j], sides[third]
        ab, ac, bc = opposite[third], opposite[j], opposite[i]
        slope = _by_correlation(a, b, c, ab, ac, bc, log_p)
        by_cov[i, j] = by_cov[j, i] = slope / (2 * math.sqrt(cov[i, i] * cov[j, j]))
        for end in range(2):
            edge = -INF if math.isinf(a[end]) else _triple_edge(a[end], b, c, ab, ac, bc)
            by_ends[end, i] = (2 * end - 1) * math.exp(edge - log_p) / math.sqrt(cov[i, i])
    _fill_diagonal(ends, cov, by_ends, by_cov)
    return log_p


@jit
def skew_normal_score(x: float, alpha: float, unused: float) -> Slopes:
    """Return the score of x under the skew normal: a normal, given that another is positive."""
    sign = 1.0
    delta = alpha / math.sqrt(1 + alpha * alpha)
    if x > delta * math.sqrt(2 / math.pi):  # above the mean, the upper tail is the nearer
        sign, x, alpha, delta = -1.0, -x, -alpha, -delta
    log_half_tail = log_pair((-INF, x), (0.0, INF), delta)
    z, slope = score(log_half_tail + math.log(2))
    by_x = math.exp(log_pdf(x) + log_mass((-INF, alpha * x)) - log_half_tail)
    corner = log_pdf(x) - (alpha * x) ** 2 / 2 - LOG_ROOT_2PI
    by_alpha = -math.exp(corner - log_half_tail) / (1 + alpha * alpha)
    return sign * z, slope * by_x, slope * by_alpha, 0.0
