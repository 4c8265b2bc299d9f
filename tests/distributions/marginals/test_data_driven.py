import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from scipy import special, stats

import pm_copula as pmc
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.smoothing import empirical, kde
from pm_copula.distributions.evaluation import log_density_function
from pm_copula.distributions.marginals.data_driven import FittedRV

pytestmark = pytest.mark.usefixtures("interpreted")

DATA = np.random.default_rng(0).gamma(3, size=200)
CASES = {
    "kde": (pmc.KDE, kde, {}),
    "kde with a bound": (pmc.KDE, kde, {"bounds": (0, None), "bandwidth": 0.4}),
    "kde with bounds": (pmc.KDE, kde, {"bounds": (0, 15)}),
    "gaussian tails": (pmc.Empirical, empirical, {}),
    "exponential, lognormal": (pmc.Empirical, empirical, {"tails": ("exponential", "lognormal")}),
    "lognormal, exponential": (pmc.Empirical, empirical, {"tails": ("lognormal", "exponential")}),
}
POINTS = np.r_[-30, -2, np.linspace(0.01, 14.9, 41), 20, 60]
CORR = np.array([[1, 0.6], [0.6, 1]])


@pytest.fixture(params=CASES)
def fitted(request):
    family, fit, options = CASES[request.param]
    return family.dist(DATA, **options), fit(DATA, **options)


def test_equals_the_closed_form(fitted):
    dist, curve = fitted
    log_density, below, above = curve.evaluate(POINTS)
    u = np.r_[0, 1e-30, 1e-4, np.linspace(0.01, 0.99, 20), 1 - 1e-9, 1]
    graphs = [f(dist, POINTS) for f in (pm.logp, pm.logcdf, pm.logccdf)] + [pm.icdf(dist, u)]
    found = pytensor.function([], graphs)()
    np.testing.assert_allclose(found[0], log_density, rtol=1e-10)
    np.testing.assert_allclose(np.exp(found[1]), below, rtol=1e-10, atol=1e-300)
    np.testing.assert_allclose(np.exp(found[2]), above, rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(found[3], curve.quantile(u, 1 - u), rtol=1e-10, atol=1e-10)


def test_is_a_smooth_invertible_distribution(fitted):
    dist, curve = fitted
    x = pt.dvector()
    logp, logcdf = pm.logp(dist, x), pm.logcdf(dist, x)
    evaluate = pytensor.function([x], [logp, pt.grad(logp.sum(), x), pm.icdf(dist, pt.exp(logcdf))])

    nodes, weights = np.polynomial.legendre.leggauss(30)
    reach = np.geomspace(1e-2, 1e6, 60)
    edges = np.r_[curve.knots[0, 0] - reach[::-1], curve.knots[0], curve.knots[0, -1] + reach]
    half = np.diff(edges)[:, None] / 2
    density = np.exp(evaluate((edges[:-1, None] + half * (1 + nodes)).ravel())[0])
    assert density @ (half * weights).ravel() == pytest.approx(1, abs=1e-7)

    points = np.r_[-0.5, np.linspace(0.01, 12, 41)]
    points = points[evaluate(points)[0] > -np.inf]
    _, slope, back = evaluate(points)
    np.testing.assert_allclose(back, points, atol=1e-8)
    expected = (evaluate(points + 1e-7)[0] - evaluate(points - 1e-7)[0]) / 2e-7
    np.testing.assert_allclose(slope, expected, rtol=1e-4, atol=1e-6)
    assert np.isfinite(evaluate(POINTS)[1]).all()


def test_draws(fitted):
    dist, curve = fitted
    draws = pm.draw(pm.distributions.shape_utils.change_dist_size(dist, (40, 50)), random_seed=1)
    assert draws.shape == (40, 50)
    assert stats.kstest(draws.ravel(), lambda x: curve.evaluate(x)[1]).pvalue > 0.01


@pytest.mark.parametrize("family", [pmc.KDE, pmc.Empirical])
def test_the_graph_does_not_grow_with_the_data(family):
    def stored(n):
        logp = pm.logp(family.dist(np.random.default_rng(0).normal(size=n)), pt.dscalar())
        return sum(np.size(v.data) for v in ancestors([logp]) if isinstance(v, Constant))

    assert stored(400_000) == stored(40_000) < 3000


def test_as_a_prior():
    with pm.Model(coords={"site": range(3)}) as model:
        pmc.KDE("rate", DATA, bounds=(0, None), dims="site")
        pmc.Empirical("shift", DATA)
    model = cloudpickle.loads(cloudpickle.dumps(model))
    point = model.initial_point()
    rate, shift = np.exp(point["rate_interval__"]), point["shift"]
    np.testing.assert_allclose([*rate, shift], np.full(4, np.median(DATA)), rtol=0.05)
    expected = (kde(DATA, bounds=(0, None)).evaluate(rate)[0] + np.log(rate)).sum()
    assert model.compile_logp()(point) == pytest.approx(
        expected + empirical(DATA).evaluate(shift)[0][0]
    )


def test_can_be_truncated_and_mixed():
    curve, x = kde(DATA), np.array([2.5, 4])
    log_density, _, above = curve.evaluate(np.r_[2, x])
    truncated = pm.Truncated.dist(pmc.KDE.dist(DATA), lower=2)
    np.testing.assert_allclose(pm.logp(truncated, x).eval(), log_density[1:] - np.log(above[0]))
    mixture = pm.Mixture.dist([0.5, 0.5], [pmc.KDE.dist(DATA), pmc.KDE.dist(DATA + 100)], size=500)
    assert (pm.draw(mixture, random_seed=1) > 50).mean() == pytest.approx(0.5, abs=0.1)


def test_as_marginals_out_to_the_far_tails():
    curves = kde(DATA), empirical(DATA, ("gaussian", "exponential"))
    rows = np.array([[1, 2], [-1e5, -9], [1e7, 300], [3, 7]])
    log_density, below, above = np.stack(
        [c.evaluate(x) for c, x in zip(curves, rows.T, strict=True)], -1
    )
    z = np.where(below < above, special.ndtri(below), -special.ndtri(above))
    expected = stats.multivariate_normal(cov=CORR).logpdf(z) + (
        log_density - stats.norm.logpdf(z)
    ).sum(1)
    marginals = [pmc.KDE.dist(DATA), pmc.Empirical.dist(DATA, ("gaussian", "exponential"))]
    found = pm.logp(pmc.GaussianCopula.dist(marginals, CORR), rows).eval()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    "marginal",
    [
        ColumnMarginal(np.array([-0.5, 0.1, 2.5]), np.array([0.2, 0.5, 0.3]), None),
        ColumnMarginal(np.arange(12) / 3, np.full(12, 1 / 12), None),
        ColumnMarginal(np.array([0, 2.5]), np.array([0.3, 0.2]), kde(DATA, bounds=(0, None))),
        ColumnMarginal(np.array([15.0]), np.array([0.3]), kde(DATA, bounds=(None, 15))),
    ],
)
def test_point_masses_are_intervals(marginal):
    x, y = np.r_[marginal.atoms, 1.7], 0.4
    is_atom, log_mass = np.isin(x, marginal.atoms), marginal.log_density(x)
    end = marginal.cdf(x).clip(max=1)
    start = (end - is_atom * np.exp(log_mass)).round(15).clip(min=0)
    lower, upper = ((special.ndtri(p) - 0.6 * y) / 0.8 for p in (start, end))
    ratio = stats.norm.logpdf(upper) - np.log(0.8) - stats.norm.logpdf(special.ndtri(end))
    expected = np.where(
        is_atom, np.log(special.ndtr(upper) - special.ndtr(lower)), log_mass + ratio
    )

    copula = pmc.GaussianCopula.dist([FittedRV.rv_op(marginal), pm.Normal.dist()], CORR)
    found = pm.logp(copula, np.column_stack([x, np.full_like(x, y)])).eval()
    np.testing.assert_allclose(found, expected + stats.norm.logpdf(y), atol=1e-9)

    draws = pm.draw(FittedRV.rv_op(marginal, size=4000), random_seed=1)[:, None]
    np.testing.assert_allclose((draws == marginal.atoms).mean(0), marginal.masses, atol=0.03)
    np.testing.assert_allclose((draws <= POINTS).mean(0), marginal.cdf(POINTS), atol=0.03)


def test_data_must_be_numbers():
    with pytest.raises(TypeError, match="not a tensor"):
        pmc.KDE.dist(pt.dvector())


TIED = {
    "zeros": lambda z: (np.exp(z) - 1.3).clip(0),
    "counts": lambda z: stats.poisson(0.8).ppf(special.ndtr(z)),
    "top-coded": lambda z: z.clip(max=0.25),
    "halves": lambda z: np.round(2 * z) / 2,
    "binary": lambda z: 1.0 * (z > 1),
    "rounded": lambda z: np.round(-np.log(special.ndtr(-z)) / 0.04 - 0.5),
}
SCORES = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 1500)


@pytest.mark.parametrize("family", [pmc.KDE, pmc.Empirical])
@pytest.mark.parametrize("column", TIED)
def test_ties_keep_the_correlation(family, column):
    tied, rho = TIED[column](SCORES[:, 0]), pt.dscalar()
    joint = pmc.GaussianCopula.dist(
        [family.dist(tied), pm.Normal.dist()], rho + (1 - rho) * np.eye(2)
    )
    logp = pytensor.function([rho], pm.logp(joint, np.c_[tied, SCORES[:, 1]]).sum())
    assert logp(0.7) > max(logp(0.62), logp(0.78))


@pytest.mark.parametrize("family", [pmc.KDE, pmc.Empirical])
@pytest.mark.parametrize("column", ["zeros", "counts", "top-coded"])
def test_ties_keep_their_shares_and_rule_nothing_out(family, column):
    tied = TIED[column](SCORES[:, 0])
    mode, count = stats.mode(tied)
    logp = pm.logp(family.dist(tied), [mode, 9]).eval()
    assert np.exp(logp[0]) == pytest.approx(count / len(tied), rel=1e-3) and logp[1] > -np.inf
    draws = pm.draw(family.dist(tied, size=5000), random_seed=0)
    assert stats.ks_2samp(draws, tied).statistic < 0.025


@pytest.mark.parametrize("family", [pmc.KDE, pmc.Empirical])
def test_rounding_leaves_a_density(family):
    grid = np.linspace(-9, 9, 20_001)
    for dist in (
        family.dist(SCORES[:, 0].round(1)),
        family.dist(SCORES[:, 0].round(), point_masses=False),
    ):
        assert np.trapezoid(np.exp(pm.logp(dist, grid).eval()), grid) == pytest.approx(1, abs=1e-3)


def test_a_prior_with_point_masses_is_sampled_by_its_score(finite_differences):
    tied = TIED["zeros"](SCORES[:, 0])
    with pm.Model() as model:
        amount = pmc.KDE("amount", tied)
        pm.Normal("y", amount, observed=1.0)
    [value] = model.replace_rvs_by_values([amount])
    function = pytensor.function(model.value_vars, [model.logp(), model.dlogp(), value])
    assert function(model.initial_point()["amount_score__"])[2] == 0
    for z in (-1.0, 0.9, 2.0):
        logp, slope, x = function(z)
        assert x == pytest.approx(np.quantile(tied, special.ndtr(z)), rel=0.1)
        assert logp == pytest.approx(stats.norm.logpdf([z, x - 1]).sum())
        assert slope[0] == pytest.approx(finite_differences(lambda z: function(z)[0], z), rel=1e-5)


def test_a_target_prior_needs_a_density():
    with pytest.raises(ValueError, match="point_masses=False"):
        log_density_function(pmc.KDE.dist(TIED["counts"](SCORES[:, 0])))
