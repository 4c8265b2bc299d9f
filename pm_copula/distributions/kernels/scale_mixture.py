"""What turns a normal vector into a Student t: a precision w that all its variables share.

With ν degrees of freedom w is Gamma(ν / 2, ν / 2), and infinite ν leaves the normal.

References
----------
Demarta and McNeil (2005), "The t copula and related copulas", International Statistical Review 73.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.incomplete import beta_score, log_gamma_peak, stirling_error
from pm_copula.distributions.kernels.normal import Slopes

STEP = 0.8  # in standard deviations of log w; the trapezoidal rule then errs by about 1e-8
NEGLIGIBLE = 20.0  # the fall of the log integrand at which the rule stops
MOST_NODES = 2_000  # on either side; enough for ν = 0.05

Three = tuple[float, float, float]


@jit
def student_constant(nu: float, count: int) -> tuple[float, float]:
    """Return the log peak density of ``count`` t variables over normal ones, and its slope in ν."""
    if math.isinf(nu):
        return 0.0, 0.0
    error, slope = stirling_error(nu / 2)
    later_error, later_slope = stirling_error((nu + count) / 2)
    growth = math.log1p(count / nu)
    by_nu = growth - (nu + count - 1) * count / (nu * (nu + count)) + later_slope - slope
    return ((nu + count - 1) * growth - count) / 2 + later_error - error, by_nu / 2


@jit
def log_decay(square: float, nu: float, count: int) -> Three:
    """Return the log density's fall at a squared distance, and its slopes in that and in ν."""
    if math.isinf(nu):
        return -square / 2, -0.5, 0.0
    growth = math.log1p(square / nu)
    by_square = -(nu + count) / (2 * (nu + square))
    return -(nu + count) * growth / 2, by_square, -growth / 2 - by_square * square / nu


@jit
def student_log_odds(z: float, nu: float, unused: float) -> Slopes:
    """Return s such that ``√ν sinh(s / 2)`` is the t whose normal score is z; t itself overflows.

    It is the log odds of a beta variable with both shapes ν / 2.
    """
    if math.isinf(z):
        return z, 0.0, 0.0, 0.0
    s = z * math.sqrt(4 / nu + (z / nu) ** 2)  # right at the centre, and in the far tails
    by_s, by_a, by_b = 1.0, 0.0, 0.0
    for _ in range(50):
        reached, by_s, by_a, by_b = beta_score(s, nu / 2, nu / 2)
        s += (z - reached) / by_s
        if not abs(z - reached) > 1e-11 * (1 + abs(z)):
            break
    return s, 1 / by_s, -(by_a + by_b) / (2 * by_s), 0.0


def unmixed(box: Kernel) -> Kernel:
    """Give a normal box the arguments of `mixed`, which it does not need."""

    @jit
    def normal_box(
        ends: Array, cov: Array, a: float, b: float, by_ends: Array, by_cov: Array, gradient: bool
    ) -> Three:
        return box(ends, cov, by_ends, by_cov, gradient), 0.0, 0.0

    return normal_box


def mixed(box: Kernel) -> Kernel:
    """Average a normal box over w ~ Gamma(a, b). The result comes with its slopes in a and b."""

    @jit
    def student_box(
        ends: Array, cov: Array, a: float, b: float, by_ends: Array, by_cov: Array, gradient: bool
    ) -> Three:
        k = len(cov)
        scaled, node_by_ends, node_by_cov = np.empty((2, k)), np.zeros((2, k)), np.zeros((k, k))
        peak, peak_by_a = log_gamma_peak(a)
        step = STEP / math.sqrt(a + k / 2 + 2)
        # The nodes s = log(w b / a) lie on a fixed grid. A distant box needs a small w.
        distance = 0.0
        for i in range(k):
            distance = max(distance, max(ends[0, i], -ends[1, i], 0.0) ** 2 / cov[i, i])
        first = np.rint(-math.log1p(distance / (2 * b)) / step)

        by_ends.fill(0.0)
        by_cov.fill(0.0)
        log_total, by_a, by_log_w = -math.inf, 0.0, 0.0
        for direction in (1, -1):
            for node in range(MOST_NODES):
                s = step * (first + (node if direction > 0 else -node - 1))
                root = math.sqrt(a / b) * math.exp(s / 2)
                for i in range(k):
                    scaled[0, i] = ends[0, i] * root
                    scaled[1, i] = ends[1, i] * root
                fall = math.expm1(s) - s
                term = box(scaled, cov, node_by_ends, node_by_cov, gradient) - a * fall
                if not term > log_total - NEGLIGIBLE:
                    break
                log_total = max(term, log_total) + math.log1p(math.exp(-abs(term - log_total)))
                if not gradient:
                    continue
                # Each derivative is a running mean, weighted as the terms are.
                share = math.exp(term - log_total)
                node_by_log_w = 0.0
                for i in range(k):
                    for end in range(2):
                        by_ends[end, i] += share * (node_by_ends[end, i] * root - by_ends[end, i])
                        if not math.isinf(ends[end, i]):
                            node_by_log_w += node_by_ends[end, i] * scaled[end, i] / 2
                    for j in range(k):
                        by_cov[i, j] += share * (node_by_cov[i, j] - by_cov[i, j])
                by_a += share * (-fall - by_a)
                by_log_w += share * (node_by_log_w - by_log_w)
        return log_total + peak + math.log(step), by_a + peak_by_a + by_log_w / a, -by_log_w / b

    return student_box
