"""From least squares to the posterior and the evidence, under each of the three priors.

References
----------
Zellner (1986). On assessing prior distributions and Bayesian regression analysis with g-prior
distributions. In Bayesian Inference and Decision Techniques, 233-243.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, multigammaln

from pm_copula.closed_form.core import low_rank
from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.low_rank import LowRank, Symmetric
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.linear.conjugate import (
    COLLINEAR,
    ConjugatePrior,
    Posterior,
    inverse_root,
    positive_definite,
)

# Shares of a feature's sum of squares. A residual below the first is rounding error; the second
# keeps Omega clear of that error, and the third keeps the prior's variance clear of the second.
EXACT_FIT = 1e-14
JITTER = 1e-13
LEAST_RESIDUAL = 1e-12
# The prior's weight runs from next to nothing to so many times the rows and features together.
LEAST_WEIGHT = 1e-3
MOST_WEIGHT = 10.0
# Rows a feature: enough to steady a wide table, and too few to bias a narrow one's correlations.
FILLING_WEIGHT = 0.5
# Below the share of noise in the effects of any table, however exact.
LEAST_NOISE_SHARE = 1e-30
# A target's effects are shrunk by all of their noise up to the first number of rows a feature, and
# from the second on only where they are mostly noise.
ROWS_PER_FEATURE = (1, 2)
# A leverage of 1 would make a new row infinitely distant.
MOST_LEVERAGE = 0.999
# Halving a range of thirty orders of magnitude so often leaves only rounding error.
BISECTIONS = 56


@dataclass(frozen=True)
class Shrinkage:
    """The default prior: ``Omega = weight diag(variances)`` and ``nu = features + 1 + weight``.

    The label's effects have mean zero and the precision ``Lambda``, of this ``rank``. The other
    coefficients are flat.
    """

    weight: float
    variances: Array
    Lambda: Array
    rank: int

    @classmethod
    def of_covariance(cls, weight: float, variances: Array) -> "Shrinkage":
        """Return the prior that leaves all coefficients flat."""
        return cls(weight, variances, np.zeros((0, 0)), 0)

    def for_filling(self, share: float, variances: Array) -> "Shrinkage":
        """Lighten the prior for the E-step of a table that has only this ``share`` of its cells.

        At full weight it would shrink the filled cells, which would then be shrunk once more. And
        filled cells look less correlated than they are, so the weight has a cap.
        """
        weight = min(self.weight * share, FILLING_WEIGHT * len(variances)) * share
        return Shrinkage(weight, variances, self.Lambda * share, self.rank)


class EffectDirections(NamedTuple):
    """The label's effects along its canonical directions, in units of one row's noise.

    ``signal`` is the squared length of each. ``information``, of this ``rank``, is the regressors'
    scatter given the covariates.
    """

    signal: Array
    information: Array
    rank: int


@dataclass(frozen=True)
class LeastSquares:
    """The generalised least-squares fit of the last columns of ``moments`` on the first.

    ``M``, ``(1 + regressors, features)``, is for the design ``[1, x - centre]``, whose inverse
    scatter is ``spread`` and which has this ``rank``. ``residual`` is ``(features, features)``.
    """

    moments: Moments
    centre: Array
    M: Array
    spread: Array
    residual: Symmetric
    rank: int

    @classmethod
    def of(cls, moments: Moments, regressors: int) -> "LeastSquares":
        """Regress on an intercept and the first ``regressors`` columns."""
        x = slice(regressors)
        y = slice(regressors, None)
        of_regressors = low_rank.first_rows(moments.scatter, regressors)
        root = inverse_root(of_regressors[:, x])
        explained = root.T @ of_regressors[:, y]
        total = low_rank.submatrix(moments.scatter, y)
        return cls(
            moments=moments,
            centre=moments.mean[x],
            M=np.vstack([moments.mean[y], root @ explained]),
            spread=_bordered(1 / moments.weight, root @ root.T),
            residual=low_rank.plus_products(total, explained, -np.ones(len(explained))),
            rank=1 + root.shape[1],
        )

    @property
    def df(self) -> float:
        """The residual degrees of freedom."""
        return self.moments.count - self.rank

    @property
    def total(self) -> Array:
        """Each feature's sum of squares about its mean."""
        return self.moments.scatter.diagonal()[len(self.centre) :]

    @property
    def variances(self) -> Array:
        """The residual variances, kept above the rounding error of the fit."""
        if self.df < 1:
            return self.total / self.moments.count
        return np.maximum(self.residual.diagonal(), LEAST_RESIDUAL * self.total) / self.df

    def flat(self) -> Posterior | None:
        """Return the posterior under the paper's flat prior, or None where it is singular."""
        if (self.residual.diagonal() <= EXACT_FIT * self.total).any():
            return None
        if self.df < len(self.residual) or not positive_definite(self.residual):
            return None
        return Posterior(self.centre, self.M, self.spread, self.residual, self.moments.count)

    def shrinkage(self, effects: int, of_target: bool = False) -> Shrinkage:
        """Choose the default prior by the evidence; the first ``effects`` regressors are shrunk.

        Effects ``of_target``, in complete rows or a wide table, may be shrunk further.
        """
        standardised = low_rank.rescaled(self.residual, self.variances**-0.5)
        eigenvalues = _as_if_complete(standardised, self.df if isinstance(self.df, int) else 0)
        if self.df >= len(eigenvalues) and eigenvalues[-1] > COLLINEAR:
            # An exact dependence among features would make the evidence infinite at no weight.
            eigenvalues = eigenvalues[eigenvalues > COLLINEAR * self.df]
        weight = _best_weight(eigenvalues.clip(min=0), self.df)
        unshrunk = Shrinkage.of_covariance(weight, self.variances)
        if effects == 0:
            return unshrunk

        posterior = self.shrunk(unshrunk)
        directions = self.effect_directions(effects, posterior.noise)
        coefficients = len(eigenvalues) * directions.rank
        noise_share = _best_share(directions.signal, coefficients, posterior.nu + directions.rank)
        # Shrinking stretches the inverted estimates, which pays only if effects are mostly noise.
        share = max(0.0, 2 * noise_share - 1)
        # Among many features the noise flattens those estimates, and all of it is better taken off.
        crowding = np.interp(self.df / len(eigenvalues), ROWS_PER_FEATURE, (1, 0))
        if crowding and of_target:
            found = self._noise_share(unshrunk, posterior.noise, directions)
            share = max(share, crowding * min(found, coefficients / (coefficients + 2)))
        Lambda = share / (1 - share) * directions.information
        return Shrinkage(weight, self.variances, Lambda, directions.rank if share else 0)

    def _noise_share(self, prior: Shrinkage, noise: Gaussian, effects: EffectDirections) -> float:
        """Estimate the share of the effects that is noise, by generalised cross-validation."""
        precision, df = noise.precision_diagonal, max(self.df, 1)
        # A wide table keeps apart the scatter that its gaps hide, which no row was fitted to.
        hidden = precision @ self.residual.ridge if isinstance(self.residual, LowRank) else 0.0
        fitted = len(precision) - precision @ self.prior_scatter(prior) - hidden
        leverage = np.clip(fitted / df, 0, MOST_LEVERAGE)
        distance = leverage / (1 - leverage) + hidden / df
        return float(divide(effects.rank * distance, effects.signal.sum(), 1.0))

    def effect_directions(self, effects: int, noise: Gaussian) -> EffectDirections:
        """Resolve the first regressors' effects into directions that ``noise`` keeps apart."""
        own = slice(effects)
        others = slice(effects, len(self.centre))
        scatter = low_rank.first_rows(self.moments.scatter, len(self.centre))
        taken = scatter[own, others] @ inverse_root(scatter[others, others])
        information = scatter[own, own] - taken @ taken.T
        root = inverse_root(information)
        standardised = root.T @ information @ self.M[1 : effects + 1]
        lengths = np.linalg.svd(noise.whiten(standardised), compute_uv=False)
        return EffectDirections(lengths**2, information, root.shape[1])

    def prior_scatter(self, prior: Shrinkage) -> Array:
        """Return what the default prior adds to the diagonal of ``Omega``."""
        return prior.weight * prior.variances + JITTER * self.total

    def shrunk(self, prior: Shrinkage) -> Posterior:
        """Return the posterior under the default prior."""
        own = slice(1, len(prior.Lambda) + 1)
        effects = self.M[own]
        # The prior is a further observation, of effects that are zero: a Kalman update.
        identity = np.eye(len(prior.Lambda))
        pull = np.linalg.solve(identity + prior.Lambda @ self.spread[own, own], prior.Lambda)
        gain = self.spread[:, own] @ pull
        Omega = low_rank.plus_diagonal(self.residual, self.prior_scatter(prior))
        if prior.rank:
            strengths, axes = np.linalg.eigh(pull)
            Omega = low_rank.plus_products(Omega, axes.T @ effects, strengths)
        return Posterior(
            centre=self.centre,
            M=self.M - gain @ effects,
            spread=self.spread - gain @ self.spread[own],
            Omega=Omega,
            nu=len(Omega) + 1 + prior.weight + self.df + prior.rank,
        )

    def shrunk_evidence(self, prior: Shrinkage) -> float:
        """Return the default prior's log evidence, with unit information on the coefficients."""
        ridge = prior.weight * prior.variances
        nu_0 = len(prior.variances) + 1 + prior.weight
        log_det_ratio = -self.rank * np.log(self.moments.count + 1)
        Omega_n = low_rank.plus_diagonal(self.residual, ridge)
        return self._evidence(log_det_ratio, np.log(ridge).sum(), nu_0, Omega_n)

    def conjugate(self, prior: ConjugatePrior) -> tuple[Posterior, float]:
        """Return the posterior and the log evidence under a proper prior."""
        regressors = len(self.centre)
        # The prior is about the plain design, whose coefficients this maps to the centred one's.
        centring = np.vstack([self.centre, np.eye(regressors)])
        information = _bordered(self.moments.weight, self.moments.scatter[:regressors, :regressors])
        Lambda = Gaussian(centring.T @ information @ centring + prior.Lambda)
        change = Lambda.precision @ centring.T @ information @ (self.M - centring @ prior.M)
        M = centring @ (prior.M + change)
        misfit = M - self.M
        Omega = prior.Omega + self.residual + misfit.T @ information @ misfit
        Omega += change.T @ prior.Lambda @ change
        spread = centring @ Lambda.precision @ centring.T
        posterior = Posterior(self.centre, M, spread, Omega, prior.nu + self.moments.count)
        log_det_ratio = Gaussian(prior.Lambda).log_det - Lambda.log_det
        log_det_0 = Gaussian(prior.Omega).log_det
        return posterior, self._evidence(log_det_ratio, log_det_0, prior.nu, Omega)

    def _evidence(
        self, log_det_ratio: float, log_det_0: float, nu_0: float, Omega_n: Symmetric
    ) -> float:
        """Return the log evidence, given log det of Lambda_0 / Lambda_n, and of Omega_0."""
        n = self.moments.count
        v = len(Omega_n)
        return float(
            v / 2 * (log_det_ratio - self.moments.log_det_rows - n * np.log(np.pi))
            + nu_0 / 2 * log_det_0
            - (nu_0 + n) / 2 * low_rank.gaussian(Omega_n).log_det
            + multigammaln((nu_0 + n) / 2, v)
            - multigammaln(nu_0 / 2, v)
        )


def _bordered(corner: float, matrix: Array) -> Array:
    """Add a first row and column for the intercept."""
    bordered = np.pad(matrix, (1, 0))
    bordered[0, 0] = corner
    return bordered


def _as_if_complete(scatter: Symmetric, df: int) -> Array:
    """Return the rising eigenvalues that ``df`` complete rows with this scatter would give.

    Those span only ``df`` directions, while the spread of filled cells lies in all. Left there, it
    would pass for a sign that the features are unrelated.
    """
    eigenvalues = low_rank.eigenvalues(scatter)
    if not 0 < df < len(eigenvalues):
        return eigenvalues
    spanned = eigenvalues[-df:]
    beyond = scatter.diagonal().sum() - spanned.sum()
    return np.pad(spanned + beyond / df, (len(eigenvalues) - df, 0))


def _best_weight(eigenvalues: Array, df: float) -> float:
    """Maximise the evidence of ``df`` residual rows whose scatter has these eigenvalues."""
    size = len(eigenvalues)
    steps = np.arange(size)

    def slope(weight: float) -> float:
        nu = size + 1 + weight
        of_gammas = digamma((nu + df - steps) / 2) - digamma((nu - steps) / 2)
        of_scale = nu / weight - (nu + df) / (weight + eigenvalues) - np.log1p(eigenvalues / weight)
        return float(np.sum(of_gammas + of_scale))

    return _peak(slope, LEAST_WEIGHT, MOST_WEIGHT * (df + size))


def _best_share(signal: Array, coefficients: int, nu: float) -> float:
    """Maximise the evidence over the share of the estimated effects that is taken for noise.

    As in the James-Stein estimate, a few coefficients are never shrunk all the way.
    """

    def slope(share: float) -> float:
        return coefficients - nu * np.sum(share * signal / (1 + share * signal))

    return _peak(slope, LEAST_NOISE_SHARE, coefficients / (coefficients + 2) + LEAST_NOISE_SHARE)


def _peak(slope: Callable[[float], float], low: float, high: float) -> float:
    """Find where a slope turns negative. Importing SciPy's root finders would slow the start-up."""
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        if slope(middle) > 0:
            low = middle
        else:
            high = middle
    return float(low)
