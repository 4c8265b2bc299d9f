"""The one search: coordinate descent on the held-out loss of some of the training rows.

References
----------
Maron and Moore (1997). The racing algorithm: model selection for lazy learners. Artificial
Intelligence Review 11, 193-225.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.search import Point, descend
from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.source import Source
from pm_copula.models.held_out import LEAST_GAIN, STANDARD_ERRORS, HeldOut, Loss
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
    Thoroughness,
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
# A comparison stops once the other folds would have to err by so many standard errors to turn it.
SURE_ERRORS = 3.0
# For rows that are too few to hold any out.
CAUTIOUS = 8.0, 0.55


class Choice(NamedTuple):
    """A ``setting``, and the ``loss`` under it of so many folds, which are fitted on demand."""

    setting: Any
    loss: Callable[[int], Loss]


class Search:
    """Chooses among ``mixtures`` by the folds of some of the ``whole`` sample of a ``source``."""

    def __init__(self, mixtures: Mixtures, source: Source, whole: TrainingRows) -> None:
        self.mixtures, self.source, self.whole = mixtures, source, whole
        self.classes = len(source.class_rows)
        self.training = whole.thinned(max(TUNING_ROWS, CLASS_ROWS // 10 * self.classes))
        rows = SEARCH_ROWS // (2 if whole.schema.has_target else 1)
        count, enough = affordable(self.training, SEARCH_FOLDS, rows)
        splits = list(self.training.splits(count, enough))
        self.splits = [(others, fold.thinned(enough // len(splits))) for others, fold in splits]
        self.held_out = HeldOut(self.training, [fold for _, fold in self.splits])
        self.rows = sum(map(len, self.held_out.folds))
        self._folds: dict[tuple[str, int, Thoroughness], _Fold] = {}
        self._choices: dict[tuple[Setting, Thoroughness], Choice] = {}

    def _fold(self, name: str, number: int, thoroughness: Thoroughness = SEARCHING) -> "_Fold":
        key = name, number, thoroughness
        if key in self._folds:
            return self._folds[key]
        others, own = self.splits[number]
        if thoroughness is SEARCHING:
            learner = self.mixtures.learner(others, name, thoroughness)
            readings = self._readings(learner, learner.scores.read(own.rows))
        else:
            hasty = self._fold(name, number)
            learner = replace(hasty.learner, thoroughness=thoroughness, _runs={})
            readings = hasty.readings
        self._folds[key] = _Fold(learner, readings, self.held_out.candidate_targets[number])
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

    def _tried(self, setting: Setting, thoroughness: Thoroughness = SEARCHING) -> Choice:
        fold = partial(self._fold, setting.marginals, thoroughness=thoroughness)
        choice = self.choice(setting, lambda number: fold(number).table(setting))
        return self._choices.setdefault((setting, thoroughness), choice)

    def _wins(self, new: Choice, old: Choice, least: float, errors: float = 0.0) -> bool:
        """Tell whether a choice gains ``least`` nats on all folds, and so many standard ``errors``.

        The folds take turns only until the others are unlikely to change the answer.
        """
        rows = np.cumsum([len(fold) for fold in self.held_out.folds])
        for folds, growth in enumerate(self.rows / rows, 1):
            first, second = new.loss(folds), old.loss(folds)
            gain = second.total - first.total
            gain += (growth - 1) * (second.by_unit.sum() - first.by_unit.sum())
            error = np.sqrt(growth) * first.error(second)
            excess = gain - max(least, errors * error) if errors else gain - least
            if abs(excess) + TIE * self.rows >= SURE_ERRORS * error * np.sqrt(growth - 1):
                return bool(excess > 0)
        return False

    def least(self, choices: Sequence[Choice]) -> Choice:
        """Return the choice of the least loss, where a later one has to gain clearly."""
        return reduce(lambda old, new: new if self._wins(new, old, LEAST_GAIN) else old, choices)

    def _start(self, name: str, size: int) -> Setting:
        """Return where a descent starts, with tails of middling weight."""
        dfs, prior = self.mixtures.dfs, FOR_FEATURES if self.mixtures.of_features else FOR_LABELS
        return Setting(name, size, *prior, dfs[len(dfs) // 2])

    def _descended(
        self,
        start: Setting,
        names: Sequence[str] = (),
        sizes: Sequence[int] = (1,),
        thoroughness: Thoroughness = SEARCHING,
    ) -> Choice:
        """Descend on the prior and the tails, and among any ``names`` and ``sizes``."""
        # One component of one class has nothing to borrow from.
        borrowings = [start.borrowing] if sizes[0] == 1 == self.classes else BORROWINGS
        cost = RIDGE_COST * max(self.mixtures.of_features, LEAST_WEIGHT) * self.rows

        def wins(ahead: Point, point: Point) -> bool:
            new, old = (self._tried(Setting(*x), thoroughness) for x in (ahead, point))
            charge = cost * (np.sqrt(new.setting.ridge) - np.sqrt(old.setting.ridge))
            return self._wins(new, old, LEAST_GAIN + charge)

        grids = names or [start.marginals], sizes, borrowings, RIDGES, self.mixtures.dfs
        return self._tried(Setting(*descend(wins, grids, astuple(start))), thoroughness)

    def single(self) -> Choice:
        """Choose the best setting of one component: the marginals and the rest by turns."""
        names = list(self.mixtures.marginals)[: 1 if is_costly(self.training) else None]
        best, settled = self._tried(self._start(names[0], 1)), []
        while True:
            others = [name for name in names if name != best.setting.marginals]
            rivals = [self._tried(replace(best.setting, marginals=name)) for name in others]
            leader = reduce(self._better_marginals, rivals, best)
            if leader.setting.marginals in settled:
                return leader
            settled.append(leader.setting.marginals)
            best = self._descended(leader.setting)

    def _better_marginals(self, old: Choice, new: Choice) -> Choice:
        tie = TIE * self.rows
        if self._wins(new, old, tie):
            return new
        if self._wins(old, new, tie):
            return old
        return min(old, new, key=lambda one: round(one.loss(len(self.splits)).of_features, 3))

    def several(self, first: str) -> Choice | None:
        """Choose the best setting of several components, from the marginals named ``first``."""
        names = [name for name in self.mixtures.marginals if name not in self.mixtures.single_only]
        if not names:
            return None
        names.sort(key=lambda name: name != first)
        scores = self._fold(names[0], 0).learner.scores
        if not (sizes := self.mixtures.sizes(self.source, self.training, scores)):
            return None
        return self._descended(self._start(names[0], sizes[0]), names, sizes)

    def _grown(self, setting: Setting) -> Setting:
        """Carry a setting from the folds to the whole table, which has more rows.

        Components that were chosen grow as the root of the rows, and the ridge's odds fall so.
        """
        growth, count = np.sqrt(len(self.whole) / len(self.splits[0][0])), setting.components
        if count > 1 and not self.mixtures.components:
            count = min(round(growth * count), MAX_COMPONENTS)
        own_rows = (1 - setting.ridge) * float(growth)
        return replace(setting, components=count, ridge=setting.ridge / (setting.ridge + own_rows))

    def _reconsidered(self, single: Choice) -> Choice:
        """Give one component longer chains, and take its intervals jointly, as its own fit would.

        Mixtures start from the mean scores of intervals, and so suffer less from haste.
        """
        name = single.setting.marginals
        is_mixture = isinstance(single.setting, Setting)
        if not is_mixture or self._fold(name, 0).learner.scores.intervals < 2:
            return single
        setting = self._descended(single.setting, thoroughness=PATIENT).setting
        return self.choice(setting, lambda number: self._fold(name, number, PATIENT).exact(setting))

    def _beats(self, several: Choice, simplest: Choice) -> bool:
        worthwhile = LEAST_ROW_GAIN * self.mixtures.of_features * self.rows
        return self._wins(several, simplest, max(worthwhile, LEAST_GAIN), STANDARD_ERRORS)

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


@dataclass
class _Fold:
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
