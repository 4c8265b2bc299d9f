"""The E step: rows to their components' sums, and Gibbs draws of the scores that rows hide.

References
----------
Tanner and Wong (1987). The calculation of posterior distributions by data augmentation. JASA 82.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks, divide
from pm_copula.closed_form.core.truncated import quantile_within
from pm_copula.closed_form.latent.m_step import Components, ComponentSums, Prior
from pm_copula.closed_form.latent.normals import CACHED_CELLS, Normals, monomials, pairs
from pm_copula.closed_form.latent.training import Training, uniform

# Each run starts from k-means on columns stretched by factors in this range, so that runs differ.
STRETCH = (0.3, 1.3)
K_MEANS_STEPS = 3
# Two different levels then lie about as far apart as two typical scores.
FLAG_LENGTH = 1.2
# The runs themselves go by a light prior, whichever is chosen for their result.
LIGHT_BORROWING = 0.3
# Hidden scores are drawn under Fraley and Raftery's prior. Under less, the variance of a column
# that a component has hardly seen would wander off.
DRAWING_BORROWING = 1.0
# Smaller log weights count for nothing, and their exponentials are slow to compute with.
NEGLIGIBLE = -50
# The Gibbs sampler takes so many columns at a time, and the pull of the others by matrix products.
STRIP = 16


@dataclass(frozen=True)
class Chain:
    """The steps of so many ``runs``. Their points are ``(runs or 1, rows, rank)``."""

    training: Training
    owner: Index
    runs: int

    @cached_property
    def _prior(self) -> Prior:
        rows, rank = self.training.scores.shape
        return Prior(LIGHT_BORROWING, (rank / (rank + rows)) ** 2, keeps_factors=False)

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
