"""With floatX=float32, observed values are rounded, and JAX has no double precision at all."""

import os
import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import pm_copula as pmc

LIMITS = np.array([0.1, 0.1, 0.7])
SAMPLE = np.r_[np.full(40, 0.1), np.linspace(0.2, 3, 60)]
CASES = {
    "counts": (lambda: pm.Poisson.dist(1.0), [2, 0, 3]),
    "large counts": (lambda: pm.NegativeBinomial.dist(mu=300.0, alpha=9.0), [256, 301, 512]),
    "binary": (lambda: pm.Bernoulli.dist(0.3), [0, 1, 1]),
    "levels": (lambda: pm.Categorical.dist([0.2, 0.5, 0.3]), [0, 1, 2]),
    "truncated": (lambda: pm.Truncated.dist(pm.Poisson.dist(2.0), lower=1), [1, 2, 4]),
    "hurdle": (lambda: pm.HurdleLogNormal.dist(0.6, 0.0, 1.0), [0, 0.3, 0]),
    "censored": (lambda: pm.Censored.dist(pm.Normal.dist(), LIMITS, 1.3), [0.1, 1.3, 0.7]),
    "scaled": (lambda: pt.log(pm.Geometric.dist(0.3) + np.float64(0.5)), np.log([1.5, 2.5, 6.5])),
    "ties": (lambda: pmc.Empirical.dist(SAMPLE), [0.1, 1.05, 0.1]),
}


def logps(mode=None):
    terms = []
    for marginal, values in CASES.values():
        with pm.Model() as model:
            rows = pm.Data("rows", np.c_[values, [0.3, -1, 2]])
            pmc.GaussianCopula(
                "y", [marginal(), pm.Normal.dist()], 0.8 + 0.2 * np.eye(2), observed=rows
            )
        terms.append(model.compile_logp(mode=mode)({}))
    return np.array(terms)


@pytest.mark.usefixtures("interpreted")
@pytest.mark.slow
def test_values_meet_their_point_masses():
    expected = logps()
    with pytensor.config.change_flags(floatX="float32"):
        np.testing.assert_allclose(logps(), expected, rtol=1e-5)
    assert np.isfinite(expected).all()


@pytest.mark.slow
@pytest.mark.usefixtures("interpreted")
def test_under_jax():
    flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},floatX=float32"
    code = f"import runpy; print(*runpy.run_path({__file__!r})['logps']('JAX'))"
    environment = os.environ | {"PYTENSOR_FLAGS": flags}
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment)
    np.testing.assert_allclose(np.array(printed.split(), float), logps(), rtol=1e-4)
