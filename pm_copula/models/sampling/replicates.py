"""Draws of the parameters, with replicated rows for posterior-predictive checks."""

from typing import Any

import numpy as np
import xarray as xr

from pm_copula.data.column import UNSEEN
from pm_copula.data.drawn_rows import coded_columns
from pm_copula.data.limits import MAX_CELLS, check_count, check_size
from pm_copula.data.progress import progress
from pm_copula.data.results import as_draws, beside_variables, obs_coordinate, result
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.table import Table
from pm_copula.models.fit import Fit
from pm_copula.models.inversion import AUTO_BYTES
from pm_copula.models.query.base import observed_labels

# ArviZ asks for 400 effective draws, and a 90% interval from 100 has only five beyond each end.
MOST_AUTO_DRAWS = 400
LEAST_AUTO_DRAWS = 100


def posterior_draws(
    fit: Fit, table: Table | None, draws: int | str, random_seed: Any, progressbar: bool
) -> Any:
    """Draw parameters and, for a table's rows, their log likelihood and replicates."""
    schema, rng = fit.schema, np.random.default_rng(random_seed)
    draws = _draw_count(draws, 0 if table is None else len(table), len(schema.features))
    check_size(draws * len(schema.features), MAX_CELLS, "drawn parameters", "Ask for fewer draws.")
    drawn = fit.density.posterior(rng, draws)
    if table is None:
        return result(posterior=_with_pairs(drawn.variables()))

    check_size(
        draws * len(table) * len(schema.features),
        MAX_CELLS,
        "replicated cells",
        "Ask for fewer draws, or pass fewer rows.",
    )
    rows = schema.rows(table).take(slice(None))
    if schema.classes and (rows.label == UNSEEN).any():
        raise ValueError(f"y has labels other than the model's, which are {list(schema.classes)}.")
    posterior = _with_pairs(drawn.variables())
    log_likelihood = np.empty((draws, len(rows)))
    # Each column becomes a variable, so its rows lie side by side.
    replicates = np.empty((draws, len(schema.features), len(rows))).mT
    with progress("Replicating", draws, progressbar) as advance:
        for draw, of_rows in enumerate(drawn.replicated(rng, rows)):
            log_likelihood[draw], replicates[draw] = of_rows
            advance()

    obs = obs_coordinate(table.index)
    observed = coded_columns(schema.features, xr.DataArray(rows.features, obs, ("obs", "column")))
    replicated = as_draws(replicates, ("obs", "column")).assign_coords(obs)
    return result(
        posterior=posterior,
        log_likelihood=_log_likelihood(as_draws(log_likelihood, ["obs"]), observed),
        posterior_predictive=coded_columns(schema.features, replicated),
        observed_data=observed,
        constant_data=_constant_data(schema, rows, obs),
    )


def _draw_count(draws: int | str, rows: int, features: int) -> int:
    """Resolve ``draws=``. Each draw holds a replicate and a log likelihood of every row."""
    if not (isinstance(draws, str) and draws == "auto"):
        return check_count(draws, "draws")
    affordable = AUTO_BYTES / (8 * max(rows, 1) * (features + 1))
    # An even number makes two chains.
    return int(np.clip(affordable, LEAST_AUTO_DRAWS, MOST_AUTO_DRAWS)) // 2 * 2


def _with_pairs(posterior: xr.Dataset) -> xr.Dataset:
    """Show ArviZ each correlation once, and not the matrix's diagonal, on which it fails.

    The matrix becomes a coordinate, which is selected by name all the same.
    """
    if "correlation" not in posterior or posterior.sizes["feature"] < 2:
        return posterior
    matrix = posterior["correlation"].transpose(..., "feature", "other_feature")
    names = matrix["feature"].to_numpy()
    first, second = np.triu_indices(len(names), 1)
    pairs = xr.Variable((*matrix.dims[:-2], "pair"), matrix.data[..., first, second])
    labels = [f"{a}, {b}" for a, b in zip(names[first], names[second], strict=True)]
    posterior = posterior.set_coords("correlation").assign_coords(pair=np.array(labels))
    return posterior.assign(pair_correlation=pairs)


def _log_likelihood(of_rows: xr.DataArray, observed: xr.Dataset) -> xr.Dataset:
    """Name the rows' log likelihood ``features``, and after each column too.

    ``az.loo`` wants a single variable, and ``az.loo_pit`` looks one up by each column's name.
    """
    data = xr.Dataset({"features": of_rows}, observed.coords)
    return beside_variables(data, {name: of_rows.variable for name in observed if name not in data})


def _constant_data(schema: Schema, rows: Rows, obs: dict[str, Any]) -> xr.Dataset | None:
    covariates = xr.DataArray(rows.covariates, obs, ("obs", "column"))
    constant = coded_columns(schema.covariates, covariates)
    if schema.label:
        labels = observed_labels(schema.label, xr.DataArray(rows.label, obs, "obs"))
        namesakes = {name: f"{name}_" for name in labels if name in constant}
        constant = constant.rename(namesakes).merge(labels)
    return constant if constant.data_vars else None
