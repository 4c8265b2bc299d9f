import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit

import pm_copula as pmc
from pm_copula.models.evaluation import fold_models
from pm_copula.models.evaluation.metrics import rank_graduation_accuracy

GRID = np.linspace(2000, 7000, 51)


@pytest.fixture(scope="module")
def birds(penguins):
    return penguins.dropna().iloc[::5]


def refitted(model, frame, label, fold, variances=None, covariates=None, **options):
    """Cross-validate the slow way."""
    parts = []
    for number in np.unique(fold):
        test = fold == number
        train_V, test_V = (None, None) if variances is None else (variances[~test], variances[test])
        model.fit(frame[~test], label, covariates=covariates, obs_cov=train_V)
        closed_form = model.predict(frame[test], obs_cov=test_V, draws=0, **options).closed_form
        values = closed_form["probability" if "probability" in closed_form else "density"]
        parts.append(values.to_pandas())
    return pd.concat(parts).loc[frame.index].fillna(0)


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["auto", "flat"])
@pytest.mark.parametrize("cv", ["loo", 4])
@pytest.mark.parametrize("basis", [None, "linear", "polynomial", "spline"])
def test_downdates_equal_refits(birds, prior, cv, basis):
    frame = birds.drop(columns="island").sample(frac=1, random_state=0).head(30)
    variances = np.random.default_rng(0).uniform(0.5, 2, len(frame))
    model, label, name = pmc.MBIClassifier(prior), "species", "probability"
    options = {}
    if basis:
        model, label, name = pmc.MBIRegressor(prior, basis), "body_mass_g", "density"
        options = {"grid": GRID, "prior": {2000: 1, 7000: 2} if prior == "flat" else None}
    idata = pmc.cross_validate(
        model, frame, label, cv=cv, covariates="sex", obs_cov=variances, **options
    )
    assert not hasattr(model, "state_")
    expected = refitted(
        model, frame, label, idata.constant_data["fold"].values, variances, "sex", **options
    )
    np.testing.assert_allclose(idata.closed_form[name], expected, atol=1e-9, rtol=1e-6)


@pytest.mark.parametrize(
    "model", [pmc.YADA(), pmc.CopulaClassifier(), pmc.MBIClassifier()], ids=repr
)
def test_a_test_rows_label_never_reaches_its_own_prediction(birds, model):
    fold, changed = np.arange(len(birds)) % 2, birds.copy()
    changed.loc[fold == 0, "species"] = birds["species"][fold == 0].to_numpy()[::-1]
    first, second = (
        pmc.cross_validate(model, f, "species", cv=fold).closed_form["probability"]
        for f in (birds, changed)
    )
    np.testing.assert_allclose(first[fold == 0], second[fold == 0], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("label", ["species", "body_mass_g"])
def test_grouped_leave_one_out_is_close_to_refitting(penguins, monkeypatch, label):
    model, frame = (
        pmc.MBIClassifier() if label == "species" else pmc.MBIRegressor(),
        penguins.dropna().iloc[::2],
    )
    exact = pmc.cross_validate(model, frame, label, cv="loo", draws=0, progressbar=False)
    monkeypatch.setattr(fold_models, "MAX_CHOSEN_PER_ROW", 0)
    grouped = pmc.cross_validate(model, frame, label, cv="loo", draws=0)
    if label == "species":
        np.testing.assert_allclose(
            grouped.closed_form["probability"], exact.closed_form["probability"], atol=0.05
        )
    else:
        assert (
            abs(grouped.closed_form["mean"] - exact.closed_form["mean"])
            < 0.2 * exact.closed_form["sd"]
        ).all()


@pytest.mark.parametrize(
    "model",
    [pmc.YADA(), pmc.CopulaClassifier(), pmc.MBIClassifier(), pmc.MBIClassifier("flat")],
    ids=repr,
)
def test_a_class_that_a_fold_lacks_gets_probability_zero(birds, model):
    frame = birds[["species", "bill_length_mm", "bill_depth_mm"]].iloc[::2].copy()
    frame.iloc[3, 0] = "Emperor"
    idata = pmc.cross_validate(
        model, frame, "species", cv="loo" if isinstance(model, pmc.MBIClassifier) else 2
    )
    probability = idata.closed_form["probability"]
    np.testing.assert_allclose(probability.sum("category"), 1)
    assert probability.sel(category="Emperor")[3] == 0
    assert np.isfinite(pmc.score(idata)["log_loss"])


def test_folds_and_priors_follow_the_rows_that_are_kept(penguins):
    frame = penguins.copy()
    frame.loc[[0, 5], "species"] = None
    fold = pd.Series(np.arange(len(frame)) % 3)
    prior = pd.DataFrame({"Adelie": fold != 1, "Chinstrap": 1, "Gentoo": 1}).astype(float)
    with pytest.warns(UserWarning, match="2 rows lack the label"):
        idata = pmc.cross_validate(
            pmc.MBIClassifier(), frame, "species", cv=fold[::-1], prior=prior
        )
    kept = frame["species"].notna()
    np.testing.assert_array_equal(idata.constant_data["fold"], fold[kept])
    np.testing.assert_array_equal(idata.closed_form["probability"][:, 0] == 0, fold[kept] == 1)


def test_splitters_test_each_row_once_at_most(birds):
    splitter = KFold(3, shuffle=True, random_state=0)
    fold = (
        pmc.cross_validate(pmc.MBIClassifier(), birds, "species", cv=splitter)
        .constant_data["fold"]
        .values
    )
    assert all((fold[test] == k).all() for k, (_, test) in enumerate(splitter.split(birds)))
    with pytest.raises(ValueError, match="each row once"):
        pmc.cross_validate(
            pmc.MBIClassifier(), birds, "species", cv=ShuffleSplit(5, random_state=0)
        )


def test_class_scores_equal_scikit_learns(penguins):
    frame = penguins.dropna()[["species", "body_mass_g"]]
    idata = pmc.MBIClassifier().fit(frame, "species").predict(frame, prior="uniform")
    y, p, predicted = (
        frame["species"],
        idata.closed_form["probability"].values,
        idata.closed_form["map"].values,
    )
    expected = {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
        "class_accuracy": metrics.recall_score(y, predicted, average=None),
        "confusion": metrics.confusion_matrix(y, predicted),
        "log_loss": metrics.log_loss(y, p),
        "rga": metrics.roc_auc_score(y, p, multi_class="ovr"),
    }
    for scores in (pmc.score(idata), pmc.score(idata, y[::-1]), pmc.score(idata, y.to_list())):
        for name, value in expected.items():
            np.testing.assert_allclose(scores[name], value, err_msg=name)


def test_target_scores_equal_scikit_learns(birds):
    idata = pmc.cross_validate(pmc.MBIRegressor(), birds, "body_mass_g", cv=3)
    y, median, scores = birds["body_mass_g"], idata.closed_form["median"].values, pmc.score(idata)
    assert scores["r2"] == pytest.approx(metrics.r2_score(y, median))
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(y, median))
    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(y, median))
    assert scores["correlation"] == pytest.approx(np.corrcoef(y, median)[0, 1])


def test_rga_is_the_papers_formula():
    truth, scores = np.random.default_rng(0).normal(size=(2, 50))
    i, ascending = np.arange(1, 51), np.sort(truth)
    expected = (i @ truth[np.argsort(scores)] - i @ ascending[::-1]) / (
        i @ ascending - i @ ascending[::-1]
    )
    assert rank_graduation_accuracy(truth, scores) == pytest.approx(expected)


def test_brain_age(shared):
    scans = pd.read_csv(shared / "data" / "fcon1000_freesurfer.csv")
    folds = KFold(5, shuffle=True, random_state=0)
    idata = pmc.cross_validate(
        pmc.MBIRegressor(), scans, "age", covariates=["site", "sex"], cv=folds, draws=0
    )
    assert pmc.score(idata)["mae"] <= 4.1


def test_a_table_sorted_by_its_target_is_not_tested_beyond_its_range(penguins):
    birds = penguins.dropna().sort_values("body_mass_g")
    shuffled, ordered = (
        pmc.score(pmc.cross_validate(pmc.CopulaRegressor(), table, "body_mass_g", cv=3, draws=0))
        for table in (birds.sample(frac=1, random_state=0), birds)
    )
    assert ordered["mae"] < 1.1 * shuffled["mae"]


def test_group_splitters_say_how_to_give_groups(birds):
    with pytest.raises(ValueError, match="Pass groups="):
        pmc.cross_validate(pmc.MBIClassifier(), birds, "species", cv=GroupKFold(3))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [pmc.YADA, pmc.CopulaClassifier, pmc.CopulaRegressor])
def test_shared_tuning_lets_a_row_see_its_neighbours_but_not_itself(kind):
    rng = np.random.default_rng(0)
    y = rng.normal(size=60) if kind is pmc.CopulaRegressor else np.arange(60) // 30
    X = rng.normal(y[:, None], size=(60, 2))
    X[rng.random(60) < 0.1, 1] = np.nan
    name = "mean" if kind is pmc.CopulaRegressor else "probability"

    def predictions(labels):
        idata = pmc.cross_validate(kind(), X, labels, cv="loo", draws=0, progressbar=False)
        return idata.closed_form[name].values

    before, after = predictions(y), predictions(np.where(np.arange(60) == 3, 1 - y, y))
    np.testing.assert_allclose(after[3], before[3], rtol=1e-9)
    assert not np.allclose(after[13], before[13])
    refitted = kind().fit(np.delete(X, 3, axis=0), np.delete(y, 3)).predict(X[[3]], draws=0)
    np.testing.assert_allclose(before[3], refitted.closed_form[name][0], atol=0.15)
