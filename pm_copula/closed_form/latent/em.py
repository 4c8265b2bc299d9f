"""The one fitter: EM for the components, with a Gibbs sampler for the scores that rows hide.

Several runs go side by side. A run's state is its sufficient statistics.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.latent.e_step import Chain
from pm_copula.closed_form.latent.m_step import (
    DROPPED,
    LEAST_VARIANCE,
    Components,
    ComponentSums,
    Prior,
)
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.latent.training import Training

# Intervals start at their mean score with this share of their variance, so that a component which
# holds only one value starts well inside its interval.
START_BLUR = 0.25
# So many states of one component show the spread of its posterior; they take at most 16 MB.
MOST_STATES = 64
STATE_CELLS = 2_000_000
# A chain settles in its first half, or in so many sweeps.
SETTLING_SWEEPS = 100


class Effort(NamedTuple):
    """How many runs, with how many steps of EM, and then steps that draw the hidden scores too."""

    runs: int
    steps: int
    sweeps: int


@dataclass(frozen=True)
class Runs:
    """The ``statistics`` of runs on ``training`` rows, and the first run's last ``points``."""

    training: Training
    statistics: ComponentSums
    points: Array
    subspace: Subspace | None = None

    def mixtures(self, prior: Prior, df: float = np.inf) -> tuple[Mixture, ...]:
        """Return each class's average of the runs, in the caller's own order of everything."""
        training, owner = self.training, self.statistics.owner
        estimate = self.statistics.estimate(prior)
        runs = len(estimate.mean)
        subspace = self.subspace
        if subspace:
            basis = np.zeros((len(training.rest), subspace.basis.shape[1]))
            basis[training.columns] = subspace.basis * training.sign[:, None]
            subspace = Subspace(self._placed(subspace.centre[None])[0], basis, subspace.variance)
        mixtures = []
        for k in np.argsort(training.labels):
            run, component = np.nonzero((owner == k) & (estimate.log_weight > DROPPED))
            own = Components(*(part[run, component] for part in estimate))
            mean, covariance = own.mean, own.covariance
            if not subspace:
                mean, covariance = self._placed(mean), self._embedded(covariance)
            own = own._replace(
                log_weight=own.log_weight - np.log(runs), mean=mean, covariance=covariance
            )
            mixtures.append(Mixture(*own, run, training.column, subspace, df))
        return tuple(mixtures)

    def with_moments(self, moments: Sequence[Moments]) -> "Runs":
        """Put each class's sums over other rows, of all the scores, in place of one component's."""
        training = self.training
        each = [moments[k].select(training.columns) for k in training.labels]
        sums = {
            "count": np.array([[part.count for part in each]], float),
            "mean": np.array([[part.mean * training.sign for part in each]]),
            "scatter": np.array([[part.scatter for part in each]]) * np.outer(*[training.sign] * 2),
        }
        return replace(self, statistics=replace(self.statistics, **sums))

    def _placed(self, mean: Array) -> Array:
        whole = np.tile(self.training.rest, (len(mean), 1))
        whole[:, self.training.columns] = mean * self.training.sign
        return whole

    def _embedded(self, covariance: Array) -> Array:
        """Give the columns that were left out a standard normal of their own."""
        size, columns, sign = len(self.training.rest), self.training.columns, self.training.sign
        whole = np.tile(np.eye(size), (len(covariance), 1, 1))
        whole[:, columns[:, None], columns] = covariance * np.outer(sign, sign)
        return whole


def one_component(training: Training, effort: Effort) -> Runs:
    """Fit one component to each class. Where scores are hidden, each run gives several states."""
    training, points = _started(training, effort)
    chain = Chain(training, np.arange(len(training.labels)), effort.runs)
    component = np.broadcast_to(training.rows.classes, (effort.runs, len(training)))
    states = [chain.of_classes(points[None])]
    if not training.latent:
        return Runs(training, states[0], points)
    wanted = np.clip(STATE_CELLS // states[0].scatter.size, 1, MOST_STATES)
    settled = min(effort.sweeps // 2, SETTLING_SWEEPS)
    late = np.linspace(effort.sweeps - 1, settled, max(1, wanted // effort.runs))
    # Mean scores lack the variance within their intervals, which a chain would be slow to find.
    statistics = replace(states.pop(), blur=training.rounding + 1 - training.resolved)
    hidden = np.tile(points, (effort.runs, 1, 1))
    for sweep in range(effort.sweeps):
        chain.redraw(hidden, component, statistics, sweep)
        chain.rescale(hidden)
        statistics = _identified(chain.of_classes(hidden), training.questions)
        if sweep in late.astype(int):
            states.append(statistics)
    names = "count", "people", "mean", "scatter", "hits"
    parts = {name: np.concatenate([getattr(state, name) for state in states]) for name in names}
    return Runs(training, replace(statistics, **parts), hidden[0])


def _identified(sums: ComponentSums, questions: list[Index]) -> ComponentSums:
    """Draw the questions about one feature towards independence, given all other columns.

    No row tells how they depend on each other. Each feature takes only its share of a step, which
    keeps the scatter positive definite.
    """
    if not questions:
        return sums
    scatter = sums.scatter.copy()
    np.einsum("...ii->...i", scatter)[:] += LEAST_VARIANCE * (1 + sums.count[..., None])
    precision = np.linalg.inv(scatter)
    for own in questions:
        block = ..., own[:, None], own
        scatter[block] -= np.linalg.inv(precision[block]) * (1 - np.eye(len(own))) / len(questions)
    return replace(sums, scatter=scatter)


def many_components(one: Runs, sizes: Index, effort: Effort, subspace: Subspace | None) -> Runs:
    """Fit so many components to each class, with the gaps at first as ``one`` filled them."""
    training = one.training
    points = np.where(np.isnan(training.scores), one.points, training.scores)
    inner = training
    if subspace:
        points = subspace.projected(points)
        rounding = training.rounding @ subspace.basis**2
        inner = replace(training, scores=points, lower=points, upper=points, rounding=rounding)
        inner = replace(
            inner, resolved=np.ones(len(rounding)), averaged=np.zeros(len(rounding), bool)
        )
    owner = np.arange(len(sizes)).repeat(sizes[training.labels])
    chain = Chain(inner, owner, effort.runs)
    blur = inner.rounding + START_BLUR * (1 - inner.resolved)
    hidden = points[None]
    statistics, component = chain.of_components(hidden, None)
    for step in range(1, effort.steps + 1):
        first = 0 if inner.latent and step == effort.steps else None
        statistics, component = chain.of_components(hidden, replace(statistics, blur=blur), first)
    statistics = replace(statistics, blur=blur)
    hidden = np.tile(points, (effort.runs, 1, 1)) if inner.latent else hidden
    for sweep in range(effort.sweeps if inner.latent else 0):
        chain.redraw(hidden, component, statistics, sweep)
        following = sweep + 1 if sweep + 1 < effort.sweeps else None
        statistics, component = chain.of_components(hidden, statistics, following)
    return Runs(training, statistics, points, subspace)


def _started(training: Training, effort: Effort) -> tuple[Training, Array]:
    """Fill the gaps with the mean, or for good where a class has hardly seen a column.

    Those cells are drawn as if there were no classes, so they neither help nor harm their own.
    """
    points = training.scores
    if training.latent:
        points = np.where(np.isnan(points), training.rest[training.columns] * training.sign, points)
    settled = np.isnan(training.scores) & ~training.known[training.rows.classes]
    if not settled.any():
        return training, points
    rows = training.rows._replace(classes=np.zeros(len(training), np.intp))
    known = np.ones((1, points.shape[1]), bool)
    together = replace(training, rows=rows, labels=np.zeros(1, np.intp), known=known)
    filled = one_component(together, effort._replace(runs=1)).points
    parts = {name: getattr(training, name) for name in ("scores", "lower", "upper")}
    parts = {name: np.where(settled, filled, part) for name, part in parts.items()}
    return replace(training, **parts), np.where(settled, filled, points)
