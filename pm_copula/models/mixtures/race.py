"""Compare settings by their held-out loss, on no more folds than it takes to tell them apart.

References
----------
Maron and Moore (1997). The racing algorithm: model selection for lazy learners. Artificial
Intelligence Review 11, 193-225.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.source import Source
from pm_copula.models.held_out import LEAST_GAIN, HeldOut, Loss
from pm_copula.models.mixtures.density import Setting
from pm_copula.models.mixtures.fitting import (
    CLASS_ROWS,
    SEARCH_FOLDS,
    SEARCH_ROWS,
    SEARCHING,
    Learner,
    Mixtures,
    Thoroughness,
    affordable,
)
from pm_copula.models.mixtures.scores import Reading
from pm_copula.models.training import TrainingRows

# Losses within so many nats a row are as good as each other.
TIE = 0.002
# A comparison stops once the other folds would have to err by so many standard errors to turn it
# by more than a tie. The error is known only from so many units on.
SURE_ERRORS = 3.0
LEAST_UNITS = 10


class Choice(NamedTuple):
    """A ``setting``, and the ``loss`` under it of so many folds, which are fitted on demand."""

    setting: Any
    loss: Callable[[int], Loss]


@dataclass
class Fold:
    """A ``learner`` of the other rows, and a fold's own as each class reads them."""

    learner: Learner
    readings: list[Reading]
    targets: Array | None
    _last: tuple[Setting, Callable[[float], Array]] | None = None

    def table(self, setting: Setting) -> Array:
        """Score the rows, one interval at a time. Other tails of the last setting take no fit."""
        normal = replace(setting, df=np.inf)
        if self._last is None or self._last[0] != normal:
            self._last = normal, self.learner.density(normal).by_tails(self.readings, self.targets)
        return self._last[1](setting.df)

    def exact(self, setting: Setting) -> Array:
        """Score the rows in each class, as the fitted model would."""
        density = self.learner.density(setting)
        return np.column_stack([density.in_class(x, k) for k, x in enumerate(self.readings)])


class Race:
    """Tries ``mixtures`` on the folds of some of the ``whole`` sample of a ``source``."""

    def __init__(self, mixtures: Mixtures, source: Source, whole: TrainingRows) -> None:
        self.mixtures, self.source = mixtures, source
        self.classes = len(source.class_rows)
        self.training = whole.thinned(max(TUNING_ROWS, CLASS_ROWS // 10 * self.classes))
        rows = SEARCH_ROWS // (2 if whole.schema.has_target else 1)
        count, enough = affordable(self.training, SEARCH_FOLDS, rows)
        splits = list(self.training.splits(count, enough))
        self.splits = [(others, fold.thinned(enough // len(splits))) for others, fold in splits]
        self.held_out = HeldOut(self.training, [fold for _, fold in self.splits])
        self.rows = sum(map(len, self.held_out.folds))
        self._folds: dict[tuple[str, int, Thoroughness], Fold] = {}

    def fold(self, name: str, number: int, thoroughness: Thoroughness = SEARCHING) -> Fold:
        """Prepare the fold of that ``number`` under the marginals of that ``name``."""
        key = name, number, thoroughness
        if key in self._folds:
            return self._folds[key]
        others, own = self.splits[number]
        if thoroughness is SEARCHING:
            learner = self.mixtures.learner(others, name, thoroughness)
            readings = self._readings(learner, learner.scores.read(own.rows))
        else:
            hasty = self.fold(name, number)
            learner = replace(hasty.learner, thoroughness=thoroughness, _runs={})
            readings = hasty.readings
        self._folds[key] = Fold(learner, readings, self.held_out.candidate_targets[number])
        return self._folds[key]

    def _readings(self, learner: Learner, read: Callable[[int], Reading]) -> list[Reading]:
        readings = [read(k) for k in range(1 if learner.scores.is_shared else self.classes)]
        if np.isinf(self.mixtures.dfs).all():
            # Under normal tails, one row beyond all the others would choose the ridge.
            reach = -ndtri(0.5 / len(learner.training))
            stray = np.all([abs(reading.cases.scores) > reach for reading in readings], axis=0)
            readings = [reading.winsorised(reach, stray) for reading in readings]
        return readings * (self.classes // len(readings))

    def choice(self, setting: Any, table: Callable[[int], Array]) -> Choice:
        """Offer a setting, under which ``table`` scores the rows of a fold of that number."""
        table = cache(table)
        held_out, mixtures, tick = self.held_out, self.mixtures, self.source.tick

        @cache
        def loss(folds: int) -> Loss:
            tick()
            tables = list(map(table, range(folds)))
            return held_out.loss(tables, mixtures.of_features, mixtures.power)

        return Choice(setting, loss)

    def of_mixture(self, setting: Setting, thoroughness: Thoroughness = SEARCHING) -> Choice:
        """Offer the setting of a mixture."""
        fold = partial(self.fold, setting.marginals, thoroughness=thoroughness)
        return self.choice(setting, lambda number: fold(number).table(setting))

    def wins(self, new: Choice, old: Choice, least: float, errors: float = 0.0) -> bool:
        """Tell whether a choice gains ``least`` nats on all folds, and so many standard ``errors``.

        The folds take turns only until the others are unlikely to change the answer.
        """
        rows, excess = np.cumsum([len(fold) for fold in self.held_out.folds]), 0.0
        for folds, growth in enumerate(self.rows / rows, 1):
            first, second = new.loss(folds), old.loss(folds)
            gain = second.total - first.total
            gain += (growth - 1) * (second.by_unit.sum() - first.by_unit.sum())
            error = np.sqrt(growth) * first.error(second)
            excess = gain - max(least, errors * error) if errors else gain - least
            doubt = SURE_ERRORS * error * np.sqrt(growth - 1)
            # A choice that has to win clearly is not let in by a tie.
            slack = TIE * self.rows * (-1 if errors and excess > 0 else 1)
            if len(first.by_unit) >= LEAST_UNITS and abs(excess) + slack >= doubt:
                break
        return bool(excess > 0)

    def least(self, choices: Sequence[Choice]) -> Choice:
        """Return the best choice on all folds, which an outlier in any one of them may decide.

        A later one has to gain clearly.
        """
        folds, best = len(self.splits), choices[0]
        for choice in choices[1:] if folds else ():
            if choice.loss(folds).total < best.loss(folds).total - LEAST_GAIN:
                best = choice
        return best
