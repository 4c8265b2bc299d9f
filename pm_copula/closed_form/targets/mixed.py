"""Distributions of a target that have point masses beside a density."""

from dataclasses import dataclass

import numpy as np

from pm_copula.closed_form.core.arrays import Array, interpolate_rows, locate, log_sum
from pm_copula.closed_form.targets.quadrature import Densities


@dataclass(frozen=True)
class Mixed:
    """For each row, a ``mass`` on each of the rising ``values``, and a ``share`` in ``densities``.

    ``mass`` is ``(rows, values)``, and ``share`` and ``log_normaliser`` are ``(rows,)``. Either
    part may be absent.
    """

    values: Array
    mass: Array
    share: Array
    densities: Densities | None
    log_normaliser: Array

    @classmethod
    def of(cls, values: Array, log_mass: Array, densities: Densities | None) -> "Mixed":
        """Normalise the masses together with what the densities were before they were."""
        rest = np.full(len(log_mass), -np.inf) if densities is None else densities.log_normaliser
        terms = np.column_stack([log_mass, rest])
        total = log_sum(terms)
        shares = np.exp(terms - total[:, None])
        return cls(values, shares[:, :-1], shares[:, -1], densities, total)

    def mode(self) -> Array:
        """Return the likeliest point mass, unless the density holds more: then its peak."""
        if self.densities is None:
            return self.values[self.mass.argmax(axis=1)]
        peak = self.densities.mode()
        if len(self.values) == 0:
            return peak
        on_atom = self.mass.max(axis=1) > self.share
        return np.where(on_atom, self.values[self.mass.argmax(axis=1)], peak)

    def mean_and_sd(self) -> tuple[Array, Array]:
        """Return the first two moments."""
        centre, sd = (0, 0) if self.densities is None else self.densities.mean_and_sd()
        mean = self.share * centre + self.mass @ self.values
        variance = self.share * (sd**2 + (centre - mean) ** 2)
        variance += np.vecdot(self.mass, (self.values - mean[:, None]) ** 2)
        return mean, np.sqrt(variance)

    def quantile(self, level: Array, step: float = 0.0) -> Array:
        """Return quantiles at levels that are shared, or given for each row.

        Those that are on no point mass are rounded to a ``step``, which is a power of ten.
        """
        if self.densities is not None and len(self.values) == 0:
            return _rounded(self.densities.quantile(level), step)
        rows = np.arange(len(self.mass))[:, None]
        level = np.broadcast_to(level, (len(rows), level.shape[-1]))
        through = np.cumsum(self.mass, axis=1)
        start = through - self.mass
        if self.densities is None:
            return self.values[locate(start, rows, level) - rows * len(self.values)]
        cdf = interpolate_rows(self.values, self.densities.nodes, self.densities.cdf)
        start += self.share[:, None] * cdf
        last = locate(start, rows, level)
        passed = level >= start.take(last)
        on_atom = passed & (level <= start.take(last) + self.mass.take(last))
        within = (level - passed * through.take(last)) / self.share[:, None].clip(min=1e-300)
        between = _rounded(self.densities.quantile(within), step)
        return np.where(on_atom, self.values[last - rows * len(self.values)], between)


def _rounded(targets: Array, step: float) -> Array:
    # Adding zero turns -0 into 0.
    return targets.round(-round(np.log10(step))) + 0.0 if step else targets
