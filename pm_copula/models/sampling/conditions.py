"""What a user asks of synthetic rows: fixed values, ranges, or a table of values."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.column import UNSEEN, Column
from pm_copula.data.frames import as_frame
from pm_copula.data.schema import Schema
from pm_copula.data.table import is_name
from pm_copula.rules.one_column import Range
from pm_copula.rules.recoding import Recoding


class Conditions(NamedTuple):
    """Conditions on the schema's columns.

    Attributes
    ----------
    values
        Encoded, with NaN for a free cell: one row for all rows, or one for each.
    cells
        The same as they were given, by column name.
    ranges
        By the column's position.
    """

    values: Array
    cells: dict[Hashable, pd.Series]
    ranges: dict[int, Range]


def is_table(given: Any) -> bool:
    """Tell a table of conditions from one set of them."""
    return not isinstance(given, Mapping | pd.Series | None)


def conditions_of(schema: Schema, given: Any, label: Any = None) -> Conditions:
    """Read ``given=``, and one ``label`` for all rows."""
    position = {column.name: j for j, column in enumerate(schema.columns)}
    if is_table(given):
        if not hasattr(given, "shape") and not hasattr(type(given), "schema"):
            raise TypeError("Give conditions as a dict by column name, or as a table.")
        asked = dict(as_frame(given).items())
    else:
        asked = dict({} if given is None else given)
    if unknown := set(asked) - set(position):
        raise ValueError(f"The model has no columns {sorted(unknown, key=str)}.")

    columns = {name: schema.columns[position[name]] for name in asked}
    ranges = {position[n]: _range(columns[n], v) for n, v in asked.items() if isinstance(v, slice)}
    cells = {
        name: value if is_table(given) else _one_cell(columns[name], value)
        for name, value in asked.items()
        if not isinstance(value, slice)
    }
    values = np.full((max(map(len, cells.values()), default=1), len(position)), np.nan)
    for name, given_cells in cells.items():
        values[:, position[name]] = _encoded(columns[name], given_cells)
    if label is not None:
        if schema.label is None:
            raise ValueError("This model was fitted without a label. Fix columns with given=.")
        [code] = _encoded(schema.label, _one_cell(schema.label, label))
        if schema.label.name in asked and (values[:, -1] != code).any():
            raise ValueError(f"label= and given= disagree on {schema.label.name!r}. Use one.")
        values[:, -1] = code
    return Conditions(values, cells, ranges)


def check_possible(conditions: Conditions, recoding: Recoding) -> None:
    """Refuse conditions that no row can meet while it keeps the rules."""
    for j, wanted in conditions.ranges.items():
        shape = recoding.shapes[j]
        if not shape.has_value_in(wanted):
            rules = " and ".join(rule.described(recoding.columns) for rule in shape.rules)
            raise ValueError(
                f"There are no rows with {shape.column.name!r} in that range, since "
                f"{rules or 'it has none of those values'}. Widen it, or fit with rules=None."
            )
    if rule := recoding.contradicted(conditions.values, conditions.ranges):
        raise ValueError(
            f"There are no rows with these conditions that keep the rule "
            f'"{rule.described(recoding.columns)}". Change them, or fit with rules=None.'
        )


def _one_cell(column: Column, value: Any) -> pd.Series:
    if value is not None and not is_name(value):
        raise ValueError(
            f"The given value of {column.name!r} must be a single value or a slice. For a value in "
            "each row, pass a DataFrame."
        )
    if pd.isna(value):
        return pd.Series([None])
    # Whoever types 0.1 for a column of single precision means that column's 0.1.
    return pd.Series([column.typed(value)], dtype="float32" if column.is_single_precision else None)


def _encoded(column: Column, cells: pd.Series) -> Array:
    codes = column.encode(cells)
    name = column.name
    if np.isnan(codes).any():
        raise ValueError(
            f"The condition on {name!r} is missing, so it fixes nothing. Leave the column out; to "
            "fill a table's gaps use impute, and to draw gaps pass missing=True."
        )

    def first(wrong: np.ndarray) -> str:
        return repr(cells.tolist()[wrong.argmax()])

    if column.levels and (unseen := codes == UNSEEN).any():
        raise ValueError(f"{name!r} has the levels {list(column.levels)}, not {first(unseen)}.")
    if (outside := np.isinf(codes) | (codes < column.bounds[0]) | (codes > column.bounds[1])).any():
        raise ValueError(f"The given value {first(outside)} is outside the bounds of {name!r}.")
    if column.integer_type is not None and (fractions := codes % 1 > 0).any():
        raise ValueError(f"{name!r} holds whole numbers, so it cannot be {first(fractions)}.")
    return codes


def _range(column: Column, wanted: slice) -> Range:
    name = column.name
    if wanted.step is not None:
        raise ValueError(f"The range of {name!r} cannot have a step. Pass slice(low, high).")
    numeric_levels = pd.Index(column.levels).dtype.kind in "iuf" and not column.categories
    if column.unordered and not numeric_levels:
        raise ValueError(f"{name!r} has no order, so it has no range. Give one of its levels.")

    def end(value: Any, otherwise: float) -> float:
        if value is None or value == otherwise:
            return otherwise
        if pd.isna(value):
            raise ValueError(f"An end of the range of {name!r} is missing. None leaves it open.")
        if numeric_levels:
            return float(value)
        return (
            _encoded(column, pd.Series([value]))[0] if column.levels else column.encode_one(value)
        )

    low, high = end(wanted.start, -np.inf), end(wanted.stop, np.inf)
    if numeric_levels:
        low = bisect_left(column.levels, low)
        high = bisect_right(column.levels, high) - 1
    least, most = column.limits
    steps = np.round(np.divide([low, high], column.step or np.nan), 6)
    if max(low, least) > min(high, most) or np.ceil(steps[0]) > np.floor(steps[1]):
        raise ValueError(f"{name!r} has no value from {wanted.start!r} to {wanted.stop!r}.")
    return Range(float(low), float(high))
