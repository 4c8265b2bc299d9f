"""Awkward but ordinary tables, simulated with a known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import pm_copula as pmc
from pm_copula.data import source

LINEAR = [pmc.MBIClassifier, pmc.CopulaClassifier]


def synthetic(model, n=20_000):
    return pmc.to_frame(model.sample(n, random_seed=0))


@pytest.fixture(scope="module")
def gappy():
    """Return a table whose w is missing more often where x is high, and the complete w."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    w = np.exp(0.8 * x + 0.6 * rng.normal(size=4000))
    return pd.DataFrame({"x": x, "w": np.where(rng.random(4000) < expit(2 * x), np.nan, w)}), w


def test_cells_missing_at_random_bias_neither_marginal_nor_correlation(gappy):
    table, w = gappy
    model, hidden = pmc.YADA().fit(table), table["w"].isna().to_numpy()
    assert stats.ks_2samp(table["w"].dropna(), w).statistic > 0.15
    assert stats.ks_2samp(synthetic(model)["w"], w).statistic < 0.04
    assert model.correlation_.values[0, 1] == pytest.approx(0.8, abs=0.03)
    imputed = model.impute(table[hidden], draws=10, random_seed=0).posterior_predictive["w"]
    assert np.log(imputed).mean().item() == pytest.approx(np.log(w[hidden]).mean(), abs=0.08)


def test_the_correction_depends_on_no_order_or_unit(gappy):
    table = gappy[0]
    other = table[::-1][["w", "x"]] * [1000, 0.01]
    first, second = (pmc.YADA().fit(t).correlation_.values[0, 1] for t in (table, other))
    assert first == pytest.approx(second, abs=1e-6)


@pytest.mark.parametrize("kind", [pmc.YADA, *LINEAR])
def test_a_column_that_is_nearly_all_missing_keeps_its_spread(kind, monkeypatch):
    monkeypatch.setattr(source, "POOL_CELLS", 0)  # as in a wide table
    rng = np.random.default_rng(2)
    table = pd.DataFrame(rng.normal(size=(20_000, 1))).assign(y=np.arange(20_000) % 2, lab=np.nan)
    table.loc[rng.choice(20_000, 100, replace=False), "lab"] = rng.beta(2, 2, 100).round(2)
    drawn = synthetic(kind().fit(table, "y", progressbar=False), 2000)["lab"]
    assert stats.ks_2samp(drawn, table["lab"].dropna(), method="asymp").statistic < 0.15


@pytest.mark.parametrize("kind", LINEAR)
def test_rare_extremes_stay_rare(kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": np.arange(5000) % 2, "flag": 1 * (np.arange(5000) < 5)})
    table["claim"] = np.append(rng.exponential(size=4999), 9999)
    drawn = synthetic(kind().fit(table, "y"), 100_000)
    assert 0 < drawn["flag"].mean() < 0.002
    # Two thirds of the mean is one row in 5,000, so it is checked without the noise of draws.
    claim = kind().fit(table, "y").state_.schema.features[-1]
    exact = claim.quantile((np.arange(10**6) + 0.5) / 10**6)
    assert exact.mean() == pytest.approx(table["claim"].mean(), rel=0.03)
    assert 0 < (drawn["claim"] > 100).mean() < 0.002


def test_very_skewed_columns_keep_their_dependence():
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], 100)
    table = pd.DataFrame(np.exp(3 * z))
    found, real = (t.corr("spearman")[0][1] for t in (synthetic(pmc.YADA().fit(table)), table))
    assert found == pytest.approx(real, abs=0.05)


@pytest.mark.parametrize("kind", [pmc.MBIRegressor, pmc.CopulaRegressor])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_count_target_keeps_its_mean_and_its_zeros(kind, sign):
    rng = np.random.default_rng(0)
    count = sign * rng.negative_binomial(0.5, 0.6, 3000)
    table = pd.DataFrame(0.5 * count[:, None] + rng.normal(size=(3000, 3))).assign(count=count)
    model = kind().fit(table, "count")
    mean = model.predict(table, draws=0).closed_form["mean"].mean().item()
    assert mean == pytest.approx(count.mean(), abs=0.05)
    assert (synthetic(model)["count"] == 0).mean() == pytest.approx((count == 0).mean(), abs=0.04)


@pytest.mark.parametrize("kind", [pmc.YADA, pmc.CopulaClassifier])
def test_a_rare_class_in_a_long_table_gets_its_share(kind):
    rng = np.random.default_rng(1)
    rare = rng.random(60_000) < 0.002
    X = rng.normal(size=(60_000, 3)) + 1.5 * rare[:, None]
    expected = kind().fit(X, rare, progressbar=False).predict_proba(X)[:, 1].sum().item()
    assert expected == pytest.approx(rare.sum(), rel=0.15)
