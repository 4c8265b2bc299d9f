"""Probabilities held as the logs of both tails, and their normal scores, in PyTensor.

A cdf rounds to 1 eight standard deviations above the median, so each probability travels with its
complement and the smaller of the two is the one that is read.

Every function here stays finite on both sides of each ``switch``. The branch not taken is
multiplied by zero in the gradient, and zero times infinity is NaN.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.kernels import boxes, incomplete, normal
from pm_copula.distributions.kernels.cells import each_cell, tabulated
from pm_copula.distributions.kernels.ops import CellOp
from pm_copula.distributions.kernels.ops import Tensor as Tensor

LOG_ZERO = np.float64(normal.LOG_ZERO)
FAR = np.float64(1e15)  # scores from here on stand for infinity; LOG_ZERO maps beyond it
TINY = np.float64(1e-280)  # leaves room to divide by it
LOG_2 = np.log(2.0)
LOG_2PI = np.log(2 * np.pi)
SQRT_2 = np.sqrt(2.0)
LOG_LINEAR = -30  # below exp of this, 1 - exp(-x) equals x to 13 digits

# Each takes tensors, and is documented where its kernel is written.
ndtri_exp = CellOp(each_cell(normal.score_of_tail), __name__, "score_of_tail").apply
log_ndtr = CellOp(each_cell(normal.tail_of_score), __name__, "tail_of_score").apply
gamma_score = CellOp(tabulated(incomplete.gamma_score), __name__).apply
log_gamma_quantile = CellOp(tabulated(incomplete.log_gamma_quantile), __name__).apply
beta_score = CellOp(tabulated(incomplete.beta_score), __name__).apply
negative_binomial_score = CellOp(each_cell(incomplete.negative_binomial_score), __name__).apply
skew_normal_score = CellOp(tabulated(boxes.skew_normal_score), __name__).apply


class Tails(NamedTuple):
    """``log P(X <= x)`` and ``log P(X > x)``."""

    below: Tensor
    above: Tensor

    @classmethod
    def from_smaller(cls, log_tail: Tensor, is_below: Tensor) -> "Tails":
        """Complete a tail that is known not to be close to 1."""
        other = pt.log1mexp(log_tail)
        return cls(pt.switch(is_below, log_tail, other), pt.switch(is_below, other, log_tail))

    def mirrored(self) -> "Tails":
        """Return the tails of a decreasing function of the variable."""
        return Tails(self.above, self.below)

    def saturated(self, is_under: Tensor, is_over: Tensor) -> "Tails":
        """Set the cdf to 0 where ``is_under`` and to 1 where ``is_over``."""
        return Tails(
            pt.switch(is_under, LOG_ZERO, pt.switch(is_over, 0.0, self.below)),
            pt.switch(is_under, 0.0, pt.switch(is_over, LOG_ZERO, self.above)),
        )

    def score(self) -> Tensor:
        """Return the standard normal quantile of the probability."""
        is_below = self.below < self.above
        z = ndtri_exp(pt.maximum(pt.switch(is_below, self.below, self.above), LOG_ZERO))
        return pt.switch(is_below, z, -z)


def saturated_score(z: Tensor, is_under: Tensor, is_over: Tensor) -> Tensor:
    """Put a score beyond `FAR` where the cdf is 0 or 1."""
    return pt.switch(is_under, -2 * FAR, pt.switch(is_over, 2 * FAR, z))


def magnitude(x: Tensor) -> Tensor:
    """Return ``abs(x)`` with slope 1 at zero, so that a reflected cdf keeps its slope there."""
    return pt.switch(x < 0, -x, x)


def safe_log(p: Tensor) -> Tensor:
    """Return ``log(p)``, or ``LOG_ZERO`` at zero."""
    return pt.switch(p > 0, pt.log(pt.switch(p > 0, p, 1.0)), LOG_ZERO)


def log_add(a: Tensor, b: Tensor) -> Tensor:
    """Return ``log(exp(a) + exp(b))``."""
    return pt.switch(a < b, b, a) + pt.log1p(pt.exp(-magnitude(a - b)))


def log_sum(terms: Tensor, axis: int = -1) -> Tensor:
    """Return ``log(sum(exp(terms)))``; ``pt.logsumexp`` is stable only once it is rewritten."""
    # Any shift will do, and a whole number spares the gradient a pass through the maximum.
    largest = pt.floor(terms.max(axis, keepdims=True))
    return largest.squeeze(axis) + pt.log(pt.exp(terms - largest).sum(axis))


def log_subtract(a: Tensor, b: Tensor) -> Tensor:
    """Return ``log(exp(a) - exp(b))``, or about ``LOG_ZERO`` unless ``a > b``."""
    return a + safe_log(-pt.expm1(pt.minimum(b - a, 0.0)))


def log_between(start: Tails, end: Tails) -> Tensor:
    """Return the log probability between two points, measured from the nearer end."""
    from_below = end.below < start.above
    return log_subtract(
        pt.switch(from_below, end.below, start.above), pt.switch(from_below, start.below, end.above)
    )


def log_normal_tail(z: Tensor) -> Tensor:
    """Return ``log P(Z > z)`` of a standard normal."""
    return log_ndtr(-z)


def normal_tails(z: Tensor) -> Tails:
    """Return the tails of the standard normal distribution."""
    return Tails.from_smaller(log_normal_tail(magnitude(z)), z < 0)


def half_normal_tails(z: Tensor) -> Tails:
    """Return the tails of the absolute value of a standard normal."""
    return Tails(safe_log(pt.erf(z / SQRT_2)), LOG_2 + log_normal_tail(z))


def exponential_tails(log_x: Tensor) -> Tails:
    """Return the tails of the standard exponential distribution at ``exp(log_x)``."""
    # The upper limits keep exp(-x) from underflowing, and x from overflowing.
    below = pt.log1mexp(-pt.exp(pt.clip(log_x, LOG_LINEAR, 6)))
    return Tails(pt.switch(log_x < LOG_LINEAR, log_x, below), -pt.exp(pt.minimum(log_x, 300)))
