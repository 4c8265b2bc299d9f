"""Give a model other data, with the columns of tables found by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors

from pm_copula.distributions.labels import Labels, is_numbered
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import as_cells, in_order


def set_data(
    new_data: Mapping[str, Any],
    model: pm.Model | None = None,
    *,
    coords: Mapping[str, Sequence] | None = None,
) -> None:
    """Replace the values of ``pm.Data`` as ``pm.set_data`` does, but by name and with gaps.

    Parameters
    ----------
    new_data : mapping
        New values, by the names of the data. They may hold NaN. A table's columns are put in the
        order of the data's last coordinate, or else in that of the variable that observes them.
    model : pymc.Model, optional
        The default is the current model.
    coords : mapping, optional
        New coordinates, for the dims whose length changes.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> marginals = {"wind": pm.Weibull.dist(2, 10), "rain": pm.Exponential.dist(0.2)}
    >>> with pm.Model():
    ...     days = pm.Data("days", [[12.0, 3.0]])
    ...     y = pmc.GumbelCopula("y", marginals, tau=0.3, observed=days)
    ...     pmc.set_data({"days": pd.DataFrame({"rain": [1, np.nan], "wind": [8, 20]})})
    >>> days.get_value()
    array([[ 8.,  1.],
           [20., nan]])
    """
    with pm.modelcontext(model) as model:
        cells = {name: _cells(model, model[name], values) for name, values in new_data.items()}
        for name, values in cells.items():
            dims = model.named_vars_to_dims.get(model[name].name, ())
            for dim in dims[1:][-1:]:
                if coords and tuple(coords.get(dim, ())) not in ((), model.coords[dim]):
                    raise ValueError(
                        f"The columns of {name!r} are fixed: drop {dim!r} from coords."
                    )
            model.set_data(name, values, coords=coords)
            model[name].set_value(values)  # PyMC has stored NaN as a masked array


def observe(model: pm.Model, observations: Mapping[Any, Any]) -> pm.Model:
    """Return a model in which variables are observed, as ``pm.observe`` does, but by name.

    Parameters
    ----------
    model : pymc.Model
        It is left as it is.
    observations : mapping
        Data, by the variables or their names. A table's columns are put in the variable's order.

    Returns
    -------
    pymc.Model

    Examples
    --------
    >>> import pandas as pd
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> marginals = {"wind": pm.Weibull.dist(2, 10), "rain": pm.Exponential.dist(0.2)}
    >>> with pm.Model() as model:
    ...     y = pmc.GumbelCopula("y", marginals, tau=pm.Beta("tau", 2, 2), size=2)
    >>> pmc.observe(model, {"y": pd.DataFrame({"rain": [1, 4], "wind": [8, 20]})}).observed_RVs
    [y]
    """
    cells = {}
    with model:
        for key, values in observations.items():
            y = model[key] if isinstance(key, str) else key
            # The rows that a fitted model observes are read as it reads any table.
            encode = getattr(y.tag, "encode", None)
            cells[y] = as_cells(encode(values)) if encode else _arranged(model, y, values)
    return pm.observe(model, cells)


def _columns(model: pm.Model, x: Tensor) -> Labels | None:
    """Return the names of a variable's columns, or of those of the variable that observes it."""
    readers = [y for y in model.observed_RVs if x in ancestors([model.rvs_to_values[y]])]
    for each in (x, *readers):
        dims = model.named_vars_to_dims.get(each.name)
        labels = model.coords.get(dims[-1]) if dims else None
        is_table = x.ndim > 1 or getattr(getattr(each.owner, "op", None), "ndim_supp", 0) > 0
        if labels and is_table and not is_numbered(labels):
            return labels
    return None


def _arranged(model: pm.Model, x: Tensor, values: Any) -> Any:
    names = _columns(model, x)
    if names is None and x.ndim < 2:
        return values
    return in_order(values, model.named_vars_to_dims.get(x.name), names)


def _cells(model: pm.Model, data: Tensor, values: Any) -> np.ndarray:
    cells = as_cells(_arranged(model, data, values)).data
    if not data.dtype.startswith("float") and (cells != np.round(cells)).any():
        raise ValueError(
            f"{data.name!r} holds integers, so takes no gaps or fractions. Create it from floats."
        )
    return np.array(cells, dtype=data.dtype)
