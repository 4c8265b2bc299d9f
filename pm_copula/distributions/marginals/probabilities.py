"""Probabilities near 1, recovered from the expression that made them.

``Bernoulli.dist(logit_p=38)`` holds ``p = sigmoid(38)``, which rounds to 1 and so rules out the
other outcome. Its complement can still be read from the graph.
"""

from collections.abc import Callable

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile import ViewOp
from pytensor.graph.basic import equal_computations
from pytensor.tensor.basic import Alloc, Join, MakeVector, get_underlying_scalar_constant_value
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from pm_copula.distributions.marginals.log_tails import Tensor, safe_log

# These move numbers about and change none.
REARRANGING = (AdvancedSubtensor, Alloc, DimShuffle, Join, MakeVector, Reshape, SpecifyShape)
REARRANGING += (Subtensor, ViewOp, ps.Identity, ps.Second)  # type: ignore[assignment]


def operation(x: Tensor) -> tuple[object, list[Tensor]]:
    """Return the operation that made a tensor, as a scalar one if elementwise, and its inputs."""
    if x.owner is None:
        return None, []
    return getattr(x.owner.op, "scalar_op", x.owner.op), x.owner.inputs


def equals(x: Tensor, number: float) -> bool:
    """Tell whether a tensor is a constant with this one value."""
    return bool(get_underlying_scalar_constant_value(x, raise_not_constant=False) == number)


def _inside_rearrangement(function: Callable[[Tensor], Tensor], p: Tensor) -> Tensor | None:
    """If p only rearranges other probabilities, return the same arrangement of their results."""
    op, inputs = operation(p)
    is_data = [getattr(x, "dtype", None) == p.dtype for x in inputs]
    joins_integers = isinstance(op, Join) and not all(
        data or x.ndim == 0 for x, data in zip(inputs, is_data, strict=True)
    )
    chooses = isinstance(op, ps.Switch) and is_data == [False, True, True]
    rearranges = chooses or (isinstance(op, REARRANGING) and not joins_integers)
    if not (rearranges and p.dtype.startswith("float")):
        return None
    changed = [
        function(x).astype(p.dtype) if data else x for x, data in zip(inputs, is_data, strict=True)
    ]
    return p.owner.op(*changed)


def complement(p: Tensor) -> Tensor:
    """Return ``1 - p``."""
    match operation(p):
        case ps.Sigmoid(), [x]:
            return pt.sigmoid(-x)
        case ps.Exp(), [x]:
            return -pt.expm1(x)
        case ps.Sub(), [one, q] if equals(one, 1):
            return q + pt.zeros_like(one)
        case ps.Mul(), [half, twice] if equals(half, 0.5):  # the inverse probit
            op, inputs = operation(twice)
            if isinstance(op, ps.Erfc):
                return half * pt.erfc(-inputs[0])
        case ps.TrueDiv(), [part, whole]:
            op, terms = operation(whole)
            if isinstance(op, ps.Add) and len(terms) == 2:
                for own, other in (terms, terms[::-1]):
                    if equal_computations([own], [part]):
                        return other / whole
    rearranged = _inside_rearrangement(complement, p)
    return 1 - p if rearranged is None else rearranged


def log_odds(p: Tensor) -> Tensor:
    """Return ``log(p / (1 - p))``, with ``LOG_ZERO`` for the log of zero."""
    op, inputs = operation(p)
    if isinstance(op, ps.Sigmoid):
        return inputs[0].astype("float64")
    rearranged = _inside_rearrangement(log_odds, p)
    return safe_log(p) - safe_log(complement(p)) if rearranged is None else rearranged


def sharpened(p: Tensor) -> Tensor:
    """Return p, where it is a difference of two probabilities near 1, from their complements."""
    op, inputs = operation(p)
    if isinstance(op, ps.Sub):
        larger, smaller = inputs
        return pt.switch(smaller > 0.5, complement(smaller) - complement(larger), p)
    rearranged = _inside_rearrangement(sharpened, p)
    return p if rearranged is None else rearranged
