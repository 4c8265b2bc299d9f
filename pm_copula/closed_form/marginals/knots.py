"""Where the spline of a kernel estimate gets its knots."""

from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask, interpolate_rows
from pm_copula.closed_form.marginals.points import Points

# The share of the knots that is spread evenly, so that gaps and tails get some.
EVEN_SHARE = 0.2
# For placing knots, a kernel is a box that reaches this many bandwidths to each side.
BOX_REACH = 2.0


class Knots(NamedTuple):
    """How many knots, and the least share of them that is spaced by mass.

    The others follow the square root of the density, which suits a smooth curve best. Alone, they
    would pass over rows that crowd into a speck of the range. Unless it ``adapts``, the share stays
    the least.
    """

    size: int
    by_mass: float = 0.0
    adapts: bool = True


def place_knots(kernels: Points, far: Mask, scale: Array, ends: Array, knots: Knots) -> Array:
    """Return ``(row, knot)`` places between the ``(row, 2)`` ends."""
    start = ends[:, :1]
    stop = ends[:, 1:]
    width = np.sqrt(kernels.variance)
    left = kernels.location - BOX_REACH * width
    right = kernels.location + BOX_REACH * width
    axis = _Axis.around(left, right, far, scale)
    height = kernels.weight / (axis.forward(right) - axis.forward(left))
    sides = axis.forward(np.hstack([start, left, right, stop]).clip(start, stop))

    order = np.argsort(sides, axis=1)
    sides = np.take_along_axis(sides, order, axis=1)
    jumps = np.pad(np.hstack([height, -height]), ((0, 0), (1, 1)))
    density = np.cumsum(np.take_along_axis(jumps, order, axis=1), axis=1)[:, :-1]
    # Between boxes the running sum leaves rounding error, which is no density.
    density = np.where(density > 1e-9 * height.max(axis=1, keepdims=True), density, 0)

    lengths = np.diff(sides)
    smooth = (1 - EVEN_SHARE) * _running(np.sqrt(density) * lengths) + EVEN_SHARE * _running(
        lengths
    )
    # Mass is counted where the boxes open and close, so that no rounding loses the widest ones.
    masses = np.pad(np.hstack([kernels.weight, kernels.weight]), ((0, 0), (1, 1)))
    masses = np.take_along_axis(masses, order, axis=1)
    by_mass = _running(masses[:, 1:] + masses[:, :-1])
    # Rows that span many orders of magnitude are mostly passed over, and need more.
    passed_over = np.ptp(by_mass - smooth, axis=1, keepdims=True)
    is_crowded = (passed_over > 0.5) & (knots.by_mass > 0 and knots.adapts)
    share = np.where(is_crowded, passed_over.clip(knots.by_mass, 1 - EVEN_SHARE), knots.by_mass)
    measure = (1 - share) * smooth + share * by_mass
    return axis.backward(interpolate_rows(np.linspace(0, 1, knots.size), measure, sides))


def _running(steps: Array) -> Array:
    """Return running sums that go from 0 to 1."""
    total = np.pad(np.cumsum(steps, axis=1), ((0, 0), (1, 0)))
    return total / total[:, -1:]


class _Axis(NamedTuple):
    """Plain between ``low`` and ``high``, and logarithmic beyond: far values take up little."""

    low: Array
    high: Array
    scale: Array

    @classmethod
    def around(cls, left: Array, right: Array, far: Mask, scale: Array) -> "_Axis":
        low = np.where(far, np.inf, left).min(axis=1, keepdims=True)
        high = np.where(far, -np.inf, right).max(axis=1, keepdims=True)
        has_far = far.any(axis=1, keepdims=True)
        return cls(np.where(has_far, low, -np.inf), np.where(has_far, high, np.inf), scale)

    def forward(self, x: Array) -> Array:
        inner = x.clip(self.low, self.high)
        return inner + self.scale * np.arcsinh((x - inner) / self.scale)

    def backward(self, place: Array) -> Array:
        inner = place.clip(self.low, self.high)
        return inner + self.scale * np.sinh((place - inner) / self.scale)
