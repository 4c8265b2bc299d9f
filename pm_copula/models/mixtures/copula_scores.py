"""YADA's scores: data-driven marginals, in which a point mass is an interval of scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.marginals.by_class import ClassMarginals
from pm_copula.closed_form.marginals.layout import SKIPPED
from pm_copula.data.cells import level_array
from pm_copula.data.column import UNSEEN
from pm_copula.data.level_coding import Coding
from pm_copula.data.results import as_draws, per_class
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.mixtures.scores import Reading


@dataclass(frozen=True)
class CopulaScores:
    """``marginals`` has one class if all share them. The ``flagged`` features have no scores.

    ``ranges``, ``(2, classes, coded columns)``, are the ends of the scores of missing cells.
    """

    schema: Schema
    coding: Coding
    marginals: ClassMarginals
    flagged: Mask
    ranges: Array | None = None

    @cached_property
    def scored(self) -> Mask:
        """Mark the coded columns that have a score."""
        return ~self.flagged[self.coding.source]

    @cached_property
    def source(self) -> Index:
        """The feature of each score."""
        return self.coding.source[self.scored]

    @cached_property
    def _levels(self) -> dict[int, Index]:
        """For each flagged feature, its levels in the order in which they are asked for."""
        asked = {int(j): self.coding.asked[j] for j in np.flatnonzero(self.flagged)}
        return {j: np.r_[a, np.setdiff1d(np.arange(len(a) + 1), a)] for j, a in asked.items()}

    @cached_property
    def column(self) -> Index:
        """The feature of each flag."""
        return np.flatnonzero(self.flagged).repeat([len(x) for x in self._levels.values()])

    @cached_property
    def _constant(self) -> Mask:
        layout = self.marginals.layout
        return layout.discrete & np.isinf(layout.atoms[:, 1])

    @property
    def intervals(self) -> int:
        """How many scores may be known only within an interval."""
        return int((self.marginals.layout.has_atoms & ~self._constant & self.scored).sum())

    @property
    def is_shared(self) -> bool:
        """Whether all classes read a row alike."""
        return len(self.marginals.masses) == 1

    def own(self, k: int) -> int:
        """Return the class of ``marginals`` that class ``k`` uses."""
        return 0 if self.is_shared else k

    def completions(self, rows: Rows) -> Iterator[tuple[float, Rows]]:
        """Yield the rows, which have no covariates."""
        yield 0.0, rows

    def read(self, rows: Rows) -> Callable[[int], Reading]:
        """Return the rows as each class reads them."""
        marginals, layout = self.marginals, self.marginals.layout
        cells = layout.cells(self.coding.expand(rows.features))
        new_level = (rows.features == UNSEEN) & [c.form == "level" for c in self.coding.columns]
        each = (rows.features[:, [j]] == levels for j, levels in self._levels.items())
        flags = np.hstack([np.zeros((len(rows), 0)), *each])
        is_boxed = layout.has_atoms & ~self._constant

        @cache
        def of_class(k: int) -> Reading:
            scores, lower, upper, log_slope = marginals.read(cells, k)
            scores[:, self._constant] = np.nan
            boxed, resolved = is_boxed, marginals.score_variance[k]
            if self.ranges is not None:
                low, high = self.ranges[:, k]
                lower, upper = (
                    np.where(cells.missing, low, lower),
                    np.where(cells.missing, high, upper),
                )
                boxed = boxed | np.isfinite(low) | np.isfinite(high)
            kept = np.flatnonzero(boxed & self.scored)
            position = np.flatnonzero(boxed[self.scored])
            ends = lower.take(kept, axis=1), upper.take(kept, axis=1)
            box = Box(position, *ends, resolved[kept]) if len(kept) else None
            log_slope += cells.penalty if len(cells.penalised) else 0
            log_slope = self.coding.total(log_slope) - layout.surprise * new_level
            entropy = marginals.curve_entropy[k, cells.column]
            log_unit = np.bincount(cells.on_curve // cells.shape[1], entropy, len(rows))
            scores = scores if self.scored.all() else scores[:, self.scored]
            return Reading(Cases(scores, flags, np.ones(len(rows)), box), log_slope, log_unit)

        return lambda k: of_class(self.own(k))

    def values(self, cases: Cases, rows: Rows, k: int) -> Array:
        """Turn complete cases into features."""
        scores = np.zeros((len(cases), len(self.scored)))
        scores[:, self.scored] = cases.scores
        values = self.coding.collapse(self.marginals.values(scores, self.own(k)))
        for j, levels in self._levels.items():
            values[:, j] = levels[cases.flags[:, self.column == j].argmax(axis=1)]
        return values

    def within(self, low: Array, high: Array) -> "CopulaScores":
        """Read each missing feature as lying in its closed range."""
        ends = self.coding.expand_ranges(low, high)
        each = [self.marginals.score_range(*ends, k) for k in range(len(self.marginals.masses))]
        return replace(self, ranges=np.stack(each, axis=1))

    def spelt_out(self, mixture: Mixture, k: int) -> Mixture:
        """Return a class's mixture over the scores of all the coded columns."""
        thresholds = self.marginals.atom_intervals[1][self.own(k), ~self.scored, 0]
        return mixture.spelt_out(self.scored, thresholds)

    def drawn(self, rng: np.random.Generator, mixtures: tuple[Mixture, ...]) -> "CopulaScores":
        """Draw the marginals' shape, unless several components do. Means and variances move it."""
        if max(map(len, mixtures)) > 1:
            return self
        rows = np.array([mixture.rows.sum() for mixture in mixtures])
        marginals = self.marginals.drawn(rng, rows.sum(keepdims=True) if self.is_shared else rows)
        return self if marginals is self.marginals else replace(self, marginals=marginals)

    def variables(
        self, draws: list[tuple[Mixture, ...]], maps: Iterable["CopulaScores"]
    ) -> xr.Dataset:
        """Describe each draw by each class's latent correlation."""
        values = np.array([self.correlations(mixtures) for mixtures in draws])
        names = level_array(self.coding.names)
        correlation = as_draws(values, ("category", "feature", "other_feature"))
        correlation = correlation.assign_coords(feature=names, other_feature=names)
        return xr.Dataset({"correlation": per_class(correlation, self.schema.classes)})

    def correlations(self, mixtures: tuple[Mixture, ...]) -> Array:
        """Return each class's correlation of the scores of all the coded columns."""
        covariance = np.array([self.spelt_out(m, k).moments()[1] for k, m in enumerate(mixtures)])
        scale = np.sqrt(np.einsum("kii->ki", covariance))
        return covariance / (scale[:, :, None] * scale[:, None])

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the features as ``dist`` takes them: a skipped question is missing."""
        coded = self.coding.expand(rows.features)
        return np.where(coded == SKIPPED, np.nan, coded), self.coding.names
