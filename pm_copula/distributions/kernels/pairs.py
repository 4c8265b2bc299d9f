"""Copulas of two columns a and b, as a vine needs them: a density and two conditional cdfs.

Each conditional cdf, or h-function, maps normal scores to a normal score. A family supplies:

``at_points(cells, out)``
    From rows of θ, ν, a and b, it writes ``out`` (rows, 3, 5): the log density, a given b, and b
    given a. Each is a value followed by its slopes in the four cells.
``log_strip(ends, theta, nu, by_ends)``
    The log probability between ``ends`` (2, 2), lower and upper, with its slopes in θ and ν. It
    writes those in the ends. The second column has one finite end. Only point masses need it.

Every family is exchangeable, and θ is never negative here: the vine turns a column over instead.

References
----------
Aas, Czado, Frigessi and Bakken (2009), "Pair-copula constructions of multiple dependence",
Insurance: Mathematics and Economics 44.
"""

import math
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels import jet
from pm_copula.distributions.kernels.boxes import box_of_two
from pm_copula.distributions.kernels.cells import tabulated
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.incomplete import beta_score, student_quantile
from pm_copula.distributions.kernels.jet import Jet, Variation
from pm_copula.distributions.kernels.normal import Slopes, log_cdf, mills, score
from pm_copula.distributions.kernels.scale_mixture import Three, mixed, student_constant

Jets = tuple[Jet, Jet, Jet]  # the log density, a given b, and b given a

LINEAR = 40.0  # exp(-LINEAR) is lost beside 1


class PairKernels(NamedTuple):
    """The two functions that a family supplies."""

    at_points: Kernel
    log_strip: Kernel


@jit
def _arguments(cells: Array, row: int) -> tuple[Jet, Jet, Jet, Jet]:
    return (
        Variation(cells[row, 0], 1.0, 0.0, 0.0, 0.0),
        Variation(cells[row, 1], 0.0, 1.0, 0.0, 0.0),
        Variation(cells[row, 2], 0.0, 0.0, 1.0, 0.0),
        Variation(cells[row, 3], 0.0, 0.0, 0.0, 1.0),
    )


@jit
def _store(out: Array, row: int, part: int, x: Jet) -> None:
    for i in range(5):
        out[row, part, i] = x[i]


def each_row(pair: Kernel) -> Kernel:
    """Make ``at_points`` from a function of the jets a, b and θ."""

    @jit
    def at_points(cells: Array, out: Array) -> None:
        for row in range(len(cells)):
            theta, _, a, b = _arguments(cells, row)
            found = pair(a, b, theta)
            for part in range(3):
                _store(out, row, part, found[part])

    return at_points


@jit
def log_level(z: Jet) -> Jet:
    """Return ``log u``, where ``u = Φ(z)``."""
    log_u = log_cdf(z.value)
    return jet.chain(log_u, 1 / mills(z.value, log_u), z)


@jit
def depth_of(z: Jet) -> Jet:
    """Return the depth ``log(-log u)`` of a score."""
    if z.value > 10:  # -log u is then 1 - u
        return log_level(-z)
    return jet.log(-log_level(z))


@jit
def score_of(depth: Jet) -> Jet:
    """Return the score that has a depth."""
    if depth.value < -LINEAR:
        z, slope = score(depth.value)
        return jet.chain(-z, -slope, depth)
    log_u = -math.exp(depth.value)
    z, slope = score(log_u)
    return jet.chain(z, slope * log_u, depth)


@jit
def score_of_odds(log_odds: Jet) -> Jet:
    """Return the score that has some log odds."""
    sign = math.copysign(1.0, log_odds.value)
    log_tail = -jet.softplus(log_odds * sign)
    z, slope = score(log_tail.value)
    return jet.chain(-sign * z, -sign * slope, log_tail)


@jit
def _unexplained(rho: Jet) -> Jet:
    """Return ``sqrt(1 - ρ²)``."""
    sd = math.sqrt((1 - rho.value) * (1 + rho.value))
    return jet.chain(sd, -rho.value / sd, rho)


@jit
def _gaussian_pair(a: Jet, b: Jet, rho: Jet) -> Jets:
    sd = _unexplained(rho)
    a_given_b, b_given_a = (a - rho * b) / sd, (b - rho * a) / sd
    return (b * b - b_given_a * b_given_a) * 0.5 - jet.log(sd), a_given_b, b_given_a


@jit
def _correlation_matrix(rho: float) -> Array:
    corr = np.ones((2, 2))
    corr[0, 1] = corr[1, 0] = rho
    return corr


@jit
def _gaussian_strip(ends: Array, rho: float, nu: float, by_ends: Array) -> Three:
    by_corr = np.empty((2, 2))
    log_p = box_of_two(ends, _correlation_matrix(rho), by_ends, by_corr, True)
    return log_p, 2 * by_corr[0, 1], 0.0


# A value t of Student's distribution is held as its angle, asinh(t / √ν), which cannot overflow.
# Twice the angle is the log odds of a beta variable with both shapes ν / 2.


@jit
def _score_of_angle(angle: float, nu: float, unused: float) -> Slopes:
    z, by_odds, by_a, by_b = beta_score(2 * angle, nu / 2, nu / 2)
    return z, 2 * by_odds, (by_a + by_b) / 2, 0.0


@jit
def _angle_of_score(z: float, nu: float, unused: float) -> Slopes:
    angle = z * math.sqrt(1 / nu + (z / (2 * nu)) ** 2)  # right at the centre and in the far tails
    by_angle, by_nu = 1.0, 0.0
    for _ in range(50):
        reached, by_angle, by_nu, _unused = _score_of_angle(angle, nu, 0.0)
        angle += (z - reached) / by_angle
        if not abs(z - reached) > 1e-11 * (1 + abs(z)):
            break
    return angle, 1 / by_angle, -by_nu / by_angle, 0.0


_scores_of_angles, _angles_of_scores = tabulated(_score_of_angle), tabulated(_angle_of_score)


@jit
def _hyperbolic(angle: Jet) -> tuple[Jet, Jet]:
    """Return ``tanh`` and ``log cosh``."""
    size = abs(angle.value)
    less = math.expm1(-2 * size)
    tanh = math.copysign(less / (2 + less), angle.value)
    log_cosh = size + math.log1p(less / 2)
    return jet.chain(tanh, 1 - tanh * tanh, angle), jet.chain(log_cosh, tanh, angle)


@jit
def _angle_given(own: tuple[Jet, Jet], given: tuple[Jet, Jet], rho: Jet) -> Jet:
    """Return the angle, with ν + 1 degrees of freedom, of one `_hyperbolic` angle given another."""
    log_ratio = own[1] - given[1]
    # So far out, asinh is a logarithm, and a factor can be taken out of it.
    excess = max(log_ratio.value - LINEAR, 0.0)
    w = (own[0] * jet.exp(log_ratio - excess) - rho * given[0]) / _unexplained(rho)
    angle = math.asinh(w.value) + math.copysign(excess, w.value)
    return jet.chain(angle, 1 / math.sqrt(1 + w.value * w.value), w)


@jit
def _student_points(cells: Array, out: Array) -> None:
    # Both columns go through one table, which serves all rows if they share ν.
    n, unused = len(cells), np.zeros((1, 1))
    x, nus = np.empty((2 * n, 1)), np.empty((2 * n, 1))
    for i in range(2 * n):
        x[i, 0], nus[i, 0] = cells[i // 2, 2 + i % 2], cells[i // 2, 1]
    angle, by_z, by_nu, _ = _angles_of_scores(x, nus, unused)

    constant = jet.constant(0.0)
    for row in range(n):
        rho, nu, a, b = _arguments(cells, row)
        if row == 0 or nu.value != cells[row - 1, 1]:
            joint, single = student_constant(nu.value, 2), student_constant(nu.value, 1)
            constant = jet.chain(joint[0] - 2 * single[0], joint[1] - 2 * single[1], nu)
        i, j = 2 * row, 2 * row + 1
        first = _hyperbolic(jet.chain_two(angle[i, 0], by_z[i, 0], a, by_nu[i, 0], nu))
        second = _hyperbolic(jet.chain_two(angle[j, 0], by_z[j, 0], b, by_nu[j, 0], nu))
        given = _angle_given(first, second, rho), _angle_given(second, first, rho)
        fall = (nu + 2.0) * _hyperbolic(given[1])[1] - (nu + 1.0) * second[1]
        _store(out, row, 0, constant - fall - first[1] - jet.log(_unexplained(rho)))
        for side in range(2):
            _store(out, row, 1 + side, given[side])
            x[i + side, 0], nus[i + side, 0] = given[side].value, nu.value + 1

    z, by_angle, by_nu, _ = _scores_of_angles(x, nus, unused)
    for i in range(2 * n):
        row, part = i // 2, 1 + i % 2
        for k in range(1, 5):
            out[row, part, k] *= by_angle[i, 0]
        out[row, part, 0] = z[i, 0]
        out[row, part, 2] += by_nu[i, 0]


_mixed_box = mixed(box_of_two)


@jit
def _student_strip(ends: Array, rho: float, nu: float, by_ends: Array) -> Three:
    t, t_by_z, t_by_nu = np.empty((2, 2)), np.empty((2, 2)), np.empty((2, 2))
    for end in range(2):
        for j in range(2):
            t[end, j], t_by_z[end, j], t_by_nu[end, j], _ = student_quantile(ends[end, j], nu, 0.0)
    corr, by_corr = _correlation_matrix(rho), np.empty((2, 2))
    log_p, by_a, by_b = _mixed_box(t, corr, nu / 2, nu / 2, by_ends, by_corr, True)
    by_nu = (by_a + by_b) / 2
    for end in range(2):
        for j in range(2):
            by_nu += by_ends[end, j] * t_by_nu[end, j]
            by_ends[end, j] *= t_by_z[end, j]
    return log_p, 2 * by_corr[0, 1], by_nu


GAUSSIAN = PairKernels(each_row(_gaussian_pair), _gaussian_strip)
STUDENT_T = PairKernels(_student_points, _student_strip)
