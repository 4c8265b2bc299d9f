"""How the models of versions 0.1.0 and 0.2.0 predict and rank rows, which is not by their density.

Nothing here fits anything. The constants are those of these versions, and must not change.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc

from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.typicality import Reference
from pm_copula.closed_form.core.arrays import Array, Index, interpolate_rows, log, log_sum
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.student import log_density_of_scores
from pm_copula.closed_form.latent.targets import Parabolas
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.data.schema import Rows
from pm_copula.models.fit import Fit, YADAFit, log_votes, only
from pm_copula.models.linear.design import Design
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.training import strata

# A class's shortfall from the best mixture counts in full up to about this many nats.
TRUSTED_NATS = 2.0
# A mixture's likelihood of a target is straight between nodes. So many span the training targets,
# and as many lie within so many deviations of the row's mean.
NODES = 48
DEVIATIONS = 4.0
LEAST_RATIO = 0.002
# So many sets of classes that alone know some features are heeded.
MOST_CIRCLES = 4
# The nats by which an ordinary cell's density may fall short of what its score says.
ORDINARY_SHORTFALL = 2.0


@dataclass(frozen=True)
class Pool:
    """Bayes' rule takes ``kept`` times a model's own log likelihood, and ``power`` times another.

    That is the ``density``'s. A regressor's training targets have their scores between ``ends``.
    """

    density: MixtureDensity
    ends: Array
    kept: float
    power: float

    def of_classes(self, rows: Rows, own: Array) -> Array:
        """Pool the ``(rows, classes)`` likelihoods."""
        each = self.density.at_labels(rows)
        if self.kept == 0:  # the temperature was given
            return self.power * each
        shortfall = each.max(axis=1, keepdims=True) - each
        return self.kept * own - self.power * TRUSTED_NATS * np.log1p(shortfall / TRUSTED_NATS)

    def of_targets(self, rows: Rows, own: LogDensity) -> LogDensity:
        """Pool the likelihoods of the target."""
        scores: Any = self.density.scores
        joint, given = self.density.parabolas(scores.read(rows)(0))
        weight = np.exp(_log_weights(joint) - log_sum(_log_weights(joint), axis=0))
        mean = (weight * joint.centre).sum(axis=0)
        sd = np.sqrt((weight * (1 / joint.curvature + (joint.centre - mean) ** 2)).sum(axis=0))
        near = mean[:, None] + DEVIATIONS * sd[:, None] * np.linspace(-1, 1, NODES)
        spanning = np.tile(np.linspace(self.ends[0], self.ends[1], NODES), (len(rows), 1))
        nodes = np.sort(np.hstack([spanning, near.clip(*self.ends)]), axis=1)
        given = given.take(np.arange(len(rows)) % len(given.size))
        ratio = _conditional(joint, nodes) - _conditional(given, nodes)
        values = np.logaddexp(ratio + np.log1p(-LEAST_RATIO), np.log(LEAST_RATIO))

        def log_likelihood(target: Array, chosen: Index) -> Array:
            score = scores.of_targets(target)
            beyond = score - score.clip(*self.ends)
            mixed = interpolate_rows(score, nodes[chosen], values[chosen]) - beyond**2 / 2
            return self.kept * own(target, chosen) + self.power * mixed

        return log_likelihood


def _log_weights(parabolas: Parabolas) -> Array:
    """Return each normal component's log weight given a row, but for a constant."""
    return parabolas.constant - (parabolas.least + np.log(parabolas.curvature)) / 2


def _conditional(parabolas: Parabolas, scores: Array) -> Array:
    """Return the log density of the target's score, given the rest of each row."""
    total = log_sum(_log_weights(parabolas), axis=0) - (parabolas.size - 1) * np.log(2 * np.pi) / 2
    return parabolas.log_density(scores, np.inf) - total[:, None]


@dataclass(frozen=True)
class MixtureOfFormat2(MixtureDensity):
    """A mixture that leaves rows of another variance than the training rows' to a linear model."""

    linear: Any = field(kw_only=True)

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at its own label."""
        is_typical = self.schema.has_typical_variances(rows)
        return super().log_density(rows) if is_typical else self.linear.log_density(rows)

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the same at every label, always exactly."""
        is_typical = self.schema.has_typical_variances(rows)
        return super().at_labels(rows) if is_typical else self.linear.at_labels(rows)


@dataclass(frozen=True, kw_only=True)
class FitOfFormat2(Fit):
    """A fit that judges a class only by the features whose ``presence`` in it was high enough."""

    presence: Presence | None
    pool: Pool | None

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row."""
        return super().cells_per_row + (self.pool.density.cells_per_row if self.pool else 0)

    @property
    def remarks(self) -> dict[str, str]:
        """What the model's repr adds to the lines on its density."""
        pooled = ", with the likelihood of a mixture" if self.pool else ""
        return {"predicts": f"as the earlier release that fitted it{pooled}"}

    def _own(self, rows: Rows) -> Any:
        """Return the tempered likelihood of every label, before any mixture joins it."""
        raise NotImplementedError

    def _pooled(self, rows: Rows) -> Any:
        if self.pool is None or not self.schema.has_typical_variances(rows):
            return self._own(rows)
        pooled: Callable = self.pool.of_classes if self.schema.classes else self.pool.of_targets
        return pooled(rows, self._own(rows))

    def class_log_likelihood(self, rows: Rows) -> Array:
        """Give a class that does not know a feature the density that the others predict for it."""
        if self.presence is None or self.presence.known.all():
            return self._pooled(rows)
        known = self.presence.known
        common = known.all(axis=0)
        base = self._pooled(only(rows, common))
        total = base.copy()
        partly = ~common & (known.sum(axis=0) >= 2)
        circles, features = np.unique(known[:, partly].T, axis=0, return_counts=True)
        for circle in circles[np.argsort(-features, kind="stable")[:MOST_CIRCLES]]:
            own = (known == circle[:, None]).all(axis=0)
            gain = (self._pooled(only(rows, common | own)) - base)[:, circle]
            weight = base[:, circle] + log(self.presence.rows[circle])
            total[:, circle] += gain
            total[:, ~circle] += (log_sum(weight + gain) - log_sum(weight))[:, None]
        return total

    def target_log_likelihood(
        self, rows: Rows, tempered: bool = True, exact: bool = False
    ) -> LogDensity:
        """Return the likelihood of the target: as Bayes' rule uses it, or as a plain density."""
        return self._pooled(rows) if tempered else self.density.at_labels(rows)

    def log_likelihood(self, rows: Rows) -> Array:
        """Return the tempered likelihood at ``rows.label``."""
        every = np.arange(len(rows))
        if self.schema.classes:
            return self.class_log_likelihood(rows)[every, rows.classes]
        return self.target_log_likelihood(rows)(rows.label[:, None], every)[:, 0]

    def _judged(self, rows: Rows) -> Rows:
        """Blank the cells that each row's class does not know."""
        return only(rows, self.presence.known[strata(self.schema, rows)]) if self.presence else rows


@dataclass(frozen=True, kw_only=True)
class LinearFitOfFormat2(FitOfFormat2):
    """Bayes' rule takes the ``linear`` density, with smaller effects of the label.

    Attributes
    ----------
    damping
        ``left`` and ``right`` of the map ``I + left @ right`` of the label's centred regressors.
    reference
        The squared distances of held-out rows, which are infinite for a new level if it
        ``ranks_novel`` rows.
    """

    linear: Any
    damping: tuple[Array, Array] | None
    reference: Reference | None
    ranks_novel: bool

    @cached_property
    def _damped(self) -> Any:
        if self.damping is None:
            return self.linear
        left, right = self.damping
        estimate = self.linear.estimate
        M, spread = estimate.posterior.M, estimate.posterior.spread
        matrix = np.eye(len(M))
        matrix[1 : 1 + len(left), 1 : 1 + len(left)] += left @ right
        posterior = replace(estimate.posterior, M=matrix @ M, spread=matrix @ spread @ matrix.T)
        return replace(self.linear, estimate=replace(estimate, posterior=posterior))

    def _own(self, rows: Rows) -> Any:
        found = self._damped.at_labels(rows)
        if self.schema.classes:
            return self.power * found
        return lambda target, chosen: self.power * found(target, chosen)

    def confidence(self, rows: Rows) -> dict[str, Array]:
        """Rank each row's distance among held-out ones, averaged over missing covariates."""
        rows = self._judged(rows)
        share = (~np.isnan(self.linear.encode(rows)[0])).mean(axis=1)
        rarest = 1 / (self.labels.strata.sum() + 1)
        weights, each = [], []
        for log_weight, part in Design(self.schema, None, True).completions(rows):
            surprise, measures = self.linear.typicality(part)
            is_novel, squared = np.isinf(surprise), measures["mahalanobis"] ** 2
            p_value = measures["f_tail"]
            if self.reference:
                score = np.where(is_novel & self.ranks_novel, np.inf, squared)
                p_value = self.reference.p_value(score, share)
            if not self.ranks_novel:
                p_value = np.where(is_novel, np.minimum(p_value, rarest), p_value)
            weights.append(np.exp(log_weight))
            each.append([p_value, measures["mahalanobis"], measures["f_tail"]])
        averages = np.average(each, axis=0, weights=weights)
        return dict(zip(("p_value", "mahalanobis", "f_tail"), averages, strict=True))


class _MeanScores(NamedTuple):
    """Rows in one class, with each point mass at the mean score of its interval.

    ``excess``, ``(rows, columns)``, is a cell's log density or mass, plus half its squared score.
    """

    excess: Array
    squared: Array
    log_det: Array
    size: Array

    def log_density(self, df: float) -> Array:
        jacobian = self.excess.sum(axis=1) + self.size * np.log(2 * np.pi) / 2
        return jacobian - self.log_det / 2 + log_density_of_scores(self.squared, self.size, df)


@dataclass(frozen=True, kw_only=True)
class YADAFitOfFormat2(FitOfFormat2, YADAFit):
    """Classes are told apart by the ``correlation`` of the mean ``scores`` of other marginals.

    Those follow a t with ``df``; if that is None, the likelihood is the density's. The one
    reference in ``surprises`` is of all classes.
    """

    scores: CopulaScores
    correlation: Array
    df: float | None

    @cached_property
    def _normals(self) -> list[Gaussian]:
        return [Gaussian(matrix) for matrix in self.correlation]

    def _cells(self, rows: Rows) -> Any:
        return self.scores.marginals.layout.cells(self.scores.coding.expand(rows.features))

    def _measured(self, cells: Any, k: int) -> _MeanScores:
        log_density, scores = self.scores.marginals.evaluate(cells, k)
        squared, log_det = self._normals[k].distance(scores, cells.missing)
        return _MeanScores(log_density + scores**2 / 2, squared, log_det, (~cells.missing).sum(1))

    def _each_class(self, rows: Rows, measure: Callable[[_MeanScores], Array]) -> Array:
        cells = self._cells(rows)
        return np.column_stack([measure(self._measured(cells, k)) for k in range(len(self.labels))])

    def _own(self, rows: Rows) -> Array:
        if self.rule == "ensemble":
            assert self.subsets is not None
            members = (only(rows, kept) for kept in self.subsets)
            return log_votes(
                [self._each_class(x, lambda m: m.log_density(np.inf)) for x in members]
            )
        if self.rule == "mahalanobis":
            return -self.power / 2 * self._each_class(rows, lambda m: m.squared)
        if (df := self.df) is None:
            return self.power * self.density.at_labels(rows)
        return self.power * self._each_class(rows, lambda m: m.log_density(df))

    def confidence(self, rows: Rows) -> dict[str, Array]:
        """Rank each row's distance, plus twice the lack of density that its scores do not show."""
        rows, marginals = self._judged(rows), self.scores.marginals
        values = np.empty((4, len(rows)))
        for k in np.unique(rows.classes):
            own = rows.classes == k
            cells = self._cells(rows.take(own))
            excess, squared, _, size = self._measured(cells, k)
            shortfall = -excess - ORDINARY_SHORTFALL
            shortfall.ravel()[cells.on_curve] -= marginals.curve_entropy[k, cells.column]
            new_levels = marginals.layout.surprise * self.scores.coding.unseen(rows.features[own])
            surprise = squared + 2 * (shortfall.clip(min=0).sum(axis=1) - cells.unseen + new_levels)
            share = size / excess.shape[1]
            values[:, own] = (
                self.surprises[0].p_value(surprise, share),
                np.sqrt(squared),
                self.distances[k].p_value(squared, share),
                chdtrc(size.clip(min=1), squared),
            )
        return dict(zip(("p_value", "mahalanobis", "empirical", "chi2"), values, strict=True))
