"""Every kind of table as a pandas one, and what goes beside a table lined up with its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def is_lazy(table: Any) -> bool:
    """Tell whether a table lives on Dask."""
    if isinstance(table, xr.DataArray | xr.Dataset):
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
    elif hasattr(table, "schema"):
        import narwhals

        table = narwhals.from_native(table, eager_only=True).to_pandas()
    elif not isinstance(table, pd.DataFrame):
        table = _from_array(table)
    if table.columns.has_duplicates:
        repeated = list(table.columns[table.columns.duplicated()].unique())
        raise ValueError(f"The column names {repeated} are repeated. Give each column its own.")
    return table


def _from_xarray(table: xr.DataArray | xr.Dataset) -> pd.DataFrame:
    if len(table.dims) != (2 if isinstance(table, xr.DataArray) else 1):
        raise ValueError(
            f"An xarray table with dimensions {tuple(table.dims)} is ambiguous. Give a DataArray "
            "of (rows, columns), or a Dataset whose variables share one dimension."
        )
    if isinstance(table, xr.Dataset):
        return table.to_dataframe()[list(table.data_vars)]
    turned = table.dims[1] == "obs" or table.dims[0] == "feature"
    return (table.T if turned else table).to_pandas()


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
        return any(dim in table.indexes for dim in list(table.dims)[:1])
    return isinstance(table, pd.Series | pd.DataFrame)


def as_series(values: Any, what: str) -> pd.Series:
    """Convert one column of values."""
    if isinstance(values, xr.DataArray) or hasattr(values, "to_pandas"):
        values = values.to_pandas()
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        return values.iloc[:, 0]
    if np.ndim(values) == 2 and np.shape(values)[1] == 1:
        values = np.asarray(values)[:, 0]
    if np.ndim(values) != 1:
        raise ValueError(f"{what} must be one column of values, not of shape {np.shape(values)}.")
    return pd.Series(values)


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
