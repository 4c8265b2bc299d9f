"""The training distribution of a target, as counts on a lattice and on its point masses.

References
----------
Ney, Essen and Kneser (1994). On structuring probabilistic dependences in stochastic language
modelling. Computer Speech and Language 8, 1-38, for absolute discounting.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import ndtr, ndtri

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.kernels import (
    KERNEL_REACH,
    Kernels,
    kernel_curve,
    local_kernels,
)
from pm_copula.closed_form.marginals.knots import Knots
from pm_copula.closed_form.marginals.point_masses import DIFFERENT_ROWS
from pm_copula.closed_form.marginals.points import FENCE, LEAST_ROWS, Points
from pm_copula.closed_form.targets.support import OPEN, Bounds, atoms_of, ceiling, is_rating

# Finer than any prior's smoothing, and small beside the rest of a saved model.
NODES = 385
# Each pass resolves about a hundredth of the last one's spacing, where the values crowd.
PASSES = 3
ZOOM = 100
# A value is rounded to this part of its nodes' spacing, so that no tally gives one exactly.
PARTS = 4
# No kernel is under this share of the scale.
LEAST_WIDTH = 1e-4
# Knots of a target's normal score keep this distance from a point mass's own interval of scores.
ATOM_MARGIN = 0.2
# A trace of weight everywhere makes the quantile continuous across gaps.
TRACE = 1e-3
# The heavy t of a kernel estimate only keeps the density positive between far kernels.
T_ROWS = 1e-4
# So many rows of each value of a count are smoothed, which gives unseen values a probability.
DISCOUNT = 3.0
# A count goes on beyond an open end by its own range or as far as a prior does, within these.
LEAST_FURTHER = 10
MOST_FURTHER = 2_000
# What is left of a sum of weights by rounding error is under this share of it.
ROUNDING = 1e-9
# In formats 1 and 2, a zero at one end was a spike if it held this share of the rows. Its kernel
# was this share of the narrowest other.
SPIKE_SHARE = 0.05
SPIKE_WIDTH = 0.05


@dataclass(frozen=True)
class Tally:
    """Each value is shared between its two nearest ``nodes``, so that tallies add exactly.

    Attributes
    ----------
    step
        The rounding of the values, or zero.
    follows_bulk
        If not, the smoothed tally treats far values like any other.
    atoms, atom_weight
        The point masses, and the part of ``weight`` that is on each. None means that none were
        looked for, as in formats 1 and 2: such a tally is all density, with a spike at zero.
    kind, bounds
        As the user declared them.
    """

    nodes: Array
    weight: Array
    step: float
    follows_bulk: bool = True
    atoms: Array | None = None
    atom_weight: Array | None = None
    kind: str | None = None
    bounds: Bounds = OPEN

    @classmethod
    def gathered(
        cls,
        reduce: Callable[[Callable[..., "Tally"]], "Tally"],
        quantiles: Array,
        step: float,
        atoms: Array | None = None,
    ) -> "Tally":
        """Count in a few passes, each with half of its nodes at the last one's quantiles.

        Rough ``quantiles``, from the least value to the greatest, tell how many passes it takes.
        """
        low, high = quantiles[[0, -1]]
        distinct = np.unique(quantiles)
        middle_half = np.ptp(distinct[[len(distinct) // 4, 3 * len(distinct) // 4]])
        more_passes = int(np.log((high - low) / middle_half) / np.log(ZOOM))
        tally = reduce(partial(cls._on, np.linspace(low, high, NODES), step, atoms))
        for _ in range(PASSES - 1 + more_passes):
            position = (tally._cdf() + (tally.nodes - low) / (high - low)) / 2
            nodes = np.interp(np.linspace(0, 1, NODES), position, tally.nodes)
            tally = reduce(partial(cls._on, nodes, step, atoms))
        return tally

    @classmethod
    def of(
        cls,
        values: Array,
        step: float = 0.0,
        weight: Array | float = 1.0,
        atoms: Array | None = None,
    ) -> "Tally":
        """Count values in memory."""
        held = np.broadcast_to(weight, values.shape) >= 1 / PARTS
        ends = [values.min(), values.max()]
        quantiles = np.union1d(values[held], ends)
        return cls.gathered(lambda count: count(values, weight), quantiles, step, atoms)

    @classmethod
    def _on(
        cls, nodes: Array, step: float, atoms: Array | None, values: Array, weight: Array | float
    ) -> "Tally":
        counts = _shared_out(nodes, values, weight)
        if atoms is None:
            return cls(nodes, counts, step)
        on_atom = np.isin(values, atoms)
        weight = np.broadcast_to(weight, values.shape)[on_atom]
        atom_weight = np.bincount(np.searchsorted(atoms, values[on_atom]), weight, len(atoms))
        return cls(nodes, counts, step, atoms=atoms, atom_weight=atom_weight.astype(float))

    def recounted(self, values: Array, weight: Array | float = 1.0) -> "Tally":
        """Count other values of the same target, each of which is another person's."""
        distinct, rows = np.unique(values, return_counts=True)
        shared = set(distinct[rows >= DIFFERENT_ROWS])
        atoms = atoms_of(distinct, rows, shared.__contains__, self.kind, self.bounds)
        tally = Tally.of(values, self.step, weight, atoms)
        return replace(tally, kind=self.kind, bounds=self.bounds)

    def __add__(self, other: "Tally") -> "Tally":
        if np.array_equal(self.nodes, other.nodes) and np.array_equal(self.values, other.values):
            on_atoms = None if self.atoms is None else self.masses + other.masses
            return replace(self, weight=self.weight + other.weight, atom_weight=on_atoms)
        step = min(self.step, other.step)
        atoms = np.append(self.values, other.values)
        nodes = np.append(self._nodes_on(other), other._nodes_on(self))
        points = np.append(atoms, nodes.round() if step == 1 else nodes)
        weight = np.concatenate([self.masses, other.masses, self.rest.weight, other.rest.weight])
        held = (weight > 0) | (points == nodes.min()) | (points == nodes.max())
        values, position = np.unique(points[held], return_inverse=True)
        weight = np.bincount(position, weight[held])
        # A node stands for many values, unless all whole numbers have nodes of their own.
        exact = np.isin(values, atoms) | (step == 1 and np.ptp(values) < NODES / 2)
        bounds = min(self.bounds[0], other.bounds[0]), max(self.bounds[1], other.bounds[1])
        shared = set(values[exact & (weight >= DIFFERENT_ROWS)])
        found = atoms_of(values, weight, shared.__contains__, self.kind, bounds)
        return replace(Tally.of(values, step, weight, found), kind=self.kind, bounds=bounds)

    def _nodes_on(self, other: "Tally") -> Array:
        """Move the nodes that hold another tally's point masses onto those, unless known here."""
        nodes = self.nodes.copy()
        for value in np.setdiff1d(other.values, self.values):
            if self.low < value < self.high:
                nodes[1:-1][_shared_out(self.nodes, np.array([value]), 1.0)[1:-1] > 0] = value
        return nodes

    @property
    def low(self) -> float:
        """The least value."""
        return float(self.nodes[0])

    @property
    def high(self) -> float:
        """The greatest value."""
        return float(self.nodes[-1])

    @property
    def values(self) -> Array:
        """The point masses."""
        return np.zeros(0) if self.atoms is None else self.atoms

    @property
    def masses(self) -> Array:
        """The weight on each point mass."""
        return np.zeros(0) if self.atom_weight is None else self.atom_weight

    @property
    def rest(self) -> "Tally":
        """The tally of the targets that are on no point mass."""
        weight = self.weight - _shared_out(self.nodes, self.values, self.masses)
        return Tally(self.nodes, np.where(weight > ROUNDING * self.weight, weight, 0), self.step)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether every target is on a point mass."""
        return bool(self.masses.sum() > (1 - ROUNDING) * self.weight.sum())

    @property
    def is_count(self) -> bool:
        """Whether the targets are consecutive whole numbers, each with a probability."""
        return self.is_discrete and self.step == 1 and bool((np.diff(self.values) == 1).all())

    @property
    def rounding(self) -> float:
        """The step to which draws are rounded, or zero."""
        return 0.0 if self.atoms is None or self.kind == "continuous" else self.step

    def _cdf(self) -> Array:
        weight = self.weight + TRACE * self.weight.sum() / NODES
        rank = np.cumsum(weight) - weight / 2
        return (rank - rank[0]) / (rank[-1] - rank[0])

    def quantile(self, level: Array) -> Array:
        """Return strictly rising quantiles; the first is ``low`` and the last ``high``."""
        return np.interp(level, self._cdf(), self.nodes)

    @cached_property
    def limits(self) -> Bounds:
        """The range beyond which no prior puts a target: its bounds, or a pile on an extreme."""
        ends = np.array([self.low, self.high])
        if self.is_count:
            closed = is_rating(self.values) | np.array([self.low == 0, self.high == 0])
            one_sign = np.where([self.low > 0, self.high < 0], [1, -1], OPEN)
            ends = np.where(closed, ends, self.pressed.clip(*one_sign))
        else:
            ends = np.where(np.isin(ends, self.values), ends, OPEN)
        low, high = np.where(np.isfinite(self.bounds), self.bounds, ends)
        return float(low), float(high)

    @cached_property
    def density_limits(self) -> Bounds:
        """The range of the targets that are rounded to a possible value, and to no point mass."""
        limits = np.array(self.limits)
        if self.rounding == 0:
            return self.limits
        inward = np.array([1, -1])
        steps = np.ceil(inward * limits / self.step - ROUNDING)
        cells = (steps + np.where(np.isin(limits, self.values), 0.5, -0.5)) * self.step
        low, high = inward * np.maximum(cells, inward * limits)
        return float(low), float(high)

    @cached_property
    def pressed(self) -> Array:
        """The floor and the ceiling that the targets press against, where they have no bound."""
        if self.atoms is None or self.kind == "continuous":
            return np.array(OPEN)
        nodes, weight = (self.values, self.masses) if self.is_count else (self.nodes, self.weight)
        floor = -ceiling(-nodes[::-1], weight[::-1], self.step)
        return np.where(
            np.isinf(self.bounds), [floor + 0.0, ceiling(nodes, weight, self.step)], OPEN
        )

    def possible(self, low: float, high: float) -> Array:
        """Return the point masses. A count's go on within its limits, to cover low and high."""
        if not self.is_count:
            return self.values
        further = max(self.high - self.low, LEAST_FURTHER)
        least, most = self.limits
        low = max(least, np.clip(low, self.low - MOST_FURTHER, self.low - further))
        high = min(most, np.clip(high, self.high + further, self.high + MOST_FURTHER))
        return np.arange(np.ceil(low), np.floor(high) + 1) + 0.0

    def probabilities(self) -> tuple[Array, Array]:
        """Return the point masses and their shares. A count's rare values are smoothed."""
        if not self.is_count:
            return self.values, self.masses / self.weight.sum()
        values = self.possible(self.low, self.high)
        discount = self.masses.clip(max=DISCOUNT)
        curve = replace(self, nodes=self.values, weight=discount)._curve(discount, np.array(OPEN))
        _, below, above = curve.evaluate(np.append(values - 0.5, values[-1] + 0.5))
        cells = np.where(below[1:] < 0.5, np.diff(below), -np.diff(above))
        weight = cells / cells.sum() * discount.sum()
        weight[np.isin(values, self.values)] += self.masses - discount
        return values, weight / weight.sum()

    def at_scores(self, scores: Array) -> tuple[Array, Array]:
        """Return rising targets near these normal scores, and their own: a tie has its mid-rank."""
        atoms = self.values[self.masses > 0]
        mass = self.masses[self.masses > 0] / self.weight.sum()
        before = np.cumsum(mass) - mass
        if self.is_discrete:
            chosen = np.searchsorted(before, ndtr(scores), side="right") - 1
            chosen = np.unique([0, *chosen, len(atoms) - 1])
            return atoms[chosen], ndtri(before + mass / 2)[chosen]
        curve = self.smoothed
        rest = 1 - mass.sum()
        start = before + rest * curve.evaluate(atoms)[1]
        margins = ndtri(np.clip([start, start + mass], 0, 1)) + np.c_[[-ATOM_MARGIN, ATOM_MARGIN]]
        scores = scores[~((margins[0] < scores[:, None]) & (scores[:, None] < margins[1])).any(1)]
        below = (ndtr(scores) - (start < ndtr(scores)[:, None]) @ mass) / rest
        if len(scores) == 0:
            below = np.array([0.5])
            scores = ndtri(rest / 2 + (atoms < curve.quantile(below, below)) @ mass[:, None])
        targets = np.append(atoms, curve.quantile(below, 1 - below))
        targets, first = np.unique(targets, return_index=True)
        return targets, np.append(ndtri(start + mass / 2), scores)[first]

    @cached_property
    def smoothed(self) -> Curve:
        """A kernel estimate of the targets that are on no point mass.

        It narrows where they crowd, keeps their sign, and stops at an end that they press against.
        Its tails are Gaussian. Heavier ones would let an outlying row be explained by an absurd
        target, because the predictive widens away from the training targets.
        """
        walls = np.array(self.density_limits)
        # What rounds to the last value lies up to half a step beyond it.
        half = self.rounding / 2
        walls = np.where(np.isfinite(walls), walls, self.pressed + np.array([-half, half]))
        if self.low >= 0:
            walls[0] = max(walls[0], min(self.low, half))
        elif self.high <= 0:
            walls[1] = min(walls[1], max(self.high, -half))
        return self._curve(self.rest.weight, walls)

    def _curve(self, weight: Array, walls: Array) -> Curve:
        kernels = self._kernels(weight)
        reached = (abs(self.nodes - walls[:, None]) < KERNEL_REACH * kernels.width).any(axis=1)
        bounds = np.where(reached, walls, OPEN)[None]
        knots = Knots(161, 0.2, adapts=self.atoms is not None) if self.follows_bulk else Knots(129)
        curve = kernel_curve(kernels, knots, bounds, bounds, T_ROWS)
        return curve.with_tails(("gaussian", "gaussian"))

    def _kernels(self, weight: Array) -> Kernels:
        points = Points.exact(self.nodes[None], weight[None])
        bulk = points.bulk(FENCE if self.follows_bulk else np.inf)
        scale = bulk.sd
        if len(self.values) and (weight.sum() < LEAST_ROWS or np.count_nonzero(weight) <= 2):
            scale = np.full((1, 1), (self.high - self.low) / KERNEL_REACH)
        # Half as many neighbours as Scott's bandwidth spans: a prior should be smooth.
        kernels = local_kernels(points, bulk, scale, neighbours=points.count**0.8 / 2)
        speck = LEAST_WIDTH * scale.item()
        least = max(self.step / 2, speck)
        of_spike = max(SPIKE_WIDTH * least, speck)
        return kernels._replace(
            width=np.where(self._spike, of_spike, kernels.width.clip(min=least))
        )

    @property
    def _spike(self) -> Mask:
        """Mark the node that stands for a pile of zeros in formats 1 and 2."""
        at_end = (self.nodes == 0) & (self.atoms is None and 0 in (self.low, self.high))
        return at_end & (self.weight > SPIKE_SHARE * self.weight.sum())

    @cached_property
    def spike_reach(self) -> float:
        """In formats 1 and 2, a target that is nearer to zero than this stands for zero."""
        if self.atoms is not None or 0 not in (self.low, self.high):
            return 0.0
        width = self._kernels(self.weight).width[0, self._spike].max(initial=0)
        return max(self.step, 2 * KERNEL_REACH * width)


def _shared_out(nodes: Array, values: Array, weight: Array | float) -> Array:
    """Share each value's weight between its two nearest nodes."""
    size = len(nodes)
    position = np.interp(values, nodes, np.arange(size))
    left = position.astype(int).clip(max=size - 2)
    # The margin keeps rounding error from deciding which way a value is rounded.
    share = np.rint(PARTS * (position - left) + 1e-6) / PARTS
    counts = np.bincount(left, weight * (1 - share), size)
    return counts + np.bincount(left + 1, weight * share, size)
