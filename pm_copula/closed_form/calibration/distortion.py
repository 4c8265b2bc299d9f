"""The error that a regressor makes alike in all rows, and how well held-out rows know it.

One row's own noise hides such an error. The mean of many rows does not.

References
----------
MacKinnon and White (1985). Some heteroskedasticity-consistent covariance matrix estimators with
improved finite sample properties. Journal of Econometrics 29, 305-325.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.targets.quadrature import LogDensity, adapt

# In standard deviations of the targets: coarse nodes that cover the normal prior.
COARSE = np.linspace(-6, 6, 49)
# Features that explain less of the targets' variance than this are as good as none.
LEAST_EXPLAINED = 1e-3


@dataclass(frozen=True)
class Distortion:
    """A row whose target is ``t`` looks like one of ``t + shift + stretch * (t - centre)``.

    ``mean``, ``(2,)``, and ``covariance``, ``(2, 2)``, are those of the shift and the stretch.
    """

    centre: float
    mean: Array
    covariance: Array

    @classmethod
    def of(
        cls,
        log_likelihood: Sequence[LogDensity],
        targets: Sequence[Array],
        weight: Array,
        design_effect: float,
    ) -> "Distortion":
        """Regress the posterior means of held-out rows, fold by fold, on their true ``targets``.

        Under a normal prior, the slope should be the share of the variance that the rows explain.
        """
        truth = np.concatenate(targets)
        share = weight / weight.sum()
        centre = share @ truth
        scale = np.sqrt(share @ (truth - centre) ** 2)
        each = [
            _posterior_moments(of_fold, len(true), centre, scale)
            for of_fold, true in zip(log_likelihood, targets, strict=True)
        ]
        estimate, sd = np.concatenate(each, axis=1)
        explained = max(1 - share @ sd**2, LEAST_EXPLAINED)

        z = (truth - centre) / scale
        error = estimate / explained - z
        # The columns are orthogonal and of unit variance, so least squares is a mean.
        design = np.column_stack([np.ones(len(z)), z])
        mean = design.T @ (share * error)
        leverage = (1 + z**2) * share
        residual = (error - design @ mean) / (1 - leverage).clip(min=1 / len(z))
        influence = design * (share * residual)[:, None] * np.sqrt(design_effect)
        units = np.array([scale, 1])
        return cls(float(centre), units * mean, np.outer(units, units) * (influence.T @ influence))

    def about(self, centre: float) -> "Distortion":
        """Write the same distortion about another centre."""
        move = np.array([[1, centre - self.centre], [0, 1]])
        return Distortion(centre, move @ self.mean, move @ self.covariance @ move.T)

    def pooled(self, other: "Distortion", share: float) -> "Distortion":
        """Average with the distortion of other rows, which are this ``share`` of all."""
        centre = self.centre + share * (other.centre - self.centre)
        ours = self.about(centre)
        theirs = other.about(centre)
        mean = (1 - share) * ours.mean + share * theirs.mean
        covariance = (1 - share) ** 2 * ours.covariance + share**2 * theirs.covariance
        return Distortion(centre, mean, covariance)


def _posterior_moments(
    log_likelihood: LogDensity, rows: int, centre: float, scale: float
) -> tuple[Array, Array]:
    """Return the mean and sd of each standardised target, under a standard normal prior."""

    def log_joint(z: Array, chosen: Array) -> Array:
        return log_likelihood(centre + scale * z, chosen) - z**2 / 2

    return adapt(log_joint, COARSE[None], rows)[0].mean_and_sd()
