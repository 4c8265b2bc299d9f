"""A fitted model as a part of the user's own PyMC model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph import Variable, ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.op import RandomVariable

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.distortion import Distortion
from pm_copula.closed_form.calibration.verdicts import VerdictCells
from pm_copula.closed_form.core.arrays import Array, Mask, draw_index
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.observed_rows import (
    ClosedForm,
    RowLikelihood,
    cell_logp,
    class_logp,
    observed_rows,
)
from pm_copula.models.fit_errors import cell_probabilities, distorted
from pm_copula.models.priors.classes import order_of
from pm_copula.models.query.base import Query
from pm_copula.models.query.classes import ClassQuery
from pm_copula.models.query.targets import TargetQuery
from pm_copula.models.sampling.cells import drawn_covariates


def observe(
    name: str, query: Any, prior: Any, label: Any, target: Any, dims: Any
) -> TensorVariable:
    """Register the query's rows in the current model."""
    model = pm.modelcontext(None)
    schema = query.fit.schema
    is_regressor = schema.label is not None and not schema.classes
    if is_regressor and target is None:
        raise ValueError("A regressor needs target=: a variable of your model, or known values.")
    if is_regressor and not (prior is None and label is None):
        raise ValueError("prior= and label= are for classifiers. Give a regressor only target=.")
    if not is_regressor and target is not None:
        raise ValueError("target= is for regressors. Give a classifier prior= or label=.")
    if _is_unregistered(target, model) or _is_unregistered(label, model):
        raise ValueError("A latent label must be a named variable of the model, not a .dist().")
    query = replace(query, rows=query.rows.take(slice(None)))

    if is_regressor:
        likelihood = _of_targets(name, query, target, model)
        draw = partial(_draw, query)
    else:
        possible = _possible_classes(query, prior, label)
        likelihood = _of_classes(name, query, prior, label, possible, model)
        draw = partial(_draw_with_classes, query, possible)

    dims = dims or (f"{name}_obs", f"{name}_feature")
    for dim, values in zip(dims, (query.coords["obs"], query.coords["feature"]), strict=True):
        if dim not in model.coords:
            model.add_coord(dim, np.asarray(values))
    return observed_rows(name, query.rows.features, likelihood, draw, dims)


def _of_targets(name: str, query: TargetQuery, target: Any, model: pm.Model) -> RowLikelihood:
    rows = len(query.rows)
    given = target if isinstance(target, Variable) else query.encoded(target, "target")
    parameter = _for_each_row(pt.as_tensor(given).astype("float64"), (rows,), "target")
    record = query.fit.errors
    if isinstance(record, Distortion) and _learns_from_all(target, rows, model):
        parameter = distorted(name, record, parameter)
    return RowLikelihood(query.fit.target_logp(query.rows), parameter)


def _of_classes(
    name: str, query: ClassQuery, prior: Any, label: Any, possible: Mask, model: pm.Model
) -> RowLikelihood:
    rows, classes = possible.shape
    if prior is None and label is not None:
        positions = label if isinstance(label, Variable) else query.encoded(label)
        p = pt.eq(pt.as_tensor(positions)[..., None], np.arange(classes)).astype("float64")
        learns = _learns_from_all(label, rows, model)
    else:
        p = _class_probabilities(query, prior, model)
        learns = bool(_free_variables(p, model))
    p = _for_each_row(p, possible.shape, "prior or label")

    record = query.fit.errors
    if not (learns and isinstance(record, ClassErrors)):
        terms = ClosedForm(partial(_class_terms, query), [possible.shape])
        return RowLikelihood(class_logp(terms, possible), p)
    # Held-out rows tell how often each class lands in each cell, even if the densities are wrong.
    cells = record.verdicts.cells(classes)
    cell_of_rows = ClosedForm(partial(_cells, query, cells), [(rows,)])
    table = cell_probabilities(name, record, cells)
    return RowLikelihood(cell_logp(cell_of_rows, possible), p, table)


def _possible_classes(query: ClassQuery, prior: Any, label: Any) -> Mask:
    """Mark, as ``(rows, classes)``, what the labels that are known beside a prior leave open."""
    classes = np.arange(len(query.fit.schema.classes) or 1)
    if prior is None or label is None:
        return np.ones((len(query.rows), len(classes)), bool)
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
    op = isinstance(variable, Variable) and variable.owner and variable.owner.op
    return (
        isinstance(op, RandomVariable | SymbolicRandomVariable) and variable not in model.basic_RVs
    )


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


def _for_each_row(parameter: TensorVariable, shape: tuple[int, ...], what: str) -> TensorVariable:
    found = _shape(parameter)
    if found not in (shape, shape[1:], (1, *shape[1:])):
        raise ValueError(f"The {what} must have the shape {shape} or {shape[1:]}, not {found}.")
    return pt.broadcast_to(pt.specify_shape(parameter, found), shape)


def _class_terms(query: ClassQuery, values: Array) -> list[Array]:
    if values.shape != query.rows.features.shape:
        raise ValueError(f"The rows must have the observed shape, {query.rows.features.shape}.")
    return [replace(query, rows=replace(query.rows, features=values)).log_likelihood()]


def _cells(query: ClassQuery, cells: VerdictCells, values: Array) -> list[Array]:
    [log_likelihood] = _class_terms(query, values)
    return [cells.locate(log_likelihood).astype(float)]


def _draw_with_classes(query: Query, possible: Mask, rng: np.random.Generator, p: Array) -> Array:
    """Draw each row's class where it is open, and then the row."""
    weight = np.where(possible.all(axis=1, keepdims=True), p, possible)
    return _draw(query, rng, draw_index(weight, rng.random((len(p), 1)))[:, 0].astype(float))


def _draw(query: Query, rng: np.random.Generator, label: Array) -> Array:
    """Draw whole rows at their labels."""
    rows = query.rows
    covariates = drawn_covariates(rng, query.fit.schema, rows.covariates)
    blank = np.full(rows.features.shape, np.nan)
    return query.fit.density.draw(rng, Rows(blank, covariates, label, rows.covariance), 1.0)
