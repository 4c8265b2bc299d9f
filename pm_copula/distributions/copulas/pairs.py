"""Copulas of two columns without marginals, from which a vine is built."""

# The methods of a family are documented once, on PairFamily.
# ruff: noqa: D102

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from pm_copula.distributions.copulas.base import as_parameter
from pm_copula.distributions.graphs import fixed_value
from pm_copula.distributions.kernels.pairs import GAUSSIAN, STUDENT_T, PairKernels
from pm_copula.distributions.marginals.log_tails import Tensor

UNUSED_NU = pt.as_tensor(np.float64(1.0))  # of every family but Student's


class PairFamily(ABC):
    """What a family supplies to a vine. Its own parameter is called θ, also where that is ρ."""

    name: ClassVar[str]
    kernels: ClassVar[PairKernels]

    @classmethod
    @abstractmethod
    def from_tau(cls, tau: Tensor) -> Tensor:
        """Return the θ that has a Kendall's τ without a rotation, or NaN if none has."""

    @classmethod
    @abstractmethod
    def pair_requirements(cls, theta: Tensor, nu: Tensor) -> dict[str, Tensor]:
        """Return the conditions on the parameters, each under the words that state it."""


@dataclass(frozen=True, eq=False)
class Pair:
    """One pair of a vine, as a family's ``pair`` makes it.

    ``value`` stays as it was given, so that a vine can convert all its pairs of a family at once.
    """

    family: type[PairFamily]
    value: Tensor
    is_tau: bool
    rotation: int = 0
    nu: Tensor = UNUSED_NU

    def __repr__(self) -> str:
        return f"<{self.family.name}{f' {self.rotation}' if self.rotation else ''} pair>"


class GaussianPair(PairFamily):
    """Two scores that are jointly normal."""

    name = "Gaussian"
    kernels = GAUSSIAN

    @classmethod
    def from_tau(cls, tau: Tensor) -> Tensor:
        return pt.switch(pt.abs(tau) < 1, pt.sin(tau * np.float64(np.pi / 2)), np.nan)

    @classmethod
    def pair_requirements(cls, theta: Tensor, nu: Tensor) -> dict[str, Tensor]:
        return {"-1 < rho < 1, and -1 < tau < 1": pt.abs(theta) < 1}


class StudentTPair(GaussianPair):
    """The scores of a bivariate t."""

    name = "StudentT"
    kernels = STUDENT_T

    @classmethod
    def pair_requirements(cls, theta: Tensor, nu: Tensor) -> dict[str, Tensor]:
        return super().pair_requirements(theta, nu) | {"0 < nu < inf": (nu > 0) & (nu < np.inf)}


class GaussianPairs:
    """The part of `GaussianCopula` that serves vines."""

    @classmethod
    def pair(cls, rho: Any = None, *, tau: Any = None) -> Pair:
        """Create a pair for `VineCopula`.

        Parameters
        ----------
        rho, tau : tensor_like of float, optional
            The correlation of the two scores, or Kendall's τ. Give one; it may vary by row.

        Returns
        -------
        Pair

        Examples
        --------
        >>> import pm_copula as pmc
        >>> pmc.GaussianCopula.pair(rho=0.3)
        <Gaussian pair>
        """
        return _elliptical(GaussianPair, rho, tau, UNUSED_NU)


class StudentTPairs:
    """The part of `StudentTCopula` that serves vines."""

    @classmethod
    def pair(cls, rho: Any = None, nu: Any = None, *, tau: Any = None) -> Pair:
        """Create a pair for `VineCopula`.

        Parameters
        ----------
        rho, tau : tensor_like of float, optional
            The correlation, or Kendall's τ. Give one; it may vary by row.
        nu : tensor_like of float
            Degrees of freedom, above 0. They may vary by row.

        Returns
        -------
        Pair

        Examples
        --------
        >>> import pm_copula as pmc
        >>> pmc.StudentTCopula.pair(tau=0.3, nu=4)
        <StudentT pair>
        """
        if nu is None:
            raise ValueError("A Student t pair needs `nu`, its degrees of freedom.")
        return _elliptical(StudentTPair, rho, tau, as_parameter(nu))


def _elliptical(family: type[PairFamily], rho: Any, tau: Any, nu: Tensor) -> Pair:
    name, value = one_of("rho", rho, tau)
    # Each constant is checked beside a valid stand-in for the other. ρ and τ have one range.
    if isinstance(value, Constant):
        conditions = family.pair_requirements(value, UNUSED_NU)
        refuse_unmet(family.name, conditions, f"{name}={value.data}")
    if isinstance(nu, Constant) and nu is not UNUSED_NU:
        refuse_unmet(family.name, family.pair_requirements(pt.zeros(()), nu), f"nu={nu.data}")
    return Pair(family, value, is_tau=name == "tau", nu=nu)


def one_of(name: str, own: Any, tau: Any) -> tuple[str, Tensor]:
    """Return the name and value of a family's own parameter or of τ, whichever is given."""
    if (own is None) == (tau is None):
        raise ValueError(f"Give exactly one of `{name}` and `tau`.")
    return (name, as_parameter(own)) if tau is None else ("tau", as_parameter(tau))


def refuse_unmet(family: str, requirements: dict[str, Tensor], got: str) -> None:
    """Raise unless some conditions on constants all hold."""
    for words, condition in requirements.items():
        if not np.all(fixed_value(condition)):
            raise ValueError(f"{family}Copula needs {words}, but got {got}.")
