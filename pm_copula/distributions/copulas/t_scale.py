"""Normal scores on the scale of Student's t, however far out they are.

A score of 28 is a t of 1e171 at ν = 1, whose square overflows. So a t is kept as the s in
``t = √ν sinh(s / 2)``, and all the cells that share a precision are shrunk by one factor before
they are squared. That far out the joint density is a power law, so the factor is easy to undo.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

from pm_copula.distributions.kernels.cells import tabulated
from pm_copula.distributions.kernels.ops import CellOp
from pm_copula.distributions.kernels.scale_mixture import student_log_odds
from pm_copula.distributions.marginals.columns import Scores
from pm_copula.distributions.marginals.log_tails import LOG_2, Tensor, beta_score, magnitude

LOG_LARGEST = 200.0  # of a cell after shrinking
LOG_OPEN = 600.0  # an interval's far end is cut back to this
LOG_THIN = np.log(1e-6)  # an interval this much narrower than its row's largest cell is a point

log_odds = CellOp(tabulated(student_log_odds), __name__).apply


def is_valid_nu(nu: Tensor) -> Tensor:
    """Tell whether degrees of freedom are positive and finite."""
    return (nu > 0) & (nu < np.inf)


def safe_nu(nu: Tensor) -> Tensor:
    """Put a harmless value in place of invalid degrees of freedom."""
    return pt.switch(is_valid_nu(nu), nu, 1.0)


def log_cosh(x: Tensor) -> Tensor:
    """Return ``log(cosh(x))``, without overflow or a loss of digits near zero."""
    size = magnitude(x)
    return size + pt.log1p(pt.expm1(-2 * size) / 2)


def shrink_for(largest: Tensor) -> Tensor:
    """Return the log of the factor for cells up to a size of s. No result depends on it."""
    return disconnected_grad(pt.maximum(largest / 2 - LOG_LARGEST, 0.0))


def shrunk(s: Tensor, shrink: Tensor) -> Tensor:
    """Return ``t / √ν`` over ``exp(shrink)``, for a finite s."""
    size = magnitude(s)
    value = pt.exp(pt.minimum(size / 2 - shrink, LOG_OPEN)) * pt.expm1(-size) / 2
    return pt.switch(s < 0, value, -value)


def score_of(t: Tensor, nu: Tensor, shrink: Tensor = 0.0) -> Tensor:
    """Return the normal score of ``t * exp(shrink)``."""
    u = t / pt.sqrt(nu)
    log_size = pt.log(pt.abs(u)) + shrink
    half = pt.switch(log_size > LOG_LARGEST, log_size + LOG_2, pt.arcsinh(pt.exp(log_size)))
    return beta_score(2 * pt.sign(u) * half, nu / 2, nu / 2)


class ShrunkRows(NamedTuple):
    """The limits of rows as values of t, shrunk row by row."""

    lower: Tensor
    upper: Tensor
    shrink: Tensor  # (..., 1)
    log_ratio: Tensor  # what `Dependence.log_joint` of the rows has over that of the shrunk ones

    @classmethod
    def of(cls, scores: Scores, nu: Tensor) -> "ShrunkRows":
        """Convert scores, with ν as ``(..., 1)``."""
        start = stop = log_odds(scores.lower, nu)
        is_point = pt.eq(scores.lower, scores.upper)
        if scores.intervals:
            # A point must stay one, though its two ends may have been read from different tables.
            stop = pt.switch(is_point, start, log_odds(scores.upper, nu))
        elif not scores.is_complete:
            stop = pt.switch(is_point, start, np.inf)
        largest = pt.maximum(start, -stop).max(-1, keepdims=True)
        shrink = shrink_for(largest)

        def limit(s: Tensor) -> Tensor:
            return pt.switch(pt.isinf(s), s, shrunk(pt.switch(pt.isinf(s), 0.0, s), shrink))

        lower = limit(start)
        upper = limit(stop) if scores.intervals else pt.switch(is_point, lower, np.inf)
        # The kernel divides by a point's own density, which is then that of the shrunk point.
        own = (nu + 1) * log_cosh(pt.switch(is_point, start, 0.0) / 2)
        is_changed = is_point & (shrink > 0)
        if scores.intervals:
            is_closed = (start < stop) & ~pt.isinf(stop - start)
            log_width = _log_width(
                pt.switch(is_closed, start, 0.0), pt.switch(is_closed, stop, 1.0)
            )
            is_thin = is_closed & (log_width < largest / 2 + LOG_THIN) & (largest / 2 > -LOG_THIN)
            middle = (pt.switch(is_thin, lower, 0.0) + pt.switch(is_thin, upper, 0.0)) / 2
            lower, upper = pt.switch(is_thin, middle, lower), pt.switch(is_thin, middle, upper)
            log_peak = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - np.log(np.pi) / 2
            own = pt.switch(is_thin, log_width + log_peak, own)
            is_changed |= is_thin
        seen = (nu + 1) * pt.log1p(pt.switch(is_changed, lower, 0.0) ** 2) / 2
        log_ratio = pt.switch(is_changed, own - seen - shrink, 0.0).sum(-1) - (nu * shrink)[..., 0]

        def as_t(u: Tensor) -> Tensor:
            # PyTensor would move the product inside a switch to 0, and the slope in ν would be NaN.
            return pt.switch(pt.isinf(u), u, pt.sqrt(nu) * pt.switch(pt.isinf(u), 1.0, u))

        lower = as_t(lower)
        return cls(lower, lower if scores.is_complete else as_t(upper), shrink, log_ratio)


def _log_width(start: Tensor, stop: Tensor) -> Tensor:
    """Return the log of ``sinh(stop / 2) - sinh(start / 2)``."""
    half = (stop - start) / 2
    return log_cosh((start + stop) / 4) + half / 2 + pt.log(-pt.expm1(-half))
