"""The covariance between a matrix's rows in PyTensor, each form at its own cost."""

# ruff: noqa: D102  (the methods are documented once, on Rows)

from abc import ABC, abstractmethod
from typing import Any, ClassVar, TypeAlias

import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorLike, TensorVariable
from pytensor.tensor.linalg import solve_triangular

from pm_copula.closed_form.core.row_covariance import refuse_other_structures
from pm_copula.closed_form.core.structures import AR1, Exchangeable
from pm_copula.distributions.correlations.factors import ExchangeableProcess
from pm_copula.distributions.correlations.grouping import Grouping
from pm_copula.distributions.correlations.series import AR1Process
from pm_copula.distributions.matrix.checks import (
    as_float,
    cholesky_or_nan,
    is_cholesky,
    match_shapes,
)

ObsCov: TypeAlias = TensorLike | AR1 | Exchangeable | None


def log_diagonal(chol: TensorVariable) -> TensorVariable:
    """Return the logs of the diagonal, whose sum is a triangular matrix's log determinant."""
    return pt.log(pt.diagonal(chol, axis1=-2, axis2=-1))


class RowStructure(ABC):
    """A row covariance ``V = C @ C.T``, described by a tensor and any that lay out the rows."""

    requirement: ClassVar[str]

    def __init__(self, parameter: TensorVariable, *layout: TensorVariable) -> None:
        self.parameter, self.layout = parameter, Grouping(*layout)

    @property
    def tensors(self) -> tuple[TensorVariable, ...]:
        """What makes a copy."""
        return self.parameter, *self.layout.tensors

    @abstractmethod
    def is_valid(self, n: Any) -> TensorVariable:
        """Tell whether the parameter meets `requirement`, for so many rows."""

    @abstractmethod
    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        """Return ``inv(C) @ matrix``."""

    @abstractmethod
    def colour(self, matrix: TensorVariable) -> TensorVariable:
        """Return ``C @ matrix``."""

    @abstractmethod
    def log_scale(self, n: TensorVariable) -> TensorVariable:
        """Return ``n`` terms that sum to the log determinant of ``C``."""


class IndependentRows(RowStructure):
    """The parameter holds each row's variance."""

    requirement = "obs_cov > 0"

    def is_valid(self, n: Any) -> TensorVariable:
        return self.parameter > 0

    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        return matrix / pt.sqrt(self.parameter)[..., None]

    def colour(self, matrix: TensorVariable) -> TensorVariable:
        return matrix * pt.sqrt(self.parameter)[..., None]

    def log_scale(self, n: TensorVariable) -> TensorVariable:
        return pt.log(self.parameter) / 2


class DenseRows(RowStructure):
    """The parameter is the Cholesky factor of the covariance."""

    requirement = "obs_cov is symmetric positive definite"

    def is_valid(self, n: Any) -> TensorVariable:
        return is_cholesky(self.parameter)

    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        return solve_triangular(self.parameter, matrix, lower=True, b_ndim=2)

    def colour(self, matrix: TensorVariable) -> TensorVariable:
        return self.parameter @ matrix

    def log_scale(self, n: TensorVariable) -> TensorVariable:
        return log_diagonal(self.parameter)


class PrecisionRows(RowStructure):
    """The parameter is the Cholesky factor of the precision."""

    requirement = "Lambda is symmetric positive definite"

    def is_valid(self, n: Any) -> TensorVariable:
        return is_cholesky(self.parameter)

    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        return self.parameter.mT @ matrix

    def colour(self, matrix: TensorVariable) -> TensorVariable:
        return solve_triangular(self.parameter.mT, matrix, lower=False, b_ndim=2)

    def log_scale(self, n: TensorVariable) -> TensorVariable:
        return -log_diagonal(self.parameter)


class _ProcessRows(RowStructure):
    """The parameter is a correlation. White rows are in the order of the layout's cells."""

    kind: ClassVar[Any]

    @property
    def process(self) -> Any:
        """The structure as the copulas know it."""
        return self.kind((self.parameter[..., None],), self.layout)

    def is_valid(self, n: Any) -> TensorVariable:
        conditions = self.process.requirements(pt.zeros((n,))) | self.layout.requirements()
        return pt.all([condition.all() for condition in conditions.values()])


class AR1Rows(_ProcessRows):
    """Each row is predicted by the one before it in its group."""

    kind = AR1Process
    requirement = "-1 < rho < 1, rho >= 0 unless times are whole steps apart, and no time repeats"

    def _links(self, n: Any) -> TensorVariable:
        return as_float(self.process.links * ~self.layout.starts(pt.zeros((n,))))

    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        matrix, n = self.layout.sort(matrix, core=1), matrix.shape[-2]
        previous = pt.zeros_like(matrix)[..., 1:, :].set(matrix[..., :-1, :])
        return (matrix - self._links(n)[..., None] * previous) / pt.exp(self.log_scale(n))[
            ..., None
        ]

    def colour(self, matrix: TensorVariable) -> TensorVariable:
        n = matrix.shape[-2]
        innovations = matrix * pt.exp(self.log_scale(n))[..., None]
        sequences = [pt.moveaxis(x, -2, 0) for x in (innovations, self._links(n)[..., None])]
        series = pytensor.scan(
            lambda innovation, link, previous: link * previous + innovation,
            sequences=sequences,
            outputs_info=pt.zeros_like(sequences[0][0]),
            return_updates=False,
        )
        rows = self.layout.unsort(pt.moveaxis(series, 0, -2), core=1)
        return pt.specify_shape(rows, matrix.type.shape)

    def log_scale(self, n: TensorVariable) -> TensorVariable:
        return pt.log1p(-(self._links(n) ** 2)) / 2


class ExchangeableRows(_ProcessRows):
    """A group's mean has one variance, and the deviations from it another."""

    kind = ExchangeableProcess
    requirement = "-1 / (m - 1) < rho < 1, where the largest group has m rows"

    def _variances(self, n: Any) -> tuple[TensorVariable, TensorVariable, TensorVariable]:
        """Return the size of each row's group, and the two eigenvalues."""
        sizes, rho = as_float(self.process.sizes(pt.zeros((n,)))), self.parameter[..., None]
        return sizes, 1 + (sizes - 1) * rho, 1 - rho

    def _power(self, matrix: TensorVariable, power: float) -> TensorVariable:
        sizes, of_mean, of_rest = (x[..., None] for x in self._variances(matrix.shape[-2]))
        means = self.layout.group_sum(matrix.mT).mT / sizes
        return of_mean**power * means + of_rest**power * (matrix - means)

    def whiten(self, matrix: TensorVariable) -> TensorVariable:
        return self._power(self.layout.sort(matrix, core=1), -0.5)

    def colour(self, matrix: TensorVariable) -> TensorVariable:
        rows = self.layout.unsort(self._power(matrix, 0.5), core=1)
        return pt.specify_shape(rows, matrix.type.shape)

    def log_scale(self, n: TensorVariable) -> TensorVariable:
        sizes, of_mean, of_rest = self._variances(n)
        return (pt.log(of_mean) + (sizes - 1) * pt.log(of_rest)) / (2 * sizes) + pt.zeros((n,))


def rows_of(X: TensorVariable, obs_cov: ObsCov) -> tuple[TensorVariable, RowStructure]:
    """Interpret ``obs_cov``, and return the design, held to the same number of rows, with it."""
    refuse_other_structures(obs_cov)
    if obs_cov is None:
        return X, IndependentRows(pt.ones(X.shape[-2:-1]))
    if isinstance(obs_cov, AR1 | Exchangeable):
        layout = Grouping.of(obs_cov.groups, getattr(obs_cov, "times", None))
        if layout.order is not None:
            X, _ = match_shapes(X=(X, "np"), obs_cov=(layout.position, "n"))
        kind = AR1Rows if isinstance(obs_cov, AR1) else ExchangeableRows
        return X, kind(as_float(obs_cov.rho), *layout.tensors)
    obs_cov = as_float(obs_cov)
    if obs_cov.ndim == 0:
        raise ValueError(
            "obs_cov must be a vector of variances, a matrix, AR1 or Exchangeable, not a scalar."
        )
    if obs_cov.ndim == 1:
        X, variances = match_shapes(X=(X, "np"), obs_cov=(obs_cov, "n"))
        return X, IndependentRows(variances)
    X, covariance = match_shapes(X=(X, "np"), obs_cov=(obs_cov, "nn"))
    return X, DenseRows(cholesky_or_nan(covariance))
