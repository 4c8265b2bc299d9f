"""One netCDF file for a fitted model: a JSON description, and flat arrays that it points into."""

import json
import os
import time
import uuid
import zlib
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import pm_copula
from pm_copula.storage.codec import Types, build, describe
from pm_copula.storage.migrations import FORMAT, check_readable, migrated

# For each kind of array, the variable that holds them all, end to end, and its type.
POOLS = {"f": ("floats", np.float64), "i": ("integers", np.int64), "b": ("flags", np.uint8)}
# What h5netcdf, JSON and the records' constructors raise for a file that is not ours.
DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError)
OWNER_ONLY = 0o600
AS_UMASK_ALLOWS = 0o666
DRAFT = ".pm_copula"
ABANDONED_AFTER = 3600  # seconds without a write


def write(path: str | os.PathLike, content: Any, types: Types) -> None:
    """Write ``content`` beside ``path`` and then move it there, so a failure harms nothing."""
    dataset = _dataset(describe(content, types))
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The folder {str(target.parent)!r} does not exist.")
    stem = f"{DRAFT}-{sha256(os.fsencode(target.name)).hexdigest()[:16]}"
    earlier = list(target.parent.glob(f"{DRAFT}-*.tmp"))
    draft = target.with_name(f"{stem}-{uuid.uuid4().hex}.tmp")
    # The file that is replaced may be private, so nobody else may open its draft.
    draft.touch(OWNER_ONLY if target.exists() else AS_UMASK_ALLOWS, exist_ok=False)
    try:
        dataset.to_netcdf(draft, engine="h5netcdf")
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except FileNotFoundError:
        # A simultaneous save to the same path has removed the draft, and counts as the later one.
        if draft.exists() or not target.exists():
            raise
    finally:
        draft.unlink(missing_ok=True)
    _remove_abandoned(earlier, stem)


def _remove_abandoned(drafts: list[Path], stem: str) -> None:
    """Remove what killed saves left: drafts of the file just written, and old ones of any."""
    for draft in drafts:
        with suppress(OSError):  # it may be gone already, or another user's
            if draft.name.startswith(stem) or time.time() - draft.stat().st_mtime > ABANDONED_AFTER:
                draft.unlink()


def read(path: str | os.PathLike, types: Types) -> Any:
    """Read what this or an earlier release wrote, building none but the given types."""
    name = repr(os.fspath(path))
    with Path(path).expanduser().open("rb") as file:
        try:
            with xr.open_dataset(file, engine="h5netcdf", decode_cf=False) as dataset:
                version = int(dataset.attrs["pm_copula_format"])
                if version <= FORMAT:
                    return build(migrated(_description(dataset), version), types)
        except DAMAGE as error:
            problem = f"{name} is damaged, or is not a model that pm_copula saved."
            raise ValueError(problem) from error
    check_readable(name, version)


def _dataset(description: Any) -> xr.Dataset:
    pools: dict[str, list[np.ndarray]] = {kind: [] for kind in POOLS}
    sizes = dict.fromkeys(POOLS, 0)
    starts: dict[tuple, int] = {}

    def place_of(array: np.ndarray) -> dict[str, list]:
        kind = array.dtype.kind.replace("u", "i")
        # An array that several records share is written once.
        memory = array.ctypes.data, array.shape, array.strides, array.dtype
        if memory not in starts:
            starts[memory] = sizes[kind]
            pools[kind].append(array.ravel())
            sizes[kind] += array.size
        return {"array": [kind, starts[memory], array.shape]}

    text = json.dumps(description, default=place_of)
    arrays = {"description": np.frombuffer(text.encode(), np.uint8)}
    for kind, (name, dtype) in POOLS.items():
        # netCDF reads a dimension of length zero as unlimited, so each pool has a spare entry.
        arrays[name] = np.concatenate([*pools[kind], [False]]).astype(dtype)
    attrs = {
        "pm_copula_format": FORMAT,
        "pm_copula_version": pm_copula.__version__,
        "checksum": _checksum(arrays),
    }
    return xr.Dataset({name: (f"{name}_index", a) for name, a in arrays.items()}, attrs=attrs)


def _description(dataset: xr.Dataset) -> Any:
    names = ["description", *(name for name, _ in POOLS.values())]
    arrays = {name: dataset[name].to_numpy() for name in names}
    if _checksum(arrays) != dataset.attrs["checksum"]:
        raise ValueError("The checksum does not match.")

    def with_arrays(item: dict[str, Any]) -> Any:
        if set(item) != {"array"}:
            return item
        kind, start, shape = item["array"]
        pool = arrays[POOLS[kind][0]]
        array = pool[start : start + int(np.prod(shape))].reshape(shape)
        return array.astype(bool) if kind == "b" else array

    return json.loads(arrays["description"].tobytes(), object_hook=with_arrays)


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    return " ".join(f"{zlib.crc32(array.data):08x}" for array in arrays.values())
