"""The Clayton copula, whose dependence lies in the lower tail."""

from pm_copula.distributions.copulas.archimedean import Archimedean, ArchimedeanCopula, Generator
from pm_copula.distributions.kernels import dual, jet
from pm_copula.distributions.kernels.compiling import jit
from pm_copula.distributions.kernels.dual import Dual
from pm_copula.distributions.kernels.jet import Jet
from pm_copula.distributions.kernels.ops import Tensor
from pm_copula.distributions.kernels.pair_strips import closed_pair
from pm_copula.distributions.kernels.pairs import Jets, depth_of, log_level, score_of


@jit
def _clayton_generator(depth: Dual, theta: Dual) -> tuple[Dual, Dual]:
    """Return the logs of ``φ(u) = (u^-θ - 1) / θ`` and of its absolute slope."""
    minus_log_u = dual.exp(depth)
    return depth + dual.log_exprel(theta * minus_log_u), (theta + 1) * minus_log_u


@jit
def _clayton_derivative(log_t: Dual, order: int, theta: Dual) -> Dual:
    """Differentiate ``ψ(t) = (1 + θ t)^(-1 / θ)``."""
    total = -(1 + order * theta) * dual.exp(dual.log_damped(log_t, theta))
    for j in range(1, order):
        total += dual.log1p(j * theta)
    return total


@jit
def _clayton_step(depth_v: Jet, y: Jet, x: Jet, theta: Jet) -> Jet:
    """Return the depth of ``C / u``, which is ``(1 + θ u^θ φ(v))^(-1 / θ)``; x is ``-log u``."""
    return jet.log_damped(depth_v + jet.log_exprel(theta * y) - theta * x, theta)


@jit
def _clayton_pair(a: Jet, b: Jet, theta: Jet) -> Jets:
    """Use ``h(v | u) = (C / u)^(1 + θ)``."""
    depth_a, depth_b = depth_of(a), depth_of(b)
    x, y, log_power = jet.exp(depth_a), jet.exp(depth_b), jet.log1p(theta)
    step_a, step_b = _clayton_step(depth_a, x, y, theta), _clayton_step(depth_b, y, x, theta)
    log_density = log_power + y + theta * (y - x) - (theta * 2.0 + 1.0) * jet.exp(step_b)
    return log_density, score_of(log_power + step_a), score_of(log_power + step_b)


@jit
def _clayton_quadrants(a: Jet, b: Jet, theta: Jet) -> tuple[Jet, Jet]:
    log_u, depth_b = log_level(a), depth_of(b)
    step = _clayton_step(depth_b, jet.exp(depth_b), -log_u, theta)
    return log_u - jet.exp(step), log_u + jet.log_complement(step)


class Clayton(Archimedean):
    """The dependence of lifetimes that share a gamma frailty."""

    name = "Clayton"
    generator = Generator(_clayton_generator, _clayton_derivative)
    kernels = closed_pair(_clayton_pair, _clayton_quadrants)
    independence = 0.0

    @staticmethod
    def theta_of(tau: Tensor) -> Tensor:
        """Return the θ that has a valid Kendall's τ."""
        return 2 * tau / (1 - tau)


class ClaytonCopula(ArchimedeanCopula):
    r"""Joint distribution with any univariate marginals and Clayton dependence.

    Small values come together, and large ones do not. With :math:`u_j = F_j(x_j)`, the cdf is

    .. math::

        C(u) = \Big(\sum_j u_j^{-\theta} - d + 1\Big)^{-1/\theta}

    Point masses, missing cells and unobserved use are as in `GaussianCopula`, but at most 8
    columns may have point masses.

    ===============  ===================================================================
    Support          The product of the marginals' supports
    Kendall's τ      :math:`\theta / (\theta + 2)`
    Tail dependence  :math:`2^{-1/\theta}` in the lower tail
    ===============  ===================================================================

    Parameters
    ----------
    marginals : unnamed distribution, or sequence or mapping of them
        As in `GaussianCopula`. Blocks need the number of columns, from ``observed``, ``shape`` or
        ``dims``.
    theta : tensor_like of float, optional
        At least 0, which is independence. It may vary by row.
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
    ...     y = pmc.ClaytonCopula("y", marginals, tau=tau, observed=[[0.4, 2], [1.9, 5]])
    >>> model.free_RVs
    [tau]
    """

    family = Clayton
