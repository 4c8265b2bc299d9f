"""A user's ``.dist()`` as plain functions, evaluated without compiling."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.tensor import TensorVariable

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.graphs import UNCOMPILED
from pm_copula.distributions.marginals.data_driven import FittedRV

DRAWS = 2_000


def log_density_function(dist: TensorVariable) -> Callable[[Array], Array]:
    """Return the log density of ``(nodes, 1 or len(dist))`` values."""
    if dist.owner is None or getattr(dist.owner.op, "ndim_supp", 0) != 0 or dist.ndim > 1:
        raise ValueError("A prior must be a univariate .dist(): one for all rows, or one for each.")
    if isinstance(dist.owner.op, FittedRV) and dist.owner.op.law.has_atoms:
        raise ValueError(
            "The prior's sample has repeated values, which are point masses. For a density, give "
            "KDE or Empirical the option point_masses=False."
        )
    width = int(np.prod(dist.shape.eval(mode="FAST_COMPILE")))
    value = pt.tensor(shape=(None, width))
    logp = pm.logp(dist, value.astype(dist.dtype), warn_rvs=False)
    if rvs_in_graph(logp):
        raise ValueError("The prior's parameters are random. Infer them with observe() in a model.")
    function = pm.compile([value], logp, mode=UNCOMPILED)
    return lambda values: function(np.broadcast_to(values, (len(values), width)).copy())


def quantiles(dist: TensorVariable, levels: Array) -> Array:
    """Locate the bulk of a distribution, as ``(levels, 1 or len(dist))``, from seeded draws."""
    try:
        many = pm.distributions.shape_utils.change_dist_size(dist, (DRAWS,), expand=True)
        draws = pm.draw(many, random_seed=0, mode="FAST_COMPILE").reshape(DRAWS, -1)
    except (NotImplementedError, ValueError) as error:
        raise ValueError(f"The prior must be proper, with valid parameters: {error}") from error
    return np.quantile(draws.astype(float), levels, axis=0, method="nearest")
