"""Fit YADA: marginals, correlations, and the choices made on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from pm_copula.closed_form import tuning
from pm_copula.closed_form.arrays import Array, Index
from pm_copula.closed_form.copulas import Copulas, Scored, log_density_of_scores
from pm_copula.closed_form.correlation import PairSums
from pm_copula.closed_form.gaussian import Gaussian
from pm_copula.closed_form.layout import Cells, Counts, Declared, Layout
from pm_copula.closed_form.marginals import SMOOTHINGS, Marginals
from pm_copula.closed_form.partitions import Reduce
from pm_copula.closed_form.typicality import Reference

Smoothing = str | tuple[str, str]


@dataclass(frozen=True)
class Discriminant:
    """The copulas that best give densities, and those that best tell the classes apart.

    ``informative_rows`` counts each class's rows less its missing cells. ``surprises`` and
    ``distances`` are of held-out rows under the classifier, or without one under the density.
    """

    rows: Array
    informative_rows: Array
    density: Copulas
    classifier: Copulas | None
    power: float
    surprises: Reference
    distances: tuple[Reference, ...]


@dataclass(frozen=True)
class _Classes:
    """Each class's marginals and raw correlation, as some of the rows give them."""

    marginals: Marginals
    correlation: Array
    rows: Array

    @classmethod
    def of(cls, marginals: Marginals, sums: Sequence[PairSums], rows: Array) -> "_Classes":
        return cls(marginals, np.stack([part.correlation() for part in sums]), rows)

    @cached_property
    def common(self) -> Array:
        return tuning.pooled(self.correlation, self.rows + 1e-9)

    def shrunk(self, pooling: float, ridge: float) -> Iterator[Gaussian]:
        for own, count in zip(self.correlation, self.rows, strict=True):
            share = count / max(self.rows.mean(), 1e-9)
            yield Gaussian(tuning.shrunk(own, self.common, 1.0, share, pooling, ridge))

    def copulas(self, pooling: float, ridge: float, df: float = np.inf) -> Copulas:
        matrices = [part.covariance for part in self.shrunk(pooling, ridge)]
        return Copulas(self.marginals, np.stack(matrices), pooling, ridge, df)


@dataclass(frozen=True)
class _HeldOut:
    """The rows of one fold: all of them, and class by class."""

    labels: Index
    cells: Cells
    by_class: list[Cells]
    counts: Counts


@dataclass(frozen=True)
class _Fold:
    """Held-out rows, and the classes as the other rows give them."""

    held_out: _HeldOut
    rest: _Classes

    @cached_property
    def in_own_class(self) -> list[Scored]:
        parts = enumerate(self.held_out.by_class)
        return [Scored.of(self.rest.marginals, cells, k) for k, cells in parts]

    @cached_property
    def in_every_class(self) -> list[tuple[Array, Array]]:
        each = (
            Scored.of(self.rest.marginals, self.held_out.cells, k)
            for k in range(len(self.rest.rows))
        )
        return [(scored.scores, scored.jacobian) for scored in each]

    def density_loss(self, pooling: float, ridge: float) -> float:
        """Return minus the log likelihood of the standardised scores."""
        loss = 0.0
        for k, normal in enumerate(self.rest.shrunk(pooling, ridge)):
            scored, variance = self.in_own_class[k], self.rest.marginals.score_variance[k]
            standard = scored.scores / np.sqrt(variance.clip(min=1e-3))
            loss += np.sum(normal.distance(standard, scored.missing)) / 2
        return loss

    def class_terms(self, pooling: float, ridge: float) -> Array:
        """Return the Jacobian, distance and log determinant, as ``(3, rows, classes)``."""
        pairs = zip(self.in_every_class, self.rest.shrunk(pooling, ridge), strict=True)
        missing = self.held_out.cells.missing
        terms = [
            (jacobian, *normal.distance(scores, missing)) for (scores, jacobian), normal in pairs
        ]
        return np.moveaxis(np.array(terms), 0, -1)

    def typicality(self, pooling: float, ridge: float) -> Iterator[Array]:
        """Yield each class's surprises, distances and shares of cells present."""
        for k, normal in enumerate(self.rest.shrunk(pooling, ridge)):
            scored, entropy = self.in_own_class[k], self.rest.marginals.curve_entropy[k]
            squared = normal.distance(scored.scores, scored.missing)[0]
            surprise = scored.surprise(squared, self.held_out.by_class[k], entropy)
            yield np.array([surprise, squared, scored.share])


def fit_discriminant(
    reduce: Reduce,
    sample: Array,
    labels: Index,
    ranks: Index,
    declared: Sequence[Declared],
    classes: int,
    smoothing: Smoothing,
    classify: bool,
    tick: Callable[[], None],
) -> Discriminant:
    """Fit the table behind ``reduce``, and tune on a ``sample`` of its rows.

    A fold's summaries are subtracted from the table's, so tuning takes no further pass.
    """
    rough, edges = Layout.of(sample, labels, declared)
    counts = reduce(partial(rough.count, edges, classes))
    layout, width, held_out = rough.settled(counts), sample.shape[1], []
    for fold in tuning.folds_of(ranks, int(layout.rows), classes, width):
        values, own = sample[fold], labels[fold]
        parts = layout.cells(values), _by_class(layout, classes, values, own)
        held_out.append(_HeldOut(own, *parts, rough.count(edges, classes, values, own)))

    @cache
    def fitted(smoothing: Smoothing) -> tuple[_Classes, list[_Fold], Array]:
        marginals = Marginals.fit(layout, counts, smoothing)
        sums = reduce(lambda *rows: _pair_sums(marginals, _by_class(layout, classes, *rows)))
        folds = []
        for part in held_out:
            rest = counts - part.counts
            others = [
                a - b for a, b in zip(sums, _pair_sums(marginals, part.by_class), strict=True)
            ]
            folds.append(
                _Fold(part, _Classes.of(Marginals.fit(layout, rest, smoothing), others, rest.rows))
            )
        present = np.array([part.count.diagonal().mean() for part in sums])
        return _Classes.of(marginals, sums, counts.rows), folds, present

    def density_loss(*shrinkage: float) -> float:
        tick()
        return sum(fold.density_loss(*shrinkage) for fold in fitted(smoothing)[1])

    @cache
    def calibrated(smoothing: Smoothing, *shrinkage: float) -> tuple[float, float, float]:
        tick()
        terms = np.hstack([fold.class_terms(*shrinkage) for fold in fitted(smoothing)[1]])
        size = np.concatenate([(~part.cells.missing).sum(axis=1) for part in held_out])[:, None]
        by_df = {
            df: terms[0] + log_density_of_scores(terms[1], terms[2], size, df)
            for df in tuning.STUDENT_DF
        }
        return tuning.best_tails(
            by_df, counts.rows, np.concatenate([part.labels for part in held_out])
        )

    grids = tuning.POOLING if classes > 1 else (0.3,), tuning.RIDGES
    chosen, shrinkage = smoothing, tuning.climb(density_loss, grids, (0.3, 0.12))
    density, classifier, power = fitted(smoothing)[0].copulas(*shrinkage), None, 1.0
    if classify:
        smoothings, starts = _candidates(smoothing, layout, classes)
        chosen, *rest = tuning.climb(lambda *c: calibrated(*c)[0], (smoothings, *grids), *starts)
        shrinkage, (_, df, power) = tuple(rest), calibrated(chosen, *rest)
        classifier = fitted(chosen)[0].copulas(*shrinkage, df)

    by_fold = [list(fold.typicality(*shrinkage)) for fold in fitted(chosen)[1]]
    by_class = [np.hstack(parts) for parts in zip(*by_fold, strict=True)]
    surprises = Reference.of(*np.hstack(by_class)[::2])
    distances = tuple(Reference.of(*part[1:]) for part in by_class)
    return Discriminant(
        counts.rows, fitted(smoothing)[2], density, classifier, power, surprises, distances
    )


def _candidates(smoothing: Smoothing, layout: Layout, classes: int) -> tuple[Sequence, list[tuple]]:
    """Return the smoothings that a classifier may choose among, and where the search starts."""
    if smoothing == "local" and not layout.discrete.all():
        if tuning.can_search(layout.rows, classes, len(layout.discrete)):
            return SMOOTHINGS, [("scott", 0.3, 0.12), ("normal", 0.3, 0.01)]
        smoothing = "scott"
    return [smoothing], [(smoothing, 0.1, 0.3)]


def _by_class(layout: Layout, classes: int, values: Array, labels: Index) -> list[Cells]:
    return [layout.cells(values[labels == k]) for k in range(classes)]


def _pair_sums(marginals: Marginals, by_class: list[Cells]) -> tuple[PairSums, ...]:
    return tuple(
        PairSums.of(marginals.scores(cells, k), cells.missing) for k, cells in enumerate(by_class)
    )
