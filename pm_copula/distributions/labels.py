"""The labels that tables, arrays and a model's variables carry, and how two sets are matched."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pymc as pm
import xarray as xr
from pymc.data import MinibatchOp
from pytensor.graph.basic import Variable
from pytensor.scalar import Cast

Labels: TypeAlias = Sequence[Hashable]


def has_named_axes(x: Any) -> bool:
    """Tell whether something comes from ``pymc.dims``, which warns when it is imported."""
    return isinstance(x, Variable) and hasattr(x.type, "dims")


def dims_of(x: Any) -> tuple | None:
    """Return the dims that the current model has for a variable, or for the data in a batch."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None or not isinstance(x, Variable):
        return None
    if model.named_vars.get(x.name) is x:
        return model.named_vars_to_dims.get(x.name)
    if x.owner is None:
        return None
    op, inputs = x.owner.op, x.owner.inputs
    if isinstance(op, MinibatchOp):
        return dims_of(inputs[x.owner.outputs.index(x)])
    if len(inputs) == 1 and has_named_axes(inputs[0]):
        return inputs[0].type.dims
    return dims_of(inputs[0]) if isinstance(getattr(op, "scalar_op", None), Cast) else None


def labels_along(x: Any, axis: int) -> list[Hashable]:
    """Return the labels on an axis of a pandas or xarray object or a model's variable, if any."""
    if isinstance(x, pd.DataFrame | pd.Series):
        return list(x.axes[axis])
    if isinstance(x, xr.DataArray):
        return list(x.indexes.get(x.dims[axis], ()))
    dims = dims_of(x)
    return list(pm.modelcontext(None).coords.get(dims[axis]) or ()) if dims else []


def is_numbered(labels: Labels) -> bool:
    """Tell whether labels are only those that pandas, Polars or NumPy make up."""
    numbers = range(len(labels))
    made_up = numbers, [f"column_{j}" for j in numbers], [f"f{j}" for j in numbers]
    return list(labels) in map(list, made_up)


def matching_order(own: Labels, wanted: Labels, what: str, is_strict: bool) -> list[int] | None:
    """Return where each wanted label is among an argument's own, or None to go by position.

    Labels that have nothing in common are refused only if ``is_strict``.
    """
    if list(own) == list(wanted) or not wanted:
        return None
    if set(own) == set(wanted) and len(set(own)) == len(own) == len(wanted):
        return [list(own).index(label) for label in wanted]
    if is_numbered(own) or not (is_strict or set(own) & set(wanted)):
        return None
    raise ValueError(
        f"{what} has the labels {list(own)}, which do not match {list(wanted)}. Rename them, or "
        "pass an array without labels to go by position."
    )
