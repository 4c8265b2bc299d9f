"""How unusual a row is for a class, measured against rows held out while fitting."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.arrays import Array, Index, divide

# A class with fewer held-out rows than this borrows the other classes' to measure against.
LEAST_ROWS = 100


@dataclass(frozen=True)
class Reference:
    """Sorted scores of held-out rows, with their classes and each class's typical score."""

    centre: Array
    surprise: Array
    surprise_labels: Index
    distance: Array
    distance_labels: Index

    @classmethod
    def of(
        cls, surprises: Array, share: Array, squared: Array, labels: Index, classes: int
    ) -> "Reference":
        """Summarise held-out rows."""
        per_row = divide(surprises, share)
        centre = np.array([np.median(per_row[labels == k]) for k in range(classes)])
        centre = np.where(np.bincount(labels, minlength=classes) >= 10, centre, np.median(per_row))
        standard, distance = _standardised(surprises, share, centre[labels]), divide(squared, share)
        first, second = np.argsort(standard), np.argsort(distance)
        return cls(centre, standard[first], labels[first], distance[second], labels[second])

    def p_value(self, surprises: Array, share: Array, k: int) -> Array:
        """Return the share of held-out rows that were at least as surprising, counting this one."""
        standard = _standardised(surprises, share, self.centre[k])
        p_value = _share_above(self.surprise, self.surprise_labels == k, standard)
        return np.where((share == 0) & np.isfinite(surprises), 1.0, p_value)

    def distance_share(self, squared: Array, share: Array, k: int) -> Array:
        """Return the same share for the Mahalanobis distance: the paper's empirical score."""
        return _share_above(self.distance, self.distance_labels == k, divide(squared, share))


def _standardised(surprises: Array, share: Array, centre: Array) -> Array:
    return (surprises - centre * share) / np.sqrt(share.clip(min=1e-9))


def _share_above(ordered: Array, own: np.ndarray, scores: Array) -> Array:
    ordered = ordered[own] if own.sum() >= LEAST_ROWS else ordered
    return (1 + len(ordered) - np.searchsorted(ordered, scores - 1e-9)) / (len(ordered) + 1)
