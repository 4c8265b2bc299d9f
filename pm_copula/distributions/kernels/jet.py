"""Numbers that carry their derivatives in the four arguments of a copula of two columns.

A `dual` number carries one derivative, so it would take a pass for each. A jet calls each costly
function once, on a dual number, and applies the chain rule to all four.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import overload

from pm_copula.distributions.kernels import dual
from pm_copula.distributions.kernels.compiling import Kernel, jit
from pm_copula.distributions.kernels.dual import STEP


class Variation(NamedTuple):
    """A value, and its derivatives in four arguments."""

    value: float
    first: float
    second: float
    third: float
    fourth: float


Jet = Any  # a `Variation`, whose arithmetic exists only in compiled code


@jit
def constant(value: float) -> Jet:
    """Return a number that depends on no argument."""
    return Variation(value, 0.0, 0.0, 0.0, 0.0)


@jit
def chain(value: float, slope: float, x: Jet) -> Jet:
    """Return a function of x, from its value and its slope."""
    return Variation(value, slope * x[1], slope * x[2], slope * x[3], slope * x[4])


@jit
def chain_two(value: float, by_x: float, x: Jet, by_y: float, y: Jet) -> Jet:
    """Return a function of x and y, from its value and its slopes."""
    return Variation(
        value,
        by_x * x[1] + by_y * y[1],
        by_x * x[2] + by_y * y[2],
        by_x * x[3] + by_y * y[3],
        by_x * x[4] + by_y * y[4],
    )


def _is_jet(kind: Any) -> bool:
    is_tuple = issubclass(type(kind), types.BaseNamedTuple)
    return is_tuple and kind.instance_class is Variation


def _define(operation: Callable, of_jets: Callable, with_number: Callable) -> None:
    """Teach Numba an operation on a jet, followed by a jet or a number."""

    @overload(operation, jit_options={"error_model": "numpy"})
    def _(x, y):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        if not _is_jet(x):
            return None
        return of_jets if _is_jet(y) else with_number


_define(
    operator.add,
    lambda x, y: chain_two(x[0] + y[0], 1.0, x, 1.0, y),
    lambda x, y: chain(x[0] + y, 1.0, x),
)
_define(
    operator.sub,
    lambda x, y: chain_two(x[0] - y[0], 1.0, x, -1.0, y),
    lambda x, y: chain(x[0] - y, 1.0, x),
)
_define(
    operator.mul,
    lambda x, y: chain_two(x[0] * y[0], y[0], x, x[0], y),
    lambda x, y: chain(x[0] * y, float(y), x),
)
_define(
    operator.truediv,
    lambda x, y: chain_two(x[0] / y[0], 1 / y[0], x, -x[0] / y[0] / y[0], y),
    lambda x, y: chain(x[0] / y, 1 / y, x),
)


@overload(operator.neg)
def _negative(x):  # type: ignore[no-untyped-def]
    return (lambda x: chain(-x[0], -1.0, x)) if _is_jet(x) else None


def _lifted(function: Kernel) -> Kernel:
    @jit
    def on_jet(x: Jet) -> Jet:
        found = function(complex(x.value, STEP))
        return chain(found.real, found.imag * (1 / STEP), x)

    return on_jet


# Each is documented in `dual`.
exp = _lifted(dual.exp)
log = _lifted(dual.log)
log1p = _lifted(dual.log1p)
log_exprel = _lifted(dual.log_exprel)
log_logrel = _lifted(dual.log_logrel)
log_complement = _lifted(dual.log_complement)
mirror = _lifted(dual.mirror)


@jit
def softplus(x: Jet) -> Jet:
    """Return ``log(1 + exp(x))``."""
    small = math.exp(-abs(x.value))
    slope = (1.0 if x.value > 0 else small) / (1 + small)
    return chain(max(x.value, 0.0) + math.log1p(small), slope, x)


@jit
def log_softplus(x: Jet) -> Jet:
    """Return the log of `softplus`, also where that underflows."""
    return log(softplus(x)) if x.value > 0 else x + log_logrel(exp(x))


@jit
def log_damped(log_t: Jet, theta: Jet) -> Jet:
    """Return ``log(log(1 + θ t) / θ)``."""
    product = theta * exp(log_t)
    if product.value < 1:
        return log_t + log_logrel(product)
    return log(softplus(log(theta) + log_t) / theta)


@jit
def log_add(x: Jet, weight: Jet, y: Jet) -> Jet:
    """Return ``log(exp(x) + weight * exp(y))``, for a weight that may be zero."""
    if x.value > y.value:
        return x + log1p(weight * exp(y - x))
    return y + log(weight + exp(x - y) + dual.TINY)
