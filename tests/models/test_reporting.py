"""Results as ArviZ takes them."""

import os
import sys

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import pm_copula as pmc
from pm_copula._compat import arviz_groups, major_version
from pm_copula.data import progress

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
MODELS = [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor]
NEW_ARVIZ = major_version("arviz") >= 1


@pytest.fixture(scope="module")
def birds(penguins):
    return penguins[["species", "sex", "bill_length_mm", "body_mass_g"]].iloc[::2]


@pytest.fixture(scope="module", params=MODELS, ids=lambda kind: kind.__name__)
def model(request, birds):
    return request.param().fit(
        birds, "species" if request.param in CLASSIFIERS else "bill_length_mm"
    )


@pytest.fixture(scope="module")
def parameters(model, birds):
    return model.sample_posterior(birds, draws=200, random_seed=0, progressbar=False)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_layout_and_summary(model, birds):
    idata = model.predict(birds.head(3), random_seed=0)
    name = "label" if type(model) in CLASSIFIERS else "target"
    assert type(idata).__name__ == ("DataTree" if NEW_ARVIZ else "InferenceData")
    assert idata.posterior[name].sizes == {"chain": 2, "draw": 500, "obs": 3}
    assert list(az.summary(idata, kind="stats").index) == [f"{name}[{i}]" for i in (0, 2, 4)]
    assert "posterior" not in arviz_groups(model.predict(birds, draws=0))
    if name == "target":
        np.testing.assert_allclose(
            az.summary(idata)["mean"].astype(float), idata.closed_form["mean"], atol=0.5
        )


def test_results_go_to_netcdf_and_back(model, birds, parameters, tmp_path):
    for i, idata in enumerate((model.predict(birds, draws=4), model.sample(4), parameters)):
        idata.to_netcdf(str(tmp_path / f"{i}.nc"), engine="h5netcdf")
        back = az.from_netcdf(str(tmp_path / f"{i}.nc"))
        for name, data in arviz_groups(idata).items():
            xr.testing.assert_equal(arviz_groups(back)[name], data)
        if i > 0:
            assert pmc.to_frame(back).equals(pmc.to_frame(idata))


def test_arviz_plots(model, birds, parameters):
    idata, name = model.predict(birds.iloc[[0, 140]], random_seed=0), "body_mass_g"
    az.plot_forest(idata)
    if NEW_ARVIZ:
        az.plot_dist(idata, kind="ecdf" if type(model) in CLASSIFIERS else "kde")
        az.plot_ppc_dist(parameters, var_names=name, num_samples=5)
    else:
        az.plot_density(idata)
        az.plot_ppc(parameters, var_names=name, num_pp_samples=5)
    assert len(plt.get_fignums()) == 3 and len(plt.gcf().axes[0].lines) >= 5
    replicated = parameters.posterior_predictive[name].mean().item()
    assert replicated == pytest.approx(parameters.observed_data[name].mean().item(), rel=0.02)


def test_log_likelihood_averages_to_the_log_density(model, birds):
    # A fitted density is surer than the posterior of a component of a dozen rows, or of a sex that
    # a class has six times.
    options = {"components": 1} if "components" in model.get_params() else {}
    birds = birds.drop(columns="sex") if type(model) is pmc.YADA else birds
    model = type(model)(**options).fit(birds, model.state_.schema.label.name)
    parameters = model.sample_posterior(birds, draws=200, random_seed=0)
    rows = birds.loc[parameters.log_likelihood["obs"]]
    label = model.state_.schema.label.name
    averaged = np.log(np.exp(parameters.log_likelihood["features"]).mean(("chain", "draw")))
    assert abs(averaged - model.log_density(rows, label=label)).mean() < 0.06


def test_loo_agrees_with_exact_leave_one_out_and_compares_models(penguins):
    table, fits = penguins.dropna()[["species", "sex", "bill_length_mm", "body_mass_g"]], {}
    for name, rows in (("with sex", table), ("without", table.drop(columns="sex"))):
        covariates = "sex" if "sex" in rows else None
        fits[name] = (
            pmc.MBIClassifier("flat")
            .fit(rows, "species", covariates=covariates)
            .sample_posterior(rows, draws=2000, random_seed=0, progressbar=False)
        )
        exact = pmc.cross_validate(
            pmc.MBIClassifier("flat"), rows, "species", covariates=covariates, cv="loo"
        )
        loo = az.loo(fits[name], pointwise=True)
        np.testing.assert_allclose(
            loo.elpd_i if NEW_ARVIZ else loo.loo_i, exact.closed_form["log_density"], atol=0.06
        )
    assert az.compare(fits).index[0] == "with sex"


def test_repr_tells_what_was_fitted(model):
    assert repr(type(model)()) == f"{type(model).__name__}()"
    assert "172 rows of 3 features" in repr(model)
    assert ("Adelie (76)" if type(model) in CLASSIFIERS else "target: bill_length_mm") in repr(
        model
    )


@pytest.mark.parametrize(("terminal", "asked"), [(True, True), (True, False), (False, True)])
def test_long_work_shows_progress_only_where_it_can_erase_it(
    birds, monkeypatch, capsys, terminal, asked
):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(os, "environ", {"TERM": "xterm"})
    pmc.cross_validate(pmc.MBIClassifier(), birds, "species", cv=2, progressbar=asked)
    output = capsys.readouterr()
    assert not output.out
    if terminal and asked:
        erase_line = "\x1b[2K"
        assert "Cross-validating" in output.err and output.err.endswith(erase_line)
    else:
        assert not output.err
