"""Quantiles at normal scores whose probabilities underflow, against mpmath."""

import mpmath
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

from pm_copula.distributions.marginals.columns import lay_out

pytestmark = pytest.mark.usefixtures("interpreted")


def quantile(dist, z):
    columns, _ = lay_out([dist], 1)
    return columns.quantile(pt.as_tensor(np.c_[z].astype(float)), [0], extreme=True).eval()[:, 0]


def log_tail(a, start, stop):
    return float(mpmath.log(mpmath.gammainc(a, start, stop, regularized=True)))


@pytest.mark.parametrize("z", [9, 50, 100])
def test_gamma_and_inverse_gamma(z):
    low, high = quantile(pm.Gamma.dist(30, 2), [-z, z])
    found = log_tail(30, 0, 2 * low), log_tail(30, 2 * high, mpmath.inf)
    np.testing.assert_allclose(found, special.log_ndtr(-z), rtol=1e-10)
    np.testing.assert_allclose(quantile(pm.InverseGamma.dist(30, 2), [z, -z]), [1 / low, 1 / high])


def test_beyond_every_float_lies_the_end_of_the_support():
    np.testing.assert_array_equal(quantile(pm.Cauchy.dist(0, 1), [-50, 50]), [-np.inf, np.inf])
    np.testing.assert_array_equal(quantile(pm.Beta.dist(2, 3), [-np.inf, np.inf]), [0, 1])
    np.testing.assert_array_equal(quantile(pm.Poisson.dist(2), [-np.inf, np.inf]), [0, np.inf])
