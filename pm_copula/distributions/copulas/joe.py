"""The Joe copula, whose dependence lies in the upper tail and hardly elsewhere."""

from pm_copula.distributions.copulas.archimedean import Archimedean, ArchimedeanCopula, Generator
from pm_copula.distributions.kernels import dual, jet
from pm_copula.distributions.kernels.archimedean import log_polynomial, theta_of_tau
from pm_copula.distributions.kernels.cells import each_cell
from pm_copula.distributions.kernels.compiling import jit
from pm_copula.distributions.kernels.dual import Dual
from pm_copula.distributions.kernels.jet import Jet
from pm_copula.distributions.kernels.ops import CellOp, Tensor
from pm_copula.distributions.kernels.pair_strips import closed_pair
from pm_copula.distributions.kernels.pairs import Jets, depth_of, score_of

TERMS = 200  # of the series for τ; with the integral for the rest they give 13 decimals


@jit
def _joe_generator(depth: Dual, theta: Dual) -> tuple[Dual, Dual]:
    """Return the logs of ``φ(u) = -log(1 - (1 - u)^θ)`` and of its absolute slope."""
    log_theta = dual.log(theta)
    log_phi = dual.mirror(dual.mirror(depth) + log_theta)
    return log_phi, log_theta + (theta - 1) * dual.log_complement(depth) + dual.exp(log_phi)


@jit
def _joe_derivative(log_t: Dual, order: int, theta: Dual) -> Dual:
    """Differentiate ``ψ(t) = 1 - y^(1 / θ)``, where ``y = 1 - exp(-t)``."""
    if order == 0:
        return dual.log_complement(dual.mirror(log_t) - dual.log(theta))
    alpha = dual.reciprocal(theta)
    log_q, log_y = -dual.exp(log_t), dual.log_complement(log_t)
    polynomial = log_polynomial(order, dual.exp(log_q), dual.exp(log_y), alpha)
    return dual.log(alpha) + log_q + (alpha - order) * log_y + polynomial


@jit
def _joe_tau(theta: Dual) -> Dual:
    """Return ``1 - a Σ 1 / ((k + 2)(k + 1 + a))`` over k from 0, where ``a = 2 / θ``."""
    a = 2 * dual.reciprocal(theta)
    rest = dual.reciprocal(TERMS + 1 + a * 0.5)
    total = rest + ((a - 1) * (a - 1) - 1) * rest * rest * rest * (1 / 12)
    for k in range(TERMS):
        total += dual.reciprocal((k + 2) * (k + 1 + a))
    return 1 - a * total


@jit
def _joe_spread(depth_q: Jet, depth_p: Jet) -> Jet:
    """Return the depth of ``p / S``, where ``S = p + q - p q``."""
    return jet.log_softplus(jet.exp(depth_p) - jet.exp(depth_q) + jet.log_complement(depth_p))


@jit
def _joe_pair(a: Jet, b: Jet, theta: Jet) -> Jets:
    """Use ``h(v | u) = (1 - q) (p / S)^(1 - 1 / θ)``; p is ``(1 - u)^θ``, and q that of v."""
    log_theta, power = jet.log(theta), (theta - 1.0) / theta
    depth_p, depth_q = depth_of(-a) + log_theta, depth_of(-b) + log_theta
    log_p, log_q = -jet.exp(depth_p), -jet.exp(depth_q)
    spread_a, spread_b = _joe_spread(depth_p, depth_q), _joe_spread(depth_q, depth_p)
    log_s = log_p + jet.exp(spread_b)
    log_density = power * (log_p + log_q - log_s) - log_s
    return (
        log_density + jet.log_add(log_s, theta - 1.0, jet.constant(0.0)),
        score_of(jet.log_add(jet.mirror(depth_p), power, spread_a)),
        score_of(jet.log_add(jet.mirror(depth_q), power, spread_b)),
    )


@jit
def _joe_quadrants(a: Jet, b: Jet, theta: Jet) -> tuple[Jet, Jet]:
    """Use ``C = 1 - S^(1 / θ)``, where ``1 - S = (1 - p) (1 - q)``."""
    log_theta = jet.log(theta)
    depth_p, depth_q = depth_of(-a) + log_theta, depth_of(-b) + log_theta
    both = jet.log_add(jet.mirror(depth_p), jet.constant(1.0), jet.mirror(depth_q))
    depth = jet.mirror(both) - log_theta  # of 1 - C
    above = jet.log_complement(_joe_spread(depth_q, depth_p) - log_theta) - jet.exp(depth)
    return jet.log_complement(depth), above


_THETA_OF = CellOp(each_cell(theta_of_tau(_joe_tau, 1.0)), __name__)


class Joe(Archimedean):
    """The dependence of lifetimes that share a Sibuya frailty."""

    name = "Joe"
    generator = Generator(_joe_generator, _joe_derivative)
    kernels = closed_pair(_joe_pair, _joe_quadrants)
    independence = 1.0

    @staticmethod
    def theta_of(tau: Tensor) -> Tensor:
        """Return the θ that has a valid Kendall's τ."""
        return _THETA_OF.apply(tau)


class JoeCopula(ArchimedeanCopula):
    r"""Joint distribution with any univariate marginals and Joe dependence.

    Large values come together, and small ones hardly at all. With :math:`u_j = F_j(x_j)`, the cdf
    is

    .. math::

        C(u) = 1 - \Big(1 - \prod_j \big[1 - (1 - u_j)^\theta\big]\Big)^{1/\theta}

    Point masses, missing cells and unobserved use are as in `GaussianCopula`, but at most 8
    columns may have point masses.

    ===============  ===================================================================
    Support          The product of the marginals' supports
    Kendall's τ      :math:`1 - 4 \sum_{k \ge 1} 1 / [k (\theta k + 2) (\theta (k - 1) + 2)]`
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
    ...     y = pmc.JoeCopula("y", marginals, tau=tau, observed=[[0.4, 2], [1.9, 5]])
    >>> model.free_RVs
    [tau]
    """

    family = Joe
