"""Exchangeable and Factor as processes."""

# The methods are documented once, on Process.
# ruff: noqa: D102

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.correlations.process import Process, ProcessKernels
from pm_copula.distributions.graphs import shape_of
from pm_copula.distributions.kernels import factors
from pm_copula.distributions.marginals.log_tails import Tensor

FACTORS = ProcessKernels(factors, __name__)
FEW_COLUMNS = 12  # up to here the whole matrix is about as quick as several factors, and closer


class ExchangeableProcess(Process):
    """A group shares one factor, whose variance is rho."""

    kernels = FACTORS
    core_ndims = {"rho": 0}  # noqa: RUF012

    def sizes(self, like: Tensor) -> Tensor:
        """Return the size of each cell's group."""
        return self.layout.group_sum(pt.ones(shape_of(like)[-1:], "float64"))

    def requirements(self, like: Tensor) -> dict[str, Tensor]:
        [rho] = self.params
        is_valid = (pt.abs(rho) < 1) & (1 + (self.sizes(like) - 1) * rho > 0)
        return {"-1 / (m - 1) < rho < 1, where the largest group has m rows": is_valid}

    def arguments(self, like: Tensor) -> list[tuple[Tensor, int]]:
        [is_valid] = self.requirements(like).values()
        rho = pt.switch(is_valid, self.params[0], 0.0)
        # A pair with a negative rho has a real factor too, with loadings of opposite signs.
        sign = pt.switch((rho < 0) & pt.eq(self.sizes(like), 2), np.float64(-1), 1)
        loadings = pt.switch(self.layout.starts(like), 1, sign)
        return [(loadings[..., None], 1), (1 - sign * rho, 0), (sign * rho, 0)]

    def matrix(self, like: Tensor) -> Tensor:
        return self.params[0][..., None]


class FactorProcess(Process):
    """A row's cells share a few standard normal factors."""

    kernels = FACTORS
    core_ndims = {"loadings": 1}  # noqa: RUF012

    def requirements(self, like: Tensor) -> dict[str, Tensor]:
        is_valid = (self.params[0] ** 2).sum(-1) < 1
        return {"the squares in each row of `loadings` sum to less than 1": is_valid}

    def arguments(self, like: Tensor) -> list[tuple[Tensor, int]]:
        [is_valid] = self.requirements(like).values()
        loadings = pt.switch(is_valid[..., None], self.params[0], 0.0)
        return [(loadings, 1), (1 - (loadings**2).sum(-1), 0), (pt.as_tensor(np.ones(1)), 0)]

    def matrix(self, like: Tensor) -> Tensor:
        return self.params[0] @ self.params[0].mT

    def needs_matrix(self, d: int) -> bool:
        return d <= FEW_COLUMNS and self.params[0].type.shape[-1] > 1
