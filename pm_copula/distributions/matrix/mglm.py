"""The likelihood of the multivariate general linear model."""

from typing import Any, ClassVar

from pymc.distributions.distribution import Continuous
from pytensor.graph import Variable
from pytensor.tensor import TensorLike, TensorVariable

from pm_copula.closed_form.core.structures import AR1, ARMA, Exchangeable, Factor
from pm_copula.distributions.matrix.checks import as_float, cholesky_or_nan, match_shapes
from pm_copula.distributions.matrix.densities import Draw, Shape
from pm_copula.distributions.matrix.random_variable import MatrixNormalRV, check_requested_shape
from pm_copula.distributions.matrix.row_covariance import (
    AR1Rows,
    DenseRows,
    ExchangeableRows,
    IndependentRows,
    ObsCov,
    RowStructure,
    rows_of,
)
from pm_copula.distributions.observed import as_cells, in_order, is_minibatch, observe_minibatch


class MGLMRV(MatrixNormalRV):
    """The random variable behind `MGLM`."""

    name = "mglm"
    _print_name = ("MGLM", "\\operatorname{MGLM}")


class _DenseMGLMRV(MGLMRV):
    rows = DenseRows
    extended_signature = "[rng],[size],(n,v),(v,v),(n,n)->[rng],(n,v)"


class _AR1MGLMRV(MGLMRV):
    rows: ClassVar[type[RowStructure]] = AR1Rows
    extended_signature = "[rng],[size],(n,v),(v,v),()->[rng],(n,v)"


class _ExchangeableMGLMRV(_AR1MGLMRV):
    rows = ExchangeableRows


class _LaidOutAR1MGLMRV(_AR1MGLMRV):
    extended_signature = "[rng],[size],(n,v),(v,v),(),(n),(n),(n),(n),()->[rng],(n,v)"


class _LaidOutExchangeableMGLMRV(_LaidOutAR1MGLMRV):
    rows = ExchangeableRows


class _IndependentMGLMRV(MGLMRV):
    # Rows are the last batch axis, of length one in T_chol. So PyMC knows that they are
    # independent: the log likelihood is pointwise, and a mixture mixes row by row.
    rows = IndependentRows
    extended_signature = "[rng],[size],(v),(v,v),()->[rng],(v)"

    @classmethod
    def draw(cls, rng: Variable, size: Shape, *params: TensorVariable) -> Draw:
        mean, T_chol, variances = params
        return super().draw(rng, size[:-1], mean, T_chol.squeeze(-3), variances)

    def logp(self, value: TensorVariable, *params: TensorVariable) -> TensorVariable:
        mean, T_chol, variances = params
        return self.row_logp(value, mean, T_chol.squeeze(-3), variances)


class MGLM(Continuous):
    r"""Multivariate general linear model: ``Y = X @ B`` plus matrix normal noise.

    .. math::

       f(Y \mid X, B, T, V) = \frac{|T|^{n/2}}{(2\pi)^{nv/2} |V|^{v/2}}
           \exp\left\{-\frac{1}{2} \operatorname{tr}
           \left[T (Y - XB)^\top V^{-1} (Y - XB)\right]\right\}

    ==========  ==============================================================
    Support     :math:`Y \in \mathbb{R}^{n \times v}`
    Mean        :math:`XB`
    Covariance  :math:`\operatorname{Cov}(Y_{ij}, Y_{kl}) = V_{ik} (T^{-1})_{jl}`
    ==========  ==============================================================

    Parameters
    ----------
    X : tensor_like of shape (..., n, p)
        Design matrix. The number of rows follows it, also after ``pm.set_data``.
    B : tensor_like of shape (..., p, v)
        Coefficients.
    T : tensor_like of shape (..., v, v)
        Precision between columns, symmetric positive definite.
    obs_cov : tensor_like of shape (n,) or (..., n, n), AR1 or Exchangeable, optional
        Covariance ``V`` between rows: their variances, a matrix, or a structure. The default is
        the identity. Only a matrix costs more than O(n).

    See Also
    --------
    NormalWishart : The conjugate prior of ``B`` and ``T``.
    MatrixT : This distribution with that prior integrated out.

    Notes
    -----
    With independent rows (no ``obs_cov``, or a vector) the log density has one entry per row, as
    ``az.loo`` needs. Correlated rows are one observation, with one log density. Either way
    ``size`` counts whole matrices.

    With independent rows NaN in ``observed`` is integrated out, so each entry is the density of
    its row's other cells. With correlated rows PyMC imputes it, as a free variable.

    Examples
    --------
    >>> import numpy as np
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> rng = np.random.default_rng(1)
    >>> X, Y = rng.normal(size=(20, 3)), rng.normal(size=(20, 2))
    >>> with pm.Model() as model:
    ...     B = pm.Laplace("B", mu=0, b=1, shape=(3, 2))
    ...     likelihood = pmc.MGLM("Y", X, B, T=np.eye(2), observed=Y)
    >>> model.logp(likelihood, sum=False)[0].type.shape
    (20,)
    """

    rv_type = MGLMRV

    def __new__(  # type: ignore[misc]
        cls,
        name: str,
        X: TensorLike,
        B: TensorLike,
        T: TensorLike,
        obs_cov: ObsCov = None,
        *,
        observed: Any = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Add the variable to the current model."""
        # Imputed cells would count in the pointwise log likelihood, and so in az.loo.
        is_pointwise = obs_cov is None or (
            not isinstance(obs_cov, AR1 | ARMA | Exchangeable | Factor)
            and as_float(obs_cov).ndim == 1
        )
        if is_minibatch(observed):
            return observe_minibatch(cls.dist, name, X, B, T, obs_cov, observed=observed, **kwargs)
        observed = in_order(observed, kwargs.get("dims"))
        if observed is not None and is_pointwise:
            observed = as_cells(observed)
        return super().__new__(cls, name, X, B, T, obs_cov, observed=observed, **kwargs)

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        X: TensorLike,
        B: TensorLike,
        T: TensorLike,
        obs_cov: ObsCov = None,
        **kwargs: Any,
    ) -> TensorVariable:
        """Return the distribution as an unnamed variable."""
        X, B, T = match_shapes(X=(X, "np"), B=(B, "pv"), T=(T, "vv"))
        X, rows = rows_of(X, obs_cov)
        check_requested_shape(kwargs.get("shape"), "nv", X=(X, "np"), B=(B, "pv"))
        return super().dist([X @ B, cholesky_or_nan(T), rows], **kwargs)

    @classmethod
    def rv_op(
        cls,
        mean: TensorVariable,
        T_chol: TensorVariable,
        rows: RowStructure,
        *,
        size: Any = None,
        rng: Any = None,
    ) -> TensorVariable:
        """Build the random variable that suits the rows' covariance."""
        ops = _IndependentMGLMRV, _DenseMGLMRV, _AR1MGLMRV, _ExchangeableMGLMRV
        laid_out = _LaidOutAR1MGLMRV, _LaidOutExchangeableMGLMRV
        op = next(op for op in (laid_out if rows.layout.tensors else ops) if op.rows is type(rows))
        if op is _IndependentMGLMRV:
            T_chol = T_chol[..., None, :, :]
            size = None if size is None else (*size, mean.shape[-2])
        return op.rv_op(mean, T_chol, *rows.tensors, size=size, rng=rng)
