"""Find the values of a column that repeat too often to come from a density."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask

# A column is discrete if it has at most so many values, with at least so many rows a value. The
# first covers a Likert item in a small study, and the second the months of a year.
DISCRETE = ((5, 3), (12, 10))
# A value with this share of the rows is no rounding of a density, which would need few values.
HEAVY_SHARE = 0.2
# A lighter one is a spike if it is the commonest, and this many times as common as its neighbours.
SPIKE_SHARE = 0.02
SPIKE_HEIGHT = 8
# A value is no single person's if this many people have it, or more rows than a guessed one has.
DIFFERENT_ROWS = 3
MANY_ROWS = 100
# Values are on a scale if they are whole steps apart, and span no more than so many.
MOST_STEPS = 100


class Declared(NamedTuple):
    """What is known of a column before its values are seen.

    Columns with one ``group`` are the yes-or-no questions that spell out one unordered category.
    """

    group: int
    kind: str | None
    levels: Array | None
    bounds: tuple[float, float]


def point_masses(
    by_class: list[Array], column: Declared, is_shared: Callable[[float], bool]
) -> Array:
    """Return the atoms of a column, given each class's sorted values.

    ``is_shared`` tells whether a value belongs to more than a person or two.
    """
    if column.levels is not None:
        return column.levels
    values, counts = np.unique(np.concatenate(by_class), return_counts=True)
    if len(values) <= 1:
        return values
    if column.kind is None and _is_discrete(counts):
        # Rounding would give a rare count anyway, but a rare salary is somebody's own.
        on_scale = _is_on_scale(values)
        return values if on_scale else values[[is_shared(value) for value in values]]
    on_bound = np.isin(values, column.bounds)
    if column.kind == "continuous":
        return values[on_bound]

    commonest = np.arange(len(values)) == counts.argmax()
    constant = [part[0] for part in by_class if len(part) > 1 and part[0] == part[-1]]
    heavy = (counts > HEAVY_SHARE * counts.sum()) & (counts >= DIFFERENT_ROWS)
    found = heavy | (commonest & _spikes(counts)) | np.isin(values, constant)
    found[found] = [is_shared(value) for value in values[found]]
    return values[found | on_bound | (commonest & (column.kind == "mixed"))]


def is_shared(column: Array, person: Index, are_groups: bool, value: float) -> bool:
    """Tell whether a value belongs to more than a person or two, or to all of very few groups."""
    having = column == value
    people = len(np.unique(person[having]))
    if are_groups:
        return people >= min(DIFFERENT_ROWS, len(np.unique(person)))
    return people >= DIFFERENT_ROWS or having.sum() >= MANY_ROWS


def _is_discrete(counts: Array) -> bool:
    distinct = len(counts)
    rows = counts.sum()
    few = any(distinct <= most and rows >= each * distinct for most, each in DISCRETE)
    return few or distinct == 2 < rows


def _is_on_scale(values: Array) -> bool:
    steps = (values - values[0]) / np.diff(values).min()
    return bool(steps[-1] <= MOST_STEPS and np.allclose(steps, steps.round()))


def _spikes(counts: Array) -> Mask:
    padded = np.pad(counts, 2, mode="reflect")
    neighbours = (padded[:-4] + padded[1:-3] + padded[3:-1] + padded[4:]) / 4
    return (counts > SPIKE_SHARE * counts.sum()) & (counts >= SPIKE_HEIGHT * neighbours)
