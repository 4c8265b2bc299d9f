"""Posterior densities of a target."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.data.limits import check_size
from pm_copula.plots import reading, style


def plot_target_density(
    idata: Any, y: Any = None, *, rows: Any = None, mass: float = 0.99, ax: Axes | None = None
) -> Figure:
    """Draw some rows' posterior densities, with their prior and their true targets.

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

    tails = [(1 - mass) / 2, (1 + mass) / 2]
    ends = [np.interp(tails, cdf, grid) for cdf in reading.cumulative(closed_form["density"])]
    low, high = np.nanmin([*np.ravel(ends), *truth]), np.nanmax([*np.ravel(ends), *truth])
    low, high = low - 0.08 * (high - low), high + 0.08 * (high - low)
    inside = slice(max(int(grid.searchsorted(low)) - 1, 0), grid.searchsorted(high) + 1)

    fig, ax = style.panel(ax)
    entries = []
    for k, name in enumerate(closed_form["obs"].values):
        [line] = ax.plot(grid[inside], density[k, inside], color=style.colour(k))
        entries.append((line, f"row {style.shown(name)}"))
        if not np.isnan(truth[k]):
            # The stem ties each truth to its own curve, without relying on colour.
            heights = [0, np.interp(truth[k], grid, density[k], left=0, right=0)]
            ax.plot([truth[k]] * 2, heights, "o--", color=style.colour(k), lw=1, clip_on=False)
    if not np.isnan(truth).all():
        entries.append((style.key(marker="o", linestyle="--", linewidth=1), "true target"))
    priors = np.atleast_2d(closed_form["prior_density"])
    for k, prior in enumerate(priors):
        ink = style.INK if len(priors) == 1 else style.colour(k)
        ax.plot(grid[inside], prior[inside], color=ink, linestyle=":")
    ax.set(xlim=(low, high), ylim=(0, None))
    style.name_axes(ax, closed_form.attrs.get("label", "target"), "density")
    style.legend(ax, [*entries, (style.key(linestyle=":"), "prior")])
    return fig
