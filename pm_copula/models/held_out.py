"""Training rows, each scored by a density that was fitted without it. All choices rest on these."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.distortion import Distortion
from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.temperature import (
    Candidates,
    best_power,
    distrust,
    mean_power,
    target_nodes,
)
from pm_copula.closed_form.calibration.typicality import Reference
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.models.density import Density
from pm_copula.models.fit import Fit, YADAFit, present, raised
from pm_copula.models.training import TrainingRows

# Candidates for each held-out target: to compare settings, and to find the temperature.
ROUGH_NODES = 32
FINE_NODES = 128
# Each row's likelihood is a whole curve, so this many tell as much as a classifier's thousands.
MOST_TARGETS = 1_000
# A line through fewer rows leaves too little to tell its error by.
LEAST_TARGETS = 5
# A choice must lower the loss by so many nats, which held-out rows would hardly do by chance alone.
LEAST_GAIN = 0.5
# A more complex one must gain so many standard errors too.
STANDARD_ERRORS = 1.0

Fitted = TypeVar("Fitted", bound=Fit)


class Loss(NamedTuple):
    """The ``total`` loss of held-out rows at their best ``power``, and its part in each unit.

    ``of_features`` is the log loss of the features alone, whatever its weight in the total.
    """

    total: float
    power: float
    by_unit: Array
    of_features: float = 0.0

    def error(self, other: "Loss") -> float:
        """Return the standard error of the difference from another loss of the same rows."""
        return float(np.sqrt(len(self.by_unit)) * np.std(other.by_unit - self.by_unit))

    def beats(self, simpler: "Loss") -> bool:
        """Tell whether this is clearly less than the loss of a simpler choice, on the same rows."""
        return simpler.total - self.total > max(STANDARD_ERRORS * self.error(simpler), LEAST_GAIN)


@dataclass(frozen=True)
class HeldOut:
    """The ``folds`` of some training rows. A regressor's rows are tried at so many ``nodes``."""

    training: TrainingRows
    folds: Sequence[TrainingRows]
    nodes: int = ROUGH_NODES

    @cached_property
    def _joined(self) -> tuple[Index, Index, Array]:
        """Each row's class and unit, and its weight, in which a person's rows add up to one row."""
        classes, unit, weight, person = (
            np.concatenate(part)
            for part in zip(
                *((f.classes, f.unit, f.rows.weights, f.weighted.person) for f in self.folds),
                strict=True,
            )
        )
        return classes, np.unique(unit, return_inverse=True)[1], weight * person.mean()

    @cached_property
    def targets(self) -> list[tuple[Array, Array]]:
        """For each fold, its rows' true targets and then their candidates; and the prior's mass."""
        prior = self.training.rows.label, self.training.rows.weights
        each = ((f.rows.label, *target_nodes(f.rows.label, *prior, self.nodes)) for f in self.folds)
        return [(np.column_stack([truth, nodes]), mass.T) for truth, nodes, mass in each]

    @property
    def candidate_targets(self) -> list[Array | None]:
        """The first of each of ``targets``, or None for each fold of a classifier."""
        if not self.training.schema.has_target:
            return [None] * len(self.folds)
        return [targets for targets, _ in self.targets]

    def at_targets(self, log_likelihood: LogDensity, number: int) -> Array:
        """Evaluate the likelihoods of a fold's rows at their ``targets``."""
        return log_likelihood(self.targets[number][0], np.arange(len(self.folds[number])))

    def candidates(self, tables: Sequence[Array]) -> Candidates:
        """Join the tables of the first few folds, or of all."""
        table = np.vstack(tables)
        if not self.training.schema.has_target:
            classes, _, weight = (part[: len(table)] for part in self._joined)
            return Candidates.of_classes(table, classes, weight)
        log_prior = np.hstack([mass for _, mass in self.targets[: len(tables)]])
        return Candidates(table[:, 1:].T, log_prior, table[:, 0])

    def loss(self, tables: Sequence[Array], of_features: float, power: float | None) -> Loss:
        """Add the label's log loss to the features' own, which has the weight ``of_features``."""
        candidates = self.candidates(tables)
        _, unit, weight = (part[: len(candidates.at_truth)] for part in self._joined)
        power = power or best_power(candidates, weight)
        losses = weight * (candidates.losses(power) - of_features * candidates.at_truth)
        total = losses.sum() + distrust(power)
        by_unit = np.bincount(unit, losses)[np.bincount(unit) > 0]
        return Loss(total, power, by_unit, -float(weight @ candidates.at_truth))

    def mean_power(self, tables: Sequence[Array], best: Loss) -> float:
        """Return the power of the temperature's posterior mean."""
        return mean_power(self.candidates(tables), self._joined[2], best.power)


def calibrated(
    fit: Fitted,
    training: TrainingRows,
    folds: Sequence[tuple[TrainingRows, Density]],
    power: float | None,
    tuned: bool = True,
    trusted: bool = False,
) -> Fitted:
    """Give a fit its temperature, unless the ``power`` is given, and what else its folds show.

    These rows may have ``tuned`` the density too. Where Bayes' rule is ``trusted``, it stays as it
    is unless they clearly speak against it.
    """
    fit = replace(fit, power=power or 1.0, sampling=training.sampling)
    if not folds:
        return fit
    classes = len(fit.schema.classes) or 1
    # A fold's rows have all of the table's columns, where the training rows may be recoded.
    each = [Presence.of(part.rows.features, part.classes, classes) for part, _ in folds]
    fit = replace(fit, presence=sum(each[1:], each[0]))
    fit = replace(fit, **_references(fit, folds))
    if fit.schema.label is None:
        return fit
    rows = sum(len(part) for part, _ in folds)
    share = 1 if fit.schema.classes else MOST_TARGETS / rows
    parts = [part.thinned(int(np.ceil(share * len(part)))) for part, _ in folds]
    held_out = HeldOut(training, parts, FINE_NODES)
    others = [replace(fit, density=density, power=1.0) for _, density in folds]
    if fit.schema.classes:
        tables = [f.class_log_likelihood(p.rows) for f, p in zip(others, parts, strict=True)]
    else:
        plain = [f.target_log_likelihood(p.rows) for f, p in zip(others, parts, strict=True)]
        tables = [held_out.at_targets(own, number) for number, own in enumerate(plain)]
    best = held_out.loss(tables, 0.0, power)
    # In so many rows, a gain that is not clear is worth nothing, and would bias a rare class.
    trusted = trusted or len(training) >= TUNING_ROWS
    if not trusted or power or best.beats(held_out.loss(tables, 0.0, 1.0)):
        is_open = power is None and fit.schema.has_target
        fit = replace(fit, power=held_out.mean_power(tables, best) if is_open else best.power)

    effect = 1 + (training.design_effect - 1) * min(share, 1)
    weights = np.concatenate([part.rows.weights for part in parts])
    if fit.schema.classes:
        true = np.concatenate([part.classes for part in parts])
        errors: Any = ClassErrors.of(fit.power * np.vstack(tables), true, tuned, weights, effect)
        return replace(fit, errors=errors)
    targets = [part.rows.label for part in parts]
    if len(weights) < LEAST_TARGETS or np.ptp(np.concatenate(targets)) == 0:
        return fit
    likelihoods = [raised(own, fit.power) for own in plain]
    return replace(fit, errors=Distortion.of(likelihoods, targets, weights, effect))


def _references(fit: Fit, folds: Sequence[tuple[TrainingRows, Density]]) -> dict[str, Any]:
    """Summarise how unusual each class's held-out rows are."""
    rows = [fit.rankable(part.rows) for part, _ in folds]
    found = [density.typicality(own) for own, (_, density) in zip(rows, folds, strict=True)]
    classes = np.concatenate([part.classes for part, _ in folds])
    share = np.concatenate(list(map(present, rows)))
    weight = np.concatenate([part.rows.weights for part, _ in folds])

    def by_class(scores: list[Array]) -> tuple[Reference, ...]:
        joined = np.concatenate(scores)
        each = (classes == k for k in range(len(fit.schema.classes) or 1))
        return tuple(Reference.of(joined[own], share[own], weight[own]) for own in each)

    references = {"surprises": by_class([part.surprise for part in found])}
    if isinstance(fit, YADAFit):
        references["distances"] = by_class([part.measures["mahalanobis"] ** 2 for part in found])
    return references
