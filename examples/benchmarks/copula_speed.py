"""The parts of speed.py that need PyMC: GaussianCopula beside MvNormal, and beside NumPyro."""

import os
import subprocess
import sys
import tempfile
import time
import timeit

import arviz as az
import numpy as np
import pymc as pm
from scipy import stats

import pm_copula as pmc


def scores(rows, columns):
    correlation = 0.5 ** abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    return np.random.default_rng(0).multivariate_normal(np.zeros(columns), correlation, rows)


def time_normal_model(kind):
    """Print the seconds to compile logp with its gradient, and to evaluate them."""
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", shape=10), pm.HalfNormal("sigma", shape=10)
        chol, data = pmc.LKJCholeskyCorr("chol", n=10, eta=2), scores(1000, 10)
        if kind == "MvNormal":
            pm.MvNormal("y", mu, chol=sigma[:, None] * chol, observed=data)
        else:
            each = [pm.Normal.dist(mu[j], sigma[j]) for j in range(10)]
            marginals = [pm.Normal.dist(mu, sigma)] if kind == "block" else each
            pmc.GaussianCopula("y", marginals=marginals, chol=chol, observed=data)
    start = time.perf_counter()
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.random.default_rng(1).normal(scale=0.1, size=65)
    function(point)
    compiling = time.perf_counter() - start
    print(compiling, min(timeit.repeat(lambda: function(point), number=200, repeat=10)) / 200)


def logp():
    times = {}
    for kind in ("MvNormal", "block", "list"):
        # A new process with an empty cache, so that nothing compiled before is reused.
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
            output = subprocess.check_output([sys.executable, __file__, kind], env=environment)
        times[kind] = np.array(output.split()[-2:], dtype=float)
    for kind in ("block", "list"):
        compiling, running = times[kind] / times["MvNormal"]
        print(
            f"GaussianCopula, marginals as a {kind} / MvNormal: "
            f"logp and gradient {times[kind][1] * 1e6:.0f} µs, "
            f"ratio {running:.2f}; compiling {times[kind][0]:.0f} s, ratio {compiling:.2f}"
        )


def nuts(draws=1000):
    """Compare the least effective draws a second of one chain, compiling and tuning included."""
    import jax
    import numpyro
    import numpyro.distributions as dist

    numpyro.enable_x64()
    data = stats.lognorm(0.5).ppf(stats.norm.cdf(scores(500, 4)))

    def ours():
        with pm.Model():
            marginals = [
                pm.LogNormal.dist(pm.Normal("mu", shape=4), pm.HalfNormal("sigma", shape=4))
            ]
            pmc.GaussianCopula(
                "y", marginals, chol=pmc.LKJCholeskyCorr("chol", n=4, eta=2), observed=data
            )
            posterior = pm.sample(
                draws,
                tune=draws,
                chains=1,
                random_seed=0,
                progressbar=False,
                compute_convergence_checks=False,
            ).posterior
        return {name: posterior[name].values for name in ("mu", "sigma", "chol")}

    def model():
        mu, sigma = (
            numpyro.sample("mu", dist.Normal(0, 1).expand([4])),
            numpyro.sample("sigma", dist.HalfNormal(1).expand([4])),
        )
        chol = numpyro.sample("chol", dist.LKJCholesky(4, 2))
        numpyro.sample(
            "y", dist.GaussianCopula(dist.LogNormal(mu, sigma), correlation_cholesky=chol), obs=data
        )

    def peer():
        sampler = numpyro.infer.MCMC(
            numpyro.infer.NUTS(model), num_warmup=draws, num_samples=draws, progress_bar=False
        )
        sampler.run(jax.random.key(0))
        return {
            name: np.asarray(values)
            for name, values in sampler.get_samples(group_by_chain=True).items()
        }

    rates = []
    for run in (ours, peer):
        run()
        start = time.perf_counter()
        found = run()
        took = time.perf_counter() - start
        free = np.concatenate(
            [found["mu"], found["sigma"], found["chol"][..., *np.tril_indices(4, -1)]], axis=-1
        )
        rates.append(min(az.ess(free[..., j]) for j in range(free.shape[-1])) / took)
    print(
        "GaussianCopula / NumPyro's: {:.0f} against {:.0f} effective draws a second,".format(
            *rates
        ),
        f"ratio {rates[0] / rates[1]:.2f}",
    )


if __name__ == "__main__":
    time_normal_model(sys.argv[1])
