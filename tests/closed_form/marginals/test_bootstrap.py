import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from pm_copula.closed_form.marginals.bootstrap import bootstrapped
from pm_copula.closed_form.marginals.smoothing import kde


@given(st.integers(5, 2000))
def test_a_drawn_density_is_the_derivative_of_its_cdf(rows):
    rng = np.random.default_rng(rows)
    curve = bootstrapped(rng, kde(rng.gamma(2, size=rows)), np.array([[rows]]))
    x = np.linspace(-5, 20, 200_001)
    log_density, below, _ = curve.evaluate(x)
    area = integrate.cumulative_trapezoid(np.exp(log_density), x, initial=0)
    np.testing.assert_allclose(area, below - below[0], atol=1e-4)


def test_a_tail_varies_as_a_binomial_share_of_its_half():
    rng, rows = np.random.default_rng(0), 2000
    curve = kde(rng.normal(size=rows))
    drawn = (bootstrapped(rng, curve, np.array([[rows]])) for _ in range(1000))
    shares = np.ravel([one.evaluate(np.array([-1.0]))[1] for one in drawn])
    share = curve.evaluate(np.array([-1.0]))[1].item()
    assert shares.mean() == pytest.approx(share, abs=0.002)
    assert shares.std() == pytest.approx(np.sqrt(share * (1 - 2 * share) / rows), rel=0.15)
