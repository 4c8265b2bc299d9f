"""Array helpers that NumPy offers for one row only."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Index = NDArray[np.intp]
Mask = NDArray[np.bool_]

# 8 MB an array, so that a step's temporaries stay small beside any table that needs blocks.
BLOCK_CELLS = 1_000_000
# For work whose count of cells already includes its temporaries.
WIDE_BLOCK_CELLS = 4 * BLOCK_CELLS


def blocks(rows: int, cells_per_row: int, cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Cut ``rows`` into slices of about ``cells`` cells, to bound temporary memory."""
    size = max(1, cells // max(1, cells_per_row))
    for start in range(0, max(rows, 1), size):
        yield slice(start, min(start + size, rows))


def members(group: Index) -> list[Index]:
    """Return the positions of each group that has any, in the order of the groups."""
    order = np.argsort(group, kind="stable")
    ordered = group[order]
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(group)]
    return [order[start:stop] for start, stop in pairwise(edges) if start < stop]


def locate(table: Array, row: Index, x: Array, stop: int | None = None) -> Index:
    """Find the last entry of ``table[row, :stop]`` that is at most ``x``, or else the first.

    The rows of ``table`` are sorted, and the result indexes ``table.ravel()``.
    """
    size = table.shape[1] if stop is None else stop
    if len(table) == 1:
        return np.searchsorted(table[0, 1:size], x, side="right")
    flat = table.ravel()
    position = np.broadcast_to(row * table.shape[1], np.shape(x)).copy()
    # A binary search of all rows at once.
    while size > 1:
        half = size // 2
        position += half * (flat[half:].take(position) <= x)
        size -= half
    return position


def interpolate_rows(x: Array, known_x: Array, known_y: Array) -> Array:
    """Apply ``np.interp`` to each row."""
    known_x = np.ascontiguousarray(known_x)
    known_y = np.ascontiguousarray(known_y)
    x = np.broadcast_to(x, (len(known_x), np.shape(x)[-1]))
    if known_x.shape[1] == 1:
        return np.broadcast_to(known_y, x.shape).copy()
    left = locate(known_x, np.arange(len(x))[:, None], x, known_x.shape[1] - 1)
    x0 = known_x.take(left)
    y0 = known_y.take(left)
    share = divide(x - x0, known_x.take(left + 1) - x0)
    return y0 + share.clip(0, 1) * (known_y.take(left + 1) - y0)


def divide(numerator: Array | float, denominator: Array | float, otherwise: float = 0.0) -> Array:
    """Divide, giving ``otherwise`` where the denominator is zero."""
    out = np.full(np.broadcast(numerator, denominator).shape, otherwise)
    return np.divide(numerator, denominator, out=out, where=np.not_equal(denominator, 0))


def log(x: Array) -> Array:
    """Take the logarithm, giving -inf at zero without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(x)


def draw_index(probability: Array, uniform: Array) -> Index:
    """Turn ``uniform[i, :]`` into positions drawn with the weights ``probability[i, :]``."""
    cumulative = np.cumsum(probability, axis=1)
    starts = np.pad(cumulative[:, :-1] / cumulative[:, -1:], ((0, 0), (1, 0)))
    row = np.arange(len(starts))[:, None]
    return locate(starts, row, uniform) - row * starts.shape[1]


def log_sum(terms: Array, axis: int = -1) -> Array:
    """Return the log of the sum of exponentials over an axis; SciPy's is far slower."""
    if terms.shape[axis] == 1:
        return terms.squeeze(axis)
    peak = terms.max(axis=axis, keepdims=True)
    relative = terms - peak
    return peak.squeeze(axis) + np.log(np.exp(relative, out=relative).sum(axis=axis))


def scrambled(bits: Array) -> Array:
    """Map unsigned 64-bit integers to ones that look random, by SplitMix64."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
