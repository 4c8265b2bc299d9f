"""One class of a fitted model: the density and the draws of its mixture's scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_copula._compat import draw_with_next_rng
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.student import student_log_density
from pm_copula.closed_form.latent.normals import Normals
from pm_copula.closed_form.latent.rectangle import ORDER_DECIMALS
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.distributions.copulas.dependence import Draw
from pm_copula.distributions.copulas.elliptical import GIBBS_SWEEPS
from pm_copula.distributions.copulas.gaussian import GaussianDependence
from pm_copula.distributions.kernels.mixture import mixture_rows, subspace_rows
from pm_copula.distributions.kernels.ops import RowOp, on_rows
from pm_copula.distributions.marginals.columns import Scores, take
from pm_copula.distributions.marginals.log_tails import (
    LOG_2PI,
    Tensor,
    log_sum,
)

MIXTURE_ROWS = RowOp(mixture_rows, __name__)
SUBSPACE_ROWS = RowOp(subspace_rows, __name__)


@dataclass(frozen=True, eq=False)
class ClassComponents:
    """Normal or t ``normals``, whose matrices are scales, perhaps within a ``subspace``.

    Its methods take each row's log weights of the components, and a ``variance`` that multiplies
    their scales.

    Attributes
    ----------
    resolved
        For each score that may be an interval, the share of its variance that its cells usually
        reveal; -1 for the others.
    is_propagated
        Whether there is one component, whose intervals take expectation propagation.
    """

    normals: Normals
    df: float
    resolved: Array
    subspace: Subspace | None = None
    is_propagated: bool = False

    @property
    def count(self) -> int:
        """The number of components."""
        return len(self.normals.mean)

    def log_density(self, scores: Scores, log_weight: Tensor, variance: Tensor) -> Tensor:
        """Return the density of each row's points, times the probability of its intervals."""
        if self.subspace:
            return self._in_subspace(scores, log_weight, variance)
        if self.is_propagated:
            return self._propagated(scores) + log_weight[..., 0]
        if scores.is_complete:
            return self._of_points(scores.lower, log_weight, variance)
        order = self._order
        constants = (
            (self.normals.mean[:, order], 2),
            (self.normals.covariance[:, order[:, None], order], 3),
            (self.resolved[order], 1),
        )
        ends = (take(end, order.tolist()) for end in (scores.lower, scores.upper))
        own = (log_weight, 1), (variance, 0), (np.float64(self.df), 0)
        return on_rows(MIXTURE_ROWS, *ends, *own, *constants)

    @cached_property
    def _order(self) -> Index:
        """The plain scores, and then those that resolve the most."""
        rank = np.where(self.resolved < 0, np.inf, self.resolved.round(ORDER_DECIMALS))
        return np.argsort(-rank, kind="stable")

    def _of_points(self, z: Tensor, log_weight: Tensor, variance: Tensor) -> Tensor:
        """Whiten complete rows for all components by one product, which every backend has."""
        normals, (count, size) = self.normals, self.normals.mean.shape
        whiteners = normals.whitener.transpose(2, 1, 0).reshape(size, -1)
        centres = np.vecdot(normals.whitener, normals.mean[:, None]).T.ravel()
        squares = (pt.tensordot(z, whiteners, 1) - centres) ** 2
        lengths = [z.shape[axis] if n is None else n for axis, n in enumerate(z.type.shape[:-1])]
        squared = squares.reshape((*lengths, size, count)).sum(-2) / variance[..., None]
        if np.isinf(self.df):
            terms = -(size * LOG_2PI + normals.log_det + squared) / 2
        else:
            height = student_log_density(np.zeros(1), self.df, normals.log_det, size, self.df)
            terms = height - (self.df + size) / 2 * pt.log1p(squared / self.df)
        return log_sum(log_weight + terms) - size / 2 * pt.log(variance)

    def _propagated(self, scores: Scores) -> Tensor:
        residuals = moved(scores, self.normals.mean[0])
        copula = GaussianDependence((pt.as_tensor(self.normals.factor[0]),), len(self.resolved))
        return copula.log_joint(residuals) + standard_log_density(residuals)

    def _in_subspace(self, scores: Scores, log_weight: Tensor, variance: Tensor) -> Tensor:
        assert self.subspace is not None
        z = scores.lower - self.subspace.centre
        constants = (
            (self.normals.mean, 2),
            (self.normals.covariance, 3),
            (self.subspace.basis, 2),
            (np.float64(self.subspace.variance), 0),
        )
        own = (log_weight, 1), (variance, 0), (np.float64(self.df), 0)
        return on_rows(SUBSPACE_ROWS, z, z, *own, *constants)

    def draw(self, rng: Any, batch: Sequence[Tensor], k: Tensor, variance: Tensor) -> Draw:
        """Draw scores from each row's component ``k``."""
        size = (*batch, self.normals.mean.shape[1])
        rng, white = draw_with_next_rng(pt.random.normal, size=size, rng=rng, dtype="float64")
        if np.isfinite(self.df):
            rng, gamma = draw_with_next_rng(
                pt.random.gamma,
                np.float64(self.df / 2),
                scale=1.0,
                size=batch,
                rng=rng,
                dtype="float64",
            )
            variance = variance * self.df / (2 * gamma)
        factor = self._chosen(self.normals.factor, k)
        error = white @ factor.T if factor.ndim == 2 else (factor * white[..., None, :]).sum(-1)
        z = self._chosen(self.normals.mean, k) + pt.sqrt(variance)[..., None] * error
        if not self.subspace:
            return rng, z
        basis, size = self.subspace.basis, (*batch, len(self.resolved))
        rng, white = draw_with_next_rng(pt.random.normal, size=size, rng=rng, dtype="float64")
        noise = np.sqrt(self.subspace.variance) * white
        return rng, self.subspace.centre + noise + (z - noise @ basis) @ basis.T

    def draw_given(
        self, rng: Any, batch: Sequence[Tensor], k: Tensor, variance: Tensor, scores: Scores
    ) -> Draw:
        """Draw scores on their points and within their intervals, from each row's component."""
        mean, factor = self._chosen(self.normals.mean, k), self._chosen(self.normals.factor, k)
        if self.subspace:
            basis = self.subspace.basis
            mean = self.subspace.centre + mean @ basis.T
            outside = self.subspace.variance * (1 - 2 / self.df)
            outside = outside * (np.eye(len(basis)) - basis @ basis.T)
            factor = basis @ factor
            factor = pt.linalg.cholesky(factor @ factor.mT + outside)
        sd = pt.sqrt(variance)[..., None]
        lower, upper = ((end - mean) / sd for end in (scores.lower, scores.upper))
        sweeps = GIBBS_SWEEPS if scores.intervals > 1 else 1
        nu = pt.as_tensor(np.float64(self.df))
        component = GaussianDependence((factor,), len(self.resolved))
        rng, error = component.draw_latent(rng, batch, lower, upper, nu, sweeps)
        return rng, mean + sd * error

    def _chosen(self, table: Array, k: Tensor) -> Tensor:
        return pt.as_tensor(table[0]) if self.count == 1 else pt.as_tensor(table)[k]


def moved(scores: Scores, shift: Any) -> Scores:
    """Measure scores from another origin."""
    return replace(scores, lower=scores.lower - shift, upper=scores.upper - shift)


def standard_log_density(scores: Scores) -> Tensor:
    """Return the density that each row's points would have as independent standard normals."""
    if scores.is_complete:
        return -(scores.lower**2 + LOG_2PI).sum(-1) / 2
    is_point = pt.eq(scores.lower, scores.upper)
    return -(pt.switch(is_point, scores.lower, 0.0) ** 2 + is_point * LOG_2PI).sum(-1) / 2
