"""The accuracy with discrete columns, as the docs state it."""

import re
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")


def exact_log_box(lower, upper, loadings):
    """Under a one-factor correlation, the box is an integral over the factor alone."""
    factor, step = np.linspace(-12, 12, 4001, retstep=True)
    mean, sd = loadings * factor[:, None, None], np.sqrt(1 - loadings**2)
    a, b = (lower - mean) / sd, (upper - mean) / sd
    mass = np.where(a > 0, special.ndtr(-a) - special.ndtr(-b), special.ndtr(b) - special.ndtr(a))
    return np.log(step * stats.norm.pdf(factor) @ mass.prod(-1))


def problem(k, strength, counts, rows=200):
    """Return rows of binary and count columns, with correlations of either sign near strength."""
    rng = np.random.default_rng(k)
    loadings = np.sqrt(strength) * rng.uniform(0.95, 1.03, k) * rng.choice([-1, 1], k)
    corr = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    p, mu = rng.uniform(0.1, 0.9, k - counts), rng.uniform(0.5, 8, counts)
    references = [*map(stats.bernoulli, p), *map(stats.poisson, mu)]
    u = special.ndtr(rng.multivariate_normal(np.zeros(k), corr, rows, method="cholesky"))
    x = np.column_stack([each.ppf(u[:, j]) for j, each in enumerate(references)])
    lower, upper = (
        special.ndtri([each.cdf(x[:, j] - back) for j, each in enumerate(references)]).T
        for back in (1, 0)
    )
    marginals = [*map(pm.Bernoulli.dist, p), *map(pm.Poisson.dist, mu)]
    return marginals, corr, x, exact_log_box(lower, upper, loadings)


def errors(k, strength, counts):
    marginals, corr, x, expected = problem(k, strength, counts)
    return abs(pm.logp(pmc.GaussianCopula.dist(marginals, corr), x).eval() - expected)


def documented():
    text = (Path(__file__).parents[3] / "docs" / "families.md").read_text()
    rows = re.findall(r"^\| (\d+) \| [a-z ]+ \|(.*)\|$", text, flags=re.MULTILINE)
    return [
        (int(k), *setting, *map(float, cell.split("/")))
        for k, cells in rows
        for setting, cell in zip(
            [(0.9, -(-int(k) // 3)), (0.5, 0), (0.9, 0)], cells.split("|"), strict=True
        )
    ]


@pytest.mark.slow
@pytest.mark.parametrize(("k", "strength", "counts", "mean", "largest"), documented())
def test_documented_accuracy(k, strength, counts, mean, largest):
    found = errors(k, strength, counts)
    assert found.mean() < mean
    assert found.max() < largest


@pytest.mark.parametrize(("strength", "largest"), [(0.5, 1e-4), (0.9, 1e-3)])
@pytest.mark.parametrize("by_row", [False, True])
def test_mostly_inner_levels_are_more_accurate_than_binary_ones(strength, largest, by_row):
    rng, k = np.random.default_rng(0), 10
    loadings = np.sqrt(strength) * rng.choice([-1, 1], k)
    corr = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
    p = rng.dirichlet(np.full(5, 4), k)
    edges = special.ndtri(np.pad(p.cumsum(axis=1), ((0, 0), (1, 0))).round(14))
    z = rng.multivariate_normal(np.zeros(k), corr, 100, method="cholesky")
    x = (z[..., None] > edges[:, 1:]).sum(axis=-1)
    x = x[np.isin(x, [0, 4]).mean(axis=1) <= 0.5]
    expected = exact_log_box(edges[range(k), x], edges[range(k), x + 1], loadings)
    items = pm.Categorical.dist(np.tile(p, (len(x), 1, 1)) if by_row else p)
    found = pm.logp(pmc.GaussianCopula.dist(items, corr), x).eval()
    np.testing.assert_allclose(found, expected, atol=largest)


@pytest.mark.parametrize("k", [3, 5])
def test_gradient(k, finite_differences):
    marginals, corr, x, _ = problem(k, 0.5, 1, rows=4)
    x[0, 1] = np.nan
    params = pt.dvector()
    marginals[-1] = pm.Poisson.dist(params[0])
    copula = pmc.GaussianCopula.dist(marginals, params[1] * corr + (1 - params[1]) * np.eye(k))
    logp = pm.logp(copula, x).sum()
    evaluate = pytensor.function([params], [logp, pt.grad(logp, params)])
    expected = finite_differences(lambda p: evaluate(p)[0], [3, 0.8])
    np.testing.assert_allclose(evaluate([3, 0.8])[1], expected, rtol=1e-6)


@pytest.mark.parametrize("k", [2, 3, 6])
def test_rows_that_the_model_finds_very_unlikely(k):
    loadings = np.full(k, np.sqrt(0.5))
    x = (
        np.resize([[0, 25], [30, 30], [2, 40]], (2 * k, 3, 2))
        .transpose(1, 0, 2)
        .reshape(3, -1)[:, :k]
    )
    lower, upper = (-special.ndtri(stats.poisson(4).sf(x - back)) for back in (1, 0))
    copula = pmc.GaussianCopula.dist(pm.Poisson.dist(4), 0.5 + 0.5 * np.eye(k))
    found = pm.logp(copula, x).eval()
    np.testing.assert_allclose(found, exact_log_box(lower, upper, loadings), atol=0.01)


def test_thin_intervals_act_as_densities():
    mu, corr = 1e6, 0.5 + 0.5 * np.eye(5)
    x = mu + np.array([-900, 300, 1500, 0, -2000])
    z = special.ndtri(stats.poisson(mu).cdf(x) - stats.poisson(mu).pmf(x) / 2)
    ratio = stats.multivariate_normal(cov=corr).logpdf(z) - stats.norm.logpdf(z).sum()
    found = pm.logp(pmc.GaussianCopula.dist(pm.Poisson.dist(mu), corr), x).eval()
    assert found == pytest.approx(ratio + stats.poisson(mu).logpmf(x).sum(), abs=1e-3)
