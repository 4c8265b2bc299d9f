"""Components of low rank: in a wide table they differ only along its principal directions.

References
----------
Tipping and Bishop (1999). Probabilistic principal component analysis. JRSS B 61, 611-622.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, members
from pm_copula.closed_form.latent.draws import Spread, draw_scores, times
from pm_copula.closed_form.latent.normals import Normals

# Up to this rank a component's covariance has few enough entries for any table.
LEAST_RANK = 16
# Beyond this, further directions cost the square of their number and tell little.
MAX_RANK = 48
# The principal directions are sharp long before this many rows.
DIRECTION_ROWS = 8_000
# Columns that repeat others would leave no variance outside the subspace.
LEAST_VARIANCE = 1e-3


class Seen(NamedTuple):
    """What the known cells of rows tell of the subspace, and how each component predicts that.

    ``log_rest`` is the density of the rest of those cells, which all components share.
    """

    values: Array
    normals: Normals
    log_rest: Array


@dataclass(frozen=True)
class Subspace:
    """Scores are ``centre + basis @ y``, plus noise of one ``variance`` in all other directions.

    ``basis`` is ``(columns, rank)``, and its columns are orthonormal.
    """

    centre: Array
    basis: Array
    variance: float

    @classmethod
    def of(cls, scores: Array, own: Mask) -> "Subspace":
        """Find the principal directions of complete scores; some columns keep their ``own``."""
        rows, columns = scores.shape
        free = columns - own.sum()
        # A component has about rank² / 2 parameters, so the rank may grow as the root of the rows.
        rank = int(np.clip(np.sqrt(rows) / 2, LEAST_RANK, MAX_RANK))
        rank = min(rank, rows, free - 1)
        some = scores[:: 1 + rows // DIRECTION_ROWS]
        centre = some.mean(axis=0)
        centred = (some - centre)[:, ~own]
        directions, explained = _leading(centred, rank)
        rest = ((centred**2).sum() - explained) / (len(some) * (free - rank))
        basis = np.zeros((columns, rank))
        # Each direction's sign is arbitrary, and must not be left to rounding error.
        basis[~own] = directions * np.sign(directions.sum(axis=0))
        basis = np.hstack([basis, np.eye(columns)[:, own]])
        return cls(centre, basis, max(float(rest), LEAST_VARIANCE))

    def projected(self, scores: Array) -> Array:
        """Return the coordinates of complete rows in the subspace."""
        return (scores - self.centre) @ self.basis

    def expanded(self, normals: Normals, columns: Index | slice = slice(None)) -> Normals:
        """Turn normals in the subspace into those of all the scores, or of some."""
        basis = self.basis[columns]
        inner = normals.covariance - self.variance * np.eye(basis.shape[1])
        covariance = basis @ inner @ basis.T + self.variance * np.eye(len(basis))
        return Normals(self.centre[columns] + normals.mean @ basis.T, covariance)

    def draw(
        self,
        rng: np.random.Generator,
        normals: Normals,
        component: Index,
        lower: Array,
        upper: Array,
        spread: Spread,
    ) -> Array:
        """Draw as ``draw_scores`` does. Only a row with conditions needs its component in full."""
        if np.isinf(lower).all() and np.isinf(upper).all():
            white = spread.noise(rng, np.ones(lower.shape, bool))
            inside, sd = white @ self.basis, np.sqrt(self.variance)
            inside = (
                normals.mean[component] + times(normals.factor, component, inside) - sd * inside
            )
            return self.centre + inside @ self.basis.T + sd * white
        scores = np.empty(lower.shape)
        for rows in members(component):
            k = component[rows[:1]]
            own = self.expanded(Normals(normals.mean[k], normals.covariance[k]))
            ends = lower[rows], upper[rows]
            scores[rows] = draw_scores(rng, own, 0 * rows, *ends, spread.take(rows))
        return scores

    def seen(self, values: Array, known: Index, normals: Normals) -> Seen:
        """Reduce the ``known`` columns of rows to at most as many numbers as the rank."""
        centred = values - self.centre[known]
        directions = self.basis
        if len(known) < len(self.basis):
            directions, strength, rotation = np.linalg.svd(self.basis[known], full_matrices=False)
            reading = strength[:, None] * rotation
            noise = np.diag(self.variance * (1 - strength**2))
            covariance = reading @ normals.covariance @ reading.T + noise
            normals = Normals(normals.mean @ reading.T, covariance)
        inside = centred @ directions
        squared = np.vecdot(centred, centred) - np.vecdot(inside, inside)
        others = len(known) - inside.shape[1]
        log_rest = -(squared / self.variance + others * np.log(2 * np.pi * self.variance)) / 2
        return Seen(inside, normals, log_rest)


def _leading(centred: Array, rank: int) -> tuple[Array, float]:
    """Return the leading principal directions, and the sum of squares along them."""
    if len(centred) < centred.shape[1]:
        _, singular, directions = np.linalg.svd(centred, full_matrices=False)
        return directions[:rank].T, (singular[:rank] ** 2).sum()
    values, vectors = np.linalg.eigh(centred.T @ centred)
    return vectors[:, : -rank - 1 : -1], values[-rank:].sum()
