"""A regressor's posteriors, read back from the grid and the point masses of its result.

References
----------
Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA 102,
359-378.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, divide, interpolate_rows, locate
from pm_copula.models.inversion import INTERVAL

# A grid resolves the posteriors if it misses their summaries' levels by less than this, on average.
MAX_CDF_ERROR = 0.03
# As in scikit-learn, a probability of zero counts as the smallest step of a float.
LEAST_PROBABILITY = np.finfo(float).eps
# Where the point masses leave less than this, the density only shows them.
NO_SHARE = 1e-12
# A grid ends on a bound of the prior to within this share of its length.
END_ERROR = 1e-9


@dataclass(frozen=True)
class OnGrid:
    """Each row's ``density`` on a ``grid``, and its ``mass`` on ``values``, which add up to 1.

    Its ``cdf`` is linear between ``nodes``, among which each of the values stands twice.
    """

    grid: Array
    density: Array
    values: Array
    mass: Array
    nodes: Array
    cdf: Array

    @classmethod
    def of(cls, closed_form: xr.Dataset) -> "OnGrid":
        """Read the closed form of a result."""
        grid, density = closed_form["grid"].to_numpy(), closed_form["density"].to_numpy()
        values, mass = np.zeros(0), np.zeros((len(density), 0))
        if "mass" in closed_form:
            values, mass = closed_form["value"].to_numpy(), closed_form["mass"].to_numpy()
        share = 1 - mass.sum(axis=1, keepdims=True)
        areas = (density[:, 1:] + density[:, :-1]) * (np.diff(grid) / 2)
        scale = divide(share * (share > NO_SHARE), areas.sum(axis=1, keepdims=True))
        cdf = np.pad(np.cumsum(areas * scale, axis=1), ((0, 0), (1, 0)))
        if len(values) == 0:
            return cls(grid, density * scale, values, mass, grid, cdf)
        nodes = np.sort(np.append(np.union1d(grid, values), values))
        jumps = np.zeros((len(mass), len(nodes)))
        jumps[:, np.searchsorted(nodes, values) + 1] = mass
        cdf = interpolate_rows(nodes, np.broadcast_to(grid, cdf.shape), cdf) + jumps.cumsum(axis=1)
        return cls(grid, density * scale, values, mass, nodes, cdf)

    def mass_at(self, target: Array) -> Array:
        """Return the probability of each row's own target."""
        return np.vecdot(self.mass, self.values == target[:, None])

    def ranks(self, target: Array) -> tuple[Array, Array]:
        """Return the probability below each row's own target, and that up to and including it."""
        through = np.where(target >= self.nodes[-1], 1, _at(target, self.nodes, self.cdf))
        return through - self.mass_at(target), through

    def quantile(self, level: Array) -> Array:
        """Return each row's quantiles at the same levels."""
        return interpolate_rows(level, self.cdf, np.broadcast_to(self.nodes, self.cdf.shape))

    def level_errors(self, closed_form: xr.Dataset) -> Array:
        """Return how far the grid is from each row's summaries, which do not depend on it."""
        half = closed_form["lower"].attrs.get("interval", INTERVAL) / 2
        errors = []
        for name, level in (("lower", 0.5 - half), ("median", 0.5), ("upper", 0.5 + half)):
            below, through = self.ranks(closed_form[name].to_numpy())
            errors.append(abs(np.clip(level, below, through) - level))
        return np.max(errors, axis=0)

    def log_score(self, target: Array) -> Array:
        """Return the log probability of each row's own target, or else its log density."""
        least = LEAST_PROBABILITY / np.ptp(self.nodes)
        inside = abs(target - target.clip(*self.grid[[0, -1]])) <= END_ERROR * np.ptp(self.grid)
        density = _at(target, self.grid, self.density) * inside
        mass = self.mass_at(target)
        discrete = ~self.density.any(axis=1)
        return np.log(
            np.where((mass > 0) | discrete, mass.clip(LEAST_PROBABILITY), density.clip(least))
        )

    def crps(self, target: Array) -> Array:
        """Return the integral of the squared gap between each cdf and a step at its own target."""
        start, stop = self.nodes[:-1], self.nodes[1:]
        first, last = self.cdf[:, :-1], self.cdf[:, 1:]
        cut = target[:, None].clip(start, stop)
        middle = first + (last - first) * divide(cut - start, stop - start)
        left = (cut - start) * _mean_square(first, middle)
        right = (stop - cut) * _mean_square(1 - middle, 1 - last)
        return (left + right).sum(axis=1) + abs(target - target.clip(start[0], stop[-1]))


def _at(target: Array, nodes: Array, table: Array) -> Array:
    """Interpolate each row of a table at its own target."""
    row = np.arange(len(table))
    left = locate(nodes[None], row, target, len(nodes) - 1)
    share = divide(target - nodes[left], nodes[left + 1] - nodes[left]).clip(0, 1)
    return table[row, left] + share * (table[row, left + 1] - table[row, left])


def _mean_square(first: Array, last: Array) -> Array:
    """Return the mean square of a straight line between two heights."""
    return (first**2 + first * last + last**2) / 3
