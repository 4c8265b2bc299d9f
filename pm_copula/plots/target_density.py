"""Posteriors of a target: densities, and the probabilities of point masses."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pm_copula.closed_form.core.arrays import Array, divide
from pm_copula.data.limits import check_size
from pm_copula.models.evaluation.on_grid import OnGrid
from pm_copula.plots import reading, style

MAX_PEAK_RATIO = 10
STEM: dict[str, Any] = {"marker": "o", "linewidth": 0.8}
PRIOR_MASS: dict[str, Any] = {"marker": "_", "markersize": 10, "linestyle": ""}
# The rows' bars of one value fill this share of the gap between values, and of the axis at most.
BAR_SHARE = 0.8
WIDEST_BARS = 0.06


def plot_target_density(
    idata: Any, y: Any = None, *, rows: Any = None, mass: float = 0.99, ax: Axes | None = None
) -> Figure:
    """Draw some rows' posterior densities, with their prior and their true targets.

    If one posterior peaks over ten times as high as another, every curve is scaled to its own peak.
    Point masses are bars of their probability, which beside a density have their own axis.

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
    posteriors = OnGrid.of(closed_form)
    ends = [*posteriors.quantile(np.array([1 - mass, 1 + mass]) / 2).ravel(), *truth]
    span = np.nanmin(ends), np.nanmax(ends)
    names = [f"row {name}" for name in style.shown_apart(closed_form["obs"].values, 30)]

    fig, ax = style.panel(ax)
    ax.set_xlabel(style.shown(closed_form.attrs.get("label", "target")), **style.LITERAL)
    if not posteriors.density.any():
        bars = _draw_masses(ax, closed_form, truth, span, alone=True)
        keys = [(bars[k], name) for k, name in enumerate(names)]
        prior = style.key(**PRIOR_MASS)
    else:
        curves = _draw_densities(ax, closed_form, truth, span)
        keys = list(zip(curves, names, strict=True))
        prior = style.key(linestyle=":")
    if not np.isnan(truth).all():
        keys.append((style.key(**STEM), "true target"))
    keys.append((prior, "prior"))
    if posteriors.density.any() and len(posteriors.values):
        _draw_masses(ax.twinx(), closed_form, truth, span, alone=False)
        style.legend(ax, keys, loc="upper left", bbox_to_anchor=(1.14, 1))
    else:
        style.legend(ax, keys)
    return fig


def _draw_masses(
    ax: Axes, closed_form: xr.Dataset, truth: Array, span: tuple[float, float], alone: bool
) -> list:
    """Draw the point masses within ``span`` as bars, side by side for the rows."""
    values = closed_form["value"].to_numpy()
    gap = np.diff(values).min(initial=np.inf)
    room = BAR_SHARE * gap if alone else min(gap, WIDEST_BARS * np.ptp(span))
    width = (room if 0 < room < np.inf else 1) / len(truth)
    shown = (span[0] <= values) & (values <= span[1])
    values, masses = values[shown], closed_form["mass"].to_numpy()[:, shown]
    priors = np.atleast_2d(closed_form["prior_mass"])[:, shown]
    bars = []
    for k, mass in enumerate(masses):
        shift = width * (k - (len(masses) - 1) / 2)
        bars.append(ax.bar(values + shift, mass, width, color=style.colour(k), alpha=0.6))
        if truth[k] in values or (alone and not np.isnan(truth[k])):
            heights = [0, mass @ (values == truth[k])]
            ax.plot([truth[k] + shift] * 2, heights, color=style.colour(k), clip_on=False, **STEM)
        if len(priors) > 1:
            ax.plot(values + shift, priors[k], color=style.INK, **PRIOR_MASS)
    if len(priors) == 1:
        ax.plot(values, priors[0], color=style.INK, **PRIOR_MASS)
    if alone and not (values % 1).any():
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_ylim(0, None if alone else 1)
    ax.set_ylabel("probability" if alone else "probability of a point mass (bars)")
    return bars


def _draw_densities(
    ax: Axes, closed_form: xr.Dataset, truth: Array, span: tuple[float, float]
) -> list:
    """Draw the posteriors' and the priors' densities, with a stem at each truth that has one."""
    grid, density = closed_form["grid"].to_numpy(), closed_form["density"].to_numpy()
    priors, height = np.atleast_2d(closed_form["prior_density"]), "density"
    on_curve = ~np.isnan(truth) & ~np.isin(truth, closed_form.get("value", ()))
    peaks = density.max(axis=1, keepdims=True)
    # Beside point masses, a low curve says that they hold most of the row's posterior.
    if peaks.max() > MAX_PEAK_RATIO * peaks.min() and "mass" not in closed_form:
        density, priors = density / peaks, divide(priors, priors.max(axis=1, keepdims=True))
        height = "density, relative to its peak"

    # Whole curves are added as plain artists, and only their bulk counts towards the limits. Those
    # stay automatic, so that axes that are shared or drawn on again hold every posterior.
    curves = []
    for k in range(len(density)):
        # A posterior is zero beyond its grid.
        curve = Line2D(np.pad(grid, 1, "edge"), np.pad(density[k], 1), **style.line_style(k))
        curve.sticky_edges.y.append(0)  # type: ignore[union-attr]
        curves.append(ax.add_artist(curve))
        if on_curve[k]:
            # The stem ties each truth to its own curve, without relying on colour.
            heights = [0, np.interp(truth[k], grid, density[k], left=0, right=0)]
            ax.plot([truth[k]] * 2, heights, color=style.colour(k), **STEM)
    for k, prior in enumerate(priors):
        ink = style.INK if len(priors) == 1 else style.colour(k)
        ax.add_artist(Line2D(grid, prior, color=ink, linestyle=":"))
    low, high = span
    top = priors[:, (low <= grid) & (grid <= high)].max(initial=density.max())
    ax.update_datalim([(low, 0), (high, top)])
    ax.autoscale_view()
    ax.set_ylabel(height)
    return curves
