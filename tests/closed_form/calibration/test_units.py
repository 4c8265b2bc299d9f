"""Finding the rows that belong together, against simulated panels and independent rows."""

import numpy as np
import pytest
from sklearn import datasets

from pm_copula.closed_form.calibration import units


def panel(people, each, noise, columns=5):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(people), each)
    return rng.normal(rng.normal(size=(people, columns))[who], noise), who


def clumps(values, classes=None):
    classes = np.zeros(len(values), int) if classes is None else classes
    return units.clumps(units.standardised(values, classes), classes)


def runs(values, classes=None):
    classes = np.zeros(len(values), int) if classes is None else classes
    return units.runs(units.standardised(values, classes), classes, np.arange(len(values)))


def count(unit):
    return len(np.unique(unit))


def share_parted(who, unit):
    return count(who * len(unit) + unit) / count(who) - 1


def one_factor(rng, columns):
    return rng.normal(size=(1000, 1)) + rng.normal(size=(1000, columns))


INDEPENDENT = {
    "one column": lambda rng: rng.normal(size=(1000, 1)),
    "few rows": lambda rng: rng.normal(size=(30, 3)),
    "heavy tails": lambda rng: rng.standard_cauchy(size=(1000, 3)),
    "low rank": lambda rng: rng.normal(size=(1000, 2)) @ rng.normal(size=(2, 10)),
    "ratings": lambda rng: one_factor(rng, 6).round().clip(-2, 2),
    "binary items": lambda rng: 1.0 * (one_factor(rng, 15) > 0),
    "dummies": lambda rng: np.hstack([one_factor(rng, 2), one_factor(rng, 8) > 1]),
    "zeros": lambda rng: one_factor(rng, 4).clip(min=0),
    "gaps": lambda rng: np.where(rng.random((1000, 4)) < 0.4, np.nan, one_factor(rng, 4)),
    "age and its band": lambda rng: (40 + 9 * one_factor(rng, 1)) // [1, 10],
    "constant": lambda rng: np.ones((50, 2)),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_rows_stay_apart_however_they_are_sorted(name):
    values = INDEPENDENT[name](np.random.default_rng(0))
    assert count(clumps(values)) == count(units.people(values)) == len(values)
    assert count(units.by_trait(values, np.ones(values.shape[1], bool))) == len(values)
    for key in (np.arange(len(values)), values[:, 0], -values[:, -1]):
        assert count(runs(values[np.argsort(key, kind="stable")])) == len(values)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_real_tables_have_no_near_copies(name):
    values, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert count(clumps(values, classes)) == len(values)
    assert count(units.people(values)) >= len(np.unique(values, axis=0))


@pytest.mark.parametrize("blocks", [2, 3, 4])
def test_a_few_blocks_are_no_units(blocks):
    values, _ = panel(blocks, 300, 1)
    assert count(runs(values)) == len(values)


@pytest.mark.parametrize(
    ("people", "each", "noise", "columns"), [(150, 8, 0.02, 5), (300, 2, 0.02, 5), (50, 5, 0.1, 20)]
)
def test_near_copies_are_joined_in_any_order(people, each, noise, columns):
    values, who = panel(people, each, noise, columns)
    order = np.random.default_rng(1).permutation(len(who))
    unit = clumps(values[order])
    assert share_parted(who[order], unit) < 0.02 and count(unit) > 0.9 * people


def test_loose_clusters_are_left_to_the_mixture():
    values, _ = panel(60, 6, 0.25, columns=20)
    assert count(clumps(values)) == len(values)


@pytest.mark.parametrize(("people", "each"), [(300, 2), (100, 8), (30, 30), (10, 100)])
@pytest.mark.parametrize("beside", ["nothing", "noise"])
def test_runs_seldom_part_a_unit(people, each, beside):
    values, who = panel(people, each, 0.3)
    if beside == "noise":
        values = np.hstack([values, np.random.default_rng(1).normal(size=(len(who), 1))])
    unit = runs(values)
    assert 6 <= count(unit) <= 25 and (np.diff(unit) >= 0).all()
    assert share_parted(who, unit) <= 0.2


def test_a_column_of_row_numbers_hides_no_units():
    values, who = panel(100, 8, 0.3)
    assert share_parted(who, runs(np.column_stack([values, np.arange(800)]))) <= 0.05


def test_one_column_among_many_can_show_the_units():
    values, _ = panel(100, 4, 0.8, columns=1)
    noise = np.random.default_rng(1).normal(size=(400, 100))
    assert count(runs(np.hstack([noise, values]))) <= 25


def test_people_share_rare_values_however_many_rows_one_has():
    rng = np.random.default_rng(0)
    who = np.append(np.repeat(np.arange(60), 2), np.zeros(80, int))
    values = rng.normal(size=(60, 5))[who]
    values[:120, 0] = rng.normal(size=120)
    found = units.people(values)
    assert count(found) == 60 and share_parted(who, found) == 0


def test_a_trait_that_fixes_another_shows_loose_units_in_any_order():
    values, who = panel(100, 5, [0, 0, 1, 1, 1])
    values[:, 1] = values[:, 1] > 0
    order = np.random.default_rng(1).permutation(500)
    found = units.by_trait(values[order], np.arange(5) != 1)
    assert count(found) == 100 and share_parted(who[order], found) == 0


def test_people_who_span_runs_do_not_chain_them():
    position = np.arange(12)
    person = np.array([0, 1, 2, 3, 2, 4, 5, 6, 5, 7, 8, 9])
    unit = units.whole(person, position // 4, position)
    assert unit.tolist() == [0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(("each", "noise"), [(1, 1), (5, 0), (5, 1), (20, 3)])
def test_the_design_effect_is_kishs(each, noise):
    values, who = panel(2000, each, noise, columns=1)
    effect = units.design_effect(values - values.mean(), who, np.ones(len(who)), 1)
    assert effect == pytest.approx(1 + (each - 1) / (1 + noise**2), rel=0.06)


def test_a_class_of_one_unit_counts_as_one_row():
    values, who = panel(3, 10, 1)
    assert units.design_effect(units.standardised(values, who), who, np.ones(30), 3) == 10
