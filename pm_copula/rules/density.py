"""The density of a table that has rules: one of its free columns, seen through the recoding."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, log, log_sum
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.density import Density, ParameterDraws, Typicality
from pm_copula.rules.completions import (
    DONORS_TRIED,
    MOST_KEPT,
    Completions,
    completions,
    distinct_rows,
)
from pm_copula.rules.flags import OneFlag
from pm_copula.rules.gaps import GapTrees
from pm_copula.rules.heaps import Catchments, Heaps
from pm_copula.rules.identities import Identity
from pm_copula.rules.lookups import Lookup
from pm_copula.rules.one_column import Range
from pm_copula.rules.orders import Order, is_wide
from pm_copula.rules.recoding import Recoding
from pm_copula.rules.shapes import Shape

# What a broken rule takes off a log density, in every class alike.
BROKEN = 100.0
# Heaps are placed among this many draws, and fewer in a wide table.
REFERENCE_ROWS = (4_000, 20_000)
REFERENCE_CELLS = 500_000
# So many equal rows share the completions of one search, or more where they are thousands.
ROWS_A_SEARCH = 8
MOST_DONORS = 100_000
# The tries at a row that breaks a rule, in each round.
TRIES = (1, 4, 16)


@dataclass(frozen=True)
class RuledDensity:
    """The ``free`` density of a recoded table. Its ``gaps`` are known if some heaps have any."""

    free: Density
    recoding: Recoding
    gaps: GapTrees | None = None

    @classmethod
    def of(cls, density: Density) -> "RuledDensity":
        """Return a density with its rules, which may be none."""
        return density if isinstance(density, cls) else cls(density, Recoding.plain(density.schema))

    @property
    def schema(self) -> Schema:
        """The table's own columns."""
        return self.recoding.schema

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row."""
        return self.free.cells_per_row + len(self.recoding.columns)

    @property
    def method(self) -> str:
        """That of the free columns."""
        return self.free.method

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at ``rows.label``."""
        return self._summed(rows, lambda rows: self.free.log_density(rows)[:, None])[:, 0]

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the same at every label."""
        if not self.recoding.of_density.relations:
            return self.free.at_labels(rows, exact)
        return self._summed(rows, lambda rows: self.free.at_labels(rows, exact))

    def _summed(self, rows: Rows, evaluate: Any) -> Array:
        """Evaluate the free cells, summed over the completions of rows that need them."""
        recoding = self.recoding.of_density
        if not recoding.relations:
            return evaluate(rows)
        known = recoding.cells(rows.features)
        cells = recoding.settle(known.copy(order="F"))
        values = np.array(evaluate(self._free_rows(rows, cells)))
        stands_in = sum(r.log_jacobian(known, recoding.shapes) for r in recoding.of_kind(Identity))
        unsettled = np.flatnonzero(recoding.unsettled(cells))
        parts = blocks(len(unsettled), MOST_KEPT * self.cells_per_row) if len(unsettled) else ()
        for block in parts:
            own = unsettled[block]
            # Every row tries the same donors, so that its answer is its own.
            ways = completions(recoding, recoding.shapes, cells[own], self._donors, 0 * own)
            if len(ways.owner):
                completed = self._free_rows(rows.take(own[ways.owner]), ways.cells)
                terms = evaluate(completed) + self._log_weights(ways, completed)[:, None]
                found, starts = np.unique(ways.owner, return_index=True)
                values[own[found]] = np.logaddexp.reduceat(terms, starts)
        return values + (stands_in - BROKEN * self._breaks(rows, cells))[:, None]

    def _free_rows(self, rows: Rows, cells: Array) -> Rows:
        return replace(rows, features=self.recoding.hide(cells).take(self.recoding.free, axis=1))

    def _breaks(self, rows: Rows, cells: Array) -> Mask:
        """Mark the rows that break a rule, or have a level that the recoding took for missing."""
        unseen = np.isnan(cells[:, : rows.features.shape[1]]) & ~np.isnan(rows.features)
        return self.recoding.of_density.broken(cells).any(axis=1) | unseen.any(axis=1)

    def _log_weights(self, ways: Completions, rows: Rows) -> Array:
        """Return each completion's share of the donors, over the density of what it borrowed."""
        lent = np.where(ways.borrowed, ways.cells, np.nan).take(self.recoding.free, axis=1)
        first, kind = distinct_rows(lent)
        by_class = self._unconfined.free.at_labels(replace(rows, features=lent).take(first))
        return ways.log_share - log_sum(by_class + log(self._class_shares))[kind]

    @property
    def _class_shares(self) -> Array:
        return self.schema.label.profile if self.schema.label else np.ones(1)

    @property
    def _unconfined(self) -> "RuledDensity":
        return self

    def marginals(self, rows: Rows) -> Array:
        """Return each feature's own log density: its gap's or its choice's, or 0 if worked out."""
        own = self.free.marginals(self.recoding.free_rows(rows))
        values = np.zeros((len(rows), len(self.recoding.columns)))
        values[:, self.recoding.free] = own
        for order in self.recoding.of_kind(Order):
            values[:, order.target] = values[:, order.gap]
        for rule in self.recoding.of_kind(OneFlag):
            values[:, rule.flags] = values[:, [rule.choice]] * (rows.features[:, rule.flags] == 1)
        return np.where(np.isnan(rows.features), 0, values[:, : rows.features.shape[1]])

    def typicality(self, rows: Rows) -> Typicality:
        """Tell how ordinary each row's free cells are. A row that breaks a rule is not."""
        recoding = self.recoding.of_density
        if not recoding.relations:
            return self.free.typicality(rows)
        cells = recoding.settle(recoding.cells(rows.features))
        own = self.free.typicality(self._free_rows(rows, cells))
        return own._replace(surprise=own.surprise + BROKEN * self._breaks(rows, cells))

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the free columns as ``dist`` takes them, and their names."""
        return self.free.encode(self.recoding.free_rows(rows))

    def posterior(self, rng: np.random.Generator, draws: int) -> ParameterDraws:
        """Draw the parameters of the free columns."""
        return _RuledDraws(self, self.free.posterior(rng, draws))

    def within(self, low: Array, high: Array) -> "RuledDensity":
        """Confine the free columns to the draws that can end up in the ranges."""
        asked = np.flatnonzero(np.isfinite(low) | np.isfinite(high)).tolist()
        return self.to_draw({j: Range(low[j], high[j]) for j in asked})

    def to_draw(self, wanted: dict[int, Range]) -> "RuledDensity":
        """Return the density from which labels and features are drawn, perhaps within ranges."""
        free = self._confined(wanted) if wanted else self.free
        return _Variant(free, self.recoding, self.gaps, original=self._unconfined)

    def _confined(self, wanted: dict[int, Range]) -> Density:
        recoding, shapes = self.recoding, self.shapes
        gaps = {order.gap: shapes[order.gap].reach for order in recoding.of_kind(Order)}
        unknown = np.full((1, len(shapes)), np.nan)
        before = recoding.ranges(unknown, gaps)
        # Gaps are taken to be of a usual size, unless the ranges ask for more.
        after = recoding.ranges(unknown, gaps | wanted)
        after = after if after[2][0] < 0 else recoding.ranges(unknown, wanted)
        fixed = [(rule.target, rule.values) for rule in recoding.of_density.of_kind(Lookup)]
        ends = np.tile([-np.inf, np.inf], (len(recoding.free), 1))
        for place, j in enumerate(recoding.free):
            own = Range(after[0][0, j], after[1][0, j])
            narrowed = j in wanted or own.low > before[0][0, j] or own.high < before[1][0, j]
            # A cell that a level may fix within the range is in it, whatever is drawn.
            may_be_fixed = any(
                i == j and ((own.low <= x) & (x <= own.high)).any() for i, x in fixed
            )
            if narrowed and not may_be_fixed and (j in wanted or not shapes[j].column.unordered):
                ends[place] = shapes[j].source_range(own)
        return self.free.within(*ends.T) if np.isfinite(ends).any() else self.free

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features that keep the rules, as far as each row's known ones do."""
        recoding = self.recoding
        known = recoding.settle(recoding.cells(self.schema.values(rows)))
        cells = self._tried(rng, rows, known, mass, recoding.of_density)
        excused = recoding.broken(known)

        def is_wrong(drawn: Array, owner: Index) -> Mask:
            return (recoding.broken(drawn, known[owner]) & ~excused[owner]).any(axis=1)

        wrong = np.flatnonzero(is_wrong(cells, np.arange(len(rows))))
        for tries in TRIES:
            if len(wrong) == 0:
                break
            owner = wrong.repeat(tries)
            again = self._tried(rng, rows.take(owner), known[owner], mass, recoding)
            right = ~is_wrong(again, owner).reshape(-1, tries)
            cells[wrong] = again[tries * np.arange(len(wrong)) + right.argmax(axis=1)]
            wrong = wrong[~right.any(axis=1)]
        if len(wrong):
            cells[wrong] = recoding.nearest(known[wrong], cells[wrong])
        return np.where(np.isnan(rows.features), cells[:, : rows.features.shape[1]], rows.features)

    def _tried(
        self, rng: np.random.Generator, rows: Rows, known: Array, mass: float, heeded: Recoding
    ) -> Array:
        """Draw the free cells given the known ones, and work out the others."""
        cells = self._completed(rng, rows, known, heeded)
        drawn = self.free.draw(rng, self._free_rows(rows, cells), mass)
        return self.recoding.filled(cells, self._shaped(drawn), self.shapes)

    def completed(self, rng: np.random.Generator, rows: Rows) -> Rows:
        """Draw just the features that a row's known, worked-out cells follow from."""
        recoding = self.recoding.of_density
        if not recoding.relations:
            return rows
        cells = self._completed(rng, rows, recoding.settle(recoding.cells(rows.features)), recoding)
        return replace(rows, features=cells[:, : rows.features.shape[1]])

    def _completed(
        self, rng: np.random.Generator, rows: Rows, known: Array, heeded: Recoding
    ) -> Array:
        """Give each unsettled row one of its completions, with a chance that follows its weight."""
        cells = known.copy(order="F")
        unsettled = np.flatnonzero(heeded.unsettled(known))
        if len(unsettled) == 0:
            return cells
        _, kind = distinct_rows(np.c_[known[unsettled], rows.label[unsettled]])
        unsettled, kind = unsettled[np.argsort(kind, kind="stable")], np.sort(kind)
        sharing = int(max(ROWS_A_SEARCH, np.sqrt(len(kind) / (kind[-1] + 1)) / 2))
        count = np.clip(2 * MOST_KEPT * len(unsettled) / sharing, DONORS_TRIED[-1], MOST_DONORS)
        donors = self._shaped(self._reference(rng, int(count)).features)
        for block in blocks(len(unsettled), MOST_KEPT * self.cells_per_row // sharing + 1):
            own, kinds = unsettled[block], kind[block]
            leads = (np.arange(len(own)) - np.searchsorted(kinds, kinds)) % sharing == 0
            first = rng.integers(len(donors), size=leads.sum())
            ways = completions(heeded, self.shapes, known[own[leads]], donors, first)
            if len(ways.owner):
                completed = self._free_rows(rows.take(own[leads][ways.owner]), ways.cells)
                weights = self.free.log_density(completed) + self._log_weights(ways, completed)
                found = np.isin(kinds, kinds[leads][ways.owner])
                chosen = _resampled(rng, weights, kinds[leads][ways.owner], kinds[found])
                cells[own[found]] = ways.cells[chosen]
        return cells

    def _reference(self, rng: np.random.Generator, count: int) -> Rows:
        """Draw rows of the free columns, unshaped, in which each class has its share."""
        rows = Rows.of_features(np.full((count, len(self.recoding.free)), np.nan))
        if self.schema.label:
            levels = (rng.permutation(count) + 0.5) / count
            rows = replace(rows, label=self.schema.label.quantile(levels))
        return replace(rows, features=self._unconfined.free.draw(rng, rows))

    @cached_property
    def _donors(self) -> Array:
        features = self._reference(np.random.default_rng(0), DONORS_TRIED[-1]).features
        return self._shaped(features, self.recoding.shapes)

    def _shaped(self, features: Array, shapes: list[Shape] | None = None) -> Array:
        """Return drawn free features as cells, in the form that their columns have."""
        cells = np.full((len(features), len(self.recoding.columns)), np.nan, order="F")
        for j, x in zip(self.recoding.free, features.T, strict=True):
            cells[:, j] = (shapes or self.shapes)[j].drawn(x)
        return cells

    @cached_property
    def shapes(self) -> list[Shape]:
        """The form of each column, with its heaps placed among the density's own draws."""
        if self._unconfined is not self:
            return self._unconfined.shapes
        recoding, shapes = self.recoding, list(self.recoding.shapes)
        orders = recoding.of_kind(Order)
        if not recoding.has_heaps:
            return shapes
        rng = np.random.default_rng(0)
        count = int(np.clip(REFERENCE_CELLS // len(recoding.free), *REFERENCE_ROWS))
        rows = self._reference(rng, count)
        cells = self._shaped(rows.features, shapes)
        recoding.of_density.settle(cells)
        # Shares are those of the cells that are seen.
        seen = ~np.isnan(recoding.hide(cells, [order.target for order in orders]))
        if self.gaps:
            width = len(self.schema.features)
            values = self.schema.values(replace(rows, features=cells[:, :width]))
            values = self.gaps.drawn(rng, self.schema, values, np.zeros(values.shape, bool))
            seen[:, :width] &= ~np.isnan(values[:, :width])
        cells[:, recoding.free] = np.where(
            seen[:, recoding.free], rows.features, cells[:, recoding.free]
        )
        for order in orders:
            j = order.target
            cells[:, j] = order.exact_target(cells)
            if is_wide(cells[:, order.gap], cells[:, j]) and seen[:, j].any():
                onto = Catchments.onto(recoding.columns[j], cells[seen[:, j], j])
                shapes[j] = replace(shapes[j], catchments=onto)
        for heaps in recoding.of_kind(Heaps):
            j = heaps.column
            catchments = heaps.catchments(shapes[j].modelled, cells[seen[:, j], j])
            shapes[j] = replace(shapes[j], catchments=catchments)
        return shapes


def ruled(free: Density, recoding: Recoding, gaps: GapTrees | None = None) -> Density:
    """Return the density of a whole table, which without rules is that of its free columns."""
    return RuledDensity(free, recoding, gaps) if recoding.rules else free


def free_density(density: Density) -> Any:
    """Return the density of the free columns."""
    return RuledDensity.of(density).free


def recoding_of(density: Density) -> Recoding:
    """Return the way from a table to a density's free columns."""
    return RuledDensity.of(density).recoding


@dataclass(frozen=True)
class _Variant(RuledDensity):
    """A confined density, or a draw of one, whose heaps and donors are those of the original."""

    original: RuledDensity = field(kw_only=True)

    @property
    def _unconfined(self) -> RuledDensity:
        return self.original

    @property
    def _donors(self) -> Array:  # type: ignore[override]
        return self.original._donors

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the log density in each class, which is to be drawn and so must keep its rules."""
        values = super().at_labels(rows, exact)
        label = len(self.schema.columns) - 1
        if rules := [
            r for r in self.recoding.relations if label in r.columns and self.schema.label
        ]:
            cells = self.recoding.of_density.settle(self.recoding.cells(rows.features))
            for k, column in enumerate(values.T):
                cells[:, label] = k
                column -= BROKEN * np.any([rule.broken(cells) for rule in rules], axis=0)
        return values


@dataclass(frozen=True)
class _RuledDraws:
    density: RuledDensity
    draws: ParameterDraws

    def variables(self) -> xr.Dataset:
        return self.draws.variables()

    def replicated(self, rng: np.random.Generator, rows: Rows) -> Iterator[tuple[Array, Array]]:
        own, free = self.density, self.density.recoding.free_rows(rows)
        blank = replace(rows, features=np.full(rows.features.shape, np.nan))
        # What the rules add to a log density is found once, since completing rows is costly.
        whole, part = own.log_density(rows), own.free.log_density(free)
        added = np.subtract(whole, part, out=np.zeros(len(rows)), where=np.isfinite(part))
        for drawn in self:
            yield drawn.free.log_density(free) + added, drawn.draw(rng, blank)

    def __iter__(self) -> Iterator[RuledDensity]:
        own = self.density
        return (_Variant(free, own.recoding, own.gaps, original=own) for free in self.draws)


def _resampled(rng: np.random.Generator, log_weights: Array, kinds: Index, wanted: Index) -> Index:
    """Choose a position of each ``wanted`` kind, among rising ``kinds``, by its weight."""
    distinct, starts, sizes = np.unique(kinds, return_index=True, return_counts=True)
    log_weights = log_weights.clip(min=-1e300)
    shares = np.exp(log_weights - np.maximum.reduceat(log_weights, starts).repeat(sizes))
    through = np.cumsum(shares / np.add.reduceat(shares, starts).repeat(sizes))
    number = np.searchsorted(distinct, wanted)
    chosen = np.searchsorted(through, number + rng.random(len(wanted)))
    return chosen.clip(starts[number], (starts + sizes)[number] - 1)
