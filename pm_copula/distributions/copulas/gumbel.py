"""The Gumbel copula, whose dependence lies in the upper tail."""

import math

import numpy as np

from pm_copula.distributions.copulas.archimedean import Archimedean, ArchimedeanCopula, Generator
from pm_copula.distributions.kernels import dual, jet
from pm_copula.distributions.kernels.compiling import jit
from pm_copula.distributions.kernels.dual import Dual
from pm_copula.distributions.kernels.jet import Jet
from pm_copula.distributions.kernels.ops import Tensor
from pm_copula.distributions.kernels.pair_strips import closed_pair
from pm_copula.distributions.kernels.pairs import Jets, depth_of, score_of


@jit
def _gumbel_generator(depth: Dual, theta: Dual) -> tuple[Dual, Dual]:
    """Return the logs of ``φ(u) = (-log u)^θ`` and of its absolute slope."""
    return theta * depth, dual.log(theta) + (theta - 1) * depth + dual.exp(depth)


@jit
def _gumbel_derivative(log_t: Dual, order: int, theta: Dual) -> Dual:
    """Differentiate ``ψ(t) = exp(-x)``, where ``x = t^α`` and ``α = 1 / θ``.

    The absolute derivative is ``α ψ(t) t^(α - order)`` times a polynomial in x, whose terms are all
    positive.
    """
    alpha = dual.reciprocal(theta)
    x = dual.exp(alpha * log_t)
    if order == 0:
        return -x
    log_scale = dual.log(alpha) - x + (alpha - order) * log_t
    if order == 1:
        return log_scale
    terms = np.zeros(order + 1, np.complex128)
    terms[1] = 1.0
    total = 1 + 0j
    for m in range(1, order):
        scale = 1 / total.real
        log_scale += math.log(total.real)
        total = dual.TINY + 0j
        for k in range(m + 1, 0, -1):
            terms[k] = scale * (alpha * x * terms[k - 1] + (m - alpha * k) * terms[k])
            total += terms[k]
    return log_scale + dual.log(total)


@jit
def _gumbel_step(depth_v: Jet, depth_u: Jet, theta: Jet) -> tuple[Jet, Jet]:
    """Return the depth of ``C / u``, and the log of ``r = log(log C / log u)``."""
    log_r = jet.log_softplus(theta * (depth_v - depth_u)) - jet.log(theta)
    return depth_u + log_r + jet.log_exprel(jet.exp(log_r)), log_r


@jit
def _gumbel_pair(a: Jet, b: Jet, theta: Jet) -> Jets:
    """Use ``h(v | u) = exp((1 - θ) r) C / u``."""
    depth_a, depth_b, excess = depth_of(a), depth_of(b), theta - 1.0
    step_a, log_r_a = _gumbel_step(depth_a, depth_b, theta)
    step_b, log_r_b = _gumbel_step(depth_b, depth_a, theta)
    r_a, r_b = jet.exp(log_r_a), jet.exp(log_r_b)
    log_density = jet.exp(depth_b) - jet.exp(step_b) - excess * (r_a + r_b)
    return (
        log_density + jet.log_add(jet.constant(0.0), excess, -depth_a - r_b),
        score_of(jet.log_add(step_a, excess, log_r_a)),
        score_of(jet.log_add(step_b, excess, log_r_b)),
    )


@jit
def _gumbel_quadrants(a: Jet, b: Jet, theta: Jet) -> tuple[Jet, Jet]:
    depth_a = depth_of(a)
    log_u, (step, _) = -jet.exp(depth_a), _gumbel_step(depth_of(b), depth_a, theta)
    return log_u - jet.exp(step), log_u + jet.log_complement(step)


class Gumbel(Archimedean):
    """The one Archimedean dependence that is also a limit of maxima."""

    name = "Gumbel"
    generator = Generator(_gumbel_generator, _gumbel_derivative)
    kernels = closed_pair(_gumbel_pair, _gumbel_quadrants)
    independence = 1.0

    @staticmethod
    def theta_of(tau: Tensor) -> Tensor:
        """Return the θ that has a valid Kendall's τ."""
        return 1 / (1 - tau)


class GumbelCopula(ArchimedeanCopula):
    r"""Joint distribution with any univariate marginals and Gumbel dependence.

    Large values come together, and small ones less so. With :math:`u_j = F_j(x_j)`, the cdf is

    .. math::

        C(u) = \exp\Big(-\Big[\sum_j (-\ln u_j)^\theta\Big]^{1/\theta}\Big)

    Point masses, missing cells and unobserved use are as in `GaussianCopula`, but at most 8
    columns may have point masses.

    ===============  ===================================================================
    Support          The product of the marginals' supports
    Kendall's τ      :math:`1 - 1 / \theta`
    Tail dependence  :math:`2 - 2^{1/\theta}` in the upper tail
    ===============  ===================================================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        As in `GaussianCopula`. Blocks need the number of columns, from ``observed``, ``shape`` or
        ``dims``.
    theta : tensor_like of float, optional
        At least 1, which is independence. It may vary by row.
    tau : tensor_like of float, optional
        Kendall's τ of each pair, from 0 to below 1. Give either ``theta`` or ``tau``.
    rotation : {0, 90, 180, 270}, default 0
        180 moves the dependence to the other tail. With two columns, 90 turns the first over and
        270 the second, which makes the dependence, and ``tau``, negative.
    given, columns : optional
        As in `GaussianCopula`.

    References
    ----------
    Nelsen (2006), "An Introduction to Copulas", second edition, chapter 4.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model() as model:
    ...     marginals = [pm.Exponential.dist(1), pm.Poisson.dist(3)]
    ...     tau = pm.Beta("tau", 2, 2)
    ...     y = pmc.GumbelCopula("y", marginals, tau=tau, observed=[[0.4, 2], [1.9, 5]])
    >>> model.free_RVs
    [tau]
    """

    family = Gumbel
