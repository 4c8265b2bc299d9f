"""Rows that belong together: a person's visits, near copies, or a run of like rows.

Holding such rows out together by mistake costs little, and splitting them flatters every choice.
A unit is a number from 0 for each row. ``values`` are ``(rows, columns)``, with NaN where missing.

References
----------
Facco, d'Errico, Rodriguez and Laio (2017). Estimating the intrinsic dimension of datasets by a
minimal neighborhood information. Scientific Reports 7, 12140.
Fellegi and Sunter (1969). A theory for record linkage. JASA 64, 1183-1210.
Kish (1965). Survey Sampling, on the design effect.
"""

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, divide, members, scrambled
from pm_copula.closed_form.core.order_statistics import evenly

# People are told apart by so many columns, those with the most different values.
IDENTIFYING_COLUMNS = 8
# The chance that a row agrees that well with some stranger's.
FALSE_LINK = 0.05
# A trait is looked for among so many columns, and has more values than a code of categories.
MOST_SEARCHED = 100
LEAST_TRAITS = 30
# The column that it fixes turns at this share of its steps, and changes within units this much as
# often as chance would have it.
LEAST_TURNS = 0.2
MOST_CHANGES = 0.05
# Heaps and uneven density make some clumps anywhere. They count from this share of the rows.
LEAST_CLUMPED = 0.25
# A larger clump is a cluster of the population, and not one unit.
LARGEST_CLUMP = 30
# Near copies lie about a tenth of a deviation from their centre, and up to twice that apart.
WIDEST_CLUMP = 0.2
# In many columns distances are all much alike, and a smaller jump than this means nothing.
LEAST_JUMP = 1.6
# The chance that an independent row's neighbours show a jump.
FALSE_JUMP = 0.01
# So many rows tell whether to look for clumps among all.
PROBES = 200
# A class is cut into enough runs for every fold to get some from each part of the table, or into
# fewer where the resemblance lasts longer. One that outlasts them all is a mere sorting.
RUNS = (24, 12, 6)
# A person seldom has more rows than this.
USUAL_VISITS = 12
# In standard errors: chance gives consecutive rows this resemblance in one table of 15,000.
RESEMBLANCE = 4.0


def people(values: Array, groups: Array | None = None) -> Index:
    """Join the rows of each declared group, or else those that share several rare values."""
    if groups is not None:
        return np.unique(groups, return_inverse=True)[1]
    rows = len(values)
    ordered = np.sort(values[evenly(rows, min(rows, PROBES))], axis=0)
    variety = (np.diff(ordered, axis=0) > 0).sum(axis=0)
    least = np.sort(variety)[-IDENTIFYING_COLUMNS:][0]
    chosen = values[:, np.flatnonzero(variety >= least)[: 2 * IDENTIFYING_COLUMNS]]
    codes = np.column_stack([np.unique(column, return_inverse=True)[1] for column in chosen.T])
    rarity = np.where(np.isnan(chosen), 0, _rarity(codes))
    links = []
    for code in codes.T:
        # NumPy sorts short integers by radix.
        order = np.argsort(code.astype(np.min_scalar_type(rows)), kind="stable")
        first, second = order[:-1], order[1:]
        in_order = codes.take(order, axis=0)
        agree = in_order[:-1] == in_order[1:]
        evidence = np.einsum("ij,ij->i", agree, rarity.take(first, axis=0))
        linked = evidence > np.log(rows / FALSE_LINK)
        links.append([first[linked], second[linked]])
    return connected(rows, *np.hstack(links))


def _rarity(codes: Index) -> Array:
    """Return the surprise, in nats, that a stranger has the same code of a value as each cell."""
    # Copies of a row must not make its own values look common.
    cells = codes * codes.shape[1] + np.arange(codes.shape[1])
    _, distinct = np.unique(scrambled(cells.astype(np.uint64)).sum(axis=1), return_index=True)
    count = np.bincount(cells[distinct].ravel())[cells]
    # Any of the columns could have agreed, which takes from the surprise that this one did.
    return np.log(len(distinct) / count / codes.shape[1]).clip(min=0)


def by_trait(values: Array, numeric: Mask) -> Index:
    """Join the rows that share a number of their unit's own, such as a patient's age at entry.

    Such a column fixes some other one, which goes up and down from one of its values to the next.
    """
    rows = np.arange(len(values))
    found = []
    for j in np.flatnonzero(numeric & (len(numeric) <= MOST_SEARCHED)):
        known = rows[~np.isnan(values[:, j])]
        _, value, size = np.unique(values[known, j], return_inverse=True, return_counts=True)
        is_repeated = len(size) >= LEAST_TRAITS and 2 <= size.mean() <= LARGEST_CLUMP
        if not is_repeated or size.max() > LARGEST_CLUMP * np.median(size):
            continue
        steps = np.diff(values[known[np.argsort(value, kind="stable")]], axis=0)
        is_tied = steps[:, j] == 0
        within, between = steps[is_tied], steps[~is_tied]
        turns = 2 * np.minimum((between > 0).mean(axis=0), (between < 0).mean(axis=0))
        expected = turns * (~np.isnan(within)).sum(axis=0)
        changes = (abs(within) > 0).sum(axis=0)
        if ((turns > LEAST_TURNS) & (changes + 1 < MOST_CHANGES * expected)).any():
            unit = len(size) + rows
            unit[known] = value
            found.append(np.unique(unit, return_inverse=True)[1])
    return max(found, key=np.max, default=rows)


def connected(rows: int, first: Index, second: Index) -> Index:
    """Label the sets of rows that are linked, from ``first`` to ``second``."""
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


def whole(person: Index, run: Index, position: Index) -> Index:
    """Move a person's rows to the run of the first. Joining the runs could chain them all."""
    order = np.lexsort([position, person])
    first = order[np.flatnonzero(np.diff(person[order], prepend=-1))]
    return np.unique(run[first][person], return_inverse=True)[1]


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
    # A constant column has no scale, and an infinite one makes it zero.
    cells = np.arcsinh((values - (low + high) / 2) / np.where(scale > 0, scale, np.inf))
    for rows in members(classes):
        own = cells[rows]
        missing = np.isnan(own)
        own[missing] = 0
        own -= divide(own.sum(axis=0), len(own) - missing.sum(axis=0))
        own[missing] = 0
        cells[rows] = own
    deviation = _lengths(cells) / np.sqrt(len(cells))
    # What is left of a column that the classes determine is rounding error.
    return cells / np.where(deviation > 1e-6, deviation, np.inf)


def _lengths(values: Array) -> Array:
    """Return the norm of each column, without NumPy's temporary table of squares."""
    return np.sqrt(np.einsum("ij,ij->j", values, values))


def clumps(points: Array, classes: Index) -> Index:
    """Join each row to its nearest rows of its class, up to the last jump in their distances."""
    rows = np.arange(len(points))
    # A jump needs a row before it, one after it, and more to compare it with.
    by_class = [own for own in members(classes) if _neighbours(len(own)) > 2]
    if not by_class or not _are_clumped([points[own] for own in by_class]):
        return rows
    unit = connected(len(rows), *np.hstack([own[_links(points[own])] for own in by_class]))
    too_large = np.bincount(unit)[unit] > LARGEST_CLUMP
    return np.unique(np.where(too_large, len(rows) + rows, unit), return_inverse=True)[1]


def _are_clumped(by_class: list[Array]) -> bool:
    """Tell from some rows whether many have near copies that chance does not explain."""
    share = min(1, PROBES / sum(map(len, by_class)))
    probes = [own[evenly(len(own), int(np.ceil(share * len(own))))] for own in by_class]
    radii = [_radii(_squared_distances(*pair)) for pair in zip(probes, by_class, strict=True)]
    least = LEAST_CLUMPED * sum(map(len, probes))
    # Most tables show too few jumps of any kind, which takes less to tell.
    if sum(_is_jump(radius).any(axis=1).sum() for radius in radii) < least:
        return False
    each = zip(probes, radii, by_class, strict=True)
    return bool(sum(_is_clear_jump(*parts).any(axis=1).sum() for parts in each) >= least)


def _neighbours(rows: int) -> int:
    return min(LARGEST_CLUMP, rows // 4)


def _squared_distances(asked: Array, among: Array) -> Array:
    """Return the mean square of the differences between rows, over the columns that vary."""
    total = np.vecdot(among, among) - 2 * asked @ among.T + np.vecdot(asked, asked)[:, None]
    return total / max(np.count_nonzero(np.ptp(among, axis=0)), 1)


def _radii(squared: Array) -> Array:
    """Return each row's rising distances to its nearest other rows."""
    count = _neighbours(squared.shape[1])
    nearest = np.sort(np.partition(squared, count)[:, : count + 1])[:, 1:]
    # The floor makes exact copies equally near, whatever the rounding.
    return np.sqrt(nearest.clip(min=1e-6))


def _is_jump(radius: Array) -> Mask:
    return (radius[:, 1:] > LEAST_JUMP * radius[:, :-1]) & (radius[:, :-1] < WIDEST_CLUMP)


def _spacings(log_volume: Array) -> Array:
    """Scale the growth from each neighbour to the next, to be unit exponential by chance."""
    return np.arange(1, log_volume.shape[1]) * np.diff(log_volume)


def _is_clear_jump(asked: Array, radius: Array, among: Array) -> Mask:
    """Mark the jumps that neither ties nor a low intrinsic dimension explain."""
    varies = np.flatnonzero(np.ptp(among, axis=0))
    # Volumes are measured by each column's own distribution, in which a tie takes up room.
    log_volume = np.zeros(radius.shape)
    for column, cell in zip(np.sort(among.T[varies]), asked.T[varies, :, None], strict=True):
        inside = np.diff(np.searchsorted(column, [cell - radius, cell + radius]), axis=0)[0]
        log_volume += np.log(inside / len(among))
    spacing = _spacings(log_volume)
    # Where columns depend on each other, all of a row's spacings are wider.
    others = (spacing.sum(axis=1, keepdims=True) - spacing) / (spacing.shape[1] - 1)
    is_wide = spacing > -np.log(FALSE_JUMP) * others.clip(min=1)
    is_tight = log_volume[:, :-1] < np.log(FALSE_LINK / len(among))
    return _is_jump(radius) & is_wide & is_tight


def _links(points: Array) -> Index:
    """Return links, ``(2, links)``, from each row to the others of its clump."""
    dimension = points.any(axis=0).sum()
    links = []
    for block in blocks(len(points), len(points)):
        squared = _squared_distances(points[block], points)
        radius = _radii(squared)
        is_wide = _spacings(dimension * np.log(radius)) > -np.log(FALSE_JUMP)
        reach = (radius[:, :-1] * (_is_jump(radius) & is_wide)).max(axis=1, keepdims=True)
        # No row lies within a jump, so rounding error cannot matter halfway across it.
        first, second = np.nonzero(squared < LEAST_JUMP * reach**2)
        links.append([block.start + first, second])
    return np.hstack(links)


def sections(codes: Array, classes: Index, position: Index) -> Index:
    """Part each class by the column of levels that the table is sorted by, if there is one.

    A model that is given such a column is meant to learn its levels, and not to meet new ones.
    """
    order = np.lexsort([position, classes])
    found = classes
    for column in np.nan_to_num(codes, nan=-1).T:
        level = np.unique(column, return_inverse=True)[1]
        section = np.unique(level * (classes.max() + 1) + classes, return_inverse=True)[1]
        is_sorted = np.count_nonzero(np.diff(section[order])) == section.max()
        if is_sorted and len(level) > USUAL_VISITS * (level.max() + 1):
            found = max(found, section, key=np.max)
    return found


def runs(points: Array, classes: Index, position: Index) -> Index:
    """Cut each class into runs of consecutive rows, if those resemble each other."""
    order = np.lexsort([position, classes])
    # In a long table on Dask, exact copies share one position.
    is_new = np.append(True, (np.diff(position[order]) != 0) | (np.diff(classes[order]) != 0))
    kept = order[is_new]
    by_class = np.split(points[kept], np.flatnonzero(np.diff(classes[kept])) + 1)
    products = np.vstack([own[1:] * own[:-1] for own in by_class])
    count = _run_count(by_class, products) if _is_positive(products) else None
    if count is None:
        return np.arange(len(points))
    # A step in a column of noise says nothing of where a unit ends.
    telling = products.mean(axis=0).clip(min=0)
    run = np.cumsum(np.concatenate([_run_starts(own * telling, count) for own in by_class])) - 1
    unit = np.empty(len(points), np.intp)
    unit[order] = run[np.cumsum(is_new) - 1]
    return unit


def _run_count(by_class: list[Array], products: Array) -> int | None:
    """Return the most runs that outlast the ``products`` of consecutive rows, if any do."""
    # Other columns may follow a sorted one in any curve, so only a brief resemblance counts.
    is_strong = products.mean(axis=0) > 0.5
    is_sorted = _is_monotone([own[:, is_strong] for own in by_class])
    counts = RUNS[:1] if is_sorted.any() else RUNS
    totals = [np.cumsum(own, axis=0) for own in by_class]

    def lasting(count: int) -> Array:
        each = zip(by_class, totals, strict=True)
        return np.vstack([_products_ahead(own, total, len(own) // count) for own, total in each])

    def fading(lasting: Array) -> Array:
        # Over the length of a unit, the resemblance is half of the next row's on average.
        return products.sum(axis=0) - 2 * lasting.sum(axis=0)

    longest = lasting(counts[-1])
    # What the table is sorted by must not hide the units that the other columns show.
    brief = fading(longest) > -RESEMBLANCE / 2 * _lengths(products)
    if not _is_positive((products - longest).compress(brief, axis=1)):
        return None
    return next((count for count in counts if fading(lasting(count))[brief].sum() > 0), None)


def _is_monotone(by_class: list[Array]) -> Mask:
    """Mark the columns that rise or fall throughout each class, but for a step to missing cells."""
    steps = [np.diff(own, axis=0) for own in by_class]
    return np.all([np.minimum((s > 0).sum(axis=0), (s < 0).sum(axis=0)) <= 1 for s in steps], 0)


def _is_positive(products: Array) -> bool:
    """Tell whether all columns together clearly resemble the next row's, or any one of them."""

    def stands_out(terms: Array) -> bool:
        # The best of so many columns must stand out further, for the same chance of a false find.
        least = np.sqrt(RESEMBLANCE**2 + 2 * np.log(max(terms.shape[1], 1)))
        return bool((terms.sum(axis=0) > least * _lengths(terms)).any())

    return stands_out(products.sum(axis=1, keepdims=True)) or stands_out(products)


def _products_ahead(points: Array, total: Array, length: int) -> Array:
    """Multiply each row but the last by the mean of so many next rows, from their running total."""
    rows = np.arange(len(points) - 1)
    last = (rows + max(length, 1)).clip(max=len(points) - 1)
    return points[:-1] * (total[last] - total[:-1]) / (last - rows)[:, None]


def _run_starts(points: Array, count: int) -> Mask:
    """Start each run after the widest step near its due place, which seldom parts a unit's rows."""
    step = np.square(np.diff(points, axis=0)).sum(axis=1).round(6)
    starts = np.arange(len(points)) == 0
    for part in np.array_split(np.arange(len(step)), count)[: len(step)]:
        starts[1 + part[step[part].argmax()]] = True
    return starts


def design_effect(points: Array, unit: Index, weights: Array, classes: int) -> float:
    """Return how many times a column's mean varies more than in independent rows, at most.

    ``points`` are measured from the means of so many ``classes``.
    """
    rows, count = len(unit), unit.max() + 1
    if count <= classes:
        # Nothing shows how units differ, so each counts as one row.
        return rows / count
    terms = points * weights[:, None]
    totals = np.column_stack([np.bincount(unit, column) for column in terms.T])
    between = _lengths(totals) ** 2 * count / (count - classes)
    within = _lengths(terms) ** 2 * rows / (rows - classes)
    return float(divide(between, within).max(initial=1))
