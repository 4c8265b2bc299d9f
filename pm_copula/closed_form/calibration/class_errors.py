"""What a classifier keeps of its held-out rows, for ``observe`` and ``separation``."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.calibration.overlap import separation_ceiling
from pm_copula.closed_form.calibration.verdicts import Verdicts
from pm_copula.closed_form.core.arrays import Array, Index


@dataclass(frozen=True)
class ClassErrors:
    """A classifier's ``verdicts``, and the most ``separation`` of each pair that they bear out."""

    verdicts: Verdicts
    separation: Array

    @classmethod
    def of(
        cls,
        log_likelihood: Array,
        true: Index,
        tuned: bool,
        weight: Array,
        design_effect: float = 1.0,
    ) -> "ClassErrors":
        """Summarise held-out rows by the ``(rows, classes)`` likelihood that Bayes' rule uses."""
        verdicts = Verdicts.of(log_likelihood, true, tuned, weight, design_effect)
        return cls(verdicts, separation_ceiling(log_likelihood, true))

    def pooled(self, other: "ClassErrors", share: float) -> "ClassErrors":
        """Join with the record of other rows of the same classes, this ``share`` of all."""
        ours = self.verdicts.per_class(len(self.separation)) > 0
        theirs = other.verdicts.per_class(len(self.separation)) > 0
        weight = np.where(np.outer(ours, ours), share, 1.0) * np.outer(theirs, theirs)
        separation = self.separation + weight * (other.separation - self.separation)
        return ClassErrors(self.verdicts + other.verdicts, separation)
