"""Scores of dozens and beyond, which a sampler meets while it warms up."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")

RHO = 0.6
CORR = np.array([[1, RHO], [RHO, 1]])


def t_cdf(t, nu):
    tail = mp.betainc(nu / 2, 0.5, 0, nu / (nu + t**2), regularized=True) / 2
    return tail if t < 0 else 1 - tail


def t_of_score(z, nu):
    def excess(log_t):
        return mp.log(t_cdf(-mp.exp(log_t), nu) / mp.ncdf(-abs(z)))

    return mp.sign(z) * mp.exp(mp.findroot(excess, z**2 / (2 * nu)))


def t_pdf(t, nu):
    return (1 + t**2 / nu) ** (-(nu + 1) / 2) / (mp.sqrt(nu) * mp.beta(nu / 2, 0.5))


def t_logp(first, second, nu):
    """A standard normal at ``first``, and a second score that is a point or lies in an interval."""
    with mp.workdps(1500 if isinstance(second, tuple) else 60):
        nu = mp.mpf(nu)
        with mp.workdps(40):
            x = t_of_score(first, nu)
            ends = [t_of_score(z, nu) if np.isfinite(z) else z for z in np.atleast_1d(second)]
        scale = mp.sqrt((nu + x**2) * (1 - RHO**2) / (nu + 1))
        ends_given = [(y - RHO * x) / scale for y in ends]
        if isinstance(second, tuple):
            given = t_cdf(ends_given[1], nu + 1) - t_cdf(ends_given[0], nu + 1)
        else:
            given = t_pdf(ends_given[0], nu + 1) / scale / t_pdf(ends[0], nu) * mp.npdf(second)
        return float(mp.log(mp.npdf(first) * given))


@pytest.mark.parametrize("nu", [0.3, 1, 4])
def test_the_t_copula_of_points(nu):
    rows = np.array([[28, 1], [-45, -44.9], [60, -60], [0.5, 300], [12, 1]], dtype=float)
    found = pm.logp(pmc.StudentTCopula.dist(pm.Normal.dist(), nu, CORR), rows).eval()
    np.testing.assert_allclose(found, [t_logp(*row, nu) for row in rows], rtol=1e-9)


@pytest.mark.slow
def test_the_t_copula_of_intervals(finite_differences):
    x = pt.dvector()
    marginals = [pm.Normal.dist(x[0]), pm.Poisson.dist(x[1])]
    rows = np.array([[28, 1], [9, 1], [-40, 0], [1, 200], [45, 300]], dtype=float)
    logp = pm.logp(pmc.StudentTCopula.dist(marginals, x[2], CORR), rows)
    evaluate, at = pytensor.function([x], [logp, pt.grad(logp.sum(), x)]), np.array([0, 1.5, 1])

    def score(count):
        with mp.workdps(40):
            tail = mp.log(mp.gammainc(count + 1, 0, 1.5, regularized=True))
            return float(mp.findroot(lambda z: mp.log(mp.ncdf(-z)) - tail, mp.sqrt(-2 * tail)))

    limits = [(score(k - 1) if k else -np.inf, score(k)) for k in rows[:, 1]]
    expected = [t_logp(first, ends, 1) for first, ends in zip(rows[:, 0], limits, strict=True)]
    np.testing.assert_allclose(evaluate(at)[0], expected, rtol=1e-7)
    slopes = finite_differences(lambda point: evaluate(point)[0].sum(), at)
    np.testing.assert_allclose(evaluate(at)[1], slopes, rtol=1e-5)


@pytest.mark.slow
def test_the_t_copula_given_a_far_value():
    """The other t is the given one times a t with ν + 1 degrees of freedom, near ρ."""
    y = pmc.StudentTCopula.dist(pm.Normal.dist(), 1, CORR, given={1: 50.0})
    ratio = stats.t(2, RHO, np.sqrt((1 - RHO**2) / 2))
    low, median = pm.icdf(y, [0.05, 0.5]).eval()
    expected = stats.norm.logsf(50) - np.log(abs(ratio.ppf([0.05, 0.5])))
    np.testing.assert_allclose(stats.norm.logsf([-low, median]), expected, rtol=1e-9)
    draws = pm.draw(y, 1000, random_seed=1)
    assert (draws > median).mean() == pytest.approx(0.5, abs=0.05)
    assert (draws < -49).mean() == pytest.approx(ratio.cdf(0), abs=0.04)


@pytest.mark.parametrize("given", [50.0, -3000.0])
def test_conditional_quantiles(given):
    y = pmc.GaussianCopula.dist(pm.Normal.dist(), CORR, given={1: given})
    levels = np.array([0, 1e-200, 0.05, 0.95, 1])
    expected = stats.norm(RHO * given, np.sqrt(1 - RHO**2)).ppf(levels)
    np.testing.assert_allclose(pm.icdf(y, levels).eval(), expected, rtol=1e-10)


def test_the_outermost_quantiles_are_the_ends_of_the_support():
    y = pmc.GaussianCopula.dist([pm.Uniform.dist(2, 5), pm.Normal.dist()], CORR, given={1: 1.0})
    np.testing.assert_array_equal(pm.icdf(y, [0, 1]).eval(), [2, 5])
