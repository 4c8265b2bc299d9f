"""What priors on classes and on targets share: telling their forms apart, and reading them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula._compat import arviz_groups, with_table_index
from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.frames import as_frame, has_index, line_up
from pm_copula.data.results import obs_coordinate
from pm_copula.data.table import Table

# The attribute of draws that tells whether their model observed the rows being predicted.
SAW_ROWS = "saw_rows"
# How the names of the variables end that `observe` adds to a model.
FIT_ERROR = "_fit_error"
SAMPLE_DIMS = ("chain", "draw", "sample")


def resolved(prior: Any, features: Array | None, classes: int) -> Any:
    """Replace a whole ArviZ object with its one variable that can be a prior on the label."""
    if type(prior).__name__ not in ("DataTree", "InferenceData"):
        return prior
    groups = arviz_groups(prior)
    if "closed_form" in groups:
        closed_form = groups["closed_form"]
        if classes:
            return closed_form["probability"]
        return closed_form if "mass" in closed_form else closed_form["density"]
    posterior = {
        name: draws
        for name, draws in groups.get("posterior", {}).items()
        if not str(name).endswith(FIT_ERROR)
    }
    rows = None if features is None else len(features)
    names = _class_variables(posterior, classes) if classes else _target_variables(posterior, rows)
    if len(names) != 1:
        raise ValueError(
            f"Of the posterior's variables {list(posterior)}, {len(names)} could be the prior. "
            f"Pass one, as prior=idata.posterior['x'].assign_attrs({SAW_ROWS}=True), where the "
            "attribute tells whether that model observed these rows."
        )
    draws = posterior[names[0]]
    for_each_row = draws.ndim > 2 + bool(classes)
    seen = False
    for observed in groups.get("observed_data", {}).values():
        if features is None or observed.shape[1:] != features.shape[1:]:
            continue
        # Under floatX=float32, the observed rows were rounded.
        ours = _as_bytes(features.astype(np.float32) if observed.dtype == np.float32 else features)
        theirs = _as_bytes(observed.values)
        seen |= set(ours) <= set(theirs)
        if for_each_row and ours != theirs and (seen or draws.shape[2] == len(theirs)):
            raise ValueError(
                "Draws for each row need those rows, in the order that was observed. If "
                f"{names[0]!r} is about other rows, pass "
                f"idata.posterior[{names[0]!r}].assign_attrs({SAW_ROWS}=False)."
            )
    return draws.assign_attrs({SAW_ROWS: seen})


def _class_variables(posterior: dict[Any, xr.DataArray], classes: int) -> list:
    """Name the variables that hold probabilities of so many classes."""
    return [
        name
        for name, draws in posterior.items()
        if draws.ndim > 2 and draws.shape[-1] == classes and np.allclose(draws.values.sum(-1), 1)
    ]


def _target_variables(posterior: dict[Any, xr.DataArray], rows: int | None) -> list:
    """Name the variables that could be the target: by its name, or else with an entry a row."""
    if "target" in posterior:
        return ["target"]
    per_row = [name for name, draws in posterior.items() if draws.shape[2:] == (rows,)]
    return per_row or list(posterior)


def _as_bytes(values: Array) -> list[bytes]:
    """Return the rows in a form that compares equal also where cells are missing."""
    return [row.tobytes() for row in np.nan_to_num(values.astype(float), nan=np.inf)]


def are_own_posterior(draws: xr.DataArray) -> bool:
    """Tell whether draws of each row's label already hold that row's evidence."""
    if set(draws.dims) <= set(SAMPLE_DIMS):
        return False
    if SAW_ROWS not in draws.attrs and draws.name is not None:
        raise ValueError(
            f"If the model behind {draws.name!r} observed these rows, using its draws as a prior "
            "would count the rows twice. Pass its whole result, as prior=idata, or say which it "
            f"is with .assign_attrs({SAW_ROWS}=True) or False."
        )
    return bool(draws.attrs.get(SAW_ROWS, False))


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
    """Return a distribution's log density, as a function of ``(rows or 1, nodes)``."""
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
    index = with_table_index(draws).indexes.get(dims[0]) if dims else None
    # Neither PyMC's numbering of an unlabelled dimension nor repeated sites say which row is which.
    if (
        index is None
        or list(index) == list(range(len(index)))
        or index.has_duplicates
        or not table.indexed
    ):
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
