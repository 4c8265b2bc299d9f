"""A Dask table as a list of delayed partitions, and tasks on them."""

import uuid
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.partitions import add
from pm_copula.data.frames import has_index, is_lazy, row_dimension
from pm_copula.data.table import is_name

# How many summaries a worker adds up at once, and so holds in memory.
FAN_IN = 8


def partitions(X: Any, *beside: Any) -> list[tuple[Any, ...]]:
    """Return each partition of ``X`` with what goes beside it: names, or Dask columns cut alike."""
    tables = [X, *(_aligned(other, X) if is_lazy(other) else other for other in beside)]
    frames = {i: table for i, table in enumerate(tables) if is_dask_frame(table)}
    columns = dict(zip(frames, _delayed_together(list(frames.values())), strict=True))
    chunks = row_chunks(X)
    parts = columns[0] if 0 in columns else _delayed(X, chunks)
    columns[0] = parts
    for i, other in enumerate(tables):
        if i in columns:
            _check_same_count(len(columns[i]), len(parts))
        elif is_lazy(other):
            chunks = chunks or dask.compute(*map(opaque(len), parts))
            columns[i] = _delayed(_with_known_rows(other), chunks)
        elif other is None or is_name(other) or _is_names(other):
            columns[i] = [other] * len(parts)
        else:
            raise TypeError("Beside a Dask table, give column names or Dask columns.")
    return list(zip(*(columns[i] for i in range(len(tables))), strict=True))


def is_dask_frame(table: Any) -> bool:
    """Tell whether something is a Dask DataFrame or Series."""
    return isinstance(table, dd.DataFrame | dd.Series | dd.Index)


def check_independent(obs_cov: Any) -> None:
    """Refuse a covariance between rows that lie in different places."""
    if obs_cov is not None:
        raise ValueError("obs_cov needs a table in memory. Call .compute() on the table first.")


def opaque(function: Callable) -> Any:
    """Put a function in the graph once, without Dask searching it for collections."""
    return dask.delayed(function, name=f"pm_copula-{uuid.uuid4().hex}", traverse=False)


def summed(summarise: Callable, parts: Sequence[tuple[Any, ...]]) -> Any:
    """Compute the sum of ``summarise(*part)``, a few at a time; an empty part may give None."""
    task = opaque(summarise)
    sums = [task(*part) for part in parts]
    while len(sums) > 1:
        sums = [dask.delayed(_sum)(*sums[i : i + FAN_IN]) for i in range(0, len(sums), FAN_IN)]
    return sums[0].compute()


def _sum(*summaries: Any) -> Any:
    present = [summary for summary in summaries if summary is not None]
    return reduce(add, present) if present else None


def _is_names(value: Any) -> bool:
    return isinstance(value, list | tuple | pd.Index) and all(map(is_name, value))


def row_chunks(table: Any) -> tuple[int, ...] | None:
    """Return the rows of each chunk of an array, or None where they are not known."""
    if isinstance(table, xr.DataArray | xr.Dataset):
        return table.unify_chunks().chunksizes[row_dimension(table)]
    is_sized = isinstance(table, da.Array) and not np.isnan(table.shape[0])
    return table.chunks[0] if is_sized else None


def _aligned(other: Any, X: Any) -> Any:
    """Put a column in the order, or the divisions, of the table's index where both have one."""
    if all(isinstance(t, xr.DataArray | xr.Dataset) and has_index(t) for t in (other, X)):
        own = other.indexes[row_dimension(other)]
        wanted = X.indexes[row_dimension(X)]
        if own.is_unique and not own.equals(wanted) and wanted.isin(own).all():
            return other.isel({row_dimension(other): own.get_indexer(wanted)})
    if getattr(other, "known_divisions", False) and getattr(X, "known_divisions", False):
        same_ends = other.divisions[:: other.npartitions] == X.divisions[:: X.npartitions]
        if same_ends and other.divisions != X.divisions:
            return other.repartition(divisions=X.divisions)
    return other


def _check_same_count(*counts: int) -> None:
    if len(set(counts)) > 1:
        raise ValueError("Dask columns need the table's partitions. Make them columns of it.")


def _delayed_together(frames: list[Any]) -> list[list[Any]]:
    """Cut frames into partitions within one graph.

    Apart, each would get a shuffle of its own, whose rows come in another order.
    """
    if len(frames) < 2:
        return [frame.to_delayed() for frame in frames]
    _check_same_count(*(frame.npartitions for frame in frames))
    # Tuning joins the partitions of a Parquet read, the more of them the fewer its columns.
    with dask.config.set({"optimization.tune.active": False}):
        tuples = dd.map_partitions(
            _as_tuple,
            *frames,
            meta=pd.DataFrame(),
            enforce_metadata=False,
            transform_divisions=False,
            align_dataframes=False,
        ).to_delayed()
    return [[part[i] for part in tuples] for i in range(len(frames))]


def _as_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def _with_known_rows(array: Any) -> Any:
    return array if row_chunks(array) else array.copy().compute_chunk_sizes()


def _delayed(array: Any, chunks: tuple[int, ...] | None) -> list[Any]:
    """Cut an array into partitions of whole rows: ``chunks`` of them, if these are known."""
    own = row_chunks(array)
    if own and chunks and sum(own) != sum(chunks):
        raise ValueError(f"A column has {sum(own)} rows, but the table has {sum(chunks)}.")
    if isinstance(array, xr.DataArray | xr.Dataset):
        assert chunks is not None
        dim = row_dimension(array)
        ends = pairwise(np.cumsum([0, *chunks]))
        return [dask.delayed(array.isel({dim: slice(start, stop)})) for start, stop in ends]
    whole_rows = dict.fromkeys(range(1, array.ndim), -1)
    return list(array.rechunk(whole_rows | ({0: chunks} if chunks else {})).to_delayed().ravel())
