"""A fitted linear model as PyMC sees it."""

from functools import partial

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.student import student_log_density
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.targets import TargetCurves, of_quadratic_forms
from pm_copula.models.linear.density import LinearDensity


def target_curves(density: LinearDensity) -> TargetCurves:
    """Return the density of rows as a function of their targets."""
    parameters = density.design.basis, density.basis_centre, density.predictive.df
    return TargetCurves(partial(_forms, density), partial(of_quadratic_forms, *parameters))


def _forms(density: LinearDensity, rows: Rows) -> list[Array]:
    values, jacobian = density.values(rows), density.log_slopes(rows).sum(axis=1)
    forms = []
    for share, completed in density.design.completions(rows):
        part = density.at_targets(completed, values)
        constant = student_log_density(0 * part.size, 1.0, part.log_det, part.size, part.df)
        forms.append((part.Q, part.C, share + constant + jacobian, part.size))
    return [np.stack(arrays) for arrays in zip(*forms, strict=True)]
