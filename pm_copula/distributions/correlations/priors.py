"""Priors that keep an ARMA stationary, and that identify the loadings of factors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Distribution, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import Transform
from pytensor.graph.basic import Constant
from pytensor.tensor.random.utils import normalize_size_param

from pm_copula._compat import draw_with_next_rng
from pm_copula.distributions.copulas.t_scale import log_cosh
from pm_copula.distributions.graphs import as_floatx
from pm_copula.distributions.internals import (
    default_transform_dispatch,
    logprob_dispatch,
    support_point_dispatch,
)
from pm_copula.distributions.marginals.log_tails import LOG_2, Tensor


def stationary_arma(name: str, p: int, q: int = 0, eta: Any = 1.0) -> tuple[Tensor, Tensor]:
    """Add a prior for the coefficients of an `ARMA`, which keeps it stationary and invertible.

    The partial autocorrelations are independent, each ``2 Beta(eta, eta) - 1``. The moving average
    is built in the same way, which picks one of the several that have the same correlations.

    Parameters
    ----------
    name : str
        The coefficients are the deterministics ``{name}_ar`` and ``{name}_ma``, and the betas are
        the free variables ``{name}_ar_partial`` and ``{name}_ma_partial``.
    p, q : int
        The numbers of autoregressive and of moving-average coefficients.
    eta : tensor_like of float, default 1
        At 1 the partial autocorrelations are uniform; larger values favour weak ones.

    Returns
    -------
    ar, ma : TensorVariable

    Notes
    -----
    The two parts can nearly cancel, which leaves a narrow ridge in the posterior. With both, sample
    with ``target_accept=0.9`` or more.

    References
    ----------
    Monahan (1984), "A note on enforcing stationarity in autoregressive-moving average models",
    Biometrika 71.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model() as model:
    ...     corr = pmc.ARMA(*pmc.stationary_arma("noise", p=2, q=1))
    >>> model.deterministics
    [noise_ar, noise_ma]
    """
    if not all(isinstance(order, int | np.integer) and order >= 0 for order in (p, q)):
        raise ValueError(f"`p` and `q` must be whole numbers from 0 on, but got {p!r} and {q!r}.")

    def coefficients(part: str, order: int, sign: int) -> Tensor:
        if not order:
            return pt.as_tensor(np.zeros(0))
        partials = 2 * pm.Beta(f"{name}_{part}_partial", eta, eta, shape=order) - 1
        fit: list[Tensor] = []
        for partial in partials:  # Levinson's recursion
            fit = [phi - partial * mirror for phi, mirror in zip(fit, fit[::-1], strict=True)]
            fit.append(partial)
        return pm.Deterministic(f"{name}_{part}", sign * pt.stack(fit))

    return coefficients("ar", p, 1), coefficients("ma", q, -1)


class FactorLoadingsRV(SymbolicRandomVariable):
    """The random variable of `FactorLoadings`."""

    name = "factor_loadings"
    extended_signature = "[rng],[size],()->[rng],(d,k)"
    _print_name = ("FactorLoadings", "\\operatorname{FactorLoadings}")

    def __init__(self, *args: Any, pattern: "_Pattern", **kwargs: Any) -> None:
        self.pattern = pattern
        super().__init__(*args, **kwargs)

    @classmethod
    def rv_op(
        cls, eta: Tensor, *, pattern: "_Pattern", size: Any = None, rng: Any = None
    ) -> Tensor:
        """Build the variable."""
        rng = pytensor.shared(np.random.default_rng()) if rng is None else rng
        size = normalize_size_param(size)
        size = normalize_size_param(tuple(eta.shape)) if rv_size_is_none(size) else size
        static_size = pt.basic.infer_static_shape(tuple(size))[1]
        rng_, size_, eta_ = inner = [variable.type() for variable in (rng, size, eta)]
        d, k = pattern.is_free.shape
        next_rng, normals = draw_with_next_rng(
            pt.random.normal, size=(*size_, d, k), rng=rng_, dtype="float64"
        )
        next_rng, rest = draw_with_next_rng(
            pt.random.gamma, eta_[..., None, None], scale=2.0, size=(*size_, d, 1), rng=next_rng
        )
        loadings = as_floatx(pattern.loadings(normals * pattern.is_free / pt.sqrt(rest)))
        loadings = pt.specify_shape(loadings, (*static_size, d, k))
        return cls(inputs=inner, outputs=[next_rng, loadings], pattern=pattern)(rng, size, eta)

    def rebuild_rv(self, *args: Any, **kwargs: Any) -> Tensor:
        """Build the same distribution on new inputs."""
        return self.rv_op(*args, pattern=self.pattern, **kwargs)


class _Pattern:
    """Which loadings are free, and which of those are positive."""

    def __init__(self, columns: int, anchors: Sequence[int]) -> None:
        factors = len(anchors)
        self.is_anchor = np.equal.outer(np.arange(columns), anchors)
        self.is_free = np.ones((columns, factors), bool)
        self.is_free[list(anchors)] = np.tri(factors, dtype=bool)
        self.counts = self.is_free.sum(-1)

    def on_anchors(self, x: Tensor) -> Tensor:
        """Return each factor's entry for its anchor, as ``(..., 1, factors)``."""
        return (x * self.is_anchor).sum(-2, keepdims=True)

    def loadings(self, ratios: Tensor) -> Tensor:
        """Turn loadings over the noise's standard deviation into loadings with the right signs."""
        ratios = pt.switch(self.on_anchors(ratios) < 0, -ratios, ratios)
        return ratios / pt.sqrt(1 + (ratios**2).sum(-1, keepdims=True))


class FactorLoadings(Distribution):
    r"""A prior for the loadings of `Factor`, which fixes their rotation and signs.

    Each factor has an *anchor*: a column that loads positively on it, and not at all on later
    factors. Apart from that, the columns' loadings :math:`\lambda_j` are independent, with

    .. math::

        f(\lambda_j \mid \eta) \propto (1 - \lVert \lambda_j \rVert^2)^{\eta - 1}

    Parameters
    ----------
    columns, factors : int
        The shape of the loadings.
    eta : tensor_like of float, default 2
        Concentration, above 0. At 1 the loadings are uniform; larger values favour weak ones.
    anchors : sequence of int, optional
        The number of each factor's anchor; by default the first columns. Choose columns that
        measure different factors, and measure them well.

    Notes
    -----
    The sampler moves freely over both signs of a factor, and each draw is then turned to make its
    anchor positive. So no chain gets stuck with a factor upside down.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model():
    ...     loadings = pmc.FactorLoadings("loadings", columns=6, factors=2, anchors=[0, 3])
    ...     y = pmc.GaussianCopula("y", pm.Normal.dist(), corr=pmc.Factor(loadings))
    >>> loadings.type.shape
    (6, 2)
    """

    rv_type = FactorLoadingsRV
    rv_op = FactorLoadingsRV.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        columns: int,
        factors: int = 1,
        eta: Any = 2.0,
        *,
        anchors: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        is_whole = all(isinstance(n, int | np.integer) for n in (columns, factors))
        if not (is_whole and 0 < factors < columns):
            raise ValueError(
                "`columns` and `factors` must be integers, with fewer factors than columns, but "
                f"got {columns!r} and {factors!r}."
            )
        anchors = list(range(factors) if anchors is None else anchors)
        if not len(anchors) == len(set(anchors) & set(range(columns))) == factors:
            raise ValueError(
                f"`anchors` must be {factors} different column numbers, not {anchors}."
            )
        eta = pt.as_tensor(eta)
        if isinstance(eta, Constant) and not np.all(eta.data > 0):
            raise ValueError(f"`eta` must be positive, but got {eta.data}.")
        return super().dist([eta.astype("float64")], pattern=_Pattern(columns, anchors), **kwargs)


@logprob_dispatch.register(FactorLoadingsRV)
def _logp(op: FactorLoadingsRV, values: Sequence[Tensor], *inputs: Tensor, **kwargs: Any) -> Tensor:
    [loadings], pattern, eta = values, op.pattern, inputs[-1][..., None]
    unique, half = 1 - (loadings**2).sum(-1), pattern.counts / 2
    terms = pt.gammaln(eta + half) - pt.gammaln(eta) - half * np.log(np.pi)
    terms += (eta - 1) * pt.log(unique)
    is_inside = (unique > 0) & (pattern.is_free | pt.eq(loadings, 0)).all(-1)
    is_inside = is_inside.all(-1) & (pattern.on_anchors(loadings) >= 0).all((-2, -1))
    logp = pt.switch(is_inside, terms.sum(-1) + pattern.is_free.shape[1] * LOG_2, -np.inf)
    return check_parameters(as_floatx(logp), eta > 0, msg="eta > 0")


@support_point_dispatch.register(FactorLoadingsRV)
def _anchored(op: FactorLoadingsRV, rv: Tensor, rng: Any, size: Tensor, eta: Tensor) -> Tensor:
    start = (op.pattern.is_anchor / 2).astype(rv.dtype)
    return pt.broadcast_to(start, (*size, *start.shape))


class LoadingsTransform(Transform):
    """Map free loadings to the inverse sinh of their ratios to the noise's standard deviation.

    The way back turns a factor over if its anchor is negative, so it covers each value 2ᵏ times.
    """

    name = "loadings"
    ndim_supp = 2

    def __init__(self, pattern: _Pattern) -> None:
        self.pattern = pattern

    def _ratios(self, value: Tensor) -> Tensor:
        is_free = self.pattern.is_free
        position = np.maximum(is_free.cumsum() - 1, 0).reshape(is_free.shape)
        return pt.sinh(pt.as_tensor(value)[..., position]) * is_free

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Map loadings to a free vector."""
        value = pt.as_tensor(value)
        ratios = value / pt.sqrt(1 - (value**2).sum(-1, keepdims=True))
        return pt.arcsinh(ratios[(..., *np.nonzero(self.pattern.is_free))]).astype(value.dtype)

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Map a free vector to loadings."""
        return self.pattern.loadings(self._ratios(value)).astype(value.dtype)

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return the log Jacobian determinant of `backward`, shared among the covers."""
        squeeze = (self.pattern.counts / 2 + 1) * pt.log1p((self._ratios(value) ** 2).sum(-1))
        covers = self.pattern.is_free.shape[1] * LOG_2
        return (log_cosh(value).sum(-1) - squeeze.sum(-1) - covers).astype(value.dtype)


@default_transform_dispatch.register(FactorLoadingsRV)
def _default_transform(op: FactorLoadingsRV, rv: Tensor) -> Transform:
    return LoadingsTransform(op.pattern)
