"""AR1 and ARMA as processes."""

# The methods are documented once, on Process.
# ruff: noqa: D102

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.correlations.grouping import is_whole
from pm_copula.distributions.correlations.process import Process, ProcessKernels
from pm_copula.distributions.graphs import known_length, shape_of
from pm_copula.distributions.kernels import series
from pm_copula.distributions.marginals.log_tails import Tensor

SERIES = ProcessKernels(series, __name__)


class AR1Process(Process):
    """Each cell depends on the one before it, less so the longer ago that was."""

    kernels = SERIES
    core_ndims = {"rho": 0}  # noqa: RUF012
    is_series = True

    def requirements(self, like: Tensor) -> dict[str, Tensor]:
        [rho] = self.params
        conditions = {"-1 < rho < 1": pt.abs(rho) < 1}
        if self.layout.steps is not None:
            words = "rho >= 0, unless the times are whole steps apart"
            conditions[words] = (rho >= 0) | is_whole(self.layout.steps)
        return conditions

    def _over(self, steps: Tensor) -> Tensor:
        """Return the correlation over steps of time, and harmless values for an invalid rho."""
        [rho] = self.params
        rho = pt.switch(pt.abs(rho) < 1, rho, 0.0)
        if steps is None:
            return rho
        rho = rho[..., None] if steps.ndim == 2 else rho
        base = pt.switch(is_whole(steps), rho, pt.abs(rho))
        return base ** pt.switch(is_whole(steps), pt.round(steps), steps)

    @property
    def links(self) -> Tensor:
        """Each cell's correlation with the one before it, if that is of its group."""
        return self._over(self.layout.steps)

    def arguments(self, like: Tensor) -> list[tuple[Tensor, int]]:
        return [(self.links[..., None], 1), (pt.as_tensor(np.ones((1, 1))), 1)]

    def matrix(self, like: Tensor) -> Tensor:
        times = (pt.ones_like(like) if self.layout.steps is None else self.layout.steps).cumsum()
        apart = pt.abs(times[:, None] - times)
        return self._over(pt.switch(apart > 0, apart, 1.0))


class ARMAProcess(Process):
    """A moving average of an autoregression. Coefficients are handled as lists of tensors."""

    kernels = SERIES
    core_ndims = {"ar": 1, "ma": 1}  # noqa: RUF012
    is_series = fills_steps = True

    def requirements(self, like: Tensor) -> dict[str, Tensor]:
        is_stationary = _shorter_fits(_listed(self.params[0]))[1]
        return {
            "`ar` is stationary, as the coefficients from stationary_arma are": is_stationary,
            "`ma` is finite": pt.abs(self.params[1]) < np.inf,
        }

    def _autocorrelations(self, lags: int) -> Tensor:
        """Return those from lag 0 on, along a last axis."""
        ar, ma = map(_listed, self.params)
        fits, _ = _shorter_fits(ar)
        of_ar = [pt.as_tensor(np.float64(1))]
        for lag in range(1, lags + len(ma)):  # by the equations of Yule and Walker
            fit = fits[min(lag, len(ar))]
            of_ar.append(pt.as_tensor(sum(phi * of_ar[-1 - i] for i, phi in enumerate(fit))))
        weights, q = [1.0, *ma], len(ma)
        of_ma = [
            sum(a * b for a, b in zip(weights, weights[k:], strict=False)) for k in range(q + 1)
        ]
        covariances = [
            sum(of_ma[abs(k)] * of_ar[abs(lag + k)] for k in range(-q, q + 1))
            for lag in range(lags)
        ]
        return _stacked([covariance / covariances[0] for covariance in covariances])

    def arguments(self, like: Tensor) -> list[tuple[Tensor, int]]:
        ar, ma = map(_listed, self.params)
        r = max(len(ar), len(ma) + 1)
        return [(_stacked([0.0] * (r - len(ar)) + ar[::-1]), 1), (self._autocorrelations(r), 1)]

    def matrix(self, like: Tensor) -> Tensor:
        n = known_length(shape_of(like)[-1])
        if n is None:
            raise ValueError("With point masses, the t copula needs an ARMA's `times` as an array.")
        apart = abs(np.subtract.outer(np.arange(n), np.arange(n)))
        return self._autocorrelations(n)[..., 0, :][..., apart]


def _shorter_fits(ar: list[Tensor]) -> tuple[list[list[Tensor]], Tensor]:
    """Return the best predictors from 0, 1, ... lags, and whether the process is stationary.

    This is Levinson's recursion backwards. Each fit ends in a partial autocorrelation.
    """
    fits, is_stationary = [ar], pt.as_tensor(np.True_)
    while fits[0]:
        *rest, partial = fits[0]
        is_stationary &= pt.abs(partial) < 1
        partial = pt.switch(pt.abs(partial) < 1, partial, 0.0)
        pairs = zip(rest, rest[::-1], strict=True)
        fits.insert(0, [(phi + partial * mirror) / (1 - partial**2) for phi, mirror in pairs])
    return fits, is_stationary


def _listed(coefficients: Tensor) -> list[Tensor]:
    return [coefficients[..., i] for i in range(coefficients.type.shape[-1])]


def _stacked(terms: list[Tensor]) -> Tensor:
    """Join terms as ``(..., cells or 1, terms)``."""
    tensors = (pt.atleast_1d(pt.as_tensor(term).astype("float64")) for term in terms)
    return pt.stack(pt.broadcast_arrays(*tensors), axis=-1)
