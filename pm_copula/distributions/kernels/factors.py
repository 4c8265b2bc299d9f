"""Normals that share a few factors, seen through points, intervals and gaps.

A cell is ``loadings @ f`` plus noise of the variance ``unique``. Each group of cells has its own
independent factors f, of the variance ``shared``. That may be negative, as long as the cells'
covariance is positive definite.

What a cell says of its ``y = loadings @ f`` is kept as a site ``exp(shift * y - weight * y² / 2)``.
That is exact for a point. For an interval it is refitted by expectation propagation, or, if there
is one factor, the likelihood is integrated over it. What the sites say of the factors is an array
(k + 1, k): their covariance and then their mean, both over ``shared``.

``lower`` and ``upper`` have an entry for each cell. The rows of the other arrays repeat to cover
them: ``first`` flags the cells that start a group. A name ``by_x`` holds a derivative in x.

References
----------
Minka (2001), "Expectation propagation for approximate Bayesian inference", UAI 17.
Trefethen and Weideman (2014), "The exponentially convergent trapezoidal rule", SIAM Review 56.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import inlined, jit
from pm_copula.distributions.kernels.normal import LOG_ROOT_2PI
from pm_copula.distributions.kernels.truncated import (
    EMPTY_SUM,
    LEAST_TABLED_MASS,
    Update,
    add_term,
    between,
    draw_within,
    is_gap,
    log_of_sum,
    repeated,
    tabled_between,
    undo_update,
    update,
)

SETTLED = 1e-6  # the move of a mean or variance, relative to the cell's, at which the sweeps stop
MOST_SWEEPS = 100
WEAKEST = 0.01  # precision that a group adds to its factor's; below it the sites have 8 digits
STEP = 1.1  # in the least standard deviation that the factor can have; the rule then errs by 2e-7
NEGLIGIBLE = 15.0  # the fall of the log integrand at which the rule stops
MOST_NODES = 10_000  # on either side
SMALLEST_PRODUCT = 1e-250

# The columns of a group's own array, which has a row for each cell that is not a gap.
CELL, LOWER, UPPER, UNIQUE, SHIFT, WEIGHT, LOADINGS = range(7)
# The rows of the quadrature's table, which has a column for each. Its limits and loading, the
# pull, are multiplied by the scale: one over the noise's standard deviation.
SCALE, START, STOP, PULL, MASS, LEFT, RIGHT, MEAN_LEFT, MEAN_RIGHT, MEAN_PULL = range(10)


@jit
def _end_of_group(first: Array, start: int, n: int) -> int:
    stop = start + 1
    while stop < n and not first[repeated(first, stop)]:
        stop += 1
    return stop


@jit
def _space(first: Array, n: int, k: int) -> tuple[Array, Array, Array]:
    """Allocate the largest group's own array, what is known of the factors, and a vector."""
    start, largest = 0, 0
    while start < n:
        stop = _end_of_group(first, start, n)
        start, largest = stop, max(largest, stop - start)
    return np.empty((largest, LOADINGS + k)), np.empty((k + 1, k)), np.empty(k)


@jit
def _gather(cells: tuple, start: int, stop: int, space: tuple, gaps: bool, count: int) -> int:
    """Append a group's gaps or its other cells to its own array, and return how many it has."""
    lower, upper, _, loadings, unique, _ = cells
    group, known, _ = space
    row, other = repeated(loadings, start), repeated(unique, start)
    for t in range(start, stop):
        if is_gap(lower[t], upper[t]) == gaps:
            group[count, CELL], group[count, UNIQUE] = t, unique[other]
            group[count, LOWER], group[count, UPPER] = lower[t], upper[t]
            group[count, SHIFT] = group[count, WEIGHT] = 0.0
            for k in range(loadings.shape[1]):
                group[count, LOADINGS + k] = loadings[row, k]
            count += 1
        row = row + 1 if row + 1 < len(loadings) else 0
        other = other + 1 if other + 1 < len(unique) else 0
    if not gaps:
        known.fill(0.0)
        for k in range(known.shape[1]):
            known[k, k] = 1.0
    return count


@inlined
def _project(space: tuple, i: int) -> tuple[float, float]:
    """Return the mean and variance of a cell's y, and write its covariance with the factors.

    All three are over ``shared``.
    """
    group, known, pull = space
    mean, variance = 0.0, 0.0
    for k in range(len(pull)):
        total = 0.0
        for j in range(len(pull)):
            total += known[k, j] * group[i, LOADINGS + j]
        pull[k] = total
        variance += group[i, LOADINGS + k] * total
        mean += group[i, LOADINGS + k] * known[len(pull), k]
    return mean, variance


@inlined
def _cavity(group: Array, i: int, mean: float, variance: float) -> tuple[float, float]:
    """Return the mean and variance of a cell's y without its own site."""
    growth = 1 / (1 - group[i, WEIGHT] * variance)
    return (mean - variance * group[i, SHIFT]) * growth, variance * growth


@jit
def _log_normaliser(shift: float, weight: float, mean: float, variance: float) -> float:
    """Return the log of a site's mean under a normal."""
    spread = 1 + weight * variance
    exponent = (shift * (2 * mean + shift * variance) - weight * mean * mean) / spread
    return (exponent - math.log(spread)) / 2


@inlined
def _refit(space: tuple, i: int, shared: float, mean: float, variance: float, site: tuple) -> float:
    """Replace a cell's site after `_project`, and return how far that moves its y."""
    group, known, pull = space
    shift, weight = site[0] - group[i, SHIFT], site[1] - group[i, WEIGHT]
    group[i, SHIFT], group[i, WEIGHT] = site
    narrowing = 1 / (1 + weight * variance)
    slope, curvature = (shift - weight * mean) * narrowing, weight * narrowing
    for k in range(len(pull)):
        known[len(pull), k] += pull[k] * slope
        for j in range(len(pull)):
            known[k, j] -= shared * curvature * pull[k] * pull[j]
    return slope * slope * abs(variance) + (curvature * variance) ** 2


@inlined
def _confront(space: tuple, i: int, shared: float) -> tuple[Update, float, float, float, float]:
    """Compare a cell with its cavity; add the moments of its y with and without its site."""
    group = space[0]
    mean, variance = _project(space, i)
    mean, variance = shared * mean, shared * variance
    centre, spread = _cavity(group, i, mean, variance)
    found = update(group[i, LOWER], group[i, UPPER], centre, spread + group[i, UNIQUE])
    return found, mean, variance, centre, spread


@jit
def _propagate(space: tuple, count: int, shared: float, sweeps: int) -> None:
    """Fit the sites until they settle."""
    group = space[0]
    for sweep in range(sweeps):
        largest_move = 0.0
        for i in range(count):
            is_point = group[i, LOWER] == group[i, UPPER]
            if sweep and is_point:
                continue
            found, mean, variance, centre, spread = _confront(space, i, shared)
            growth = 1 / (1 - found.curvature * spread)
            site = (found.slope + found.curvature * centre) * growth, found.curvature * growth
            largest_move = max(largest_move, _refit(space, i, shared, mean, variance, site))
        if not largest_move > SETTLED**2:
            break


@jit
def _from_sites(space: tuple, count: int, shared: float, weight: float, by_cells: tuple) -> tuple:
    """Return a group's log likelihood and its slope in ``shared``, and add its other derivatives.

    The sites have settled, so they need no derivatives of their own.
    """
    group, known, pull = space
    by_lower, by_upper, _, by_loadings, by_unique, _ = by_cells
    log_p, by_shared = 0.0, 0.0
    for i in range(count):
        found, _, _, centre, spread = _confront(space, i, shared)
        log_p += found.log_p - _log_normaliser(group[i, SHIFT], group[i, WEIGHT], centre, spread)
        if weight:
            t = int(group[i, CELL])
            by_lower[t], by_upper[t], by_variance = undo_update(found, weight, 0.0, 0.0)
            by_unique[repeated(by_unique, t)] += by_variance
            for k in range(len(pull)):
                half = weight * (found.slope * known[len(pull), k] - group[i, WEIGHT] * pull[k])
                by_loadings[repeated(by_loadings, t), k] += shared * half
                by_shared += group[i, LOADINGS + k] * half / 2
    # The sites' own integral, one at a time.
    known.fill(0.0)
    for k in range(len(pull)):
        known[k, k] = 1.0
    for i in range(count):
        site = group[i, SHIFT], group[i, WEIGHT]
        group[i, SHIFT] = group[i, WEIGHT] = 0.0
        mean, variance = _project(space, i)
        log_p += _log_normaliser(site[0], site[1], shared * mean, shared * variance)
        _refit(space, i, shared, shared * mean, shared * variance, site)
    return log_p, by_shared


@inlined
def _log_given(table: Array, count: int, f: float) -> float:
    """Return a group's log likelihood given its one factor, and write the slopes in its limits."""
    for i in range(count):  # this loop is vectorised
        mean = table[PULL, i] * f
        found = tabled_between(table[START, i] - mean, table[STOP, i] - mean)
        table[MASS, i], table[LEFT, i], table[RIGHT, i] = found
    product, log_p = 1.0, 0.0
    for i in range(count):
        p = table[MASS, i]
        if not p > LEAST_TABLED_MASS:
            a, b = table[START, i] - table[PULL, i] * f, table[STOP, i] - table[PULL, i] * f
            exact = (table[SCALE, i], -a * a / 2, a / 2, -a / 2)
            is_point = table[START, i] == table[STOP, i]
            p, log_rest, table[LEFT, i], table[RIGHT, i] = exact if is_point else between(a, b)
            log_p += log_rest
        product *= p
        if not SMALLEST_PRODUCT < product < 1 / SMALLEST_PRODUCT:
            product, log_p = 1.0, log_p + math.log(product)
    return log_p + math.log(product)


@jit
def _by_quadrature(
    space: tuple, table: Array, count: int, shared: float, weight: float, by_cells: tuple
) -> tuple:
    """Do as `_from_sites` does for one factor, by the trapezoidal rule from near its mode."""
    group, known, _ = space
    precision = 1 / shared
    for i in range(count):
        table[SCALE, i] = scale = 1 / math.sqrt(group[i, UNIQUE])
        table[START, i], table[STOP, i] = group[i, LOWER] * scale, group[i, UPPER] * scale
        table[PULL, i] = group[i, LOADINGS] * scale
        table[MEAN_LEFT, i] = table[MEAN_RIGHT, i] = table[MEAN_PULL, i] = 0.0
        precision += table[PULL, i] ** 2
    centre, step = shared * known[1, 0], STEP / math.sqrt(precision)

    total, at_centre = EMPTY_SUM, 0.0
    for direction in (1, -1):
        last = at_centre
        for node in range(direction < 0, MOST_NODES):
            f = centre + direction * node * step
            term = _log_given(table, count, f) - f * f / (2 * shared)
            total, share = add_term(total, term)
            # Each derivative is a running mean, weighted as the terms are.
            for i in range(count if weight else 0):
                left, right = table[LEFT, i], table[RIGHT, i]
                table[MEAN_LEFT, i] += share * (left - table[MEAN_LEFT, i])
                table[MEAN_RIGHT, i] += share * (right - table[MEAN_RIGHT, i])
                table[MEAN_PULL, i] += share * (f * (left - right) - table[MEAN_PULL, i])
            if not node:
                at_centre = term
            # The log integrand is concave, so the next node is at least as far down again.
            elif not 2 * term - last > total[0] - NEGLIGIBLE:
                break
            last = term

    by_lower, by_upper, _, by_loadings, by_unique, _ = by_cells
    by_shared = 0.0
    for i in range(count if weight else 0):
        t, scale = int(group[i, CELL]), weight * table[SCALE, i]
        by_lower[t], by_upper[t] = -scale * table[MEAN_LEFT, i], scale * table[MEAN_RIGHT, i]
        by_loading = scale * table[MEAN_PULL, i]
        by_loadings[repeated(by_loadings, t), 0] += by_loading
        by_shared += by_loading * group[i, LOADINGS] / (2 * shared)
        # Scaling a cell's limits, loading and noise alike changes only the density of a point.
        by_scale = by_loading * group[i, LOADINGS] + weight * (group[i, LOWER] == group[i, UPPER])
        by_scale += 0.0 if math.isinf(group[i, LOWER]) else by_lower[t] * group[i, LOWER]
        by_scale += 0.0 if math.isinf(group[i, UPPER]) else by_upper[t] * group[i, UPPER]
        by_unique[repeated(by_unique, t)] -= by_scale / (2 * group[i, UNIQUE])
    return log_of_sum(total) + math.log(step / math.sqrt(shared)) - LOG_ROOT_2PI, by_shared


@jit
def _each_group(
    weights: Array, cells: tuple, by_cells: tuple, space: tuple, table: Array, terms: Array
) -> None:
    first, shared, by_shared = cells[2], cells[5], by_cells[5]
    group, start = space[0], 0
    while start < len(terms):
        stop = _end_of_group(first, start, len(terms))
        count = _gather(cells, start, stop, space, False, 0)
        variance, weight = shared[repeated(shared, start)], weights[start] if len(weights) else 0.0
        intervals, strength = 0, 0.0
        for i in range(count):
            intervals += group[i, LOWER] != group[i, UPPER]
            strength += variance * group[i, LOADINGS] ** 2 / group[i, UNIQUE]
        is_integrated = intervals > 1 and len(space[2]) == 1 and strength > WEAKEST
        _propagate(space, count, variance, 1 if is_integrated else MOST_SWEEPS)
        if is_integrated:
            terms[start], slope = _by_quadrature(space, table, count, variance, weight, by_cells)
        else:
            terms[start], slope = _from_sites(space, count, variance, weight, by_cells)
        by_shared[repeated(shared, start)] += slope
        start = stop


@jit
def log_terms(
    weights: Array,
    lower: Array,
    upper: Array,
    first: Array,
    loadings: Array,
    unique: Array,
    shared: Array,
) -> tuple:
    """Return each group's log likelihood, in its first cell, and the weighted gradient."""
    n = len(lower)
    space, terms = _space(first, n, loadings.shape[1]), np.zeros(n)
    by_ends = np.zeros(n), np.zeros(n), np.zeros(len(first))
    by_cells = (*by_ends, np.zeros(loadings.shape), np.zeros(len(unique)), np.zeros(len(shared)))
    cells = lower, upper, first, loadings, unique, shared
    _each_group(weights, cells, by_cells, space, np.empty((MEAN_PULL + 1, len(space[0]))), terms)
    return (terms, *by_cells)


@jit
def _place(space: tuple, i: int, shared: float, u: float) -> tuple[float, float]:
    """Draw a cell given the others' sites, and make it a point. Return it, also standardised."""
    group = space[0]
    mean, variance = _project(space, i)
    centre, spread = _cavity(group, i, shared * mean, shared * variance)
    spread += group[i, UNIQUE]
    z = draw_within(group[i, LOWER], group[i, UPPER], centre, spread, u)
    site = z / group[i, UNIQUE], 1 / group[i, UNIQUE]
    _refit(space, i, shared, shared * mean, shared * variance, site)
    return z, (z - centre) / math.sqrt(spread)


@jit
def draw(
    lower: Array,
    upper: Array,
    first: Array,
    loadings: Array,
    unique: Array,
    shared: Array,
    uniforms: Array,
) -> tuple[Array]:
    """Draw the cells given their limits.

    Of ``uniforms`` (cells, 1 + sweeps), the first are for the gaps. The others make sweeps of a
    Gibbs sampler, in the first of which the intervals still to come act through their sites.
    """
    n, start = len(lower), 0
    space, z = _space(first, n, loadings.shape[1]), np.empty(n)
    cells = lower, upper, first, loadings, unique, shared
    while start < n:
        stop, variance = _end_of_group(first, start, n), shared[repeated(shared, start)]
        count = _gather(cells, start, stop, space, False, 0)
        _propagate(space, count, variance, MOST_SWEEPS)
        for sweep in range(1, uniforms.shape[1]):
            for i in range(count):
                t = int(space[0][i, CELL])
                z[t], _ = _place(space, i, variance, uniforms[t, sweep])
        for i in range(count, _gather(cells, start, stop, space, True, count)):
            t = int(space[0][i, CELL])
            z[t], _ = _place(space, i, variance, uniforms[t, 0])
        start = stop
    return (z,)


@jit
def whiten(
    lower: Array, upper: Array, first: Array, loadings: Array, unique: Array, shared: Array
) -> tuple[Array]:
    """Standardise each point by its mean and variance given the earlier ones."""
    n, start = len(lower), 0
    space, white = _space(first, n, loadings.shape[1]), np.zeros(n)
    cells = lower, upper, first, loadings, unique, shared
    while start < n:
        stop = _end_of_group(first, start, n)
        for i in range(_gather(cells, start, stop, space, False, 0)):
            _, white[int(space[0][i, CELL])] = _place(
                space, i, shared[repeated(shared, start)], 0.5
            )
        start = stop
    return (white,)
