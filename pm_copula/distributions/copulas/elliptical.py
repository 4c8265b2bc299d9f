"""What the Gaussian and Student t copulas share: a correlation matrix, and a normal behind it."""

# The methods are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from pm_copula._compat import draw_with_next_rng
from pm_copula.distributions.copulas.base import as_parameter
from pm_copula.distributions.copulas.dependence import Dependence, Draw
from pm_copula.distributions.copulas.lkj import LKJCholeskyCorr
from pm_copula.distributions.copulas.names import ColumnNames, square_in_order
from pm_copula.distributions.graphs import (
    current_value,
    is_random,
    unit_tolerance,
)
from pm_copula.distributions.kernels import elliptical
from pm_copula.distributions.kernels.boxes import box_of_two
from pm_copula.distributions.kernels.compiling import Kernel
from pm_copula.distributions.kernels.ops import KernelOp, RowOp, on_rows
from pm_copula.distributions.marginals.log_tails import Tensor

NOT_A_CORRELATION = "the correlation matrix is symmetric, positive definite and 1 on the diagonal"
FROM_COVARIANCE = {
    "chol": "`chol` is the factor of a covariance, not of a correlation matrix: its rows must have "
    "length 1. Use pmc.LKJCholeskyCorr, or pass the correlation matrix as `corr=`; from "
    "pm.LKJCholeskyCov, that is the second result. Scales belong to the marginals.",
    "corr": "`corr` must be 1 on the diagonal, so it cannot be a covariance or a Cholesky factor. "
    "Pass a correlation's factor as `chol=`. Scales belong to the marginals.",
}
GIBBS_SWEEPS = 50  # after a start that already draws each interval given the earlier ones

_DRAW_GIVEN = KernelOp(elliptical.draw_given, __name__)


class RowOps:
    """A family's kernels for rows of up to 0, 2 or any intervals; the simpler compile faster."""

    def __init__(self, adapt: Kernel, module: str) -> None:
        boxes = elliptical.no_box, adapt(box_of_two), adapt(elliptical.any_box)
        self.ops = [RowOp(elliptical.log_joint(box), module) for box in boxes]

    def for_intervals(self, count: int) -> RowOp:
        """Return the simplest kernel that serves."""
        return self.ops[(count > 0) + (count > 2)]


class Elliptical(Dependence):
    """A dependence whose first parameter is the Cholesky factor of a correlation matrix."""

    @classmethod
    def of(cls, chol: Tensor, *others: Tensor) -> Callable[[int], Dependence]:
        """Return what `Copula.join` takes: the dependence, as a function of its size."""
        return lambda d: cls(
            (pt.specify_shape(chol, (*[None] * (chol.ndim - 2), d, d)), *others), d
        )

    @property
    def chol(self) -> Tensor:
        """The factor, without whatever lies above its diagonal."""
        return self.params[0] * np.tri(self.d)

    @property
    def corr(self) -> Tensor:
        """The correlation matrix."""
        return self.chol @ self.chol.mT

    def requirements(self) -> dict[str, Tensor]:
        has_unit_rows = pt.abs((self.chol**2).sum(-1) - 1) < unit_tolerance()
        is_positive = (self.chol * np.eye(self.d)).sum(-1) > 0
        return {NOT_A_CORRELATION: has_unit_rows & is_positive}

    def draw_normal(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        """Draw correlated standard normals."""
        size, chol = (*batch, self.d), self.chol
        rng, noise = draw_with_next_rng(pt.random.normal, size=size, rng=rng, dtype="float64")
        return rng, noise @ chol.T if chol.ndim == 2 else (chol * noise[..., None, :]).sum(-1)

    def draw_latent(
        self,
        rng: Any,
        batch: Sequence[Tensor],
        lower: Tensor,
        upper: Tensor,
        nu: Tensor,
        sweeps: int,
    ) -> Draw:
        """Draw the normal or t vector between limits on its own scale."""
        rng, free = self.draw_normal(rng, batch)
        size = (*batch, sweeps, self.d)
        rng, uniforms = draw_with_next_rng(pt.random.uniform, size=size, rng=rng, dtype="float64")
        known = (~(pt.isinf(lower) & pt.isinf(upper))).sum(-1)
        # A normal ignores the gammas, and an invalid nu is reported by the requirements.
        shape = (pt.switch((nu > 0) & (nu < np.inf), nu, 1.0) + known)[..., None] / 2
        rng, gammas = draw_with_next_rng(
            pt.random.gamma, shape, scale=1.0, size=size[:-1], rng=rng, dtype="float64"
        )
        others = (nu, 0), (self.corr, 2), (free, 1), (uniforms, 2), (gammas, 1)
        return rng, on_rows(_DRAW_GIVEN, lower, upper, *others)


def cholesky_factor(names: ColumnNames, corr: Any, chol: Any) -> Tensor:
    """Return the Cholesky factor from whichever argument is given, in the marginals' order."""
    name, matrix = ("corr", corr) if chol is None else ("chol", chol)
    matrix, order = square_in_order(matrix, name, names)
    factor = _factor(name, matrix)
    if order is None:
        return factor
    rows = (factor * np.tri(len(order)))[..., order, :]
    return pt.linalg.cholesky(rows @ rows.mT)


def _factor(name: str, matrix: Any) -> Tensor:
    if isinstance(matrix, tuple) and [getattr(part, "ndim", 0) for part in matrix] == [2, 2, 1]:
        raise ValueError(FROM_COVARIANCE["chol"])  # all three results of pm.LKJCholeskyCov
    matrix = as_parameter(matrix)
    if matrix.ndim < 2 or len(set(matrix.type.shape[-2:]) - {None}) > 1:
        raise ValueError(f"`{name}` must be a square matrix, but has shape {matrix.type.shape}.")
    if isinstance(matrix, Constant):
        return pt.as_tensor(_constant_factor(name, np.asarray(matrix.data, dtype=float)))

    if (
        name == "corr"
        and matrix.owner
        and isinstance(matrix.owner.op, LKJCholeskyCorr | pm.LKJCorr)
    ):
        raise ValueError("This LKJ variable is a Cholesky factor: pass it as `chol=`.")
    if name == "chol" or is_random(matrix):
        _check_one_value(name, matrix)
    matrix = matrix.astype("float64")
    if name == "chol":
        return matrix
    # A zero factor fails the variable's own check, which reports it.
    is_symmetric = pt.isclose(matrix, matrix.mT).all((-2, -1), keepdims=True)
    return pt.linalg.cholesky(matrix) * pt.switch(is_symmetric, 1.0, 0.0)


def _check_scale(name: str, value: np.ndarray) -> None:
    variances = value.diagonal(0, -2, -1) if name == "corr" else (np.tril(value) ** 2).sum(-1)
    if (abs(variances - 1) > unit_tolerance()).any():
        raise ValueError(FROM_COVARIANCE[name])


def _check_one_value(name: str, matrix: Tensor) -> None:
    """Try a matrix at one draw from its prior, since a covariance would fail at every one."""
    if matrix.owner and isinstance(matrix.owner.op, LKJCholeskyCorr):
        return
    try:
        value = current_value(matrix)
    except (NotImplementedError, ValueError):  # an improper prior, or an invalid draw from one
        return
    if value is not None:
        _check_scale(name, value)


def _constant_factor(name: str, value: np.ndarray) -> np.ndarray:
    if name == "chol" and (np.triu(value, 1).any() or (value.diagonal(0, -2, -1) <= 0).any()):
        raise ValueError("`chol` must be lower triangular, with a positive diagonal.")
    _check_scale(name, value)
    full = value if name == "corr" else value @ value.mT
    if not (np.allclose(full, full.mT) and (np.linalg.eigvalsh(full) > 0).all()):
        raise ValueError(f"`{name}` must be such that {NOT_A_CORRELATION}.")
    return value if name == "chol" else np.linalg.cholesky(value)
