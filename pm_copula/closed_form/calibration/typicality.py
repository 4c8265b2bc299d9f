"""How unusual a row is, measured against rows that were held out while fitting.

References
----------
Vovk, Gammerman and Shafer (2005). Algorithmic Learning in a Random World, on conformal p-values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import Array, Index, divide
from pm_copula.closed_form.core.order_statistics import evenly

# Scores that differ by less than this tie, so that rounding error cannot decide between them.
TIE = 1e-9


@dataclass(frozen=True)
class Reference:
    """The sorted scores of held-out rows, each a sum over the cells that the row has.

    A row with only a ``share`` of its cells is put on the scale of a complete one: its score less
    that share of the ``centre``, over the root of the share.
    """

    centre: float
    ordered: Array

    @classmethod
    def of(cls, scores: Array, share: Array, weight: Array) -> "Reference":
        """Summarise held-out rows, given as ``(rows,)``. A score may be infinite."""
        scores, share, weight = (part[share > 0] for part in (scores, share, weight))
        finite = np.isfinite(scores)
        centre = float(np.median(scores[finite] / share[finite])) if finite.any() else 0.0
        standard = (scores - centre * share) / np.sqrt(share)
        order = np.argsort(standard)
        # Even quantiles of weighted rows stand for them.
        cumulative = np.cumsum(weight[order])
        levels = (np.arange(len(order)) + 0.5) * weight.sum() / max(len(order), 1)
        return cls(centre, standard[order][np.searchsorted(cumulative, levels)])

    def p_value(self, scores: Array, share: Array) -> Array:
        """Return the share of held-out rows that scored at least as high, counting this one."""
        standard = divide(scores - self.centre * share, np.sqrt(share), otherwise=np.inf)
        higher = len(self.ordered) - np.searchsorted(self.ordered, standard - TIE)
        empty = (share == 0) & (scores <= 0)
        return np.where(empty, 1.0, (1 + higher) / (len(self.ordered) + 1))

    def pooled(self, other: "Reference", share: float) -> "Reference":
        """Join with the reference of other rows, which are this ``share`` of all."""
        centre = self.centre + share * (other.centre - self.centre)
        size = min(len(self.ordered) + len(other.ordered), TUNING_ROWS)
        parts = []
        for part, weight in ((self, 1 - share), (other, share)):
            count = min(len(part.ordered), round(weight * size))
            parts.append(part.ordered[evenly(len(part.ordered), count)] + part.centre - centre)
        return Reference(centre, np.sort(np.concatenate(parts)))


def p_values(references: Sequence[Reference], classes: Index, scores: Array, share: Array) -> Array:
    """Rank each row among its own class; past all of those, the other classes' rows count too."""
    every = np.sort(np.concatenate([reference.ordered for reference in references]))
    centre = np.mean([reference.centre for reference in references if len(reference.ordered)] or 0)
    p_value = np.empty(len(scores))
    for k in np.unique(classes):
        own, reference = classes == k, references[k]
        among_own = reference.p_value(scores[own], share[own])
        pooled = Reference(reference.centre if len(reference.ordered) else float(centre), every)
        among_all = pooled.p_value(scores[own], share[own])
        is_past = among_own * (len(reference.ordered) + 1) < 1.5
        p_value[own] = np.where(is_past, np.minimum(among_own, among_all), among_own)
    return p_value
