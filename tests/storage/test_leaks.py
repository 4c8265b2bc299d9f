"""Apart from extremes and true point masses, no file or synthetic row holds a row's values."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pm_copula as pmc

CLASSIFIERS = [pmc.YADA, lambda: pmc.YADA("empirical"), pmc.MBIClassifier, pmc.CopulaClassifier]


def people(rows):
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(
        {"age": rng.integers(18, 90, rows), "kg": rng.normal(70, 9, rows).round(3)}
    )
    table["income"] = rng.lognormal(10, 0.5, rows).round(2)
    return table.assign(group=["rare", *rng.choice(["a", "b"], rows - 1)])


def stored_floats(model, folder):
    model.save(folder / "model.nc")
    with xr.open_dataset(folder / "model.nc") as file:
        return file["floats"].values.round(6)


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("copies", [1, 2, 3])
def test_a_class_of_one_person_is_neither_drawn_nor_stored(kind, copies, tmp_path):
    table = people(300)
    model = kind().fit(pd.concat([table[:1]] * copies + [table[1:]], ignore_index=True), "group")
    drawn = pmc.to_frame(model.sample(500, label="rare", random_seed=1))
    for name in ("kg", "income"):
        assert (drawn[name] == table[name][0]).sum() <= 1
        assert drawn[name].std() > 0.1 * table[name].std()
        assert table[name][0] not in stored_floats(model, tmp_path)


@pytest.mark.parametrize("kind", [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor])
@pytest.mark.parametrize("rows", [21, 101, 201])
def test_a_file_lists_no_column(kind, rows, tmp_path):
    table = people(rows)[1:]
    stored = stored_floats(
        kind().fit(table, "group" if kind in CLASSIFIERS else "income"), tmp_path
    )
    for name in ("kg", "income"):
        by_class = table.groupby("group")[name]
        inner = table[name][~table[name].isin([*by_class.min(), *by_class.max()])]
        # A mean of rounded values can equal another by chance.
        assert np.isin(inner, stored).sum() <= 1


def test_a_value_that_different_people_share_is_a_point_mass():
    table = people(300)
    table.loc[:3, ["group", "income"]] = "rare", 1234.5
    drawn = pmc.to_frame(pmc.YADA().fit(table, "group").sample(50, label="rare", random_seed=1))
    assert (drawn["income"] == 1234.5).all() and drawn["kg"].is_unique


def test_rows_that_are_all_recorded_thrice_make_no_heaps(tmp_path):
    table = people(100).drop(columns="group")
    model = pmc.YADA().fit(pd.concat([table] * 3, ignore_index=True))
    assert np.isin(table["income"], stored_floats(model, tmp_path)).sum() <= 3
    assert (
        pmc.to_frame(model.sample(500, random_seed=1))["income"].isin(table["income"]).mean() < 0.02
    )


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("count", [80, 300])
def test_people_with_several_visits_are_not_copied(count, declared, tmp_path):
    rng = np.random.default_rng(0)
    born = pd.Timestamp("1950") + pd.to_timedelta(rng.choice(18000, count, replace=False), "D")
    each = pd.DataFrame({"born": born, "income": rng.lognormal(10.5, 0.5, count).round(2)})
    each["height"] = rng.normal(170, 9, count).round(1)
    table = each.loc[each.index.repeat(4)].sample(frac=1, random_state=0)
    groups = table.index.to_numpy() if declared else None
    table = table.assign(pressure=rng.normal(125, 12, len(table)).round()).reset_index(drop=True)
    model = pmc.YADA(components=1).fit(table, groups=groups)
    drawn = pmc.to_frame(model.sample(2000, random_seed=1))
    assert drawn["income"].isin(each["income"]).mean() < 0.02
    assert np.isin(each["income"], stored_floats(model, tmp_path)).sum() <= 2
    assert "determines" not in repr(model) and "income heaps" not in repr(model)


@pytest.mark.parametrize("kind", [lambda: pmc.YADA(components=1), pmc.MBIRegressor])
@pytest.mark.parametrize(
    ("count", "visits", "other"),
    [(30, 3, "born"), (200, 6, "age"), (60, 5, "name"), (40, 25, "born"), (10, 10, None)],
)
def test_two_columns_or_a_group_tell_a_person(kind, count, visits, other, tmp_path):
    rng = np.random.default_rng(0)
    each = pd.DataFrame({"income": rng.lognormal(10.5, 0.5, count).round(2)})
    each["born"], each["age"] = rng.integers(18000, size=count), rng.integers(20, 80, count)
    each["name"] = pd.Categorical(each.index.astype(str))
    table = each.loc[each.index.repeat(visits), ["income", *([other] if other else [])]]
    table = table.assign(pressure=rng.normal(125, 12, len(table))).sample(frac=1, random_state=0)
    model, groups = kind(), None if other else table.index.to_numpy()
    label = None if isinstance(model, pmc.YADA) else "pressure"
    model.fit(table.reset_index(drop=True), label, groups=groups)
    inner = each["income"].sort_values()[1:-1]
    assert pmc.to_frame(model.sample(2000, random_seed=1))["income"].isin(inner).mean() < 0.01
    assert not np.isin(inner, stored_floats(model, tmp_path)).any()


def test_large_groups_leave_a_shared_value_its_share():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1000), "y": rng.random(1000) < 0.5})
    table["claim"] = (rng.random(1000) < 0.3) * rng.gamma(3, size=1000)
    model = pmc.MBIClassifier().fit(table, "y", groups=np.arange(1000) % 10)
    claims = pmc.to_frame(model.sample(4000, random_seed=1))["claim"]
    assert (claims == 0).mean() == pytest.approx(0.7, abs=0.04)


@pytest.mark.parametrize("chiefs", [1, 2])
def test_a_level_of_few_people_does_not_give_their_pay(chiefs, tmp_path):
    rng = np.random.default_rng(0)
    job = np.append(rng.choice(list("abcdefgh"), 300), ["chief"] * chiefs)
    pay = dict(zip("abcdefgh", np.linspace(21000, 64000, 8).round(2), strict=True))
    table = pd.DataFrame({"job": job, "pay": [pay.get(name, 48213.57) for name in job]})
    model = pmc.YADA(components=1).fit(table.assign(x=rng.normal(size=len(job))))
    drawn = pmc.to_frame(model.sample(200, given={"job": "chief"}, random_seed=1))
    assert (drawn["pay"] != 48213.57).all() and 48213.57 not in stored_floats(model, tmp_path)
    others = pmc.to_frame(model.sample(500, random_seed=1)).query("job != 'chief'")
    assert others["pay"].equals(others["job"].map(pay))
