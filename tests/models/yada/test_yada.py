"""YADA against SciPy, quadrature and simulations with a known truth."""

import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import integrate, stats
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

import pm_copula as pmc

CORRELATION = np.array([[1, 0.7, -0.4], [0.7, 1, -0.2], [-0.4, -0.2, 1]])


def latent(n, seed=0, correlation=CORRELATION):
    return np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(correlation)), correlation, n
    )


def mixed_table(n, seed=0):
    z = latent(n, seed)
    return pd.DataFrame(
        {
            "size": np.exp(z[:, 0]),
            "spend": np.where(z[:, 1] > 0.3, 1 + z[:, 1] ** 2, 0),
            "grade": np.digitize(z[:, 2], [-0.5, 0.8]),
        }
    )


@pytest.fixture(scope="module")
def iris():
    return load_iris(as_frame=True).frame


@pytest.fixture(scope="module")
def birds(penguins):
    return pmc.YADA().fit(penguins, "species")


@pytest.fixture(scope="module")
def mixed():
    return pmc.YADA().fit(mixed_table(2000))


def test_kinds_are_inferred_shown_and_overridden(mixed, birds):
    assert mixed.kinds_ == {"size": "continuous", "spend": "mixed", "grade": "discrete"}
    assert "categorical: island, sex" in repr(birds)
    model = pmc.YADA(
        kinds={"grade": "categorical", "spend": "continuous"}, bounds={"size": (0, None)}
    )
    model.fit(mixed_table(200))
    assert model.kinds_ == {"size": "continuous", "spend": "continuous", "grade": "categorical"}
    assert "bounded: size (0.0, inf)" in repr(model)


@pytest.mark.parametrize(
    "options", [{}, {"marginals": "empirical", "tails": ("exponential", "lognormal")}], ids=str
)
@pytest.mark.usefixtures("interpreted")
def test_density_is_equation_7_and_equals_the_distribution(options):
    train, test = np.exp(latent(300)), np.exp(1.5 * latent(20, seed=1))
    test[0, 1] = np.nan
    model = pmc.YADA(**options).fit(train)
    scores, found = model.to_scores(test).values[1:], model.log_density(test)
    jacobian = (model.marginal_log_density(test).values[1:] - stats.norm.logpdf(scores)).sum(axis=1)
    np.testing.assert_allclose(
        found[1:],
        jacobian + stats.multivariate_normal(cov=model.correlation_).logpdf(scores),
        atol=1e-9,
    )
    np.testing.assert_allclose(pm.logp(model.dist(), test).eval(), found, atol=1e-8, rtol=0)
    np.testing.assert_allclose(model.from_scores(model.to_scores(test)), test, rtol=1e-8)
    assert found.attrs["method"] == "exact"


@pytest.mark.usefixtures("interpreted")
def test_density_with_levels_and_masses_equals_the_distribution(birds, penguins, mixed):
    for model, rows, label in (
        (birds, penguins.head(4), "Adelie"),
        (mixed, mixed_table(12, seed=1), None),
    ):
        logp = pm.logp(model.dist(label), model.encode(rows).values).eval()
        np.testing.assert_allclose(model.log_density(rows, label=label), logp, atol=0.02)


def test_a_mixed_density_sums_and_integrates_to_one(mixed):
    def total(spend, grade):
        rows = pd.DataFrame({"size": 1.3, "spend": spend, "grade": grade})
        return np.exp(mixed.conditional_log_density(rows, given=["size"]).values)

    x = np.concatenate([np.linspace(-50, -1e-9, 500), np.geomspace(1e-9, 200, 20_000)])
    mass = sum(
        total([0.0], grade)[0] + integrate.trapezoid(total(x, grade), x) for grade in range(3)
    )
    assert mass == pytest.approx(1, abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("columns", "rho", "method", "summary", "error"),
    [
        (2, 0.95, "expectation propagation", np.max, 0.02),
        (20, 0.3, "expectation propagation", np.max, 0.02),
        (20, 0.7, "expectation propagation", np.max, 0.02),
        (40, 0.3, "sequential conditioning", np.mean, 0.1),
    ],
)
def test_many_discrete_columns_against_scipy(columns, rho, method, summary, error):
    rng = np.random.default_rng(0)
    table = (
        latent(3000, correlation=rho + (1 - rho) * np.eye(columns)) > rng.uniform(-1, 1, columns)
    ) * 1
    model, rows = pmc.YADA().fit(table), table[:6]
    threshold = stats.norm.ppf(np.exp(model.marginal_log_density(0 * rows[:1]).values[0]))
    normal = stats.multivariate_normal(cov=model.correlation_, maxpts=20_000, abseps=0, seed=rng)
    exact = [
        np.log(
            normal.cdf(
                np.where(row, np.inf, threshold), lower_limit=np.where(row, threshold, -np.inf)
            )
        )
        for row in rows
    ]
    found = model.log_density(rows)
    assert found.attrs["method"] == method
    assert summary(abs(found.values - exact)) < error


@pytest.mark.parametrize(
    "observe",
    [
        lambda z: z > 0.5,
        lambda z: np.digitize(z, [-0.8, 0, 1]),
        lambda z: np.where(z > 0.8, np.exp(z), 0),
    ],
    ids=["binary", "ordinal", "zeros"],
)
def test_latent_correlation_is_unbiased_with_missing_cells(observe):
    z = latent(20_000)
    table = np.column_stack([observe(z[:, :2]), z[:, 2]]).astype(float)
    table[np.random.default_rng(1).random(table.shape) < 0.2] = np.nan
    np.testing.assert_allclose(pmc.YADA().fit(table).correlation_, CORRELATION, atol=0.025)


def test_independent_columns_are_shrunk():
    noise = np.random.default_rng(0).normal(size=(40, 15))
    apart = ~np.eye(15, dtype=bool)
    assert (
        abs(pmc.YADA().fit(noise).correlation_.values[apart]).mean()
        < abs(np.corrcoef(noise.T)[apart]).mean() / 3
    )


def test_unordered_levels_keep_effects_that_no_order_could():
    rng = np.random.default_rng(0)
    level = rng.choice(list("abcd"), 6000, p=[0.2, 0.3, 0.1, 0.4])
    table = pd.DataFrame(
        {"level": level, **{name: rng.normal(size=6000) + 0.8 * (level == name) for name in "abc"}}
    )
    model = pmc.YADA().fit(table)
    drawn = pmc.to_frame(model.sample(40_000, random_seed=1))
    np.testing.assert_allclose(
        drawn.groupby("level").mean(), table.groupby("level").mean(), atol=0.1
    )
    np.testing.assert_allclose(
        *(t["level"].value_counts(normalize=True) for t in (drawn, table)), atol=0.01
    )
    only_level = pd.DataFrame({"level": list("abcd"), "a": np.nan, "b": np.nan, "c": np.nan})
    assert np.exp(model.log_density(only_level)).sum() == pytest.approx(1, abs=1e-9)


def test_temperature_one_is_plain_bayes(penguins):
    for temperature in (1, 2.5):
        model = pmc.YADA(temperature=temperature).fit(penguins, "species")
        expected = softmax(
            model.log_density(penguins).values / temperature + np.log([152, 68, 124]), axis=1
        )
        np.testing.assert_allclose(model.predict_proba(penguins), expected, atol=1e-12)


def test_the_mahalanobis_rule_takes_the_nearest_class(iris):
    model = pmc.YADA(temperature=1, method="mahalanobis").fit(iris, "target")
    distance = np.column_stack([model.confidence(iris, k)["mahalanobis"] for k in range(3)])
    np.testing.assert_allclose(
        model.predict_proba(iris), softmax(-(distance**2) / 2, axis=1), atol=1e-12
    )
    scores = model.to_scores(iris, 1).values
    squared = np.einsum("ij,ij->i", scores, np.linalg.solve(model.correlation_[1], scores.T).T)
    # Point masses aside, this is equation 18.
    np.testing.assert_allclose(distance[:, 1] ** 2, squared, rtol=1e-9)
    np.testing.assert_allclose(
        model.confidence(iris, 1)["chi2"], stats.chi2.sf(squared, 4), atol=1e-12
    )


def test_the_ensemble_counts_the_votes_of_feature_subsets():
    X, y = np.exp(latent(90)) + np.arange(90)[:, None] % 3, np.arange(90) % 3
    model = pmc.YADA(
        temperature=1, method="ensemble", ensemble_size=9, subset_size=2, random_seed=0
    ).fit(X, y)
    votes = sum(
        np.eye(3)[model.log_density(np.where(kept, X, np.nan)).values.argmax(axis=1)]
        for kept in model.state_.subsets
    )
    np.testing.assert_allclose(model.predict_proba(X), (votes + 0.5) / 10.5)


def test_p_values_are_calibrated_and_see_gaps_and_wrong_labels():
    def table(n, seed):
        frame = mixed_table(n, seed).assign(
            y=np.arange(n) % 2, side=latent(n, seed + 9)[:, 0] + 30 * (np.arange(n) % 4 > 1)
        )
        frame["size"] *= 1 + 200 * frame["y"]
        return frame.mask(
            (np.random.default_rng(seed).random(frame.shape) < 0.1) & (frame.columns == "spend")
        )

    model, test = pmc.YADA().fit(table(2000, 0), "y"), table(4000, 1)
    p_value = model.confidence(test, "y")["p_value"]
    np.testing.assert_allclose(
        [(p_value <= level).mean() for level in (0.05, 0.5)], [0.05, 0.5], rtol=0.25
    )
    assert model.confidence(test.assign(side=15.0), "y")["p_value"].median() < 0.05
    assert model.confidence(test, 1 - test["y"])["p_value"].median() < 0.05


def test_conditional_draws_on_discrete_columns_match_rejection(mixed):
    free = pmc.to_frame(mixed.sample(100_000, random_seed=0))
    accepted = free.query("grade == 2 and spend == 0")["size"]
    drawn = pmc.to_frame(mixed.sample(5000, given={"grade": 2, "spend": 0}, random_seed=1))
    assert stats.ks_2samp(drawn["size"], accepted).pvalue > 0.001


def test_given_values_also_inform_the_class(birds):
    drawn = pmc.to_frame(
        birds.sample(500, given={"flipper_length_mm": 225.0, "sex": "male"}, random_seed=0)
    )
    assert (drawn["species"] == "Gentoo").mean() > 0.97
    assert set(drawn.loc[drawn["species"] == "Gentoo", "island"]) == {"Biscoe"}


def test_high_probability_draws_fill_the_central_region():
    model = pmc.YADA().fit(latent(500))
    drawn = pmc.to_frame(model.sample(3000, mass=0.2, random_seed=0))
    assert stats.kstest(model.confidence(drawn)["chi2"], stats.uniform(0.8, 0.2).cdf).pvalue > 0.001


def test_classes_can_be_rebalanced(birds):
    assert (
        pmc.to_frame(birds.sample(300, label="uniform"))["species"].value_counts().tolist()
        == [100] * 3
    )
    counts = pmc.to_frame(birds.sample(112, label={"Chinstrap": 84, "Gentoo": 28}))[
        "species"
    ].value_counts()
    assert counts.to_dict() == {"Chinstrap": 84, "Gentoo": 28}


@pytest.mark.parametrize("marginals", ["kde", "empirical"])
def test_bounds_bound_draws_and_density(marginals):
    table = pd.DataFrame(
        {"share": np.random.default_rng(0).beta(0.8, 1, 500) - 0.5, "other": latent(500)[:, 0]}
    )
    model = pmc.YADA(marginals, bounds={"share": (-0.5, 0.5)}).fit(table)
    assert pmc.to_frame(model.sample(20_000, random_seed=0))["share"].between(-0.5, 0.5).all()
    outside = table.head(2).assign(share=[0.6, -0.7])
    assert np.isneginf(model.log_density(outside)).all()
    assert (model.confidence(outside)["p_value"] < 0.01).all()
    assert (model.log_density(outside.assign(share=[0.5, -0.5])) > -6).all()


def test_imputations_follow_the_conditional_normal():
    table = pd.DataFrame(latent(20_000), columns=list("abc"))
    rows = pd.DataFrame({"a": np.ones(200), "b": np.nan, "c": -1.0})
    drawn = pmc.to_frame(pmc.YADA().fit(table).impute(rows, draws=20, random_seed=0))
    weights = np.linalg.solve(CORRELATION[::2, ::2], CORRELATION[1, ::2])
    assert (drawn[["a", "c"]] == [1, -1]).all(axis=None)
    np.testing.assert_allclose(
        drawn["b"].agg(["mean", "std"]),
        [weights @ [1, -1], np.sqrt(1 - weights @ CORRELATION[1, ::2])],
        atol=0.05,
    )


def test_imputed_tables_keep_what_was_known(birds, penguins):
    table = penguins.assign(species=penguins["species"].mask(penguins.index % 5 == 0))
    completed = pmc.to_frame(birds.impute(table, draws=2, random_seed=0))
    assert not completed.isna().any(axis=None)
    pd.testing.assert_frame_equal(
        completed.loc[1].where(table.notna().to_numpy()),
        table,
        check_names=False,
        check_index_type=False,
    )
    assert (completed.loc[0, "species"] == penguins["species"]).mean() > 0.98


def test_entropy_divergence_and_separation_of_known_normals():
    z = latent(40_000, correlation=np.eye(2))
    X, y = z + np.outer(np.arange(40_000) % 2, [1, 0]), np.arange(40_000) % 2
    model, options = pmc.YADA(temperature=1).fit(X, y), {"draws": 20_000, "random_seed": 0}
    np.testing.assert_allclose(model.entropy(**options), 2 * stats.norm.entropy(), atol=0.03)
    divergence = model.divergence(**options)
    np.testing.assert_allclose(divergence["total"], 0.5 * (1 - np.eye(2)), atol=0.04)
    np.testing.assert_allclose(divergence["dependence"], 0, atol=1e-3)
    bits = stats.norm.expect(lambda x: 1 - np.logaddexp(0, x - 0.5) / np.log(2))
    np.testing.assert_allclose(model.separation(**options), bits * (1 - np.eye(2)), atol=0.01)
    rescaled = pmc.YADA(temperature=1).fit(X * 1e-6, y)
    np.testing.assert_allclose(
        rescaled.separation(**options), model.separation(**options), atol=1e-6
    )


def test_dependence_divergence_is_equation_15(birds):
    first, second = birds.correlation_.values[:2]
    expected = (
        np.trace(np.linalg.solve(second, first))
        - np.log(np.linalg.det(first) / np.linalg.det(second))
        - len(first)
    ) / 2
    assert birds.divergence(draws=2)["dependence"][0, 1] == pytest.approx(expected)


def test_implied_correlation_is_that_of_the_draws():
    model = pmc.YADA(bounds={"size": (0, 1)}).fit(
        mixed_table(3000).assign(size=lambda t: np.tanh(t["size"] / 4))
    )
    np.testing.assert_allclose(
        model.implied_correlation(),
        pmc.to_frame(model.sample(100_000, random_seed=0)).corr(),
        atol=0.015,
    )


@pytest.mark.slow
def test_posterior_of_the_correlation_has_the_sampling_spread():
    def table(seed):
        z = latent(400, seed)
        return np.column_stack([z[:, 0], z[:, 1], z[:, 2] > 0])

    estimates = np.array([pmc.YADA().fit(table(seed)).correlation_ for seed in range(30)])
    draws = (
        pmc.YADA().fit(table(0)).sample_posterior(draws=400, random_seed=0).posterior["correlation"]
    )
    for i, j in itertools.combinations(range(3), 2):
        assert 0.6 < draws[..., i, j].std() / estimates[:, i, j].std() < 1.5


def test_it_is_close_to_bayes_where_qda_is_not():
    def table(seed):
        y = np.arange(2000) % 2
        z = np.where(y[:, None], latent(2000, seed) + 0.7, latent(2000, seed + 1, np.eye(3)))
        odds = stats.multivariate_normal(np.full(3, 0.7), CORRELATION).logpdf(
            z
        ) - stats.norm.logpdf(z).sum(axis=1)
        return np.exp(1.5 * z), y, np.logaddexp(0, (1 - 2 * y) * odds).mean()

    (X, y, _), (X_new, y_new, best) = table(0), table(2)
    for model in (pmc.YADA(), pmc.CopulaClassifier()):
        assert pmc.score(model.fit(X, y).predict(X_new, draws=0), y_new)["log_loss"] < best + 0.04


@pytest.mark.parametrize("kind", [pmc.YADA, pmc.CopulaClassifier])
@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
def test_a_small_table_gives_no_overconfident_model(kind, load):
    table, losses = load(as_frame=True).frame, []
    for seed in range(4):
        train = table.groupby("target").sample(frac=25 / len(table), random_state=seed)
        idata = kind().fit(train, "target").predict(table.drop(index=train.index), draws=0)
        losses.append(pmc.score(idata)["log_loss"])
    assert max(losses) < stats.entropy(table["target"].value_counts())
