"""What all copulas share as PyMC distributions: their marginals, columns, data and shapes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Distribution
from pymc.distributions.shape_utils import convert_dims, convert_shape
from pytensor.graph.basic import Variable

from pm_copula.distributions.copulas.dependence import Dependence
from pm_copula.distributions.copulas.joint import Joint, held_and_known
from pm_copula.distributions.copulas.probability import copula_node, stacked
from pm_copula.distributions.copulas.random_variable import CopulaRV
from pm_copula.distributions.graphs import (
    current_value,
    fixed_value,
    known_length,
    shape_of,
    simplified,
)
from pm_copula.distributions.labels import Labels, has_named_axes
from pm_copula.distributions.marginals.columns import Columns, lay_out
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.marginals.support import check_support
from pm_copula.distributions.marginals.univariate import precise
from pm_copula.distributions.observed import (
    as_cells,
    as_table,
    columns_of,
    coordinate,
    header_of,
    in_order,
    is_minibatch,
    label_last_axes,
    observe_minibatch,
)

Marginals: TypeAlias = Tensor | Sequence[Tensor] | Mapping[Hashable, Tensor]


class Copula(Distribution):
    """Marginals joined by a `Dependence`. A family's ``dist`` ends in `join`."""

    rv_type = CopulaRV
    reads_headers = False  # whether ``dist`` takes the labels of the columns, as ``headers``

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:
        """Add the variable to the current model."""
        model = pm.modelcontext(None)
        arguments = signature(cls.dist).bind_partial(*args).arguments | kwargs
        dims = convert_dims(kwargs.get("dims"))
        names = None
        if isinstance(arguments.get("marginals"), Mapping):
            kwargs["columns"] = names = _held_names(arguments, coordinate(dims))
        headers: list[Labels] = [coordinate(dims) or ()]
        shape = None
        if observed is not None:
            table = as_table(observed, dims)
            headers.append(header_of(table))
            observed = as_cells(in_order(table, dims, names))
            kwargs["check"] = partial(_check_data, cells=observed, labels=headers[0] or headers[1])
            shape = shape_of(observed)
        elif names is not None and dims and set(dims[:-1]) <= set(model.dim_lengths):
            shape = (*[None] * len(dims[:-1]), len(names))
        if shape is not None and kwargs.get("size") is None and kwargs.get("shape") is None:
            # A dim that is declared can be resized by pm.set_data, whatever the others are.
            is_named = dims and len(dims) == len(shape)
            kwargs["shape"] = tuple(map(model.dim_lengths.get, dims, shape)) if is_named else shape
        if cls.reads_headers:
            kwargs["headers"] = [header for header in headers if header]
        if is_minibatch(observed):
            y = observe_minibatch(cls.dist, name, *args, observed=observed, **kwargs)
        else:
            y = super().__new__(cls, name, *args, observed=observed, **kwargs)
        if names is not None:
            label_last_axes(model, y, ["column"], names)
        return y

    @classmethod
    def join(
        cls,
        dependence: Callable[[int], Dependence],
        d: int | None,
        marginals: Marginals,
        given: Any,
        columns: Sequence[Hashable] | None,
        check: Callable[..., None] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution from a function that makes the dependence of so many columns.

        ``d`` is that number, if the parameters imply it. ``check`` may refuse the result before a
        model has registered it.
        """
        given = {} if given is None else columns_of(given)
        if given is None:
            raise TypeError(
                "`given` must map column numbers or names to values, as {0: 1.5} does. Pass a "
                "variable of pymc.dims as its `.values`."
            )
        width = _width(kwargs.get("shape"))
        names = tuple(marginals) if isinstance(marginals, Mapping) else None
        if names is not None:
            if d not in (None, len(names)):
                raise ValueError(f"The copula has {d} columns, but {len(names)} named marginals.")
            marginals = list(marginals.values())  # type: ignore[union-attr]
        elif d is None and columns is None and width is not None:
            d = width + len(given)
        check_plain(marginals)
        laid_out, shapes = lay_out(marginals, d)
        parts = dependence(laid_out.count), laid_out, shapes, names
        return cls.assemble(*parts, given, columns, check, **kwargs)

    @staticmethod
    def assemble(
        dependence: Dependence,
        marginals: Columns,
        shapes: list[tuple],
        names: tuple[Hashable, ...] | None,
        given: Mapping[Hashable, Any],
        columns: Sequence[Hashable] | None,
        check: Callable[..., None] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Do the same for marginals that are laid out already, and have these batch ``shapes``."""
        d, width = marginals.count, _width(kwargs.get("shape"))
        held, known = held_and_known(d, names, given, columns)
        if not held:
            raise ValueError("No column is left: all are given, or `columns` is empty.")
        if width not in (None, len(held)):
            raise ValueError(f"The copula has {len(held)} columns, but its shape has {width}.")

        ranges = {j: x for j, x in zip(known, given.values(), strict=True) if isinstance(x, slice)}
        values = {key: np.nan if isinstance(x, slice) else x for key, x in given.items()}
        joint = Joint(
            dependence,
            marginals,
            columns=tuple(held),
            known=tuple(known),
            given=stacked(values) if given else None,
            names=names,
            ranged=tuple(ranges),
            ranges=_stacked_ranges(ranges) if ranges else None,
        )
        shapes += joint.dependence.batch_shapes()
        shapes += [shape_of(joint.given)[:-1]] if given else []
        shapes += [shape_of(joint.ranges)[:-2]] if ranges else []
        if check is not None:
            check(joint)
        # PyMC's metaclass hides an inherited rv_op from each family, so the base class builds.
        build = super(Copula, Copula).dist
        return build(joint.flatten(), joint=joint.stripped(), shapes=shapes, **kwargs)

    @classmethod
    def rv_op(cls, *params: Tensor, shapes: list[tuple], size: Any = None, **kwargs: Any) -> Tensor:
        """Build the variable, by default with the batch shape of its parameters."""
        if size is None:
            size = [simplified(n) for n in pt.broadcast_shape(*shapes, arrays_are_shapes=True)]
        elif (axes := max(map(len, shapes))) > len(tuple(size)):
            raise ValueError(
                f"The copula's parameters have {axes} batch axes, but its shape has only "
                f"{len(tuple(size))} before the columns. With one marginal for each column, a "
                "parameter that varies by row has the shape (rows,)."
            )
        return CopulaRV.rv_op(*params, size=size, **kwargs)

    @classmethod
    def impute(
        cls, name: str, observed: Tensor, *, censored: bool = False, model: pm.Model | None = None
    ) -> Tensor:
        """Add a copy of an observed copula's data whose missing cells are drawn given the others.

        Call it after ``pm.sample``, then pass the name to ``pm.sample_posterior_predictive``.

        Parameters
        ----------
        name : str
            Name of the new variable. It has the shape and dims of the observed one.
        observed : TensorVariable
            An observed copula of the model.
        censored : bool, default False
            Whether columns whose marginal is ``pm.Censored`` hold the values behind the censoring.
            A cell on a limit is then drawn from beyond it, given the rest of its row.
        model : pymc.Model, optional
            The default is the current model.

        Returns
        -------
        TensorVariable
            A deterministic of the model, so it adds no free variable.

        Examples
        --------
        >>> import numpy as np
        >>> import pymc as pm
        >>> import pm_copula as pmc
        >>> marginals = [pm.Censored.dist(pm.Normal.dist(), None, 1), pm.Normal.dist()]
        >>> with pm.Model() as model:
        ...     y = pmc.ClaytonCopula("y", marginals, theta=2, observed=[[1, 0.4], [0, np.nan]])
        ...     whole = pmc.ClaytonCopula.impute("whole", y, censored=True)
        >>> model.deterministics
        [whole]
        """
        return cls._add_given_data(name, observed, model, uncensors=censored)

    @classmethod
    def _add_given_data(
        cls, name: str, observed: Tensor, model: pm.Model | None, **options: bool
    ) -> Tensor:
        """Add draws that are conditioned on a copula's data to the model, as a deterministic."""
        model = pm.modelcontext(model)
        node = copula_node(observed)
        if node is None or observed not in model.observed_RVs:
            raise ValueError(f"{observed} is not an observed {cls.__name__} of the model.")
        drawn = node.op.given_data(node, model.rvs_to_values[observed], **options)
        return pm.Deterministic(name, drawn, model, model.named_vars_to_dims.get(observed.name))


def as_parameter(value: Any) -> Tensor:
    """Convert a parameter of a dependence to double precision."""
    is_symbolic = isinstance(value, Variable | list | tuple)
    return precise(pt.as_tensor(value if is_symbolic else np.asarray(value, float)))


def check_plain(marginals: Any) -> None:
    """Refuse marginals from ``pymc.dims``."""
    if any(map(has_named_axes, marginals if isinstance(marginals, Sequence) else [marginals])):
        raise TypeError(
            "A marginal cannot come from pymc.dims. Make it with a plain `.dist()`, and pass each "
            "variable of pymc.dims as its `.values`, as in pm.Normal.dist(mu.values)."
        )


def _width(shape: Any) -> int | None:
    shape = convert_shape(shape)
    return known_length(shape[-1]) if isinstance(shape, tuple) and shape else None


def _stacked_ranges(ranges: Mapping[int, slice]) -> Tensor:
    """Join the ends of closed ranges as ``(..., 2, ranges)``."""
    if any(each.step is not None for each in ranges.values()):
        raise ValueError("A range in `given` cannot have a step. Pass slice(low, high).")
    low = stacked({j: -np.inf if x.start is None else x.start for j, x in ranges.items()})
    high = stacked({j: np.inf if x.stop is None else x.stop for j, x in ranges.items()})
    if np.any(fixed_value(low > high)):
        raise ValueError("A range in `given` ends before it starts. Pass slice(low, high).")
    return pt.stack(pt.broadcast_arrays(low, high), axis=-2)


def _held_names(arguments: dict[str, Any], labels: Sequence | None) -> list[Hashable]:
    """Return the names of the variable's columns, in the order of its coordinate if it has one."""
    names, given = list(arguments["marginals"]), columns_of(arguments.get("given")) or ()
    held = [names[j] for j in held_and_known(len(names), names, given, arguments.get("columns"))[0]]
    if labels is None or not set(labels) & set(held):
        return held
    if set(labels) != set(held):
        raise ValueError(
            f"The copula's columns are {held}, but their coordinate is {list(labels)}."
        )
    return list(labels)


def _check_data(joint: Joint, cells: Tensor, labels: Sequence, is_long: bool = False) -> None:
    """Refuse observed data that the copula can never score."""
    if is_long:
        cells, labels = cells[..., None], ()
    joint.dependence.check_intervals(len(joint.marginals.with_atoms(joint.columns + joint.known)))
    values = current_value(cells)
    if values is None or values.shape[-1:] != (len(joint.columns),):
        return
    rows = np.full((*values.shape[:-1], joint.d), np.nan)
    rows[..., joint.columns] = values
    names = list(range(joint.d))
    for j, label in zip(joint.columns, labels, strict=False):
        names[j] = label
    check_support(joint.marginals, rows, joint.names or names)
