"""Observed rows as a part of the user's own PyMC model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.core.arrays import Array, Mask, draw_index
from pm_copula.distributions.fitted.observed_rows import (
    RowLikelihood,
    observed_rows,
    summed_over_classes,
)
from pm_copula.distributions.graphs import is_random_variable, shape_of
from pm_copula.distributions.labels import dims_of
from pm_copula.models import likelihoods
from pm_copula.models.fit import Fit
from pm_copula.models.fit_errors import cell_probabilities, distorted
from pm_copula.models.observed_table import ObservedTable, rows_in
from pm_copula.models.priors.classes import order_of
from pm_copula.models.query.classes import ClassQuery
from pm_copula.models.sampling.cells import drawn_covariates


def observe(
    name: str,
    table: ObservedTable,
    prior: Any,
    label: Any,
    target: Any,
    dims: Any,
    fit_error: bool | None,
) -> TensorVariable:
    """Register the table's rows in the current model."""
    model, fit = pm.modelcontext(None), table.query.fit
    is_regressor = fit.schema.label is not None and not fit.schema.classes
    if is_regressor and target is None:
        raise ValueError("A regressor needs target=: a variable of your model, or known values.")
    if is_regressor and not (prior is None and label is None):
        raise ValueError("prior= and label= are for classifiers. Give a regressor only target=.")
    if not is_regressor and target is not None:
        raise ValueError("target= is for regressors. Give a classifier prior= or label=.")
    if _is_unregistered(target, model) or _is_unregistered(label, model):
        raise ValueError("A latent label must be a named variable of the model, not a .dist().")

    if is_regressor:
        likelihood = _of_targets(name, table, target, fit_error, model)
        draw = partial(_draw, fit)
    else:
        possible = _possible_classes(table.query, prior, label)
        likelihood = _of_classes(name, table, prior, label, possible, fit_error, model)
        draw = partial(_draw_with_classes, fit, possible)
    dims = _dims(name, table, dims, model)
    rows = observed_rows(name, table.features, table.context, likelihood, draw, dims)
    rows.tag.encode = table.replacement
    return rows


def class_log_likelihood(name: str, table: ObservedTable, fit_error: bool) -> TensorVariable:
    """Return the ``(rows, classes)`` log likelihood, and add the fit's error to the model."""
    log_likelihood, *chances = _class_terms(name, table, fit_error)
    terms = log_likelihood(table.features, table.context, *chances)
    classes = len(table.query.fit.schema.classes) or 1
    return pt.specify_shape(terms, (table.features.type.shape[0], classes))


def _dims(name: str, table: ObservedTable, dims: Any, model: pm.Model) -> tuple[str, str]:
    of_data = None if table.is_constant else dims_of(table.features.owner.inputs[0])
    rows, columns = dims or (of_data[0] if of_data else f"{name}_obs", f"{name}_feature")
    if rows not in model.coords and table.is_constant:
        model.add_coord(rows, np.asarray(table.query.coords["obs"]))
    elif rows not in model.coords:
        model.add_coord(rows, length=table.features.owner.inputs[0].shape[0])
    if columns not in model.coords:
        model.add_coord(columns, np.asarray(table.query.coords["feature"]))
    return rows, columns


def _of_targets(
    name: str, table: ObservedTable, target: Any, fit_error: bool | None, model: pm.Model
) -> RowLikelihood:
    query = table.query
    given = target if isinstance(target, Variable) else query.encoded(target, "target")
    parameter = _for_each_row(pt.as_tensor(given).astype("float64"), table, (), "target")
    if fit_error is None:
        fit_error = _learns_from_all(target, len(query.rows), model)
    if fit_error and query.fit.errors is not None:
        parameter = distorted(name, query.fit.errors, parameter)
    return RowLikelihood(likelihoods.of_targets(table), parameter)


def _of_classes(
    name: str,
    table: ObservedTable,
    prior: Any,
    label: Any,
    possible: Mask,
    fit_error: bool | None,
    model: pm.Model,
) -> RowLikelihood:
    query, classes = table.query, possible.shape[-1]
    if prior is None and label is not None:
        positions = label if isinstance(label, Variable) else query.encoded(label)
        p = pt.eq(pt.as_tensor(positions)[..., None], np.arange(classes)).astype("float64")
        learns = _learns_from_all(label, len(query.rows), model)
    else:
        p = _class_probabilities(query, prior, model)
        learns = bool(_free_variables(p, model))
    p = _for_each_row(p, table, (classes,), "prior or label")
    log_likelihood, *chances = _class_terms(name, table, learns if fit_error is None else fit_error)

    def logp(features: Any, context: Any, p: Any, *chances: Any) -> TensorVariable:
        return summed_over_classes(log_likelihood(features, context, *chances), p, possible)

    return RowLikelihood(logp, p, *chances)


def _class_terms(name: str, table: ObservedTable, fit_error: bool) -> tuple[Any, ...]:
    """Return the function that gives the rows' log likelihood, and what it takes beside them."""
    fit = table.query.fit
    if not (fit_error and isinstance(fit.errors, ClassErrors)):
        return (likelihoods.of_classes(table),)
    # Held-out rows tell how often each class lands in each cell, even if the densities are wrong.
    cells = fit.errors.verdicts.cells(len(fit.schema.classes))
    return likelihoods.of_cells(table, cells), cell_probabilities(name, fit.errors, cells)


def _possible_classes(query: ClassQuery, prior: Any, label: Any) -> Mask:
    """Mark, as ``(rows, classes)``, what the labels that are known beside a prior leave open."""
    classes = np.arange(len(query.fit.schema.classes) or 1)
    if prior is None or label is None:
        return np.ones(len(classes), bool)
    if isinstance(label, Variable):
        raise ValueError("A latent label has its own prior. Beside prior=, give known labels.")
    codes = query.encoded(label, may_be_missing=True)[:, None]
    return np.isnan(codes) | (codes == classes)


def _free_variables(tensor: Any, model: pm.Model) -> set[Variable]:
    return set(ancestors([tensor])) & set(model.free_RVs) if isinstance(tensor, Variable) else set()


def _learns_from_all(latent: Any, rows: int, model: pm.Model) -> bool:
    """Tell whether latent labels depend on a variable that several rows share."""
    return any(_shape(variable)[:1] != (rows,) for variable in _free_variables(latent, model))


def _class_probabilities(query: ClassQuery, prior: Any, model: pm.Model) -> TensorVariable:
    """Read a prior, which may be a tensor or hold some, as probabilities of the classes."""
    classes = query.fit.schema.classes
    if query.fit.schema.label is None and prior is None:
        return pt.ones(1)
    if isinstance(prior, Mapping) and any(isinstance(entry, Variable) for entry in prior.values()):
        prior = [list(prior.values())[i] for i in order_of(list(prior), query.label.levels)]
    if isinstance(prior, list | tuple) and any(isinstance(entry, Variable) for entry in prior):
        prior = pt.stack(prior, axis=-1)
    if isinstance(prior, Variable) and not _is_unregistered(prior, model):
        _check_class_order(prior, query.label.levels, model)
        weights = pt.as_tensor(prior)
        if len(classes) == 2 and _shape(weights)[-1:] != (2,):
            return pt.stack([1 - weights, weights], axis=-1)
        return weights / weights.sum(axis=-1, keepdims=True) if weights.ndim else weights
    return pt.as_tensor(np.exp(query.class_prior(prior).log_probability).mean(axis=0))


def _is_unregistered(variable: Any, model: pm.Model) -> bool:
    """Tell a ``.dist()`` from a variable of the model."""
    return is_random_variable(variable) and variable not in model.basic_RVs


def _check_class_order(prior: Variable, classes: tuple, model: pm.Model) -> None:
    for variable in ancestors([prior]):
        for dim in model.named_vars_to_dims.get(variable.name, ()):
            labels = tuple(model.coords.get(dim) or ())
            if labels != classes and len(labels) == len(classes) and set(labels) == set(classes):
                raise ValueError(
                    f"The dimension {dim!r} has the classes in another order than the fitted "
                    f"model. Use its classes_ as the coordinate: {list(classes)}."
                )


def _shape(tensor: Any) -> tuple[int, ...]:
    return tuple(np.ravel(tensor.shape.eval(mode="FAST_COMPILE")).tolist())


def _for_each_row(
    parameter: TensorVariable, table: ObservedTable, core: tuple[int, ...], what: str
) -> TensorVariable:
    shape, found = (len(table.query.rows), *core), _shape(parameter)
    if found not in (shape, core, (1, *core)):
        raise ValueError(f"The {what} must have the shape {shape} or {core}, not {found}.")
    may_change = found == shape and not table.is_constant
    parameter = pt.specify_shape(parameter, (None, *core) if may_change else found)
    return pt.broadcast_to(parameter, (shape_of(table.context)[0], *core))


def _draw_with_classes(
    fit: Fit, possible: Mask, rng: np.random.Generator, context: Array, p: Array
) -> Array:
    """Draw each row's class where it is open, and then the row."""
    weight = np.where(possible.all(axis=-1, keepdims=True), p, possible)
    return _draw(fit, rng, context, draw_index(weight, rng.random((len(p), 1)))[:, 0].astype(float))


def _draw(fit: Fit, rng: np.random.Generator, context: Array, label: Array) -> Array:
    """Draw whole rows at their labels."""
    rows = rows_in(context, np.full((len(context), len(fit.schema.features)), np.nan))
    covariates = drawn_covariates(rng, fit.schema, rows.covariates)
    return fit.density.draw(rng, replace(rows, covariates=covariates, label=label), 1.0)
