"""A fitted density as a distribution of the user's own PyMC model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import convert_dims
from pytensor.graph import Variable

from pm_copula.closed_form.core.arrays import Array
from pm_copula.data.column import UNSEEN, Column
from pm_copula.data.limits import infinite_value
from pm_copula.data.schema import Rows, Schema
from pm_copula.data.table import is_name
from pm_copula.distributions.copulas.base import Copula
from pm_copula.distributions.fitted.rows import RowModel, ScoresTransform
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import columns_of, coordinate, label_last_axes
from pm_copula.models.density import Density
from pm_copula.models.linear import in_pymc as linear
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.mixtures import in_pymc as mixtures
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.rules.density import RuledDensity


@dataclass(frozen=True)
class RowDistribution:
    """The distribution of a density's free columns, ``given`` some of its columns by name."""

    density: RuledDensity
    given: dict[Hashable, Any]

    @classmethod
    def of(
        cls, density: Density, label: Any, target: Any, covariates: Any, given: Any
    ) -> "RowDistribution":
        """Gather the arguments of ``dist`` that fix columns."""
        schema = density.schema
        parts = [_by_name(covariates, "covariates"), _by_name(given, "given")]
        for value in (label, target):
            if value is not None and schema.label is None:
                raise ValueError("This model was fitted without a label. Fix columns with given=.")
            parts += [] if value is None else [{schema.columns[-1].name: value}]
        names = [name for part in parts for name in part]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{twice[0]!r} is given twice. Use one argument.")
        needed = [column.name for column in schema.columns[len(schema.features) :]]
        if not set(needed) <= set(names):
            raise ValueError(f"dist needs a value of each of {needed}.")
        return cls(RuledDensity.of(density), {k: v for part in parts for k, v in part.items()})

    def dist(self, columns: Any, **shape: Any) -> Tensor:
        """Return the unnamed distribution of some ``columns``, by default of all the others."""
        model = self._model
        names = (*self._names, *model.given)
        given = self._given_features | model.given
        held = None if columns is None else self._coded_names(columns)
        return Copula.assemble(model.dependence, model.marginals, [], names, given, held, **shape)

    def latent(self, name: str, columns: Any, dims: Any, initval: Any, **shape: Any) -> Tensor:
        """Add the distribution to the current model, as a free variable."""
        model, dims = pm.modelcontext(None), convert_dims(dims)
        if columns is None and (labels := coordinate(dims)) and set(labels) & set(self._names):
            columns = labels
        if dims and all(n is None for n in shape.values()) and {*dims[:-1]} <= {*model.dim_lengths}:
            shape = {"size": tuple(model.dim_lengths[dim] for dim in dims[:-1])}
        rows = self.dist(columns, **shape)
        joint = rows.owner.op.joint
        names = [self._names[j] for j in joint.columns]
        self._check_continuous(joint.columns)
        if dims and (len(dims) != rows.ndim or len(coordinate(dims) or names) != len(names)):
            raise ValueError(f"dims must name {rows.ndim} axes, the last with the columns {names}.")
        transform = ScoresTransform(joint)
        rows = model.register_rv(
            rows, name, dims=dims, default_transform=transform, initval=initval
        )
        label_last_axes(model, rows, ["feature"], names)
        return rows

    def _check_continuous(self, held: Sequence[int]) -> None:
        with_atoms = self._model.marginals.with_atoms(held)
        sources = [self._sources[j] for j in held if j in with_atoms or self._sources[j].levels]
        if names := list(dict.fromkeys(column.name for column in sources)):
            raise ValueError(
                f"MCMC cannot sample the columns {names}, which are discrete or have point masses. "
                "Give them with given=, or leave them out with columns=. If they are only rounded, "
                "fit with kinds= that declares them 'continuous'."
            )

    @property
    def _schema(self) -> Schema:
        return self.density.schema

    @cached_property
    def _model(self) -> RowModel:
        """The marginals and the dependence, at the label and the covariates."""
        schema, free = self._schema, self.density.free
        cells = [_context(c, self.given[c.name]) for c in schema.columns[len(schema.features) :]]
        label = cells.pop() if schema.label else pt.as_tensor(np.float64(0))
        if isinstance(free, LinearDensity):
            return linear.row_model(free, label, cells)
        assert isinstance(free, MixtureDensity)
        return mixtures.row_model(free, label, cells)

    @cached_property
    def _names(self) -> list[Hashable]:
        """The names of the coded features."""
        return self.density.encode(self._rows({})[0])[1]

    @cached_property
    def _sources(self) -> list[Column]:
        """The free column behind each coded feature."""
        return [self.density.free.schema.features[j] for j in self._model.sources]

    def _coded_names(self, columns: Any) -> list[Hashable]:
        """Spell out columns of levels."""
        coded = []
        for name in [columns] if isinstance(columns, str) else columns:
            pairs = zip(self._names, self._sources, strict=True)
            if not (own := [each for each, source in pairs if name in (each, source.name)]):
                raise ValueError(f"The distribution has the columns {self._names}, not {name!r}.")
            coded += own
        return coded

    @cached_property
    def _given_features(self) -> dict[Hashable, Any]:
        """The given features by coded column. Tensors and ranges are in its numbers already."""
        features = {column.name for column in self._schema.features}
        context = {column.name for column in self._schema.columns} - features
        own = {name: value for name, value in self.given.items() if name not in context}
        if unknown := [name for name in own if name not in features and name not in self._names]:
            raise ValueError(f"The model has no columns {unknown}.")
        tabular = {
            name: value
            for name, value in own.items()
            if name in features and not isinstance(value, Variable | slice)
        }
        direct = {name: value for name, value in own.items() if name not in tabular}
        if unlike := [name for name in direct if name not in self._names]:
            raise ValueError(
                f"A tensor or a range must be of one of the columns of encode, {self._names}, "
                f"and {unlike[0]!r} is none."
            )
        return self._encoded(tabular) | direct

    def _encoded(self, values: dict[Hashable, Any]) -> dict[Hashable, Array]:
        rows, shape = self._rows(values)
        recoding = self.density.recoding
        is_lost = ~np.isnan(rows.features) & np.isnan(
            recoding.restored(recoding.free_rows(rows)).features
        )
        if is_lost.any():
            name = self._schema.features[is_lost.any(axis=0).argmax()].name
            raise ValueError(
                f"A rule ties {name!r} to other columns, so it can be given only with them. Or "
                "fit with rules=None."
            )
        coded = self.density.encode(rows)[0]
        return {
            name: cells.reshape(shape)
            for name, source, cells in zip(self._names, self._sources, coded.T, strict=True)
            if source.name in values or not np.isnan(cells).all()
        }

    def _rows(self, values: dict[Hashable, Any]) -> tuple[Rows, tuple[int, ...]]:
        """Return rows in which only these features are known, and the shape that they had."""
        cells = [_codes(column, values.get(column.name)) for column in self._schema.features]
        table = np.stack(np.broadcast_arrays(*cells), axis=-1)
        return Rows.of_features(table.reshape(-1, len(cells))), table.shape[:-1]


def _by_name(values: Any, argument: str) -> dict[Hashable, Any]:
    if values is None:
        return {}
    named = values.to_dict() if isinstance(values, pd.Series) else columns_of(values)
    if named is None:
        raise TypeError(f"Give {argument}= as a dict by column name, or as a table.")
    return named


def _codes(column: Column, value: Any) -> Array:
    """Encode one value, or an array of them; NaN is missing."""
    if value is None:
        return np.array(np.nan)
    shape = () if is_name(value) else np.shape(value)
    if isinstance(value, pd.Series):
        cells = value
    else:
        cells = pd.Series(np.ravel(value) if len(shape) > 1 else list(value) if shape else [value])
    codes = column.encode(cells)
    if column.levels and (unseen := codes == UNSEEN).any():
        level = cells.tolist()[unseen.argmax()]
        raise ValueError(f"{column.name!r} has the levels {list(column.levels)}, not {level!r}.")
    if np.isinf(codes).any():
        raise infinite_value(column.name)
    return codes.reshape(shape)


def _context(column: Column, value: Any) -> Tensor:
    """Return a label or a covariate as a tensor, in which a level is its position."""
    if isinstance(value, Variable):
        return pt.as_tensor(value).astype("float64")
    if isinstance(value, slice) or np.isnan(codes := _codes(column, value)).any():
        raise ValueError(f"dist needs a value of {column.name!r} in each row.")
    return pt.as_tensor(codes)
