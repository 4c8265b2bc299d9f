"""NUTS on simulated data, with each of PyMC's samplers."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import pm_copula as pmc

CORR = np.array([[1, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 1]])
PAIRS = np.tril_indices(3, -1)


def simulate(references, corr, rows, seed=0):
    z = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(corr)), corr, rows, method="cholesky"
    )
    return np.column_stack([r.ppf(u) for r, u in zip(references, special.ndtr(z.T), strict=True)])


def sample(sampler, **kwargs):
    options = {"draws": 600, "tune": 400, "chains": 2, "cores": 1, "random_seed": 1} | kwargs
    return pm.sample(
        nuts_sampler=sampler, progressbar=False, compute_convergence_checks=False, **options
    )


def check_recovery(idata, truth):
    assert not idata.sample_stats["diverging"].any()
    r_hat = az.rhat(idata, var_names=list(truth))
    for name, value in truth.items():
        draws = idata.posterior[name]
        error = (draws.mean(("chain", "draw")) - value) / draws.std(("chain", "draw"))
        assert abs(error).max() < 3.5, name
        assert r_hat[name].max() < 1.01, name


def correlations(n=3, eta=2):
    chol = pmc.LKJCholeskyCorr("chol", n=n, eta=eta)
    pm.Deterministic("rho", (chol @ chol.T)[np.tril_indices(n, -1)])
    return chol


@pytest.mark.slow
def test_gamma_student_t_and_beta():
    data = simulate([stats.gamma(3, scale=0.5), stats.t(4, 1, 2), stats.beta(2, 5)], CORR, 250)
    with pm.Model():
        positive, mu = pm.LogNormal("positive", 1, 0.7, shape=6), pm.Normal("mu", 0, 5)
        shape, rate, nu, sigma, a, b = positive
        marginals = [
            pm.Gamma.dist(shape, rate),
            pm.StudentT.dist(nu, mu=mu, sigma=sigma),
            pm.Beta.dist(a, b),
        ]
        pmc.GaussianCopula("y", marginals, chol=correlations(), observed=data)
        idata = sample("nutpie", draws=3000)
    check_recovery(idata, {"positive": [3, 2, 4, 2, 2, 5], "mu": 1, "rho": CORR[PAIRS]})


@pytest.mark.slow
def test_regression_with_mixed_outcomes_and_missing_cells():
    rng = np.random.default_rng(1)
    x = np.column_stack([np.ones(300), rng.normal(size=300)])
    truth = np.array([[1, 0.8, -0.5], [2, 0.4, 1]])
    level, log_rate, log_odds = (x @ truth).T
    references = (
        stats.norm(level, 1.5),
        stats.poisson(np.exp(log_rate)),
        stats.bernoulli(special.expit(log_odds)),
    )
    data = simulate(references, CORR, 300)
    data[rng.random(data.shape) < 0.15] = np.nan
    with pm.Model():
        beta = pm.Normal("beta", 0, 2, shape=(2, 3))
        level, log_rate, log_odds = (x @ beta[:, j] for j in range(3))
        marginals = [
            pm.Normal.dist(level, pm.HalfNormal("sigma", 3)),
            pm.Poisson.dist(pm.math.exp(log_rate)),
            pm.Bernoulli.dist(logit_p=log_odds),
        ]
        pmc.GaussianCopula("y", marginals, chol=correlations(), observed=data)
        idata = sample("nutpie")
    check_recovery(idata, {"beta": truth, "sigma": 1.5, "rho": CORR[PAIRS]})


@pytest.mark.slow
def test_poisson_with_bernoulli_matches_a_grid_posterior():
    data = simulate([stats.poisson(2), stats.bernoulli(0.4)], CORR[:2, :2], 60)
    with pm.Model():
        marginals = [pm.Poisson.dist(pm.Uniform("mu", 0, 4)), pm.Bernoulli.dist(pm.Uniform("p"))]
        pmc.GaussianCopula("y", marginals, chol=correlations(2, eta=1), observed=data)
        idata = sample("numpyro", draws=1500)

    # All three priors are flat. Given the count's score, the binary cell is a probit.
    middles = (np.arange(50) + 0.5) / 50
    grid = dict(zip(["mu", "p", "rho"], np.ix_(4 * middles, middles, 2 * middles - 1), strict=True))
    mu, p, rho = (axis[..., None] for axis in grid.values())
    nodes, weights = np.polynomial.legendre.leggauss(40)
    log_posterior = 0
    for (count, flag), times in zip(*np.unique(data, axis=0, return_counts=True), strict=True):
        mass = stats.poisson.pmf(count, mu)
        z = -special.ndtri(stats.poisson.sf(count, mu) + mass * (nodes + 1) / 2)
        given = special.ndtr((2 * flag - 1) * (rho * z + special.ndtri(p)) / np.sqrt(1 - rho**2))
        log_posterior = log_posterior + times * np.log((mass * given) @ weights + 1e-300)
    posterior = special.softmax(log_posterior)

    assert not idata.sample_stats["diverging"].any()
    for name, axis in grid.items():
        mean = (posterior * axis).sum()
        sd = np.sqrt((posterior * (axis - mean) ** 2).sum())
        assert idata.posterior[name].mean() == pytest.approx(mean, abs=0.1 * sd)
        assert idata.posterior[name].std() == pytest.approx(sd, rel=0.08)


@pytest.mark.slow
def test_twenty_columns_in_two_processes_then_loo():
    corr = 0.6 ** abs(np.subtract.outer(range(20), range(20)))
    data = simulate([stats.lognorm(1, scale=np.e)] * 20, corr, 2000)
    with pm.Model():
        marginal = pm.LogNormal.dist(pm.Normal("mu", 0, 2, shape=20))
        pmc.GaussianCopula("y", marginal, chol=correlations(20, eta=1), observed=data)
        idata = sample("pymc", draws=500, tune=300, cores=2, mp_ctx="spawn")
        pm.compute_log_likelihood(idata, progressbar=False)
    assert not idata.sample_stats["diverging"].any()
    rho = idata.posterior["rho"].mean(("chain", "draw"))
    assert np.sqrt(((rho - corr[np.tril_indices(20, -1)]) ** 2).mean()) < 2 / np.sqrt(len(data))
    # Leaving a row out costs about half a unit for each of the 210 parameters.
    truth = (
        stats.multivariate_normal(np.ones(20), corr).logpdf(np.log(data)).sum() - np.log(data).sum()
    )
    assert az.loo(idata).elpd == pytest.approx(truth - 210 / 2, abs=50)


@pytest.mark.slow
def test_a_latent_copula_of_fitted_marginals_follows_its_prior():
    values = np.random.default_rng(0).gamma(3, size=500)
    with pm.Model():
        marginals = [pmc.KDE.dist(values, bounds=(0, None)), pmc.Empirical.dist(values)]
        pmc.GaussianCopula("x", marginals, CORR[:2, :2])
        idata = sample("numpyro", draws=2000, target_accept=0.9)
    draws = idata.posterior["x"].values.reshape(-1, 2)
    assert stats.spearmanr(draws).statistic == pytest.approx(6 / np.pi * np.arcsin(0.3), abs=0.06)
    for column in draws.T:
        assert stats.ks_2samp(column, values).statistic < 0.07


def test_a_short_run(interpreted):
    data = simulate([stats.lognorm(1, scale=np.e), stats.norm()], CORR[:2, :2], 200)
    with pm.Model():
        marginals = [pm.LogNormal.dist(pm.Normal("mu", 0, 2)), pm.Normal.dist()]
        pmc.GaussianCopula("y", marginals, chol=correlations(2), observed=data)
        idata = sample("pymc", draws=100, tune=100, chains=1)
    assert idata.posterior["mu"].mean() == pytest.approx(1, abs=0.2)
    assert idata.posterior["rho"].mean() == pytest.approx(0.6, abs=0.15)


def lomax(shape, scale, size):
    return pm.Pareto.dist(shape, scale, size=size) - scale


@pytest.mark.slow
def test_frees_and_valdez_losses(shared):
    claims = pd.read_csv(shared / "data" / "loss_alae.csv")
    limit = np.where(claims["censored"], claims["loss"], np.inf)
    with pm.Model() as model:
        shape, scale = pm.LogNormal("shape", shape=2), pm.LogNormal("scale", 9.5, shape=2)
        loss, alae = (pm.CustomDist.dist(shape[j], scale[j], dist=lomax) for j in range(2))
        marginals = {"alae": alae, "loss": pm.Censored.dist(loss, None, limit)}
        pmc.GumbelCopula("y", marginals, theta=pm.Uniform("theta", 1, 5), observed=claims)
        idata = sample("nutpie", draws=400)
    estimates = {"theta": 1.453, "shape": [1.122, 2.119], "scale": [14_041.0, 14_224.0]}
    assert not idata.sample_stats["diverging"].any()
    for name, value in estimates.items():
        low, high = idata.posterior[name].quantile([0.05, 0.95], ("chain", "draw")).values
        assert np.all((low < value) & (value < high)), name
    with np.errstate(all="ignore"):
        likelihood = pm.do(model, estimates).compile_logp(mode="FAST_COMPILE")({})
    assert likelihood == pytest.approx(-31_748.81, abs=0.02)
