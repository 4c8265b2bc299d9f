"""Monotone functions of a distribution, such as ``pt.exp(pm.Logistic.dist())``."""

# The methods are documented once, on Univariate.
# ruff: noqa: D102

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor import config
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pm_copula.distributions.graphs import fixed_value, is_random_variable
from pm_copula.distributions.marginals.log_tails import Tails, Tensor, saturated_score
from pm_copula.distributions.marginals.probabilities import operation
from pm_copula.distributions.marginals.pymc_families import Bounds
from pm_copula.distributions.marginals.univariate import (
    Univariate,
    describe,
    just_below,
    parse,
    precise,
    rounded,
)

# How far, relatively, undoing a function may miss a point mass.
ROUNDING = {"float64": 1e-12, "float32": 5e-7}


class MonotoneMap(NamedTuple):
    """A monotone function ``x = forward(y, c)`` with one parameter c, which some ignore."""

    forward: Callable[[Tensor, Tensor], Tensor]
    inverse: Callable[[Tensor, Tensor], Tensor]
    log_slope: Callable[[Tensor, Tensor], Tensor]  # of the inverse
    image: tuple[float, float] = (-np.inf, np.inf)
    falls_if_negative: bool = False
    needs_positive: bool = False


STEPS = {
    "shift": MonotoneMap(lambda y, c: y + c, lambda x, c: x - c, lambda x, c: 0.0),
    "scale": MonotoneMap(
        lambda y, c: y * c,
        lambda x, c: x / c,
        lambda x, c: -pt.log(pt.abs(c)),
        falls_if_negative=True,
    ),
    "power": MonotoneMap(
        lambda y, c: y**c,
        lambda x, c: x ** (1 / c),
        lambda x, c: (1 / c - 1) * pt.log(x) - pt.log(pt.abs(c)),
        image=(0.0, np.inf),
        falls_if_negative=True,
        needs_positive=True,
    ),
    "exp": MonotoneMap(
        lambda y, c: pt.exp(y), lambda x, c: pt.log(x), lambda x, c: -pt.log(x), image=(0.0, np.inf)
    ),
    "log": MonotoneMap(
        lambda y, c: pt.log(y), lambda x, c: pt.exp(x), lambda x, c: x, needs_positive=True
    ),
    "sigmoid": MonotoneMap(
        lambda y, c: pt.sigmoid(y),
        lambda x, c: pt.log(x) - pt.log1p(-x),
        lambda x, c: -pt.log(x) - pt.log1p(-x),
        image=(0.0, 1.0),
    ),
    "softplus": MonotoneMap(
        lambda y, c: pt.softplus(y),
        lambda x, c: x + pt.log1mexp(-x),
        lambda x, c: -pt.log1mexp(-x),
        image=(0.0, np.inf),
    ),
}

# PyTensor's functions of one argument, as steps with their parameters.
UNARY: dict[type, list[tuple[str, float]]] = {
    ps.Exp: [("exp", 0)],
    ps.Expm1: [("exp", 0), ("shift", -1)],
    ps.Identity: [],
    ps.Log: [("log", 0)],
    ps.Log1p: [("shift", 1), ("log", 0)],
    ps.Neg: [("scale", -1)],
    ps.Reciprocal: [("power", -1)],
    ps.Sigmoid: [("sigmoid", 0)],
    ps.Softplus: [("softplus", 0)],
    ps.Sqr: [("power", 2)],
    ps.Sqrt: [("power", 0.5)],
}


@dataclass(frozen=True, eq=False)
class Transformed(Univariate):
    """One of the `STEPS` applied to a distribution."""

    name: str = field(kw_only=True)

    @property
    def step(self) -> MonotoneMap:
        """The function."""
        return STEPS[self.name]

    def _if_falling(self, falling: Tensor, rising: Tensor) -> Tensor:
        if not self.step.falls_if_negative:
            return rising
        return pt.switch(self.params[0] < 0, falling, rising)

    def _undo(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the value before the function, and flag where x is under or over its image."""
        [c], [base] = self.params, self.parts
        is_under, is_over = x <= self.step.image[0], x >= self.step.image[1]
        y = self.step.inverse(pt.switch(is_under | is_over, 0.5, x), c)
        if base.has_atoms:  # rounding must not move x to the other side of a point mass
            atom = base.last_atom(y + ROUNDING[config.floatX] * (1 + pt.abs(y)))
            image = rounded(self.step.forward(pt.switch(pt.isinf(atom), 1.0, atom), c))
            short = pt.switch(image > x, pt.minimum(y, just_below(atom)), pt.maximum(y, atom))
            y = pt.switch(pt.isinf(atom), y, pt.switch(pt.eq(image, x), atom, short))
        return y, is_under, is_over

    def logp(self, x: Tensor) -> Tensor:
        y, is_under, is_over = self._undo(x)
        log_slope = self.step.log_slope(pt.switch(is_under | is_over, 0.5, x), self.params[0])
        if self.has_atoms:
            log_slope = pt.switch(pt.eq(self.parts[0].last_atom(y), y), 0.0, log_slope)
        return pt.switch(is_under | is_over, -np.inf, self.parts[0].logp(y) + log_slope)

    def tails(self, x: Tensor) -> Tails:
        y, is_under, is_over = self._undo(x)
        below, above = self.parts[0].tails(y)
        tails = Tails(self._if_falling(above, below), self._if_falling(below, above))
        return tails.saturated(is_under, is_over)

    def score(self, x: Tensor) -> Tensor:
        y, is_under, is_over = self._undo(x)
        z = self.parts[0].score(y)
        return saturated_score(self._if_falling(-z, z), is_under, is_over)

    def last_atom(self, x: Tensor) -> Tensor:
        atom = self.parts[0].last_atom(self._undo(x)[0])
        return pt.switch(pt.isinf(atom), -np.inf, rounded(self.step.forward(atom, self.params[0])))

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        y = self.parts[0].quantile(self._if_falling(-z, z), extreme)
        return self.step.forward(y, self.params[0])

    def bounds(self) -> Bounds:
        ends = self.parts[0].bounds()
        start, stop = (
            self._if_falling(falling, rising)
            if end is None
            else self.step.forward(end, *self.params)
            for end, rising, falling in zip(
                ends, self.step.image, self.step.image[::-1], strict=True
            )
        )
        return self._if_falling(stop, start), self._if_falling(start, stop)


def holds_distribution(x: Tensor) -> bool:
    """Tell whether a tensor depends on a ``.dist()``. The model's variables are parameters."""
    named = [each for each in ancestors([x]) if each.name]
    return any(is_random_variable(each) and not each.name for each in ancestors([x], named))


def _steps(op: Any, position: int, other: Tensor) -> list[tuple[str, Tensor]] | None:
    """Express arithmetic as steps. The distribution is the operand at ``position``."""
    match op, position:
        case ps.Add(), _:
            return [("shift", other)]
        case ps.Mul(), _:
            return [("scale", other)]
        case ps.Sub(), 0:
            return [("shift", -other)]
        case ps.Sub(), 1:
            return [("scale", -1), ("shift", other)]
        case ps.TrueDiv(), 0:
            return [("scale", 1 / other)]
        case ps.TrueDiv(), 1:
            return [("power", -1), ("scale", other)]
        case ps.Pow(), 0:
            return [("power", other)]
        case ps.Pow(), 1:
            return [("scale", pt.log(other)), ("exp", 0)]
    return None


def _apply(name: str, c: Tensor, base: Univariate) -> Transformed:
    step, c = STEPS[name], precise(pt.as_tensor(c))
    if step.needs_positive:
        lower = base.bounds()[0]
        least = -np.inf if lower is None else fixed_value(lower)
        if least is not None and np.any(least <= 0 if base.has_atoms else least < 0):
            raise NotImplementedError(f"A marginal's {name} needs a positive distribution.")
    if base.has_atoms and step.falls_if_negative:
        value = fixed_value(c)
        if value is None or np.any(value <= 0):
            raise NotImplementedError(
                f"A marginal with point masses takes only a fixed, positive {name}."
            )
    return Transformed((c,), (base,), name=name)


@parse.register(Elemwise)
def _parse_function(op: Elemwise, rv: Tensor) -> Univariate:
    scalar_op, inputs = operation(rv)
    positions = [i for i, x in enumerate(inputs) if holds_distribution(x)]
    steps: list | None = None
    if isinstance(scalar_op, ps.Cast) and rv.dtype.startswith("float"):
        steps = []
    elif len(inputs) == 1:
        steps = UNARY.get(type(scalar_op))
    elif len(inputs) == 2 and len(positions) == 1:
        steps = _steps(scalar_op, positions[0], precise(inputs[1 - positions[0]]))
    if steps is None:
        raise NotImplementedError(
            f"A marginal must be a monotone function of one distribution, but {op} is not known "
            "to be one. Arithmetic, powers, exp, log, sigmoid and softplus are."
        )
    marginal = describe(inputs[positions[0]])
    for name, c in steps:
        marginal = _apply(name, c, marginal)
    return marginal


@parse.register(DimShuffle)
def _parse_broadcast(op: DimShuffle, rv: Tensor) -> Univariate:
    [base] = rv.owner.inputs
    if not (op.is_left_expand_dims or all(base.broadcastable)):
        raise NotImplementedError("Give a marginal its shape through its parameters.")
    return describe(base)
