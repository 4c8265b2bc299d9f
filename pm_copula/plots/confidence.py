"""How ordinary rows are."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.data.limits import check_size
from pm_copula.plots import style


def plot_confidence(
    confidence: xr.Dataset | Mapping[Any, xr.Dataset], *, ax: Axes | None = None
) -> Figure:
    """Draw the share of rows that each threshold on the p-value would flag.

    Rows like the training rows follow the diagonal, and unusual ones rise above it.

    Parameters
    ----------
    confidence : Dataset or mapping
        What a model's ``confidence`` returns, or several of those by name, to compare them.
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
    >>> model = pmc.MBIClassifier().fit(iris, "target")
    >>> fig = pmc.plot_confidence({"cm": model.confidence(iris), "mm": model.confidence(10 * iris)})
    """
    named = {"these rows": confidence} if isinstance(confidence, xr.Dataset) else confidence
    parts = list(named.values()) if isinstance(named, Mapping) else []
    if not parts or not all(isinstance(part, xr.Dataset) and "p_value" in part for part in parts):
        raise TypeError("plot_confidence needs what model.confidence returns, or a dict of those.")
    check_size(len(parts), style.MAX_STYLES, "sets of rows", "Compare fewer at a time.")

    inside = {"loc": "lower right"} if len(named) <= 4 else {}
    names = [*named, "expected of ordinary rows"]
    fig, ax = style.panel(ax, (5.6 if inside else 4.8 + style.legend_room(names), 4.2))
    thresholds, lines = np.linspace(0, 1, 1001), []
    for k, part in enumerate(parts):
        p_values = np.sort(part["p_value"].to_numpy(), axis=None)
        flagged = p_values.searchsorted(thresholds, side="right") / max(len(p_values), 1)
        lines += ax.plot(thresholds, flagged, drawstyle="steps-post", **style.line_style(k))
    style.name_axes(ax, "p-value", "share of rows at or below it")
    style.legend(ax, list(zip([*lines, style.diagonal(ax)], names, strict=True)), **inside)
    return fig
