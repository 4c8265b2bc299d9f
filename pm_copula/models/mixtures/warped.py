"""What the two ``Copula`` models share: their options, and the fit of their warps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.marginals.layout import Counts, Layout
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows
from pm_copula.data.source import Source
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import estimate
from pm_copula.models.mixtures.warp_scores import WarpScores
from pm_copula.models.training import TrainingRows

# Ranks tame skewed columns, but bend relations that are straight on the plain scale.
WARPS = {"ranks": Warp.fit, "plain": Warp.straight}


@dataclass(frozen=True)
class Warps:
    """Fits warps of the features, and of a target, on bins that the ``training`` rows place.

    The covariates' effects are estimated beside those of the classes, or of the target's ``basis``.
    """

    training: TrainingRows
    basis: Basis | None = None

    @cached_property
    def coding(self) -> Coding:
        """How the features, and then a target, become numbers."""
        schema = self.training.schema
        features = Coding.indicators(schema.features, drop_first=False).checked()
        if not self.basis:
            return features
        return Coding.indicators((*schema.features, schema.columns[-1]), drop_first=False)

    @cached_property
    def _count(self) -> tuple[Layout, Callable[[Rows], Counts]]:
        some = self.training.thinned(TUNING_ROWS)
        # Bounds belong to YADA's marginals; here every value is just a number.
        declared = [column._replace(bounds=(-np.inf, np.inf)) for column in self.coding.declared]
        values = _coded(self.coding, some.rows)
        layout, edges = Layout.of(values, 0 * some.classes, declared, some.person, some.has_groups)
        return layout, partial(_counted, self.coding, layout, edges)

    def design(self, name: str, source: Source) -> Design:
        """Return the linear model's design, on the features under one of ``WARPS``."""
        return self._fitted(name, source)[0]

    def _fitted(self, name: str, source: Source) -> tuple[Design, Warp, Array]:
        layout, count = self._count
        counts = source.reduce(count)
        warp = WARPS[name](layout, counts)
        features = np.flatnonzero(self.coding.source < len(source.schema.features))
        design = Design(source.schema, self.basis, True, warp.select(features))
        return design, warp, layout.constants(counts)

    def scores(self, name: str, source: Source) -> WarpScores:
        """Return the scores under one of ``WARPS``."""
        design, warp, constant = self._fitted(name, source)
        scored = np.isnan(constant)
        if self.basis:
            scored[-1] = True
        effects = None
        if source.schema.covariates:
            fitted = estimate(
                design, source, "auto", final=len(self.training) <= int(source.class_rows.sum())
            )
            own = fitted.posterior.of_last(len(design.covariate_coding.source))
            M = np.zeros((len(own.M), len(design.feature_coding.source)))
            M[:, fitted.kept] = own.M
            spread = own.spread * self.training.design_effect / source.schema.row_variance
            effects = replace(own, M=M[:, scored[: M.shape[1]]], spread=spread)
        warp = warp.select(np.flatnonzero(scored))
        return WarpScores(source.schema, self.coding, warp, scored, constant, effects)

    @property
    def options(self) -> Mapping[str, Any]:
        """What fits each kind of scores to a source, by name."""
        return {name: partial(self.scores, name) for name in WARPS}


def _coded(coding: Coding, rows: Rows) -> Array:
    has_target = len(coding.columns) > rows.features.shape[1]
    return coding.expand(
        np.column_stack([rows.features, rows.label]) if has_target else rows.features
    )


def _counted(coding: Coding, layout: Layout, edges: Array, rows: Rows) -> Counts:
    return layout.count(edges, 1, _coded(coding, rows), np.zeros(len(rows), np.intp), rows.weight)
