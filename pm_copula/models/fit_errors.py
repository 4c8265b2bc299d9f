"""The errors of a fitted model, as variables of the user's own PyMC model.

They are alike in all observed rows, so they do not average out as each row's noise does. Whatever
the model learns from many rows, such as a mix of classes or a mean, is only as sure as they allow.
"""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.distortion import Distortion
from pm_copula.closed_form.calibration.verdicts import VerdictCells
from pm_copula.models.priors.forms import FIT_ERROR


def cell_probabilities(name: str, record: ClassErrors, cells: VerdictCells) -> TensorVariable:
    """Return each class's probability of each cell, as ``(classes, cells)``.

    It is Dirichlet, as normalised gamma variables. The cells in which a class was never seen share
    one variable evenly, so there are never many more variables than held-out rows.
    """
    counts = cells.counts
    classes = len(counts)
    own_number = classes + np.arange(counts.size).reshape(counts.shape)
    numbers = np.where(counts > 0, own_number, np.arange(classes)[:, None])
    _, variable, sharing = np.unique(numbers, return_inverse=True, return_counts=True)
    shape = np.bincount(variable.ravel(), cells.concentration.ravel())

    weights = _shared(name, record, lambda name: pm.Gamma(name, alpha=shape, beta=1))
    spread = (weights / sharing)[variable.ravel()].reshape(counts.shape)
    return spread / spread.sum(axis=1, keepdims=True)


def distorted(name: str, record: Distortion, target: TensorVariable) -> TensorVariable:
    """Return the targets that rows with these true ones look like."""
    values, vectors = np.linalg.eigh(record.covariance)
    root = vectors * np.sqrt(values.clip(min=0))
    standard = _shared(name, record, lambda name: pm.Normal(name, shape=2))
    error = record.mean + pt.dot(root, standard)
    return target + error[0] + error[1] * (target - record.centre)


def _shared(
    name: str, record: ClassErrors | Distortion, create: Callable[[str], TensorVariable]
) -> TensorVariable:
    """Return the model's variable for this record: the rows of one fit share its errors."""
    for variable in pm.modelcontext(None).free_RVs:
        if getattr(variable.tag, "fit_errors", None) is record:
            return variable
    variable = create(name + FIT_ERROR)
    variable.tag.fit_errors = record
    return variable
