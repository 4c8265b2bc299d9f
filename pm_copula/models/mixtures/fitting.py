"""Fit a mixture density under any setting, and choose the setting by held-out rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.search import climb
from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.latent import em
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.latent.targets import interpolated
from pm_copula.closed_form.latent.training import Training
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import Source
from pm_copula.models.density import Density
from pm_copula.models.held_out import HeldOut, Loss
from pm_copula.models.mixtures.density import MixtureDensity, Setting
from pm_copula.models.mixtures.scores import Scores
from pm_copula.models.training import TrainingRows, strata

MAX_COMPONENTS = 64
SIZES = (3, 8, 22, 64)
BORROWINGS = (0.003, 0.05, 0.3, 1.5, 8.0, 60.0)
RIDGES = (1e-4, 0.003, 0.02, 0.08, 0.25, 0.55, 0.9)
# From the normal to the heaviest tails that have a variance to spare.
STUDENT_DFS = (np.inf, 30.0, 10.0, 4.0)
# A component needs so many people on average, for few to be dropped.
PEOPLE_PER_COMPONENT = 2 * em.LEAST_PEOPLE
# Mixtures are fitted to so many rows, or so many a class if that is more, in at most 200 MB.
SAMPLE_ROWS = 20_000
CLASS_ROWS = 6_000
SAMPLE_CELLS = 25_000_000
# Every row is scored by every class's components, which beyond this takes too long to be a default.
MOST_CLASSES = 100
# Components have a full covariance of up to so many scores, and a subspace of up to so many.
MOST_FULL = 64
MOST_PROJECTED = 2_000
# A search compares fits to three quarters of its rows, until this many have been held out.
SEARCH_FOLDS = 4
SEARCH_ROWS = 2_000
# The multiplications, about a third of a second's worth, that one setting's folds may take.
SETTING_WORK = 4e9
# The temperature comes from fits to nine tenths of the rows; mixtures afford only four fifths.
SINGLE_FOLDS = 10
MIXTURE_FOLDS = 5


class Thoroughness(NamedTuple):
    """The ``runs`` of a mixture, its most ``sweeps``, and the hidden ``cells`` that a fit may draw."""

    runs: int
    sweeps: int
    cells: float


SEARCHING = Thoroughness(3, 3, 2e5)
CALIBRATING = Thoroughness(4, 8, 5e5)
FINAL = Thoroughness(10, 40, 1e7)
# Averaging runs gains more than converging each, so the steps are few.
EM_STEPS = 5
# The final mixture has fewer runs where it would pass this many components.
MOST_AVERAGED = 200
# A chain forgets its past at about the square of the share of the scores that the rows reveal.
LEAST_SWEEPS = 3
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
    scores: Scores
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
            own_cases(scores, training.rows), training.weighted, known, scores.column
        )

    def runs(self, components: int) -> em.Runs:
        """Fit so many components to the largest class."""
        if components not in self._runs:
            self._runs[components] = self._one() if components == 1 else self._many(components)
        return self._runs[components]

    def _one(self) -> em.Runs:
        training, (runs, sweeps, cells) = self._arranged, self.thoroughness
        affordable = cells / (1 + sum(len(part.rows) for part in training.latent))
        wanted = min(10 * sweeps, sweeps / max(training.information, 0.01) ** 2)
        sweeps = int(max(min(wanted, affordable), LEAST_SWEEPS))
        chains = min(affordable / sweeps, MOST_CHAINS * (1 - training.information) + 1)
        chains = max(int(chains), 1) if self.thoroughness is FINAL else 1
        return em.one_component(training, em.Effort(chains, 0, sweeps))

    def _many(self, components: int) -> em.Runs:
        training, (runs, sweeps, cells) = self._arranged, self.thoroughness
        classes = len(training.labels)
        people = np.bincount(self.training.classes, self.training.weighted.person, classes)
        sizes = components * (np.ones(classes) if self.even else people / people.max())
        sizes = np.minimum(np.rint(sizes + 1e-6), (people + 1e-6) // PEOPLE_PER_COMPONENT).clip(
            min=1
        )
        runs = int(np.clip(MOST_AVERAGED // sizes.max(), min(runs, 4), runs))
        affordable = cells / runs / (1 + sum(len(part.rows) for part in training.latent))
        effort = em.Effort(runs, EM_STEPS, int(np.clip(affordable, min(2, sweeps), sweeps)))
        start = self._runs.get(1) or replace(self, thoroughness=SEARCHING, _runs={}).runs(1)
        subspace = None
        if len(training.columns) > MOST_FULL:
            is_target = self.scores.source[training.columns] >= len(self.training.schema.features)
            subspace = Subspace.of(start.points, is_target)
        return em.many_components(start, sizes.astype(np.intp), effort, subspace)

    def density(self, setting: Setting) -> MixtureDensity:
        """Return the fit under a setting."""
        runs, states = self.runs(setting.components), ()
        prior = em.Prior(setting.borrowing, setting.ridge)
        if setting.components == 1 and len(runs.statistics.count) > 1:
            states = runs.mixtures(prior, setting.df) if self.thoroughness is FINAL else ()  # type: ignore[assignment]
            runs = replace(runs, statistics=runs.statistics.averaged())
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


def own_cases(scores: Scores, rows: Rows) -> Cases:
    """Read each row as its own class does."""
    classes = strata(scores.schema, rows)
    if scores.is_shared:
        return scores.read(rows)(0).cases
    members = [np.flatnonzero(classes == k) for k in np.unique(classes)]
    parts = [scores.read(rows.take(own))(classes[own[0]]).cases for own in members]
    order = np.argsort(np.concatenate(members))

    def joined(name: str, parts: Sequence[Any]) -> Array:
        return np.concatenate([getattr(part, name) for part in parts])[order]

    box = None
    if first := parts[0].box:
        boxes: list[Any] = [part.box for part in parts]
        resolved = np.average(
            [box.resolved for box in boxes], axis=0, weights=list(map(len, parts))
        )
        box = Box(first.columns, joined("lower", boxes), joined("upper", boxes), resolved)
    return Cases(joined("scores", parts), joined("flags", parts), joined("variance", parts), box)


def _class_moments(scores: Scores, rows: Rows) -> tuple[Moments, ...]:
    values = own_cases(scores, rows).scores
    classes = np.where(np.isnan(rows.features).any(axis=1), -1, strata(scores.schema, rows))
    each = (classes == k for k in range(len(scores.schema.classes) or 1))
    moments = (
        Moments.of(values[own], covariance=rows.covariance.take(own), weight=rows.weights[own])
        for own in each
    )
    return tuple(replace(m, scatter=m.scatter * scores.schema.row_variance) for m in moments)


class Choice(NamedTuple):
    """A ``setting``, and the ``loss`` of held-out rows under it."""

    setting: Any
    loss: Loss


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

    marginals: Mapping[str, Callable[[Source], Scores]]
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
        count = SINGLE_FOLDS if setting.components == 1 else MIXTURE_FOLDS
        count, enough = _affordable(training, count, TUNING_ROWS)
        return [
            (
                fold.thinned(enough),
                self.learner(others, setting.marginals, CALIBRATING).density(setting),
            )
            for others, fold in training.splits(count, enough)
        ]

    def sizes(self, source: Source, training: TrainingRows, scores: Scores) -> tuple[int, ...]:
        """Return the numbers of components, above one, that the rows allow."""
        people = np.bincount(training.classes, training.weighted.person).max()
        rank = len(scores.source)
        is_possible = (
            people >= 3 * PEOPLE_PER_COMPONENT
            and 0 < rank + len(scores.column)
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
        return tuple(
            size for size in SIZES if (size / 2 + 1) * PEOPLE_PER_COMPONENT <= people * 0.75
        )


@dataclass(frozen=True)
class Search:
    """The one search: coordinate descent on the held-out loss of some of the training rows."""

    mixtures: Mixtures
    source: Source
    whole: TrainingRows

    @cached_property
    def training(self) -> TrainingRows:
        """The rows that are tuned on."""
        return self.whole.thinned(max(TUNING_ROWS, CLASS_ROWS // 10 * len(self.source.class_rows)))

    @cached_property
    def splits(self) -> list[tuple[TrainingRows, TrainingRows]]:
        """The other rows of each fold, and its own."""
        has_targets = self.whole.schema.label and not self.whole.schema.classes
        count, enough = _affordable(
            self.training, SEARCH_FOLDS, SEARCH_ROWS // (2 if has_targets else 1)
        )
        return [
            (others, fold.thinned(enough)) for others, fold in self.training.splits(count, enough)
        ]

    @cached_property
    def held_out(self) -> HeldOut:
        """The folds."""
        return HeldOut(self.training, [fold for _, fold in self.splits])

    def __post_init__(self) -> None:
        vars(self)["_prepared"] = cache(self._prepare)
        vars(self)["tried"] = cache(self._try)

    def _prepare(self, name: str) -> list[tuple[Learner, list]]:
        prepared = []
        for others, fold in self.splits:
            learner = self.mixtures.learner(others, name, SEARCHING)
            reading = learner.scores.read(fold.rows)
            prepared.append((learner, [reading(k) for k in range(len(self.source.class_rows))]))
        return prepared

    def _try(self, name: str, components: int, borrowing: float, ridge: float) -> Choice:
        self.source.tick()
        setting = Setting(name, components, borrowing, ridge, np.inf)
        dfs, tables = self.mixtures.dfs, []
        for number, (learner, readings) in enumerate(self._prepared(name)):  # type: ignore[attr-defined]
            density = learner.density(setting)
            if self.held_out.has_targets:
                scores = learner.scores.of_targets(self.held_out.targets[number][0])
                joint, given = density.parabolas(readings[0])
                tables.append(
                    [
                        joint.rough().log_density(scores, df)
                        - interpolated(given.table(df), scores)
                        for df in dfs
                    ]
                )
            else:
                tables.append(density.tables(readings, dfs))
        each = zip(dfs, zip(*tables, strict=True), strict=True)
        weight, power = self.mixtures.of_features, self.mixtures.power
        return least(
            [
                Choice(replace(setting, df=df), self.held_out.loss(t, weight, power))
                for df, t in each
            ]
        )

    def loss_of(self, densities: Sequence[Density]) -> Loss:
        """Return the loss of any densities, one for each fold."""
        if not densities:
            return Loss(0.0, 1.0, np.zeros(1))
        tables = [self.held_out.table(density, number) for number, density in enumerate(densities)]
        return self.held_out.loss(tables, self.mixtures.of_features, self.mixtures.power)

    def _climbed(
        self, names: Sequence[str], sizes: Sequence[int], starts: Sequence[tuple]
    ) -> Choice:
        tried: Any = self.tried  # type: ignore[attr-defined]
        # One component of one class has nothing to borrow from.
        alone = sizes[0] == 1 == len(self.source.class_rows)
        grids = names, sizes, [starts[0][2]] if alone else BORROWINGS, RIDGES
        start = min(starts, key=lambda start: round(tried(*start).loss.total, 3))
        return tried(*climb(lambda *choice: tried(*choice).loss.total, grids, [start]))

    def single(self) -> Choice:
        """Choose the best setting of one component."""
        names = list(self.mixtures.marginals)
        each = [
            self._climbed([name], [1], [(name, 1, 1.5, 0.02), (name, 1, 1.5, 0.25)])
            for name in names[: self._breadth]
        ]
        return least(each)

    @property
    def _breadth(self) -> int | None:
        return 1 if _work(self.training) > SETTING_WORK else None

    def several(self, first: str) -> Choice | None:
        """Choose the best setting of several components, if the rows allow any.

        The search starts from the marginals that are named ``first``.
        """
        names = [name for name in self.mixtures.marginals if name not in self.mixtures.single_only]
        if not names or not self.splits:
            return None
        first = first if first in names else names[0]
        scores = self._prepared(first)[0][0].scores  # type: ignore[attr-defined]
        if not (sizes := self.mixtures.sizes(self.source, self.training, scores)):
            return None
        return self._climbed(names, sizes, [(first, sizes[:2][-1], 1.5, 0.02)])

    def grown(self, setting: Setting) -> Setting:
        """Give the whole table more components than the folds had, as the root of its rows."""
        if setting.components == 1 or self.mixtures.components:
            return setting
        growth = np.sqrt(len(self.whole) / len(self.splits[0][0]))
        return replace(setting, components=min(round(growth * setting.components), MAX_COMPONENTS))

    def best(self, simplest: Choice | None = None) -> Any:
        """Choose a mixture if it clearly beats the ``simplest`` choice, by default one component."""
        if not self.splits:
            return (
                simplest.setting
                if simplest
                else Setting(
                    next(iter(self.mixtures.marginals)), 1, 8.0, 0.55, self.mixtures.dfs[-1]
                )
            )
        simplest = simplest or self.single()
        several = self.several(simplest.setting.marginals)
        if several and self.mixtures.components:
            return several.setting
        return (
            self.grown(several.setting)
            if several and several.loss.beats(simplest.loss)
            else simplest.setting
        )


def least(choices: Sequence[Choice]) -> Choice:
    """Return the first choice of the least loss, lest rounding error choose between equals."""
    return min(choices, key=lambda choice: round(choice.loss.total, 3))


def _work(training: TrainingRows) -> float:
    """Return about how many multiplications it takes to factorise a fit and to score its rows."""
    schema: Schema = training.schema
    width = sum(len(column.levels) if column.unordered else 1 for column in schema.features)
    return (
        (len(schema.classes) or 1)
        * width**2
        * (SEARCH_FOLDS * width + min(len(training), SEARCH_ROWS))
    )


def _affordable(training: TrainingRows, folds: int, rows: int) -> tuple[int, int]:
    """Return the folds, and the rows to hold out: fewer of both where they are costly."""
    share = SETTING_WORK / _work(training)
    if share >= 1:
        return folds, rows
    return min(folds, MIXTURE_FOLDS), max(
        int(share * min(rows, len(training))), min(rows // 2, len(training) // 2)
    )
