"""The fitter, against closed forms and simulations with a known truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pm_copula.closed_form.core.arrays import scrambled
from pm_copula.closed_form.latent import em
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.m_step import Prior
from pm_copula.closed_form.latent.training import Training, Weighted

FLAT = Prior(borrowing=1e-9, ridge=0.0)
CORRELATION = np.array([[1, 0.7], [0.7, 1]])


def training(scores, classes=None, weight=None, person=None, box=None, flags=None):
    count = len(scores)
    classes = np.zeros(count, np.intp) if classes is None else classes
    ones, key = np.ones(count), scrambled(np.arange(count, dtype=np.uint64))
    rows = Weighted(classes, *(ones if part is None else part for part in (weight, person)), key)
    flags = np.zeros((count, 0)) if flags is None else flags
    known = np.ones((classes.max() + 1, scores.shape[1]), bool)
    columns = np.zeros(flags.shape[1], int), np.arange(scores.shape[1])
    return Training.of(Cases(scores, flags, ones, box), rows, known, *columns)


def one(rows, sweeps=60):
    runs = em.one_component(rows, em.Effort(2, 0, sweeps))
    return runs.mixtures(FLAT)[0].moments()


def many(rows, size, runs=1):
    start = em.one_component(rows, em.Effort(1, 0, 3))
    return em.many_components(start, np.array([size]), em.Effort(runs, 30, 10), None).mixtures(FLAT)


@given(
    seed=st.integers(0, 999), borrowing=st.sampled_from([0.1, 5]), ridge=st.sampled_from([0, 0.4])
)
def test_one_component_is_regularised_discriminant_analysis(seed, borrowing, ridge):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.arange(900) % 3 // 2)
    scores = rng.normal(size=(900, 3)) @ rng.normal(np.eye(3), 0.3) * (1 + classes[:, None] / 2)
    fitted = em.one_component(training(scores, classes), em.Effort(1, 0, 0))
    scatters = [(np.sum(classes == k) - 1) * np.cov(scores[classes == k].T) for k in (0, 1)]
    pooled = sum(scatters) / 898
    for k, mixture in enumerate(fitted.mixtures(Prior(borrowing, ridge, keeps_factors=False))):
        rows, borrowed = np.sum(classes == k), 5 * borrowing
        shrunk = (scatters[k] + borrowed * pooled) / (rows - 1 + borrowed)
        expected = ((1 - ridge) * shrunk + ridge * np.diag(pooled.diagonal())) * (1 + 1 / rows)
        np.testing.assert_allclose(mixture.mean[0], scores[classes == k].mean(axis=0), atol=1e-9)
        np.testing.assert_allclose(mixture.covariance[0], expected, atol=2e-3)


def test_weights_count_as_repeated_rows():
    rng = np.random.default_rng(0)
    scores, weight = rng.normal(size=(500, 2)), rng.integers(1, 4, 500)
    mean, covariance = one(training(scores, weight=1.0 * weight))
    np.testing.assert_allclose(mean, np.average(scores, axis=0, weights=weight))
    np.testing.assert_allclose(covariance, np.cov(scores.T, fweights=weight), atol=3e-3)


def test_gaps_that_depend_on_another_column_leave_no_bias():
    rng = np.random.default_rng(0)
    scores = rng.multivariate_normal([0, 0], CORRELATION, 6000)
    scores[rng.logistic(0, 0.5, 6000) < scores[:, 0], 1] = np.nan
    assert np.nanmean(scores[:, 1]) < -0.3
    mean, covariance = one(training(scores))
    np.testing.assert_allclose(mean, 0, atol=0.05)
    np.testing.assert_allclose(covariance, CORRELATION, atol=0.06)


def test_two_binary_columns_get_their_tetrachoric_correlation():
    edges = np.array([0.3, 1.0])
    above = np.random.default_rng(0).multivariate_normal([0, 0], CORRELATION, 8000) > edges
    lower, upper = np.where(above, edges, -np.inf), np.where(above, np.inf, edges)
    box = Box(np.arange(2), lower, upper, np.full(2, 0.5))
    _, covariance = one(training(stats.truncnorm(lower, upper).mean(), box=box))
    correlation = covariance[0, 1] / np.sqrt(covariance.diagonal().prod())
    assert correlation == pytest.approx(0.7, abs=0.03)


@pytest.mark.parametrize("gaps", [0, 0.2])
def test_two_clusters_are_found_with_their_levels(gaps):
    rng = np.random.default_rng(0)
    second = rng.random(4000) < 0.3
    scores = rng.multivariate_normal([0, 0], 0.1 * CORRELATION, 4000) + np.outer(second, [2, -2])
    scores[rng.random(4000) < gaps, 1] = np.nan
    flags = np.eye(2)[1 * (rng.random(4000) < np.where(second, 0.9, 0.2))]
    [mixture] = many(training(scores, flags=flags), 2)
    order = np.argsort(mixture.mean[:, 0])
    np.testing.assert_allclose(np.exp(mixture.log_weight[order]), [0.7, 0.3], atol=0.02)
    np.testing.assert_allclose(mixture.mean[order], [[0, 0], [2, -2]], atol=0.03)
    np.testing.assert_allclose(mixture.covariance, [0.1 * CORRELATION] * 2, atol=0.015)
    np.testing.assert_allclose(np.exp(mixture.log_share[order, 1]), [0.2, 0.9], atol=0.025)


def test_a_component_of_one_person_is_dropped():
    rng = np.random.default_rng(0)
    scores = np.vstack([rng.normal(size=(200, 2)), rng.normal(12, 0.01, (100, 2))])
    [of_many] = many(training(scores), 2, runs=4)
    [of_one] = many(training(scores, person=np.repeat([1, 0.01], [200, 100])), 2, runs=4)

    def tightest(mixture):
        return np.linalg.det(mixture.covariance).min()

    assert tightest(of_many) < 1e-6 and tightest(of_one) > 0.05
