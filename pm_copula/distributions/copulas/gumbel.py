"""The Gumbel copula, whose dependence lies in the upper tail."""

import math

import numpy as np

from pm_copula.distributions.copulas.archimedean import Archimedean, ArchimedeanCopula, Generator
from pm_copula.distributions.kernels import dual, jet
from pm_copula.distributions.kernels.compiling import jit, jit_allocating
from pm_copula.distributions.kernels.dual import Dual
from pm_copula.distributions.kernels.jet import Jet
from pm_copula.distributions.kernels.ops import Tensor
from pm_copula.distributions.kernels.pairs import Jets, depth_of, score_of


@jit
def _gumbel_generator(depth: Dual, theta: Dual) -> tuple[Dual, Dual]:
    """Return the logs of ``φ(u) = (-log u)^θ`` and of its absolute slope."""
    return theta * depth, dual.log(theta) + (theta - 1) * depth + dual.exp(depth)


@jit_allocating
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
def _gumbel_given(own: Jet, given: Jet, theta: Jet) -> tuple[Jet, Jet]:
    """Return a conditional score from two depths, and ``r = log(log C / log u)`` of the given u.

    ``-log h = (exp(r) - 1) (-log u) + (θ - 1) r``.
    """
    log_r = jet.log_softplus(theta * (own - given)) - jet.log(theta)
    r = jet.exp(log_r)
    return score_of(jet.log_add(given + log_r + jet.log_exprel(r), theta - 1.0, log_r)), r


@jit
def _gumbel_pair(a: Jet, b: Jet, theta: Jet) -> Jets:
    depth_a, depth_b = depth_of(a), depth_of(b)
    a_given_b, r_b = _gumbel_given(depth_a, depth_b, theta)
    b_given_a, r_a = _gumbel_given(depth_b, depth_a, theta)
    depth = depth_a + r_a  # of C
    log_density = jet.exp(depth_a) + jet.exp(depth_b) - jet.exp(depth) - (theta - 1.0) * (r_a + r_b)
    return log_density + jet.log_add(depth, theta - 1.0, depth * 0.0) - depth, a_given_b, b_given_a


class Gumbel(Archimedean):
    """The one Archimedean dependence that is also a limit of maxima."""

    name = "Gumbel"
    generator = Generator(_gumbel_generator, _gumbel_derivative, _gumbel_pair)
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
