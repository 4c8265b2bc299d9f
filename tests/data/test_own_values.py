"""Users' own types, spellings and cells come back as they were given."""

import datetime as dt
from contextlib import suppress
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pm_copula as pmc

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
MODELS = [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor]
each_model = pytest.mark.parametrize("kind", MODELS, ids=lambda kind: kind.__name__)
N = 60
NUMBER = np.arange(N)
DAYS = pd.Series(pd.date_range("2020-03-01", periods=N))
PARIS = DAYS.dt.tz_localize("Europe/Paris")
LONG = 1234567890123456789
TYPES = {
    "months": pd.Series(pd.period_range("2018-01", periods=N, freq="M")),
    "quarters": pd.Series(pd.period_range("2018Q1", periods=N, freq="Q-MAR")),
    "arrow times": DAYS.astype(pd.ArrowDtype(pa.timestamp("us"))),
    "arrow zone": PARIS.astype(pd.ArrowDtype(pa.timestamp("ns", "Europe/Paris"))),
    "arrow dates": DAYS.dt.date.astype(pd.ArrowDtype(pa.date32())),
    "arrow durations": (DAYS - DAYS[0]).astype(pd.ArrowDtype(pa.duration("ms"))),
    "arrow floats": pd.Series(NUMBER / 4).astype(pd.ArrowDtype(pa.float32())),
    "arrow bytes": pd.Series(NUMBER).astype(pd.ArrowDtype(pa.uint8())),
    "arrow flags": pd.Series(NUMBER > 30).astype(pd.ArrowDtype(pa.bool_())),
    "named offset": DAYS.dt.tz_localize(dt.timezone(dt.timedelta(hours=-7), "PDT")),
    "half an hour": DAYS.dt.tz_localize(dt.timezone(dt.timedelta(minutes=330))),
    "utc": DAYS.dt.tz_localize("UTC"),
    "seconds": DAYS.astype("datetime64[s]"),
}
with suppress(AttributeError):  # pandas itself cannot read the zones of dateutil 4
    TYPES["dateutil zone"] = DAYS.dt.tz_localize(dateutil.tz.gettz("Europe/Paris"))
# The hour from two to three came twice that night.
CLOCK_CHANGE = pd.date_range("2020-10-25 00:30", periods=3, freq="h", tz="UTC")
GIVEN = {
    "fractions": (NUMBER, [7.9, 1.5, 0.2]),
    "overflow": (NUMBER.astype("int8"), [300, -200, 5]),
    "negative": (NUMBER.astype("uint16"), [-3, 2, 5]),
    "long": (NUMBER * 1001 + LONG, [LONG + 1, LONG + 2, 5]),
    "unsigned": (NUMBER.astype("uint64"), np.array([2**64 - 1, 2**63 + 1, 5], "uint64")),
    "long in floats": (NUMBER / 2, [LONG + 1, 3, 5]),
    "double in single": ((NUMBER / 3).astype("float32"), [0.1, 1e-50, 1 / 3]),
    "decimals": ([Decimal(int(i)) / 10 for i in NUMBER], [Decimal("0.1"), Decimal("2.35")] * 2),
    "long decimals": (NUMBER / 2, [Decimal("12345678901234567.89"), Decimal(1), Decimal(2)]),
    "beyond 64 bits": (NUMBER / 2, pd.Series([2**70 + 1, 1, 2], dtype=object)),
    "nanoseconds": (DAYS, pd.to_datetime([16 * 10**17 + i for i in (1, 2, 3)])),
    "times in dates": (DAYS.dt.date, DAYS[:3] + dt.timedelta(minutes=90)),
    "finer times": (DAYS.astype("datetime64[s]"), DAYS[:3] + dt.timedelta(milliseconds=1)),
    "clock change": (PARIS, CLOCK_CHANGE),
    "short waits": (DAYS - DAYS[0], pd.to_timedelta([1, 2, 10**15 + 1], "ns")),
    "periods": (TYPES["months"], pd.period_range("1960-01", periods=3, freq="M")),
    "new level": (["u", "v"] * (N // 2), ["u", "a new one", "v"]),
    "new category": (pd.Categorical([1, 2] * (N // 2)), [2, 7, 1]),
}


def table_for(kind, **columns):
    rng, group = np.random.default_rng(0), NUMBER % 2
    y = np.array(["no", "yes"])[group] if kind in CLASSIFIERS else group + rng.normal(0, 0.3, N)
    return pd.DataFrame({"x": rng.normal(NUMBER / 5 + group), "y": y, **columns})


def answers(model, X):
    closed_form = model.predict(X, draws=0).closed_form
    return closed_form["probability" if "probability" in closed_form else "mean"].values


@each_model
def test_types_come_back_and_keep_their_order(kind, tmp_path):
    table = table_for(kind, **TYPES)
    kind().fit(table, "y").save(tmp_path / "model.nc")
    model = pmc.load(tmp_path / "model.nc")
    drawn = pmc.to_frame(model.sample(300, random_seed=0))
    pd.testing.assert_series_equal(drawn.dtypes, table.dtypes)
    assert drawn["months"].astype("int64").corr(drawn["x"]) > 0.85
    assert "dateutil zone" not in TYPES or (drawn["dateutil zone"].dt.hour == 0).all()
    assert np.isfinite(model.log_density(drawn)).all()
    pd.testing.assert_frame_equal(
        pmc.to_frame(model.impute(table, draws=1, random_seed=0)).reset_index(drop=True), table
    )
    with pytest.raises(TypeError, match=r"'months' must be period\[M\]"):
        model.predict(table.assign(months=TYPES["quarters"]))


@each_model
def test_impute_returns_observed_cells_exactly(kind):
    fitted = table_for(kind, **{name: values for name, (values, _) in GIVEN.items()})
    given = pd.DataFrame({name: pd.Series(values)[:3] for name, (_, values) in GIVEN.items()})
    # The last row has nothing, so every column mixes given cells with drawn ones.
    nullable = given.apply(lambda c: c.convert_dtypes() if c.dtype.kind in "iu" else c)
    gappy = nullable.reindex(range(4)).assign(x=[np.nan, 0, 1, np.nan])
    imputed = pmc.to_frame(kind().fit(fitted, "y").impute(gappy, draws=2, random_seed=0))
    assert imputed.notna().all(axis=None)
    for name in given:
        assert imputed.loc[1][name].tolist()[:3] == given[name].tolist(), name


def test_a_new_class_stays_in_an_imputed_table():
    table = table_for(pmc.YADA)
    gappy = pd.DataFrame({"x": [np.nan, 1.0], "y": ["maybe", None]})
    imputed = pmc.to_frame(pmc.YADA().fit(table, "y").impute(gappy, draws=1, random_seed=0))
    assert imputed["y"].tolist() in (["maybe", "no"], ["maybe", "yes"])


@pytest.mark.slow
@each_model
def test_columnar_tables_give_the_same_answers(kind):
    table = table_for(kind, c=pd.Categorical(["u", "v", "w"] * (N // 3)), day=DAYS)
    expected = answers(kind().fit(table, "y"), table)
    arrow, polars = pa.Table.from_pandas(table), pl.from_pandas(table)
    for make in (
        lambda: arrow.to_batches()[0],
        arrow.to_reader,
        lambda: arrow.to_pandas(types_mapper=pd.ArrowDtype),
        polars.lazy,
    ):
        np.testing.assert_allclose(answers(kind().fit(make(), "y"), make()), expected, atol=1e-9)
    for y in (arrow["y"], polars["y"], polars.lazy().select("y")):
        np.testing.assert_allclose(answers(kind().fit(polars.drop("y"), y), table), expected)


def test_decimals_beside_numbered_classes():
    table = pl.DataFrame({"price": pl.Series(NUMBER / 4).cast(pl.Decimal(8, 2)), "y": NUMBER // 30})
    assert pmc.score(pmc.YADA().fit(table, "y").predict(table))["accuracy"] > 0.9


def test_long_integers_beside_a_null_in_polars():
    table = pl.DataFrame({"a": [None, *(LONG + 1001 * NUMBER).tolist()], "x": range(N + 1)})
    imputed = pmc.to_frame(pmc.YADA().fit(table).impute(table, draws=1, random_seed=0))
    assert imputed["a"].tolist()[1:] == table["a"].to_list()[1:]


@each_model
def test_empty_columns_are_set_aside(kind, tmp_path):
    table = table_for(kind, z=np.sin(NUMBER))
    clean = kind().fit(table, "y")
    empty = {"Unnamed: 3": np.nan, "none": None, "blank": " ", "never": pd.NaT}
    wider = table.assign(**empty, level=pd.Categorical([None] * N))
    kind(kinds={"none": "categorical"}).fit(wider, "y").save(tmp_path / "model.nc")
    model = pmc.load(tmp_path / "model.nc")
    assert "set aside, having no value: Unnamed: 3, none" in repr(model)
    for rows in (table, wider):
        np.testing.assert_array_equal(answers(model, rows), answers(clean, table))
    assert pmc.to_frame(model.sample(5, random_seed=0)).equals(
        pmc.to_frame(clean.sample(5, random_seed=0))
    )
    array = wider[["x", "Unnamed: 3", "z"]].to_numpy()
    np.testing.assert_allclose(answers(kind().fit(array, table["y"]), array), answers(clean, table))
    if kind is not pmc.YADA:
        with pytest.raises(ValueError, match="'none' has no value"):
            kind().fit(wider, "y", covariates="none")


@each_model
def test_spaces_and_unicode_forms_give_the_clean_result(kind):
    clean = table_for(kind, c=["Adélie", "New York", "Zoë"] * (N // 3))
    messy = clean.copy()
    messy.loc[:4, "c"] = ["Ade\u0301lie", "New\xa0York", " Zoë", "Adélie\t", "\ufeffNew York "]
    if kind in CLASSIFIERS:
        messy.loc[:1, "y"] = ["no ", " yes"]
    model, expected = kind().fit(messy, "y"), kind().fit(clean, "y")
    assert repr(model) == repr(expected)
    np.testing.assert_array_equal(answers(model, messy), answers(expected, clean))
    np.testing.assert_array_equal(answers(expected, messy), answers(expected, clean))
    assert set(pmc.to_frame(model.sample(100, random_seed=0))["c"]) == set(clean["c"])
    scores = [pmc.score(pmc.cross_validate(kind(), t, "y", cv=2), t["y"]) for t in (messy, clean)]
    assert scores[0].equals(scores[1])
    if hasattr(model, "update"):
        first = kind().fit(clean[5:], "y")
        np.testing.assert_array_equal(
            *(answers(first.update(t[:5]), clean) for t in (messy, clean))
        )


def test_the_commonest_spelling_wins_and_declared_levels_stay_apart():
    table = table_for(pmc.YADA, c=["a ", "a ", "a", "b"] * (N // 4))
    for model, rows, levels in (
        (pmc.YADA(), table, {"a ", "b"}),
        (pmc.YADA(), table.astype({"c": "category"}), {"a ", "a", "b"}),
        (pmc.YADA(kinds={"c": "categorical"}), table, {"a ", "a", "b"}),
    ):
        assert set(pmc.to_frame(model.fit(rows).sample(200, random_seed=0))["c"]) == levels


@each_model
def test_cross_validate_takes_what_fit_takes(kind):
    table = table_for(kind)
    # Without the last rows, one column repeats the label and another looks like an identifier.
    table["guess"] = np.append(table["y"][:-1], table["y"][0])
    table["shop_id"] = np.minimum(NUMBER, N - 2)
    assert pmc.cross_validate(kind(), table, "y", cv=2).closed_form.sizes["obs"] == N
