"""The M step: sums over each component's rows, which any prior turns into its parameters.

References
----------
Fraley and Raftery (2007). Bayesian regularization for normal mixture estimation and model-based
clustering. Journal of Classification 24, 155-181.
Friedman (1989). Regularized discriminant analysis. JASA 84, 165-175.
Good (1953). The population frequencies of species. Biometrika 40, 237-264.
"""

from dataclasses import dataclass, replace
from functools import cached_property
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

    The ``ridge`` is the weight that the pooled variances then get: alone, or with the correlations
    of their clear factors.
    """

    borrowing: float
    ridge: float
    keeps_factors: bool = True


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

    @cached_property
    def _df(self) -> Array:
        return np.maximum(self.count + 1e-9 - 1, 0)[..., None, None]

    @cached_property
    def _scatter(self) -> Array:
        """The scatter, with the correlations of mean scores in place of their covariances."""
        if not self.averaged.any():
            return self.scatter
        # One row of independent scores carries a column that hardly varies.
        scatter = self.scatter + np.diag(self.averaged)
        variances = np.einsum("...ii->...i", scatter)
        scale = np.sqrt(np.where(self.averaged, self._df[..., 0] / variances.clip(min=1), 1))
        return scatter * scale[..., None] * scale[..., None, :]

    @cached_property
    def _pooled(self) -> Array:
        total = self._df.sum(axis=1, keepdims=True)
        # A trace of standard scores fades as the rows grow, and carries the tiniest tables.
        trace = 1 / (1 + total) ** 2
        scatter = self._scatter.sum(axis=1, keepdims=True) + trace * np.eye(self.mean.shape[-1])
        return scatter / (total + trace)

    @cached_property
    def _factors(self) -> Array:
        """The part of the pooled covariance whose eigenvalues pass the Marchenko-Pastur edge."""
        sd = np.sqrt(np.einsum("...ii->...i", self._pooled))[..., None]
        values, vectors = np.linalg.eigh(self._pooled / sd / sd.mT)
        edge = (1 + np.sqrt(sd.shape[-2] / self.people.sum(axis=1)[:, None, None])) ** 2
        loadings = sd * vectors * np.sqrt((values - edge).clip(min=0))[..., None, :]
        return loadings @ loadings.mT

    def estimate(self, prior: Prior) -> Components:
        """Take the M step."""
        rank = self.mean.shape[-1]
        count, df, pooled = self.count + 1e-9, self._df, self._pooled
        rows_each = max(1.0, self.count.sum() / self.people.sum())
        borrowed = prior.borrowing * (rank + 2)
        # A component of hardly any rows has no spread of its own to go by.
        borrowed = rows_each * np.maximum(borrowed, LEAST_PEOPLE - self.people[..., None, None])
        # The predictive is wider than the estimate, since the mean is uncertain too.
        widening = 1 + 1 / np.maximum(count / rows_each, 1)[..., None, None]
        target = prior.ridge * self._factors if prior.keeps_factors else np.zeros(pooled.shape)
        variances = prior.ridge * np.einsum("...ii->...i", pooled) + self.blur + LEAST_VARIANCE
        np.einsum("...ii->...i", target)[:] = variances
        covariance = self._scatter + borrowed * pooled
        covariance *= (1 - prior.ridge) / (df + borrowed)
        covariance += target
        covariance *= widening
        mean = self.mean * (count[..., None] / (count[..., None] + MEAN_PRIOR_ROWS * self.anchored))
        behind = np.minimum(df + borrowed, df.sum(axis=1, keepdims=True) + 1)[..., 0, 0]
        behind /= 1 - prior.ridge
        return Components(self._log_weight, mean, covariance, self._log_shares, count, behind)

    @cached_property
    def _log_weight(self) -> Array:
        """Each component's share of its class. The largest is never dropped."""
        if self.owner[-1] + 1 == len(self.owner):
            return np.zeros(self.count.shape)
        starts = np.searchsorted(self.owner, np.arange(self.owner[-1] + 1))
        largest = np.maximum.reduceat(self.people, starts, axis=1)[:, self.owner]
        weight = (self.count + 1e-9) * (self.people >= np.minimum(LEAST_PEOPLE, largest))
        weight /= np.add.reduceat(weight, starts, axis=1)[:, self.owner]
        return np.log(weight, out=np.full(weight.shape, DROPPED), where=weight > 0)

    @cached_property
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
