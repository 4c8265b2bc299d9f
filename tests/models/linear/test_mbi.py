"""MBI against SciPy, quadrature and simulations with a known truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, signal, stats
from scipy.linalg import toeplitz
from scipy.special import multigammaln

import pm_copula as pmc


def linear_rows(rng, n, features=4, noise=1.0):
    target = rng.normal(size=n)
    mixing = np.linalg.cholesky(toeplitz(0.5 ** np.arange(features)))
    return target[:, None] * np.linspace(-1, 1.5, features) + noise * rng.normal(
        size=(n, features)
    ) @ mixing.T, target


def predictive(model, x):
    M, Lambda, Omega, nu = vars(model.posterior_).values()
    df = nu - len(Omega) + 1
    return x @ M, (1 + x @ np.linalg.solve(Lambda, x)) * Omega / df, df


def test_the_default_prior_maximises_the_evidence():
    rng = np.random.default_rng(0)
    y = np.arange(25) % 2
    Y = linear_rows(rng, 25, features=40)[0] + 0.6 * y[:, None]
    residual = Y - np.array([Y[y == k].mean(axis=0) for k in (0, 1)])[y]
    S, df, v = residual.T @ residual, 23, 40

    def loss(log_w):
        w = np.exp(log_w)
        Omega, nu = w * np.diag(S.diagonal() / df), v + 1 + w
        return -(
            nu / 2 * np.linalg.slogdet(Omega)[1]
            - (nu + df) / 2 * np.linalg.slogdet(Omega + S)[1]
            + multigammaln((nu + df) / 2, v)
            - multigammaln(nu / 2, v)
        )

    w = np.exp(
        optimize.minimize_scalar(loss, bounds=(-3, 6), method="bounded", options={"xatol": 1e-8}).x
    )
    gap, Omega, nu = (
        np.diff([Y[y == k].mean(axis=0) for k in (0, 1)], axis=0),
        S + w * np.diag(S.diagonal() / df),
        v + 2 + w + df,
    )
    between = 13 * 12 / 25 * gap.T @ gap

    def effect_loss(share):
        return nu / 2 * np.linalg.slogdet(Omega + share * between)[1] - v / 2 * np.log(share)

    share = optimize.minimize_scalar(
        effect_loss, bounds=(1e-6, 1), method="bounded", options={"xatol": 1e-9}
    ).x
    assert 0.5 < share < 40 / 42
    share = 2 * share - 1
    posterior = pmc.MBIClassifier().fit(Y, y).posterior_
    assert posterior.nu == pytest.approx(nu, rel=1e-5)
    # A minimum is found only to the root of the rounding error, which differs between processors.
    np.testing.assert_allclose(posterior.Omega, Omega + share * between, atol=1e-6 * Omega.max())
    np.testing.assert_allclose(np.diff(posterior.M, axis=0), (1 - share) * gap, rtol=1e-4)


def test_noise_with_more_features_than_rows_gives_little_confidence():
    rng = np.random.default_rng(0)
    X, y, target = rng.normal(size=(530, 200)), np.arange(530) % 2, rng.normal(size=530)
    assert (
        pmc.score(pmc.MBIClassifier().fit(X[:30], y[:30]).predict(X[30:]), y[30:])["log_loss"] < 0.8
    )
    assert (
        pmc.score(pmc.MBIRegressor().fit(X[:30], target[:30]).predict(X[30:]), target[30:])[
            "coverage"
        ]
        > 0.8
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda f: f.assign(c=1.0), r"\['c'\] are constant"),
        (lambda f: f.assign(c=f["a"] + f["b"]), "collinear"),
        (lambda f: f.head(3), "degrees of freedom"),
    ],
)
def test_the_flat_prior_says_why_it_is_singular(change, cause):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"]).assign(
        y=[0, 1] * 10
    )
    with pytest.raises(ValueError, match=f"{cause}.*parameter_prior='auto'"):
        pmc.MBIClassifier("flat").fit(change(frame), "y")


def test_missing_features_are_marginalised_exactly():
    rng = np.random.default_rng(1)
    Y = linear_rows(rng, 60, features=6)[0]
    model = pmc.MBIClassifier().fit(Y, np.arange(60) % 3)
    new = np.where(rng.random((20, 6)) < 0.4, np.nan, rng.normal(size=(20, 6)))
    found = model.log_density(new).values
    for k in range(3):
        mean, scale, df = predictive(model, np.eye(3)[k])
        for row, value in zip(new, found[:, k], strict=True):
            o = ~np.isnan(row)
            expected = (
                stats.multivariate_t(mean[o], scale[np.ix_(o, o)], df).logpdf(row[o])
                if o.any()
                else 0
            )
            assert value == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("rho", [None, 0.5])
def test_incomplete_rows_give_the_maximum_likelihood_fit(rho):
    rng = np.random.default_rng(2)
    n = 30
    Y, target = linear_rows(rng, n, features=2)
    Y[(Y[:, 0] > 0.3) & (rng.random(n) < 0.7), 1] = np.nan
    X, V, seen = (
        np.column_stack([target, np.ones(n)]),
        toeplitz((rho or 0) ** np.arange(n)),
        ~np.isnan(Y.ravel()),
    )

    def unpack(theta):
        root = np.array([[theta[4], 0], [theta[5], theta[6]]])
        return theta[:4].reshape(2, 2), root @ root.T

    def loss(theta):
        B, Sigma = unpack(theta)
        return -stats.multivariate_normal(
            (X @ B).ravel()[seen], np.kron(V, Sigma)[np.ix_(seen, seen)]
        ).logpdf(Y.ravel()[seen])

    B, Sigma = unpack(optimize.minimize(loss, [0, 0, 0, 0, 1, 0, 1], tol=1e-9).x)
    posterior = pmc.MBIRegressor("flat").fit(Y, target, obs_cov=rho and pmc.AR1(rho)).posterior_
    np.testing.assert_allclose(posterior.M, B, atol=1e-4)
    np.testing.assert_allclose(posterior.Omega / n, Sigma, atol=1e-4)


def test_ar1_keeps_its_gaps_when_rows_are_left_out():
    Y, target = linear_rows(np.random.default_rng(3), 40)
    target[[5, 6, 20]] = np.nan
    with pytest.warns(UserWarning, match="3 rows lack the label"):
        quick, dense = (
            pmc.MBIRegressor().fit(Y, target, obs_cov=V).posterior_
            for V in (pmc.AR1(-0.6), toeplitz((-0.6) ** np.arange(40)))
        )
    np.testing.assert_allclose(quick.Omega, dense.Omega, rtol=1e-9)


def test_ar1_takes_more_rows_than_a_matrix_could():
    rng, n = np.random.default_rng(4), 300_000
    target = rng.normal(size=n)
    noise = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(n, 1)), axis=0)
    posterior = (
        pmc.MBIRegressor().fit(2 * target[:, None] + noise, target, obs_cov=pmc.AR1(0.8)).posterior_
    )
    np.testing.assert_allclose(
        [posterior.M[0, 0], posterior.Omega[0, 0] / posterior.nu], [2, 1], atol=0.01
    )


@pytest.mark.parametrize(("noise", "truth"), [(1, 0.3), (1e-4, 0.3), (1e-3, 40.0), (1, -25.0)])
def test_summaries_and_grid_resolve_sharp_and_distant_posteriors(noise, truth):
    model = pmc.MBIRegressor().fit(*linear_rows(np.random.default_rng(5), 200, noise=noise))
    row, prior = truth * np.linspace(-1, 1.5, 4)[None], stats.norm(0, 50)
    found = model.predict(np.vstack([row, 0 * row]), prior=prior, draws=4000, random_seed=1)
    closed_form = found.closed_form.isel(obs=0)
    t = truth + closed_form["sd"].item() * np.linspace(-15, 15, 3001)
    density = np.exp(model.log_density(row.repeat(len(t), axis=0), target=t).values) * prior.pdf(t)
    density /= integrate.trapezoid(density, t)
    mean = integrate.trapezoid(t * density, t)
    sd = np.sqrt(integrate.trapezoid((t - mean) ** 2 * density, t))
    cdf = integrate.cumulative_trapezoid(density, t, initial=0)
    expected = dict(
        zip(["median", "lower", "upper"], np.interp([0.5, 0.05, 0.95], cdf, t), strict=True)
    )
    for name, value in {"mean": mean, "sd": sd, "map": t[density.argmax()], **expected}.items():
        assert closed_form[name].item() == pytest.approx(value, abs=0.01 * sd), name
    np.testing.assert_allclose(
        np.interp(t, closed_form["grid"], closed_form["density"]),
        density,
        atol=0.01 * density.max(),
    )
    assert (
        stats.kstest(
            found.posterior["target"][..., 0].values.ravel(), lambda x: np.interp(x, t, cdf)
        ).pvalue
        > 0.001
    )


@pytest.mark.parametrize("options", [{"basis": "polynomial", "degree": 2}, {"basis": "spline"}])
@pytest.mark.parametrize("noise", [0.1, 0.02])
def test_a_curved_basis_gives_two_modes(options, noise):
    rng = np.random.default_rng(6)
    target = rng.uniform(-2, 2, 400)
    model = pmc.MBIRegressor(**options).fit(
        target[:, None] ** 2 + noise * rng.normal(size=(400, 2)), target
    )
    closed_form = model.predict([[1.0, 1.0]], prior="uniform").closed_form
    grid, density = closed_form["grid"].values, closed_form["density"].values[0]
    peaks = signal.find_peaks(density, prominence=0.2 * density.max())[0]
    np.testing.assert_allclose(grid[peaks], [-1, 1], atol=0.05)
    assert integrate.trapezoid(density * (grid < 0), grid) == pytest.approx(0.5, abs=0.05)


def test_intervals_hold_their_share_of_simulated_targets():
    rng, covered = np.random.default_rng(7), []
    for _ in range(10):
        model = pmc.MBIRegressor().fit(*linear_rows(rng, 300, features=5))
        Y, target = linear_rows(rng, 500, features=5)
        covered.append(pmc.score(model.predict(Y, draws=0), target)["coverage"])
    assert 0.88 <= np.mean(covered) <= 0.92


def test_intervals_are_calibrated_under_the_true_prior_even_for_few_rows():
    rng, covered = np.random.default_rng(7), []
    prior = pmc.ConjugatePrior(np.zeros((2, 5)), np.eye(2), np.eye(5), 8)
    for _ in range(150):
        Sigma, target = stats.invwishart(8, prior.Omega).rvs(random_state=rng), rng.normal(size=70)
        noise = rng.multivariate_normal(np.zeros(5), Sigma, 72)
        Y = np.column_stack([target, np.ones(70)]) @ noise[:2] + noise[2:]
        idata = (
            pmc.MBIRegressor(prior)
            .fit(Y[:10], target[:10])
            .predict(Y[10:], prior=stats.norm(), draws=0)
        )
        covered.append(pmc.score(idata, target[10:])["coverage"])
    assert 0.88 <= np.mean(covered) <= 0.92


def test_parameter_draws_pass_simulation_based_calibration():
    rng, ranks = np.random.default_rng(8), []
    prior = pmc.ConjugatePrior(
        np.ones((2, 2)), np.array([[1, 0.3], [0.3, 0.5]]), np.array([[2, 0.5], [0.5, 1]]), 4.5
    )
    target = rng.normal(size=6)
    X = np.column_stack([target, np.ones(6)])
    for _ in range(400):
        Sigma = stats.invwishart(prior.nu, prior.Omega).rvs(random_state=rng)
        B = stats.matrix_normal(prior.M, np.linalg.inv(prior.Lambda), Sigma).rvs(random_state=rng)
        Y = X @ B + rng.multivariate_normal([0, 0], Sigma, 6)
        draws = (
            pmc.MBIRegressor(prior)
            .fit(Y, target)
            .sample_posterior(draws=19, random_seed=rng)
            .posterior
        )
        ranks.append(
            [
                (draws[name].values < truth).sum(axis=(0, 1)).ravel()
                for name, truth in (("coefficients", B), ("covariance", Sigma))
            ]
        )
    for rank in np.reshape(ranks, (400, -1)).T:
        assert stats.chisquare(np.bincount(rank // 2, minlength=10)).pvalue > 0.001


def test_draws_are_named_by_regressor_and_feature(penguins):
    model = pmc.MBIRegressor().fit(
        penguins.dropna().drop(columns="island"), "body_mass_g", covariates=["species", "year"]
    )
    draws = model.sample_posterior(draws=10).posterior["coefficients"]
    assert draws["regressor"].values.tolist() == [
        "body_mass_g",
        "intercept",
        "species[Chinstrap]",
        "species[Gentoo]",
        "year",
    ]
    assert draws["feature"].values.tolist() == [
        "bill_length_mm",
        "bill_depth_mm",
        "flipper_length_mm",
        "sex[male]",
    ]


def test_the_f_tail_is_scipys_and_is_uniform():
    rng = np.random.default_rng(9)
    model = pmc.MBIClassifier().fit(linear_rows(rng, 12)[0], np.arange(12) % 2)
    mean, scale, df = predictive(model, np.array([0, 1]))
    rows = stats.multivariate_t(mean, scale, df).rvs(2000, random_state=rng)
    squared = np.einsum("ij,ij->i", rows - mean, np.linalg.solve(scale, (rows - mean).T).T)
    found = model.confidence(rows, label=1)
    np.testing.assert_allclose(found["f_tail"], stats.f.sf(squared / 4, 4, df), rtol=1e-8)
    np.testing.assert_allclose(found["mahalanobis"] ** 2, squared, rtol=1e-8)
    drawn = pmc.to_frame(model.sample(2000, label=1, random_seed=1))
    assert stats.kstest(model.confidence(drawn, label=1)["f_tail"], "uniform").pvalue > 0.001
    central = pmc.to_frame(model.sample(2000, label=1, mass=0.3, random_seed=1))
    assert (
        stats.kstest(
            model.confidence(central, label=1)["f_tail"], stats.uniform(0.7, 0.3).cdf
        ).pvalue
        > 0.001
    )


def test_conditional_draws_follow_the_conditional_t():
    model = pmc.MBIClassifier().fit(
        linear_rows(np.random.default_rng(10), 10, features=2)[0], np.arange(10) % 2
    )
    mean, S, df = predictive(model, np.array([1, 0]))
    q = (3 - mean[1]) ** 2 / S[1, 1]
    spread = np.sqrt((df + q) / (df + 1) * (S[0, 0] - S[0, 1] ** 2 / S[1, 1]))
    expected = stats.t(df + 1, mean[0] + S[0, 1] / S[1, 1] * (3 - mean[1]), spread)
    drawn = pmc.to_frame(model.sample(4000, label=0, given={1: 3.0}, random_seed=2))
    assert stats.kstest(drawn[0], expected.cdf).pvalue > 0.001


def test_a_missing_categorical_covariate_is_averaged_over(penguins):
    birds = penguins.dropna()
    model = pmc.MBIClassifier().fit(birds, "species", covariates="sex")
    share = birds["sex"].value_counts(normalize=True)
    expected = sum(
        p * np.exp(model.log_density(birds.head().assign(sex=sex))) for sex, p in share.items()
    )
    np.testing.assert_allclose(
        np.exp(model.log_density(birds.head().assign(sex=None))), expected, rtol=1e-9
    )


def test_the_evidence_finds_the_true_covariate():
    rng = np.random.default_rng(11)
    Y, target = linear_rows(rng, 200)
    true, idle = rng.normal(size=(2, 200, 1))
    options = {"none": None, "true": true, "both": np.hstack([true, idle])}
    models = {
        name: pmc.MBIRegressor().fit(Y + 0.5 * true, target, covariates=Z)
        for name, Z in options.items()
    }
    compared = pmc.model_probabilities(models)
    assert compared["probability"].sel(model="true") > 0.95
    odds = (
        pmc.model_probabilities(models, prior={"none": 1, "true": 1, "both": 7})["probability"]
        / compared["probability"]
    )
    assert odds.sel(model="both") / odds.sel(model="true") == pytest.approx(7)
    with pytest.raises(ValueError, match="same rows and features"):
        pmc.model_probabilities(
            {"a": models["none"], "b": pmc.MBIRegressor().fit(Y[:, :2], target)}
        )
    with pytest.raises(ValueError, match="flat prior has no evidence"):
        pmc.MBIRegressor("flat").fit(Y, target).log_evidence()


@pytest.mark.parametrize("prior", ["auto", "flat"])
@pytest.mark.parametrize(
    "options", [None, {}, {"basis": "polynomial"}, {"basis": "spline", "knots": [3000, 4000, 5500]}]
)
def test_update_and_merge_equal_one_fit(penguins, prior, options):
    birds = penguins.dropna().sort_values(["island", "bill_length_mm"], ascending=False)
    label, model = (
        ("species", pmc.MBIClassifier(prior))
        if options is None
        else ("body_mass_g", pmc.MBIRegressor(prior, **options))
    )
    covariates = ["sex", "island"] if options is None or prior == "flat" else ["sex"]
    birds = birds if prior == "auto" or options is None else birds.drop(columns="species")
    # The first part lacks an island and a species.
    first, second = birds.iloc[:120], birds.iloc[120:]

    def fit(rows):
        return type(model)(**model.get_params()).fit(rows, label, covariates=covariates)

    whole, start = fit(birds), fit(first)
    one_by_one = start.update(second.iloc[:-1]).update(second.iloc[-1:])
    for joint in (start.update(second), one_by_one, start.merge(fit(second[second.columns[::-1]]))):
        for name, expected in vars(whole.posterior_).items():
            np.testing.assert_allclose(
                getattr(joint.posterior_, name), expected, rtol=1e-7, atol=1e-7
            )
    assert start.state_.density.estimate.moments.count == 120


def test_merging_unlike_models_is_refused():
    Y, target = linear_rows(np.random.default_rng(12), 80)
    first, second = (pmc.MBIRegressor(basis="spline").fit(Y[i::2], target[i::2]) for i in (0, 1))
    with pytest.raises(ValueError, match="same knots="):
        first.merge(second)
    with pytest.raises(ValueError, match="Only one of the models has"):
        pmc.MBIRegressor().fit(Y, pd.Series(target, name="age")).merge(
            pmc.MBIRegressor().fit(Y, target)
        )
    with pytest.raises(ValueError, match="same options"):
        first.merge(pmc.MBIRegressor().fit(Y, target))


@pytest.mark.parametrize("options", [{"degree": 5}, {"knots": 8}, {"basis": "spline", "degree": 2}])
def test_options_of_another_basis_are_refused(penguins, options):
    with pytest.raises(ValueError, match="needs basis="):
        pmc.MBIRegressor(**options).fit(penguins.dropna(), "body_mass_g")


@pytest.mark.parametrize(("rows", "draws"), [(100, 400), (12_500, 200), (30_000, 100)])
def test_many_rows_are_replicated_fewer_times_by_default(rows, draws):
    X, y = np.random.default_rng(0).normal(size=(rows, 4)), np.arange(rows) % 2
    idata = pmc.MBIClassifier("flat").fit(X, y).sample_posterior(X, y, progressbar=False)
    assert idata.log_likelihood["features"].shape == (2, draws // 2, rows)


@pytest.mark.parametrize("lacking", [0, 1])
def test_each_draws_log_likelihood_is_the_normal_of_the_known_cells(lacking):
    rng, y = np.random.default_rng(0), np.arange(40) % 2
    X = rng.normal(size=(40, 4)) + rng.normal(size=(40, 1)) + y[:, None]
    model = pmc.MBIClassifier().fit(X, y)
    X[:, :3][rng.random((40, 3)) < 0.4] = np.nan
    X[:, :lacking] = np.nan
    idata = model.sample_posterior(X, y, draws=1, random_seed=0)
    B, covariance = (idata.posterior[name].values[0, 0] for name in ("coefficients", "covariance"))
    expected = [
        stats.multivariate_normal(B[k, known], covariance[np.ix_(known, known)]).logpdf(row[known])
        for row, k, known in zip(X, y, ~np.isnan(X), strict=True)
    ]
    np.testing.assert_allclose(idata.log_likelihood["features"][0, 0], expected)
