"""Where each column has point masses, and the mergeable counts of a table against them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, locate
from pm_copula.closed_form.marginals.histogram import Histogram, bin_edges
from pm_copula.closed_form.marginals.point_masses import Declared, is_shared, point_masses
from pm_copula.closed_form.marginals.points import bulk_of

# A cell that an earlier yes-or-no answer about the same category has made pointless.
SKIPPED = np.inf


# A new number in a discrete column is less likely the farther it is, as in the tail of a t(3).
DISTANCE_PENALTY = 4


@dataclass(frozen=True)
class Cells:
    """A table's cells, sorted by what they hit. Each array of cells indexes the flat table.

    Cells on their column's commonest atom are not listed, which makes sparse tables cheap.
    ``atom`` goes with ``on_atom``, and indexes the flat atoms. ``column``, ``value`` and the next
    atom's slot, ``atoms_below``, go with ``on_curve``. ``penalties`` go with ``penalised``.
    """

    shape: tuple[int, int]
    missing: Mask
    skipped: Index
    on_atom: Index
    atom: Index
    on_curve: Index
    column: Index
    value: Array
    atoms_below: Index
    penalised: Index
    penalties: Array

    @property
    def unseen(self) -> Array:
        """What unseen values take off each row's log density, in every class alike."""
        return np.bincount(self.penalised // self.shape[1], self.penalties, self.shape[0])

    @property
    def penalty(self) -> Array:
        """The same for each cell."""
        return np.bincount(self.penalised, self.penalties, self.missing.size).reshape(self.shape)


@dataclass(frozen=True)
class Counts:
    """The rows of each class, their counts on each atom, and a histogram of the rest."""

    rows: Array
    on_atom: Array
    histogram: Histogram

    def __add__(self, other: "Counts") -> "Counts":
        histogram = self.histogram + other.histogram
        return Counts(self.rows + other.rows, self.on_atom + other.on_atom, histogram)

    def pooled(self) -> "Counts":
        """Return the counts of all classes as one."""
        parts = self.histogram.count, self.histogram.total, self.histogram.square
        histogram = Histogram(self.histogram.edges, *(part.sum(axis=0)[None] for part in parts))
        return Counts(self.rows.sum()[None], self.on_atom.sum(axis=0)[None], histogram)


@dataclass(frozen=True)
class Layout:
    """The atoms of each column, padded with inf, and what else all classes share.

    With the same atoms in every class, a mass is never compared with a density. ``atoms`` is
    ``(column, slot)`` and ``bounds`` ``(column, 2)``. For each column, ``commonest`` is the slot of
    its commonest atom, ``scale`` its deviation and ``group`` the feature that it helps to code.
    """

    atoms: Array
    commonest: Index
    discrete: Mask
    bounds: Array
    scale: Array
    group: Index
    rows: float

    @classmethod
    def of(
        cls,
        sample: Array,
        labels: Index,
        declared: Sequence[Declared],
        person: Index,
        are_groups: bool,
    ) -> tuple["Layout", Array]:
        """Choose the atoms, and the edges of the histograms, from a sample of people's rows."""
        order = np.argsort(labels, kind="stable")
        parts = np.split(sample[order], np.flatnonzero(np.diff(labels[order])) + 1)
        by_class = [np.sort(part.T, axis=1) for part in parts]
        atoms, commonest, edges, scale = [], [], [], []
        for j, column in enumerate(declared):
            classes = [part[j, : part[j].searchsorted(SKIPPED)] for part in by_class]
            pooled = np.concatenate(classes)
            found = point_masses(
                classes, column, partial(is_shared, sample[:, j], person, are_groups)
            )
            atoms.append(found)
            commonest.append(np.append((pooled[:, None] == found).sum(axis=0), 0).argmax())
            edges.append(_edges(classes, found))
            scale.append(_scale(pooled))
        layout = cls(
            atoms=_padded(atoms, spare=1),
            commonest=np.array(commonest),
            discrete=np.zeros(len(declared), bool),
            bounds=np.array([column.bounds for column in declared]),
            scale=np.array(scale),
            group=np.array([column.group for column in declared]),
            rows=len(sample),
        )
        return layout, _padded(edges)

    def settled(self, counts: Counts) -> "Layout":
        """Mark the columns in which the whole table hit only atoms."""
        discrete = self.has_atoms & (counts.histogram.count.sum(axis=(0, 2)) == 0)
        return replace(self, discrete=discrete, rows=float(counts.rows.sum()))

    def constants(self, counts: Counts) -> Array:
        """Return the one value that each column had, or NaN if it had several."""
        hit = counts.on_atom.sum(axis=0) > 0
        is_constant = (hit.sum(axis=1) == 1) & (counts.histogram.count.sum(axis=(0, 2)) == 0)
        return np.where(is_constant, self.atoms[np.arange(len(hit)), hit.argmax(axis=1)], np.nan)

    @property
    def has_atoms(self) -> Mask:
        """Whether each column has a point mass."""
        return np.isfinite(self.atoms[:, 0])

    def cells(self, values: Array) -> Cells:
        """Sort the cells of a table.

        A new value in a discrete column counts as the nearest atom, and a value out of bounds as
        missing; both are penalised.
        """
        rows, width = values.shape
        slots = self.atoms.shape[1]
        missing = np.isnan(values)
        outside = np.zeros(0, np.intp)
        if np.isfinite(self.bounds).any():
            outside = np.flatnonzero((values < self.bounds[:, 0]) | (values > self.bounds[:, 1]))
            missing.put(outside, True)
        usual = np.where(self.has_atoms, self.atoms[np.arange(width), self.commonest], np.nan)
        listed = np.flatnonzero((values != usual) & ~missing)
        value = values.take(listed)
        skipped = listed[value == SKIPPED]
        if len(skipped):
            listed, value = listed[value != SKIPPED], value[value != SKIPPED]
        column = listed % width

        atom = locate(self.atoms, column, value, max(1, slots - 1))
        below = self.atoms.take(atom)
        hit = below == value
        new = np.flatnonzero(~hit & self.discrete[column])
        atom[new] += self.atoms.take(atom[new] + 1) - value[new] < value[new] - below[new]
        distance = abs(self.atoms.take(atom[new]) - value[new]) / self.scale[column[new]]
        penalties = -self.surprise - DISTANCE_PENALTY * np.log1p(distance)
        hit[new] = True
        rest = np.flatnonzero(~hit)
        return Cells(
            shape=(rows, width),
            missing=missing,
            skipped=skipped,
            on_atom=listed[hit],
            atom=atom[hit],
            on_curve=listed[rest],
            column=column[rest],
            value=value[rest],
            atoms_below=atom[rest] + (below[rest] < value[rest]),
            penalised=np.append(listed[new], outside),
            penalties=np.append(penalties, np.full(len(outside), -np.inf)),
        )

    @property
    def surprise(self) -> float:
        """Minus the log probability given to an unseen value: that of half a row."""
        return float(np.log(2 * self.rows))

    def count(
        self, edges: Array, classes: int, values: Array, labels: Index, weight: Array | None = None
    ) -> Counts:
        """Summarise some rows."""
        cells = self.cells(values)
        width, slots = self.atoms.shape

        def weights(cells: Index) -> Array | None:
            return None if weight is None else weight[cells // width]

        rows = np.bincount(labels, weight, classes).astype(float)
        listed = [cells.on_atom, cells.on_curve, cells.skipped, np.flatnonzero(cells.missing)]
        others = np.concatenate(listed)
        place = labels[others // width] * width + others % width
        unlisted = rows[:, None] - np.bincount(place, weights(others), classes * width).reshape(
            classes, -1
        )
        place = labels[cells.on_atom // width] * self.atoms.size + cells.atom
        hits = np.bincount(place, weights(cells.on_atom), classes * self.atoms.size)
        on_atom = hits.reshape(classes, width, slots).astype(float)
        # Every cell that is not listed lies on its column's commonest atom.
        on_atom[:, np.arange(width), self.commonest] += unlisted * (unlisted > 1e-9 * rows[:, None])
        layers = labels[cells.on_curve // width]
        smooth = cells.value, cells.column, layers, classes, weights(cells.on_curve)
        return Counts(rows, on_atom, Histogram.of(edges, *smooth))


def _edges(classes: list[Array], atoms: Array) -> Array:
    """Place the bins of the values that are no atoms; a column without any gets one."""
    parts = [part[(part[:, None] != atoms).all(axis=1)] for part in classes]
    return bin_edges(parts) if any(map(len, parts)) else np.append(atoms, 0.0)[:1]


def _scale(values: Array) -> float:
    """Return the standard deviation of the bulk, or 1 if it has none."""
    varies = len(values) and np.ptp(values) > 0
    return bulk_of(*np.unique(values, return_counts=True)).sd.item() if varies else 1.0


def _padded(rows: list[Array], spare: int = 0) -> Array:
    table = np.full((len(rows), max(1, *map(len, rows)) + spare), np.inf)
    for row, values in zip(table, rows, strict=True):
        row[: len(values)] = values
    return table
