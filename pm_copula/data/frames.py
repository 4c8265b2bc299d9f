"""Every kind of table as a pandas one, and what goes beside a table lined up with its rows."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import pandas_dtype


def is_lazy(table: Any) -> bool:
    """Tell whether a table lives on Dask."""
    if isinstance(table, xr.Dataset):
        return any(variable.chunks for variable in table.variables.values())
    if isinstance(table, xr.DataArray):
        return bool(table.chunks)
    return hasattr(type(table), "__dask_graph__")


def as_frame(table: Any) -> pd.DataFrame:
    """Convert a pandas, Polars, Arrow, xarray or NumPy table, without copying where possible."""
    if isinstance(table, xr.DataArray | xr.Dataset):
        table = _from_xarray(table)
    elif isinstance(table, Mapping):
        one_row = table and all(map(pd.api.types.is_scalar, table.values()))
        table = pd.DataFrame([table] if one_row else table)
    elif isinstance(table, pd.Series):
        table = table.to_frame()
    elif is_lazy(table):
        raise TypeError("This method needs a table in memory. Call .compute() on it first.")
    elif type(table).__module__.startswith("pytensor"):
        raise TypeError("The table must be values, not a tensor. For pm.Data, pass .get_value().")
    elif not isinstance(table, pd.DataFrame):
        is_columnar = hasattr(type(table), "schema") or hasattr(table, "__arrow_c_stream__")
        table = _from_arrow(table) if is_columnar else _from_array(table)
    if table.columns.has_duplicates:
        repeated = list(table.columns[table.columns.duplicated()].unique())
        raise ValueError(f"The column names {repeated} are repeated. Give each column its own.")
    if any(map(_is_dictionary, set(table.dtypes))):
        columns = [_without_dictionary(values) for _, values in table.items()]
        table = pd.concat(columns, axis=1).set_axis(table.columns, axis=1)
    return table


def _from_arrow(table: Any) -> pd.DataFrame:
    """Convert a Polars frame, lazy or not, or an Arrow table, batch or stream of batches."""
    import pyarrow as pa

    is_polars = type(table).__module__.startswith("polars")
    arrow = pa.table(table.lazy().collect().to_arrow() if is_polars else table)
    frame = arrow.to_pandas(date_as_object=not is_polars)
    for name, column in zip(arrow.column_names, arrow.columns, strict=True):
        # Beside a null, integers would become floats and lose their last digits.
        if pa.types.is_integer(column.type) and column.null_count and name in frame:
            nullable = str(column.type).replace("uint", "UInt").replace("int", "Int")
            frame[name] = column.to_pandas(
                types_mapper={column.type: pandas_dtype(nullable)}.get
            ).array
    return frame


def _is_dictionary(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("dictionary")


def _without_dictionary(values: pd.Series) -> pd.Series:
    """Turn an Arrow dictionary into a categorical, which is pandas' form of the same."""
    if not _is_dictionary(values.dtype):
        return values
    categorical = values.array.__arrow_array__().to_pandas().array
    return pd.Series(categorical, values.index, name=values.name)


def _from_xarray(table: xr.DataArray | xr.Dataset) -> pd.DataFrame:
    if len(table.dims) != (2 if isinstance(table, xr.DataArray) else 1):
        raise ValueError(
            f"An xarray table with dimensions {tuple(table.dims)} is ambiguous. Give a DataArray "
            "of (rows, columns), or a Dataset whose variables share one dimension."
        )
    if isinstance(table, xr.Dataset):
        return table.to_dataframe()[list(table.data_vars)]
    return table.transpose(row_dimension(table), ...).to_pandas()


def row_dimension(table: xr.DataArray | xr.Dataset) -> Hashable:
    """Return the dimension of the rows: the first, unless the names of results say otherwise."""
    dims = list(table.dims)
    return dims[-1] if dims[-1] == "obs" or dims[0] == "feature" else dims[0]


def _from_array(table: Any) -> pd.DataFrame:
    if hasattr(table, "toarray"):
        raise TypeError("Sparse input is not supported. Convert it with .toarray().")
    if np.ma.isMaskedArray(table):
        return pd.DataFrame(table)
    array = np.asarray(table, dtype=object if isinstance(table, list | tuple) else None)
    if array.ndim == 1 and (array.dtype.names or all(isinstance(row, Mapping) for row in table)):
        return pd.DataFrame(table)
    if array.ndim != 2:
        raise ValueError(
            f"Expected a table of rows and columns, got a {type(table).__name__} of shape "
            f"{array.shape}. Reshape one row with [None, :] and one column with [:, None]."
        )
    return pd.DataFrame(array, copy=False).infer_objects()


def has_index(table: Any) -> bool:
    """Tell whether a table labels its own rows, so that pairing by position would be a guess."""
    if isinstance(table, xr.DataArray | xr.Dataset):
        return bool(table.dims) and row_dimension(table) in table.indexes
    return isinstance(table, pd.Series | pd.DataFrame)


def as_series(values: Any, what: str) -> pd.Series:
    """Convert one column of values."""
    if is_lazy(values):
        values = values.compute()
    if hasattr(type(values), "schema"):
        values = as_frame(values)
    elif hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    elif np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.asarray(values)[:, 0]
    if np.ndim(values) != 1:
        raise ValueError(f"{what} must be one column of values, not of shape {np.shape(values)}.")
    return _without_dictionary(pd.Series(values))


def line_up(values: Any, index: pd.Index, by_index: bool, what: str) -> Any:
    """Put a pandas object in the order of a table's rows, by index where both have one."""
    if by_index and not values.index.equals(index):
        if values.index.has_duplicates or not index.isin(values.index).all():
            raise ValueError(
                f"The index of {what} does not match the table's. Give it the same index, or pass "
                ".to_numpy() to pair the rows by position."
            )
        return values.reindex(index)
    if len(values) != len(index):
        raise ValueError(f"{what} has {len(values)} rows, but the table has {len(index)}.")
    return values.set_axis(index, axis=0)
