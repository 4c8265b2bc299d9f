"""The Gaussian copula with any marginals."""

# The methods of the dependence are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.copulas.base import Marginals
from pm_copula.distributions.copulas.dependence import Draw
from pm_copula.distributions.copulas.elliptical import (
    GIBBS_SWEEPS,
    Elliptical,
    RowOps,
)
from pm_copula.distributions.copulas.pairs import GaussianPairs
from pm_copula.distributions.correlations.copula import EllipticalCopula
from pm_copula.distributions.correlations.dependence import StructuredGaussian
from pm_copula.distributions.kernels.ops import on_rows
from pm_copula.distributions.kernels.scale_mixture import unmixed
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import Tensor

NORMAL_ROWS = RowOps(unmixed, __name__)
INFINITE_NU = pt.as_tensor(np.float64(np.inf))


class GaussianDependence(Elliptical):
    """Scores that are jointly normal."""

    name = "Gaussian"
    core_ndims = (2,)

    def log_joint(self, scores: Scores) -> Tensor:
        if not scores.is_complete:
            op = NORMAL_ROWS.for_intervals(scores.intervals)
            return on_rows(op, scores.lower, scores.upper, (INFINITE_NU, 0), (self.corr, 2))
        # Complete rows share one triangular solve, which every backend has.
        z, [chol] = scores.lower, self.params
        inverse = pt.linalg.solve_triangular(chol, pt.as_tensor(np.eye(self.d)), lower=True)
        white = z @ inverse.T if chol.ndim == 2 else (inverse * z[..., None, :]).sum(-1)
        log_det = pt.log(pt.diagonal(chol, axis1=-2, axis2=-1)).sum(-1)
        return (z**2 - white**2).sum(-1) / 2 - log_det

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        return self.draw_normal(rng, batch)

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        sweeps = GIBBS_SWEEPS if scores.intervals > 1 else 1
        return self.draw_latent(rng, batch, scores.lower, scores.upper, INFINITE_NU, sweeps)


class GaussianCopula(GaussianPairs, EllipticalCopula):
    r"""Joint distribution with any univariate marginals and Gaussian dependence.

    With normal scores :math:`z_j = \Phi^{-1}(F_j(x_j))` and correlation matrix :math:`R`,

    .. math::

        f(x) = |R|^{-1/2} \exp\left(-\tfrac12 z^\top (R^{-1} - I) z\right) \prod_j f_j(x_j)

    A discrete value or a point mass fixes only an interval of its score, and contributes the
    probability of that interval. NaN in ``observed`` is integrated out.

    ========  ==========================================
    Support   The product of the marginals' supports
    Mean      The marginals' means
    Variance  The marginals' variances
    ========  ==========================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        Univariate distributions with a logcdf, made with ``.dist()``, or monotone functions of
        them. With one for each column, their parameters may vary by row. With fewer, the last axis
        of each runs over a block of columns, and a scalar one is a single column. A mapping names
        the columns: those of an observed table are then found by name, and results are labelled.
    corr : tensor_like of float, AR1, ARMA, Exchangeable or Factor, optional
        Correlation matrix of the scores, of shape ``(..., d, d)``, or a structure that describes
        it. With a structure and one marginal, the variable may be one long column, whose logp has
        a term for each group, or for each time of a single series.
    chol : tensor_like of float, optional
        Its lower Cholesky factor, such as an `LKJCholeskyCorr`. Give either ``corr`` or ``chol``.
    given : mapping or table, optional
        Values to condition on, by the columns' numbers or names, or closed ranges such as
        ``slice(30, None)``. They may vary by row.
    columns : sequence, optional
        The columns that the variable holds, in order. The default is all that are not given.
        Any others are integrated out.

    Notes
    -----
    With a matrix, the logp is exact in rows with at most three cells on point masses. With more
    it comes from expectation propagation, typically within 0.01 for a row.

    Values are always floats. An unobserved copula can be sampled by MCMC only if its marginals are
    continuous.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> data = np.array([[1.2, 3], [0.4, 0], [np.nan, 2]])
    >>> with pm.Model() as model:
    ...     chol = pmc.LKJCholeskyCorr("chol", n=2, eta=2)
    ...     shape, rate = pm.HalfNormal("shape", 5), pm.HalfNormal("rate", 5)
    ...     marginals = [pm.Gamma.dist(shape, 1), pm.Poisson.dist(rate)]
    ...     y = pmc.GaussianCopula("y", marginals=marginals, chol=chol, observed=data)
    >>> model.free_RVs
    [chol, shape, rate]

    The first column, given a count of 3:

    >>> pmc.GaussianCopula.dist(marginals, chol=chol, given={1: 3}).type.shape
    (1,)
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        marginals: Marginals,
        corr: Any = None,
        *,
        chol: Any = None,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        families = GaussianDependence, StructuredGaussian
        return cls.correlate(families, marginals, corr, chol, (), given, columns, **kwargs)
