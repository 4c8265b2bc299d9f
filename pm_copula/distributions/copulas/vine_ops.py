"""A vine's kernels as operations. Each set of families has its own, and compiles no other."""

from functools import cache
from typing import Any

from pm_copula.distributions.copulas.pairs import PairFamily
from pm_copula.distributions.kernels import vine, vine_order
from pm_copula.distributions.kernels.ops import KernelOp, RowGradientOp, RowOp

ORDERS = KernelOp(vine_order.orders, __name__)


class _MadeOnDemand:
    """An operation that another process cannot find by its name, but must make."""

    recipe: tuple

    def __reduce__(self) -> tuple:
        return _made, (*self.recipe, type(self))


class VineDensityOp(_MadeOnDemand, RowOp):
    """The rows' log density."""


class VineGradientOp(_MadeOnDemand, RowGradientOp):
    """Its gradient."""


class VineDrawOp(_MadeOnDemand, KernelOp):
    """Draws of the rows' open cells."""


@cache
def vine_ops(families: tuple[type[PairFamily], ...], has_intervals: bool) -> dict[type, Any]:
    """Return the operations, by class, for pairs that are numbered among some families."""
    kernels = [family.kernels for family in families]
    density = VineDensityOp(vine.log_joint(kernels, has_intervals), __name__)
    density.gradient = gradient = VineGradientOp(density.kernel, __name__)
    draw = VineDrawOp(vine.draw_given(kernels, has_intervals), __name__)
    density.recipe = gradient.recipe = draw.recipe = families, has_intervals
    return {type(op): op for op in (density, gradient, draw)}


def _made(families: tuple[type[PairFamily], ...], has_intervals: bool, kind: type) -> KernelOp:
    return vine_ops(families, has_intervals)[kind]
