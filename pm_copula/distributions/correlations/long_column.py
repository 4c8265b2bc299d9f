"""One long column whose rows depend on each other, as a random variable."""

# The methods are documented once, on CopulaRV.
# ruff: noqa: D102

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution
from pymc.logprob.transforms import Transform

from pm_copula.distributions.copulas.dependence import Draw
from pm_copula.distributions.copulas.joint import Joint
from pm_copula.distributions.copulas.random_variable import (
    ColumnwiseTransform,
    CopulaRV,
    draw_rows,
    logp_of_rows,
    medians_of_rows,
)
from pm_copula.distributions.graphs import as_floatx, known_length
from pm_copula.distributions.internals import (
    default_transform_dispatch,
    logprob_dispatch,
    support_point_dispatch,
)
from pm_copula.distributions.marginals.columns import Block, Columns
from pm_copula.distributions.marginals.log_tails import Tensor


class LongColumnRV(CopulaRV):
    """A copula of one column, without that axis. Its last input is the number of rows."""

    @staticmethod
    def width(joint: Joint, params: Sequence[Tensor]) -> int | None:
        return pt.basic.infer_static_shape((params[-1],))[1][0]

    @staticmethod
    def draw(joint: Joint, rng: Any, batch: list, width: int | None, params: Sequence) -> Draw:
        rng, rows = draw_rows(joint, rng, [*batch, params[-1] if width is None else width])
        return rng, rows[..., 0]

    def table(self, params: Sequence[Tensor]) -> Joint:
        joint, n = self.joint.ready(params), known_length(params[-1])
        if n is None:
            raise ValueError("The number of rows is unknown: give the copula a `shape`.")
        dependence: Any = joint.dependence
        block = Block(joint.marginals.blocks[0].marginal, tuple(range(n)), is_vector=True)
        return Joint(replace(dependence, d=n, is_long=False), Columns((block,)), block.columns)

    def given_data(self, node: Any, data: Tensor, **options: bool) -> Tensor:
        return super().given_data(node, data[..., None], **options)


class LongColumn(Distribution):
    """What builds a `LongColumnRV` from a shape or a size."""

    rv_type = LongColumnRV

    @classmethod
    def rv_op(cls, *params: Tensor, size: Any = None, **kwargs: Any) -> Tensor:
        """Build the variable."""
        return LongColumnRV.rv_op(*params, size=() if size is None else size, **kwargs)


@logprob_dispatch.register(LongColumnRV)
def _logp(
    op: LongColumnRV, values: Sequence[Tensor], rng: Any, size: Tensor, *params: Tensor, **_: Any
) -> Tensor:
    joint, [value] = op.joint.ready(params), values
    dependence: Any = joint.dependence
    rows = logp_of_rows(joint, value[..., None], (*size, params[-1]))
    return as_floatx(rows if dependence.is_sequential else dependence.layout.totals(rows))


@support_point_dispatch.register(LongColumnRV)
def _medians(op: LongColumnRV, rv: Tensor, rng: Any, size: Tensor, *params: Tensor) -> Tensor:
    return medians_of_rows(op.joint.ready(params), (*size, params[-1]))[..., 0].astype(rv.dtype)


class LongColumnTransform(ColumnwiseTransform):
    """Map each row's support onto the whole line."""

    def _apply(self, method: str, value: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        return super()._apply(method, value[..., None], inputs)[..., 0]


@default_transform_dispatch.register(LongColumnRV)
def _default_transform(op: LongColumnRV, rv: Tensor) -> Transform:
    return LongColumnTransform(op.joint)
