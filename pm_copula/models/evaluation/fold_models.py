"""The model of each fold: refitted, or for MBI downdated where that is the same."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, Index, blocks
from pm_copula.closed_form.linear.predictive import AtClasses, AtTargets, can_leave_out
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.source import InMemory
from pm_copula.data.table import Table
from pm_copula.models.base import Model
from pm_copula.models.fit import Fit
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.linear.estimation import check_identified, least_squares
from pm_copula.models.linear.mbi import MBI
from pm_copula.models.query import query_of
from pm_copula.models.query.base import Query

# In leave-one-out, each tenth of the rows shares the choices that were made on the other nine.
GROUPS = 10
# With fewer rows than this, choosing for each takes little longer, and every row matters to it.
LEAST_SHARING = 50
# Up to this many rows, MBI's evidence chooses the prior for each row.
MAX_CHOSEN_PER_ROW = 500
# Subtracting more of a column's scatter than all but this share would cost too many digits.
LEAST_SCATTER_LEFT = 1e-4


@dataclass(frozen=True)
class LeftOut(LinearDensity):
    """A density that answers for each of its own training rows as if it had not seen it."""

    def at_classes(self, rows: Rows, values: Array) -> AtClasses:
        """Measure each row from each class, without that row."""
        posterior = self.estimate.posterior
        design = posterior.centred(self.design.regressors(rows))
        return AtClasses.left_out(
            posterior, self.class_means, self.unlabelled(rows, values), design
        )

    def at_targets(self, rows: Rows, values: Array) -> AtTargets:
        """Prepare each row for any target, without that row."""
        truth = self.design.regressors(rows)[:, : self.design.label_size] - self.basis_centre
        return super().at_targets(rows, values).left_out(truth, rows.covariance.variances)


def held_out_queries(
    model: Model, table: Table, source: InMemory, fold: Index, prior: Any
) -> Iterator[tuple[Index, Query]]:
    """Yield the positions of test rows, and those rows put to a model of the others."""
    position = np.arange(len(fold))
    is_plain = source.independent and source.rows.weight is None
    whole = None
    if isinstance(model, MBI) and is_plain and _has_fixed_design(model, source):
        whole = model._fit(source, like=Fit(None, None))  # type: ignore[arg-type]
    tunes = not isinstance(model, MBI) or model.parameter_prior == "auto"
    if len(np.unique(fold)) < len(fold) or not is_plain or (tunes and len(fold) <= LEAST_SHARING):
        for test in (position[fold == number] for number in np.unique(fold)):
            fit = _subtracted(model, whole, source, test) if whole and not tunes else None
            if fit:
                yield test, _asked(fit, table, test)
            else:
                yield test, refitted_query(model, table, source, np.delete(position, test), test)
        return

    tallied = not source.schema.classes and isinstance(prior, str | None)
    by_row = whole is None or ((tunes or tallied) and len(fold) <= MAX_CHOSEN_PER_ROW)
    step = GROUPS if tunes or tallied else 1
    for group in (position[start::step] for start in range(step)):
        like = _fitted(model, table, source, np.delete(position, group)) if tunes else whole
        if like and _is_mixture(like):
            yield group, _asked(like, table, group)
            continue
        left = np.ones(len(fold), bool)
        if not by_row:
            tuned = _with_priors_of(like, whole, source, group) if tunes or tallied else whole
            for test, query in _downdated(tuned, table, source, group):
                left[test] = False
                yield test, query
        for test in group[left[group], None]:
            fit = _subtracted(model, whole, source, test) if whole else None
            fit = fit or _fitted(model, table, source, np.delete(position, test), like)
            yield test, _asked(replace(fit, power=like.power) if like else fit, table, test)


def refitted_query(
    model: Model, table: Table, source: InMemory, train: Index, test: Index
) -> Query:
    """Put the ``test`` rows to a new fit of the ``train`` rows."""
    return _asked(_fitted(model, table, source, train), table, test)


def _fitted(model: Model, table: Table, source: InMemory, train: Index, like: Any = None) -> Fit:
    rows = model._source(table.take(train), like=source.schema)
    return model._fit(rows, like if like and _have_same_levels(like.schema, rows.schema) else None)


def _have_same_levels(first: Schema, second: Schema) -> bool:
    return [c.levels for c in first.columns] == [c.levels for c in second.columns]


def _is_mixture(fit: Fit) -> bool:
    """Tell whether a fit has several components, which take too long to fit again for each row."""
    density = getattr(fit.density, "free", fit.density)
    return max(map(len, getattr(density, "mixtures", ())), default=1) > 1


def _asked(fit: Fit, table: Table, test: Index) -> Query:
    held_out = table.take(test)
    return query_of(fit, held_out, fit.schema.rows(held_out, unseen_covariates=True))


def _has_fixed_design(model: MBI, source: InMemory) -> bool:
    """Tell whether a fold's statistics are exactly the table's less its test rows'."""
    basis = getattr(model, "basis", "linear")
    chosen = basis == "spline" and np.ndim(getattr(model, "knots", 0)) == 0
    rescaled = basis == "polynomial" and not isinstance(model.parameter_prior, str)
    rows = source.rows
    return rows.covariance.independent and not (chosen or rescaled or np.isnan(rows.features).any())


def _level_columns(source: InMemory) -> Iterator[Index]:
    rows = source.rows
    values = [*rows.features.T, *rows.covariates.T, rows.label]
    return (
        v.astype(int)
        for v, column in zip(values, source.schema.columns, strict=True)
        if column.levels
    )


def _subtracted(model: Any, whole: Any, source: InMemory, test: Index) -> Fit | None:
    """Subtract the test rows' statistics, unless the others lack a level or most of the scatter."""
    if any(
        not np.isin(codes[test], np.delete(codes, test)).all() for codes in _level_columns(source)
    ):
        return None
    design, estimate = whole.density.design, whole.density.estimate
    rest = estimate.moments - estimate.expected_moments(design, source.rows.take(test))
    if (rest.scatter.diagonal() < LEAST_SCATTER_LEFT * estimate.moments.scatter.diagonal()).any():
        return None
    if isinstance(model.parameter_prior, str):
        check_identified(design, rest)
    density = LinearDensity(design, estimate.with_moments(design, rest, model.parameter_prior))
    return Fit(density, whole.labels.without(source.rows.label, test))


def _with_priors_of(others: Any, whole: Any, source: InMemory, group: Index) -> Fit:
    """Keep all rows in the likelihood, but choose the priors without those of ``group``."""
    design, fitted = whole.density.design, whole.density.estimate
    if not source.schema.classes:
        whole = replace(whole, labels=whole.labels.without(source.rows.label, group))
    if fitted.shrinkage is None:
        return whole
    rest = fitted.moments - fitted.expected_moments(design, source.rows.take(group))
    varies = rest.scatter.diagonal()[design.size + fitted.kept] > 0
    # A feature that varies only within the group has no other variance to shrink towards.
    variances = least_squares(design, fitted.moments, fitted.kept).variances
    shrinkage = least_squares(design, rest, fitted.kept[varies]).shrinkage(
        design.label_size, bool(design.basis)
    )
    variances[varies] = shrinkage.variances
    shrinkage = replace(shrinkage, variances=variances)
    posterior = least_squares(design, fitted.moments, fitted.kept).shrunk(shrinkage)
    estimate = replace(fitted, posterior=posterior, shrinkage=shrinkage)
    return Fit(LinearDensity(design, estimate), whole.labels, others.power)


def _downdated(
    fit: Any, table: Table, source: InMemory, group: Index
) -> Iterator[tuple[Index, Query]]:
    """Yield the rows that a rank-one downdate serves; the others are left to be refitted."""
    density = fit.density
    for codes in _level_columns(source):
        group = group[np.bincount(codes)[codes[group]] > 1]
    for block in blocks(len(group), fit.cells_per_row, WIDE_BLOCK_CELLS):
        rows = source.rows.take(group[block])
        mean, c = density.predicted(rows)
        squared, _ = density.predictive.noise.distance(density.values(rows) - mean)
        regular = can_leave_out(squared, c, rows.covariance.variances)
        if regular.any():
            test, rows = group[block][regular], rows if regular.all() else rows.take(regular)
            labels = fit.labels.without_each(rows.label)
            left_out = Fit(LeftOut(density.design, density.estimate), labels, fit.power)
            yield test, query_of(left_out, table.take(test), rows)
