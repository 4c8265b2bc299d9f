"""Every form of ``prior=`` on a target, tabulated."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr

from pm_copula.closed_form.core.arrays import Array, Index, Mask, interpolate_rows, log
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.kernels import KERNEL_REACH, SCOTT, Kernels, kernel_curve
from pm_copula.closed_form.marginals.knots import Knots
from pm_copula.closed_form.marginals.points import LEAST_ROWS, Points
from pm_copula.closed_form.targets.mixed import Mixed
from pm_copula.closed_form.targets.quadrature import Densities
from pm_copula.closed_form.targets.tally import Tally
from pm_copula.data.table import Table
from pm_copula.models.priors import forms

# A finite stand-in for log 0 between nodes, where -inf would interpolate to NaN.
RULED_OUT = -1e30
# Landmarks lie at these normal scores of a prior: a sixth apart, out to one in three million.
SCORES = np.linspace(-5, 5, 65)
KNOTS_FOR_DRAWS = Knots(49)  # ample for a curve with one bandwidth
# A step is halved while the trapezoid rule errs there by this share of the whole prior's mass; the
# halvings reach a spike a billionth as wide as the step.
STEP_ERROR = 3e-4
MAX_HALVINGS = 30
# Coarse nodes about the middle of the training targets, in half ranges: dense up to 3.6, and then
# spread out to where a likelihood has long since vanished.
REACH = np.concatenate([np.sinh(np.linspace(0.025, 2, 40)), np.geomspace(4, 1e7, 33)])
# The prior is tabulated at so many points of each coarse step: fewer where each row has its own.
SHARED_STEPS = 16
OWN_STEPS = 2
# Halving a step so often places the end of a prior's support to twelve digits.
BISECTIONS = 40
# Draws are thinned to so many quantiles, which lie well within a bandwidth of each other.
MOST_KERNELS = 256
# Unit bins suit a histogram whose range is between these, and it never has more than the second.
LEAST_BINS = 5
MOST_BINS = 128
# A jump of a density is a ramp over this share of a bin, so that nodes can lie on both sides.
RAMP = 1e-6
# The fitted gamma starts below the least target by between these log shares of the range.
LOG_GAPS = (-6, 3)
TINY = 1e-100
NAMES = ("uniform", "empirical", "fitted")


@dataclass(frozen=True)
class TargetPrior:
    """Point masses on ``values``, and a log density that is linear between ``nodes``.

    Each array but ``values`` has one row, or one for each observation.

    Attributes
    ----------
    coarse
        The nodes that start the search for modes.
    tally
        The training targets. If they are discrete, the density is not a part of the prior.
    final
        Whether the prior is already the posterior of these rows.
    is_default
        Whether the prior is the training targets' own, and so stops where they do.
    """

    nodes: Array
    log_density: Array
    coarse: Array
    values: Array
    log_mass: Array
    tally: Tally
    final: bool = False
    is_default: bool = False

    def take(self, rows: slice | Index) -> "TargetPrior":
        """Return the prior of some rows."""
        arrays = {n: getattr(self, n) for n in ("nodes", "log_density", "coarse", "log_mass")}
        own = {name: array[rows] for name, array in arrays.items() if len(array) > 1}
        return replace(self, **own) if own else self

    def __call__(self, t: Array) -> Array:
        """Evaluate the log density at ``(rows or 1, nodes)``."""
        if len(self.log_density) == 1:
            return np.interp(t, self.nodes[0], self.log_density[0], RULED_OUT, RULED_OUT)
        nodes = np.broadcast_to(self.nodes, self.log_density.shape)
        inside = (nodes[:, :1] <= t) & (t <= nodes[:, -1:])
        return np.where(inside, interpolate_rows(t, nodes, self.log_density), RULED_OUT)

    def log_probability(self, t: Array) -> Array:
        """Return the log mass of ``(rows, nodes)`` targets that have one, or else their density."""
        elsewhere = np.full(t.shape, RULED_OUT) if self.tally.is_discrete else self(t)
        if len(self.values) == 0:
            return elsewhere
        position = np.searchsorted(self.values, t).clip(max=len(self.values) - 1)
        log_mass = np.take_along_axis(self.log_mass, position, axis=1)
        return np.where((self.values[position] == t) & (log_mass > RULED_OUT), log_mass, elsewhere)

    def normalised(self) -> Mixed:
        """Return the prior as a distribution."""
        densities = None if self.tally.is_discrete else Densities.of(self.nodes, self.log_density)
        return Mixed.of(self.values, self.log_mass, densities)


class Described(NamedTuple):
    """A prior's log ``density``, and ``(rows or 1, nodes)`` ``landmarks`` that cover its bulk.

    Beside the density it may have a ``mass``, ``(rows or 1, values)``, on rising ``values``.
    """

    density: Callable[[Array], Array]
    landmarks: Array
    values: Array = np.zeros(0)
    mass: Array = np.zeros((1, 0))

    def beside(self, values: Array, mass: Array, share: Array) -> "Described":
        """Add point masses, and multiply the density by its ``(rows or 1, 1)`` ``share``."""
        log_share = log(share)
        return Described(lambda t: self.density(t) + log_share, self.landmarks, values, mass)


def target_prior(prior: Any, tally: Tally, table: Table, grid: Array | None) -> TargetPrior:
    """Read a prior on the target. On a ``grid`` it is exact at the grid's points."""
    prior = forms.resolved(prior, None, 0)
    final = forms.is_draws(prior) and forms.are_own_posterior(prior)
    described = _described(prior, tally, table, grid)
    if len(described.landmarks) not in (1, len(table)):
        raise ValueError(
            f"The prior has {len(described.landmarks)} rows, but the table has {len(table)}."
        )
    values, log_mass = _point_masses(described, tally, grid)
    if tally.is_discrete:
        coarse = nodes = values[None]
        log_density = log_mass
    else:
        coarse, nodes, log_density = _tabulated(described, tally, grid)
    if not np.isfinite(np.hstack([log_density, log_mass])).any(axis=1).all():
        raise ValueError(
            "The prior has no mass on the target's possible values."
            if grid is None
            else "The prior has no mass on the grid. Move the grid, or leave it out."
        )
    is_default = prior is None and grid is None
    log_density, log_mass = log_density.clip(min=RULED_OUT), log_mass.clip(min=RULED_OUT)
    return TargetPrior(nodes, log_density, coarse, values, log_mass, tally, final, is_default)


def _described(prior: Any, tally: Tally, table: Table, grid: Array | None) -> Described:
    if prior is None or isinstance(prior, str):
        return _named(prior, tally, grid)
    if forms.is_distribution(prior):
        return _of_distribution(prior, tally)
    if forms.is_draws(prior):
        dims = [dim for dim in prior.dims if dim not in forms.SAMPLE_DIMS]
        return _of_draws(forms.stacked_draws(prior, dims, table), tally)
    if isinstance(prior, xr.Dataset):
        return _of_result(prior, tally, table)
    return _of_values(prior, tally, table, grid)


def _named(name: str | None, tally: Tally, grid: Array | None) -> Described:
    """Describe a prior that comes from the training targets, whose point masses it keeps."""
    if name not in (None, *NAMES):
        raise ValueError(f"A named prior on a target is one of {NAMES}, not {name!r}.")
    ends = np.array([tally.low, tally.high])
    if tally.is_discrete and name in (None, "empirical"):
        values, mass = (tally.values, tally.masses) if name else tally.probabilities()
        return Described(lambda t: np.full(t.shape, -np.inf), ends[None], values, mass[None])
    if name is None:
        shape = _of_curve(tally.smoothed)
    elif name == "uniform":
        ends = ends if grid is None else grid[[0, -1]]
        shape = _of_table(ends, np.ones((1, 2)))
    elif name == "empirical":
        shape = _of_histogram(tally)
    else:
        gamma = _shifted_gamma(tally if tally.is_discrete else tally.rest)
        shape = _of_distribution(gamma, tally)
    if tally.is_discrete or len(tally.values) == 0:
        return shape
    mass = tally.masses[None] / tally.weight.sum()
    log_area = Densities.of(*_tabulated(shape, tally, None)[1:]).log_normaliser if name else 0
    return shape.beside(tally.values, mass, (1 - mass.sum(keepdims=True)) / np.exp(log_area))


def _point_masses(prior: Described, tally: Tally, grid: Array | None) -> tuple[Array, Array]:
    """Return the target's point masses, and the prior's ``(rows or 1, values)`` log mass on them.

    A value has the mass that the prior puts on it. It also has what rounds to it where no density
    is kept: in a discrete target, and on a limit.
    """
    values = tally.possible(prior.landmarks.min(), prior.landmarks.max())
    gap = np.ptp(values) / (len(values) - 1) if tally.is_discrete else 0.0
    if grid is not None:
        values = values[(grid[0] <= values) & (values <= grid[-1])]
    mass = np.zeros((len(prior.landmarks), len(values)))
    if len(values) == 0:
        return values, mass
    mass[:, np.isin(values, prior.values)] = prior.mass[:, np.isin(prior.values, values)]
    cell = gap or tally.rounding * np.isin(values, tally.limits)
    return values, np.logaddexp(log(mass), prior.density(values[None]) + log(np.array(cell)))


def _tabulated(prior: Described, tally: Tally, grid: Array | None) -> tuple[Array, Array, Array]:
    """Return coarse nodes, fine ones, and the log density on those, within the target's limits."""
    low, high = tally.density_limits

    def density(t: Array) -> Array:
        return np.where((low <= t) & (t <= high), prior.density(t), -np.inf)

    if grid is not None:
        return grid[None], grid[None], density(grid[None])
    coarse = _coarse_nodes(density, prior.landmarks, tally)
    steps = SHARED_STEPS if len(coarse) == 1 else OWN_STEPS
    place = np.arange((coarse.shape[1] - 1) * steps + 1) / steps
    coarse_place = np.broadcast_to(np.arange(coarse.shape[1]), coarse.shape)
    nodes = interpolate_rows(place, coarse_place, coarse)
    nodes[:, ::steps] = coarse
    return coarse, nodes, density(nodes)


def _coarse_nodes(density: Callable[[Array], Array], landmarks: Array, tally: Tally) -> Array:
    """Cover the prior's bulk, the training range and far beyond, as far as the prior reaches."""
    middle = (tally.low + tally.high) / 2
    half = (tally.high - tally.low) / 2
    around = middle + half * np.concatenate([-REACH[::-1], REACH])
    nodes = np.sort(np.hstack([landmarks, np.tile(around, (len(landmarks), 1))]), axis=1)
    nodes = nodes.clip(*tally.density_limits)
    support = _support(density, nodes)
    nodes = np.sort(np.hstack([nodes, support]).clip(support[:, :1], support[:, 1:]), axis=1)
    return _refined(density, np.unique(nodes))[None] if len(nodes) == 1 else nodes


def _support(density: Callable[[Array], Array], nodes: Array) -> Array:
    """Return the ends, ``(rows or 1, 2)``, between which the prior has mass among the nodes."""
    allowed = np.isfinite(density(nodes))
    if not allowed.any(axis=1).all():
        raise ValueError(
            "The prior has no mass. Give it a positive density within the target's bounds."
        )
    last = nodes.shape[1] - 1
    ends = np.column_stack([allowed.argmax(axis=1), last - allowed[:, ::-1].argmax(axis=1)])
    inside = np.take_along_axis(nodes, ends, axis=1)
    outside = np.take_along_axis(nodes, (ends + np.array([-1, 1])).clip(0, last), axis=1)
    for _ in range(0 if (inside == outside).all() else BISECTIONS):
        between = (inside + outside) / 2
        has_mass = np.isfinite(density(between))
        inside = np.where(has_mass, between, inside)
        outside = np.where(has_mass, outside, between)
    return inside


def _refined(density: Callable[[Array], Array], nodes: Array) -> Array:
    """Halve the steps over which the trapezoid rule misjudges the prior, as beside a spike."""
    for _ in range(MAX_HALVINGS):
        middle = (nodes[1:] + nodes[:-1]) / 2
        log_density = density(np.append(nodes, middle)[None])[0]
        ends, centre = np.split(np.exp(log_density - log_density.max()), [len(nodes)])
        area = np.diff(nodes) * (ends[1:] + ends[:-1]) / 2
        finer = np.diff(nodes) * centre
        rough = abs(area - finer) > STEP_ERROR * area.sum()
        if not rough.any():
            break
        nodes = np.union1d(nodes, middle[rough])
    return nodes


def _of_curve(curve: Curve) -> Described:
    row = np.arange(len(curve.knots))[:, None]
    landmarks = curve.quantile(ndtr(SCORES), ndtr(-SCORES), row)
    return Described(lambda t: curve.evaluate(t, row)[0], landmarks)


def _of_draws(draws: Array, tally: Tally) -> Described:
    """Count the draws that are on the target's point masses, and smooth the others."""
    if not np.isfinite(draws).all():
        raise ValueError("Draws that serve as a prior must be finite, and not all equal.")
    values = tally.possible(draws.min(), draws.max())
    if len(values) == 0:
        return _smoothed(draws, np.ones(draws.shape, bool), tally.rounding / 2)
    position = np.searchsorted(values, draws).clip(max=len(values) - 1)
    on_atom = values[position] == draws
    cell = position + len(values) * np.arange(draws.shape[1])
    counts = np.bincount(cell[on_atom], minlength=len(values) * draws.shape[1])
    # One more draw goes to the density, so that a value that was never drawn stays possible.
    mass = counts.reshape(-1, len(values)) / (len(draws) + 1)
    few = (~on_atom).sum(axis=0) < LEAST_ROWS
    least = np.where(few, (tally.high - tally.low) / KERNEL_REACH, tally.rounding / 2)
    return _smoothed(draws, ~on_atom | few, least).beside(
        values, mass, 1 - mass.sum(axis=1, keepdims=True)
    )


def _smoothed(draws: Array, counted: Mask, least_spread: Array | float) -> Described:
    """Return a kernel estimate from the ``counted`` among each row's ``(draws, rows)``."""
    spread = np.maximum(draws.std(axis=0, where=counted), least_spread)[:, None]
    if (spread == 0).any():
        raise ValueError("Draws that serve as a prior must be finite, and not all equal.")
    size = counted.sum(axis=0)[:, None]
    count = min(len(draws), MOST_KERNELS)
    ordered = np.sort(np.where(counted, draws, draws.max()), axis=0).T
    ranks = np.broadcast_to(np.arange(len(draws)), ordered.shape)
    location = interpolate_rows((np.arange(count) + 0.5) / count * (size - 1), ranks, ordered)
    # Drawing the points in as the kernels widen keeps the draws' variance.
    share = size**SCOTT
    mean = draws.mean(axis=0, where=counted)[:, None]
    location = mean + np.sqrt(1 - share**2) * (location - mean)
    points = Points.exact(location, np.broadcast_to(size / count, location.shape))
    unbounded = np.tile([-np.inf, np.inf], (len(location), 1))
    kernels = Kernels(points, share * spread, points.bulk(fence=np.inf), spread)
    return _of_curve(kernel_curve(kernels, KNOTS_FOR_DRAWS, unbounded, unbounded))


def _of_table(nodes: Array, density: Array) -> Described:
    if len(nodes) < 2 or not np.isfinite(nodes).all() or len(np.unique(nodes)) < len(nodes):
        raise ValueError("A tabulated prior needs densities at two or more different targets.")
    forms.check_weights(density)
    density = density[:, np.argsort(nodes)]
    nodes = np.sort(nodes)
    each = np.broadcast_to(nodes, density.shape)

    def log_density(t: Array) -> Array:
        return log(interpolate_rows(t, each, density) * ((nodes[0] <= t) & (t <= nodes[-1])))

    even = np.linspace(each[:, 0], each[:, -1], len(SCORES), axis=1)
    return Described(log_density, np.hstack([each, even]))


def _of_histogram(tally: Tally) -> Described:
    """Count the targets in unit bins, as the paper does, or in √n bins where those do not suit."""
    if LEAST_BINS <= tally.high - tally.low <= MOST_BINS:
        edges = np.arange(np.rint(tally.low) - 0.5, np.rint(tally.high) + 1)
    else:
        bins = int(np.clip(np.sqrt(tally.weight.sum()), 2, MOST_BINS))
        edges = np.linspace(tally.low, tally.high, bins + 1)
    heights = np.histogram(tally.nodes, edges, weights=tally.rest.weight)[0]
    sides = np.column_stack([edges[:-1], edges[1:] - RAMP * np.diff(edges)])
    return _of_table(sides.ravel(), np.repeat(heights, 2)[None])


def _shifted_gamma(tally: Tally) -> Any:
    """Fit a gamma distribution by maximum likelihood, shifted to start below the least target."""
    from scipy import optimize, stats

    share = tally.weight / tally.weight.sum()
    span = tally.high - tally.low

    def fitted(log_gap: float) -> Any:
        start = tally.low - span * np.exp(log_gap)
        mean = share @ (tally.nodes - start)
        # The shape's estimate to within 1.5%, from Minka (2002), Estimating a Gamma distribution.
        s = np.log(mean) - share @ np.log(tally.nodes - start)
        s = max(s, RAMP)  # a single value has no spread
        shape = (3 - s + np.sqrt((s - 3) ** 2 + 24 * s)) / (12 * s)
        return stats.gamma(shape, start, mean / shape)

    def loss(log_gap: float) -> float:
        return -share @ fitted(log_gap).logpdf(tally.nodes)

    return fitted(optimize.minimize_scalar(loss, bounds=LOG_GAPS, method="bounded").x)


def _of_distribution(prior: Any, tally: Tally) -> Described:
    density = forms.log_density_of(prior)
    if hasattr(prior, "owner"):
        from pm_copula.distributions.evaluation import quantiles

        landmarks = quantiles(prior, ndtr(SCORES)).T
    else:
        landmarks = (prior.ppf if hasattr(prior, "ppf") else prior.icdf)(ndtr(SCORES)[:, None]).T
    if not np.isfinite(landmarks).all():
        raise ValueError(
            "The prior's parameters are not valid, or it is not a proper distribution."
        )
    if forms.is_discrete(prior):
        landmarks = np.hstack([landmarks - (0.5 - RAMP), landmarks + (0.5 - RAMP)])
        return Described(density, landmarks)
    # Draws of a hurdle or a censored distribution land on its point masses, where logp is a mass.
    values = tally.values[np.isin(tally.values, landmarks) & hasattr(prior, "owner")]
    if len(values) == 0:
        return Described(density, landmarks)
    inward = RAMP * (tally.high - tally.low)

    def beside_masses(t: Array) -> Array:
        return density(t + np.isin(t, values) * np.where(t < tally.high, inward, -inward))

    return Described(beside_masses, landmarks, values, np.exp(density(values[None])))


def _of_result(closed_form: xr.Dataset, tally: Tally, table: Table) -> Described:
    """Describe another model's posteriors, which have point masses."""
    mass = forms.numbers(forms.row_table(closed_form["mass"], table))
    density = forms.numbers(forms.row_table(closed_form["density"], table))
    grid, values = closed_form["grid"].to_numpy(), closed_form["value"].to_numpy()
    if len(tally.values) == 0 and np.allclose(mass.sum(axis=1), 1):
        return _of_table(grid, density)
    # A trace of density leaves something to integrate where the point masses hold everything.
    density = density + TINY
    shape = _of_table(grid, density / np.trapezoid(density, grid)[:, None])
    return shape.beside(values, mass, (1 - mass.sum(axis=1, keepdims=True)).clip(min=TINY))


def _of_values(prior: Any, tally: Tally, table: Table, grid: Array | None) -> Described:
    if isinstance(prior, Mapping):
        return _of_table(forms.numbers(list(prior)), forms.numbers(list(prior.values()))[None])
    if np.ndim(prior) == 2 or hasattr(prior, "schema"):
        frame = forms.row_table(prior, table)
        if not frame.columns.equals(pd.RangeIndex(frame.shape[1])):
            return _of_table(forms.numbers(frame.columns), forms.numbers(frame))
        prior = frame
    values = np.atleast_2d(forms.numbers(prior))
    if grid is not None and values.ndim == 2 and values.shape[1] == len(grid):
        return _of_table(grid, values)
    if np.ndim(prior) == 1 and grid is None and not isinstance(prior, pd.Series):
        return _of_draws(values.T, tally)
    raise ValueError(
        "These numbers could be densities or draws. Give densities as a dict keyed by target, as a "
        "table with targets as column names, or one for each point of grid=. Give draws as a "
        "DataArray with a 'draw' dimension."
    )
