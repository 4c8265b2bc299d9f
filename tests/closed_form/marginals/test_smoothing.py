import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

import pm_copula as pmc
from pm_copula.closed_form.marginals.smoothing import empirical, kde

SAMPLES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(sigma=2, size=n),
    "far clusters": lambda rng, n: rng.normal(size=n) + 1000 * (np.arange(n) % 2),
    "rounded": lambda rng, n: np.append(rng.poisson(30, size=n), 5).astype(float),
    "offset": lambda rng, n: 1e9 + rng.normal(size=n),
}
FITS = {
    "kde": kde,
    "gaussian": empirical,
    "exponential": lambda data: empirical(data, "exponential"),
    "mixed": lambda data: empirical(data, ("lognormal", "gaussian")),
}


@given(st.sampled_from(list(SAMPLES)), st.sampled_from(list(FITS)), st.integers(2, 3000))
def test_quantile_inverts_the_cdf(sample, fit, n):
    curve = FITS[fit](SAMPLES[sample](np.random.default_rng(n), n))
    z = np.linspace(-7, 7, 57)
    _, below, above = curve.evaluate(curve.quantile(stats.norm.cdf(z), stats.norm.sf(z)))
    back = np.where(z < 0, stats.norm.ppf(below), stats.norm.isf(above))
    np.testing.assert_allclose(back, z, atol=1e-3 if sample == "offset" else 1e-6)


@pytest.mark.parametrize("fit", FITS)
def test_density_is_the_derivative_of_the_cdf(fit):
    curve = FITS[fit](np.random.default_rng(0).gamma(2, size=200))
    x = np.linspace(-10, 30, 400_001)
    log_density, below, _ = curve.evaluate(x)
    area = integrate.cumulative_trapezoid(np.exp(log_density), x, initial=0)
    np.testing.assert_allclose(area, below - below[0], atol=1e-6)


@pytest.mark.parametrize("fit", [kde, empirical])
@pytest.mark.parametrize("sample", ["normal", "skewed", "far clusters", "offset"])
def test_stays_within_sampling_error_of_the_data(fit, sample):
    data = SAMPLES[sample](np.random.default_rng(1), 4000)
    distance = stats.kstest(data, lambda x: fit(data).evaluate(x)[1]).statistic
    assert distance < 0.87 / np.sqrt(len(data))


def test_a_fixed_bandwidth_gives_the_textbook_estimate():
    data = np.random.default_rng(2).normal(size=300)
    x = np.linspace(-3, 3, 50)
    kernels = stats.norm.pdf(x[:, None], data, 0.4).sum(axis=1)
    expected = (kernels + stats.t.pdf(x, 3, data.mean(), data.std(ddof=1))) / 301
    np.testing.assert_allclose(np.exp(kde(data, 0.4).evaluate(x)[0]), expected, rtol=1e-3)


def test_bounds_keep_the_density_at_the_edge():
    curve = kde(np.random.default_rng(3).uniform(size=20_000), bounds=(0, 1))
    log_density, below, _ = curve.evaluate([-0.01, 0, 1, 1.01])
    np.testing.assert_allclose(np.exp(log_density), [0, 1, 1, 0], atol=0.15)
    np.testing.assert_allclose(below, [0, 0, 1, 1], atol=1e-12)


def test_tails_follow_the_corrected_table_of_the_paper():
    data = np.random.default_rng(4).normal(size=20)
    n, mean, edge = len(data), data.mean(), data.max()
    x = edge + np.array([0.1, 1, 5])
    log_mu = np.log(edge - mean) - stats.norm.ppf(1 - 1 / n)
    expected = {
        "gaussian": stats.norm.sf(x, mean, (edge - mean) / stats.norm.ppf(1 - 1 / (2 * n))),
        "exponential": stats.laplace.sf(x, mean, (edge - mean) / np.log(n)),
        "lognormal": stats.lognorm.sf(x - mean, 1, scale=np.exp(log_mu)) / 2,
    }
    for tails, above in expected.items():
        np.testing.assert_allclose(empirical(data, tails).evaluate(x)[2], above, rtol=1e-9)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([1.0, 1.0], {}, "two different values"),
        ([1.0, np.inf], {}, "infinite"),
        ([[1.0, 2.0]], {}, "one-dimensional"),
        ([1.0, 2.0], {"bounds": (1.5, None)}, "outside"),
        ([1.0, 2.0], {"bandwidth": 0}, "positive"),
    ],
)
def test_bad_input_names_the_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        kde(data, **options)


ORDERS_OF_MAGNITUDE = {
    "p-values": lambda rng, n: 10 ** -rng.exponential(4, n),
    "negative": lambda rng, n: -(10 ** -rng.exponential(4, n)),
    "either sign": lambda rng, n: rng.choice([-1, 1], n) * 10 ** -rng.exponential(4, n),
    "log-uniform": lambda rng, n: 10 ** rng.uniform(-30, 0, n),
    "gamma": lambda rng, n: rng.gamma(0.05, size=n),
    "huge": lambda rng, n: 10 ** rng.exponential(4, n),
}


@pytest.mark.parametrize("fit", [kde, empirical])
@pytest.mark.parametrize("sample", ORDERS_OF_MAGNITUDE)
@pytest.mark.parametrize("n", [300, 20_000])
def test_values_that_span_many_orders_of_magnitude(fit, sample, n):
    data = ORDERS_OF_MAGNITUDE[sample](np.random.default_rng(0), n)
    distance = stats.kstest(data, lambda x: fit(data).evaluate(x)[1]).statistic
    assert distance < 0.87 / np.sqrt(n)


@pytest.mark.parametrize("sample", ORDERS_OF_MAGNITUDE)
def test_synthetic_values_span_them_too(sample):
    data = ORDERS_OF_MAGNITUDE[sample](np.random.default_rng(0), 2000)
    drawn = pmc.to_frame(pmc.YADA(components=1).fit(data[:, None]).sample(20_000, random_seed=0))
    assert stats.ks_2samp(data, drawn[0]).pvalue > 0.05
