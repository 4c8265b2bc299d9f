import mpmath as mp
import numpy as np
import pytest

from pm_copula.closed_form.core.truncated import moments_within


@pytest.mark.parametrize("lower", [-np.inf, -35, -21, -19, -3, -0.2, 0, 4, 19.5, 30])
@pytest.mark.parametrize("width", [0.01, 0.3, 5, np.inf])
def test_moments_within_an_interval_keep_their_digits(lower, width):
    upper = lower + width if np.isfinite(lower) else width
    with mp.workdps(300):
        a, b = (mp.mpf(np.clip(end, -99, 99)) for end in (lower, upper))
        mass = mp.ncdf(b) - mp.ncdf(a)
        mean = (mp.npdf(a) - mp.npdf(b)) / mass
        variance = 1 + (a * mp.npdf(a) - b * mp.npdf(b)) / mass - mean**2
        expected = [float(x) for x in (mp.log(mass), mean, variance)]
    found = moments_within(np.array([lower], float), np.array([upper], float))
    np.testing.assert_allclose(np.ravel(found), expected, rtol=1e-8, atol=1e-9)
