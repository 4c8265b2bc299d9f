"""The support and the two tails of each of PyMC's univariate families.

PyMC's own ``logcdf`` loses the upper tail of most families, and its gradient is NaN at the ends of
the support. The functions here are called only strictly inside the support, which for a discrete
family leaves out the largest value.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import binomln, check_parameters
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform, LogTransform

from pm_copula.distributions.internals import default_transform_dispatch
from pm_copula.distributions.marginals.log_tails import (
    LOG_2,
    LOG_2PI,
    LOG_LINEAR,
    LOG_ZERO,
    TINY,
    Tails,
    Tensor,
    beta_score,
    exponential_tails,
    gamma_score,
    half_normal_tails,
    log_add,
    log_gamma_quantile,
    log_ndtr,
    log_subtract,
    log_sum,
    magnitude,
    ndtri_exp,
    negative_binomial_score,
    normal_tails,
    safe_log,
    skew_normal_score,
)
from pm_copula.distributions.marginals.probabilities import log_odds, sharpened

POISSON_FROM = 1e10  # the negative binomial's n beyond which its log gammas cancel

Bounds = tuple[Tensor | None, Tensor | None]


def lookup(table: dict[type, Callable], op: Any) -> Callable | None:
    """Find the entry for the family of a random variable's op."""
    return next((entry for family, entry in table.items() if isinstance(op, family)), None)


def is_tabled(op: Any) -> bool:
    """Tell whether a family's cdf is written here."""
    return bool(lookup(TAILS, op) or lookup(SCORE, op))


def support(rv: Tensor, params: tuple[Tensor, ...]) -> Bounds:
    """Return the ends of a distribution's support; None stands for no end, or an unknown one."""
    op = rv.owner.op
    if bounds := lookup(SUPPORT, op):
        return bounds(*params)
    match default_transform_dispatch(op, rv):
        case LogTransform():
            return 0.0, None
        case LogOddsTransform():
            return 0.0, 1.0
        case IntervalTransform() as interval:
            return interval.args_fn(*rv.owner.inputs)
    return None, None


def _linear(below: Tensor, above: Tensor) -> Tails:
    total = pt.log(below + above)
    return Tails(safe_log(below) - total, safe_log(above) - total)


def _logistic(x: Tensor) -> Tails:
    return Tails(-pt.softplus(-x), -pt.softplus(x))


def _logistic_score(x: Tensor) -> Tensor:
    z = ndtri_exp(pt.maximum(-pt.softplus(magnitude(x)), LOG_ZERO))
    return pt.switch(x < 0, z, -z)


def _skew_student_t(x: Tensor, a: Tensor, b: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    # Unlike the usual form in t², this one is smooth at the centre (Jones and Faddy 2003).
    return beta_score(2 * pt.arcsinh((x - mu) / (sigma * pt.sqrt(a + b))), a, b)


def _half_student_t(x: Tensor, nu: Tensor, sigma: Tensor) -> Tensor:
    return beta_score(2 * pt.log(x / sigma) - pt.log(nu), 0.5, nu / 2)


def _asymmetric_laplace(x: Tensor, b: Tensor, kappa: Tensor, mu: Tensor) -> Tails:
    left = (x - mu) * b / kappa - pt.log1p(kappa**-2)
    right = (mu - x) * b * kappa - pt.log1p(kappa**2)
    return Tails.from_smaller(pt.switch(x < mu, left, right), x < mu)


def _cauchy(x: Tensor, alpha: Tensor, beta: Tensor) -> Tails:
    return Tails.from_smaller(pt.log(pt.arctan2(beta, magnitude(x - alpha)) / np.pi), x < alpha)


def _wald(x: Tensor, mu: Tensor, lam: Tensor, alpha: Tensor) -> Tails:
    ratio = (x - alpha) / mu
    root = pt.sqrt(lam / (x - alpha))
    normal = normal_tails(root * (ratio - 1))
    extra = 2 * lam / mu + normal_tails(root * (ratio + 1)).above
    return Tails(log_add(normal.below, extra), log_subtract(normal.above, extra))


def _ex_gaussian(x: Tensor, mu: Tensor, sigma: Tensor, nu: Tensor) -> Tails:
    z = (x - mu) / sigma
    ratio = sigma / nu
    normal = normal_tails(z)
    moved = ratio * (ratio / 2 - z) + normal_tails(z - ratio).below
    moved = pt.switch(nu > 0.05 * sigma, moved, LOG_ZERO)  # where PyMC's logp turns normal
    return Tails(log_subtract(normal.below, moved), log_add(normal.above, moved))


def _triangular(x: Tensor, lower: Tensor, c: Tensor, upper: Tensor) -> Tails:
    rising = x < c
    width = upper - lower
    run = pt.switch(rising, x - lower, upper - x)
    side = pt.switch(rising, c - lower, upper - c)
    near = run**2 / side
    far = width - side + (side - run) * (side + run) / side
    return _linear(pt.switch(rising, near, far), pt.switch(rising, far, near))


def _kumaraswamy(x: Tensor, a: Tensor, b: Tensor) -> Tails:
    log_power = a * pt.log(x)
    log_hazard = pt.log(-pt.log1mexp(pt.maximum(log_power, LOG_LINEAR)))
    return exponential_tails(pt.log(b) + pt.switch(log_power < LOG_LINEAR, log_power, log_hazard))


def _levels(p: Tensor) -> Tensor:
    return pt.arange(p.type.shape[-1] or p.shape[-1])


def _categorical(k: Tensor, p: Tensor) -> Tails:
    p, is_below = sharpened(p), _levels(p) <= k[..., None]
    return _linear((p * is_below).sum(-1), (p * ~is_below).sum(-1))


def _categorical_logp(k: Tensor, p: Tensor) -> Tensor:
    logp = safe_log((sharpened(p) * pt.eq(_levels(p), k[..., None])).sum(-1))
    is_whole = pt.isclose(p.sum(-1), 1)
    return check_parameters(logp, p >= 0, p <= 1, is_whole, msg="0 <= p <= 1, sum(p) = 1")


def _trials_logp(successes: Tensor, failures: Tensor, p: Tensor) -> Tensor:
    """Return the log probability of one sequence of trials."""
    log_p, log_q = _logistic(log_odds(p))
    return check_parameters(successes * log_p + failures * log_q, p >= 0, p <= 1, msg="0 <= p <= 1")


def _binomial_logp(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    return check_parameters(binomln(n, k) + _trials_logp(k, n - k, p), n >= 0, msg="n >= 0")


def _negative_binomial_logp(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    orders = pt.switch(n > POISSON_FROM, k * pt.log(n), pt.gammaln(k + n) - pt.gammaln(n))
    logp = orders - pt.gammaln(k + 1) + _trials_logp(n, k, p)
    return check_parameters(logp, n > 0, msg="n > 0")


def _skew_normal_logp(x: Tensor, mu: Tensor, sigma: Tensor, alpha: Tensor) -> Tensor:
    z = (x - mu) / sigma
    logp = LOG_2 + log_ndtr(alpha * z) - (z**2 + LOG_2PI) / 2 - pt.log(sigma)
    return check_parameters(logp, sigma > 0, msg="sigma > 0")


def _summed(family: Callable, support: Callable) -> Callable:
    """Sum the masses of a family whose ``logcdf`` takes only scalars."""

    def tails(k: Tensor, *params: Tensor) -> Tails:
        params = tuple(param[..., None] for param in params)
        lower, upper = support(*params)
        grid = pt.arange(pt.max(upper).astype("int64") + 1)
        mass = family(pt.clip(grid, lower, upper), *params)
        mass = pt.switch((lower <= grid) & (grid <= upper), mass, LOG_ZERO)
        sides = grid <= k[..., None], grid > k[..., None]
        return Tails(*(log_sum(pt.switch(side, mass, LOG_ZERO)) for side in sides))

    return tails


# Continuous families that are not listed take their support from their default transform.
SUPPORT: dict[type, Callable[..., Bounds]] = {
    pm.Bernoulli: lambda p: (0.0, 1.0),
    pm.BetaBinomial: lambda n, alpha, beta: (0.0, n),
    pm.Binomial: lambda n, p: (0.0, n),
    pm.Categorical: lambda p: (0.0, (p.type.shape[-1] or p.shape[-1]) - 1.0),
    pm.DiscreteUniform: lambda lower, upper: (lower, upper),
    pm.DiscreteWeibull: lambda q, beta: (0.0, None),
    pm.Geometric: lambda p: (1.0, None),
    pm.HyperGeometric: lambda good, bad, n: (pt.maximum(0, n - bad), pt.minimum(good, n)),
    pm.NegativeBinomial: lambda n, p: (0.0, None),
    pm.Poisson: lambda mu: (0.0, None),
    pm.Wald: lambda mu, lam, alpha: (alpha, None),
}

# Each family is in TAILS or SCORE, whichever is the more direct, or in both if each is.
TAILS: dict[type, Callable[..., Tails]] = {
    pm.AsymmetricLaplace: _asymmetric_laplace,
    pm.Cauchy: _cauchy,
    pm.ExGaussian: _ex_gaussian,
    pm.Exponential: lambda x, scale: exponential_tails(pt.log(x) - pt.log(scale)),
    pm.Gumbel: lambda x, mu, beta: exponential_tails((mu - x) / beta).mirrored(),
    pm.HalfCauchy: lambda x, beta: _linear(pt.arctan2(x, beta), pt.arctan2(beta, x)),
    pm.HalfNormal: lambda x, loc, sigma: half_normal_tails((x - loc) / sigma),
    pm.Kumaraswamy: _kumaraswamy,
    pm.Laplace: lambda x, mu, b: Tails.from_smaller(-magnitude(x - mu) / b - LOG_2, x < mu),
    pm.Logistic: lambda x, mu, s: _logistic((x - mu) / s),
    pm.Moyal: lambda x, mu, sigma: half_normal_tails(pt.exp((mu - x) / (2 * sigma))).mirrored(),
    pm.Pareto: lambda x, alpha, m: exponential_tails(pt.log(alpha * pt.log1p((x - m) / m))),
    pm.Triangular: _triangular,
    pm.Uniform: lambda x, lower, upper: _linear(x - lower, upper - x),
    pm.Wald: _wald,
    pm.Weibull: lambda x, alpha, beta: exponential_tails(alpha * (pt.log(x) - pt.log(beta))),
    pm.Bernoulli: lambda k, p: _logistic(-log_odds(p)),
    pm.BetaBinomial: _summed(pm.BetaBinomial.logp, SUPPORT[pm.BetaBinomial]),
    pm.Categorical: _categorical,
    pm.DiscreteUniform: lambda k, lower, upper: _linear(k - lower + 1, upper - k),
    pm.DiscreteWeibull: lambda k, q, b: exponential_tails(pt.log(-pt.log(q)) + b * pt.log1p(k)),
    pm.Geometric: lambda k, p: exponential_tails(pt.log(k * pt.softplus(log_odds(p)))),
    pm.HyperGeometric: _summed(pm.HyperGeometric.logp, SUPPORT[pm.HyperGeometric]),
}

SCORE: dict[type, Callable] = {
    pm.Beta: lambda x, a, b: beta_score(pt.log(x) - pt.log1p(-x), a, b),
    pm.Gamma: lambda x, alpha, scale: gamma_score(pt.log(x) - pt.log(scale), alpha),
    pm.HalfStudentT: _half_student_t,
    pm.InverseGamma: lambda x, alpha, beta: -gamma_score(pt.log(beta) - pt.log(x), alpha),
    pm.LogNormal: lambda x, mu, sigma: (pt.log(x) - mu) / sigma,
    pm.Normal: lambda x, mu, sigma: (x - mu) / sigma,
    pm.SkewNormal: lambda x, mu, sigma, alpha: skew_normal_score((x - mu) / sigma, alpha),
    pm.SkewStudentT: _skew_student_t,
    pm.StudentT: lambda x, nu, mu, sigma: _skew_student_t(x, nu / 2, nu / 2, mu, sigma),
    pm.Bernoulli: lambda k, p: _logistic_score(-log_odds(p)),
    pm.Binomial: lambda k, n, p: beta_score(-log_odds(p), pt.maximum(n - k, 1), k + 1),
    pm.NegativeBinomial: lambda k, n, p: negative_binomial_score(log_odds(p), n, k),
    pm.Poisson: lambda k, mu: -gamma_score(pt.log(pt.maximum(mu, TINY)), k + 1),
}

# Families whose logp in PyMC loses an unlikely outcome, at least until its graph is rewritten.
LOGP: dict[type, Callable] = {
    pm.SkewNormal: _skew_normal_logp,
    pm.Bernoulli: lambda k, p: _trials_logp(k, 1 - k, p),
    pm.Binomial: _binomial_logp,
    pm.Categorical: _categorical_logp,
    pm.Geometric: lambda k, p: _trials_logp(1, k - 1, p),
    pm.NegativeBinomial: _negative_binomial_logp,
}

# Families whose quantile is known as a function of the score, and so keeps the upper tail.
QUANTILE: dict[type, Callable] = {
    pm.Exponential: lambda z, scale: -scale * normal_tails(z).above,
    pm.Gamma: lambda z, alpha, scale: scale * pt.exp(log_gamma_quantile(z, alpha)),
    pm.InverseGamma: lambda z, alpha, beta: beta * pt.exp(-log_gamma_quantile(-z, alpha)),
    pm.LogNormal: lambda z, mu, sigma: pt.exp(mu + sigma * z),
    pm.Normal: lambda z, mu, sigma: mu + sigma * z,
    pm.Bernoulli: lambda z, p: (z > _logistic_score(-log_odds(p))).astype("float64"),
}
