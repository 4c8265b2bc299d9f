"""Rows as the regressors and features of a multivariate linear model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Rows, Schema

# Each way to fill in missing covariates is a further scoring of the rows.
MAX_COMPLETIONS = 1_000


@dataclass(frozen=True)
class Design:
    """The regressors are class indicators, or the target's ``basis``, and then the covariates.

    ``every_level`` gives each level of a feature an indicator, so that shrinkage treats them alike.
    A ``warp`` turns the features into normal scores.
    """

    schema: Schema
    basis: Basis | None
    every_level: bool
    warp: Warp | None = None

    @cached_property
    def feature_coding(self) -> Coding:
        """How features become numbers."""
        return Coding.indicators(self.schema.features, drop_first=not self.every_level).checked()

    @cached_property
    def covariate_coding(self) -> Coding:
        """How covariates become numbers. Ordered levels get indicators too: no spacing is known."""
        columns = [
            replace(column, kind="categorical") if column.kind == "ordinal" else column
            for column in self.schema.covariates
        ]
        return Coding.indicators(columns, drop_first=True).checked()

    @property
    def label_size(self) -> int:
        """The number of regressors that depend on the label."""
        return self.basis.size if self.basis else len(self.schema.classes)

    @property
    def size(self) -> int:
        """The number of regressors."""
        return self.label_size + len(self.covariate_coding.source)

    @property
    def constant(self) -> Array:
        """The mix of regressors that is 1 in every row."""
        position = np.arange(self.size)
        return 1.0 * (position == self.label_size - 1 if self.basis else position < self.label_size)

    @property
    def names(self) -> list[str]:
        """The names of the regressors."""
        assert self.schema.label is not None
        name = str(self.schema.label.name)
        curves = self.label_size - 1
        if not self.basis:
            label = [f"{name}[{level}]" for level in self.schema.classes]
        elif curves == 1:
            label = [name, "intercept"]
        else:
            label = [*(f"{name}[{i + 1}]" for i in range(curves)), "intercept"]
        return [str(name) for name in (*label, *self.covariate_coding.names)]

    def regressors(self, rows: Rows) -> Array:
        """Return the design matrix."""
        if self.basis:
            label = self.basis(rows.label)
        else:
            label = rows.label[:, None] == np.arange(self.label_size)
        return np.hstack([label, self.covariate_coding.expand(rows.covariates)], dtype=float)

    def features(self, rows: Rows) -> Array:
        """Return the features that the linear model describes."""
        values = self.feature_coding.expand(rows.features)
        return self.warp.forward(values) if self.warp else values

    def completions(self, rows: Rows) -> Iterator[tuple[float, Rows]]:
        """Go through the ways to fill in missing covariates, each with its log share."""
        open_columns = np.flatnonzero(np.isnan(rows.covariates).any(axis=0))
        columns = [self.schema.covariates[j] for j in open_columns]
        numbers = [column.name for column in columns if column.form != "level"]
        if numbers or np.prod([float(len(column.levels)) for column in columns]) > MAX_COMPLETIONS:
            raise ValueError(
                f"The covariates {numbers or [column.name for column in columns]} have missing "
                "values. Only a few categorical ones can be averaged over: fill these in, or use "
                "them as features."
            )
        for levels in product(*(range(len(column.levels)) for column in columns)):
            covariates = rows.covariates.copy()
            given = rows.covariates[:, open_columns]
            covariates[:, open_columns] = np.where(np.isnan(given), levels, given)
            shares = [column.profile[i] for column, i in zip(columns, levels, strict=True)]
            yield np.log(shares).sum(), replace(rows, covariates=covariates)
