"""Continuous distributions whose cdf is a monotone spline between two tails.

References
----------
Gregory and Delbourgo (1982). Piecewise rational quadratic interpolation to monotonic data. IMA
Journal of Numerical Analysis 2, 123-130.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pm_copula.closed_form.core.arrays import Array, Index, locate
from pm_copula.closed_form.marginals.tail_models import TAILS

# Nearer to zero, a float's own step would make a segment's density overflow.
NEAR_ZERO = 1e-100


class _Segment(NamedTuple):
    """A piece of spline: from ``x0`` over ``width``, its cdf and slope go from y0, d0 to y1, d1."""

    x0: Array
    width: Array
    y0: Array
    y1: Array
    d0: Array
    d1: Array


@dataclass(frozen=True)
class Curve:
    """A stack of distributions, one a row; the ``row`` of each method picks among them.

    Between knots the cdf is the rational-quadratic spline with the given values and slopes. It is
    smooth, strictly increasing and has a closed-form inverse. The mass that it leaves,
    ``cdf[:, 0]`` and ``1 - cdf[:, -1]``, goes to the tails; where it is zero, the edge is a bound.
    ``knots``, ``cdf`` and ``pdf`` are ``(row, knot)``, and ``tail_scale`` is ``(row, 2)``.
    """

    knots: Array
    cdf: Array
    pdf: Array
    tail_scale: Array
    tails: tuple[str, str]

    def select(self, rows: list[int] | Index) -> "Curve":
        """Return the stack of some rows."""
        arrays = (self.knots, self.cdf, self.pdf, self.tail_scale)
        knots, cdf, pdf, tail_scale = (array[rows] for array in arrays)
        return Curve(knots, cdf, pdf, tail_scale, self.tails)

    def with_tails(self, tails: tuple[str, str]) -> "Curve":
        """Return the curves with other tail models, scaled to keep the density continuous."""
        mass = abs(self.cdf[:, [0, -1]] - [0, 1]).clip(min=1e-300)
        edges = [
            TAILS[name].log_density(np.ones(len(mass)), m)
            for name, m in zip(tails, mass.T, strict=True)
        ]
        return Curve(self.knots, self.cdf, self.pdf, np.exp(edges).T / self.pdf[:, [0, -1]], tails)

    def with_short_tails(self) -> "Curve":
        """Return the curves with exponential tails, whose scale is at most the paper's."""
        middles = (self.knots[:, 1:] + self.knots[:, :-1]) / 2
        mean = np.average(middles, axis=1, weights=np.diff(self.cdf), keepdims=True)
        curve = self.with_tails(("exponential", "exponential"))
        from_mean = abs(self.knots[:, [0, -1]] - mean)
        return replace(curve, tail_scale=np.minimum(curve.tail_scale, from_mean))

    def evaluate(self, x: ArrayLike, row: ArrayLike = 0) -> tuple[Array, Array, Array]:
        """Return the log density at ``x``, the mass below it and the mass above it."""
        x, row = np.broadcast_arrays(np.atleast_1d(np.asarray(x, float)), np.asarray(row, np.intp))
        x0, width, y0, y1, d0, d1 = self._segment(self.knots, row, x)
        position = (x - x0) / width
        t = position.clip(0, 1)
        secant = (y1 - y0) / width
        both = t * (1 - t)
        weight = secant / (secant + (d0 + d1 - 2 * secant) * both)
        log_density = np.log(
            weight * (weight * (d1 * t**2 + 2 * secant * both + d0 * (1 - t) ** 2))
        )
        below = y0 + width * weight * (secant * t**2 + d0 * both)
        above = 1 - y1 + width * weight * (secant * (1 - t) ** 2 + d1 * both)

        for side, outside in enumerate((position < 0, position > 1)):
            if outside.any():
                log_density[outside], beyond = self._tail(side, x[outside], row[outside])
                near, far = (below, above) if side == 0 else (above, below)
                near[outside], far[outside] = beyond, 1 - beyond
        return log_density, below, above

    def quantile(self, below: ArrayLike, above: ArrayLike, row: ArrayLike = 0) -> Array:
        """Invert the cdf. ``above`` is ``1 - below``, given apart to keep the right tail exact."""
        below, above, row = np.broadcast_arrays(np.atleast_1d(below), above, row)
        x0, width, y0, y1, d0, d1 = self._segment(self.cdf, row, below)
        share = ((below - y0) / (y1 - y0)).clip(0, 1)
        # In units of the secant, the position t solves (1 - b) t² + b t = share.
        secant = (y1 - y0) / width
        b = (d0 * (1 - share) - d1 * share) / secant + 2 * share
        size = np.maximum(abs(b), 1)  # keeps the square within range
        root = size * np.sqrt(((b / size) ** 2 + 4 * share * (1 - b) / size / size).clip(min=0))
        # Of the two forms of the quadratic's root, take the one that does not cancel.
        top = np.where(b > 0, 2 * share, root - b)
        x = x0 + width * top / np.where(b > 0, b + root, 2 * (1 - b))

        for side, beyond in enumerate((below, above)):
            edge, mass, scale = self._edge(side, row)
            tail = beyond < mass
            with np.errstate(divide="ignore", over="ignore"):
                stretch = TAILS[self.tails[side]].stretch(beyond[tail], mass[tail])
            x[tail] = edge[tail] + (2 * side - 1) * scale[tail] * (stretch - 1)
        return x

    def _segment(self, table: Array, row: Index, value: Array) -> _Segment:
        left = locate(table, row, value, table.shape[1] - 1)
        right = left + 1
        x0 = self.knots.take(left)
        return _Segment(
            x0=x0,
            width=self.knots.take(right) - x0,
            y0=self.cdf.take(left),
            y1=self.cdf.take(right),
            d0=self.pdf.take(left),
            d1=self.pdf.take(right),
        )

    def _edge(self, side: int, row: Index) -> tuple[Array, Array, Array]:
        return self.knots[row, -side], abs(side - self.cdf[row, -side]), self.tail_scale[row, side]

    def _tail(self, side: int, x: Array, row: Index) -> tuple[Array, Array]:
        edge, mass, scale = self._edge(side, row)
        bounded = mass == 0
        mass = np.where(bounded, 0.25, mass)  # any valid mass: the result there is replaced
        tail = TAILS[self.tails[side]]
        stretch = 1 + abs(x - edge) / scale
        with np.errstate(over="ignore"):
            log_density = tail.log_density(stretch, mass) - np.log(scale)
            beyond = np.exp(tail.log_beyond(stretch, mass))
        return np.where(bounded, -np.inf, log_density), np.where(bounded, 0, beyond)


def rising(knots: Array) -> Array:
    """Part knots that rounding has made equal, keeping the first and, if possible, the last."""
    tied = (np.diff(knots) <= 0).any(axis=1)
    parted = knots[tied]
    for i in range(1, knots.shape[1] if tied.any() else 0):
        before = parted[:, i - 1]
        step = 2 * np.spacing(abs(before) + NEAR_ZERO)
        parted[:, i] = np.maximum(parted[:, i], before + step)
    knots = knots.copy()
    knots[tied] = parted
    return knots
