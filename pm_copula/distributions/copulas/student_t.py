"""The Student t copula with any marginals."""

# The methods of the dependence are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Hashable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from pm_copula._compat import draw_with_next_rng
from pm_copula.distributions.copulas.base import Marginals, as_parameter
from pm_copula.distributions.copulas.dependence import Draw
from pm_copula.distributions.copulas.elliptical import (
    GIBBS_SWEEPS,
    Elliptical,
    RowOps,
)
from pm_copula.distributions.copulas.pairs import StudentTPairs
from pm_copula.distributions.copulas.t_scale import (
    ShrunkRows,
    is_valid_nu,
    safe_nu,
    score_of,
)
from pm_copula.distributions.correlations.copula import EllipticalCopula
from pm_copula.distributions.correlations.dependence import StructuredT
from pm_copula.distributions.kernels.ops import on_rows
from pm_copula.distributions.kernels.scale_mixture import mixed
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import TINY, Tensor

_ROWS = RowOps(mixed, __name__)


class StudentT(Elliptical):
    """Scores of a multivariate t: a normal vector over the root of a shared gamma precision."""

    name = "StudentT"
    core_ndims = (2, 0)

    @property
    def nu(self) -> Tensor:
        """The degrees of freedom as ``(..., 1)``, with a harmless value for an invalid one."""
        return safe_nu(self.params[1][..., None])

    def requirements(self) -> dict[str, Tensor]:
        return super().requirements() | {"0 < nu < inf": is_valid_nu(self.params[1])}

    def log_joint(self, scores: Scores) -> Tensor:
        op, rows = _ROWS.for_intervals(scores.intervals), ShrunkRows.of(scores, self.nu)
        others = (self.nu.squeeze(-1), 0), (self.corr, 2)
        return on_rows(op, rows.lower, rows.upper, *others) + rows.log_ratio

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        rng, z = self.draw_normal(rng, batch)
        half = self.nu / 2
        rng, precision = draw_with_next_rng(
            pt.random.gamma, half, scale=1 / half, size=(*batch, 1), rng=rng, dtype="float64"
        )
        return rng, score_of(z / pt.sqrt(pt.maximum(precision, TINY)), self.nu)

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        sweeps = GIBBS_SWEEPS if scores.intervals else 1
        rows = ShrunkRows.of(scores, self.nu)
        rng, t = self.draw_latent(rng, batch, rows.lower, rows.upper, self.nu.squeeze(-1), sweeps)
        # Beside a far larger cell, a known one is lost to rounding.
        return rng, pt.clip(score_of(t, self.nu, rows.shrink), scores.lower, scores.upper)


class StudentTCopula(StudentTPairs, EllipticalCopula):
    r"""Joint distribution with any univariate marginals and Student t dependence.

    Extremes come together, in both tails alike, and more so the smaller :math:`\nu` is. With
    :math:`t_j = T_\nu^{-1}(F_j(x_j))` and correlation matrix :math:`R`,

    .. math::

        f(x) = t_{\nu, R}(t) \prod_j \frac{f_j(x_j)}{t_\nu(t_j)}

    Point masses, missing cells and unobserved use are as in `GaussianCopula`, which is the limit
    of large :math:`\nu`.

    ===============  ===================================================================
    Support          The product of the marginals' supports
    Kendall's τ      :math:`\frac{2}{\pi} \arcsin \rho`
    Tail dependence  :math:`2\, T_{\nu + 1}\left(-\sqrt{(\nu + 1)(1 - \rho) / (1 + \rho)}\right)`
    ===============  ===================================================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        As in `GaussianCopula`.
    nu : tensor_like of float
        Degrees of freedom, above 0. They may vary by row.
    corr, chol : tensor_like of float, optional
        The correlation matrix, of shape ``(..., d, d)``, or its lower Cholesky factor. ``corr``
        may be a structure, as in `GaussianCopula`; each group is then a multivariate t of its own.
        One long column needs a marginal without point masses.
    given, columns : optional
        As in `GaussianCopula`.

    Notes
    -----
    A row with point masses costs about 25 times what it does in `GaussianCopula`.

    References
    ----------
    Demarta and McNeil (2005), "The t copula and related copulas", International Statistical
    Review 73.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> returns = np.random.default_rng(1).standard_t(4, size=(50, 3))
    >>> with pm.Model() as model:
    ...     marginals = pm.StudentT.dist(4, sigma=pm.HalfNormal("sigma", shape=3))
    ...     nu, chol = pm.Gamma("nu", 2, 0.1), pmc.LKJCholeskyCorr("chol", n=3, eta=2)
    ...     y = pmc.StudentTCopula("y", marginals, nu=nu, chol=chol, observed=returns)
    >>> model.free_RVs
    [sigma, nu, chol]
    """

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        marginals: Marginals,
        nu: Any,
        corr: Any = None,
        *,
        chol: Any = None,
        given: Any = None,
        columns: Sequence[Hashable] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        nu = as_parameter(nu)
        if isinstance(nu, Constant) and not is_valid_nu(nu.data).all():
            raise ValueError(f"`nu` must be positive and finite, but got {nu.data}.")
        families = StudentT, StructuredT
        return cls.correlate(families, marginals, corr, chol, (nu,), given, columns, **kwargs)
