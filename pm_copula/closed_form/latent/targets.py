"""A mixture whose last score is a target's, as a function of that score."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks, log_sum
from pm_copula.closed_form.core.student import log_density_of_scores
from pm_copula.closed_form.latent.cases import Cases
from pm_copula.closed_form.latent.mixture import Mixture

# Tables are even in the inverse hyperbolic sine of the score, and so finest where the rows are.
NODES = 160
CROWDING = 1.5
REACH = np.arcsinh(12 / CROWDING)
TABULATED = CROWDING * np.sinh(np.linspace(-REACH, REACH, NODES))
# Components x rows x nodes of this size stay in the processor's cache.
CACHED_CELLS = 150_000


@dataclass(frozen=True)
class Parabolas:
    """In each component, a row's squared distance is ``least + curvature (score - centre)²``.

    These and ``constant`` are ``(components, rows)``, and ``size`` counts each row's scores.
    """

    least: Array
    curvature: Array
    centre: Array
    constant: Array
    size: Array

    @classmethod
    def of(cls, mixture: Mixture, cases: Cases) -> "Parabolas":
        """Condition on all but the last score. Three values pin down each parabola."""
        thrice = cases.take(np.tile(np.arange(len(cases)), 3))
        thrice.scores[:, -1] = np.repeat([0, -1, 1], len(cases))
        squared, constant, size = mixture.terms(thrice)
        middle, left, right = np.split(squared, 3, axis=1)
        # Rounding could flatten the parabola of a row that is absurdly far out.
        curvature = ((left + right) / 2 - middle).clip(min=1e-6)
        centre = (left - right) / (4 * curvature)
        least = (middle - curvature * centre**2).clip(min=0)
        return cls(least, curvature, centre, constant[:, : len(cases)], size[: len(cases)])

    def take(self, rows: Index | slice) -> "Parabolas":
        """Return some rows."""
        return Parabolas(*(part[..., rows] for part in vars(self).values()))

    def rough(self) -> "Parabolas":
        """Return the same in single precision, which is three times as quick to evaluate."""
        return Parabolas(*(part.astype(np.float32) for part in vars(self).values()))

    def log_density(self, scores: Array, df: float) -> Array:
        """Return the mixture's log density at ``(rows or 1, nodes)`` scores."""
        count, rows = self.least.shape
        kind = self.least.dtype
        # Rows go last, where their number makes for long loops.
        scores = np.broadcast_to(scores.T.astype(kind, order="C"), (scores.shape[1], rows))
        height = self.constant + log_density_of_scores(np.zeros(rows), self.size, df)
        if np.isinf(df):
            offset, steepness = self.least, -self.curvature / 2
            top = height - offset / 2
        else:
            offset, steepness = (df - 2 + self.least) / self.curvature, -(df + self.size) / 2
            top = height + steepness * np.log(self.curvature / (df - 2))
        centre, offset, steepness, top = (
            part.astype(kind)[..., None, :] for part in (self.centre, offset, steepness, top)
        )
        total = np.empty(scores.shape)
        for block in blocks(len(scores), count * rows, CACHED_CELLS):
            terms = scores[block] - centre
            terms *= terms
            if np.isfinite(df):
                terms += offset
                np.log(terms, out=terms)
            terms *= steepness
            terms += top
            total[block] = log_sum(terms, axis=0)
        return np.ascontiguousarray(total.T)

    def table(self, df: float) -> Array:
        """Tabulate the log density for ``interpolated``."""
        return self.rough().log_density(TABULATED[None], df)


def interpolated(table: Array, scores: Array) -> Array:
    """Read a ``(rows or 1, NODES)`` table at scores, by cubics through four nodes."""
    place = (np.arcsinh(scores / CROWDING).clip(-REACH, REACH) + REACH) * (
        (NODES - 1) / (2 * REACH)
    )
    left = place.astype(np.intp).clip(1, NODES - 3)
    t = place - left
    left = left + NODES * np.arange(len(table))[:, None]
    a, b, c, d = (table.take(left + step) for step in (-1, 0, 1, 2))
    bend = (a - 2 * b + c) * (2 - t) + (b - 2 * c + d) * (1 + t)
    return b + t * (c - b) - t * (1 - t) * bend / 6
