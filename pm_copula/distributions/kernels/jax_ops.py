"""The kernels under JAX, which calls them on the host and takes their derivatives as given."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import log_ndtr, ndtri
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.tensor.basic import Split

from pm_copula.distributions.kernels.normal import DEEP, LOG_ROOT_2PI
from pm_copula.distributions.kernels.ops import CellOp, KernelOp, RowOp


def _log_mills(z: jax.Array) -> jax.Array:
    """Return the log of cdf over density, far in the lower tail."""
    w = 1 / z**2
    return jnp.log1p(-w * (1 - 3 * w * (1 - 5 * w * (1 - 7 * w * (1 - 9 * w))))) - jnp.log(-z)


def _slope_of_score(z: jax.Array, log_p: jax.Array) -> jax.Array:
    direct = log_p + z**2 / 2 + LOG_ROOT_2PI
    return jnp.exp(jnp.where(z < DEEP, _log_mills(jnp.minimum(z, DEEP)), direct))


@jax.custom_jvp
def tail_of_score(z: jax.Array) -> jax.Array:
    """Return the normal log cdf."""
    return log_ndtr(z, series_order=7)


@tail_of_score.defjvp
def _tail_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    log_p = tail_of_score(*primals)
    return log_p, tangents[0] / _slope_of_score(primals[0], log_p)


@jax.custom_jvp
def score_of_tail(log_p: jax.Array) -> jax.Array:
    """Return the normal quantile of ``exp(log_p)``, for probabilities up to about 1/2."""
    deep = -jnp.sqrt(-2 * log_p)
    for _ in range(5):  # each pass gains three digits, or one in single precision
        deep = -jnp.sqrt(2 * (_log_mills(deep) - LOG_ROOT_2PI - log_p))
    p = jnp.exp(log_p)
    return jnp.where((p > 0) | jnp.isinf(log_p), ndtri(p), deep)


@score_of_tail.defjvp
def _score_jvp(primals: tuple, tangents: tuple) -> tuple[jax.Array, jax.Array]:
    z = score_of_tail(*primals)
    return z, tangents[0] * _slope_of_score(z, *primals)


def _call(op: KernelOp, *inputs: Any) -> tuple[jax.Array, ...]:
    dtype = jax.dtypes.canonicalize_dtype(float)
    shapes = op.shapes(*(jnp.shape(x) for x in inputs))

    def run(*arrays: Any) -> list[np.ndarray]:
        return [result.astype(dtype, copy=False) for result in op.run(*arrays)]

    results = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    return tuple(jax.pure_callback(run, results, *inputs, vmap_method="sequential"))


@jax_funcify.register(KernelOp)
def _without_gradient(op: KernelOp, node: Any, **kwargs: Any) -> Callable:
    def call(*inputs: Any) -> Any:
        outputs = _call(op, *inputs)
        return outputs if len(node.outputs) > 1 else outputs[0]

    return call


@jax_funcify.register(CellOp)
def _cells(op: CellOp, **kwargs: Any) -> Callable:
    if op.jax_twin:
        twin = globals()[op.jax_twin]
        return lambda x, a, b: (*jax.jvp(twin, (x,), (jnp.ones_like(x),)), 0 * x, 0 * x)

    @jax.custom_jvp
    def call(x: jax.Array, a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
        return _call(op, x, a, b)

    def jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
        outputs = call(*primals)
        changes = [jnp.zeros_like(output) for output in outputs]
        for i, tangent in enumerate(tangents):
            if not isinstance(tangent, SymbolicZero):
                # JAX compiles the second derivatives away unless the slopes are used.
                derivatives = outputs[1 + i], *_differences(call, primals, i)[1:]
                changes = [c + d * tangent for c, d in zip(changes, derivatives, strict=True)]
        return outputs, tuple(changes)

    call.defjvp(jvp, symbolic_zeros=True)
    return call


def _differences(call: Callable, inputs: tuple, i: int) -> list[jax.Array]:
    """Differentiate a cell's outputs in one input, as `CellOp.pullback` does."""
    x = inputs[i]
    step = jnp.finfo(jnp.result_type(x)).eps ** (1 / 3) * (abs(x) + (1.0 if i == 0 else x == 0))
    step = jnp.where(jnp.isinf(step), 1.0, step)
    up, down = (call(*inputs[:i], x + side * step, *inputs[i + 1 :]) for side in (1, -1))
    return [(above - below) / (2 * step) for above, below in zip(up, down, strict=True)]


@jax_funcify.register(RowOp)
def _rows(op: RowOp, **kwargs: Any) -> Callable:
    @jax.custom_vjp
    def call(*inputs: jax.Array) -> jax.Array:
        return _call(op, *inputs)[0]

    call.defvjp(
        lambda *inputs: (call(*inputs), inputs),
        lambda inputs, weights: tuple(_call(op.gradient, weights, *inputs)[1:]),
    )
    return call


_pytensor_split = jax_funcify.dispatch(Split)


@jax_funcify.register(Split)
def _split(op: Split, **kwargs: Any) -> Callable:
    """Let a copula's gradient be vectorised: PyTensor's own list is refused by `jnp.vectorize`."""
    split = _pytensor_split(op, **kwargs)
    return split if op.len_splits == 1 else lambda *inputs: tuple(split(*inputs))
