"""Which values are somebody's own. No model keeps those exactly, but for a column's extremes.

``values`` are ``(rows, columns)``, with NaN where missing.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import pdtrc

from pm_copula.closed_form.calibration.units import LARGEST_CLUMP, people
from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.data.column import Column

# A value that fewer people have is somebody's own.
SEVERAL_PEOPLE = 3
# A value is rare if at most this share of the rows have it.
RARE_SHARE = 0.1
# The chance that strangers who share one rare value are taken for one person by another.
COINCIDENCE = 0.01
# Pairs are formed of so many columns, those with the most repeated values.
MOST_PAIRED = 12


def once_each(values: Array, columns: Sequence[Column], groups: Array | None = None) -> Array:
    """Blank the cells that repeat a value of the same person.

    Rows are one person if they are in one of the ``groups``, or share rare values in several columns.
    """
    once = values.copy(order="F")
    for person in (people(values), *([] if groups is None else [people(values, groups)])):
        rows = np.flatnonzero(np.bincount(person)[person] > 1)
        for column in once.T if len(rows) else ():
            column[rows[_is_repeat(column[rows], person[rows])]] = np.nan

    # Folds need people to be certain. Here doubt is enough, and two columns can raise it.
    rare = {j: _rare_counts(values[:, j], columns[j]) for j in _most_repeated(values)}
    for j, k in combinations(rare, 2):
        rows = np.flatnonzero(rare[j] * rare[k])
        # Levels are listed anyway, and a small town in a small county is no person.
        are_levels = columns[j].levels and columns[k].levels
        if are_levels or not (np.minimum(rare[j], rare[k])[rows] <= LARGEST_CLUMP).any():
            continue
        first, second = (np.unique(values[rows, i], return_inverse=True)[1] for i in (j, k))
        pair = first * len(rows) + second
        by_chance = (rare[j][rows] - 1) * (rare[k][rows] - 1) / len(values)
        together = _counts(pair)
        linked = together >= SEVERAL_PEOPLE
        linked[linked] = pdtrc(together[linked] - 2, by_chance[linked]) < COINCIDENCE
        for i in (j, k):
            few = linked & (rare[i][rows] <= LARGEST_CLUMP)
            once[rows[few][_is_repeat(once[rows[few], i], pair[few])], i] = np.nan
    return once


def is_private(x: Array, once: Array) -> Mask:
    """Mark the cells of ``x`` whose value too few people have, who each have it ``once``."""
    once = np.sort(once)
    return (once.searchsorted(x, "right") - once.searchsorted(x) < SEVERAL_PEOPLE) & ~np.isnan(x)


def _most_repeated(values: Array) -> Index:
    """Choose the columns in which the most values are in several rows."""
    rising = np.sort(values.T, axis=1)
    starts_run = rising[:, SEVERAL_PEOPLE - 1 :] == rising[:, : 1 - SEVERAL_PEOPLE]
    runs = np.count_nonzero(starts_run[:, 1:] > starts_run[:, :-1], axis=1)
    return np.argsort(-runs, kind="stable")[: min(MOST_PAIRED, np.count_nonzero(runs))]


def _rare_counts(x: Array, column: Column) -> Index:
    """Return how often each cell's value occurs, if it is rare and repeated, or else 0."""
    count = _counts(x)
    rare = count <= RARE_SHARE * len(x)
    # One small level among large ones, such as a job, is no name.
    is_telling = not column.levels or rare[~np.isnan(x)].mean() > 0.5
    return count * (rare & (count >= SEVERAL_PEOPLE) & is_telling)


def _counts(x: np.ndarray) -> Index:
    """Return how often each cell's value occurs. A missing one occurs once."""
    _, value, count = np.unique(x, return_inverse=True, return_counts=True, equal_nan=False)
    return count[value]


def _is_repeat(x: Array, person: np.ndarray) -> Mask:
    """Mark all but the first of a person's cells with one value."""
    order = np.lexsort([x, person])
    repeat = np.zeros(len(x), bool)
    repeat[order[1:]] = (np.diff(x[order]) == 0) & (np.diff(person[order]) == 0)
    return repeat
