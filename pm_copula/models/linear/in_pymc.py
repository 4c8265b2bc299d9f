"""A fitted linear model as PyMC sees it."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.student import student_log_density
from pm_copula.closed_form.latent.normals import Normals
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.components import ClassComponents
from pm_copula.distributions.fitted.dependence import LatentClass, MixtureDependence
from pm_copula.distributions.fitted.marginals import Warped
from pm_copula.distributions.fitted.rows import RowModel
from pm_copula.distributions.fitted.targets import TargetCurves, of_quadratic_forms
from pm_copula.distributions.marginals.columns import Block, Columns
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.marginals.univariate import Univariate, describe
from pm_copula.models.coded_tensors import predicted, regressors
from pm_copula.models.linear.density import LinearDensity


def row_model(density: LinearDensity, label: Tensor, covariates: Sequence[Tensor]) -> RowModel:
    """Return the predictive of rows, as one t component."""
    posterior, design, kept = density.predictive, density.design, density.estimate.kept
    parts = regressors(design, label, covariates)
    mean, c = predicted(posterior, parts, density.schema.row_variance)
    scale = np.asarray(posterior.Omega) / posterior.df
    marginal: Univariate
    if design.warp:
        marginal = Warped((), warp=design.warp.select(kept))
    else:
        # Without a warp, the scores are the features in their own standard units.
        centre, unit = posterior.M[0], np.sqrt(density.schema.row_variance * scale.diagonal())
        marginal = describe(pm.Normal.dist(pt.as_tensor(centre), pt.as_tensor(unit)))
        mean, scale = (mean - centre) / unit, scale / np.outer(unit, unit)
    size, no_flags = len(kept), np.zeros((1, 0))
    normals = Normals(np.zeros((1, size)), scale[None])
    components = ClassComponents(normals, posterior.df, resolved=np.full(size, -1.0))
    only = LatentClass(components, np.zeros(1), no_flags, no_flags)
    # The label acts through the mean alone.
    params = pt.as_tensor(np.float64(0)), mean, c
    dependence = MixtureDependence(params, size, (only,), kept[:0], kept[:0])
    marginals = Columns((Block(marginal, tuple(range(size)), is_vector=True),))
    return RowModel(marginals, dependence, design.feature_coding.source[kept].tolist(), {})


def target_curves(density: LinearDensity) -> TargetCurves:
    """Return the density of rows as a function of their targets."""
    assert density.design.basis is not None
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
