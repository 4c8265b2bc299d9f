"""What the matrix distributions' random variables share: building, resizing and dispatch."""

# ruff: noqa: D102  (the methods are documented once, on MatrixRV)

import re
from typing import Any, ClassVar

import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import (
    convert_shape,
    implicit_size_from_params,
    rv_size_is_none,
)
from pymc.pytensorf import normalize_rng_param
from pytensor.graph import Apply, Variable
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param

from pm_copula.distributions.internals import logprob_dispatch, support_point_dispatch
from pm_copula.distributions.matrix.checks import as_float, is_cholesky, match_shapes
from pm_copula.distributions.matrix.densities import (
    Draw,
    Shape,
    incomplete_row_logp,
    matrix_normal_draw,
    matrix_normal_row_logp,
)
from pm_copula.distributions.matrix.row_covariance import IndependentRows, RowStructure
from pm_copula.distributions.observed import may_hold_nan


class MatrixRV(SymbolicRandomVariable):
    """A random variable defined by its signature, `draw`, `logp` and `centre`."""

    _ndim_supp = 2

    @classmethod
    def draw(cls, rng: Variable, size: Shape, *params: TensorVariable) -> Draw:
        """Return the next state of the generator and a draw."""
        raise NotImplementedError

    def logp(self, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        """Return the log density, with the parameters checked."""
        raise NotImplementedError

    def centre(self, *params: TensorVariable) -> TensorVariable:
        """Return the support point, before it is broadcast to the size."""
        raise NotImplementedError

    @classmethod
    def rv_op(cls, *params: TensorVariable, size: Any = None, rng: Any = None) -> TensorVariable:
        """Build the variable, always with a size, so that resizing keeps its batch axes."""
        rng = normalize_rng_param(rng)
        batch = implicit_size_from_params(*params, ndims_params=cls.ndims_params)
        size = normalize_size_param(batch if rv_size_is_none(normalize_size_param(size)) else size)
        if size.type.shape < batch.type.shape:
            raise ValueError("The parameters have more batch axes than the size or shape allows.")
        inner = [param.type() for param in params]
        next_rng, draw = cls.draw(rng, tuple(size), *inner)
        draw = as_float(draw)  # a product with an integer length is in double precision
        # The algebra forgets static lengths, which shape errors and PyTensor's rewrites rely on.
        axes = re.findall(r"\((\w*)\)", cls.signature.replace(",", ""))
        labelled = zip([*inner, draw], axes, strict=True)
        *_, draw = match_shapes(**{f"argument {i}": pair for i, pair in enumerate(labelled)})
        return cls(inputs=[rng, size, *inner], outputs=[next_rng, draw])(rng, size, *params)

    def update(self, node: Apply) -> dict[Variable, Variable]:
        """Map the generator to its next state."""
        return {node.inputs[0]: node.outputs[0]}


@logprob_dispatch.register(MatrixRV)
def _matrix_logp(
    op: MatrixRV, values: Any, rng: Variable, size: Variable, *params: Any, **kwargs: Any
) -> TensorVariable:
    [value] = values
    return as_float(op.logp(value, *params))


@support_point_dispatch.register(MatrixRV)
def _matrix_support_point(
    op: MatrixRV, rv: TensorVariable, rng: Variable, size: TensorVariable, *params: Any
) -> TensorVariable:
    centre = op.centre(*params).astype(rv.dtype)
    return pt.broadcast_to(centre, (*size, *tuple(centre.shape)[-op.ndim_supp :]))


class MatrixNormalRV(MatrixRV):
    """A matrix normal with a column precision; subclasses say what describes the rows."""

    rows: ClassVar[type[RowStructure]]

    @classmethod
    def draw(cls, rng: Variable, size: Shape, *params: TensorVariable) -> Draw:
        mean, T_chol, *of_rows = params
        return matrix_normal_draw(rng, size, mean, T_chol, cls.rows(*of_rows))

    def row_logp(self, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        """Return the log density's term for each row."""
        mean, T_chol, *of_rows = params
        rows = self.rows(*of_rows)
        mean, value = match_shapes(mean=(mean, "nv"), value=(value, "nv"))
        has_gaps = isinstance(rows, IndependentRows) and may_hold_nan(value)
        density = incomplete_row_logp if has_gaps else matrix_normal_row_logp
        logp = density(value, mean, T_chol, rows)
        logp = check_parameters(logp, rows.is_valid(value.shape[-2]), msg=rows.requirement)
        return check_parameters(logp, is_cholesky(T_chol), msg="T is symmetric positive definite")

    def logp(self, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        return self.row_logp(value, *params).sum(axis=-1)

    def centre(self, *params: TensorVariable) -> TensorVariable:
        return params[0]


def check_requested_shape(shape: Any, axes: str, **arguments: tuple[TensorVariable, str]) -> None:
    """Raise if ``shape``, which PyMC also takes from ``observed``, contradicts the arguments."""
    if shape is not None:
        match_shapes(**arguments, **{"The variable": (pt.empty(convert_shape(shape)), axes)})
