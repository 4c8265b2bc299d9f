"""Any copula as a random variable: its draws, logp, support point and transform."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.tensor.random.utils import normalize_size_param

from pm_copula.distributions.copulas.dependence import Draw
from pm_copula.distributions.copulas.joint import Joint
from pm_copula.distributions.graphs import as_floatx, with_width
from pm_copula.distributions.internals import (
    default_transform_dispatch,
    logprob_dispatch,
    support_point_dispatch,
)
from pm_copula.distributions.marginals.columns import gather, take
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.marginals.univariate import Univariate
from pm_copula.distributions.observed import may_hold_nan


class CopulaRV(SymbolicRandomVariable):
    """A copula, whose inputs are the parameters of its dependence and of its marginals."""

    _ndim_supp = 1

    def __init__(self, *args: Any, joint: Joint, **kwargs: Any) -> None:
        self.joint = joint
        name = f"{joint.dependence.name}Copula"
        self._print_name = (name, f"\\operatorname{{{name}}}")
        super().__init__(*args, **{"name": name, **kwargs})

    @classmethod
    def rv_op(cls, *params: Tensor, joint: Joint, size: Any, rng: Any = None) -> Tensor:
        """Build the variable. ``size`` must be given, since only the caller knows the batch."""
        rng = pytensor.shared(np.random.default_rng()) if rng is None else rng
        size = normalize_size_param(size)
        static_size = pt.basic.infer_static_shape(tuple(size))[1]
        outer = [rng, size, *params]
        inner_rng, inner_size, *inner_params = inner = [variable.type() for variable in outer]
        batch = [inner_size[i] if n is None else n for i, n in enumerate(static_size)]
        width = cls.width(joint, params)
        next_rng, draws = cls.draw(joint.ready(inner_params), inner_rng, batch, width, inner_params)
        draws = pt.specify_shape(as_floatx(draws), (*static_size, width))
        # PyMC must not broadcast the parameters itself, so all their axes are declared as core.
        cores = [",".join(f"p{i}_{axis}" for axis in range(p.ndim)) for i, p in enumerate(params)]
        signature = ",".join(f"({core})" for core in cores)
        op = cls(
            inputs=inner,
            outputs=[next_rng, draws],
            extended_signature=f"[rng],[size],{signature}->[rng],(c)",
            joint=joint,
        )
        return op(*outer)

    @staticmethod
    def width(joint: Joint, params: Sequence[Tensor]) -> int | None:
        """Return the length of the last axis, if it is static."""
        return len(joint.columns)

    @staticmethod
    def draw(joint: Joint, rng: Any, batch: list, width: int | None, params: Sequence) -> Draw:
        """Draw values of the variable."""
        return draw_rows(joint, rng, batch)

    def table(self, params: Sequence[Tensor]) -> Joint:
        """Return the joint distribution of the last axis, ready to compute from."""
        return self.joint.ready(params)

    def given_data(self, node: Any, data: Tensor, **options: bool) -> Tensor:
        """Return a variable like that of a node, drawn given some data, with options of `Joint`."""
        _, size, *params = node.inputs
        joint = self.joint.bind(params)
        extra = params[len(joint.flatten()) :]
        rows = joint.whole_rows(
            with_width(data.astype("float64"), len(joint.columns)), joint.columns
        )
        if joint.known:
            given = joint.given_rows(rows)
            rows = pt.switch(pt.isnan(given), rows, given)
        known = tuple(sorted({*joint.known, *joint.columns}))
        changes: dict[str, Any] = {"known": known, "given": take(rows, known), **options}
        joint = replace(joint, **changes)
        return self.rv_op(*joint.flatten(), *extra, joint=joint.stripped(), size=size)

    def rebuild_rv(self, *args: Any, **kwargs: Any) -> Tensor:
        """Build the same copula on new inputs."""
        return self.rv_op(*args, joint=self.joint, **kwargs)

    def update(self, node: Any) -> dict[Any, Any]:
        """Pair the generator with its next state."""
        return {node.inputs[0]: node.outputs[0]}


def draw_rows(joint: Joint, rng: Any, batch: list[Tensor]) -> Draw:
    """Draw the columns that a variable holds."""
    dependence, marginals, columns = joint.dependence, joint.marginals, joint.columns
    if not joint.known:
        rng, z = dependence.draw(rng, batch)
        return rng, marginals.quantile(joint.checked(z, z), columns)

    rows = joint.given_rows(pt.zeros((*batch, joint.d), dtype="float64"))
    # The op's inner inputs hide whether the given values have gaps.
    logp, scores = joint.evaluate(rows, joint.known, has_gaps=True)
    rng, z = (dependence.residuals if joint.whitens else dependence.draw_given)(rng, batch, scores)
    z = check_parameters(
        joint.checked(z, z),
        logp > -np.inf,
        msg="the given values lie in the support of their marginals",
        can_be_replaced_by_ninf=False,
    )
    kept = take(rows, columns)
    is_drawn = pt.isnan(kept)
    if joint.whitens:
        return rng, pt.switch(is_drawn, np.nan, take(z, columns))
    if joint.uncensors:
        is_drawn |= marginals.is_censored(rows, columns)
        marginals = marginals.uncensored()
    return rng, pt.switch(is_drawn, marginals.quantile(z, columns, extreme=True), kept)


def as_rows(joint: Joint, value: Tensor, size: Tensor) -> Tensor:
    """Check a value of the variable, and return it as whole rows that cover the batch."""
    width, batch = len(joint.columns), tuple(size)
    if value.ndim == 0 or value.type.shape[-1] not in (None, width):
        raise ValueError(f"The copula has {width} columns, but got the shape {value.type.shape}.")
    value = pt.atleast_Nd(with_width(value.astype("float64"), width), n=len(batch) + 1)
    lacks = value.type.broadcastable[value.ndim - 1 - len(batch) : -1]
    if any(lacks):
        value += pt.zeros([*(n if lack else 1 for n, lack in zip(batch, lacks, strict=True)), 1])
    return joint.whole_rows(value, joint.columns)


@logprob_dispatch.register(CopulaRV)
def _logp(
    op: CopulaRV, values: Sequence[Tensor], rng: Any, size: Tensor, *params: Tensor, **kwargs: Any
) -> Tensor:
    [value] = values
    return as_floatx(logp_of_rows(op.joint.ready(params), value, tuple(size)))


def logp_of_rows(joint: Joint, value: Tensor, size: Sequence[Tensor]) -> Tensor:
    """Return the logp of the columns that a variable holds, given those that are known."""
    rows = as_rows(joint, value, size)
    has_gaps = may_hold_nan(value)
    if not joint.known:
        logp = joint.logp(rows, joint.columns, has_gaps)
    else:
        known, known_has_gaps = joint.given_rows(rows), may_hold_nan(joint.given)
        both = pt.switch(pt.isnan(known), rows, known)
        logp = joint.logp(both, joint.columns + joint.known, has_gaps or known_has_gaps)
        agrees = (pt.isnan(rows) | pt.eq(rows, both)).all(-1) & (logp > -np.inf)
        logp = pt.switch(agrees, logp - joint.logp(known, joint.known, known_has_gaps), -np.inf)

    if not has_gaps:
        message = "NaN marks a missing cell only in constant or shared data"
        logp = check_parameters(logp, ~pt.isnan(value), msg=message)
    return joint.dependence.checked(logp)


@support_point_dispatch.register(CopulaRV)
def _medians(op: CopulaRV, rv: Tensor, rng: Any, size: Tensor, *params: Tensor) -> Tensor:
    return medians_of_rows(op.joint.ready(params), tuple(size)).astype(rv.dtype)


def medians_of_rows(joint: Joint, size: Sequence[Tensor]) -> Tensor:
    """Return the medians of the columns that a variable holds, or their given values."""
    zeros = pt.zeros((*size, joint.d), dtype="float64")
    medians = joint.marginals.quantile(zeros, joint.columns)
    if joint.known:
        kept = take(joint.given_rows(zeros), joint.columns)
        medians = pt.switch(pt.isnan(kept), medians, kept)
    return medians


class ColumnwiseTransform(Transform):
    """Map each column's support onto the whole line."""

    name = "columnwise"
    ndim_supp = 1

    def __init__(self, joint: Joint) -> None:
        self.joint = joint

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Map values onto the line."""
        return self._apply("forward", value, inputs)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Map points of the line into the support."""
        return self._apply("backward", value, inputs)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return the log Jacobian determinant of `backward`."""
        # Only a model's logp asks for the Jacobian, so forward sampling stays open to these.
        joint = self.joint
        fixed = set(joint.known) & set(joint.columns)
        if atoms := sorted(fixed.union(joint.marginals.with_atoms(joint.columns))):
            shown = [joint.names[j] for j in atoms] if joint.names else atoms
            raise NotImplementedError(
                f"MCMC cannot sample a copula whose columns {shown} have point masses "
                "or are given. "
                "Observe it, with NaN for unknown cells, or add it to the model after pm.sample "
                "and draw it with pm.sample_posterior_predictive."
            )
        return self._apply("log_jac_det", value, inputs).sum(-1)

    def _apply(self, method: str, value: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        joint = self.joint.ready(inputs[2:])
        columns = joint.columns
        # Columns that are left out repeat the first, so that a block sees no NaN.
        rows = take(value, [columns.index(j) if j in columns else 0 for j in range(joint.d)])
        blocks = joint.marginals.covering(columns)
        cells = [self._of_cells(method, block.marginal, block.read(rows)) for block in blocks]
        return gather(blocks, cells, columns).astype(value.dtype)

    def _of_cells(self, method: str, marginal: Univariate, x: Tensor) -> Tensor:
        bounds = marginal.bounds()
        if all(end is None for end in bounds):
            return pt.zeros_like(x) if method == "log_jac_det" else x
        return getattr(IntervalTransform(lambda *ends: ends), method)(x, *bounds)


@default_transform_dispatch.register(CopulaRV)
def _default_transform(op: CopulaRV, rv: Tensor) -> Transform:
    return ColumnwiseTransform(op.joint)
