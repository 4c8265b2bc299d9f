"""The regressions of R's gcmr, which maximises a simulated likelihood, on its own data."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pm_copula as pmc

both = pytest.mark.parametrize("study", ["polio", "epilepsy"])


def read(shared, study):
    """Return the table, its design, and gcmr's estimates and log likelihood."""
    table = pd.read_csv(shared / "data" / "series" / f"{study}.csv")
    reference = json.loads((shared / "reference" / "gcmr_reference.json").read_text())[study]
    estimates = pd.DataFrame(reference["estimates"]).iloc[0]
    design = table.assign(intercept=1.0)
    if study == "epilepsy":
        design["visit:trt"] = table["visit"] * table["trt"]
    design = design[estimates.index.intersection(design.columns)]
    values = {
        "b": estimates[design.columns].to_numpy(),
        "dispersion": estimates["dispersion"],
        "noise_ar": estimates.filter(regex=r"^ar\d").to_numpy(),
        "noise_ma": estimates.filter(regex=r"^ma\d").to_numpy(),
    }
    return table, design.to_numpy(), values, reference["log_likelihood"]


def observe(table, design, b, dispersion, noise_ar, noise_ma):
    mean = pm.math.exp(design @ b)
    if "cases" in table:
        counts, corr = table["cases"], pmc.ARMA(noise_ar, noise_ma)
    else:
        counts, corr = table["counts"], pmc.AR1(noise_ar[0], groups=table["id"])
        mean *= table["time"].to_numpy()
    marginal = pm.NegativeBinomial.dist(mu=mean, alpha=1 / dispersion)
    pmc.GaussianCopula("y", marginal, corr=corr, observed=counts)


@both
@pytest.mark.usefixtures("interpreted")
def test_the_log_likelihood_at_its_estimates(shared, study):
    table, design, values, expected = read(shared, study)
    with pm.Model() as model:
        observe(table, design, **values)
    assert model.compile_logp()({}) == pytest.approx(expected, abs=0.5)


@both
@pytest.mark.slow
def test_nuts_holds_its_estimates(shared, study):
    table, design, values, _ = read(shared, study)
    with pm.Model():
        b, dispersion = pm.Normal("b", 0, 10, shape=design.shape[1]), pm.HalfNormal("dispersion", 2)
        noise = pmc.stationary_arma("noise", len(values["noise_ar"]), len(values["noise_ma"]))
        observe(table, design, b, dispersion, *noise)
        options = {"progressbar": False, "compute_convergence_checks": False}
        idata = pm.sample(tune=400, chains=2, cores=1, target_accept=0.95, random_seed=1, **options)
    assert not idata.sample_stats["diverging"].any()
    for name in set(values) & set(idata.posterior):
        low, high = idata.posterior[name].quantile([0.05, 0.95], ("chain", "draw")).to_numpy()
        assert np.all((low < values[name]) & (values[name] < high)), (name, low, high)
