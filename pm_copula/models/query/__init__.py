"""A fitted model applied to a table: what all models share, and what depends on their label."""

from typing import Any

import numpy as np

from pm_copula.data.schema import Rows
from pm_copula.data.table import Table
from pm_copula.models.query.classes import ClassQuery
from pm_copula.models.query.targets import TargetQuery


def query_of(fit: Any, table: Table, rows: Rows, progressbar: bool = False) -> Any:
    """Return a ``TargetQuery`` for a regressor, and otherwise a ``ClassQuery``."""
    has_target = fit.schema.label is not None and not fit.schema.classes
    return (TargetQuery if has_target else ClassQuery)(fit, table, rows, progressbar)


def query_table(
    fit: Any, X: Any, covariates: Any = None, obs_cov: Any = None, progressbar: bool = False
) -> Any:
    """Read a user's table."""
    table = fit.schema.table(X, None, covariates, obs_cov)
    return query_of(fit, table, fit.schema.rows(table), progressbar)


def query_rows(fit: Any, rows: Rows, progressbar: bool = False) -> Any:
    """Ask about rows that are already encoded."""
    return query_of(fit, Table.of(np.empty((len(rows), 0))), rows, progressbar)
