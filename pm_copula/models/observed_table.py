"""The rows that a PyMC model observes, as tensors: constant, or behind ``pm.Data``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Variable

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.row_covariance import RowCovariance
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.observed_rows import ClosedForm
from pm_copula.distributions.graphs import fixed_value
from pm_copula.distributions.labels import labels_along
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_table


@dataclass(frozen=True)
class ObservedTable:
    """A ``query`` of the present rows, and the tensors that hold them.

    ``context`` is what the density is conditional on: the covariates, and then the row's variance.
    """

    query: Any
    features: Tensor
    context: Tensor

    @classmethod
    def of(cls, fit: Fit, X: Any, covariates: Any, obs_cov: Any) -> Self:
        """Read a table, or ``pm.Data`` whose last dimension may name the columns."""
        if isinstance(covariates, Variable):
            raise TypeError(
                "Covariates cannot be a tensor here. Make them columns of the rows' pm.Data; for "
                "latent ones, observe the rows with dist(covariates=...)."
            )
        if not isinstance(X, Variable):
            query = _query(fit, X, covariates, obs_cov)
            return cls(query, *map(pt.as_tensor, _arrays(query.rows)))
        values = fixed_value(X)
        if values is None or values.ndim != 2:
            raise ValueError(
                "The rows must be a table, or a pm.Data of (rows, columns). For rows that are "
                "unknown, use latent."
            )
        read = partial(_query_of_data, fit, labels_along(X, -1) or None, covariates, obs_cov)
        query = read(values)
        shapes = [(None, part.shape[1]) for part in _arrays(query.rows)]
        return cls(query, *ClosedForm(lambda data: _arrays(read(data).rows), shapes).apply(X))

    @property
    def is_constant(self) -> bool:
        """Whether the number of rows cannot change."""
        return self.features.type.shape[0] is not None

    def closed_form(self, function: Callable[[Rows], Sequence[Array]]) -> ClosedForm:
        """Make a function of rows one of their features and context."""
        shapes = [(None,) * part.ndim for part in function(self.query.rows.take(slice(1)))]
        return ClosedForm(lambda *arrays: function(self.rows(*arrays)), shapes)

    def rows(self, features: Array, context: Array) -> Rows:
        """Return the rows that the tensors' values stand for."""
        shape = len(context), self.query.rows.features.shape[1]
        if features.shape != shape:
            raise ValueError(
                f"The rows must have the observed shape, {shape}. To change their number, observe "
                "a pm.Data."
            )
        return rows_in(context, self._unrounded(features))

    def _unrounded(self, features: Array) -> Array:
        """Undo PyMC's rounding to floatX, which takes values off their point masses."""
        if pytensor.config.floatX == "float64":
            return features
        first = self.query.rows.features
        if self.is_constant and np.array_equal(features, first.astype(np.float32), equal_nan=True):
            return first
        restored = features.astype(float)
        for values, known in zip(restored.T, self._training_values, strict=True):
            rounded = known.astype(np.float32)
            place: Index = np.searchsorted(rounded, values).clip(max=len(known) - 1)
            values[:] = np.where(rounded[place] == values, known[place], values)
        return restored

    @cached_property
    def _training_values(self) -> list[Array]:
        """Each feature's quantiles, which hold its point masses."""
        columns = self.query.fit.schema.features
        return [np.arange(len(c.levels)) if c.levels else c.profile for c in columns]

    def replacement(self, table: Any) -> Array:
        """Encode other rows, which are to be observed in the same context."""
        schema = self.query.fit.schema
        features, context = _arrays(_query(self.query.fit, table, None, None).rows)
        if schema.covariates and not np.array_equal(
            context[:, :-1], np.asarray(fixed_value(self.context))[:, :-1], equal_nan=True
        ):
            raise ValueError("The new rows have other covariates. To change those, use a pm.Data.")
        return features


def rows_in(context: Array, features: Array) -> Rows:
    """Join features to their context."""
    covariance = RowCovariance(context[:, -1], np.arange(len(context)))
    return Rows(features, context[:, :-1], np.zeros(len(context)), covariance)


def _arrays(rows: Rows) -> list[Array]:
    context = np.column_stack([rows.covariates, rows.covariance.variances])
    return [rows.features, context]


def _query(fit: Fit, X: Any, covariates: Any, obs_cov: Any) -> Any:
    query = query_table(fit, X, covariates, obs_cov)
    return replace(query, rows=query.rows.take(slice(None)))


def _query_of_data(fit: Fit, names: Any, covariates: Any, obs_cov: Any, values: Array) -> Any:
    for column in (*fit.schema.features, *fit.schema.covariates):
        are_numbers = all(isinstance(level, int | float | np.number) for level in column.levels)
        if column.form not in ("number", "level") or not are_numbers:
            raise ValueError(
                f"pm.Data holds only numbers, and {column.name!r} has none. Observe the table "
                "itself, and replace it with pm_copula.observe."
            )
    values = np.ma.filled(np.ma.asarray(values, float), np.nan)
    table = pd.DataFrame(values, columns=names) if names else values
    return _query(fit, table, covariates, obs_cov)
