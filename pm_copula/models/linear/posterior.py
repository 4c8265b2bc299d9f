"""Draws of a linear model's coefficients and covariance, and of rows under each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.student import log_density_of_scores, student_draw
from pm_copula.data.cells import level_array
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.results import as_draws, per_class
from pm_copula.data.schema import Rows


@dataclass(frozen=True)
class LinearDraw:
    """A ``LinearDensity`` whose centred coefficients ``B`` and ``noise`` are known."""

    fitted: Any
    B: Array
    noise: Gaussian

    def _mean(self, rows: Rows) -> Array:
        return self.fitted.estimate.posterior.centred(self.fitted.design.regressors(rows)) @ self.B

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at its own label."""
        residual = self.fitted.values(rows) - self._mean(rows)
        missing = np.isnan(residual)
        size, variances = (~missing).sum(axis=1), rows.covariance.variances
        squared, log_det = self.noise.distance(residual, missing)
        constant = (
            self.fitted.log_slopes(rows).sum(axis=1) - (log_det + size * np.log(variances)) / 2
        )
        return constant + log_density_of_scores(squared / variances, size, self.fitted.df or np.inf)

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features at each row's label, given its known ones."""
        mean, df = self._mean(rows), self.fitted.df
        scale = rows.covariance.variances * (df - 2 if df else 1)
        residual = self.fitted.values(rows) - mean
        drawn = student_draw(rng, self.noise, residual, scale, df or np.inf, mass)
        return self.fitted.table_like(self.fitted.as_coded(mean + drawn))

    def replicate(self, rng: np.random.Generator, rows: Rows) -> Array:
        """Draw whole rows from the very density, as correlated as ``obs_cov`` says."""
        mean, df = self._mean(rows), self.fitted.df
        noise = self.noise.colour(rows.covariance.colour(rng.standard_normal(mean.shape)))
        if df:
            noise *= np.sqrt((df - 2) / rng.chisquare(df, (len(rows), 1)))
        return self.fitted.design.feature_coding.collapse(self.fitted.as_coded(mean + noise))


@dataclass(frozen=True)
class LinearDraws:
    """So many ``draws`` of a ``LinearDensity``'s parameters, made anew from a ``seed``."""

    fitted: Any
    draws: int
    seed: int

    def _drawn(self) -> Iterator[tuple[Array, Any]]:
        fitted = self.fitted
        seen = fitted.estimate.statistics.seen(fitted.design)[fitted.estimate.kept]
        rng = np.random.default_rng(self.seed)
        return fitted.estimate.posterior.draws(rng, self.draws, seen, fitted.design_effect)

    def __iter__(self) -> Iterator[Any]:
        """Go through the densities that the draws make."""
        return (LinearDraw(self.fitted, B, noise) for B, noise in self._drawn())

    def replicated(self, rng: np.random.Generator, rows: Rows) -> Iterator[tuple[Array, Array]]:
        """Go through the draws, with the rows' log likelihood and their replicates."""
        return ((one.log_density(rows), one.replicate(rng, rows)) for one in self)

    def variables(self) -> xr.Dataset:
        """Return the coefficients of the plain design, and the covariance."""
        design, names = self.fitted.design, self.fitted.names
        size = self.draws * len(names) * (len(names) + design.size)
        check_size(
            size, MAX_CELLS, "drawn parameters", "Ask for fewer draws, or fit fewer features."
        )
        coefficients = np.empty((self.draws, design.size, len(names)))
        covariance = np.empty((self.draws, 1, len(names), len(names)))
        uncentring = self.fitted.estimate.posterior.uncentring(design.constant)
        for draw, (B, noise) in enumerate(self._drawn()):
            coefficients[draw], covariance[draw] = uncentring @ B, np.asarray(noise.covariance)
        return linear_variables(coefficients, covariance, design.names, names, ())


def linear_variables(
    coefficients: Array,
    covariance: Array,
    regressors: Sequence,
    features: Sequence,
    classes: Sequence,
) -> xr.Dataset:
    """Name drawn coefficients, and covariances that are ``(draws, classes or 1, d, d)``."""
    names = level_array(features)
    variables = {
        "coefficients": as_draws(coefficients, ("regressor", "feature")),
        "covariance": per_class(
            as_draws(covariance, ("category", "feature", "other_feature")), classes
        ),
    }
    coords = {"regressor": list(map(str, regressors)), "feature": names, "other_feature": names}
    return xr.Dataset(variables, coords)
