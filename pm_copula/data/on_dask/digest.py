"""What one pass tells of a table on Dask: enough to describe its columns as in memory."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Index
from pm_copula.closed_form.core.row_covariance import RowCovariance
from pm_copula.data.cells import as_floats, form_of, is_missing, zone_of
from pm_copula.data.column_types import level_counts
from pm_copula.data.limits import MAX_LEVELS
from pm_copula.data.table import LEAST_ROWS_OF_COPY, Table
from pm_copula.data.text import is_identifier_name, stray_levels

# A column with this many levels is refused however it is spelt, so counting can stop.
MOST_COUNTED = 2 * MAX_LEVELS


@dataclass(frozen=True)
class Digest:
    """A few rows that show each column's type and extremes, with the counts of all levels.

    Attributes
    ----------
    table
        The rows, which are among those that can be fitted; None if there is none.
    usable, lacking
        How many rows can be fitted, and how many others lack only the label or a covariate.
    """

    table: Table | None
    usable: int
    lacking: int

    @classmethod
    def of(cls, declared: Collection[Hashable], X: Any, y: Any, covariates: Any) -> "Digest | None":
        """Digest one partition. Numbers may be levels if their kind is ``declared``."""
        if len(X) == 0:
            return None
        table = Table.of(X, y, covariates)
        usable, lacking = table.usable()
        if not usable.any():
            return cls(None, 0, int(lacking.sum()))
        table = table if usable.all() else table.take(usable)
        counted = {*declared, *([] if table.label is None else [table.label.name])}
        counts = {
            name: _capped(level_counts(values))
            for name, values in _columns(table)
            if name in counted or form_of(values) == "level"
        }
        return cls(_thinned(replace(table, counts=counts)), len(table), int(lacking.sum()))

    def __add__(self, other: "Digest") -> "Digest":
        table = self.table or other.table
        if self.table and other.table:
            table = _thinned(_stacked(self.table, other.table))
        return Digest(table, self.usable + other.usable, self.lacking + other.lacking)


def _capped(counts: pd.Series) -> pd.Series:
    """Keep the first levels, and those later ones that an error would name."""
    if len(counts) <= MOST_COUNTED:
        return counts
    is_first = np.arange(len(counts)) < MOST_COUNTED
    return counts[is_first | counts.index.isin(stray_levels(counts.index))]


def _columns(table: Table) -> Iterator[tuple[Hashable, pd.Series]]:
    yield from table.features.items()
    yield from table.covariates.items()
    if table.label is not None:
        yield table.label.name, table.label


def _thinned(table: Table) -> Table:
    """Keep the rows that describing and checking the columns needs."""
    kept = [np.arange(min(len(table), LEAST_ROWS_OF_COPY))]
    kept += [_telling_rows(values) for _, values in _columns(table)]
    if table.label is not None:
        kept.append(table.first_unlike_label().clip(min=0))
    return table.take(np.unique(np.concatenate(kept)))


def _telling_rows(values: pd.Series) -> Index:
    """Return the rows of a column's extremes, or of its first level."""
    present = np.flatnonzero(~is_missing(values))
    form = form_of(values)
    if form == "level" or len(present) == 0:
        return present[:1]
    zone = zone_of(values) if form == "date" else None
    numbers = as_floats(values.name, values, form, zone)[present]
    # If identifiers repeat, so do the least of them.
    least = (
        np.argsort(numbers)[:MAX_LEVELS] if is_identifier_name(values.name) else numbers.argmin()
    )
    return present[np.append(least, numbers.argmax())]


def _stacked(first: Table, second: Table) -> Table:
    """Put two tables one below the other, with the dtypes that ``compute`` would give."""
    features = _joined(first.features, second.features)
    label = None
    if first.label is not None and second.label is not None:
        name = first.label.name
        label = _joined(first.label.to_frame(0), second.label.to_frame(0))[0].rename(name)
    return replace(
        first,
        features=features,
        label=label,
        covariates=_joined(first.covariates, second.covariates),
        covariance=RowCovariance.checked(None, len(features)),
        counts=_added(first.counts, second.counts),
    )


def _joined(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    joined = pd.concat([first, second], ignore_index=True)
    for name in first.columns[(first.dtypes == "category") & (joined.dtypes != "category")]:
        # pandas drops the dtype where categories differ, and they may then look like numbers.
        categories = first[name].cat.categories.union(second[name].cat.categories, sort=False)
        joined[name] = pd.Categorical(joined[name], categories, first[name].cat.ordered)
    return joined


def _added(first: Mapping[Hashable, pd.Series], second: Mapping[Hashable, pd.Series]) -> dict:
    def both(name: Hashable) -> pd.Series:
        parts = [part[name] for part in (first, second) if name in part and len(part[name])]
        counts = pd.concat(parts) if parts else pd.Series(dtype=int)
        return _capped(counts.groupby(level=0, sort=False).sum())

    return {name: both(name) for name in {**first, **second}}
