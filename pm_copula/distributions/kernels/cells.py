"""Loops that apply a function of three numbers to each cell of a table.

They take three matrices that broadcast together, and return four: the values, and the derivatives
in each argument.
"""

import math

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import Kernel, jit

# A column's cells share their shapes, so its function is one smooth curve. Chebyshev polynomials
# follow it in panels that are each one standard deviation of the cells wide.
NODES = 16
PANELS = 12
FEWEST_CELLS = 2 * NODES  # in a panel, for its polynomial to pay
TOLERANCE = 1e-12  # on a polynomial's last coefficients; a panel that misses it is not used
ORDINARY = 1e3  # cells beyond it do not count towards the panels' width

_ANGLES = np.pi * (np.arange(NODES) + 0.5) / NODES
_POSITIONS = np.cos(_ANGLES)
_TO_COEFFICIENTS = 2 / NODES * np.cos(np.outer(np.arange(NODES), _ANGLES))
_TO_COEFFICIENTS[0] /= 2


@jit
def _at(matrix: Array, i: int, j: int) -> float:
    return matrix[min(i, matrix.shape[0] - 1), min(j, matrix.shape[1] - 1)]


@jit
def _length(x: int, a: int, b: int) -> int:
    return x if x != 1 else a if a != 1 else b


def each_cell(function: Kernel) -> Kernel:
    """Make the loop that calls a function for every cell."""
    return _loop(function, _no_table)


def tabulated(function: Kernel) -> Kernel:
    """Make the loop for a costly function that is smooth in its first argument."""

    @jit
    def fill(x: Array, j: int, a: float, b: float, out: Array, is_done: Array) -> None:
        start, width = _span(x, j)
        counts = np.zeros(PANELS)
        for i in range(len(x)):
            position = (_at(x, i, j) - start) / width
            if 0 <= position < PANELS:
                counts[int(position)] += 1

        coefficients = np.zeros((PANELS, NODES, 4))
        for panel in range(PANELS):
            if counts[panel] < FEWEST_CELLS:
                continue
            for node in range(NODES):
                found = function(start + width * (panel + (_POSITIONS[node] + 1) / 2), a, b)
                for order in range(NODES):
                    for part in range(4):
                        weight = _TO_COEFFICIENTS[order, node]
                        coefficients[panel, order, part] += weight * found[part]
            error = abs(coefficients[panel, -1, 0]) + abs(coefficients[panel, -2, 0])
            if not error < TOLERANCE * (1 + abs(coefficients[panel, 0, 0])):
                counts[panel] = 0

        for i in range(len(x)):
            position = (_at(x, i, j) - start) / width
            if 0 <= position < PANELS and counts[int(position)] >= FEWEST_CELLS:
                _interpolate(coefficients, position, out, i, j)
                is_done[i] = True

    return _loop(function, fill)


def _loop(function: Kernel, fill: Kernel) -> Kernel:
    @jit
    def loop(x: Array, a: Array, b: Array) -> tuple[Array, Array, Array, Array]:
        rows = _length(x.shape[0], a.shape[0], b.shape[0])
        columns = _length(x.shape[1], a.shape[1], b.shape[1])
        out = np.empty((4, rows, columns))
        is_done = np.zeros(rows)  # cleared as it is read, because columns may be many and short
        for j in range(columns):
            if len(x) > NODES * PANELS and _is_constant(a, j) and _is_constant(b, j):
                fill(x, j, _at(a, 0, j), _at(b, 0, j), out, is_done)
            for i in range(rows):
                if not is_done[i]:
                    found = function(_at(x, i, j), _at(a, i, j), _at(b, i, j))
                    for part in range(4):
                        out[part, i, j] = found[part]
                is_done[i] = False
        return out[0], out[1], out[2], out[3]

    return loop


@jit
def _no_table(x: Array, j: int, a: float, b: float, out: Array, is_done: Array) -> None:
    pass


@jit
def _is_constant(matrix: Array, j: int) -> bool:
    i = 1
    while i < len(matrix) and _at(matrix, i, j) == _at(matrix, 0, j):
        i += 1
    return i == len(matrix)


@jit
def _span(x: Array, j: int) -> tuple[float, float]:
    """Return where a column's first panel starts, and the panels' width."""
    count, total, squares = 0.0, 0.0, 0.0
    for i in range(len(x)):
        cell = _at(x, i, j)
        if abs(cell) < ORDINARY:
            count += 1
            total += cell
            squares += cell * cell
    mean = total / count
    width = math.sqrt(squares / count - mean * mean)
    return mean - width * PANELS / 2, width


@jit
def _interpolate(coefficients: Array, position: float, out: Array, i: int, j: int) -> None:
    panel = int(position)
    t = 2 * (position - panel) - 1
    value, by_x, by_a, by_b = 0.0, 0.0, 0.0, 0.0
    polynomial, previous = 1.0, t
    for order in range(NODES):
        value += polynomial * coefficients[panel, order, 0]
        by_x += polynomial * coefficients[panel, order, 1]
        by_a += polynomial * coefficients[panel, order, 2]
        by_b += polynomial * coefficients[panel, order, 3]
        polynomial, previous = 2 * t * polynomial - previous, polynomial
    out[0, i, j] = value
    out[1, i, j] = by_x
    out[2, i, j] = by_a
    out[3, i, j] = by_b
