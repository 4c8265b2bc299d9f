"""Normals within boxes, against rejection and quadrature."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pm_copula.closed_form.latent import draws, rectangle
from pm_copula.closed_form.latent.normals import Normals


@pytest.mark.parametrize(
    ("lower", "upper"), [([0, -np.inf, -1], [np.inf, 0.5, 1]), ([2, 2, -np.inf], [np.inf, 2.5, 0])]
)
def test_box_draws_match_rejection_by_either_route(lower, upper, monkeypatch):
    rng, covariance = np.random.default_rng(0), 0.5 + 0.5 * np.eye(4)
    lower, upper = np.array([[*lower, -np.inf]]), np.array([[*upper, np.inf]])
    free = rng.multivariate_normal(np.zeros(4), covariance, 3_000_000)
    accepted = free[((lower < free) & (free < upper)).all(axis=1)]
    normals, ends = Normals(np.zeros((1, 4)), covariance[None]), (lower, upper)
    for steps in (draws.REJECTION_STEPS, 0):
        monkeypatch.setattr(draws, "REJECTION_STEPS", steps)
        rows, spread = np.zeros(3000, int), draws.Spread(np.ones(3000))
        drawn = draws.draw_scores(rng, normals, rows, *(end[rows] for end in ends), spread)
        assert stats.ks_2samp(drawn, accepted, method="asymp").pvalue.min() > 0.001


@given(st.integers(0, 10**6), st.sampled_from([2, 5, 20]), st.sampled_from([0.3, 0.7, 0.9]))
def test_box_probabilities_match_the_integral_over_one_factor(seed, size, strength):
    rng = np.random.default_rng(seed)
    loading, rest = np.sqrt(strength) * rng.choice([-1, 1], size), np.sqrt(1 - strength)
    covariance = np.outer(loading, loading) + rest**2 * np.eye(size)
    z = rng.multivariate_normal(np.zeros(size), covariance, 10)
    # Binary and ordinal columns, and now and then a missing one.
    cuts = np.where(rng.random((size, 3)) < 0.5, rng.uniform(-2, 2, (size, 3)), np.nan)
    lower = np.where(cuts < z[..., None], cuts, -np.inf).max(axis=2)
    upper = np.where(cuts > z[..., None], cuts, np.inf).min(axis=2)

    factor = np.linspace(-8, 8, 801)
    given_factor = stats.norm(factor[:, None, None] * loading, rest)
    inside = (given_factor.cdf(upper) - given_factor.cdf(lower)).prod(axis=2)
    exact = np.log(np.trapezoid(inside.T * stats.norm.pdf(factor), factor))
    found = rectangle.log_probability(np.stack([covariance] * 10), lower, upper)
    np.testing.assert_allclose(found, exact, atol=0.01)


@pytest.mark.parametrize("edge", [8.0, 60.0, 1e4])
def test_box_probabilities_hold_far_out(edge):
    lower, upper = np.array([[edge, 0.0]]), np.array([[np.inf, np.inf]])
    found = rectangle.log_probability(np.array([[[1, 0.8], [0.8, 1]]]), lower, upper)
    assert found[0] == pytest.approx(stats.norm.logsf(edge), rel=1e-6)


def test_the_sequential_density_is_proper_and_exact_without_intervals():
    rng = np.random.default_rng(1)
    covariance = 0.6 + 0.4 * np.eye(6)
    z = rng.normal(size=(5, 6))

    def sequential(resolved, lower, upper):
        parts = np.zeros((1, 6, 1)), covariance[None], np.full(6, resolved), lower.T, upper.T
        return rectangle.sequential_log_density(*parts)[0]

    found = sequential(1.0, z, z)
    np.testing.assert_allclose(found, stats.multivariate_normal(cov=covariance).logpdf(z))
    above = (np.arange(64)[:, None] >> np.arange(6)) % 2 == 1
    box = np.where(above, 0.3, -np.inf), np.where(above, np.inf, 0.3)
    total = np.exp(sequential(0.6, *box)).sum()
    assert total == pytest.approx(1)
