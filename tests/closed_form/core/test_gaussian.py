import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pm_copula.closed_form.core.gaussian import Gaussian, lower_inverse
from pm_copula.closed_form.core.moments import Moments


def random_covariance(rng, size):
    root = rng.normal(size=(size, size + 3)) * rng.uniform(0.1, 10, (size, 1))
    return root @ root.T


@given(st.integers(0, 10**6), st.sampled_from([1, 5, 70, 230]), st.sampled_from([0, 0.3, 0.95]))
def test_distance_of_the_known_coordinates(seed, size, share):
    rng = np.random.default_rng(seed)
    covariance, values = random_covariance(rng, size), rng.normal(size=(4, size))
    unknown = rng.random(values.shape) < share
    squared, log_det = Gaussian(covariance).distance(values, unknown)
    for i, known in enumerate(~unknown):
        part, x = covariance[np.ix_(known, known)], values[i, known]
        assert squared[i] == pytest.approx(x @ np.linalg.solve(part, x), rel=1e-7, abs=1e-9)
        assert log_det[i] == pytest.approx(np.linalg.slogdet(part)[1], abs=1e-6)


@given(st.integers(0, 10**6), st.integers(0, 20))
def test_moments_add_and_subtract_far_from_the_origin(seed, cut):
    values = 1e8 + np.random.default_rng(seed).normal(size=(22, 3))
    first, second, whole = (Moments.of(part) for part in (values[:cut], values[cut:], values))
    np.testing.assert_allclose((first + second).scatter, 21 * np.cov(values.T), atol=1e-5)
    np.testing.assert_allclose((whole - first).scatter, second.scatter, atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7, 7), (2, 3, 33, 33), (150, 150)])
def test_triangles_are_inverted(shape):
    root = np.random.default_rng(0).normal(size=(*shape[:-1], 2 * shape[-1]))
    factor = np.linalg.cholesky(root @ root.mT)
    np.testing.assert_allclose(lower_inverse(factor), np.linalg.inv(factor), atol=1e-12)
