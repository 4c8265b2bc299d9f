"""One column's distribution: point masses and a continuous part."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pm_copula.closed_form.core.arrays import Array, log
from pm_copula.closed_form.marginals.curve import Curve


@dataclass(frozen=True)
class ColumnMarginal:
    """Sorted ``atoms`` with their ``masses``; a one-row ``curve`` holds the rest, if any."""

    atoms: Array
    masses: Array
    curve: Curve | None

    def log_density(self, x: ArrayLike) -> Array:
        """Return the log mass at an atom, and the log density elsewhere."""
        x = np.atleast_1d(np.asarray(x, float))
        position = np.searchsorted(self.atoms, x)
        mass = np.append(self.masses, 0)[position] * (np.append(self.atoms, np.nan)[position] == x)
        if self.curve is None:
            return log(mass)
        return np.where(
            mass > 0, log(mass), self.curve.evaluate(x)[0] + np.log1p(-self.masses.sum())
        )

    def cdf(self, x: ArrayLike) -> Array:
        """Return the mass at or below ``x``."""
        x = np.atleast_1d(np.asarray(x, float))
        mass = np.append(0, self.masses.cumsum())[np.searchsorted(self.atoms, x, side="right")]
        if self.curve is None:
            return mass
        return mass + (1 - self.masses.sum()) * self.curve.evaluate(x)[1]
