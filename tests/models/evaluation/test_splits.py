"""Groups, weights and splitters in cross-validation, against fits by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection

import pm_copula as pmc


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    person = rng.permutation(np.repeat(np.arange(24), rng.integers(2, 9, 24)))
    own = rng.normal(size=(24, 2))[person]
    table = pd.DataFrame(own + rng.normal(0, 0.5, own.shape), columns=["a", "b"])
    table["weight"] = rng.uniform(1, 5, len(table))
    return table.assign(person=[f"p{k}" for k in person], ill=person % 3 == 0, dose=own.sum(axis=1))


def setting(visits, label):
    kind = pmc.MBIClassifier if label == "ill" else pmc.MBIRegressor
    table = visits.drop(columns="dose" if label == "ill" else "ill")
    return kind(), table, "probability" if label == "ill" else "mean"


@pytest.mark.parametrize("label", ["ill", "dose"])
@pytest.mark.parametrize("cv", [4, "loo", "person", model_selection.GroupKFold(3)], ids=str)
def test_folds_keep_groups_whole_and_fit_with_them(visits, label, cv):
    model, table, name = setting(visits, label)
    design = {"groups": "person", "weights": "weight"}
    idata = pmc.cross_validate(model, table, label, cv=cv, draws=0, **design)
    fold = idata.constant_data["fold"].to_series()
    assert (fold.groupby(table["person"]).nunique() == 1).all()
    assert fold.nunique() == (24 if isinstance(cv, str) else getattr(cv, "n_splits", cv))
    test = (fold == 1).to_numpy()
    expected = model.fit(table[~test], label, **design).predict(table[test]).closed_form
    np.testing.assert_allclose(idata.closed_form[name][test], expected[name], atol=1e-6)


def test_a_number_of_folds_shares_out_the_classes_of_groups(visits):
    idata = pmc.cross_validate(*setting(visits, "ill")[:2], "ill", cv=4, groups="person")
    rows = pd.crosstab(idata.constant_data["fold"].values, visits["ill"].values)
    assert (abs(rows - rows.mean()) <= 8).all(axis=None) and (rows > 0).all(axis=None)


@pytest.mark.parametrize("label", ["ill", "dose"])
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(3, gap=5, max_train_size=50),
        model_selection.ShuffleSplit(1, random_state=0),
    ],
    ids=["time", "one split"],
)
def test_a_splitter_trains_only_on_its_training_rows(visits, label, splitter):
    model, table, name = setting(visits.set_axis(visits.index[::-1]), label)
    idata = pmc.cross_validate(model, table, label, cv=splitter, groups="person", draws=0)
    pairs = list(splitter.split(table))
    tested = np.sort(np.concatenate([test for _, test in pairs]))
    assert idata.closed_form["obs"].values.tolist() == table.index[tested].tolist()
    for train, test in pairs:
        model.fit(table.iloc[np.sort(train)], label, groups="person")
        expected = model.predict(table.iloc[test]).closed_form[name]
        found = idata.closed_form[name].sel(obs=expected["obs"])
        np.testing.assert_allclose(found, expected, atol=1e-6)
    assert pmc.score(idata).equals(pmc.score(idata, table[label]))


def test_folds_with_different_counts_share_one_result():
    rng = np.random.default_rng(0)
    y = np.append(rng.poisson(1, 149), 12)
    X = rng.normal(y[:, None], size=(150, 2))
    idata = pmc.cross_validate(pmc.MBIRegressor(), X, y, cv=3, interval=0.5)
    found, last = idata.closed_form, pmc.MBIRegressor().fit(X[:100], y[:100])
    np.testing.assert_allclose(found["mass"].sum("value"), 1)
    np.testing.assert_allclose(found["mass"] @ found["value"], found["mean"])
    expected = last.predict(X[100:], interval=0.5).closed_form
    np.testing.assert_array_equal(found["upper"][100:], expected["upper"])


@pytest.mark.parametrize(
    ("cv", "message"),
    [(model_selection.KFold(3), "rows of one group"), (30, "as many groups")],
)
def test_folds_that_cannot_keep_groups_whole(visits, cv, message):
    with pytest.raises(ValueError, match=message):
        pmc.cross_validate(*setting(visits, "ill")[:2], "ill", cv=cv, groups="person")
