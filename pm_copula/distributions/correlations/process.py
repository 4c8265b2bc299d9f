"""What a structure supplies: a normal process of unit variance along the cells of a `Grouping`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import pytensor.tensor as pt

from pm_copula.distributions.correlations.grouping import Grouping, on_cells
from pm_copula.distributions.kernels.ops import KernelOp, RowOp
from pm_copula.distributions.marginals.log_tails import Tensor


class ProcessKernels:
    """The three operations of a module such as `kernels.series`."""

    def __init__(self, module: ModuleType, owner: str) -> None:
        self.log_terms = RowOp(module.log_terms, owner)
        self.draw = KernelOp(module.draw, owner)
        self.whiten = KernelOp(module.whiten, owner)


@dataclass(frozen=True, eq=False)
class Process(ABC):
    """A structure's parameters, each ``(..., cells or 1, *core)``, and its layout."""

    params: tuple[Tensor, ...]
    layout: Grouping

    kernels: ClassVar[ProcessKernels]
    core_ndims: ClassVar[dict[str, int]]  # of each parameter, by its name in the public class
    is_series: ClassVar[bool] = False  # whether each cell has a term, given the earlier ones
    fills_steps: ClassVar[bool] = False  # whether a skipped step of time needs a cell

    @abstractmethod
    def requirements(self, like: Tensor) -> dict[str, Tensor]:
        """Return the conditions on the parameters, for as many cells as a tensor has."""

    @abstractmethod
    def arguments(self, like: Tensor) -> list[tuple[Tensor, int]]:
        """Return what the kernels take after ``first``, each with its number of core axes."""

    @abstractmethod
    def matrix(self, like: Tensor) -> Tensor:
        """Return the correlations, as they are for different cells of one group."""

    def needs_matrix(self, d: int) -> bool:
        """Tell whether intervals in a table of d columns are better left to the whole matrix."""
        return False

    def apply(self, op: KernelOp, lower: Tensor, upper: Tensor, *extra: Any) -> Tensor:
        """Apply one of the kernels to the limits of the cells."""
        first = pt.as_tensor(self.layout.starts(lower))
        return on_cells(op, lower, upper, (first, 0), *self.arguments(lower), *extra)
