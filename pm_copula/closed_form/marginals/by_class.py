"""The marginals of every class and column, and the maps to and from normal scores."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import entr, ndtr, ndtri

from pm_copula.closed_form.core.arrays import Array, Index, divide, locate, log
from pm_copula.closed_form.marginals.bootstrap import bootstrapped
from pm_copula.closed_form.marginals.class_curves import class_curves
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.layout import Cells, Counts, Layout
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.tail_models import normal_logpdf

# A class borrows this many rows from the pooled shares of the atoms, as in Laplace's rule.
PRIOR_ROWS = 2.0
# Near the least normal float; its score is 37.
TINY = 1e-300
# The normal density is zero in floating point from here on, as at infinity.
FARTHEST_SCORE = 40
# Small pieces keep the spline's many temporaries in the processor's cache, and under 128 KiB,
# from where Dask's workers map each one anew.
PIECE_CELLS = 16_000
# Marginals resolve scores up to here, and so many halvings take that down to rounding error.
LAST_SCORE = 37.0
HALVINGS = 52


def normal_score(below: Array, above: Array) -> Array:
    """Return the score with this much mass below and above, precise in both tails."""
    return np.copysign(ndtri(np.minimum(below, above).clip(min=TINY)), below - above)


@dataclass(frozen=True)
class ClassMarginals:
    """``masses[k, j]`` are class k's on column j's atoms; the last slot is the continuous part's.

    ``masses`` borrow a little from the other classes, so none is zero. ``curve`` has a row for
    each class and each column that is not discrete.
    """

    layout: Layout
    masses: Array
    curve: Curve | None
    smoothing: str | tuple[str, str]

    @classmethod
    def fit(
        cls, layout: Layout, counts: Counts, smoothing: str | tuple[str, str]
    ) -> "ClassMarginals":
        """Smooth by kernels, or through the empirical cdf if ``smoothing`` is a pair of tails."""
        hits = counts.on_atom.copy()
        hits[..., -1] = counts.histogram.count.sum(axis=2)
        possible = np.isfinite(layout.atoms)
        possible[:, -1] = ~layout.discrete
        common = np.maximum(hits.sum(axis=0), 0.5 * possible)
        common = common / common.sum(axis=1, keepdims=True)
        seen = hits.sum(axis=2, keepdims=True)
        masses = (hits + PRIOR_ROWS * common) / (seen + PRIOR_ROWS)
        curve = None if layout.discrete.all() else class_curves(layout, counts.histogram, smoothing)
        return cls(layout, masses, curve, smoothing)

    def with_tails(self, tails: tuple[str, str]) -> "ClassMarginals":
        """Return the marginals with other models of what lies beyond their splines."""
        return replace(self, curve=self.curve and self.curve.with_tails(tails))

    def drawn(self, rng: np.random.Generator, rows: Array) -> "ClassMarginals":
        """Draw the shape of kernel estimates, which were fitted to so many rows of each class."""
        if self.curve is None or self.smoothing != "local":
            return self
        on_curve = rows[:, None] * self.masses[:, ~self.layout.discrete, -1]
        return replace(
            self, curve=bootstrapped(rng, self.curve, on_curve.reshape(-1, 1).clip(min=1))
        )

    def single(self, k: int, j: int) -> ColumnMarginal:
        """Return the marginal of one class and column."""
        real = np.isfinite(self.layout.atoms[j])
        curve = None
        if self.curve is not None and not self.layout.discrete[j]:
            curve = self.curve.select([self._curve_row[k, j]])
        return ColumnMarginal(self.layout.atoms[j, real], self.masses[k, j, real], curve)

    def evaluate(self, cells: Cells, k: int) -> tuple[Array, Array]:
        """Return each cell's log density or mass, and its mean score. Both are 0 where missing."""
        log_density, score = self._on_curve(cells, k)
        return (
            self._spread(cells, log(self.masses[k]), log_density, 0.0),
            self._spread(cells, self.atom_scores[k], score, 0.0),
        )

    def read(self, cells: Cells, k: int) -> tuple[Array, Array, Array, Array]:
        """Return each cell's mean score, the ends that it allows, and the log slope at a point.

        A missing cell has a score of NaN, and allows the whole line.
        """
        log_density, score = self._on_curve(cells, k)
        lower, upper = self.atom_intervals
        return (
            self._spread(cells, self.atom_scores[k], score, np.nan),
            self._spread(cells, lower[k], score, -np.inf),
            self._spread(cells, upper[k], score, np.inf),
            self._spread(cells, 0 * self.masses[k], log_density - normal_logpdf(score), 0.0),
        )

    def score_range(self, low: Array, high: Array, k: int) -> Array:
        """Return the ends of the scores whose values lie in each column's closed range.

        Where there are none, the first is above the second.
        """
        below = np.full((2, len(low)), -LAST_SCORE)
        above = -below
        for _ in range(HALVINGS):
            middle = (below + above) / 2
            first, last = self.values(middle, k)
            too_high = np.array([first >= low, last > high])
            above = np.where(too_high, middle, above)
            below = np.where(too_high, below, middle)
        lower = np.where(below[0] == -LAST_SCORE, -np.inf, above[0])
        upper = np.where(above[1] == LAST_SCORE, np.inf, below[1])
        is_empty = above[0] >= below[1]
        return np.where(is_empty, [[1.0], [-1.0]], [lower, upper])

    def values(self, scores: Array, k: int) -> Array:
        """Map normal scores to values."""
        column = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        lower, upper = (ends[k] for ends in self.atom_intervals)
        atom = locate(lower, column, scores)
        values = self.layout.atoms.take(atom)
        if self.curve is not None:
            past = scores > upper.take(atom)
            rest = (past | (scores < lower.take(atom))) & ~self.layout.discrete
            slot = (atom + past)[rest]
            z = scores[rest]
            j = column[rest]
            before, after = (side[k].take(slot) for side in self._atom_mass_around)
            share = self.masses[k, j, -1]
            below = (ndtr(z) - before) / share
            above = (ndtr(-z) - after) / share
            row = self._curve_row[k, j]
            values[rest] = self.curve.quantile(below.clip(TINY, 1), above.clip(TINY, 1), row)
        return values

    @cached_property
    def atom_intervals(self) -> tuple[Array, Array]:
        """The lower and upper score of each atom; both are inf in unused slots."""
        real = np.isfinite(self.layout.atoms)
        mass = self.masses * real
        below, after = self._atom_mass_around
        above = np.append(after[..., 1:], np.zeros_like(after[..., :1]), axis=2)
        below = below.copy()
        if self.curve is not None:
            j, slot = np.nonzero(real & ~self.layout.discrete[:, None])
            _, cdf, sf = self.curve.evaluate(self.layout.atoms[j, slot], self._curve_row[:, j])
            below[:, j, slot] += self.masses[:, j, -1] * cdf
            above[:, j, slot] += self.masses[:, j, -1] * sf
        lower, upper = (
            np.select([left == 0, right == 0], [-np.inf, np.inf], normal_score(left, right))
            for left, right in ((below, above + mass), (below + mass, above))
        )
        return np.where(real, lower, np.inf), np.where(real, upper, np.inf)

    @cached_property
    def atom_scores(self) -> Array:
        """The mean score within each atom's interval."""
        lower, upper = (np.exp(normal_logpdf(end)) for end in self.atom_intervals)
        return divide(lower - upper, self.masses * np.isfinite(self.layout.atoms))

    @cached_property
    def score_variance(self) -> Array:
        """The variance of each column's mean score: 1, less the variance hidden within atoms."""
        lower, upper = (
            np.nan_to_num(end, posinf=FARTHEST_SCORE, neginf=-FARTHEST_SCORE)
            for end in self.atom_intervals
        )
        mass = self.masses * np.isfinite(self.layout.atoms)
        second = mass + lower * np.exp(normal_logpdf(lower)) - upper * np.exp(normal_logpdf(upper))
        return (1 - (second - mass * self.atom_scores**2).sum(axis=2)).clip(min=0)

    @cached_property
    def curve_entropy(self) -> Array:
        """The entropy of each continuous part, which carries the column's unit."""
        entropy = np.zeros(self.masses.shape[:2])
        if self.curve is not None:
            mass = np.diff(self.curve.cdf)
            inner = (entr(mass) + mass * np.log(np.diff(self.curve.knots))).sum(axis=1)
            entropy[:, ~self.layout.discrete] = (inner / mass.sum(axis=1)).reshape(len(entropy), -1)
        return entropy

    @cached_property
    def _curve_row(self) -> Index:
        smooth = ~self.layout.discrete
        return np.arange(len(self.masses))[:, None] * smooth.sum() + np.cumsum(smooth) - 1

    @cached_property
    def _atom_mass_around(self) -> tuple[Array, Array]:
        """The mass of the atoms before each slot, and of those from it on."""
        mass = self.masses * np.isfinite(self.layout.atoms)
        before = np.pad(np.cumsum(mass, axis=2)[..., :-1], ((0, 0), (0, 0), (1, 0)))
        return before, np.cumsum(mass[..., ::-1], axis=2)[..., ::-1].copy()

    def _on_curve(self, cells: Cells, k: int) -> tuple[Array, Array]:
        log_density, score = np.empty((2, len(cells.value)))
        if self.curve is None:
            return log_density, score
        share = self.masses[k, :, -1]
        before, after = self._atom_mass_around
        for start in range(0, len(score), PIECE_CELLS):
            piece = slice(start, start + PIECE_CELLS)
            j = cells.column[piece]
            slot = cells.atoms_below[piece]
            density, below, above = self.curve.evaluate(
                cells.value[piece], self._curve_row[k].take(j)
            )
            if np.isfinite(self.layout.bounds).any():
                # The score on a bound is infinite, so a value there stands half a row inside.
                on_bound = cells.value[piece, None] == self.layout.bounds[j]
                below[on_bound[:, 0]] = above[on_bound[:, 1]] = 0.5 / self.layout.rows
            part = share.take(j)
            log_density[piece] = density + log(share).take(j)
            score[piece] = normal_score(
                before[k].take(slot) + part * below, after[k].take(slot) + part * above
            )
        return log_density, score

    def _spread(self, cells: Cells, of_atom: Array, of_curve: Array, absent: float) -> Array:
        table = np.empty(cells.shape)
        table[:] = of_atom[np.arange(cells.shape[1]), self.layout.commonest]
        flat = table.ravel()
        flat[cells.on_atom] = of_atom.take(cells.atom)
        flat[cells.on_curve] = of_curve
        flat[cells.skipped] = absent
        table[cells.missing] = absent
        return table
