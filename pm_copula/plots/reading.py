"""What the plots read from results, models and tables, with errors for the wrong kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula._compat import arviz_groups
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.data.column import UNSEEN
from pm_copula.data.results import group, result
from pm_copula.data.schema import Schema
from pm_copula.models.base import Model
from pm_copula.models.evaluation.metrics import labelled_rows


def closed_form_with(idata: Any, variable: str) -> xr.Dataset:
    """Return the closed form of a result that must have ``probability`` or ``density``."""
    closed_form = group(idata, "closed_form", "predict or cross_validate")
    if variable == "probability" and variable not in closed_form:
        raise ValueError("This plot needs a classifier's result. Try plot_target_density.")
    if variable == "density" and variable not in closed_form:
        raise ValueError("This plot needs a regressor's result. Try plot_probabilities.")
    return closed_form


def truth_of(idata: Any, y: Any) -> Array:
    """Return every row's true target or class position, and NaN where it has none."""
    groups = arviz_groups(idata)
    closed_form = groups["closed_form"]
    truth = np.full(closed_form.sizes["obs"], np.nan)
    if y is not None:
        numbered = closed_form.assign(position=("obs", np.arange(len(truth))))
        known, values = labelled_rows(result(closed_form=numbered), y)
        truth[known["position"]] = values
    elif "observed_data" in groups:
        [truth[:]] = groups["observed_data"].values()
        truth[(truth == UNSEEN) & ("category" in closed_form.coords)] = np.nan
    return truth


def as_list(names: Any) -> list:
    """Return one name or several as a list."""
    return list(names) if pd.api.types.is_list_like(names) else [names]


def positions_of(data: xr.Dataset, rows: Any) -> Index:
    """Find rows by their labels in the table's index."""
    obs, rows = data.indexes["obs"], as_list(rows)
    if not rows or any(row not in obs for row in rows):
        raise ValueError(
            f"Rows are chosen by their labels in the table's index, such as {obs[:3].tolist()}, "
            f"and {[row for row in rows if row not in obs][:10]} names none."
        )
    return np.hstack([np.arange(len(obs))[obs.get_loc(row)] for row in rows])


def some_rows(frame: pd.DataFrame, most: int) -> pd.DataFrame:
    """Thin a table to a number of rows that can be drawn, alike on every call."""
    return frame if len(frame) <= most else frame.sample(most, random_state=0)


def schema_of(model: Any) -> Schema:
    """Return the columns of a fitted model."""
    if not isinstance(model, Model):
        raise TypeError(f"This plot needs a fitted pm_copula model, not a {type(model).__name__}.")
    if not hasattr(model, "state_"):
        raise ValueError(f"This {type(model).__name__} is not fitted yet. Call fit first.")
    return model.state_.schema


def table_of(schema: Schema, X: Any, y: Any = None) -> pd.DataFrame:
    """Return a table under the model's column names, with ``y`` as the label's column."""
    table = schema.table(X, y, [] if schema.covariates else None)
    if table.label is None:
        return table.features
    if schema.label is None:
        raise ValueError("This model was fitted without a label. Leave out y.")
    frame = table.features.copy(deep=False)
    frame[schema.label.name] = table.label.array
    return frame


def chosen_names(features: Any, available: Sequence[Any], default: Sequence[Any]) -> list:
    """Resolve ``features=``."""
    names = list(default) if features is None else as_list(features)
    if not names or any(name not in available for name in names):
        raise ValueError(f"features must name columns among {list(available)[:20]}, not {names}.")
    return list(dict.fromkeys(names))
