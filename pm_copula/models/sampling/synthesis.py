"""Synthetic rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.arrays import BLOCK_CELLS, WIDE_BLOCK_CELLS, Array, blocks
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.table import is_name
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_rows
from pm_copula.models.sampling.cells import drawn_covariates, in_table_order
from pm_copula.models.sampling.conditions import (
    Conditions,
    check_possible,
    conditions_of,
    is_table,
)
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.rules.density import RuledDensity
from pm_copula.rules.gaps import GapTrees
from pm_copula.rules.lookups import Blank

# Ranges are given up once they have cost so many draws for each row within them.
TRIES_FOR_A_ROW = 50_000


@dataclass(frozen=True)
class Request:
    """The arguments of ``sample``, checked and encoded. It has ``gaps`` if they are asked for."""

    fit: Fit
    density: RuledDensity
    conditions: Conditions
    prior: Any
    mass: float
    gaps: GapTrees | None

    @classmethod
    def of(
        cls,
        fit: Fit,
        patterns: Patterns,
        n: int,
        label: Any,
        given: Any,
        mass: float,
        missing: bool,
    ) -> "Request":
        """Read the arguments."""
        schema = fit.schema
        if not 0 < mass <= 1:
            raise ValueError(f"mass is a probability above 0 and at most 1, not {mass}.")
        if isinstance(label, list | tuple | np.ndarray):
            raise TypeError(
                "label= is one label, or weights as a dict. For a label in each row, pass a table "
                "as given=."
            )
        if missing and patterns.gaps is None:
            raise ValueError(
                "This model does not know its training rows' gaps, having been merged, updated or "
                "saved by version 0.1.0. Fit it again."
            )
        is_prior = not is_name(label) or (label == "uniform" and label not in schema.classes)
        conditions = conditions_of(schema, given, None if is_prior else label)
        if is_table(given) and len(conditions.values) != n:
            raise ValueError(f"n is {n}, but given= has {len(conditions.values)} rows.")
        prior = label if is_prior else None
        if isinstance(prior, Mapping) and schema.classes:
            prior = dict.fromkeys(schema.classes, 0) | dict(prior)
        if prior is not None and (schema.label is None or not np.isnan(conditions.values[0, -1])):
            raise ValueError(
                "label= can weigh the labels only if the model has them and they are free."
            )
        density = patterns.density_of(fit)
        check_possible(conditions, density.recoding)
        return cls(fit, density, conditions, prior, mass, patterns.gaps if missing else None)

    def rows(self, n: int, random_seed: Any) -> xr.Dataset:
        """Draw the rows, and then take out their gaps and blanks."""
        schema, (known, given_cells, ranges) = self.fit.schema, self.conditions
        check_size(
            n * len(schema.columns), MAX_CELLS, "cells", "Draw them on Dask, with partitions=."
        )
        rng = np.random.default_rng(random_seed)
        fit = replace(self.fit, density=self.density.to_draw(ranges))
        values = self._in_ranges(rng, fit, n) if ranges else self._drawn(rng, fit, n)

        fixed = ~np.isnan(known) | np.isin(np.arange(len(schema.columns)), list(ranges))
        gappy = {rule.target for rule in self.density.recoding.of_kind(Blank)}
        if self.gaps:
            values = self.gaps.drawn(rng, schema, values, fixed)
            gappy |= set(self.gaps.columns.tolist())
        values[self.density.recoding.blanks(values) & ~fixed] = np.nan
        coords = {"chain": [0], "draw": pd.RangeIndex(n)}
        table = xr.DataArray(values[None], coords, (*coords, "column"))
        cells = {name: c.repeat(n // len(c)) for name, c in given_cells.items()}
        return in_table_order(
            schema, table, cells, {schema.columns[j].name for j in gappy} - set(cells)
        )

    def _in_ranges(self, rng: np.random.Generator, fit: Fit, n: int) -> Array:
        """Draw until enough rows are within the ranges, to which a density may confine them."""
        ranges = self.conditions.ranges
        low, high = np.transpose(list(ranges.values()))
        most = max(n, BLOCK_CELLS // len(fit.schema.columns))
        parts: list[Array] = []
        count, tried = n, 0
        while (found := sum(map(len, parts))) < n:
            if tried >= TRIES_FOR_A_ROW * (found + 1):
                names = [fit.schema.columns[j].name for j in ranges]
                raise ValueError(
                    f"This model draws next to no rows within the ranges of {names}, given the "
                    "other conditions. Widen them."
                )
            if tried:
                count = int(min(2 * (n - found) * tried / (found + 0.1), most, TRIES_FOR_A_ROW)) + 1
            values = self._drawn(rng, fit, count)
            cells = np.where(self.density.recoding.blanks(values), np.nan, values)[:, list(ranges)]
            parts.append(values[((low <= cells) & (cells <= high)).all(axis=1)])
            tried += count
        return np.vstack(parts)[:n]

    def _drawn(self, rng: np.random.Generator, fit: Fit, n: int) -> Array:
        """Draw covariates, then labels given what is fixed, and then the features."""
        schema = fit.schema
        values = np.broadcast_to(self.conditions.values, (n, len(schema.columns))).copy()
        rows = schema.rows_of(values)
        # Covariates alone say nothing of the label, so without features all rows are alike.
        uninformed = np.isnan(rows.features).all()
        alike = uninformed or (rows.are_alike and not np.isnan(rows.covariates).any())
        rows.covariates[:] = drawn_covariates(rng, schema, rows.covariates)
        if schema.label and np.isnan(rows.label).any():
            # Evenly spaced levels give each class its share of the rows as nearly as can be.
            levels = (rng.permutation(n) + rng.random()) / n if schema.classes else rng.random(n)
            asked = rows.take(slice(1 if alike else n))
            labels = query_rows(fit, asked).label_quantiles(
                levels.reshape(len(asked), -1), self.prior, tempered=False
            )
            rows.label[:] = schema.label.tidy(labels.ravel())
        for block in blocks(n, fit.density.cells_per_row, WIDE_BLOCK_CELLS):
            rows.features[block] = fit.density.draw(rng, rows.take(block), self.mass)
        return values
