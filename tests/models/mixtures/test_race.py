"""Comparisons that stop early, against those on every fold."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import pm_copula as pmc
from pm_copula.data.table import Table
from pm_copula.models.mixtures.fitting import Mixtures
from pm_copula.models.mixtures.race import Race
from pm_copula.models.training import TrainingRows


def race_of(rows, groups=None):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=rows)})
    source = pmc.YADA()._source(Table.of(table, None, None, None, groups=groups).for_fitting()[0])
    return Race(Mixtures({}, None, (np.inf,), 1.0, 1.0), source, TrainingRows.of(source, rows))


def offered(race, gains, scored):
    """Offer a setting under which the rows of each fold have these log densities."""

    def table(number):
        scored[number] += 1
        return gains[number][:, None]

    return race.choice(None, table)


def compared(race, gains):
    scored = Counter()
    old = offered(race, [0 * own for own in gains], Counter())
    return race.wins(offered(race, gains, scored), old, 0.5), scored


@pytest.mark.parametrize("mean", [-1.0, 1.0])
def test_a_clear_difference_takes_one_fold(mean):
    race, rng = race_of(400), np.random.default_rng(0)
    wins, scored = compared(race, [rng.normal(mean, 1, len(f)) for f in race.held_out.folds])
    assert wins == (mean > 0) and scored == {0: 1}


def test_stopping_early_hardly_ever_changes_the_answer():
    race, rng = race_of(400), np.random.default_rng(0)
    agree, folds = [], []
    for mean in rng.normal(0, 0.3, 300):
        gains = [rng.normal(mean, 1, len(fold)) for fold in race.held_out.folds]
        wins, scored = compared(race, gains)
        agree.append(wins == (np.concatenate(gains).sum() > 0.5))
        folds.append(scored.total())
    assert np.mean(agree) >= 0.99 and np.mean(folds) < 2.5


def test_a_slight_lead_in_the_first_fold_is_no_clear_win():
    race = race_of(400)
    level = [np.zeros(len(fold)) for fold in race.held_out.folds]
    lead = [level[0] + 0.003, *level[1:]]
    assert not race.wins(offered(race, lead, Counter()), offered(race, level, Counter()), 0.5, 1.0)


def test_one_group_does_not_decide():
    race = race_of(400, groups=np.arange(400) % 4)
    gains = [np.full(len(fold), -1.0 if k else 1.0) for k, fold in enumerate(race.held_out.folds)]
    assert compared(race, gains) == (False, dict.fromkeys(range(4), 1))


def test_the_least_loss_sees_an_outlier_in_the_last_fold():
    race = race_of(400)
    safe = [np.zeros(len(fold)) for fold in race.held_out.folds]
    frail = [own + 0.1 for own in safe]
    frail[-1][0] = -1000
    choices = [offered(race, gains, Counter()) for gains in (frail, safe)]
    assert race.least(choices) is choices[1]
