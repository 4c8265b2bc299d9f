"""The M step: sums over each component's rows, which any prior turns into its parameters.

References
----------
Fraley and Raftery (2007). Bayesian regularization for normal mixture estimation and model-based
clustering. Journal of Classification 24, 155-181.
Friedman (1989). Regularized discriminant analysis. JASA 84, 165-175.
Good (1953). The population frequencies of species. Biometrika 40, 237-264.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.latent.mixture import column_totals

# A component of fewer people than this would describe them, and is dropped.
LEAST_PEOPLE = 6
# Where a component holds only one value of a column, nothing else holds its mean: a normal prior
# with a deviation of 2.
MEAN_PRIOR_ROWS = 0.25
# Keeps a column that the components determine from a variance of zero.
LEAST_VARIANCE = 1e-6
# The log weight of a dropped component: finite, so that it passes through matrix products.
DROPPED = -1e4


class Prior(NamedTuple):
    """Shrinks each covariance to the pooled one by ``borrowing`` people a column.

    The ``ridge`` is the weight that the pooled variances alone then get.
    """

    borrowing: float
    ridge: float


class Components(NamedTuple):
    """The fields of ``Mixture``, with the leading axes ``(runs, components)``."""

    log_weight: Array
    mean: Array
    covariance: Array
    log_share: Array
    rows: Array
    covariance_rows: Array


@dataclass(frozen=True)
class ComponentSums:
    """Sums over the rows of each of ``(runs, components)``, where ``owner`` is a component's class.

    ``blur`` is added to every variance, and ``anchored`` marks the means that have a prior. The
    ``averaged`` columns hold mean scores, which lack part of their unit variance.
    """

    owner: Index
    count: Array
    people: Array
    mean: Array
    scatter: Array
    hits: Array
    column: Index
    blur: Array
    anchored: Array
    averaged: Mask

    def joined(self) -> "ComponentSums":
        """Join the runs of one component a class into their mean."""
        names = "count", "people", "mean", "scatter", "hits"
        return replace(self, **{name: getattr(self, name).mean(axis=0)[None] for name in names})

    def estimate(self, prior: Prior) -> Components:
        """Take the M step."""
        rank = self.mean.shape[-1]
        count = self.count + 1e-9
        df = (count - 1).clip(min=0)[..., None, None]
        total = df.sum(axis=1, keepdims=True)
        scatter = self._standardised(df) if self.averaged.any() else self.scatter
        # A trace of standard scores fades as the rows grow, and carries the tiniest tables.
        trace = 1 / (1 + total) ** 2
        pooled = (scatter.sum(axis=1, keepdims=True) + trace * np.eye(rank)) / (total + trace)
        borrowed = prior.borrowing * (rank + 2)
        # A component of hardly any rows has no spread of its own to go by.
        borrowed = np.maximum(borrowed, LEAST_PEOPLE - self.people[..., None, None])
        rows_each = max(1.0, self.count.sum() / self.people.sum())
        borrowed = borrowed * rows_each
        covariance = scatter + borrowed * pooled
        covariance *= (1 - prior.ridge) / (df + borrowed)
        variances = np.einsum("...ii->...i", covariance)
        variances += prior.ridge * np.einsum("...ii->...i", pooled) + self.blur + LEAST_VARIANCE
        # The predictive is wider than the estimate, since the mean is uncertain too.
        covariance *= 1 + 1 / (count / rows_each).clip(min=1)[..., None, None]
        mean = self.mean * (count[..., None] / (count[..., None] + MEAN_PRIOR_ROWS * self.anchored))

        starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        largest = np.maximum.reduceat(self.people, starts, axis=1)[:, self.owner]
        weight = count * (self.people >= np.minimum(LEAST_PEOPLE, largest))
        weight /= np.add.reduceat(weight, starts, axis=1)[:, self.owner]
        log_weight = np.where(weight > 0, np.log(weight.clip(min=1e-300)), DROPPED)
        behind = np.minimum(df + borrowed, total + 1)[..., 0, 0] / (1 - prior.ridge)
        return Components(log_weight, mean, covariance, self._log_shares(), count, behind)

    def _standardised(self, df: Array) -> Array:
        """Return the scatter with the correlations of mean scores in place of their covariances.

        One row of independent scores carries a column that hardly varies.
        """
        scatter = self.scatter + np.diag(self.averaged)
        variances = np.einsum("...ii->...i", scatter)
        scale = np.sqrt(np.where(self.averaged, df[..., 0] / variances.clip(min=1), 1))
        return scatter * scale[..., None] * scale[..., None, :]

    def _log_shares(self) -> Array:
        """Smooth the shares of levels by half a row a level among all components, or by more.

        That is up to one row, as far as components have levels seen once (Good, 1953).
        """
        if len(self.column) == 0:
            return self.hits
        overall = self.hits.sum(axis=1, keepdims=True) + 0.5
        overall /= column_totals(overall, self.column)
        levels = np.bincount(self.column)[self.column]
        once = (self.hits * np.exp(1 - self.hits)).mean(axis=1, keepdims=True)
        unseen = column_totals(once, self.column).clip(max=1)
        counts = self.hits + np.maximum(unseen, levels / (2 * len(self.owner))) * overall
        return np.log(counts / column_totals(counts, self.column))
