"""The probability that a centred normal vector lies in a box, and draws from inside the box.

The public functions take the variables on the last axes. Inside they come first, so that each
elementwise loop runs over the rows.
"""

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy.special import log_expit, logsumexp

from .tails import LOG_2PI, Tails, Tensor, log_add, log_between, normal_tails

# Quadrature nodes along each integrated axis, by the number of variables.
NODES = {2: 24, 3: 14}
PROPAGATION_SWEEPS = 3
GIBBS_SWEEPS = 50


def log_interval(lower: Tensor, upper: Tensor) -> Tensor:
    """Return the log probability that a standard normal lies between two limits."""
    return log_between(normal_tails(lower), normal_tails(upper))


def log_rectangle(lower: Tensor, upper: Tensor, cov: Tensor, k: int) -> Tensor:
    """Return ``log P(lower < Z <= upper)`` for k variables ``Z ~ N(0, cov)``.

    The result is deterministic and differentiable: exact for one variable, by quadrature for two
    and three, and by expectation propagation for more.
    """
    if k == 1:
        sd = pt.sqrt(cov[..., 0, 0])
        return log_interval(lower[..., 0] / sd, upper[..., 0] / sd)
    lower, upper, cov = _variables_first(lower, upper, cov)
    if k in NODES:
        return _integrate(*_narrowest_first(lower, upper, cov, k), k, NODES[k])
    return _propagate(lower, upper, cov, k)


def draw_rectangle(lower: Tensor, upper: Tensor, cov: Tensor, k: int, uniforms: Tensor) -> Tensor:
    """Draw from inside the box: exactly for one variable, by Gibbs sampling for more.

    ``uniforms`` has the shape ``(sweeps, *lower.shape)``.
    """
    sd = pt.sqrt(pt.diagonal(cov, axis1=-2, axis2=-1))
    start = sd * _quantile(
        lower / sd, upper / sd, Tails(pt.log(uniforms[0]), pt.log1p(-uniforms[0]))
    )
    if k == 1:
        return start
    precision = pt.linalg.inv(cov)

    def update(step: Tensor, z: Tensor) -> Tensor:
        i = step % k
        u, sd = uniforms[step // k, ..., i], precision[..., i, i] ** -0.5
        mean = z[..., i] - (precision[..., i, :] * z).sum(-1) * sd**2
        limits = (lower[..., i] - mean) / sd, (upper[..., i] - mean) / sd
        return z[..., i].set(mean + sd * _quantile(*limits, Tails(pt.log(u), pt.log1p(-u))))

    steps = np.arange(k, k * GIBBS_SWEEPS)
    return pytensor.scan(update, [pt.as_tensor(steps)], [start], return_updates=False)[-1]


def _quantile(lower: Tensor, upper: Tensor, share: Tails) -> Tensor:
    """Return a quantile of the standard normal truncated to an interval."""
    start, end = normal_tails(lower), normal_tails(upper)
    total = log_between(start, end)
    return Tails(
        log_add(start.below, total + share.below), log_add(end.above, total + share.above)
    ).score()


def _variables_first(lower: Tensor, upper: Tensor, cov: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cov = pt.atleast_Nd(cov, n=lower.ndim + 1)
    return pt.moveaxis(lower, -1, 0), pt.moveaxis(upper, -1, 0), pt.moveaxis(cov, (-2, -1), (0, 1))


def _narrowest_first(
    lower: Tensor, upper: Tensor, cov: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sort each row's variables by their probability, which keeps the integrand flat."""
    index = np.arange(k)
    sd = pt.sqrt(pt.stack([cov[i, i] for i in index]))
    mass = log_interval(lower / sd, upper / sd)
    is_earlier = pt.shape_padright(index[:, None] > index, mass.ndim - 1)
    rank = pt.switch(is_earlier, mass <= mass[:, None], mass < mass[:, None]).sum(1)
    picks = pt.eq(pt.shape_padright(index, mass.ndim), rank)
    cov = (picks[:, :, None] * cov).sum(1)
    return (picks * lower).sum(1), (picks * upper).sum(1), (picks * cov[:, None]).sum(2)


def _integrate(lower: Tensor, upper: Tensor, cov: Tensor, k: int, nodes: int) -> Tensor:
    """Integrate over the first variable's quantiles the probability of the others given it."""
    sd = pt.sqrt(cov[0, 0])
    limits = lower[0] / sd, upper[0] / sd
    if k == 1:
        return log_interval(*limits)
    *share, log_weights = (pt.shape_padright(a, limits[0].ndim) for a in _tanh_sinh(nodes))
    slope = cov[0, 1:] / sd
    shift = slope[:, None] * _quantile(*limits, Tails(*share))
    rest = (cov[1:, 1:] - slope * slope[:, None])[:, :, None]
    given = _integrate(lower[1:, None] - shift, upper[1:, None] - shift, rest, k - 1, nodes)
    return log_interval(*limits) + pt.logsumexp(given + log_weights, axis=0)


def _tanh_sinh(nodes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the logs of u, 1 - u and the weights of a rule on (0, 1) that crowds both ends."""
    t = np.linspace(-1, 1, nodes) * np.log(0.55 * nodes)
    log_u, log_rest = log_expit(3 * np.sinh(t)), log_expit(-3 * np.sinh(t))
    log_weights = log_u + log_rest + np.log(np.cosh(t))
    return log_u, log_rest, log_weights - logsumexp(log_weights)


def _truncated_moments(lower: Tensor, upper: Tensor) -> tuple[Tensor, ...]:
    """Return the log mass, mean, variance and next two cumulants of a truncated N(0, 1)."""
    log_mass = log_interval(lower, upper)
    # The bound matters only for an interval so thin that its mass is lost to rounding.
    left, right = (pt.exp(pt.minimum(-(x**2 + LOG_2PI) / 2 - log_mass, 40)) for x in (lower, upper))
    mean = pt.clip(left - right, lower, upper)
    lower, upper = lower - mean, upper - mean
    second = 1 + lower * left - upper * right
    third = lower**2 * left - upper**2 * right - mean * second
    fourth = lower**3 * left - upper**3 * right - mean * third + 3 * second
    return log_mass, mean, second, third, fourth - 3 * second**2


def _propagate(lower: Tensor, upper: Tensor, cov: Tensor, k: int) -> Tensor:
    """Replace each interval by a Gaussian factor that gives the same mean and variance.

    The factors are ``exp(shift * z - weight * z² / 2)``. What they miss is then estimated from the
    third and fourth cumulants of each pair of variables.
    """
    floor = 1e-4  # a thinner factor changes nothing but loses digits when it is divided out

    def cavity(mean: Tensor, variance: Tensor, shift: Tensor, weight: Tensor) -> tuple[Tensor, ...]:
        spread = 1 / (1 / variance - weight)
        return spread * (mean / variance - shift), pt.sqrt(spread)

    def update(i: Tensor, *state: Tensor) -> list[Tensor]:
        mean, cov, shift, weight, log_det = state
        centre, sd = cavity(mean[i], cov[i, i], shift[i], weight[i])
        _, offset, ratio, *_ = _truncated_moments(
            (lower[i] - centre) / sd, (upper[i] - centre) / sd
        )
        new_mean, new_variance = centre + sd * offset, sd**2 * pt.clip(ratio, floor, 1)
        slope = cov[i] / cov[i, i]
        new = [
            mean + slope * (new_mean - mean[i]),
            cov + slope * slope[:, None] * (new_variance - cov[i, i]),
            shift[i].set(new_mean / new_variance - centre / sd**2),
            weight[i].set(1 / new_variance - 1 / sd**2),
            log_det + pt.log(new_variance / cov[i, i]),
        ]
        return [old.type.filter_variable(x) for old, x in zip(state, new, strict=True)]

    zeros = pt.zeros_like(lower)
    start = [zeros, cov + zeros, zeros, zeros, zeros[0]]
    order = pt.as_tensor(np.tile(np.arange(k), PROPAGATION_SWEEPS))
    history = pytensor.scan(update, [order], start, return_updates=False)
    mean, cov, shift, weight, log_det = (states[-1] for states in history)

    identity = pt.shape_padright(np.eye(k), lower.ndim - 1)
    variance = (cov * identity).sum(0)
    centre, sd = cavity(mean, variance, shift, weight)
    log_mass, _, ratio, third, fourth = _truncated_moments(
        (lower - centre) / sd, (upper - centre) / sd
    )
    factors = log_mass + pt.log(sd**2 / variance) / 2 + centre * (centre - mean) / (2 * sd**2)

    # The limits are those of an exponential and a uniform distribution; only rounding passes them.
    ratio = pt.clip(ratio, floor, 1)
    skew, kurtosis = pt.clip(third / ratio**1.5, -2, 2), pt.clip(fourth / ratio**2, -1.2, 6)
    corr = (1 - identity) * cov / pt.sqrt(variance * variance[:, None])
    pairs = corr**3 * (skew * skew[:, None] / 12 + corr * kurtosis * kurtosis[:, None] / 48)
    return log_det / 2 + factors.sum(0) + pairs.sum((0, 1))
