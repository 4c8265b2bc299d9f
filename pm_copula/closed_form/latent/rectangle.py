"""The probability that a normal lies in a box.

``lower`` and ``upper`` are ``(rows, columns)``. They are equal for a point, and infinite where a
side is open.

References
----------
Cunningham, Hennig and Lacoste-Julien (2011). Gaussian probabilities and expectation propagation.
Opper, Paquet and Winther (2013). Perturbative corrections for approximate inference in Gaussian
latent variable models. JMLR 14, 2857-2898.
Mendell and Elston (1974). Multifactorial qualitative traits: genetic analysis and prediction of
recurrence risks. Biometrics 30, 41-57.
"""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, blocks
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.truncated import NODES, Interval, IntervalMoments, moments_within
from pm_copula.closed_form.marginals.tail_models import normal_logpdf

# What further sweeps would change is less than the error of the method itself.
SWEEPS = 4
# Rounding can leave a side less than no precision, once its own term is taken out.
LEAST_PRECISION = 1e-6
# A row's correction of a shared variance is linear, so it is stopped well short of zero.
LEAST_VARIANCE_SHARE = 0.25
# Columns that resolve equally much, up to rounding, keep their order.
ORDER_DECIMALS = 6
# So many columns at a time take the earlier ones into account by one matrix product.
STRIP = 16


def log_probability(covariance: Array, lower: Array, upper: Array) -> Array:
    """Return each row's log probability of a box, by expectation propagation.

    ``covariance`` is ``(rows, m, m)``. The result is exact for one bounded side or for independent
    ones, and costs O(m³) a row. The propagation puts a normal term in place of each side, so as to
    match two moments; the next two correct it, pair by pair.
    """
    # The normal with all the terms. Rows go last, which keeps each step's arrays contiguous.
    spread = np.moveaxis(covariance, 0, -1).copy()
    mean = np.zeros(lower.shape[::-1])
    log_det = np.zeros(len(lower))
    # Each side's term is exp(log_scale + shift z - precision z² / 2).
    precision, shift, log_scale = np.zeros((3, *mean.shape))
    # Each side's ends, in the standard units of the normal that lacks its term.
    low = lower.T.copy()
    high = upper.T.copy()

    sides = np.flatnonzero((np.isfinite(lower) | np.isfinite(upper)).any(axis=0))
    for i in np.tile(sides, SWEEPS if len(sides) > 1 else 1):
        # Take the side's term out.
        variance = 1 / (1 / spread[i, i] - precision[i]).clip(min=LEAST_PRECISION)
        centre = variance * (mean[i] / spread[i, i] - shift[i])
        sd = np.sqrt(variance)

        # Put the side itself in, and find the term that gives the same moments.
        low[i] = (lower[:, i] - centre) / sd
        high[i] = (upper[:, i] - centre) / sd
        within = moments_within(low[i], high[i])
        new_mean = centre + sd * within.mean
        new_variance = variance * within.variance
        more_precision = 1 / new_variance - 1 / variance - precision[i]
        more_shift = new_mean / new_variance - centre / variance - shift[i]
        squares = centre**2 / variance - new_mean**2 / new_variance
        log_scale[i] = within.log_mass + (squares - np.log(within.variance)) / 2

        # The change of one term is a change of rank one.
        column = spread[i].copy()
        growth = 1 + more_precision * spread[i, i]
        mean += column * ((more_shift - more_precision * mean[i]) / growth)
        spread -= column[:, None] * (column * (more_precision / growth))
        precision[i] += more_precision
        shift[i] += more_shift
        log_det += np.log(growth)

    correction = _pair_correction(spread[np.ix_(sides, sides)], low[sides], high[sides])
    return (log_scale + shift * mean / 2).sum(axis=0) - log_det / 2 + correction


def _pair_correction(spread: Array, lower: Array, upper: Array) -> Array:
    """Sum Mehler's series over the pairs of sides, for the third and fourth cumulants.

    ``spread`` is ``(sides, sides, rows)``, and the ends are ``(sides, rows)``.
    """
    skewness, kurtosis = Interval.of(lower, upper).shape()
    sd = np.sqrt(np.einsum("iin->in", spread))
    total = np.zeros(spread.shape[-1])
    for i in range(1, len(sd)):
        rho = spread[i, :i] / (sd[i] * sd[:i])
        terms = skewness[i] * skewness[:i] / 6 + rho * kurtosis[i] * kurtosis[:i] / 24
        total += (terms * rho * rho * rho).sum(axis=0)
    return total


def joint_log_density(latent: Gaussian, lower: Array, upper: Array) -> Array:
    """Return the density of each row's exact scores, times the probability of its intervals."""
    unknown = lower < upper
    scores = np.where(unknown, 0, lower)
    log_density = -(latent.log_det + np.log(2 * np.pi) * (~unknown).sum(axis=1)) / 2
    for part, mean in latent.condition(scores, unknown, len(NODES)):
        scores[part.cells] = mean
        box = log_probability(part.covariance, lower[part.cells] - mean, upper[part.cells] - mean)
        log_density[part.rows] += box + part.log_det / 2
    return log_density - (latent.whiten(scores) ** 2).sum(axis=1) / 2


def sequential_log_density(
    mean: Array,
    covariance: Array,
    resolved: Array,
    lower: Array,
    upper: Array,
    spread: Array | None = None,
) -> Array:
    """Approximate ``joint_log_density`` at O(d²) a row, taking the columns one at a time.

    Each column is normal given the earlier ones. The weights of that prediction are the same for
    all rows, as if column j always ``resolved`` that share of its variance; each row corrects only
    the variances. The result is a proper distribution, and exact for complete, continuous rows.

    Parameters
    ----------
    mean : (normals, d, rows or 1)
    covariance : (normals, d, d)
    resolved : (d,)
    lower, upper : (d, rows)
    spread : (normals, d, rows), optional
        A further variance of each cell.
    """
    order = np.argsort(-resolved.round(ORDER_DECIMALS), kind="stable")
    resolved = resolved[order]
    gain = _gains(covariance[:, order[:, None], order], resolved)
    squared_gain = gain**2
    # For each column and row: its surprise, and the variance that it left beyond the usual.
    shift, excess = np.empty((2, len(covariance), *lower.shape))
    log_density = np.zeros((len(covariance), lower.shape[1]))
    for strip in blocks(len(order), 1, STRIP):
        before = slice(strip.start)
        centres = mean[:, order[strip]] + gain[:, strip, before] @ shift[:, before]
        variances = squared_gain[:, strip, before] @ excess[:, before]
        if spread is not None:
            variances += spread[:, order[strip]]
        for place, i in enumerate(range(strip.start, strip.stop)):
            near = slice(strip.start, i)
            usual = squared_gain[:, i, i, None]
            centre = centres[:, place] + (gain[:, i, None, near] @ shift[:, near])[:, 0]
            variance = (
                variances[:, place] + (squared_gain[:, i, None, near] @ excess[:, near])[:, 0]
            )
            variance = np.maximum(variance + usual, LEAST_VARIANCE_SHARE * usual)
            sd = np.sqrt(variance)
            cell = _conditioned(lower[order[i]], upper[order[i]], centre, sd)
            log_density += cell.log_mass
            # The weights stay fixed, so a column passes on its surprise in its own units.
            shift[:, i] = cell.mean * sd / gain[:, i, i, None]
            excess[:, i] = resolved[i] - (1 - cell.variance) * variance / usual
    return log_density


def _gains(covariance: Array, resolved: Array) -> Array:
    """Return ``[later, earlier]`` weights: the Cholesky factor, if every column resolves all."""
    gain = np.zeros_like(covariance)
    for i in range(len(resolved)):
        explained = gain[:, i:, :i] @ (resolved[:i] * gain[:, i, :i])[..., None]
        column = covariance[:, i:, i] - explained[..., 0]
        gain[:, i:, i] = column / np.sqrt(column[:, :1])
    return gain


def _conditioned(lower: Array, upper: Array, mean: Array, sd: Array) -> IntervalMoments:
    """Return each cell's log density or mass, and the moments of its standard score."""
    low, high = (lower - mean) / sd, (upper - mean) / sd
    is_point = lower == upper
    if not is_point.any():
        return moments_within(low, high)
    found = IntervalMoments(normal_logpdf(low) - np.log(sd), low, np.zeros(low.shape))
    if len(rows := np.flatnonzero(~is_point)):
        within = moments_within(low.take(rows, 1), high.take(rows, 1))
        for whole, part in zip(found, within, strict=True):
            whole[:, rows] = part
    return found
