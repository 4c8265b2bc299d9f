"""Marginals made of others: truncated, censored and mixed.

They are rebuilt from their parts, because PyMC's own cdfs of them lose the upper tail and do not
say where the point masses are.
"""

# The methods are documented once, on Univariate.
# ruff: noqa: D102

from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import CustomSymbolicDistRV
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import inline_symbolic_random_variable
from pymc.pytensorf import rvs_in_graph
from pytensor.graph.traversal import ancestors

from pm_copula.distributions.internals import BaseMixtureRV
from pm_copula.distributions.marginals.log_tails import (
    Tails,
    Tensor,
    log_add,
    log_between,
    log_sum,
    normal_tails,
    safe_log,
    saturated_score,
)
from pm_copula.distributions.marginals.probabilities import sharpened
from pm_copula.distributions.marginals.pymc_families import Bounds
from pm_copula.distributions.marginals.univariate import (
    Family,
    Univariate,
    describe,
    just_below,
    parse,
    precise,
    rounded,
)


class _Limited(Univariate):
    """One distribution held between two limits, which may be infinite."""

    def _limit_tails(self, limit: Tensor, inclusive: bool) -> Tails:
        finite = pt.switch(pt.isinf(limit), 0.0, limit)
        if self.parts[0].has_atoms and not inclusive:
            finite = just_below(finite)
        return self.parts[0].tails(finite).saturated(pt.isneginf(limit), pt.isposinf(limit))

    def _confined(self, x: Tensor, logp: Tensor) -> Tensor:
        lower, upper = self.params
        logp = pt.switch((x < lower) | (x > upper), -np.inf, logp)
        return check_parameters(logp, lower <= upper, msg="lower <= upper")

    def bounds(self) -> Bounds:
        lower, upper = self.params
        start, end = self.parts[0].bounds()
        return (
            lower if start is None else pt.maximum(lower, start),
            upper if end is None else pt.minimum(upper, end),
        )


class Truncated(_Limited):
    """A distribution given that it lies between the limits."""

    def _ends(self) -> tuple[Tails, Tails]:
        lower, upper = self.params
        return self._limit_tails(lower, inclusive=False), self._limit_tails(upper, inclusive=True)

    def logp(self, x: Tensor) -> Tensor:
        return self._confined(x, self.parts[0].logp(x) - log_between(*self._ends()))

    def tails(self, x: Tensor) -> Tails:
        start, end = self._ends()
        here = self.parts[0].tails(x)
        total = log_between(start, end)
        tails = Tails(log_between(start, here) - total, log_between(here, end) - total)
        return tails.saturated(x < self.params[0], x >= self.params[1])

    def last_atom(self, x: Tensor) -> Tensor:
        return self.parts[0].last_atom(x)

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        start, end = self._ends()
        share = normal_tails(z)
        total = log_between(start, end)
        tails = Tails(
            log_add(start.below, total + share.below), log_add(end.above, total + share.above)
        )
        return pt.clip(self.parts[0].quantile(tails.score(), extreme=True), *self.params)


class Censored(_Limited):
    """A distribution whose probability beyond each limit is moved onto it."""

    has_atoms = True

    def logp(self, x: Tensor) -> Tensor:
        lower, upper = self.params
        [base] = self.parts
        at_limit = pt.switch(
            pt.eq(x, lower),
            self._limit_tails(lower, inclusive=True).below,
            self._limit_tails(upper, inclusive=False).above,
        )
        return self._confined(x, pt.switch((lower < x) & (x < upper), base.logp(x), at_limit))

    def tails(self, x: Tensor) -> Tails:
        return self.parts[0].tails(x).saturated(x < self.params[0], x >= self.params[1])

    def score(self, x: Tensor) -> Tensor:
        return saturated_score(self.parts[0].score(x), x < self.params[0], x >= self.params[1])

    def last_atom(self, x: Tensor) -> Tensor:
        lower, upper = self.params
        inside = pt.maximum(self.parts[0].last_atom(x), lower)
        return pt.switch(x < lower, -np.inf, pt.switch(x < upper, inside, upper))

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return pt.clip(self.parts[0].quantile(z, extreme), *self.params)


@dataclass(frozen=True, eq=False)
class MixtureOfMarginals(Univariate):
    """Weighted components: one in each part, or all along the last axis of a single part."""

    def core_ndims(self) -> list[int | None]:
        _, *inner = super().core_ndims()
        return [1, *(None if n is None else n + (len(self.parts) == 1) for n in inner)]

    def _each(self, x: Tensor, method: str) -> list[Any]:
        x = x[..., None] if len(self.parts) == 1 else x
        return [getattr(part, method)(x) for part in self.parts]

    def _stack(self, values: list[Tensor]) -> Tensor:
        return values[0] if len(values) == 1 else pt.stack(pt.broadcast_arrays(*values), axis=-1)

    def logp(self, x: Tensor) -> Tensor:
        weights = sharpened(self.params[0])
        terms = self._stack(self._each(x, "logp"))
        is_live = (weights > 0) & (terms > -np.inf)
        if self.has_atoms and self.has_density:  # a density adds nothing to a point mass
            is_atom = is_live & pt.eq(self._stack(self._each(x, "last_atom")), x[..., None])
            is_live &= is_atom | ~is_atom.any(-1, keepdims=True)
        possible = is_live.any(-1, keepdims=True)
        terms = pt.switch(is_live, terms + safe_log(weights), pt.switch(possible, -np.inf, 0.0))
        return check_parameters(
            pt.switch(possible[..., 0], log_sum(terms), -np.inf),
            weights >= 0,
            pt.isclose(weights.sum(-1), 1),
            msg="0 <= weights <= 1, sum(weights) == 1",
        )

    def tails(self, x: Tensor) -> Tails:
        log_weights = safe_log(sharpened(self.params[0]))
        sides = zip(*self._each(x, "tails"), strict=True)
        return Tails(*(log_sum(log_weights + self._stack([*s])) for s in sides))

    def last_atom(self, x: Tensor) -> Tensor:
        return self._stack(self._each(x, "last_atom")).max(-1)

    def bounds(self) -> Bounds:
        def widest(ends: tuple[Tensor, ...], pair: Any, along: Any) -> Tensor:
            if any(end is None for end in ends):
                return None
            return reduce(pair, ends) if len(ends) > 1 else along(pt.atleast_1d(ends[0]), axis=-1)

        lowers, uppers = zip(*(part.bounds() for part in self.parts), strict=True)
        return widest(lowers, pt.minimum, pt.min), widest(uppers, pt.maximum, pt.max)


@parse.register(pm.Truncated)
def _parse_truncated(op: Any, rv: Tensor) -> Univariate:
    *inputs, lower, upper = rv.owner.inputs
    base = op.base_rv_op.make_node(*inputs).default_output()
    return Truncated((precise(lower), precise(upper)), (describe(base),))


@parse.register(pm.TruncatedNormal)
def _parse_truncated_normal(op: Any, rv: Tensor) -> Univariate:
    mu, sigma, lower, upper = map(precise, op.dist_params(rv.owner))
    return Truncated((lower, upper), (Family((mu, sigma), op=pm.Normal.rv_op),))


@parse.register(pm.Censored)
def _parse_censored(op: Any, rv: Tensor) -> Univariate:
    base, lower, upper = rv.owner.inputs
    return Censored((rounded(precise(lower)), rounded(precise(upper))), (describe(base),))


@parse.register(CustomSymbolicDistRV)
def _parse_custom(op: Any, rv: Tensor) -> Univariate:
    # PyMC derives a logp for these, but does not say which values have a mass and not a density.
    is_derived = op.inline_logprob and rv.dtype.startswith("float")
    if is_derived and any(map(_has_point_masses, ancestors(op.inner_outputs))):
        raise NotImplementedError(
            "A CustomDist with point masses cannot be a marginal of a copula: give Censored, a "
            "hurdle family or Mixture directly."
        )
    if is_derived:
        # Reading the function itself keeps the upper tail, which a derived logcdf loses.
        with suppress(NotImplementedError, TypeError):
            return describe(inline_symbolic_random_variable.transform(None, rv.owner)[rv.index])
    return parse.dispatch(object)(op, rv)


def _has_point_masses(x: Tensor) -> bool:
    op = x.owner and x.owner.op
    is_clipped = op in (pt.clip, pt.maximum, pt.minimum) and bool(rvs_in_graph(x))
    return is_clipped or isinstance(op, pm.Censored | pm.DiracDelta)


@parse.register(BaseMixtureRV)
def _parse_mixture(op: Any, rv: Tensor) -> Univariate:
    if op.ndim_supp != 0:
        raise ValueError("Marginals must be univariate, but this Mixture is not.")
    _, weights, *components = rv.owner.inputs
    return MixtureOfMarginals((precise(weights),), tuple(map(describe, components)))
