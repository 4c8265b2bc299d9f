"""What a fitted density offers to the code that all models share."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.schema import Rows, Schema


class Typicality(NamedTuple):
    """Each row's ``surprise``: minus its log density, free of the columns' units.

    ``measures`` are the other variables of ``confidence``, by name.
    """

    surprise: Array
    measures: dict[str, Array]


class Density(Protocol):
    """The distribution of a row's features, given its label and covariates.

    It is a frozen dataclass of arrays. A feature that is NaN is integrated out, or else drawn.
    """

    @property
    def schema(self) -> Schema:
        """The columns."""

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row, which sets the size of blocks."""

    @property
    def method(self) -> str:
        """Whether log densities are exact, or else the name of the approximation."""

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at ``rows.label``."""

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the same at every label: ``(rows, classes)``, or a ``LogDensity`` of targets.

        Unless it is to be ``exact``, that function may interpolate.
        """

    def marginals(self, rows: Rows) -> Array:
        """Return each feature's own log density at ``rows.label``, or 0 where it is missing."""

    def typicality(self, rows: Rows) -> Typicality:
        """Tell how ordinary each row is at ``rows.label``."""

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features at ``rows.label`` given the known ones, from the central ``mass``."""

    def within(self, low: Array, high: Array) -> "Density":
        """Confine each missing feature to its closed range, as far as the density can.

        ``draw`` and ``at_labels`` then condition on the ranges. Callers draw again where a value
        is outside, so a density may also return itself.
        """

    def posterior(self, rng: np.random.Generator, draws: int) -> "ParameterDraws":
        """Draw the parameters."""

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the features as ``dist`` takes them, and the names of their columns."""


class ParameterDraws(Protocol):
    """Draws of a density's parameters."""

    def variables(self) -> xr.Dataset:
        """Return them as a ``posterior`` group."""

    def replicated(self, rng: np.random.Generator, rows: Rows) -> Iterator[tuple[Array, Array]]:
        """Go through the draws, with the rows' log likelihood and their replicates."""

    def __iter__(self) -> Iterator[Density]:
        """Go through the densities that they make. Of each, use ``log_density`` and ``draw``."""
