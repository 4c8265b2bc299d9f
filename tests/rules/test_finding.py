"""Which rules are found, and that their recoding can be undone. Nothing here fits a density."""

import numpy as np
import pandas as pd
import pytest

from pm_copula.data import source
from pm_copula.data.schema import Schema
from pm_copula.data.source import InMemory
from pm_copula.data.table import Table
from pm_copula.rules.finding import find_rules
from pm_copula.rules.heaps import Heaps

N = 800


def found(frame, label=None, **design):
    table = Table.of(frame, label, **design)
    return find_rules(InMemory.of(Schema.of(table, True, None, None), table).with_profiles())


def said(frame, label=None, **design):
    return "\n".join(found(frame, label, **design)[0].described())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def orders_of_goods(rng):
    town, loan = rng.integers(12, size=N), rng.choice(["none", "car", "home"], N)
    net, tax = rng.gamma(3, 30, (2, N)).round(2)
    placed = rng.integers(1000, size=N)
    columns = {
        "town": np.char.add("t", town.astype(str)),
        "region": np.array(list("xyz"))[town % 3],
        "net": net,
        "tax": tax,
        "gross": (net + tax).round(2),
        "placed": placed,
        "sent": placed + rng.integers(9, size=N),
        "loan": loan,
        "balance": (loan != "none") * rng.gamma(3, 4000, N).round(),
    }
    return pd.DataFrame(columns).join(pd.get_dummies(rng.integers(4, size=N), prefix="by"))


@pytest.mark.parametrize("seed", range(4))
def test_the_free_columns_give_back_the_table(seed):
    rng = np.random.default_rng(seed)
    table = orders_of_goods(rng)
    recoding, free = found(table[rng.permutation(table.columns)])
    names = {column.name for column in free.schema.features}
    assert len(names) == 8 and names > {"town", "net", "tax", "placed", "sent - placed"}

    rows, recoded = free.source.rows, free.recoded(free.source.rows)
    balance = recoding.free.index([c.name for c in recoding.columns].index("balance"))
    assert np.array_equal(np.isnan(recoded.features[:, balance]), table["loan"] == "none")
    drawn = recoding.cells(np.full(rows.features.shape, np.nan))
    unknown = drawn.copy()
    drawn[:, recoding.free] = np.nan_to_num(recoded.features, nan=123.0)
    restored = recoding.filled(unknown, drawn, recoding.shapes)
    np.testing.assert_array_equal(restored[:, : table.shape[1]], rows.features)


@pytest.mark.parametrize("row", range(4))
def test_rows_beyond_the_sample_are_checked_too(rng, row, monkeypatch):
    monkeypatch.setattr(source, "POOL_ROWS", (400, 400))
    table = orders_of_goods(rng).assign(fee=250 * rng.integers(1, 400, N))
    rules = "placed ≤ sent", "gross =", "determines region", "steps of 250"
    assert all(rule in said(table) for rule in rules)
    other_region = "x" if table["region"][row] != "x" else "y"
    table.loc[row, ["sent", "gross", "region", "fee"]] = -1, 1e3, other_region, 251
    assert not any(rule in said(table) for rule in rules)


@pytest.mark.parametrize(("values", "rows", "kept"), [(16, 25, True), (100, 4, False)])
def test_a_few_towns_have_heights_but_many_names_have_no_incomes(rng, values, rows, kept):
    name = rng.permutation(np.arange(values).repeat(rows))
    table = pd.DataFrame({"name": pd.Categorical(name), "number": rng.normal(size=values)[name]})
    assert ("determines" in said(table.assign(x=rng.normal(size=len(name))))) == kept


def test_what_a_class_fixes_stays_in_the_density(rng):
    table = orders_of_goods(rng)[["loan", "balance", "net"]]
    recoding, free = found(table, "loan")
    assert "    balance is 0 where loan is none" in recoding.described()
    assert not np.isnan(free.fair_sample(N).features).any()


def test_the_emptier_column_of_an_order_is_the_one_worked_out(rng):
    end = rng.uniform(0, 1000, N)
    start = np.where(rng.random(N) < 0.25, np.nan, end - rng.exponential(5, N))
    _, free = found(pd.DataFrame({"start": start, "end": end}))
    assert [column.name for column in free.schema.features] == ["end - start", "end"]


def test_no_order_that_would_bend_a_column(rng):
    age = rng.uniform(18, 85, N).round()
    retired = np.where(age > 60, np.minimum(age, rng.normal(62, 3, N).round()), np.nan)
    assert "≤" not in said(pd.DataFrame({"age": age, "retired": retired}))


def test_flags_and_unrelated_units_get_no_order(rng):
    smokes, height = rng.random(N) < 0.5, rng.normal(170, 10, N)
    table = pd.DataFrame({"smokes": 1 * smokes, "heavily": 1 * (smokes & (rng.random(N) < 0.5))})
    table["height"], table["pressure"] = height, height - 12 - rng.uniform(0, 9, N)
    assert not set(said(table)) & set("<≤")


@pytest.mark.parametrize("scale", [1e-3, 1, 2e4, 1e9])
def test_unrounded_numbers_get_no_step(rng, scale):
    assert "steps" not in said(pd.DataFrame(scale * rng.lognormal(0, 0.4, (10_000, 4))))


def test_a_heap_needs_several_declared_groups(rng):
    pay = np.repeat(rng.lognormal(10, 0.5, N // 4).round(2), 4)
    table = pd.DataFrame({"pay": pay, "x": rng.normal(size=N)})
    assert "pay heaps" in said(table)
    assert "pay heaps" not in said(table, groups=np.arange(N) // 4)


def test_the_shares_of_heaps_follow_the_weights(rng):
    pay = rng.lognormal(7, 0.5, 3000)
    pay = np.where(rng.random(3000) < 0.6, pay.round(-2), pay.round())
    weights = np.where(pay == 1000, 5.0, 1.0)
    recoding, _ = found(pd.DataFrame({"pay": pay, "x": rng.normal(size=3000)}), weights=weights)
    [heaps] = recoding.of_kind(Heaps)
    expected = np.average(pay == 1000, weights=weights)
    assert heaps.shares[heaps.values == 1000] == pytest.approx(expected)


def table_without_rules(rng, rows):
    """Columns of assorted kinds, with strong dependence and gaps, but nothing that always holds."""
    width = rng.integers(3, 12)
    loading = rng.uniform(-0.95, 0.95, width)
    z = rng.normal(size=(rows, 1)) * loading
    z += rng.normal(size=(rows, width)) * np.sqrt(1 - loading**2)
    kinds = [
        lambda z: rng.normal(0, 2) + rng.lognormal() * z,
        lambda z: np.exp(rng.normal() + rng.uniform(0.2, 1) * z).round(1),
        lambda z: np.floor(np.exp(rng.normal(1) + z / 2)),
        lambda z: z > rng.normal(),
        lambda z: np.array(list("uvwxy"))[np.digitize(z, np.sort(rng.normal(size=4)))],
        lambda z: np.where(rng.random(rows) < 0.3, np.nan, z),
    ]
    return pd.DataFrame({j: kinds[rng.integers(len(kinds))](z[:, j]) for j in range(width)})


@pytest.mark.parametrize("rows", [30, 300, pytest.param(3000, marks=pytest.mark.slow)])
def test_tables_without_rules_seldom_get_one_between_columns(rows):
    tables = (table_without_rules(np.random.default_rng(i), rows) for i in range(50))
    assert sum(bool(found(table)[0].relations) for table in tables) <= 1
