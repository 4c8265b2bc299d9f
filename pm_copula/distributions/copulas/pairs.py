"""Copulas of two columns without marginals, from which a vine is built."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pm_copula.distributions.copulas.base import as_parameter
from pm_copula.distributions.marginals.log_tails import Tensor


@dataclass(frozen=True, eq=False)
class Pair:
    """One pair of a vine, as a family's ``pair`` makes it."""

    family: str
    params: tuple[Tensor, ...]
    rotation: int = 0


class GaussianPairs:
    """The part of `GaussianCopula` that serves vines."""

    @classmethod
    def pair(cls, rho: Any = None, *, tau: Any = None) -> Pair:
        """Create a pair for `VineCopula`, from its correlation or its Kendall's τ."""
        return Pair("Gaussian", (_correlation(rho, tau),))


class StudentTPairs:
    """The part of `StudentTCopula` that serves vines."""

    @classmethod
    def pair(cls, rho: Any = None, nu: Any = None, *, tau: Any = None) -> Pair:
        """Create a pair for `VineCopula`, from ν and its correlation or its Kendall's τ."""
        if nu is None:
            raise ValueError("A Student t pair needs `nu`.")
        return Pair("StudentT", (_correlation(rho, tau), as_parameter(nu)))


def _correlation(rho: Any, tau: Any) -> Tensor:
    if (rho is None) == (tau is None):
        raise ValueError("Give exactly one of `rho` and `tau`.")
    return as_parameter(rho) if tau is None else pt.sin(as_parameter(tau) * np.pi / 2)
