"""Rows of a vine copula: their density with its gradient, and draws.

The table of pairs is that of `vine_order`, and it is an input, so one kernel serves every vine of
the same families. Rows are given as in `elliptical`. ``thetas`` and ``nus`` (rows, pairs) may have
one row that serves for all.

The pairs are passed one at a time, over a block of rows. ``slots`` (slots, rows, ends) holds the
block's scores, with NaN for a gap. It has two ends if there may be intervals, and otherwise one.
"""

import math
from collections.abc import Sequence

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.normal import INF, place
from pm_copula.distributions.kernels.pair_intervals import (
    log_mass_with_slopes,
    with_intervals,
    without_intervals,
)
from pm_copula.distributions.kernels.pairs import PairKernels
from pm_copula.distributions.kernels.vine_order import COLUMN, FAMILY, IS_READ, IS_TURNED, SLOT

BLOCK_CELLS = 4_000_000  # numbers that a block may hold, so that memory does not grow with the rows
# Each tree can multiply the score of an unlikely row. Past this one, its log density is below -1e11
# whatever follows, and the squares of later scores would overflow.
FARTHEST = 1e6
SETTLED = 1e-7  # a move of Newton's method; the error that is left is about its square


def _by_family(families: Sequence[PairKernels], has_intervals: bool) -> Kernel:
    """Make the function that evaluates a pair of any of some families, by its number among them."""
    evaluate = _no_family
    for family in reversed(families):
        own = with_intervals(*family) if has_intervals else without_intervals(family.at_points)
        evaluate = _either(own, evaluate)
    return evaluate


@jit
def _no_family(family: int, cells: Array, is_needed: tuple[bool, bool], out: Array) -> None:
    pass


def _either(first: Kernel, others: Kernel) -> Kernel:
    @jit
    def either(family: int, cells: Array, is_needed: tuple[bool, bool], out: Array) -> None:
        if family == 0:
            first(cells, is_needed, out)
        else:
            others(family - 1, cells, is_needed, out)

    return either


@jit
def _block_rows(pairs: Array, d: int, ends: int) -> int:
    return max(BLOCK_CELLS // (d + len(pairs) * (3 + 2 * ends) ** 2), 1)


@jit
def _new_slots(lower: Array, upper: Array, pairs: Array, ends: int) -> Array:
    n, d = lower.shape
    slots = np.full((d + 2 * len(pairs), n, ends), np.nan)
    for row in range(n):
        for j in range(d):
            if lower[row, j] > -INF or upper[row, j] < INF:
                slots[j, row, 0], slots[j, row, -1] = lower[row, j], upper[row, j]
    return slots


@jit
def _part(params: Array, start: int, stop: int) -> Array:
    return params[start:stop] if len(params) > 1 else params


@jit
def _sign(pairs: Array, p: int, side: int, theta: float) -> float:
    """Return -1 for a cell that is turned over, by a rotation or by a negative parameter."""
    return -1.0 if (pairs[p, IS_TURNED + side] > 0) != (side == 0 and theta < 0) else 1.0


@jit
def _position(side: int, end: int, ends: int, sign: float) -> int:
    """Return where one end of a cell comes among a pair's scores, once that is turned over."""
    return side + 2 * (end if sign > 0 else ends - 1 - end)


@jit
def _known(slots: Array, first: int, second: int, rows: Array) -> Array:
    """Return those of some rows in which neither of two slots is a gap."""
    kept, count = np.empty_like(rows), 0
    for row in rows:
        if not (math.isnan(slots[first, row, 0]) or math.isnan(slots[second, row, 0])):
            kept[count] = row
            count += 1
    return kept[:count]


@jit
def _cells(pairs: Array, p: int, slots: Array, thetas: Array, nus: Array, rows: Array) -> Array:
    """Return a pair's arguments in some rows, as its family takes them."""
    ends = slots.shape[2]
    cells = np.empty((len(rows), 2 + 2 * ends))
    for i in range(len(rows)):
        theta = thetas[min(rows[i], len(thetas) - 1), p]
        cells[i, 0], cells[i, 1] = abs(theta), nus[min(rows[i], len(nus) - 1), p]
        for side in range(2):
            sign = _sign(pairs, p, side, theta)
            for end in range(ends):
                z = slots[pairs[p, SLOT + side], rows[i], end]
                cells[i, 2 + _position(side, end, ends, sign)] = sign * z
    return cells


@jit
def _write(pairs: Array, p: int, slots: Array, thetas: Array, rows: Array, found: Array) -> None:
    """Put a pair's conditional scores in its slots."""
    ends, first = slots.shape[2], len(slots) - 2 * (len(pairs) - p)
    for i in range(len(rows)):
        for side in range(2):
            sign = _sign(pairs, p, side, thetas[min(rows[i], len(thetas) - 1), p])
            for end in range(ends):
                part = 1 + _position(side, end, ends, sign)
                if FARTHEST < abs(found[i, part, 0]) < INF:
                    z = math.copysign(FARTHEST, found[i, part, 0])
                    found[i, part].fill(0.0)
                    found[i, part, 0] = z
                slots[first + side, rows[i], end] = sign * found[i, part, 0]


@jit
def _pull_back(
    pairs: Array,
    p: int,
    thetas: Array,
    rows: Array,
    found: Array,
    weights: Array,
    by_slots: Array,
    by_thetas: Array,
    by_nus: Array,
    total: Array,
) -> None:
    """Pass the derivatives in the slots that a pair writes to those that it reads."""
    ends, first = by_slots.shape[2], len(by_slots) - 2 * (len(pairs) - p)
    for i in range(len(rows)):
        row = rows[i]
        if weights[row] == 0:
            continue
        theta = thetas[min(row, len(thetas) - 1), p]
        for k in range(1, len(total)):
            total[k] = weights[row] * found[i, 0, k]
        for side in range(2):
            sign = _sign(pairs, p, side, theta)
            for end in range(ends):
                by_score = sign * by_slots[first + side, row, end]
                for k in range(1, len(total) if by_score else 0):
                    total[k] += by_score * found[i, 1 + _position(side, end, ends, sign), k]
        by_thetas[min(row, len(thetas) - 1), p] += -total[1] if theta < 0 else total[1]
        by_nus[min(row, len(by_nus) - 1), p] += total[2]
        for side in range(2):
            sign = _sign(pairs, p, side, theta)
            for end in range(ends):
                by_score = sign * total[3 + _position(side, end, ends, sign)]
                by_slots[pairs[p, SLOT + side], row, end] += by_score


def _stepper(evaluate: Kernel) -> Kernel:
    @jit
    def step(
        pairs: Array, p: int, slots: Array, thetas: Array, nus: Array, rows: Array, found: Array
    ) -> Array:
        """Evaluate a pair in those of some rows that have both its cells, and return them."""
        rows = _known(slots, pairs[p, SLOT], pairs[p, SLOT + 1], rows)
        is_needed = pairs[p, IS_READ] > 0, pairs[p, IS_READ + 1] > 0
        cells = _cells(pairs, p, slots, thetas, nus, rows)
        evaluate(pairs[p, FAMILY], cells, is_needed, found[: len(rows)])
        _write(pairs, p, slots, thetas, rows, found)
        return rows

    return step


def log_joint(families: Sequence[PairKernels], has_intervals: bool) -> Kernel:
    """Make the kernel: the log density at the points, plus the intervals' log probability."""
    step, ends = _stepper(_by_family(families, has_intervals)), 1 + has_intervals

    @jit
    def rows(
        weights: Array,
        lower: Array,
        upper: Array,
        thetas: Array,
        nus: Array,
        table: Array,
    ) -> tuple:
        (n, d), pairs = lower.shape, table[0].astype(np.int64)
        value, total = np.zeros(n), np.empty(3 + 2 * ends)
        by_lower, by_upper = np.zeros((len(weights), d)), np.zeros((len(weights), d))
        by_thetas, by_nus = np.zeros(thetas.shape), np.zeros(nus.shape)
        size = max(min(_block_rows(pairs, d, ends), n), 1)
        found = np.empty((len(pairs), size, 1 + 2 * ends, 3 + 2 * ends))

        for start in range(0, n, size):
            stop = min(start + size, n)
            slots = _new_slots(lower[start:stop], upper[start:stop], pairs, ends)
            theta, nu = _part(thetas, start, stop), _part(nus, start, stop)
            block = np.arange(stop - start)
            for p in range(len(pairs)):
                known = step(pairs, p, slots, theta, nu, block, found[p])
                for i in range(len(known)):
                    value[start + known[i]] += found[p, i, 0, 0]

            by_slots = np.zeros(slots.shape if len(weights) else (0, 0, 0))
            by_theta, by_nu = _part(by_thetas, start, stop), _part(by_nus, start, stop)
            own = weights[start:stop]
            for p in range(len(pairs) - 1 if len(weights) else -1, -1, -1):
                known = _known(slots, pairs[p, SLOT], pairs[p, SLOT + 1], block)
                _pull_back(pairs, p, theta, known, found[p], own, by_slots, by_theta, by_nu, total)
            _add_columns(slots, own, by_slots, value[start:], by_lower[start:], by_upper[start:])
        return value, by_lower, by_upper, by_thetas, by_nus, np.zeros(table.shape)

    return rows


@jit
def _add_columns(
    slots: Array, weights: Array, by_slots: Array, value: Array, by_lower: Array, by_upper: Array
) -> None:
    """Add the log probability of each column's own interval, and write the columns' derivatives."""
    for row in range(slots.shape[1]):
        for j in range(by_lower.shape[1]):
            interval = slots[j, row, 0], slots[j, row, -1]
            if interval[0] < interval[1]:
                log_p, by_start, by_stop = log_mass_with_slopes(interval)
                value[row] += log_p
                if len(weights) and weights[row]:
                    by_lower[row, j] = by_slots[j, row, 0] + weights[row] * by_start
                    by_upper[row, j] = by_slots[j, row, 1] + weights[row] * by_stop
            elif len(weights):
                by_lower[row, j] = by_upper[row, j] = by_slots[j, row].sum() / 2


def _inverse(evaluate: Kernel) -> Kernel:
    @jit
    def invert(family: int, cells: Array, side: int, targets: Array) -> Array:
        """Return the scores of one side whose conditional scores are the targets.

        Between scores a conditional cdf is nearly a straight line, which suits Newton's method.
        """
        n, ends = len(cells), cells.shape[1] // 2 - 1
        z, low, high = targets.copy(), np.full(n, -INF), np.full(n, INF)
        found, trial = np.empty((n, 1 + 2 * ends, 3 + 2 * ends)), np.empty_like(cells)
        active, count = np.arange(n), n
        for _ in range(100):
            for i in range(count):
                for k in range(cells.shape[1]):
                    trial[i, k] = z[active[i]] if k >= 2 and k % 2 == side else cells[active[i], k]
            evaluate(family, trial[:count], (side == 0, side == 1), found[:count])
            left = 0
            for i in range(count):
                row = active[i]
                miss = targets[row] - found[i, 1 + side, 0]
                move = miss / found[i, 1 + side, 3 + side]
                if miss > 0:
                    low[row] = z[row]
                else:
                    high[row] = z[row]
                if abs(move) < SETTLED or math.isnan(miss):
                    z[row] += move
                    continue
                reach = 2 + abs(z[row])
                moved = z[row] + (move if abs(move) < reach else math.copysign(reach, miss))
                # A move that is long beside the bracket would circle around a bend.
                is_sound = 0 < (moved - z[row]) * np.sign(miss) < (high[row] - low[row]) / 2
                z[row] = moved if is_sound else (low[row] + high[row]) / 2
                if high[row] - low[row] > SETTLED**2:
                    active[left] = row
                    left += 1
            count = left
            if count == 0:
                break
        return z

    return invert


def draw_given(families: Sequence[PairKernels], has_intervals: bool) -> Kernel:
    """Make the kernel that draws each row's cells in its order, and returns NaN for the others.

    Only those that are pending are drawn. A row stops after a column that ``stops``: later pairs
    must see that cell's whole point mass, which only its marginal knows.
    """
    evaluate, ends = _by_family(families, has_intervals), 1 + has_intervals
    step, invert = _stepper(evaluate), _inverse(evaluate)

    @jit
    def fill(
        pairs: Array, j: int, slots: Array, thetas: Array, nus: Array, rows: Array, uniforms: Array
    ) -> None:
        """Draw a leaf: place its score given all the known cells, and undo its pairs in turn."""
        first, z = len(slots) - 2 * len(pairs), np.empty(slots.shape[1])
        for row in rows:
            last = j
            for p in range(len(pairs)):
                for side in range(2):
                    slot = first + 2 * p + side
                    if pairs[p, COLUMN + side] == j and not math.isnan(slots[slot, row, 0]):
                        last = slot
            interval = slots[last, row, 0], slots[last, row, -1]
            z[row] = place((-INF, INF) if math.isnan(interval[0]) else interval, uniforms[row, j])

        for p in range(len(pairs) - 1, -1, -1):
            for side in range(2):
                if pairs[p, COLUMN + side] != j:
                    continue
                other = pairs[p, SLOT + 1 - side]
                known = _known(slots, other, other, rows)
                signs, targets = np.empty(len(known)), np.empty(len(known))
                for i in range(len(known)):
                    signs[i] = _sign(pairs, p, side, thetas[min(known[i], len(thetas) - 1), p])
                    targets[i] = signs[i] * z[known[i]]
                cells = _cells(pairs, p, slots, thetas, nus, known)
                solved = invert(pairs[p, FAMILY], cells, side, targets)
                for i in range(len(known)):
                    z[known[i]] = signs[i] * solved[i]

        for row in rows:
            slots[j, row].fill(z[row])
        found = np.empty((len(rows), 1 + 2 * ends, 3 + 2 * ends))
        for p in range(len(pairs)):
            if pairs[p, COLUMN] == j or pairs[p, COLUMN + 1] == j:
                step(pairs, p, slots, thetas, nus, rows, found)

    @jit
    def rows(
        lower: Array,
        upper: Array,
        is_pending: Array,
        thetas: Array,
        nus: Array,
        table: Array,
        orders: Array,
        stops: Array,
        uniforms: Array,
    ) -> tuple[Array]:
        (n, d), pairs = lower.shape, table[0].astype(np.int64)
        out, size = np.full((n, d), np.nan), _block_rows(pairs, d, ends)
        for start in range(0, n, size):
            stop = min(start + size, n)
            slots = _new_slots(lower[start:stop], upper[start:stop], pairs, ends)
            theta, nu = _part(thetas, start, stop), _part(nus, start, stop)
            block = np.arange(stop - start)
            found = np.empty((len(block), 1 + 2 * ends, 3 + 2 * ends))
            for p in range(len(pairs)):
                step(pairs, p, slots, theta, nu, block, found)

            has_stopped, chosen = np.zeros(len(block), np.bool_), np.empty_like(block)
            for rank in range(d):
                for j in range(d):
                    count = 0
                    for row in block:
                        is_next = orders[start + row, rank] == j and not has_stopped[row]
                        if is_next and is_pending[start + row, j]:
                            chosen[count], has_stopped[row] = row, stops[0, j] > 0
                            count += 1
                    if count:
                        fill(pairs, j, slots, theta, nu, chosen[:count], uniforms[start:stop])
                    for row in chosen[:count]:
                        out[start + row, j] = slots[j, row, 0]
        return (out,)

    return rows
