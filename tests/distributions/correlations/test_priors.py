"""The priors of an ARMA and of loadings, against their definitions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import linalg, signal, stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")


def test_an_arma_is_stationary_and_invertible_with_the_drawn_partial_autocorrelations():
    with pm.Model() as model:
        ar, ma = pmc.stationary_arma("noise", p=3, q=2, eta=2)
    draws = pm.draw([ar, ma, model["noise_ar_partial"]], 50, random_seed=1)
    for ar, ma, betas in zip(*draws, strict=True):
        assert abs(np.roots([1, *-ar])).max() < 1 and abs(np.roots([1, *ma])).max() < 1
        weights = signal.lfilter([1], [1, *-ar], np.arange(20_000) == 0)
        acf = [weights[lag:] @ weights[: len(weights) - lag] for lag in range(4)]
        partials = [linalg.solve_toeplitz(acf[:k], acf[1 : k + 1])[-1] for k in (1, 2, 3)]
        np.testing.assert_allclose(partials, 2 * betas - 1, atol=1e-6)


def test_loadings_have_their_pattern_and_spread():
    prior = pmc.FactorLoadings.dist(4, 2, eta=3, anchors=[2, 0], size=3000)
    draws = pm.draw(prior, random_seed=1)
    assert (draws[:, 2, 1] == 0).all() and (draws[:, [2, 0], [0, 1]] > 0).all()
    for row, free in enumerate([2, 2, 1, 2]):
        shares = (draws[:, row] ** 2).sum(-1)
        assert stats.kstest(shares, stats.beta(free / 2, 3).cdf).pvalue > 0.001


def test_the_density_of_one_factor_is_that_of_betas():
    prior, loadings = pmc.FactorLoadings.dist(3, eta=2.5), np.array([[0.3], [-0.8], [0.5]])
    expected = stats.beta(2.5, 2.5, -1, 2).logpdf(loadings).sum() + np.log(2)
    assert pm.logp(prior, loadings).eval() == pytest.approx(expected)
    assert pm.logp(prior, -loadings).eval() == -np.inf


def test_the_transform_of_loadings_has_its_jacobian():
    with pm.Model() as model:
        prior = pmc.FactorLoadings("loadings", 3, 2)
    transform, free = model.rvs_to_transforms[prior], pt.dvector()
    loadings = transform.backward(free)[[0, 1, 1, 2, 2], [0, 0, 1, 0, 1]]
    at = np.array([-0.4, 1.2, 0.7, -0.3, 2.0])
    slopes = [
        (loadings.eval({free: at + step}) - loadings.eval({free: at - step})) / 2e-6
        for step in 1e-6 * np.eye(5)
    ]
    covers = 4  # each factor may be upside down
    expected = np.linalg.slogdet(slopes)[1] - np.log(covers)
    assert transform.log_jac_det(free).eval({free: at}) == pytest.approx(expected)
    back = transform.forward(transform.backward(free)).eval({free: at})
    np.testing.assert_allclose(back, at * [-1, -1, 1, -1, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pmc.stationary_arma("noise", -1), "whole numbers from 0"),
        (lambda: pmc.FactorLoadings.dist(2, 2), "fewer factors than columns"),
        (lambda: pmc.FactorLoadings.dist(4, 2, anchors=[1, 1]), "2 different column numbers"),
        (lambda: pmc.FactorLoadings.dist(4, eta=0), "must be positive"),
    ],
)
def test_bad_priors(make, message):
    with pytest.raises(ValueError, match=message):
        make()
