"""Posterior densities of a target."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pm_copula.data.limits import check_size
from pm_copula.plots import reading, style

MAX_PEAK_RATIO = 10
STEM: dict[str, Any] = {"marker": "o", "linewidth": 0.8}


def plot_target_density(
    idata: Any, y: Any = None, *, rows: Any = None, mass: float = 0.99, ax: Axes | None = None
) -> Figure:
    """Draw some rows' posterior densities, with their prior and their true targets.

    If one posterior peaks over ten times as high as another, every curve is scaled to its own peak.

    Parameters
    ----------
    idata : ArviZ object
        A regressor's result of ``predict`` or ``cross_validate``.
    y : array_like, optional
        The true targets, unless the result has them.
    rows : label or list, optional
        Up to ten rows, by their labels in the table's index; by default the first three.
    mass : float, default 0.99
        The axis holds at least this much of each posterior, and the true targets.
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
    >>> idata = pmc.MBIRegressor().fit(iris, "petal length (cm)").predict(iris[::50])
    >>> fig = pmc.plot_target_density(idata, rows=[0, 100])
    """
    if not 0 < mass <= 1:
        raise ValueError(f"mass is a probability above 0 and at most 1, not {mass}.")
    closed_form = reading.closed_form_with(idata, "density")
    chosen = slice(3) if rows is None else reading.positions_of(closed_form, rows)
    closed_form, truth = closed_form.isel(obs=chosen), reading.truth_of(idata, y)[chosen]
    check_size(len(truth), len(style.COLOURS), "densities in one panel", "Choose fewer rows=.")
    grid, density = closed_form["grid"].to_numpy(), closed_form["density"].to_numpy()
    priors, height = np.atleast_2d(closed_form["prior_density"]), "density"

    tails = [(1 - mass) / 2, (1 + mass) / 2]
    ends = [np.interp(tails, cdf, grid) for cdf in reading.cumulative(closed_form["density"])]
    low, high = np.nanmin([*np.ravel(ends), *truth]), np.nanmax([*np.ravel(ends), *truth])
    peaks = density.max(axis=1, keepdims=True)
    if peaks.max() > MAX_PEAK_RATIO * peaks.min():
        density, priors = density / peaks, priors / priors.max(axis=1, keepdims=True)
        height = "density, relative to its peak"

    fig, ax = style.panel(ax)
    # Whole curves are added as plain artists, and only their bulk counts towards the limits. Those
    # stay automatic, so that axes that are shared or drawn on again hold every posterior.
    entries = []
    for k, name in enumerate(style.shown_apart(closed_form["obs"].values, 30)):
        # A posterior is zero beyond its grid.
        curve = Line2D(np.pad(grid, 1, "edge"), np.pad(density[k], 1), **style.line_style(k))
        curve.sticky_edges.y.append(0)  # type: ignore[union-attr]
        entries.append((ax.add_artist(curve), f"row {name}"))
        if not np.isnan(truth[k]):
            # The stem ties each truth to its own curve, without relying on colour.
            heights = [0, np.interp(truth[k], grid, density[k], left=0, right=0)]
            ax.plot([truth[k]] * 2, heights, color=style.colour(k), **STEM)
    if not np.isnan(truth).all():
        entries.append((style.key(**STEM), "true target"))
    for k, prior in enumerate(priors):
        ink = style.INK if len(priors) == 1 else style.colour(k)
        ax.add_artist(Line2D(grid, prior, color=ink, linestyle=":"))
    top = priors[:, (low <= grid) & (grid <= high)].max(initial=density.max())
    ax.update_datalim([(low, 0), (high, top)])
    ax.autoscale_view()
    style.name_axes(ax, style.shown(closed_form.attrs.get("label", "target")), height)
    style.legend(ax, [*entries, (style.key(linestyle=":"), "prior")])
    return fig
