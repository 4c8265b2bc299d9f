"""The multivariate general linear model with its conjugate prior integrated out."""

# ruff: noqa: D102  (the random variable's methods are documented on MatrixRV)

from typing import Any, ClassVar

from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.graph import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pm_copula.distributions.matrix.checks import (
    check_wishart,
    cholesky_or_nan,
    is_cholesky,
    match_shapes,
)
from pm_copula.distributions.matrix.densities import Draw, Shape, matrix_t_draw, matrix_t_logp
from pm_copula.distributions.matrix.random_variable import MatrixRV, check_requested_shape
from pm_copula.distributions.matrix.row_covariance import (
    AR1Rows,
    DenseRows,
    ExchangeableRows,
    IndependentRows,
    ObsCov,
    PrecisionRows,
    RowStructure,
    rows_of,
)
from pm_copula.distributions.observed import in_order


class MatrixTRV(MatrixRV):
    """The random variable behind `MatrixT`; subclasses say what describes the rows."""

    name = "matrix_t"
    rows: ClassVar[type[RowStructure]]
    _print_name = ("MatrixT", "\\operatorname{MatrixT}")

    @classmethod
    def draw(cls, rng: Variable, size: Shape, *params: TensorVariable) -> Draw:
        X, M, Lambda_chol, Omega_chol, nu, *of_rows = params
        return matrix_t_draw(rng, size, X, M, Lambda_chol, Omega_chol, nu, cls.rows(*of_rows))

    def logp(self, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        X, M, Lambda_chol, Omega_chol, nu, *of_rows = params
        rows = self.rows(*of_rows)
        X, M, value = match_shapes(X=(X, "np"), M=(M, "pv"), value=(value, "nv"))
        logp = matrix_t_logp(value, X, M, Lambda_chol, Omega_chol, nu, rows)
        logp = check_parameters(logp, rows.is_valid(value.shape[-2]), msg=rows.requirement)
        logp = check_parameters(logp, is_cholesky(Lambda_chol), msg=PrecisionRows.requirement)
        return check_wishart(logp, Omega_chol, nu)

    def centre(self, *params: TensorVariable) -> TensorVariable:
        X, M, *_ = params
        return X @ M


class _IndependentMatrixTRV(MatrixTRV):
    rows = IndependentRows
    extended_signature = "[rng],[size],(n,p),(p,v),(p,p),(v,v),(),(n)->[rng],(n,v)"


class _DenseMatrixTRV(MatrixTRV):
    rows = DenseRows
    extended_signature = "[rng],[size],(n,p),(p,v),(p,p),(v,v),(),(n,n)->[rng],(n,v)"


class _AR1MatrixTRV(MatrixTRV):
    rows: ClassVar[type[RowStructure]] = AR1Rows
    extended_signature = "[rng],[size],(n,p),(p,v),(p,p),(v,v),(),()->[rng],(n,v)"


class _ExchangeableMatrixTRV(_AR1MatrixTRV):
    rows = ExchangeableRows


class _LaidOutAR1MatrixTRV(_AR1MatrixTRV):
    extended_signature = (
        "[rng],[size],(n,p),(p,v),(p,p),(v,v),(),(),(n),(n),(n),(n),()->[rng],(n,v)"
    )


class _LaidOutExchangeableMatrixTRV(_LaidOutAR1MatrixTRV):
    rows = ExchangeableRows


class MatrixT(Continuous):
    r"""Matrix t distribution: `MGLM` with its `NormalWishart` prior integrated out.

    Its log density is the log evidence of the conjugate model.

    .. math::

       f(Y) = \frac{\Gamma_v\left(\frac{\nu + n}{2}\right)}
                   {\pi^{nv/2} \, \Gamma_v\left(\frac{\nu}{2}\right)}
              \frac{|\Omega|^{\nu/2}}{|S|^{v/2}}
              \left|\Omega + (Y - XM)^\top S^{-1} (Y - XM)\right|^{-(\nu + n)/2},
       \qquad S = V + X \Lambda^{-1} X^\top

    ==========  ==========================================================================
    Support     :math:`Y \in \mathbb{R}^{n \times v}`
    Mean        :math:`XM`, if :math:`\nu > v`
    Covariance  :math:`\operatorname{Cov}(Y_{ij}, Y_{kl}) = S_{ik} \Omega_{jl} / (\nu - v - 1)`,
                if :math:`\nu > v + 1`
    ==========  ==========================================================================

    Parameters
    ----------
    X : tensor_like of shape (..., n, p)
        Design matrix. The number of rows follows it, also after ``pm.set_data``.
    M : tensor_like of shape (..., p, v)
        Prior mean of the coefficients.
    Lambda : tensor_like of shape (..., p, p)
        Prior precision between the coefficients' rows, symmetric positive definite.
    Omega : tensor_like of shape (..., v, v)
        Inverse scale of the prior on the noise precision, symmetric positive definite.
    nu : tensor_like of float
        Degrees of freedom, any real number above ``v - 1``.
    obs_cov : tensor_like of shape (n,) or (..., n, n), AR1 or Exchangeable, optional
        Covariance ``V`` between rows: their variances, a matrix, or a structure. The default is
        the identity. Only a matrix costs more than O(n); ``S`` is never formed.

    See Also
    --------
    MGLM : The likelihood, for a pointwise log likelihood or predictions from ``B`` and ``T``.
    NormalWishart : The prior.

    Notes
    -----
    All rows share ``B`` and ``T``, so the matrix is one observation with one log density.
    Posterior predictive draws take fresh ``B`` and ``T`` from the prior, given the sampled
    hyperparameters. PyMC imputes NaN in ``observed``.

    Examples
    --------
    Learn how far to shrink the coefficients, without sampling them:

    >>> import numpy as np
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> rng = np.random.default_rng(1)
    >>> X, Y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    >>> with pm.Model() as model:
    ...     Lambda = pm.LogNormal("shrinkage") * np.eye(3)
    ...     evidence = pmc.MatrixT("Y", X, np.zeros((3, 2)), Lambda, np.eye(2), 3.5, observed=Y)
    >>> model.free_RVs
    [shrinkage]
    """

    rv_type = MatrixTRV

    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> TensorVariable:  # type: ignore[misc]
        """Add the variable to the current model."""
        observed = in_order(observed, kwargs.get("dims"))
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        X: TensorLike,
        M: TensorLike,
        Lambda: TensorLike,
        Omega: TensorLike,
        nu: TensorLike,
        obs_cov: ObsCov = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Return the distribution as an unnamed variable."""
        X, M, Lambda, Omega, nu = match_shapes(
            X=(X, "np"), M=(M, "pv"), Lambda=(Lambda, "pp"), Omega=(Omega, "vv"), nu=(nu, "")
        )
        X, rows = rows_of(X, obs_cov)
        check_requested_shape(kwargs.get("shape"), "nv", X=(X, "np"), M=(M, "pv"))
        params = [X, M, cholesky_or_nan(Lambda), cholesky_or_nan(Omega), nu]
        return super().dist([params, rows], **kwargs)

    @classmethod
    def rv_op(
        cls, params: list[TensorVariable], rows: RowStructure, **kwargs: Any
    ) -> TensorVariable:
        """Build the random variable that suits the rows' covariance."""
        ops = _IndependentMatrixTRV, _DenseMatrixTRV, _AR1MatrixTRV, _ExchangeableMatrixTRV
        laid_out = _LaidOutAR1MatrixTRV, _LaidOutExchangeableMatrixTRV
        op = next(op for op in (laid_out if rows.layout.tensors else ops) if op.rows is type(rows))
        return op.rv_op(*params, *rows.tensors, **kwargs)
