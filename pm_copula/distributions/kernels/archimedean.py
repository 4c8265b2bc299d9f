"""Rows of an Archimedean copula ``C(u) = ψ(φ(u₁) + ... + φ(u_d))``, from its generator φ.

Rows are given as in `elliptical`. With m points, a row's density is the m-th derivative of ψ, times
each point's ``φ'``, differenced over each interval's width on the scale of φ. A difference that
would cancel is taken as a two-node Gauss rule on the next derivative.

A family supplies two functions of `dual` numbers:

``generator(depth, theta)``
    ``log φ(u)`` and ``log |φ'(u)|``.
``log_derivative(log_t, order, theta)``
    The log of the absolute derivative of ψ at t; order 0 is ψ itself.

References
----------
Hofert, Mächler and McNeil (2012), "Likelihood inference for Archimedean copulas in high dimensions
under known margins", Journal of Multivariate Analysis 110.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels import dual
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.dual import STEP, Dual
from pm_copula.distributions.kernels.normal import (
    DEEP,
    INF,
    LOG_HALF,
    LOG_ZERO,
    Slopes,
    log_cdf,
    log_pdf,
    place,
    score,
)

LOG_GAUSS_NODES = math.log((1 - 3**-0.5) / 2), math.log((1 + 3**-0.5) / 2)
# k differences of relative width w err by ε / wᵏ, and the Gauss rule by w⁴ / 1000. They meet where
# w to the power k + 4 is about this.
LOG_BALANCE = math.log(1e-10)
ROUNDING = 1e-16
LOG_NEGLIGIBLE = math.log(1e-20)


@jit
def _depth(z: float) -> tuple[float, float]:
    """Return the depth ``log(-log Φ(z))`` of a score, and its derivative."""
    log_u = log_cdf(z)
    depth = log_cdf(-z) if z > -DEEP else math.log(-log_u)
    return depth, -math.exp(min(log_pdf(z) - log_u - depth, math.log(2 + abs(z))))


@jit
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))


def _difference(log_derivative: Kernel) -> Kernel:
    @jit
    def difference(
        log_t: float, log_widths: Array, order: int, theta: float, by_widths: Array
    ) -> tuple[float, float, float]:
        """Return the log of ψ's derivative at t, differenced over widths, and slopes in t and θ.

        The slopes are in logs, and are computed only if ``by_widths`` has room for the widths'.
        """
        k, has_gradient = len(log_widths), len(by_widths) > 0
        thin, highest, log_factor = 0, order, 0.0  # thin has a bit for each width
        if k:
            # The highest derivative falls fastest. At t = 0 its rate may be infinite.
            narrowest = INF
            for j in range(k):
                narrowest = min(narrowest, log_widths[j])
            at = complex(max(log_t, narrowest + LOG_NEGLIGIBLE), STEP)
            log_rate = (
                math.log(-log_derivative(at, order + k, complex(theta)).imag / STEP) - at.real
            )
            for j in range(k):
                if log_widths[j] + log_rate < LOG_BALANCE / (k + 4):
                    thin |= 1 << j
                    highest += 1
                    log_factor += log_widths[j] + LOG_HALF

        for j in range(len(by_widths)):
            by_widths[j] = 0.0
        first, excess, signs, size, by_t, by_theta = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        for corner in range(1 << k):
            position, sign = log_t, 1.0
            for j in range(k):
                if thin >> j & 1:
                    position = _log_add(position, log_widths[j] + LOG_GAUSS_NODES[corner >> j & 1])
                elif corner >> j & 1:
                    position, sign = _log_add(position, log_widths[j]), -sign
            found = log_derivative(complex(position), highest, complex(theta, STEP))
            if corner == 0:
                first = found.real
            # Summing each term's excess over the first lets the ones cancel exactly.
            change = math.expm1(found.real - first)
            excess += sign * change
            signs += sign
            size += abs(change)
            if has_gradient:
                term = sign * math.exp(found.real - first)
                by_theta += term * found.imag / STEP
                term *= log_derivative(complex(position, STEP), highest, complex(theta)).imag / STEP
                by_t += term * math.exp(log_t - position)
                for j in range(k):
                    if thin >> j & 1:
                        offset = log_widths[j] + LOG_GAUSS_NODES[corner >> j & 1]
                        by_widths[j] += term * math.exp(offset - position)
                    elif corner >> j & 1:
                        by_widths[j] += term * math.exp(log_widths[j] - position)
        total = max(signs + excess, ROUNDING * size)
        for j in range(k if has_gradient else 0):
            by_widths[j] = by_widths[j] / total + (thin >> j & 1)
        return first + log_factor + math.log(total), by_t / total, by_theta / total

    return difference


def _reader(generator: Kernel) -> Kernel:
    @jit
    def read(z: float, theta: float, has_gradient: bool, out: Array) -> None:
        """Write ``log φ`` and ``log |φ'|`` of a score to ``out`` (3, 2), with slopes in θ and z."""
        out.fill(0.0)
        if math.isinf(z):
            out[0, 0] = LOG_ZERO if z > 0 else INF
            return
        depth, slope = _depth(z)
        found = generator(complex(depth), complex(theta, STEP))
        moved = generator(complex(depth, STEP), complex(theta)) if has_gradient else found
        for part in range(2):
            out[0, part] = found[part].real
            out[1, part] = found[part].imag / STEP
            out[2, part] = moved[part].imag / STEP * slope

    return read


@jit
def _log_width(near: float, far: float) -> float:
    return far + math.log(max(-math.expm1(near - far), ROUNDING))


def log_joint(generator: Kernel, log_derivative: Kernel) -> Kernel:
    """Make the kernel: the copula's log density at the points, plus the box's log probability."""
    read, difference = _reader(generator), _difference(log_derivative)

    @jit
    def rows(weights: Array, lower: Array, upper: Array, thetas: Array) -> tuple:
        n, d = lower.shape
        has_gradient = len(weights) > 0
        value, by_thetas = np.zeros(n), np.zeros(thetas.shape)
        by_lower, by_upper = np.zeros((len(weights), d)), np.zeros((len(weights), d))
        # φ falls, so a cell's upper limit is its near end.
        near, far = np.zeros((d, 3, 2)), np.zeros((d, 3, 2))
        log_widths, by_widths = np.empty(d), np.empty(d if has_gradient else 0)

        for row in range(n):
            own = min(row, len(thetas) - 1)
            theta, log_t, points, k = thetas[own], LOG_ZERO, 0, 0
            for j in range(d):
                read(upper[row, j], theta, has_gradient, near[j])
                log_t = _log_add(log_t, near[j, 0, 0])
                if lower[row, j] == upper[row, j]:
                    value[row] += near[j, 0, 1]
                    points += 1
                elif lower[row, j] > -INF:
                    read(lower[row, j], theta, has_gradient, far[j])
                    log_widths[k] = _log_width(near[j, 0, 0], far[j, 0, 0])
                    k += 1
            log_p, by_t, by_theta = difference(log_t, log_widths[:k], points, theta, by_widths)
            value[row] += log_p
            if not has_gradient or weights[row] == 0:
                continue

            weight, k = weights[row], 0
            for j in range(d):
                by_near = by_t * math.exp(near[j, 0, 0] - log_t)
                if lower[row, j] == upper[row, j]:
                    by_z = by_near * near[j, 2, 0] + near[j, 2, 1]
                    by_lower[row, j] = by_upper[row, j] = weight * by_z / 2
                    by_theta += by_near * near[j, 1, 0] + near[j, 1, 1]
                    continue
                if lower[row, j] > -INF:
                    by_far = by_widths[k] * math.exp(far[j, 0, 0] - log_widths[k])
                    by_near -= by_widths[k] * math.exp(near[j, 0, 0] - log_widths[k])
                    by_lower[row, j] = weight * by_far * far[j, 2, 0]
                    by_theta += by_far * far[j, 1, 0]
                    k += 1
                by_upper[row, j] = weight * by_near * near[j, 2, 0]
                by_theta += by_near * near[j, 1, 0]
            by_thetas[own] += weight * by_theta
        return value, by_lower, by_upper, by_thetas

    return rows


def draw_given(generator: Kernel, log_derivative: Kernel) -> Kernel:
    """Make the kernel that draws each row's scores given its cells, exactly and one at a time."""
    read, difference = _reader(generator), _difference(log_derivative)

    @jit
    def draw_step(
        log_t: float, log_width: float, others: Array, order: int, theta: float, u: float
    ) -> float:
        """Draw the log of a cell's step past its near end, by Newton's method on its hazard."""
        none = np.empty(0)
        log_start = difference(log_t, others, order, theta, none)[0]
        inside = 1.0
        if log_width < INF:
            log_end = difference(_log_add(log_t, log_width), others, order, theta, none)[0]
            inside = -math.expm1(log_end - log_start)
        if not inside > 1e-8:  # the density is flat across the interval
            return log_width + math.log(u)
        log_target = math.log(-math.log1p(-u * inside))

        low, high = -INF, log_width
        step = min(log_t if log_t > LOG_ZERO / 2 else 0.0, log_width - 1)
        reach = 4.0  # the longest move, which doubles each time that it is used
        for _ in range(100):
            position = _log_add(log_t, step)
            log_left = difference(position, others, order, theta, none)[0]
            hazard = max(log_start - log_left, 0.0)
            miss = log_target - math.log(hazard)
            if miss > 0:
                low = step
            else:
                high = step
            log_rate = difference(position, others, order + 1, theta, none)[0] - log_left
            move = miss * hazard * math.exp(-log_rate - step)
            if hazard > 0 and abs(move) < 1e-4:  # the error that is left is about its square
                return step + move
            if hazard == 0 or not abs(move) < reach:
                move = math.copysign(reach, miss)
                reach *= 2
            step = step + move if low < step + move < high else (low + high) / 2
        return step

    @jit
    def rows(lower: Array, upper: Array, thetas: Array, uniforms: Array) -> tuple[Array]:
        n, d = lower.shape
        out, cell = upper.copy(), np.empty((3, 2))
        near, log_widths, pending = np.empty(d), np.empty(d), np.empty(d, np.int64)
        for row in range(n):
            theta = thetas[min(row, len(thetas) - 1)]
            # Cells with a width fill ``pending`` from the front, and are drawn first.
            log_t, order, k, open_from = LOG_ZERO, 0, 0, d
            for j in range(d):
                read(upper[row, j], theta, False, cell)
                near[j] = cell[0, 0]
                log_t = _log_add(log_t, near[j])
                if lower[row, j] == upper[row, j]:
                    order += 1
                elif lower[row, j] > -INF:
                    read(lower[row, j], theta, False, cell)
                    log_widths[k], pending[k] = _log_width(near[j], cell[0, 0]), j
                    k += 1
                else:
                    open_from -= 1
                    pending[open_from] = j

            for i in range(d):
                if k <= i < open_from:
                    continue
                j, others = pending[i], log_widths[min(i + 1, k) : k]
                if order == 0 and len(others) == 0 and log_t == near[j]:  # nothing else is known
                    out[row, j] = place((lower[row, j], upper[row, j]), uniforms[row, j])
                    read(out[row, j], theta, False, cell)
                    log_t = cell[0, 0]
                else:
                    log_width = log_widths[i] if i < k else INF
                    step = draw_step(log_t, log_width, others, order, theta, uniforms[row, j])
                    position = complex(_log_add(near[j], step))
                    z, _ = score(log_derivative(position, 0, complex(theta)).real)
                    out[row, j] = min(max(z, lower[row, j]), upper[row, j])
                    log_t = _log_add(log_t, step)
                order += 1
        return (out,)

    return rows


@jit
def log_polynomial(order: int, q: Dual, y: Dual, alpha: Dual) -> Dual:
    """Return the log of the polynomial in the derivatives of ``y^α``, where ``y = 1 - c exp(-t)``.

    With ``q = 1 - y``, the absolute derivative is ``α q y^(α - order)`` times it. Its terms are all
    positive. At α = 0 it serves ``log y``.
    """
    if order == 1:
        return 0j
    terms = np.zeros(order + 1, np.complex128)
    terms[1] = 1.0
    log_scale, total = 0.0, 1 + 0j
    for m in range(1, order):
        scale = 1 / total.real
        log_scale += math.log(total.real)
        total = dual.TINY + 0j
        for k in range(m + 1, 0, -1):
            terms[k] = scale * (k * y * terms[k] + (k - 1 - alpha) * q * terms[k - 1])
            total += terms[k]
    return log_scale + dual.log(total)


def theta_of_tau(kendall_tau: Kernel, independence: float) -> Kernel:
    """Make a cell's kernel that inverts a concave ``kendall_tau(theta)``, by Newton's method."""

    @jit
    def theta_of(tau: float, unused_a: float, unused_b: float) -> Slopes:
        theta, slope = independence, 1.0
        for _ in range(100):
            found = kendall_tau(complex(theta, STEP))
            slope = found.imag / STEP
            move = (abs(tau) - found.real) / slope
            theta += move
            if not abs(move) > 1e-11 * (1 + theta):
                break
        return max(theta, independence) * (-1 if tau < 0 else 1), 1 / slope, 0.0, 0.0

    return theta_of
