"""One-dimensional posteriors, each integrated on nodes of its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, interpolate_rows

# log_density(t, rows) evaluates the given rows at t, of shape (len(rows) or 1, nodes).
LogDensity = Callable[[Array, Index], Array]

# A cubic basis gives at most three modes, and a prior's spike one more.
MAX_MODES = 4
# Nodes about a mode, in units of its width: a tenth apart at the centre, reaching far out.
AROUND_MODE = 2 * np.sinh(np.linspace(-5, 5, 181))
# A density this many nats below the peak holds no mass that a summary would show.
NEGLIGIBLE = 25.0
# The coarse nodes already follow a peak from which their density drops by less than this.
FOLLOWED_DROP = 0.02
# Each zoom narrows a bracket fourfold, so the last one leaves a trillionth of it.
ZOOM_NODES = 9
MAX_ZOOMS = 20
# Drops of the log density within a bracket. Below the first a peak is a parabola, whose width can
# be read; the second bounds the width of a flat one; below the third its top has been found.
PARABOLIC_DROP = 1.0
LEAST_DROP = 0.005
FOUND_DROP = 1e-4
# A shared grid may leave out this much of each posterior on either side.
UNSHOWN_MASS = 1e-6


@dataclass(frozen=True)
class Densities:
    """Normalised densities on sorted ``nodes``, integrated by the trapezoid rule.

    ``log_normaliser`` is ``(rows,)``, and the others are ``(rows, nodes)``.
    """

    nodes: Array
    density: Array
    cdf: Array
    log_normaliser: Array

    @classmethod
    def of(cls, nodes: Array, log_density: Array) -> "Densities":
        """Normalise each row; all may share one row of ``nodes``."""
        peak = log_density.max(axis=1, keepdims=True)
        density = np.exp(log_density - peak)
        areas = (density[:, 1:] + density[:, :-1]) * (np.diff(nodes) / 2)
        cdf = np.zeros_like(density)
        np.cumsum(areas, axis=1, out=cdf[:, 1:])
        total = cdf[:, -1:]
        return cls(
            nodes=np.broadcast_to(nodes, density.shape),
            density=density / total,
            cdf=cdf / total,
            log_normaliser=(peak + np.log(total))[:, 0],
        )

    def mode(self) -> Array:
        """Return the highest node."""
        return self.nodes[np.arange(len(self.nodes)), self.density.argmax(axis=1)]

    def mean_and_sd(self) -> tuple[Array, Array]:
        """Return the first two moments."""
        # Measured from the mode, a narrow posterior far from zero keeps its digits.
        mode = self.mode()
        offset = self.nodes - mode[:, None]
        gaps = np.pad(np.diff(self.nodes), ((0, 0), (1, 1)))
        moment = offset * self.density * (gaps[:, 1:] + gaps[:, :-1]) / 2
        shift = moment.sum(axis=1)
        variance = np.einsum("ij,ij->i", moment, offset) - shift**2
        return mode + shift, np.sqrt(variance.clip(min=0))

    def quantile(self, level: Array) -> Array:
        """Return quantiles at levels that are shared, or given for each row."""
        return interpolate_rows(level, self.cdf, self.nodes)


class _Nodes(NamedTuple):
    """Targets, the log density there and the spacing that each asks for: all ``(rows, nodes)``."""

    place: Array
    log_density: Array
    pitch: Array


class _Peaks(NamedTuple):
    """One peak of each of some rows, all as ``(rows,)``. Its ``width`` is a normal's sd."""

    place: Array
    height: Array
    width: Array


def adapt(log_density: LogDensity, coarse: Array, rows: int) -> tuple[Densities, Array]:
    """Add fine nodes around each row's modes, within the ``(rows or 1, nodes)`` ``coarse`` ones.

    Returns the densities and, for each node, the spacing that it asks of a shared grid.
    """
    every = np.arange(rows)
    values = log_density(coarse, every)
    pitch = np.broadcast_to(np.gradient(coarse, axis=1), values.shape)
    start = _Nodes(np.broadcast_to(coarse, values.shape), values, pitch)
    parts = [start]

    padded = np.pad(values, ((0, 0), (1, 1)), constant_values=-np.inf)
    is_peak = (values > padded[:, :-2]) & (values >= padded[:, 2:])
    heights = np.where(is_peak, values, -np.inf)
    best = values.max(axis=1)
    for rank in range(MAX_MODES):
        peak = heights.argmax(axis=1)
        sides = _neighbours(peak, values.shape[1])
        drop = values[every, peak] - np.take_along_axis(values, sides, axis=1).min(axis=1)
        worth_zooming = (drop > FOLLOWED_DROP) | (rank == 0)
        active = np.flatnonzero(np.isfinite(heights[every, peak]) & worth_zooming)
        heights[every, peak] = -np.inf

        bracket = np.take_along_axis(start.place, sides, axis=1)[active]
        peaks = _zoom(log_density, active, bracket)
        best[active] = np.maximum(best[active], peaks.height)
        matters = peaks.height > best[active] - NEGLIGIBLE
        if matters.any():
            peaks = _Peaks(*(values[matters] for values in peaks))
            parts.append(_around(log_density, active[matters], peaks, start))

    joined = _Nodes(*(np.hstack(arrays) for arrays in zip(*parts, strict=True)))
    order = np.argsort(joined.place, axis=1, kind="stable")
    order += every[:, None] * order.shape[1]
    densities = Densities.of(joined.place.take(order), joined.log_density.take(order))
    return densities, joined.pitch.take(order)


def _around(log_density: LogDensity, rows: Index, peaks: _Peaks, coarse: _Nodes) -> _Nodes:
    """Lay fine nodes about the peaks of some rows. The others repeat a node, which adds no area."""
    fine = _Nodes(*(np.repeat(array[:, :1], len(AROUND_MODE), axis=1) for array in coarse))
    place = peaks.place[:, None] + peaks.width[:, None] * AROUND_MODE
    fine.place[rows] = place.clip(coarse.place[rows, :1], coarse.place[rows, -1:])
    fine.log_density[rows] = log_density(fine.place[rows], rows)
    fine.pitch[rows] = peaks.width[:, None] * np.gradient(AROUND_MODE)
    return fine


def _neighbours(node: Index, nodes: int) -> Index:
    """Return the node before and the node after each, as ``(rows, 2)``."""
    return np.stack([node - 1, node + 1], axis=1).clip(0, nodes - 1)


def _zoom(log_density: LogDensity, rows: Index, bracket: Array) -> _Peaks:
    """Narrow each ``(rows, 2)`` bracket onto its peak."""
    place = np.empty(len(rows))
    height = np.empty(len(rows))
    width = np.full(len(rows), np.nan)
    first_span = bracket[:, 1] - bracket[:, 0]
    active = np.arange(len(rows))
    for _ in range(MAX_ZOOMS):
        if len(active) == 0:
            break
        t = np.linspace(bracket[:, 0], bracket[:, 1], ZOOM_NODES, axis=1)
        values = log_density(t, rows[active])
        every = np.arange(len(active))
        peak = values.argmax(axis=1)
        place[active] = t[every, peak]
        height[active] = values[every, peak]

        # A normal's log density drops by (reach / sd)² / 2.
        drop = height[active] - values.min(axis=1)
        step = (bracket[:, 1] - bracket[:, 0]) / (ZOOM_NODES - 1)
        reach = abs(t[every, values.argmin(axis=1)] - place[active]).clip(min=step)
        readable = np.isnan(width[active]) & (drop < PARABOLIC_DROP)
        width[active[readable]] = (reach / np.sqrt(2 * drop.clip(min=LEAST_DROP)))[readable]

        unfinished = drop > FOUND_DROP
        bracket = np.take_along_axis(t, _neighbours(peak, ZOOM_NODES), axis=1)[unfinished]
        active = active[unfinished]
    return _Peaks(place, height, np.where(np.isnan(width), first_span, width))


class SharedGrid:
    """Collects one grid that resolves every row.

    Each row's nodes are rounded to a lattice of powers of two, so that rows which overlap share
    points and the grid grows with the range that the posteriors cover, not with their number.
    """

    def __init__(self, origin: float, unit: float) -> None:
        self.origin = origin
        self.unit = unit
        self.points = np.zeros(0)
        self.low = np.inf
        self.high = -np.inf

    def include(self, densities: Densities, pitch: Array) -> None:
        """Add the nodes at which these rows have weight."""
        peak = densities.density.max(axis=1, keepdims=True)
        matters = (densities.density > np.exp(-NEGLIGIBLE) * peak) & (pitch > 0)
        _, exponent = np.frexp(pitch[matters] / self.unit)
        step = np.ldexp(1.0, exponent - 1)  # the power of two just below the pitch
        points = np.rint((densities.nodes[matters] - self.origin) / self.unit / step) * step
        self.points = np.union1d(self.points, points)
        # End on a node, so that a bound of the prior is a point of the grid.
        first = (densities.cdf < UNSHOWN_MASS).sum(axis=1) - 1
        last = (densities.cdf < 1 - UNSHOWN_MASS).sum(axis=1)
        every = np.arange(len(first))
        self.low = min(self.low, densities.nodes[every, first].min())
        self.high = max(self.high, densities.nodes[every, last].max())

    def nodes(self, size: int | None, most: int) -> Array:
        """Return the grid: of exactly ``size`` points if given, and otherwise at most ``most``."""
        points = self.origin + self.unit * self.points
        points = np.union1d(points.clip(self.low, self.high), [self.low, self.high])
        size = min(len(points), most) if size is None else size
        return np.interp(np.linspace(0, len(points) - 1, size), np.arange(len(points)), points)
