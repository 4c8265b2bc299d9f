"""The Frank copula, whose dependence fades in both tails."""

import math

import numpy as np
from scipy.special import zeta

from pm_copula.distributions.copulas.archimedean import Archimedean, ArchimedeanCopula, Generator
from pm_copula.distributions.kernels import dual, jet
from pm_copula.distributions.kernels.archimedean import log_polynomial, theta_of_tau
from pm_copula.distributions.kernels.cells import each_cell
from pm_copula.distributions.kernels.compiling import jit
from pm_copula.distributions.kernels.dual import Dual
from pm_copula.distributions.kernels.jet import Jet
from pm_copula.distributions.kernels.normal import LOG_HALF
from pm_copula.distributions.kernels.ops import CellOp, Tensor
from pm_copula.distributions.kernels.pair_strips import closed_pair
from pm_copula.distributions.kernels.pairs import Jets, log_level, score_of_odds

# Below this θ, τ is a series in odd powers of θ, and above it one in exp(-θ). Twenty terms give
# each 16 decimals.
SERIES_UP_TO = 2.0
_K = np.arange(1, 21)
_COEFFICIENTS = -8 * zeta(2.0 * _K) / ((2 * _K + 1) * (-4 * np.pi**2) ** _K)


@jit
def _frank_generator(depth: Dual, theta: Dual) -> tuple[Dual, Dual]:
    """Return the logs of ``φ(u) = -log(expm1(-θ u) / expm1(-θ))`` and of its absolute slope."""
    log_u, log_rest = -dual.exp(depth), dual.log_complement(depth)
    scaled, whole = theta * dual.exp(log_u), dual.log_exprel(-theta)
    log_ratio = log_u + dual.log_exprel(-scaled) - whole
    log_ratio_rest = log_rest - scaled + dual.log_exprel(-theta * dual.exp(log_rest)) - whole
    return dual.depth_of(log_ratio, log_ratio_rest), -log_u - dual.log_exprel(scaled)


@jit
def _frank_derivative(log_t: Dual, order: int, theta: Dual) -> Dual:
    """Differentiate ``ψ(t) = -log(y) / θ``, where ``y = 1 - q`` and ``q = -expm1(-θ) exp(-t)``."""
    t, log_rise = dual.exp(log_t), dual.log_complement(log_t)
    log_q_over_theta = dual.log_exprel(-theta) - t
    q = theta * dual.exp(log_q_over_theta)
    if order == 0:
        log_rest = dual.log_damped(dual.log_exprel(theta) + log_rise, theta)  # of 1 - ψ
        if log_rest.real < LOG_HALF or q.real > 0.5:
            return dual.log1p(-dual.exp(log_rest))
        return log_q_over_theta + dual.log_logrel(-q)
    log_y = dual.log_add(log_rise, -theta - t)
    return log_q_over_theta - order * log_y + log_polynomial(order, q, dual.exp(log_y), 0j)


@jit
def _frank_tau(theta: Dual) -> Dual:
    """Return ``1 - 4 (1 - D(θ)) / θ``, where D is Debye's first function."""
    if theta.real < SERIES_UP_TO:
        total = 0j
        for coefficient in _COEFFICIENTS[::-1]:
            total = total * theta * theta + coefficient
        return total * theta
    integral = math.pi**2 / 6 + 0j
    for k in _K:
        integral -= dual.exp(-k * theta) * (theta * k + 1) * (1 / k**2)
    inverse = dual.reciprocal(theta)
    return 1 - 4 * inverse * (1 - integral * inverse)


@jit
def _frank_sides(z: Jet, theta: Jet) -> tuple[Jet, Jet, Jet]:
    """Return the logs of ``-expm1(-θ u) / θ`` and of the same for ``1 - u``, and u."""
    log_tail = log_level(z if z.value < 0 else -z)
    tail = jet.exp(log_tail)
    near = log_tail + jet.log_exprel(-theta * tail)
    far = jet.log1p(-tail) + jet.log_exprel(theta * (tail - 1.0))
    return (near, far, tail) if z.value < 0 else (far, near, -tail + 1.0)


@jit
def _frank_pair(a: Jet, b: Jet, theta: Jet) -> Jets:
    """Use the odds of ``h(v | u)``: ``exp(-θ u) expm1(-θ v)`` to ``exp(-θ v) expm1(θ v - θ)``."""
    (below_a, above_a, u), (below_b, above_b, v) = _frank_sides(a, theta), _frank_sides(b, theta)
    shift = theta * (u - v)
    odds_a, odds_b = below_a - above_a + shift, below_b - above_b - shift
    log_sum = above_b - theta * v + jet.softplus(odds_b)  # of those two terms, over θ
    log_density = jet.log_exprel(-theta) - theta * (u + v) - log_sum * 2.0
    return log_density, score_of_odds(odds_a), score_of_odds(odds_b)


@jit
def _frank_quadrants(a: Jet, b: Jet, theta: Jet) -> tuple[Jet, Jet]:
    """Use ``u - C(u, v)``, which is the copula of -θ at u and ``1 - v``."""
    (below_a, _, u), (below_b, above_b, v) = _frank_sides(a, theta), _frank_sides(b, theta)
    whole = jet.log_exprel(-theta)
    above = jet.log_damped(below_a + above_b - whole + theta * (u - v), theta)
    log_product = below_a + below_b - whole
    rest = theta * jet.exp(log_product)  # 1 - exp(-θ C)
    if rest.value < 0.5:
        return log_product + jet.log_logrel(-rest), above
    log_sum = jet.log_add(below_b - theta * u, jet.constant(1.0), above_b - theta * v)
    return jet.log((whole - log_sum) / theta), above


_THETA_OF = CellOp(each_cell(theta_of_tau(_frank_tau, 0.0)), __name__)


class Frank(Archimedean):
    """The dependence of lifetimes that share a logarithmic frailty."""

    name = "Frank"
    generator = Generator(_frank_generator, _frank_derivative)
    kernels = closed_pair(_frank_pair, _frank_quadrants)
    independence = 0.0
    has_either_sign = True

    @staticmethod
    def theta_of(tau: Tensor) -> Tensor:
        """Return the θ that has a valid Kendall's τ."""
        return _THETA_OF.apply(tau)


class FrankCopula(ArchimedeanCopula):
    r"""Joint distribution with any univariate marginals and Frank dependence.

    Extremes are no more tied than the middle, in either tail. With :math:`u_j = F_j(x_j)`, the
    cdf is

    .. math::

        C(u) = -\frac{1}{\theta} \ln\Big(1 +
            \frac{\prod_j (e^{-\theta u_j} - 1)}{(e^{-\theta} - 1)^{d - 1}}\Big)

    Point masses, missing cells and unobserved use are as in `GaussianCopula`, but at most 8
    columns may have point masses.

    ===============  ===================================================================
    Support          The product of the marginals' supports
    Kendall's τ      :math:`1 - 4 (1 - D_1(\theta)) / \theta`, with the Debye function
    Tail dependence  None
    ===============  ===================================================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        As in `GaussianCopula`. Blocks need the number of columns, from ``observed``, ``shape`` or
        ``dims``.
    theta : tensor_like of float, optional
        0 is independence. Negative values need two columns. It may vary by row.
    tau : tensor_like of float, optional
        Kendall's τ of each pair, below 1 in size. Give either ``theta`` or ``tau``.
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
    ...     y = pmc.FrankCopula("y", marginals, tau=tau, observed=[[0.4, 2], [1.9, 5]])
    >>> model.free_RVs
    [tau]
    """

    family = Frank
