"""Each of PyMC's families as a marginal, beside a normal column, against SciPy."""

import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_copula as pmc
from pm_copula._compat import major_version

RHO = 0.6
CORR = np.array([[1, RHO], [RHO, 1]])
SD = np.sqrt(1 - RHO**2)


class Case(NamedTuple):
    build: Callable
    params: list[float]
    reference: object  # has cdf, and pdf unless it is discrete
    points: list[float] | None = None


def truncated(base, lower, upper):
    start = base.cdf(np.nextafter(lower, -np.inf))
    total = base.cdf(upper) - start
    return SimpleNamespace(
        cdf=lambda x: ((base.cdf(x) - start) / total).clip(0, 1), pdf=lambda x: base.pdf(x) / total
    )


def censored(base, lower, upper):
    return SimpleNamespace(
        cdf=lambda x: np.where(x < lower, 0, np.where(x >= upper, 1, base.cdf(x))),
        pdf=lambda x: base.pdf(x),
    )


def mixed(weight, first, second):
    return SimpleNamespace(
        cdf=lambda x: weight * first.cdf(x) + (1 - weight) * second.cdf(x),
        pdf=lambda x: weight * first.pdf(x) + (1 - weight) * second.pdf(x),
    )


def ordered(cdf):
    return stats.rv_discrete(values=(range(len(cdf) + 1), np.diff([0, *cdf, 1])))


ZERO = SimpleNamespace(cdf=lambda x: 1.0 * (x >= 0), pdf=np.zeros_like)
COUNTS, CUTS = [0, 1, 2, 6], np.array([-1, 0.5, 2])
GAMMA, POISSON, NBINOM = stats.gamma(2.5, scale=0.5), stats.poisson(3), stats.nbinom(2.5, 2.5 / 5.5)
LOGNORMAL = stats.lognorm(0.7, scale=np.exp(0.3))
KUMARASWAMY = SimpleNamespace(
    cdf=lambda x: 1 - (1 - x**2) ** 3, pdf=lambda x: 6 * x * (1 - x**2) ** 2
)

CASES = {
    "AsymmetricLaplace": Case(
        pm.AsymmetricLaplace.dist,
        [1.5, 1, 2],
        stats.laplace_asymmetric(1.5, 1, 0.5),
        [-4, 0.5, 1.2, 3],
    ),
    "Beta": Case(pm.Beta.dist, [2, 5], stats.beta(2, 5)),
    "Cauchy": Case(pm.Cauchy.dist, [1, 2], stats.cauchy(1, 2)),
    "ChiSquared": Case(pm.ChiSquared.dist, [3], stats.chi2(3)),
    "ExGaussian": Case(
        lambda mu, sigma, nu: pm.ExGaussian.dist(mu, sigma, nu=nu),
        [1, 2, 3],
        stats.exponnorm(1.5, 1, 2),
    ),
    "Exponential": Case(pm.Exponential.dist, [3], stats.expon(scale=1 / 3)),
    "Gamma": Case(pm.Gamma.dist, [2.5, 2], GAMMA),
    "Gumbel": Case(pm.Gumbel.dist, [1, 2], stats.gumbel_r(1, 2)),
    "HalfCauchy": Case(pm.HalfCauchy.dist, [2], stats.halfcauchy(scale=2)),
    "HalfNormal": Case(pm.HalfNormal.dist, [2], stats.halfnorm(scale=2)),
    "HalfStudentT": Case(
        pm.HalfStudentT.dist,
        [3, 2],
        truncated(stats.t(3, scale=2), 0, np.inf),
        [0.01, 1, 40],
    ),
    "InverseGamma": Case(pm.InverseGamma.dist, [3, 2], stats.invgamma(3, scale=2)),
    "Kumaraswamy": Case(pm.Kumaraswamy.dist, [2, 3], KUMARASWAMY, [0.01, 0.4, 0.95]),
    "Laplace": Case(pm.Laplace.dist, [1, 2], stats.laplace(1, 2), [-7, 0.5, 2, 9]),
    "Logistic": Case(pm.Logistic.dist, [1, 2], stats.logistic(1, 2)),
    "LogitNormal": Case(
        pm.LogitNormal.dist,
        [0.3, 0.7],
        SimpleNamespace(
            cdf=lambda x: LOGNORMAL.cdf(x / (1 - x)),
            pdf=lambda x: LOGNORMAL.pdf(x / (1 - x)) / (1 - x) ** 2,
        ),
        [0.2, 0.5, 0.9],
    ),
    "LogNormal": Case(pm.LogNormal.dist, [0.3, 0.7], LOGNORMAL),
    "Moyal": Case(pm.Moyal.dist, [1, 2], stats.moyal(1, 2)),
    "Normal": Case(pm.Normal.dist, [1, 2], stats.norm(1, 2)),
    "Pareto": Case(pm.Pareto.dist, [3, 2], stats.pareto(3, scale=2), [2.1, 3, 40]),
    "SkewNormal": Case(pm.SkewNormal.dist, [3, 1, 2], stats.skewnorm(3, 1, 2)),
    "SkewStudentT": Case(
        lambda a, b, mu, sigma: pm.SkewStudentT.dist(a, b, mu=mu, sigma=sigma),
        [3, 5, 1, 2],
        stats.jf_skew_t(3, 5, 1, 2),
    ),
    "StudentT": Case(
        lambda nu, mu, sigma: pm.StudentT.dist(nu, mu=mu, sigma=sigma),
        [4, 1, 2],
        stats.t(4, 1, 2),
        [-20, 0, 1, 3, 30],
    ),
    "Triangular": Case(pm.Triangular.dist, [1, 5, 2], stats.triang(0.25, 1, 4), [1.1, 1.9, 3, 4.9]),
    "TruncatedNormal": Case(
        lambda mu, sigma: pm.TruncatedNormal.dist(mu, sigma, lower=0),
        [1, 2],
        stats.truncnorm(-0.5, np.inf, 1, 2),
    ),
    "Uniform": Case(pm.Uniform.dist, [1, 5], stats.uniform(1, 4), [1.1, 3, 4.9]),
    "Wald": Case(pm.Wald.dist, [2, 3], stats.invgauss(2 / 3, scale=3)),
    "Weibull": Case(pm.Weibull.dist, [1.5, 2], stats.weibull_min(1.5, scale=2)),
    "Bernoulli": Case(pm.Bernoulli.dist, [0.3], stats.bernoulli(0.3), [0, 1]),
    "BetaBinomial": Case(
        lambda a, b: pm.BetaBinomial.dist(a, b, 6), [2, 3], stats.betabinom(6, 2, 3), COUNTS
    ),
    "Binomial": Case(lambda p: pm.Binomial.dist(6, p), [0.3], stats.binom(6, 0.3), COUNTS),
    "Categorical": Case(
        lambda a, b: pm.Categorical.dist(pt.stack([a, b, 1 - a - b])),
        [0.2, 0.5],
        ordered([0.2, 0.7]),
        [0, 1, 2],
    ),
    "DiscreteUniform": Case(
        lambda: pm.DiscreteUniform.dist(-1, 6), [], stats.randint(-1, 7), COUNTS
    ),
    "DiscreteWeibull": Case(
        pm.DiscreteWeibull.dist,
        [0.8, 1.2],
        SimpleNamespace(cdf=lambda x: 1 - 0.8 ** (np.floor(x) + 1) ** 1.2),
        COUNTS,
    ),
    "Geometric": Case(pm.Geometric.dist, [0.3], stats.geom(0.3), [1, 2, 9]),
    "HyperGeometric": Case(
        lambda: pm.HyperGeometric.dist(20, 8, 6),
        [],
        SimpleNamespace(cdf=lambda x: stats.hypergeom(20, 8, 6).cdf(np.floor(x))),
        COUNTS,
    ),
    "NegativeBinomial": Case(pm.NegativeBinomial.dist, [3, 2.5], NBINOM, COUNTS),
    "OrderedLogistic": Case(
        lambda eta: pm.OrderedLogistic.dist(eta, CUTS),
        [0.4],
        ordered(special.expit(CUTS - 0.4)),
        [0, 1, 2, 3],
    ),
    "OrderedProbit": Case(
        lambda eta: pm.OrderedProbit.dist(eta, CUTS),
        [0.4],
        ordered(special.ndtr(CUTS - 0.4)),
        [0, 1, 2, 3],
    ),
    "Poisson": Case(pm.Poisson.dist, [3], POISSON, COUNTS),
    "Censored": Case(
        lambda mu, sigma: pm.Censored.dist(pm.Normal.dist(mu, sigma), -1, 2),
        [1, 2],
        censored(stats.norm(1, 2), -1, 2),
        [-1, 0, 1.5, 2],
    ),
    "Censored (discrete)": Case(
        lambda mu: pm.Censored.dist(pm.Poisson.dist(mu), None, 4),
        [3],
        censored(POISSON, -np.inf, 4),
        [0, 3, 4],
    ),
    "CustomDist": Case(
        lambda scale: pm.CustomDist.dist(
            scale,
            logp=lambda x, scale: pm.logp(pm.Logistic.dist(0, scale), x),
            logcdf=lambda x, scale, **_: -pt.softplus(-x / scale),
        ),
        [2],
        stats.logistic(0, 2),
    ),
    "HurdleGamma": Case(pm.HurdleGamma.dist, [0.7, 2.5, 2], mixed(0.7, GAMMA, ZERO), [0, 0.1, 3]),
    "HurdleLogNormal": Case(
        pm.HurdleLogNormal.dist, [0.7, 0.3, 0.7], mixed(0.7, LOGNORMAL, ZERO), [0, 0.1, 3]
    ),
    "HurdleNegativeBinomial": Case(
        pm.HurdleNegativeBinomial.dist,
        [0.7, 3, 2.5],
        mixed(0.7, truncated(NBINOM, 1, np.inf), ZERO),
        COUNTS,
    ),
    "HurdlePoisson": Case(
        pm.HurdlePoisson.dist, [0.7, 3], mixed(0.7, truncated(POISSON, 1, np.inf), ZERO), COUNTS
    ),
    "Mixture": Case(
        lambda w, mu, lam: pm.Mixture.dist(
            [w, 1 - w], [pm.Normal.dist(mu), pm.Exponential.dist(lam)]
        ),
        [0.3, -1, 2],
        mixed(0.3, stats.norm(-1), stats.expon(scale=0.5)),
        [-3, -0.5, 0.2, 4],
    ),
    "NormalMixture": Case(
        lambda w, mu: pm.NormalMixture.dist([w, 1 - w], pt.stack([mu, 2.0]), 1),
        [0.3, -1],
        mixed(0.3, stats.norm(-1), stats.norm(2)),
        [-3, 0.2, 4],
    ),
    "Truncated": Case(
        lambda a, b: pm.Truncated.dist(pm.Gamma.dist(a, b), 0.5, 3),
        [2.5, 2],
        truncated(GAMMA, 0.5, 3),
        [0.51, 1, 2.9],
    ),
    "ZeroInflatedBinomial": Case(
        lambda psi, p: pm.ZeroInflatedBinomial.dist(psi, 6, p),
        [0.7, 0.3],
        mixed(0.7, stats.binom(6, 0.3), ZERO),
        COUNTS,
    ),
    "ZeroInflatedNegativeBinomial": Case(
        pm.ZeroInflatedNegativeBinomial.dist, [0.7, 3, 2.5], mixed(0.7, NBINOM, ZERO), COUNTS
    ),
    "ZeroInflatedPoisson": Case(
        pm.ZeroInflatedPoisson.dist, [0.7, 3], mixed(0.7, POISSON, ZERO), COUNTS
    ),
}

# PyMC 5's own logp of these holds a constant in single precision.
SINGLE_PRECISION_IN_5 = {
    "ExGaussian",
    "HalfCauchy",
    "HalfStudentT",
    "LogitNormal",
    "OrderedProbit",
    "SkewStudentT",
}

# Its own graphs for these need TensorFlow Probability under JAX.
NEEDS_TFP_IN_5 = {"ExGaussian", "OrderedProbit"}

WITHOUT_LOGCDF = {
    "Interpolated": lambda: pm.Interpolated.dist(np.arange(3.0), np.ones(3)),
    "Rice": lambda: pm.Rice.dist(1, 1),
    "VonMises": lambda: pm.VonMises.dist(0, 1),
}


def documented():
    """Read the table in the docs as {family: [logp, gradient, draws, JAX]}."""
    text = (Path(__file__).parents[3] / "docs" / "families.md").read_text()
    rows = re.findall(r"^\| `(\w+)`( \(\w+\))? \|(.*)\|$", text, flags=re.MULTILINE)
    return {name + kind: cells.replace(" ", "").split("|") for name, kind, cells in rows}


def rows_of(case):
    x = case.reference.ppf([0.001, 0.2, 0.7, 0.999]) if case.points is None else case.points
    return np.column_stack([x, np.linspace(1, -1.5, len(x))])


@np.errstate(all="ignore")  # each row is computed both as a mass and as a density
def expected_logp(reference, rows):
    x, y = rows.T
    start, end = reference.cdf(x - 1e-12), reference.cdf(x)
    lower, upper = ((special.ndtri(p.clip(0, 1)) - RHO * y) / SD for p in (start, end))
    is_atom = end - start > 1e-8
    logp = np.log(
        np.where(
            lower > 0, *np.diff(special.ndtr([[-upper, -lower], [lower, upper]]), axis=1)[:, 0]
        )
    )
    if not is_atom.all():
        ratio = stats.norm.logpdf(upper) - np.log(SD) - stats.norm.logpdf(special.ndtri(end))
        logp = np.where(is_atom, logp, np.log(reference.pdf(x)) + ratio)
    return logp + stats.norm.logpdf(y)


def pair(marginal, **kwargs):
    return pmc.GaussianCopula.dist([marginal, pm.Normal.dist()], CORR, **kwargs)


def symbolic_logp(case, rows):
    params = pt.dvector("params")
    marginal = case.build(*(params[i] for i in range(len(case.params))))
    return params, pm.logp(pair(marginal), rows)


def test_the_table_lists_every_family():
    table = documented()
    assert {name for name, cells in table.items() if cells == ["yes"] * 4} == set(CASES)
    assert {name for name, cells in table.items() if cells == ["no"] * 4} == set(WITHOUT_LOGCDF)
    modules = pm.distributions.continuous, pm.distributions.discrete, pm.distributions.mixture
    in_prose = {"Flat", "HalfFlat", "PolyaGamma"}
    assert {name for module in modules for name in module.__all__} - in_prose <= set(table)


@pytest.mark.parametrize("name", CASES)
def test_logp_and_gradient(name, interpreted, finite_differences):
    case = CASES[name]
    rows = rows_of(case)
    # The last rows lie outside most supports, and must not spoil the gradient of the others.
    strays = [[-12, 0], [np.inf, 0], [2.5e-3, -np.inf]]
    params, logp = symbolic_logp(case, np.vstack([rows, strays]))
    slope = pt.grad(logp[: len(rows)].sum(), params, disconnected_inputs="ignore")
    logp = pytensor.function([params], logp, on_unused_input="ignore")

    found = logp(case.params)
    error = abs(found[:-3] - expected_logp(case.reference, rows)).max()
    assert error < (1e-7 if major_version("pymc") < 6 and name in SINGLE_PRECISION_IN_5 else 1e-9)
    assert not np.isnan(found[-3]) and (found[-2:] == -np.inf).all()
    expected = finite_differences(lambda p: logp(p)[: len(rows)].sum(), case.params)
    found = slope.eval({params: case.params})
    np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_draws(name, interpreted):
    case, count = CASES[name], 3000
    x, y = pm.draw(pair(case.build(*case.params), size=count), random_seed=1).T
    points = rows_of(case)[:, 0]
    cdf = case.reference.cdf(points)
    is_below = x <= points[:, None]
    np.testing.assert_allclose(is_below.mean(1), cdf, atol=4 * np.sqrt(0.25 / count))
    # E[Y; Z <= z] = -rho phi(z) shows that the dependence survives.
    expected = -RHO * stats.norm.pdf(special.ndtri(cdf.clip(0, 1)))
    np.testing.assert_allclose(is_below @ y / count, expected, atol=4 / np.sqrt(count))


def free_model(names):
    """A model in which each family is a column, with free parameters that have dims."""
    cases = [CASES[name] for name in names]
    rows = np.column_stack([rows_of(case)[:2, 0] for case in cases])
    with pm.Model(coords={"row": range(2), "column": names}) as model:
        marginals = []
        for j, case in enumerate(cases):
            model.add_coord(f"parameter_{j}", range(len(case.params) + 1))
            free = pm.Normal(f"free_{j}", [*case.params, 0], dims=f"parameter_{j}")
            marginals.append(case.build(*(free[i] for i in range(len(case.params)))))
        chol = pmc.LKJCholeskyCorr("chol", n=len(names), eta=2)
        pmc.GaussianCopula("y", marginals, chol=chol, observed=rows, dims=("row", "column"))
    point = model.initial_point()
    point["chol_partialcorr__"] += 0.3
    return model, point


# Groups of five, so that the discrete families meet in boxes.
GROUPS = [list(CASES)[start : start + 5] for start in range(0, len(CASES), 5)]
GROUPS[-2:] = [GROUPS[-2] + GROUPS[-1]] if len(GROUPS[-1]) < 2 else GROUPS[-2:]


@pytest.mark.slow
@pytest.mark.parametrize("names", GROUPS, ids="-".join)
def test_inside_a_model_and_under_jax(names, finite_differences):
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    if major_version("pymc") < 6:
        names = [name for name in names if name not in NEEDS_TFP_IN_5]
    model, point = free_model(names)
    with np.errstate(all="ignore"):
        logp = model.compile_logp(mode="FAST_COMPILE")
        slopes = [
            finite_differences(lambda x, name=name: logp(point | {name: x}), value)
            for name, value in point.items()
        ]
        found = model.compile_dlogp(mode="FAST_COMPILE")(point)
        expected = logp(point)
    np.testing.assert_allclose(found, np.concatenate(slopes), rtol=2e-5, atol=1e-5)
    value, gradient = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))(list(point.values()))
    assert value == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(np.concatenate(gradient), found, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", WITHOUT_LOGCDF)
def test_a_family_without_a_logcdf_is_named(name):
    with pytest.raises(NotImplementedError, match=f"{name} cannot be a marginal.*no logcdf"):
        pair(WITHOUT_LOGCDF[name]())


FAR = {
    "Normal": lambda mu, sigma: stats.norm(mu, sigma),
    "LogNormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
    "Gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
    "Beta": stats.beta,
    "StudentT": stats.t,
    "Weibull": lambda alpha, beta: stats.weibull_min(alpha, scale=beta),
    "Exponential": lambda lam: stats.expon(scale=1 / lam),
}


def check_far_tails(name, point, finite_differences):
    scores = np.array([-20, -14, -9, 9, 14, 20])
    base = FAR[name](*point)
    x = np.where(scores < 0, base.ppf(special.ndtr(scores)), base.isf(special.ndtr(-scores)))
    x = x[(base.support()[0] < x) & (x < base.support()[1] - 1e-9)]
    assert len(x) >= 3

    def expected(point, x):
        reference = FAR[name](*point)
        below, above = reference.cdf(x), reference.sf(x)
        z = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        return reference.logpdf(x) + stats.norm.logpdf(0.5, RHO * z, SD)

    value = pt.dscalar("value")
    params, logp = symbolic_logp(CASES[name], pt.stack([value, 0.5]))
    evaluate = pytensor.function([params, value], [logp, *pt.grad(logp, [params, value])])
    for at in x:
        found, by_params, by_value = evaluate(point, at)
        assert found == pytest.approx(expected(point, at), rel=1e-10)
        step = 1e-4 * min(abs(at), base.support()[1] - at)
        slope = finite_differences(lambda x: expected(point, x), at, step)
        assert by_value == pytest.approx(slope, rel=1e-4)
        slopes = finite_differences(lambda p, at=at: expected(p, at), point)
        np.testing.assert_allclose(by_params, slopes, rtol=1e-5, atol=1e-6)


FAR_CASES = [(name, CASES[name].params) for name in FAR]
FAR_CASES += [("Beta", [30, 60]), ("Gamma", [200, 1]), ("StudentT", [60, 0, 1])]


@pytest.mark.parametrize(("name", "point"), FAR_CASES)
def test_scores_out_to_twenty(name, point, interpreted, finite_differences):
    check_far_tails(name, point, finite_differences)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Gamma", "Weibull"])
def test_scores_out_to_twenty_when_compiled(name, finite_differences):
    check_far_tails(name, CASES[name].params, finite_differences)


@pytest.mark.parametrize(
    ("marginal", "x", "log_tail"),
    [
        (lambda a: pm.Gamma.dist(a, 1), 5000.0, np.log(5001) - 5000),
        (lambda a: pm.Weibull.dist(a, 1), 1e4, -1e8),
        (lambda a: pm.Beta.dist(1, 1000 * a), 0.5, 2000 * np.log(0.5)),
    ],
)
def test_a_tail_that_underflows_still_guides_the_sampler(marginal, x, log_tail, interpreted):
    a = pt.dscalar()
    logp = pm.logp(pair(marginal(a)), [x, 0.0])
    ratio = logp - pm.logp(marginal(a), np.float64(x))
    expected = stats.norm.logpdf(0, RHO * special.ndtri_exp(log_tail), SD)
    assert ratio.eval({a: 2}) == pytest.approx(expected, rel=1e-6)
    assert -np.inf < pt.grad(logp, a).eval({a: 2}) != 0
