"""Fitted models inside the user's own PyMC model."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy import integrate, stats
from scipy.special import logsumexp, softmax

import pm_copula as pmc
from pm_copula._compat import arviz_object
from pm_copula.models.fit import Fit

UNCOMPILED = {"mode": "FAST_COMPILE"}
NUTS = {"chains": 2, "cores": 1, "progressbar": False, "random_seed": 0}
CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
REGRESSORS = [pmc.MBIRegressor, pmc.CopulaRegressor]


@pytest.fixture(scope="module")
def rows(penguins):
    return penguins.iloc[[0, 3, 8, 160, 300]]


def row_logp(model, name):
    return model.compile_logp(model[name], sum=False, **UNCOMPILED)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.usefixtures("interpreted")
def test_a_latent_class_has_the_posterior_of_predict(penguins, rows, kind):
    fitted, shares = (
        kind(**({} if kind is pmc.MBIClassifier else {"temperature": 3})).fit(penguins, "species"),
        np.array([0.2, 0.7, 0.1]),
    )
    with pm.Model() as model:
        fitted.observe("latent", rows, label=pm.Categorical("label", shares, shape=5))
        fitted.observe("summed", rows, prior=dict(zip(fitted.classes_, shares, strict=True)))
        fitted.observe("known", rows, label="species")
    assert [rv.name for rv in model.free_RVs] == ["label"]
    logp = row_logp(model, "latent")
    joint = np.column_stack([logp({"label": np.full(5, k)})[0] for k in range(3)]) + np.log(shares)
    np.testing.assert_allclose(
        softmax(joint, axis=1), fitted.predict_proba(rows, prior=shares), atol=1e-10
    )
    point = {"label": np.array([0, 0, 0, 2, 1])}
    np.testing.assert_allclose(row_logp(model, "summed")(point)[0], logsumexp(joint, axis=1))
    np.testing.assert_allclose(row_logp(model, "known")(point)[0], logp(point)[0])


@pytest.mark.parametrize(
    "fitted",
    [pmc.MBIRegressor(), pmc.MBIRegressor(basis="spline"), pmc.CopulaRegressor(temperature=2)],
    ids=repr,
)
@pytest.mark.usefixtures("interpreted")
def test_a_latent_target_has_the_posterior_of_predict(penguins, rows, fitted):
    fitted.fit(penguins.dropna(), "body_mass_g", covariates="sex")
    with pm.Model() as model:
        fitted.observe("birds", rows, target=pm.Normal("mass", 4000, 500, shape=5))
    grid, logp = np.linspace(2000, 7000, 26), row_logp(model, "birds")
    found = np.column_stack([logp({"mass": np.full(5, t)})[0] for t in grid])
    exact = np.column_stack([fitted.log_density(rows, target=t) for t in grid])
    np.testing.assert_allclose(found, exact / fitted.temperature_, atol=1e-8, rtol=0)
    density = np.exp(found) * stats.norm(4000, 500).pdf(grid)
    expected = fitted.predict(rows, prior=stats.norm(4000, 500), grid=grid).closed_form["density"]
    # For a mixture, predict interpolates in a table of single precision.
    error = 1e-3 if isinstance(fitted, pmc.CopulaRegressor) else 1e-7
    np.testing.assert_allclose(
        density / integrate.trapezoid(density, grid)[:, None], expected, rtol=error
    )

    mass, step, total = (
        np.linspace(3100, 5900, 5),
        0.01 * np.eye(5),
        model.compile_logp(**UNCOMPILED),
    )
    differences = [(total({"mass": mass + h}) - total({"mass": mass - h})) / 0.02 for h in step]
    np.testing.assert_allclose(
        model.compile_dlogp(**UNCOMPILED)({"mass": mass}), differences, rtol=1e-4
    )


@pytest.mark.parametrize("kind", CLASSIFIERS + REGRESSORS)
@pytest.mark.usefixtures("interpreted")
def test_the_distribution_has_the_closed_forms_density_and_draws(penguins, kind):
    table = penguins.dropna().drop(columns=["island", "year", "sex"])
    name, label = ("species", "Gentoo") if kind in CLASSIFIERS else ("body_mass_g", 5000)
    table = table if kind in CLASSIFIERS else table.drop(columns="species")
    fitted, rows = (
        kind().fit(table, name),
        table.iloc[::40].assign(bill_length_mm=np.linspace(20, 70, 9)),
    )
    dist = fitted.dist(label)
    np.testing.assert_allclose(
        pm.logp(dist, fitted.encode(rows).values).eval(**UNCOMPILED),
        fitted.log_density(rows, label=label),
        atol=1e-8,
        rtol=0,
    )
    ours = fitted.encode(pmc.to_frame(fitted.sample(2000, label=label, random_seed=0))).values
    theirs = pm.draw(
        pm.distributions.shape_utils.change_dist_size(dist, 2000), random_seed=0, **UNCOMPILED
    )
    assert stats.ks_2samp(ours, theirs, method="asymp").statistic.max() < (
        0.15 if "Copula" in kind.__name__ else 0.08
    )


@pytest.mark.parametrize("kind", CLASSIFIERS + REGRESSORS)
@pytest.mark.usefixtures("interpreted")
def test_prior_predictive_rows_follow_their_labels(penguins, rows, kind):
    with pm.Model():
        if kind in CLASSIFIERS:
            kind().fit(penguins, "species").observe(
                "birds", rows, prior=pt.as_tensor(np.eye(3)[[0, 0, 0, 2, 2]])
            )
        else:
            kind().fit(penguins.dropna(), "body_mass_g").observe(
                "birds", rows, target=pm.Normal("mass", [3300] * 3 + [5600] * 2, 10)
            )
        # A copy, because PyMC 5 adds its own options to this dict.
        idata = pm.sample_prior_predictive(30, random_seed=0, compile_kwargs=dict(UNCOMPILED))
    flipper = (
        idata.prior_predictive["birds"]
        .sel(birds_feature="flipper_length_mm")
        .mean(("chain", "draw"))
    )
    assert flipper["birds_obs"].values.tolist() == rows.index.tolist()
    assert flipper[:3].max() < 200 < 210 < flipper[3:].min()


@pytest.mark.usefixtures("interpreted")
def test_mistakes_are_named(penguins, rows):
    classifier, regressor = (
        pmc.MBIClassifier().fit(penguins, "species"),
        pmc.MBIRegressor().fit(penguins.dropna(), "body_mass_g"),
    )
    with pm.Model(coords={"turned_species": classifier.classes_[::-1]}):
        for fitted, options, message in (
            (classifier, {"prior": pm.Dirichlet("share", np.ones(2))}, r"shape \(5, 3\)"),
            (classifier, {"prior": "uniform", "label": pt.zeros(5)}, "give known labels"),
            (classifier, {"label": ["Adelie", None, None, None, None]}, "must be one of"),
            (regressor, {"target": 1.0, "prior": "uniform"}, "for classifiers"),
            (classifier, {"label": "Emperor"}, "Emperor"),
            (classifier, {"target": 1.0}, "regressors"),
            (regressor, {}, "needs target="),
            (regressor, {"target": pm.Normal.dist()}, "named variable"),
            (
                classifier,
                {"prior": pm.Dirichlet("turned", np.ones(3), dims="turned_species")},
                "another order",
            ),
        ):
            with pytest.raises(ValueError, match=message):
                fitted.observe("birds", rows, **options)


def overlapping(rng, shares, n):
    label = rng.choice(len(shares), n, p=shares)
    return pd.DataFrame(
        rng.normal(size=(n, 2)) + 1.2 * np.array([[0, 0], [1, 0], [0, 1]])[label]
    ), label


@pytest.fixture(scope="module")
def shifted():
    rng = np.random.default_rng(0)
    fitted = pmc.YADA().fit(*overlapping(rng, [1 / 3] * 3, 9000))
    new, label = overlapping(rng, [0.75, 0.2, 0.05], 400)
    with pm.Model():
        fitted.observe("rows", new, prior=pm.Dirichlet("share", np.ones(3)))
        idata = pm.sample(**NUTS)
        pm.compute_log_likelihood(idata, progressbar=False)
        pm.sample_posterior_predictive(idata.isel(draw=slice(20)), progressbar=False)
    return fitted, new, label, idata


@pytest.mark.slow
def test_a_shifted_mix_is_recovered_where_counting_is_biased(shifted):
    fitted, new, _, idata = shifted
    low, high = idata.posterior["share"].quantile([0.025, 0.975], ("chain", "draw"))
    assert ((low < [0.75, 0.2, 0.05]) & (high > [0.75, 0.2, 0.05])).all()
    assert (fitted.predict(new).closed_form["map"] == 0).mean() < low[0] - 0.1
    assert np.isfinite(az.loo(idata, pointwise=True).pareto_k).all()


@pytest.mark.slow
def test_draws_as_the_prior_give_bayes_rule_under_each(shifted):
    fitted, new, _, idata = shifted
    likelihood = fitted.predict_proba(new, prior="uniform").values
    shares = idata.posterior["share"].values.reshape(-1, 3)
    joint = likelihood * shares[:, None]
    exact = (joint / joint.sum(axis=2, keepdims=True)).mean(axis=0)
    for prior in (idata, idata.posterior["share"]):
        np.testing.assert_allclose(fitted.predict_proba(new, prior=prior), exact, atol=0.005)
    mean = idata.posterior["share"].mean(("chain", "draw")).values
    np.testing.assert_allclose(
        fitted.predict_proba(new + 1, prior=idata), fitted.predict_proba(new + 1, prior=mean)
    )


def test_one_rows_evidence_is_not_counted_twice(penguins):
    # With one row, the posterior of the shares is a known mixture of Dirichlets.
    fitted, row = (
        pmc.MBIClassifier().fit(penguins.dropna()[["species", "body_mass_g"]], "species"),
        penguins.iloc[[7]],
    )
    exact, rng = fitted.predict_proba(row, prior="uniform").values[0], np.random.default_rng(0)
    shares = rng.gamma(1 + np.eye(3)[rng.choice(3, 40_000, p=exact)])
    draws = xr.DataArray(
        (shares / shares.sum(axis=1, keepdims=True))[None], dims=("chain", "draw", "class")
    )
    np.testing.assert_allclose(fitted.predict_proba(row, prior=draws)[0], exact, atol=0.005)
    as_if_new = fitted.predict_proba(row, prior=draws.assign_attrs(saw_rows=False))
    np.testing.assert_allclose(
        as_if_new, fitted.predict_proba(row, prior=draws.mean(("chain", "draw")))
    )
    assert abs(as_if_new[0] - exact).max() > 0.03


@pytest.mark.slow
def test_intervals_for_the_mix_are_honest():
    rng = np.random.default_rng(1)
    fitted = pmc.MBIClassifier().fit(*overlapping(rng, [1 / 3] * 3, 20_000))
    truth, site = rng.dirichlet(np.ones(3), 60), np.repeat(np.arange(60), 100)
    new = pd.concat([overlapping(rng, shares, 100)[0] for shares in truth], ignore_index=True)
    with pm.Model():
        fitted.observe("rows", new, prior=pm.Dirichlet("share", np.ones((60, 3)))[site])
        low, high = (
            pm.sample(500, tune=500, **NUTS)
            .posterior["share"]
            .quantile([0.05, 0.95], ("chain", "draw"))
        )
    covered = ((low < truth) & (high > truth)).mean()
    assert 0.83 <= covered <= 0.96


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "sampler"), [(pmc.MBIRegressor, "nutpie"), (pmc.CopulaRegressor, "pymc")]
)
def test_a_hierarchical_prior_on_the_target_beats_a_uniform_one(kind, sampler):
    rng = np.random.default_rng(2)

    def features(target):
        return target[:, None] * [0.1, -0.1, 0.05] + rng.normal(size=(len(target), 3))

    target, site = rng.uniform(10, 80, 2000), np.repeat(np.arange(4), 30)
    fitted, truth = (
        kind().fit(features(target), target),
        rng.normal(np.array([30, 40, 50, 60])[site], 4),
    )
    new = features(truth)
    with pm.Model():
        age = pm.Deterministic(
            "target",
            pm.Normal("centre", 45, 20, shape=4)[site]
            + pm.HalfNormal("spread", 10) * pm.Normal("offset", shape=120),
        )
        fitted.observe("rows", new, target=age)
        idata = pm.sample(500, tune=500, nuts_sampler=sampler, **NUTS)
    pooled = idata.posterior["target"].mean(("chain", "draw")).values
    assert (
        abs(pooled - truth).mean()
        < 0.75 * pmc.score(fitted.predict(new, prior="uniform"), truth)["mae"]
    )
    np.testing.assert_allclose(
        fitted.predict(new, prior=idata).closed_form["mean"], pooled, atol=0.2
    )
    with pytest.raises(ValueError, match="twice"):
        fitted.predict(new, prior=idata.posterior["target"])


def test_inverting_exact_draws_gives_the_closed_form(penguins):
    table = penguins.dropna()[["body_mass_g", "bill_length_mm", "flipper_length_mm", "year"]]
    rows, grid = (
        table.iloc[::70].assign(bill_length_mm=[40, np.nan, 45, 50, 47]),
        np.linspace(2500, 6500, 41),
    )
    fitted = pmc.MBIRegressor().fit(table, "body_mass_g", covariates="year")
    draws = fitted.sample_posterior(draws=2000, random_seed=0).posterior
    B, T = draws["coefficients"], draws["covariance"].copy(data=np.linalg.inv(draws["covariance"]))
    year = xr.DataArray(rows["year"].to_numpy(), dims="obs")

    def mean(mass):
        return sum(
            B.sel(regressor=name, drop=True) * x
            for name, x in (("body_mass_g", mass), ("intercept", 1), ("year", year))
        )

    found, expected = (
        pmc.invert(rows, mean, T, grid=grid, prior=stats.norm(4000, 900)),
        fitted.predict(rows, grid=grid, prior=stats.norm(4000, 900)),
    )
    np.testing.assert_allclose(
        found.closed_form["density"], expected.closed_form["density"], atol=1e-5
    )

    fitted = pmc.MBIClassifier().fit(table.drop(columns="year"), penguins["species"])
    draws = fitted.sample_posterior(draws=2000, random_seed=0).posterior
    means = (
        draws["coefficients"].rename(regressor="category").assign_coords(category=fitted.classes_)
    )
    found = pmc.invert(
        rows,
        lambda k: means.sel(category=k),
        draws["covariance"].copy(data=np.linalg.inv(draws["covariance"])),
        categories=fitted.classes_,
    )
    np.testing.assert_allclose(
        found.closed_form["probability"], fitted.predict_proba(rows, prior="uniform"), atol=0.01
    )


@pytest.mark.slow
def test_a_non_linear_mean_with_a_shrinkage_prior_is_inverted():
    rng, slopes = np.random.default_rng(3), np.array([2, -1.5, 0, 0])

    def simulate(n):
        target = rng.uniform(0, 5, n)
        return np.exp(-0.8 * target)[:, None] * slopes + 0.05 * rng.normal(size=(n, 4)), target

    (Y, target), (new, truth) = simulate(150), simulate(300)
    with pm.Model():
        B = pm.Laplace("B", 0, pm.HalfNormal("scale", 2), shape=(1, 4))
        T = pm.Deterministic("T", pt.diag(pm.HalfNormal("sd", 0.5, shape=4) ** -2))
        pmc.MGLM("Y", pt.exp(-pm.HalfNormal("rate", 2) * target)[:, None], B, T, observed=Y)
        draws = pm.sample(400, tune=500, **NUTS).posterior
    idata = pmc.invert(
        new,
        lambda t: np.exp(-draws["rate"] * t) * draws["B"][:, :, 0],
        draws["T"],
        grid=np.linspace(0, 5, 251),
        progressbar=False,
    )
    linear = pmc.score(pmc.MBIRegressor().fit(Y, target).predict(new, prior="uniform"), truth)
    assert pmc.score(idata, truth)["mae"] < 0.75 * linear["mae"]
    assert 0.85 <= pmc.score(idata, truth)["coverage"] <= 0.95


@pytest.mark.usefixtures("interpreted")
def test_tensor_priors_take_the_forms_of_fixed_ones(penguins, rows):
    fitted = pmc.MBIClassifier("flat").fit(penguins.dropna(), "sex")
    with pm.Model() as model:
        male = pm.Beta("male", 2, 2, default_transform=None)
        fitted.observe("fixed", rows, prior=[0.7, 0.3])
        fitted.observe("second", rows, prior=male)
        fitted.observe("each", rows, prior=male * np.ones(5))
        fitted.observe("weights", rows, prior={"female": 7, "male": 10 * male})
    fixed = row_logp(model, "fixed")({"male": 0.3})
    for name in ("second", "each", "weights"):
        np.testing.assert_allclose(row_logp(model, name)({"male": 0.3}), fixed)


def test_draws_for_some_rows_are_no_prior_for_others(penguins):
    birds = penguins.dropna().select_dtypes("float")
    fitted, draws = pmc.MBIRegressor().fit(birds, "body_mass_g"), np.random.default_rng(0)
    idata = arviz_object(
        {
            "posterior": xr.Dataset(
                {"target": (("chain", "draw", "obs"), draws.normal(4000, 300, (1, 50, 5)))}
            ),
            "observed_data": xr.Dataset({"birds": fitted.encode(birds[:5])}),
        }
    )
    mean = fitted.predict(birds[:5], prior=idata).closed_form["mean"]
    np.testing.assert_allclose(mean, idata.posterior["target"].mean(("chain", "draw")), atol=20)
    with pytest.raises(ValueError, match="need those rows"):
        fitted.predict(birds[5:10], prior=idata)


@pytest.mark.parametrize("kind", [pmc.MBIClassifier, *REGRESSORS])
@pytest.mark.usefixtures("interpreted")
def test_data_are_replaced_by_name_and_in_any_number(penguins, kind):
    birds = penguins.dropna().select_dtypes("float")
    label = birds.pop("body_mass_g")
    is_classifier = kind is pmc.MBIClassifier
    fitted = kind().fit(birds, label > 4000 if is_classifier else label, covariates="bill_depth_mm")

    def model_of(rows):
        with pm.Model(coords={"column": birds.columns[::-1]}) as model:
            level = pm.Normal("level")
            own = {"prior": pm.math.sigmoid(level)} if is_classifier else {"target": 4000 + level}
            fitted.observe("birds", rows(), **own)
        return model

    later = birds[100:107].assign(bill_length_mm=[40, np.nan, 41, 42, 43, 44, 45])
    shared = model_of(lambda: pm.Data("data", birds.iloc[:4, ::-1], dims=("row", "column")))
    logp, point = row_logp(shared, "birds"), shared.initial_point()
    np.testing.assert_allclose(logp(point), row_logp(model_of(lambda: birds[:4]), "birds")(point))
    pmc.set_data({"data": later}, shared)
    np.testing.assert_allclose(logp(point), row_logp(model_of(lambda: later), "birds")(point))
    assert pm.draw(shared["birds"], random_seed=0, **UNCOMPILED).shape == (7, 2)


@pytest.mark.usefixtures("interpreted")
def test_a_table_with_text_is_replaced_by_as_many_rows(penguins, rows):
    fitted, others = pmc.MBIClassifier().fit(penguins, "species"), penguins.iloc[200:205, ::-1]
    with pm.Model() as model:
        fitted.observe("birds", rows, label="Gentoo")
        with pytest.raises(ValueError, match="only numbers"):
            fitted.observe("data", pm.Data("numbers", np.zeros((5, 7))), label="Gentoo")
    [logp] = row_logp(pmc.observe(model, {"birds": others}), "birds")({})
    expected = fitted.log_density(others, label="Gentoo") / fitted.temperature_
    np.testing.assert_allclose(logp, expected)


@pytest.mark.usefixtures("interpreted")
def test_a_fit_with_a_likelihood_of_its_own_is_interpolated(penguins, rows):
    class Wavy(Fit):
        def target_log_likelihood(self, rows, tempered=True, exact=False):
            own = super().target_log_likelihood(rows)
            return lambda target, chosen: own(target, chosen) + np.sin(target / 200)

    fitted = pmc.MBIRegressor().fit(penguins.dropna(), "body_mass_g")
    mass = np.array([2000, 2950, 4010, 5555, 7000.0])
    expected = fitted.log_density(rows, target=mass) / fitted.temperature_ + np.sin(mass / 200)
    fitted.state_ = Wavy(fitted.state_.density, fitted.state_.labels, fitted.state_.power)
    with pm.Model() as model:
        fitted.observe("birds", rows, target=pm.Flat("mass", shape=5))
    np.testing.assert_allclose(row_logp(model, "birds")({"mass": mass})[0], expected, atol=1e-3)
