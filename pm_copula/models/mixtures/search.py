"""The one search: coordinate descent on the held-out loss of some of the training rows."""

from collections.abc import Sequence
from dataclasses import astuple, replace
from functools import cache, reduce
from typing import Any

import numpy as np

from pm_copula.closed_form.calibration.search import Point, descend
from pm_copula.data.source import Source
from pm_copula.models.held_out import LEAST_GAIN, STANDARD_ERRORS
from pm_copula.models.mixtures.density import Setting
from pm_copula.models.mixtures.fitting import (
    MAX_COMPONENTS,
    PATIENT,
    SEARCHING,
    Mixtures,
    Thoroughness,
    is_costly,
)
from pm_copula.models.mixtures.race import TIE, Choice, Race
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
# For rows that are too few to hold any out.
CAUTIOUS = 8.0, 0.55


class Search:
    """Chooses among ``mixtures`` for the ``whole`` sample of a ``source``."""

    def __init__(self, mixtures: Mixtures, source: Source, whole: TrainingRows) -> None:
        self.mixtures, self.source, self.whole = mixtures, source, whole
        self.race = Race(mixtures, source, whole)
        self._tried = cache(self.race.of_mixture)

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
        borrowings = [start.borrowing] if sizes[0] == 1 == self.race.classes else BORROWINGS
        cost = RIDGE_COST * max(self.mixtures.of_features, LEAST_WEIGHT) * self.race.rows

        def wins(ahead: Point, point: Point) -> bool:
            new, old = (self._tried(Setting(*x), thoroughness) for x in (ahead, point))
            charge = cost * (np.sqrt(new.setting.ridge) - np.sqrt(old.setting.ridge))
            return self.race.wins(new, old, LEAST_GAIN + charge)

        grids = names or [start.marginals], sizes, borrowings, RIDGES, self.mixtures.dfs
        return self._tried(Setting(*descend(wins, grids, astuple(start))), thoroughness)

    def single(self) -> Choice:
        """Choose the best setting of one component: the marginals and the rest by turns."""
        names = list(self.mixtures.marginals)[: 1 if is_costly(self.race.training) else None]
        best, settled = self._tried(self._start(names[0], 1), SEARCHING), []
        while True:
            settings = (replace(best.setting, marginals=name) for name in names)
            rivals = [self._tried(x, SEARCHING) for x in settings if x != best.setting]
            leader = reduce(self._better_marginals, rivals, best)
            if leader.setting.marginals in settled:
                return leader
            settled.append(leader.setting.marginals)
            best = self._descended(leader.setting)

    def _better_marginals(self, old: Choice, new: Choice) -> Choice:
        """Of marginals whose losses tie, take those that fit the features best."""
        tie = TIE * self.race.rows
        if self.race.wins(new, old, tie):
            return new
        if self.race.wins(old, new, tie):
            return old
        return min(old, new, key=lambda one: round(one.loss(len(self.race.splits)).of_features, 3))

    def several(self, first: str) -> Choice | None:
        """Choose the best setting of several components, from the marginals named ``first``."""
        names = [name for name in self.mixtures.marginals if name not in self.mixtures.single_only]
        if not names:
            return None
        names.sort(key=lambda name: name != first)
        scores = self.race.fold(names[0], 0).learner.scores
        if not (sizes := self.mixtures.sizes(self.source, self.race.training, scores)):
            return None
        return self._descended(self._start(names[0], sizes[0]), names, sizes)

    def _grown(self, setting: Setting) -> Setting:
        """Carry a setting from the folds to the whole table, which has more rows.

        Components that were chosen grow as the root of the rows, and the ridge's odds fall so.
        """
        growth, count = np.sqrt(len(self.whole) / len(self.race.splits[0][0])), setting.components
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
        if not is_mixture or self.race.fold(name, 0).learner.scores.intervals < 2:
            return single
        setting = self._descended(single.setting, thoroughness=PATIENT).setting
        return self.race.choice(
            setting, lambda number: self.race.fold(name, number, PATIENT).exact(setting)
        )

    def _beats(self, several: Choice, simplest: Choice) -> bool:
        worthwhile = LEAST_ROW_GAIN * self.mixtures.of_features * self.race.rows
        return self.race.wins(several, simplest, max(worthwhile, LEAST_GAIN), STANDARD_ERRORS)

    def best(self, simplest: Choice | None = None) -> Any:
        """Choose a mixture if it clearly beats the ``simplest`` choice, or one component."""
        if not self.race.splits:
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
