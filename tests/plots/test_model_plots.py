import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import num2date
from scipy import integrate, stats

import pm_copula as pmc

BILL = ["bill_length_mm", "bill_depth_mm"]


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_regions_are_named_after_the_class_predicted_there(classifier, birds):
    options = {"prior": {"Adelie": 1, "Chinstrap": 0, "Gentoo": 1}, "given": {"sex": "male"}}
    ax = pmc.plot_decision_regions(classifier, birds, resolution=30, **options).axes[0]
    assert [ax.get_xlabel(), ax.get_ylabel()] == BILL
    spots = pd.DataFrame([text.get_position() for text in ax.texts], columns=BILL)
    rows = spots.assign(sex="male").reindex(columns=birds.columns)
    predicted = classifier.predict(rows, prior=options["prior"], draws=0).closed_form["map"]
    assert texts(ax.texts) == predicted.values.tolist() == ["Adelie", "Gentoo"]
    gentoo = birds.loc[birds["species"] == "Gentoo", BILL]
    np.testing.assert_allclose(ax.collections[-1].get_offsets(), gentoo, atol=0.031)


def test_a_regressors_plane_shows_the_median_given_a_row(regressor, birds):
    row, features = birds.iloc[0], ["species", "sex"]
    ax = pmc.plot_decision_regions(regressor, features=features, given=row).axes[0]
    assert texts(ax.get_yticklabels()) == ["female", "male"]
    expected = regressor.predict(birds[:1].assign(species="Gentoo", sex="female"), draws=0)
    median = expected.closed_form["median"].item()
    assert ax.collections[0].get_array()[0, 2] == pytest.approx(median)


def test_arrays_are_drawn_with_their_labels_and_thinned():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=5000)
    X = np.column_stack([np.zeros(5000), rng.normal(size=(5000, 2)) + 9 * y[:, None]])
    ax = pmc.plot_decision_regions(pmc.MBIClassifier().fit(X, y), X, y, resolution=9).axes[0]
    first, second = (points.get_offsets() for points in ax.collections[-2:])
    assert (ax.get_xlabel(), len(first) + len(second)) == ("1", 1000)
    assert first.max() < 4.5 < second.min()


def test_given_fixes_the_other_columns_of_a_wide_table():
    X = np.random.default_rng(0).normal(size=(20, 250))
    model = pmc.MBIClassifier().fit(X, [0, 1] * 10)
    ax = pmc.plot_decision_regions(model, given=dict(enumerate(X[1]))).axes[0]
    assert texts(ax.texts) == ["1"]


def test_a_numeric_covariate_must_be_fixed_or_on_an_axis(birds):
    model = pmc.MBIClassifier().fit(birds, "species", covariates="body_mass_g")
    with pytest.raises(ValueError, match=r"\['body_mass_g'\] with given="):
        pmc.plot_decision_regions(model)
    pmc.plot_decision_regions(model, given={"body_mass_g": 4000}, resolution=3)
    pmc.plot_decision_regions(model, features=["body_mass_g", "year"], resolution=3)


def test_bulky_names_are_numbered_and_unlabelled_rows_explained(birds):
    rows = birds.assign(species=birds["species"] + " penguin of the Palmer Archipelago")
    model = pmc.MBIClassifier().fit(rows, "species")
    ax = pmc.plot_decision_regions(model, rows.drop(columns="species"), resolution=9).axes[0]
    assert texts(ax.texts) == ["#1", "#2", "#3"]
    legend = ax.get_legend()
    assert legend.get_title().get_text() == "species"
    assert [text[:7] for text in texts(legend.texts)] == [
        "#1 Adel",
        "#2 Chin",
        "#3 Gent",
        "unknown",
    ]


def test_an_extreme_target_leaves_the_colours_to_the_surface(regressor, birds):
    rows = birds.assign(body_mass_g=[1e6, *birds["body_mass_g"][1:]])
    ax = pmc.plot_decision_regions(regressor, rows, resolution=3).axes[0]
    assert ax.collections[0].norm.vmax < 10_000


def test_separation_is_yadas_own(yada):
    ax = pmc.plot_separation(yada, draws=50, random_seed=1).axes[0]
    np.testing.assert_allclose(ax.images[0].get_array(), yada.separation(draws=50, random_seed=1))


@pytest.mark.parametrize("shape", [stats.norm, stats.expon, stats.bernoulli(0.1)])
def test_separation_of_two_normals_whatever_shape_they_were_fitted_to(shape):
    y = np.repeat([0, 1], 2000)
    X = (np.tile(shape.ppf(np.arange(0.5, 2000) / 2000), 2) / shape.std() + 2 * y)[:, None]
    ax = pmc.plot_separation(pmc.MBIClassifier().fit(X, y), draws=4000, random_seed=1).axes[0]
    exact = (
        1 - integrate.quad(lambda x: stats.norm.pdf(x) * np.log2(1 + np.exp(2 * x - 2)), -9, 9)[0]
    )
    np.testing.assert_allclose(ax.images[0].get_array(), [[0, exact], [exact, 0]], atol=0.03)


def test_marginals_of_levels_and_numbers_by_class(yada, birds):
    levels, numbers = pmc.plot_marginals(yada, birds, features=["island", "body_mass_g"]).axes
    expected = pd.crosstab(birds["species"], birds["island"], normalize="index")
    np.testing.assert_allclose([bars.datavalues for bars in levels.containers], expected)
    fitted = [[line[0, 1] for line in lines.get_segments()] for lines in levels.collections]
    np.testing.assert_allclose(fitted, expected, atol=0.03)
    assert texts(levels.get_xticklabels()) == list(expected)
    assert not numbers.lines  # rounded values are no point masses
    for patch, mean in zip(
        numbers.patches, birds.groupby("species")["body_mass_g"].mean().repeat(2), strict=True
    ):
        share, edges, _ = patch.get_data()
        assert share @ (edges[1:] + edges[:-1]) / 2 == pytest.approx(mean, rel=0.015)


def test_marginals_of_one_class_or_of_all_pooled(classifier, regressor, birds):
    [ax] = pmc.plot_marginals(classifier, birds, features="island", label="Gentoo").axes
    assert ax.containers[0].datavalues.tolist() == [1, 0, 0]
    fig = pmc.plot_marginals(regressor, birds.drop(columns="sex"))
    assert len(fig.axes) == 6
    assert texts(fig.legends[0].texts) == ["data", "fitted"]


def test_pooled_marginals_follow_the_labels_of_the_rows_shown(regressor, birds):
    def gap(model, rows):
        [ax] = pmc.plot_marginals(model, rows, features="flipper_length_mm").axes
        (data, edges, _), (fitted, _, _) = (patch.get_data() for patch in ax.patches)
        return abs((data - fitted) @ (edges[1:] - edges.mean()))

    groups = birds.assign(group=birds["species"] + birds["sex"]).drop(columns=["species", "sex"])
    model = pmc.MBIClassifier().fit(groups, "group")
    assert gap(model, groups.query("group == 'Gentoomale'")) < 2
    assert gap(regressor, birds.query("body_mass_g > 5000")) < 3
    assert gap(regressor, birds.query("body_mass_g == 5000")) < 5


def test_a_class_keeps_its_colour_and_a_number_gets_its_name(birds):
    model = pmc.MBIClassifier().fit(birds, "year")
    every, one = (
        pmc.plot_marginals(model, birds, features="island", label=label).legends[0]
        for label in (None, 2009)
    )
    assert texts(one.texts)[-1] == "year = 2009"
    assert one.legend_handles[-1].get_facecolor() == every.legend_handles[-1].get_facecolor()


def test_durations_are_in_a_unit_that_suits_them():
    days = np.random.default_rng(0).uniform(10, 20, 100)
    table = pd.DataFrame({"stay": pd.to_timedelta(days, "D")})
    [ax] = pmc.plot_marginals(pmc.YADA().fit(table), table).axes
    assert ax.get_xlabel() == "stay (days)"
    assert np.mean(ax.get_xlim()) == pytest.approx(15, abs=1)


def test_point_masses_stand_apart_and_dates_are_dates():
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=500), "D")
    table = pd.DataFrame({"rain": rng.normal(0.5, 1, 500).clip(0), "day": days})
    rain, day = pmc.plot_marginals(pmc.YADA().fit(table), table).axes
    dry = (table["rain"] == 0).mean()
    np.testing.assert_allclose(rain.collections[0].get_segments(), [[[0, 0], [0, dry]]])
    np.testing.assert_allclose(rain.lines[0].get_xydata(), [[0, dry]], atol=0.02)
    assert rain.patches[0].get_data().values.sum() == pytest.approx(1 - dry, abs=0.005)
    assert num2date(np.mean(day.get_xlim())).year == 2021


def test_synthetic_check_shows_lost_dependence(birds):
    real = birds[[*BILL, "flipper_length_mm"]]
    fake = real.assign(
        flipper_length_mm=real["flipper_length_mm"].sample(frac=1, random_state=0).array
    )
    *pairs, check = pmc.plot_synthetic(fake, real, features=BILL).axes
    expected = [table.corr("spearman").to_numpy()[np.triu_indices(3, 1)] for table in (real, fake)]
    np.testing.assert_allclose(check.collections[0].get_offsets().T, expected)
    assert "bill_length_mm and flipper_length_mm" in check.get_title()
    assert [pairs[1].get_xlabel(), pairs[1].get_ylabel()] == BILL
    np.testing.assert_allclose(pairs[1].collections[0].get_offsets(), real[BILL], atol=0.031)


def test_synthetic_rows_of_a_model_or_a_result_keep_the_dependence(yada, penguins):
    for synthetic in (yada, yada.sample(3000, random_seed=1)):
        check = pmc.plot_synthetic(synthetic, penguins, features=["island", "sex"]).axes[-1]
        real, fake = check.collections[0].get_offsets().T
        assert len(real) == 60  # pairs of 12 indicators and numbers, from different columns
        assert abs(real - fake).max() < 0.12


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("decision_regions", {"features": ["year"]}, "two different columns"),
        ("decision_regions", {"features": ["year", "age"]}, "must name columns among"),
        ("decision_regions", {"given": {"age": 1}}, r"unlike \['age'\]"),
        ("decision_regions", {"given": {"year": [1, 2]}}, "single values"),
        ("decision_regions", {"resolution": 10_000}, "Lower resolution"),
        ("marginals", {"label": "Emperor"}, "one of the model's classes"),
        ("marginals", {"features": []}, "must name columns among"),
        ("synthetic", {"features": "year"}, "two or more"),
    ],
)
def test_bad_options_are_named(classifier, birds, name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(pmc, f"plot_{name}")(classifier, birds, **options)


def test_unsuitable_models_and_tables_are_named(regressor, classified, birds):
    with pytest.raises(ValueError, match="no classes to compare"):
        pmc.plot_separation(regressor)
    with pytest.raises(ValueError, match="without a label"):
        pmc.plot_decision_regions(pmc.YADA().fit(birds[BILL]))
    with pytest.raises(ValueError, match="not fitted"):
        pmc.plot_marginals(pmc.YADA(), birds)
    with pytest.raises(TypeError, match="needs a fitted pm_copula model"):
        pmc.plot_marginals(classified, birds)
    with pytest.raises(ValueError, match="lacks the columns"):
        pmc.plot_marginals(regressor, birds[BILL])
    with pytest.raises(ValueError, match="must share two columns"):
        pmc.plot_synthetic(birds, birds.to_numpy())
