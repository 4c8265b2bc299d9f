"""The continuous part of every class's marginals, by kernels, a normal or the empirical cdf."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from pm_copula.closed_form.core.arrays import Array, Mask, divide
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.empirical import empirical_curve
from pm_copula.closed_form.marginals.histogram import Histogram
from pm_copula.closed_form.marginals.kernels import (
    KERNEL_REACH,
    Kernels,
    kernel_curve,
    local_kernels,
)
from pm_copula.closed_form.marginals.knots import Knots
from pm_copula.closed_form.marginals.layout import Layout
from pm_copula.closed_form.marginals.points import Points

# Smoother curves need fewer knots.
LOCAL_KNOTS = Knots(65, by_mass=0.25)
NORMAL_KNOTS = Knots(33)
# A normal marginal keeps just enough of the heavy t to make every value possible.
NORMAL_T_ROWS = 0.01
# Where the classes leave a column no variance of its own, it gets this share of the overall one.
SEPARATED_VARIANCE = 0.01
# Kernels are reflected at a column's end if they would spill more rows than this past it.
SPILT_ROWS = 0.25


def class_curves(layout: Layout, histogram: Histogram, smoothing: str | tuple[str, str]) -> Curve:
    """Return a curve for each class in turn, and within it for each column that is not discrete."""
    smooth = ~layout.discrete
    classes = len(histogram.count)
    points = _points(histogram, smooth)
    bulk = points.bulk()

    def each_class(per_column: Array) -> Array:
        return np.tile(per_column.reshape(smooth.sum(), -1), (classes, 1))

    def all_classes(per_row: Array) -> Array:
        return each_class(per_row.reshape(classes, -1).sum(axis=0))

    # However often it is repeated, a lone value says nothing of the spread.
    lone = bulk.scatter == 0
    rows = np.where(lone, 1, bulk.rows)
    within = divide(all_classes(bulk.scatter), all_classes(rows - 1))
    overall = each_class(layout.scale[smooth]) ** 2
    within = np.where(
        within > np.finfo(float).eps ** 2 * overall, within, SEPARATED_VARIANCE * overall
    )
    # A class borrows a little of the common variance, so that even one value has a spread.
    scale = np.sqrt((bulk.scatter + within / rows) / (rows - 1 + 1 / rows))
    bounds = each_class(layout.bounds[smooth])
    walls = each_class(_walls_at_atoms(layout.atoms[smooth], points, classes))
    walls = np.where(np.isfinite(bounds), bounds, walls)
    if lone.any():
        centre = all_classes(bulk.rows * bulk.mean) / all_classes(bulk.rows)
        points = _hidden(points, lone, centre, scale, walls)
        bulk = points.bulk()

    if isinstance(smoothing, tuple):
        return empirical_curve(points, scale, bounds, smoothing)
    if smoothing == "local":
        kernels = local_kernels(points, bulk, scale)
        walls = np.where(np.isfinite(walls), walls, _walls_at_edges(kernels))
        return kernel_curve(kernels, LOCAL_KNOTS, walls, bounds)
    one = Points.exact(bulk.mean, bulk.rows)
    normal = Kernels(one, scale, one.bulk(), scale)
    return kernel_curve(normal, NORMAL_KNOTS, bounds, bounds, NORMAL_T_ROWS)


def _points(histogram: Histogram, columns: Mask) -> Points:
    """Return each class's points; a class without any takes all classes', as one row's worth."""
    parts = [part[:, columns] for part in (histogram.count, histogram.total, histogram.square)]
    empty = parts[0].sum(axis=2, keepdims=True) == 0
    rows = parts[0].sum(axis=(0, 2))[:, None]
    count, total, square = (
        np.where(empty, divide(part.sum(axis=0), rows), part * (parts[0] > 0)) for part in parts
    )
    edges = histogram.edges[columns]
    # A fold may have taken every value. One in the middle of the bins then stands in.
    middle = np.isfinite(edges).sum(axis=1) // 2
    count[:, np.arange(len(edges)), middle] += count.sum(axis=2) == 0
    points = Histogram(edges, count, total, square).points()
    # Weights can leave a class less than one row's worth.
    return replace(points, weight=points.weight / points.count.clip(max=1))


def _hidden(points: Points, lone: Mask, centre: Array, scale: Array, walls: Array) -> Points:
    """Round each lone value to half a deviation, so that no curve gives one person's away."""
    step = scale / 2
    # An irrational phase keeps the lattice off the value, also where that is the centre itself.
    phase = 1 / np.pi
    rounded = centre + step * (np.rint((points.location - centre) / step - phase) + phase)
    location = np.where(lone, rounded.clip(walls[:, :1], walls[:, 1:]), points.location)
    return replace(points, location=location)


def _walls_at_edges(kernels: Kernels) -> Array:
    """Keep the wide kernels of a long tail from spilling far past the crowded, other end."""
    outward = np.array([-1, 1])
    x = kernels.points.location
    walls = x[:, [0, -1]] + outward * KERNEL_REACH * kernels.width[:, [0, -1]]
    past = ndtr(outward * (x[..., None] - walls[:, None]) / kernels.width[..., None])
    spilt = np.einsum("rp,rps->rs", kernels.points.weight, past)
    return np.where(spilt > SPILT_ROWS, walls, outward * np.inf)


def _walls_at_atoms(atoms: Array, points: Points, classes: int) -> Array:
    """Keep kernels from spilling over an atom at the end of a column, such as a mass at zero."""
    low = points.location[:, 0].reshape(classes, -1).min(axis=0)
    high = points.location[:, -1].reshape(classes, -1).max(axis=0)
    first = atoms[:, 0]
    last = np.where(np.isfinite(atoms), atoms, -np.inf).max(axis=1)
    lower = np.where(first < low, (first + low) / 2, -np.inf)
    upper = np.where(last > high, (last + high) / 2, np.inf)
    return np.column_stack([lower, upper])
