"""Parameters of missing cells, which may be NaN or invalid and must then do no harm.

Masking the result is not enough: PyMC checks all parameters at once, and a gradient multiplies
the mask's zero by the NaN, as far back as the covariate that held it.
"""

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.abstract import ValuedRV
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort

from pm_copula.distributions.graphs import is_random_variable, shape_of
from pm_copula.distributions.marginals.log_tails import Tensor


def varies(param: Tensor, core: int) -> bool:
    """Tell whether a parameter may differ between cells; its last ``core`` axes are one cell's."""
    return not all(param.broadcastable[: max(param.ndim - core, 0)])


def only_where(is_needed: Tensor, param: Tensor, core: int) -> Tensor:
    """Give the cells that need no parameter that of one which does."""
    if not varies(param, core):
        return param
    batch = param.ndim - core
    is_needed = pt.atleast_Nd(is_needed, n=batch)
    is_needed = is_needed.any(tuple(range(is_needed.ndim - batch)))
    shared = tuple(axis for axis in range(batch) if param.broadcastable[axis])
    is_needed = pt.shape_padright(is_needed.any(shared, keepdims=True), core)

    filled = _from_filled_data(param)
    if filled is not param:
        # In a cell that needs it, a NaN must still be reported.
        filled = pt.switch(_is_nan(param), np.float64(np.nan), filled)
    cells = pt.broadcast_arrays(is_needed, param)[0][(..., *[0] * core)]
    rows = filled.reshape((-1, *shape_of(param)[batch:])) if batch > 1 else filled
    donor = rows[cells.ravel().argmax()]
    return pt.specify_shape(pt.switch(is_needed, filled, donor), param.type.shape)


def _is_nan(x: Tensor) -> Tensor:
    # No gradient passes an index. `isnan` passes zeros, and PyMC 5 removes `disconnected_grad`.
    return pt.as_tensor([False, True])[pt.isnan(x).astype("int64")]


def _from_filled_data(param: Tensor) -> Tensor:
    """Compute a parameter again, with numbers for the NaN in its data.

    Tests of the data, such as ``isnan``, still see the NaN.
    """
    variables = [x for x in ancestors([param]) if _is_model_variable(x)]
    new = {x: _filled(x) for x in ancestors([param], variables) if _holds_nan(x)}
    for node in toposort([param], variables):
        if any(x in new for x in node.inputs) and all(map(_is_float, node.outputs)):
            clone = node.clone_with_new_inputs([new.get(x, x) for x in node.inputs])
            new |= dict(zip(node.outputs, clone.outputs, strict=True))
    return new.get(param, param)


def _filled(data: Tensor) -> Tensor:
    """Put the first number in place of each NaN; unlike zero, it suits whatever is done to it."""
    is_gap = pt.isnan(data)
    first = data.ravel()[is_gap.ravel().argmin()]
    return pt.switch(is_gap, pt.switch(is_gap.all(), 1, first), data)


def _is_model_variable(x: Variable) -> bool:
    return is_random_variable(x) or (x.owner is not None and isinstance(x.owner.op, ValuedRV))


def _is_float(x: Variable) -> bool:
    return getattr(x, "dtype", "").startswith("float")


def _holds_nan(x: Variable) -> bool:
    if not (_is_float(x) and isinstance(x, Constant | SharedVariable)):
        return False
    return bool(np.isnan(x.data if isinstance(x, Constant) else x.get_value(borrow=True)).any())
