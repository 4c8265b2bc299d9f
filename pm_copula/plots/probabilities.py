"""Class probabilities, row by row."""

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from pm_copula.plots import reading, style

MAX_COLUMNS = 500


def plot_probabilities(
    idata: Any, y: Any = None, *, rows: Any = None, ax: Axes | None = None
) -> Figure:
    """Show each row's class probabilities as a column of shades, with its true class outlined.

    Up to 30 rows are named and keep their order. More are sorted by class, and past 500
    neighbours are averaged.

    Parameters
    ----------
    idata : ArviZ object
        A classifier's result of ``predict`` or ``cross_validate``.
    y : array_like, optional
        The true labels, unless the result has them.
    rows : label or list, optional
        The rows to show, by their labels in the table's index; by default all.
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
    >>> fig = pmc.plot_probabilities(pmc.MBIClassifier().fit(iris, "target").predict(iris))
    """
    closed_form = reading.closed_form_with(idata, "probability")
    chosen = slice(None) if rows is None else reading.positions_of(closed_form, rows)
    table, truth = closed_form["probability"][chosen], reading.truth_of(idata, y)[chosen]
    probability, (count, classes) = table.to_numpy(), table.shape

    width = 7 + style.room(table["category"].values)
    fig, ax = style.panel(ax, (width, float(np.clip(1.8 + 0.3 * classes, 3, 6))))
    if count <= style.MAX_TICKS:
        name, columns = "row", probability
        style.name_ticks(ax.xaxis, table["obs"].values)
    else:
        name = f"rows, sorted by {'predicted' if np.isnan(truth).all() else 'true'} class"
        order = np.lexsort([-probability.max(axis=1), probability.argmax(axis=1), truth])
        cuts = np.linspace(0, count, min(count, MAX_COLUMNS) + 1).round().astype(int)
        truth, parts = truth[order], np.split(order, cuts[1:-1])
        columns = np.array([probability[part].mean(axis=0) for part in parts])
    extent = (-0.5, count - 0.5, classes - 0.5, -0.5)
    style.heatmap(ax, columns.T, "posterior probability", 1, ".2f", extent=extent)
    style.name_ticks(ax.yaxis, table["category"].values)
    style.name_axes(ax, name, "class")

    outline: dict[str, Any] = {"fill": False, "color": style.colour(1), "lw": 2, "zorder": 3}
    known = np.nan_to_num(truth, nan=-1)
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(known)) + 1, count]):
        if known[start] >= 0:
            corner = (start - 0.5, known[start] - 0.5)
            ax.add_patch(Rectangle(corner, stop - start, 1, clip_on=False, **outline))
    if (known >= 0).any():
        entry = Rectangle((0, 0), 1, 1, **outline), "true class"
        style.legend(ax, [entry], loc="lower right", bbox_to_anchor=(1, 1))
    return fig
