"""Questions that only a copula answers: about single features and their scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.closed_form.latent.cases import Cases
from pm_copula.closed_form.latent.normals import Normals
from pm_copula.data.cells import level_array
from pm_copula.data.column import Column
from pm_copula.data.schema import Rows
from pm_copula.data.table import Table, covariate_names, select
from pm_copula.models.fit import Fit
from pm_copula.models.query.classes import ClassQuery
from pm_copula.rules.density import free_density, recoding_of

# With this many simulated rows a correlation is right to about 0.005; wide tables get fewer.
SIMULATED_ROWS = 40_000
SIMULATED_CELLS = 4_000_000


def marginal_log_density(query: ClassQuery) -> xr.DataArray:
    """Return each feature's own log density in each class."""
    labels = (np.full(len(query.rows), k) for k in range(len(query.fit.labels)))
    each = [query.map(lambda rows, _: query.fit.density.marginals(rows), k) for k in labels]
    if query.fit.schema.classes:
        return query.labelled(np.stack(each, axis=1), "category", "feature")
    return query.labelled(each[0], "feature")


def conditional_log_density(query: ClassQuery, given: Sequence[Any]) -> xr.DataArray:
    """Return the joint log density less that of the ``given`` features."""
    names = [column.name for column in query.fit.schema.features]
    given = covariate_names(given)
    # Raises the usual error for a name that is no feature's.
    select(pd.DataFrame(columns=names), given, "given features")
    kept = np.where([name in given for name in names], query.rows.features, np.nan)
    only_given = replace(query, rows=replace(query.rows, features=kept))
    return query.log_density(None) - only_given.log_density(None)


def to_scores(query: ClassQuery, label: Any) -> xr.DataArray:
    """Return the standardised scores of each row in its class."""
    density, recoding = free_density(query.fit.density), recoding_of(query.fit.density)
    coding, marginals = density.scores.coding, density.scores.marginals

    def evaluate(rows: Rows, _: slice) -> Array:
        rows = recoding.free_rows(rows)
        scores = np.empty((len(rows), len(coding.source)))
        for k in np.unique(rows.classes):
            own = rows.classes == k
            cells = marginals.layout.cells(coding.expand(rows.features[own]))
            mean, sd = _standard(density, k)
            scores[own] = (marginals.read(cells, density.scores.own(k))[0] - mean) / sd
        return scores

    coords = {"obs": query.coords["obs"], "feature": level_array(coding.names)}
    scores = query.map(evaluate, query.label_or_best(label))
    return xr.DataArray(scores, coords, list(coords))


def _standard(density: Any, k: int) -> tuple[Array, Array]:
    """Return the mean and the deviation of the scores in a class."""
    mean, covariance = density.scores.spelt_out(density.mixtures[k], k).moments()
    return mean, np.sqrt(covariance.diagonal())


def from_scores(fit: Fit, scores: Any, label: Any) -> pd.DataFrame:
    """Return the rows that have these normal scores."""
    density = free_density(fit.density)
    coding = density.scores.coding
    table = Table.of(scores)
    if set(table.columns) == set(coding.names):
        table = replace(table, features=select(table.features, coding.names, "scores"))
    z = table.features.to_numpy(float)
    if z.shape[1] != len(coding.source):
        raise ValueError(f"The scores need the {len(coding.source)} columns of encode().")
    if label is None and fit.schema.classes:
        raise ValueError(f"from_scores needs a label, one of {list(fit.schema.classes)}.")
    labels = ClassQuery(fit, table, Rows.of_features(z)).label_or_best(label)

    coded = np.empty_like(z)
    for k in np.unique(labels).astype(int):
        members = labels == k
        mean, sd = _standard(density, k)
        latent = mean + sd * np.nan_to_num(z[members])
        coded[members] = density.scores.marginals.values(latent, density.scores.own(k))
    coded[np.isnan(z)] = np.nan
    values = coding.collapse(coded)
    # A category is missing only if all of its questions are.
    known_scores = coding.total(np.where(np.isnan(z), 0.0, 1.0))
    values[known_scores == 0] = np.nan
    rows = recoding_of(fit.density).restored(Rows.of_features(values))
    columns = map(_decoded, fit.schema.features, rows.features.T)
    return pd.concat(columns, axis=1).set_axis(table.index)


def _decoded(column: Column, values: Array) -> pd.Series:
    """Round only what the column's type could not hold, so that the map stays invertible."""
    if column.integer_type is not None:
        values = column.tidy(values)
    return column.decode(values).rename(column.name)


def implied_correlations(fit: Fit) -> Array:
    """Simulate each class's correlation of the coded features themselves, eq. 8."""
    density = free_density(fit.density)
    width = len(density.scores.coding.source)
    rows = min(SIMULATED_ROWS, SIMULATED_CELLS // width)
    blank = Cases.of_points(np.full((1, width), np.nan))
    implied = []
    for k, mixture in enumerate(density.mixtures):
        cases = density.scores.spelt_out(mixture, k).draw(
            np.random.default_rng(0), blank, rows, 1.0
        )
        drawn = density.scores.marginals.values(cases.scores, density.scores.own(k))
        # Taking off one of its own values first leaves a constant column at exactly zero.
        centred = drawn - drawn[:1]
        centred -= centred.mean(axis=0)
        standard = divide(centred, centred.std(axis=0))
        implied.append(np.where(np.eye(width), 1, standard.T @ standard / rows))
    return np.array(implied)


def divergence(log_density: Array) -> Array:
    """Return KL(i ‖ j), eq. 14, from ``log_density[i, draw, j]`` of draws from class i."""
    own = np.einsum("idi->id", log_density)
    return (own[:, :, None] - log_density).mean(axis=1).clip(min=0)


def dependence_divergence(correlations: Array) -> Array:
    """Return the divergence between the classes' latent normals, eq. 15."""
    normals = Normals(np.zeros(correlations.shape[:2]), correlations)
    trace = np.tensordot(correlations, normals.precision, ((1, 2), (1, 2)))
    return (trace - correlations.shape[1] + normals.log_det - normals.log_det[:, None]) / 2
