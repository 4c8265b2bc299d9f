"""How many training rows had each feature, and what follows where they were few.

Held-out rows cannot judge such a feature, because they lack it too.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide

# The error of a mean and a variance from fewer rows costs more than a typical feature tells.
ENOUGH_FOR_A_MARGINAL = 15
# Held-out rows do judge a feature that is seen this often, as a share of the class's fullest one.
COMPARABLE_SHARE = 1 / 3
# A regression on the other features needs about two rows a coefficient, and some to spare.
ROWS_PER_COEFFICIENT = 2
SPARE_ROWS = 20


@dataclass(frozen=True)
class Presence:
    """Of the ``rows`` of each class, ``(classes,)``, so many were ``seen`` with each feature.

    ``seen`` is ``(classes, features)``. Targets count as one class.
    """

    rows: Array
    seen: Array

    @classmethod
    def of(cls, features: Array, labels: Index, classes: int) -> "Presence":
        """Count the cells of ``(rows, features)`` that are not NaN."""
        rows = np.bincount(labels, minlength=classes).astype(float)
        seen = np.repeat(rows[:, None], features.shape[1], axis=1)
        if np.isnan(features.sum()):
            row, column = np.nonzero(np.isnan(features))
            gaps = np.bincount(labels[row] * features.shape[1] + column, minlength=seen.size)
            seen -= gaps.reshape(seen.shape)
        return cls(rows, seen)

    def __add__(self, other: "Presence") -> "Presence":
        return Presence(self.rows + other.rows, self.seen + other.seen)

    @property
    def share(self) -> Array:
        """The share of all rows that have each feature."""
        return self.seen.sum(axis=0) / self.rows.sum()

    @cached_property
    def known(self) -> Mask:
        """Whether each class has seen enough of each feature to be judged by it."""
        comparable = COMPARABLE_SHARE * self.seen.max(axis=1, keepdims=True)
        return self.seen >= np.minimum(ENOUGH_FOR_A_MARGINAL, comparable)


def doubting_rows(seen: Array, rows: Array | float, coefficients: int) -> Array:
    """Return how many made-up rows, in which a feature is unrelated to all else, it should get.

    They top up the rows that have ``seen`` it to what its regression on so many ``coefficients``
    needs, and fade to none for a feature that half of the ``rows`` have.
    """
    needed = np.minimum(SPARE_ROWS + ROWS_PER_COEFFICIENT * coefficients, rows)
    rarity = 1 - 2 * divide(seen, rows)
    return (needed - seen).clip(min=0) * rarity.clip(min=0)
