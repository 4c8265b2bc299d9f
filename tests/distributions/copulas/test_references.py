"""The Student t and Archimedean copulas against pyvinecopulib, SciPy and exact arithmetic."""

import itertools

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import pyvinecopulib as pv
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")

ARCHIMEDEAN = {"Clayton": 0, "Gumbel": 1, "Frank": 0, "Joe": 1}  # with the θ of independence
STRONGEST = {"Clayton": 38, "Gumbel": 20, "Frank": 78.3, "Joe": 38.7}  # τ = 0.95


def copula(name, *args, **kwargs):
    return getattr(pmc, f"{name}Copula").dist(*args, **kwargs)


PAIRS = [(name, 2.5, turn) for name in ("Clayton", "Gumbel", "Joe") for turn in (0, 90, 180, 270)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "parameter", "rotation"),
    [*PAIRS, ("Frank", 4, 0), ("Frank", -4, 0), ("StudentT", -0.6, 0)],
)
@pytest.mark.parametrize("kinds", ["cc", "cd", "dd"])
def test_pairs_equal_pyvinecopulib(name, parameter, rotation, kinds):
    references = [stats.norm() if kind == "c" else stats.poisson(3) for kind in kinds]
    marginals = [pm.Normal.dist() if kind == "c" else pm.Poisson.dist(3) for kind in kinds]
    levels = np.random.default_rng(0).random((2, 30))
    x = np.column_stack([each.ppf(u) for each, u in zip(references, levels, strict=True)])
    columns = list(zip(references, x.T, kinds, strict=True))
    u = [each.cdf(y) for each, y, _ in columns]
    u += [each.cdf(y - (kind == "d")) for each, y, kind in columns] if "d" in kinds else []
    own = sum(each.logpdf(y) if kind == "c" else each.logpmf(y) for each, y, kind in columns)

    is_t = name == "StudentT"
    peer = pv.Bicop(
        family=getattr(pv.BicopFamily, "student" if is_t else name.lower()),
        rotation=rotation,
        parameters=np.array([[parameter], [4.0]] if is_t else [[float(parameter)]]),
        var_types=list(kinds),
    )
    if is_t:
        ours = copula(name, marginals, 4, [[1, parameter], [parameter, 1]])
    elif kinds == "cc":
        ours = copula(name, marginals, tau=peer.tau, rotation=rotation)
    else:
        ours = copula(name, marginals, theta=parameter, rotation=rotation)
    expected = own + np.log(peer.pdf(np.column_stack(u)))
    np.testing.assert_allclose(pm.logp(ours, x).eval(), expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize("nu", [0.7, 4, 1e4])
def test_the_t_copula_of_t_marginals_is_scipys_multivariate_t(nu):
    corr = np.corrcoef(np.random.default_rng(0).normal(size=(4, 6)))
    reference = stats.multivariate_t(np.zeros(4), corr, nu)
    x = np.vstack([reference.rvs(400, random_state=1), stats.t(nu).ppf([1e-12, 1e-12, 0.5, 0.9])])
    found = pm.logp(copula("StudentT", pm.StudentT.dist(np.float64(nu)), nu, corr), x).eval()
    np.testing.assert_allclose(found, reference.logpdf(x), rtol=1e-9)


def t_box(lower, upper, rho, nu):
    """With equal correlations, a box is an integral over one normal factor and the scale."""
    factor, step = np.linspace(-12, 12, 2401, retstep=True)
    log_w, log_step = np.linspace(-45, 4, 400, retstep=True)
    root = np.exp(log_w / 2)[:, None, None] if nu < np.inf else np.ones((1, 1, 1))
    limits = (stats.t(nu).ppf(end) * root for end in (lower, upper))
    a, b = ((end - np.sqrt(rho) * factor[:, None]) / np.sqrt(1 - rho) for end in limits)
    mass = np.where(a > 0, special.ndtr(-a) - special.ndtr(-b), special.ndtr(b) - special.ndtr(a))
    given = step * mass.prod(-1) @ stats.norm.pdf(factor)
    if nu == np.inf:
        return given.item()
    return (
        log_step * given @ np.exp(stats.gamma(nu / 2, scale=2 / nu).logpdf(np.exp(log_w)) + log_w)
    )


@pytest.mark.slow
@pytest.mark.parametrize("nu", [2.5, 8, np.inf])
@pytest.mark.parametrize(
    ("lower", "upper", "rho", "error"),
    [
        ([0, 0], [1e-12, 1e-12], 0.5, 1e-6),
        ([0.2, 0.3], [0.4, 1], 0.997, 1e-6),
        ([0, 0, 0.1], [1e-4, 0.3, 0.2], 0.6, 1e-6),
        ([0, 0, 0, 0], [1e-3] * 4, 0.3, 0.01),
        ([0, 0, 0, 0], [1e-5] * 4, 0.9, 0.03),
    ],
)
def test_small_elliptical_probabilities(lower, upper, rho, error, nu):
    corr = rho + (1 - rho) * np.eye(len(lower))
    arguments = (
        ("Gaussian", pm.Uniform.dist()) if nu == np.inf else ("StudentT", pm.Uniform.dist(), nu)
    )
    found = pmc.probability(copula(*arguments, corr), lower, upper).eval()
    assert found == pytest.approx(t_box(lower, upper, rho, nu), rel=error, abs=0)


def cdf(name, u, theta):
    if name == "Clayton":
        return (sum(x**-theta for x in u) - len(u) + 1) ** (-1 / theta)
    if name == "Gumbel":
        return mp.exp(-(sum((-mp.log(x)) ** theta for x in u) ** (1 / theta)))
    if name == "Joe":
        return 1 - (1 - mp.fprod(1 - (1 - x) ** theta for x in u)) ** (1 / theta)
    whole = mp.expm1(-theta)
    return -mp.log1p(whole * mp.fprod(mp.expm1(-theta * x) / whole for x in u)) / theta


def exact_log_box(name, lower, upper, theta, digits=1200):
    """Sum the cdf over the corners of a box of scores. A point is an interval that is very thin."""
    with mp.workdps(digits):
        ends, unit = [], 1
        for start, stop in zip(lower, upper, strict=True):
            with mp.workdps(60):
                low, high = mp.ncdf(start), mp.ncdf(stop)
            if start == stop:
                low, unit = high - mp.mpf("1e-40"), unit * mp.mpf("1e-40")
            ends.append([(high, 1), (low, -1)] if low else [(high, 1)])
        corners = (list(zip(*corner, strict=True)) for corner in itertools.product(*ends))
        total = sum(np.prod(signs) * cdf(name, u, mp.mpf(theta)) for u, signs in corners)
        return mp.log(total / unit)


FAR = -special.ndtri(1e-12)


@pytest.mark.parametrize("name", ARCHIMEDEAN)
@pytest.mark.parametrize("strength", ["nearly none", "moderate", "extreme"])
def test_density_and_gradient_in_the_far_tails(name, strength):
    start = ARCHIMEDEAN[name]
    theta = {"nearly none": start + 1e-8, "moderate": 2.5, "extreme": STRONGEST[name]}[strength]
    t, x = pt.dscalar(), pt.dvector()
    logp = pm.logp(copula(name, pm.Normal.dist(shape=3), theta=t), x) + (x**2).sum() / 2
    evaluate = pytensor.function([t, x], [logp + 1.5 * np.log(2 * np.pi), *pt.grad(logp, [t, x])])
    for z in ([-FAR, -FAR, -FAR], [FAR, FAR, FAR - 1], [FAR, -FAR, 0.3], [0.2, -0.5, 1]):
        value, by_theta, by_z = evaluate(theta, z)
        with mp.workdps(60):
            step, moved = mp.mpf("1e-18"), [z[0] + mp.mpf("1e-18"), *z[1:]]
            expected = exact_log_box(name, z, z, theta)
            slopes = (
                exact_log_box(name, z, z, theta + step),
                exact_log_box(name, moved, moved, theta),
            )
            slopes = [float((each - expected) / step) for each in slopes]
        assert value == pytest.approx(float(expected), rel=1e-8, abs=1e-7)
        np.testing.assert_allclose([by_theta, by_z[0]], slopes, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_any_box_equals_the_sum_over_its_corners(name):
    t, low, high = pt.dscalar(), pt.dvector(), pt.dvector()
    box = pmc.probability(copula(name, pm.Normal.dist(shape=3), theta=t), low, high)
    evaluate = pytensor.function([t, low, high], box)
    widths = st.sampled_from([1e-4, 1e-2, 0.3, 2, np.inf, -np.inf])
    cells = st.lists(st.tuples(st.floats(-FAR, FAR), widths), min_size=3, max_size=3)

    @given(st.sampled_from([1e-6, 0.3, 2, 6]), cells)
    def check(excess, cells):
        theta = ARCHIMEDEAN[name] + excess
        lower, upper = np.sort([(z, z + width) for z, width in cells]).T
        expected = float(mp.exp(exact_log_box(name, lower, upper, theta, 350)))
        # The limit that families.md states: a wide side's rounding error swamps thin ones there.
        at_pole = name in ("Gumbel", "Joe") and excess < 0.01 and (lower > 3).sum() >= 2
        rounding = 1e-15 if at_pole else 1e-300
        assert evaluate(theta, lower, upper) == pytest.approx(expected, rel=1e-4, abs=rounding)

    check()


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_as_many_counts_as_are_allowed(name):
    theta, counts = ARCHIMEDEAN[name] + 0.7, np.array([3, 9, 5, 6, 4, 7, 5, 11])
    lower, upper = (special.ndtri(stats.poisson(6).cdf(counts - back)) for back in (1, 0))
    found = pm.logp(copula(name, pm.Poisson.dist(6, shape=8), theta), counts).eval()
    assert found == pytest.approx(float(exact_log_box(name, lower, upper, theta, 40)), abs=1e-4)
    with pm.Model() as model, pytest.raises(ValueError, match="at most 8 columns"):
        getattr(pmc, f"{name}Copula")("y", pm.Poisson.dist(6), theta, observed=np.ones((5, 9)))
    assert not model.named_vars


@pytest.mark.parametrize("name", ARCHIMEDEAN)
def test_independence_itself_and_many_columns(name):
    x = np.random.default_rng(0).normal(size=(3, 200))
    found = pm.logp(copula(name, pm.Normal.dist(shape=200), tau=0), x).eval()
    np.testing.assert_allclose(found, stats.norm.logpdf(x).sum(1), rtol=1e-9)
    dependent = copula(name, pm.Normal.dist(shape=200), tau=0.4)
    upper = special.ndtr(x[0] + 2)
    expected = float(mp.log(cdf(name, [mp.mpf(u) for u in upper], mp.mpf(2.5))))
    found = pm.logcdf(copula(name, pm.Uniform.dist(shape=200), 2.5), upper).eval()
    assert found == pytest.approx(expected)
    assert np.isfinite(pm.logp(dependent, x).eval()).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "low", "high"),
    [
        ("Clayton", {"theta": 2}, 2**-0.5, 0),
        ("Clayton", {"theta": 2, "rotation": 180}, 0, 2**-0.5),
        ("Gumbel", {"theta": 2}, None, 2 - 2**0.5),
        ("Joe", {"theta": 2}, 0, 2 - 2**0.5),
        ("Frank", {"theta": 3}, 0, 0),
        ("StudentT", {"nu": 2, "corr": [[1, 0.5], [0.5, 1]]}, *[2 * stats.t(3).cdf(-1)] * 2),
    ],
)
def test_draws_have_the_tail_coefficients(name, arguments, low, high):
    u = pm.draw(copula(name, [pm.Uniform.dist()] * 2, size=100_000, **arguments), random_seed=1)
    for coefficient, is_extreme in [(low, u < 0.01), (high, u > 0.99)]:
        if coefficient is not None:
            found = is_extreme.all(1).sum() / is_extreme[:, 0].sum()
            assert found == pytest.approx(coefficient, abs=0.06)


@pytest.mark.parametrize(("name", "rotation"), [("Gumbel", 90), ("Clayton", 270), ("Frank", 0)])
def test_draws_with_negative_dependence(name, rotation):
    rotated = copula(name, [pm.Uniform.dist()] * 2, tau=-0.5, rotation=rotation, size=4000)
    u = pm.draw(rotated, random_seed=1)
    assert stats.kendalltau(*u.T).statistic == pytest.approx(-0.5, abs=0.03)
    corner = pmc.probability(rotated, lower={1: 0.9}, upper={0: 0.1}).eval()
    assert ((u[:, 0] < 0.1) & (u[:, 1] > 0.9)).mean() == pytest.approx(corner, abs=0.012)


@pytest.mark.parametrize(
    ("name", "d", "arguments", "message"),
    [
        ("Gumbel", 2, {}, "exactly one of"),
        ("Gumbel", 2, {"theta": 2, "tau": 0.5}, "exactly one of"),
        ("Gumbel", 2, {"theta": 0.5}, "1 <= theta"),
        ("Clayton", 2, {"tau": -0.2}, "0 <= tau < 1"),
        ("Joe", 2, {"tau": 1}, "0 <= tau < 1"),
        ("Joe", 2, {"tau": 0.3, "rotation": 90}, "-1 < tau <= 0"),
        ("Joe", 2, {"theta": 2, "rotation": 45}, "0, 90, 180 or 270"),
        ("Joe", 3, {"theta": 2, "rotation": 90}, "needs two columns"),
        ("Frank", 3, {"theta": -2}, "only two columns"),
        ("Frank", 2, {"theta": 2, "rotation": 90}, "negative parameter"),
        ("StudentT", 2, {"nu": 0, "corr": np.eye(2)}, "`nu` must be positive"),
    ],
)
def test_bad_arguments(name, d, arguments, message):
    with pytest.raises(ValueError, match=message):
        copula(name, [pm.Normal.dist()] * d, **arguments)
