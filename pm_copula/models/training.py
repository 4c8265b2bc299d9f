"""A sample of the training rows, with the units that they belong to, and its folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pm_copula.closed_form.calibration import units
from pm_copula.closed_form.calibration.folds import NEVER, folds_of, places
from pm_copula.closed_form.core.arrays import Array, Index, Mask, scrambled
from pm_copula.closed_form.latent.training import Weighted
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import LEAST_CLASS_ROWS, LEAST_CLASS_SHARE, InMemory, Source

# A smaller share of near copies is held out together too, but is not worth a line of the repr.
NOTABLE_COPIES = 0.05


@dataclass(frozen=True)
class Sampling:
    """How the training ``rows`` came about, in so far as they were not independent and alike.

    ``units`` says which were held out together. With declared groups, a mean over all the rows
    varies ``design_effect`` times as much as over independent ones.
    """

    rows: int
    units: str = ""
    design_effect: float = 1.0


@dataclass(frozen=True)
class TrainingRows:
    """Independent ``rows``, each with a random ``key``, a ``person``, and a ``unit`` for folds.

    Where runs are the only units, the whole table is worth so many ``effective_rows``.
    """

    schema: Schema
    rows: Rows
    key: Array
    person: Index
    unit: Index
    sampling: Sampling
    effective_rows: float | None = None

    @classmethod
    def of(cls, source: Source, size: int) -> "TrainingRows":
        """Take about ``size`` rows, and find those that belong together."""
        schema = source.schema
        rows = source.sample(size)
        total = int(source.class_rows.sum())
        classes = strata(schema, rows)
        values = schema.values(rows)
        person = unit = units.people(values, rows.group)
        # Covariates are conditioned on, so their order in the table flatters nothing.
        has_target = schema.label and not schema.classes
        modelled = np.column_stack([rows.features, rows.label]) if has_target else rows.features
        modelled = _nameless(schema, modelled)
        points = units.standardised(modelled, classes)
        sampling = Sampling(total, f"{_count(person):,} groups")
        effective_rows = None

        def design_effect(unit: Index) -> float:
            of_sample = units.design_effect(points, unit, rows.weights, len(np.unique(classes)))
            return 1 + (of_sample - 1) * total / len(rows)

        if rows.group is None:
            person = units.joined(person, units.clumps(points, classes))
            numeric = np.array([not column.levels for column in schema.columns])
            # Among copies, every column would fix every other.
            once = values[np.unique(person, return_index=True)[1]]
            alike = units.by_trait(once, numeric)[person]
            position = rows.covariance.position
            has_levels = [bool(c.levels) and c is not schema.label for c in schema.columns]
            section = units.sections(values[:, has_levels], classes, position)
            within = points if section is classes else units.standardised(modelled, section)
            unit = units.whole(alike, units.runs(within, classes, position), position)
            sampling = Sampling(total, _found(len(rows), *map(_count, (person, alike, unit))))
            if _count(unit) < _count(alike) and _count(alike) >= (1 - NOTABLE_COPIES) * len(rows):
                effective_rows = total / design_effect(unit)
        else:
            sampling = replace(sampling, design_effect=design_effect(unit))
        rows = replace(rows, covariance=rows.covariance.diagonal())
        key = _keys(source.order.hashes(rows), classes)
        return cls(schema, rows, key, person, unit, sampling, effective_rows)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: Index | Mask) -> "TrainingRows":
        """Return some rows."""
        parts = {name: getattr(self, name)[rows] for name in ("key", "person", "unit")}
        return replace(self, rows=self.rows.take(rows), **parts)

    @cached_property
    def classes(self) -> Index:
        """Each row's class. Targets count as the one class 0."""
        return strata(self.schema, self.rows)

    @cached_property
    def weighted(self) -> Weighted:
        """What the fitter needs to know of the rows."""
        share = 1 / np.bincount(self.person)[self.person]
        return Weighted(self.classes, self.rows.weights, share, self.key)

    @property
    def has_groups(self) -> bool:
        """Whether the people were declared, and not guessed."""
        return self.rows.group is not None

    @property
    def design_effect(self) -> float:
        """That of a fit to these rows alone."""
        return 1 + (self.sampling.design_effect - 1) * len(self) / self.sampling.rows

    @property
    def source(self) -> InMemory:
        """The rows, for fits that read a whole table."""
        return InMemory(self.schema, self.rows)

    def thinned(self, size: int) -> "TrainingRows":
        """Keep about ``size`` rows, and more than their share of those of rare classes."""
        if len(self) <= size:
            return self
        count = np.bincount(self.classes)
        least = max(LEAST_CLASS_ROWS, LEAST_CLASS_SHARE * size / len(count))
        share = np.maximum(size / len(self), least / count.clip(min=1))
        return self.take(
            places(self.key, np.arange(len(self)), self.classes) <= share[self.classes]
        )

    def splits(self, folds: int, enough: float) -> Iterator[tuple["TrainingRows", "TrainingRows"]]:
        """Go through the other rows and the rows of each fold, until ``enough`` were held out."""
        fold = folds_of(self.key, self.unit, self.classes, folds)
        for number in np.unique(fold[fold != NEVER]):
            if enough <= 0:
                return
            enough -= (fold == number).sum()
            yield self.take(fold != number), self.take(fold == number)


def strata(schema: Schema, rows: Rows) -> Index:
    """Return each row's class. Targets count as the one class 0."""
    return rows.classes if schema.classes else np.zeros(len(rows), np.intp)


def _count(unit: Index) -> int:
    return int(unit.max()) + 1


def _found(rows: int, people: int, alike: int, held_out: int) -> str:
    if held_out < alike:
        return f"{held_out:,} runs of consecutive rows, which resemble each other"
    if alike < people:
        return f"{alike:,} sets of rows that share a trait, in {rows:,} rows"
    is_common = people < (1 - NOTABLE_COPIES) * rows
    return f"{people:,} sets of near copies, in {rows:,} rows" if is_common else ""


def _nameless(schema: Schema, values: Array) -> Array:
    """Put each level's share in place of its position, which depends on its name."""
    spelt = [j for j, c in enumerate(schema.features) if c.unordered and len(c.levels) > 2]
    values = values.copy() if spelt else values
    for j in spelt:
        shares = np.append(schema.features[j].profile, np.nan)
        values[:, j] = shares[np.nan_to_num(values[:, j], nan=-1).astype(np.intp)]
    return values


def _keys(hashes: Array, classes: Index) -> Array:
    """Tell apart the rows of a class that have the same hash, by counting them."""
    order = np.lexsort([hashes, classes])
    is_first = np.append(True, (np.diff(hashes[order]) != 0) | (np.diff(classes[order]) != 0))
    position = np.arange(len(order))
    repeat = np.empty(len(order), np.uint64)
    repeat[order] = position - np.maximum.accumulate(position * is_first)
    return scrambled(hashes + repeat)
