"""From a table to a vine's pairs with priors. pyvinecopulib chooses structure and families."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.copulas.base import Marginals
from pm_copula.distributions.copulas.clayton import ClaytonCopula
from pm_copula.distributions.copulas.frank import FrankCopula
from pm_copula.distributions.copulas.gaussian import GaussianCopula
from pm_copula.distributions.copulas.gumbel import GumbelCopula
from pm_copula.distributions.copulas.joe import JoeCopula
from pm_copula.distributions.copulas.pairs import Pair
from pm_copula.distributions.copulas.student_t import StudentTCopula
from pm_copula.distributions.graphs import current_value
from pm_copula.distributions.marginals.columns import lay_out
from pm_copula.distributions.marginals.data_driven import Empirical
from pm_copula.distributions.observed import as_cells, columns_of, in_order

# By pyvinecopulib's names.
FAMILIES: dict[str, Any] = {
    "gaussian": GaussianCopula,
    "student": StudentTCopula,
    "clayton": ClaytonCopula,
    "gumbel": GumbelCopula,
    "frank": FrankCopula,
    "joe": JoeCopula,
}
ONE_SIDED = ("clayton", "gumbel", "joe")


def read_table(data: Any, marginals: Marginals | None) -> dict[Hashable, Array]:
    """Return the columns that the marginals name, or else all, in the table's own order."""
    labels = list(columns_of(data) or ())
    if isinstance(marginals, Mapping):
        is_named = set(marginals) <= set(labels)
        labels = [label for label in labels if label in marginals] if is_named else list(marginals)
    rows = current_value(as_cells(in_order(data, names=labels or None)))
    if rows is None or rows.ndim != 2 or min(rows.shape) < 2:
        raise ValueError("`data` must be a table with at least two rows and two columns.")
    if labels and len(labels) != rows.shape[1]:
        raise ValueError(f"`data` has {rows.shape[1]} columns, but {len(labels)} marginals.")
    return dict(zip(labels or range(rows.shape[1]), rows.T, strict=True))


def default_marginals(columns: dict[Hashable, Array]) -> Marginals:
    """Return each column's own distribution."""
    return {label: Empirical.dist(values) for label, values in columns.items()}


def add_pairs(
    name: str,
    columns: dict[Hashable, Array],
    marginals: Marginals,
    vinecop: Any,
    controls: dict[str, Any],
) -> dict[tuple, Pair]:
    """Add the priors of a vine's pairs to the current model, and return the pairs."""
    if vinecop is None:
        vinecop = _select(columns, marginals, controls)
    elif controls:
        raise ValueError(f"`vinecop` is selected already, so {list(controls)} would be ignored.")
    elif not hasattr(vinecop, "pair_copulas"):
        raise TypeError(f"`vinecop` must be a pyvinecopulib.Vinecop, but got {vinecop!r}.")
    elif vinecop.dim != len(columns):
        raise ValueError(f"`vinecop` has {vinecop.dim} columns, but `data` has {len(columns)}.")
    labels = list(columns)
    chosen = {
        tuple(j - 1 for j in (*edge["conditioned"], *edge["conditioning"])): edge["pair_copula"]
        for tree in vinecop.get_trees()
        for edge in tree
        if edge["pair_copula"].family.name != "indep"
    }
    titles = {key: _title([labels[j] for j in key], copula) for key, copula in chosen.items()}
    is_t = [key for key, copula in chosen.items() if copula.family.name == "student"]

    model = pm.modelcontext(None)
    if chosen:
        model.add_coord(f"{name}_pair", list(titles.values()))
        lower, upper = np.array([_range(copula) for copula in chosen.values()]).T
        tau = pm.Uniform(f"{name}_tau", lower, upper, dims=f"{name}_pair")
    if is_t:
        model.add_coord(f"{name}_t_pair", [titles[key] for key in is_t])
        nu = pm.Gamma(f"{name}_nu", 2, 0.1, dims=f"{name}_t_pair")

    pairs, keys = {}, labels if isinstance(marginals, Mapping) else range(len(labels))
    for i, (key, copula) in enumerate(chosen.items()):
        options = {"rotation": copula.rotation} if copula.rotation else {}
        options |= {"nu": nu[is_t.index(key)]} if key in is_t else {}
        pairs[tuple(keys[j] for j in key)] = FAMILIES[copula.family.name].pair(
            tau=tau[i], **options
        )
    return pairs


def _title(labels: list, copula: Any) -> str:
    """Name a pair and its family, as in "a, b | c (Gumbel 180)"."""
    a, b, *given = map(str, labels)
    title = f"{a}, {b} | {', '.join(given)}" if given else f"{a}, {b}"
    if copula.family.name not in FAMILIES:
        raise ValueError(
            f"The pair {title} has the family {copula.family.name}, which VineCopula lacks. Select "
            f"the vine with a `family_set` of indep, {', '.join(FAMILIES)}."
        )
    family = FAMILIES[copula.family.name].__name__.removesuffix("Copula")
    return f"{title} ({family} {copula.rotation})" if copula.rotation else f"{title} ({family})"


def _range(copula: Any) -> tuple[float, float]:
    """Return the ends of the Kendall's τ that a family can have under its rotation."""
    if copula.family.name not in ONE_SIDED:
        return -1.0, 1.0
    return (-1.0, 0.0) if copula.rotation in (90, 270) else (0.0, 1.0)


def _select(columns: dict[Hashable, Array], marginals: Marginals, controls: dict[str, Any]) -> Any:
    """Select a vine on the columns' ranks, in which a point mass is an interval."""
    try:
        import pyvinecopulib as pv
    except ImportError as error:
        raise ImportError("Selecting a vine needs `pip install pm-copula[vines]`.") from error

    d, table = len(columns), pd.DataFrame(np.column_stack(list(columns.values())))
    if isinstance(marginals, Mapping):
        marginals = [marginals[label] for label in columns]
    has_atoms = np.isin(np.arange(d), lay_out(marginals, d)[0].with_atoms(range(d)))
    total = table.count() + 1
    below = np.where(has_atoms, table.rank(method="max"), table.rank()) / total.to_numpy()
    before = ((table.rank(method="min") - 1) / total).to_numpy()[:, has_atoms]

    families = [getattr(pv.BicopFamily, family) for family in ("indep", *FAMILIES)]
    defaults: dict[str, Any] = {"family_set": families, "selection_criterion": "bic"}
    settings = pv.FitControlsVinecop(**(defaults | controls))
    # With the complete columns at its core, a vine can lack the others together.
    complete = np.flatnonzero(table.notna().all()) + 1
    if 1 < len(complete) < d:
        settings.conditioning_set = complete.tolist()
    kinds = np.where(has_atoms, "d", "c").tolist()
    return pv.Vinecop.from_data(np.hstack([below, before]), controls=settings, var_types=kinds)
