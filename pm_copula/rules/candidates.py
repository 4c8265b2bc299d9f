"""The rules that a sample of the training rows obeys, where that is unlikely to be chance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.special import ndtr, ndtri

from pm_copula.closed_form.core.arrays import Array, Index, divide
from pm_copula.data.column import DOUBLE_ERROR, SINGLE_ERROR, Column
from pm_copula.data.limits import MAX_UNDECLARED_LEVELS
from pm_copula.data.privacy import SEVERAL_PEOPLE, once_each
from pm_copula.data.schema import Rows, Schema
from pm_copula.rules.identities import Identity, find_identities
from pm_copula.rules.lookups import Groups, Lookup
from pm_copula.rules.one_column import DAY, Ceiling, ColumnRule, Months, Step, Weekdays
from pm_copula.rules.orders import Order, find_orders
from pm_copula.rules.rule import Rule, is_beyond_chance
from pm_copula.rules.shapes import SCALE_STEPS

# A column that is this near to constant is determined by almost anything.
LEAST_VARIETY = 0.005
MOST_LOOKUPS = 200
# A fitted density is smoother than the rows. This much noise in normal scores stands in for it.
BLUR = 0.25
BLURRED_ROWS = 4_000
# The narrowest gaps of an order, up to this share, must reach half way to zero.
NARROWEST = 0.05


@dataclass(frozen=True)
class RuleSample:
    """Some training rows, in which to look for rules."""

    schema: Schema
    rows: Rows

    @cached_property
    def values(self) -> Array:
        """The rows as ``(rows, columns)``."""
        return np.asfortranarray(self.schema.values(self.rows))

    @cached_property
    def once(self) -> Array:
        """The same without each person's repeats."""
        return once_each(self.values, self.schema.columns, self.rows.group)

    def once_each(self, cells: Array, columns: Sequence[Column]) -> Array:
        """Blank each person's repeats in the rows' recoded cells."""
        width, once = self.values.shape[1], self.once
        if len(columns) > width:
            once = once_each(np.c_[self.values, cells[:, width:]], columns, self.rows.group)
        return np.where(np.isnan(once), np.nan, cells)

    @cached_property
    def _counted(self) -> list[tuple[Array, Array]]:
        return [np.unique(x[~np.isnan(x)], return_counts=True) for x in self.values.T]

    def column_rules(self) -> list[ColumnRule]:
        """Return each feature's own rules."""
        each = zip(self.schema.features, self._counted, strict=False)
        return [rule for j, (c, counted) in enumerate(each) for rule in own_rules(j, c, *counted)]

    def identities(self, steps: Array) -> list[Identity]:
        """Return the linear functions among the numbers and booleans."""
        features = self.schema.features
        numbers = [j for j, c in enumerate(features) if not c.levels or _is_boolean(c)]
        errors = [
            (SINGLE_ERROR if c.is_single_precision else DOUBLE_ERROR) * abs(c.profile).max()
            for c in features
        ]
        found = find_identities(self.values, np.array(numbers, np.intp), steps, np.array(errors))
        return [rule for rule in found if self._is_beyond_chance(rule)]

    def orders(self) -> list[Order]:
        """Return the orders between features that may have one unit."""
        features = self.schema.features
        numbers: dict[tuple, int] = {}
        kinds = [
            -1 if c.unordered or len(distinct) <= 2 else numbers.setdefault(_kind(c), len(numbers))
            for c, (distinct, _) in zip(features, self._counted, strict=False)
        ]
        found = find_orders(self.values[:, : len(features)], np.array(kinds))
        return [rule for rule in found if self._is_tight(rule) and self._is_beyond_chance(rule)]

    def _is_tight(self, order: Order) -> bool:
        """Tell whether gaps press against zero, which those between unrelated units do not."""
        gaps = order.gaps(self.values)
        gaps = gaps[~np.isnan(gaps)]
        column = self.schema.features[order.target]
        if len(gaps) == 0 or column.form != "number":
            return len(gaps) > 0
        return bool(gaps.min() <= max(1.5 * column.step, np.quantile(gaps, NARROWEST) / 2))

    def _is_beyond_chance(self, rule: Rule) -> bool:
        """Tell whether blurred rows break a rule so often that real ones did not just miss."""
        columns = rule.columns
        complete = ~np.isnan(self.values[:, columns]).any(axis=1)
        # Some rows were bound to fit, and a person's repeats tell nothing new.
        rows = np.sum(complete & ~np.isnan(self.once[:, columns]).all(axis=1)) - len(columns)
        if rows <= 0:
            return False
        cells = np.zeros((BLURRED_ROWS, self.values.shape[1]), order="F")
        cells[:, columns] = blurred(self.values[:, columns][resized(np.flatnonzero(complete))])
        count = rule.broken(cells).sum()
        rate = max(count - 2 * np.sqrt(count), 0) / BLURRED_ROWS
        # Longer sums are far more numerous, but also far less likely to hold by chance.
        rivals = float(len(self.schema.features)) ** min(len(columns), 3)
        return bool(is_beyond_chance(rows * np.log1p(-rate), rivals))

    def lookups(self) -> list[Lookup]:
        """Return what columns of few values settle about the others, the label's rules first."""
        columns = self.schema.columns
        variety = [1 - np.sum(divide(n, n.sum()) ** 2) for _, n in self._counted]
        varied = np.flatnonzero(np.greater(variety, LEAST_VARIETY))
        gappy = np.flatnonzero(np.isnan(self.values).any(axis=0))
        sources = self._sources()
        label = len(columns) - 1 if self.schema.label else -1

        def of_source(j: int) -> Iterator[Lookup]:
            groups = Groups.of(self.values, j, self.once[:, j])
            targets, rivals = varied[varied != j], len(sources) * len(varied)
            yield from groups.blank(gappy[gappy != j], len(sources) * len(gappy))
            if j == label:
                return
            determined = list(groups.determined(targets, columns, rivals))
            yield from determined
            if columns[j].levels or len(groups.keys) <= SCALE_STEPS:
                others = np.setdiff1d(targets, [rule.target for rule in determined])
                yield from groups.fixed(others, rivals)

        found = list(islice((rule for j in sources for rule in of_source(j)), MOST_LOOKUPS))
        if label not in sources:
            return found
        # These bear on draws alone, so that one which holds by chance does no harm.
        by_class = Groups.of(self.values, label, self.once[:, label])
        return [*by_class.constant(varied[varied != label]), *found]

    def _sources(self) -> list[int]:
        """List the columns that can act as levels: the label, levels, numbers; coarsest first."""
        columns, ranks = self.schema.columns, {}
        for j, (column, (distinct, counts)) in enumerate(zip(columns, self._counted, strict=True)):
            few = len(distinct) <= min(MAX_UNDECLARED_LEVELS, counts.sum() / SEVERAL_PEOPLE)
            if len(distinct) > 1 and (column.levels or (few and column.step >= 1)):
                ranks[j] = j < len(self.schema.features), not column.levels, len(distinct)
        return sorted(ranks, key=ranks.__getitem__)


def own_rules(j: int, column: Column, distinct: Array, counts: Array) -> Sequence[ColumnRule]:
    """Return the rules of a column with these counted values, in the order in which they apply."""
    # A model draws no other values than a few that fill a column.
    if column.levels or len(distinct) <= 2:
        return []
    months = Months.found(j, distinct) if column.form == "date" else None
    step = months or Step.found(j, distinct, column.step)
    grain = step.grain if step else column.step
    found: list[ColumnRule | None] = [step]
    if column.form == "number" and column.bounds[1] == np.inf:
        found.insert(0, Ceiling.found(j, distinct.repeat(counts), grain))
    if column.form == "date" and grain < 7 * DAY:
        found.append(Weekdays.found(j, distinct, column.step))
    return [rule for rule in found if rule is not None]


def resized(rows: Index) -> Index:
    """Thin or repeat rows, to as many as are blurred."""
    return rows[np.arange(BLURRED_ROWS) * len(rows) // BLURRED_ROWS]


def blurred(values: Array, jointly: bool = False) -> Array:
    """Exchange each cell for one of a near rank in its column, and a missing one for any.

    If that is done ``jointly``, the columns keep their correlation and lose only finer structure.
    """
    rng = np.random.default_rng(0)
    scores, noise = rng.normal(size=(2, *values.shape))
    for own, x in zip(scores.T, values.T, strict=True):
        known = rng.permutation(np.flatnonzero(~np.isnan(x)))
        levels = (np.arange(len(known)) + 0.5) / len(known)
        own[known[np.argsort(x[known], kind="stable")]] = ndtri(levels)
    noise = rng.permutation(scores) if jointly else noise
    levels = ndtr(np.sqrt(1 - BLUR**2) * scores + BLUR * noise)
    ranks = (levels * (~np.isnan(values)).sum(axis=0)).astype(np.intp)
    return np.take_along_axis(np.sort(values, axis=0), ranks, axis=0)


def _is_boolean(column: Column) -> bool:
    return column.levels == (False, True)


def _kind(column: Column) -> tuple:
    return column.form, column.zone, column.levels, column.form == "period" and column.dtype
