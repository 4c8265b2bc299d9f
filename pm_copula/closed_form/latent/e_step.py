"""The E step: rows to their components' sums, and Gibbs draws of the scores that rows hide.

References
----------
Tanner and Wong (1987). The calculation of posterior distributions by data augmentation. JASA 82.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks, members
from pm_copula.closed_form.core.truncated import quantile_within
from pm_copula.closed_form.latent.m_step import Components, ComponentSums, Prior
from pm_copula.closed_form.latent.normals import CACHED_CELLS, Normals, monomials, pairs
from pm_copula.closed_form.latent.training import Training, stream, uniform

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
        runs, _, rank = points.shape
        shape = runs, len(self.owner)
        mean, scatter = np.empty((*shape, rank)), np.empty((*shape, rank, rank))
        for k, rows in enumerate(self.training.members):
            precision = self._precision[rows]
            mean[:, k] = precision @ points[:, rows] / (precision.sum() or 1)
            centred = (points[:, rows] - mean[:, k, None]) * np.sqrt(precision)[:, None]
            scatter[:, k] = (
                [run.T @ run for run in centred] if rank > STRIP else centred.mT @ centred
            )
        count, people, hits = (part.repeat(runs, axis=0) for part in self._class_counts)
        return self._statistics(count, people, mean, scatter, hits)

    @cached_property
    def _precision(self) -> Array:
        return self.training.rows.weight / self.training.variance

    @cached_property
    def _class_counts(self) -> tuple[Array, ...]:
        """Each class's weight, people and weight at each level, as those of one run."""
        rows, flags = self.training.rows, self.training.flags
        parts = rows.weight, rows.person, rows.weight[:, None] * flags
        return tuple(
            np.array([[part[own].sum(axis=0) for own in self.training.members]]) for part in parts
        )

    def of_components(
        self, points: Array, last: ComponentSums | None, sweep: int | None = None
    ) -> tuple[ComponentSums, Index]:
        """Take the E step from the ``last`` one, or else k-means.

        For a ``sweep``, it also draws the component of each row that hides a score.
        """
        training = self.training
        rank = points.shape[2]
        edges = np.cumsum([1, rank, rank * (rank + 1) // 2, len(training.column)])
        sums = np.zeros((self.runs, len(self.owner), edges[-1] + 1))
        component = np.zeros((self.runs, len(training)), np.intp)
        coefficients = last and self._coefficients(last.estimate(self._prior))
        for k, of_class in enumerate(training.members):
            own = slice(*np.searchsorted(self.owner, [k, k + 1]))
            size = own.stop - own.start
            first = None if last else self._clusters(points[0, of_class], of_class, size)
            cells = max(len(points) * edges[2], self.runs * size)
            for block in blocks(
                of_class.stop - of_class.start, cells, max(CACHED_CELLS, 64 * cells)
            ):
                rows = slice(of_class.start + block.start, of_class.start + block.stop)
                table = monomials(points[:, rows].mT)
                flags = training.flags[rows]
                if first is None:
                    weights = coefficients[:, own].reshape(len(points), -1, edges[-1])  # type: ignore[index]
                    share = weights[..., : edges[2]] @ table
                    if flags.size:
                        share += weights[..., edges[2] :] @ flags.T
                    share = _normalised(share.reshape(self.runs, size, -1))
                else:
                    share = _indicators(first[:, block], size)
                if sweep is not None:
                    component[:, rows] = own.start + self._chosen(share, rows, sweep)
                sums[:, own, -1] += share @ training.rows.person[rows]
                if self._is_weighted:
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

    @cached_property
    def _is_weighted(self) -> bool:
        return bool((self.training.rows.weight != 1).any())

    def _chosen(self, share: Array, rows: slice, sweep: int) -> Index:
        """Draw by the ``(runs, components, rows)`` shares. Rows that hide nothing get the first."""
        training, size = self.training, share.shape[1]
        hiding = np.flatnonzero(training.hiding[rows])
        streams = stream((1 + sweep) * 2**40 + np.arange(self.runs))
        level = uniform(training.rows.key[rows][hiding], streams)
        # A matrix product is quicker than a cumulative sum along this axis.
        cumulative = np.tri(size - 1, size) @ share.take(hiding, axis=2)
        chosen = np.zeros((self.runs, share.shape[2]), np.intp)
        chosen[:, hiding] = np.count_nonzero(cumulative < level[:, None], axis=1)
        return chosen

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
        chance = uniform(training.rows.key[rows], stream(2**32 + np.arange(self.runs)))
        first = np.argsort(-np.log(chance) / training.rows.person[rows], axis=1)[:, :size]
        centres = np.take_along_axis(points, first[..., None], axis=1)
        if centres.shape[1] < size:
            return np.zeros((self.runs, points.shape[1]), np.intp)
        # A trace of noise keeps rounding error from choosing between equally near centres.
        handicap = 1e-6 * rng.random(size)
        nearest = np.empty(points.shape[:2], np.intp)
        for _ in range(K_MEANS_STEPS):
            half_length = (np.vecdot(centres, centres) + handicap)[:, None] / 2
            total = np.zeros(centres.shape)
            for block in blocks(points.shape[1], self.runs * size, CACHED_CELLS):
                closeness = points[:, block] @ centres.mT
                closeness -= half_length
                nearest[:, block] = closeness.argmax(axis=2)
                total += _indicators(nearest[:, block], size) @ points[:, block]
            count = np.array([np.bincount(run, minlength=size) for run in nearest])[..., None]
            centres = np.where(count > 0, total / np.maximum(count, 1), centres)
        return nearest

    def redraw(self, points: Array, component: Index, last: ComponentSums, sweep: int) -> None:
        """Draw the parameters, and then each hidden score given the rest of its row."""
        training = self.training
        prior = self._prior._replace(borrowing=DRAWING_BORROWING)
        mean, precision = self._drawn(last.estimate(prior), sweep)
        component = component + len(self.owner) * np.arange(self.runs)[:, None]
        # Each column's regression on the others, as ``(rank, components, ...)``.
        diagonal = np.einsum("kii->ik", precision)
        slopes = precision.swapaxes(0, 1) / -diagonal[..., None]
        np.einsum("iki->ik", slopes)[:] = 0
        intercept, deviation = mean.T - np.vecdot(slopes, mean), diagonal**-0.5
        rank = points.shape[2]
        streams = (1 + sweep) * 2**40 + (1 + np.arange(rank)[:, None]) * 2**16
        streams = stream(streams + np.arange(self.runs))
        for start in range(0, rank, STRIP):
            strip = slice(start, start + STRIP)
            cells = [part for part in training.latent if start <= part.column < strip.stop]
            if not cells:
                continue
            outside = _pull_from_outside(points, component, slopes, strip)
            near = np.ascontiguousarray(points[..., strip])
            inside = np.ascontiguousarray(slopes[strip, :, strip])
            for j, rows, lower, upper, key, scale in cells:
                own = component.take(rows, axis=1)
                weights = inside[j - start].take(own, axis=0)
                expected = np.einsum("rnd,rnd->rn", near.take(rows, axis=1), weights)
                expected += intercept[j].take(own)
                if outside is not None:
                    expected += outside[..., j - start].take(rows, axis=1)
                sd = deviation[j].take(own) * scale
                ends = (lower - expected) / sd, (upper - expected) / sd
                score = quantile_within(uniform(key, streams[j]), *ends)
                near[:, rows, j - start] = expected + sd * score
            points[..., strip] = near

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
        bartlett = noise[..., :rank, :] * np.tri(rank)
        np.einsum("...ii->...i", bartlett)[:] = np.sqrt(np.maximum(chi, 0.1))
        root = normals.whitener.mT @ bartlett
        own_rows = np.maximum(estimate.rows.reshape(-1, 1), 1)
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

    @cached_property
    def _classes(self) -> tuple[Index, Index, Index]:
        """Where each class that has rows starts, each row's number among them, and their sizes."""
        return np.unique(self.training.rows.classes, True, True, True)[1:]

    def rescale(self, points: Array) -> None:
        """Give the scores of two values a unit variance in each class, since no row tells it."""
        columns, threshold = self._thresholds
        if len(columns) == 0:
            return
        starts, which, count = self._classes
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
    log_terms *= 1 / log_terms.sum(axis=1, keepdims=True)
    return log_terms


def _indicators(component: Index, size: int) -> Array:
    """Turn ``(runs, rows)`` components into ``(runs, components, rows)`` shares."""
    runs, rows = component.shape
    share = np.zeros((runs, size, rows))
    share[np.arange(runs)[:, None], component, np.arange(rows)] = 1
    return share


def _pull_from_outside(
    points: Array, component: Index, slopes: Array, strip: slice
) -> Array | None:
    """Return what the columns beyond a strip add to the regressions of those within it."""
    runs, rows, rank = points.shape
    if rank <= STRIP:
        return None
    weights = slopes[strip].transpose(1, 2, 0).copy()
    weights[:, strip] = 0
    flat = points.reshape(runs * rows, rank)
    pull = np.empty((runs * rows, weights.shape[2]))
    for own in members(component.ravel()):
        # A class's rows lie side by side, and then need no copy.
        chosen = slice(own[0], own[-1] + 1) if own[-1] - own[0] < len(own) else own
        pull[chosen] = flat[chosen] @ weights[component.flat[own[0]]]
    return pull.reshape(runs, rows, -1)
