"""Far more features than rows."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pm_copula as pmc
from pm_copula.closed_form.core import low_rank, wide_gaps

KINDS = [pmc.MBIClassifier, pmc.MBIRegressor, pmc.CopulaRegressor]


def wide_table(kind, rows=40, features=90):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 3 if kind is pmc.MBIClassifier else rng.normal(size=rows)
    covariate = rng.normal(size=(rows, 1))
    X = rng.normal(rng.normal(y, 0.7)[:, None] + covariate, 0.5, (rows, features))
    X[:, 0] = 3.0
    return X * np.geomspace(1e-4, 1e4, features), y, covariate


def answers(model, X, covariate):
    prior = None if hasattr(model, "classes_") else stats.norm()
    closed_form = model.predict(X, prior=prior, covariates=covariate, draws=0).closed_form
    return [
        closed_form["probability" if "category" in closed_form.dims else "mean"],
        model.log_density(X, label=1, covariates=covariate),
        model.confidence(X, label=1, covariates=covariate)["mahalanobis"],
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_the_rows_space_gives_the_answers_of_full_matrices(kind, monkeypatch, tmp_path):
    X, y, covariate = wide_table(kind)
    new = np.where(np.random.default_rng(1).random((10, 90)) < 0.1, np.nan, X[30:])

    def fit(rows):
        options = {"components": 1} if kind is pmc.CopulaRegressor else {}
        return kind(**options).fit(X[rows], y[rows], covariates=covariate[rows])

    full = fit(slice(30))
    monkeypatch.setattr(low_rank, "MOST_FULL_COLUMNS", 50)
    fit(slice(30)).save(tmp_path / "wide.nc")
    models = [pmc.load(tmp_path / "wide.nc")]
    if hasattr(full, "merge"):
        models.append(fit(slice(15)).merge(fit(slice(15, 30))))
        models.append(fit(slice(20)).update(X[20:30], y[20:30], covariates=covariate[20:30]))
        assert models[0].log_evidence() == pytest.approx(full.log_evidence(), rel=1e-7)
        np.testing.assert_allclose(models[0].posterior_.Omega, full.posterior_.Omega, rtol=1e-6)
    expected = answers(full, new, covariate[30:])
    for model in models:
        assert (
            model.state_.density.estimate.moments.wide
            and not full.state_.density.estimate.moments.wide
        )
        # Joined fits have the same parameters, but a temperature from their parts.
        same = slice(None if model is models[0] else 1, None)
        pairs = zip(answers(model, new, covariate[30:]), expected, strict=True)
        for found, wanted in list(pairs)[same]:
            np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)

    ours, theirs = (pmc.to_frame(m.sample(2000, random_seed=0)) for m in (models[0], full))
    for drawn in (lambda f: f[5], lambda f: f[5] / f[5].std() - f[80] / f[80].std()):
        assert stats.ks_2samp(drawn(ours), drawn(theirs)).pvalue > 0.001
    ours, theirs = (
        m.impute(new, covariates=covariate[30:], draws=40, random_seed=0) for m in (models[0], full)
    )
    ours, theirs = (pmc.to_frame(result).groupby(level=-1).std() for result in (ours, theirs))
    assert np.nanmean(
        ours.iloc[:, 1:90] / theirs.iloc[:, 1:90].where(np.isnan(new[:, 1:]))
    ) == pytest.approx(1, abs=0.1)
    assert models[0].sample_posterior(draws=2).posterior["covariance"].shape[-1] == 89


def with_gaps(X, share):
    return np.where(np.random.default_rng(2).random(X.shape) < share, np.nan, X)


def factor_table(rows, features):
    """Five strong factors, which hide an effect of the label that lies outside them."""
    rng = np.random.default_rng(0)
    y = np.arange(rows) % 2
    effect = 3.5 * rng.normal(size=features) / np.sqrt(features)
    shared = rng.normal(size=(rows, 5)) @ rng.normal(size=(5, features))
    return shared + np.outer(2 * y - 1, effect) + rng.normal(size=(rows, features)), y


@pytest.mark.parametrize("features", [200, 600])
def test_gaps_do_not_hide_an_effect_behind_strong_factors(features):
    X, y = factor_table(360, features)
    model = pmc.MBIClassifier().fit(with_gaps(X[:60], 0.2), y[:60])
    assert model.state_.density.estimate.moments.wide == (features == 600)
    scores = pmc.score(model.predict(X[60:], draws=0), y[60:])
    assert scores["accuracy"] > 0.85 and scores["log_loss"] < 0.35


def test_filled_cells_err_as_little_as_the_noise_and_by_as_much_as_is_claimed():
    X, y = factor_table(60, 2000)
    gappy = with_gaps(X, 0.2)
    values, unseen = wide_gaps.filled(gappy, y[:, None] * 1.0, np.ones(60))
    squares = ((values - X) ** 2).sum()
    # The noise has a variance of 1, the factors of 5, and 7 coefficients come from 48 cells.
    assert squares / np.isnan(gappy).sum() < 1.35
    assert unseen.sum() == pytest.approx(squares, rel=0.25)

    units = np.geomspace(1e-4, 1e4, 2000)
    other = wide_gaps.filled((gappy * units + 7)[::-1, ::-1], y[::-1, None] * 9.0, np.full(60, 4.0))
    np.testing.assert_allclose((other.values[::-1, ::-1] - 7) / units, values, atol=1e-6)
    np.testing.assert_allclose(4 * other.unseen[::-1] / units**2, unseen, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_table_with_gaps_stays_in_the_rows_space(kind, monkeypatch, tmp_path):
    monkeypatch.setattr(low_rank, "MOST_FULL_COLUMNS", 50)
    X, y, covariate = wide_table(kind, features=120)
    X = with_gaps(X, 0.1)
    X[2:, 1] = np.nan
    table = pd.DataFrame(X).add_prefix("x").assign(y=y, z=covariate[:, 0])
    train, new = table[:30], table[30:]

    options = {"components": 1} if kind is pmc.CopulaRegressor else {}
    kind(**options).fit(train, "y", covariates=["z"]).save(tmp_path / "wide.nc")
    model = pmc.load(tmp_path / "wide.nc")
    lazy = kind(**options).fit(dd.from_pandas(train[::-1], npartitions=3), "y", covariates=["z"])
    for found, wanted in zip(answers(lazy, new, None), answers(model, new, None), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)
    assert model.state_.density.estimate.moments.wide and model.state_.errors
    assert pmc.to_frame(model.impute(new, draws=2, random_seed=0)).notna().all(axis=None)

    if hasattr(model, "merge"):
        halves = [kind().fit(train[i::2], "y", covariates=["z"]) for i in range(2)]
        parts = sum(half.state_.density.estimate.moments.scatter.ridge.sum() for half in halves)
        merged = halves[0].merge(halves[1]).state_.density.estimate.moments
        assert merged.scatter.ridge.sum() == pytest.approx(parts)
        for more in (new, new.fillna(train.median())):
            assert model.update(more).state_.density.estimate.moments.count == 40


def test_gaps_that_need_the_whole_scatter_are_refused_past_the_limit():
    X = np.random.default_rng(0).normal(size=(6, 4600))
    X[0, 0] = np.nan
    assert pmc.MBIClassifier().fit(X, np.arange(6) % 2).state_.density.estimate.moments.wide
    with pytest.raises(ValueError, match="Select or project"):
        pmc.MBIClassifier().fit(X, np.arange(6) % 2, obs_cov=pmc.AR1(0.5))
