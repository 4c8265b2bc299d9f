"""Answers and synthetic rows that are worked out a partition at a time, when asked for."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.data.frames import as_frame, as_series, has_index, is_lazy, line_up
from pm_copula.data.on_dask.partitions import (
    check_independent,
    is_dask_frame,
    opaque,
    partitions,
    row_chunks,
)
from pm_copula.data.on_dask.reordering import in_order
from pm_copula.data.results import obs_coordinate
from pm_copula.data.table import is_name

# The arguments that may give a value for each row.
PER_ROW = ("label", "against")


def lazy_answer(
    answer: Callable[..., Any], X: Any, covariates: Any, obs_cov: Any, options: Mapping[str, Any]
) -> Any:
    """Give ``answer(partition, covariates, **options)`` for each partition when it is asked for.

    Only the index, and one row, are read now.
    """
    check_independent(obs_cov)
    on_dask = {name: value for name, value in options.items() if is_lazy(value)}
    parts = [list(part) for part in partitions(X, covariates, *on_dask.values())]
    indexes = _indexes(X, [part[0] for part in parts])
    sizes = [len(index) for index in indexes]
    if not any(sizes):
        raise ValueError("The table has no rows.")
    index = _whole_index(X, indexes)
    if is_dask_frame(X):
        parts = [in_order(part, own) for part, own in zip(parts, indexes, strict=True)]
    names = list(on_dask)
    for name, value in options.items():
        if name in PER_ROW and not (value is None or is_name(value) or is_lazy(value)):
            by_index = has_index(value) and (has_index(X) or isinstance(X, dd.DataFrame))
            column = line_up(as_series(value, name), index, by_index, name).array
            names.append(name)
            for part, (start, stop) in zip(parts, pairwise(np.cumsum([0, *sizes])), strict=True):
                part.append(column[start:stop])

    parts = [part for part, size in zip(parts, sizes, strict=True) if size]
    shared = {name: value for name, value in options.items() if name not in names}
    ask = partial(_asked, partial(answer, **shared), names)
    template = ask(*opaque(_first_rows)(*parts[0]).compute())
    task = opaque(ask)
    answers = [task(*part) for part in parts]
    labels = obs_coordinate(index)["obs"]
    return _stacked(template, answers, [size for size in sizes if size], "obs", labels)


def _indexes(X: Any, parts: list[Any]) -> list[pd.Index]:
    """Return the index of each partition."""
    sizes = row_chunks(X)
    if sizes is not None and not has_index(X):
        return [pd.RangeIndex(size) for size in sizes]
    return list(dask.compute(*map(opaque(_index), parts)))


def _whole_index(X: Any, indexes: list[pd.Index]) -> pd.Index:
    """Return the index that the table has in memory."""
    if not (has_index(X) or is_dask_frame(X)):
        return pd.RangeIndex(sum(map(len, indexes)))
    first, *others = (index for index in indexes if len(index))
    return first.append(others)


def _index(part: Any) -> pd.Index:
    return as_frame(part).index


def _asked(
    answer: Callable[..., Any], names: list[str], X: Any, covariates: Any, *rest: Any
) -> Any:
    return answer(X, covariates, **dict(zip(names, rest, strict=True)))


def _first_rows(X: Any, *beside: Any) -> list[Any]:
    """Return a partition's first row, with what goes beside it."""
    frame = as_frame(X)

    def first(values: Any) -> Any:
        if isinstance(values, pd.Index) or not hasattr(values, "shape") or is_name(values):
            return values
        converted = as_series(values, "a column") if values.ndim == 1 else as_frame(values)
        by_index = has_index(X) and has_index(values)
        return line_up(converted, frame.index, by_index, "a Dask column").head(1)

    return [X[:1] if isinstance(X, np.ndarray) else frame.head(1), *map(first, beside)]


def lazy_draws(draw: Callable[..., xr.Dataset], n: int, count: int, random_seed: Any) -> xr.Dataset:
    """Draw ``n`` rows in ``count`` parts, each from a seed of its own."""
    count = min(count, n)
    sizes = [n // count + (i < n % count) for i in range(count)]
    # Seeds, unlike generators, give the same rows when a part is computed again.
    seeds = np.random.SeedSequence(np.random.default_rng(random_seed).integers(2**63)).spawn(count)
    task = opaque(draw)
    parts = [task(size, random_seed=seed) for size, seed in zip(sizes, seeds, strict=True)]
    return _stacked(draw(1, random_seed=0), parts, sizes, "draw", pd.RangeIndex(n, name="draw"))


def _stacked(template: Any, parts: list[Any], sizes: list[int], dim: str, labels: Any) -> Any:
    """Stack delayed xarray objects that look like ``template`` along ``dim``."""

    def stacked(name: Any, like: xr.Variable) -> xr.Variable:
        if dim not in like.dims:
            return like
        axis = like.dims.index(dim)
        values = opaque(partial(_values, name))
        chunks = [
            da.from_delayed(values(part), tuple((like.sizes | {dim: size}).values()), like.dtype)
            for part, size in zip(parts, sizes, strict=True)
        ]
        return xr.Variable(like.dims, da.concatenate(chunks, axis), like.attrs)

    coords = {name: stacked(name, c.variable) for name, c in template.coords.items() if name != dim}
    coords[dim] = labels
    if isinstance(template, xr.DataArray):
        return xr.DataArray(stacked(None, template.variable), coords, name=template.name)
    return xr.Dataset({name: stacked(name, v.variable) for name, v in template.items()}, coords)


def _values(name: Any, answer: Any) -> np.ndarray:
    return (answer if name is None else answer[name]).to_numpy()


def lazy_frame(to_frame: Callable[[xr.Dataset], pd.DataFrame], data: xr.Dataset) -> Any:
    """Turn each partition of synthetic rows into a partition of a Dask DataFrame."""
    starts = np.cumsum([0, *data.chunks["draw"]]).tolist()
    layout = {name: (variable.dims, variable.attrs) for name, variable in data.items()}

    def convert(start: int, *arrays: np.ndarray) -> pd.DataFrame:
        variables = {
            name: (dims, array, attrs)
            for (name, (dims, attrs)), array in zip(layout.items(), arrays, strict=True)
        }
        frame = to_frame(xr.Dataset(variables))
        return frame.set_axis(pd.RangeIndex(start, start + len(frame)))

    columns = [variable.data.to_delayed(optimize_graph=False).ravel() for variable in data.values()]
    task = opaque(convert)
    parts = [task(start, *chunks) for start, *chunks in zip(starts, *columns, strict=False)]
    meta = convert(0, *(np.empty((1, 0), variable.dtype) for variable in data.values()))
    divisions = (*starts[:-1], starts[-1] - 1)
    # Dask would otherwise make text of every column of objects, such as dates and booleans.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(parts, meta, divisions=divisions, verify_meta=False)
