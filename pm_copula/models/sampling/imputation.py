"""Rows completed by draws of their missing cells."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import softmax

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, blocks, draw_index
from pm_copula.data.column import UNSEEN
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.results import as_draws, result
from pm_copula.data.schema import Rows
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_rows
from pm_copula.models.query.base import Query
from pm_copula.models.sampling.cells import in_table_order
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.rules.density import RuledDensity


def impute(query: Query, patterns: Patterns, draws: int, random_seed: Any) -> Any:
    """Draw each row's label where it is unknown, then its covariates, and then its features."""
    fit = query.fit
    schema = fit.schema
    rng = np.random.default_rng(random_seed)
    size = draws * len(query.rows) * len(schema.columns)
    check_size(size, MAX_CELLS, "imputed cells", "Ask for fewer draws, or pass fewer rows.")
    observed = schema.values(replace(query.rows, label=_known_labels(query)))
    values = np.tile(observed, (draws, 1, 1))

    gappy = np.isnan(observed).any(axis=1)
    if gappy.any():
        values[:, gappy] = _completed(rng, fit, patterns.density_of(fit), observed[gappy], draws)
    tables = as_draws(values, ("obs", "column")).assign_coords(obs=query.coords["obs"])
    cells = dict(query.table.features.items()) | dict(query.table.covariates.items())
    return result(posterior_predictive=in_table_order(schema, tables, cells))


def _completed(
    rng: np.random.Generator, fit: Fit, density: RuledDensity, observed: Array, draws: int
) -> Array:
    """Return ``(draws, rows, columns)``, with each table's features from its own parameters."""
    schema = fit.schema
    # The parameters come first, so that one seed gives the draws of `sample_posterior`.
    parameters = density.posterior(rng, draws)
    fit = replace(fit, density=density.to_draw({}))
    labels = _drawn_labels(rng, fit, schema.rows_of(observed), draws)
    rows = replace(schema.rows_of(np.tile(observed, (draws, 1))), label=labels.ravel())
    for j in np.flatnonzero(np.isnan(rows.covariates).any(axis=0)).tolist():
        rows = _with_covariate(rng, fit, rows, j)
    tables = schema.values(density.completed(rng, rows)).reshape(draws, *observed.shape)
    lacking = np.flatnonzero(np.isnan(schema.rows_of(observed).features).any(axis=1))
    if len(lacking) == 0:
        return tables
    for table, drawn in zip(tables, parameters, strict=True):
        for block in blocks(len(lacking), density.cells_per_row, WIDE_BLOCK_CELLS):
            own = lacking[block]
            table[own, : len(schema.features)] = drawn.draw(rng, schema.rows_of(table[own]))
    return tables


def _known_labels(query: Query) -> Array:
    """Return the table's labels, with NaN where it has none."""
    label = query.fit.schema.label
    if label is None:
        return np.zeros(len(query.rows))
    given = query.table.features.get(label.name)
    if given is None:
        return np.full(len(query.rows), np.nan)
    codes = label.encode(given)
    # A class that the model has not seen stays in the table, and tells nothing of the other cells.
    return np.where((codes == UNSEEN) & bool(label.levels), np.nan, codes)


def _drawn_labels(rng: np.random.Generator, fit: Fit, rows: Rows, draws: int) -> Array:
    """Return ``(draws, rows)`` labels: the known ones, and draws from the others' posteriors."""
    labels = np.tile(rows.label, (draws, 1))
    free = np.isnan(rows.label)
    if free.any():
        levels = rng.random((free.sum(), draws))
        drawn = query_rows(fit, rows.take(free)).label_quantiles(levels)
        labels[:, free] = fit.schema.columns[-1].tidy(drawn.T)
    return labels


def _with_covariate(rng: np.random.Generator, fit: Fit, rows: Rows, j: int) -> Rows:
    """Draw the missing levels of covariate ``j`` by Bayes' rule, given the rest of each row."""
    column = fit.schema.covariates[j]
    if column.form != "level":
        raise ValueError(
            f"The covariate {column.name!r} has missing values, and only levels can be drawn. "
            "Fill it in, or use it as a feature."
        )
    missing = np.isnan(rows.covariates[:, j])
    part = rows.take(missing)
    log_joint = []
    for level, share in enumerate(column.profile):
        part.covariates[:, j] = level
        log_joint.append(np.log(share) + query_rows(fit, part).at_label(part.label))
    probability = softmax(np.column_stack(log_joint), axis=1)
    covariates = rows.covariates.copy()
    covariates[missing, j] = draw_index(probability, rng.random((len(part), 1)))[:, 0]
    return replace(rows, covariates=covariates)
