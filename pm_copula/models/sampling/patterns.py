"""What drawn rows need beyond a model's density."""

from dataclasses import dataclass

from pm_copula.models.fit import Fit
from pm_copula.rules.density import RuledDensity
from pm_copula.rules.gaps import GapTrees


@dataclass(frozen=True)
class Patterns:
    """The gaps of a table, and the rules of a model whose own density knows none.

    Attributes
    ----------
    gaps
        The chance that each feature is missing, or None where it is not known.
    drawing
        What a model that was saved by version 0.2.0 draws its rows from.
    """

    gaps: GapTrees | None = None
    drawing: RuledDensity | None = None

    def density_of(self, fit: Fit) -> RuledDensity:
        """Return the density that a fit's rows are drawn from, with its rules."""
        return self.drawing or RuledDensity.of(fit.density)
