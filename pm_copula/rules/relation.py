"""A rule between columns, by which some are worked out from others."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.rules.rule import Rule
from pm_copula.rules.shapes import Shape


class Relation(Rule):
    """A rule whose ``targets`` follow from its ``inputs``, and so need no density."""

    @property
    @abstractmethod
    def targets(self) -> list[int]:
        """The columns that are worked out."""

    @property
    @abstractmethod
    def inputs(self) -> list[int]:
        """The columns that they are worked out from."""

    @abstractmethod
    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Fill in the missing cells that the others settle, be they targets or inputs."""

    @abstractmethod
    def narrow(self, low: Array, high: Array) -> None:
        """Narrow each cell's closed range to what the others' ranges leave of it."""

    def hidden(self, cells: Array) -> Mask:
        """Mark the rows whose targets are not modelled."""
        return np.ones(len(cells), bool)

    def unsettled(self, cells: Array) -> Mask:
        """Mark the ``(rows, inputs)`` that must be supposed before a known target can be met."""
        has_target = ~np.isnan(cells[:, self.targets]).all(axis=1, keepdims=True)
        return np.isnan(cells[:, self.inputs]) & has_target


def is_circular(rule: Relation, others: Sequence[Relation]) -> bool:
    """Tell whether a rule's inputs follow, by way of the others, from its own targets."""
    above = set(rule.inputs)
    while more := {j for r in others if above.intersection(r.targets) for j in r.inputs} - above:
        above |= more
    return not above.isdisjoint(rule.targets)


def has_room(rule: Relation, others: Sequence[Relation]) -> bool:
    """Tell whether a rule can work out its targets, which no other does."""
    taken = {j for other in others for j in other.targets}
    return taken.isdisjoint(rule.targets) and not is_circular(rule, others)


def confine(
    low: Array, high: Array, column: int, least: Array | float, most: Array | float
) -> None:
    """Intersect a column's ranges with others, in which NaN is an open end."""
    low[:, column] = np.fmax(low[:, column], least)
    high[:, column] = np.fmin(high[:, column], most)
