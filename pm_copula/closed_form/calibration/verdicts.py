"""What a classifier made of held-out rows, as counts that hold whether or not its model is right.

References
----------
Ziegler and Czyż (2024). Bayesian quantification with black-box estimators. TMLR.
Bengio and Grandvalet (2004). No unbiased estimator of the variance of k-fold cross-validation.
JMLR 5, 1089-1105.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.core.order_statistics import evenly

# Beyond this many grades of sureness, finer ones tell hardly more of the classes' mix.
MOST_GRADES = 8
# The runner-up is told too, if that leaves so many rows to each true class and pair.
ROWS_TO_TELL_RUNNER_UP = 30
# The prior spreads so many rows of each class over the cells: for four, that is Jeffreys' prior.
PRIOR_ROWS = 2.0
# Each held-out row helped to fit the other folds, so their errors vary more than independent ones.
ROW_WORTH = 0.8
# Rows that also chose among a model's options flatter the one that they chose.
TUNING_ROW_WORTH = 0.6
# Margins are compared to this many decimals, lest rounding error part rows that tie.
DECIMALS = 6


@dataclass(frozen=True)
class Verdicts:
    """Each row's ``true`` class, its ``ranking`` of the two likeliest, and their log ``margin``.

    Each row is ``worth`` so many independent ones, times any sampling ``weight``.
    """

    true: Index
    ranking: Index
    margin: Array
    worth: float
    weight: Array | None = None

    @classmethod
    def of(
        cls, log_likelihood: Array, true: Index, tuned: bool, weight: Array, design_effect: float
    ) -> "Verdicts":
        """Summarise ``(rows, classes)`` likelihoods, which may have ``tuned`` the model too."""
        worth = (TUNING_ROW_WORTH if tuned else ROW_WORTH) / design_effect
        return cls(
            true,
            *_ranking_and_margin(log_likelihood),
            worth,
            None if (weight == 1).all() else weight,
        )

    def __add__(self, other: "Verdicts") -> "Verdicts":
        true = np.append(self.true, other.true)
        ranking = np.vstack([self.ranking, other.ranking])
        margin = np.append(self.margin, other.margin)
        order = np.lexsort([margin, ranking[:, 0], true])
        size = min(len(true), max(TUNING_ROWS, len(self.true), len(other.true)))
        kept = order[evenly(len(order), size)]
        weight = np.append(self.weights, other.weights)[kept]
        return Verdicts(
            true[kept], ranking[kept], margin[kept], min(self.worth, other.worth), weight
        )

    @property
    def weights(self) -> Array:
        """The sampling weights, which are 1 unless given."""
        return np.ones(len(self.true)) if self.weight is None else self.weight

    def per_class(self, classes: int) -> Index:
        """Count the rows of each true class."""
        return np.bincount(self.true, minlength=classes)

    def cells(self, classes: int) -> "VerdictCells":
        """Group the rows by ranking, and cut each group's margins into equally full grades.

        The grades grow as the cube root of the rows, as a histogram's bins do.
        """
        rows_per_class = len(self.true) / classes
        pairs = classes * (classes - 1)
        groups = pairs if rows_per_class >= ROWS_TO_TELL_RUNNER_UP * pairs else classes
        grades = int(np.clip(round(np.cbrt(rows_per_class / (2 * groups))), 1, MOST_GRADES))
        edges = np.full((groups, grades - 1), np.inf)
        cells = VerdictCells(edges, np.zeros((classes, groups * grades)), self.worth)
        group = cells.group(self.ranking)
        for g in np.unique(group):
            cells.edges[g] = np.quantile(self.margin[group == g], np.arange(1, grades) / grades)
        np.add.at(cells.counts, (self.true, cells.cell(self.ranking, self.margin)), self.weights)
        return cells


class VerdictCells(NamedTuple):
    """The margins that part the grades, ``(groups, grades - 1)``, and the held-out rows.

    ``counts`` is ``(classes, cells)``, with a cell for each group and grade.
    """

    edges: Array
    counts: Array
    worth: float

    @property
    def concentration(self) -> Array:
        """The Dirichlet posterior of each class's probabilities of the cells."""
        return self.worth * self.counts + PRIOR_ROWS / self.counts.shape[1]

    def group(self, ranking: Index) -> Index:
        """Return each row's likeliest class or, if there are groups enough, its likeliest two."""
        classes = len(self.counts)
        first, second = ranking.T
        if len(self.edges) == classes:
            return first
        return first * (classes - 1) + second - (second > first)

    def cell(self, ranking: Index, margin: Array) -> Index:
        """Return the number of each row's group and grade."""
        group = self.group(ranking)
        grade = (margin[:, None] > self.edges[group]).sum(axis=1)
        return group * (self.edges.shape[1] + 1) + grade

    def locate(self, log_likelihood: Array) -> Index:
        """Return the cell of each row, given its ``(rows, classes)`` likelihoods."""
        return self.cell(*_ranking_and_margin(log_likelihood))


def _ranking_and_margin(log_likelihood: Array) -> tuple[Index, Array]:
    ranking = np.argpartition(-log_likelihood, (0, 1), axis=1)[:, :2].copy()
    first, second = np.take_along_axis(log_likelihood, ranking, axis=1).T
    return ranking, (first - second).round(DECIMALS)
