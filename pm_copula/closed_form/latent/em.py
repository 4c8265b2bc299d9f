"""The one fitter: EM for the components, with a Gibbs sampler for the scores that rows hide.

Several runs go side by side. A run's state is its sufficient statistics, which any prior turns into
components.

References
----------
Fraley and Raftery (2007). Bayesian regularization for normal mixture estimation and model-based
clustering. Journal of Classification 24, 155-181.
Friedman (1989). Regularized discriminant analysis. JASA 84, 165-175.
Good (1953). The population frequencies of species. Biometrika 40, 237-264.
Tanner and Wong (1987). The calculation of posterior distributions by data augmentation. JASA 82.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, divide
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.core.truncated import quantile_within
from pm_copula.closed_form.latent.mixture import Mixture, column_totals
from pm_copula.closed_form.latent.normals import CACHED_CELLS, Normals, monomials, pairs
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.latent.training import Training, uniform

# A component of fewer people than this would describe them, and is dropped.
LEAST_PEOPLE = 6
# Each run starts from k-means on columns stretched by factors in this range, so that runs differ.
STRETCH = (0.3, 1.3)
K_MEANS_STEPS = 3
# Two different levels then lie about as far apart as two typical scores.
FLAG_LENGTH = 1.2
# Intervals start at their mean score with this share of their variance, so that a component which
# holds only one value starts well inside its interval.
START_BLUR = 0.25
# The runs themselves go by a light prior, whichever is chosen for their result.
LIGHT_BORROWING = 0.3
# Hidden scores are drawn under Fraley and Raftery's prior. Under less, the variance of a column
# that a component has hardly seen would wander off.
DRAWING_BORROWING = 1.0
# Where a component holds only one value of a column, nothing else holds its mean: a normal prior
# with a deviation of 2.
MEAN_PRIOR_ROWS = 0.25
# Keeps a column that the components determine from a variance of zero.
LEAST_VARIANCE = 1e-6
# The log weight of a dropped component: finite, so that it passes through matrix products.
DROPPED = -1e4
# Smaller log weights count for nothing, and their exponentials are slow to compute with.
NEGLIGIBLE = -50
# The Gibbs sampler takes so many columns at a time, and the pull of the others by matrix products.
STRIP = 16
# So many states of one component show the spread of its posterior; they take at most 16 MB.
MOST_STATES = 64
STATE_CELLS = 2_000_000


class Prior(NamedTuple):
    """Shrinks each covariance to the pooled one by ``borrowing`` people a column.

    The ``ridge`` is the weight that the pooled variances alone then get.
    """

    borrowing: float
    ridge: float


class Effort(NamedTuple):
    """How many runs, with how many steps of EM, and then steps that draw the hidden scores too."""

    runs: int
    steps: int
    sweeps: int


class Components(NamedTuple):
    """The fields of ``Mixture``, with the leading axes ``(runs, components)``."""

    log_weight: Array
    mean: Array
    covariance: Array
    log_share: Array
    rows: Array
    covariance_rows: Array


@dataclass(frozen=True)
class ComponentSums:
    """Sums over the rows of each of ``(runs, components)``, where ``owner`` is a component's class.

    ``blur`` is added to every variance, and ``anchored`` marks the means that have a prior. The
    ``averaged`` columns hold mean scores, which lack part of their unit variance.
    """

    owner: Index
    count: Array
    people: Array
    mean: Array
    scatter: Array
    hits: Array
    column: Index
    blur: Array
    anchored: Array
    averaged: Mask

    def joined(self) -> "ComponentSums":
        """Join the runs of one component a class into their mean."""
        names = "count", "people", "mean", "scatter", "hits"
        return replace(self, **{name: getattr(self, name).mean(axis=0)[None] for name in names})

    def estimate(self, prior: Prior) -> Components:
        """Take the M step."""
        rank = self.mean.shape[-1]
        count = self.count + 1e-9
        df = (count - 1).clip(min=0)[..., None, None]
        total = df.sum(axis=1, keepdims=True)
        scatter = self._standardised(df) if self.averaged.any() else self.scatter
        # A trace of standard scores fades as the rows grow, and carries the tiniest tables.
        trace = 1 / (1 + total) ** 2
        pooled = (scatter.sum(axis=1, keepdims=True) + trace * np.eye(rank)) / (total + trace)
        borrowed = prior.borrowing * (rank + 2)
        # A component of hardly any rows has no spread of its own to go by.
        borrowed = np.maximum(borrowed, LEAST_PEOPLE - self.people[..., None, None])
        rows_each = max(1.0, self.count.sum() / self.people.sum())
        borrowed = borrowed * rows_each
        covariance = scatter + borrowed * pooled
        covariance *= (1 - prior.ridge) / (df + borrowed)
        variances = np.einsum("...ii->...i", covariance)
        variances += prior.ridge * np.einsum("...ii->...i", pooled) + self.blur + LEAST_VARIANCE
        # The predictive is wider than the estimate, since the mean is uncertain too.
        covariance *= 1 + 1 / (count / rows_each).clip(min=1)[..., None, None]
        mean = self.mean * (count[..., None] / (count[..., None] + MEAN_PRIOR_ROWS * self.anchored))

        starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        largest = np.maximum.reduceat(self.people, starts, axis=1)[:, self.owner]
        weight = count * (self.people >= np.minimum(LEAST_PEOPLE, largest))
        weight /= np.add.reduceat(weight, starts, axis=1)[:, self.owner]
        log_weight = np.where(weight > 0, np.log(weight.clip(min=1e-300)), DROPPED)
        behind = np.minimum(df + borrowed, total + 1)[..., 0, 0] / (1 - prior.ridge)
        return Components(log_weight, mean, covariance, self._log_shares(), count, behind)

    def _standardised(self, df: Array) -> Array:
        """Return the scatter with the correlations of mean scores in place of their covariances.

        One row of independent scores carries a column that hardly varies.
        """
        scatter = self.scatter + np.diag(self.averaged)
        variances = np.einsum("...ii->...i", scatter)
        scale = np.sqrt(np.where(self.averaged, df[..., 0] / variances.clip(min=1), 1))
        return scatter * scale[..., None] * scale[..., None, :]

    def _log_shares(self) -> Array:
        """Smooth the shares of levels by half a row a level among all components, or by more.

        That is up to one row, as far as components have levels seen once (Good, 1953).
        """
        if len(self.column) == 0:
            return self.hits
        overall = self.hits.sum(axis=1, keepdims=True) + 0.5
        overall /= column_totals(overall, self.column)
        levels = np.bincount(self.column)[self.column]
        once = (self.hits * np.exp(1 - self.hits)).mean(axis=1, keepdims=True)
        unseen = column_totals(once, self.column).clip(max=1)
        counts = self.hits + np.maximum(unseen, levels / (2 * len(self.owner))) * overall
        return np.log(counts / column_totals(counts, self.column))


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
    chain = _Chain(training, np.arange(len(training.labels)), effort.runs)
    component = np.broadcast_to(training.rows.classes, (effort.runs, len(training)))
    states = [chain.of_classes(points[None])]
    if not training.latent:
        return Runs(training, states[0], points)
    wanted = np.clip(STATE_CELLS // states[0].scatter.size, 1, MOST_STATES)
    # The first half of each chain is for it to settle.
    late = np.linspace(effort.sweeps - 1, effort.sweeps // 2, max(1, wanted // effort.runs))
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
    chain = _Chain(inner, owner, effort.runs)
    blur = inner.rounding + START_BLUR * (1 - inner.resolved)
    hidden = points[None]
    statistics, component = chain.of_components(hidden, None)
    for _ in range(effort.steps):
        statistics, component = chain.of_components(hidden, replace(statistics, blur=blur))
    statistics = replace(statistics, blur=blur)
    hidden = np.tile(points, (effort.runs, 1, 1)) if inner.latent else hidden
    for sweep in range(effort.sweeps if inner.latent else 0):
        chain.redraw(hidden, component, statistics, sweep)
        statistics, component = chain.of_components(hidden, statistics, sweep + 1)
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


@dataclass(frozen=True)
class _Chain:
    """The steps of so many ``runs``. Their points are ``(runs or 1, rows, rank)``."""

    training: Training
    owner: Index
    runs: int

    @cached_property
    def _prior(self) -> Prior:
        rows, rank = self.training.scores.shape
        return Prior(LIGHT_BORROWING, (rank / (rank + rows)) ** 2)

    def _statistics(
        self, count: Array, people: Array, mean: Array, scatter: Array, hits: Array
    ) -> ComponentSums:
        training = self.training
        rest = training.column, training.rounding, training.resolved < 1, training.averaged
        return ComponentSums(self.owner, count, people, mean, scatter, hits, *rest)

    def of_classes(self, points: Array) -> ComponentSums:
        """Sum each class's rows, by their weight over their variance."""
        training = self.training
        runs, _, rank = points.shape
        shape = runs, len(self.owner)
        count, people = np.empty((2, *shape))
        mean, scatter = np.empty((*shape, rank)), np.empty((*shape, rank, rank))
        hits = np.empty((*shape, len(training.column)))
        for k, rows in enumerate(training.members):
            weight = training.rows.weight[rows]
            precision = weight / training.variance[rows]
            count[:, k], people[:, k] = weight.sum(), training.rows.person[rows].sum()
            hits[:, k] = weight @ training.flags[rows]
            mean[:, k] = divide(precision, precision.sum()) @ points[:, rows]
            centred = (points[:, rows] - mean[:, k, None]) * np.sqrt(precision)[:, None]
            scatter[:, k] = (
                [run.T @ run for run in centred] if rank > STRIP else centred.mT @ centred
            )
        return self._statistics(count, people, mean, scatter, hits)

    def of_components(
        self, points: Array, last: ComponentSums | None, sweep: int = 0
    ) -> tuple[ComponentSums, Index]:
        """Take the E step from the ``last`` one, or else k-means; draw each row's component too."""
        training = self.training
        rank = points.shape[2]
        edges = np.cumsum([1, rank, rank * (rank + 1) // 2, len(training.column)])
        sums = np.zeros((self.runs, len(self.owner), edges[-1] + 1))
        component = np.zeros((self.runs, len(training)), np.intp)
        coefficients = last and self._coefficients(last.estimate(self._prior))
        streams = (1 + sweep) * 2**40 + np.arange(self.runs)
        for k, members in enumerate(training.members):
            own = slice(*np.searchsorted(self.owner, [k, k + 1]))
            size = own.stop - own.start
            first = None if last else self._clusters(points[0, members], members, size)
            cells = max(len(points) * edges[2], self.runs * size)
            for block in blocks(members.stop - members.start, cells, max(CACHED_CELLS, 64 * cells)):
                rows = slice(members.start + block.start, members.start + block.stop)
                table = monomials(points[:, rows].mT)
                flags = training.flags[rows]
                if first is None:
                    weights = coefficients[:, own].reshape(len(points), -1, edges[-1])  # type: ignore[index]
                    share = weights[..., : edges[2]] @ table
                    share += weights[..., edges[2] :] @ flags.T if flags.size else 0
                    share = _normalised(share.reshape(self.runs, size, -1))
                else:
                    share = 1.0 * (first[:, None, block] == np.arange(size)[:, None])
                if training.latent:
                    level = uniform(training.rows.key[rows], streams)[:, None]
                    passed = (np.cumsum(share[:, :-1], axis=1) < level).sum(axis=1)
                    component[:, rows] = own.start + passed
                sums[:, own, -1] += share @ training.rows.person[rows]
                share *= training.rows.weight[rows]
                summed = share.reshape(len(points), -1, share.shape[-1]) @ table.mT
                sums[:, own, : edges[2]] += summed.reshape(self.runs, size, -1)
                sums[:, own, edges[2] : -1] += share @ flags

        count, total, products, hits, people = np.split(sums, edges, axis=-1)
        mean = total / (count + 1e-9)
        scatter = np.empty((*mean.shape, rank))
        i, j = pairs(rank)
        scatter[..., i, j] = scatter[..., j, i] = products
        scatter -= total[..., None] * mean[..., None, :]
        return self._statistics(count[..., 0], people[..., 0], mean, scatter, hits), component

    def _coefficients(self, estimate: Components) -> Array:
        """Return what turns a row's monomials and flags into its log terms."""
        normals = _stacked(estimate)
        weights = normals.monomial_weights / -2
        weights[:, 0] += estimate.log_weight.ravel() - normals.log_det / 2
        return np.concatenate(
            [weights.reshape(self.runs, len(self.owner), -1), estimate.log_share], 2
        )

    def _clusters(self, points: Array, rows: slice, size: int) -> Index:
        """Return the ``(runs, rows)`` clusters that a few steps of k-means find."""
        training = self.training
        rng = np.random.default_rng(0)
        stretch = rng.uniform(*STRETCH, (self.runs, 1, points.shape[1]))
        flags = np.broadcast_to(
            FLAG_LENGTH * training.flags[rows], (self.runs, len(points), len(training.column))
        )
        points = np.concatenate([points * stretch, flags], axis=2)
        # The least exponential variates pick rows without replacement, each person as likely.
        chance = uniform(training.rows.key[rows], 2**32 + np.arange(self.runs))
        first = np.argsort(-np.log(chance) / training.rows.person[rows], axis=1)[:, :size]
        centres = np.take_along_axis(points, first[..., None], axis=1)
        if centres.shape[1] < size:
            return np.zeros((self.runs, points.shape[1]), np.intp)
        # A trace of noise keeps rounding error from choosing between equally near centres.
        handicap = 1e-6 * rng.random(size)
        for _ in range(K_MEANS_STEPS):
            distance = (np.vecdot(centres, centres) + handicap)[:, None] - 2 * points @ centres.mT
            nearest = distance.argmin(axis=2)
            members = 1.0 * (nearest[:, None] == np.arange(size)[:, None])
            count = members.sum(axis=2, keepdims=True)
            centres = np.where(count > 0, members @ points / count.clip(min=1), centres)
        return nearest

    def redraw(self, points: Array, component: Index, last: ComponentSums, sweep: int) -> None:
        """Draw the parameters, and then each hidden score given the rest of its row."""
        training = self.training
        prior = self._prior._replace(borrowing=DRAWING_BORROWING)
        mean, precision = self._drawn(last.estimate(prior), sweep)
        component = component + len(self.owner) * np.arange(self.runs)[:, None]
        centre = mean[component]
        points -= centre
        rank = points.shape[2]
        for start in range(0, rank, STRIP):
            strip = slice(start, start + STRIP)
            cells = [part for part in training.latent if start <= part.column < strip.stop]
            if not cells:
                continue
            outside = _pull_from_outside(points, component, precision, strip)
            near = np.ascontiguousarray(points[..., strip])
            for j, rows, lower, upper in cells:
                own = component[:, rows]
                weights = np.ascontiguousarray(precision[:, j, strip]).take(own, axis=0)
                pull = np.einsum("rnd,rnd->rn", near.take(rows, axis=1), weights)
                pull += 0 if outside is None else outside[:, rows, j - start]
                variance = 1 / precision[:, j, j].take(own)
                shift = mean[:, j].take(own)
                expected = near[:, rows, j - start] - pull * variance
                sd = np.sqrt(variance * training.variance[rows])
                streams = (1 + sweep) * 2**40 + (1 + j) * 2**16 + np.arange(self.runs)
                level = uniform(training.rows.key[rows], streams)
                ends = ((end - shift - expected) / sd for end in (lower, upper))
                near[:, rows, j - start] = expected + sd * quantile_within(level, *ends)
            points[..., strip] = near
        points += centre

    def _drawn(self, estimate: Components, sweep: int) -> tuple[Array, Array]:
        """Draw means and precisions for all runs.

        Jeffreys' prior leaves alone the scales that the rows hardly fix. Where the rows are few
        for the rank it would inflate them, and the mean covariance is that of the scores instead.
        """
        normals = _stacked(estimate)
        count, rank = normals.mean.shape
        copies = self.runs * len(self.owner) // count
        rng = np.random.default_rng(sweep)
        noise = rng.standard_normal((copies, count, rank + 2, rank))
        rows = estimate.covariance_rows.reshape(-1, 1)
        # Wilson and Hilferty's chi-squared takes one normal, so the draw is smooth in the rows.
        left = rows + (rank + 1) * np.minimum(1, 2 * rank / rows) - np.arange(rank)
        chi = left * (1 - 2 / (9 * left) + noise[..., -1, :] * np.sqrt(2 / (9 * left))) ** 3
        bartlett = np.tril(noise[..., :rank, :], -1)
        np.einsum("...ii->...i", bartlett)[:] = np.sqrt(chi.clip(min=0.1))
        root = normals.whitener.mT @ bartlett
        own_rows = estimate.rows.reshape(-1, 1).clip(min=1)
        shift = np.vecdot(normals.factor, noise[..., -2, None, :])
        mean = normals.mean + shift / np.sqrt(own_rows + 1)
        precision = root @ root.mT * ((1 + 1 / own_rows) / rows)[..., None]
        return mean.reshape(-1, rank), precision.reshape(-1, rank, rank)

    @cached_property
    def _thresholds(self) -> tuple[Index, Array]:
        """The columns of two values, and each row's threshold between them."""
        training = self.training
        edge = np.where(np.isfinite(training.lower), training.lower, training.upper)
        edge = np.where(np.isfinite(edge), edge, np.nan)
        closed = (np.isfinite(training.lower) & np.isfinite(training.upper)).any(axis=0)
        columns = np.flatnonzero(~closed)
        of_class = [
            np.fmax.reduce(edge[rows, columns], initial=-np.inf) for rows in training.members
        ]
        return columns, np.nan_to_num(of_class, neginf=0)[training.rows.classes]

    def rescale(self, points: Array) -> None:
        """Give the scores of two values a unit variance in each class, since no row tells it."""
        columns, threshold = self._thresholds
        if len(columns) == 0:
            return
        classes = self.training.rows.classes
        _, starts, which, count = np.unique(classes, True, True, True)
        beyond = points[..., columns] - threshold
        total, square = (np.add.reduceat(part, starts, axis=1) for part in (beyond, beyond**2))
        variance = (square - total**2 / count[:, None] + 1) / count[:, None]
        points[..., columns] = threshold + beyond / np.sqrt(variance)[:, which]


def _stacked(estimate: Components) -> Normals:
    count, rank = estimate.log_weight.size, estimate.mean.shape[-1]
    return Normals(
        estimate.mean.reshape(count, rank), estimate.covariance.reshape(count, rank, rank)
    )


def _normalised(log_terms: Array) -> Array:
    """Turn ``(runs, components, rows)`` log terms into shares, in place."""
    log_terms -= log_terms.max(axis=1, keepdims=True)
    np.exp(np.maximum(log_terms, NEGLIGIBLE, out=log_terms), out=log_terms)
    log_terms /= log_terms.sum(axis=1, keepdims=True)
    return log_terms


def _pull_from_outside(
    residual: Array, component: Index, precision: Array, strip: slice
) -> Array | None:
    """Multiply the residuals beyond a strip by their precision with the strip's columns."""
    runs, rows, rank = residual.shape
    if rank <= STRIP:
        return None
    weights = precision[:, :, strip].copy()
    weights[:, strip] = 0
    flat = residual.reshape(runs * rows, rank)
    order = np.argsort(component, axis=None, kind="stable")
    used, starts = np.unique(component.take(order), return_index=True)
    pull = np.empty((runs * rows, weights.shape[2]))
    for k, own in zip(used, np.split(order, starts[1:]), strict=True):
        # A class's rows lie side by side, and then need no copy.
        chosen = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
        pull[chosen] = flat[chosen] @ weights[k]
    return pull.reshape(runs, rows, -1)
