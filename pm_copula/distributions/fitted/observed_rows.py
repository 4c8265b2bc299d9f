"""A table's rows as an observed variable whose likelihood comes from a closed form."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import disconnected_grad
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch import numba_funcify

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.graphs import shape_of
from pm_copula.distributions.marginals.log_tails import Tensor

# Wide enough for probabilities in single precision.
SUM_TOLERANCE = 1e-6
# A uniform double holds this many different values, each of which is made a seed.
SEEDS = 2**53


class ClosedForm(Op):
    """A NumPy function of data, whose results have known shapes.

    PyTensor calls a function of constant rows once, while it rewrites the graph. Samplers then see
    only the result, on any backend. Shared rows reach it in every step, so it keeps the last.
    """

    def __init__(
        self, function: Callable[..., Sequence[Array]], shapes: Sequence[tuple[int | None, ...]]
    ) -> None:
        self.function = function
        self.shapes = shapes
        self.last: tuple[list, Sequence[Array]] = [], ()

    def apply(self, *inputs: Any) -> list[Tensor]:
        """Return all the results."""
        return self.make_node(*inputs).outputs

    def make_node(self, *inputs: Any) -> Apply:
        """Apply the function."""
        outputs = [pt.tensor(dtype="float64", shape=shape) for shape in self.shapes]
        return Apply(self, [pt.as_tensor(value) for value in inputs], outputs)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        """Call the function."""
        key = [(np.shape(x), np.asarray(x).tobytes()) for x in inputs]
        last_key, results = self.last
        if key != last_key:
            results = self.function(*inputs)
            self.last = key, results
        for output, value in zip(outputs, results, strict=True):
            # A copy, since later steps may work in place.
            output[0] = np.array(value, dtype=float, order="C")


@numba_funcify.register(ClosedForm)
def _call_from_numba(op: ClosedForm, node: Apply, **kwargs: Any) -> Callable:
    # Calling back into Python is the intent here, so PyTensor's warning of it would mislead.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return numba_funcify.dispatch(object)(op, node=node, **kwargs)


def summed_over_classes(log_likelihood: Tensor, p: Tensor, possible: Any) -> Tensor:
    """Sum ``(rows, classes)`` likelihoods over the ``possible`` classes, weighted by ``p``."""
    weight = p * possible
    # Scaling by the best class that has mass keeps the gradient finite where some have none.
    peak = disconnected_grad(pt.switch(weight > 0, log_likelihood, -np.inf).max(-1))
    total = (weight * pt.exp(pt.minimum(log_likelihood - peak[..., None], 0))).sum(-1)
    sum_to_one = abs(p.sum(-1) - 1) < SUM_TOLERANCE
    message = "class probabilities are at least 0 and sum to 1"
    return check_parameters(peak + pt.log(total), p >= 0, sum_to_one, msg=message)


class RowLikelihood(NamedTuple):
    """A ``logp`` of the rows' features, their context, the ``parameter`` and any ``table``.

    The parameter has an entry for each row, and all rows share the table.
    """

    logp: Callable[..., Tensor]
    parameter: Tensor
    table: Tensor = None


def observed_rows(
    name: str,
    features: Tensor,
    context: Tensor,
    likelihood: RowLikelihood,
    draw: Callable[[np.random.Generator, Array, Array], Array],
    dims: Sequence[str],
) -> Tensor:
    """Register ``features`` in the current model. ``draw`` takes the context and the parameter."""
    logp, parameter, table = likelihood
    shared = [] if table is None else [table]
    signature = f"(x),({'k' * (parameter.ndim - 1)}){',(k,c)' * len(shared)}->(d)"

    def from_seed(seed: Array, *inputs: Array) -> list[Array]:
        return [draw(np.random.default_rng(int(float(seed) * SEEDS)), *inputs)]

    def random(context: Tensor, parameter: Tensor, *_: Any) -> Tensor:
        drawn = ClosedForm(from_seed, [features.type.shape])
        [rows] = drawn.apply(pm.Uniform.dist(), context, parameter)
        return pt.specify_shape(rows, (shape_of(context)[0], features.type.shape[1]))

    return pm.CustomDist(
        name,
        context,
        parameter,
        *shared,
        dist=random,
        logp=logp,
        signature=signature,
        # As a tensor, NaN reaches the likelihood, which marginalises it, and PyMC imputes nothing.
        observed=features,
        dims=dims,
    )
