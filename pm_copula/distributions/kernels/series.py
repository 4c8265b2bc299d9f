"""A stationary normal series, seen through points, intervals and gaps, by Kalman's filter.

The state holds the present value and its forecasts for the next r - 1 steps. One step on, each
moves up a place and the last is ``ar @ state``. Its covariance with the present value is ``acf``,
the first r autocorrelations. What the past says of it is an array (r + 1, r): the covariance that
the past explains, and then the mean.

Points and gaps are exact. After an interval the state is no longer normal, and is given its mean
and covariance. A half line is too skewed for that, so it is cut into pieces with a normal for each.

``lower`` and ``upper`` have an entry for each cell. The rows of the other arrays repeat to cover
them: ``first`` flags the cells that start a series. A name ``by_x`` holds a derivative in x.

References
----------
Akaike (1974), "Markovian representation of stochastic processes and its application to the
analysis of autoregressive moving average processes", Annals of the Institute of Statistical
Mathematics 26.
Alspach and Sorenson (1972), "Nonlinear Bayesian estimation using Gaussian sum approximations",
IEEE Transactions on Automatic Control 17.
De Jong (1997), "The scan sampler for time series models", Biometrika 84.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import inlined, jit
from pm_copula.distributions.kernels.normal import INF
from pm_copula.distributions.kernels.truncated import (
    EMPTY_SUM,
    FAR,
    Update,
    add_term,
    draw_within,
    is_gap,
    log_of_sum,
    repeated,
    undo_update,
    update,
)

CUTS = (0.0, 0.5, 1.5, INF)  # of a half line, as distances from its end
PIECES = len(CUTS) - 1


@inlined
def _advance(known: Array, ar: Array) -> None:
    """Move what is known of the state one step on, in place."""
    r = len(ar)
    for row in range(r + 1):
        last = 0.0
        for k in range(r):
            last += ar[k] * known[row, k]
            if k:
                known[row, k - 1] = known[row, k]
        known[row, r - 1] = last
    for column in range(r):
        last = 0.0
        for k in range(r):
            last += ar[k] * known[k, column]
            if k:
                known[k - 1, column] = known[k, column]
        known[r - 1, column] = last


@inlined
def _retreat(by_known: Array, ar: Array) -> None:
    """Apply the transpose of `_advance`, in place."""
    r = len(ar)
    for row in range(r + 1):
        last = by_known[row, r - 1]
        for k in range(r - 1, -1, -1):
            by_known[row, k] = ar[k] * last + (by_known[row, k - 1] if k else 0.0)
    for column in range(r):
        last = by_known[r - 1, column]
        for k in range(r - 1, -1, -1):
            by_known[k, column] = ar[k] * last + (by_known[k - 1, column] if k else 0.0)


@inlined
def _add_to_ar(by_ar: Array, ar: Array, known: Array, by_next: Array) -> None:
    """Add the derivative of `_advance` in its coefficients."""
    r = len(ar)
    for k in range(r):
        by_ar[k] += by_next[r, r - 1] * known[r, k]
        for j in range(r):
            by_ar[k] += 2 * known[j, k] * (by_next[r - 1, r - 1] * ar[j])
            if j:
                by_ar[k] += 2 * known[j, k] * by_next[r - 1, j - 1]


@inlined
def _piece(lower: float, upper: float, i: int) -> tuple[float, float]:
    """Return a piece of a half line, or any other cell as it is."""
    if math.isinf(lower) == math.isinf(upper):
        return lower, upper
    if upper == INF:
        return lower + CUTS[i], lower + CUTS[i + 1]
    return upper - CUTS[i + 1], upper - CUTS[i]


@inlined
def _merge(known: Array, ahead: Array, acf: Array, found: Update, part: float) -> None:
    """Update one normal, and merge it into others so that it makes up a part of the whole."""
    r = len(acf)
    for k in range(r):
        gain = acf[k] - ahead[k, 0]
        move = ahead[r, k] + gain * found.slope - known[r, k]
        for j in range(r):
            other = acf[j] - ahead[j, 0]
            apart = (1 - part) * move * (ahead[r, j] + other * found.slope - known[r, j])
            known[k, j] += part * (
                ahead[k, j] + gain * other * found.curvature - apart - known[k, j]
            )
    for k in range(r):
        known[r, k] += part * (ahead[r, k] + (acf[k] - ahead[k, 0]) * found.slope - known[r, k])


@inlined
def _undo_merge(
    known: Array,
    by_known: Array,
    ahead: Array,
    by_ahead: Array,
    acf: Array,
    by_acf: Array,
    found: Update,
    share: float,
    by_log_total: float,
) -> tuple[float, float, float]:
    """Take derivatives back through one normal's update and merger.

    Return those in its log weight and in the two limits.
    """
    r = len(acf)
    by_log_p, by_slope, by_curvature = by_log_total, 0.0, 0.0
    for k in range(r):
        gain = acf[k] - ahead[k, 0]
        move = ahead[r, k] + gain * found.slope - known[r, k]
        by_mean, pull = by_known[r, k], 0.0
        by_log_p += by_mean * move
        for j in range(r):
            other = acf[j] - ahead[j, 0]
            other_move = ahead[r, j] + other * found.slope - known[r, j]
            explained = ahead[k, j] + gain * other * found.curvature - move * other_move
            by_log_p += by_known[k, j] * (explained - known[k, j])
            by_mean -= 2 * by_known[k, j] * other_move
            pull += by_known[k, j] * other
            by_ahead[k, j] += share * by_known[k, j]
        by_ahead[r, k] += share * by_mean
        by_slope += by_mean * gain
        by_curvature += pull * gain
        by_gain = share * (by_mean * found.slope + 2 * pull * found.curvature)
        by_acf[k] += by_gain
        by_ahead[k, 0] -= by_gain / 2
        by_ahead[0, k] -= by_gain / 2
    by_lower, by_upper, by_variance = undo_update(found, by_log_p, by_slope, by_curvature)
    by_ahead[r, 0] -= share * (by_lower + by_upper)
    by_ahead[0, 0] -= share * by_variance
    by_acf[0] += share * by_variance
    return share * by_log_p, share * by_lower, share * by_upper


@inlined
def _predict(states: Array, count: int, ar: Array, is_first: bool, ahead: Array) -> None:
    """Write the normals of the next cell, from those of the last."""
    for j in range(count):
        for row in range(len(ar) + 1):
            for k in range(len(ar)):
                ahead[j, row, k] = 0.0 if is_first else states[j, row, k]
        _advance(ahead[j], ar)


@jit
def _filter(
    cells: tuple, ahead: Array, states: Array, log_weights: Array, counts: Array, terms: Array
) -> None:
    """Write each cell's term, and the weighted normals that describe the state after it."""
    lower, upper, first, ar, acf = cells
    r = acf.shape[1]
    for t in range(len(lower)):
        is_first, own_acf = first[repeated(first, t)] > 0, acf[repeated(acf, t)]
        count = 1 if is_first else counts[t - 1]
        _predict(states[t - 1], count, ar[repeated(ar, t)], is_first, ahead)
        is_missing = is_gap(lower[t], upper[t])
        is_whole = math.isinf(lower[t]) == math.isinf(upper[t])
        counts[t] = count if is_missing else 1 if is_whole else PIECES
        all_pieces = EMPTY_SUM
        for i in range(counts[t]):
            start, stop = _piece(lower[t], upper[t], i)
            total = EMPTY_SUM
            for j in range(i, i + 1) if is_missing else range(count):
                found = update(start, stop, ahead[j, r, 0], own_acf[0] - ahead[j, 0, 0])
                log_weight = 0.0 if is_first else log_weights[t - 1, j]
                total, part = add_term(total, log_weight + found.log_p)
                _merge(states[t, i], ahead[j], own_acf, found, part)
            log_weights[t, i] = log_of_sum(total)
            all_pieces, _ = add_term(all_pieces, log_weights[t, i])
        terms[t] = 0.0 if is_missing else log_of_sum(all_pieces)
        for i in range(counts[t]):
            log_weights[t, i] -= terms[t]


@jit
def _undo_filter(weights: Array, cells: tuple, by_cells: tuple, run: tuple, space: tuple) -> None:
    """Add the gradient of the weighted terms, by retracing the steps of `_filter`."""
    lower, upper, first, ar, acf = cells
    by_lower, by_upper, _, by_ar, by_acf = by_cells
    ahead, states, log_weights, counts, terms = run
    by_state, by_ahead, by_log_weight, by_earlier = space
    r = acf.shape[1]
    for t in range(len(lower) - 1, -1, -1):
        is_first, own_ar, own_acf = first[repeated(first, t)] > 0, repeated(ar, t), repeated(acf, t)
        count = 1 if is_first else counts[t - 1]
        _predict(states[t - 1], count, ar[own_ar], is_first, ahead)
        is_missing = is_gap(lower[t], upper[t])
        by_term = weights[t]
        for i in range(counts[t]):
            by_term -= by_log_weight[i]
        for i in range(counts[t]):
            start, stop = _piece(lower[t], upper[t], i)
            by_log_total = by_log_weight[i]
            if not is_missing:
                by_log_total += by_term * (math.exp(log_weights[t, i]) if counts[t] > 1 else 1.0)
            for j in range(i, i + 1) if is_missing else range(count):
                found = update(start, stop, ahead[j, r, 0], acf[own_acf, 0] - ahead[j, 0, 0])
                share = 1.0
                if count > 1 and not is_missing:
                    own = log_weights[t - 1, j] + found.log_p
                    share = math.exp(min(own - terms[t] - log_weights[t, i], 0.0))
                by_own, by_start, by_stop = _undo_merge(
                    states[t, i],
                    by_state[i],
                    ahead[j],
                    by_ahead[j],
                    acf[own_acf],
                    by_acf[own_acf],
                    found,
                    share,
                    by_log_total,
                )
                by_earlier[j] += by_own
                # Both ends of a piece move with the end of its half line.
                by_lower[t] += (lower[t] > -INF) * (by_start + (upper[t] == INF) * by_stop)
                by_upper[t] += (upper[t] < INF) * (by_stop + (lower[t] == -INF) * by_start)
        for j in range(PIECES if is_first else count):
            if not is_first:
                _add_to_ar(by_ar[own_ar], ar[own_ar], states[t - 1, j], by_ahead[j])
                _retreat(by_ahead[j], ar[own_ar])
            by_log_weight[j], by_earlier[j] = 0.0 if is_first else by_earlier[j], 0.0
            for row in range(r + 1):
                for k in range(r):
                    by_state[j, row, k] = 0.0 if is_first else by_ahead[j, row, k]
                    by_ahead[j, row, k] = 0.0


@jit
def log_terms(
    weights: Array, lower: Array, upper: Array, first: Array, ar: Array, acf: Array
) -> tuple:
    """Return each cell's log density or probability given the past, and the weighted gradient."""
    n, r = len(lower), acf.shape[1]
    cells, shape = (lower, upper, first, ar, acf), (PIECES, r + 1, r)
    by_ends = np.zeros(n), np.zeros(n), np.zeros(len(first))
    by_cells = (*by_ends, np.zeros(ar.shape), np.zeros(acf.shape))
    states, log_weights = np.zeros((n, *shape)), np.zeros((n, PIECES))
    run = np.zeros(shape), states, log_weights, np.zeros(n, np.int64), np.zeros(n)
    _filter(cells, *run)
    if len(weights):
        space = np.zeros(shape), np.zeros(shape), np.zeros(PIECES), np.zeros(PIECES)
        _undo_filter(weights, cells, by_cells, run, space)
    return (run[-1], *by_cells)


@jit
def _forward(
    cells: tuple, uniforms: Array, z: Array, means: Array, gains: Array, known: Array
) -> None:
    """Draw each cell that is not a gap given the earlier ones, and write what those predicted.

    ``gains`` are the state's covariances with each cell, given the past.
    """
    lower, upper, first, ar, acf = cells
    r = acf.shape[1]
    for t in range(len(lower)):
        _predict(known, 1, ar[repeated(ar, t)], first[repeated(first, t)] > 0, known)
        means[t] = known[0, r, 0]
        for k in range(r):
            gains[t, k] = acf[repeated(acf, t), k] - known[0, k, 0]
        if not is_gap(lower[t], upper[t]):
            z[t] = draw_within(lower[t], upper[t], means[t], gains[t, 0], uniforms[t])
            for k in range(r):
                known[0, r, k] += gains[t, k] * (z[t] - means[t]) / gains[t, 0]
                for j in range(r):
                    known[0, k, j] += gains[t, k] * gains[t, j] / gains[t, 0]


@jit
def _backward(
    cells: tuple, uniforms: Array, z: Array, means: Array, gains: Array, later: Array, pull: Array
) -> None:
    """Draw each interval again given all other cells, and replace ``means`` at gaps likewise.

    ``later`` holds the curvature and then the slope of the later cells' log density in the state.
    """
    lower, upper, first, ar, _ = cells
    r = gains.shape[1]
    later.fill(0.0)
    for t in range(len(lower) - 1, -1, -1):
        smoothed, precision = means[t], 1 / gains[t, 0]
        for k in range(r):
            smoothed += gains[t, k] * later[r, k]
        if is_gap(lower[t], upper[t]):
            means[t] = smoothed
        else:
            slope, curvature = (z[t] - smoothed) * precision, precision
            for k in range(r):
                pull[k] = 0.0
                for j in range(r):
                    pull[k] += later[k, j] * gains[t, j] * precision
                curvature += gains[t, k] * pull[k] * precision
            mean = z[t] - slope / curvature
            move = draw_within(lower[t], upper[t], mean, 1 / curvature, uniforms[t]) - z[t]
            z[t] += move
            for k in range(r):
                later[r, k] -= pull[k] * move
                later[k, 0] -= pull[k]
                later[0, k] -= pull[k]
            later[r, 0] += slope + curvature * move
            later[0, 0] += curvature
        _retreat(later, ar[repeated(ar, t)])
        if first[repeated(first, t)]:
            later.fill(0.0)


@jit
def draw(
    lower: Array, upper: Array, first: Array, ar: Array, acf: Array, uniforms: Array
) -> tuple[Array]:
    """Draw the series given its cells.

    Of ``uniforms`` (cells, 1 + sweeps), the first are for the gaps, and the next for a start that
    draws the intervals in turn. Any others make sweeps of a Gibbs sampler.
    """
    n, r = len(lower), acf.shape[1]
    z, free, low, high, means = np.zeros(n), np.zeros(n), np.empty(n), np.empty(n), np.empty(n)
    gains, known, pull = np.empty((n, r)), np.zeros((1, r + 1, r)), np.empty(r)
    cells, points = (lower, upper, first, ar, acf), (low, high, first, ar, acf)

    _forward(cells, uniforms[:, 1], z, means, gains, known)
    for sweep in range(2, uniforms.shape[1]):
        _backward(cells, uniforms[:, sweep], z, means, gains, known[0], pull)
        _as_points(z, lower, upper, low, high)
        _forward(points, uniforms[:, 0], z, means, gains, known)

    # Moving a free draw by its regression on the known cells makes it a draw given them.
    low.fill(-FAR)
    high.fill(FAR)
    _forward(points, uniforms[:, 0], free, means, gains, known)
    rest = np.empty(n)
    for t in range(n):
        rest[t] = z[t] - free[t]
    _as_points(rest, lower, upper, low, high)
    _forward(points, uniforms[:, 0], rest, means, gains, known)
    _backward(points, uniforms[:, 0], rest, means, gains, known[0], pull)
    for t in range(n):
        if is_gap(lower[t], upper[t]):
            z[t] = free[t] + means[t]
    return (z,)


@jit
def _as_points(z: Array, lower: Array, upper: Array, low: Array, high: Array) -> None:
    """Write the limits of cells that lie at z, apart from the gaps."""
    for t in range(len(z)):
        low[t], high[t] = (-INF, INF) if is_gap(lower[t], upper[t]) else (z[t], z[t])


@jit
def whiten(lower: Array, upper: Array, first: Array, ar: Array, acf: Array) -> tuple[Array]:
    """Standardise each point by its mean and variance given the earlier ones."""
    n, r = len(lower), acf.shape[1]
    z, means, gains = np.zeros(n), np.empty(n), np.empty((n, r))
    _forward((lower, upper, first, ar, acf), z, z, means, gains, np.zeros((1, r + 1, r)))
    for t in range(n):
        z[t] = (z[t] - means[t]) / math.sqrt(gains[t, 0])
    return (z,)
