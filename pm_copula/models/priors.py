"""What priors on classes and on targets share: telling their forms apart, and reading them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.arrays import Array
from pm_copula.data.frames import as_frame, has_index, line_up
from pm_copula.data.results import obs_coordinate
from pm_copula.data.table import Table


def is_result(prior: Any) -> bool:
    """Tell whether a prior is a whole ArviZ object."""
    return type(prior).__name__ in ("DataTree", "InferenceData")


def is_draws(prior: Any) -> bool:
    """Tell whether a prior is a variable of draws."""
    return isinstance(prior, xr.DataArray) and not {"draw", "sample"}.isdisjoint(prior.dims)


def is_distribution(prior: Any) -> bool:
    """Tell whether a prior is a PyMC ``.dist()`` or a SciPy distribution."""
    return type(prior).__module__.startswith(("scipy.stats", "pytensor"))


def is_discrete(prior: Any) -> bool:
    """Tell whether a distribution is on the integers."""
    if hasattr(prior, "owner"):
        return prior.dtype.startswith(("int", "bool"))
    return not hasattr(prior, "logpdf")


def log_density_of(prior: Any) -> Callable[[Array], Array]:
    """Return a distribution's log density, from ``(rows or 1, nodes)`` to ``(rows or 1, nodes)``."""
    if hasattr(prior, "owner"):
        from pm_copula.distributions.evaluation import log_density_function

        evaluate = log_density_function(prior)
    elif callable(prior):
        raise TypeError("A SciPy prior must be frozen with its parameters, as norm(0, 1) is.")
    else:
        evaluate = prior.logpmf if is_discrete(prior) else prior.logpdf

    def log_density(nodes: Array) -> Array:
        with np.errstate(all="ignore"):
            values = evaluate(np.rint(nodes.T) if is_discrete(prior) else nodes.T).T
        return np.where(np.isfinite(values), values, -np.inf)

    return log_density


def stacked_draws(draws: xr.DataArray, dims: list, table: Table) -> Array:
    """Return draws as ``(draws, rows or 1)``, the rows in the table's order."""
    if len(dims) > 1 or (dims and draws.sizes[dims[0]] not in (1, len(table))):
        raise ValueError(
            f"The draws have sizes {dict(draws.sizes)}. Beside chain and draw they may have one "
            f"dimension, with an entry for each of the {len(table)} rows."
        )
    values = draws.transpose(..., *dims).to_numpy().reshape(-1, draws.sizes[dims[0]] if dims else 1)
    index = draws.indexes.get(dims[0]) if dims else None
    # PyMC numbers the entries of an unlabelled dimension, which says nothing of their rows.
    if index is None or list(index) == list(range(len(index))) or not table.indexed:
        return values
    return _lined_up(pd.DataFrame(values.T, index), table, True).to_numpy().T


def row_table(prior: Any, table: Table) -> pd.DataFrame:
    """Return a prior that has a row for each observation, in the table's order."""
    return _lined_up(as_frame(prior), table, table.indexed and has_index(prior))


def _lined_up(frame: pd.DataFrame, table: Table, by_index: bool) -> pd.DataFrame:
    as_in_results = frame.index.equals(pd.Index(obs_coordinate(table.index)["obs"]))
    return line_up(frame, table.index, by_index and not as_in_results, "the prior")


def check_weights(weights: Array) -> None:
    """Refuse prior weights, along the last axis, that are no distribution."""
    if not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError("The prior has negative, infinite or missing entries. Use 0 to rule out.")
    if (weights.sum(axis=-1) == 0).any():
        raise ValueError("The prior has no mass. Give at least one label a positive weight.")


def numbers(values: Any) -> Array:
    """Return a prior's entries as floats."""
    try:
        return np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"A {type(values).__name__} with these contents is no prior.") from None
