"""The kernels as PyTensor operations, for the Python, C and Numba backends; see also `jax_ops`."""

# The methods are documented on PyTensor's Op.
# ruff: noqa: D102

import sys
from collections.abc import Callable, Sequence
from hashlib import sha256
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import optdb
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import graph_rewriter, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from pm_copula.distributions.kernels.compiling import Kernel, by_address, compiled, fingerprint

# PyTensor's operators and functions are untyped, so its own class would only add casts.
Tensor: TypeAlias = Any

# Second derivatives are central differences of the first, which this step leaves with 8 digits.
DIFFERENCE_STEP = 1e-5

JAX_OPS = "pm_copula.distributions.kernels.jax_ops"

_OPS: dict[tuple[str, str, str], "KernelOp"] = {}


def _find(key: tuple[str, str, str]) -> "KernelOp":
    import_module(key[0])
    return _OPS[key]


def _with_jax_ops(make: Callable, arguments: tuple) -> "KernelOp":
    if find_spec("jax"):
        import_module(JAX_OPS)
    return make(*arguments)


class KernelOp(Op):
    """A kernel, which maps float arrays to a tuple of them. Make it when its module is imported.

    The result is one array in the shape of the first input, unless a subclass says otherwise.

    Parameters
    ----------
    kernel : callable
        A function decorated with `jit`.
    module : str
        The name of the module that makes the operation, by which it is pickled and cached.
    """

    def __init__(self, kernel: Kernel, module: str) -> None:
        self.kernel, self.module = kernel, module
        self.key = module, type(self).__name__, kernel.__qualname__
        self.fingerprint = fingerprint(kernel, module)
        _OPS[self.key] = self

    def __call__(self, *inputs: Any, **kwargs: Any) -> Tensor:
        return super().__call__(*inputs, **kwargs)

    def __reduce__(self) -> tuple:
        return _find, (self.key,)

    def __reduce_ex__(self, protocol: Any) -> tuple:
        # A sampler's workers link a pickled graph without the rewrite that loads `jax_ops`.
        return (_with_jax_ops, self.__reduce__()) if JAX_OPS in sys.modules else self.__reduce__()

    def shapes(self, *shapes: tuple) -> list[tuple]:
        """Return the outputs' shapes, given the inputs'."""
        return [shapes[0]]

    def run(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        """Call the kernel."""
        # Copies are all of one type, so that it is compiled once.
        copies = (np.array(array, dtype=float, order="C") for array in arrays)
        return compiled(self.kernel, self.module)(*copies)

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x).astype("float64") for x in inputs]
        shapes = self.shapes(*(x.type.shape for x in tensors))
        return Apply(self, tensors, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        for output, array in zip(outputs, self.run(*inputs), strict=False):
            output[0] = array

    def infer_shape(self, *arguments: Any) -> list[tuple]:
        *_, node, shapes = arguments  # PyTensor 2 passes the graph first
        known = [
            tuple(1 if is_one else n for n, is_one in zip(shape, x.broadcastable, strict=True))
            for x, shape in zip(node.inputs, shapes, strict=True)
        ]
        return [tuple(map(pt.as_tensor, shape)) for shape in self.shapes(*known)]

    def L_op(self, inputs: Any, outputs: Any, output_grads: Any) -> list[Tensor]:
        return self.pullback(inputs, outputs, output_grads)  # its name in PyTensor 2

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        raise NotImplementedError("A copula's draws have no gradient.")


def _is_used(cotangent: Tensor) -> bool:
    return not isinstance(cotangent.type, DisconnectedType)


class CellOp(KernelOp):
    """A kernel from `cells`: three matrices to a value and its derivative in each.

    ``jax_twin`` names a function in `jax_ops` that computes the value within JAX.
    """

    def __init__(self, kernel: Kernel, module: str, jax_twin: str | None = None) -> None:
        super().__init__(kernel, module)
        self.jax_twin = jax_twin

    def apply(self, x: Tensor, a: Tensor = 0.0, b: Tensor = 0.0) -> Tensor:
        """Return the value for tensors of any shapes that broadcast together."""
        inputs = [pt.as_tensor(each).astype("float64") for each in (x, a, b)]
        ndim = max(each.ndim for each in inputs)
        inputs = [pt.atleast_Nd(each, n=ndim) if ndim else each[None] for each in inputs]
        if ndim <= 1:
            column = self(*(each[:, None] for each in inputs))[0]
            return column.squeeze(1 if ndim else (0, 1))
        if ndim == 2:
            return self(*inputs)[0]
        full = pt.broadcast_arrays(*inputs)
        flat = [
            _as_rows(each if all(each.broadcastable[:-1]) else whole, 1)
            for each, whole in zip(inputs, full, strict=True)
        ]
        return _with_batch(self(*flat)[0], full[0], 1)

    def shapes(self, *shapes: tuple) -> list[tuple]:
        def longest(lengths: tuple) -> Any:
            # JAX can reshape only to lengths that are numbers, so those come first.
            longer = [n for n in lengths if not (isinstance(n, int) and n == 1)]
            return min(longer, key=lambda n: not isinstance(n, int), default=1)

        return [tuple(map(longest, zip(*shapes, strict=True)))] * 4

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        gradients = []
        for i, x in enumerate(inputs):
            terms = [cotangents[0] * outputs[1 + i]] if _is_used(cotangents[0]) else []
            if used := [j for j in (1, 2, 3) if _is_used(cotangents[j])]:
                # The last two inputs may have to stay positive.
                step = DIFFERENCE_STEP * (pt.abs(x) + (1.0 if i == 0 else pt.eq(x, 0)))
                step = pt.switch(pt.isinf(step), 1.0, step)
                up = self(*inputs[:i], x + step, *inputs[i + 1 :])
                down = self(*inputs[:i], x - step, *inputs[i + 1 :])
                terms += [cotangents[j] * (up[j] - down[j]) / (2 * step) for j in used]
            spread = [axis for axis in (0, 1) if x.broadcastable[axis]]
            gradients.append(pt.add(*terms).sum(spread, keepdims=True))
        return gradients


class RowGradientOp(KernelOp):
    """A kernel of weights and rows: each row's value, and the gradient of their weighted sum."""

    def shapes(self, *shapes: tuple) -> list[tuple]:
        return [shapes[1][:1], *shapes[1:]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        weights, *rows = inputs
        pairs = zip(cotangents[1:], rows, strict=True)
        direction = [v if _is_used(v) else pt.zeros_like(x) for v, x in pairs]
        longest = pt.max([pt.abs(v).max() for v in direction])
        step = DIFFERENCE_STEP / pt.switch(longest > 0, longest, 1.0)
        up = self(weights, *(x + step * v for x, v in zip(rows, direction, strict=True)))
        down = self(weights, *(x - step * v for x, v in zip(rows, direction, strict=True)))
        return [(a - b) / (2 * step) for a, b in zip(up, down, strict=True)]


class RowOp(KernelOp):
    """The values of a `RowGradientOp`. With no weights, its kernel skips the gradient."""

    def __init__(self, kernel: Kernel, module: str) -> None:
        super().__init__(kernel, module)
        self.gradient = RowGradientOp(kernel, module)

    def shapes(self, *shapes: tuple) -> list[tuple]:
        return [shapes[0][:1]]

    def run(self, *arrays: Any) -> tuple[np.ndarray, ...]:
        return super().run(np.empty(0), *arrays)[:1]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Tensor]:
        return self.gradient(cotangents[0], *inputs)[1:]


def on_rows(op: KernelOp, lower: Tensor, upper: Tensor, *others: tuple[Tensor, int]) -> Tensor:
    """Apply a kernel of rows to limits ``(..., d)`` and to tensors with any batch axes.

    Each of the ``others`` comes with its number of core axes. The kernel gets a single row of one
    that is the same for all rows.
    """
    others = tuple((pt.as_tensor(x), core) for x, core in others)
    varying = [not all(x.broadcastable[: x.ndim - core]) for x, core in others]
    for (x, core), varies in zip(others, varying, strict=True):
        if varies or x.ndim - core >= lower.ndim:
            lower = lower + pt.zeros_like(x[(..., *[0] * core)])[..., None]
    lower, upper = pt.broadcast_arrays(lower, upper)
    flat = [_as_rows(lower, 1), _as_rows(upper, 1)]
    for (x, core), varies in zip(others, varying, strict=True):
        if varies:
            x = x + pt.zeros_like(lower[..., 0])[(..., *[None] * core)]
        flat.append(_as_rows(x, core))
    return _with_batch(op(*flat), lower, 1)


def _as_rows(x: Tensor, core: int) -> Tensor:
    """Join the axes before the last ``core`` into one."""
    batch = x.ndim - core
    if all(x.broadcastable[:batch]):
        return x.squeeze(tuple(range(batch)))[None]
    if batch == 1:
        return x
    rows = x.reshape((-1, *_lengths(x)[batch:]))
    return pt.specify_shape(rows, (None, *x.type.shape[batch:]))


def _with_batch(rows: Tensor, like: Tensor, core: int) -> Tensor:
    """Undo `_as_rows`, giving the first axis the batch shape of another tensor."""
    batch = like.ndim - core
    if batch <= 1:
        return rows if batch else rows[0]
    shaped = rows.reshape((*_lengths(like)[:batch], *_lengths(rows)[1:]))
    return pt.specify_shape(shaped, (*like.type.shape[:batch], *rows.type.shape[1:]))


def _lengths(x: Tensor) -> list[Tensor]:
    return [x.shape[axis] if n is None else n for axis, n in enumerate(x.type.shape)]


@register_specialize
@node_rewriter([RowGradientOp])
def _reuse_values(fgraph: FunctionGraph, node: Apply) -> dict | None:
    """Take the rows' values from the pass that computes their gradient, unless it needs them."""
    weights, *rows = node.inputs
    for other, _ in fgraph.clients[rows[0]]:
        is_twin = isinstance(other.op, RowOp) and other.op.gradient is node.op
        if is_twin and other.inputs == rows and other.outputs[0] not in ancestors([weights]):
            return {other.outputs[0]: node.outputs[0]}
    return None


@register_funcify_and_cache_key(KernelOp)
def _for_numba(op: KernelOp, node: Any, **kwargs: Any) -> tuple[Callable, str]:
    names = [f"x{i}" for i in range(len(node.inputs))]
    arguments, ndims = [f"{name}.copy()" for name in names], [x.ndim for x in node.inputs]
    if isinstance(op, RowOp):
        arguments, ndims = ["np.empty(0)", *arguments], [1, *ndims]
    pick = "[0]" if len(node.outputs) == 1 else ""
    key = sha256(f"{op.key}{op.fingerprint}".encode()).hexdigest()
    name = f"call_{key[:16]}"
    source = f"def {name}({', '.join(names)}): return kernel(({', '.join(arguments)})){pick}"
    kernel = by_address(compiled(op.kernel, op.module), ndims)
    scope = {"np": np, "kernel": kernel, "__name__": __name__}
    call = compile_numba_function_src(source, name, scope)
    return numba_njit(call), key


@graph_rewriter
def _load_jax_ops(fgraph: FunctionGraph) -> None:
    """Teach JAX the kernels when a graph is first prepared for it; it is slow to import."""
    import_module(JAX_OPS)


optdb.register("pm_copula_jax_ops", _load_jax_ops, "jax", position=0)
