"""The two Copula models, and what they and MBI complete and explain."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import pm_copula as pmc

LINEAR = [pmc.MBIClassifier, pmc.CopulaClassifier, pmc.MBIRegressor, pmc.CopulaRegressor]
NOISE = np.array([[1, 0.7], [0.7, 1]])


def test_the_classifier_finds_bayes_rule_behind_a_skew_and_unequal_covariances():
    rng = np.random.default_rng(0)
    normals = [
        stats.multivariate_normal([0, 0], NOISE),
        stats.multivariate_normal([0.3, 0], 2 * np.eye(2) - NOISE),
    ]

    def table(n):
        return np.vstack([normal.rvs(n, random_state=rng) for normal in normals])

    model, new = (
        pmc.CopulaClassifier().fit(np.exp(table(1500)), np.repeat([0, 1], 1500)),
        table(300),
    )
    exact = softmax([normal.logpdf(new) for normal in normals], axis=0).T
    assert abs(model.predict_proba(np.exp(new)) - exact).mean() < 0.025


def test_the_regressor_finds_the_posterior_behind_a_skew_of_features_and_target():
    rng = np.random.default_rng(1)
    z = rng.normal(size=2300)
    scores = rng.normal(z[:, None], 1, (2300, 3))
    model = pmc.CopulaRegressor(components=1).fit(np.exp(scores[:2000]), np.exp(z[:2000] / 2))
    found = model.predict(np.exp(scores[2000:]), draws=0).closed_form
    exact = stats.norm(scores[2000:].sum(axis=1) / 4, 0.5)
    for name, level in (("lower", 0.05), ("median", 0.5), ("upper", 0.95)):
        assert abs(2 * np.log(found[name]) - exact.ppf(level)).mean() < 0.1  # a fifth of the sd


@pytest.mark.parametrize("kind", [pmc.YADA, *LINEAR])
def test_a_contribution_is_the_features_own_log_likelihood_ratio(kind):
    rng = np.random.default_rng(2)
    y = np.arange(6000) % 2 if hasattr(kind, "separation") else rng.normal(size=6000)
    slopes, sds = np.array([0.8, -4, 0]), np.array([1, 10, 3])
    X = rng.normal(y[:, None] * slopes, sds)
    rows = slopes / 2 + sds * rng.uniform(-1.2, 1.2, (30, 3))
    exact = stats.norm(slopes, sds).logpdf(rows) - stats.norm(0, sds).logpdf(rows)
    parts = kind().fit(X, y).explain(rows, 1, against=0)
    assert abs(parts["contribution"] - exact).mean() < 0.05 < abs(exact).mean() / 3
    assert abs(parts["dependence"]).mean() < 0.05


def test_two_features_get_their_shapley_values():
    rng = np.random.default_rng(3)
    y = np.arange(24) % 2
    model = pmc.MBIClassifier("flat").fit(
        rng.multivariate_normal([0, 0], NOISE, 24) + y[:, None], y
    )
    rows = rng.normal(size=(5, 2))
    found = model.explain(rows, 1, against=0)
    first, second, both = (
        np.diff(model.log_density(rows * kept))[:, 0] for kept in ([1, np.nan], [np.nan, 1], 1)
    )
    np.testing.assert_allclose(found["alone"], np.c_[first, second])
    np.testing.assert_allclose(found["contribution"][:, 0], (first + both - second) / 2)
    np.testing.assert_allclose(found["dependence"], 0, atol=1e-12)


@pytest.mark.parametrize("kind", LINEAR)
def test_imputed_cells_follow_their_conditional_whatever_the_gaps_depend_on(kind):
    rng = np.random.default_rng(4)
    y = np.arange(3000) % 2 if hasattr(kind, "separation") else rng.normal(0, 0.5, 3000)
    table = pd.DataFrame(rng.multivariate_normal([0, 0], NOISE, 3000), columns=["x", "z"])
    table = table.add(0.5 * y, axis=0).assign(y=y)
    lacks = rng.logistic(0.8, 1, 3000) < table["x"]
    gappy = table.assign(z=table["z"].mask(lacks))
    drawn = kind().fit(gappy, "y").impute(gappy, draws=6, random_seed=0).posterior_predictive
    z = drawn["z"].values.reshape(6, 3000)
    assert (z[:, ~lacks] == table["z"][~lacks].to_numpy()).all()
    residual = (z - (0.7 * table["x"] + 0.15 * y).to_numpy())[:, lacks]
    assert residual.mean() == pytest.approx(0, abs=0.07)
    assert residual.std() == pytest.approx(np.sqrt(0.51), rel=0.07)


def test_each_completed_table_has_its_own_parameters():
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=["x", "z", "y"])
    table.loc[50:, "z"] = np.nan
    drawn = pmc.MBIRegressor().fit(table, "y").impute(table, draws=200, random_seed=0)
    means = drawn.posterior_predictive["z"][..., 50:].mean("obs")
    assert means.std() == pytest.approx(table["z"].std() * np.sqrt(1 / 50 + 1 / 350), rel=0.15)


@pytest.mark.parametrize("kind", [pmc.YADA, *LINEAR[:2]])
def test_only_classes_that_differ_are_separated(kind):
    rng = np.random.default_rng(6)
    y = np.arange(300) % 3
    X = rng.normal(size=(300, 12))
    X[y == 2, :4] += 1.5
    apart = kind().fit(X, y).separation(draws=400, random_seed=0).values
    bits = stats.norm.expect(lambda x: 1 - np.logaddexp(0, 3 * x - 4.5) / np.log(2))
    assert apart[0, 1] < 0.1
    np.testing.assert_allclose(apart[2, :2], bits, atol=0.1)
