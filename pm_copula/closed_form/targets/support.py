"""Which targets are possible: the values that have a probability, and the ends of the range."""

from collections.abc import Callable

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.closed_form.marginals.point_masses import DISCRETE, Declared, point_masses

Bounds = tuple[float, float]
OPEN = (-np.inf, np.inf)
FEW_VALUES, _ = DISCRETE[-1]
# A count of a longer range has a density, whose draws are rounded.
LONGEST_COUNT = 200
# So many rows tell point masses apart as well as any more would.
MOST_ROWS = 100_000
# An extreme is a point mass, as of top-coded incomes, if so many times as common as its neighbours.
PILE_HEIGHT = 4
NEIGHBOURS = 4
# The targets stop at an extreme that holds this share of the rows, and at least so many.
END_SHARE = 0.01
END_ROWS = 5
# Shares and percentages stop at these, if so many rows come within half a deviation.
CEILINGS = (1.0, 100.0)
PRESSING_ROWS = 5
# They also stop where their outermost rows lie this many times as densely as the middle 80%. Evenly
# spread targets do not, as a trend's are.
CROWDING = 2.0
OUTERMOST_ROWS = 20
# The true end then lies within so many of those rows' gaps, but for one time in a thousand.
END_GAPS = 7


def atoms_of(
    values: Array, rows: Array, is_shared: Callable[[float], bool], kind: str | None, bounds: Bounds
) -> Array:
    """Return the point masses among distinct rising ``values``, which so many ``rows`` have.

    They are those of a feature, and piles on the extremes, where several people have them. Of a
    count, they are all whole numbers in its range, which shows nobody's own.
    """
    declared = kind in ("discrete", "ordinal")
    column = Declared(0, kind, values if declared else None, bounds)
    sample = np.repeat(values, np.ceil(rows * min(1, MOST_ROWS / rows.sum())).astype(int))
    is_atom = np.isin(values, point_masses([sample], column, is_shared))
    is_atom |= _piles(rows) & (kind != "continuous")
    is_atom[is_atom] = [declared or is_shared(value) for value in values[is_atom]]
    short = declared or np.ptp(values) <= LONGEST_COUNT
    may_count = short and kind not in ("mixed", "continuous") and _are_consecutive(values, rows)
    if may_count and (is_atom.any() or (values[0] == 0 and is_shared(0))):
        return np.arange(values[0], values[-1] + 1)
    return values[is_atom]


def _are_consecutive(values: Array, rows: Array) -> bool:
    """Tell whole numbers whose gaps are chance from a few codes, such as 0, 1, 2, 3, 7 and 12."""
    gaps = np.diff(values)
    if len(gaps) == 0 or (values % 1).any() or np.median(gaps) > 1:
        return False
    skipped = (gaps > 1) & (np.minimum(rows[:-1], rows[1:]) >= END_ROWS)
    return len(values) > FEW_VALUES or not skipped.any()


def _piles(rows: Array) -> Mask:
    piled = np.zeros(len(rows), bool)
    if len(rows) > NEIGHBOURS:
        piled[0] = rows[0] >= PILE_HEIGHT * rows[1 : 1 + NEIGHBOURS].mean()
        piled[-1] = rows[-1] >= PILE_HEIGHT * rows[-1 - NEIGHBOURS : -1].mean()
    return piled


def is_rating(values: Array) -> bool:
    """Tell a short scale, which has no further values, from a count, which starts at zero."""
    return len(values) == 2 or (len(values) <= FEW_VALUES and values[0] != 0)


def ceiling(nodes: Array, weight: Array, step: float) -> float:
    """Return the ceiling that weighted rising ``nodes`` press against, or infinity."""
    top, total = nodes[-1], weight.sum()
    if weight[-1] >= max(END_SHARE * total, END_ROWS):
        return top

    from_top = np.cumsum(weight[::-1])
    depth = top - nodes[::-1]
    sd = np.sqrt(np.cov(nodes, aweights=weight, ddof=0))
    for height in CEILINGS:
        pressing = weight[nodes > height - sd / 2].sum() >= PRESSING_ROWS
        if abs(nodes).max() <= height and pressing:
            return height

    outermost = max(OUTERMOST_ROWS, np.sqrt(total))
    if total < 5 * outermost:
        return np.inf
    edge, upper, lower = np.searchsorted(from_top, [outermost, 0.1 * total, 0.9 * total])
    gap = (depth[edge] + step) / from_top[edge]
    if CROWDING * gap > (depth[lower] - depth[upper]) / (0.8 * total):
        return np.inf
    return _roundest(top, top + END_GAPS * gap)


def _roundest(low: float, high: float) -> float:
    """Return the number from ``low`` to ``high`` that has the fewest digits."""
    coarsest = int(np.log10(max(abs(low), abs(high), 1))) + 1
    for digits in range(-coarsest, 16):
        candidate = round(np.floor(high * 10.0**digits) / 10.0**digits, digits)
        if candidate >= low:
            return float(candidate)
    return low
