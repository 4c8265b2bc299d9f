"""Work out what kind of data each column holds.

A column of numbers leaves here with only its extremes as its profile. The rest needs a sample of
the rows, and is added by ``profile.py``.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.marginals.smoothing import as_limits
from pm_copula.data import text
from pm_copula.data.cells import as_floats, form_of, holds_containers, zone_of
from pm_copula.data.column import Column
from pm_copula.data.limits import LARGEST, MAX_LEVELS, check_size, infinite_value
from pm_copula.storage.codec import zone_name

KINDS = ("continuous", "mixed", "discrete", "ordinal", "categorical")
KINDS_OF_LEVELS = ("discrete", "ordinal", "categorical")
# Up to this many fractions may well be classes, such as doses.
MAX_FRACTIONAL_CLASSES = 20


@dataclass(frozen=True)
class ColumnReader:
    """Describes columns, given what is known of them beside their values.

    Attributes
    ----------
    kinds, bounds
        As the user declared them.
    counts
        The rows of each level in the whole table, where the values are only some of its rows.
    checked
        The columns of a table that these rows were taken from. They passed their checks there,
        and keep their kinds and spellings.
    """

    kinds: Mapping[Hashable, str] = field(default_factory=dict)
    bounds: Mapping[Hashable, Any] = field(default_factory=dict)
    counts: Mapping[Hashable, pd.Series] = field(default_factory=dict)
    checked: Mapping[Hashable, Column] = field(default_factory=dict)

    def columns(self, frame: pd.DataFrame) -> tuple[Column, ...]:
        """Describe every column of a table."""
        # Plain numbers are read together, which matters for tables of hundreds of columns.
        plain = [name for name, dtype in frame.dtypes.items() if self._is_plain(name, dtype)]
        numbers = frame if len(plain) == frame.shape[1] else frame[plain]
        extremes = dict(zip(plain, _extremes(numbers.to_numpy(), plain), strict=True))
        return tuple(
            Column(name, "number", str(dtype), None, extremes[name])
            if name in extremes
            else self.column(frame[name].rename(name))
            for name, dtype in frame.dtypes.items()
        )

    def column(self, values: pd.Series) -> Column:
        """Describe one feature or covariate."""
        name = values.name
        kind = self._kind(name)
        if kind in KINDS_OF_LEVELS or (kind is None and form_of(values) == "level"):
            if self.bounds.get(name) is not None and kind != "discrete":
                raise ValueError(f"Column {name!r} holds levels, so it cannot have bounds.")
            counts = self._counts(values)
            if not self._is_declared(values):
                text.check_categories(name, counts)
                text.check_levels(name, counts)
            return _level_column(values, counts, kind)
        column = _number_column(values, kind)
        if column.form == "number" and kind is None and name not in self.checked:
            text.check_row_number(name, values)
        return _bounded(column, self.bounds.get(name))

    def classes(self, values: pd.Series) -> Column:
        """Describe a label whose values are classes."""
        name, counts = values.name, self._counts(values)
        if name not in self.kinds and name not in self.checked:
            _check_classes(name, counts)
        if not self._is_declared(values):
            text.check_levels(name, counts)
        return _level_column(values, counts, "categorical")

    def target(self, values: pd.Series) -> Column:
        """Describe a label whose values are numbers."""
        text.check_target(values)
        kind = self._kind(values.name)
        if kind == "categorical":
            raise ValueError(
                f"The target {values.name!r} is declared categorical, which has no order. Use a "
                "classifier, or declare it 'ordinal'."
            )
        column = _number_column(values, kind)
        if column.form != "number":
            raise TypeError(
                f"The target {column.name!r} holds {column.form}s. Convert it to a count of days."
            )
        return _bounded(column, self.bounds.get(values.name))

    def _is_plain(self, name: Hashable, dtype: Any) -> bool:
        numbers = isinstance(dtype, np.dtype) and dtype.kind in "iuf"
        declared = self._kind(name) is not None or name in self.bounds
        return numbers and not declared and not text.is_identifier_name(name)

    def _kind(self, name: Hashable) -> str | None:
        kind = self.checked[name].kind if name in self.checked else self.kinds.get(name)
        if kind is not None and kind not in KINDS:
            raise ValueError(f"The kind of column {name!r} must be one of {KINDS}, not {kind!r}.")
        return kind

    def _is_declared(self, values: pd.Series) -> bool:
        """Tell whether a column's levels are to be taken as they are."""
        vouched_for = self.kinds.get(values.name) is not None or values.name in self.checked
        return vouched_for or isinstance(values.dtype, pd.CategoricalDtype)

    def _counts(self, values: pd.Series) -> pd.Series:
        name = values.name
        counts = self.counts[name] if name in self.counts else level_counts(values)
        if counts.empty:
            raise ValueError(f"Column {name!r} has no value. Drop it.")
        if name in self.checked:
            return text.respelled(counts, self.checked[name].levels)
        return counts if self._is_declared(values) else text.in_commonest_spelling(counts)


def level_counts(values: pd.Series) -> pd.Series:
    """Count the rows of each value that is neither missing nor blank."""
    try:
        counts = values.value_counts(sort=False)
        hash(tuple(counts.index))  # pandas counts containers, and fails on them only later
    except TypeError:
        raise holds_containers(values.name) from None
    blank = np.array([text.is_blank(level) for level in counts.index], dtype=bool)
    counts = counts[(counts > 0).to_numpy(bool) & ~blank]
    return pd.Series(counts.to_numpy(int), pd.Index(counts.index.tolist(), tupleize_cols=False))


def _check_classes(name: Hashable, counts: pd.Series) -> None:
    fractional = infer_dtype(counts.index) == "floating" and (counts.index % 1).any()
    if fractional and len(counts) > MAX_FRACTIONAL_CLASSES:
        raise ValueError(
            f"The label {name!r} is continuous, with {len(counts)} different values. Use a "
            "regressor, or bin it into classes."
        )
    if text.LEAST_IDENTIFIERS <= len(counts) == counts.sum():
        raise ValueError(f"Every row has its own value of {name!r}. Pass a column of classes.")


def _level_column(values: pd.Series, counts: pd.Series, kind: str | None) -> Column:
    name, dtype = values.name, _dtype_name(values)
    check_size(len(counts), MAX_LEVELS, f"levels in column {name!r}", "Group the rare ones.")
    categories = values.dtype.categories.tolist() if dtype.endswith("category") else []
    levels = counts.index.tolist()
    keys: list[Any]
    if dtype == "ordered category":
        place = {level: position for position, level in enumerate(categories)}
        keys = [place[level] for level in levels]
    elif kind in ("ordinal", "discrete") and infer_dtype(levels) == "string":
        raise ValueError(
            f"Column {name!r} is text, which has no order. Make it an ordered categorical."
        )
    else:
        keys = [(level.strip(), level) if isinstance(level, str) else level for level in levels]
    try:
        order = sorted(range(len(levels)), key=keys.__getitem__)
    except TypeError:
        types = sorted({type(level).__name__ for level in levels})
        raise TypeError(f"Column {name!r} mixes the types {types}. Make them one.") from None
    return Column(
        name,
        "level",
        dtype,
        kind or ("ordinal" if dtype == "ordered category" else "categorical"),
        profile=counts.to_numpy()[order] / counts.sum(),
        levels=tuple(levels[position] for position in order),
        categories=tuple(categories),
    )


def _number_column(values: pd.Series, kind: str | None) -> Column:
    """Describe numbers, dates, durations or periods."""
    name, form = values.name, form_of(values)
    form = "number" if form == "level" else form
    zone = zone_of(values) if form == "date" and values.notna().any() else None
    [extremes] = _extremes(as_floats(name, values, form, zone)[:, None], [name])
    if form == "number" and values.dtype.kind not in "iuf":
        dtype = (
            "int64"
            if infer_dtype(values) == "integer" and abs(extremes).max() < 2**63
            else "float64"
        )
    elif form == "period":
        dtype = str(pd.PeriodIndex(values).dtype)
    elif values.dtype == object and infer_dtype(values) == "date":
        dtype = "date"
    else:
        dtype = _dtype_name(values)
    return Column(name, form, dtype, kind, extremes, zone=zone)


def _extremes(values: np.ndarray, names: list[Hashable]) -> Array:
    """Return the least and greatest value of each column, as ``(columns, 2)``."""
    if not names:
        return np.empty((0, 2))
    extremes = np.column_stack([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(float)
    for j in np.flatnonzero(~(abs(extremes).max(axis=1) <= LARGEST)):
        if np.isnan(extremes[j, 0]):
            raise ValueError(f"Column {names[j]!r} has no value. Drop it.")
        raise infinite_value(names[j])
    return extremes


def _bounded(column: Column, bounds: Any) -> Column:
    if bounds is None:
        return column
    if isinstance(bounds, Mapping):
        raise TypeError(f"The bounds of {column.name!r} must be a pair (lower, upper), not a dict.")
    ends = tuple(None if end is None else column.encode_one(end) for end in np.ravel(bounds))
    low, high = as_limits(ends)  # type: ignore[arg-type]
    if column.profile[0] < low or column.profile[-1] > high:
        raise ValueError(
            f"Column {column.name!r} has values outside its bounds {bounds}. Widen them."
        )
    return replace(column, bounds=(low, high))


def _dtype_name(values: pd.Series) -> str:
    """Name a dtype so that pandas reads it back."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "ordered category" if dtype.ordered else "category"
    if isinstance(dtype, pd.SparseDtype):
        return str(dtype.subtype)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return f"datetime64[{dtype.unit}, {zone_name(dtype.tz)}]"
    if isinstance(dtype, pd.ArrowDtype) and str(dtype) == "string[pyarrow]":
        return "utf8[pyarrow]"  # pandas reads this dtype's own name as another dtype
    if isinstance(dtype, pd.ArrowDtype) and "(" in str(dtype):
        return "object"  # pandas reads no name with parameters, such as a decimal's
    return str(dtype)
