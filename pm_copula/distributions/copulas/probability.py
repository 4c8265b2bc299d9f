"""Joint probabilities and conditional quantiles of any copula, as tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_value, check_parameters
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable

from pm_copula.distributions.copulas.joint import Joint, positions
from pm_copula.distributions.copulas.random_variable import CopulaRV, as_rows
from pm_copula.distributions.graphs import as_floatx, with_width
from pm_copula.distributions.internals import icdf_dispatch, logcdf_dispatch
from pm_copula.distributions.marginals.columns import Scores, gather
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import as_cells, columns_of

# A conditional quantile's score is bracketed by doubling and then bisected. Together these steps
# leave 13 digits of a score of a million.
SEARCH_STEPS = 64


def copula_node(y: Any) -> Any:
    """Return the node that made a copula variable, or None if it is not one."""
    node = getattr(y, "owner", None)
    if node and isinstance(node.op, MinibatchRandomVariable):
        node = node.inputs[0].owner
    return node if node and isinstance(node.op, CopulaRV) else None


def probability(y: Tensor, lower: Any = None, upper: Any = None) -> Tensor:
    """Return the probability that a copula's columns all lie between limits.

    Parameters
    ----------
    y : TensorVariable
        A copula of any family: a variable of a model, observed or not, or a ``.dist()``. If it has
        ``given`` values, the probability is conditional on them.
    lower, upper : mapping or array_like, optional
        Limits by the columns' names or numbers, or an array whose last axis has one for each of
        the variable's columns. The limits belong to the box, so ``lower={"claims": 1}`` is at least
        one claim. A column that is left out, None or NaN has no limit.

    Returns
    -------
    TensorVariable
        A function of the copula's parameters, for ``pm.Deterministic``. It has one value for each
        row where the parameters, the given values or the limits vary by row, and else is a scalar.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> marginals = {"wind": pm.Weibull.dist(2, 10), "rain": pm.Exponential.dist(0.2)}
    >>> with pm.Model():
    ...     y = pmc.GumbelCopula("y", marginals, tau=pm.Beta("tau", 2, 2))
    ...     storm = pm.Deterministic("storm", pmc.probability(y, lower={"wind": 20, "rain": 15}))
    >>> storm.ndim
    0
    """
    node = copula_node(y)
    if node is None:
        raise TypeError(f"`y` must be a copula, such as a GaussianCopula, but got {y!r}.")
    if lower is None and upper is None:
        raise ValueError("Give `lower`, `upper` or both.")
    joint = node.op.table(node.inputs[2:])
    lower, below = _limits(joint, lower, "lower")
    upper, above = _limits(joint, upper, "upper")
    return as_floatx(pt.exp(_log_probability(joint, lower, below, upper, above, is_logp=False)))


def _limits(joint: Joint, limits: Any, argument: str) -> tuple[Tensor, Sequence[int]]:
    """Return limits as whole rows, with NaN for none, and the columns that have any."""
    by_key = {} if limits is None else columns_of(limits)
    if isinstance(limits, Variable) and not set(by_key or ()) & set(joint.names or ()):
        by_key = None  # its dims name something else
    if hasattr(limits, "to_dict") and by_key is None and joint.names:  # a labelled row
        by_key = limits.to_dict()
    if by_key is None:
        cells = as_cells(np.array(limits, dtype=float) if _holds_none(limits) else limits)
        width = len(joint.columns)
        if cells.ndim and cells.type.shape[-1] not in (None, width):
            raise ValueError(
                f"The copula has {width} columns, but `{argument}` has the shape "
                f"{cells.type.shape}. To limit only some, give a mapping such as {{0: 1.5}}."
            )
        cells = with_width(cells.astype("float64") + np.zeros(width), width)
        return joint.whole_rows(cells, joint.columns), joint.columns

    by_key = {key: value for key, value in by_key.items() if value is not None}
    if not by_key:
        return pt.as_tensor(np.full(joint.d, np.nan)), ()
    columns = positions(by_key, joint.d, joint.names, argument)
    for key, j in zip(by_key, columns, strict=True):
        if j not in joint.columns:
            raise ValueError(f"`{argument}` limits the column {key!r}, which is given or left out.")
    return joint.whole_rows(stacked(by_key), columns), columns


def _holds_none(limits: Any) -> bool:
    return isinstance(limits, list | tuple) and any(limit is None for limit in limits)


def stacked(by_key: Mapping[Any, Any]) -> Tensor:
    """Join values that may vary by row along a new last axis."""
    values = [as_cells(value).astype("float64") for value in by_key.values()]
    return pt.stack(pt.broadcast_arrays(*values), axis=-1)


def _batch(joint: Joint) -> Tensor:
    """Return whole rows of zeros, in the shape that the marginals and given values vary over."""
    zeros = pt.zeros(joint.d, dtype="float64")
    for block in joint.marginals.blocks:
        zeros = zeros + pt.zeros_like(block.widen(block.marginal.score(block.read(zeros)))[..., :1])
    return pt.zeros_like(joint.given_rows(zeros)) if joint.known else zeros


def _log_probability(
    joint: Joint,
    lower: Tensor,
    below: Sequence[int],
    upper: Tensor,
    above: Sequence[int],
    is_logp: bool,
) -> Tensor:
    """Return the log probability of a box of whole rows, in which some columns have limits."""
    zeros = _batch(joint) + pt.zeros_like(lower) + pt.zeros_like(upper)
    lower, upper, marginals = lower + zeros, upper + zeros, joint.marginals
    start = marginals.limit_scores(lower, below, is_lower=True) if below else zeros - np.inf
    stop = marginals.limit_scores(upper, above, is_lower=False) if above else zeros + np.inf
    is_open = start < stop
    is_possible = is_open
    if joint.known:
        known = joint.given_rows(zeros)
        is_possible = pt.switch(pt.isnan(known), is_open, ~((known < lower) | (known > upper)))
    box = Scores(
        lower=pt.switch(is_open, start, -np.inf),
        upper=pt.switch(is_open, stop, np.inf),
        is_complete=False,
        intervals=len({*below, *above}),
        bounded_below=len(below),
        bounded_above=len(above),
    )
    # An approximation must not take a nearly certain box above 1.
    log_p = pt.minimum(_log_given(joint, box, zeros), 0.0)
    return joint.checked(pt.switch(is_possible.all(-1), log_p, -np.inf), zeros, is_logp)


def _log_given(joint: Joint, box: Scores, zeros: Tensor) -> Tensor:
    """Return the log probability of a box of scores, given the variable's known cells."""
    if not joint.known:
        return joint.dependence.log_joint(box)
    own, given = joint.given_scores(zeros)
    lower, upper = pt.maximum(box.lower, given.lower), pt.minimum(box.upper, given.upper)
    is_free = pt.isnan(joint.given_rows(zeros))
    is_empty = is_free & (lower >= upper) & (given.lower < given.upper)
    is_narrowed = is_free & (lower < upper)
    both = Scores(
        lower=pt.switch(is_narrowed, lower, given.lower),
        upper=pt.switch(is_narrowed, upper, given.upper),
        is_complete=False,
        intervals=box.intervals + given.intervals,
        bounded_below=box.bounded_below + given.bounded_below,
        bounded_above=box.bounded_above + given.bounded_above,
    )
    log_p = pt.switch(is_empty.any(-1), -np.inf, joint.dependence.log_joint(both))
    return check_parameters(
        log_p - joint.dependence.log_joint(given),
        own > -np.inf,
        msg="the given values lie in the support of their marginals",
    )


@logcdf_dispatch.register(CopulaRV)
def _logcdf(op: CopulaRV, value: Tensor, rng: Any, size: Tensor, *params: Any, **_: Any) -> Tensor:
    joint = op.table(params)
    upper = as_rows(joint, pt.as_tensor(value), size)
    lower = pt.full_like(upper, np.nan)
    return as_floatx(_log_probability(joint, lower, (), upper, joint.columns, is_logp=True))


@icdf_dispatch.register(CopulaRV)
def _icdf(op: CopulaRV, value: Tensor, rng: Any, size: Tensor, *params: Any, **_: Any) -> Tensor:
    joint = op.table(params)
    if len(joint.columns) != 1:
        raise ValueError(
            "A quantile is that of one column. Condition on the others with `given=`, or leave "
            "them out with `columns=`."
        )
    # The levels broadcast against the variable, whose one column is its last axis. That axis
    # moves to the front, since the last is needed for whole rows.
    levels = pt.as_tensor(value).astype("float64") + pt.zeros((*size, 1))
    q = pt.moveaxis(levels, -1, 0)[..., None]
    zeros = pt.zeros_like(q) + np.zeros(joint.d)
    is_own = np.arange(joint.d) == joint.columns[0]
    is_low = q < 0.5  # the nearer tail keeps its digits
    log_tail = pt.log(pt.switch(is_low, q, 1 - q))[..., 0]

    def halve(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        middle = pt.switch(pt.isinf(low), 2 * high - 1, (low + high) / 2)
        middle = pt.switch(pt.isinf(high), pt.switch(pt.isinf(low), 0.0, 2 * low + 1), middle)
        lower = pt.switch(is_own & ~is_low, middle, -np.inf)
        upper = pt.switch(is_own & is_low, middle, np.inf)
        box = Scores(lower, upper, False, intervals=1, bounded_below=1, bounded_above=1)
        is_large = (_log_given(joint, box, zeros) > log_tail)[..., None]
        is_past = pt.eq(is_large, is_low)
        bracket = pt.switch(is_past, low, middle), pt.switch(is_past, middle, high)
        return low.type.filter_variable(bracket[0]), high.type.filter_variable(bracket[1])

    start = [pt.full_like(q, end, dtype="float64") for end in (-np.inf, np.inf)]
    _, highs = pytensor.scan(halve, outputs_info=start, n_steps=SEARCH_STEPS, return_updates=False)
    z = joint.checked(highs[-1] + zeros, zeros)
    x = joint.marginals.quantile(z, joint.columns, extreme=True)
    x = pt.switch(pt.eq(q, 0), _end(joint, 0), pt.switch(pt.eq(q, 1), _end(joint, 1), x))
    return as_floatx(check_icdf_value(pt.moveaxis(x[..., 0], 0, -1), levels))


def _end(joint: Joint, side: int) -> Tensor:
    """Return the lower or upper end of the support of a variable's one column."""
    [block] = joint.marginals.covering(joint.columns)
    end = block.marginal.bounds()[side]
    zeros = block.read(pt.zeros(joint.d, dtype="float64"))
    end = gather(
        [block], [zeros + ((-np.inf, np.inf)[side] if end is None else end)], joint.columns
    )
    if joint.columns[0] not in joint.ranged:
        return end
    limit = joint.ranges[..., side, joint.ranged.index(joint.columns[0]), None]
    return pt.minimum(end, limit) if side else pt.maximum(end, limit)
