"""A fitted model applied to a table, block by block."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, blocks
from pm_copula.closed_form.core.threads import in_threads
from pm_copula.data.cells import level_array
from pm_copula.data.column import UNSEEN, Column
from pm_copula.data.progress import progress
from pm_copula.data.results import obs_coordinate
from pm_copula.data.schema import Rows
from pm_copula.data.table import Table, is_name
from pm_copula.models.fit import Fit
from pm_copula.models.inversion import LabelPosterior


class Comparison(NamedTuple):
    """One label of each row against another, all as ``(rows,)``.

    ``evidence`` is their log likelihood ratio, and ``log_prior`` is that of the first.
    """

    first: Array
    second: Array
    evidence: Array
    log_odds: Array
    log_prior: Array


@dataclass(frozen=True)
class Query(ABC):
    """Rows to ask a fitted model about."""

    fit: Fit
    table: Table
    rows: Rows
    progressbar: bool = False

    @abstractmethod
    def posterior(
        self, prior: Any, grid: Any, draws: int | str, random_seed: Any, interval: Any = None
    ) -> LabelPosterior:
        """Invert the model."""

    @abstractmethod
    def best_label(self, prior: Any = None) -> Array:
        """Return each row's predicted label."""

    @abstractmethod
    def label_quantiles(self, levels: Array, prior: Any = None, tempered: bool = True) -> Array:
        """Return the labels at ``(rows, draws)`` levels of each row's posterior cdf."""

    @abstractmethod
    def at_label(self, labels: Array) -> Array:
        """Return each row's log density at its own label."""

    @abstractmethod
    def log_density(self, label: Any) -> xr.DataArray:
        """Return the log density of the features, at a label if one is given."""

    @abstractmethod
    def compare(self, label: Any, against: Any, prior: Any) -> Comparison:
        """Weigh one label against another."""

    @property
    def label(self) -> Column:
        """The label's column."""
        if self.fit.schema.label is None:
            raise ValueError("This model was fitted without a label. Pass y to fit.")
        return self.fit.schema.label

    @cached_property
    def coords(self) -> dict[str, Any]:
        """The coordinates that results may use."""
        schema = self.fit.schema
        names = level_array([column.name for column in schema.features])
        classes = {"category": level_array(schema.classes)} if schema.classes else {}
        return {**obs_coordinate(self.table.index), **classes, "feature": names}

    def labelled(self, values: Any, *dims: str) -> xr.DataArray:
        """Name the axes of an array whose first axis is the rows."""
        return xr.DataArray(
            values, {dim: self.coords[dim] for dim in ("obs", *dims)}, ("obs", *dims)
        )

    def map(self, function: Callable[[Rows, slice], Any], label: Array | None = None) -> Array:
        """Join what ``function`` gives for each block of rows, which get ``label`` as theirs."""
        rows = self.rows if label is None else replace(self.rows, label=label)
        parts = list(blocks(len(rows), self.fit.cells_per_row, WIDE_BLOCK_CELLS))
        answers = in_threads(lambda block: function(rows.take(block), block), parts)
        joined = None
        with progress("Scoring rows", len(rows), self.progressbar) as advance:
            for block, part in zip(parts, answers, strict=True):
                joined = np.empty((len(rows), *part.shape[1:])) if joined is None else joined
                joined[block] = part
                advance(len(part))
        return np.asarray(joined)

    def encoded(self, label: Any, what: str = "label", may_be_missing: bool = False) -> Array:
        """Encode one label for all rows, a label for each, or the column that ``label`` names."""
        column = self.label
        if is_name(label) and label == column.name and label not in column.levels:
            label = self.table.features.get(label, label)
        values = self.table.beside(label, what)
        codes = column.encode(values)
        wrong = ~np.isfinite(codes) | ((codes == UNSEEN) & (column.form == "level"))
        wrong &= ~(may_be_missing & np.isnan(codes))
        if wrong.any():
            known = f"one of {list(column.levels)}" if column.levels else "a finite number"
            raise ValueError(f"{what} must be {known}, not {values.tolist()[wrong.argmax()]!r}.")
        return codes

    def decoded(self, codes: Array) -> xr.DataArray:
        """Return labels as the user knows them."""
        return self.labelled(self.label.plain(codes) if self.label.levels else codes)

    def truth(self) -> xr.Dataset | None:
        """Return the table's own labels, if it has them in a form that can be compared."""
        values = self.table.features.get(self.label.name)
        try:
            codes = None if values is None else self.label.encode(values)
        except (TypeError, ValueError):
            return None  # predictions never depend on this column, so it cannot make them fail
        return None if codes is None else observed_labels(self.label, self.labelled(codes))

    def closed_form(self, prior: Any, grid: Any, interval: Any) -> xr.Dataset:
        """Invert the model without drawing."""
        return self.posterior(prior, grid, 0, None, interval).closed_form

    def label_or_best(self, label: Any) -> Array:
        """Encode ``label``, or else predict; a model without a label has the one class 0."""
        if label is not None:
            return self.encoded(label)
        return self.best_label() if self.fit.schema.label else self.rows.label

    def confidence(self, label: Any) -> xr.Dataset:
        """Tell how ordinary each row is for its label, which is the prediction unless given."""
        codes = self.label_or_best(label)
        names: list[str] = []

        def measure(rows: Rows, _: slice) -> Array:
            measures = self.fit.confidence(rows)
            names[:] = measures
            return np.column_stack(list(measures.values()))

        values = self.map(measure, codes)
        variables = {name: self.labelled(values[:, j]) for j, name in enumerate(names)}
        return xr.Dataset(
            variables | ({"label": self.decoded(codes)} if self.fit.schema.label else {})
        )


def provenance(label: Column, table: Table) -> dict[str, Any]:
    """Return the label's name, and whether ``obs`` is the table's index or just its row numbers."""
    return {"label": str(label.name), "indexed": int(table.indexed)}


def observed_labels(label: Column, codes: xr.DataArray) -> xr.Dataset:
    """Return the true labels in the form of their posterior draws."""
    return xr.Dataset({"label" if label.levels else "target": codes})


def encoded_features(fit: Fit, X: Any) -> xr.DataArray:
    """Return a table's features as the numbers that the fitted distribution describes."""
    schema = replace(fit.schema, covariates=())
    table = schema.table(X)
    values, names = fit.density.encode(schema.rows(table).take(slice(None)))
    coords = {**obs_coordinate(table.index), "feature": level_array(names)}
    return xr.DataArray(values, coords, ("obs", "feature"))
