"""The one inversion step: likelihood times prior gives the posterior of the label."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.arrays import (
    Array,
    Index,
    blocks,
    divide,
    draw_index,
    interpolate_rows,
)
from pm_copula.closed_form.targets.mixed import Mixed
from pm_copula.closed_form.targets.quadrature import Densities, LogDensity, SharedGrid, adapt
from pm_copula.data.cells import level_array
from pm_copula.data.limits import MAX_CELLS, MAX_GRID, check_count, check_size
from pm_copula.data.results import as_draws, obs_coordinate
from pm_copula.models.priors.forms import SAW_ROWS
from pm_copula.models.priors.targets import TargetPrior

# As many draws as PyMC's default gives a chain, unless they would take more than so many bytes.
AUTO_DRAWS = 1_000
AUTO_BYTES = 100e6
# An adaptive grid holds 200 MB of densities at most, but never fewer points than show a shape.
AUTO_GRID_CELLS = 25_000_000
LEAST_GRID_POINTS = 25
INTERVAL = 0.9
SUMMARIES = ("mean", "map", "median", "lower", "upper", "sd")
# Classes are drawn so many at a time, which keeps the search in the cache.
DRAW_CELLS = 100_000
# The likelihoods are used twice, and kept in between for up to so many rows, or about 50 MB.
MOST_PREPARED_ROWS = 100_000
# Rows of targets are integrated this many at a time, which keeps their nodes in the cache.
TARGET_ROWS = 256


@dataclass(frozen=True)
class LabelPosterior:
    """The ``closed_form`` group of a result, and its ``posterior`` group if there are draws."""

    closed_form: xr.Dataset
    draws: xr.Dataset | None


@dataclass(frozen=True)
class ShownGrid:
    """Points at which to give densities, while the summaries still come from adaptive nodes."""

    points: Array


@dataclass(frozen=True)
class TargetRows:
    """Some rows of a table, with their likelihood and prior."""

    position: Index
    log_likelihood: Callable[[], LogDensity]
    prior: TargetPrior

    def prepared(self) -> "TargetRows":
        """Work out the likelihood now, so that the model behind it need not be kept."""
        log_likelihood = self.log_likelihood()
        return replace(self, log_likelihood=lambda: log_likelihood)

    def log_joint(self) -> LogDensity:
        """Return the unnormalised log posterior."""
        log_likelihood = self.log_likelihood()
        weight = 0.0 if self.prior.final else 1.0
        return lambda t, rows: weight * log_likelihood(t, rows) + self.prior.take(rows)(t)


def draw_count(draws: int | str, rows: int) -> int:
    """Resolve ``draws=``."""
    if isinstance(draws, str) and draws == "auto":
        return min(AUTO_DRAWS, int(AUTO_BYTES / (8 * rows)) // 2 * 2)
    draws = check_count(draws, "draws", least=0)
    check_size(draws * rows, MAX_CELLS, "drawn labels", "Ask for fewer draws, or for draws=0.")
    return draws


def checked_grid(grid: Any, rows: int) -> Array | int | ShownGrid | None:
    """Resolve ``grid=``: nothing, a number of points, or the points."""
    if isinstance(grid, ShownGrid | None):
        return grid
    size = check_count(grid, "grid", least=2) if np.ndim(grid) == 0 else len(grid)
    check_size(size, MAX_GRID, "grid points", "Leave grid= out: the grid then adapts.")
    check_size(size * rows, MAX_CELLS, "densities", "Use a smaller grid, or fewer rows at a time.")
    if np.ndim(grid) == 0:
        return size
    points = np.asarray(grid, dtype=float)
    rising = points.ndim == 1 and np.isfinite(points).all() and (np.diff(points) > 0).all()
    if size < 3 or not rising:
        raise ValueError(
            "grid must be a number of points, or three or more rising targets, as from np.linspace."
        )
    return points


def checked_interval(interval: Any) -> float:
    """Resolve ``interval=``."""
    if interval is None:
        return INTERVAL
    if not (isinstance(interval, float | np.floating) and 0 < interval < 1):
        raise ValueError(f"interval is a probability between 0 and 1, as 0.95, not {interval!r}.")
    return float(interval)


def class_posterior(
    log_probability: Array, classes: Sequence[Any], index: pd.Index, draws: int, random_seed: Any
) -> LabelPosterior:
    """Label the posterior of classes, and draw from it."""
    labels = level_array(classes)
    probability = np.exp(log_probability)
    coords = {**obs_coordinate(index), "category": labels}
    variables = {
        "probability": (("obs", "category"), probability),
        "log_probability": (("obs", "category"), log_probability),
        "map": ("obs", labels[log_probability.argmax(axis=1)]),
    }
    closed_form = xr.Dataset(variables, coords)
    if draws == 0:
        return LabelPosterior(closed_form, None)
    rng = np.random.default_rng(random_seed)
    drawn = np.empty((draws, len(index)), np.int64)
    for block in blocks(len(index), draws, DRAW_CELLS):
        part = probability[block]
        drawn[:, block] = draw_index(part, rng.random((len(part), draws))).T
    return LabelPosterior(closed_form, xr.Dataset({"label": _as_label_draws(drawn)}, coords))


def target_densities(part: TargetRows, grid: Array | None = None) -> tuple[Densities, Array]:
    """Integrate some rows on the user's grid, or else on nodes that adapt to each."""
    log_joint = part.log_joint()
    rows = len(part.position)
    if grid is None:
        return adapt(log_joint, part.prior.coarse, rows)
    return Densities.of(grid[None], log_joint(grid[None], np.arange(rows))), grid


def target_distribution(part: TargetRows, grid: Array | None = None) -> Mixed:
    """Return some rows' posteriors: prior times likelihood, on each point mass and between them."""
    return _integrated(part, grid)[0]


def _integrated(part: TargetRows, grid: Array | None) -> tuple[Mixed, Array]:
    """Return the posteriors, and the spacing that their nodes ask of a shared grid."""
    prior = part.prior
    part = part.prepared()
    rows = np.arange(len(part.position))
    log_mass = np.broadcast_to(prior.log_mass, (len(rows), len(prior.values)))
    if len(prior.values) and not prior.final:
        log_mass = log_mass + part.log_likelihood()(prior.values[None], rows)
    densities, pitch = (
        (None, np.zeros(0)) if prior.tally.is_discrete else target_densities(part, grid)
    )
    return Mixed.of(prior.values, log_mass, densities), pitch


def target_posterior(
    parts: Iterable[TargetRows],
    index: pd.Index,
    span: tuple[float, float],
    grid: Array | int | ShownGrid | None,
    draws: int,
    random_seed: Any,
    advance: Callable[[int], None],
    interval: float = INTERVAL,
) -> LabelPosterior:
    """Summarise and draw each row's target on its own nodes; tabulate all on one grid."""
    parts = [part.prepared() if len(index) <= MOST_PREPARED_ROWS else part for part in parts]
    rng = np.random.default_rng(random_seed)
    fixed = grid if isinstance(grid, np.ndarray) else None
    values = np.unique(np.concatenate([part.prior.values for part in parts]))
    check_size(len(values) * len(index), MAX_CELLS, "probabilities", "Use fewer rows at a time.")
    summary = np.empty((len(SUMMARIES), len(index)))
    drawn = np.empty((draws, len(index)))
    mass = np.zeros((len(index), len(values)))
    share = np.empty((len(index), 1))
    density = np.zeros((len(index), 0 if fixed is None else len(fixed)))
    shared = SharedGrid(span[0], span[1] - span[0])
    for part in parts:
        posterior, pitch = _integrated(part, fixed)
        rows = part.position
        summary[:, rows] = _summaries(posterior, interval, part.prior)
        if draws:
            levels = rng.random((len(rows), draws))
            drawn[:, rows] = posterior.quantile(levels, part.prior.tally.rounding).T
        mass[np.ix_(rows, np.searchsorted(values, posterior.values))] = posterior.mass
        share[rows, 0] = posterior.share
        if posterior.densities is not None and fixed is not None:
            density[rows] = posterior.densities.density
        elif posterior.densities is not None:
            shared.include(posterior.densities, pitch)
        advance(len(rows))

    continuous = [part for part in parts if not part.prior.tally.is_discrete]
    if fixed is None:
        fixed = _shown_grid(grid, shared if continuous else values, len(index))
        density = np.zeros((len(index), len(fixed)))
        for part in continuous:
            density[part.position] = target_densities(part, fixed)[0].density
    prior_density, prior_mass = _tabulated_priors(parts, fixed, values, len(index))
    if continuous:
        density *= share
    else:
        density = _polygon(values, mass, fixed)
        prior_density = _polygon(values, prior_mass, fixed)

    coords = obs_coordinate(index)
    variables: dict[str, Any] = {
        "density": (("obs", "grid"), density),
        "prior_density": _rows_of(prior_density),
    }
    axes = {"grid": fixed}
    if len(values):
        variables["mass"] = ("obs", "value"), mass
        variables["prior_mass"] = _rows_of(prior_mass, "value")
        axes["value"] = values
    for name, column in zip(SUMMARIES, summary, strict=True):
        attrs = {"interval": interval} if name in ("lower", "upper") else {}
        variables[name] = "obs", column, attrs
    targets = xr.Dataset({"target": _as_label_draws(drawn)}, coords) if draws else None
    return LabelPosterior(xr.Dataset(variables, coords | axes), targets)


def _summaries(posterior: Mixed, interval: float, prior: TargetPrior) -> list[Array]:
    """Return the ``SUMMARIES``."""
    levels = 0.5 + np.array([0, -interval, interval]) / 2
    median, lower, upper = posterior.quantile(levels).T
    mean, sd = posterior.mean_and_sd()
    places = np.array([mean, posterior.mode(), median, lower, upper])
    if prior.is_default and not prior.tally.is_discrete:
        places = places.clip(*prior.tally.pressed)
        inner_end = places[-2 if prior.tally.low >= 0 else -1]
        inner_end[abs(inner_end) < prior.tally.spike_reach] = 0
    return [*places, sd]


def _shown_grid(grid: Any, needed: SharedGrid | Array, rows: int) -> Array:
    """Return the grid of a result, given what its densities need, or else its discrete values."""
    if isinstance(grid, ShownGrid):
        return grid.points
    if isinstance(needed, SharedGrid):
        most = int(np.clip(AUTO_GRID_CELLS // rows, LEAST_GRID_POINTS, MAX_GRID))
        return needed.nodes(grid, most)
    return needed if grid is None else np.linspace(needed[0], needed[-1], grid)


def _polygon(values: Array, mass: Array, grid: Array) -> Array:
    """Show the probabilities of discrete values as a density: their frequency polygon on a grid."""
    if len(values) == 1:
        return np.zeros((len(mass), len(grid)))
    gaps = np.pad(np.diff(values), 1)
    heights = 2 * mass / (gaps[1:] + gaps[:-1])
    density = interpolate_rows(grid, np.broadcast_to(values, mass.shape), heights)
    density *= (values[0] <= grid) & (grid <= values[-1])
    return divide(density, np.trapezoid(density, grid)[:, None])


def _as_label_draws(drawn: Array) -> xr.DataArray:
    # As another model's prior, these draws are meant to be combined with its likelihood.
    return as_draws(drawn, ["obs"]).assign_attrs({SAW_ROWS: 0})


def _tabulated_priors(
    parts: list[TargetRows], grid: Array, values: Array, rows: int
) -> tuple[Array, Array]:
    """Return the prior's density and masses: in one row if all share it, or else in one each."""
    first = parts[0].prior
    shared = len(first.log_mass) == 1 and all(part.prior is first for part in parts)
    density = np.zeros((1 if shared else rows, len(grid)))
    mass = np.zeros((len(density), len(values)))
    for part in parts[:1] if shared else parts:
        position = np.zeros(1, np.intp) if shared else part.position
        prior = part.prior.normalised()
        mass[np.ix_(position, np.searchsorted(values, prior.values))] = prior.mass
        if prior.densities is not None:
            density[position] = np.exp(part.prior(grid[None]) - prior.log_normaliser[:, None])
    return density, mass


def _rows_of(table: Array, dim: str = "grid") -> tuple[Any, Array]:
    return (dim, table[0]) if len(table) == 1 else (("obs", dim), table)
