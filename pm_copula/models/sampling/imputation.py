"""Rows completed by draws of their missing cells."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from pm_copula.closed_form.core.arrays import Array, draw_index
from pm_copula.data.column import UNSEEN
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.results import as_draws, result
from pm_copula.data.schema import Rows
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_rows
from pm_copula.models.query.base import Query
from pm_copula.models.sampling.cells import in_table_order
from pm_copula.models.sampling.completion import Completion
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.models.sampling.rulebook import Rulebook


def impute(query: Query, patterns: Patterns, draws: int, random_seed: Any) -> Any:
    """Draw each row's label where it is unknown, then its covariates, and then its features."""
    fit = query.fit
    schema = fit.schema
    width = len(schema.columns)
    rng = np.random.default_rng(random_seed)
    size = draws * len(query.rows) * width
    check_size(size, MAX_CELLS, "imputed cells", "Ask for fewer draws, or pass fewer rows.")
    observed = schema.values(replace(query.rows, label=_known_labels(query)))
    values = np.tile(observed, (draws, 1, 1))

    gappy = np.isnan(observed).any(axis=1)
    if gappy.any():
        rulebook = Rulebook(fit, patterns, ranges={})
        completion = Completion(
            rulebook, partial(_labelled, fit), partial(_featured, rulebook), synthetic=False
        )
        known = rulebook.widened(observed[gappy])
        first = rulebook.implied(known).copy()
        # The labels' posteriors are worked out once, for all tables.
        labels = _drawn_labels(rng, fit, schema.rows_of(first[:, :width]), draws)
        for table, drawn in zip(values, labels, strict=True):
            if schema.label:
                first[:, width - 1] = drawn
            table[gappy] = completion.completed(rng, known, first)[:, :width]
    tables = as_draws(values, ("obs", "column")).assign_coords(obs=query.coords["obs"])
    cells = dict(query.table.features.items()) | dict(query.table.covariates.items())
    return result(posterior_predictive=in_table_order(schema, tables, cells))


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


def _labelled(fit: Fit, rng: np.random.Generator, values: Array) -> Array:
    """Fill in the labels, and then the covariates."""
    width = len(fit.schema.columns)
    rows = fit.schema.rows_of(values[:, :width])
    rows = replace(rows, label=_drawn_labels(rng, fit, rows, 1)[0])
    for j in np.flatnonzero(np.isnan(rows.covariates).any(axis=0)).tolist():
        rows = _with_covariate(rng, fit, rows, j)
    return np.hstack([fit.schema.values(rows), values[:, width:]])


def _featured(rulebook: Rulebook, rng: np.random.Generator, values: Array) -> Array:
    """Fill in the features."""
    rows = rulebook.rows(values)
    features = rows.features.copy()
    gappy = np.isnan(features).any(axis=1)
    if gappy.any():
        features[gappy] = next(iter(rulebook.drawing_fit.density.posterior(rng, 1))).draw(
            rng, rows.take(gappy)
        )
    return rulebook.with_features(values, features)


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
