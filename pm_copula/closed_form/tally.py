"""The training distribution of a target, as counts on an even lattice."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.arrays import Array
from pm_copula.closed_form.curve import Curve
from pm_copula.closed_form.histogram import Points
from pm_copula.closed_form.smoothing import kernel_curve

NODES = 513


@dataclass(frozen=True)
class Tally:
    """Each value is shared between its two nearest nodes, so tallies on one range add exactly."""

    low: float
    high: float
    weight: Array

    @classmethod
    def of(cls, values: Array, low: float, high: float, weight: Array | float = 1.0) -> "Tally":
        """Count ``values``, which lie from ``low`` to ``high``."""
        position = ((values - low) / (high - low) * (NODES - 1)).clip(0, NODES - 1)
        left = position.astype(int).clip(max=NODES - 2)
        share = position - left
        counts = np.bincount(left, weight * (1 - share), NODES)
        return cls(low, high, counts + np.bincount(left + 1, weight * share, NODES))

    def __add__(self, other: "Tally") -> "Tally":
        low, high = min(self.low, other.low), max(self.high, other.high)
        first, second = (
            part.weight
            if (part.low, part.high) == (low, high)
            else Tally.of(part.nodes, low, high, part.weight).weight
            for part in (self, other)
        )
        return Tally(low, high, first + second)

    @property
    def nodes(self) -> Array:
        """The lattice."""
        return np.linspace(self.low, self.high, NODES)

    def quantile(self, level: Array) -> Array:
        """Return quantiles; the first is ``low`` and the last ``high``."""
        # A trace of weight everywhere makes the quantile continuous across gaps.
        weight = self.weight + 1e-3 * self.weight.sum() / NODES
        rank = np.cumsum(weight) - weight / 2
        return np.interp(rank[0] + level * (rank[-1] - rank[0]), rank, self.nodes)

    def smoothed(self) -> Curve:
        """Return the kernel estimate with Scott's bandwidth, and Gaussian tails.

        Heavier tails would let an outlying row be explained by an absurd target, because the
        predictive widens away from the training targets.
        """
        points = Points(self.nodes[None], self.weight[None], np.zeros((1, NODES)))
        count, _, scatter = points.moments()
        scale, unbounded = np.sqrt(scatter / count), np.array([[-np.inf, np.inf]])
        width = np.maximum(scale * count**-0.2, (self.high - self.low) / (NODES - 1))
        curve = kernel_curve(points, width, scale, unbounded, unbounded, knots=129, t_rows=1e-4)
        return curve.with_tails(("gaussian", "gaussian"))
