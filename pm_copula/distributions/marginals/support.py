"""A clear error for data that no values of the free parameters could have produced."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.graphs import fixed_value
from pm_copula.distributions.marginals.columns import Columns
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.marginals.univariate import Univariate

RECODE = "Recode the column or change its marginal; a missing cell is NaN."
FROM_ZERO = "Levels are counted from 0, so subtract 1 from codes that start at 1."
ON_EDGE = "A density gives its very edge no probability: use a hurdle family or pm.Censored."


def check_support(marginals: Columns, rows: np.ndarray, names: Sequence[Hashable]) -> None:
    """Raise if whole ``rows`` (..., d) hold a value outside a support that is fixed."""
    for block in marginals.blocks:
        x = rows[..., block.columns] if block.is_vector else rows[..., block.columns[0]]
        for test, problem in _tests(block.marginal, pt.as_tensor(x)):
            is_outside = fixed_value(test)
            if is_outside is None or not is_outside.any():
                continue
            cell = tuple(np.argwhere(is_outside)[0])
            name = names[block.columns[cell[-1] if block.is_vector else 0]]
            value = np.broadcast_to(x, is_outside.shape)[cell]
            raise ValueError(f"The observed column {name!r} holds {value:.10g}, {problem}")


def _tests(marginal: Univariate, x: Tensor) -> Iterator[tuple[Tensor, str]]:
    """Yield flags of the cells that are impossible, each with the reason and the remedy."""
    x = marginal.as_observed(x)
    lower, upper = (end if end is None else marginal.as_observed(end) for end in marginal.bounds())
    yield pt.isinf(x), f"which is not finite. {RECODE}"
    if lower is not None:
        yield x < lower, f"below the support of its marginal. {RECODE}"
    if upper is not None:
        remedy = RECODE if marginal.has_density else f"{FROM_ZERO} {RECODE}"
        yield x > upper, f"above the support of its marginal. {remedy}"
    if not marginal.has_density:
        is_between = pt.neq(marginal.last_atom(x), x) & ~pt.isnan(x)
        yield is_between, f"which its discrete marginal cannot take. {RECODE}"
    if not marginal.has_atoms:
        for end in (lower, upper):
            if end is not None:
                yield pt.eq(x, end), f"on the edge of its marginal's support. {ON_EDGE}"
