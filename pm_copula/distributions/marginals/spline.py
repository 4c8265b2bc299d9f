"""The closed forms' fitted marginal, point masses beside a spline cdf with tails, in PyTensor."""

# The methods are documented once, on Univariate.
# ruff: noqa: D102

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy.special import ndtri

from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.tail_models import LOGNORMAL_SIGMA, POWER
from pm_copula.distributions.marginals.log_tails import (
    LOG_2,
    LOG_2PI,
    LOG_ZERO,
    Tails,
    Tensor,
    log_add,
    log_normal_tail,
    log_subtract,
    ndtri_exp,
    normal_tails,
    safe_log,
)
from pm_copula.distributions.marginals.pymc_families import Bounds
from pm_copula.distributions.marginals.univariate import Univariate


class TailModel(NamedTuple):
    """The log mass beyond a stretch r, the log density in r, and r at a given log mass."""

    log_beyond: Callable[[Tensor, Any], Tensor]
    log_density: Callable[[Tensor, Any], Tensor]
    stretch: Callable[[Tensor, Any], Tensor]


def _log_bell(z: Tensor) -> Tensor:
    return -(z**2 + LOG_2PI) / 2


def _lognormal_depth(r: Tensor, mass: Any) -> Tensor:
    return pt.log(r) / LOGNORMAL_SIGMA - ndtri(2 * mass)


TAIL_MODELS = {
    "gaussian": TailModel(
        lambda r, mass: log_normal_tail(-r * ndtri(mass)),
        lambda r, mass: _log_bell(r * ndtri(mass)) + np.log(-ndtri(mass)),
        lambda log_beyond, mass: ndtri_exp(log_beyond) / ndtri(mass),
    ),
    "exponential": TailModel(
        lambda r, mass: r * np.log(2 * mass) - LOG_2,
        lambda r, mass: r * np.log(2 * mass) + np.log(-np.log(2 * mass) / 2),
        lambda log_beyond, mass: (log_beyond + LOG_2) / np.log(2 * mass),
    ),
    "lognormal": TailModel(
        lambda r, mass: log_normal_tail(_lognormal_depth(r, mass)) - LOG_2,
        lambda r, mass: _log_bell(_lognormal_depth(r, mass)) - pt.log(2 * LOGNORMAL_SIGMA * r),
        lambda log_beyond, mass: pt.exp(
            LOGNORMAL_SIGMA * (ndtri(2 * mass) - ndtri_exp(log_beyond + LOG_2))
        ),
    ),
    "power": TailModel(
        lambda r, mass: np.log(mass) - POWER * pt.log(r),
        lambda r, mass: np.log(POWER * mass) - (POWER + 1) * pt.log(r),
        lambda log_beyond, mass: pt.exp((np.log(mass) - log_beyond) / POWER),
    ),
}


@dataclass(frozen=True, eq=False)
class Tabulated(Univariate):
    """A distribution without parameters, whose tables were fitted to data.

    With several marginals, the last axis of values runs over them, and so does the first of tables.
    They must be of one `kind`.
    """

    marginal: ColumnMarginal | tuple[ColumnMarginal, ...] = field(kw_only=True)

    @classmethod
    def of(cls, marginal: ColumnMarginal | tuple[ColumnMarginal, ...]) -> Self:
        """Round the atoms to floatX, so that observed values still meet them."""

        def rounded(one: ColumnMarginal) -> ColumnMarginal:
            return replace(one, atoms=one.atoms.astype(pytensor.config.floatX).astype(float))

        is_block = isinstance(marginal, tuple)
        return cls((), marginal=tuple(map(rounded, marginal)) if is_block else rounded(marginal))  # type: ignore[arg-type]

    @property
    def _first(self) -> ColumnMarginal:
        return self.marginal[0] if isinstance(self.marginal, tuple) else self.marginal

    def _table(self, function: Callable[[Any], Any]) -> np.ndarray:
        """Make a table of each marginal. Short ones are padded with inf."""
        if not isinstance(self.marginal, tuple):
            return np.asarray(function(self.marginal))
        rows = [np.asarray(function(one), float) for one in self.marginal]
        if rows[0].ndim == 0:
            return np.array(rows)
        width = max(map(len, rows))
        return np.array([np.r_[row, np.full(width - len(row), np.inf)] for row in rows])

    @cached_property
    def _curve(self) -> Curve | None:
        if (curve := self._first.curve) is None:
            return None
        names = "knots", "cdf", "pdf", "tail_scale"
        tables = {n: self._table(lambda one, n=n: getattr(one.curve, n)[0]) for n in names}  # type: ignore[misc]
        return replace(curve, **tables)  # type: ignore[arg-type]

    @property
    def _log_rest(self) -> np.ndarray:
        """The log mass of the curve."""
        return self._table(lambda one: np.log1p(-one.masses.sum()))

    def _atoms_up_to(self, x: Tensor) -> Tensor:
        return _count(self._table(lambda one: one.atoms), x)

    def _at(self, function: Callable[[Any], Any], index: Tensor) -> Tensor:
        return _look_up(self._table(function), index)

    @property
    def has_density(self) -> bool:
        return self._first.curve is not None

    @property
    def has_atoms(self) -> bool:
        return len(self._first.atoms) > 0

    def bounds(self) -> Bounds:
        if self._curve is None or self.has_atoms:
            return None, None
        lower, upper = (None if mass.any() else edge for edge, mass, _ in _edges(self._curve))
        return lower, upper

    @property
    def kind(self) -> tuple[bool, ...]:
        """What marginals must share to form a block."""
        tails = [bool(mass.any()) for _, mass, _ in _edges(self._curve)] if self._curve else []
        return self.has_atoms, *tails

    def logp(self, x: Tensor) -> Tensor:
        logp = -np.inf if self._curve is None else _evaluate(self._curve, x)[0] + self._log_rest
        if not self.has_atoms:
            return logp
        log_mass = self._at(lambda one: np.log(np.r_[1, one.masses]), self._atoms_up_to(x))
        return pt.switch(pt.eq(self.last_atom(x), x), log_mass, logp)

    def tails(self, x: Tensor) -> Tails:
        curve = self._curve
        if curve is not None and not self.has_atoms:
            return _evaluate(curve, x)[1]
        atoms = self._atom_tails(self._atoms_up_to(x))
        if curve is None:
            return atoms
        sides = zip(atoms, _evaluate(curve, x)[1], strict=True)
        return Tails(*(log_add(a, b + self._log_rest) for a, b in sides))

    def last_atom(self, x: Tensor) -> Tensor:
        if not self.has_atoms:
            return pt.full_like(x, -np.inf)
        return self._at(lambda one: np.r_[-np.inf, one.atoms], self._atoms_up_to(x))

    def quantile(self, z: Tensor, extreme: bool = False) -> Tensor:
        return self.invert(normal_tails(z))

    def invert(self, tails: Tails) -> Tensor:
        """Return the smallest value whose cdf reaches a probability."""
        curve = self._curve
        if curve is not None and not self.has_atoms:
            return _invert(curve, tails)
        u = pt.exp(tails.below)
        count = _count(self._table(lambda one: np.nextafter(one.cdf(one.atoms) - one.masses, 2)), u)
        atom = self._at(lambda one: np.r_[one.atoms[0], one.atoms], count)
        if curve is None:
            return atom
        sides = zip(tails, self._atom_tails(count), strict=True)
        rest = Tails(*(log_subtract(a, b) - self._log_rest for a, b in sides))
        # An atom at the top must also take the probabilities that round to 1.
        is_atom = (u <= self._at(lambda one: np.r_[-1, one.cdf(one.atoms)], count)) & (
            (tails.above > -30) | (rest.above <= LOG_ZERO / 2)
        )
        # On an atom the curve gets a harmless probability, which keeps the gradient finite.
        rest = Tails(*(pt.switch(is_atom, -LOG_2, side) for side in rest))
        return pt.switch(is_atom, atom, _invert(curve, rest))

    def _atom_tails(self, count: Tensor) -> Tails:
        """Return the log mass of the first ``count`` atoms, and of the others."""
        below = self._table(lambda one: np.r_[0, one.masses.cumsum()])
        above = self._table(lambda one: np.r_[one.masses[::-1].cumsum()[::-1], 0])
        with np.errstate(divide="ignore"):
            return Tails(*(_look_up(np.log(x).clip(min=LOG_ZERO), count) for x in (below, above)))


def _count(table: np.ndarray, x: Tensor) -> Tensor:
    """Count the entries of a sorted table, or of each column's, that are at most x."""
    if table.shape[-1] < 8:
        return (x[..., None] >= table).sum(-1)
    if table.ndim == 2:
        # Ranks among all the entries are whole numbers, so the tables can be laid end to end.
        every, column = np.sort(table, axis=None), np.arange(len(table))
        start = column * (every.size + 1)
        ranks = start[:, None] + np.searchsorted(every, table, side="right")
        return _count(ranks.ravel(), start + _count(every, x)) - column * table.shape[1]
    flat = pytensor.gradient.disconnected_grad(x).ravel()
    found = pt.searchsorted(pt.as_tensor(table), flat, side="right").reshape(x.shape, ndim=x.ndim)
    return pt.specify_shape(found, x.type.shape) if x.ndim else found


def _look_up(table: np.ndarray, index: Tensor, fields: int = 0) -> Tensor:
    """Take entries from a table, or from each column's. Its last axes may hold ``fields``."""
    if table.ndim - fields == 2:
        index = index + table.shape[1] * np.arange(len(table))
        table = table.reshape(-1, *table.shape[2:])
    return pt.as_tensor(np.ascontiguousarray(table, dtype=float))[index]


def _edges(curve: Curve) -> list[tuple[Any, Any, Any]]:
    """Return each side's last knot, the mass beyond it and its tail's scale."""
    return [
        (curve.knots[..., -i], abs(i - curve.cdf[..., -i]), curve.tail_scale[..., i])
        for i in (0, 1)
    ]


def _segment(curve: Curve, table: np.ndarray, value: Tensor) -> list[Tensor]:
    """Return the start, width, masses outside, secant and end slopes of each value's segment."""
    knots, cdf, pdf = curve.knots, curve.cdf, curve.pdf
    width = np.diff(knots)
    outside = cdf[..., :-1], 1 - cdf[..., 1:]
    columns = [knots[..., :-1], width, *outside, np.diff(cdf) / width, pdf[..., :-1], pdf[..., 1:]]
    rows = _look_up(np.stack(columns, axis=-1), _count(table[..., 1:-1], value), fields=1)
    return [rows[..., i] for i in range(len(columns))]


def _evaluate(curve: Curve, x: Tensor) -> tuple[Tensor, Tails]:
    """Return the log density and the tails."""
    start, width, before, after, secant, d0, d1 = _segment(curve, curve.knots, x)
    t = pt.clip((x - start) / width, 0, 1)
    both = t * (1 - t)
    weight = secant / (secant + (d0 + d1 - 2 * secant) * both)
    logp = pt.log(weight**2 * (d1 * t**2 + 2 * secant * both + d0 * (1 - t) ** 2))
    tails = [
        safe_log(before + width * weight * (secant * t**2 + d0 * both)),
        safe_log(after + width * weight * (secant * (1 - t) ** 2 + d1 * both)),
    ]
    for side, (edge, mass, scale) in enumerate(_edges(curve)):
        distance = x - edge if side else edge - x
        if not mass.any():
            logp = pt.switch(distance > 0, -np.inf, logp)
            continue
        model, r = TAIL_MODELS[curve.tails[side]], 1 + pt.maximum(distance, 0) / scale
        logp = pt.switch(distance > 0, model.log_density(r, mass) - np.log(scale), logp)
        beyond = model.log_beyond(r, mass)
        tails[side] = pt.switch(distance > 0, beyond, tails[side])
        tails[1 - side] = pt.switch(distance > 0, pt.log1p(-pt.exp(beyond)), tails[1 - side])
    return logp, Tails(*tails)


def _invert(curve: Curve, tails: Tails) -> Tensor:
    below = pt.exp(tails.below)
    start, width, before, _, secant, d0, d1 = _segment(curve, curve.cdf, below)
    share = pt.clip((below - before) / (secant * width), 0, 1)
    b = d0 - share * (d0 + d1 - 2 * secant)
    root = pt.sqrt(pt.maximum(b**2 + 4 * (secant - b) * secant * share, 0))
    # Of the two forms of the quadratic's root, take the one that does not cancel.
    top = pt.switch(b > 0, 2 * secant * share, root - b)
    x = start + width * pt.clip(top / pt.switch(b > 0, b + root, 2 * (secant - b)), 0, 1)
    for side, (edge, mass, scale) in enumerate(_edges(curve)):
        if mass.any():
            log_beyond = pt.minimum(tails[side], np.log(mass))
            r = TAIL_MODELS[curve.tails[side]].stretch(log_beyond, mass)
            x = pt.switch(tails[side] < np.log(mass), edge + (2 * side - 1) * scale * (r - 1), x)
    return x
