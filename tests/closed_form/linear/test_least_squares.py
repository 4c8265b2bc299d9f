"""The conjugate update from sums, against the paper's formulas on the rows themselves."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.linear.conjugate import ConjugatePrior
from pm_copula.closed_form.linear.least_squares import LeastSquares


def regression(rng, rows=30):
    X = np.column_stack([rng.normal(size=(rows, 2)), np.ones(rows)])
    Y = X @ rng.normal(size=(3, 4)) + rng.normal(size=(rows, 4))
    return X, Y, LeastSquares.of(Moments.of(X, Y), 3)


@given(st.integers(0, 999))
def test_the_posterior_is_normal_wishart(seed):
    rng = np.random.default_rng(seed)
    X, Y, fit = regression(rng)
    Lambda_0, Omega_0 = (stats.wishart(6, np.eye(size)).rvs(random_state=rng) for size in (3, 4))
    M_0 = rng.normal(size=(3, 4))
    posterior, _ = fit.conjugate(ConjugatePrior(M_0, Lambda_0, Omega_0, 7.0))
    Lambda = X.T @ X + Lambda_0
    M = np.linalg.solve(Lambda, X.T @ Y + Lambda_0 @ M_0)
    Omega = Omega_0 + Y.T @ Y + M_0.T @ Lambda_0 @ M_0 - M.T @ Lambda @ M
    mean, c = posterior.predict(X, np.ones(len(X)))
    np.testing.assert_allclose(mean, X @ M, atol=1e-9)
    np.testing.assert_allclose(c, 1 + np.diag(X @ np.linalg.solve(Lambda, X.T)))
    np.testing.assert_allclose(posterior.Omega, Omega, atol=1e-8)


def test_drawn_coefficients_have_the_standard_errors_of_least_squares():
    rng = np.random.default_rng(0)
    X, Y, fit = regression(rng, rows=400)
    draws = np.array([B for B, _ in fit.flat().draws(rng, 3000, np.ones(4), 1.0)])
    line = np.linalg.lstsq(X, Y)
    errors = np.sqrt(np.outer(np.linalg.inv(X.T @ X).diagonal()[:2], line[1] / 397))
    assert draws[:, 1:3].std(axis=0) == pytest.approx(errors, rel=0.06)
    np.testing.assert_allclose(draws[:, 1:3].mean(axis=0), line[0][:2], atol=0.005)
