"""Tensors as a model's coded columns."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt

from pm_copula.closed_form.linear.conjugate import Coefficients
from pm_copula.data.level_coding import Coding
from pm_copula.distributions.fitted.piecewise import basis_functions
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.models.linear.design import Design


def coded(coding: Coding, cells: dict[int, Tensor]) -> list[Tensor]:
    """Code some columns, in which a level is its position, each along a new last axis."""
    return [
        pt.as_tensor(coding.tables[j])[x.astype("int64")] if j in coding.tables else x[..., None]
        for j, x in cells.items()
    ]


def regressors(design: Design, label: Tensor, covariates: Sequence[Tensor]) -> list[Tensor]:
    """Return the parts of a design matrix: that of the label, and that of each covariate."""
    if design.basis:
        own = basis_functions(design.basis, label)
    else:
        own = pt.eq(label[..., None], np.arange(design.label_size)).astype("float64")
    return [own, *coded(design.covariate_coding, dict(enumerate(covariates)))]


def predicted(
    coefficients: Coefficients, parts: Sequence[Tensor], variance: float
) -> tuple[Tensor, Tensor]:
    """Return what ``Coefficients.predict`` does, for the parts of a design matrix."""
    zeros = pt.add(np.float64(0), *(pt.zeros_like(part[..., :1]) for part in parts))
    x = pt.concatenate([zeros + 1, *(zeros + part for part in parts)], axis=-1)
    x = x - np.r_[0, coefficients.centre]
    return x @ coefficients.M, variance + ((x @ coefficients.spread) * x).sum(-1)
