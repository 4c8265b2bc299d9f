"""Pivoting visits leaves NaN in the covariates wherever the outcome is NaN."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.logprob.utils import ParameterValueError

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")

WEEK = np.array([[np.nan, 2, 3], [1, np.nan, 4], [2, 3, np.nan], [1, 2, 5]])
OUTCOME = np.where(np.isnan(WEEK), np.nan, [[1, 0, 1], [1, 1, 0], [0, 1, 1], [1, 1, 1]])
CORR = 0.5 + 0.5 * np.eye(3)
MARGINALS = {
    "normal": lambda b, week: pm.Normal.dist(b * week, pt.exp(b * pt.log(week))),
    "nearly certain": lambda b, week: pm.Bernoulli.dist(logit_p=40 * b * week),
    "design matrix": lambda b, week: pm.Poisson.dist(
        pt.exp(pt.stack([week, week**2], -1) @ pt.stack([b, -b / 9]))
    ),
    "trials": lambda b, week: pm.Binomial.dist(week.data.astype(int), pt.sigmoid(b)),
    "ordered": lambda b, week: pm.OrderedLogistic.dist(b * week, np.array([0.0, 1])),
    "hurdle": lambda b, week: pm.HurdleGamma.dist(pt.sigmoid(b * week), 2.0, week),
    "mixture": lambda b, week: pm.NormalMixture.dist([0.3, 0.7], b * week[..., None] * [1, -1]),
    "censored": lambda b, week: pm.Censored.dist(pm.Normal.dist(b), None, week),
    "columns": lambda b, week: [pm.Normal.dist(b * week[:, j]) for j in range(3)],
}


def evaluate(marginals, week, outcome=OUTCOME, mode=None):
    with pm.Model() as model:
        b = pm.Normal("b")
        pmc.GaussianCopula("y", marginals(b, pt.as_tensor(week)), CORR, observed=outcome)
    return model.compile_fn([model.logp(), model.dlogp()], mode=mode)({"b": np.array(0.4)})


@pytest.mark.parametrize("name", MARGINALS)
def test_logp_and_gradient_ignore_them(name):
    found, expected = (evaluate(MARGINALS[name], w) for w in (WEEK, np.nan_to_num(WEEK, nan=7)))
    assert np.isfinite(np.hstack(expected)).all()
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.parametrize("mode", ["NUMBA", "JAX"])
def test_when_compiled(mode):
    found = evaluate(MARGINALS["design matrix"], pytensor.shared(WEEK), mode=mode)
    expected = evaluate(MARGINALS["design matrix"], np.nan_to_num(WEEK))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-9)


def test_an_invalid_number_is_ignored_too():
    def marginals(b, week):
        return pm.Normal.dist(b, week)

    found, expected = (evaluate(marginals, np.nan_to_num(WEEK, nan=fill)) for fill in (0, 1))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected))


def test_an_observed_cell_still_needs_its_parameters():
    for name in ("normal", "nearly certain"):
        with pytest.raises(ParameterValueError):
            evaluate(MARGINALS[name], WEEK, np.where(np.eye(4, 3, -1), np.nan, 1.0))


def test_a_model_may_fill_in_its_own_covariates():
    def marginals(b, week):
        return pm.Normal.dist(b * pt.switch(pt.isnan(week), -3, week))

    outcome = np.where(np.eye(4, 3, -1), np.nan, 1.0)
    found, expected = (evaluate(marginals, w, outcome) for w in (WEEK, np.nan_to_num(WEEK, nan=-3)))
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected))


@pytest.mark.parametrize("name", ["normal", "design matrix", "ordered"])
def test_such_cells_are_drawn_as_nan(name):
    marginals = MARGINALS[name](pt.as_tensor(0.4), pt.as_tensor(WEEK))
    drawn = pm.draw(pmc.GaussianCopula.dist(marginals, CORR), random_seed=0)
    np.testing.assert_array_equal(np.isnan(drawn), np.isnan(WEEK))
