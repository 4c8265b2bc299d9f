"""Fit a mixture density under any setting."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.latent import em
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.m_step import LEAST_PEOPLE, Prior
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.latent.training import MOST_DRAWN, Training
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import Source
from pm_copula.models.density import Density
from pm_copula.models.mixtures.density import MixtureDensity, Setting
from pm_copula.models.mixtures.scores import ScoreMap
from pm_copula.models.training import TrainingRows, strata

MAX_COMPONENTS = 64
SIZES = (3, 8, 22, 64)
# From the normal to the heaviest tails that have a variance to spare.
STUDENT_DFS = (np.inf, 30.0, 10.0, 4.0)
# A component needs so many people on average, for few to be dropped.
PEOPLE_PER_COMPONENT = 1.5 * LEAST_PEOPLE
# Mixtures are fitted to so many rows, or so many a class if that is more, in at most 200 MB.
SAMPLE_ROWS = 20_000
CLASS_ROWS = 6_000
SAMPLE_CELLS = 25_000_000
# Every row is scored by every class's components, which beyond this takes too long to be a default.
MOST_CLASSES = 100
# Each component takes each interval of a row in turn, so the search stops at so many in all.
MOST_INTERVALS = 600
# Components have a full covariance of up to so many scores, and a subspace of up to so many.
MOST_FULL = 64
MOST_PROJECTED = 2_000
# A search compares fits to three quarters of its rows, until this many have been held out.
SEARCH_FOLDS = 4
SEARCH_ROWS = 2_000
# The multiplications, about a third of a second's worth, that one setting's folds may take.
SETTING_WORK = 4e9
# The temperature comes from fits to four fifths of the rows, or to nine tenths of few.
FOLDS = 5
FEW_ROWS = 150


class Thoroughness(NamedTuple):
    """A mixture's ``runs`` and ``sweeps``, and the hidden ``cells`` that a fit may draw in all."""

    runs: int
    sweeps: int
    cells: float


SEARCHING = Thoroughness(3, 3, 3e5)
PATIENT = Thoroughness(3, 10, 2e6)
CALIBRATING = Thoroughness(4, 5, 4e5)
FINAL = Thoroughness(10, 20, 6e6)
# Beside its cells, a sweep costs as much as so many for each column, and four times that once.
COLUMN_CELLS = 750
# Averaging runs gains more than converging each, so the steps are few.
EM_STEPS = 5
# The final mixture has fewer runs where it would pass this many components.
MOST_AVERAGED = 400
# Each row of a regressor meets every component at many targets.
MOST_AVERAGED_TARGETS = 128
# A chain forgets its past as a power of the share of the scores that the rows reveal: the square
# for a weak correlation, and more for a strong one.
LEAST_SWEEPS = 3
MOST_SWEEPS = 400
SLOW_BELOW = 0.8
MOST_CHAINS = 8


def component_count(components: Any) -> int | None:
    """Return the number of components that is asked for, or None if it is to be chosen."""
    if isinstance(components, str):
        if components != "auto":
            raise ValueError(f"components must be 'auto' or a whole number, not {components!r}.")
        return None
    count = check_count(components, "components")
    check_size(count, MAX_COMPONENTS, "components", "Use fewer, or 'auto'.")
    return count


def training_sample(source: Source) -> TrainingRows:
    """Return the rows that mixtures are fitted to."""
    size = max(SAMPLE_ROWS, CLASS_ROWS * len(source.class_rows))
    return TrainingRows.of(source, min(size, SAMPLE_CELLS // len(source.schema.columns)))


@dataclass(frozen=True)
class Learner:
    """Fits of one set of rows and ``scores``, which share their runs between priors.

    With ``even``, every class gets the setting's components, and not only the largest.
    """

    training: TrainingRows
    scores: ScoreMap
    thoroughness: Thoroughness
    even: bool
    _runs: dict[int, em.Runs] = field(default_factory=dict)

    @cached_property
    def _arranged(self) -> Training:
        training, scores = self.training, self.scores
        classes = len(training.schema.classes) or 1
        seen = Presence.of(training.rows.features, training.classes, classes).known
        known = np.pad(seen, ((0, 0), (0, 1)), constant_values=True)[:, scores.source]
        return Training.of(
            own_cases(scores, training.rows), training.weighted, known, scores.column, scores.source
        )

    def runs(self, components: int) -> em.Runs:
        """Fit so many components to the largest class."""
        if components not in self._runs:
            found = self._one(self.thoroughness) if components == 1 else self._many(components)
            self._runs[components] = found
        return self._runs[components]

    def _one(self, thoroughness: Thoroughness) -> em.Runs:
        training, (_, sweeps, cells) = self._arranged, thoroughness
        affordable = cells / _sweep_cells(training, 1)
        wanted = _wanted_sweeps(sweeps, training.information)
        # However long the table, a chain that is cut too short leaves the correlations too weak.
        is_slow = training.information < SLOW_BELOW and len(training.columns) <= MOST_DRAWN
        sweeps = int(max(min(wanted, affordable), sweeps if is_slow else LEAST_SWEEPS))
        most = int(MOST_CHAINS * (1 - training.information)) + 1
        counts = range(1, most + 1) if thoroughness is FINAL else ()
        chains = max((n for n in counts if sweeps * _sweep_cells(training, n) <= cells), default=1)
        return em.one_component(training, em.Effort(chains, 0, sweeps))

    def _many(self, components: int) -> em.Runs:
        training, (runs, sweeps, cells) = self._arranged, self.thoroughness
        classes = len(training.labels)
        people = np.bincount(self.training.classes, self.training.weighted.person, classes)
        sizes = components * (np.ones(classes) if self.even else people / people.max())
        sizes = np.minimum(np.rint(sizes + 1e-6), (people + 1e-6) // PEOPLE_PER_COMPONENT).clip(
            min=1
        )
        most = MOST_AVERAGED_TARGETS if self.training.schema.has_target else MOST_AVERAGED
        runs = int(np.clip(most // sizes.max(), SEARCHING.runs, runs))
        affordable = cells / _sweep_cells(training, runs)
        # The gaps start as one component filled them, which knows no curve.
        wanted = _wanted_sweeps(sweeps, training.present.min(initial=1))
        effort = em.Effort(runs, EM_STEPS, int(np.clip(affordable, min(2, sweeps), wanted)))
        start = self.runs(1) if self.thoroughness is SEARCHING else self._one(SEARCHING)
        subspace = None
        if len(training.columns) > MOST_FULL:
            is_target = self.scores.source[training.columns] >= len(self.training.schema.features)
            subspace = Subspace.of(start.points, is_target)
        return em.many_components(start, sizes.astype(np.intp), effort, subspace)

    def density(self, setting: Setting) -> MixtureDensity:
        """Return the fit under a setting."""
        runs, states = self.runs(setting.components), ()
        prior = Prior(setting.borrowing, setting.ridge)
        if setting.components == 1 and len(runs.statistics.count) > 1:
            states = runs.mixtures(prior, setting.df) if self.thoroughness is FINAL else ()  # type: ignore[assignment]
            runs = replace(runs, statistics=runs.statistics.joined())
        mixtures = runs.mixtures(prior, setting.df)
        return MixtureDensity(self.scores, mixtures, states, setting, self.training.design_effect)

    def with_every_row(self, source: Source, setting: Setting) -> MixtureDensity:
        """Return the same, but sum one component over the whole table if no score is hidden."""
        is_whole = len(self.training) == source.class_rows.sum() and source.independent
        if is_whole or setting.components > 1 or self._arranged.latent or len(self.scores.column):
            return self.density(setting)
        sums = source.reduce(partial(_class_moments, self.scores))
        self._runs[1] = self.runs(1).with_moments(sums)
        return replace(self.density(setting), design_effect=self.training.sampling.design_effect)


def _wanted_sweeps(sweeps: int, revealed: float) -> float:
    return min(MOST_SWEEPS, sweeps / max(revealed, 0.01) ** 3)


def _sweep_cells(training: Training, runs: int) -> int:
    cells = sum(len(part.rows) for part in training.latent)
    return runs * cells + COLUMN_CELLS * (len(training.latent) + 4)


def own_cases(scores: ScoreMap, rows: Rows) -> Cases:
    """Read each row as its own class does."""
    classes = strata(scores.schema, rows)
    if scores.is_shared:
        return scores.read(rows)(0).cases
    members = [np.flatnonzero(classes == k) for k in np.unique(classes)]
    parts = [scores.read(rows.take(own))(classes[own[0]]).cases for own in members]

    def joined(name: str, parts: Sequence[Any]) -> Array:
        whole = np.empty((len(rows), *getattr(parts[0], name).shape[1:]))
        for own, part in zip(members, parts, strict=True):
            whole[own] = getattr(part, name)
        return whole

    box = None
    if first := parts[0].box:
        boxes: list[Any] = [part.box for part in parts]
        resolved = np.average(
            [box.resolved for box in boxes], axis=0, weights=list(map(len, parts))
        )
        box = Box(first.columns, joined("lower", boxes), joined("upper", boxes), resolved)
    return Cases(joined("scores", parts), joined("flags", parts), joined("variance", parts), box)


def _class_moments(scores: ScoreMap, rows: Rows) -> tuple[Moments, ...]:
    values = own_cases(scores, rows).scores
    classes = np.where(np.isnan(rows.features).any(axis=1), -1, strata(scores.schema, rows))
    each = (classes == k for k in range(len(scores.schema.classes) or 1))
    moments = (
        Moments.of(values[own], covariance=rows.covariance.take(own), weight=rows.weights[own])
        for own in each
    )
    return tuple(replace(m, scatter=m.scatter * scores.schema.row_variance) for m in moments)


@dataclass(frozen=True)
class Mixtures:
    """The settings that a model may choose among.

    Attributes
    ----------
    marginals
        By name, what fits each kind of scores to a source.
    components
        The number that is asked for, or None to choose it.
    of_features
        The weight of the features' own log loss, beside that of the label.
    single_only
        The marginals that go only with one component.
    """

    marginals: Mapping[str, Callable[[Source], ScoreMap]]
    components: int | None
    dfs: tuple[float, ...]
    of_features: float
    power: float | None
    single_only: tuple[str, ...] = ()

    def learner(self, training: TrainingRows, name: str, thoroughness: Thoroughness) -> Learner:
        """Prepare to fit some rows."""
        scores = self.marginals[name](training.source)
        return Learner(training, scores, thoroughness, self.components is not None)

    def fitted(self, source: Source, training: TrainingRows, setting: Setting) -> MixtureDensity:
        """Fit the whole table."""
        scores = self.marginals[setting.marginals](source)
        learner = Learner(training, scores, FINAL, self.components is not None)
        return learner.with_every_row(source, setting)

    def folds(self, training: TrainingRows, setting: Setting) -> list[tuple[TrainingRows, Density]]:
        """Hold out folds from fits that are nearly the final one."""
        count = FOLDS * (2 if len(training) < FEW_ROWS else 1)
        count, enough = affordable(training, count, TUNING_ROWS)
        return [
            (
                fold.thinned(enough),
                self.learner(others, setting.marginals, CALIBRATING).density(setting),
            )
            for others, fold in training.splits(count, enough)
        ]

    def sizes(self, source: Source, training: TrainingRows, scores: ScoreMap) -> tuple[int, ...]:
        """Return the numbers of components, above one, that the rows allow."""
        people = np.bincount(training.classes, training.weighted.person).max()
        rank = len(scores.source)
        is_possible = (
            people >= 3 * PEOPLE_PER_COMPONENT
            and rank + len(scores.column) > 0
            and rank <= (MOST_FULL if scores.intervals else MOST_PROJECTED)
            and len(scores.coding.columns) + len(training.schema.classes) > 1
            and source.independent
            and training.schema.has_typical_variances(training.rows)
        )
        if not is_possible or self.components == 1:
            return ()
        if self.components:
            return (self.components,)
        if len(training.schema.classes) > MOST_CLASSES:
            return ()
        most = people * (1 - 1 / SEARCH_FOLDS) // PEOPLE_PER_COMPONENT
        sizes = SIZES[: np.searchsorted(SIZES, most) + 1]
        return tuple(size for size in sizes if size * scores.intervals <= MOST_INTERVALS)


def _work(training: TrainingRows) -> float:
    """Return about how many multiplications it takes to factorise a fit and to score its rows."""
    schema: Schema = training.schema
    width = sum(len(column.levels) if column.unordered else 1 for column in schema.features)
    return (
        (len(schema.classes) or 1)
        * width**2
        * (SEARCH_FOLDS * width + min(len(training), SEARCH_ROWS))
    )


def is_costly(training: TrainingRows) -> bool:
    """Tell whether the folds of one setting take so long that few settings can be tried."""
    return _work(training) > SETTING_WORK


def affordable(training: TrainingRows, folds: int, rows: int) -> tuple[int, int]:
    """Return the folds, and the rows to hold out: fewer of both where they are costly."""
    share = SETTING_WORK / _work(training)
    if share >= 1:
        return folds, rows
    return min(folds, FOLDS), max(
        int(share * min(rows, len(training))), min(rows // 2, len(training) // 2)
    )
