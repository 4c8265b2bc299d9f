"""Point masses beside a density, against their formulas."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pm_copula.closed_form.targets.mixed import Mixed
from pm_copula.closed_form.targets.quadrature import Densities

NODES = np.linspace(-8, 8, 4001)
VALUES = np.array([-9.0, 0.5, 2.0])
LEVELS = (np.arange(4000) + 0.5) / 4000


@given(weights=st.lists(st.floats(0.01, 5), min_size=4, max_size=4))
def test_quantiles_and_moments_are_those_of_the_mixture(weights):
    *mass, share = np.array(weights) / sum(weights)
    densities = Densities.of(NODES[None], np.log(weights[3]) + stats.norm.logpdf(NODES)[None])
    mixed = Mixed.of(VALUES, np.log([weights[:3]]), densities)
    [found] = mixed.quantile(LEVELS)
    below = share * stats.norm.cdf(found) + (found[:, None] > VALUES) @ mass
    through = below + (found[:, None] == VALUES) @ mass
    np.testing.assert_allclose(LEVELS.clip(below, through), LEVELS, atol=1e-5)
    mean = VALUES @ mass
    sd = np.sqrt(VALUES**2 @ mass + share - mean**2)
    np.testing.assert_allclose(np.ravel(mixed.mean_and_sd()), [mean, sd], atol=1e-5)
    np.testing.assert_allclose(mixed.log_normaliser, np.log(sum(weights)), atol=1e-9)


def test_a_discrete_distribution_has_scipys_quantiles():
    values, exact = np.arange(60.0), stats.poisson([[0.3], [12]])
    mixed = Mixed.of(values, exact.logpmf(values), None)
    np.testing.assert_array_equal(mixed.quantile(LEVELS), exact.ppf(LEVELS))
    assert mixed.mode()[0] == 0
