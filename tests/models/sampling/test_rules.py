"""Rules that every real row obeys are found, said, saved and obeyed."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pm_copula as pmc
from pm_copula.data import source

N = 600
START = pd.Timestamp("2020-01-06")


def days(counts):
    return pd.to_timedelta(counts, "D")


def stays(rng):
    start = START + days(rng.integers(1400, size=N))
    return {"start": start, "end": start + days(rng.integers(1, 15, N))}


def prices(rng):
    first = rng.lognormal(4, 0.3, N)
    last = first * rng.lognormal(0, 0.02, N)
    low, high = np.sort([first, last], axis=0) + [[-1], [1]] * rng.exponential(1, (2, N))
    return {
        "low": low.round(2),
        "open": first.round(2),
        "close": last.round(2),
        "high": high.round(2),
    }


def accounts(rng):
    cost = rng.gamma(4, 100, N).round(2)
    revenue = (cost * rng.lognormal(0.1, 0.2, N)).round(2)
    return {"profit": (revenue - cost).round(2), "cost": cost, "revenue": revenue}


def totals(rng):
    a, b, c = rng.gamma(2, 20, (3, N)).round()
    return {"a": a, "b": b, "both": a + b, "c": c, "all": a + b + c}


def places(rng):
    town = rng.integers(16, size=N)
    names = {
        "town": np.char.add("t", town.astype(str)),
        "region": np.array(list("wxyz"))[town // 4],
    }
    return {**names, "height": (100 * np.sin(town)).round(1)}


def bookings(rng):
    table = stays(rng)
    return {**table, "nights": (table["end"] - table["start"]).days}


def pair_up(table, *names):
    return set(table[list(names)].itertuples(index=False))


# For each case: the columns, what print(model) says, and what holds in every row given the table.
CASES = {
    "step": (
        lambda rng: {"a": 250 * rng.integers(1, 400, N)},
        "a moves in steps of 250",
        lambda t, _: (t["a"] % 250 == 0) & (t["a"] > 0),
    ),
    "cents": (
        lambda rng: {"a": (rng.integers(0, 90, N) + 0.99).round(2)},
        "a moves in steps of 1",
        lambda t, _: ((t["a"] % 1).round(9) == 0.99) & (t["a"] > 0),
    ),
    "thirds": (
        lambda rng: {"a": rng.integers(-200, 200, N) / 3},
        "a moves in steps of 0.333333",
        lambda t, _: t["a"] == (3 * t["a"]).round() / 3,
    ),
    "quarter hours": (
        lambda rng: {"a": START + pd.to_timedelta(15 * rng.integers(9000, size=N), "min")},
        "a moves in steps of 15 minutes",
        lambda t, _: t["a"] == t["a"].dt.floor("15min"),
    ),
    "mondays": (
        lambda rng: {"a": START + days(7 * rng.integers(200, size=N))},
        "a moves in steps of 1 week",
        lambda t, _: t["a"].dt.day_of_week == 0,
    ),
    "first days": (
        lambda rng: {"a": rng.choice(pd.date_range("1965", periods=90, freq="MS"), N)},
        "a is the first day of a month",
        lambda t, _: t["a"].dt.day == 1,
    ),
    "quarters' ends": (
        lambda rng: {"a": rng.choice(pd.date_range("2000", periods=60, freq="QE"), N)},
        "a is the last day of one month in 3",
        lambda t, _: t["a"].dt.is_quarter_end,
    ),
    "weekdays": (
        lambda rng: {"a": pd.bdate_range("2020", periods=N, tz="Europe/Paris")},
        "a is never a Saturday or Sunday",
        lambda t, _: t["a"].dt.day_of_week < 5,
    ),
    "share": (lambda rng: {"a": rng.beta(5, 1, N)}, "a is at most 1", lambda t, _: t["a"] <= 1),
    "stays": (stays, "start < end", lambda t, _: t["start"] < t["end"]),
    "chains": (
        prices,
        "open and close [<≤] high",
        lambda t, _: (
            (t["low"] <= t[["open", "close"]].min(axis=1))
            & (t[["open", "close"]].max(axis=1) <= t["high"])
        ),
    ),
    "difference": (
        accounts,
        r"revenue = profit \+ cost",
        lambda t, _: (abs(t["revenue"] - t["cost"] - t["profit"]) < 1e-9) & (t["cost"] > 0),
    ),
    "nested totals": (
        totals,
        r"both = a \+ b",
        lambda t, _: (
            (t["both"] == t["a"] + t["b"]) & (t["all"] == t["both"] + t["c"]) & (t.min(axis=1) > -9)
        ),
    ),
    "shares of a whole": (
        lambda rng: dict(zip("abc", (100 * rng.dirichlet([2, 3, 4], N)).round(1).T, strict=True)),
        r"c = 100 - a - b, up to rounding",
        lambda t, _: (
            (abs(t["a"] + t["b"] + t["c"] - 100) < 0.11) & (t[list("abc")].min(axis=1) >= 0)
        ),
    ),
    "rounded line": (
        lambda rng: {"C": (c := rng.normal(15, 8, N).round(1)), "F": (1.8 * c + 32).round()},
        r"F = 1.8 × C \+ 32, up to rounding",
        lambda t, _: abs(t["F"] - 1.8 * t["C"] - 32) < 0.501,
    ),
    "dates and a count": (
        bookings,
        r"nights = end / 86400 - start / 86400(?:\n|$)",
        lambda t, _: (t["end"] - t["start"]).dt.days == t["nights"],
    ),
    "places": (
        places,
        "town determines height",
        lambda t, real: pd.Series(
            [pair_up(t, "town", "region", "height") <= pair_up(real, "town", "region", "height")]
        ),
    ),
    "bands": (
        lambda rng: {"age": (age := rng.integers(18, 70, N)), "band": np.where(age < 40, "y", "o")},
        "age determines band",
        lambda t, _: (t["age"] < 40) == (t["band"] == "y"),
    ),
}


def table_of(case):
    rng = np.random.default_rng(0)
    return pd.DataFrame(CASES[case][0](rng)).assign(x=rng.normal(size=N))


def synthetic(model, n=3000, **options):
    return pmc.to_frame(model.sample(n, random_seed=1, **options))


def distance(first, second):
    first, second = (pd.to_numeric(x).to_numpy(float) for x in (first, second))
    return stats.ks_2samp(first, second, method="asymp").statistic


MIXED = [
    pytest.param(c, "auto", marks=pytest.mark.slow) for c in ("chains", "places", "difference")
]


@pytest.mark.parametrize(("case", "components"), [*((case, 1) for case in CASES), *MIXED])
def test_a_rule_is_found_saved_and_obeyed(case, components, tmp_path):
    table, (_, said, holds) = table_of(case), CASES[case]
    pmc.YADA(components=components).fit(table).save(tmp_path / "model.nc")
    model = pmc.load(tmp_path / "model.nc")
    assert pd.Series([repr(model)]).str.contains(said).all(), repr(model)
    drawn = synthetic(model)
    assert holds(drawn, table).all()
    pd.testing.assert_series_equal(drawn.dtypes, table.dtypes)
    for name in table.select_dtypes(["number", "datetime", "datetimetz"]):
        assert distance(drawn[name], table[name]) < 0.06, name

    hidden = np.random.default_rng(1).random(table.shape) < 0.4
    gappy = table.mask(hidden).head(100)
    imputed = pmc.to_frame(model.impute(gappy, draws=1, random_seed=1)).loc[0]
    assert imputed.notna().all(axis=None) and holds(imputed, table).all()
    assert ((imputed == gappy) | hidden[:100]).all(axis=None)


def test_rules_can_be_turned_off():
    table = table_of("stays")
    plain = pmc.YADA(components=1, rules=None).fit(table)
    assert "rules:" not in repr(plain) and not CASES["stays"][2](synthetic(plain), table).all()
    with pytest.raises(ValueError, match="rules must be"):
        pmc.YADA(rules=True).fit(table)


def test_gaps_between_ordered_columns_keep_their_distribution():
    for case, pairs in (
        ("stays", [("start", "end")]),
        ("chains", [("low", "open"), ("close", "high"), ("low", "high")]),
    ):
        table = table_of(case)
        drawn = synthetic(pmc.YADA(components=1).fit(table))
        for lower, upper in pairs:
            assert distance(*(t[upper] - t[lower] for t in (drawn, table))) < 0.07


def test_a_mean_is_found_although_no_row_is_complete():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 10, (N, 24)).round(1)).add_prefix("c")
    table["mean"] = table[["c3", "c9", "c20"]].mean(axis=1).round(2)
    model = pmc.YADA(components=1).fit(table.mask(rng.random(table.shape) < 0.3))
    assert repr(model).endswith("rules:\n    mean = c3 / 3 + c9 / 3 + c20 / 3, up to rounding")


def test_heaps_keep_their_shares_and_ranks():
    rng = np.random.default_rng(0)
    exact = rng.lognormal(7, 0.5, 3000)
    pay = np.where(rng.random(3000) < 0.6, exact.round(-2), exact.round())
    table = pd.DataFrame({"pay": pay, "x": np.log(exact) + rng.normal(0, 0.3, 3000)})
    model = pmc.YADA(components=1).fit(table)
    drawn = synthetic(model, 20_000)
    assert "pay heaps on" in repr(model)
    assert (drawn["pay"] % 100 == 0).mean() == pytest.approx(np.mean(pay % 100 == 0), abs=0.03)
    assert (drawn["pay"] == 1000).mean() == pytest.approx(np.mean(pay == 1000), rel=0.15)
    assert drawn.corr("spearman")["x"]["pay"] == pytest.approx(
        table.corr("spearman")["x"]["pay"], abs=0.02
    )


@pytest.mark.parametrize("side", [-1, 1])
def test_the_heaped_column_of_an_order_keeps_its_heaps(side):
    rng = np.random.default_rng(0)
    price = rng.normal(3000, 300, 1500).round()
    exact = price + side * (50 + rng.exponential(200, 1500))
    offer = np.where(rng.random(1500) < 0.8, exact.round(-2), exact.round())
    drawn = synthetic(
        pmc.YADA(components=1).fit(pd.DataFrame({"price": price, "offer": offer})), 5000
    )
    assert (side * (drawn["offer"] - drawn["price"]) >= 0).all()
    assert (drawn["offer"] % 100 == 0).mean() == pytest.approx(np.mean(offer % 100 == 0), abs=0.04)


@pytest.mark.parametrize("seed", range(2))
def test_a_part_of_a_whole_keeps_its_shape_and_is_often_all_of_it(seed):
    rng = np.random.default_rng(seed)
    due = rng.uniform(50, 1000, N).round(2)
    paid = pd.Series(due * np.where(rng.random(N) < 0.4, 1, rng.random(N))).round(2)
    drawn = synthetic(pmc.YADA(components=1).fit(pd.DataFrame({"due": due, "paid": paid})))
    assert drawn["paid"].between(0, drawn["due"]).all() and distance(drawn["paid"], paid) < 0.06
    assert (drawn["paid"] == drawn["due"]).mean() == pytest.approx(np.mean(paid == due), abs=0.04)


def test_copies_of_a_few_people_make_no_heap():
    table = pd.DataFrame(np.random.default_rng(0).lognormal(10, 1, (N, 2)).round(2))
    assert "heaps" not in repr(pmc.YADA(components=1).fit(pd.concat([table, *[table.head(3)] * 5])))


def test_weekdays_stay_equally_common():
    weekday = synthetic(pmc.YADA(components=1).fit(table_of("weekdays")), 10_000)[
        "a"
    ].dt.day_of_week
    np.testing.assert_allclose(weekday.value_counts(normalize=True), 0.2, atol=0.015)


@pytest.mark.parametrize("label", [None, "loan"])
def test_a_blank_column_is_left_blank_but_imputed(label):
    rng = np.random.default_rng(0)
    loan = rng.random(N) < 0.4
    table = pd.DataFrame({"loan": loan, "balance": rng.lognormal(8, 0.5, N), "x": rng.normal(loan)})
    table["fixed"] = pd.array(rng.random(N) < 0.5, "boolean")
    table.loc[~loan, ["balance", "fixed"]] = None
    model = pmc.YADA(components=1).fit(table, label)
    assert "balance is blank where loan is False" in repr(model)
    for drawn in (synthetic(model), synthetic(model, 40, partitions=2).compute()):
        assert drawn["balance"].notna().equals(drawn["loan"]) and drawn["fixed"].notna().equals(
            drawn["loan"]
        )
        pd.testing.assert_series_equal(drawn.dtypes, table.dtypes)
    assert distance(synthetic(model)["balance"].dropna(), table["balance"].dropna()) < 0.08
    for given in (3000.0, slice(3000, None)):
        assert synthetic(model, 50, given={"balance": given})["loan"].all()
    imputed = pmc.to_frame(model.impute(table.assign(loan=None), draws=1, random_seed=0)).loc[0]
    assert imputed.notna().all(axis=None) and imputed["loan"][loan].all()


def test_observed_cells_are_kept_where_they_break_a_rule():
    model = pmc.YADA(components=1).fit(table_of("stays"))
    backwards = pd.DataFrame({"start": [START], "end": [START - days(3)], "x": [np.nan]})
    imputed = pmc.to_frame(model.impute(backwards, draws=2, random_seed=0))
    assert (imputed["end"] == START - days(3)).all() and imputed["x"].notna().all()


def test_a_given_cell_is_met_by_the_others():
    drawn = synthetic(
        pmc.YADA(components=1).fit(table_of("nested totals")), 50, given={"all": 12.0}
    )
    assert (drawn[list("abc")].sum(axis=1) == 12).all() and (drawn[list("abc")] >= 0).all(axis=None)
    table = table_of("places")
    towns = synthetic(pmc.YADA(components=1).fit(table), 2000, given={"region": "x"})["town"]
    shares = (
        t.value_counts(normalize=True).sort_index()
        for t in (towns, table["town"][table["region"] == "x"])
    )
    np.testing.assert_allclose(*shares, atol=0.04)


@pytest.mark.slow
def test_classes_keep_their_shares_and_their_levels():
    table = table_of("places").join(table_of("chains").drop(columns="x"))
    model = pmc.YADA(components=1).fit(table, "region")
    drawn = synthetic(model, 400, label="uniform")
    assert (drawn["region"].value_counts() == 100).all()
    imputed = pmc.to_frame(model.impute(table.drop(columns="region"), draws=1, random_seed=0))
    assert pair_up(drawn, "town", "region") | pair_up(imputed, "town", "region") == pair_up(
        table, "town", "region"
    )


@pytest.mark.slow
def test_dask_finds_the_same_rules(monkeypatch):
    monkeypatch.setattr(source, "POOL_ROWS", (300, 300))
    cases = ("stays", "difference", "places", "step")
    table = pd.concat(
        [
            table_of(c).drop(columns="x").sample(frac=1, random_state=i, ignore_index=True)
            for i, c in enumerate(cases)
        ],
        axis=1,
    )
    with dask.config.set(scheduler="synchronous"):
        lazy = pmc.YADA(components=1).fit(dd.from_pandas(table[::-1], npartitions=2, sort=False))
    model = pmc.YADA(components=1).fit(table)
    assert repr(lazy) == repr(model) and "start < end" in repr(model)
    pd.testing.assert_frame_equal(*(synthetic(m, 20).astype(object) for m in (lazy, model)))
