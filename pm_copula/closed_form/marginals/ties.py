"""One sample's repeated values as point masses, beside a curve through the others."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from pm_copula.closed_form.core.arrays import Array, Mask
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.smoothing import Bounds, checked

# A value that is this many times as common as its neighbours is no rounding of a density.
SPIKE_HEIGHT = 8
# Ties with at most this share of the rows each are rounding. Taking their scores as points loses
# under 1% of the scores' variance.
ROUNDING_SHARE = 0.05


def with_point_masses(
    data: ArrayLike, bounds: Bounds, smooth: Callable[[Array, Array], Curve]
) -> ColumnMarginal:
    """Give ties their shares. ``smooth`` takes the other values, and walls to keep them within."""
    values, limits = checked(data, bounds)
    distinct, counts = np.unique(values, return_counts=True)
    is_atom = _atoms(distinct, counts, limits)
    atoms = distinct[is_atom]
    if is_atom.all():
        # One more row is spread over the line, so that a new value is not ruled out.
        return ColumnMarginal(atoms, counts / (len(values) + 1), smooth(values, limits))
    # A point mass at an end, such as zero, is a floor or a ceiling.
    walls = np.where(is_atom[[0, -1]], distinct[[0, -1]], limits)
    curve = smooth(values[~np.isin(values, atoms)], walls)
    return ColumnMarginal(atoms, counts[is_atom] / len(values), curve)


def _atoms(values: Array, counts: Array, limits: Array) -> Mask:
    """Mark the point masses among sorted, distinct values."""
    repeats = counts > 1
    beside = np.pad(counts, 1, mode="reflect")
    is_atom = counts >= SPIKE_HEIGHT * (beside[:-2] + beside[2:]) / 2
    is_atom |= repeats & np.isin(values, limits)
    others = counts[~is_atom]
    # A tie of under √n rows is within the cdf's sampling error.
    if others.max(initial=0) > max(ROUNDING_SHARE * others.sum(), np.sqrt(others.sum())):
        is_atom |= repeats | (values % 1 == 0).all()
    return is_atom | (np.count_nonzero(~is_atom) < 2)
