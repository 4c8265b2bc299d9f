"""A fitted model's rows as a copula, and the transform under which MCMC samples them."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from pm_copula.distributions.copulas.dependence import Dependence
from pm_copula.distributions.copulas.random_variable import ColumnwiseTransform
from pm_copula.distributions.marginals.columns import Columns
from pm_copula.distributions.marginals.log_tails import LOG_2PI, Tensor
from pm_copula.distributions.marginals.univariate import Univariate


class RowModel(NamedTuple):
    """The ``marginals`` and ``dependence`` of a density's coded columns.

    Attributes
    ----------
    sources
        The position of the feature behind each of the first columns, which ``encode`` gives.
    given
        The values of the other columns, by name. The density is conditional on them.
    """

    marginals: Columns
    dependence: Dependence
    sources: Sequence[int]
    given: dict[Hashable, Tensor]


class ScoresTransform(ColumnwiseTransform):
    """Sample each column's normal score.

    Their density is smooth and of unit scale, whatever the columns' bounds, units and knots.
    """

    name = "score"

    def _of_cells(self, method: str, marginal: Univariate, x: Tensor) -> Tensor:
        x = x.astype("float64")
        if method == "forward":
            return marginal.score(x)
        value = marginal.quantile(x)
        return value if method == "backward" else -(x**2 + LOG_2PI) / 2 - marginal.logp(value)
