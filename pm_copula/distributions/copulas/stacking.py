"""Many small tensors stacked by a graph that does not grow with their number.

A vine's pairs take their parameters as ``tau[0]``, ``tau[1]`` and so on. Stacked as they are, each
would add operations to compile and to run, and more to the gradient.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.subtensor import Subtensor, get_idx_list

from pm_copula.distributions.marginals.log_tails import Tensor

Item = TypeVar("Item")


def stack_by_kind(
    items: Sequence[Item], kind: Callable[[Item], Hashable], stack: Callable[[list[Item]], Tensor]
) -> Tensor:
    """Stack the items of each kind along a last axis, and join the results in the items' order."""
    groups: dict[Hashable, list[int]] = {}
    for i, item in enumerate(items):
        groups.setdefault(kind(item), []).append(i)
    parts = [stack([items[i] for i in group]) for group in groups.values()]
    if len(parts) == 1:
        return parts[0]
    if any(part.ndim > 1 for part in parts):
        batch = pt.add(*(pt.zeros_like(part[..., :1]) for part in parts))
        parts = [part + batch for part in parts]
    return pt.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(list(groups.values())))]


def stack_compactly(tensors: Sequence[Tensor]) -> Tensor:
    """Stack tensors that broadcast together along a new last axis."""
    return stack_by_kind(tensors, _kind, _stack_alike)


def _element(x: Tensor) -> tuple[int, int] | None:
    """Return the axis and the position, if x is one fixed position of another tensor."""
    if x.owner is None or not isinstance(x.owner.op, Subtensor):
        return None
    *before, last = get_idx_list(x.owner.inputs, x.owner.op.idx_list) or [None]
    is_whole = all(isinstance(index, slice) and index == slice(None) for index in before)
    return (len(before), int(last.data)) if is_whole and isinstance(last, Constant) else None


def _kind(x: Tensor) -> tuple[Any, ...]:
    if isinstance(x, Constant):
        return "constant", x.type
    if element := _element(x):
        return "element", x.owner.inputs[0], element[0]
    # A model's variables are found by identity, so those with names must stay in the graph.
    op = x.owner.op if x.owner and x.owner.nout == 1 and x.name is None else None
    if isinstance(op, Elemwise | DimShuffle):
        return "operation", op, tuple(each.type for each in x.owner.inputs)
    return "other", x.type


def _stack_alike(tensors: list[Tensor]) -> Tensor:
    first = tensors[0]
    if all(x is first for x in tensors):
        return first[..., None] + np.zeros(len(tensors), first.dtype)
    match _kind(first):
        case "constant", _:
            return pt.as_tensor(np.stack([x.data for x in tensors], axis=-1))
        case "element", whole, axis:
            positions = np.array([_element(x)[1] for x in tensors])  # type: ignore[index]
            return pt.moveaxis(whole, axis, -1)[..., positions]
        case "operation", op, _:
            inputs = zip(*(x.owner.inputs for x in tensors), strict=True)
            stacked = [stack_compactly(each) for each in inputs]
            if isinstance(op, DimShuffle):
                return stacked[0].dimshuffle(*op.new_order, op.input_ndim)
            return op(*stacked)
    return pt.stack(tensors, axis=-1)
