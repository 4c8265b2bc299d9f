"""Conditions that are ranges, against the same copula's draws that happen to meet them."""

import numpy as np
import pymc as pm
import pytest
from pymc.logprob.utils import ParameterValueError
from scipy import stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")

CORR = np.array([[1, 0.6], [0.6, 1]])


def normals(given, **options):
    return pmc.GaussianCopula.dist(pm.Normal.dist(), CORR, given=given, **options)


def test_a_normal_given_that_another_is_positive_is_skew_normal():
    skewed, x = stats.skewnorm(0.6 / 0.8), np.array([-1.0, 0.5, 3])
    y = normals({1: slice(0, None)})
    np.testing.assert_allclose(pm.logp(y, x[:, None]).eval(), skewed.logpdf(x))
    np.testing.assert_allclose(pm.logcdf(y, x[:, None]).eval(), skewed.logcdf(x))
    np.testing.assert_allclose(pm.icdf(y, [0.1, 0.7]).eval(), skewed.ppf([0.1, 0.7]))
    draws = pm.draw(normals({1: slice(0, None)}, size=2000), random_seed=1)
    assert stats.kstest(draws[:, 0], skewed.cdf).pvalue > 0.01


def test_a_column_that_is_held_is_truncated_to_its_range():
    y = normals({0: slice([0.0, 1], 2)}, columns=[0])
    truncated = stats.truncnorm([0, 1], 2)
    np.testing.assert_allclose(pm.logp(y, [[0.5]]).eval(), truncated.logpdf(0.5))
    np.testing.assert_allclose(pmc.probability(y, upper=0.5).eval(), truncated.cdf(0.5))
    np.testing.assert_allclose(pm.icdf(y, [0, 0.3]).eval().T, truncated.ppf([[0], [0.3]]))
    draws = pm.draw(y, 50, random_seed=1)[..., 0]
    assert ((draws > [0, 1]) & (draws < 2)).all()


def test_a_range_of_one_value_is_that_value():
    found, expected = (pm.logp(normals({1: x}), [0.3]).eval() for x in (slice(1, 1), 1))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize(
    "family",
    [
        lambda *args, **kwargs: pmc.GaussianCopula.dist(*args, 0.5 + np.eye(3) / 2, **kwargs),
        pytest.param(
            lambda *args, **kwargs: pmc.GumbelCopula.dist(*args, 2, **kwargs),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_closed_ranges_of_counts_and_amounts(family):
    marginals = {"x": pm.Normal.dist(), "count": pm.Poisson.dist(2), "cost": pm.LogNormal.dist()}
    x, count, cost = pm.draw(family(marginals, size=20_000), random_seed=1).T
    kept = x[(count >= 2) & (count <= 3) & (cost <= 1)]
    given = {"count": slice(2, 3), "cost": slice(None, 1)}
    draws = pm.draw(family(marginals, given=given, size=2000), random_seed=2)
    assert stats.ks_2samp(draws[:, 0], kept).pvalue > 0.01
    share = pmc.probability(family(marginals, given=given), lower={"x": 0}).eval()
    assert share == pytest.approx((kept > 0).mean(), abs=0.025)


def test_impute_keeps_to_the_range():
    with pm.Model():
        options = {"given": {1: slice(3, None)}, "columns": [0, 1]}
        rows = np.array([[0.5, np.nan], [np.nan, 4]])
        y = pmc.GaussianCopula("y", pm.Normal.dist(), CORR, observed=rows, **options)
        filled = pm.draw(pmc.GaussianCopula.impute("filled", y), 20, random_seed=1)
    assert (filled[:, 0, 1] > 3).all() and (filled[:, 1, 1] == 4).all()


def test_bad_ranges():
    with pytest.raises(ValueError, match="cannot have a step"):
        normals({1: slice(0, 1, 2)})
    with pytest.raises(ValueError, match="ends before it starts"):
        normals({1: slice(1, 0)})
    y = pmc.GaussianCopula.dist(pm.Poisson.dist(2), CORR, given={1: slice(1.2, 1.8)})
    with pytest.raises(ParameterValueError, match="range holds some probability"):
        pm.logp(y, [1]).eval()
