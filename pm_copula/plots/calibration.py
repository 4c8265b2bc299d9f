"""Whether stated probabilities come true as often as they say."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.data.cells import level_array
from pm_copula.data.limits import check_count, check_size
from pm_copula.models.evaluation.metrics import labelled_rows, read_off_grid
from pm_copula.models.evaluation.on_grid import OnGrid
from pm_copula.plots import style

MAX_BINS = 100
# A class with less than this share of the rows is rare: its probabilities crowd near zero.
RARE = 0.1
Z = 1.96
Curve = tuple[Array, Array, Array]


def plot_calibration(
    idata: Any, y: Any = None, *, label: Any = None, bins: int = 10, ax: Axes | None = None
) -> Figure:
    """Draw stated probabilities against how often they came true, with 95% intervals.

    For classes these are the probabilities of the predicted class, and for targets those of
    central intervals. Points below the diagonal are overconfident. A true target on a point mass
    counts by the share of that mass that lies within the interval.

    A class with under a tenth of the rows is drawn on logarithmic axes. Where it is one of two
    classes, it is the default ``label``.

    Parameters
    ----------
    idata : ArviZ object
        A result of ``cross_validate``, or of ``predict`` on new rows.
    y : array_like, optional
        The true labels, unless the result has them. Rows without one are left out.
    label : optional
        Check the probability of this class in every row instead.
    bins : int, default 10
        Into how many equal parts the probabilities from 0 to 1 are cut. For a rare class,
        the parts are equal on the scale of the axes.
    ax : Axes, optional
        Where to draw.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> fig = pmc.plot_calibration(pmc.cross_validate(pmc.MBIClassifier(), iris, "target"))
    """
    check_size(check_count(bins, "bins", least=2), MAX_BINS, "bins", "Use fewer.")
    closed_form, truth = labelled_rows(idata, y)
    least = 0.0
    if "probability" in closed_form:
        label, rare = _chosen_class(closed_form, truth, label)
        stated, share, count = _reliability(closed_form, truth, label, bins, rare)
        least = 10 ** np.floor(np.log10(max(stated.min(), 1 / len(truth)))) if rare else 0.0
        which = "the predicted class" if label is None else style.shown(label, 30)
        names = f"probability of {which}", "share of rows in that class"
    elif label is None:
        stated, share, count = _coverage(closed_form, truth, bins)
        names = "probability of the central interval", "share of true targets inside"
    else:
        raise ValueError("label= chooses a class, and this is a regressor's result.")

    # Wilson's interval, which keeps a width where a bin is all right or all wrong.
    centre = (count * share + Z**2 / 2) / (count + Z**2)
    half = Z * np.sqrt(count * share * (1 - share) + Z**2 / 4) / (count + Z**2)
    fig, ax = style.panel(ax, (4.8, 4.5))
    [line] = ax.plot(stated, share, "o", color=style.colour(0))
    ax.vlines(stated, centre - half, centre + half, color=style.colour(0), alpha=0.5)
    entries = [(line, "observed, with 95% interval"), (style.diagonal(ax), "calibrated")]
    if least:
        # Straight below the least power of ten, so that a share of zero has a place.
        ax.set_xscale("symlog", linthresh=least, linscale=0.5)
        ax.set_yscale("symlog", linthresh=least, linscale=0.5)
        ax.set(xlim=(-least / 4, 1.3), ylim=(-least / 4, 1.3))
    style.name_axes(ax, *names)
    style.legend(ax, entries, loc="best")
    return fig


def _chosen_class(closed_form: xr.Dataset, truth: Array, label: Any) -> tuple[Any, bool]:
    """Return the class to check, or None for the predicted one, and whether it is rare."""
    classes = closed_form.indexes["category"]
    rare = np.bincount(truth.astype(int), closed_form["weight"], len(classes)) < RARE * len(truth)
    if label is None:
        return (classes[rare.argmax()], True) if len(classes) == 2 and rare.any() else (None, False)
    [position] = classes.get_indexer(level_array([label]))
    if position < 0:
        raise ValueError(f"label must be one of {classes.tolist()}, not {label!r}.")
    return classes[position], bool(rare[position])


def _reliability(closed_form: xr.Dataset, truth: Array, label: Any, bins: int, rare: bool) -> Curve:
    probability, weight = closed_form["probability"].to_numpy(), closed_form["weight"].to_numpy()
    chosen = probability.argmax(axis=1)
    if label is not None:
        chosen[:] = closed_form.indexes["category"].get_loc(label)
    stated = probability[np.arange(len(chosen)), chosen]
    # These rows cannot tell a probability below one in their number from zero.
    place = np.log1p(stated * len(stated)) / np.log1p(len(stated)) if rare else stated
    part = (place * bins).astype(int).clip(max=bins - 1)
    total, of_stated, of_hits, squares = (
        np.bincount(part, weight * term) for term in (1, stated, chosen == truth, weight)
    )
    held = total > 0
    total = total[held]
    return of_stated[held] / total, of_hits[held] / total, total**2 / squares[held]


def _coverage(closed_form: xr.Dataset, truth: Array, bins: int) -> Curve:
    """Count the targets inside, by the non-randomised PIT of Czado, Gneiting and Held (2009)."""
    below, through = read_off_grid(closed_form, truth, OnGrid.ranks).T
    if np.isnan(below).any():
        raise ValueError(
            "The grid is too coarse to give these posteriors' intervals. Predict with a finer "
            "grid=, or fewer rows."
        )
    stated, weight = np.arange(1, bins) / bins, closed_form["weight"].to_numpy()
    low, high = (1 - stated[:, None]) / 2, (1 + stated[:, None]) / 2
    overlap = divide(through.clip(low, high) - below.clip(low, high), through - below)
    inside = np.where(through > below, overlap, (low <= through) & (through <= high))
    count = weight.sum() ** 2 / (weight @ weight)
    return stated, (inside @ weight / weight.sum()).clip(0, 1), np.full(len(stated), count)
