"""The kernels of single cells against SciPy, on columns long enough to be tabulated."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from pm_copula.distributions.marginals import log_tails

shapes = st.floats(-2, 9).map(np.exp)
Z = np.r_[special.ndtri(np.linspace(0.001, 0.999, 400)), -9, -6, 6, 9]


def run(function, *arguments):
    columns = (np.reshape(x, (-1, 1)) for x in arguments)
    return [result[:, 0] for result in function.__self__.run(*columns)]


def score(reference, x):
    below, above = reference.cdf(x), reference.sf(x)
    return np.where(below < above, special.ndtri(below), -special.ndtri(above))


def check(function, reference, inverse, x, a, b, free):
    """Compare scores at ``inverse(x)``, and their derivatives in the first ``free`` arguments."""
    value, *slopes = run(function, x, a, b)
    np.testing.assert_allclose(value, score(reference(a, b), inverse(x)), rtol=1e-9, atol=1e-9)
    for i, step in enumerate([1e-6, 1e-6 * a, 1e-6 * b][:free]):
        up, down = ([x, a, b] for _ in range(2))
        up[i], down[i] = up[i] + step, down[i] - step
        change = (run(function, *up)[0] - run(function, *down)[0]) / 2
        np.testing.assert_allclose(slopes[i] * step, change, rtol=1e-5, atol=1e-11)


@given(shapes)
def test_gamma(a):
    x = np.log(
        np.where(Z < 0, stats.gamma(a).ppf(special.ndtr(Z)), stats.gamma(a).isf(special.ndtr(-Z)))
    )
    check(log_tails.gamma_score, lambda a, b: stats.gamma(a), np.exp, x, a, 0, free=2)


@given(shapes, shapes)
def test_beta(a, b):
    x = (np.log(a / b) + Z * np.sqrt(1 / a + 1 / b) / 2).clip(-9, 9)
    x = x[abs(score(stats.beta(a, b), special.expit(x))) < 25]
    check(log_tails.beta_score, stats.beta, special.expit, x, a, b, free=3)


def test_the_normal_quantile_at_any_depth():
    log_p = -np.geomspace(1e-20, 1e20, 2000)
    z, slope, *_ = run(log_tails.ndtri_exp, log_p, 0, 0)
    np.testing.assert_allclose(z, special.ndtri_exp(log_p), rtol=1e-12, atol=1e-15)
    back, inverse_slope, *_ = run(log_tails.log_ndtr, z, 0, 0)
    np.testing.assert_allclose(back, log_p, rtol=1e-12)
    np.testing.assert_allclose(slope * inverse_slope, 1, rtol=1e-11)


@pytest.mark.parametrize(("x", "alpha"), [(-2, 5), (-0.3, 30), (-7, -2), (0.01, 200)])
def test_the_skew_normals_thin_tail(x, alpha):
    def log_density(t):
        return np.log(2) + stats.norm.logpdf(t) + special.log_ndtr(alpha * t)

    area, _ = integrate.quad(
        lambda t: np.exp(log_density(t) - log_density(x)), x - 5, x, points=[x - 0.05], epsrel=1e-12
    )
    expected = special.ndtri_exp(log_density(x) + np.log(area))
    found = run(log_tails.skew_normal_score, [x, -x], [alpha, -alpha], 0)[0]
    np.testing.assert_allclose(found, [expected, -expected], rtol=1e-8)


@given(st.floats(-6, 12).map(np.exp))
def test_the_gamma_quantile_at_any_depth(a):
    z = np.r_[Z, -1e4, -200, -40, 40, 200, 1e4]
    log_x, by_z, by_a, _ = run(log_tails.log_gamma_quantile, z, a, 0)
    back, by_x, score_by_a, _ = run(log_tails.gamma_score, log_x, a, 0)
    np.testing.assert_allclose(back, z, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(by_z * by_x, 1, rtol=1e-6)
    np.testing.assert_allclose(by_a, -score_by_a / by_x, rtol=1e-6)
