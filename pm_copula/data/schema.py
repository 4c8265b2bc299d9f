"""The columns that a model was fitted on, and tables encoded by them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.core.row_covariance import RowCovariance
from pm_copula.data.column import UNSEEN, Column
from pm_copula.data.column_types import ColumnReader
from pm_copula.data.frames import as_frame, has_index
from pm_copula.data.limits import LARGEST, MAX_FEATURES, check_size, infinite_value
from pm_copula.data.table import Table, select
from pm_copula.data.text import normal_form

# New rows can carry more rounding error than the training rows did: up to this many times.
BLUR_REACH = 4


@dataclass(frozen=True)
class Rows:
    """A table as floats, one array column for each of the schema's; NaN is missing.

    ``features`` keeps a table's own number type until ``take``, so reading it copies nothing.
    Training rows may have a sampling ``weight``, and a ``group``: a number for its name.
    """

    features: Array
    covariates: Array
    label: Array
    covariance: RowCovariance
    weight: Array | None = None
    group: Array | None = None

    @classmethod
    def of_features(cls, features: Array) -> "Rows":
        """Wrap independent rows that have no covariates."""
        covariance = RowCovariance.checked(None, len(features))
        return cls(features, features[:, :0], np.zeros(len(features)), covariance)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def classes(self) -> Index:
        """The labels, as positions among the classes."""
        return self.label.astype(np.intp)

    @property
    def weights(self) -> Array:
        """The sampling weights, which are 1 unless given."""
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def are_alike(self) -> bool:
        """Whether all rows have the same features and covariates, and the same gaps."""
        parts = self.features, self.covariates
        return all(np.array_equal(p[1:], p[:-1], equal_nan=True) for p in parts)

    def take(self, rows: slice | Index | Mask) -> "Rows":
        """Return some rows."""
        return Rows(
            features=np.asarray(self.features[rows], dtype=float, order="C"),
            covariates=self.covariates[rows],
            label=self.label[rows],
            covariance=self.covariance.take(rows),
            weight=None if self.weight is None else self.weight[rows],
            group=None if self.group is None else self.group[rows],
        )


@dataclass(frozen=True)
class Schema:
    """The columns that a model was fitted on.

    Attributes
    ----------
    order
        Puts ``columns`` as the table had them.
    row_variance
        The mean of the training rows' ``obs_cov``, which rows without one get.
    empty
        The features that had no value and were set aside, by their position among all features.
    """

    features: tuple[Column, ...]
    label: Column | None
    covariates: tuple[Column, ...]
    order: tuple[int, ...]
    row_variance: float
    empty: dict[int, Hashable] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        table: Table,
        classes: bool,
        kinds: Mapping | None,
        bounds: Mapping | None,
        like: "Schema | None" = None,
    ) -> "Schema":
        """Describe a table whose label, if any, is classes or a target.

        Rows that were taken from a table of the schema ``like`` are not checked again.
        """
        check_size(table.features.shape[1], MAX_FEATURES, "features", "Select or project them.")
        if like is None:
            table.check_label_is_no_feature()
            _check_declared("kinds", kinds, table)
            _check_declared("bounds", bounds, table)
        checked = {column.name: column for column in like.columns} if like else {}
        reader = ColumnReader(kinds or {}, bounds or {}, table.counts, checked)
        label = None
        if table.label is not None:
            label = reader.classes(table.label) if classes else reader.target(table.label)
        empty = {table.features.columns.get_loc(name): name for name in table.empty_features}
        filled = table.features.drop(columns=list(empty.values())) if empty else table.features
        features = reader.columns(filled)
        covariates = replace(reader, bounds={}).columns(table.covariates)

        place = {name: position for position, name in enumerate(table.columns)}
        places = [place.get(c.name, len(place)) for c in (*features, *covariates, label) if c]
        order = tuple(np.argsort(places, kind="stable").tolist())
        variance = float(table.covariance.variances.mean())
        return cls(features, label, covariates, order, variance, empty)

    def with_columns(self, columns: Sequence[Column]) -> "Schema":
        """Return the schema with other descriptions of ``columns``."""
        features = len(self.features)
        return replace(
            self,
            features=tuple(columns[:features]),
            covariates=tuple(columns[features : features + len(self.covariates)]),
            label=columns[-1] if self.label else None,
        )

    def values(self, rows: Rows) -> Array:
        """Return rows as one array, whose columns are ``columns``."""
        label = [rows.label[:, None]] if self.label else []
        return np.hstack([rows.features, rows.covariates, *label], dtype=float)

    def rows_of(self, values: Array) -> Rows:
        """Undo ``values``, for independent rows."""
        features = len(self.features)
        covariates = values[:, features : features + len(self.covariates)]
        label = values[:, -1] if self.label else np.zeros(len(values))
        return Rows(values[:, :features], covariates, label, self.typical(len(values)))

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels that a classifier chooses among; none for other models."""
        return self.label.levels if self.label else ()

    @property
    def has_target(self) -> bool:
        """Whether the label is a number."""
        return self.label is not None and not self.label.levels

    @property
    def columns(self) -> tuple[Column, ...]:
        """The features, the covariates and the label."""
        return (*self.features, *self.covariates, *([self.label] if self.label else []))

    def table(self, X: Any, y: Any = None, covariates: Any = None, obs_cov: Any = None) -> Table:
        """Read new rows. An array of the right width is taken in the fitted order."""
        names = [column.name for column in self.features]
        if isinstance(X, pd.Series) and set(names) <= set(X.index) and names != [X.name]:
            X = X.to_frame().T.infer_objects()
        wanted = [column.name for column in self.covariates]
        if covariates is not None and not wanted:
            raise ValueError("The model was fitted without covariates. Leave out covariates=.")
        frame = self._named(as_frame(X), has_index(X))
        covariates = wanted if covariates is None else covariates
        table = Table.of(frame, y, covariates, obs_cov, indexed=has_index(X))
        extra = table.covariates
        anonymous = [f"covariate_{j}" for j in range(len(wanted))]
        if extra.shape[1] == len(wanted) and anonymous in (wanted, list(extra.columns)):
            extra = extra.set_axis(wanted, axis=1)
        return replace(table, covariates=extra)

    def _named(self, frame: pd.DataFrame, indexed: bool) -> pd.DataFrame:
        """Name the columns by their position, where the table or the model has no names."""
        names = [column.name for column in self.features]
        width = frame.shape[1]
        if width == len(names) + len(self.empty):
            for position, name in sorted(self.empty.items()):
                names.insert(position, name)
        unnamed = frame.columns.equals(pd.RangeIndex(width))
        fitted_unnamed = names == list(range(len(names))) and not frame.columns.isin(names).any()
        # A table's column numbers may be the very names that the model knows.
        known = set(frame) <= {*(column.name for column in self.columns), *self.empty.values()}
        if (unnamed or fitted_unnamed) and width == len(names) and not (indexed and known):
            return frame.set_axis(pd.Index(names, tupleize_cols=False), axis=1)
        if unnamed and not indexed and not known:
            raise ValueError(f"X has {width} features, but the model is expecting {len(names)}.")
        return frame

    def rows(self, table: Table, unseen_covariates: bool = False) -> Rows:
        """Encode a table. An unseen level of a covariate is an error, or else missing."""
        features = _encode(self.features, table.features, "features")
        covariates = _encode(self.covariates, table.covariates, "covariates").astype(float)
        for values, column in zip(covariates.T, self.covariates, strict=True):
            unseen = (values == UNSEEN) & (column.form == "level")
            if unseen.any() and not unseen_covariates:
                level = table.covariates[column.name].iloc[unseen.argmax()]
                raise ValueError(
                    f"Covariate {column.name!r} has the level {level!r}, which the model has not "
                    "seen. Fit on rows that have it, or set it to NaN to average over the levels."
                )
            values[unseen] = np.nan
        label = np.zeros(len(table))
        if self.label is not None and table.label is not None:
            label = self.label.encode(table.label)
        given = table.covariance.V is not None
        covariance = table.covariance if given else self.typical(len(table))
        group = None if table.groups is None else _group_numbers(table.groups)
        return Rows(features, covariates, label, covariance, table.weights, group)

    def typical(self, rows: int) -> RowCovariance:
        """Return the covariance of independent rows like the training rows."""
        variances = None if self.row_variance == 1 else np.full(rows, self.row_variance)
        return RowCovariance(variances, np.arange(rows))

    def has_typical_variances(self, rows: Rows) -> bool:
        """Tell whether every row has the mean variance of the training rows."""
        return np.allclose(rows.covariance.variances, self.row_variance, atol=0)


def _group_numbers(groups: pd.Series) -> Array:
    """Hash each name to a number between 0 and 1, which is the same in every part of a table."""
    codes, names = pd.factorize(groups)
    spelt = [
        str(int(n) if isinstance(n, float) and n.is_integer() else normal_form(n)) for n in names
    ]
    return pd.util.hash_array(np.array(spelt, dtype=object), categorize=False)[codes] / 2.0**64


def _check_declared(option: str, declared: Mapping | None, table: Table) -> None:
    if not isinstance(declared, Mapping | None):
        raise TypeError(f"{option} must be a dict with column names as its keys.")
    names = table.names
    if unknown := [name for name in declared or {} if name not in names]:
        raise ValueError(f"{option} names {unknown}, which the table does not have.")


def _encode(columns: Sequence[Column], frame: pd.DataFrame, what: str) -> Array:
    frame = select(frame, [column.name for column in columns], what)
    plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in set(frame.dtypes))
    if plain and all(column.form == "number" for column in columns):
        values = frame.to_numpy()
    else:
        values = np.empty(frame.shape, order="F")
        for position, column in enumerate(columns):
            values[:, position] = column.encode(frame.iloc[:, position])
    if values.dtype.kind == "f":
        _check_finite(columns, values)
    if blurred := [j for j, column in enumerate(columns) if column.is_blurred_constant]:
        values = values.astype(float)
        for j in blurred:
            low, high = columns[j].profile[[0, -1]]
            values[abs(values[:, j] - low) <= BLUR_REACH * (high - low), j] = low
    return values


def _check_finite(columns: Sequence[Column], values: Array) -> None:
    # One sum of squares clears a column without gaps, far sooner than a look at each cell.
    with np.errstate(over="ignore", invalid="ignore"):
        suspects = np.flatnonzero(~(np.einsum("ij,ij->j", values, values) < LARGEST**2))
    for position in suspects.tolist():
        if np.fmax.reduce(abs(values[:, position]), initial=0).item() > LARGEST:
            raise infinite_value(columns[position].name)
