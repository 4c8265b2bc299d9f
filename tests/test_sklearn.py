import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import pm_copula as pmc
from pm_copula.sklearn import Classifier, OutlierDetector, Regressor

DEFAULTS = [Classifier(), Regressor(), OutlierDetector()]


def unmet_checks(_):
    reason = "These are sampling weights, so a weight of 2 is not a second row."
    return {"check_sample_weight_equivalence_on_dense_data": reason}


@pytest.fixture(scope="module")
def birds(penguins):
    """Text, missing cells and a shuffled index."""
    return penguins.dropna(subset="body_mass_g").sample(frac=1, random_state=0)


@parametrize_with_checks(
    [Classifier(pmc.MBIClassifier()), Regressor(pmc.MBIRegressor())],
    expected_failed_checks=unmet_checks,
)
def test_estimator_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or else the array API check skips itself
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([*DEFAULTS, Classifier(pmc.YADA())], expected_failed_checks=unmet_checks)
def test_estimator_checks_around_mixtures(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    check(estimator)


@pytest.mark.parametrize("estimator", DEFAULTS, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("kind", [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier])
def test_classifier_answers_as_its_model(kind, birds):
    X, y, model = birds.drop(columns="species"), birds["species"], kind()
    prior = {"Gentoo": 0.1, "Adelie": 0.2, "Chinstrap": 0.7}
    adapter = Classifier(model, prior=prior).fit(X, y)
    assert not hasattr(model, "state_")
    expected = model.fit(birds, "species").predict_proba(X, prior=prior)
    np.testing.assert_allclose(adapter.predict_proba(X), expected)
    assert adapter.predict(X).tolist() == expected.idxmax("category").values.tolist()


@pytest.mark.parametrize("point", ["mean", "median", "map"])
def test_regressor_answers_as_its_model(point, birds):
    birds, prior = birds.dropna(), stats.norm(4000, 500)
    X, y = birds.drop(columns="body_mass_g"), birds["body_mass_g"]
    adapter = Regressor(pmc.MBIRegressor(), prior=prior, covariates=["sex"], point=point).fit(X, y)
    model = pmc.MBIRegressor().fit(birds, "body_mass_g", covariates=["sex"])
    expected = model.predict(X[:9], prior=prior).closed_form
    np.testing.assert_allclose(adapter.predict(X[:9], True), [expected[point], expected["sd"]])


def test_covariates_by_name_and_by_position_agree():
    X, y = load_iris(return_X_y=True, as_frame=True)
    named = Classifier(pmc.MBIClassifier(), covariates=X.columns[1]).fit(X, y)
    placed = Classifier(pmc.MBIClassifier(), covariates=[1]).fit(X.to_numpy(), y)
    np.testing.assert_allclose(named.predict_proba(X), placed.predict_proba(X.to_numpy()))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_allclose(named.predict_proba(X.to_numpy()), named.predict_proba(X))


def test_labels_pair_by_position(birds):
    X, y = birds.drop(columns="species"), birds["species"].reset_index(drop=True)
    assert Classifier(pmc.MBIClassifier()).fit(X, y).score(X, y) > 0.97


def test_other_tables_keep_their_text(birds):
    import polars

    X, y = birds.drop(columns="species"), birds["species"]
    adapter = Classifier(pmc.MBIClassifier())
    expected = adapter.fit(X, y).predict_proba(X)
    for table in (polars.from_pandas(X), X.to_numpy(), X.to_numpy().tolist()):
        np.testing.assert_allclose(adapter.fit(table, y).predict_proba(table), expected)


@pytest.mark.slow
def test_search_reaches_the_default_model_and_the_prior_in_a_pipeline(birds):
    X, y = birds.drop(columns="species"), birds["species"]
    scale = make_column_transformer((StandardScaler(), ["body_mass_g"]), remainder="passthrough")
    pipeline = make_pipeline(scale.set_output(transform="pandas"), Classifier())
    lopsided = {"Adelie": 1e-9, "Chinstrap": 1, "Gentoo": 1e-9}
    grid = {"classifier__model__temperature": [100, 1], "classifier__prior": [lopsided, "uniform"]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=StratifiedKFold(2)).fit(X, y)
    assert list(search.best_params_.values()) == [1, "uniform"]
    assert search.best_estimator_[-1].model_.temperature_ == 1
    assert pipeline[-1].model is None
    assert (pickle.loads(pickle.dumps(search)).predict(X) == y).mean() > 0.97


def test_search_over_a_regressors_options():
    target = np.random.default_rng(0).uniform(0, 3, 100)
    X = np.exp(target)[:, None] + np.random.default_rng(1).normal(0, 0.2, (100, 2))
    grid = {"model__basis": ["linear", "spline"], "prior": [stats.norm(9, 0.05), None]}
    search = GridSearchCV(Regressor(pmc.MBIRegressor()), grid, cv=2).fit(X, target)
    assert search.best_params_ == {"model__basis": "spline", "prior": None}


def test_detector_flags_alpha_of_ordinary_rows_and_all_that_break_the_dependence():
    rng = np.random.default_rng(0)
    train, test = rng.multivariate_normal([0, 0], [[1, 0.95], [0.95, 1]], (2, 1000))
    detector = OutlierDetector(alpha=0.1).fit(train)
    test[::3, 0] = np.nan
    assert np.mean(detector.predict(test) == -1) == pytest.approx(0.1, abs=0.035)
    assert detector.predict([[1, -1], [-1, 1], [1, 1]]).tolist() == [-1, -1, 1]


def test_detector_passes_labels_to_a_model_that_needs_them():
    X, y = load_iris(return_X_y=True)
    detector = OutlierDetector(pmc.MBIClassifier())
    p_value = pmc.MBIClassifier().fit(X, y).confidence(X)["p_value"]
    np.testing.assert_array_equal(detector.fit_predict(X, y) == -1, p_value < 0.05)
    with pytest.raises(ValueError, match="requires y"):
        detector.fit(X)


def test_a_class_of_empty_rows_is_not_among_the_classes():
    X, y = load_iris(return_X_y=True)
    X[y == 0] = np.nan
    adapter = Classifier(pmc.MBIClassifier()).fit(X, y)
    assert adapter.classes_.tolist() == [1, 2]
    assert adapter.score(X[50:], y[50:]) > 0.9


@pytest.mark.parametrize(
    ("adapter", "error", "message"),
    [
        (Classifier(pmc.MBIRegressor()), TypeError, "wraps one of CopulaClassifier"),
        (Regressor(pmc.YADA()), TypeError, "wraps one of CopulaRegressor"),
        (Regressor(point="mode"), ValueError, "point must be one of"),
        (OutlierDetector(alpha=5), ValueError, "alpha must be"),
        (Classifier(covariates=["site"]), ValueError, r"lacks the columns \['site'\]"),
    ],
)
def test_bad_options_are_named(adapter, error, message):
    with pytest.raises(error, match=message):
        clone(adapter).fit(*load_iris(return_X_y=True, as_frame=True))


def test_blank_labels_are_refused():
    with pytest.raises(ValueError, match="blank labels"):
        Classifier().fit(pd.DataFrame({"x": range(6)}), ["a", "b", ""] * 2)


def test_a_bare_model_points_to_the_adapters():
    with pytest.raises(TypeError, match=r"pm_copula\.sklearn"):
        is_classifier(pmc.YADA())


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("levels", [["a", "A", "a "], [2.5, 0.5, 1.5]])
def test_a_categorical_keeps_its_classes(levels, ordered):
    X, codes = load_iris(return_X_y=True)
    y = pd.Series(pd.Categorical.from_codes(codes, levels, ordered), index=range(150, 0, -1))
    adapter = Classifier(pmc.MBIClassifier()).fit(pd.DataFrame(X), y)
    assert adapter.classes_.tolist() == sorted(levels)
    assert (adapter.predict(X) == np.asarray(y)).mean() > 0.95


@pytest.mark.parametrize(
    ("adapter", "label"),
    [
        (Classifier(pmc.MBIClassifier()), "species"),
        (Regressor(pmc.MBIRegressor()), "body_mass_g"),
        (OutlierDetector(pmc.MBIClassifier()), "species"),
    ],
)
def test_weights_and_groups_reach_the_model_by_position(birds, adapter, label):
    X, y = birds.drop(columns=label), birds[label]
    rng = np.random.default_rng(0)
    weights, groups = rng.exponential(size=len(X)), rng.integers(0, 30, len(X))
    found = clone(adapter).fit(X, y, sample_weight=pd.Series(weights), groups=pd.Series(groups))
    expected = clone(adapter.model).fit(X, y, weights=weights, groups=groups)
    np.testing.assert_allclose(found.model_.log_density(X), expected.log_density(X))
    assert not np.allclose(clone(adapter).fit(X, y).model_.log_density(X), expected.log_density(X))


def test_the_scale_of_weights_means_nothing_and_zero_drops_a_row():
    X, y = load_iris(return_X_y=True)
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    used, adapter = weights > 0, Classifier(pmc.MBIClassifier())
    expected = adapter.fit(X[used], y[used], sample_weight=weights[used] / 10).predict_proba(X)
    np.testing.assert_allclose(adapter.fit(X, y, sample_weight=weights).predict_proba(X), expected)


def test_regressor_predicts_the_values_of_a_rating():
    X, y = load_iris(return_X_y=True)
    predicted = Regressor(pmc.MBIRegressor(), point="median").fit(X, y + 1).predict(X)
    assert set(predicted) == {1, 2, 3} and (predicted == y + 1).mean() > 0.9
    with pytest.raises(ValueError, match="one target at a time"):
        Regressor().fit(X, X[:, :2])
