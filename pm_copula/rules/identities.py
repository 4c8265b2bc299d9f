"""A column that is a linear function of others, such as a total, up to their rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.closed_form.core.gaussian import patterns
from pm_copula.data.column import DOUBLE_ERROR, Column
from pm_copula.rules.relation import Relation, confine
from pm_copula.rules.shapes import Shape

# Keeps the correlation of exactly dependent columns positive definite.
RIDGE = 1e-11
# An identity leaves less than this share of a column's variance. More is mere correlation.
MOST_UNEXPLAINED = 0.02
# Rounding to a step has a twelfth of its square as variance. A sample may show this many times it.
ROUNDING_ALLOWANCE = 2.0
# A term counts if its weight is this many standard errors from zero.
LEAST_T = 5.0
# Rows beyond the number of columns, without which any column would follow from the others.
SPARE_ROWS = 10
# Fewer complete rows than this share show the weights of a rounded identity too roughly.
SPARE_SHARE = 0.05
MOST_COLUMNS_ONE_BY_ONE = 200
MOST_NEIGHBOURS = 16
MOST_IDENTITIES = 30
MOST_ATTEMPTS = 100
# Rough weights add a little to the misses.
ROUGHLY = 0.8
ALL_DIGITS = 17
SHOWN_TERMS = 8


@dataclass(frozen=True)
class Identity(Relation):
    """The ``terms`` times their ``weights`` add up to ``constant``, within ``tolerance``.

    The last term has the weight -1, so it is the others' sum less the constant. ``noise`` is the
    part of the tolerance that floating-point error takes. ``priority`` lists the terms in the order
    in which they are solved for: the first is the one that is not modelled.
    """

    terms: Index
    weights: Array
    constant: float
    tolerance: float
    noise: float
    priority: tuple[int, ...] = ()

    @property
    def columns(self) -> list[int]:
        """The terms."""
        return self.terms.tolist()

    @property
    def targets(self) -> list[int]:
        """The term that is not modelled."""
        return list(self.priority[:1])

    @property
    def inputs(self) -> list[int]:
        """The others."""
        return list(self.priority[1:])

    @property
    def is_sum(self) -> bool:
        """Whether the target rises with each input."""
        signs = np.sign(self.weights)
        return bool(np.sum(signs == signs[self.terms == self.priority[0]]) == 1)

    @property
    def exact(self) -> bool:
        """Whether no rounding stands between the terms."""
        return self.tolerance <= 2 * self.noise

    def choices(self, cells: Array, shapes: Sequence[Shape]) -> list["Identity"]:
        """Return the rule with each term that can be left out, the widest first."""
        own = [shapes[j] for j in self.terms]
        grain = (abs(self.weights) * [shape.grain for shape in own]).round(9)
        spread = abs(self.weights) * [shape.column.profile.std() for shape in own]
        # The term that was worked out is the finest whose rounding accounts for every miss.
        miss = np.nanmax(abs(cells[:, self.terms] @ self.weights - self.constant)) - self.noise
        suited = grain == grain[grain / 2 >= ROUGHLY * miss].min(initial=grain.max())
        ranked = self.terms[np.lexsort([-spread, grain])].tolist()
        return [
            replace(self, priority=(j, *(i for i in ranked if i != j)))
            for j in ranked
            if j in self.terms[suited]
        ]

    def broken(self, cells: Array) -> Mask:
        """Mark the rows that miss by more than the tolerance."""
        terms = cells[:, self.terms] * self.weights
        # New rows may be larger than those that set the noise.
        tolerance = self.tolerance + DOUBLE_ERROR * abs(terms).sum(axis=1)
        return abs(terms.sum(axis=1) - self.constant) > tolerance

    def fill(self, cells: Array, shapes: Sequence[Shape]) -> None:
        """Solve for a row's only missing term."""
        missing = np.isnan(cells[:, self.terms])
        missing &= missing.sum(axis=1, keepdims=True) == 1
        for place in np.flatnonzero(missing.any(axis=0)):
            j, weight, rows = self.terms[place], self.weights[place], missing[:, place]
            others = np.nan_to_num(cells[np.ix_(rows, self.terms)]) * self.weights
            exact = ((self.constant - others.sum(axis=1)) / weight).clip(*shapes[j].solved_limits)
            nearest = shapes[j].nearest(exact)
            # The other cells outrank a step, as far as the column's type can hold the result.
            held = exact if shapes[j].column.integer_type is None else exact.round()
            held = nearest if shapes[j].is_scale else held
            off_step = abs(weight * (nearest - exact)) > self.tolerance
            cells[rows, j] = np.where(off_step, held, nearest)

    def unsettled(self, cells: Array) -> Mask:
        """Mark all the missing inputs but the first, which is then solved for."""
        missing = super().unsettled(cells)
        return missing & (missing.cumsum(axis=1) > 1)

    def log_jacobian(self, cells: Array, shapes: Sequence[Shape]) -> Array:
        """Return what it adds to a log density that the target stands in for a missing input."""
        size = dict(zip(self.columns, np.log(abs(self.weights)), strict=True))
        each = [(size[self.targets[0]] - size[j]) * (not shapes[j].is_scale) for j in self.inputs]
        missing = super().unsettled(cells)
        return np.take(each, missing.argmax(axis=1)) * missing.any(axis=1)

    def narrow(self, low: Array, high: Array) -> None:
        """Keep each term to what the others can make up."""
        least, most = np.sort([end[:, self.terms] * self.weights for end in (low, high)], axis=0)
        for place, (j, weight) in enumerate(zip(self.terms, self.weights, strict=True)):
            smallest = self.constant - np.delete(most, place, 1).sum(axis=1) - self.tolerance
            largest = self.constant - np.delete(least, place, 1).sum(axis=1) + self.tolerance
            confine(low, high, j, *np.sort([smallest / weight, largest / weight], axis=0))

    def described(self, columns: Sequence[Column]) -> str:
        """Write the equation."""
        *parts, total = (str(columns[j].name) for j in self.columns)
        terms = list(map(_term, self.weights[:-1], parts))
        if len(terms) > SHOWN_TERMS:
            terms[SHOWN_TERMS:] = [f"+ {len(terms) - SHOWN_TERMS} more"]
        if self.constant:
            terms.append(f"{'+' if self.constant < 0 else '-'} {abs(self.constant):g}")
        terms.sort(key=lambda term: term[0] == "-")
        equation = f"{total} = {' '.join(terms).removeprefix('+ ')}"
        return equation if self.exact else f"{equation}, up to rounding"


def solve_jointly(rules: Sequence[Identity], cells: Array, shapes: Sequence[Shape]) -> None:
    """Fill in what only several rules settle together, as a sum and a difference do their parts."""
    if len(rules) < 2:
        return
    rows = np.flatnonzero(np.sum([rule.unsettled(cells).any(axis=1) for rule in rules], 0) > 1)
    if len(rows) == 0:
        return
    weights = np.zeros((len(rules), cells.shape[1]))
    for own, rule in zip(weights, rules, strict=True):
        own[rule.terms] = rule.weights
    rest = [rule.constant for rule in rules] - np.nan_to_num(cells[rows]) @ weights.T
    for alike, missing in patterns(np.isnan(cells[rows]) & weights.any(axis=0)):
        inverse = np.linalg.pinv(weights[:, missing])
        is_settled = np.isclose(np.vecdot(inverse, weights.T[missing]), 1, rtol=1e-9)
        for j, row in zip(missing[is_settled], inverse[is_settled], strict=True):
            cells[rows[alike], j] = shapes[j].nearest(rest[alike] @ row)


def _term(weight: float, name: str) -> str:
    size = abs(weight)
    divisor = round(1 / size)
    if divisor and size == 1 / divisor:
        term = name if divisor == 1 else f"{name} / {divisor}"
    else:
        term = f"{size:g} × {name}"
    return f"{'-' if weight < 0 else '+'} {term}"


def find_identities(values: Array, numbers: Index, steps: Array, errors: Array) -> list[Identity]:
    """Find independent identities among the columns ``numbers``.

    ``steps`` are all columns' roundings, and ``errors`` their floating-point errors. Where too few
    rows have every column, each column is also tried with its neighbours.
    """
    spare = max(SPARE_ROWS, int(SPARE_SHARE * len(values)))
    columns, complete = _with_enough_rows(values, numbers, None, SPARE_ROWS)
    found = _among(columns, complete, steps, errors)
    whole_rows = np.count_nonzero(~np.isnan(values).T[numbers].any(axis=0))
    if whole_rows > len(numbers) + spare or not 1 < len(numbers) <= MOST_COLUMNS_ONE_BY_ONE:
        return found
    for nearest_first in _neighbours(values[:, numbers]):
        columns, complete = _with_enough_rows(values, numbers, nearest_first, spare)
        for rule in _among(columns, complete, steps, errors):
            if len(found) < MOST_IDENTITIES and _are_independent([*found, rule], values):
                found.append(rule)
    return found


def _neighbours(values: Array) -> Index:
    """For each column, list the nearest ones by correlation, and again by place in the table."""
    present = ~np.isnan(values)
    mean = divide(np.nansum(values, axis=0), present.sum(axis=0))
    centred = np.where(present, values - mean, 0)
    centred = divide(centred, np.linalg.norm(centred, axis=0))
    place = np.arange(values.shape[1])
    distances = np.vstack([-abs(centred.T @ centred), abs(place[:, None] - place)])
    return np.argsort(distances, axis=1, kind="stable")[:, :MOST_NEIGHBOURS]


def _are_independent(rules: list[Identity], values: Array) -> bool:
    weights = np.zeros((len(rules), values.shape[1]))
    for row, rule in zip(weights, rules, strict=True):
        row[rule.terms] = rule.weights * np.nanstd(values[:, rule.terms], axis=0)
        row /= np.linalg.norm(row)
    # Two estimates of one rounded identity differ by about what it leaves unexplained.
    return bool(np.linalg.svd(weights, compute_uv=False)[-1] ** 2 > MOST_UNEXPLAINED / 10)


def _among(columns: Index, complete: Array, steps: Array, errors: Array) -> list[Identity]:
    """Find the identities in the ``complete`` rows of some columns.

    A Cholesky factor regresses each column on the earlier ones. A column that they explain is taken
    out, so that the rest stay independent and each identity is unique.
    """
    if len(columns) < 2:
        return []
    search = _Search(columns, complete, errors[columns])
    found: list[Identity] = []
    kept = np.arange(len(columns))
    # Exact ones go first, or else a small term of one would pass for rounding.
    for rounding in (np.zeros(len(columns)), steps[columns]):
        tried: set[int] = set()
        while len(found) < MOST_IDENTITIES and (rule := search.next(kept, rounding, tried)):
            found.append(rule)
            kept = kept[columns[kept] != rule.terms[-1]]
    return found


@dataclass(frozen=True)
class _Search:
    """Some of a table's ``columns``, their ``complete`` rows and their floating-point errors."""

    columns: Index
    complete: Array
    errors: Array

    @cached_property
    def covariance(self) -> Array:
        centred = self.complete - self.complete.mean(axis=0)
        return centred.T @ centred / len(centred)

    @cached_property
    def _factors(self) -> dict[int, Array]:
        """The last factor, by its size: ``kept`` changes only by losing a column."""
        return {}

    def _factor(self, kept: Index) -> Array:
        if len(kept) not in self._factors:
            sd = np.sqrt(self.covariance.diagonal()[kept])
            correlation = self.covariance[np.ix_(kept, kept)] / np.outer(sd, sd)
            self._factors.clear()
            self._factors[len(kept)] = np.linalg.cholesky(correlation + RIDGE * np.eye(len(kept)))
        return self._factors[len(kept)]

    def next(self, kept: Index, steps: Array, tried: set[int]) -> Identity | None:
        """Find the first of the ``kept`` columns that the earlier explain, and add to ``tried``."""
        factor = self._factor(kept)
        suspects = np.flatnonzero(factor.diagonal() ** 2 < MOST_UNEXPLAINED)
        if len(suspects) == 0:
            return None
        # Row j has the weights that leave of column j a residual with unit variance.
        whitener = solve_triangular(factor, np.eye(len(kept)), lower=True)
        grain = (steps**2 / 12 + self.errors**2) / self.covariance.diagonal() + 2 * RIDGE
        within_rounding = ROUNDING_ALLOWANCE * whitener[suspects] ** 2 @ grain[kept] > 1
        for j in suspects[within_rounding]:
            if kept[j] in tried or len(tried) == MOST_ATTEMPTS:
                continue
            tried.add(kept[j])
            error = np.sqrt((whitener[:j, :j] ** 2).sum(axis=0) / (len(self.complete) - j))
            terms = np.append(kept[:j][abs(whitener[j, :j]) > LEAST_T * error], kept[j])
            rule = _simplest(
                self.columns[terms], self.complete[:, terms], steps[terms], self.errors[terms]
            )
            if rule is not None:
                return rule
        return None


def _with_enough_rows(
    values: Array, columns: Index, order: Index | None, spare: int
) -> tuple[Index, Array]:
    """Take columns while enough rows are complete: in ``order``, or else the fullest first.

    Returns those of them that vary, and the complete rows.
    """
    gaps = np.isnan(values).T[columns]
    order = np.argsort(gaps.sum(axis=1), kind="stable") if order is None else order
    complete = ~np.logical_or.accumulate(gaps[order])
    count = np.count_nonzero(complete.sum(axis=1) > np.arange(len(order)) + spare)
    if count == 0:
        return columns[:0], values[:0, :0]
    columns = columns[np.sort(order[:count])]
    cells = values.T[columns].compress(complete[count - 1], axis=1)
    varies = np.ptp(cells, axis=1) > 0
    return columns[varies], cells[varies].T


def _simplest(terms: Index, values: Array, steps: Array, errors: Array) -> Identity | None:
    """Regress the last column on the others, with as few digits as keep every row in tolerance."""
    if len(terms) < 2:
        return None
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    slopes = np.linalg.lstsq(standard[:, :-1], standard[:, -1])[0]
    slopes *= values[:, -1].std() / values[:, :-1].std(axis=0)
    best = np.append(slopes, -1.0)
    least_spread = (values @ best).std()
    for digits in range(1, ALL_DIGITS + 1):
        weights = np.array([_with_digits(weight, digits) for weight in best])
        noise = abs(weights) @ errors
        tolerance = abs(weights) @ steps / 2 + noise
        sums = values @ weights
        # Simpler weights may fit a little worse: by what chance allows for so many terms and rows.
        plausible = sums.std() <= least_spread * (1 + LEAST_T * len(terms) / len(values)) + noise
        constant = _roundest(sums, tolerance, noise)
        if plausible and constant is not None:
            return Identity(terms, weights, constant, tolerance, noise)
    return None


def _with_digits(weight: float, digits: int) -> float:
    """Round a weight, or its reciprocal if that comes closer, as in a mean of three."""
    rounded = float(f"{weight:.{digits}g}")
    divisor = round(float(f"{1 / weight:.{digits}g}")) if 0 < abs(weight) < 1 else 1
    return min(rounded, 1 / divisor, key=lambda candidate: abs(candidate - weight))


def _roundest(sums: Array, tolerance: float, noise: float) -> float | None:
    """Return the number with fewest digits that is near the sums' mean, and within reach of all."""
    low, high = sums.max() - tolerance, sums.min() + tolerance
    mean = sums.mean()
    near = LEAST_T * sums.std() / np.sqrt(len(sums)) + noise
    rounded = [0.0, *(float(f"{mean:.{digits}g}") for digits in range(1, ALL_DIGITS + 1))]
    plausible = [constant for constant in rounded if abs(constant - mean) <= near]
    return next((c for c in (*plausible, (low + high) / 2) if low <= c <= high), None)
