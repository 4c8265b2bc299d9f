"""Tables as people bring them, for all five models."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytensor
import pytest
import xarray as xr
from scipy import stats

import pm_copula as pmc

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
MODELS = [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor]
N = 48


@pytest.fixture(params=MODELS, ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture
def table(kind):
    rng, group = np.random.default_rng(0), np.arange(N) % 2
    y = np.array(["no", "yes"])[group] if kind in CLASSIFIERS else group + 0.3 * rng.normal(size=N)
    return pd.DataFrame(
        {"a": rng.normal(size=N) + 2 * group, "b": rng.gamma(3, size=N) - group, "y": y}
    )


def answers(model, X, **options):
    """Class probabilities, or the target's mean and sd."""
    closed_form = model.predict(X, draws=0, **options).closed_form
    if "probability" in closed_form:
        np.testing.assert_allclose(closed_form["probability"].sum("category"), 1)
        return closed_form["probability"].values
    values = np.column_stack([closed_form["mean"], closed_form["sd"]])
    assert np.isfinite(values).all() and np.isfinite(closed_form["density"]).all()
    return values


def fitted_answers(kind, table, label="y", **options):
    return answers(kind().fit(table, label, **options), table)


def synthetic(model, n=4000, **options):
    return pmc.to_frame(model.sample(n, random_seed=0, **options))


def is_sensible(model, table):
    scores = pmc.score(model.predict(table, draws=0))
    return scores["accuracy"] > 0.7 if "accuracy" in scores else scores["correlation"] > 0.5


def test_columns_are_found_by_name(kind, table):
    model = kind().fit(table, "y")
    expected = answers(model, table[["a", "b"]])
    for changed in (table[["b", "a"]], table.assign(extra="text"), table.assign(y="nonsense")):
        np.testing.assert_array_equal(answers(model, changed), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        model.predict(table[["a", "y"]])
    with pytest.raises(ValueError, match=r"3 features.*expecting 2"):
        model.predict(np.ones((2, 3)))


def test_y_is_aligned_by_index_and_never_becomes_a_feature(kind, table):
    expected, shuffled = fitted_answers(kind, table), table["y"].sample(frac=1, random_state=0)
    for X in (table[["a", "b"]], table, table.astype({"y": object})):
        np.testing.assert_allclose(answers(kind().fit(X, shuffled), table[["a", "b"]]), expected)
    with pytest.raises(ValueError, match="index of y"):
        kind().fit(table[["a", "b"]], table["y"].set_axis(range(1, N + 1)))
    with pytest.raises(ValueError, match="47 rows"):
        kind().fit(table[["a", "b"]], table["y"].to_numpy()[1:])


@pytest.mark.slow
def test_every_kind_of_table_gives_the_same_answers(kind, table):
    table = table.assign(
        c=np.where(np.arange(N) % 3, "u", "v"), b=table["b"].mask(table.index == 3)
    )
    table.loc[5, "c"] = None
    expected = fitted_answers(kind, table)
    arrow_backed, nullable = table.convert_dtypes(dtype_backend="pyarrow"), table.convert_dtypes()
    for other in (
        pl.from_pandas(table),
        pa.Table.from_pandas(table),
        table.to_xarray(),
        arrow_backed,
        nullable,
        table.astype(object),
        table.to_dict("list"),
    ):
        np.testing.assert_allclose(fitted_answers(kind, other), expected, atol=1e-9)
    numbers, y = table[["a", "b"]], table["y"].to_numpy()
    expected = answers(kind().fit(numbers, y), numbers)
    for other in (
        numbers.to_numpy(),
        xr.DataArray(numbers),
        np.ma.masked_invalid(numbers.to_numpy()),
        numbers.values.tolist(),
    ):
        np.testing.assert_allclose(answers(kind().fit(other, list(y)), other), expected, atol=1e-9)


def test_constant_columns(kind, table):
    table = table.assign(one=1, text="same", partly=np.where(np.arange(N) % 2, 1.0, table["b"] + 5))
    # Two dozen rows a class choose shared marginals, under which a point mass spills between them.
    model = kind(**({"components": 1} if kind is pmc.YADA else {})).fit(table, "y")
    drawn = synthetic(model)
    assert set(drawn["one"]) == {1} and set(drawn["text"]) == {"same"}
    if kind is pmc.YADA:
        assert set(drawn.loc[drawn["y"] == "yes", "partly"]) == {1.0}
    assert (drawn["partly"] == 1).mean() == pytest.approx(0.5, abs=0.04)
    np.testing.assert_allclose(
        answers(model, table.assign(one=7)), answers(model, table), atol=1e-9
    )
    np.testing.assert_allclose(
        answers(model, table.assign(text="other")), answers(model, table.assign(text=None)), 1e-12
    )


def test_collinear_and_wide_tables(kind, table):
    assert is_sensible(
        kind().fit(wider := table.assign(c=table["a"], d=table["a"] + table["b"]), "y"), wider
    )
    rng = np.random.default_rng(1)
    signal = np.outer(np.arange(N) % 2, np.ones(60))
    wide = pd.concat([pd.DataFrame(signal + rng.normal(size=(N, 60))), table["y"]], axis=1)
    assert is_sensible(kind().fit(wide.iloc[:16], "y"), wide.iloc[16:])


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_small_and_single_classes(kind, table):
    table.loc[0, "y"] = "rare"
    model = kind().fit(table, "y")
    assert answers(model, table).shape == (N, 3) and is_sensible(model, table)
    assert len(synthetic(model, 5, label="rare")) == 5
    assert answers(kind().fit(table.iloc[:3], "y"), table).shape == (N, 3)
    with pytest.raises(ValueError, match="'y' has only one class"):
        kind().fit(table.assign(y="no"), "y")


@pytest.mark.parametrize(
    "change",
    [lambda x: x * 1e-6, lambda x: x + 1e9, lambda x: x * 1e12],
    ids=["small", "offset", "large"],
)
def test_units_change_nothing(kind, table, change):
    moved = table.assign(a=change(table["a"]), b=change(table["b"]))
    np.testing.assert_allclose(fitted_answers(kind, moved), fitted_answers(kind, table), atol=1e-4)


def test_far_values_and_far_classes(kind, table):
    model = kind().fit(table, "y")
    for distance in (1e6, -1e6, 1e100):
        far = table.head(4).assign(a=distance)
        answers(model, far)
        assert (model.confidence(far)["p_value"] < 0.03).all()
    apart = table.assign(a=table["a"] + 1e7 * (np.arange(N) % 2))
    model = kind().fit(apart, "y")
    assert is_sensible(model, apart)
    answers(model, apart.assign(a=5e6))


def test_missing_cells_and_empty_rows(kind, table):
    holes = table.assign(
        a=table["a"].mask(table.index % 5 == 0), b=table["b"].mask(table.index % 5 == 1)
    )
    model = kind().fit(holes, "y")
    assert f"{N} rows" in repr(model) and is_sensible(model, holes)
    for nothing in (np.nan, None, pd.NA):
        closed_form = model.predict(
            pd.DataFrame({"a": [nothing], "b": [nothing]}),
            prior=[0.3, 0.7] if kind in CLASSIFIERS else "uniform",
        ).closed_form
        if kind in CLASSIFIERS:
            np.testing.assert_allclose(closed_form["probability"], [[0.3, 0.7]])
        else:
            np.testing.assert_allclose(closed_form["density"], 1 / np.ptp(table["y"]))
    padded = holes.reindex(range(-2, N + 2))
    np.testing.assert_allclose(answers(kind().fit(padded, "y"), table), answers(model, table))
    padded.loc[[-1, N], "a"] = 1.0
    with pytest.warns(UserWarning, match="2 rows lack the label"):
        np.testing.assert_allclose(answers(kind().fit(padded, "y"), table), answers(model, table))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(a=t["a"].mask(t.index == 2, np.inf)), "'a' holds an infinite"),
        (lambda t: t.assign(y=np.nan), "'y' has no value"),
        (lambda t: t[["y"]].assign(c=None), "'c' has no value"),
        (lambda t: t.head(0), "no rows"),
        (lambda t: t[["y"]], "no feature"),
        (
            lambda t: t.assign(c=t["a"].round(1).astype(str).str.replace(".", ",")),
            "'c' holds numbers as text",
        ),
        (lambda t: t.assign(c=["1 200", "3 400"] * (N // 2)), "'c' holds numbers as text"),
        (lambda t: t.assign(c=["?", *range(N - 1)]), r"'c' holds numbers as text.*\['\?'\]"),
        (lambda t: t.assign(c=[f"bird {i}" for i in range(N)]), "'c'.*identifier"),
        (lambda t: t.assign(bird_id=range(N)), "'bird_id' looks like an identifier"),
        (lambda t: t.assign(c=["2020-01-31", "2021-02-28"] * (N // 2)), "'c' holds dates as text"),
        (lambda t: t.assign(c=["Adelie", "adelie "] * (N // 2)), "'Adelie' and 'adelie '"),
        (lambda t: t.assign(c=["left", "right", "?"] * (N // 3)), r"'\?'.*missing"),
        (lambda t: t.assign(c=1j), "Complex"),
        (lambda t: t.assign(c=1e200), "'c' holds an infinite value, or one beyond"),
        (lambda t: t.assign(PassengerId=range(N)), "'PassengerId' looks like an identifier"),
        (lambda t: t.assign(c=[f"{i / 10} mm" for i in range(N)]), "'c' holds numbers with units"),
        (lambda t: t.assign(c=["Ade\u0301lie", "Adélie."] * (N // 2)), "'c' holds both"),
        (lambda t: t.assign(c=["u", "v"] * (N // 2 - 1) + ["u", "Total"]), "'Total' row"),
        (lambda t: t.assign(copy=t["y"]), "'copy' is the label itself"),
        (lambda t: pd.concat([t, t["a"]], axis=1), r"\['a'\] are repeated"),
    ],
)
def test_errors_name_the_cause(kind, table, change, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(change(table), "y")


def test_errors_at_predict_name_the_cause(kind, table):
    model = kind().fit(table.assign(c=["Left", "Right", "Right"] * (N // 3)), "y")
    for changed, message in (
        (table.assign(c="Left", a=-np.inf), "'a' holds an infinite"),
        (table.assign(c="Left", a="39,1"), "'a' must hold numbers.*39,1"),
        (table.assign(c="left "), "'left '.*'Left'"),
        (table.assign(c="Left").head(0), "no rows"),
        (table.assign(c=1), "'c' holds 1, but the model was fitted on"),
    ):
        with pytest.raises(ValueError, match=message):
            model.predict(changed)
    with pytest.raises(ValueError, match="not fitted"):
        kind().predict(table)


def test_declarations_override_the_checks(kind, table):
    table = table.assign(
        code=["01", "02", "10"] * (N // 3),
        cased=pd.Categorical(["a", "A"] * (N // 2)).take(np.arange(N) // 2),
        row_id=range(N),
    )
    model = kind(kinds={"code": "categorical", "row_id": "continuous"}).fit(table, "y")
    drawn = synthetic(model)
    assert set(drawn["code"]) == {"01", "02", "10"} and set(drawn["cased"]) == {"a", "A"}
    with pytest.raises(ValueError, match=r"kinds names \['typo'\]"):
        kind(kinds={"typo": "continuous"}).fit(table, "y")


def test_synthetic_rows_look_like_the_table(kind, table):
    rng, n = np.random.default_rng(2), 5 * N
    day = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, n), "D")
    table = pd.concat([table] * 5, ignore_index=True).assign(
        a=lambda t: t["a"] + rng.normal(size=n),
        spend=np.where(rng.random(n) < 0.8, 0, rng.lognormal(size=n)),
        price=(0.01 + rng.exponential(size=n)).round(2),
        loss=-rng.exponential(size=n),
        count=rng.poisson(4, n),
        byte=rng.integers(200, 256, n).astype("uint8"),
        single=rng.normal(size=n).round(1).astype("float32"),
        flag=rng.random(n) < 0.15,
        text=rng.choice(["u", "v", "w"], n, p=[0.7, 0.2, 0.1]),
        category=pd.Categorical(rng.choice(["p", "q"], n)),
        ordered=pd.Categorical(
            rng.choice(["low", "mid", "high"], n, p=[0.5, 0.1, 0.4]),
            ["none", "low", "mid", "high"],
            True,
        ),
        binned=pd.cut(rng.random(n), [0, 0.3, 1]),
        nullable=pd.array(rng.integers(0, 50, n), "Int16"),
        maybe=pd.array(rng.choice([True, False, None], n), "boolean"),
        arrow=pd.array(rng.choice(["x", "y"], n), pd.ArrowDtype(pa.string())),
        day=day,
        zoned=day.tz_localize("Europe/Berlin"),
        offset=(day + np.timedelta64(90, "m")).tz_localize(
            datetime.timezone(datetime.timedelta(hours=2))
        ),
        date=day.date,
        wait=pd.to_timedelta(rng.integers(1, 900, n), "s"),
    )
    model = kind().fit(table, "y", progressbar=False)
    drawn = synthetic(model)
    pd.testing.assert_series_equal(drawn.dtypes, table.dtypes)
    assert (
        (drawn["spend"] >= 0).all()
        and (drawn["price"] > 0).all()
        and (drawn["loss"] < 0).all()
        and (drawn["count"] >= 0).all()
    )
    assert (drawn["spend"] == 0).mean() == pytest.approx((table["spend"] == 0).mean(), abs=0.03)
    assert drawn["price"].equals(drawn["price"].round(2)) and drawn["byte"].min() > 100
    for name in ("flag", "text", "category", "ordered", "binned", "maybe", "arrow"):
        shares = (t[name].value_counts(normalize=True).sort_index() for t in (drawn, table))
        np.testing.assert_allclose(
            *(share.to_numpy(float) for share in shares), atol=0.035, err_msg=name
        )
    assert (drawn["zoned"].dt.hour == 0).all() and isinstance(drawn["date"][0], datetime.date)
    assert abs(drawn["day"].median() - table["day"].median()) < np.timedelta64(30, "D")
    answers(model, drawn.head(100))


def test_declared_order_is_used_and_names_of_levels_are_not(kind, table):
    level = np.digitize(table["a"], [0, 1, 2])
    table = table.drop(columns="a")
    renamed = [
        fitted_answers(kind, table.assign(c=np.array(list(names))[level]))
        for names in ("abcd", "dbac")
    ]
    np.testing.assert_allclose(*renamed, atol=1e-7)
    ordered = [
        fitted_answers(kind, table.assign(c=pd.Categorical.from_codes(level, names, ordered=True)))
        for names in (list("dbac"), range(4))
    ]
    np.testing.assert_allclose(*ordered, atol=1e-7)


def test_unseen_levels(kind, table):
    table = table.assign(
        c=np.where(np.arange(N) % 2, "u", np.where(np.arange(N) % 4, "v", "w")),
        site=["x", "y", "z"] * (N // 3),
    )
    model = kind().fit(table, "y")
    np.testing.assert_allclose(
        answers(model, table.assign(c="new")), answers(model, table.assign(c=None))
    )
    answers(model, table.assign(c="u"))
    if kind is not pmc.YADA:
        with pytest.raises(ValueError, match="'site' has the level 'new'"):
            kind().fit(table, "y", covariates="site").predict(table.assign(site="new"))


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize(
    "labels", [[False, True], [-4000, 150], [0, 1], [0.5, 1.5], ["$a_1$", "ü/ß"]], ids=str
)
def test_labels_come_back_as_given(kind, table, labels, tmp_path):
    table["y"] = np.array(labels)[np.arange(N) % 2]
    kind().fit(table, "y").save(tmp_path / "model.nc")
    model = pmc.load(tmp_path / "model.nc")
    closed_form = model.predict(table, prior=dict.fromkeys(labels, 1)).closed_form
    assert closed_form["category"].values.tolist() == labels
    assert closed_form["map"].dtype.kind == np.array(labels).dtype.kind and is_sensible(
        model, table
    )
    assert synthetic(model, 3, label=labels[0])["y"].tolist() == [labels[0]] * 3
    with pytest.raises(ValueError, match="'no' and 'No '"):
        kind().fit(table.assign(y=["no", "No ", "yes"] * (N // 3)), "y")


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    [["a/b", "größe in m", "a_b"], [3, 1, 2], ["obs", "chain", "label"], ["draw", 0, "category"]],
    ids=str,
)
@pytest.mark.parametrize(
    "index",
    [[7] * N, pd.MultiIndex.from_product([["x", "y"], range(N // 2)])],
    ids=["repeated", "levels"],
)
def test_awkward_names_and_indexes_survive_saving(kind, table, names, index, tmp_path):
    awkward = table.set_axis(names, axis=1).set_axis(index)
    kind().fit(awkward, names[2]).save(tmp_path / "model.nc")
    model = pmc.load(tmp_path / "model.nc")
    np.testing.assert_allclose(answers(model, awkward[names[::-1]]), fitted_answers(kind, table))
    assert list(synthetic(model, 2)) == names
    for result in (
        model.predict(awkward, draws=2, random_seed=0),
        model.sample(2),
        model.sample_posterior(awkward, draws=2, random_seed=0),
    ):
        result.to_netcdf(str(tmp_path / "result.nc"), engine="h5netcdf")
    assert model.explain(awkward).sizes == {"obs": N, "feature": 2}


@pytest.mark.parametrize("kind", MODELS[1:])
def test_covariates(kind, table):
    table = table.assign(z=np.random.default_rng(3).normal(size=N), site=["x", "y", "z"] * (N // 3))
    expected = fitted_answers(kind, table, covariates=["z", "site"])
    repeated = table.assign(twice=2 * table["z"] + 1, again=table["site"] + "!", constant=3)
    np.testing.assert_allclose(
        fitted_answers(kind, repeated, covariates=["z", "twice", "site", "again", "constant"]),
        expected,
        atol=1e-6,
    )
    apart = table[["site", "z"]].iloc[::-1]
    model = kind().fit(table[["a", "b", "y"]], "y", covariates=apart)
    np.testing.assert_allclose(
        answers(model, table[["a", "b"]], covariates=apart), expected, atol=1e-7
    )
    with pytest.raises(ValueError, match=r"\['copy'\] determine the label 'y'"):
        kind().fit(table.assign(copy=table["y"]), "y", covariates=["z", "site", "copy"])
    with pytest.raises(ValueError, match=r"\['z'\] have missing"):
        model.predict(table.assign(z=np.nan))


def test_given_values_are_exact(kind, table):
    table = table.assign(rare=table["a"].where(table.index < 5) * 3, c=["u", "v", "w"] * (N // 3))
    given = {"c": "w", "rare": 1.234, "a": 0.5}
    drawn = synthetic(kind().fit(table, "y"), 77, given=given)
    assert len(drawn) == 77 and not drawn.isna().any(axis=None)
    assert all(set(drawn[name]) == {value} for name, value in given.items())


def test_seeds_refits_and_side_effects(kind, table):
    before, state = table.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    model = kind().fit(table.rename(columns={"a": "old"}), "y").fit(table, "y")
    np.testing.assert_array_equal(answers(model, table), fitted_answers(kind, table))
    for call in (
        lambda seed: model.predict(table, random_seed=seed).posterior,
        lambda seed: model.sample(20, random_seed=seed).posterior_predictive,
        lambda seed: model.sample_posterior(draws=4, random_seed=seed).posterior,
    ):
        assert call(1).equals(call(1)) and not call(None).equals(call(None))
    pd.testing.assert_frame_equal(table, before)
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_limits_refuse_before_allocating(kind, table):
    model = kind().fit(table, "y")
    calls = [
        lambda: kind().fit(np.zeros((2, 10_001)), [0, 1]),
        lambda: kind(kinds={"c": "categorical"}).fit(
            pd.concat([table] * 30).assign(c=range(30 * N)), "y"
        ),
        lambda: model.predict(table, draws=10**10),
        lambda: model.sample(10**12),
        lambda: model.sample_posterior(draws=10**10),
    ]
    if kind not in CLASSIFIERS:
        calls.append(lambda: model.predict(table, grid=10**9))
    for call in calls:
        with pytest.raises(ValueError, match="the limit is"):
            call()


def test_a_spreadsheets_export_gives_the_clean_result(kind, table):
    text = table.to_csv(index=False).replace("\n", "\r\n") + ",,\r\n,,\r\n"
    np.testing.assert_allclose(
        answers(kind().fit(pd.read_csv(io.StringIO(text)), "y"), table),
        fitted_answers(kind, table),
        atol=1e-9,
    )


def test_a_label_computed_from_a_column_does_not_see_it(kind, table):
    y = table["y"].str.upper() if kind in CLASSIFIERS else np.exp(table["y"])
    np.testing.assert_array_equal(
        answers(kind().fit(table, y), table), answers(kind().fit(table[["a", "b"]], y), table)
    )


def test_arrays_pair_by_position_and_numbered_columns_by_name(kind, table):
    shuffled = table.sample(frac=1, random_state=0)
    X, y = shuffled[["a", "b"]].to_numpy(), shuffled["y"]
    idata = kind().fit(X, y).predict(X, draws=0)
    assert pmc.score(idata, y).equals(pmc.score(idata, y.to_numpy()))
    numbered = table[["y", "a", "b"]].set_axis(range(3), axis=1)
    with pytest.raises(ValueError, match=r"lacks the columns \[2\]"):
        kind().fit(numbered, 0).predict(numbered.drop(columns=2))


def test_one_row_as_a_series_or_a_dict(kind, table):
    model = kind().fit(table, "y")
    for row in (table.iloc[0], table.iloc[0].to_dict()):
        np.testing.assert_array_equal(answers(model, row), answers(model, table.head(1)))


def test_rounding_error_is_no_information_and_novelty_is_noticed(kind, table):
    table = table.assign(k=np.where(np.arange(N) % 2, 0.1 + 0.2, 0.3), c=["u", "v", "w"] * (N // 3))
    model = kind().fit(table, "y")
    np.testing.assert_allclose(
        answers(model, table.assign(k=0.31)), answers(model, table), atol=1e-9
    )
    assert model.confidence(table)["p_value"].median() > 0.2
    for changed in (table.assign(k=1e6), table.assign(c="new")):
        assert model.confidence(changed)["p_value"].median() < 0.1


def test_skewed_columns_keep_their_shape(kind, table):
    skewed = np.exp(2 * np.random.default_rng(4).normal(size=5 * N))
    model = kind().fit(pd.concat([table] * 5).assign(c=skewed), "y")
    assert stats.ks_2samp(synthetic(model)["c"], skewed).statistic < 0.07


@pytest.mark.parametrize("kind", MODELS[3:])
def test_skewed_targets_keep_their_sign_and_dates_are_refused(kind, table):
    rng = np.random.default_rng(5)
    x = rng.normal(size=(600, 1))
    y = np.exp(2 * x[:, 0] + 0.2 * rng.normal(size=600))
    closed_form = pmc.cross_validate(kind(), x, y, cv=2, draws=0).closed_form
    assert (closed_form["lower"] > 0).all()
    if kind is pmc.CopulaRegressor:
        assert np.median(abs(closed_form["median"] / y - 1)) < 0.17
    with pytest.raises(TypeError, match="'y' holds dates"):
        kind().fit(table.assign(y=pd.date_range("2020", periods=N)), "y")


@pytest.mark.parametrize("kind", MODELS[1:])
def test_the_scale_of_obs_cov_changes_nothing(kind, table):
    np.testing.assert_allclose(
        fitted_answers(kind, table, obs_cov=np.full(N, 100.0)),
        fitted_answers(kind, table),
        atol=1e-6,
    )


def test_a_column_that_a_fold_lacks(kind, table):
    sparse = table.assign(c=np.append(1.0, np.full(N - 1, np.nan)))
    assert pmc.cross_validate(kind(), sparse, "y", cv=2).closed_form.sizes["obs"] == N


def test_interval_classes_can_be_named_as_results_show_them(penguins):
    birds = penguins.dropna()
    model = pmc.MBIClassifier().fit(birds, pd.qcut(birds["body_mass_g"], 3))
    drawn = pmc.to_frame(model.sample(3, label=model.classes_[1]))
    assert drawn["label"].astype(str).tolist() == [model.classes_[1]] * 3


def test_a_target_of_words_points_to_the_classifiers(penguins):
    with pytest.raises(ValueError, match="use a classifier"):
        pmc.MBIRegressor().fit(penguins, "species")


def test_a_tensor_is_no_table():
    with pytest.raises(TypeError, match="get_value"):
        pmc.YADA().fit(pytensor.shared(np.eye(3)))
