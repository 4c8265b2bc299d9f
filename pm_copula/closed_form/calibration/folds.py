"""Which rows are held out together."""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index

# Enough to tell log losses apart to about 0.01 a row, which is finer than the grids.
TUNING_ROWS = 4_000
# The fold of rows that cannot be held out, because that would leave their class empty.
NEVER = -1


def places(key: Array, unit: Index, classes: Index) -> Array:
    """Spread each class's units from 0 to 1, in the order of their least keys.

    Any range of places is then a random set of whole units, with its share of every class.
    """
    order = np.lexsort([key, unit])
    leader = order[np.flatnonzero(np.diff(unit[order], prepend=-1))]
    number = np.searchsorted(unit[leader], unit)
    size = np.bincount(number)
    stratum = classes[leader]
    order = np.lexsort([key[leader], stratum])
    total = np.bincount(stratum, size)
    before = (np.cumsum(total) - total)[stratum[order]]
    # The phase keeps a class of one unit from always taking the middle, and places off the edges.
    phase = (key[leader][order] >> 11) * 2.0**-53
    place = np.empty(len(leader))
    place[order] = (np.cumsum(size[order]) - phase * size[order] - before) / total[stratum[order]]
    return place[number]


def folds_of(key: Array, unit: Index, classes: Index, count: int) -> Index:
    """Give each row one of so many folds, or ``NEVER``."""
    fold = (count * places(key, unit, classes)).astype(np.intp).clip(max=count - 1)
    least, most = np.full(classes.max() + 1, count), np.full(classes.max() + 1, NEVER)
    np.minimum.at(least, classes, fold)
    np.maximum.at(most, classes, fold)
    return np.where((least == most)[classes], NEVER, fold)
