"""The one search: coordinate descent on the held-out loss of some of the training rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.search import LEAST_GAIN, descend
from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.source import Source
from pm_copula.models.density import Density
from pm_copula.models.held_out import HeldOut, Loss
from pm_copula.models.mixtures.density import Setting
from pm_copula.models.mixtures.fitting import (
    CLASS_ROWS,
    MAX_COMPONENTS,
    PATIENT,
    SEARCH_FOLDS,
    SEARCH_ROWS,
    SEARCHING,
    Learner,
    Mixtures,
    affordable,
    is_costly,
)
from pm_copula.models.mixtures.scores import Reading
from pm_copula.models.training import TrainingRows

BORROWINGS = (0.003, 0.05, 0.3, 1.5, 8.0, 60.0)
RIDGES = (1e-4, 0.003, 0.02, 0.08, 0.25, 0.55, 0.9)
# The borrowing and the ridge from which the searches start.
FOR_LABELS = 1.5, 0.08
FOR_FEATURES = 1.5, 0.003
# A ridge biases correlations and imputed cells, which costs a density little. So it is charged so
# many nats a row, times its root, times the weight of the features' loss or at least the second.
RIDGE_COST = 0.2
LEAST_WEIGHT = 0.05
# A mixture is worth its cost if it gains so many nats a row in the features' loss.
LEAST_ROW_GAIN = 0.01
# Of marginals whose losses lie within so many nats a row, those that fit the features best win.
TIE = 0.002
# For rows that are too few to hold any out.
CAUTIOUS = 8.0, 0.55


class Choice(NamedTuple):
    """A ``setting``, and the ``loss`` of held-out rows under it."""

    setting: Any
    loss: Loss


def least(choices: Sequence[Choice]) -> Choice:
    """Return the choice of the least loss, where a later one has to gain clearly."""
    best = choices[0]
    for choice in choices[1:]:
        best = choice if choice.loss.total < best.loss.total - LEAST_GAIN else best
    return best


class Search:
    """Chooses among ``mixtures`` by the folds of some of the ``whole`` sample of a ``source``."""

    def __init__(self, mixtures: Mixtures, source: Source, whole: TrainingRows) -> None:
        self.mixtures, self.source, self.whole = mixtures, source, whole
        self.classes = len(source.class_rows)
        self.training = whole.thinned(max(TUNING_ROWS, CLASS_ROWS // 10 * self.classes))
        rows = SEARCH_ROWS // (2 if whole.schema.has_target else 1)
        count, enough = affordable(self.training, SEARCH_FOLDS, rows)
        splits = self.training.splits(count, enough)
        self.splits = [(others, fold.thinned(enough)) for others, fold in splits]
        self.held_out = HeldOut(self.training, [fold for _, fold in self.splits])
        self.rows = sum(map(len, self.held_out.folds))
        self._learners: dict[str, list[tuple[Learner, list]]] = {}
        self._measured: tuple[Setting | None, list[Callable[[float], Array]]] = None, []

    def _prepared(self, name: str) -> list[tuple[Learner, list]]:
        """Return each fold's learner, and its own rows as each class reads them."""
        if name not in self._learners:
            learners = [self.mixtures.learner(x, name, SEARCHING) for x, _ in self.splits]
            folds = zip(learners, self.held_out.folds, strict=True)
            each = [(learner, learner.scores.read(fold.rows)) for learner, fold in folds]
            self._learners[name] = [(x, self._readings(x, read)) for x, read in each]
        return self._learners[name]

    def _readings(self, learner: Learner, read: Callable[[int], Reading]) -> list[Reading]:
        readings = [read(k) for k in range(1 if learner.scores.is_shared else self.classes)]
        if np.isinf(self.mixtures.dfs).all():
            # Under normal tails, one row beyond all the others would choose the ridge.
            reach = -ndtri(0.5 / len(learner.training))
            stray = np.all([abs(reading.cases.scores) > reach for reading in readings], axis=0)
            readings = [reading.winsorised(reach, stray) for reading in readings]
        return readings * (self.classes // len(readings))

    def loss(self, setting: Setting) -> Loss:
        """Return the loss under a setting. Other tails of the last one take no new fit."""
        self.source.tick()
        normal = replace(setting, df=np.inf)
        if self._measured[0] != normal:
            prepared = self._prepared(setting.marginals)
            targets = self.held_out.candidate_targets
            self._measured = (
                normal,
                [
                    learner.density(normal).by_tails(readings, own)
                    for (learner, readings), own in zip(prepared, targets, strict=True)
                ],
            )
        return self._loss([table(setting.df) for table in self._measured[1]])

    def loss_of(self, densities: Sequence[Density]) -> Loss:
        """Return the loss of any densities, one for each fold."""
        tables = [self.held_out.table(density, number) for number, density in enumerate(densities)]
        return self._loss(tables) if tables else Loss(0.0, 1.0, np.zeros(1))

    def _loss(self, tables: Sequence[Array]) -> Loss:
        return self.held_out.loss(tables, self.mixtures.of_features, self.mixtures.power)

    def _descended(self, names: Sequence[str], sizes: Sequence[int]) -> Choice:
        """Descend from the first marginals and size, and from tails of middling weight."""
        dfs, of_features = self.mixtures.dfs, self.mixtures.of_features
        borrowing, ridge = FOR_FEATURES if of_features else FOR_LABELS
        start = names[0], sizes[0], borrowing, ridge, dfs[len(dfs) // 2]
        # One component of one class has nothing to borrow from.
        borrowings = [borrowing] if sizes[0] == 1 == self.classes else BORROWINGS
        cost = RIDGE_COST * max(of_features, LEAST_WEIGHT) * self.rows
        loss = cache(lambda *point: self.loss(Setting(*point)))
        grids = names, sizes, borrowings, RIDGES, dfs
        end = descend(lambda *x: loss(*x).total + cost * np.sqrt(x[3]), grids, start)
        return Choice(Setting(*end), loss(*end))

    def single(self) -> Choice:
        """Choose the best setting of one component."""
        names = list(self.mixtures.marginals)[: 1 if is_costly(self.training) else None]
        each = [self._descended([name], [1]) for name in names]
        tied = min(choice.loss.total for choice in each) + TIE * self.rows
        each = [choice for choice in each if choice.loss.total <= tied]
        return min(each, key=lambda choice: round(choice.loss.of_features, 3))

    def several(self, first: str) -> Choice | None:
        """Choose the best setting of several components, from the marginals named ``first``."""
        names = [name for name in self.mixtures.marginals if name not in self.mixtures.single_only]
        if not names:
            return None
        names.sort(key=lambda name: name != first)
        scores = self._prepared(names[0])[0][0].scores
        if not (sizes := self.mixtures.sizes(self.source, self.training, scores)):
            return None
        return self._descended(names, sizes)

    def _grown(self, setting: Setting) -> Setting:
        """Carry a setting from the folds to the whole table, which has more rows.

        Components that were chosen grow as the root of the rows, and the ridge keeps its worth in
        rows of a component.
        """
        growth, count = len(self.whole) / len(self.splits[0][0]), setting.components
        if count > 1 and not self.mixtures.components:
            count = min(round(np.sqrt(growth) * count), MAX_COMPONENTS)
        own_rows = (1 - setting.ridge) * growth * setting.components / count
        return replace(setting, components=count, ridge=setting.ridge / (setting.ridge + own_rows))

    def _reconsidered(self, single: Choice) -> Choice:
        """Give one component longer chains, and take its intervals jointly, as its own fit would.

        Mixtures start from the mean scores of intervals, and so suffer less from haste.
        """
        name = single.setting.marginals
        if (
            not isinstance(single.setting, Setting)
            or self._prepared(name)[0][0].scores.intervals < 2
        ):
            return single
        self._learners[name] = [
            (Learner(hasty.training, hasty.scores, PATIENT, hasty.even), readings)
            for hasty, readings in self._learners[name]
        ]
        self._measured = None, []
        setting, tables = self._descended([name], [1]).setting, []
        for learner, readings in self._learners[name]:
            density = learner.density(setting)
            tables.append(np.column_stack([density.in_class(x, k) for k, x in enumerate(readings)]))
        return Choice(setting, self._loss(tables))

    def _beats(self, several: Choice, simplest: Choice) -> bool:
        worthwhile = LEAST_ROW_GAIN * self.mixtures.of_features * self.rows
        gain = simplest.loss.total - several.loss.total
        return gain > worthwhile and several.loss.beats(simplest.loss)

    def best(self, simplest: Choice | None = None) -> Any:
        """Choose a mixture if it clearly beats the ``simplest`` choice, or one component."""
        if not self.splits:
            name, df = next(iter(self.mixtures.marginals)), self.mixtures.dfs[-1]
            return simplest.setting if simplest else Setting(name, 1, *CAUTIOUS, df)
        simplest = simplest or self.single()
        several = self.several(simplest.setting.marginals)
        if several and self.mixtures.components:
            simplest = several
        elif several and self._beats(several, simplest):
            simplest = self._reconsidered(simplest)
            simplest = several if self._beats(several, simplest) else simplest
        chosen = simplest.setting
        return self._grown(chosen) if isinstance(chosen, Setting) else chosen
