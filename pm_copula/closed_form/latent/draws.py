"""Draws of scores, each row from its own component and given its own points and intervals.

References
----------
Genz (1992). Numerical computation of multivariate normal probabilities. Journal of Computational
and Graphical Statistics 1, 141-149.
Geweke (1991). Efficient simulation from the multivariate normal and Student-t distributions subject
to linear constraints. Computing Science and Statistics 23, 571-578.
"""

from typing import Any, NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, Index, Mask, blocks, members
from pm_copula.closed_form.core.gaussian import lower_inverse, pattern_numbers
from pm_copula.closed_form.core.student import stretch
from pm_copula.closed_form.core.truncated import Interval, quantile_within
from pm_copula.closed_form.latent.normals import Normals

# Rounds of proposals take so many steps in all, one a side. Acceptance falls with the sides.
REJECTION_STEPS = 60
# Proposals start inside the box and near its bulk, so they need little mixing.
GIBBS_SWEEPS = 20
# A call into NumPy costs about as much as to gather so many numbers.
CALL_CELLS = 4_000


class Spread(NamedTuple):
    """Each row's ``variance`` factor, the tails' ``df``, and the central ``mass`` to draw from."""

    variance: Array
    df: float = np.inf
    mass: float = 1.0

    def take(self, rows: Index) -> "Spread":
        """Return that of some rows."""
        return self._replace(variance=self.variance[rows])

    def noise(
        self, rng: np.random.Generator, free: Mask, given: Any = 0, distance: Any = 0.0
    ) -> Array:
        """Draw the ``free`` cells, beside so many ``given`` ones of a squared ``distance``."""
        white = rng.standard_normal(free.shape) * free
        c = self.variance if np.isinf(self.df) else self.variance * (self.df - 2) + distance
        return white * stretch(rng, white, free.sum(axis=1), np.add(self.df, given), c, self.mass)


def draw_scores(
    rng: np.random.Generator,
    normals: Normals,
    component: Index,
    lower: Array,
    upper: Array,
    spread: Spread,
) -> Array:
    """Draw a score within each of the ``(rows, columns)`` ends. Only normals take intervals."""
    unknown = lower < upper
    bounded = unknown & (np.isfinite(lower) | np.isfinite(upper))
    mean = normals.mean[component]
    if unknown.all() and not bounded.any():
        return mean + times(normals.factor, component, spread.noise(rng, unknown))
    if not unknown.any():
        return lower.copy()

    # Rows of a kind share their component and which cells are open, and so their factorisation.
    pattern = pattern_numbers(np.hstack([unknown, bounded]))
    kind = np.unique(pattern * len(normals.mean) + component, return_inverse=True)[1]
    batch = kind // max(1, WIDE_BLOCK_CELLS // (4 * unknown.sum(axis=1).max() ** 2))
    residual = np.empty(mean.shape)
    for rows in members(batch):
        ends = lower[rows] - mean[rows], upper[rows] - mean[rows]
        residual[rows] = _given(rng, normals, component[rows], kind[rows], *ends, spread.take(rows))
    return np.where(unknown, mean + residual, lower)


def _given(
    rng: np.random.Generator,
    normals: Normals,
    component: Index,
    kind: Index,
    lower: Array,
    upper: Array,
    spread: Spread,
) -> Array:
    """Draw the residuals of rows, whose open cells are padded to the same number."""
    unknown = lower < upper
    bounded = unknown & (np.isfinite(lower) | np.isfinite(upper))
    _, first, kind = np.unique(kind, return_index=True, return_inverse=True)
    # Bounded columns go first, the narrowest leading, and the free ones follow from them.
    width = np.tanh(upper[first] / 2) - np.tanh(lower[first] / 2) + ~bounded[first]
    order = np.argsort(np.where(unknown[first], width, np.inf), axis=1, kind="stable")
    order = order[:, : max(1, unknown.sum(axis=1).max())]
    is_open = np.take_along_axis(unknown[first], order, axis=1)
    among = normals.precision[component[first, None, None], order[..., None], order[:, None]]
    among = np.where(is_open[..., None] & is_open[:, None], among, np.eye(order.shape[1]))
    # The reversed factor of a precision is the inverse of the covariance's own.
    whitener = np.linalg.cholesky(among[:, ::-1, ::-1]).mT[:, ::-1, ::-1]
    factor = lower_inverse(np.ascontiguousarray(whitener))

    cells, is_open = (np.arange(len(kind))[:, None], order[kind]), is_open[kind]
    residual = np.where(unknown, 0, lower)
    pull = times(normals.precision, component, residual)
    shift = times(factor.mT, kind, pull[cells] * is_open)
    mean = -times(factor, kind, shift)
    distance = (np.vecdot(residual, pull) - np.vecdot(shift, shift)).clip(min=0)

    is_bounded = bounded[cells]
    white = spread.noise(rng, is_open & ~is_bounded, (~unknown).sum(axis=1), distance)
    if sides := is_bounded.sum(axis=1).max():
        ends = np.where(is_bounded, [lower[cells], upper[cells]] - mean, [[[-np.inf]], [[np.inf]]])
        boxed = _in_box(rng, factor[:, :sides, :sides], kind, *ends[..., :sides])
        white[:, :sides] = np.where(is_bounded[:, :sides], boxed, white[:, :sides])
    residual[cells] += is_open * (mean + times(factor, kind, white))
    return residual


def _in_box(
    rng: np.random.Generator, factor: Array, kind: Index, lower: Array, upper: Array
) -> Array:
    """Draw standard normals ``e``, ``(rows, sides)``, with ``factor[kind] @ e`` in the box.

    Proposals are drawn side by side within the box and accepted with the probability that makes
    them exact. Where the box is too unlikely for that, Gibbs sampling finishes the proposals.
    """
    noise, sides = np.zeros(lower.shape), lower.shape[1]
    sd = np.einsum("kii->ki", factor)[kind]
    # A side holds most when it is centred. The first holds the same in every proposal.
    half = (upper - lower) / (2 * sd)
    ceiling = Interval.of(-half, half).log_mass[:, 1:].sum(axis=1)
    row = np.arange(len(kind))
    for _ in range(max(1, REJECTION_STEPS // sides)):
        proposal, log_weight = np.zeros((len(row), sides)), -ceiling[row]
        for i in range(sides):
            centre = np.vecdot(factor[kind[row], i, :i], proposal[:, :i])
            side = Interval.of(*((end[row, i] - centre) / sd[row, i] for end in (lower, upper)))
            proposal[:, i] = side.draw(rng)
            log_weight += side.log_mass * (i > 0)
        noise[row] = proposal
        row = row[-rng.exponential(size=len(row)) > log_weight]
        if len(row) == 0:
            return noise

    whitener, kind = lower_inverse(factor), kind[row]
    points = times(factor, kind, noise[row])
    _gibbs(rng, points, whitener.mT @ whitener, kind, lower[row], upper[row])
    noise[row] = times(whitener, kind, points)
    return noise


def _gibbs(
    rng: np.random.Generator,
    points: Array,
    precision: Array,
    kind: Index,
    lower: Array,
    upper: Array,
) -> None:
    """Move ``points``, ``(rows, sides)``, each within its box and under its kind's precision."""
    diagonal = np.einsum("kii->ki", precision)
    slopes, sd = (precision / diagonal[..., None]).swapaxes(0, 1).copy(), diagonal[kind].T ** -0.5
    for _ in range(GIBBS_SWEEPS):
        for i, level in enumerate(rng.random(sd.shape)):
            centre = points[:, i] - np.vecdot(slopes[i].take(kind, axis=0), points)
            ends = (lower[:, i] - centre) / sd[i], (upper[:, i] - centre) / sd[i]
            points[:, i] = centre + sd[i] * quantile_within(level, *ends)


def times(matrices: Array, index: Index, vectors: Array) -> Array:
    """Multiply each of the ``vectors`` by the matrix at its ``index``."""
    products = np.empty((len(vectors), matrices.shape[1]))
    if len(vectors) * matrices[0].size > CALL_CELLS * len(matrices):
        for rows in members(index):
            products[rows] = vectors[rows] @ matrices[index[rows[0]]].T
        return products
    for block in blocks(len(vectors), matrices[0].size):
        products[block] = np.vecdot(matrices[index[block]], vectors[block, None])
    return products
