"""The Gaussian and Student t dependences whose correlation is a structure."""

# The methods are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from pm_copula._compat import draw_with_next_rng
from pm_copula.distributions.copulas.dependence import Dependence, Draw, check_all
from pm_copula.distributions.copulas.elliptical import GIBBS_SWEEPS, Elliptical
from pm_copula.distributions.copulas.t_scale import (
    is_valid_nu,
    log_cosh,
    log_odds,
    safe_nu,
    score_of,
    shrink_for,
    shrunk,
)
from pm_copula.distributions.correlations.grouping import Grouping
from pm_copula.distributions.correlations.process import Process
from pm_copula.distributions.graphs import shape_of
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import TINY, Tensor


@dataclass(frozen=True, eq=False)
class Structured(Dependence):
    """Scores that follow a process, along a table's columns or else down one long column.

    The parameters are the process's, then the family's own, and then the layout's tensors. A long
    column is a table with d = 1, whose rows depend on each other. Its `log_joint` still has a value
    for each row, and a group's term is their sum.
    """

    kind: type[Process]
    dense: type[Elliptical]  # the same family with a whole matrix
    has_groups: bool
    is_long: bool

    @property
    def _cores(self) -> list[int]:
        """The core axes of each parameter, which follow an axis over the rows or columns."""
        return [*self.kind.core_ndims.values(), *self.dense.core_ndims[1:]]

    @cached_property
    def layout(self) -> Grouping:
        """Where the rows or columns lie among the process's cells."""
        return Grouping(*self.params[len(self._cores) :])

    @cached_property
    def _by_cell(self) -> list[Tensor]:
        return [
            self.layout.sort(x, core) for x, core in zip(self.params, self._cores, strict=False)
        ]

    @cached_property
    def process(self) -> Process:
        """The process."""
        return self.kind(tuple(self._by_cell[: len(self.kind.core_ndims)]), self.layout)

    @property
    def is_sequential(self) -> bool:
        """Whether the variable is one series, with a term for each time."""
        return self.is_long and self.kind.is_series and not self.has_groups

    def batch_shapes(self) -> list[tuple]:
        pairs = zip(self.params, self._cores, strict=False)
        return [shape_of(x)[: x.ndim - core - (not self.is_long)] for x, core in pairs]

    def _zeros(self, length: Any) -> Tensor:
        """Return a vector with an entry for each cell."""
        if self.layout.order is not None:
            length = shape_of(self.layout.order)[0]
        return pt.zeros((length,), "float64")

    def requirements(self) -> dict[str, Tensor]:
        return self.requirements_for(self.d)

    def requirements_for(self, length: Any) -> dict[str, Tensor]:
        """Return the conditions, some of which depend on the number of rows or columns."""
        conditions = self.layout.requirements() | self.process.requirements(self._zeros(length))
        varying = [
            self.layout.is_constant(x, core).all()
            for x, core in zip(self._by_cell, self._cores, strict=True)
            if self.is_long and not x.broadcastable[-1 - core]
        ]
        if varying:
            conditions["the copula's parameters are the same within each group"] = pt.all(varying)
        return conditions

    def checked(self, x: Tensor, is_logp: bool = True) -> Tensor:
        if not self.is_long:
            return super().checked(x, is_logp)
        rows = shape_of(x)[-1 if is_logp else -2]
        return check_all(x, self.requirements_for(rows), is_logp)

    def _sorted(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """Return the limits of the cells."""
        lower, upper = (x[..., 0] if self.is_long else x for x in (scores.lower, scores.upper))
        return self.layout.sort(lower, fill=-np.inf), self.layout.sort(upper, fill=np.inf)

    def _unsorted(self, cells: Tensor) -> Tensor:
        """Return cells in the shape of scores."""
        rows = self.layout.unsort(cells)
        return rows[..., None] if self.is_long else rows

    def _nothing(self, batch: Sequence[Tensor]) -> Scores:
        ends = pt.full((*batch, self.d), np.inf, dtype="float64")
        return Scores(-ends, ends, False, intervals=0, bounded_below=0, bounded_above=0)

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        return self.draw_given(rng, batch, self._nothing(batch))

    def _draw_normal(self, rng: Any, lower: Tensor, upper: Tensor, sweeps: int) -> Draw:
        size = (*shape_of(lower), 1 + sweeps)
        rng, uniforms = draw_with_next_rng(pt.random.uniform, size=size, rng=rng, dtype="float64")
        return rng, self.process.apply(self.kind.kernels.draw, lower, upper, (uniforms, 1))

    def _as_points(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> tuple[Any, Scores]:
        """Replace each interval by a draw from within it."""
        if not scores.intervals:
            return rng, scores
        rng, z = self.draw_given(rng, batch, scores)
        is_gap = pt.isinf(scores.lower) & pt.isinf(scores.upper)
        lower, upper = pt.switch(is_gap, -np.inf, z), pt.switch(is_gap, np.inf, z)
        return rng, replace(scores, lower=lower, upper=upper, intervals=0)

    def as_dense(self) -> Elliptical:
        """Return the same dependence of a table's columns, which are one group, with a matrix."""
        layout, zeros = self.layout, self._zeros(self.d)
        corr = self.process.matrix(zeros) + zeros[:, None] + zeros
        corr, eye = layout.unsort(layout.unsort(corr), core=1), np.eye(self.d)
        own = [x[..., 0] for x in self.params[len(self.kind.core_ndims) : len(self._cores)]]
        return self.dense((pt.linalg.cholesky(corr * (1 - eye) + eye), *own), self.d)


class StructuredGaussian(Structured):
    """Scores that are the process itself."""

    name = "Gaussian"

    def log_joint(self, scores: Scores) -> Tensor:
        if scores.intervals > 1 and not self.is_long and self.process.needs_matrix(self.d):
            return self.as_dense().log_joint(scores)
        terms = self.process.apply(self.kind.kernels.log_terms, *self._sorted(scores))
        points = pt.switch(pt.eq(scores.lower, scores.upper), scores.lower, 0.0)
        return (self._unsorted(terms) + points**2 / 2).sum(-1)

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        sweeps = GIBBS_SWEEPS if scores.intervals else 1
        rng, z = self._draw_normal(rng, *self._sorted(scores), sweeps)
        return rng, self._unsorted(z)

    def residuals(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        rng, points = self._as_points(rng, batch, scores)
        white = self.process.apply(self.kind.kernels.whiten, *self._sorted(points))
        return rng, self._unsorted(white)


class StructuredT(Structured):
    """Scores of the process over the root of a gamma precision, which each group shares."""

    name = "StudentT"

    @property
    def nu(self) -> Tensor:
        """The degrees of freedom of each cell."""
        return safe_nu(self._by_cell[-1])

    def requirements_for(self, length: Any) -> dict[str, Tensor]:
        return super().requirements_for(length) | {"0 < nu < inf": is_valid_nu(self._by_cell[-1])}

    def check_intervals(self, count: int) -> None:
        if count and (self.is_long or self.has_groups):
            raise ValueError(
                "With groups, or in one long column, a StudentTCopula takes no point masses or "
                "limits. GaussianCopula does, and so does a table with a row for each group."
            )

    def _terms(self, x: Tensor, is_point: Tensor) -> Tensor:
        limits = pt.switch(is_point, x, -np.inf), pt.switch(is_point, x, np.inf)
        return self.process.apply(self.kind.kernels.log_terms, *limits)

    def _points(self, scores: Scores) -> "_Points":
        lower, upper = self._sorted(scores)
        is_point = pt.eq(lower, upper)
        s = log_odds(pt.switch(is_point, lower, 0.0), self.nu)
        shrink = shrink_for(self.layout.group_max(pt.abs(s)))
        t = pt.sqrt(self.nu) * shrunk(s, shrink)
        # The normal's log density falls from its peak by half the squared distance.
        log_peak = self._terms(pt.zeros_like(t), is_point)
        return _Points(is_point, s, t, shrink, log_peak, 2 * (log_peak - self._terms(t, is_point)))

    def log_joint(self, scores: Scores) -> Tensor:
        self.check_intervals(scores.intervals)
        if scores.intervals:
            return self.as_dense().log_joint(scores)
        nu, points = self.nu, self._points(scores)
        pool = (lambda x: x.cumsum(-1)) if self.is_sequential else self.layout.group_sum
        count, square = pool(points.is_point.astype("float64")), pool(points.square)
        growth = pt.log(pt.maximum(pt.exp(-2 * points.shrink) + square / nu, TINY))
        pooled = pt.gammaln((nu + count) / 2) - (1 - count) * pt.gammaln(nu / 2)
        pooled -= count * pt.gammaln((nu + 1) / 2) + (nu + count) * (points.shrink + growth / 2)
        pooled = pt.switch(count > 0, pooled, 0.0)
        if self.is_sequential:
            pooled = pooled[..., 1:].inc(-pooled[..., :-1])
        else:
            pooled = pt.switch(self.layout.starts(points.t), pooled, 0.0)
        own = (nu + 1) * log_cosh(points.s / 2)
        return self._unsorted(pooled + points.log_peak + own).sum(-1)

    def _draw_scale(self, rng: Any, count: Tensor, rate: Tensor, like: Tensor) -> Draw:
        """Draw what each group's normals are multiplied by, given so many points."""
        shape, size = (self.nu + count) / 2, shape_of(like)
        rng, gammas = draw_with_next_rng(
            pt.random.gamma, shape, scale=1.0, size=size, rng=rng, dtype="float64"
        )
        gammas = self.layout.group_sum(gammas * self.layout.starts(like))
        return rng, pt.sqrt(rate / pt.maximum(gammas, TINY))

    def _normal_limits(
        self, rng: Any, scores: Scores
    ) -> tuple[Any, Tensor, Tensor, Tensor, Tensor]:
        """Draw the groups' scales; return the points over them, the scales and their shrinking."""
        points, total = self._points(scores), self.layout.group_sum
        rate = (self.nu * pt.exp(-2 * points.shrink) + total(points.square)) / 2
        rng, scale = self._draw_scale(rng, total(points.is_point.astype("float64")), rate, points.t)
        lower, upper = (pt.switch(points.is_point, points.t / scale, x) for x in (-np.inf, np.inf))
        return rng, lower, upper, scale, points.shrink

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        rng, z = self._draw_normal(rng, *self._sorted(self._nothing(batch)), sweeps=1)
        rng, scale = self._draw_scale(rng, 0.0, self.nu / 2, z)
        return rng, self._unsorted(score_of(scale * z, self.nu))

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        self.check_intervals(scores.intervals)
        if scores.intervals:
            return self.as_dense().draw_given(rng, batch, scores)
        rng, lower, upper, scale, shrink = self._normal_limits(rng, scores)
        rng, z = self._draw_normal(rng, lower, upper, sweeps=1)
        z = self._unsorted(score_of(scale * z, self.nu, shrink))
        return rng, pt.clip(z, scores.lower, scores.upper)

    def residuals(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        rng, lower, upper, *_ = self._normal_limits(*self._as_points(rng, batch, scores))
        return rng, self._unsorted(self.process.apply(self.kind.kernels.whiten, lower, upper))


class _Points(NamedTuple):
    """Cells on the scale of t. A gap has zeros."""

    is_point: Tensor
    s: Tensor
    t: Tensor  # over exp(shrink)
    shrink: Tensor
    log_peak: Tensor  # the cells' terms of the normal's log density at zero
    square: Tensor  # and of the squared distance of t
