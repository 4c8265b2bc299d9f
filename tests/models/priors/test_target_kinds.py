"""Counts, ratings, point masses and bounds of a target, against simulations and Bayes' rule."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pm_copula as pmc

REGRESSORS = [pmc.MBIRegressor, pmc.CopulaRegressor]
BLANK = pd.DataFrame({"a": [np.nan], "b": [np.nan]})
# Each target as a function of a standard normal, and what its possible values are.
TARGETS = {
    "count": (
        lambda z: stats.poisson(1.2).ppf(stats.norm.cdf(z)),
        lambda t: (t % 1 == 0) & (t >= 0),
    ),
    "long count": (
        lambda z: stats.nbinom(0.3, 0.003).ppf(stats.norm.cdf(z)),
        lambda t: (t % 1 == 0) & (t >= 0),
    ),
    "rating": (lambda z: np.digitize(z, [-2.5, -1, 0, 1]) + 1, lambda t: np.isin(t, range(1, 6))),
    "doses": (
        lambda z: np.array([2.5, 10, 50])[np.digitize(z, [-0.5, 1])],
        lambda t: np.isin(t, [2.5, 10, 50]),
    ),
    "codes": (
        lambda z: np.array([0, 1, 2, 3, 7, 12])[np.digitize(z, [0, 0.4, 0.8, 1.2, 1.6])],
        lambda t: np.isin(t, [0, 1, 2, 3, 7, 12]),
    ),
    "claims": (lambda z: (z > 0.7) * np.exp(z), lambda t: t >= 0),
    "losses": (lambda z: (z < 0) * z, lambda t: t <= 0),
    "censored": (lambda z: (5 + 3 * z).clip(1, 8), lambda t: (t >= 1) & (t <= 8)),
    "no change": (lambda z: z - z.clip(-0.5, 0.5), np.isfinite),
    "percentage": (lambda z: 100 * stats.norm.cdf(z) ** 0.2, lambda t: t <= 100),
    "crowded": (lambda z: 7 * stats.beta(4, 0.7).ppf(stats.norm.cdf(z)), lambda t: t <= 7),
    "age": (lambda z: np.floor(18 + 48 * stats.norm.cdf(z)), lambda t: np.isin(t, range(18, 66))),
}


def simulated(name, rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    table = pd.DataFrame(z[:, None] + rng.normal(size=(rows, 2)), columns=["a", "b"])
    return table.assign(y=TARGETS[name][0](z))


def fitted(name, **options):
    return pmc.MBIRegressor(**options).fit(simulated(name), "y")


@pytest.mark.parametrize("name", TARGETS)
def test_a_row_without_features_gets_the_training_targets(name):
    truth = simulated(name)["y"].to_numpy()
    drawn = fitted(name).predict(BLANK, draws=40_000, random_seed=0).posterior["target"].values
    assert TARGETS[name][1](drawn).all()
    assert stats.ks_2samp(drawn.ravel(), truth).statistic < 0.035
    values, counts = np.unique(truth, return_counts=True)
    for value, count in zip(values[counts > 50], counts[counts > 50], strict=True):
        assert (drawn == value).mean() == pytest.approx(count / len(truth), abs=0.015)


@pytest.mark.parametrize("kind", REGRESSORS)
@pytest.mark.parametrize("name", ["count", "rating", "claims", "censored"])
def test_all_draws_are_possible_and_calibrated(kind, name):
    model, new = kind().fit(simulated(name), "y"), simulated(name, seed=1)
    idata = model.predict(new, draws=100, random_seed=0)
    drawn, truth = idata.posterior["target"].values.reshape(100, -1), new["y"].to_numpy()
    synthetic = pmc.to_frame(model.sample(2000, random_seed=0))["y"]
    imputed = pmc.to_frame(model.impute(new.assign(y=np.nan), draws=2, random_seed=0))["y"]
    commonest = stats.mode(truth).mode
    for values in (drawn, synthetic, imputed):
        assert TARGETS[name][1](values).all()
        assert np.mean(values == commonest) == pytest.approx(np.mean(truth == commonest), abs=0.06)
    ties = np.random.default_rng(0).random(len(truth)) * ((drawn == truth).sum(axis=0) + 1)
    rank = ((drawn < truth).sum(axis=0) + ties) / 101
    assert stats.kstest(rank, "uniform").statistic < 0.06
    assert pmc.score(idata)["coverage"] > 0.88


def likelihood_of(model, rows, targets):
    repeated = rows.loc[rows.index.repeat(len(targets))].reset_index(drop=True)
    log_density = model.log_density(repeated, target=np.tile(targets, len(rows)))
    return np.exp(log_density.values.reshape(len(rows), -1))


@pytest.mark.parametrize(
    ("make", "weight"),
    [
        (lambda: stats.poisson(9), stats.poisson(9).pmf),
        (lambda: pm.NegativeBinomial.dist(n=2, p=0.5), stats.nbinom(2, 0.5).pmf),
        (lambda: stats.norm(2, 1), stats.norm(2, 1).pdf),
        (lambda: stats.poisson([1, 2, 3]), stats.poisson([[1], [2], [3]]).pmf),
        (lambda: {0: 0.5, 1: 0.2, 2: 0.3}, lambda t: np.interp(t, [0, 1, 2, 3], [5, 2, 3, 0])),
    ],
)
def test_a_users_prior_weighs_the_values_of_a_count(make, weight):
    model, rows = fitted("count", parameter_prior="flat"), simulated("count", 3, seed=1)
    found = model.predict(rows, prior=make()).closed_form
    values = np.arange(60.0)
    expected = likelihood_of(model, rows, values) * weight(values)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(
        found["mass"].reindex(value=values, fill_value=0), expected, atol=1e-5
    )
    np.testing.assert_allclose(found["mean"], expected @ values, atol=1e-4)


def test_a_hurdle_prior_keeps_its_point_mass_and_a_density_has_none():
    model, rows = fitted("claims", parameter_prior="flat"), simulated("claims", 3, seed=1)
    t = np.linspace(0, 60, 6001)
    likelihood = likelihood_of(model, rows, t)
    density = likelihood * stats.gamma(3).pdf(t)
    at_zero, elsewhere = 0.6 * likelihood[:, 0], 0.4 * np.trapezoid(density, t)
    found = model.predict(rows, prior=pm.HurdleGamma.dist(0.4, alpha=3, beta=1)).closed_form
    np.testing.assert_allclose(found["mass"][:, 0], at_zero / (at_zero + elsewhere), atol=1e-3)
    np.testing.assert_allclose(found["density"].integrate("grid") + found["mass"][:, 0], 1)
    found = model.predict(rows, prior=stats.gamma(3)).closed_form
    assert (found["mass"] == 0).all()
    mean = np.trapezoid(density * t, t) / np.trapezoid(density, t)
    np.testing.assert_allclose(found["mean"], mean, rtol=2e-3)


@pytest.mark.parametrize("name", ["count", "claims"])
def test_results_and_draws_as_priors_keep_their_point_masses(name):
    model = fitted(name)
    first = model.predict(simulated(name, 3, seed=1), draws=20_000, random_seed=0)
    blank = pd.concat([BLANK] * 3, ignore_index=True)
    for prior in (first, first.posterior["target"]):
        found = model.predict(blank, prior=prior).closed_form
        np.testing.assert_allclose(found["mass"], first.closed_form["mass"], atol=0.012)
        np.testing.assert_allclose(found["mean"], first.closed_form["mean"], atol=0.04)


@pytest.mark.parametrize("prior", ["uniform", "empirical", "fitted"])
def test_named_priors_keep_a_point_mass_beside_their_density(prior):
    found = fitted("censored").predict(BLANK, prior=prior).closed_form
    shares = simulated("censored")["y"].value_counts(normalize=True)[[1, 8]]
    np.testing.assert_allclose(found["mass"][0], shares, atol=0.002)
    np.testing.assert_allclose(found["prior_mass"], shares, atol=0.002)


@pytest.mark.parametrize("name", ["age", "rating", "count"])
@pytest.mark.parametrize("grid", [None, 50, np.linspace(0, 70, 281)])
def test_whole_numbers_keep_a_density_on_a_grid(name, grid):
    found = fitted(name).predict(simulated(name, 20, seed=1), grid=grid, draws=0).closed_form
    np.testing.assert_allclose(found["density"].integrate("grid"), 1)
    mean = (found["density"] * found["grid"]).integrate("grid")
    np.testing.assert_allclose(mean, found["mean"], atol=0.35)
    assert found["lower"].min() >= simulated(name)["y"].min() - 0.5 * (np.ndim(grid) > 0)


def test_kinds_override_what_is_found():
    assert "mass" not in fitted("age").predict(BLANK).closed_form
    declared = fitted("age", kinds={"y": "discrete"}).predict(BLANK).closed_form
    assert declared["value"].values.tolist() == list(range(18, 66))
    plain = fitted("rating", kinds={"y": "continuous"}).predict(BLANK, random_seed=0)
    assert "mass" not in plain.closed_form and (plain.posterior["target"] % 1 != 0).all()
    with pytest.raises(ValueError, match="Use a classifier"):
        fitted("rating", kinds={"y": "categorical"})


@pytest.mark.parametrize("kind", REGRESSORS)
def test_bounds_hold_under_any_prior(kind):
    rng = np.random.default_rng(0)
    y = rng.uniform(25, 45, 200)
    model = kind(bounds=(20, 50)).fit(y[:, None] + rng.normal(0, 2, (200, 2)), y)
    for prior in (None, "fitted", stats.norm(35, 40)):
        idata = model.predict([[0, 0], [70, 70]], prior=prior, interval=0.999, random_seed=0)
        for values in (
            idata.posterior["target"],
            *(idata.closed_form[e] for e in ("lower", "upper")),
        ):
            assert values.min() >= 20 and values.max() <= 50
    assert idata.closed_form["upper"][1] > 49
    assert pmc.to_frame(model.sample(500, random_seed=0))["label"].between(20, 50).all()


@pytest.mark.parametrize("bounds", [(0, 3), (5, 0), 100, {"y": (0, 100)}])
def test_bad_bounds(bounds):
    with pytest.raises((ValueError, TypeError), match=r"[Bb]ound"):
        fitted("rating", bounds=bounds)


def test_an_evenly_spread_target_may_go_beyond_its_training_range():
    y = np.linspace(200, 300, 500)
    X = y[:, None] + np.random.default_rng(0).normal(0, 1, (500, 2))
    assert pmc.MBIRegressor().fit(X, y).predict([[310, 310]]).closed_form["median"] > 305


def test_weights_give_the_populations_shares():
    table = simulated("claims")
    weights = np.where(table["y"] == 0, 5.0, 1.0)
    found = pmc.MBIRegressor().fit(table, "y", weights=weights).predict(BLANK).closed_form
    zeros = np.average(table["y"] == 0, weights=weights)
    assert found["mass"].item() == pytest.approx(zeros, abs=0.001)
    assert found["mean"].item() == pytest.approx(np.average(table["y"], weights=weights), rel=0.03)


@pytest.mark.parametrize(("groups", "copies"), [(None, 18), ("person", 40)])
def test_one_persons_target_is_no_point_mass(groups, copies, tmp_path):
    rng = np.random.default_rng(0)
    people = pd.DataFrame(rng.normal(size=(60, 5))).add_prefix("x").assign(y=rng.normal(size=60))
    own = people["y"].sort_values().index[30]
    table = people.loc[[*people.index, *[own] * copies]]
    model = pmc.MBIRegressor().fit(table, "y", groups=groups and table.index.to_numpy())
    assert "mass" not in model.predict(table[:1]).closed_form
    model.save(tmp_path / "model.nc")
    assert people["y"][own] not in pmc.load(tmp_path / "model.nc").state_.labels.tally.nodes


@pytest.mark.parametrize("name", ["count", "rating", "doses", "censored"])
def test_files_updates_and_dask_keep_the_point_masses(name, tmp_path):
    table, model = simulated(name), fitted(name)
    expected = model.predict(BLANK).closed_form
    model.save(tmp_path / "model.nc")
    first, second = (pmc.MBIRegressor().fit(part, "y") for part in (table[:300], table[300:]))
    others = [
        pmc.load(tmp_path / "model.nc"),
        first.merge(second),
        pmc.MBIRegressor().fit(table[:-2], "y").update(table[-2:]),
        pmc.MBIRegressor().fit(dd.from_pandas(table, 3), "y"),
    ]
    for other in others:
        xr.testing.assert_allclose(
            other.predict(BLANK).closed_form["mass"], expected["mass"], 0, 1e-4
        )
    lazy = model.predict(dd.from_pandas(table[:40], 2), interval=0.5).closed_form
    eager = model.predict(table[:40], interval=0.5).closed_form
    for variable in ("mass", "mean", "upper"):
        np.testing.assert_allclose(lazy[variable], eager[variable])


def test_explain_weighs_point_masses_by_their_probabilities():
    model, rows = fitted("rating"), simulated("rating", 5, seed=1)
    mass, explained = model.predict(rows).closed_form["mass"], model.explain(rows, 5, against=2)
    np.testing.assert_allclose(explained["log_odds"], np.log(mass[:, 4] / mass[:, 1]))
    assert (model.explain(rows)["against"] == simulated("rating")["y"].median()).all()


@pytest.mark.parametrize("interval", [0.5, 0.99])
def test_an_interval_of_any_probability(interval):
    prior = stats.norm(40, 3)
    found = fitted("age").predict(BLANK, prior=prior, interval=interval).closed_form
    ends = [found["lower"].item(), found["upper"].item()]
    np.testing.assert_allclose(ends, prior.interval(interval), atol=0.01 * prior.std())


@pytest.mark.parametrize("interval", [95, 0.0, 1.0, (0.05, 0.95), "wide"])
def test_bad_intervals(interval):
    with pytest.raises(ValueError, match="interval is a probability"):
        fitted("age").predict(BLANK, interval=interval)


def test_a_classifier_has_no_interval():
    with pytest.raises(ValueError, match="interval= is for regressors"):
        pmc.MBIClassifier().fit(simulated("rating"), "y").predict(BLANK, interval=0.9)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_two_targets_at_once_are_refused(kind):
    table = simulated("age").assign(z=1.0)
    for y in (["y", "z"], table[["y", "z"]], table[["y", "z"]].to_numpy()):
        with pytest.raises(ValueError, match="one target at a time"):
            kind().fit(table, y)
    with pytest.raises(ValueError, match="one target at a time"):
        kind().fit(dd.from_pandas(table, 2), ["y", "z"])
