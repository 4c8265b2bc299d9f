"""What all rules share.

Rules work on ``(rows, columns)`` *cells*, in which NaN is missing. The columns are a schema's, and
after them those that the rules add.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.data.column import Column

# The chance that a column without a rule of some kind is given one.
FALSE_ALARM = 1e-3


class Rule(ABC):
    """A fact about some ``columns``."""

    @property
    @abstractmethod
    def columns(self) -> list[int]:
        """The positions of the table's columns that the rule is about."""

    @abstractmethod
    def broken(self, cells: Array) -> Mask:
        """Mark the rows that break the rule. A row that lacks one of its cells does not."""

    @abstractmethod
    def described(self, columns: Sequence[Column]) -> str:
        """Return the rule as a phrase."""


def is_beyond_chance(log_chance: float | Array, candidates: float) -> Mask:
    """Tell whether a coincidence is too unlikely to be among so many candidates (Bonferroni)."""
    return log_chance + np.log(max(candidates, 1)) < np.log(FALSE_ALARM)


def in_words(column: Column, value: float) -> str:
    """Write one of a column's values as its users would."""
    if column.form == "number":
        return f"{value:.12g}"
    [decoded] = column.decode(np.array([value]))
    return str(decoded).removesuffix(" 00:00:00")
