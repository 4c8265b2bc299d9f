"""The scores of the two ``Copula`` models: one warp of each column, which all labels share."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.latent.cases import Cases
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.linear.conjugate import Coefficients
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.posterior import linear_variables
from pm_copula.models.mixtures.scores import Reading


@dataclass(frozen=True)
class WarpScores:
    """``coding`` covers the features, and then any columns that the mixture conditions on.

    Attributes
    ----------
    warp
        That of the coded columns that are ``scored``.
    constant
        The value of each coded column that has no score, or NaN where that is a flag.
    effects
        What the covariates, and any class indicators before them, add to the features' scores.
    """

    schema: Schema
    coding: Coding
    warp: Warp
    scored: Mask
    constant: Array
    effects: Coefficients | None = None
    intervals = 0

    @cached_property
    def source(self) -> Index:
        """The column of each score."""
        return self.coding.source[self.scored]

    @cached_property
    def _is_flag(self) -> Mask:
        return ~self.scored & np.isnan(self.constant)

    @cached_property
    def column(self) -> Index:
        """The column of each flag."""
        return self.coding.source[self._is_flag]

    @cached_property
    def _design(self) -> Design:
        return Design(self.schema, None, every_level=True)

    @property
    def feature_coding(self) -> Coding:
        """How the features alone become numbers."""
        return self._design.feature_coding

    @property
    def is_shared(self) -> bool:
        """Whether all classes read a row alike."""
        return not self._has_classes

    @cached_property
    def size(self) -> int:
        """How many scores are of features; they come first."""
        return int((self.source < len(self.schema.features)).sum())

    def of_targets(self, target: Array) -> Array:
        """Return the scores of targets, in any shape."""
        return self.warp.select(np.array([-1])).forward(target.reshape(-1, 1)).reshape(target.shape)

    def completions(self, rows: Rows) -> Iterator[tuple[float, Rows]]:
        """Go through the ways to fill in missing covariates, each with its log share."""
        return self._design.completions(rows) if self.effects else iter([(0.0, rows)])

    def coded(self, rows: Rows) -> Array:
        """Return the columns of ``coding``."""
        values = rows.features
        if (count := len(self.coding.columns) - values.shape[1]) > 0:
            others = self.schema.values(rows)[:, values.shape[1] :]
            values = np.hstack(
                [values, others[:, :count] if self.schema.classes else others[:, -count:]]
            )
        return self.coding.expand(values)

    def read(self, rows: Rows) -> Callable[[int], Reading]:
        """Return the rows as each class reads them."""
        coded = self.coded(rows)
        values = coded if self.scored.all() else coded[:, self.scored]
        scores = self.warp.forward(values)
        flags = np.nan_to_num(coded[:, self._is_flag])
        log_slope = np.zeros(coded.shape)
        log_slope[:, self.scored] = self.warp.log_slope(values)
        log_slope = self.coding.total(log_slope)[:, : len(self.schema.features)]
        known = ~np.isnan(scores[:, : self.size])
        # The density cannot weigh a new level or a change in a constant, so those are infinite.
        changed = abs(coded[:, ~self.scored] - self.constant[~self.scored]) > 0
        is_novel = changed.any(axis=1) | (self._design.feature_coding.unseen(rows.features) > 0)
        log_unit = np.where(is_novel, -np.inf, known @ self.warp.log_unit[: self.size])
        log_unit += known.sum(axis=1) * np.log(rows.covariance.variances) / 2

        @cache
        def of_class(k: int) -> Reading:
            shift, variance = self.shift(rows, k)
            return Reading(Cases(scores - shift, flags, variance), log_slope, log_unit)

        return lambda k: of_class(k if self._has_classes else 0)

    @property
    def _has_classes(self) -> bool:
        covariates = len(self._design.covariate_coding.source)
        return self.effects is not None and len(self.effects.centre) > covariates

    def shift(self, rows: Rows, k: int) -> tuple[Array, Array]:
        """Return what the covariates add to the scores, and each row's relative variance."""
        variance = rows.covariance.variances / self.schema.row_variance
        if self.effects is None:
            return np.zeros(len(self.source)), variance
        design = self._design.covariate_coding.expand(rows.covariates)
        if self._has_classes:
            design = self._design.regressors(replace(rows, label=np.full(len(rows), k)))
        shift, variance = self.effects.predict(design, variance)
        return np.pad(shift, ((0, 0), (0, len(self.source) - self.size))), variance

    def coded_values(self, cases: Cases, rows: Rows, k: int) -> Array:
        """Turn the complete cases of some rows of a class into coded features."""
        coded = np.tile(self.constant, (len(cases), 1))
        coded[:, self.scored] = self.warp.backward(cases.scores + self.shift(rows, k)[0])
        coded[:, self._is_flag] = cases.flags
        return coded[:, : len(self._design.feature_coding.source)]

    def values(self, cases: Cases, rows: Rows, k: int) -> Array:
        """Turn the complete cases of some rows of a class into features."""
        return self._design.feature_coding.collapse(self.coded_values(cases, rows, k))

    def within(self, low: Array, high: Array) -> "WarpScores":
        """Return the same scores: draws reach a range only by being drawn again."""
        return self

    def drawn(self, rng: np.random.Generator, mixtures: tuple[Mixture, ...]) -> "WarpScores":
        """Draw the covariates' effects, given the classes' mean covariance."""
        if self.effects is None:
            return self
        covariance = np.mean([self._moments(mixture)[1] for mixture in mixtures], axis=0)
        return replace(self, effects=self.effects.drawn(rng, np.linalg.cholesky(covariance)))

    def _moments(self, mixture: Mixture) -> tuple[Array, Array]:
        """Regress the features' scores on 1 and any others, for coefficients and the rest."""
        mean, covariance = mixture.moments()
        own, others = slice(self.size), slice(self.size, None)
        slopes = np.linalg.solve(covariance[others, others], covariance[others, own])
        coefficients = np.vstack([slopes, mean[own] - mean[others] @ slopes])
        return coefficients, covariance[own, own] - covariance[own, others] @ slopes

    def variables(
        self, draws: list[tuple[Mixture, ...]], maps: Iterable["WarpScores"]
    ) -> xr.Dataset:
        """Describe each draw by the moments of the features' scores, given the label."""
        classes, label = self.schema.classes, self.schema.columns[-1].name
        names = [self.coding.names[j] for j in np.flatnonzero(self.scored)]
        regressors: list = [f"{label}[{level}]" for level in classes] or [
            *names[self.size :],
            "intercept",
        ]
        regressors += self._design.covariate_coding.names if self.effects else []
        coefficients, covariances = [], []
        for scores, mixtures in zip(maps, draws, strict=True):
            own, covariance = zip(*map(self._moments, mixtures), strict=True)
            matrix = np.array([part[-1] for part in own]) if classes else own[0]
            if effects := scores.effects:
                slopes = effects.M[1:]
                matrix[slice(None) if classes else -1] += effects.M[0] - effects.centre @ slopes
                if self._has_classes:
                    matrix, slopes = matrix + slopes[: len(classes)], slopes[len(classes) :]
                matrix = np.vstack([matrix, slopes])
            coefficients.append(matrix)
            covariances.append(covariance)
        arrays = np.array(coefficients), np.array(covariances)
        return linear_variables(*arrays, regressors, names[: self.size], classes)

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the coded features that are not constant."""
        coding = self._design.feature_coding
        kept = np.flatnonzero((self.scored | self._is_flag)[: len(coding.source)])
        return coding.expand(rows.features)[:, kept], [coding.names[j] for j in kept]
