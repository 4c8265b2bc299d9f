"""What PyTensor cannot do alike on all its backends: a stable sort, and the maxima of groups."""

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.kernels.compiling import jit


@jit
def sorting(groups: Array, times: Array) -> tuple[Array]:
    """Return the order of rows by group and then by time."""
    order = np.arange(len(times))
    is_next = (groups[1:] == groups[:-1]) & (times[1:] > times[:-1])
    if not (is_next | (groups[1:] > groups[:-1])).all():
        order = np.argsort(times, kind="mergesort")
        order = order[np.argsort(groups[order], kind="mergesort")]
    return (order.astype(np.float64),)


@jit
def group_maxima(weights: Array, x: Array, first: Array) -> tuple[Array, Array, Array]:
    """Give each cell the largest in its group, as a constant: the gradient is zero.

    ``first`` flags the cells that start a group, and repeats to cover all.
    """
    largest = x.copy()
    for t in range(1, len(x)):
        if not first[t % len(first)]:
            largest[t] = max(largest[t], largest[t - 1])
    for t in range(len(x) - 1, 0, -1):
        if not first[t % len(first)]:
            largest[t - 1] = largest[t]
    return largest, np.zeros(len(x)), np.zeros(len(first))
