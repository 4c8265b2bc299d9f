"""Draws of a linear model's coefficients and covariance, and of rows under each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.gaussian import Gaussian, gap_batches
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

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at its own label."""
        return _CodedRows(self.fitted, rows).log_density(self.B, self.noise)

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features at each row's label, given its known ones."""
        mean, df = _centred_design(self.fitted, rows) @ self.B, self.fitted.df
        scale = rows.covariance.variances * (df - 2 if df else 1)
        residual = self.fitted.values(rows) - mean
        drawn = student_draw(rng, self.noise, residual, scale, df or np.inf, mass)
        return self.fitted.table_like(self.fitted.as_coded(mean + drawn))


def _centred_design(fitted: Any, rows: Rows) -> Array:
    return fitted.estimate.posterior.centred(fitted.design.regressors(rows))


class _CodedRows:
    """Rows with all that no parameter changes, such as their patterns of gaps, worked out once."""

    def __init__(self, fitted: Any, rows: Rows) -> None:
        self.fitted = fitted
        self.covariance = rows.covariance
        self.variances = rows.covariance.variances
        self.design = _centred_design(fitted, rows)
        values = fitted.values(rows)
        self.kept = Gaussian.worth_keeping(np.isnan(values))
        values = np.ascontiguousarray(values if self.kept is None else values[:, self.kept])
        missing = np.isnan(values)
        self.values = values
        self.missing_cells = np.flatnonzero(missing)
        self.gaps = list(gap_batches(missing))
        self.size = (~missing).sum(axis=1)
        self.constant = fitted.log_slopes(rows).sum(axis=1) - self.size * np.log(self.variances) / 2

    def log_density(self, B: Array, noise: Gaussian) -> Array:
        """Return each row's log density at its own label."""
        if self.kept is not None:
            B, noise = B[:, self.kept], noise.marginal(self.kept)
        residual = self.values - self.design @ B
        residual.put(self.missing_cells, 0)
        pull = noise.solve(residual)
        log_det = np.full(len(residual), noise.log_det)
        # At their conditional means, the missing cells add nothing to a row's distance.
        for rows, columns, first, same in self.gaps:
            cells = rows[:, None] * residual.shape[1] + columns
            precision = noise.precision_among(columns[first])
            covariance = np.linalg.inv(precision).take(same, axis=0)
            residual.put(cells, -np.einsum("rij,rj->ri", covariance, pull.take(cells)))
            log_det[rows] += np.linalg.slogdet(precision).logabsdet[same]
        log_det[self.size == 0] = 0
        white = noise.whiten(residual)
        squared = np.einsum("ij,ij->i", white, white) / self.variances
        of_scores = log_density_of_scores(squared, self.size, self.fitted.df or np.inf)
        return self.constant - log_det / 2 + of_scores

    def replicate(self, rng: np.random.Generator, B: Array, noise: Gaussian) -> Array:
        """Draw whole rows from the very density, as correlated as ``obs_cov`` says."""
        white = rng.standard_normal((len(self.design), B.shape[1]))
        drawn = noise.colour(self.covariance.colour(white))
        if df := self.fitted.df:
            drawn *= np.sqrt((df - 2) / rng.chisquare(df, (len(drawn), 1)))
        drawn += self.design @ B
        return self.fitted.design.feature_coding.collapse(self.fitted.as_coded(drawn))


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
        coded = _CodedRows(self.fitted, rows)
        for B, noise in self._drawn():
            yield coded.log_density(B, noise), coded.replicate(rng, B, noise)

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
