"""Rows in the order of their groups and times, and kernels applied along them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise

from pm_copula.closed_form.core.structures import WHOLE, checked_times, group_codes
from pm_copula.distributions.graphs import current_value, fixed_value, shape_of
from pm_copula.distributions.kernels.groups import group_maxima, sorting
from pm_copula.distributions.kernels.ops import KernelOp, RowOp, Tensor

MOST_SKIPPED = 1_000_000  # each takes a cell, so times in too fine a unit would fill the memory
VALID = (
    "no group or time is missing, no time repeats within a group, and the times of an ARMA are "
    f"whole steps apart and skip at most {MOST_SKIPPED:,} of them"
)

_SORTING = KernelOp(sorting, __name__)
_GROUP_MAXIMA = RowOp(group_maxima, __name__)
_SAME_ROWS = CheckAndRaise(ValueError, "`groups` and `times` must have one value for each row.")


@dataclass(frozen=True, eq=False)
class Grouping:
    """Where rows lie among *cells*, which run group by group in time order along an axis.

    Without its tensors, the rows are one group at even steps, and are the cells themselves.
    """

    order: Tensor = None  # the row of each cell
    position: Tensor = None  # the cell of each row
    is_first: Tensor = None  # whether a cell starts a group
    steps: Tensor = None  # the time since the cell before: 1 at a start, and 0 for a filler
    is_valid: Tensor = None

    @classmethod
    def of(cls, groups: Any, times: Any, fills: bool = False) -> Self:
        """Check a user's arguments. If it ``fills``, each skipped step gets a cell of its own."""
        if groups is None and times is None:
            return cls()
        has_times = times is not None
        fills &= has_times
        groups, times = _as_tensors(groups, times)
        is_constant = isinstance(groups, Constant) and isinstance(times, Constant)
        if is_constant:
            order = pt.as_tensor(np.lexsort([times.data, groups.data]))
        else:
            order = _SORTING(*map(disconnected_grad, (groups, times))).astype("int64")
        groups, times = groups[order], times[order]
        is_first = _after(True, pt.neq(groups[1:], groups[:-1]))
        elapsed = times[1:] - times[:-1] if has_times else pt.ones_like(times[1:])
        steps = pt.switch(is_first, 1.0, _after(np.float64(1), elapsed))
        is_valid = (steps > 0) & (pt.abs(times) < np.inf) & ~pt.isnan(groups)
        if fills:
            is_valid &= is_whole(steps) & ((steps - 1).sum() <= MOST_SKIPPED)
        is_valid = is_valid.all()
        steps = pt.switch(is_valid, steps, 1.0)

        cells = (pt.round(steps) if fills else pt.ones_like(steps)).astype("int64").cumsum() - 1
        position = pt.zeros_like(order)[order].set(cells)
        if fills:
            is_row = pt.zeros((cells[-1] + 1,), "int64")[cells].set(1)
            source = is_row.cumsum() - 1
            order, is_first, steps = order[source], is_first[source] & (is_row > 0), is_row * 1.0
        tensors = order, position, is_first, steps, is_valid
        values: list[Any] = [current_value(x) if is_constant else x for x in tensors]
        return cls(*map(pt.as_tensor, values))

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """What makes a copy."""
        tensors = self.order, self.position, self.is_first, self.steps, self.is_valid
        return () if self.order is None else tensors

    def requirements(self) -> dict[str, Tensor]:
        """Return the conditions on groups and times that may have been replaced."""
        return {} if self.order is None else {VALID: self.is_valid}

    def sort(self, x: Tensor, core: int = 0, fill: float | None = None) -> Tensor:
        """Turn rows, on the axis before the last ``core``, into cells; fillers may get a value."""
        axis = x.ndim - 1 - core
        if self.order is None or (x.broadcastable[axis] and fill is None):
            return x
        order = _same_rows(self.order, shape_of(x)[axis], shape_of(self.position)[0])
        cells = pt.take(x, order, axis=axis)
        is_full = isinstance(self.steps, Constant) and self.steps.data.all()
        return cells if fill is None or is_full else pt.switch(self.steps > 0, cells, fill)

    def unsort(self, x: Tensor, core: int = 0) -> Tensor:
        """Turn cells back into rows."""
        return x if self.order is None else pt.take(x, self.position, axis=x.ndim - 1 - core)

    def starts(self, like: Tensor) -> Tensor:
        """Flag the cells that start a group, as many as another tensor's last axis has."""
        if self.order is not None:
            return self.is_first
        return pt.zeros(shape_of(like)[-1:], "bool")[:1].set(np.True_)

    @property
    def group(self) -> Tensor:
        """The number of each cell's group."""
        return self.is_first.astype("int64").cumsum() - 1

    def totals(self, rows: Tensor) -> Tensor:
        """Sum rows by group."""
        if self.order is None:
            return rows.sum(-1, keepdims=True)
        zeros = pt.zeros((*shape_of(rows)[:-1], self.is_first.sum()), rows.dtype)
        return zeros[..., self.unsort(self.group)].inc(rows)

    def group_sum(self, x: Tensor) -> Tensor:
        """Give each cell the sum of its group."""
        if self.order is None:
            return x.sum(-1, keepdims=True)
        return pt.zeros_like(x)[..., self.group].inc(x)[..., self.group]

    def group_max(self, x: Tensor) -> Tensor:
        """Give each cell the largest in its group, for a result that does not depend on it."""
        if self.order is None:
            return x.max(-1, keepdims=True)
        return _GROUP_MAXIMA(x.ravel(), self.is_first).reshape(shape_of(x))

    def is_constant(self, x: Tensor, core: int) -> Tensor:
        """Tell whether a parameter, given by cell, is the same throughout each group."""
        x = x if core else x[..., None]
        is_same = pt.eq(x[..., 1:, :], x[..., :-1, :]).all(-1)
        return is_same if self.order is None else is_same | self.is_first[1:]


def is_whole(steps: Tensor) -> Tensor:
    """Flag the steps of time that are whole numbers, but for rounding."""
    return pt.abs(steps - pt.round(steps)) < WHOLE * steps


def on_cells(op: KernelOp, lower: Tensor, upper: Tensor, *others: tuple[Tensor, int]) -> Tensor:
    """Apply a kernel to limits ``(..., cells)``, and to tensors ``(..., cells or 1, *core)``.

    Each of the ``others`` comes with its number of core axes. The kernel repeats one that has no
    batch axes, and so that is not copied.
    """
    varying = [not all(x.broadcastable[: x.ndim - 1 - core]) for x, core in others]
    for (x, core), varies in zip(others, varying, strict=True):
        if varies or x.ndim - core > lower.ndim:
            lower = lower + pt.zeros_like(x[(..., *[0] * core)])
    lower, upper = pt.broadcast_arrays(lower, upper)
    flat = []
    for (x, core), varies in zip(others, varying, strict=True):
        if varies:
            x = x + pt.zeros_like(lower)[(..., *[None] * core)]
            flat.append(x.reshape((-1, *shape_of(x)[x.ndim - core :])))
        else:
            flat.append(x.squeeze(tuple(range(x.ndim - 1 - core))))
    result = op(lower.ravel(), upper.ravel(), *flat)
    return result if lower.ndim == 1 else result.reshape(shape_of(lower))


def _as_tensors(groups: Any, times: Any) -> tuple[Tensor, Tensor]:
    """Check groups and times at their present values. By default, times are the rows' numbers."""
    codes, values = (fixed_value(x) if isinstance(x, Variable) else x for x in (groups, times))
    codes = None if codes is None else group_codes(codes)
    if values is not None and (codes is not None or groups is None):
        values = checked_times(values, codes)
    groups = groups if isinstance(groups, Variable) or groups is None else codes
    times = times if isinstance(times, Variable) else values
    if times is None and not isinstance(groups, Variable):
        times = np.arange(len(groups))
    elif groups is None and not isinstance(times, Variable):
        groups = np.zeros(len(times))
    groups, times = (None if x is None else _doubles(x) for x in (groups, times))
    if groups is None:
        return pt.zeros_like(times), times
    if times is None:
        return groups, pt.ones_like(groups).cumsum()
    return groups, _same_rows(times, shape_of(times)[0], shape_of(groups)[0])


def _doubles(x: Any) -> Tensor:
    """Convert to a tensor of double precision; an array becomes a constant."""
    return pt.as_tensor(x if isinstance(x, Variable) else np.asarray(x, float)).astype("float64")


def _after(first: Any, rest: Tensor) -> Tensor:
    return pt.concatenate([np.array([first]), rest])


def _same_rows(x: Tensor, rows: Any, expected: Any) -> Tensor:
    """Make a tensor raise unless two lengths agree, since kernels do not check their indices."""
    if not (isinstance(rows, int) and isinstance(expected, int)):
        return _SAME_ROWS(x, pt.eq(rows, expected))
    if rows != expected:
        raise ValueError(f"`groups` and `times` must have one value for each of {rows} rows.")
    return x
