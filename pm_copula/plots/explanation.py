"""Why a row got its label."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pm_copula.data.limits import check_count, check_size
from pm_copula.plots import reading, style

MAX_BARS = 50


def plot_explanation(
    explanation: xr.Dataset,
    row: Any = None,
    *,
    top: int = 10,
    shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Show the parts of one row's log odds, as bars that add up to them or as an image.

    Parameters
    ----------
    explanation : Dataset
        What a model's ``explain`` returns.
    row : label, optional
        The row's label in the table's index; by default the first row.
    top : int, default 10
        How many features get a bar of their own, up to 50. The others share one.
    shape : (height, width), optional
        Show the features as the pixels of an image, filled row by row.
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
    >>> fig = pmc.plot_explanation(pmc.MBIClassifier().fit(iris, "target").explain(iris), row=70)
    """
    if not isinstance(explanation, xr.Dataset) or "contribution" not in explanation:
        raise TypeError("plot_explanation needs what model.explain returns.")
    if "obs" not in explanation.dims:
        explanation = explanation.expand_dims("obs")
    chosen = [0] if row is None else reading.positions_of(explanation, row)
    if len(chosen) > 1:
        raise ValueError(f"row={row!r} names {len(chosen)} rows. Choose one, as with .isel(obs=0).")
    one = explanation.isel(obs=chosen[0]).compute()
    label, against = style.shown_apart([_label(one[name]) for name in ("label", "against")], 30)
    if not np.isfinite(one["log_odds"]):
        raise ValueError(f"The log odds are not finite: {label} or {against} is ruled out.")

    fig, ax = _bars(one, top, ax) if shape is None else _image(one, shape, ax)
    parts = ("log_odds",) if shape is None else ("log_odds", "dependence", "prior")
    sums = ", ".join(f"{part.replace('_', ' ')} {one[part].item():z.1f}" for part in parts)
    heading = [f"Row {style.shown(one['obs'].values[()], 20)}: {label}", f"against {against}"]
    style.title(ax, heading, [sums])
    return fig


def _label(label: xr.DataArray) -> Any:
    return f"{label.item():.5g}" if label.dtype.kind == "f" else label.values[()]


def _bars(one: xr.Dataset, top: int, ax: Axes | None) -> tuple[Figure, Axes]:
    check_size(check_count(top, "top"), MAX_BARS, "bars", "Lower top=, or give shape= for pixels.")
    contribution = one["contribution"].to_numpy()
    order = np.argsort(-abs(contribution), kind="stable")
    own, rest = np.split(order, [top + (len(order) == top + 1)])
    sums = {f"{len(rest)} other features": contribution[rest].sum()} if len(rest) else {}
    sums |= {name: one[name].item() for name in ("dependence", "prior")}
    values = [*contribution[own], *sums.values()]
    colours = [style.colour(0 if value > 0 else 2) for value in contribution[own]]
    names = [*one["feature"].values[own], *sums]

    fig, ax = style.panel(ax, (5.4 + style.room(names), 1.5 + 0.27 * len(values)))
    bars = ax.barh(range(len(values)), values, color=colours + [style.colour(3)] * len(sums))
    ax.bar_label(bars, fmt="{:z.2f}", padding=3, fontsize="small")
    ax.margins(x=0.16)
    ax.axvline(0, color=style.INK, linewidth=0.8)
    ax.use_sticky_edges = False
    ax.set_ylim(len(values) - 0.4, -0.6)
    style.name_ticks(ax.yaxis, names, most=len(values))
    style.name_axes(ax, "contribution to the log odds", "feature")
    return fig, ax


def _image(one: xr.Dataset, shape: tuple[int, int], ax: Axes | None) -> tuple[Figure, Axes]:
    contribution = one["contribution"].to_numpy()
    if np.shape(shape) != (2,) or np.prod(shape) != len(contribution):
        raise ValueError(
            f"shape must be a (height, width) that holds the {len(contribution)} features, "
            f"not {shape}."
        )
    fig, ax = style.panel(ax, (5.2, 4.4))
    pixels, reach = contribution.reshape(shape), float(abs(contribution).max()) or 1
    image = ax.imshow(
        pixels, cmap="RdBu", vmin=-reach, vmax=reach, origin="upper", interpolation="nearest"
    )
    ax.figure.colorbar(image, ax=ax, label="contribution to the log odds")
    ax.grid(False)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    style.name_axes(ax, "pixel column", "pixel row")
    return fig, ax
