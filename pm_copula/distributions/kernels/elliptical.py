"""Rows of a normal or Student t vector, seen through points, intervals and gaps.

``lower`` and ``upper`` (rows, d) are equal at a point, and both infinite at a gap. ``nu`` (rows,)
is infinite for the normal. It and ``cov`` (rows, d, d) may have one row that serves for all.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.boxes import box_of_three, box_of_two
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.normal import INF, place
from pm_copula.distributions.kernels.propagation import box_of_many
from pm_copula.distributions.kernels.scale_mixture import Three, log_decay, student_constant


@jit
def no_box(
    ends: Array, cov: Array, a: float, b: float, by_ends: Array, by_cov: Array, has_gradient: bool
) -> Three:
    """Stand in for a family's box where no cell is an interval, so that none is compiled."""
    return 0.0, 0.0, 0.0


@jit
def any_box(ends: Array, cov: Array, by_ends: Array, by_cov: Array, has_gradient: bool) -> float:
    """Return the log probability of a box by the best method for its size."""
    if len(cov) <= 2:
        return box_of_two(ends, cov, by_ends, by_cov, has_gradient)
    if len(cov) == 3:
        return box_of_three(ends, cov, by_ends, by_cov, has_gradient)
    return box_of_many(ends, cov, by_ends, by_cov, has_gradient)


@jit
def _arrange(lower: Array, upper: Array, row: int, order: Array) -> tuple[int, int, bool]:
    """Order a row's columns as points, intervals, gaps. Count the first two; say if any moved."""
    points, known, filled, has_moved = 0, 0, 0, False
    for kind in range(3):
        points, known = known, filled
        for j in range(len(order)):
            is_gap = lower[row, j] == -INF and upper[row, j] == INF
            if kind == (0 if lower[row, j] == upper[row, j] else 2 if is_gap else 1):
                has_moved |= order[filled] != j
                order[filled] = j
                filled += 1
    return points, known - points, has_moved


@jit
def _gather(cov: Array, order: Array, size: int) -> Array:
    """Return the covariance of the first ``size`` variables in an order."""
    part = np.empty((size, size))
    for i in range(size):
        for j in range(size):
            part[i, j] = cov[order[i], order[j]]
    return part


@jit
def _sweep(matrix: Array, pivot: int) -> float:
    """Condition a covariance on one more variable, and return the log of the variance it had.

    After the first p, the blocks are minus their precision, the others' slopes on them, and the
    others' covariance given them (Goodnight 1979, "A tutorial on the SWEEP operator").
    """
    variance = matrix[pivot, pivot]
    for i in range(len(matrix)):
        if i != pivot:
            slope = matrix[i, pivot] / variance
            for j in range(len(matrix)):
                matrix[i, j] -= slope * matrix[pivot, j]
            matrix[i, pivot] = slope
    for j in range(len(matrix)):
        matrix[pivot, j] = matrix[j, pivot]
    matrix[pivot, pivot] = -1 / variance
    return math.log(variance)


@jit
def _add_to_cov(
    total: Array,
    weight: float,
    order: Array,
    swept: Array,
    fit: Array,
    by_square: float,
    by_fit: Array,
    by_rest: Array,
) -> None:
    """Add a row's derivative in the covariance, from those in what its points imply."""
    size, k = len(swept), len(by_rest)
    p = size - k
    for i in range(p):
        for j in range(p):
            total[order[i], order[j]] += weight * (
                swept[i, j] / 2 - (by_square * fit[i] + by_fit[i]) * fit[j]
            )
        for m in range(k):
            through = 0.0
            for other in range(k):
                through += swept[i, p + other] * by_rest[other, m]
            total[order[p + m], order[i]] -= weight * (2 * through + by_fit[p + m] * fit[i])
            for j in range(p):
                total[order[i], order[j]] += weight * through * swept[j, p + m]
    for m in range(k):
        for other in range(k):
            total[order[p + m], order[p + other]] += weight * by_rest[m, other]


def log_joint(box: Kernel) -> Kernel:
    """Make the kernel: the copula's log density at the points, plus the box's log probability."""

    @jit
    def rows(weights: Array, lower: Array, upper: Array, nu: Array, cov: Array) -> tuple:
        n, d = lower.shape
        has_gradient = len(weights) > 0
        value = np.zeros(n)
        by_lower, by_upper = np.zeros((len(weights), d)), np.zeros((len(weights), d))
        by_nu, by_cov = np.zeros(nu.shape), np.zeros(cov.shape)
        order, fit, by_fit = np.arange(d), np.empty(d), np.empty(d)
        swept = rest = by_rest = ends = by_ends = np.empty((0, 0))
        p, k, log_det, constant, constant_by_nu = -1, -1, 0.0, 0.0, 0.0

        for row in range(n):
            own_nu, own_cov = min(row, len(nu) - 1), min(row, len(cov) - 1)
            df = nu[own_nu]
            # Neighbouring rows of one pattern share the factorisation.
            points, intervals, has_moved = _arrange(lower, upper, row, order)
            if has_moved or points != p or intervals != k or len(cov) > 1 or len(nu) > 1:
                p, k = points, intervals
                swept, log_det = _gather(cov[own_cov], order, p + k), 0.0
                for i in range(p):
                    log_det += _sweep(swept, i)
                rest, by_rest = swept[p:, p:].copy(), np.empty((k, k))
                ends, by_ends = np.empty((2, k)), np.empty((2, k))
                joint, single = student_constant(df, p), student_constant(df, 1)
                constant = joint[0] - p * single[0] - log_det / 2
                constant_by_nu = joint[1] - p * single[1]

            # The points' precision times the points, and then minus the intervals' means.
            square = 0.0
            for i in range(p + k):
                total = 0.0
                for j in range(p):
                    total -= swept[i, j] * lower[row, order[j]]
                fit[i] = total
                if i < p:
                    square += total * lower[row, order[i]]
                else:
                    ends[0, i - p] = lower[row, order[i]] + total
                    ends[1, i - p] = upper[row, order[i]] + total
            log_p, by_square, row_by_nu = log_decay(square, df, p)
            if k:
                a, b = (df + p) / 2, (df + square) / 2
                log_box, by_a, by_b = box(ends, rest, a, b, by_ends, by_rest, has_gradient)
                log_p += log_box
                by_square += by_b / 2
                row_by_nu += (by_a + by_b) / 2

            weight = weights[row] if has_gradient else 0.0
            for m in range(k if weight else 0):
                by_lower[row, order[p + m]] = weight * by_ends[0, m]
                by_upper[row, order[p + m]] = weight * by_ends[1, m]
                by_fit[p + m] = by_ends[0, m] + by_ends[1, m]
            for i in range(p):
                x = lower[row, order[i]]
                own, own_by_square, own_by_nu = log_decay(x * x, df, 1)
                log_p -= own
                row_by_nu -= own_by_nu
                if weight:
                    by_fit[i] = 0.0
                    for m in range(k):
                        by_fit[i] -= swept[i, p + m] * by_fit[p + m]
                    by_x = 2 * (by_square * fit[i] - own_by_square * x) + by_fit[i]
                    by_lower[row, order[i]] = by_upper[row, order[i]] = weight * by_x / 2
            value[row] = log_p + constant
            if weight:
                by_nu[own_nu] += weight * (row_by_nu + constant_by_nu)
                _add_to_cov(by_cov[own_cov], weight, order, swept, fit, by_square, by_fit, by_rest)
        return value, by_lower, by_upper, by_nu, by_cov

    return rows


@jit
def _predict(swept: Array, i: int, x: Array, count: int) -> float:
    """Multiply row i of a swept matrix by the first values of x."""
    total = 0.0
    for j in range(count):
        total += swept[i, j] * x[j]
    return total


@jit
def draw_given(
    lower: Array, upper: Array, nu: Array, cov: Array, free: Array, uniforms: Array, gammas: Array
) -> tuple[Array]:
    """Draw each row given its points and intervals.

    The intervals are drawn in turn, and then by sweeps of a Gibbs sampler along with the precision.
    ``free`` (rows, d) is normal with covariance ``cov``, ``uniforms`` is (rows, sweeps, d), and
    ``gammas`` (rows, sweeps) has the shape (ν + the number of known cells) / 2.
    """
    n, d = lower.shape
    out, order, x = np.empty((n, d)), np.arange(d), np.empty(d)
    for row in range(n):
        df = nu[min(row, len(nu) - 1)]
        p, k, _ = _arrange(lower, upper, row, order)
        swept = _gather(cov[min(row, len(cov) - 1)], order, d)
        for i in range(p + k):
            j = order[i]
            x[i] = lower[row, j]
            if i >= p:
                mean, sd = _predict(swept, i, x, i), math.sqrt(swept[i, i])
                limits = (lower[row, j] - mean) / sd, (upper[row, j] - mean) / sd
                x[i] = mean + sd * place(limits, uniforms[row, 0, j])
            _sweep(swept, i)

        scale = 1.0
        for sweep in range(uniforms.shape[1]):
            for i in range(p, p + k if sweep else p):
                j = order[i]
                mean = x[i] - _predict(swept, i, x, p + k) / swept[i, i]
                sd = scale / math.sqrt(-swept[i, i])
                limits = (lower[row, j] - mean) / sd, (upper[row, j] - mean) / sd
                x[i] = mean + sd * place(limits, uniforms[row, sweep, j])
            if not math.isinf(df):
                square = 0.0
                for i in range(p + k):
                    square -= x[i] * _predict(swept, i, x, p + k)
                scale = math.sqrt((df + square) / (2 * gammas[row, sweep]))

        # Moving a free draw by its regression on the known cells makes it a draw given them.
        for i in range(p + k):
            out[row, order[i]] = x[i]
            x[i] -= scale * free[row, order[i]]
        for i in range(p + k, d):
            out[row, order[i]] = scale * free[row, order[i]] + _predict(swept, i, x, p + k)
    return (out,)
