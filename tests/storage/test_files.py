import json
import os
import subprocess
import sys
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pm_copula as pmc
from pm_copula.storage import file as model_file
from pm_copula.storage.migrations import FORMAT


@pytest.fixture(scope="module")
def model(penguins):
    return pmc.MBIClassifier().fit(penguins, "species")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


def test_a_new_process_answers_alike_without_importing_pymc(model, path):
    row = {c.name: [None] for c in model.state_.schema.features} | {"body_mass_g": [4321]}
    script = f"""
import sys, pm_copula as pmc
model = pmc.load({str(path)!r})
print(model.predict_proba({row!r}).values.tolist())
assert not {{"pymc", "pytensor", "numba"}} & set(sys.modules)
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert json.loads(printed) == model.predict_proba(row).values.tolist()


def test_options_survive(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.linspace(0, 1, 30)
    prior = pmc.ConjugatePrior(np.zeros((3, 2)), np.eye(3).tolist(), np.eye(2), 3)
    model = pmc.MBIRegressor(
        prior, "spline", knots=np.array([0, 0.5, 1]), kinds={0: "continuous"}
    ).fit(X, y)
    model.save(tmp_path / "model.nc")
    assert (
        pmc.load(tmp_path / "model.nc").merge(model).log_evidence()
        == model.merge(model).log_evidence()
    )


@pytest.mark.parametrize(
    "unfitted", [pmc.YADA(components=1), pmc.MBIClassifier(), pmc.CopulaClassifier(components=1)]
)
def test_the_file_does_not_grow_with_the_rows(unfitted, tmp_path):
    sizes = []
    for n in (5000, 20_000):
        X, y = np.random.default_rng(0).normal(size=(n, 3)), np.arange(n) % 2
        unfitted.fit(X, y).save(tmp_path / "model.nc")
        sizes.append((tmp_path / "model.nc").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_an_array_that_records_share_is_written_once_and_other_views_of_it_apart(path):
    square = np.arange(40_000.0).reshape(200, 200)
    model_file.write(path, [square, square[:]], {})
    assert path.stat().st_size < 1.5 * square.nbytes
    views = [square, square.T, square[:100], square[100:], square.view(np.int64), square > 5]
    model_file.write(path, views, {})
    for read, written in zip(model_file.read(path, {}), views, strict=True):
        np.testing.assert_array_equal(read, written, strict=True)


def test_a_failed_write_leaves_the_earlier_file(model, path, monkeypatch):
    def fail(self, target, **_):
        Path(target).write_bytes(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_later_saves_remove_the_drafts_of_killed_ones(model, path):
    script = f"""
import os, pm_copula as pmc
os.fsync = lambda file: os._exit(9)
pmc.load({str(path)!r}).save({str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    [draft] = set(path.parent.iterdir()) - {path}
    other = path.with_name("other.nc")
    model.save(other)
    assert draft.exists()  # it might still be in use
    model.save(path)
    assert set(path.parent.iterdir()) == {path, other}
    draft.touch()
    os.utime(draft, (0, 0))
    model.save(other)
    assert not draft.exists()


def test_a_save_that_another_overtakes_leaves_a_whole_file(model, path, monkeypatch):
    write = xr.Dataset.to_netcdf

    def overtaken(dataset, draft, **options):
        write(dataset, draft, **options)
        monkeypatch.undo()
        model.save(path)

    monkeypatch.setattr(xr.Dataset, "to_netcdf", overtaken)
    model.save(path)
    assert list(path.parent.iterdir()) == [path] and repr(pmc.load(path)) == repr(model)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_draft_is_no_more_open_than_the_file_it_replaces(model, path, monkeypatch, mode):
    modes, write = [], xr.Dataset.to_netcdf

    def watched(dataset, draft, **options):
        write(dataset, draft, **options)
        modes.append(draft.stat().st_mode & 0o777)

    path.chmod(mode)
    monkeypatch.setattr(xr.Dataset, "to_netcdf", watched)
    model.save(path)
    assert modes == [0o600] and path.stat().st_mode & 0o777 == mode


def test_a_subclass_is_saved_as_the_model_that_it_extends(penguins, path):
    class Mine(pmc.MBIClassifier):
        pass

    Mine().fit(penguins, "species").save(path)
    assert type(pmc.load(path)) is pmc.MBIClassifier


def test_damaged_foreign_and_newer_files_are_errors(path):
    whole = path.read_bytes()
    with h5netcdf.File(path, "a") as file:
        file.attrs["pm_copula_format"] = FORMAT + 1
    with pytest.raises(ValueError, match=f"format {FORMAT + 1}.*Upgrade"):
        pmc.load(path)
    count = whole.index(np.float64(152).tobytes())
    for content in (
        whole[: len(whole) // 2],
        b"",
        b"species,island\n",
        whole[:count] + b"\x01" + whole[count + 1 :],
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged, or is not a model"):
            pmc.load(path)
    xr.Dataset({"a": ("x", [1])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a model"):
        pmc.load(path)
    with pytest.raises(FileNotFoundError):
        pmc.load(path.with_name("absent.nc"))


def test_loading_builds_only_the_listed_types(path):
    model_file.write(path, pmc.AR1(0.5), {"AR1": pmc.AR1})
    with pytest.raises(ValueError, match="not a model"):
        pmc.load(path)


def test_levels_of_any_common_type_survive(tmp_path):
    codes = np.arange(24) % 2
    table = pd.DataFrame(
        {
            "x": np.random.default_rng(0).normal(size=24),
            "period": pd.period_range("2020", periods=2, freq="M")[codes],
            "when": pd.Categorical(pd.date_range("2020", periods=2, tz="Asia/Tokyo")[codes]),
            "range": pd.cut(codes, 2),
        }
    )
    pmc.YADA().fit(table).save(tmp_path / "model.nc")
    drawn = pmc.to_frame(pmc.load(tmp_path / "model.nc").sample(50, random_seed=0))
    assert all(set(drawn[name]) == set(table[name]) for name in ("period", "when", "range"))
