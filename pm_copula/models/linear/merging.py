"""Carry two fits over to one design, which may have more levels or a wider range."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.typicality import Reference
from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.cells import is_missing
from pm_copula.data.column import Column
from pm_copula.data.level_coding import Coding
from pm_copula.data.profile import described
from pm_copula.data.schema import Schema
from pm_copula.data.table import Table, select
from pm_copula.data.text import check_spelling, normal_form
from pm_copula.models.fit import Fit
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import Statistics
from pm_copula.models.separation import simulated_rows
from pm_copula.models.training import Sampling

# A regressor that varies by less than this is the constant.
ROUNDING = 1e-12


def pooled(density: Any, labels: Any, first: Any, second: Any) -> Fit:
    """Give a joint fit what its parts learnt from held-out rows; the second may have none."""
    share = 1 - first.density.estimate.moments.count / density.estimate.moments.count
    power = first.power ** (1 - share) * second.power**share if second.surprises else first.power
    effect = (1 - share) * first.density.design_effect + share * second.density.design_effect
    rows = sum(
        fit.sampling.rows if fit.sampling else fit.labels.strata.sum() for fit in (first, second)
    )
    fit = Fit(replace(density, design_effect=effect), labels, power, sampling=Sampling(round(rows)))
    if not (first.surprises or second.surprises):
        return fit

    def of_class(part: Fit, label: Any) -> Reference | None:
        own = dict(zip(part.schema.classes or [None], part.surprises, strict=False)).get(label)
        return own if own and len(own.ordered) else None

    surprises = []
    for label in fit.schema.classes or [None]:
        ours, theirs = of_class(first, label), of_class(second, label)
        both = ours.pooled(theirs, share) if ours and theirs else ours or theirs
        surprises.append(both or Reference(0.0, np.zeros(0)))
    errors = first.errors or second.errors
    if not fit.schema.classes == first.schema.classes == second.schema.classes:
        errors = _simulated_errors(fit)
    elif first.errors and second.errors:
        errors = first.errors.pooled(second.errors, share)
    presence = density.estimate.presence
    return replace(fit, surprises=tuple(surprises), errors=errors, presence=presence)


def _simulated_errors(fit: Fit) -> ClassErrors:
    """Score the model's own draws: rows that were held out earlier never met the new classes."""
    counts = fit.labels.counts.clip(max=max(TUNING_ROWS // len(fit.labels), 1))
    draws = int(counts.max())
    rows = simulated_rows(fit, np.random.default_rng(0), draws)
    rows = rows.take(np.arange(len(rows)) % draws < counts[rows.classes])
    return ClassErrors.of(fit.class_log_likelihood(rows), rows.classes, False, rows.weights)


def joint_schema(first: Schema, second: Schema, share: float) -> Schema:
    """Describe two tables together; ``share`` of the rows are the second's."""

    def joined(own: tuple[Column, ...], other: tuple[Column, ...]) -> tuple[Column, ...]:
        by_name = {column.name: column for column in other}
        if differing := set(by_name) ^ {column.name for column in own}:
            raise ValueError(
                f"Only one of the models has the columns {sorted(differing, key=str)}."
            )
        return tuple(_joint_column(column, by_name[column.name], share) for column in own)

    features = joined(first.features, second.features)
    covariates = joined(first.covariates, second.covariates)
    [label] = joined(first.columns[-1:], second.columns[-1:])
    variance = first.row_variance + share * (second.row_variance - first.row_variance)
    return Schema(features, label, covariates, first.order, variance, first.empty)


def schema_like(schema: Schema, table: Table) -> Schema:
    """Describe further rows, taking each column to be of the kind that it was."""

    def like(column: Column, values: pd.Series) -> Column:
        column.encode(values)  # refuses other types and other spellings
        if is_missing(values).all():
            return column
        return described(values.rename(column.name), column.kind if column.levels else "continuous")

    def each(columns: tuple[Column, ...], frame: pd.DataFrame) -> tuple[Column, ...]:
        frame = select(frame, [column.name for column in columns], "in the first fit")
        return tuple(like(column, frame.iloc[:, j]) for j, column in enumerate(columns))

    assert schema.label is not None
    label = like(schema.label, table.label)
    return Schema(
        each(schema.features, table.features),
        label,
        each(schema.covariates, table.covariates),
        schema.order,
        float(schema.rows(table, True).covariance.variances.mean()),
    )


def _spelt_like(column: Column, other: Column) -> Column:
    """Write levels as ``other`` does, where they differ only in spaces or Unicode form."""
    if column.dtype.endswith("category"):
        return column
    spelt = {normal_form(level): level for level in other.levels} | {x: x for x in other.levels}
    levels = (spelt.get(x, spelt.get(normal_form(x), x)) for x in column.levels)
    return replace(column, levels=tuple(levels))


def _joint_column(first: Column, second: Column, share: float) -> Column:
    if (first.form, first.zone, first.unordered) != (second.form, second.zone, second.unordered):
        raise ValueError(f"Column {first.name!r} has another type in each model. Make them alike.")
    return (_joint_levels if first.form == "level" else _joint_numbers)(first, second, share)


def _joint_numbers(first: Column, second: Column, share: float) -> Column:
    values = np.append(first.profile, second.profile)
    weights = np.repeat([1 - share, share], len(first.profile))
    even = np.linspace(0, 1, len(first.profile))
    low, high = map(max, first.end_powers, second.end_powers)
    return replace(
        first,
        profile=np.quantile(values, even, weights=weights, method="inverted_cdf"),
        step=min(first.step, second.step),
        dtype=first.dtype if first.step <= second.step else second.dtype,
        end_powers=(low, high),
    )


def _joint_levels(first: Column, second: Column, share: float) -> Column:
    levels = first.levels
    if isinstance(levels[0], str) != isinstance(second.levels[0], str):
        raise ValueError(
            f"Column {first.name!r} is text in only one of the models. Make them alike."
        )
    second = _spelt_like(second, first)
    if not set(second.levels) <= set(levels):
        ordered = first.dtype == "ordered category"
        if ordered and set(levels) - set(second.levels):
            raise ValueError(
                f"The ordered column {first.name!r} has other levels. Fit all the rows at once."
            )
        levels = second.levels if ordered else tuple(sorted({*levels, *second.levels}))
        if not first.dtype.endswith("category"):
            check_spelling(first.name, levels)
    shares = np.zeros(len(levels))
    for column, weight in ((first, 1 - share), (second, share)):
        np.add.at(shares, [levels.index(level) for level in column.levels], weight * column.profile)
    categories = (*first.categories, *(c for c in second.categories if c not in first.categories))
    return replace(
        first, levels=levels, profile=shares, categories=categories if first.categories else ()
    )


def _class_map(old: Design, new: Design) -> Array:
    """Return the matrix that puts the old classes among the new."""
    classes = new.schema.columns[-1]
    return np.eye(len(classes.levels))[classes.positions_of(old.schema.classes)]


def carried_over(statistics: Statistics, old: Design, new: Design) -> Statistics:
    """Express the statistics of one design's regressors and features in another's."""
    parts = [
        _label_map(old, new),
        _coding_map(old.covariate_coding, new.covariate_coding),
        _coding_map(old.feature_coding, new.feature_coding),
    ]
    matrix = block_diag(*(matrix for matrix, _ in parts))
    moments = statistics.moments.mapped(matrix, np.concatenate([offset for _, offset in parts]))
    presence = statistics.presence
    if presence:
        names = [column.name for column in old.schema.features]
        order = [names.index(column.name) for column in new.schema.features]
        classes = np.eye(1) if old.basis else _class_map(old, new)
        presence = Presence(presence.rows @ classes, classes.T @ presence.seen[:, order])
    return Statistics(moments, statistics.complete, presence)


def _label_map(old: Design, new: Design) -> tuple[Array, Array]:
    """Return the matrix and offset that turn the label's old regressors into its new ones."""
    if not (old.basis and new.basis):
        return _class_map(old, new), np.zeros(new.label_size)
    same_pieces = np.array_equal(old.basis.coefficients, new.basis.coefficients)
    if same_pieces and np.array_equal(old.basis.anchors, new.basis.anchors):
        return np.eye(old.label_size), np.zeros(old.label_size)
    # Two scalings of a polynomial: any more nodes than regressors fix the map between them.
    profile = old.schema.columns[-1].profile
    nodes = np.linspace(profile[0], profile[-1], 4 * old.label_size)
    return _affine(old.basis(nodes), new.basis(nodes))


def _coding_map(old: Coding, new: Coding) -> tuple[Array, Array]:
    """Return the matrix and offset that turn one coding of the same columns into another."""
    matrix = np.zeros((len(old.source), len(new.source)))
    offset = np.zeros(len(new.source))
    position = {column.name: i for i, column in enumerate(old.columns)}
    for j, column in enumerate(new.columns):
        i = position[column.name]
        block = np.ix_(old.source == i, new.source == j)
        if column.form != "level":
            matrix[block] = 1
            continue
        before = old.tables[i]
        after = new.tables[j][column.positions_of(old.columns[i].levels)]
        matrix[block], offset[new.source == j] = _affine(before, after)
        if not np.allclose(before @ matrix[block] + offset[new.source == j], after):
            raise ValueError(
                f"The ordered column {column.name!r} has other levels. Fit all the rows at once."
            )
    return matrix, offset


def _affine(before: Array, after: Array) -> tuple[Array, Array]:
    """Find the affine map between two codings of the same points; constants stay constant."""
    matrix = np.linalg.lstsq(before - before[0], after - after[0])[0]
    matrix *= np.ptp(after, axis=0) > ROUNDING
    return matrix, after[0] - before[0] @ matrix
