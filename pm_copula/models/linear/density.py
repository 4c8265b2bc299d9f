"""The density of a fitted multivariate linear model, on the features or on their normal scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, log_sum
from pm_copula.closed_form.core.student import student_draw, student_log_density
from pm_copula.closed_form.linear.conjugate import Posterior
from pm_copula.closed_form.linear.predictive import (
    AtClasses,
    AtTargets,
    ClassMeans,
    Unlabelled,
    f_tail,
)
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.density import Typicality
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import Estimate
from pm_copula.models.linear.posterior import LinearDraws
from pm_copula.models.table_like import TableLike

# Scoring a row makes about this many temporary copies of its features and candidates.
TEMPORARIES = 4


@dataclass(frozen=True)
class LinearDensity:
    """The predictive of a row is a multivariate t; ``df`` gives it other tails than its own.

    Parameters are drawn as if from ``design_effect`` times fewer rows.
    """

    design: Design
    estimate: Estimate
    df: float | None = None
    design_effect: float = 1.0
    method = "exact"

    @property
    def schema(self) -> Schema:
        """The columns."""
        return self.design.schema

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row."""
        size = self.design.label_size
        candidates = size**2 if self.design.basis else 2 * size
        return TEMPORARIES * (len(self.design.feature_coding.source) + candidates)

    @cached_property
    def predictive(self) -> Posterior:
        """The posterior whose predictive this is."""
        own = self.estimate.posterior
        if self.df is None:
            return own
        Omega = own.Omega * ((self.df - 2) / (own.df - 2))
        return replace(own, Omega=Omega, nu=self.df + len(Omega) - 1)

    def values(self, rows: Rows) -> Array:
        """Return the features that the posterior describes."""
        return self._kept(self.design.features(rows))

    def _kept(self, values: Array) -> Array:
        kept = self.estimate.kept
        return values if len(kept) == values.shape[1] else values[:, kept]

    def log_slopes(self, rows: Rows) -> Array:
        """Return each cell's log Jacobian, which all labels share."""
        warp = self.design.warp
        if warp is None:
            return np.zeros((len(rows), 1))
        return self._kept(warp.log_slope(self.design.feature_coding.expand(rows.features)))

    def unlabelled(self, rows: Rows, values: Array) -> Unlabelled:
        """Pair the ``values`` of rows with their centred covariates."""
        centre = self.predictive.centre[self.design.label_size :]
        covariates = self.design.covariate_coding.expand(rows.covariates) - centre
        return Unlabelled(values, covariates, rows.covariance.variances)

    def _averaged(self, rows: Rows, function: Callable[[Rows], Array]) -> Array:
        """Average a log density over the missing covariates."""
        each = [share + function(part) for share, part in self.design.completions(rows)]
        return log_sum(np.array(each), axis=0)

    def at_classes(self, rows: Rows, values: Array) -> AtClasses:
        """Measure the ``values`` of rows from each class."""
        return AtClasses.of(self.predictive, self.class_means, self.unlabelled(rows, values))

    @cached_property
    def class_means(self) -> ClassMeans:
        """The classes' effects."""
        return ClassMeans.of(self.predictive, self.design.label_size)

    def at_targets(self, rows: Rows, values: Array) -> AtTargets:
        """Prepare the ``values`` of rows for any target."""
        return AtTargets.of(self.predictive, self.design.label_size, self.unlabelled(rows, values))

    @property
    def basis_centre(self) -> Array:
        """What is taken off the target's regressors; the constant stays 1."""
        return np.append(self.predictive.centre[: self.design.label_size - 1], 0)

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the ``(rows, classes)`` log densities, or a function of the target."""
        values = self.values(rows)
        jacobian = self.log_slopes(rows).sum(axis=1, keepdims=True)
        if self.design.basis:
            return self._of_targets(rows, values, jacobian)
        return jacobian + self._averaged(rows, lambda x: self.at_classes(x, values).log_density())

    def _of_targets(self, rows: Rows, values: Array, jacobian: Array) -> LogDensity:
        parts = [(share, self.at_targets(x, values)) for share, x in self.design.completions(rows)]
        # The function outlives this fit in cross-validation, so it must not refer to it.
        basis, centre = self.design.basis, self.basis_centre
        assert basis is not None

        def log_density(target: Array, chosen: Index) -> Array:
            regressors = basis(target) - centre
            each = [share + part.take(chosen).log_density(regressors) for share, part in parts]
            return (each[0] if len(each) == 1 else log_sum(np.array(each), 0)) + jacobian[chosen]

        return log_density

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at its own label."""
        found, every = self.at_labels(rows), np.arange(len(rows))
        return (
            found(rows.label[:, None], every)[:, 0]
            if self.design.basis
            else found[every, rows.classes]
        )

    def predicted(self, rows: Rows) -> tuple[Array, Array]:
        """Return the means at the rows' labels, and the factor ``c`` of their scale."""
        return self.predictive.predict(self.design.regressors(rows), rows.covariance.variances)

    def marginals(self, rows: Rows) -> Array:
        """Return each feature's own log density at the row's label."""
        coding, scale = self.design.feature_coding, self.predictive.Omega.diagonal()

        def each_feature(part: Rows) -> Array:
            mean, c = self.predicted(part)
            q = (self.values(part) - mean) ** 2 / scale
            cells = student_log_density(q, c[:, None], np.log(scale), 1, self.predictive.df)
            coded = np.zeros((len(part), len(coding.source)))
            coded[:, self.estimate.kept] = np.nan_to_num(cells) + self.log_slopes(part)
            return coding.total(coded)

        return self._averaged(rows, each_feature)

    def typicality(self, rows: Rows) -> Typicality:
        """Measure rows from their labels' means, in the nearest level of a missing covariate."""
        values, df = self.values(rows), self.predictive.df
        missing = np.isnan(values)
        size = (~missing).sum(axis=1)
        each = []
        for _, part in self.design.completions(rows):
            mean, c = self.predicted(part)
            q, log_det = self.predictive.noise.distance(values - mean, missing)
            each.append([q / c, -student_log_density(q, c, log_det, size, df)])
        squared, surprise = np.min(each, axis=0)
        scale = self.predictive.Omega.diagonal()
        log_unit = np.log(scale / df * 2 * np.pi * np.e) / 2
        # What the correlations add to every row moves with the prior, and would spoil merged ranks.
        log_unit += (self.predictive.noise.log_det - np.log(scale).sum()) / (2 * len(scale))
        surprise -= ~missing @ log_unit + size * np.log(rows.covariance.variances) / 2
        if warp := self.design.warp:
            surprise -= (
                self.log_slopes(rows).sum(axis=1) + ~missing @ self._kept(warp.log_unit[None])[0]
            )
        measures = {"mahalanobis": np.sqrt(df * squared), "f_tail": f_tail(df * squared, size, df)}
        return Typicality(np.where(self._is_novel(rows), np.inf, surprise), measures)

    def _is_novel(self, rows: Rows) -> Array:
        """Mark the rows with a new level or a changed constant, which the density cannot weigh."""
        new_level = self.design.feature_coding.unseen(rows.features) > 0
        if len(self.estimate.kept) == len(self.design.feature_coding.source):
            return new_level
        change = self.design.features(rows) - self.estimate.moments.mean[self.design.size :]
        return new_level | (abs(np.delete(change, self.estimate.kept, axis=1)) > 0).any(axis=1)

    def as_coded(self, values: Array) -> Array:
        """Put the constant features back, and undo the warp."""
        coded, mean = values, self.estimate.moments.mean[self.design.size :]
        if len(self.estimate.kept) < len(mean):
            coded = np.tile(mean, (len(values), 1))
            coded[:, self.estimate.kept] = values
        return self.design.warp.backward(coded) if self.design.warp else coded

    def _draw_coded(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        mean, c = self.predicted(rows)
        noise, df = self.predictive.noise, self.predictive.df
        return self.as_coded(mean + student_draw(rng, noise, self.values(rows) - mean, c, df, mass))

    @cached_property
    def table_like(self) -> TableLike:
        """What gives draws the table's levels, point masses and signs."""
        return TableLike.of(self.design.feature_coding, self.schema, self._draw_coded)

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features at each row's label, given its known ones."""
        return self.table_like(self._draw_coded(rng, rows, mass))

    def within(self, low: Array, high: Array) -> "LinearDensity":
        """Return the density itself: its draws reach a range only by being drawn again."""
        return self

    def posterior(self, rng: np.random.Generator, draws: int) -> LinearDraws:
        """Draw the coefficients and the covariance."""
        return LinearDraws(self, draws, int(rng.integers(2**63)))

    @property
    def names(self) -> list:
        """The names of the features that the posterior describes."""
        return [self.design.feature_coding.names[j] for j in self.estimate.kept]

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the features as ``dist`` takes them, without the constant ones."""
        return self._kept(self.design.feature_coding.expand(rows.features)), self.names
