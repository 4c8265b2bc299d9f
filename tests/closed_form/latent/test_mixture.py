"""A mixture's density, conditioning and draws, against SciPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.latent.targets import Parabolas, interpolated

tails = st.sampled_from([np.inf, 4.0])


def mixture_of(rng, count, size, df=np.inf):
    root = rng.normal(size=(count, size, size + 3)) / np.sqrt(size)
    rows, none = np.full(count, 40.0), np.zeros(0, int)
    parts = np.log(rng.dirichlet(np.full(count, 5))), rng.normal(size=(count, size)), root @ root.mT
    return Mixture(*parts, np.zeros((count, 0)), rows, rows, np.zeros(count, int), none, df=df)


def expected(mixture, scores):
    def of_row(row):
        known = ~np.isnan(row)
        terms = []
        for mean, covariance in zip(mixture.mean, mixture.covariance, strict=True):
            mean, covariance, df = mean[known], covariance[np.ix_(known, known)], mixture.df
            normal = stats.multivariate_normal(mean, covariance)
            law = (
                normal
                if np.isinf(df)
                else stats.multivariate_t(mean, covariance * (1 - 2 / df), df)
            )
            terms.append(law.logpdf(row[known]))
        return logsumexp(terms + mixture.log_weight)

    return np.array([of_row(row) for row in scores])


def gappy(rng, rows, size):
    hidden = (rng.random((rows, size)) < 0.3) & (np.arange(size) > 0)
    return np.where(hidden, np.nan, rng.normal(size=(rows, size)))


@given(st.integers(0, 999), st.sampled_from([1, 4]), st.sampled_from([1, 3, 9]), tails)
def test_the_density_of_the_known_scores(seed, count, size, df):
    rng = np.random.default_rng(seed)
    mixture, scores = mixture_of(rng, count, size, df), gappy(rng, 8, size)
    found = mixture.log_density(Cases.of_points(scores))
    np.testing.assert_allclose(found, expected(mixture, scores), atol=1e-8)


def test_components_in_a_subspace_equal_the_same_in_full():
    rng = np.random.default_rng(0)
    subspace = Subspace(rng.normal(size=7), np.linalg.qr(rng.normal(size=(7, 3)))[0], 0.3)
    mixture, scores = replace(mixture_of(rng, 3, 3), subspace=subspace), gappy(rng, 12, 7)
    basis = subspace.basis
    covariance = basis @ mixture.covariance @ basis.T + 0.3 * (np.eye(7) - basis @ basis.T)
    full = replace(mixture, mean=subspace.centre + mixture.mean @ basis.T, covariance=covariance)
    np.testing.assert_allclose(mixture.log_density(Cases.of_points(scores)), expected(full, scores))


def test_an_interval_has_the_integral_of_the_density():
    mixture = mixture_of(np.random.default_rng(0), 3, 3)
    x = np.linspace(-0.5, 1.2, 2001)
    points = np.column_stack([np.full_like(x, 0.4), x, np.full_like(x, np.nan)])
    integral = np.trapezoid(np.exp(mixture.log_density(Cases.of_points(points))), x)
    box = Box(np.array([1]), x[:1, None], x[-1:, None], np.array([0.8]))
    found = mixture.log_density(replace(Cases.of_points(points[:1]), box=box))
    assert np.exp(found.item()) == pytest.approx(integral, rel=1e-6)


def test_many_components_with_many_intervals_are_the_sum_of_their_parts():
    rng = np.random.default_rng(0)
    mixture, scores = mixture_of(rng, 120, 21), rng.normal(size=(500, 21))
    box = Box(np.arange(1, 21), scores[:, 1:] - 0.3, scores[:, 1:] + 0.5, np.full(20, 0.9))
    cases = replace(Cases.of_points(scores), box=box)
    parts = [mixture.select(np.arange(120) == k).terms(cases.take(slice(3))) for k in range(120)]
    each = np.vstack([part.at(np.inf) for part in parts]) + mixture.log_weight[:, None]
    np.testing.assert_allclose(mixture.log_density(cases)[:3], logsumexp(each, axis=0))


@pytest.mark.parametrize("df", [np.inf, 4.0])
def test_draws_given_a_score_follow_the_density(df):
    rng = np.random.default_rng(1)
    mixture = mixture_of(rng, 3, 2, df)
    drawn = mixture.draw(rng, Cases.of_points(np.array([[1.5, np.nan]])), 5000, 1.0).scores
    x = np.sinh(np.linspace(-5, 5, 4001))
    density = np.exp(mixture.log_density(Cases.of_points(np.c_[np.full_like(x, 1.5), x])))
    cdf = np.cumsum(density * np.gradient(x))
    assert stats.kstest(drawn[:, 1], lambda z: np.interp(z, x, cdf / cdf[-1])).pvalue > 0.001


@given(st.integers(0, 999), tails)
def test_a_targets_parabolas_are_the_density(seed, df):
    rng = np.random.default_rng(seed)
    mixture, scores = mixture_of(rng, 3, 4, df), gappy(rng, 6, 4)
    scores[:, -1] = rng.normal(size=6)
    parabolas = Parabolas.of(mixture, Cases.of_points(scores))
    exact = expected(mixture, scores)
    np.testing.assert_allclose(parabolas.log_density(scores[:, -1:], df)[:, 0], exact)
    rough = interpolated(parabolas.table(df), scores[:, -1:])
    np.testing.assert_allclose(rough[:, 0], exact, atol=5e-3)


def test_parameters_are_drawn_from_the_normal_inverse_wishart():
    rng = np.random.default_rng(0)
    mixture = mixture_of(rng, 1, 3)
    draws = [mixture.drawn(rng, 0) for _ in range(2000)]
    wishart = stats.invwishart(40 + 4, 40 * mixture.covariance[0]).rvs(2000, rng)
    for i, j in (0, 0), (2, 2), (0, 2):
        assert (
            stats.ks_2samp([d.covariance[0, i, j] for d in draws], wishart[:, i, j]).pvalue > 1e-3
        )
    means = np.array([d.mean[0] for d in draws])
    np.testing.assert_allclose(means.var(axis=0), mixture.covariance[0].diagonal() / 40, rtol=0.12)


@pytest.mark.parametrize("df", [np.inf, 5.0])
@pytest.mark.parametrize("rank", [None, 2])
def test_rows_completed_after_any_gaps_are_like_free_ones(df, rank):
    rng = np.random.default_rng(2)
    mixture = mixture_of(rng, 3, rank or 4, df)
    if rank:
        basis = np.linalg.qr(rng.normal(size=(4, rank)))[0]
        mixture = replace(mixture, subspace=Subspace(rng.normal(size=4), basis, 0.3))
    blank = Cases.of_points(np.full((1, 4), np.nan))
    free, other = (mixture.draw(rng, blank, 6000, 1.0).scores for _ in range(2))
    np.testing.assert_allclose(np.cov(free.T), mixture.moments()[1], atol=0.25)
    cases = Cases.of_points(np.where(rng.random(other.shape) < 0.5, np.nan, other))
    if np.isinf(df) and not rank:
        lower = np.floor(cases.scores[:, :1])
        ends = np.nan_to_num(lower, nan=-np.inf), np.nan_to_num(lower + 1, nan=np.inf)
        cases = replace(cases, box=Box(np.array([0]), *ends, np.array([0.9])))
    completed = mixture.draw(rng, cases, 1, 1.0).scores
    directions = rng.normal(size=(4, 6))
    assert stats.ks_2samp(free @ directions, completed @ directions).pvalue.min() > 1e-3
