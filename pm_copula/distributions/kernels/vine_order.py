"""Which columns of a vine can be integrated out exactly, and so in what order they can be drawn.

A vine is a table of whole numbers, with a row for each pair, tree by tree. A pair reads two slots,
which each hold a column's score given some others, and writes two more. The first d slots are the
columns themselves, and pair p writes ``d + 2 p`` and the next.

A column is a leaf if its slots form one chain, and no pair reads a slot that is conditioned on it.
Its pairs are then its density given all the other columns, which integrates to 1.
"""

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import jit

# The table's columns. All but the first are two, for a and for b.
FAMILY, COLUMN, SLOT, IS_TURNED, IS_READ = 0, 1, 3, 5, 7
WIDTH = 9


@jit
def _count_readers(pairs: Array, is_present: Array, readers: Array) -> None:
    readers.fill(0)
    for p in range(len(pairs)):
        if is_present[pairs[p, COLUMN]] and is_present[pairs[p, COLUMN + 1]]:
            readers[pairs[p, SLOT]] += 1
            readers[pairs[p, SLOT + 1]] += 1


@jit
def leaves(pairs: Array, is_present: Array) -> Array:
    """Flag the leaves of the vine that some of the columns form."""
    d = len(is_present)
    is_leaf, readers = is_present.copy(), np.empty(d + 2 * len(pairs), np.int64)
    _count_readers(pairs, is_present, readers)
    for p in range(len(pairs)):
        if is_present[pairs[p, COLUMN]] and is_present[pairs[p, COLUMN + 1]]:
            for side in range(2):
                if readers[pairs[p, SLOT + side]] > 1 or readers[d + 2 * p + 1 - side] > 0:
                    is_leaf[pairs[p, COLUMN + side]] = False
    return is_leaf


@jit
def find_order(pairs: Array, is_missing: Array, is_limited: Array, order: Array) -> bool:
    """List a row's limited and missing columns in an order of drawing, and then -1.

    Tell whether that is exact. Missing columns must go leaf by leaf, and limited ones, whose
    intervals are not one value each, must be leaves of what is left.
    """
    d, limited, left = len(order), 0, 0
    for j in range(d):
        order[j] = -1
        if is_missing[j]:
            left += 1
        elif is_limited[j]:
            order[limited] = j
            limited += 1

    is_present = np.ones(d, np.bool_)
    is_leaf = leaves(pairs, is_present)
    while left:
        before = left
        for j in range(d):
            if is_missing[j] and is_leaf[j]:
                left -= 1
                order[limited + left], is_present[j] = j, False
        if left == before:
            return False
        is_leaf = leaves(pairs, is_present)
    for i in range(limited):  # noqa: SIM110, since Numba has no generators
        if not is_leaf[int(order[i])]:
            return False
    return True


@jit
def orders(is_missing: Array, is_limited: Array, table: Array) -> tuple[Array]:
    """Apply `find_order` to rows, with NaN for those that are not exact."""
    n, d = is_missing.shape
    pairs, out = table[0].astype(np.int64), np.empty((n, d))
    for row in range(n):
        is_new = row == 0
        for j in range(0 if is_new else d):
            is_new |= is_missing[row, j] != is_missing[row - 1, j]
            is_new |= is_limited[row, j] != is_limited[row - 1, j]
            out[row, j] = out[row - 1, j]
        if is_new and not find_order(pairs, is_missing[row], is_limited[row], out[row]):
            out[row].fill(np.nan)
    return (out,)
