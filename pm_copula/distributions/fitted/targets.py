"""The log likelihood of rows as a function of their targets, from what each row was reduced to."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.distributions.fitted.piecewise import basis_functions, warped
from pm_copula.distributions.marginals.log_tails import Tensor, log_sum


class TargetCurves(NamedTuple):
    """What reduces rows to ``tables``, and the ``log_likelihood`` of targets and those tables."""

    tables: Callable[[Any], Sequence[Array]]
    log_likelihood: Callable[..., Tensor]


def of_quadratic_forms(
    basis: Basis, centre: Array, df: float, target: Tensor, *forms: Tensor
) -> Tensor:
    """Evaluate a linear model's predictives. The forms' first axis is over missing covariates."""
    Q, C, constant, size = forms
    mix = basis_functions(basis, target) - centre
    squares = mix[..., :, None] * mix[..., None, :]
    q = (Q * squares).sum((-2, -1))
    c = (C * squares).sum((-2, -1))
    return log_sum(constant - size / 2 * pt.log(c) - (df + size) / 2 * pt.log1p(q / c), axis=0)


def of_parabolas(warp: Warp, df: float, target: Tensor, joint: Tensor, given: Tensor) -> Tensor:
    """Divide a mixture's density of rows and targets by that of what it is conditioned on.

    Each is ``(5, ways to fill in missing covariates, rows, components)``.
    """
    score = warped(warp, target[..., None])[0]

    def log_density(parabolas: Tensor) -> Tensor:
        least, curvature, centre, height, size = (parabolas[i] for i in range(5))
        squared = least + curvature * (score - centre) ** 2
        fall = squared if np.isinf(df) else (df + size) * pt.log1p(squared / (df - 2))
        return log_sum(height - fall / 2)

    return log_sum(log_density(joint) - log_density(given), axis=0)


def of_splines(nodes: Array, target: Tensor, coefficients: Tensor) -> Tensor:
    """Evaluate each row's cubic spline, ``(rows, pieces, powers)``. It is straight at the ends."""
    inside = pt.clip(target, nodes[0], nodes[-1])
    piece = pt.ge(inside[:, None], nodes[1:-1]).sum(-1)
    offset = inside - pt.as_tensor(nodes)[piece]
    own = coefficients[pt.arange(coefficients.shape[0]), piece]
    cube, square, line, level = (own[:, i] for i in range(4))
    slope = (3 * cube * offset + 2 * square) * offset + line
    return ((cube * offset + square) * offset + line) * offset + level + slope * (target - inside)
