"""Each measure of fidelity sees the fault that it is for, and no other."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import pm_copula as pmc


def customers(seed, rows=1500, odds_ratio=13):
    rng = np.random.default_rng(seed)
    calls = rng.poisson(2.2, rows)
    odds = 0.1 * np.where(calls >= 4, odds_ratio, 1)
    # Whatever the ratio, the same share of customers leave.
    left = stats.rankdata(-np.log(odds) + rng.logistic(size=rows)) <= 0.18 * rows
    columns = {"calls": calls, "left": left, "bill": rng.gamma(3, 200, rows).round(3)}
    return pd.DataFrame(columns).assign(plan=rng.choice(list("abc"), rows))


def test_other_real_rows_are_faithful():
    report = pmc.fidelity(customers(0), customers(1), holdout=customers(2))
    assert report["detection"] == pytest.approx(0.5, abs=0.04)
    assert abs(report["skill_lost"]).max() < 0.04 and report["distance"].max() < 0.05
    assert report["copied_rows"] < 0.002 and report["rare_values"].max() < 0.01


def test_a_weakened_effect_shows_in_the_skill_although_not_in_detection():
    report = pmc.fidelity(customers(0), customers(1, odds_ratio=3), holdout=customers(2))
    assert report["detection"] < 0.56
    lost = report["skill_lost"].to_series()
    assert lost[["calls", "left"]].min() > 0.04 > lost[["bill", "plan"]].max()


def test_distances_are_kolmogorovs_and_total_variation():
    real, fake = customers(0, 300), customers(1, 200)
    fake["bill"] = 1.5 * fake["bill"].where(fake["calls"] > 0)
    report = pmc.fidelity(pl.from_pandas(real), fake[fake.columns[::-1]])
    distance = report["distance"].to_series()
    expected = stats.ks_2samp(real["bill"], fake["bill"].dropna()).statistic
    shares = [table["plan"].value_counts(normalize=True) for table in (real, fake)]
    assert distance["bill"] == pytest.approx(expected)
    assert distance["plan"] == pytest.approx(abs(shares[0] - shares[1]).sum() / 2)
    assert report["detection"] > 0.55


def test_copies_are_counted_and_people_are_not_their_rows():
    real, fake = customers(0, 200), customers(1, 200)
    real.loc[:9, "bill"] = np.nan
    fake[:50] = real[:50]
    fake.loc[50:69, "bill"] = real["bill"][100:120].to_numpy()
    report = pmc.fidelity(real, fake, holdout=customers(2, 200))
    assert report["copied_rows"] == 0.25 and report["holdout_copied_rows"] == 0
    assert report["rare_values"].sel(column="bill") == pytest.approx(60 / 190)
    assert report["holdout_rare_values"].sel(column="bill") == 0

    each = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 4)))
    assert (pmc.fidelity(pd.concat([each] * 4), each)["rare_values"] == 1).all()


def test_gaps_that_were_not_asked_for_are_not_detected():
    real = customers(0)
    real.loc[::3, "bill"] = np.nan
    assert pmc.fidelity(real, customers(1))["detection"] == pytest.approx(0.5, abs=0.04)


def test_few_rows_and_wrong_tables():
    real = customers(0, 12).assign(day=pd.date_range("2020", periods=12), same=1)
    report = pmc.fidelity(real, real)
    assert report["copied_rows"] == 1 and report["skill"].isnull().all()
    assert np.isnan(report["detection"])
    with pytest.raises(ValueError, match="share two columns"):
        pmc.fidelity(real, real.add_prefix("other "))
    with pytest.raises(ValueError, match="day"):
        pmc.fidelity(real, real, holdout=real.drop(columns="day"))


def test_values_that_were_stored_in_single_precision_equal_their_decimals():
    values = np.random.default_rng(0).integers(30, 40, (1000, 2)) / 10
    real = pd.DataFrame(values[:500].astype(np.float32).astype(float).round(14))
    report = pmc.fidelity(real, pd.DataFrame(values[500:]), random_seed=0)
    assert report["detection"] < 0.58
    assert report["distance"].max() < 0.07
