"""The closed forms' piecewise functions, in PyTensor."""

import numpy as np
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.marginals.warp import LARGEST_EXCESS, Warp


def piecewise_linear(
    x: TensorVariable, known_x: Array, known_y: Array, size: Index
) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
    """Interpolate each column in its knots; give also the slope, and the excess beyond them."""
    column = np.arange(len(size))
    inside = pt.clip(x, known_x[:, 0], known_x[column, size - 1])
    left = pt.minimum(pt.ge(inside[..., None], known_x[:, 1:]).sum(-1), size - 2)
    left = left + column * known_x.shape[1]
    xs = pt.as_tensor(known_x.ravel())
    ys = pt.as_tensor(known_y.ravel())
    slope = (ys[left + 1] - ys[left]) / (xs[left + 1] - xs[left])
    return ys[left] + slope * (inside - xs[left]), slope, x - inside


def warped(warp: Warp, values: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
    """Return the scores of values, and the log of their slope."""
    scores, slope, excess = piecewise_linear(values, warp.knots, warp.scores, warp.size)
    return scores + pt.arcsinh(slope * excess), pt.log(slope) - pt.log1p((slope * excess) ** 2) / 2


def unwarped(warp: Warp, scores: TensorVariable) -> TensorVariable:
    """Return the values of scores."""
    values, slope, excess = piecewise_linear(scores, warp.scores, warp.knots, warp.size)
    return values + slope * pt.sinh(pt.clip(excess, -LARGEST_EXCESS, LARGEST_EXCESS))


def basis_functions(basis: Basis, t: TensorVariable) -> TensorVariable:
    """Evaluate a basis, along a new last axis."""
    piece = pt.gt(t[..., None], basis.breaks).sum(-1) if len(basis.breaks) else 0
    offset = (t - pt.as_tensor(basis.anchors)[piece])[..., None]
    terms = pt.as_tensor(basis.coefficients)[piece]
    values = terms[..., -1, :]
    for power in reversed(range(basis.coefficients.shape[1] - 1)):
        values = values * offset + terms[..., power, :]
    return values
