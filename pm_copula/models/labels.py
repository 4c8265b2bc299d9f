"""The training labels of a fit, which are either classes or a numeric target."""

from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from pm_copula.closed_form.calibration.units import people
from pm_copula.closed_form.core.arrays import Array, Index, draw_index
from pm_copula.closed_form.marginals.point_masses import is_shared
from pm_copula.closed_form.targets.support import atoms_of
from pm_copula.closed_form.targets.tally import Tally
from pm_copula.data.column import Column
from pm_copula.data.limits import MAX_LEVELS, check_size
from pm_copula.data.source import Source
from pm_copula.data.table import Table
from pm_copula.models.printing import listed
from pm_copula.models.priors.targets import TargetPrior, target_prior


@dataclass(frozen=True)
class Classes:
    """The rows of each class: ``(classes,)``, or in leave-one-out ``(rows, classes)``."""

    counts: Array

    @classmethod
    def of(cls, source: Source) -> "Classes":
        """Count the training rows."""
        if source.overview.weight is None:
            return cls(source.class_rows.astype(float))
        return cls(source.reduce_labels(partial(_counted, len(source.class_rows))))

    def __len__(self) -> int:
        return self.counts.shape[-1]

    def __add__(self, other: "Classes") -> "Classes":
        return Classes(self.counts + other.counts)

    @property
    def strata(self) -> Array:
        """The rows of each group that folds share out evenly."""
        return self.counts

    def quantile(self, level: Array) -> Array:
        """Return the classes at these levels of their cdf."""
        return draw_index(self.counts[None], level[None])[0].astype(float)

    def without(self, labels: Array, rows: Index) -> "Classes":
        """Leave out some ``rows`` of the training ``labels``."""
        return Classes(self.counts - _counted(len(self), labels[rows]))

    def without_each(self, labels: Array) -> "Classes":
        """Give each of these rows the counts of the others."""
        return Classes(self.counts - (labels[:, None] == np.arange(len(self))))

    def carried_over(self, old: Column, new: Column) -> "Classes":
        """Put the counts among the classes of a wider table."""
        counts = np.zeros(len(new.levels))
        counts[new.positions_of(old.levels)] = self.counts
        return Classes(counts)

    def described(self, label: Column) -> dict[str, str]:
        """Return a line for the model's repr."""
        pairs = zip(label.levels, self.counts, strict=True)
        return {f"classes of {label.name}": listed(f"{name} ({n:,.0f})" for name, n in pairs)}


@dataclass(frozen=True)
class Targets:
    """The distribution of a numeric target."""

    tally: Tally

    @classmethod
    def of(cls, source: Source) -> "Targets":
        """Tally the training targets."""
        label = source.schema.columns[-1]
        tally = Tally.gathered(source.reduce_labels, label.profile, label.step, _atoms(source))
        return cls(replace(tally, kind=label.kind, bounds=label.bounds))

    def __add__(self, other: "Targets") -> "Targets":
        return Targets(self.tally + other.tally)

    @cached_property
    def default_prior(self) -> TargetPrior:
        """The smoothed targets, whose table costs more than a row's posterior."""
        return target_prior(None, self.tally, Table.of(np.empty((1, 0))), None)

    @property
    def strata(self) -> Array:
        """The rows of the one group that folds share out."""
        return self.tally.weight.sum(keepdims=True).round()

    def quantile(self, level: Array) -> Array:
        """Return the targets at these levels of their cdf."""
        return self.tally.quantile(level)

    def without(self, labels: Array, rows: Index) -> "Targets":
        """Leave out some ``rows`` of the training ``labels``."""
        return Targets(self.tally.recounted(np.delete(labels, rows)))

    def without_each(self, labels: Array) -> "Targets":
        """Return the same tally: its rows are left out in groups, by ``without``."""
        return self

    def carried_over(self, old: Column, new: Column) -> "Targets":
        """Return the same tally, which no wider table changes."""
        return self

    def described(self, label: Column) -> dict[str, str]:
        """Return a line for the model's repr."""
        tally = self.tally
        line = f"{label.name}, from {tally.low:g} to {tally.high:g}"
        if tally.is_discrete:
            line += ", with a probability for each value"
        elif len(tally.values):
            pairs = zip(*tally.probabilities(), strict=True)
            line += ", with point masses at " + listed(f"{x:g} ({p:.0%})" for x, p in pairs)
        return {"target": line}


Labels = Classes | Targets


def training_labels(source: Source) -> Labels:
    """Count the rows of each class, or tally the targets."""
    return Classes.of(source) if source.schema.classes else Targets.of(source)


def _atoms(source: Source) -> Array:
    """Find the target's point masses in a sample, among the values that several people have."""
    label = source.schema.columns[-1]
    sample = source.overview
    cells = source.schema.values(sample)
    # Most targets have no value to ask about.
    person = cache(partial(people, cells, sample.group))

    def is_several_peoples(value: float) -> bool:
        return is_shared(sample.label, person(), sample.group is not None, value)

    values = np.union1d(sample.label, label.profile[[0, -1]])
    rows = np.bincount(np.searchsorted(values, sample.label), minlength=len(values)).clip(min=1)
    atoms = atoms_of(values, rows, is_several_peoples, label.kind, label.bounds)
    check_size(len(atoms), MAX_LEVELS, f"values of {label.name!r}", "Leave it out of kinds=.")
    return atoms


def _counted(classes: int, labels: Array, weights: Array | None = None) -> Array:
    return np.bincount(labels.astype(int), weights, classes).astype(float)
