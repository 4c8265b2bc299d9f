"""Tables on which a fit can seem surer than it is. The slow suite has many more."""

import numpy as np
import pandas as pd
import pytest

import pm_copula as pmc

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]


def one_factor(rng, y, features):
    return pd.DataFrame(rng.normal(rng.normal(y, 0.7)[:, None], 0.5, (len(y), features)))


def log_loss(model, X, y):
    return pmc.score(model.predict(X, draws=0), y)["log_loss"].item()


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("seen", ["by six rows", "three times by one class", "never by one class"])
def test_seldom_seen_columns_do_no_harm(kind, seen):
    rng = np.random.default_rng(0)
    y = np.arange(800) % 2
    X = one_factor(rng, y, 6)
    train, row = X[:300].copy(), np.arange(300)
    lacks = {"b": row >= 6, "t": (row >= 6) & (row % 2 == 1), "n": row % 2 == 1}[seen[0]]
    train.loc[lacks, [4, 5]] = np.nan
    model, without = (kind().fit(table, y[:300]) for table in (train, train.dropna(axis=1)))
    assert log_loss(model, X[300:], y[300:]) < log_loss(without, X[300:], y[300:]) + 0.02
    shares = abs(model.explain(X[300:])["contribution"]).mean("obs")
    assert shares[4:].max() < shares[:4].max()
    assert (model.confidence(X[300:], y[300:])["p_value"] <= 0.05).mean() < 0.1


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_column_that_one_class_lacks_still_tells_the_others_apart(kind):
    rng = np.random.default_rng(1)
    y = np.arange(300) % 3
    X = rng.normal(np.column_stack([4 * (y == 2), np.where(y == 2, np.nan, 4 * y)]))
    model = kind().fit(X[:150], y[:150])
    assert pmc.score(model.predict(X[150:], draws=0), y[150:])["accuracy"] > 0.9


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_copies_of_noise_teach_nothing(kind):
    X, y = np.random.default_rng(2).normal(size=(560, 20)), np.arange(560) % 2
    once, thrice = (kind().fit(np.tile(X[:60], (n, 1)), np.tile(y[:60], n)) for n in (1, 3))
    assert log_loss(thrice, X[60:], y[60:]) < min(0.8, log_loss(once, X[60:], y[60:]) + 0.03)


def test_different_people_who_agree_on_their_items_all_count():
    rng = np.random.default_rng(3)
    y = rng.integers(2, size=1500)
    X = 1 * (rng.normal(rng.normal(y)[:, None], 0.1, (1500, 12)) > np.linspace(-1, 2, 12))
    drawn = pmc.MBIClassifier().fit(X, y).sample_posterior(random_seed=0).posterior["coefficients"]
    pooled = np.sqrt((X[y == 0].var(axis=0) + X[y == 1].var(axis=0)) / 2)
    np.testing.assert_allclose(drawn.std(("chain", "draw"))[0], pooled / np.sqrt(750), rtol=0.15)


def test_wide_tables_stay_tempered_through_update_and_merge():
    y = np.arange(460) % 2
    X = one_factor(np.random.default_rng(4), y, 120)
    whole, first, second = (
        pmc.MBIClassifier().fit(X[rows], y[rows]) for rows in (slice(60), slice(40), slice(40, 60))
    )
    assert whole.temperature_ > 1
    assert log_loss(whole, X[60:], y[60:]) < 0.62
    for joint in (first.merge(second), first.update(X[40:60], y[40:60])):
        np.testing.assert_allclose(joint.log_density(X), whole.log_density(X))
        assert log_loss(joint, X[60:], y[60:]) < 0.62
        assert joint.state_.errors.verdicts.per_class(2).tolist() == [30, 30]
        assert (joint.confidence(X[60:], y[60:])["p_value"] <= 0.05).mean() < 0.1


def test_a_new_class_gets_error_rates():
    y = np.repeat([0, 1, 2], 30)
    X = one_factor(np.random.default_rng(5), y, 3)
    joint = pmc.MBIClassifier().fit(X[:60], y[:60]).update(X[60:], y[60:])
    assert joint.state_.errors.verdicts.per_class(3).tolist() == [30, 30, 30]


@pytest.mark.parametrize("kind", [pmc.MBIClassifier, pmc.MBIRegressor, pmc.CopulaRegressor])
def test_p_values_of_skewed_rows_are_uniform_where_the_f_tail_is_not(kind):
    rng = np.random.default_rng(6)
    X = rng.lognormal(size=(5000, 4))
    y = np.arange(5000) % 2 if kind is pmc.MBIClassifier else rng.normal(size=5000)
    found = kind().fit(X[:2000], y[:2000]).confidence(X[2000:], y[2000:])
    assert 0.035 < (found["p_value"] <= 0.05).mean() < 0.065
    assert (found["p_value"] <= 0.001).mean() < 0.004
    assert "Copula" in kind.__name__ or (found["f_tail"] <= 0.001).mean() > 0.01


def test_the_papers_prior_is_neither_tempered_nor_ranked():
    y = np.arange(30) % 2
    X = one_factor(np.random.default_rng(7), y, 20)
    model = pmc.MBIClassifier("flat").fit(X, y)
    density = np.exp(model.log_density(X))
    np.testing.assert_allclose(model.predict_proba(X), density / density.sum("category"))
    found = model.confidence(X)
    np.testing.assert_array_equal(found["p_value"], found["f_tail"])
