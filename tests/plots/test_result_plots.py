import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix

import pm_copula as pmc

SPECIES = ["Adelie", "Chinstrap", "Gentoo"]


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_probabilities_of_chosen_rows(classified):
    ax = pmc.plot_probabilities(classified, rows=[300, 0, 200]).axes[0]
    expected = classified.closed_form["probability"].sel(obs=[300, 0, 200])
    np.testing.assert_allclose(ax.images[0].get_array(), expected.T)
    assert texts(ax.get_xticklabels()) == ["300", "0", "200"]
    assert texts(ax.get_yticklabels()) == SPECIES
    assert [box.get_xy() for box in ax.patches] == [(-0.5, 0.5), (0.5, -0.5), (1.5, 1.5)]


def test_many_rows_are_averaged_under_the_outline_of_their_class(classifier, birds):
    many = pd.concat([birds] * 5)
    ax = pmc.plot_probabilities(classifier.predict(many, draws=0)).axes[0]
    counts = many["species"].value_counts().sort_index()
    image = ax.images[0].get_array()
    assert image.shape == (3, 500)
    assert [box.get_width() for box in ax.patches] == counts.tolist()
    np.testing.assert_allclose(image.mean(axis=1), counts / len(many), atol=0.005)


def test_rows_without_a_known_class_are_shown_without_outline(classifier, birds):
    rows = birds[:3].assign(species=["Emperor", None, "Gentoo"])
    ax = pmc.plot_probabilities(classifier.predict(rows, draws=0)).axes[0]
    assert [box.get_xy() for box in ax.patches] == [(1.5, 1.5)]
    unlabelled = classifier.predict(rows.drop(columns="species"), draws=0)
    assert not pmc.plot_probabilities(unlabelled).axes[0].patches
    ax = pmc.plot_probabilities(unlabelled, [None, "Adelie", None]).axes[0]
    assert [box.get_xy() for box in ax.patches] == [(0.5, -0.5)]


@pytest.mark.parametrize("normalize", [False, True])
def test_confusion(classified, birds, normalize):
    ax = pmc.plot_confusion(classified, normalize=normalize).axes[0]
    predicted = classified.closed_form["map"]
    expected = confusion_matrix(
        birds["species"], predicted, normalize="true" if normalize else None
    )
    np.testing.assert_allclose(ax.images[0].get_array(), expected)
    np.testing.assert_allclose(np.array(texts(ax.texts), float), expected.ravel(), atol=0.005)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("predicted class", "true class")


@pytest.mark.parametrize("label", [None, "Chinstrap"])
def test_calibration_of_classes(classified, birds, label):
    table = classified.closed_form["probability"]
    chosen = classified.closed_form["map"] if label is None else label
    hit = birds["species"].to_numpy() == np.asarray(chosen)
    share, stated = calibration_curve(hit, table.sel(category=chosen), n_bins=5, strategy="uniform")
    ax = pmc.plot_calibration(classified, label=label, bins=5).axes[0]
    np.testing.assert_allclose(ax.lines[0].get_data(), [stated, share])


def test_coverage_of_targets(regressed, birds):
    ax = pmc.plot_calibration(regressed).axes[0]
    stated, share = ax.lines[0].get_xydata()[-1]
    assert (stated, share) == pytest.approx(
        (0.9, pmc.score(regressed)["coverage"].item()), abs=0.004
    )
    wilson = stats.binomtest(round(share * len(birds)), len(birds)).proportion_ci(method="wilson")
    np.testing.assert_allclose(ax.collections[0].get_segments()[-1][:, 1], wilson, atol=1e-4)


def test_target_density_with_prior_and_truth(regressor, birds):
    prior = stats.t(3, 4000, 800)
    idata = regressor.predict(birds[:5], prior=prior, draws=0)
    ax = pmc.plot_target_density(idata, rows=2).axes[0]
    (_, density), (truth, _), (grid, drawn_prior) = (line.get_data() for line in ax.lines)
    row = idata.closed_form.sel(obs=2)
    np.testing.assert_allclose(density, [0, *row["density"].sel(grid=grid), 0])
    np.testing.assert_allclose(drawn_prior, prior.pdf(grid), rtol=0.01)
    assert truth[0] == birds.loc[2, "body_mass_g"]
    assert row["density"].sel(grid=slice(*ax.get_xlim())).integrate("grid") > 0.99
    assert np.ptp(ax.get_xlim()) < 7 * row["sd"]
    assert texts(ax.get_legend().texts) == ["row 2", "true target", "prior"]


def test_each_row_gets_its_own_prior_and_a_far_truth_stays_in_view(regressor, birds):
    idata = regressor.predict(birds[:2], prior=stats.norm([3500, 3900], 100), draws=0)
    ax = pmc.plot_target_density(idata, [np.nan, 9000]).axes[0]
    peaks = [grid[height.argmax()] for grid, height in (n.get_data() for n in ax.lines[-2:])]
    assert peaks == pytest.approx([3500, 3900], abs=20)
    assert ax.get_xlim()[1] > 9000


@pytest.mark.parametrize("order", [1, -1])
def test_shared_axes_hold_every_posterior(regressor, birds, order):
    priors = [stats.norm(3000, 300), stats.norm(6000, 20)][::order]
    results = [regressor.predict(birds[:1], prior=prior, draws=0) for prior in priors]
    _, axes = plt.subplots(2, sharex=True, sharey=True)
    for ax, idata in zip(axes, results, strict=True):
        pmc.plot_target_density(idata, ax=ax)
    (low, high), (bottom, top) = axes[0].get_xlim(), axes[0].get_ylim()
    for closed_form in (idata.closed_form for idata in results):
        assert low < closed_form["lower"] < closed_form["upper"] < high
        assert bottom == 0 < closed_form["density"].max() < top


def test_a_sharp_posterior_does_not_flatten_the_others(regressor, birds):
    idata = regressor.predict(birds[:2], prior=stats.norm(3700, [2, 500]), draws=0)
    ax = pmc.plot_target_density(idata).axes[0]
    assert [line.get_ydata().max() for line in ax.lines[:4:2]] == [1, 1]
    assert ax.get_ylabel() == "density, relative to its peak"


def test_coverage_is_not_read_off_a_coarse_grid(regressor, birds):
    with pytest.raises(ValueError, match="grid is too coarse"):
        pmc.plot_calibration(regressor.predict(birds, grid=5, draws=0))
    pmc.plot_calibration(regressor.predict(birds, grid=np.arange(2000, 7000, 500), draws=0))


def test_counts_of_rows_have_whole_ticks(classifier, birds):
    _, bar = pmc.plot_confusion(classifier.predict(birds[:1], draws=0)).axes
    assert bar.get_yticks().tolist() == [0, 1]


def test_explanation_bars_add_up_to_the_log_odds(yada, regressor, birds):
    for model in (yada, regressor):
        explanation = model.explain(birds[:3])
        ax, one = pmc.plot_explanation(explanation, 2, top=2).axes[0], explanation.sel(obs=2)
        bars = dict(zip(texts(ax.get_yticklabels()), ax.containers[0].datavalues, strict=True))
        leading = one["contribution"].to_series().sort_values(key=abs, ascending=False)
        rest = f"{len(leading) - 2} other features"
        assert list(bars) == [*leading.index[:2], rest, "dependence", "prior"]
        assert bars[leading.index[0]] == leading.iloc[0]
        assert texts(ax.texts) == [f"{value:z.2f}" for value in bars.values()]
        assert sum(bars.values()) == pytest.approx(one["log_odds"].item())
        assert pmc.plot_explanation(one).axes[0].get_title() == ax.get_title()


def test_explanation_image_is_centred_on_zero(regressor, birds):
    explanation = regressor.explain(birds[:1])
    [image] = pmc.plot_explanation(explanation, shape=(2, 3)).axes[0].images
    np.testing.assert_array_equal(image.get_array().ravel(), explanation["contribution"][0])
    assert image.get_array().shape == (2, 3)
    assert image.norm(0) == 0.5


def test_confidence(classifier, birds):
    sets = {"own": classifier.confidence(birds), "wrong": classifier.confidence(birds, "Gentoo")}
    ax = pmc.plot_confidence(sets).axes[0]
    for line, confidence in zip(ax.lines, sets.values(), strict=False):
        assert line.get_xydata()[50] == pytest.approx(
            [0.05, (confidence["p_value"].values <= 0.05).mean()]
        )
    assert texts(ax.get_legend().texts)[:2] == ["own", "wrong"]


def test_single_panels_draw_where_they_are_told(classifier, classified, regressed, birds):
    fig = plt.figure()
    for plot, given in [
        (pmc.plot_probabilities, classified),
        (pmc.plot_confusion, classified),
        (pmc.plot_calibration, regressed),
        (pmc.plot_target_density, regressed),
        (pmc.plot_explanation, classifier.explain(birds[:1])),
        (pmc.plot_confidence, classifier.confidence(birds)),
        (pmc.plot_separation, classifier),
        (pmc.plot_decision_regions, classifier),
    ]:
        ax = fig.subfigures().add_subplot()
        assert plot(given, ax=ax) is fig
        assert ax.has_data() and ax.get_xlabel() and ax.get_ylabel()
    assert len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("name", "given", "options", "message"),
    [
        ("probabilities", "regressed", {}, "needs a classifier's result"),
        ("probabilities", "classified", {"rows": [0, 999]}, r"\[999\] names none"),
        ("probabilities", "classifier", {}, "lacks the group"),
        ("confusion", "regressed", {}, "needs a classifier's result"),
        ("confusion", "classified", {"ax": []}, "one Matplotlib Axes"),
        ("target_density", "classified", {}, "needs a regressor's result"),
        ("target_density", "regressed", {"rows": range(20, 40)}, "fewer rows"),
        ("target_density", "regressed", {"mass": 95}, "mass is a probability"),
        ("calibration", "classified", {"label": "Emperor"}, "label must be one of"),
        ("calibration", "regressed", {"label": 1}, "regressor's result"),
        ("calibration", "classified", {"bins": 0}, "bins must be"),
        ("explanation", "classified", {}, "model.explain"),
        ("confidence", "classified", {}, "model.confidence"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(request, name, given, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(pmc, f"plot_{name}")(request.getfixturevalue(given), **options)
    assert not plt.get_fignums()


def test_explanations_that_cannot_be_drawn(classifier, birds):
    with pytest.raises(ValueError, match="holds the 7 features"):
        pmc.plot_explanation(classifier.explain(birds[:1]), shape=(2, 3))
    certain = classifier.explain(birds[:1], prior={"Adelie": 1, "Chinstrap": 0, "Gentoo": 0})
    with pytest.raises(ValueError, match="ruled out"):
        pmc.plot_explanation(certain)


def predicted(target, rows=3):
    X = np.random.default_rng(0).normal(target[:, None], target.std(), (len(target), 2))
    return pmc.MBIRegressor().fit(X, target).predict(X[:rows], draws=0)


@pytest.mark.parametrize("observe", [np.positive, np.ceil])
def test_coverage_of_targets_that_are_mostly_zero(observe):
    target = observe(2 * np.random.default_rng(1).normal(-0.8, size=2000).clip(min=0))
    ax = pmc.plot_calibration(predicted(target, 2000), target).axes[0]
    np.testing.assert_allclose(*ax.lines[0].get_data(), atol=0.03)


def test_a_rare_class_is_spread_over_logarithmic_axes():
    rng = np.random.default_rng(0)
    y = rng.random(8000) < 0.01
    X = rng.normal(y[:, None], size=(8000, 2))
    ax = pmc.plot_calibration(pmc.MBIClassifier().fit(X, y).predict(X, draws=0), y).axes[0]
    assert ax.get_xlabel() == "probability of True"
    assert (ax.lines[0].get_xdata() < 0.1).sum() >= 6
    across = (ax.transData + ax.transAxes.inverted()).transform(ax.lines[0].get_xydata())[:, 0]
    assert np.diff(across).min() > 0.04


def test_a_ratings_probabilities_are_bars():
    target = np.random.default_rng(1).integers(1, 6, 300)
    idata = predicted(target)
    [ax] = pmc.plot_target_density(idata, target[:3], mass=1).axes
    heights = [bars.datavalues for bars in ax.containers]
    np.testing.assert_allclose(heights, idata.closed_form["mass"])
    assert ax.get_ylabel() == "probability"


def test_a_point_mass_stands_beside_the_density():
    idata = predicted(np.random.default_rng(1).normal(size=300).clip(min=0))
    curves, bars = pmc.plot_target_density(idata, rows=1).axes
    row = idata.closed_form.sel(obs=1)
    assert bars.containers[0].datavalues == row["mass"].values
    x, height = curves.lines[0].get_data()
    assert np.trapezoid(height, x) == pytest.approx(1 - row["mass"].item())
