"""The saved files and their answers were written once, and no later release may rewrite them."""

import json
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.integrate import cumulative_trapezoid

import pm_copula as pmc
from pm_copula._compat import arviz_object
from pm_copula.models.fit import Fit

SAVED = Path(__file__).parents[1] / "data" / "saved"
# By the file's name. An answer is of some penguins unless it has its own `rows`, and of the file of
# its own name unless it names another `file`.
ANSWERS = {
    f"{name}-{path.stem.rpartition('-')[2]}": answer
    for path in sorted(SAVED.glob("answers-*.json"))
    for name, answer in json.loads(path.read_text()).items()
}
RESULTS = [name for name, answer in ANSWERS.items() if "cells" in answer]
MODELS = [name for name in ANSWERS if name not in RESULTS]
# One of each kind of fit. The others go through every method among the slow tests.
KINDS = [
    *(f"{name}-1" for name in ("YADA", "MBIRegressor", "CopulaClassifier")),
    *(f"{name}-2" for name in ("pooled_yada", "ruled_yada", "adjusted_regressor")),
    *(f"{name}-2" for name in ("mixed_classifier", "noisy_classifier", "sparse_classifier")),
]
EVERY_FILE = [
    pytest.param(name, marks=() if name in KINDS else pytest.mark.slow)
    for name in MODELS
    if "file" not in ANSWERS[name]
]


@pytest.fixture(scope="module")
def saved(penguins):
    """Open a model by its name, with the rows that its answers are of."""
    number = np.arange(len(penguins))
    day = pd.Timestamp("2007-11-01") + pd.to_timedelta(number * 7 % 400, "D")
    seen = day + pd.to_timedelta(number % 24, "h")
    dated = penguins.assign(
        seen=seen.tz_localize("Europe/Paris", ambiguous=False, nonexistent="shift_forward"),
        laid=day.date,
        away=pd.to_timedelta(number * 13 % 90, "min"),
        month=day.to_period("Q"),
    )

    def opened(name):
        answer, (own, _, version) = ANSWERS[name], name.rpartition("-")
        model = pmc.load(SAVED / f"{answer.get('file', own)}-{version}.nc")
        some_penguins = dated.iloc[[0, 3, 8, 160, 300]]
        return model, pd.DataFrame(**answer["rows"]) if "rows" in answer else some_penguins

    return opened


def assert_answers(model, rows, expected):
    noise = {"obs_cov": expected.get("obs_cov")}
    closed_form = model.predict(rows, draws=0, **noise).closed_form
    posterior = closed_form["log_probability" if "category" in closed_form.dims else "mean"]
    # A mixture tabulates its likelihood of targets in single precision, which NumPy rounds its way.
    is_tabulated = model.state_.schema.has_target and getattr(model.state_.density, "setting", None)
    rtol = 1e-6 if is_tabulated else 1e-9
    np.testing.assert_allclose(posterior, expected["posterior"], rtol=rtol, atol=1e-9)
    np.testing.assert_allclose(model.log_density(rows, **noise), expected["log_density"], rtol=rtol)
    p_value = model.confidence(rows, **noise)["p_value"]
    np.testing.assert_allclose(p_value, expected["p_value"], rtol=1e-9)


def test_every_file_has_answers():
    assert {path.stem for path in SAVED.glob("*.nc")} <= set(ANSWERS)


@pytest.mark.parametrize("name", MODELS)
def test_files_keep_their_answers_also_when_saved_again(saved, name, tmp_path):
    model, rows = saved(name)
    assert_answers(model, rows, ANSWERS[name])
    model.save(tmp_path / "again.nc")
    again = pmc.load(tmp_path / "again.nc")
    assert_answers(again, rows, ANSWERS[name])
    assert repr(again) == repr(model)


@pytest.mark.parametrize("name", EVERY_FILE)
def test_files_open_whole(saved, name):
    model, rows = saved(name)
    label = model.state_.schema.label.name
    drawn = pmc.to_frame(model.sample(40, random_seed=0))
    assert len(drawn) == 40 and set(drawn) <= set(rows)

    completed = pmc.to_frame(model.impute(rows, draws=2, random_seed=0))
    never_blank = drawn.columns[drawn.notna().all()]
    assert completed[never_blank].notna().all(axis=None)

    parts = model.explain(rows)
    total = parts["contribution"].sum("feature") + parts["dependence"] + parts["prior"]
    np.testing.assert_allclose(total, parts["log_odds"], atol=1e-9)
    assert abs(parts["contribution"]).max() > 0

    posterior = model.sample_posterior(drawn, draws=4, random_seed=0)
    assert np.isfinite(posterior.log_likelihood["features"]).all()
    if hasattr(model, "update"):
        count = model.state_.labels.strata.sum()
        assert f"{count + 40:,.0f} rows" in repr(model.update(drawn))
        assert np.isfinite(model.merge(model).log_density(drawn, label=drawn[label])).all()


def test_an_earlier_model_draws_by_its_rules_and_gaps(saved, tmp_path):
    model, rows = saved("ruled_yada-2")
    model.save(tmp_path / "again.nc")
    again = pmc.load(tmp_path / "again.nc")
    drawn = pmc.to_frame(again.sample(1000, random_seed=0))
    filled = pmc.to_frame(again.impute(rows.assign(end=np.nan, meals=np.nan), random_seed=0))
    for table in (drawn, filled):
        np.testing.assert_allclose(table["bill"], table["room"] + table["meals"])
        assert (table["start"] < table["end"]).all()
        assert (table.groupby("hotel")["city"].nunique() == 1).all()
    assert (drawn["parking"].isna() == (drawn["hotel"] == "A")).all()
    assert (drawn["room"] % 25 == 0).all()
    # Only the density that has the stay as a column of its own knows that it is short.
    assert (drawn["end"] - drawn["start"]).quantile(0.95) < 20

    model, _ = saved("sparse_yada-2")
    gappy = pmc.to_frame(model.sample(3000, missing=True, random_seed=0))
    share = model.state_.presence.share
    assert share.min() < 0.1
    np.testing.assert_allclose(gappy.notna().mean()[: len(share)], share, atol=0.03)


def test_an_earlier_mixture_draws_from_its_density(saved):
    model, _ = saved("mixed_yada-2")
    drawn = pmc.to_frame(model.sample(40_000, label=True, random_seed=0))
    blank = pd.DataFrame(np.nan, range(4000), drawn.columns[:-1]).astype({"side": object})
    grid = np.linspace(-8, 8, len(blank))
    density = np.exp(model.log_density(blank.assign(a=grid), label=True).to_numpy())
    below = np.searchsorted(np.sort(drawn["a"]), grid) / len(drawn)
    assert abs(cumulative_trapezoid(density, grid, initial=0) - below).max() < 0.01
    for name in ("side", "count"):
        shares = drawn[name].value_counts(normalize=True)
        rows = blank.head(len(shares)).assign(**{name: shares.index})
        np.testing.assert_allclose(np.exp(model.log_density(rows, label=True)), shares, atol=0.01)


@pytest.mark.parametrize("name", ["mixed_yada-2", "mixed_classifier-2"])
def test_an_earlier_mixture_has_its_density_in_pymc(saved, name, interpreted):
    import pymc as pm

    model, _ = saved(name)
    rows = pmc.to_frame(model.sample(30, label=True, random_seed=0))
    logp = pm.logp(model.dist(True), model.encode(rows).to_numpy()).eval()
    np.testing.assert_allclose(logp, model.log_density(rows, label=True), rtol=1e-9)


@pytest.mark.parametrize("name", ["MBIClassifier-2", "MBIRegressor-2"])
def test_merged_earlier_models_still_rank_rows_among_held_out_ones(saved, penguins, name):
    model, _ = saved(name)
    label = model.state_.schema.label.name
    rows = penguins.dropna()
    # What `merge` pools are surprises, and these must rank rows as the saved distances do.
    fit, pooling = model.state_, copy(model)
    pooling.state_ = Fit(fit.density, fit.labels, fit.power, fit.surprises)
    saved_ranks, ranks = (m.confidence(rows, rows[label])["p_value"] for m in (model, pooling))
    assert abs(ranks - saved_ranks).mean() < 0.01
    merged = model.merge(model).state_
    assert merged.surprises and merged.errors


@pytest.mark.parametrize("name", RESULTS)
def test_a_saved_result_becomes_the_same_table(name):
    with xr.open_dataset(SAVED / f"{name}.nc", group="posterior_predictive") as data:
        table = pmc.to_frame(arviz_object({"posterior_predictive": data.load()}))
    assert table.astype(str).fillna("nan").values.tolist() == ANSWERS[name]["cells"]
    # Text is "str" from pandas 3 on, and "object" before.
    dtypes = table.dtypes.astype(str), pd.Series(ANSWERS[name]["dtypes"])
    pd.testing.assert_series_equal(*(each.replace("str", "object") for each in dtypes))


def test_a_result_of_a_later_format_is_refused(penguins):
    idata = pmc.MBIClassifier().fit(penguins, "species").sample(2)
    attrs = idata.posterior_predictive["sex"].attrs
    attrs["pm_copula_column"] = json.dumps(json.loads(attrs["pm_copula_column"]) | {"format": 99})
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        pmc.to_frame(idata)
