"""Observed tables: their columns found by name, and NaN for the cells to integrate out."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import pyarrow as pa
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.data import MinibatchOp
from pymc.distributions.shape_utils import convert_dims
from pymc.pytensorf import convert_observed_data
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs

from pm_copula.distributions.graphs import shape_of, simplified, with_width
from pm_copula.distributions.kernels.ops import Tensor
from pm_copula.distributions.labels import (
    Labels,
    dims_of,
    has_named_axes,
    is_numbered,
    labels_along,
)


def as_cells(data: Any) -> Tensor:
    """Convert data to a tensor, with NaN for whatever is missing or masked.

    PyMC does not impute a tensor, so its missing cells add no free variables.
    """
    if isinstance(data, Variable):
        return pt.as_tensor(data)
    if isinstance(data, pd.DataFrame | pd.Series):  # PyMC cannot convert pandas' own NA
        data = data.astype(float)
    elif nw.dependencies.is_into_series(data):
        data = np.asarray(data, dtype=float)
    # PyMC's conversion would round to floatX.
    data = np.ma.asarray(data if isinstance(data, np.ndarray) else convert_observed_data(data))
    return pt.as_tensor(np.where(np.ma.getmaskarray(data), np.nan, data.data).astype(float))


def is_minibatch(data: Any) -> bool:
    """Tell whether data come straight from ``pm.Minibatch``."""
    return isinstance(getattr(getattr(data, "owner", None), "op", None), MinibatchOp)


def observe_minibatch(
    dist: Callable[..., Tensor], name: str, *args: Any, observed: Tensor, **kwargs: Any
) -> Tensor:
    """Add a variable to the current model, as ``Distribution.__new__`` does.

    That method first casts a batch of integers or of another precision, and then refuses it.
    """
    options = {key: kwargs.pop(key, None) for key in ("total_size", "dims")}
    if kwargs.get("size") is None and kwargs.get("shape") is None:
        kwargs["shape"] = shape_of(observed)
    options["dims"] = convert_dims(options["dims"])
    return pm.modelcontext(None).register_rv(
        dist(*args, **kwargs), name, observed=observed, **options
    )


def may_hold_nan(cells: Tensor) -> bool:
    """Whether the data behind a tensor hold NaN, or may be replaced by some that do."""
    for source in graph_inputs([cells]):
        if getattr(source, "dtype", "").startswith("float"):
            if isinstance(source, SharedVariable):
                return True
            if isinstance(source, Constant) and np.isnan(source.data).any():
                return True
    return False


def coordinate(dims: Any) -> tuple[Hashable, ...] | None:
    """Return the labels that the current model has for the last of some dims."""
    dims = convert_dims(dims)
    return pm.modelcontext(None).coords.get(dims[-1]) if dims else None


def label_last_axes(model: pm.Model, x: Tensor, axes: Sequence[str], labels: Sequence) -> None:
    """Label a model's variable in results, along its last axes, unless the user has."""
    dims = model.named_vars_to_dims.get(x.name)
    if dims is None:
        batch = [f"{x.name}_dim_{i}" for i in range(x.ndim - len(axes))]
        for dim, length in zip(batch, shape_of(x), strict=False):
            # A length that is not static must follow pm.set_data, since nutpie trusts it.
            model.add_coord(dim, length=length if isinstance(length, int) else simplified(length))
        dims = model.named_vars_to_dims[x.name] = (*batch, *(f"{x.name}_{axis}" for axis in axes))
    for dim in dims[-len(axes) :]:
        if dim not in model.coords:
            model.add_coord(dim, labels)
        elif model.coords[dim] is None:
            model.coords[dim] = tuple(labels)


def columns_of(table: Any, dims: Any = None) -> dict[Hashable, Any] | None:
    """Return the columns of whatever names them, or None for anything else."""
    columns: list[Any]
    table = as_table(table, dims)
    if isinstance(table, xr.DataArray | Variable):
        labels = labels_along(table, -1) if getattr(table, "ndim", 0) else []
        if not labels or has_named_axes(table):
            return None
        columns = [table[..., j] for j in range(len(labels))]  # type: ignore[index]
    elif isinstance(table, pd.DataFrame):
        labels, columns = list(table.columns), [column for _, column in table.items()]
    elif isinstance(table, Mapping):
        return dict(table)
    elif isinstance(frame := nw.from_native(table, pass_through=True), nw.DataFrame | nw.LazyFrame):
        frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
        labels, columns = [*frame.columns], [column.to_numpy() for column in frame.iter_columns()]
    else:
        return None
    if len(set(labels)) < len(labels):
        return dict(enumerate(columns))  # repeated labels name nothing
    return dict(zip(labels, columns, strict=True))


def as_table(table: Any, dims: Any) -> Any:
    """Convert the rarer containers of named columns to one of the common ones."""
    if isinstance(table, xr.Dataset):
        [table] = xr.broadcast(table)
        return table.transpose(*(convert_dims(dims) or ()), ..., missing_dims="ignore")
    if isinstance(table, pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(table)
    if isinstance(table, pa.Array | pa.ChunkedArray) and pa.types.is_struct(table.type):
        return pa.Table.from_struct_array(table)
    if isinstance(table, np.ndarray) and table.dtype.names:
        return {name: table[name] for name in table.dtype.names}
    is_rows = isinstance(table, list | tuple) and len(table) > 0
    if is_rows and (isinstance(table[0], Mapping | pd.Series) or hasattr(table[0], "_fields")):
        return pd.DataFrame(list(table))
    return table


def header_of(table: Any) -> Labels:
    """Return the labels of a table's columns, or of the cells of a single row."""
    if isinstance(table, pd.Series | Variable):
        return labels_along(table, -1)
    return list(columns_of(table) or ())


def in_order(table: Any, dims: Any = None, names: Labels | None = None) -> Any:
    """Return a table as an array whose columns are the ``names``, or follow the last of ``dims``.

    Columns that are only numbered, or that share no label with the coordinate, keep their
    positions. Anything that is not a table is returned as it is.
    """
    labels = coordinate(dims) if names is None else names
    if isinstance(table, Variable):
        return _data_in_order(table, convert_dims(dims) or (), labels, names is not None)
    if isinstance(table, xr.DataArray):
        table = _columns_last(table, convert_dims(dims) or (), labels or ())
    elif isinstance(table, pd.Series) and labels and table.index.is_unique:
        table = table.to_dict()
    columns = columns_of(table, dims)
    if columns is None:
        return table
    labels = _chosen(list(columns), labels, names is not None)
    if any(isinstance(columns[label], Variable) for label in labels):
        return pt.stack([as_cells(columns[label]) for label in labels], axis=-1)
    return np.stack([_numbers(label, columns[label]) for label in labels], axis=-1)


def _chosen(header: Labels, labels: Labels | None, is_strict: bool) -> Labels:
    """Return the columns to take from a table, in order."""
    present = set(header)
    absent = [label for label in labels or () if label not in present]
    if labels is None or (absent and is_numbered(header)):
        return header
    if len(absent) == len(labels) and not is_strict:
        return header
    if absent:
        raise ValueError(f"The observed table has no column {absent[0]!r}, only {list(header)}.")
    return labels


def _data_in_order(data: Tensor, dims: Sequence, labels: Labels | None, is_strict: bool) -> Tensor:
    """Do as `in_order` does for a variable that has dims, such as ``pm.Data``."""
    own_dims = list(dims_of(data) or ())
    if has_named_axes(data):
        return data  # for PyTensor to refuse, with its advice
    if not own_dims or (tuple(own_dims) == tuple(dims) and labels == coordinate(dims)):
        return data
    axes = list(range(data.ndim))
    holding = [axis for axis in axes if labels and set(labels) <= set(labels_along(data, axis))]
    if set(dims) == set(own_dims):
        axes = [own_dims.index(dim) for dim in dims]
    elif holding and not is_numbered(labels or ()):
        axes.append(axes.pop(holding[-1]))
    header = labels_along(data, axes[-1])
    arranged = data if axes == sorted(axes) else data.transpose(axes)
    if header and list(chosen := _chosen(header, labels, is_strict)) != header:
        arranged = with_width(arranged[..., [header.index(label) for label in chosen]], len(chosen))
    if arranged is not data and is_minibatch(data):
        raise ValueError(
            f"The data behind a minibatch must have the columns {list(labels or ())}, in that "
            f"order and on their last axis, but have {header}."
        )
    return arranged


def _columns_last(table: xr.DataArray, dims: Sequence, labels: Sequence) -> xr.DataArray:
    if set(dims) == set(table.dims):
        return table.transpose(*dims)
    holding = [
        dim for dim in table.dims if labels and set(labels) <= set(table.indexes.get(dim, ()))
    ]
    return table.transpose(..., holding[-1]) if holding else table


def _numbers(label: Hashable, column: Any) -> np.ndarray:
    try:
        if isinstance(column, pd.Series):
            return column.to_numpy(dtype=float, na_value=np.nan)
        return np.ma.filled(np.ma.asarray(column).astype(float), np.nan)
    except (TypeError, ValueError):
        raise ValueError(
            f"The column {label!r} must hold numbers. Code a category's levels as 0, 1, 2, ..."
        ) from None
