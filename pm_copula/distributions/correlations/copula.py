"""The copulas whose ``corr`` is a matrix or a structure, from their arguments to a variable."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.distributions.shape_utils import convert_shape, convert_size

from pm_copula.closed_form.core.structures import AR1, ARMA, Exchangeable, Factor
from pm_copula.distributions.copulas.base import Copula, Marginals, as_parameter, check_plain
from pm_copula.distributions.copulas.elliptical import Elliptical, cholesky_factor
from pm_copula.distributions.copulas.joint import Joint
from pm_copula.distributions.copulas.names import ColumnNames, rows_in_order
from pm_copula.distributions.correlations.dependence import Structured
from pm_copula.distributions.correlations.factors import ExchangeableProcess, FactorProcess
from pm_copula.distributions.correlations.grouping import Grouping
from pm_copula.distributions.correlations.long_column import LongColumn
from pm_copula.distributions.correlations.process import Process
from pm_copula.distributions.correlations.series import AR1Process, ARMAProcess
from pm_copula.distributions.graphs import (
    fixed_value,
    known_length,
    last_length,
    shape_of,
    simplified,
    with_width,
)
from pm_copula.distributions.marginals.columns import lay_out
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import as_cells, is_minibatch

PROCESSES: dict[type, type[Process]] = {
    AR1: AR1Process,
    ARMA: ARMAProcess,
    Exchangeable: ExchangeableProcess,
    Factor: FactorProcess,
}


class EllipticalCopula(Copula):
    """A family with a correlation matrix. Its ``dist`` ends in `correlate`."""

    reads_headers = True

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:
        """Add the variable to the current model."""
        marginals = args[0] if args else kwargs.get("marginals")
        along_rows = any(
            isinstance(x, AR1 | ARMA | Exchangeable) for x in (*args, *kwargs.values())
        )
        if along_rows and _is_lone(marginals) and getattr(observed, "ndim", None) == 1:
            if is_minibatch(observed):
                raise ValueError(
                    "A minibatch of one long column would break up its groups. Pivot the data to "
                    "a table with a row for each group, and take batches of that."
                )
            if isinstance(observed, pd.Series | xr.DataArray):
                observed = as_cells(pd.Series(observed))  # its labels are not those of columns
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def correlate(
        cls,
        families: tuple[type[Elliptical], type[Structured]],
        marginals: Marginals,
        corr: Any,
        chol: Any,
        own: tuple[Tensor, ...],
        given: Any,
        columns: Any,
        headers: Sequence = (),
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution, from a family's two dependences and its ``own`` parameters."""
        if (corr is None) == (chol is None):
            raise ValueError("Give exactly one of `corr` and `chol`.")
        if type(chol) in PROCESSES:
            raise TypeError(f"Pass {type(chol).__name__} as `corr=`, not as `chol=`.")
        dense, structured = families
        names = ColumnNames(marginals, given, columns, headers)
        if type(corr) not in PROCESSES:
            chol = cholesky_factor(names, corr, chol)
            dependence = dense.of(chol, *own)
            return cls.join(dependence, last_length(chol), marginals, given, columns, **kwargs)

        check_plain(marginals)
        kind, has_groups = PROCESSES[type(corr)], getattr(corr, "groups", None) is not None
        cores = [*kind.core_ndims.values(), *dense.core_ndims[1:]]
        is_plain = _is_lone(marginals) and given is None and columns is None
        ndim = _ndim(kwargs.get("shape"), kwargs.get("size"))
        if kind is FactorProcess or not (is_plain and ndim in (None, 1)):
            corr = _in_order(corr, names)
        params = [*_parameters(corr, kind), *own]
        groups, times = (getattr(corr, name, None) for name in ("groups", "times"))
        layout = Grouping.of(groups, times, kind.fills_steps)
        batch_axes = max(x.ndim - core for x, core in zip(params, cores, strict=True))
        if ndim is None and is_plain:  # beside groups, a vector of a parameter runs over the rows
            ndim = max(marginals.ndim, 1, batch_axes + (not has_groups))  # type: ignore[union-attr]
        is_long = is_plain and ndim == 1 and kind is not FactorProcess
        if is_long and max(batch_axes, marginals.ndim) > 1:  # type: ignore[union-attr]
            raise ValueError("In one long column, a parameter is one value, or one for each row.")

        # Each parameter gets an axis over the rows of a long column, or over a table's columns.
        for i, core in enumerate(cores):
            if not ((is_long and params[i].ndim > core) or (kind is FactorProcess and not i)):
                params[i] = pt.expand_dims(params[i], -1 - core)
        make = partial(structured, (*params, *layout.tensors), kind=kind, dense=dense)
        make = partial(make, has_groups=has_groups, is_long=is_long)
        if is_long:
            return _long_column(make(1), marginals, **kwargs)

        def dependence_of_columns(d: int) -> Structured:
            if d < 2:
                raise ValueError(
                    "A structure describes a table's columns, but there is only one. For rows "
                    "that depend on each other, give one marginal, not in a list, and 1-D data."
                )
            return _checked(make(d), d)

        d = None if layout.order is None else last_length(layout.position)
        d = known_length(shape_of(params[0])[-2]) if kind is FactorProcess else d
        return cls.join(dependence_of_columns, d, marginals, given, columns, **kwargs)

    @classmethod
    def residuals(cls, name: str, observed: Tensor, *, model: pm.Model | None = None) -> Tensor:
        """Add the quantile residuals of an observed copula whose ``corr`` is a structure.

        Each is a cell's score, standardised given the earlier ones of its group. If the model is
        right, they are independent standard normals. The score of a count or another point mass is
        first drawn given the data, and so is a t copula's scale. A missing cell has NaN.

        Call it after ``pm.sample``, then pass the name to ``pm.sample_posterior_predictive``.

        Parameters
        ----------
        name : str
            Name of the new variable. It has the shape and dims of the observed one.
        observed : TensorVariable
            An observed copula of the model.
        model : pymc.Model, optional
            The default is the current model.

        Returns
        -------
        TensorVariable
            A deterministic of the model, so it adds no free variable.

        References
        ----------
        Dunn and Smyth (1996), "Randomized quantile residuals", Journal of Computational and
        Graphical Statistics 5.

        Examples
        --------
        >>> import pymc as pm
        >>> import pm_copula as pmc
        >>> with pm.Model() as model:
        ...     y = pmc.GaussianCopula("y", pm.Poisson.dist(3), pmc.AR1(0.5), observed=[2, 4, 5])
        ...     residuals = pmc.GaussianCopula.residuals("residuals", y)
        >>> residuals.type.shape
        (3,)
        """
        return cls._add_given_data(name, observed, model, whitens=True)


def _is_lone(marginals: Any) -> bool:
    return not isinstance(marginals, Sequence | Mapping)


def _ndim(shape: Any, size: Any) -> int | None:
    """Return the number of axes that a shape or a size asks for."""
    if size is not None:
        return len(tuple(convert_size(size))) + 1  # type: ignore[arg-type]
    return None if shape is None else len(tuple(convert_shape(shape)))  # type: ignore[arg-type]


def _in_order(structure: Any, names: ColumnNames) -> Any:
    """Put whatever describes a table's columns in their order, if it has labels."""
    by_column = {"loadings", "groups", "times"} & {field.name for field in fields(structure)}
    changes = {name: rows_in_order(getattr(structure, name), name, names) for name in by_column}
    return replace(structure, **changes)


def _parameters(structure: Any, kind: type[Process]) -> list[Tensor]:
    """Convert a structure's parameters to tensors, whose core axes have static lengths."""
    params = []
    for name, core in kind.core_ndims.items():
        value = getattr(structure, name)
        x = as_parameter(np.zeros(0) if value is None and kind is ARMAProcess else value)
        if kind is FactorProcess and not x.ndim:
            raise ValueError("`loadings` must have a row for each column.")
        if x.ndim < core + (kind is FactorProcess):
            x = x[..., None]
        if core and last_length(x) is None:
            raise ValueError(f"The last axis of `{name}` has no known length: give it a shape.")
        params.append(with_width(x, last_length(x) or 0) if core else x)
    return params


def _checked(dependence: Structured, length: Any) -> Structured:
    """Refuse parameters that are fixed and invalid."""
    for words, condition in dependence.requirements_for(length).items():
        is_met = fixed_value(condition)
        if is_met is not None and not is_met.all():
            raise ValueError(f"The copula's `corr` needs that {words}.")
    return dependence


def _long_column(
    dependence: Structured, marginal: Tensor, check: Callable | None = None, **kwargs: Any
) -> Tensor:
    """Create a variable with an entry for each row."""
    columns, shapes = lay_out([marginal], 1)
    position, shape = dependence.layout.position, convert_shape(kwargs.pop("shape", None))
    shapes = [*shapes, *dependence.batch_shapes()]
    lengths = [
        each[0] for each in shapes if each and not (isinstance(each[0], int) and each[0] == 1)
    ]
    lengths = [*(shape or ()), *(() if position is None else shape_of(position)), *lengths]
    if not lengths:
        raise ValueError("The number of rows is unknown: give `observed`, `shape` or `dims`.")
    if len(found := {known_length(length) for length in lengths} - {None}) > 1:
        raise ValueError(
            "The data, `groups`, `times` and any parameter that varies by row must have the same "
            f"number of rows, but have {sorted(found)}."  # type: ignore[type-var]
        )
    n = simplified(lengths[0])
    joint = Joint(_checked(dependence, n), columns, columns=(0,))
    if check is not None:
        check(joint, is_long=True)
    return LongColumn.dist([*joint.flatten(), n], joint=joint.stripped(), **kwargs)
