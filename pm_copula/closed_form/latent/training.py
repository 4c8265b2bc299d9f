"""The rows that mixtures are fitted to, in an order and orientation that follow their values.

The fitter's random numbers go by that order, so no names, units or order of a table change a fit.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide, members, scrambled
from pm_copula.closed_form.latent.cases import Cases

# Among more columns with intervals than this, drawing their scores takes too long, and their means
# stand in for them. That weakens their correlations.
MOST_DRAWN = 200


class Weighted(NamedTuple):
    """Each row's class, sampling ``weight``, share of its ``person`` and 64-bit ``key``."""

    classes: Index
    weight: Array
    person: Array
    key: Array


class Latent(NamedTuple):
    """The ``rows`` that show only an interval of a ``column``'s score, or nothing at all.

    Each has its ``key``, and the ``scale`` of its deviations.
    """

    column: int
    rows: Index
    lower: Array
    upper: Array
    key: Array
    scale: Array


@dataclass(frozen=True)
class Training:
    """Rows sorted by class, with the columns that vary and that some class has seen enough of.

    Attributes
    ----------
    scores, lower, upper
        ``(rows, rank)``: mean scores with NaN for gaps, and the ends that each cell allows.
    columns, sign
        Where each column comes from among those of ``rest``, and whether it was mirrored.
    rest
        The mean of every column, which is all that is fitted of those that are left out.
    labels
        The number that each class has outside; here they count from 0 in order.
    known
        ``(classes, rank)``: whether a class has seen enough of a column to go by its own rows.
    resolved, rounding
        The share of each score's variance that a cell reveals, and what rounding hides of a point.
    averaged
        Marks the columns whose intervals are too many to draw, and stand at their mean scores.
    """

    scores: Array
    lower: Array
    upper: Array
    flags: Array
    variance: Array
    rows: Weighted
    columns: Index
    sign: Array
    rest: Array
    labels: Index
    known: Mask
    resolved: Array
    rounding: Array
    averaged: Mask
    column: Index
    source: Index

    @classmethod
    def of(
        cls, cases: Cases, rows: Weighted, known: Mask, column: Index, source: Index
    ) -> "Training":
        """Arrange ``cases``, with the ``column`` of each flag and the ``source`` of each score."""
        count = len(known)
        least, total = np.full(count, 2**64 - 1, np.uint64), np.zeros(count, np.uint64)
        np.minimum.at(least, rows.classes, rows.key)
        np.add.at(total, rows.classes, rows.key)
        labels = np.lexsort([total, least])
        rows = rows._replace(classes=np.argsort(labels)[rows.classes])
        order = np.lexsort([rows.key, rows.classes])
        cases, rows = cases.take(order), Weighted(*(part[order] for part in rows))

        present = ~np.isnan(cases.scores)
        mean = divide(np.nansum(cases.scores, axis=0), present.sum(axis=0))
        centred = np.where(present, cases.scores - mean, 0)
        varies = abs(centred).max(axis=0, initial=0) > 1e-9
        signature = (uniform(rows.key, stream([0]))[0] - 0.5) @ centred
        columns = np.flatnonzero(varies & known.any(axis=0))
        columns = columns[np.argsort(abs(signature[columns]), kind="stable")]
        sign = np.where(signature[columns] < 0, -1.0, 1.0)

        resolved = np.ones(len(mean))
        scores = lower = upper = cases.scores.take(columns, axis=1) * sign
        rounding = _rounding(scores)
        averaged = np.zeros(len(columns), bool)
        if cases.box and len(cases.box.columns) > MOST_DRAWN:
            averaged, cases = np.isin(columns, cases.box.columns), replace(cases, box=None)
            rounding *= ~averaged
        if cases.box:
            resolved[cases.box.columns] = cases.box.resolved
            mean[cases.box.columns] = 0
            rounding *= resolved[columns] == 1
        if cases.box or not present.all():
            first, second = (end[:, columns] * sign for end in cases.ends())
            lower, upper = np.minimum(first, second), np.maximum(first, second)
        return cls(
            *(scores, lower, upper, cases.flags, cases.variance, rows, columns, sign, mean, labels),
            *(known[np.ix_(labels, columns)], resolved[columns], rounding, averaged),
            *(column, source[columns]),
        )

    def __len__(self) -> int:
        return len(self.scores)

    @cached_property
    def members(self) -> list[slice]:
        """The rows of each class."""
        edges = np.searchsorted(self.rows.classes, np.arange(len(self.labels) + 1))
        return list(map(slice, edges, edges[1:]))

    @cached_property
    def latent(self) -> list[Latent]:
        """The cells whose scores have to be drawn, column by column."""
        if self.lower is self.upper:
            return []
        each = ((j, np.flatnonzero(wide)) for j, wide in enumerate((self.lower < self.upper).T))
        key, scale = self.rows.key, np.sqrt(self.variance)
        return [
            Latent(j, i, self.lower[i, j], self.upper[i, j], key[i], scale[i])
            for j, i in each
            if len(i)
        ]

    @cached_property
    def hiding(self) -> Mask:
        """Mark the rows that have such a cell."""
        return (self.lower < self.upper).any(axis=1)

    @cached_property
    def questions(self) -> list[Index]:
        """The latent columns that ask about one feature's levels, where there are several."""
        return [
            own for own in members(self.source) if len(own) > 1 and (self.resolved[own] < 1).all()
        ]

    @cached_property
    def present(self) -> Array:
        """The share of each column's cells that are not missing."""
        return (~np.isnan(self.scores)).mean(axis=0)

    @cached_property
    def information(self) -> float:
        """The least share that the rows reveal of any column's scores."""
        return float((self.resolved * self.present).min(initial=1))


def stream(numbers: list[int] | Index) -> Array:
    """Return a stream of random numbers for each of the ``numbers``."""
    return scrambled(np.asarray(numbers, np.uint64)) | np.uint64(1)


def uniform(keys: Array, streams: Array) -> Array:
    """Return ``(streams, keys)`` uniform numbers, each of which depends on its own key alone."""
    return ((streams[:, None] * keys >> 11) + 0.5) * 2.0**-53


def _rounding(scores: Array) -> Array:
    """Return the mean variance of a uniform over the step from a value to the nearest other."""
    ordered = np.sort(scores[:: 1 + len(scores) // 2_000], axis=0)
    steps = np.diff(ordered, axis=0, prepend=-np.inf, append=np.inf)
    steps[np.isnan(steps)] = np.inf
    # A tied cell looks past its ties, on either side.
    place, is_step = np.arange(len(steps))[:, None], steps > 1e-9
    below = np.maximum.accumulate(place * is_step)[:-1]
    above = np.minimum.accumulate(np.where(is_step, place, len(steps))[::-1])[::-1][1:]
    nearest = np.minimum(*(np.take_along_axis(steps, side, 0) for side in (below, above)))
    known = np.isfinite(nearest)
    return divide((np.where(known, nearest, 0) ** 2).sum(axis=0), 12 * known.sum(axis=0))
