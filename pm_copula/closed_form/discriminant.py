"""Fit YADA: marginals, correlations, and the choices made on held-out rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from pm_copula.closed_form import tuning
from pm_copula.closed_form.arrays import Array, Index
from pm_copula.closed_form.copulas import Copulas, Scored
from pm_copula.closed_form.correlation import PairSums
from pm_copula.closed_form.gaussian import Gaussian
from pm_copula.closed_form.layout import Declared, Layout
from pm_copula.closed_form.marginals import SMOOTHINGS, Marginals
from pm_copula.closed_form.partitions import Reduce
from pm_copula.closed_form.typicality import Reference

Smoothing = str | tuple[str, str]


@dataclass(frozen=True)
class Discriminant:
    """The copulas that best give densities, and those that best tell the classes apart."""

    rows: Array
    informative_rows: Array
    density: Copulas
    classifier: Copulas | None
    power: float
    reference: Reference
    choices: dict[str, dict]


class _Search:
    """Scores candidates on held-out rows, whose summaries are subtracted from the table's."""

    def __init__(
        self,
        reduce: Reduce,
        sample: Array,
        labels: Index,
        ranks: Index,
        declared: Sequence[Declared],
        classes: int,
    ) -> None:
        self.reduce, self.classes = reduce, classes
        layout, edges = Layout.of(sample, labels, declared)
        count = partial(layout.count, edges, classes)
        self.counts = reduce(count)
        self.layout = layout.settled(self.counts)
        folds = tuning.folds_of(ranks, int(self.layout.rows), classes, sample.shape[1])
        self.held_out = [(sample[fold], labels[fold]) for fold in folds]
        self.held_out_counts = [count(*part) for part in self.held_out]
        self.labels = np.concatenate([labels for _, labels in self.held_out])
        self.whole, self.folds = cache(self._whole), cache(self._folds)
        self.own_scores, self.all_scores = cache(self._own_scores), cache(self._all_scores)
        self.distances = lru_cache(64)(self._distances)

    def _whole(self, smoothing: Smoothing) -> tuple[Marginals, tuple[PairSums, ...]]:
        marginals = Marginals.fit(self.layout, self.counts, smoothing)
        return marginals, self.reduce(partial(_pair_sums, marginals))

    def _folds(self, smoothing: Smoothing) -> list[tuple[Marginals, Array, Array, Array]]:
        marginals, sums = self.whole(smoothing)
        folds = []
        for part, counts in zip(self.held_out, self.held_out_counts, strict=True):
            rest = self.counts - counts
            pairs = zip(sums, _pair_sums(marginals, *part), strict=True)
            correlation = np.stack([(whole - own).correlation() for whole, own in pairs])
            common = tuning.pooled(correlation, rest.rows) if rest.rows.any() else correlation[0]
            folds.append(
                (Marginals.fit(self.layout, rest, smoothing), correlation, common, rest.rows)
            )
        return folds

    def _own_scores(self, smoothing: Smoothing) -> list[list[Scored]]:
        return [
            [
                Scored.of(marginals, self.layout.cells(values[labels == k]), k)
                for k in range(self.classes)
            ]
            for (values, labels), (marginals, *_) in zip(
                self.held_out, self.folds(smoothing), strict=True
            )
        ]

    def _all_scores(self, smoothing: Smoothing) -> list[list[Scored]]:
        cells = (self.layout.cells(values) for values, _ in self.held_out)
        return [
            [Scored.of(marginals, part, k) for k in range(self.classes)]
            for part, (marginals, *_) in zip(cells, self.folds(smoothing), strict=True)
        ]

    def _distances(
        self, own: bool, smoothing: Smoothing, pooling: float, ridge: float
    ) -> list[list[tuple[Scored, Array, Array]]]:
        scores = self.own_scores(smoothing) if own else self.all_scores(smoothing)
        return [
            [
                (part, *Gaussian(matrix).distance(part.scores, part.missing))
                for part, matrix in zip(scored, _shrunk(*fold[1:], pooling, ridge), strict=True)
            ]
            for scored, fold in zip(scores, self.folds(smoothing), strict=True)
        ]

    def density_loss(self, smoothing: Smoothing, pooling: float, ridge: float) -> float:
        folds = self.distances(True, smoothing, pooling, ridge)
        return sum((squared + log_det).sum() / 2 for fold in folds for _, squared, log_det in fold)

    def calibrated(
        self, smoothing: Smoothing, pooling: float, ridge: float
    ) -> tuple[float, float, float]:
        """Return the least log loss, with the degrees of freedom and the power that reach it."""
        folds = self.distances(False, smoothing, pooling, ridge)
        by_df = {
            df: np.block(
                [[part.log_density(*rest, df)[:, None] for part, *rest in fold] for fold in folds]
            )
            for df in tuning.STUDENT_DF
        }
        return tuning.best_tails(by_df, self.counts.rows, self.labels)

    def copulas(self, smoothing: Smoothing, pooling: float, ridge: float, df: float) -> Copulas:
        marginals, sums = self.whole(smoothing)
        correlation = np.stack([part.correlation() for part in sums])
        common = tuning.pooled(correlation, self.counts.rows)
        matrices = _shrunk(correlation, common, self.counts.rows, pooling, ridge)
        return Copulas(marginals, np.stack(list(matrices)), df)

    def reference(self, smoothing: Smoothing, pooling: float, ridge: float) -> Reference:
        parts = [
            (*scored.surprise(marginals.entropy[k], squared), squared, np.full(len(squared), k))
            for fold, (marginals, *_) in zip(
                self.distances(True, smoothing, pooling, ridge), self.folds(smoothing), strict=True
            )
            for k, (scored, squared, _) in enumerate(fold)
        ]
        return Reference.of(*map(np.concatenate, zip(*parts, strict=True)), self.classes)


def fit_discriminant(
    reduce: Reduce,
    sample: Array,
    labels: Index,
    ranks: Index,
    declared: Sequence[Declared],
    classes: int,
    smoothing: Smoothing,
    classify: bool,
    tick: Callable[[], None] = lambda: None,
) -> Discriminant:
    """Fit the table behind ``reduce``, and tune on a ``sample`` of its rows."""
    search = _Search(reduce, sample, labels, ranks, declared, classes)

    def density_loss(*choice: object) -> float:
        tick()
        return search.density_loss(*choice)

    def log_loss(*choice: object) -> float:
        tick()
        return search.calibrated(*choice)[0]

    names = ("smoothing", "pooling", "ridge")
    pooling = tuning.POOLING if classes > 1 else (0.3,)
    best = tuning.climb(density_loss, ([smoothing], pooling, tuning.RIDGES), (smoothing, 0.3, 0.04))
    density, reference = search.copulas(*best, np.inf), search.reference(*best)
    choices = {"density": dict(zip(names, best, strict=True))}
    present = [np.diagonal(sums.count).mean() for sums in search.whole(smoothing)[1]]
    rows = search.counts.rows, np.array(present)
    if not classify:
        return Discriminant(*rows, density, None, 1.0, reference, choices)

    small = tuning.can_search(search.layout.rows, classes, sample.shape[1])
    if small and smoothing == "local" and not search.layout.discrete.all():
        smoothings: Sequence[Smoothing] = SMOOTHINGS
        starts = [("scott", 0.3, 0.12), ("normal", 0.3, 0.01)]
    else:
        smoothings, starts = [smoothing], [(smoothing, 0.3, 0.12)]
    best = tuning.climb(log_loss, (smoothings, pooling, tuning.RIDGES), *starts)
    _, df, power = search.calibrated(*best)
    choices["classifier"] = dict(zip(names, best, strict=True), df=df)
    return Discriminant(*rows, density, search.copulas(*best, df), power, reference, choices)


def _pair_sums(marginals: Marginals, values: Array, labels: Index) -> tuple[PairSums, ...]:
    cells = (marginals.layout.cells(values[labels == k]) for k in range(len(marginals.masses)))
    return tuple(
        PairSums.of(marginals.scores(part, k), part.missing) for k, part in enumerate(cells)
    )


def _shrunk(
    correlation: Array, common: Array, rows: Array, pooling: float, ridge: float
) -> Iterator[Array]:
    for own, count in zip(correlation, rows, strict=True):
        yield tuning.shrunk(own, common, 1.0, count / max(rows.mean(), 1e-9), pooling, ridge)
