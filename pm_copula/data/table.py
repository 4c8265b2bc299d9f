"""The one table reader: a user's arguments, lined up row by row."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.core.row_covariance import RowCovariance
from pm_copula.data.cells import as_floats, is_missing
from pm_copula.data.column import Column
from pm_copula.data.frames import as_frame, as_series, check_one_label, has_index, line_up
from pm_copula.data.text import is_blank

# In fewer rows, a feature can equal the label by chance.
LEAST_ROWS_OF_COPY = 20
ZERO_WEIGHTS = "The weights are all zero. Give some rows a positive weight."


@dataclass(frozen=True)
class Table:
    """A user's features, label, covariates and row covariance, lined up on one index.

    ``indexed`` tells whether the index is the user's own, and ``columns`` are all that the table
    had. Where a few rows stand for a table on Dask, ``counts`` has the whole table's rows of each
    level. ``groups`` and ``weights`` are each row's unit and sampling weight, if they were given.
    """

    features: pd.DataFrame
    label: pd.Series | None
    covariates: pd.DataFrame
    covariance: RowCovariance
    indexed: bool
    columns: pd.Index
    counts: Mapping[Hashable, pd.Series] = field(default_factory=dict)
    groups: pd.Series | None = None
    weights: Array | None = None

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any = None,
        covariates: Any = None,
        obs_cov: Any = None,
        indexed: bool = True,
        groups: Any = None,
        weights: Any = None,
    ) -> "Table":
        """Read the arguments. Columns that the others name are not features."""
        frame = as_frame(X)
        indexed = indexed and has_index(X)
        if len(frame) == 0:
            raise ValueError("The table has no rows.")
        extra = _covariates(frame, indexed, covariates)
        label, label_source = _label(frame, indexed, y, list(extra.columns))
        groups, group_source = _design_column(frame, indexed, groups, "groups")
        weights, weight_source = _design_column(frame, indexed, weights, "weights")
        used = [*extra.columns, *label_source, *group_source, *weight_source]
        features = frame.loc[:, ~frame.columns.isin(used)] if used else frame
        covariance = _row_covariance(frame, indexed, obs_cov)
        weights = None if weights is None else checked_weights(weights)
        return cls(features, label, extra, covariance, indexed, frame.columns, {}, groups, weights)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self.features.index

    def take(self, rows: slice | Index | Mask) -> "Table":
        """Return some rows."""
        label = None if self.label is None else self.label.iloc[rows]
        return replace(
            self,
            features=self.features.iloc[rows],
            label=label,
            covariates=self.covariates.iloc[rows],
            covariance=self.covariance.take(rows),
            groups=None if self.groups is None else self.groups.iloc[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    @property
    def names(self) -> set[Hashable]:
        """The names of the features, covariates and label."""
        label = [] if self.label is None else [self.label.name]
        return {*self.features.columns, *self.covariates.columns, *label}

    @property
    def empty_features(self) -> list[Hashable]:
        """The features that have no value in these rows."""
        # Most columns show a value at once, and the others alone need to be read through.
        first = self.features.head(1).to_numpy(object, na_value="")[0]
        suspects = [name for name, cell in zip(self.features, first, strict=True) if _is_gap(cell)]
        return [name for name in suspects if is_missing(self.features[name]).all()]

    def first_unlike_label(self) -> Index:
        """For each feature, return the first row in which it differs from the label, or -1."""
        assert self.label is not None
        first = np.zeros(self.features.shape[1], np.intp)
        start = self.features.head(1).to_numpy(object, na_value=None)[0]
        [label] = self.label.head(1).tolist()
        for j in np.flatnonzero([is_name(cell) and cell == label for cell in start]):
            values = self.features.iloc[:, j].to_numpy(object, na_value=None)
            differs = values != self.label.to_numpy(object)
            first[j] = differs.argmax() if differs.any() else -1
        return first

    def check_label_is_no_feature(self) -> None:
        """Refuse a named feature that repeats the label, as in ``fit(table, table.y.values)``."""
        if self.label is None or len(self) < LEAST_ROWS_OF_COPY:
            return
        for name in self.features.columns[self.first_unlike_label() < 0]:
            if isinstance(name, str):
                raise ValueError(
                    f"Column {name!r} is the label itself. Pass y={name!r}, or drop it."
                )

    def only(self, features: Sequence[Column]) -> "Table":
        """Return the table without the columns that are not among ``features``."""
        return replace(self, features=select(self.features, [c.name for c in features], "features"))

    def beside(self, values: Any, what: str) -> pd.Series:
        """Line up one more column: one value for all rows, or a value for each."""
        if is_name(values):
            return pd.Series([values] * len(self), self.index)
        by_index = self.indexed and has_index(values)
        return line_up(as_series(values, what), self.index, by_index, what)

    def usable(self) -> tuple[Mask, Mask]:
        """Mark the rows that can be fitted, and those with features but no label or covariate."""
        filled = np.zeros(len(self), bool)
        for position in range(self.features.shape[1]):
            filled |= ~is_missing(self.features.iloc[:, position])
            if filled.all():
                break
        if self.weights is not None:
            filled &= self.weights > 0
        needed = [self.covariates.iloc[:, j] for j in range(self.covariates.shape[1])]
        lacking = np.zeros(len(self), bool)
        for values in needed if self.label is None else [self.label, *needed]:
            lacking |= is_missing(values)
        return filled & ~lacking, filled & lacking

    def check_has_values(self) -> None:
        """Refuse an empty label or covariate, and features that are all empty."""
        label = [] if self.label is None else [(self.label.name, self.label)]
        needed = (*label, *self.covariates.items())
        empty = [
            name for name, values in needed if _is_gap(values.iloc[0]) and is_missing(values).all()
        ]
        if empty:
            raise ValueError(f"Column {empty[0]!r} has no value. Fill it in, or fit without it.")
        if len(self.empty_features) == self.features.shape[1]:
            raise ValueError(
                f"Column {self.features.columns[0]!r} has no value, nor has any feature."
            )

    def for_fitting(self, least: int = 2) -> tuple["Table", Index]:
        """Leave out the rows that cannot be fitted; return also the positions of the others."""
        if self.features.shape[1] == 0:
            raise ValueError(
                f"The table has no feature columns: it has only {list(self.columns[:20])}. If it "
                "was read from a file, check the separator (sep=)."
            )
        self.check_has_values()
        if self.weights is not None and not self.weights.any():
            raise ValueError(ZERO_WEIGHTS)
        usable, lacking = self.usable()
        report_left_out(int(usable.sum()), int(lacking.sum()), not self.covariates.empty, least)
        return self if usable.all() else self.take(usable), np.flatnonzero(usable)


def _is_gap(cell: Any) -> bool:
    return is_blank(cell) or pd.isna(cell) is True


def _covariates(frame: pd.DataFrame, indexed: bool, covariates: Any) -> pd.DataFrame:
    if covariates is None:
        return frame.iloc[:, :0]
    if names_columns(covariates, frame):
        return select(frame, covariate_names(covariates), "covariates")
    is_flat = not hasattr(type(covariates), "schema") and np.ndim(covariates) == 1
    extra = as_frame(as_series(covariates, "covariates") if is_flat else covariates)
    extra = line_up(extra, frame.index, indexed and has_index(covariates), "covariates")
    unnamed = extra.columns.equals(pd.RangeIndex(extra.shape[1]))
    return extra.add_prefix("covariate_") if unnamed else extra


def _label(
    frame: pd.DataFrame, indexed: bool, y: Any, covariates: list[Hashable]
) -> tuple[pd.Series | None, list[Hashable]]:
    """Return the label, and the table's column that it came from, if any."""
    if y is None:
        return None, []
    if isinstance(y, list) and len(y) == 1 < len(frame):
        y = y[0]
    if isinstance(y, list | tuple | pd.Index) and len(y) != len(frame) and names_columns(y, frame):
        check_one_label(len(y))
    if is_name(y):
        if y in covariates:
            raise ValueError(f"Column {y!r} cannot be both the label and a covariate.")
        return select(frame, [y], "y").iloc[:, 0], [y]

    label = line_up(as_series(y, "y"), frame.index, indexed and has_index(y), "y")
    name = label.name
    namesake = frame.get(name) if is_name(name) else None
    if namesake is not None and namesake.astype(object).equals(label.astype(object)):
        return label, [name]
    taken = [*frame.columns, *covariates]
    if name in (None, "", *taken):
        label = label.rename(_free_name("label", taken))
    # A label that was computed from a column keeps its name, and must not see that column.
    return label, [name] if namesake is not None and isinstance(name, str) else []


def _design_column(
    frame: pd.DataFrame, indexed: bool, given: Any, what: str
) -> tuple[pd.Series | None, list[Hashable]]:
    """Return the groups or the weights, and the table's column that they came from, if any."""
    if given is None:
        return None, []
    if is_name(given):
        given = select(frame, [given], what).iloc[:, 0]
    values = line_up(as_series(given, what), frame.index, indexed and has_index(given), what)
    if missing := is_missing(values).sum():
        raise ValueError(f"{what} is missing in {missing} rows. Fill it in, or drop those rows.")
    namesake = frame.get(values.name) if is_name(values.name) else None
    is_own = namesake is not None and namesake.astype(object).equals(values.astype(object))
    return values, [values.name] if is_own else []


def checked_weights(values: pd.Series) -> Array:
    """Return sampling weights as floats."""
    weights = as_floats(
        "weights", values.astype(float) if values.dtype == bool else values, "number"
    )
    if (wrong := (weights < 0) | ~np.isfinite(weights)).any():
        raise ValueError(
            f"weights must be finite and not negative, but one is {weights[wrong][0]}."
        )
    return weights


def _row_covariance(frame: pd.DataFrame, indexed: bool, obs_cov: Any) -> RowCovariance:
    if isinstance(obs_cov, str):
        raise TypeError(f"obs_cov takes values, not a name. Pass table[{obs_cov!r}].")
    if isinstance(obs_cov, pd.Series | pd.DataFrame):
        obs_cov = line_up(obs_cov, frame.index, indexed, "obs_cov")
    if isinstance(obs_cov, pd.DataFrame):
        obs_cov = line_up(obs_cov.T, frame.index, indexed, "obs_cov")
    return RowCovariance.checked(obs_cov, len(frame))


def report_left_out(usable: int, lacking: int, covariates: bool, least: int = 2) -> None:
    """Warn of rows that lack the label or a covariate, and refuse a table with too few others."""
    needed = "the label or a covariate" if covariates else "the label"
    if usable < least:
        raise ValueError(
            f"Fitting needs {least} rows with values, and the table has {usable} sample(s); "
            f"{lacking} more lack {needed}."
        )
    if lacking:
        warnings.warn(f"{lacking} rows lack {needed} and are left out.", stacklevel=5)


def select(frame: pd.DataFrame, names: Sequence[Hashable], what: str) -> pd.DataFrame:
    """Return the named columns, or say which are absent."""
    position = {name: j for j, name in enumerate(frame.columns)}
    if absent := [name for name in names if name not in position]:
        raise ValueError(
            f"The table lacks the columns {absent[:10]}, needed as {what}. Its columns are "
            f"{list(frame.columns[:20])}."
        )
    order = [position[name] for name in dict.fromkeys(names)]
    return frame if order == list(range(frame.shape[1])) else frame.iloc[:, order]


def is_name(value: Any) -> bool:
    """Tell a column's name from a column of values."""
    return value is not None and (np.isscalar(value) or pd.api.types.is_scalar(value))


def names_columns(covariates: Any, frame: Any) -> bool:
    """Tell a list of column names from a table of covariates."""
    if isinstance(covariates, np.ndarray) and len(covariates) != len(frame.index):
        covariates = covariates.tolist()
    if not isinstance(covariates, list | tuple | pd.Index):
        return is_name(covariates)
    if len(covariates) > frame.shape[1] or not all(is_name(name) for name in covariates):
        return False
    return all(isinstance(name, str) or name in frame.columns for name in covariates)


def covariate_names(covariates: Any) -> list[Hashable]:
    """Return one name or several as a list."""
    return [covariates] if is_name(covariates) else list(covariates)


def _free_name(name: str, taken: list[Hashable]) -> str:
    return _free_name(name + "_", taken) if name in taken else name
