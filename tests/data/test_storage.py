import json
import subprocess
import sys
from pathlib import Path

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pm_copula as pmc
from pm_copula.data import storage

SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def model(penguins):
    return pmc.MBIClassifier().fit(penguins, "species")


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


@pytest.mark.parametrize(
    "name", ["YADA", "MBIClassifier", "MBIRegressor", "CopulaClassifier", "CopulaRegressor"]
)
def test_format_1_files_open_whole(penguins, name):
    """The files and answers were written once, and no later release may rewrite them."""
    model, rows = pmc.load(SAVED / f"{name}-1.nc"), penguins.iloc[[0, 3, 8, 160, 300]]
    expected = json.loads((SAVED / "answers-1.json").read_text())[name]
    closed_form = model.predict(rows, draws=0).closed_form
    assert type(model).__name__ == name
    np.testing.assert_allclose(
        closed_form["log_probability" if "category" in closed_form.dims else "mean"],
        expected["posterior"],
        rtol=1e-9,
        atol=1e-9,
    )
    np.testing.assert_allclose(model.log_density(rows), expected["log_density"], rtol=1e-9)
    np.testing.assert_allclose(model.confidence(rows)["p_value"], expected["p_value"], rtol=1e-9)
    assert pmc.to_frame(model.sample(5)).shape == (5, penguins.shape[1])
    if hasattr(model, "update"):
        assert model.update(penguins.dropna()).posterior_.nu > model.posterior_.nu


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


@pytest.mark.parametrize("kind", [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier])
def test_the_file_does_not_grow_with_the_rows(kind, tmp_path):
    sizes = []
    for n in (5000, 20_000):
        kind().fit(np.random.default_rng(0).normal(size=(n, 3)), np.arange(n) % 2).save(
            tmp_path / "model.nc"
        )
        sizes.append((tmp_path / "model.nc").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_a_failed_write_leaves_the_earlier_file(model, path, monkeypatch):
    def fail(self, target, **_):
        Path(target).write_bytes(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_damaged_foreign_and_newer_files_are_errors(path):
    whole = path.read_bytes()
    with h5netcdf.File(path, "a") as file:
        file.attrs["pm_copula_format"] = 2
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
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
    storage.write(path, ["YADA", {}, pmc.AR1(0.5)])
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
