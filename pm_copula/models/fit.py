"""A fitted model: one density, one temperature, and what held-out rows showed of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.distortion import Distortion
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.typicality import Reference, p_values
from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.density import Density
from pm_copula.models.training import Sampling, strata

# Half a vote for each class keeps a unanimous ensemble short of certainty.
PRIOR_VOTES = 0.5


@dataclass(frozen=True)
class Fit:
    """Bayes' rule takes the ``density`` to a ``power``.

    Attributes
    ----------
    labels
        The training rows of each class, or the training targets.
    surprises
        How surprising each class's held-out rows were; none where no rows were held out.
    errors
        How the predictions of those rows erred; None to take the fit as exact.
    presence
        How many rows of each class had each feature.
    """

    density: Density
    labels: Any
    power: float = 1.0
    surprises: tuple[Reference, ...] = ()
    errors: ClassErrors | Distortion | None = None
    sampling: Sampling | None = None
    presence: Presence | None = field(default=None, kw_only=True)

    @property
    def schema(self) -> Schema:
        """The columns."""
        return self.density.schema

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row, which sets the size of blocks."""
        return self.density.cells_per_row

    def within(self, low: Array, high: Array) -> Self:
        """Confine each missing feature to its closed range, as far as the density can."""
        return replace(self, density=self.density.within(low, high))

    def class_log_likelihood(self, rows: Rows) -> Array:
        """Return what Bayes' rule weighs the classes by, ``(rows, classes)``."""
        return self.power * self.density.at_labels(rows)

    def target_log_likelihood(
        self, rows: Rows, tempered: bool = True, exact: bool = False
    ) -> LogDensity:
        """Return the likelihood of the target: as Bayes' rule uses it, or as a plain density."""
        return raised(self.density.at_labels(rows, exact), self.power if tempered else 1.0)

    def log_likelihood(self, rows: Rows) -> Array:
        """Return the tempered likelihood at ``rows.label``."""
        return self.power * self.density.log_density(rows)

    def rankable(self, rows: Rows) -> Rows:
        """Blank the features of which a row's class had too few for held-out rows to judge."""
        if self.presence is None or self.presence.known.all():
            return rows
        return only(rows, self.presence.known[strata(self.schema, rows)])

    def confidence(self, rows: Rows) -> dict[str, Array]:
        """Rank each row's surprise at ``rows.label`` among those of held-out rows."""
        rows = self.rankable(rows)
        surprise, measures = self.density.typicality(rows)
        if self.surprises:
            p_value = p_values(self.surprises, strata(self.schema, rows), surprise, present(rows))
        else:
            rarest = 1 / (self.labels.strata.sum() + 1)
            p_value = measures.get("f_tail", measures.get("chi2"))  # type: ignore[assignment]
            p_value = np.where(np.isinf(surprise), np.minimum(p_value, rarest), p_value)
        return {"p_value": p_value, **measures}


@dataclass(frozen=True)
class YADAFit(Fit):
    """A fit that may weigh the classes by another of the YADA paper's rules, on the same density.

    ``subsets``, ``(members, features)``, marks the features of each member of an ensemble, and
    ``distances`` are those of each class's held-out rows.
    """

    rule: str = "likelihood"
    subsets: Array | None = None
    distances: tuple[Reference, ...] = ()

    def class_log_likelihood(self, rows: Rows) -> Array:
        """Return what Bayes' rule weighs the classes by, ``(rows, classes)``."""
        if self.rule == "ensemble":
            assert self.subsets is not None
            return log_votes([self.density.at_labels(only(rows, kept)) for kept in self.subsets])
        if self.rule == "mahalanobis":
            each = (replace(rows, label=np.full(len(rows), k)) for k in range(len(self.labels)))
            distances = [self.density.typicality(part).measures["mahalanobis"] for part in each]
            return -self.power / 2 * np.column_stack(distances) ** 2
        return super().class_log_likelihood(rows)

    def confidence(self, rows: Rows) -> dict[str, Array]:
        """Add the paper's rank of the distance among held-out rows."""
        measures, rows = super().confidence(rows), self.rankable(rows)
        empirical = measures["chi2"].copy()
        for k, reference in enumerate(self.distances):
            own = rows.classes == k
            empirical[own] = reference.p_value(
                measures["mahalanobis"][own] ** 2, present(rows)[own]
            )
        return measures | {"empirical": empirical}


def raised(log_density: LogDensity, power: float) -> LogDensity:
    """Take a density of the target to a power."""
    return lambda target, chosen: power * log_density(target, chosen)


def log_votes(members: Sequence[Array]) -> Array:
    """Return the log of each class's share of the members' votes; a tie splits a vote."""
    winners = [each == each.max(axis=1, keepdims=True) for each in members]
    votes = np.sum([each / each.sum(axis=1, keepdims=True) for each in winners], 0) + PRIOR_VOTES
    return np.log(votes / votes.sum(axis=1, keepdims=True))


def only(rows: Rows, features: Array) -> Rows:
    """Blank all but the marked features."""
    return replace(rows, features=np.where(features, rows.features, np.nan))


def present(rows: Rows) -> Array:
    """Return the share of its features that each row has."""
    return (~np.isnan(rows.features)).mean(axis=1)
