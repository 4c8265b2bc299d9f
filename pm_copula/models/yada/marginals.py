"""The marginals that YADA may choose among, and their fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.closed_form.latent.training import MOST_DRAWN
from pm_copula.closed_form.marginals.by_class import ClassMarginals
from pm_copula.closed_form.marginals.layout import Counts, Layout
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows
from pm_copula.data.source import Source
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.training import TrainingRows

OWN = "each class's own"
SHARED = "shared"
NORMAL = "plain"


@dataclass(frozen=True)
class Marginals:
    """Fits marginals with the point masses of the ``training`` rows of a ``source``.

    ``tails`` are those of kernel estimates, if they are not to keep their own.
    """

    source: Source
    training: TrainingRows
    coding: Coding
    smoothing: str | tuple[str, str]
    tails: tuple[str, str] | None

    @cached_property
    def _counted(self) -> tuple[Layout, Callable[[Rows], Counts], Counts]:
        some = self.training.thinned(TUNING_ROWS)
        values = self.coding.expand(some.rows.features)
        layout, edges = Layout.of(
            values, some.classes, self.coding.declared, some.person, some.has_groups
        )
        count = partial(_count, self.coding, layout, edges, len(self.source.class_rows))
        counts = self.source.reduce(count)
        return layout.settled(counts), count, counts

    @cached_property
    def flagged(self) -> Mask:
        """Mark the columns of over two unordered levels, of which components have shares."""
        return np.bincount(self.coding.source) > 1

    def scores(self, name: str, is_mixed: bool, source: Source) -> CopulaScores:
        """Fit one kind of marginals, for several components if ``is_mixed``."""
        layout, count, whole = self._counted
        counts = whole if source is self.source else source.reduce(count)
        smoothing = "normal" if name == NORMAL else self.smoothing
        marginals = ClassMarginals.fit(
            layout, counts if name == OWN else counts.pooled(), smoothing
        )
        if self.tails:
            marginals = marginals.with_tails(self.tails)
        elif is_mixed and smoothing == "local" and marginals.curve:
            # A component may reach far higher scores than a standard normal does, and a long tail
            # would make absurd values of them.
            marginals = replace(marginals, curve=marginals.curve.with_short_tails())
        return CopulaScores(source.schema, self.coding, marginals, self.flagged & (name != OWN))

    def options(
        self, components: int | None, is_mixed: bool = False
    ) -> Mapping[str, Callable[[Source], CopulaScores]]:
        """Return what fits each kind to a source, by name. The paper's model has only the first."""
        layout = self._counted[0]
        names = [SHARED]
        if self.smoothing == "local" and not layout.discrete.all():
            names.append(NORMAL)
        classes = len(self.source.class_rows)
        # A class cannot have a marginal of its own for a feature that it has hardly seen.
        presence = Presence.of(self.training.rows.features, self.training.classes, classes)
        if (classes > 1 and presence.known.all()) or (classes == 1 and self.flagged.any()):
            names.append(OWN)
        if (
            layout.has_atoms & ~self.flagged[self.coding.source]
        ).sum() > MOST_DRAWN and OWN in names:
            names = [OWN]  # mean scores stand for intervals only where those are the class's own
        return {
            name: partial(self.scores, name, is_mixed)
            for name in ([OWN] if components == 1 else names)
        }


def _count(coding: Coding, layout: Layout, edges: Array, classes: int, rows: Rows) -> Counts:
    return layout.count(edges, classes, coding.expand(rows.features), rows.classes, rows.weight)
