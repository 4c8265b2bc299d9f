"""What a fit says of observed rows, as a function of their labels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pytensor.tensor as pt
from scipy.interpolate import CubicSpline

from pm_copula.closed_form.calibration.verdicts import VerdictCells
from pm_copula.closed_form.core.arrays import Array, log, log_sum
from pm_copula.data.column import Column
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.targets import TargetCurves, of_splines
from pm_copula.distributions.graphs import with_width
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.models.fit import Fit
from pm_copula.models.linear import in_pymc as linear
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.mixtures import in_pymc as mixtures
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.observed_table import ObservedTable
from pm_copula.models.query import query_rows

# A spline has so many nodes over the training targets, and on each side of them.
INNER_NODES = 200
OUTER_NODES = 40
# The outer nodes reach this many times the range of the training targets.
REACH = 3


def of_classes(table: ObservedTable) -> Callable[[Tensor, Tensor], Tensor]:
    """Return the ``(rows, classes)`` log likelihood, as a function of features and context."""
    fit = table.query.fit
    terms = table.closed_form(lambda rows: [_class_terms(fit, rows)])
    return lambda *rows: with_width(terms.apply(*rows)[0], len(fit.schema.classes) or 1)


def of_cells(table: ObservedTable, cells: VerdictCells) -> Callable[..., Tensor]:
    """Return the same if a row tells of its class only by its cell, as a function of their chances.

    Within a cell, rows have the density of the training mix in every class. That moves no
    posterior, and keeps the result a density of rows, as it is without cells.
    """
    fit = table.query.fit
    located = table.closed_form(partial(_located, fit, cells))

    def log_likelihood(features: Tensor, context: Tensor, chances: Tensor) -> Tensor:
        cell, log_within = located.apply(features, context)
        # PyMC gives every parameter the rows' leading axis.
        chances = chances.reshape(cells.counts.shape)
        return pt.log(chances).T[cell.astype("int64")] + log_within[:, None]

    return log_likelihood


def _class_terms(fit: Fit, rows: Rows) -> Array:
    terms = query_rows(fit, rows).log_likelihood()
    if len(impossible := np.flatnonzero(np.isneginf(terms).all(axis=1))):
        raise ValueError(
            f"Row {impossible[0]} is impossible in every class, as a value beyond its column's "
            "bounds is. Drop the row, or make that value missing."
        )
    return terms


def _located(fit: Fit, cells: VerdictCells, rows: Rows) -> list[Array]:
    """Return each row's cell, and its log density within it."""
    terms = _class_terms(fit, rows)
    cell = cells.locate(terms)
    mix = fit.labels.counts / fit.labels.counts.sum()
    chances = cells.concentration / cells.concentration.sum(axis=1, keepdims=True)
    return [cell, log_sum(terms + log(mix), axis=1) - np.log(mix @ chances)[cell]]


def of_targets(table: ObservedTable) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """Return each row's log likelihood, as a function of features, context and targets."""
    fit = table.query.fit
    density, power = fit.density, fit.power
    follows_density = type(fit).target_log_likelihood is Fit.target_log_likelihood
    if follows_density and isinstance(density, LinearDensity):
        curves = linear.target_curves(density)
    elif follows_density and isinstance(density, MixtureDensity):
        curves = mixtures.target_curves(density)
    else:
        nodes, power = _nodes(fit.schema.label), 1.0
        curves = TargetCurves(partial(_splines, fit, nodes), partial(of_splines, nodes))
    tables = table.closed_form(curves.tables)

    def log_likelihood(features: Tensor, context: Tensor, target: Tensor) -> Tensor:
        return power * curves.log_likelihood(target, *tables.apply(features, context))

    return log_likelihood


def _nodes(target: Column) -> Array:
    """Place nodes half by the targets' quantiles and half evenly, and ever wider beyond them."""
    quantiles = target.profile
    low, high = quantiles[[0, -1]]
    even = np.linspace(low, high, INNER_NODES)
    inner = (np.interp(even, np.linspace(low, high, len(quantiles)), quantiles) + even) / 2
    beyond = (high - low) * np.geomspace(1 / INNER_NODES, REACH, OUTER_NODES)
    return np.r_[low - beyond[::-1], inner, high + beyond]


def _splines(fit: Fit, nodes: Array, rows: Rows) -> list[Array]:
    values = fit.target_log_likelihood(rows)(nodes[None], np.arange(len(rows)))
    return [CubicSpline(nodes, values.T).c.T]
