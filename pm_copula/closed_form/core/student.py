"""The multivariate Student t: its density from a distance that is known, and its draws."""

import numpy as np
from scipy.special import betaincinv, betaln, gammaincinv, gammaln

from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.closed_form.core.gaussian import Gaussian


def student_log_density(
    q: Array, c: Array | float, log_det: Array | float, size: Array | float, df: float
) -> Array:
    """Return the t density with scale ``c Omega / df``, in ``size`` dimensions.

    ``q`` is ``r inv(Omega) r`` for the residual ``r``, and ``log_det`` is that of ``Omega``.
    """
    # The beta function keeps the ratio of gammas precise for millions of degrees of freedom.
    half = np.maximum(size, 1) / 2
    constant = np.where(size, gammaln(half) - betaln(half, df / 2), 0) - log_det / 2
    return constant - size / 2 * np.log(np.pi * c) - (df + size) / 2 * np.log1p(q / c)


def log_density_of_scores(squared: Array, size: Array, df: float) -> Array:
    """Return the density of a t with unit covariance; with infinite ``df``, of a normal."""
    if np.isinf(df):
        return (squared + size * np.log(2 * np.pi)) / -2
    return student_log_density(squared, df - 2, 0.0, size, df)


def student_draw(
    rng: np.random.Generator, noise: Gaussian, residual: Array, c: Array, df: float, mass: float
) -> Array:
    """Draw the NaN cells of rows given their others, from the central region that holds ``mass``.

    The scale is ``c noise / df``, and for a normal, whose ``df`` is infinite, ``c noise``.
    """
    missing = np.isnan(residual)
    white = rng.standard_normal(residual.shape)
    error = noise.colour(white)
    mean = given = np.zeros(len(residual))
    if not missing.all():
        # What the known cells do not predict of a free draw has the conditional covariance.
        both = noise.expected(np.vstack([residual, np.where(missing, np.nan, error)]))
        mean, predicted = np.split(both, 2)
        error = np.where(missing, error - predicted, 0)
        white = noise.whiten(error)
        given = np.square(noise.whiten(mean)).sum(axis=1)
    else:
        mean = mean[:, None]
    c = c if np.isinf(df) else c + given
    return mean + error * stretch(
        rng, white, missing.sum(axis=1), (~missing).sum(axis=1) + df, c, mass
    )


def stretch(
    rng: np.random.Generator, white: Array, size: Array, df: Array, c: Array, mass: float
) -> Array:
    """Return the factor that turns each row's ``size`` cells of ``white`` noise into a spherical t.

    Its scale is ``c / df``, or ``c`` for a normal, and its radius lies within the central ``mass``.
    """
    squared, half = np.vecdot(white, white), size.clip(min=1) / 2
    if np.isinf(df).all():
        radius = c * (squared if mass == 1 else 2 * gammaincinv(half, mass * rng.random(len(c))))
    else:
        # A spherical t is a direction, times a radius whose r² / (c + r²) is a beta variable.
        shape = half, df / 2
        share = rng.beta(*shape) if mass == 1 else betaincinv(*shape, mass * rng.random(len(c)))
        radius = c * share / (1 - share)
    return np.sqrt(divide(radius, squared))[:, None]
