"""True classes against predicted ones."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.closed_form.core.arrays import divide
from pm_copula.models.evaluation.metrics import score
from pm_copula.plots import reading, style


def plot_confusion(
    idata: Any, y: Any = None, *, normalize: bool = False, ax: Axes | None = None
) -> Figure:
    """Show how many rows of each true class went to each predicted class.

    Parameters
    ----------
    idata : ArviZ object
        A classifier's result of ``predict`` or ``cross_validate``.
    y : array_like, optional
        The true labels, unless the result has them. Rows without one are left out.
    normalize : bool, default False
        Show shares of each true class instead of counts.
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
    >>> fig = pmc.plot_confusion(pmc.cross_validate(pmc.MBIClassifier(), iris, "target"))
    """
    classes = reading.closed_form_with(idata, "probability")["category"].values
    counts = score(idata, y)["confusion"].to_numpy()
    fig, ax = style.class_matrix(ax, classes, "predicted class", "true class")
    if normalize:
        shares = divide(counts, counts.sum(axis=1, keepdims=True), np.nan)
        style.heatmap(ax, shares, "share of the true class", 1, ".2f")
    else:
        style.heatmap(ax, counts, "rows", counts.max(), "d" if counts.dtype.kind == "i" else ".0f")
    return fig
