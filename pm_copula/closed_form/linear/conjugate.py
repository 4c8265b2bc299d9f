"""Normal-Wishart distributions of the multivariate linear model's parameters.

References
----------
Soch and Allefeld. Multivariate Bayesian inversion for classification and regression.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, blocks, divide
from pm_copula.closed_form.core.gaussian import Gaussian, draw_covariances
from pm_copula.closed_form.core.low_rank import LowRank, Symmetric, gaussian

# An eigenvalue of a correlation matrix below this is an exact linear dependence.
COLLINEAR = 1e-10
# Beyond this, the covariance of a wide table takes too long to draw, and stays at its mean.
MOST_DRAWN_FEATURES = 1_000


@dataclass(frozen=True, eq=False)
class ConjugatePrior:
    """A normal-Wishart prior: ``B | T ~ MN(M, inv(Lambda), inv(T))``, ``T ~ W(inv(Omega), nu)``.

    The regressors are the class indicators, or the target's basis and a constant, and then the
    covariates. A categorical covariate has an indicator for each level but its first.

    Parameters
    ----------
    M : array_like of shape (regressors, features)
        The mean of the coefficients.
    Lambda : array_like of shape (regressors, regressors)
        The precision between regressors, positive definite.
    Omega : array_like of shape (features, features)
        The inverse scale of the Wishart distribution, positive definite.
    nu : float
        The degrees of freedom, above ``features - 1``.

    Examples
    --------
    >>> import numpy as np, pm_copula as pmc
    >>> prior = pmc.ConjugatePrior(np.zeros((3, 4)), 0.01 * np.eye(3), np.eye(4), nu=6)
    >>> model = pmc.MBIClassifier(parameter_prior=prior)
    """

    M: Any
    Lambda: Any
    Omega: Any
    nu: float

    def checked(self, regressors: int, features: int) -> "ConjugatePrior":
        """Return the prior as arrays, or say why it does not suit the model."""
        shapes = {
            "M": (regressors, features),
            "Lambda": (regressors,) * 2,
            "Omega": (features,) * 2,
        }
        arrays = {name: np.array(getattr(self, name), dtype=float) for name in shapes}
        for name, array in arrays.items():
            if array.shape != shapes[name] or not np.isfinite(array).all():
                raise ValueError(
                    f"ConjugatePrior's {name} must be finite with shape {shapes[name]}, for "
                    f"{regressors} regressors and {features} features; it has shape {array.shape}."
                )
            if name != "M" and not positive_definite(array):
                raise ValueError(f"ConjugatePrior's {name} must be symmetric positive definite.")
        if not features - 1 < self.nu < np.inf:
            raise ValueError(f"ConjugatePrior's nu must exceed {features - 1}, not be {self.nu}.")
        return ConjugatePrior(**arrays, nu=float(self.nu))


@dataclass(frozen=True)
class Coefficients:
    """A normal distribution of coefficients for the centred design ``[1, x - centre]``.

    ``M`` is ``(1 + regressors, features)``. ``spread`` is the inverse of ``Lambda``; directions
    that collinearity leaves open have none.
    """

    centre: Array
    M: Array
    spread: Array

    def centred(self, design: Array) -> Array:
        """Return ``[1, x - centre]``."""
        return np.hstack([np.ones((len(design), 1)), design - self.centre])

    def predict(self, design: Array, variances: Array) -> tuple[Array, Array]:
        """Return the predictive mean, and the factor ``c`` in its scale ``c Omega / df``."""
        x = self.centred(design)
        return x @ self.M, variances + np.einsum("ij,ij->i", x @ self.spread, x)

    def uncentring(self, constant: Array) -> Array:
        """Return the map to the plain design's coefficients, where ``x @ constant`` is 1."""
        return np.column_stack([constant, np.eye(len(constant)) - np.outer(constant, self.centre)])

    @cached_property
    def spread_root(self) -> Array:
        """A matrix ``R`` with ``R @ R.T`` equal to ``spread``, which may be singular."""
        scale = np.sqrt(self.spread.diagonal().clip(min=0))
        values, vectors = np.linalg.eigh(divide(self.spread, np.outer(scale, scale)))
        return scale[:, None] * vectors * np.sqrt(values.clip(min=0))

    def of_last(self, count: int) -> "Coefficients":
        """Return the effects of the last regressors alone, about their centre."""
        M, spread = (
            np.pad(self.M[-count:], ((1, 0), (0, 0))),
            np.pad(self.spread[-count:, -count:], (1, 0)),
        )
        return Coefficients(self.centre[-count:], M, spread)

    def drawn(self, rng: np.random.Generator, root: Array) -> "Coefficients":
        """Draw known coefficients, given a root of the noise's covariance."""
        M = self.M + self.spread_root @ rng.standard_normal(self.M.shape) @ root.T
        return Coefficients(self.centre, M, 0 * self.spread)


@dataclass(frozen=True)
class Posterior(Coefficients):
    """A normal-Wishart distribution, whose ``Omega`` is ``(features, features)``."""

    Omega: Symmetric
    nu: float

    @cached_property
    def noise(self) -> Gaussian:
        """``Omega``, factorised."""
        return gaussian(self.Omega)

    @property
    def df(self) -> float:
        """The degrees of freedom of the predictive multivariate t."""
        return self.nu - len(self.Omega) + 1

    def draws(
        self, rng: np.random.Generator, draws: int, seen: Array, design_effect: float
    ) -> Iterator[tuple[Array, Gaussian]]:
        """Draw centred coefficients and the noise.

        Each feature's regression on the fuller ones rests on the share of the rows that have
        ``seen`` it, and rows count as ``design_effect`` times fewer.
        """
        size = len(seen)
        worth = seen.clip(min=1 / self.nu) / design_effect
        if size > MOST_DRAWN_FEATURES and isinstance(self.Omega, LowRank):
            noise = gaussian(self.Omega / (self.df - 2))
            for _ in range(draws):
                error = noise.colour(rng.standard_normal(self.M.shape)) / np.sqrt(worth)
                yield self.M + self.spread_root @ error, noise
            return
        order = np.argsort(-seen, kind="stable")
        shares = worth[order, None] * np.where(np.eye(size), 1, seen[order])
        # With fewer rows than features, a drawn covariance would have no mean.
        shares = shares.clip(min=min(1, (size + 2) / self.df))
        Omega = np.asarray(self.Omega)[np.ix_(order, order)]
        for block in blocks(draws, size * (size + len(self.M))):
            count = block.stop - block.start
            roots = draw_covariances(rng, Omega, np.full(count, self.nu), shares)[
                :, np.argsort(order)
            ]
            white = rng.standard_normal((count, *self.M.shape)) / np.sqrt(worth[order])
            B = self.M + self.spread_root @ white @ roots.mT
            yield from zip(B, map(Gaussian, roots @ roots.mT), strict=True)


def inverse_root(scatter: Array) -> Array:
    """Return ``R`` with ``R @ R.T`` a unit-free pseudo-inverse; its width is the rank."""
    unit = divide(1, np.sqrt(scatter.diagonal().clip(min=0)))
    values, vectors = np.linalg.eigh(scatter * np.outer(unit, unit))
    kept = values > COLLINEAR
    return unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])


def positive_definite(matrix: Array) -> bool:
    """Tell whether a matrix is symmetric and, whatever its units, clear of singular."""
    if (matrix.diagonal() <= 0).any():
        return False
    scale = np.sqrt(matrix.diagonal())
    unit = matrix / np.outer(scale, scale)
    try:
        np.linalg.cholesky(unit - COLLINEAR * np.eye(len(unit)))
    except np.linalg.LinAlgError:
        return False
    return np.allclose(unit, unit.T)
