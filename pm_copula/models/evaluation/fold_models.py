"""The model of each fold: refitted, or for MBI downdated where that is the same."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, Index, blocks
from pm_copula.closed_form.linear.predictive import AtClasses, AtTargets, ClassMeans, can_leave_out
from pm_copula.data.schema import Rows
from pm_copula.data.source import InMemory
from pm_copula.data.table import Table
from pm_copula.models.base import Model
from pm_copula.models.evaluation.shared_tuning import GROUPS, left_out_queries
from pm_copula.models.fit import Fit
from pm_copula.models.linear.estimation import check_identified, least_squares
from pm_copula.models.linear.fit import LinearFit
from pm_copula.models.linear.mbi import MBI, tempered
from pm_copula.models.query import query_of
from pm_copula.models.query.base import Query

# Beyond this many rows, leave-one-out chooses the priors once for each of GROUPS sets of rows.
MAX_CHOSEN_PER_ROW = 500
# Subtracting more of a column's scatter than all but this share would cost too many digits.
LEAST_SCATTER_LEFT = 1e-4


@dataclass(frozen=True)
class LeftOut(LinearFit):
    """A fit that is asked about its own training rows, and answers as if it had not seen each."""

    def at_classes(self, rows: Rows, values: Array, means: ClassMeans) -> Array:
        """Return each row's log density in each class, without that row."""
        posterior = self.estimate.posterior
        design = posterior.centred(self.design.regressors(rows))
        unlabelled = self.unlabelled(rows, values)
        return AtClasses.left_out(posterior, means, unlabelled, design).log_density()

    def at_targets(self, rows: Rows, values: Array) -> AtTargets:
        """Prepare each row for any target, without that row."""
        truth = self.design.regressors(rows)[:, : self.design.label_size] - self.basis_centre
        return super().at_targets(rows, values).left_out(truth, rows.covariance.variances)


def held_out_queries(
    model: Model, table: Table, source: InMemory, fold: Index, prior: Any
) -> Iterator[tuple[Index, Query]]:
    """Yield the positions of test rows, and those rows put to a model of the others."""
    fixed = isinstance(model, MBI) and _has_fixed_design(model, source)
    whole: Any = model._fit_to_predict(source) if fixed else None
    done = np.zeros(len(fold), bool)
    quick: Iterable[tuple[Index, Query]] = ()
    if len(np.unique(fold)) == len(fold):
        if not isinstance(model, MBI):
            quick = left_out_queries(model, table, source)
        elif whole and whole.estimate.worth.copies == 1:
            quick = _leave_one_out(model, whole, table, source, prior)
    for test, query in quick:
        done[test] = True
        yield test, query
    for number in np.unique(fold[~done]):
        test = np.flatnonzero(fold == number)
        fit: Fit | None = _subtracted(model, whole, source, test) if whole else None
        if fit is None:
            train = table.take(fold != number)
            fit = model._fit_to_predict(model._source(train, like=source.schema))
        held_out = table.take(test)
        yield test, query_of(fit, held_out, fit.schema.rows(held_out, unseen_covariates=True))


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


def _subtracted(model: Any, whole: LinearFit, source: InMemory, test: Index) -> LinearFit | None:
    """Subtract the test rows' statistics, unless the others lack a level or most of the scatter."""
    if any(
        not np.isin(codes[test], np.delete(codes, test)).all() for codes in _level_columns(source)
    ):
        return None
    total = whole.estimate.moments
    rest = total - whole.estimate.expected_moments(whole.design, source.rows.take(test))
    if (rest.scatter.diagonal() < LEAST_SCATTER_LEFT * total.scatter.diagonal()).any():
        return None
    if isinstance(model.parameter_prior, str):
        check_identified(whole.design, rest)
    labels = whole.labels.without(source.rows.label, test)
    fitted = whole.estimate.with_moments(whole.design, rest, model.parameter_prior)
    return tempered(LinearFit(whole.design, labels, fitted))


def _leave_one_out(
    model: Any, whole: LinearFit, table: Table, source: InMemory, prior: Any
) -> Iterator[tuple[Index, Query]]:
    """Yield the rows that a rank-one downdate serves; the others are left to be refitted."""
    rows = source.rows
    tallied = not source.schema.classes and isinstance(prior, str | None)
    chosen = model.parameter_prior == "auto" or tallied
    if chosen and len(rows) <= MAX_CHOSEN_PER_ROW:
        return
    alone = np.zeros(len(rows), bool)
    for codes in _level_columns(source):
        alone |= np.bincount(codes)[codes] == 1

    step = GROUPS if chosen else 1
    for group in (np.arange(start, len(rows), step) for start in range(step)):
        fit = _with_priors_from_others(model, whole, source, group) if chosen else whole
        for block in blocks(len(group), fit.cells_per_row, WIDE_BLOCK_CELLS):
            test = group[block][~alone[group[block]]]
            yield from _downdated(fit, table, source, test)


def _with_priors_from_others(
    model: Any, whole: LinearFit, source: InMemory, group: Index
) -> LinearFit:
    """Keep all rows in the likelihood, but choose the priors without those of ``group``."""
    design = whole.design
    fitted = whole.estimate
    if not source.schema.classes:
        whole = replace(whole, labels=whole.labels.without(source.rows.label, group))
    if model.parameter_prior != "auto":
        return whole
    rest = fitted.moments - fitted.expected_moments(design, source.rows.take(group))
    varies = rest.scatter.diagonal()[design.size + fitted.kept] > 0
    # A feature that varies only within the group has no other variance to shrink towards.
    variances = least_squares(design, fitted.moments, fitted.kept).variances
    shrinkage = least_squares(design, rest, fitted.kept[varies]).shrinkage(design.shrunk_effects)
    variances[varies] = shrinkage.variances
    shrinkage = replace(shrinkage, variances=variances)
    posterior = least_squares(design, fitted.moments, fitted.kept).shrunk(shrinkage)
    others = tempered(replace(whole, estimate=fitted.with_moments(design, rest, "auto")))
    estimate = replace(fitted, posterior=posterior, shrinkage=shrinkage)
    return replace(whole, estimate=estimate, power=others.power, damping=others.damping)


def _downdated(
    fit: LinearFit, table: Table, source: InMemory, test: Index
) -> Iterator[tuple[Index, Query]]:
    """Yield those of the ``test`` rows without which the posterior is not singular."""
    rows = source.rows.take(test)
    mean, c = fit.predicted(rows)
    squared, _ = fit.estimate.posterior.noise.distance(fit.values(rows) - mean)
    regular = can_leave_out(squared, c, rows.covariance.variances)
    if regular.any():
        rows = rows if regular.all() else rows.take(regular)
        labels = fit.labels.without_each(rows.label)
        left_out = LeftOut(fit.design, labels, fit.estimate, fit.power, fit.damping)
        yield test[regular], query_of(left_out, table.take(test[regular]), rows)


def refitted_query(
    model: Model, table: Table, source: InMemory, train: Index, test: Index
) -> Query:
    """Put the ``test`` rows to a model of the ``train`` rows."""
    fit = model._fit_to_predict(model._source(table.take(train), like=source.schema))
    held_out = table.take(test)
    return query_of(fit, held_out, fit.schema.rows(held_out, unseen_covariates=True))
