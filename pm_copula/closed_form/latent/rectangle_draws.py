"""Draws of a normal from within a box.

References
----------
Genz (1992). Numerical computation of multivariate normal probabilities. Journal of Computational
and Graphical Statistics 1, 141-149.
Geweke (1991). Efficient simulation from the multivariate normal and Student-t distributions subject
to linear constraints. Computing Science and Statistics 23, 571-578.
"""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.gaussian import Gaussian, ball_normal
from pm_copula.closed_form.core.truncated import Interval

# A round of proposals costs sides², and acceptance falls with the sides, so many get few rounds.
REJECTION_EFFORT = 5_000
# Enough to finish nearly every draw from a box that accepts one proposal in fifty.
MOST_ROUNDS = 300
# Proposals start inside the box and near its bulk, so they need little mixing.
GIBBS_SWEEPS = 50


def draw_scores(
    rng: np.random.Generator, latent: Gaussian, lower: Array, upper: Array, draws: int, mass: float
) -> Array:
    """Draw ``(draws, rows, columns)`` of scores that respect each row's points and intervals.

    The columns that are free come from the central region that holds ``mass``, given the others.
    """
    unknown = lower < upper
    scores = np.repeat(np.where(unknown, 0, lower)[None], draws, axis=0)
    for part, mean in latent.condition(scores[0], unknown, draws):
        low = lower[part.cells] - mean
        high = upper[part.cells] - mean
        bounded = np.isfinite(low) | np.isfinite(high)

        # Bounded columns go first, the narrowest leading, and the free ones follow from them.
        sd = np.sqrt(np.einsum("rii->ri", part.covariance))
        log_mass = Interval.of(low / sd, high / sd).log_mass
        order = np.argsort(np.where(bounded, log_mass, 1), axis=1)
        row = np.arange(len(order))[:, None]
        ordered = part.covariance[row[..., None], order[..., None], order[:, None]]
        factor = np.linalg.cholesky(ordered)

        sides = bounded.sum(axis=1).max()
        free = ball_normal(rng, (len(order), draws, order.shape[1] - sides), mass)
        box = row, order[:, :sides]
        boxed = _draw_in_box(rng, factor[:, :sides, :sides], low[box], high[box], draws)
        noise = np.concatenate([boxed, free], axis=2)
        drawn = mean[row, order][:, None] + noise @ factor.mT
        scores[:, part.rows[:, None], part.columns[row, order]] = drawn.swapaxes(0, 1)
    return scores


def _draw_in_box(
    rng: np.random.Generator, factor: Array, lower: Array, upper: Array, draws: int
) -> Array:
    """Draw standard normals ``e``, ``(rows, draws, sides)``, with ``factor @ e`` in the box.

    Proposals are drawn side by side within the box and accepted with the probability that makes
    them exact. Where the box is too unlikely for that, Gibbs sampling finishes the proposals.
    """
    rows, sides = lower.shape
    noise = np.zeros((rows, draws, sides))
    if sides == 0:
        return noise
    sd = np.einsum("rii->ri", factor)
    # A side holds most when it is centred. The first holds the same in every proposal.
    half = (upper - lower) / (2 * sd)
    ceiling = Interval.of(-half, half).log_mass[:, 1:].sum(axis=1)

    row, draw = np.divmod(np.arange(rows * draws), draws)
    for _ in range(int(np.clip(REJECTION_EFFORT / sides**2, 1, MOST_ROUNDS))):
        proposal = np.zeros((len(row), sides))
        log_weight = -ceiling[row]
        for i in range(sides):
            centre = np.einsum("nj,nj->n", factor[row, i, :i], proposal[:, :i])
            side = _side(lower[row, i], upper[row, i], centre, sd[row, i])
            proposal[:, i] = side.draw(rng)
            log_weight += side.log_mass * (i > 0)
        noise[row, draw] = proposal
        rejected = -rng.exponential(size=len(row)) > log_weight
        row = row[rejected]
        draw = draw[rejected]
        if len(row) == 0:
            return noise

    whitener = np.linalg.inv(factor)
    points = noise @ factor.mT
    points[row, draw] = _gibbs(rng, points[row, draw], row, whitener.mT @ whitener, lower, upper)
    return points @ whitener.mT


def _gibbs(
    rng: np.random.Generator,
    points: Array,
    row: Index,
    precision: Array,
    lower: Array,
    upper: Array,
) -> Array:
    """Move ``points``, ``(n, sides)``, each within the box and under the precision of its row."""
    for i in np.tile(np.arange(points.shape[1]), GIBBS_SWEEPS):
        sd = precision[row, i, i] ** -0.5
        centre = points[:, i] - sd**2 * np.einsum("nj,nj->n", precision[row, i], points)
        points[:, i] = centre + sd * _side(lower[row, i], upper[row, i], centre, sd).draw(rng)
    return points


def _side(lower: Array, upper: Array, centre: Array, sd: Array) -> Interval:
    return Interval.of((lower - centre) / sd, (upper - centre) / sd)
