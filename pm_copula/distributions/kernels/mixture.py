"""Rows of a mixture of normal or t vectors, seen through points, intervals and gaps.

This is ``Mixture.log_density`` of the closed forms, with its derivatives. A name ``by_x`` holds the
derivative of a result in x. The kernels' arguments have a first axis over the rows, or one row that
serves for all; those after ``variance`` are constants, and always have one.

``resolved`` is negative for the plain columns, which come first. The others may hold intervals, and
are conditioned on in turn, as in ``sequential_log_density``.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.latent.rectangle import LEAST_VARIANCE_SHARE
from pm_copula.distributions.kernels.compiling import inlined, jit
from pm_copula.distributions.kernels.normal import INF, LOG_ROOT_2PI
from pm_copula.distributions.kernels.scale_mixture import log_decay, student_constant
from pm_copula.distributions.kernels.truncated import is_gap, undo_update, update

# A component this far below the likeliest changes their sum only in its 14th digit.
NEGLIGIBLE = -32.0
# The rows of a workspace, which has a column for each cell.
LOWER, UPPER, RESOLVED, EXCESS, BY_SHIFT, BY_EXCESS = range(6)
# What the way back needs of each component's way forward.
SHIFT, CENTRE, VARIANCE = range(3)


@jit
def _arrange(lower: Array, upper: Array, resolved: Array, order: Array) -> tuple[int, int, bool]:
    """List a row's plain points, and then the cells to take in turn. Say if the list changed."""
    points, size, has_moved = 0, 0, False
    for takes_points in (True, False):
        points = size
        for j in range(len(order)):
            is_plain = resolved[j] < 0
            is_point = is_plain and lower[j] == upper[j]
            if is_point == takes_points and not (is_plain and is_gap(lower[j], upper[j])):
                has_moved |= order[size] != j
                order[size] = j
                size += 1
    return points, size, has_moved


@inlined
def _factorise(cov: Array, order: Array, work: Array, points: int, size: int, gain: Array) -> float:
    """Fill in a Cholesky factor, if cells resolve only their share. Return the points' log det."""
    log_det = 0.0
    for i in range(size):
        for j in range(i + 1):
            left = cov[order[i], order[j]]
            for m in range(j):
                left -= gain[i, m] * work[RESOLVED, m] * gain[j, m]
            gain[i, j] = left / gain[j, j] if j < i else math.sqrt(left)
        if i < points:
            log_det += 2 * math.log(gain[i, i])
    return log_det


@inlined
def _forward(
    k: int, gain: Array, mean: Array, unit: float, work: Array, tape: Array, points: int, size: int
) -> tuple[float, float]:
    """Return the points' squared distance from a component, and the log probability of the rest."""
    square, log_p = 0.0, 0.0
    for i in range(size):
        centre = mean[k, i] * unit
        for j in range(i):
            centre += gain[k, i, j] * tape[k, SHIFT, j]
        own = gain[k, i, i]
        if i < points:
            tape[k, SHIFT, i] = (work[LOWER, i] - centre) / own
            square += tape[k, SHIFT, i] ** 2
            continue
        if is_gap(work[LOWER, i], work[UPPER, i]):
            tape[k, SHIFT, i], work[EXCESS, i] = 0.0, work[RESOLVED, i]
            continue
        variance = own**2
        for j in range(points, i):
            variance += gain[k, i, j] ** 2 * work[EXCESS, j]
        tape[k, CENTRE, i], tape[k, VARIANCE, i] = centre, variance
        variance = max(variance, LEAST_VARIANCE_SHARE * own**2)
        cell = update(work[LOWER, i], work[UPPER, i], centre, variance)
        log_p += cell.log_p
        tape[k, SHIFT, i] = cell.slope * variance / own
        work[EXCESS, i] = work[RESOLVED, i] - cell.curvature * (variance / own) ** 2
    return square, log_p


@inlined
def _backward(
    k: int,
    gain: Array,
    mean: Array,
    work: Array,
    tape: Array,
    points: int,
    size: int,
    by_square: float,
    by_log_p: float,
    by_ends: Array,
) -> float:
    """Undo `_forward`: add to the derivatives in the ends, and return that in the unit."""
    by_unit = 0.0
    for i in range(size):
        work[BY_SHIFT, i] = 2 * by_square * tape[k, SHIFT, i] if i < points else 0.0
        work[BY_EXCESS, i] = 0.0
    for i in range(size - 1, -1, -1):
        if is_gap(work[LOWER, i], work[UPPER, i]):
            continue
        own = gain[k, i, i]
        by_shift, by_excess = work[BY_SHIFT, i] / own, work[BY_EXCESS, i] / own**2
        by_lower = by_upper = by_shift / 2
        if i >= points:
            variance = max(tape[k, VARIANCE, i], LEAST_VARIANCE_SHARE * own**2)
            cell = update(work[LOWER, i], work[UPPER, i], tape[k, CENTRE, i], variance)
            by_lower, by_upper, by_variance = undo_update(
                cell, by_log_p, by_shift * variance, -by_excess * variance**2
            )
            by_variance += by_shift * cell.slope - 2 * by_excess * cell.curvature * variance
            for j in range(points, i if variance == tape[k, VARIANCE, i] else 0):
                work[BY_EXCESS, j] += by_variance * gain[k, i, j] ** 2
        by_ends[LOWER, i] += by_lower
        by_ends[UPPER, i] += by_upper
        by_centre = -by_lower - by_upper
        by_unit += by_centre * mean[k, i]
        for j in range(i):
            work[BY_SHIFT, j] += by_centre * gain[k, i, j]
    return by_unit


@jit
def mixture_rows(
    weights: Array,
    lower: Array,
    upper: Array,
    log_weight: Array,
    variance: Array,
    nu: Array,
    mean: Array,
    cov: Array,
    resolved: Array,
) -> tuple:
    """Return each row's log density. ``cov`` holds scale matrices, to multiply by ``variance``."""
    n, d = lower.shape
    count, df = log_weight.shape[1], nu[0]
    value = np.zeros(n)
    by_lower, by_upper = np.zeros((len(weights), d)), np.zeros((len(weights), d))
    by_log_weight, by_variance = np.zeros(log_weight.shape), np.zeros(variance.shape)
    order, work, by_ends = np.arange(d), np.zeros((BY_EXCESS + 1, d)), np.zeros((2, d))
    gain, means = np.empty((count, 0, 0)), np.empty((count, d))
    heights, terms, by_squares = np.empty(count), np.empty(count), np.empty(count)
    tape = np.empty((count, VARIANCE + 1, d))
    points, size = -1, -1

    for row in range(n):
        # Neighbouring rows of one pattern share the factorisation.
        own_points, own_size, has_moved = _arrange(lower[row], upper[row], resolved[0], order)
        if has_moved or own_points != points or own_size != size:
            points, size = own_points, own_size
            gain = np.empty((count, size, size))
            for i in range(size):
                work[RESOLVED, i] = abs(resolved[0, order[i]])
            peak = student_constant(df, points)[0]
            for k in range(count):
                heights[k] = peak - _factorise(cov[0, k], order, work, points, size, gain[k]) / 2
                for i in range(size):
                    means[k, i] = mean[0, k, order[i]]

        own_weights, own_variance = min(row, len(log_weight) - 1), min(row, len(variance) - 1)
        unit, all_points = 1 / math.sqrt(variance[own_variance]), 0
        for i in range(size):
            work[LOWER, i] = lower[row, order[i]] * unit
            work[UPPER, i] = upper[row, order[i]] * unit
            all_points += work[LOWER, i] == work[UPPER, i]
            by_ends[LOWER, i] = by_ends[UPPER, i] = 0.0
        largest, total = -INF, 0.0
        for k in range(count):
            square, log_p = _forward(k, gain, means, unit, work, tape, points, size)
            fall, by_squares[k], _ = log_decay(square, df, points)
            terms[k] = log_weight[own_weights, k] + heights[k] + fall + log_p
            largest = max(largest, terms[k])
        for k in range(count):
            terms[k] = 0.0 if terms[k] - largest < NEGLIGIBLE else math.exp(terms[k] - largest)
            total += terms[k]
        value[row] = largest + math.log(total) + all_points * (math.log(unit) - LOG_ROOT_2PI)
        if largest == -INF:
            value[row] = -INF
        if not (len(weights) and weights[row] and largest > -INF):
            continue

        by_unit = weights[row] * all_points / unit
        for k in range(count):
            if terms[k]:
                share = weights[row] * terms[k] / total
                by_log_weight[own_weights, k] += share
                by = share * by_squares[k], share, by_ends
                by_unit += _backward(k, gain, means, work, tape, points, size, *by)
        for i in range(size):
            j = order[i]
            by_lower[row, j], by_upper[row, j] = by_ends[LOWER, i] * unit, by_ends[UPPER, i] * unit
            by_unit += by_ends[LOWER, i] * lower[row, j] if lower[row, j] > -INF else 0.0
            by_unit += by_ends[UPPER, i] * upper[row, j] if upper[row, j] < INF else 0.0
        by_variance[own_variance] -= by_unit * unit**3 / 2
    unused = np.zeros(nu.shape), np.zeros(mean.shape), np.zeros(cov.shape), np.zeros(resolved.shape)
    return (value, by_lower, by_upper, by_log_weight, by_variance, *unused)


@jit
def _end_of_run(lower: Array, start: int) -> int:
    """Return the first later row that has other gaps."""
    for row in range(start + 1, len(lower)):
        for j in range(lower.shape[1]):
            if (lower[row, j] == -INF) != (lower[start, j] == -INF):
                return row
    return len(lower)


@jit
def _reduced(seen: Array, rank: int, mean: Array, cov: Array, noise: float) -> tuple:
    """Return the directions that the ``seen`` part of a basis spans, and the moments along them."""
    directions, strength, rotation = np.linalg.svd(seen, full_matrices=False)
    reading = rotation[:rank].copy()
    for i in range(rank):
        for j in range(reading.shape[1]):
            reading[i, j] *= strength[i]
    back = reading.T.copy()
    along = np.empty((1, len(cov), rank, rank))
    for k in range(len(cov)):
        own = reading @ cov[k] @ back
        for i in range(rank):
            own[i, i] += noise * (1 - strength[i] ** 2)
            for j in range(rank):
                along[0, k, i, j] = own[i, j]
    return directions[:, :rank].copy(), (mean @ back).reshape((1, len(cov), rank)), along


@jit
def subspace_rows(
    weights: Array,
    lower: Array,
    upper: Array,
    log_weight: Array,
    variance: Array,
    nu: Array,
    mean: Array,
    cov: Array,
    basis: Array,
    noise: Array,
) -> tuple:
    """Do the same for centred points and gaps, where components differ only within a subspace.

    Each run of rows with the same gaps is reduced as in ``Subspace.seen``.
    """
    n, d = lower.shape
    value, by_lower = np.zeros(n), np.zeros((len(weights), d))
    by_log_weight, by_variance = np.zeros(log_weight.shape), np.zeros(variance.shape)
    stop = 0
    while stop < n:
        start, stop = stop, _end_of_run(lower, stop)
        seen, points, known = basis[0].copy(), lower[start:stop].copy(), d
        for j in range(d):
            if lower[start, j] == -INF:
                seen[j], points[:, j], known = 0.0, 0.0, known - 1
        rank = min(known, basis.shape[2])
        if rank == 0:
            continue
        noise_scale = noise[0] if math.isinf(nu[0]) else noise[0] * (1 - 2 / nu[0])
        directions, means, along = _reduced(seen, rank, mean[0], cov[0], noise_scale)
        inside = points @ directions
        of_weights = slice(start, stop) if len(log_weight) > 1 else slice(0, 1)
        of_variance = slice(start, stop) if len(variance) > 1 else slice(0, 1)
        own = log_weight[of_weights], variance[of_variance]
        plain = np.full((1, rank), -1.0)
        found = mixture_rows(weights[start:stop], inside, inside, *own, nu, means, along, plain)
        back = directions.T.copy()
        rest = points - inside @ back
        log_height = (known - rank) * (math.log(noise[0]) / 2 + LOG_ROOT_2PI)
        for row in range(start, stop):
            square = rest[row - start] @ rest[row - start]
            value[row] = found[0][row - start] - square / (2 * noise[0]) - log_height
        if len(weights):
            by_points = (2 * found[1]) @ back
            for row in range(start, stop):
                for j in range(d):
                    pull = weights[row] * rest[row - start, j] / noise[0]
                    by_lower[row, j] = by_points[row - start, j] - pull
            by_log_weight[of_weights] += found[3]
            by_variance[of_variance] += found[4]
    by_constants = np.zeros(nu.shape), np.zeros(mean.shape), np.zeros(cov.shape)
    others = np.zeros(basis.shape), np.zeros(noise.shape)
    by_upper = np.zeros(by_lower.shape)
    return (value, by_lower, by_upper, by_log_weight, by_variance, *by_constants, *others)
