"""The same rows give the same fit and answers, however they are parted, ordered or indexed."""

import datetime as dt
from dataclasses import asdict
from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import pm_copula as pmc
from pm_copula.data import source
from pm_copula.data.on_dask import source as dask_source
from pm_copula.data.table import Table

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
MODELS = [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor]
DAY = pd.Timestamp("2021-03-01")
COLUMNS = {
    "skewed": lambda z: np.exp(2 * z),
    "zeros": lambda z: np.maximum(z, 0).round(2),
    "count": lambda z: np.floor(np.exp(z + 1)).astype(int),
    "nullable": lambda z: pd.Series((9 * z).astype(int), dtype="Int16").mask(z > 1),
    "sparse": lambda z: np.where(z > np.sort(z)[-9], z, np.nan),
    "empty": lambda z: np.nan * z,
    "flag": lambda z: z > 0.3,
    "text": lambda z: np.array(["u", "v", "v ", "w"])[np.digitize(z, [-0.7, 0.1, 1.2])],
    "even": lambda z: np.array(list("pqr"))[np.argsort(np.argsort(z)) % 3],
    "category": lambda z: pd.Categorical(np.digitize(z, [-1, 0, 1, 2])),
    "ordered": lambda z: pd.cut(z, [-9, -1, 1, 9], labels=["low", "mid", "high"]),
    "day": lambda z: (DAY + pd.to_timedelta((40 * z).round(), "D")).date,
    "zoned": lambda z: DAY.tz_localize("Europe/Paris") + pd.to_timedelta((900 * z).round(), "h"),
    "month": lambda z: (DAY + pd.to_timedelta((400 * z).round(), "D")).to_period("M"),
}
INDEXES = {
    "range": pd.RangeIndex,
    "repeated": lambda n: np.arange(n) % 7,
    "text": lambda n: [f"row {n - i}" for i in range(n)],
    "dates": lambda n: pd.date_range("2020", periods=n)[::-1],
}


@pytest.fixture(autouse=True, scope="module")
def plain_dask():
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        yield


def parted(table, cuts):
    ends = pairwise([0, *sorted(cuts), len(table)])
    return dd.from_delayed([dask.delayed(table.iloc[a:b]) for a, b in ends], table.head(0))


def sources(model, table, lazy, y, covariates=None):
    memory = model._source(Table.of(table, y, covariates).for_fitting()[0])
    return memory, dask_source.OnDask.of(
        lazy, y, covariates, None, None, [], model._schema, lambda: None
    )


def assert_same_sample(first, second, size):
    samples = [each.sample(size) for each in (first, second)]
    np.testing.assert_array_equal(*(first.schema.values(sample) for sample in samples))
    return samples[0]


def answers(model, X):
    closed_form = model.predict(X, draws=0).closed_form
    return closed_form["probability" if "probability" in closed_form else "mean"]


@pytest.mark.parametrize(
    "kind",
    [pmc.YADA, *(pytest.param(k, marks=pytest.mark.slow) for k in MODELS[1:])],
    ids=lambda kind: kind.__name__,
)
@settings(max_examples=4)
@given(
    seed=st.integers(0, 10**6),
    names=st.lists(st.sampled_from(list(COLUMNS)), min_size=3, max_size=5, unique=True),
    cuts=st.lists(st.integers(0, 240), max_size=3),
    index=st.sampled_from(list(INDEXES)),
)
def test_over_types_partitions_and_indexes(kind, seed, names, cuts, index):
    rng, n = np.random.default_rng(seed), 240
    common = rng.normal(size=n)
    y = np.digitize(common, [0, 1.5]) if kind in CLASSIFIERS else common
    columns = {name: COLUMNS[name](0.6 * common + rng.normal(size=n)) for name in names}
    table = pd.DataFrame({**columns, "y": y}).set_axis(INDEXES[index](n))
    # Sorted by class, so that partitions lack some. Any other order could make runs of like rows.
    lazy = parted(table.iloc[np.argsort(y if kind in CLASSIFIERS else y > 0, kind="stable")], cuts)
    with pytest.MonkeyPatch.context() as patch:
        # As in a long table: the columns are described from a sample, which takes several passes.
        patch.setattr(source, "POOL_ROWS", (60, 60))
        patch.setattr(dask_source, "KEY_ROOM", 100)
        whole, on_dask = (kind().fit(X, "y") for X in (table, lazy))
    np.testing.assert_equal(asdict(on_dask.state_.schema), asdict(whole.state_.schema))
    found = answers(on_dask, parted(table, cuts)).compute()
    xr.testing.assert_allclose(found, answers(whole, table), atol=1e-6)


@pytest.mark.parametrize("size", [50, 4000, 25_000])
def test_samples_are_the_same_rows_and_keep_common_and_rare_ones(size, monkeypatch):
    monkeypatch.setattr(dask_source, "COPY_ROOM", 30_000)
    rng, n = np.random.default_rng(0), 30_000
    spend = np.where(rng.random(n) < 0.7, 0, rng.lognormal(size=n))
    y = np.where(np.arange(n) < 6, 2, rng.integers(2, size=n))
    table = pd.DataFrame({"spend": spend, "flag": rng.random(n) < 0.5, "y": y})
    shuffled = parted(table.sample(frac=1, random_state=0), [10, 10, 17_000])
    rows = assert_same_sample(*sources(pmc.YADA(), table, shuffled, "y"), size)
    assert (rows.label == 2).sum() == 6 and len(rows) == pytest.approx(size, abs=7)
    assert np.mean(rows.features[rows.label < 2, 0] == 0) == pytest.approx(
        np.mean(spend == 0), abs=4 / size + 1e-3
    )

    other = table[["y", "flag", "spend"]].assign(spend=1e-3 * (spend + 17))
    in_other_units = sources(pmc.YADA(), other, parted(other, []), "y")[0].sample(size)
    np.testing.assert_allclose(in_other_units.features[:, 1], 1e-3 * (rows.features[:, 0] + 17))


def test_rows_that_only_covariates_or_a_filler_code_tell_apart():
    rng, n = np.random.default_rng(1), 20_000
    table = pd.DataFrame(
        {"x": rng.normal(size=n), "age": rng.normal(size=n), "y": np.arange(n) % 2}
    )
    for x in (1.0 * (table["x"] > 0), table["x"].mask(table.index == 0, 1e13)):
        rows = table.assign(x=x)
        pair = sources(pmc.MBIClassifier(), rows, parted(rows[::-1], [7000]), "y", ["age"])
        assert abs(assert_same_sample(*pair, 2000).covariates.mean()) < 0.1


def test_categories_that_differ_between_partitions():
    rng = np.random.default_rng(0)
    site = np.sort(rng.integers(12, size=400))
    table = pd.DataFrame({"site": site, "x": rng.normal(size=400), "y": site % 3})
    table["y"] = table["y"].mask(rng.random(400) < 0.2, 0).sort_values().to_numpy()
    lazy = dd.from_pandas(table, npartitions=4).astype({"site": "category", "y": "category"})
    models = [pmc.MBIClassifier().fit(X, "y") for X in (lazy, lazy.compute())]
    np.testing.assert_equal(*(asdict(model.state_.schema) for model in models))


def test_the_whole_table_decides_what_is_refused():
    table = pd.DataFrame({"x": np.sin(np.arange(3000)), "y": np.arange(3000) % 2})
    nearly = table.assign(copy=table["y"].mask(table.index == 2500, 1), shop_id=table.index % 1500)
    pmc.MBIClassifier().fit(parted(nearly, [1500]), "y")
    for column, message in (("copy", table["y"]), "label itself"), (("id", table.index), "identif"):
        with pytest.raises(ValueError, match=message):
            pmc.MBIClassifier().fit(parted(table.assign(**dict([column])), [1500]), "y")


def test_parquet_as_dask_reads_it(tmp_path):
    z = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({name: COLUMNS[name](z) for name in ("day", "zoned", "text", "flag")})
    table["y"] = np.arange(200) % 2
    for part in range(2):
        table[part::2].to_parquet(tmp_path / f"{part}.parquet", index=False)
    expected = pmc.YADA().fit(table, "y").predict_proba(table)
    with dask.config.set({"dataframe.convert-string": True}):
        for options in ({}, {"dtype_backend": "pyarrow"}):
            model = pmc.YADA().fit(dd.read_parquet(tmp_path, **options), "y")
            np.testing.assert_allclose(model.predict_proba(table), expected, atol=1e-9)


def test_chunked_xarray_keeps_its_order_and_its_index():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=90)
    X = xr.Dataset({name: ("row", rng.normal(y)) for name in "ab"}, {"row": rng.permutation(90)})
    labels = xr.DataArray(y, X.coords, name="y")
    for table, lazy_y in (
        (X, da.from_array(y, 50)),
        (X, labels.sortby("row").chunk(20)),
        (X.drop_vars("row"), da.from_array(y)),
        (X.to_dataarray("feature").drop_vars("row"), da.from_array(y)),
    ):
        model = pmc.MBIClassifier().fit(table.chunk(row=40), lazy_y)
        expected = pmc.MBIClassifier().fit(table, y).predict_proba(table)
        xr.testing.assert_allclose(model.predict_proba(table.chunk(row=40)).compute(), expected)


def test_a_label_for_each_row():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "y": rng.choice(["a", "b"], 60)})
    model, lazy = pmc.YADA().fit(table, "y"), dd.from_pandas(table, npartitions=3)
    for ask in (model.log_density, model.confidence, model.explain, model.to_scores):
        expected = ask(table, label=table["y"])
        for label in (
            lazy["y"],
            lazy["y"].repartition(npartitions=2),
            table["y"][::-1],
            table["y"].tolist(),
        ):
            xr.testing.assert_allclose(ask(lazy, label=label).compute(), expected)
        xr.testing.assert_allclose(ask(table, label=lazy["y"]), expected)


def test_lazy_synthetic_rows_keep_their_types():
    z = np.random.default_rng(0).normal(size=100)
    table = pd.DataFrame({name: make(z) for name, make in COLUMNS.items()})
    table["maybe"] = table["flag"].astype(object).mask(z > 1, None)
    model = pmc.YADA().fit(table)
    with dask.config.set({"dataframe.convert-string": True}):
        lazy = pmc.to_frame(model.sample(9, partitions=2, random_seed=0))
        drawn = lazy.compute()
    for dtypes in (lazy.dtypes, drawn.dtypes):
        pd.testing.assert_series_equal(dtypes, pmc.to_frame(model.sample(9)).dtypes)
    assert set(map(type, drawn["day"])) == {dt.date}
    # Some cells of "maybe" are blank, by a rule.
    assert set(map(type, drawn["maybe"].dropna())) == {bool}


def numbered(rows=600):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 5)), columns=list("abcde"))
    return table.assign(y=(table["a"] > table["b"]) * 1, key=np.arange(rows) * 7 % 50)


def restless(lazy, **options):
    """Give each partition another order at each read, as a shuffle may."""
    rng = np.random.default_rng(0)
    return lazy.map_partitions(lambda part: part.sample(random_state=rng, **options))


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("first_read", ["sorted", "shuffled"])
def test_answers_keep_their_labels_when_the_order_changes(index, first_read):
    table = numbered(90).set_axis(INDEXES[index](90))
    model, reads = pmc.MBIClassifier().fit(table, "y"), []

    def read(part):
        reads.append(None)
        is_sorted = first_read == "sorted" and len(reads) <= 3
        return part.sort_index() if is_sorted else part.sample(frac=1, random_state=len(reads))

    lazy = parted(table, [40, 40]).map_partitions(read, meta=table.head(0))
    found = model.log_density(lazy.drop(columns="y"), label=lazy["y"]).compute()
    expected = model.log_density(table, label=table["y"])
    pairs = [each.to_series().reset_index(name="v") for each in (found, expected)]
    pd.testing.assert_frame_equal(*(p.sort_values("v", ignore_index=True) for p in pairs))


def test_answers_after_dasks_own_shuffles():
    table = numbered()
    model, lazy = pmc.MBIClassifier().fit(table, "y"), dd.from_pandas(table, npartitions=6)
    expected = model.log_density(table, label=table["y"])
    with dask.config.set(scheduler="threads", num_workers=4):
        for moved in (lazy.shuffle("key"), lazy.sort_values("key")):
            found = model.log_density(moved, label=table["y"]).compute()
            xr.testing.assert_allclose(found.sortby("obs"), expected)


def test_other_rows_at_the_next_read_are_an_error():
    table = numbered(90)
    model = pmc.MBIClassifier().fit(table, "y")
    with pytest.raises(ValueError, match="other rows"):
        model.predict_proba(restless(parted(table, [40]), frac=0.5)).compute()


def test_a_label_stays_with_its_row_when_no_index_tells():
    table = numbered()
    lazy = restless(parted(table, [200]), frac=1, ignore_index=True)
    found = pmc.MBIClassifier().fit(lazy[["a", "b"]], lazy["y"], covariates=lazy[["c"]])
    expected = pmc.MBIClassifier().fit(table[["a", "b", "c", "y"]], "y", covariates="c")
    xr.testing.assert_allclose(found.predict_proba(table), expected.predict_proba(table))


@pytest.mark.parametrize("write_index", [True, False])
def test_parquet_columns_beside_their_table(tmp_path, write_index):
    table = numbered().drop(columns="key")
    for name in ("first", "second"):
        dd.from_pandas(table, npartitions=6).to_parquet(tmp_path / name, write_index=write_index)
    lazy, again = (dd.read_parquet(tmp_path / name) for name in ("first", "second"))
    model, X = pmc.MBIClassifier().fit(table, "y"), lazy.drop(columns="y")
    expected = model.log_density(table, label=table["y"])
    for y in (lazy["y"], again["y"], lazy["y"].values, da.from_array(table["y"].values, 70)):
        fitted = pmc.MBIClassifier().fit(X, y)
        np.testing.assert_allclose(fitted.log_density(X, label=y), expected)
    arrays = pmc.MBIClassifier().fit(X.values, lazy["y"].values)
    np.testing.assert_allclose(arrays.log_density(X.values, label=lazy["y"].values), expected)


def test_a_dataset_whose_variables_are_chunked_unequally():
    table = numbered(120)[["a", "b", "y"]]
    data = xr.Dataset.from_dataframe(table)
    data = data.assign(a=data["a"].chunk(40), y=data["y"].chunk(50))
    found = pmc.MBIClassifier().fit(data, "y").predict_proba(data)
    np.testing.assert_allclose(found, pmc.MBIClassifier().fit(table, "y").predict_proba(table))


@pytest.mark.parametrize("stray", ["see note", "1,5", "<0.1"])
@pytest.mark.parametrize("as_text", [True, False])
def test_the_error_names_a_stray_cell_far_down(stray, as_text):
    table = numbered(6000)[["a", "y"]]
    table["a"] = table["a"].map(str if as_text else float).astype(object)
    table.loc[5900, "a"] = stray
    for X in (table, parted(table, [2500])):
        with pytest.raises(ValueError, match=f"'a' .*numbers.*'{stray}'"):
            pmc.MBIClassifier().fit(X, "y")
