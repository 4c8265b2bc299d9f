"""Dummies, of which each row has exactly one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import Column
from pm_copula.rules.relation import Relation
from pm_copula.rules.shapes import Shape


@dataclass(frozen=True)
class OneFlag(Relation):
    """One of the ``flags`` is 1. The column ``choice`` tells which, and is modelled instead."""

    flags: tuple[int, ...]
    choice: int

    @property
    def columns(self) -> list[int]:
        """The flags."""
        return list(self.flags)

    @property
    def targets(self) -> list[int]:
        """The flags."""
        return list(self.flags)

    @property
    def inputs(self) -> list[int]:
        """The choice."""
        return [self.choice]

    def _possible(self, low: Array, high: Array) -> Mask:
        """Mark the ``(rows, flags)`` that can be the one."""
        raised = low[:, self.flags] > 0
        return ~(high[:, self.flags] < 1) & (raised.sum(axis=1, keepdims=True) == raised)

    def broken(self, cells: Array) -> Mask:
        """Mark the rows with no flag, with several, or with another than their choice."""
        other = abs(np.arange(len(self.flags)) - cells[:, [self.choice]]) > 0
        return ~(self._possible(cells, cells) & ~other).any(axis=1)

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Work out the choice, and from it the flags."""
        possible, choice = self._possible(cells, cells), cells[:, self.choice]
        rows = np.isnan(choice) & (possible.sum(axis=1) == 1)
        choice[rows] = possible[rows].argmax(axis=1)
        for place, j in enumerate(self.flags):
            rows = np.isnan(cells[:, j]) & ~np.isnan(choice)
            cells[rows, j] = choice[rows] == place

    def narrow(self, low: Array, high: Array) -> None:
        """Lower the flags that cannot be the one, and raise the last that can."""
        possible = self._possible(low, high)
        high[:, self.flags] = np.minimum(high[:, self.flags], possible)
        needed = possible.sum(axis=1, keepdims=True) == possible
        low[:, self.flags] = np.maximum(low[:, self.flags], needed)

    def choice_column(self, columns: Sequence[Column], cells: Array) -> Column:
        """Describe the choice, whose levels are the flags' names."""
        names = tuple(str(columns[j].name) for j in self.flags)
        counts = np.nansum(cells[:, self.flags], axis=0)
        name = f"{names[0]} to {names[-1]}"
        return Column(name, "level", "object", "categorical", counts / counts.sum(), names)

    def described(self, columns: Sequence[Column]) -> str:
        """Name the flags."""
        return f"each row has one of {', '.join(str(columns[j].name) for j in self.flags)}"
