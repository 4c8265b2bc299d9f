"""A copula's parameters that carry labels, put in the order of its columns."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.graph.basic import Variable

from pm_copula.distributions.copulas.joint import held_and_known
from pm_copula.distributions.graphs import last_length
from pm_copula.distributions.labels import Labels, is_numbered, labels_along, matching_order
from pm_copula.distributions.observed import columns_of, label_last_axes


@dataclass(frozen=True)
class ColumnNames:
    """What a copula's arguments say that its columns are called."""

    marginals: Any
    given: Any
    columns: Any
    headers: Sequence[Labels]  # of the columns that it holds: their coordinate, and the data's

    def order(self, argument: Any, what: str, *axes: Labels) -> list[int] | None:
        """Return the order for an argument with labels on some axes, or None to leave it."""
        is_mapping = isinstance(self.marginals, Mapping)
        for names in [list(self.marginals)] if is_mapping else self.headers:
            for own in axes:
                if set(own) & set(names):
                    wanted = names if is_mapping else self._with_others(names, own, what)
                    return matching_order(own, wanted, what, is_strict=True)
        # A model's variable may serve copulas of other columns too.
        if is_mapping and not isinstance(argument, Variable):
            for own in axes:
                matching_order(own, list(self.marginals), what, is_strict=True)
        return None

    def _with_others(self, header: Labels, own: Labels, what: str) -> Labels:
        """Name all the columns, where some are given or left out and so are not in the header."""
        if is_numbered(own):
            return own
        held, _ = held_and_known(len(own), None, columns_of(self.given) or (), self.columns)
        if len(held) != len(header) or not set(header) <= set(own):
            return header
        named = dict(zip(held, header, strict=True))
        others = (label for label in own if label not in header)
        names = [named[j] if j in named else next(others) for j in range(len(own))]
        if len(own) - len(held) > 1 and names != list(own):
            raise ValueError(
                f"{what} has the labels {list(own)}, in another order than the columns "
                f"{list(header)}. Give the marginals as a mapping, to name all the columns."
            )
        return names


def square_in_order(matrix: Any, name: str, names: ColumnNames) -> tuple[Any, list[int] | None]:
    """Return ``corr`` or ``chol`` without labels, and the order to take its variables in."""
    matrix = _as_frame(matrix)
    if getattr(matrix, "ndim", 0) < 2:
        return matrix, None
    rows, columns = labels_along(matrix, -2), labels_along(matrix, -1)
    if isinstance(matrix, Variable) and isinstance(names.marginals, Mapping):
        keys = list(names.marginals)
        # Labels that another copula gave it are not the user's, so they need not match.
        is_lent = _lend_labels(matrix, keys)
        if is_lent and set(columns) != set(keys):
            return matrix, None
    values = matrix.to_numpy() if isinstance(matrix, pd.DataFrame | xr.DataArray) else matrix
    if name == "chol":
        return values, names.order(matrix, "`chol`", rows, columns)
    if not is_numbered(columns):
        lined_up = matching_order(rows, columns, "The first axis of `corr`", is_strict=False)
        if lined_up is not None:
            values, rows = values[..., lined_up, :], columns
    return values, names.order(matrix, "`corr`", columns, rows)


def rows_in_order(values: Any, name: str, names: ColumnNames) -> Any:
    """Return an argument that has a row for each of the copula's columns, in their order."""
    if isinstance(values, Mapping):
        values = pd.Series(values) if name != "loadings" else pd.DataFrame(values)
    values = _as_frame(values) if name == "loadings" else values
    ndim = getattr(values, "ndim", 0)
    if not ndim:
        return values
    axis = max(ndim - 2, 0)
    if isinstance(values, xr.DataArray) and ndim == 2:
        wanted = {*names.marginals} if isinstance(names.marginals, Mapping) else set()
        if set(labels_along(values, 1)) & wanted.union(*names.headers):
            values = values if is_numbered(labels_along(values, 1)) else values.T
    order = names.order(values, f"`{name}`", labels_along(values, axis))
    if order is None:
        return values
    cells: Any = values if isinstance(values, Variable) else np.asarray(values)
    return cells.take(order, axis)


def _as_frame(matrix: Any) -> Any:
    """Convert any table to pandas; a column of text holds the labels of its rows."""
    if isinstance(matrix, xr.Dataset):
        matrix = matrix.to_dataframe()
    if isinstance(matrix, xr.DataArray | Variable) or (columns := columns_of(matrix)) is None:
        return matrix
    frame = matrix if isinstance(matrix, pd.DataFrame) else pd.DataFrame(columns)
    text: list[Hashable] = [
        label for label, column in frame.items() if np.any([isinstance(x, str) for x in column])
    ]
    return frame.set_index(text) if text else frame


def _lend_labels(matrix: Variable, names: list) -> bool:
    """Label a model's matrix in results, unless the user has; tell whether its dims are ours."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None or model.named_vars.get(matrix.name) is not matrix:
        return False
    if last_length(matrix) == len(names):
        label_last_axes(model, matrix, ["row", "column"], names)
    return f"{matrix.name}_column" in model.named_vars_to_dims.get(matrix.name, ())
