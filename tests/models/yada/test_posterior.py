"""YADA's uncertainty, against sampling theory, refits and simulations with a known truth."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr
from sklearn.datasets import load_iris

import pm_copula as pmc

ITEM_THRESHOLDS = [-1.3, -0.6, -0.2, 0.4, 1.1]
NARROW = pytest.mark.xfail(reason="about 0.83 are held, since the chains mix slowly")


def equal(columns, rho):
    return rho + (1 - rho) * np.eye(columns)


def normal(rng, rows, correlation):
    return rng.multivariate_normal(np.zeros(len(correlation)), correlation, rows)


def correlation_draws(model, draws=400):
    drawn = model.sample_posterior(draws=draws, random_seed=0).posterior["correlation"]
    return drawn.values.reshape(draws, *drawn.shape[2:])


def share_held(tables, truth, pairs):
    held = []
    for table in tables:
        low, high = np.quantile(correlation_draws(pmc.YADA().fit(table)), [0.05, 0.95], axis=0)
        held.extend(((low < truth) & (truth < high))[pairs])
    return np.mean(held)


def items(rng, rows):
    """Return 25 six-level items, of which only the first five are strongly related."""
    truth = equal(25, 0.1)
    truth[:5, :5] = equal(5, 0.75)
    # Equal eigenvalues leave the default's rotation, and so the rows, to the LAPACK at hand.
    latent = rng.multivariate_normal(np.zeros(25), truth, rows, method="cholesky")
    return np.digitize(latent, ITEM_THRESHOLDS)


def loo_error(table, folds):
    """Return by how many nats a row ``az.loo`` exceeds refits."""
    refitted = 0.0
    for fold in range(folds):
        out = np.arange(len(table)) % folds == fold
        model = pmc.YADA(temperature=1).fit(table[~out], "y")
        refitted += model.log_density(table[out], label="y").sum().item()
    idata = pmc.YADA().fit(table, "y").sample_posterior(table, draws=400, random_seed=0)
    with warnings.catch_warnings():
        # The outermost rows of a kernel estimate are influential, and ArviZ rightly says so.
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        loo = az.loo(idata)
    return ((loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo) - refitted) / len(table)


@pytest.mark.slow
def test_two_rare_columns_have_the_tetrachoric_standard_error():
    ratios = []
    # The chains of one fit leave the spread a Monte Carlo error of about a sixth.
    for rng in map(np.random.default_rng, range(8)):
        table = 1 * (normal(rng, 4000, equal(2, 0.5)) > 1.5)
        model = pmc.YADA().fit(table)
        law = stats.multivariate_normal(cov=model.correlation_)
        density = law.pdf(stats.norm.ppf(table.mean(axis=0)))
        error = 1 / (len(table) * density * np.sqrt((1 / pd.crosstab(*table.T).values).sum()))
        ratios.append(correlation_draws(model)[:, 0, 1].std() / error)
    assert np.mean(ratios) == pytest.approx(1, rel=0.1)


def test_shrinkage_spares_the_strong_pairs_among_many_weak_ones():
    model = pmc.YADA().fit(items(np.random.default_rng(0), 2000))
    strong = np.triu_indices(5, 1)
    assert model.correlation_.values[strong].mean() == pytest.approx(0.75, abs=0.015)
    assert correlation_draws(model).mean(axis=0)[strong].mean() == pytest.approx(0.75, abs=0.015)


@pytest.mark.parametrize("seed", range(4))
def test_drawn_copulas_are_valid_on_awkward_tables(seed):
    rng = np.random.default_rng(seed)
    rows = [6, 15, 60, 300][seed]
    z = normal(rng, rows, equal(4, 0.8))
    table = pd.DataFrame(
        {
            "wide": np.exp(8 * z[:, 0]),
            "twin": np.exp(8 * z[:, 0]),
            "share": ndtr(z[:, 1]),
            "zeros": z[:, 2].clip(min=0),
            "once": np.arange(rows) == 0,
            "constant": 1.0,
            "level": rng.choice(list("abcd"), rows),
        }
    )
    table = table.mask((rng.random(table.shape) < 0.4) & (np.arange(rows) > 2)[:, None])
    table["y"] = np.arange(rows) > 0
    model = pmc.YADA(["kde", "empirical"][seed % 2], bounds={"share": (0, 1)}).fit(table, "y")
    idata = model.sample_posterior(table, draws=10, random_seed=0)
    assert np.linalg.eigvalsh(idata.posterior["correlation"]).min() > 0
    assert np.isfinite(idata.log_likelihood["features"]).all()
    completed = pmc.to_frame(model.impute(table, draws=5, random_seed=0))
    assert completed.notna().all(axis=None)
    assert completed["share"].between(0, 1).all()


@pytest.mark.parametrize("observe", [np.exp, lambda z: 1.0 * (z > 0.8)], ids=["skewed", "binary"])
def test_drawn_marginals_have_the_sampling_spread_of_a_share(observe):
    rng = np.random.default_rng(0)
    table = observe(normal(rng, 400, equal(2, 0.3)))
    drawn = pmc.YADA().fit(table).sample_posterior(table, draws=600, random_seed=0)
    below = pmc.to_frame(drawn).le(observe(np.zeros(2))).groupby(level=0).mean()
    share = below.mean()
    # The error of the fit, and that of the replicate.
    np.testing.assert_allclose(below.std(), np.sqrt(2 * share * (1 - share) / 400), rtol=0.15)


def test_completed_tables_differ_as_the_posterior_of_a_regression_says():
    table = pd.DataFrame(normal(np.random.default_rng(0), 600, equal(2, 0.7)), columns=["x", "y"])
    table.loc[150:, "y"] = np.nan
    imputed = pmc.YADA().fit(table).impute(table[150:], draws=300, random_seed=0)
    means = imputed.posterior_predictive["y"].mean("obs")
    residual = table["y"].var() * (1 - table.corr().loc["x", "y"] ** 2)
    assert means.std().item() == pytest.approx(np.sqrt(residual * (1 / 150 + 1 / 450)), rel=0.15)


@pytest.mark.parametrize(
    ("observe", "predictors"),
    [
        (lambda z: 1.0 * (z > 1.28), 1),
        (lambda z: 1.0 * (z > 1.28), 3),
        (lambda z: np.digitize(z, [1, 1.5, 2]), 1),
        (lambda z: np.where(z > 1, np.exp(z), 0), 1),
    ],
    ids=["binary", "three predictors", "ordinal", "mostly zero"],
)
def test_a_rare_outcome_keeps_its_share_where_its_gaps_depend_on_a_column(observe, predictors):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, predictors))
    outcome = observe(rng.normal(0.8 * x.sum(axis=1) / np.sqrt(predictors), 0.6))
    hidden = rng.logistic(0.4, 0.4, 4000) < x[:, 0]
    table = pd.DataFrame(x).add_prefix("x").assign(outcome=np.where(hidden, np.nan, outcome))
    share = (outcome > 0).mean()
    assert (outcome[~hidden] > 0).mean() < 0.6 * share

    model = pmc.YADA().fit(table)
    for drawn in (model.impute(table, random_seed=0), model.sample(20_000, random_seed=0)):
        assert (pmc.to_frame(drawn)["outcome"] > 0).mean() == pytest.approx(share, rel=0.25)


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.xfail(reason="0.08 nats a row")
def test_loo_agrees_with_refits_on_iris():
    iris = load_iris(as_frame=True).frame.rename(columns={"target": "y"})
    assert abs(loo_error(iris, folds=30)) < 0.05


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    "observe",
    [
        lambda z: z,
        pytest.param(
            np.exp,
            marks=pytest.mark.xfail(reason="0.21: the outermost rows make their own kernels"),
        ),
        lambda z: np.digitize(z, [-1, 0, 1]),
    ],
    ids=["normal", "skewed", "ordinal"],
)
def test_loo_agrees_with_refits(observe):
    errors = []
    for rng in map(np.random.default_rng, range(3)):
        table = pd.DataFrame(observe(normal(rng, 150, equal(4, 0.5)))).add_prefix("x")
        errors.append(loo_error(table.assign(y=np.arange(150) % 3), folds=25))
    assert abs(np.mean(errors)) < 0.05


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(
    ("threshold", "rho"),
    [(1.28, 0.5), pytest.param(1.28, 0.8, marks=NARROW), pytest.param(1.88, 0.5, marks=NARROW)],
)
def test_intervals_of_the_correlations_of_rare_binary_columns(threshold, rho):
    truth = equal(3, rho)
    tables = (
        1 * (normal(rng, 500, truth) > threshold) for rng in map(np.random.default_rng, range(100))
    )
    assert 0.85 < share_held(tables, truth, np.triu_indices(3, 1)) < 0.95


@pytest.mark.slow
def test_intervals_of_strong_pairs_among_many_items():
    tables = (items(rng, 1500) for rng in map(np.random.default_rng, range(40)))
    assert 0.85 < share_held(tables, 0.75, np.triu_indices(5, 1)) < 0.95


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.xfail(reason="0.930 are held")
def test_pooled_intervals_after_imputing_most_of_a_column():
    rows, tables, held = 300, 10, []
    for rng in map(np.random.default_rng, range(250)):
        x, y = normal(rng, rows, equal(2, 0.7)).T
        table = pd.DataFrame({"x": x, "y": np.where(rng.random(rows) < expit(0.5 + x), np.nan, y)})
        imputed = pmc.YADA().fit(table).impute(table, draws=tables, random_seed=rng)
        completed = imputed.posterior_predictive["y"].values.reshape(tables, rows)
        lines = [stats.linregress(x, one) for one in completed]
        estimates = np.array([(line.intercept, line.slope) for line in lines])
        errors = np.array([(line.intercept_stderr, line.stderr) for line in lines])
        # Rubin's rules.
        between = (1 + 1 / tables) * estimates.var(axis=0, ddof=1)
        total = (errors**2).mean(axis=0) + between
        reach = stats.t.ppf(0.975, (tables - 1) * (total / between) ** 2) * np.sqrt(total)
        held.extend(abs(estimates.mean(axis=0) - [0, 0.7]) < reach)
    assert 0.93 < np.mean(held) < 0.97
