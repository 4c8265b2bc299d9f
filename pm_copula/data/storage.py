"""One netCDF file for a fitted model: a JSON description, and flat arrays that it points into."""

import json
import os
import uuid
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pm_copula
from pm_copula.data.codec import decode, encode

FORMAT = 1
POOLS = {"f": ("floats", np.float64), "i": ("integers", np.int64), "b": ("flags", np.uint8)}


def write(path: str | os.PathLike, content: Any) -> None:
    """Write ``content`` beside ``path`` and then move it there, so a failure harms nothing."""
    pools: dict[str, list[np.ndarray]] = {kind: [] for kind in POOLS}
    sizes = dict.fromkeys(POOLS, 0)

    def store(array: np.ndarray) -> list:
        kind = array.dtype.kind.replace("u", "i")
        pools[kind].append(array.ravel())
        sizes[kind] += array.size
        return [kind, sizes[kind] - array.size, array.shape]

    description = json.dumps(encode(content, store))
    arrays = {"description": np.frombuffer(description.encode(), np.uint8)}
    for kind, (name, dtype) in POOLS.items():
        arrays[name] = np.concatenate([*pools[kind], [False]]).astype(dtype)
    attrs = {
        "pm_copula_format": FORMAT,
        "pm_copula_version": pm_copula.__version__,
        "checksum": _checksum(arrays),
    }
    dataset = xr.Dataset({name: (f"{name}_index", a) for name, a in arrays.items()}, attrs=attrs)

    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        dataset.to_netcdf(draft, engine="h5netcdf")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(path: str | os.PathLike, types: Iterable[type]) -> Any:
    """Read what ``write`` wrote, building none but the given types."""
    problem = f"{os.fspath(path)!r} is damaged, or is not a model that pm_copula saved."
    with Path(path).expanduser().open("rb") as file:
        try:
            with xr.open_dataset(file, engine="h5netcdf", decode_cf=False) as dataset:
                version = int(dataset.attrs["pm_copula_format"])
                if version == FORMAT:
                    return _content(dataset, types)
        except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise ValueError(problem) from error
    raise ValueError(
        f"{os.fspath(path)!r} has format {version}, and this release of pm_copula reads format "
        f"{FORMAT}. Upgrade pm_copula to open a newer one."
    )


def _content(dataset: xr.Dataset, types: Iterable[type]) -> Any:
    names = ["description", *(name for name, _ in POOLS.values())]
    arrays = {name: dataset[name].to_numpy() for name in names}
    if _checksum(arrays) != dataset.attrs["checksum"]:
        raise ValueError("The checksum does not match.")

    def fetch(place: list) -> np.ndarray:
        kind, start, shape = place
        array = arrays[POOLS[kind][0]][start : start + int(np.prod(shape))].reshape(shape)
        return array.astype(bool) if kind == "b" else array

    return decode(json.loads(arrays["description"].tobytes()), fetch, types)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return " ".join(f"{zlib.crc32(array.data):08x}" for array in arrays.values())
