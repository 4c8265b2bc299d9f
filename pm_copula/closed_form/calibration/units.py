"""Rows that belong together: a person's visits, near copies, or a run of like rows.

Holding such rows out together by mistake costs little, and splitting them flatters every choice.
A unit is a number from 0 for each row. ``values`` are ``(rows, columns)``, with NaN where missing.

References
----------
Fellegi and Sunter (1969). A theory for record linkage. JASA 64, 1183-1210.
Kish (1965). Survey Sampling, on the design effect.
"""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, blocks, divide
from pm_copula.closed_form.core.order_statistics import evenly

# People are told apart by so many columns, those with the most different values.
IDENTIFYING_COLUMNS = 8
# The chance that a row agrees that well with some stranger's.
FALSE_LINK = 0.05
# A few links are chance. Clumps count only if this share of the rows lies in one.
LEAST_CLUMPED = 0.1
# A larger clump is a cluster of the population, and not one unit.
LARGEST_CLUMP = 30
# In many columns distances are all much alike, and a smaller jump than this means nothing.
LEAST_JUMP = 1.6
# The chance that an independent row's neighbours show a jump.
FALSE_JUMP = 0.01
# So many rows tell whether to look for clumps among all.
PROBES = 200
# A class is cut into so many runs: enough for every fold to get some from each part of the table.
RUNS = 24
# In standard errors: chance gives consecutive rows this resemblance in one table of 30,000.
RESEMBLANCE = 4.0


def people(values: Array, groups: Array | None = None) -> Index:
    """Join the rows of each declared group, or else rows that share rare values in several columns."""
    if groups is not None:
        return np.unique(groups, return_inverse=True)[1]
    rows = len(values)
    ordered = np.sort(values[evenly(rows, min(rows, PROBES))], axis=0)
    variety = (np.diff(ordered, axis=0) > 0).sum(axis=0)
    least = np.sort(variety)[-IDENTIFYING_COLUMNS:][0]
    chosen = values[:, np.flatnonzero(variety >= least)[: 2 * IDENTIFYING_COLUMNS]]
    order = np.argsort(chosen, axis=0, kind="stable")
    rarity = np.empty(chosen.shape)
    for j, column in enumerate(chosen.T):
        _, value, count = np.unique(column, return_inverse=True, return_counts=True)
        # Any of the columns could have agreed, which takes from the surprise that this one did.
        rarity[:, j] = np.log(rows / count[value] / chosen.shape[1]).clip(min=0)
    links = []
    for first, second in zip(order[:-1].T, order[1:].T, strict=True):
        evidence = np.where(chosen[first] == chosen[second], rarity[first], 0).sum(axis=1)
        linked = evidence > np.log(rows / FALSE_LINK)
        links.append([first[linked], second[linked]])
    return connected(rows, *np.hstack(links))


def once_each(values: Array, person: Index) -> Array:
    """Blank the cells that repeat a value of the same person."""
    if person.max() == len(person) - 1:
        return values
    values = values.copy()
    for column in values.T:
        order = np.lexsort([column, person])
        repeats = (np.diff(column[order]) == 0) & (np.diff(person[order]) == 0)
        column[order[1:][repeats]] = np.nan
    return values


def connected(rows: int, first: Index, second: Index) -> Index:
    """Number the sets of rows that links from ``first`` to ``second`` join."""
    if len(first) == 0:
        return np.arange(rows)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first)), (first, second)), (rows, rows))
    return csgraph.connected_components(graph, directed=False)[1].astype(np.intp)


def joined(*units: Index) -> Index:
    """Join the rows that belong together in any of the ways."""
    rows = np.arange(len(units[0]))
    leaders = [np.unique(unit, return_index=True)[1][unit] for unit in units]
    links = np.hstack([[rows[leader != rows], leader[leader != rows]] for leader in leaders])
    return connected(len(rows), *links)


def standardised(values: Array, classes: Index) -> Array:
    """Measure cells from their class's mean, in deviations, where far values count for little."""
    some = values[evenly(len(values), min(len(values), 5 * PROBES))]
    some = np.sort(some, axis=0)
    last = (~np.isnan(some)).sum(axis=0).clip(min=1) - 1
    low, high = (
        np.take_along_axis(some, (last * share).astype(int)[None], 0) for share in (0.1, 0.9)
    )
    least, most = some[:1], np.take_along_axis(some, last[None], 0)
    scale = np.where(high > low, high - low, most - least)
    cells = np.arcsinh(divide(values - (low + high) / 2, np.nan_to_num(scale)))
    for k in np.unique(classes):
        own = cells[classes == k]
        known = ~np.isnan(own)
        cells[classes == k] = np.where(known, own - divide(np.nansum(own, 0), known.sum(0)), 0)
    # What is left of a column that the classes determine is rounding error.
    return divide(cells, cells.std(axis=0) * (cells.std(axis=0) > 1e-6))


def clumps(points: Array, classes: Index) -> Index:
    """Join each row to its nearest rows of its class, up to the last jump in their distances."""
    rows = np.arange(len(points))
    members = [rows[classes == k] for k in np.unique(classes)]

    def links(share: float) -> Array:
        asked = [own[evenly(len(own), int(np.ceil(share * len(own))))] for own in members]
        return np.hstack([_near(points, *pair) for pair in zip(asked, members, strict=True)])

    share = min(1, PROBES / len(rows))
    if len(np.unique(links(share)[0])) < LEAST_CLUMPED * share * len(rows):
        return rows
    unit = connected(len(rows), *links(1))
    too_large = np.bincount(unit)[unit] > LARGEST_CLUMP
    return np.unique(np.where(too_large, len(rows) + rows, unit), return_inverse=True)[1]


def _near(points: Array, asked: Index, among: Index) -> Array:
    """Return links, ``(2, links)``, from the ``asked`` rows to the others of their clumps."""
    # In d columns, the chance of a jump by a factor c is about c to the power -d.
    jump = max(LEAST_JUMP, FALSE_JUMP ** (-1 / max(1, points.any(axis=0).sum())))
    count = min(LARGEST_CLUMP, len(among) // 4) + 1
    others = points[among]
    length = np.vecdot(others, others)
    links = [np.zeros((2, 0), np.intp)]
    for block in blocks(len(asked) * (count > 2), len(among)):
        own = points[asked[block]]
        squared = length - 2 * own @ others.T + np.vecdot(own, own)[:, None]
        # The floor makes exact copies equally near, whatever the rounding.
        nearest = np.sort(np.partition(squared, count - 1)[:, :count]).clip(min=1e-6)
        before_jump = nearest[:, 1:-1] * (nearest[:, 2:] > jump**2 * nearest[:, 1:-1])
        reach = before_jump.max(axis=1, keepdims=True, initial=0)
        first, second = np.nonzero((squared <= reach) & (reach > 0))
        links.append(np.array([asked[block][first], among[second]]))
    return np.hstack(links)


def runs(points: Array, classes: Index, position: Index) -> Index:
    """Cut each class into runs of consecutive rows, if those resemble each other."""
    order = np.lexsort([position, classes])
    ordered = points[order]
    paired = (np.diff(classes[order]) == 0) & (np.diff(position[order]) > 0)
    products = np.vecdot(ordered[1:], ordered[:-1])
    if products[paired].sum() <= RESEMBLANCE * np.linalg.norm(products[paired]):
        return np.arange(len(points))
    # Each run ends at the widest step near its due place, which seldom parts a unit's rows.
    step = np.square(np.diff(ordered, axis=0)).sum(axis=1).round(6)
    ends = np.diff(classes[order]) != 0
    for k in np.unique(classes):
        own = np.flatnonzero(classes[order] == k)[:-1]
        for part in np.array_split(own, min(RUNS, len(own)) or 1):
            ends[part[step[part].argmax()] if len(part) else part] = True
    unit = np.empty(len(points), np.intp)
    unit[order] = np.append(0, np.cumsum(ends))
    return unit


def design_effect(points: Array, unit: Index, weights: Array) -> float:
    """Return how many times a column's mean varies more than in independent rows, at most."""
    terms = points * weights[:, None]
    totals = np.zeros((unit.max() + 1, points.shape[1]))
    np.add.at(totals, unit, terms)
    return float(divide((totals**2).sum(axis=0), (terms**2).sum(axis=0)).max(initial=1))
