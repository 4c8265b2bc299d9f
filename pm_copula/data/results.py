"""The one result builder, and the labels of rows and draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import pm_copula
from pm_copula._compat import arviz_groups, arviz_object
from pm_copula.data.cells import level_array


def result(**groups: xr.Dataset | None) -> Any:
    """Build the ArviZ object of the groups that are not None."""
    stamp = {"inference_library": "pm_copula", "inference_library_version": pm_copula.__version__}
    datasets = {name: data.assign_attrs(stamp) for name, data in groups.items() if data is not None}
    return arviz_object(datasets)


def group(idata: Any, name: str, source: str) -> xr.Dataset:
    """Return one group of an ArviZ object, or say which method makes a result that has it."""
    is_result = hasattr(idata, "groups") and not isinstance(idata, pd.DataFrame)
    groups = arviz_groups(idata) if is_result else {}
    if name not in groups:
        raise ValueError(f"The result lacks the group {name!r}, which comes from {source}.")
    return groups[name]


def obs_coordinate(index: pd.Index) -> dict[str, Any]:
    """Return a table's index as the ``obs`` coordinate, in a type that netCDF can hold."""
    if isinstance(index, pd.MultiIndex):
        return {"obs": np.array([", ".join(map(str, key)) for key in index], dtype=str)}
    plain = isinstance(index.dtype, np.dtype) and index.dtype != object
    return {"obs": index.rename("obs") if plain else level_array(index)}


def as_draws(values: Any, dims: Sequence[str] = ()) -> xr.DataArray:
    """Label independent draws. They form two chains, so that ArviZ's diagnostics are defined."""
    chains = 2 if len(values) % 2 == 0 else 1
    shape = (chains, len(values) // chains)
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    return xr.DataArray(values.reshape(*shape, *values.shape[1:]), coords, (*coords, *dims))


def per_class(values: xr.DataArray, classes: Sequence[Any]) -> xr.DataArray:
    """Label the ``category`` dimension, or drop it if there are no classes."""
    return (
        values.assign_coords(category=level_array(classes)) if classes else values.isel(category=0)
    )


def beside_variables(data: xr.Dataset, variables: Mapping[Any, xr.Variable]) -> xr.Dataset:
    """Add variables that can be selected by name, but that ArviZ passes over: as coordinates."""
    # netCDF lists coordinates apart by spaces. A name with one must be a dimension's name too.
    spaced = [name for name in variables if " " in name]
    anchors = {f"_{name.replace(' ', '_')}_{i}": (name, [0]) for i, name in enumerate(spaced)}
    return data.assign_coords({**variables, **anchors})
