"""The quantiles and rounding of columns of numbers, which shape synthetic rows.

A profile is saved with the model, so it holds no row's value but the extremes and point masses.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.data.column import Column
from pm_copula.data.column_types import ColumnReader
from pm_copula.data.privacy import is_private

QUANTILES = 101
# Quantiles run through the means of groups of this many rows, and as many make a point mass.
# Even, so that the mean of evenly spaced values is none of them.
GROUP = 4
MAX_DECIMALS = 6
SECONDS_IN_STEPS = (86400.0, 3600.0, 60.0, 1.0, 1e-3)


def profiled(columns: Sequence[Column], sample: Array, once: Array | None = None) -> list[Column]:
    """Complete columns that know only their extremes, from a ``(rows, columns)`` sample.

    ``once`` is the sample without each person's repeats, which would pass for point masses.
    """
    numbers = [j for j, column in enumerate(columns) if column.form != "level"]
    done = list(columns)
    if not numbers:
        return done
    extremes = np.array([columns[j].profile[[0, -1]] for j in numbers])
    values = sample.T[numbers].astype(float, copy=False)
    values.sort(axis=1)
    count = (~np.isnan(values)).sum(axis=1, keepdims=True)
    steps = _steps([columns[j] for j in numbers], np.hstack([extremes, values]))
    if once is not None:
        has_repeats = np.isnan(once).sum(axis=0)[numbers] > len(sample) - count[:, 0]
        for i in np.flatnonzero(has_repeats).tolist():
            _spread_out(values[i, : count[i, 0]], once[:, numbers[i]])
    quantiles = _quantiles(values, count, extremes)
    powers = _end_powers(values, count, quantiles)
    for i, j in enumerate(numbers):
        done[j] = replace(columns[j], profile=quantiles[i], step=steps[i], end_powers=powers[i])
    return done


def reweighted(column: Column, values: Array, weight: Array) -> Column:
    """Give a column the shares or quantiles of the population that weighted values stand for."""
    known = ~np.isnan(values)
    values, weight = values[known], weight[known] / weight[known].sum()
    if len(values) == 0:
        return column
    if column.levels:
        # A level that the sample lacks keeps its share of the table.
        shares = np.bincount(values.astype(np.intp), weight, len(column.levels))
        shares = np.where(shares > 0, shares, column.profile)
        return replace(column, profile=shares / shares.sum())
    order = np.argsort(values)
    even = np.linspace(0, 1, QUANTILES)
    level = np.interp(even, np.cumsum(weight[order]), np.linspace(0, 1, len(order)))
    inner = column.quantile(level[1:-1])
    return replace(column, profile=np.r_[column.profile[0], inner, column.profile[-1]])


def described(values: pd.Series, kind: str | None) -> Column:
    """Describe one column of a declared kind, profile included."""
    column = ColumnReader({values.name: kind} if kind else {}).column(values)
    return profiled([column], column.encode(values)[:, None])[0]


def _spread_out(rising: Array, once: Array) -> None:
    """Spread the repeats of each private value evenly, half way to its neighbours, in place."""
    starts = np.flatnonzero(np.concatenate([[True], rising[1:] > rising[:-1], [True]]))
    distinct, count = rising[starts[:-1]], starts[1:] - starts[:-1]
    edges = np.concatenate([distinct[:1], (distinct[1:] + distinct[:-1]) / 2, distinct[-1:]])
    is_spread = count > 1
    is_spread[is_spread] = is_private(distinct[is_spread], once)
    own = np.flatnonzero(is_spread.repeat(count))
    rising[own] = np.interp(own + 0.5, starts, edges)


def _at(values: Array, rank: Array) -> Array:
    """Return each column's values at its own ranks, or at the nearest that exist."""
    return np.take_along_axis(values, rank.astype(np.intp).clip(0, values.shape[1] - 1), axis=1)


def _quantiles(values: Array, count: Index, extremes: Array) -> Array:
    """Return ``(columns, QUANTILES)`` from sorted ``(columns, rows)`` that end in NaN."""
    low, high = extremes[:, :1], extremes[:, 1:]
    levels = np.linspace(0, 1, QUANTILES)
    rank = levels * (count - 1)
    inner_rank = rank.clip(1, count - 2)
    inner = _between_group_means(values, count, inner_rank, extremes)
    smooth = inner + (rank - inner_rank) * np.where(rank < 1, inner - low, high - inner)
    smooth = np.where(count >= GROUP + 2, smooth, low + levels * (high - low))

    nearest = np.rint(rank)
    value = _at(values, nearest)
    at_extreme = (value == low) | (value == high)
    exact = _is_shared(values, count, nearest, GROUP)
    exact |= at_extreme & _is_shared(values, count, nearest, 2)
    quantiles = np.sort(np.where(exact, value, smooth), axis=1)
    quantiles[:, [0, -1]] = extremes
    return quantiles


def _is_shared(values: Array, count: Index, rank: Array, rows: int) -> Mask:
    """Tell whether at least so many rows have the value at each rank."""
    shared = np.zeros(rank.shape, bool)
    for first in (rank - shift for shift in range(rows)):
        inside = (first >= 0) & (first + rows <= count)
        shared |= inside & (_at(values, first) == _at(values, first + rows - 1))
    return shared


def _between_group_means(values: Array, count: Index, rank: Array, extremes: Array) -> Array:
    """Interpolate between the means of disjoint groups of ranks, which leave out the extremes."""
    groups = ((count - 2) // GROUP).clip(min=1)
    spacing = np.maximum((count - 2 - GROUP) / (groups - 1).clip(min=1), GROUP)
    first_centre = 1 + (GROUP - 1) / 2
    left = np.floor((rank - first_centre) / spacing).clip(0, (groups - 2).clip(min=0))
    right = np.minimum(left + 1, groups - 1)
    starts = [np.rint(1 + group * spacing) for group in (left, right)]
    below, above = (sum(_at(values, start + i) for i in range(GROUP)) / GROUP for start in starts)
    share = divide(rank - starts[0] - (GROUP - 1) / 2, starts[1] - starts[0])
    line = below + share * (above - below)
    # Beyond the outermost means the line goes on, but no more steeply than towards the extreme.
    to_low = below + (extremes[:, :1] - below) * (1 - rank / first_centre)
    to_high = above + (extremes[:, 1:] - above) * (1 - (count - 1 - rank) / first_centre)
    line = np.where(rank < first_centre, np.maximum(line, to_low), line)
    return np.where(count - 1 - rank < first_centre, np.minimum(line, to_high), line)


def _end_powers(values: Array, count: Index, quantiles: Array) -> list[tuple[float, float]]:
    """Find the powers that give the outermost percent on each side its mean."""
    percent = count[:, 0] / (QUANTILES - 1)
    outermost = np.arange(int(percent.max()) + 1)[None]
    sides = []
    for rank, inner, outer in ((outermost, 1, 0), (count - 1 - outermost, -2, -1)):
        excess = np.nan_to_num(_at(values, rank) - quantiles[:, [inner]])
        share = divide(excess, quantiles[:, [outer]] - quantiles[:, [inner]]).clip(min=0)
        # The mean of u ** power is 1 / (power + 1). A sample may have nothing near the extreme.
        powers = (percent / share.sum(axis=1).clip(min=1e-6) - 1).clip(min=1)
        # More digits would let the second greatest value be worked out.
        sides.append([float(f"{power:.2g}") for power in powers])
    return list(zip(*sides, strict=True))


def _steps(columns: Sequence[Column], values: Array) -> list[float]:
    """Find the coarsest decimal place, or unit of time, that each row of ``values`` keeps to."""
    values = np.nan_to_num(values, copy=False)
    steps = np.zeros(len(columns))
    single = np.array([column.is_single_precision for column in columns])
    times = np.array([column.form in ("date", "duration") for column in columns])
    for j in np.flatnonzero(times):
        steps[j] = next((size for size in SECONDS_IN_STEPS if not np.any(values[j] % size)), 0)
    undecided = np.flatnonzero(~times)
    for decimals in range(MAX_DECIMALS + 1):
        part = values[undecided]
        rounded = part.round(decimals)
        rounded[single[undecided]] = rounded[single[undecided]].astype(np.float32)
        # Rounding a huge number to decimals can change its last bit.
        exact = ((rounded == part) | (part == np.floor(part))).all(axis=1)
        steps[undecided[exact]] = 10.0**-decimals
        undecided = undecided[~exact]
    return steps.tolist()
