"""The log odds of one label against another, shared among the features.

References
----------
Tijs (1981). Bounds for the core of a game and the τ-value. In Game Theory and Mathematical
Economics.
"""

from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.data.limits import check_count
from pm_copula.models.fit import only
from pm_copula.models.query.base import Query

# Each feature that is left out costs a scoring of the rows. Among more, the others make up for it.
MOST_LEFT_OUT = 100


def explain(query: Query, label: Any, against: Any, prior: Any, top: int | None) -> xr.Dataset:
    """Attribute each row's log odds to its features and the prior."""
    comparison = query.compare(label, against, prior)
    fit, labels = query.fit, (comparison.first, comparison.second)
    first, second = (query.map(lambda rows, _: fit.density.marginals(rows), x) for x in labels)
    alone = fit.power * (first - second)
    present = ~np.isnan(query.rows.features)
    features = np.arange(alone.shape[1])
    last = np.zeros_like(alone)

    def of_some(kept: Array, label: Array) -> Array:
        return query.map(lambda rows, _: fit.log_likelihood(only(rows, kept)), label)

    for j in features if len(features) <= MOST_LEFT_OUT else ():
        without = (of_some(features != j, label) for label in labels)
        last[:, j] = present[:, j] * (comparison.evidence - np.subtract(*without))
    contribution = shares(alone, last, comparison.evidence)
    marginal = first + comparison.log_prior[:, None]
    explanation = xr.Dataset(
        {
            "contribution": query.labelled(contribution, "feature"),
            "dependence": query.labelled(comparison.evidence - contribution.sum(axis=1)),
            "prior": query.labelled(comparison.log_odds - comparison.evidence),
            "log_odds": query.labelled(comparison.log_odds),
            "label": query.decoded(comparison.first),
            "against": query.decoded(comparison.second),
            "alone": query.labelled(alone, "feature"),
            "marginal_log_likelihood": query.labelled(marginal, "feature"),
        }
    )
    if top is not None:
        for name, values in (("top", contribution), ("top_marginal", marginal)):
            order = np.argsort(np.where(present, -values, np.inf), axis=1, kind="stable")
            names = query.coords["feature"][order[:, : check_count(top, "top")]]
            explanation[name] = ("obs", "rank"), names
    return explanation


def shares(alone: Array, last: Array, total: Array) -> Array:
    """Give each feature between what it says ``alone`` and adds ``last``, to sum to a total.

    Where features interact only in pairs, that is halfway, and the Shapley value.
    """
    gap = alone - last
    excess = total - (alone + last).sum(axis=1) / 2
    # What the midpoints miss comes from larger sets, and goes to the features that interact most.
    step = divide(excess, abs(gap).sum(axis=1)).clip(-0.5, 0.5)
    return (alone + last) / 2 + step[:, None] * abs(gap)
