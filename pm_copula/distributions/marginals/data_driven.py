"""Univariate distributions fitted to data."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pymc.distributions.dist_math import check_icdf_value
from pymc.distributions.distribution import Continuous, SymbolicRandomVariable
from pymc.distributions.shape_utils import rv_size_is_none
from pymc.logprob.transforms import IntervalTransform, Transform
from pytensor.graph.basic import Variable
from pytensor.tensor.random.utils import normalize_size_param

from pm_copula._compat import draw_with_next_rng
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.smoothing import Bounds, empirical, kde
from pm_copula.closed_form.marginals.ties import with_point_masses
from pm_copula.distributions.graphs import as_floatx
from pm_copula.distributions.internals import (
    default_transform_dispatch,
    icdf_dispatch,
    logccdf_dispatch,
    logcdf_dispatch,
    logprob_dispatch,
    support_point_dispatch,
)
from pm_copula.distributions.marginals.log_tails import (
    LOG_2,
    LOG_2PI,
    LOG_ZERO,
    Tails,
    Tensor,
    log_add,
)
from pm_copula.distributions.marginals.spline import Tabulated
from pm_copula.distributions.marginals.univariate import Univariate, just_below, parse


class FittedRV(SymbolicRandomVariable):
    """A random variable without parameters: its tables are part of the op."""

    name = "fitted"
    extended_signature = "[rng],[size]->[rng],()"
    _print_name = ("Fitted", "\\operatorname{Fitted}")

    def __init__(self, *args: Any, law: Tabulated, **kwargs: Any) -> None:
        self.law = law
        super().__init__(*args, **kwargs)

    @classmethod
    def rv_op(
        cls,
        marginal: ColumnMarginal | tuple[ColumnMarginal, ...],
        *,
        size: Any = None,
        rng: Any = None,
    ) -> Tensor:
        """Build the variable."""
        law = Tabulated.of(marginal)
        rng = pytensor.shared(np.random.default_rng()) if rng is None else rng
        size = normalize_size_param(size)
        shape = () if rv_size_is_none(size) else pt.basic.infer_static_shape(tuple(size))[1]
        inner = [rng.type(), size.type()]
        next_rng, z = draw_with_next_rng(
            pt.random.normal, size=inner[1] if shape else None, rng=inner[0], dtype="float64"
        )
        draws = law.quantile(pt.specify_shape(z, tuple(shape)) if shape else z)
        return cls(inputs=inner, outputs=[next_rng, as_floatx(draws)], law=law)(rng, size)

    def rebuild_rv(self, **kwargs: Any) -> Tensor:
        """Build the same distribution with another size."""
        return self.rv_op(self.law.marginal, **kwargs)


class KDERV(FittedRV):
    """The random variable of `KDE`."""

    name = "kde"
    _print_name = ("KDE", "\\operatorname{KDE}")


class EmpiricalRV(FittedRV):
    """The random variable of `Empirical`."""

    name = "empirical"
    _print_name = ("Empirical", "\\operatorname{Empirical}")


class KDE(Continuous):
    r"""Gaussian kernel density estimate of a sample, with heavy tails.

    .. math::

        f(x) = \frac{1}{n + 1} \left[ t_3(x)
            + \sum_{i=1}^n \frac{1}{h_i} \phi\left(\frac{x - x_i}{h_i}\right) \right]

    The Student :math:`t_3`, with the sample's mean and scale, keeps a new extreme value from being
    ruled out. Kernels are reflected at the bounds. The cdf is stored as a monotone spline with 257
    knots and power-law tails, so the cost of using it does not depend on :math:`n`.

    ========  ======================================================
    Support   :math:`x \in \mathbb{R}`, or between the bounds
    Mean      About the sample's
    Variance  About the sample's, plus the kernels'
    ========  ======================================================

    Parameters
    ----------
    data : array_like of float
        One-dimensional sample. NaN is left out.
    bandwidth : float, optional
        Standard deviation of every kernel. By default it follows Scott's rule, and is smaller
        where the data are dense.
    bounds : pair of float or None, optional
        Lower and upper end of the support; None leaves that side open.
    point_masses : bool, default True
        Whether repeated values are point masses, with their shares of the sample. Ties that only
        round a density, with at most 5% of the rows or :math:`\sqrt n` rows each, are smoothed.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model() as model:
    ...     rate = pmc.KDE("rate", [0.8, 1.1, 1.3, 2.4], bounds=(0, None))
    >>> model.value_vars
    [rate_interval__]
    """

    rv_type = KDERV
    rv_op = KDERV.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        data: ArrayLike,
        bandwidth: float | None = None,
        bounds: Bounds = (None, None),
        point_masses: bool = True,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        marginal = _fit(
            data, bounds, point_masses, lambda x, walls: kde(x, bandwidth, bounds, walls)
        )
        return super().dist([marginal], **kwargs)


class Empirical(Continuous):
    r"""Smoothed empirical distribution of a sample, with a model for each tail.

    Between the smallest and the largest value the cdf is a monotone spline through at most 257
    quantiles, so the cost of using it does not depend on :math:`n`. Each tail holds the mass
    :math:`m = 1 / 2n`. With :math:`r` the distance from the sample's mean, in units of that side's
    extreme value's distance, the mass beyond :math:`r \ge 1` is

    .. math::

        \text{gaussian: } \Phi(r\,\Phi^{-1}(m)), \quad
        \text{exponential: } \tfrac12 (2m)^r, \quad
        \text{lognormal: } \tfrac12 \Phi(\Phi^{-1}(2m) - \ln r), \quad
        \text{power: } m r^{-3}

    ========  ======================================================
    Support   :math:`x \in \mathbb{R}`, or between the bounds
    Mean      About the sample's
    Variance  About the sample's
    ========  ======================================================

    Parameters
    ----------
    data : array_like of float
        One-dimensional sample. NaN is left out.
    tails : str or pair of str, default "gaussian"
        One of "gaussian", "exponential", "lognormal" and "power", or one for the left side and one
        for the right.
    bounds : pair of float or None, optional
        Lower and upper end of the support. A side with a bound has no tail.
    point_masses : bool, default True
        Whether repeated values are point masses, with their shares of the sample. Ties that only
        round a density, with at most 5% of the rows or :math:`\sqrt n` rows each, are smoothed.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model() as model:
    ...     loss = pmc.Empirical("loss", [0.8, 1.1, 1.3, 2.4], tails=("gaussian", "lognormal"))
    >>> model.free_RVs
    [loss]
    """

    rv_type = EmpiricalRV
    rv_op = EmpiricalRV.rv_op

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        data: ArrayLike,
        tails: str | tuple[str, str] = "gaussian",
        bounds: Bounds = (None, None),
        point_masses: bool = True,
        **kwargs: Any,
    ) -> Tensor:
        """Create the distribution without adding it to a model."""
        marginal = _fit(data, bounds, point_masses, lambda x, walls: empirical(x, tails, bounds))
        return super().dist([marginal], **kwargs)


def _numbers(data: ArrayLike) -> ArrayLike:
    if isinstance(data, Variable):
        raise TypeError("`data` must be numbers, not a tensor: the fit happens once, up front.")
    return data.compressed() if isinstance(data, np.ma.MaskedArray) and data.ndim == 1 else data


def _fit(
    data: ArrayLike, bounds: Bounds, point_masses: bool, smooth: Callable[[Any, Any], Curve]
) -> ColumnMarginal:
    if point_masses:
        return with_point_masses(_numbers(data), bounds, smooth)
    return ColumnMarginal(np.empty(0), np.empty(0), smooth(_numbers(data), None))


def _spread(value: Tensor, size: Tensor) -> Tensor:
    value = pt.as_tensor(value).astype("float64")
    return value if rv_size_is_none(size) else value + pt.zeros(tuple(size))


def _with_true_zero(log_p: Tensor) -> Tensor:
    return pt.switch(log_p <= LOG_ZERO, -np.inf, pt.minimum(log_p, 0))


@parse.register(FittedRV)
def _parse(op: FittedRV, rv: Tensor) -> Univariate:
    return op.law


@logprob_dispatch.register(FittedRV)
def _logp(op: FittedRV, values: Sequence[Tensor], rng: Any, size: Tensor, **kwargs: Any) -> Tensor:
    return as_floatx(op.law.logp(op.law.as_observed(_spread(values[0], size))))


@logcdf_dispatch.register(FittedRV)
def _logcdf(op: FittedRV, value: Tensor, rng: Any, size: Tensor, **kwargs: Any) -> Tensor:
    return _with_true_zero(op.law.tails(_spread(value, size)).below)


@logccdf_dispatch.register(FittedRV)
def _logccdf(op: FittedRV, value: Tensor, rng: Any, size: Tensor, **kwargs: Any) -> Tensor:
    return _with_true_zero(op.law.tails(_spread(value, size)).above)


@icdf_dispatch.register(FittedRV)
def _icdf(op: FittedRV, value: Tensor, rng: Any, size: Tensor, **kwargs: Any) -> Tensor:
    u = _spread(value, size)
    return check_icdf_value(op.law.invert(Tails(pt.log(u), pt.log1p(-u))), u)


@support_point_dispatch.register(FittedRV)
def _median(op: FittedRV, rv: Tensor, rng: Any, size: Tensor) -> Tensor:
    return op.law.quantile(_spread(0.0, size)).astype(rv.dtype)


class ScoreTransform(Transform):
    """Sample a variable's normal score, on which each point mass is an interval."""

    name = "score"
    ndim_supp = 0

    def __init__(self, law: Tabulated) -> None:
        self.law = law

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return the score; for a point mass, that of its middle."""
        x = _spread(value, None)
        sides = zip(self.law.tails(just_below(x)), self.law.tails(x), strict=True)
        return as_floatx(Tails(*(log_add(*side) - LOG_2 for side in sides)).score())

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return the quantile."""
        return as_floatx(self.law.quantile(_spread(value, None)))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        """Return what turns the variable's logp into the standard normal's."""
        logp = self.law.logp(_spread(self.backward(value), None))
        return as_floatx(-(value**2 + LOG_2PI) / 2 - logp)


@default_transform_dispatch.register(FittedRV)
def _default_transform(op: FittedRV, rv: Tensor) -> Transform | None:
    if op.law.has_atoms:
        return ScoreTransform(op.law)
    bounds = tuple(None if end is None else np.asarray(end, rv.dtype) for end in op.law.bounds())
    return None if all(end is None for end in bounds) else IntervalTransform(lambda *inputs: bounds)
