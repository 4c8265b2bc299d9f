"""Which values are somebody's own. No model keeps those exactly, but for a column's extremes.

``values`` are ``(rows, columns)``, with NaN where missing.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.special import pdtrc

from pm_copula.closed_form.calibration.units import LARGEST_CLUMP, USUAL_VISITS, people
from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.data.column import Column

# A value that fewer people have is somebody's own.
SEVERAL_PEOPLE = 3
# A value is rare if at most this share of the rows have it.
RARE_SHARE = 0.1
# A column may describe people if its usual value is in few rows, or in this share of them.
USUAL_SHARE = 1 / 30
# The chance that strangers who share one rare value are taken for one person by another.
COINCIDENCE = 0.01
# Pairs are formed of so many columns, those with the most repeated values.
MOST_PAIRED = 12


def once_each(values: Array, columns: Sequence[Column], groups: Array | None = None) -> Array:
    """Blank the cells that repeat a value of the same person.

    Rows of one of the ``groups``, or with the same rare values in several columns, are one person.
    """
    once = values.copy(order="F")
    for person in (people(values), *([] if groups is None else [people(values, groups)])):
        rows = np.flatnonzero(np.bincount(person)[person] > 1)
        for column in once.T if len(rows) else ():
            column[rows[_is_repeat(column[rows], person[rows])]] = np.nan

    # Folds need people to be certain. Here doubt is enough, and two columns can raise it.
    code = {j: _codes(values[:, j]) for j in _most_repeated(values)}
    count = {j: np.bincount(own)[own] for j, own in code.items()}
    rare = {j: (n >= SEVERAL_PEOPLE) & (n <= RARE_SHARE * len(values)) for j, n in count.items()}
    personal = {j for j in count if _may_describe_people(values[:, j])}
    for j, k in combinations(rare, 2):
        # Levels are listed anyway, and a small town in a small county is no person.
        if personal.isdisjoint((j, k)) or (columns[j].levels and columns[k].levels):
            continue
        rows = np.flatnonzero(rare[j] & rare[k])
        pair = _codes(code[j][rows] * len(values) + code[k][rows])
        together = np.bincount(pair)[pair]
        linked = together >= SEVERAL_PEOPLE
        if not linked.any():
            continue
        by_chance = (count[j][rows] - 1) * (count[k][rows] - 1) / len(values)
        linked[linked] = pdtrc(together[linked] - 2, by_chance[linked]) < COINCIDENCE
        for i in personal.intersection((j, k)):
            few = linked & (count[i][rows] <= LARGEST_CLUMP)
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


def _may_describe_people(x: Array) -> bool:
    """Tell a column of people's values from one of a few towns' or jobs', some of them small."""
    usual = np.median(np.unique(x[~np.isnan(x)], return_counts=True)[1])
    return bool(usual <= max(USUAL_VISITS, min(USUAL_SHARE * len(x), LARGEST_CLUMP)))


def _codes(x: np.ndarray) -> Index:
    """Give equal values one number, and each missing cell its own."""
    return np.unique(x, return_inverse=True, equal_nan=False)[1]


def _is_repeat(x: Array, person: np.ndarray) -> Mask:
    """Mark all but the first of a person's cells with one value."""
    order = np.lexsort([x, person])
    repeat = np.zeros(len(x), bool)
    repeat[order[1:]] = (np.diff(x[order]) == 0) & (np.diff(person[order]) == 0)
    return repeat
