"""What joins a table's columns to a mixture's scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows, Schema


class Reading(NamedTuple):
    """Rows as ``cases``, and what turns the scores' density into that of each of their features.

    ``log_slope`` is ``(rows, features)``. ``log_unit``, ``(rows,)``, is the part of minus the log
    density that only the columns' units make.
    """

    cases: Cases
    log_slope: Array
    log_unit: Array

    def winsorised(self, reach: float, stray: Mask) -> "Reading":
        """Draw scores in to ``reach`` and hide ``stray`` ones; their marginals keep their say."""
        cases, box = self.cases, self.cases.box
        scores = cases.scores.clip(-reach, reach)
        is_point = ~np.isnan(scores)
        if box:
            is_point[:, box.columns] = box.lower == box.upper
        scores[stray & is_point] = np.nan
        if box:
            own, points = is_point[:, box.columns], scores[:, box.columns]
            lower = np.where(own, np.nan_to_num(points, nan=-np.inf), box.lower)
            upper = np.where(own, np.nan_to_num(points, nan=np.inf), box.upper)
            box = Box(box.columns, lower, upper, box.resolved)
        kept = np.where(stray, -np.log(2 * np.pi), scores**2)
        log_slope = self.log_slope.copy()
        log_slope[:, 0] += np.where(is_point, kept - cases.scores**2, 0).sum(axis=1) / 2
        return Reading(replace(cases, scores=scores, box=box), log_slope, self.log_unit)


class ScoreMap(Protocol):
    """A monotone map of each coded column to a score. Many levels may have flags in their place."""

    @property
    def schema(self) -> Schema:
        """The columns."""

    @property
    def coding(self) -> Coding:
        """How they become numbers."""

    @property
    def source(self) -> Index:
        """The column of each score. Those past the features are conditioned on, the target last."""

    @property
    def column(self) -> Index:
        """The column of each flag."""

    @property
    def intervals(self) -> int:
        """How many scores may be known only within an interval."""

    @property
    def is_shared(self) -> bool:
        """Whether all classes read a row alike."""

    def completions(self, rows: Rows) -> Iterator[tuple[float, Rows]]:
        """Go through the ways to fill in missing covariates, each with its log share."""

    def read(self, rows: Rows) -> Callable[[int], Reading]:
        """Return the rows as each class reads them."""

    def values(self, cases: Cases, rows: Rows, k: int) -> Array:
        """Turn the complete cases of some rows of a class into features."""

    def within(self, low: Array, high: Array) -> "ScoreMap":
        """Read each missing feature as lying in its closed range, if that can be done."""

    def drawn(self, rng: np.random.Generator, mixtures: tuple[Mixture, ...]) -> "ScoreMap":
        """Draw the parameters of the map itself."""

    def variables(self, draws: list[tuple[Mixture, ...]], maps: Iterable[Any]) -> xr.Dataset:
        """Describe drawn mixtures, with their drawn ``maps``, by the moments of each class."""

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the features as ``dist`` takes them, and the names of their columns."""
