"""Every form of ``prior=``, against Bayes' rule by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
import xarray as xr
from scipy import integrate, stats

import pm_copula as pmc

SHARES = np.array([0.5, 0.1, 0.4])
CLASSES = ["Adelie", "Chinstrap", "Gentoo"]


@pytest.fixture(scope="module")
def birds(penguins):
    return penguins.dropna()[["species", "body_mass_g", "bill_depth_mm"]]


@pytest.fixture(scope="module")
def classifier(birds):
    return pmc.MBIClassifier().fit(birds, "species")


@pytest.fixture(scope="module")
def regressor(birds):
    return pmc.MBIRegressor().fit(birds, "body_mass_g", covariates="species")


def normalised(values):
    return values / values.sum(axis=-1, keepdims=True)


def tempered(model, rows, **label):
    return np.exp(model.log_density(rows, **label).values / model.temperature_)


def draws_of(values, *dims, **coords):
    return xr.DataArray(values, coords, ("chain", "draw", *dims))


@pytest.mark.parametrize(
    "make",
    [
        lambda rows: {"Gentoo": 4, "Adelie": 5, "Chinstrap": 1},
        lambda rows: pd.Series(SHARES, CLASSES)[::-1],
        lambda rows: list(SHARES),
        lambda rows: xr.DataArray(SHARES, {"category": CLASSES})[::-1],
        lambda rows: np.tile(SHARES, (len(rows), 1)),
        lambda rows: pl.DataFrame(
            {name: [p] * len(rows) for name, p in zip(CLASSES[::-1], SHARES[::-1], strict=True)}
        ),
        lambda rows: pm.Categorical.dist(SHARES),
        lambda rows: pm.Categorical.dist(np.tile(SHARES, (len(rows), 1))),
        lambda rows: pm.Dirichlet.dist(10 * SHARES),
        lambda rows: stats.dirichlet(10 * SHARES),
        lambda rows: stats.rv_discrete(values=([0, 1, 2], SHARES))(),
        lambda rows: draws_of(np.tile(SHARES[::-1], (2, 3, 1)), "kind", kind=CLASSES[::-1]),
        lambda rows: draws_of(np.repeat([0, 1, 2], [5, 1, 4])[None]),
    ],
)
def test_forms_of_one_class_prior(classifier, birds, make):
    rows = birds.iloc[::40]
    expected = normalised(tempered(classifier, rows) * SHARES)
    np.testing.assert_allclose(
        classifier.predict_proba(rows, prior=make(rows)), expected, rtol=1e-7
    )


def test_the_default_is_the_training_frequencies(classifier, birds):
    expected = classifier.predict_proba(birds, prior=birds["species"].value_counts())
    np.testing.assert_allclose(classifier.predict_proba(birds), expected)


def test_a_table_of_priors_is_lined_up_by_index_and_name(classifier, birds):
    table = pd.DataFrame(
        np.random.default_rng(0).dirichlet([1, 1, 1], len(birds)), birds.index, CLASSES
    )
    expected = normalised(tempered(classifier, birds) * table.to_numpy())
    np.testing.assert_allclose(
        classifier.predict_proba(birds, prior=table.iloc[::-1, ::-1]), expected
    )


def test_one_models_posterior_is_the_next_ones_prior(classifier, birds):
    first = classifier.predict(birds, random_seed=0)
    expected = normalised(tempered(classifier, birds) * first.closed_form["probability"].values)
    for prior in (first, first.closed_form["probability"]):
        np.testing.assert_allclose(
            classifier.predict_proba(birds, prior=prior), expected, atol=1e-12
        )
    np.testing.assert_allclose(
        classifier.predict_proba(birds, prior=first.posterior["label"]).mean("obs"),
        expected.mean(axis=0),
        atol=0.01,
    )


def test_a_zero_rules_a_class_out(classifier, birds):
    idata = classifier.predict(birds, prior={"Adelie": 0, "Chinstrap": 1, "Gentoo": 1})
    assert (idata.closed_form["probability"].sel(category="Adelie") == 0).all()
    assert (idata.posterior["label"] != 0).all()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"Adelie": 1, "Chinstrap": 1, "Gentoo": 1, "Emperor": 1}, "Emperor"),
        ({"Adelie": 1}, "lacks.*Chinstrap"),
        ([1, -1, 1], "negative"),
        ([1, np.nan, 1], "missing"),
        ([0, 0, 0], "no mass"),
        ([1, 1], "3 probabilities"),
        (np.ones((2, 3)), "2 rows"),
        ("flat", "uniform"),
        (stats.norm(), "positions"),
    ],
)
def test_bad_class_priors(classifier, birds, prior, message):
    with pytest.raises(ValueError, match=message):
        classifier.predict_proba(birds, prior=prior)


def posterior_by_hand(model, rows, pdf, t):
    likelihood = np.stack(
        [tempered(model, rows.iloc[[i] * len(t)], target=t) for i in range(len(rows))]
    )
    density = likelihood * pdf(t)
    return density / integrate.trapezoid(density, t)[:, None]


@pytest.mark.parametrize(
    ("make", "pdf", "tolerance"),
    [
        (lambda: stats.norm(4000, 200), stats.norm(4000, 200).pdf, 1),
        (lambda: stats.Normal(mu=4000, sigma=200), stats.norm(4000, 200).pdf, 1),
        (lambda: pm.Gamma.dist(mu=3000, sigma=300), stats.gamma(100, scale=30).pdf, 1),
        (lambda: pm.Uniform.dist(3500, 3600), stats.uniform(3500, 100).pdf, 1),
        (
            lambda: pm.TruncatedNormal.dist(4000, 500, lower=4200),
            stats.truncnorm(0.4, np.inf, 4000, 500).pdf,
            1,
        ),
        (
            lambda: stats.norm([3000, 4000, 5000], 300),
            lambda t: stats.norm([[3000], [4000], [5000]], 300).pdf(t),
            2,
        ),
        (
            lambda: pm.Normal.dist([3000, 4000, 5000], 300),
            lambda t: stats.norm([[3000], [4000], [5000]], 300).pdf(t),
            2,
        ),
        (lambda: "uniform", stats.uniform(2700, 3600).pdf, 1),
        (lambda: {3000: 0, 6000: 0, 4000: 2}, stats.triang(1 / 3, 3000, 3000).pdf, 1),
        (
            lambda: draws_of(np.random.default_rng(0).normal(4000, 400, (2, 20_000))),
            stats.norm(4000, 400).pdf,
            15,
        ),
    ],
)
def test_forms_of_a_target_prior(regressor, birds, make, pdf, tolerance):
    rows, t = birds.iloc[[0, 200, 300]], np.arange(500.25, 9000, 0.5)
    expected = posterior_by_hand(regressor, rows, pdf, t)
    idata = regressor.predict(rows, prior=make(), random_seed=0)
    np.testing.assert_allclose(
        idata.closed_form["mean"], integrate.trapezoid(expected * t, t), atol=tolerance
    )
    # A bounded prior bounds the draws and the grid.
    assert (pdf(idata.posterior["target"].values.reshape(-1, 3).T) > 0).all()
    grid = idata.closed_form["grid"].values
    assert (np.atleast_2d(pdf(grid[1:-1])).max(axis=0) > 0).all()


def test_a_table_of_target_priors(regressor, birds):
    rows, grid = birds.iloc[[0, 200]], np.linspace(2000, 7000, 101)
    table = pd.DataFrame(stats.norm([[3000], [5000]], 400).pdf(grid), rows.index, grid)
    expected = posterior_by_hand(regressor, rows, lambda _: table.to_numpy(), grid)
    for prior in (table.iloc[::-1], table.to_numpy()):
        np.testing.assert_allclose(
            regressor.predict(rows, prior=prior, grid=grid).closed_form["density"],
            expected,
            rtol=1e-8,
        )


def test_the_papers_three_target_priors():
    rng = np.random.default_rng(1)
    truth = stats.gamma(3, 18, 6)
    age = truth.rvs(5000, random_state=rng).round()
    model = pmc.MBIRegressor().fit(age[:, None] + rng.normal(size=(5000, 1)), age)
    grid = np.arange(20.0, 60)

    def prior(name):
        # A row without features gets the prior.
        closed_form = model.predict([[np.nan]], prior=name, draws=0).closed_form
        np.testing.assert_allclose(
            closed_form["density"][0], closed_form["prior_density"], atol=1e-3
        )
        return np.interp(grid, closed_form["grid"], closed_form["density"][0])

    np.testing.assert_allclose(prior("uniform"), 1 / np.ptp(age), rtol=1e-6)
    counts = model.predict([[np.nan]], prior="empirical", grid=grid).closed_form["density"][0]
    np.testing.assert_allclose(
        counts / counts[0], [np.sum(age == t) / np.sum(age == 20) for t in grid]
    )
    np.testing.assert_allclose(prior("fitted"), truth.pdf(grid), atol=0.003)
    np.testing.assert_allclose(prior(None), truth.pdf(grid), atol=0.004)


@pytest.mark.parametrize(
    ("make", "grid", "message"),
    [
        (lambda: "normal", None, "uniform"),
        (lambda: pm.Flat.dist(), None, "proper"),
        (lambda: pm.Normal.dist(pm.Normal.dist(), 1), None, "random"),
        (lambda: stats.norm(0, -1), None, "not valid"),
        (lambda: stats.uniform(0, 1), [3000, 4000, 5000], "no mass"),
        (lambda: {3000: -1, 4000: 1}, None, "negative"),
        (lambda: stats.norm([1, 2], 1), None, "2 rows"),
        (lambda: None, [4000, 3000, 5000], "rising"),
        (lambda: None, (2000, 7000), "linspace"),
    ],
)
def test_bad_target_priors(regressor, birds, make, grid, message):
    with pytest.raises(ValueError, match=message):
        regressor.predict(birds, prior=make(), grid=grid)


@pytest.mark.parametrize("kind", [pmc.MBIRegressor, pmc.CopulaRegressor])
def test_a_vague_prior_leaves_the_answer_to_the_features(penguins, kind):
    birds = penguins.dropna()
    model = kind().fit(birds[::2], "body_mass_g")
    default, vague = (
        pmc.score(model.predict(birds[1::2], prior=prior, draws=0))["mae"]
        for prior in (None, stats.norm(4000, 1e6))
    )
    assert vague < 1.3 * default
