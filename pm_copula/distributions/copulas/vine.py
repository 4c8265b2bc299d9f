"""Vine copulas with any marginals."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from pm_copula.distributions.copulas.base import Copula, Marginals
from pm_copula.distributions.copulas.pairs import Pair
from pm_copula.distributions.copulas.probability import copula_node
from pm_copula.distributions.copulas.random_variable import CopulaRV
from pm_copula.distributions.copulas.vine_dependence import Vine, VineJoint
from pm_copula.distributions.copulas.vine_selection import add_pairs, default_marginals, read_table
from pm_copula.distributions.graphs import current_value
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.observed import coordinate


class VineCopula(Copula):
    r"""Joint distribution with any univariate marginals, and a copula of its own for each pair.

    The pairs form a regular vine. With :math:`F_{a \mid D}` the cdf of column :math:`a` given the
    columns :math:`D`, which follows from the pairs of earlier trees,

    .. math::

        f(x) = \prod_j f_j(x_j) \prod_{(a, b \mid D)} c_{ab \mid D}(F_{a \mid D}, F_{b \mid D})

    At a point mass, differences of cdfs take the place of derivatives, as in pyvinecopulib.

    ========  ==========================================
    Support   The product of the marginals' supports
    Mean      The marginals' means
    Variance  The marginals' variances
    ========  ==========================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        As in `GaussianCopula`. Blocks need the number of columns, from ``observed``, ``shape`` or
        ``dims``.
    pairs : mapping
        Each key is a tuple of column names or numbers: the pair's two, and then those that it is
        given. Each value comes from a family's ``pair``, such as ``GumbelCopula.pair(tau=0.3)``.
        A pair that is left out is independent.
    given, columns : optional
        As in `GaussianCopula`.

    Notes
    -----
    A column can be missing, or left out, if no pair is conditioned on it once the columns that
    are missing before it have gone. The columns that are then left can be given. Anything else
    has no exact form, and raises an error that lists those columns. ``impute(censored=True)``
    needs censored columns on which no pair is conditioned.

    References
    ----------
    Aas, Czado, Frigessi and Bakken (2009), "Pair-copula constructions of multiple dependence",
    Insurance: Mathematics and Economics 44.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> data = np.array([[1.2, 0.3, 2], [0.4, -1.1, 0], [np.nan, 0.2, 1]])
    >>> with pm.Model() as model:
    ...     tau = pm.Beta("tau", 2, 2, shape=3)
    ...     marginals = {
    ...         "rain": pm.Exponential.dist(1),
    ...         "level": pm.Normal.dist(),
    ...         "claims": pm.Poisson.dist(1),
    ...     }
    ...     pairs = {
    ...         ("rain", "level"): pmc.GumbelCopula.pair(tau=tau[0]),
    ...         ("level", "claims"): pmc.StudentTCopula.pair(tau=tau[1], nu=4),
    ...         ("rain", "claims", "level"): pmc.FrankCopula.pair(tau=tau[2]),
    ...     }
    ...     y = pmc.VineCopula("y", marginals, pairs, observed=data)
    >>> model.free_RVs
    [tau]
    """

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Tensor:
        """Add the variable to the current model."""
        y = super().__new__(cls, name, *args, **kwargs)
        if kwargs.get("observed") is not None:
            _check_gaps(copula_node(y).op.joint, pm.modelcontext(None).rvs_to_values[y])
        return y

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        marginals: Marginals,
        pairs: Mapping[tuple, Pair],
        *,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        _check_pairs(pairs)
        names = tuple(marginals) if isinstance(marginals, Mapping) else None
        plain = cls.join(partial(Vine.of, pairs, names), None, marginals, given, columns, **kwargs)
        joint = VineJoint(**vars(plain.owner.op.joint))
        joint.check_exact(joint.known, f"Giving {joint.dependence.structure.shown(joint.known)}")
        _, size, *params = plain.owner.inputs
        return CopulaRV.rv_op(*params, joint=joint, size=size)

    @classmethod
    def from_data(
        cls,
        data: Any,
        marginals: Marginals | None = None,
        *,
        vinecop: Any = None,
        name: str = "y",
        dims: Sequence[str] | None = None,
        **controls: Any,
    ) -> pm.Model:
        """Build a model of a table, with the vine that pyvinecopulib selects for it.

        It needs the extra ``vines``. Each pair's Kendall's τ has a uniform prior over its family's
        range, and each t pair's degrees of freedom a Gamma(2, 0.1). They are the variables
        ``{name}_tau`` and ``{name}_nu``, whose coordinates name the pairs and their families.

        Parameters
        ----------
        data : table or array_like
            The observed rows, with NaN for missing cells.
        marginals : unnamed distribution, or sequence or mapping of them, optional
            As in `VineCopula`. If they have free parameters, call this inside their model. The
            default is each column's `Empirical`, so that only the pairs are uncertain.
        vinecop : pyvinecopulib.Vinecop, optional
            A vine of the same columns in the same order, whose structure, families and rotations
            are kept. Its parameters are estimated anew.
        name : str, default "y"
            Name of the observed variable.
        dims : sequence of str, optional
            Its two dims.
        **controls
            Options of ``pyvinecopulib.FitControlsVinecop``, such as ``trunc_lvl`` or
            ``family_set``. By default BIC chooses among independence and the six families.

        Returns
        -------
        pymc.Model
            The current model, or else a new one.

        Examples
        --------
        >>> import pm_copula as pmc
        >>> from sklearn.datasets import load_diabetes
        >>> table = load_diabetes(as_frame=True).data[["s1", "s2", "s3"]]
        >>> model = pmc.VineCopula.from_data(table, trunc_lvl=1)
        >>> len(model.coords["y_pair"])
        2
        """
        columns = read_table(data, marginals)
        marginals = default_marginals(columns) if marginals is None else marginals
        model = pm.Model.get_context(error_if_none=False) or pm.Model()
        with model:
            _check_order(list(columns), coordinate(dims), marginals)
            pairs = add_pairs(name, columns, marginals, vinecop, controls)
            cls(name, marginals, pairs, observed=pd.DataFrame(columns), dims=dims)
        return model


def _check_pairs(pairs: Any) -> None:
    if not isinstance(pairs, Mapping):
        raise TypeError(
            "`pairs` must map tuples of columns to pairs, as {(0, 1): pmc.FrankCopula.pair(2)} "
            "does. For a Vinecop, use VineCopula.from_data."
        )
    for key, pair in pairs.items():
        if not isinstance(pair, Pair):
            raise TypeError(
                f"The pair {key} must come from a family's `pair`, such as "
                f"pmc.GaussianCopula.pair(rho=0.5), but got {pair!r}."
            )


def _check_order(labels: list, dim: Sequence | None, marginals: Marginals) -> None:
    """Refuse to number the pairs by a table whose columns a coordinate would then move."""
    is_moved = dim is not None and list(dim) != labels and set(dim) & set(labels)
    if is_moved and not isinstance(marginals, Mapping):
        raise ValueError(f"The columns of `data` must follow their coordinate, {dim}.")


def _check_gaps(joint: VineJoint, cells: Tensor) -> None:
    """Refuse observed rows whose gaps cannot be integrated out."""
    values = current_value(cells)
    if values is None:
        return
    is_seen = ~np.isnan(values).reshape(-1, len(joint.columns))
    for pattern, row in zip(*np.unique(is_seen, axis=0, return_index=True), strict=True):
        present = [*joint.known, *np.array(joint.columns)[pattern].tolist()]
        joint.check_exact(present, f"Row {row} of the data")
