"""Synthetic rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.rules.by_level import Blank
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.table import is_name
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_rows
from pm_copula.models.sampling.cells import drawn_covariates, in_table_order
from pm_copula.models.sampling.completion import Completion
from pm_copula.models.sampling.conditions import Conditions, conditions_of, is_table
from pm_copula.models.sampling.gaps import with_gaps
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.models.sampling.rulebook import Rulebook


@dataclass(frozen=True)
class Request:
    """The arguments of ``sample``, checked and encoded."""

    fit: Fit
    patterns: Patterns
    conditions: Conditions
    prior: Any
    mass: float
    missing: bool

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
        return cls(fit, patterns, conditions, prior, mass, missing)

    def rows(self, n: int, random_seed: Any) -> xr.Dataset:
        """Draw covariates, then labels given what is fixed, and then the features."""
        schema = self.fit.schema
        width = len(schema.columns)
        check_size(n * width, MAX_CELLS, "cells", "Draw them on Dask, with partitions=.")
        rng = np.random.default_rng(random_seed)
        rulebook = Rulebook(self.fit, self.patterns, self.conditions.ranges)
        labelling = rulebook.within_ranges(self.fit)
        drawing = rulebook.within_ranges(self.patterns.wider) if self.patterns.wider else labelling
        completion = Completion(
            rulebook,
            labelled=partial(self._labelled, labelling),
            featured=partial(self._featured, rulebook, drawing),
            synthetic=True,
        )
        known = rulebook.widened(self.conditions.values)
        known = np.broadcast_to(known, (n, known.shape[1]))
        values = completion.completed(rng, known, known)[:, :width]

        gappy = {rule.target for rule in self.patterns.of_kind(Blank)}
        if self.missing and self.patterns.gaps:
            fixed = ~np.isnan(known[:, :width])
            fixed[:, list(self.conditions.ranges)] = True
            values = with_gaps(rng, schema, self.patterns.gaps, values, fixed)
            gappy |= set(self.patterns.gaps.columns.tolist())
        coords = {"chain": [0], "draw": pd.RangeIndex(n)}
        table = xr.DataArray(values[None], coords, (*coords, "column"))
        cells = {name: c.repeat(n // len(c)) for name, c in self.conditions.cells.items()}
        return in_table_order(
            schema, table, cells, {schema.columns[j].name for j in gappy} - set(cells)
        )

    def _labelled(self, fit: Fit, rng: np.random.Generator, values: Array) -> Array:
        """Fill in the covariates, and then the labels."""
        schema = fit.schema
        values = values.copy()
        own = values[:, : len(schema.columns)]
        given = schema.rows_of(own)
        # Covariates alone say nothing of the label, so without features all rows are alike.
        uninformed = np.isnan(given.features).all()
        alike = uninformed or (given.are_alike and not np.isnan(given.covariates).any())
        given.covariates[:] = drawn_covariates(rng, schema, given.covariates)
        free = np.flatnonzero(np.isnan(own[:, -1]))
        if schema.label is None or len(free) == 0:
            return values
        n = len(free)
        # Evenly spaced levels give each class its share of the rows as nearly as can be.
        levels = (rng.permutation(n) + rng.random()) / n if schema.classes else rng.random(n)
        rows = schema.rows_of(own[free[:1] if alike else free])
        query = query_rows(fit, rows)
        labels = query.label_quantiles(levels.reshape(len(rows), -1), self.prior, tempered=False)
        own[free, -1] = schema.label.tidy(labels.ravel())
        return values

    def _featured(
        self, rulebook: Rulebook, fit: Fit, rng: np.random.Generator, values: Array
    ) -> Array:
        """Fill in the features, for each set of rows that have the same ones."""
        rows = rulebook.rows(values)
        missing = np.isnan(rows.features)
        drawn = np.empty(missing.shape)
        pattern = np.zeros(len(rows), np.intp)
        if not (missing == missing[0]).all():
            pattern = np.unique(missing, axis=0, return_inverse=True)[1]
        for members in (pattern == number for number in range(pattern.max() + 1)):
            part = rows.take(members)
            complete = not missing[members.argmax()].any()
            drawn[members] = part.features if complete else fit.density.draw(rng, part, self.mass)
        return rulebook.with_features(values, drawn)
