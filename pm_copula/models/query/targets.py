"""Questions to a model of a numeric target."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, blocks
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.data.progress import progress
from pm_copula.data.schema import Rows
from pm_copula.data.table import Table
from pm_copula.models import inversion
from pm_copula.models.fit import Fit
from pm_copula.models.priors.forms import resolved
from pm_copula.models.priors.targets import TargetPrior, target_prior
from pm_copula.models.query.base import Comparison, Query

MEDIAN = np.array([0.5])
# A grid that all partitions share cannot adapt: it has a plot's worth of points, over all but a
# trace of the prior.
COMMON_GRID_POINTS = 256
PRIOR_BULK = np.array([1e-4, 1 - 1e-4])


class TargetQuery(Query):
    """Rows whose label is a number."""

    def target_prior(self, prior: Any, grid: Any = None) -> TargetPrior:
        """Read a prior on the target."""
        fixed = grid if isinstance(grid, np.ndarray) else None
        if prior is None and fixed is None:
            return self.fit.labels.default_prior
        if isinstance(grid, int) and isinstance(prior, list | np.ndarray) and len(prior) == grid:
            raise ValueError("Densities as a prior need the targets themselves in grid=.")
        prior = resolved(prior, self.rows.features, 0)
        return target_prior(prior, self.fit.labels.tally, self.table, fixed)

    def target_rows(
        self, prior: TargetPrior, tempered: bool = True
    ) -> Iterator[inversion.TargetRows]:
        """Cut the rows into parts for inversion."""
        for block in blocks(len(self.rows), 1, inversion.TARGET_ROWS):
            likelihood = partial(self._log_likelihood, block, tempered)
            position = np.arange(block.start, block.stop)
            yield inversion.TargetRows(position, likelihood, prior.take(block))

    def _log_likelihood(self, block: slice, tempered: bool) -> LogDensity:
        return self.fit.target_log_likelihood(self.rows.take(block), tempered)

    def posterior(
        self, prior: Any, grid: Any, draws: int | str, random_seed: Any, interval: Any = None
    ) -> inversion.LabelPosterior:
        """Invert the model."""
        index = self.table.index
        draws = inversion.draw_count(draws, len(index))
        grid = inversion.checked_grid(grid, len(index))
        interval = inversion.checked_interval(interval)
        parts = self.target_rows(self.target_prior(prior, grid))
        span = self.fit.labels.tally.low, self.fit.labels.tally.high
        with progress("Inverting", len(index), self.progressbar) as advance:
            return inversion.target_posterior(
                parts, index, span, grid, draws, random_seed, advance, interval
            )

    def best_label(self, prior: Any = None) -> Array:
        """Return the posterior median of each row's target."""
        parts = self.target_rows(self.target_prior(prior))
        medians = [inversion.target_distribution(part).quantile(MEDIAN) for part in parts]
        return np.vstack(medians)[:, 0]

    def label_quantiles(self, levels: Array, prior: Any = None, tempered: bool = True) -> Array:
        """Return the targets at ``(rows, draws)`` levels of each row's posterior cdf."""
        tabulated = self.target_prior(prior)
        parts = self.target_rows(tabulated, tempered)
        step = tabulated.tally.rounding
        each = [inversion.target_distribution(p).quantile(levels[p.position], step) for p in parts]
        targets = np.vstack(each)
        on_spike = (abs(targets) < tabulated.tally.spike_reach / 2) & tabulated.is_default
        return np.where(on_spike, 0, targets)

    def at_label(self, labels: Array, tempered: bool = False) -> Array:
        """Return each row's log density, or its tempered log likelihood, at its own target."""

        def evaluate(rows: Rows, _: slice) -> Array:
            log_likelihood = self.fit.target_log_likelihood(rows, tempered, exact=True)
            return log_likelihood(rows.label[:, None], np.arange(len(rows)))[:, 0]

        return self.map(evaluate, labels)

    def log_density(self, label: Any) -> xr.DataArray:
        """Return the log density of the features, at a target or with it averaged out."""
        if label is not None:
            return self.labelled(self.at_label(self.encoded(label, "target")))
        parts = self.target_rows(self.target_prior(None), tempered=False)
        totals = [inversion.target_distribution(part).log_normaliser for part in parts]
        return self.labelled(np.concatenate(totals))

    def compare(self, label: Any, against: Any, prior: Any) -> Comparison:
        """Weigh one target against another: by default the prediction against the median."""
        first = self.best_label(prior) if label is None else self.encoded(label)
        second = self._median_target() if against is None else self.encoded(against, "against")
        evidence = self.at_label(first, tempered=True) - self.at_label(second, tempered=True)
        log_prior = self.target_prior(prior).log_probability(np.column_stack([first, second]))
        log_odds = evidence + log_prior[:, 0] - log_prior[:, 1]
        return Comparison(first, second, evidence, log_odds, log_prior[:, 0])

    def _median_target(self) -> Array:
        """Return the median training target for every row. It may be a point mass."""
        labels = self.fit.labels
        spread = self.target_prior(None).normalised() if len(labels.tally.values) else labels
        return np.full(len(self.rows), spread.quantile(MEDIAN).item())


def common_grid(fit: Fit, prior: Any, grid: Any) -> Any:
    """Return a grid over the prior's bulk, for parts of a table that are inverted apart."""
    if np.ndim(grid) > 0:
        return grid
    size = COMMON_GRID_POINTS if grid is None else grid
    inversion.checked_grid(size, 1)
    tally = fit.labels.tally
    tabulated = target_prior(resolved(prior, None, 0), tally, Table.of(np.empty((1, 0))), None)
    if tally.is_discrete and grid is None:
        return inversion.ShownGrid(tabulated.values)
    [bulk] = tabulated.normalised().quantile(PRIOR_BULK)
    ends = min(bulk[0], tally.low), max(bulk[1], tally.high)
    low, high = np.clip(ends, tabulated.nodes[0, 0], tabulated.nodes[0, -1])
    return inversion.ShownGrid(np.linspace(low, high, size))
