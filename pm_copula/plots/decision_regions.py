"""What a model predicts over a plane of two columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from scipy.ndimage import distance_transform_edt

from pm_copula.closed_form.arrays import Array
from pm_copula.data.column import Column
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.table import is_name
from pm_copula.plots import reading, style
from pm_copula.plots.columns import codes_of, dress, is_dull, jittered, placed

MAX_POINTS = 1_000
MAX_RESOLUTION = 500


def plot_decision_regions(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    features: Sequence[Any] | None = None,
    given: Mapping | None = None,
    prior: Any = None,
    resolution: int | None = None,
    progressbar: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Colour a plane by the likeliest class, paler where it is less sure, or by the median target.

    The columns that are neither on an axis nor ``given`` are marginalised.

    Parameters
    ----------
    model : model
        A fitted regressor, or a classifier with up to 30 classes.
    X, y : table and labels, optional
        Rows to draw on top, thinned to 1,000. ``y`` defaults to the label's column.
    features : pair of column names, optional
        The features or covariates on the axes; by default the first numbers that vary.
    given : mapping or Series, optional
        Fixed values by column name, such as one row's. The axes override theirs.
    prior : optional
        As in ``predict``, and the same for all rows.
    resolution : int, optional
        The most cells along an axis: by default 150 for classes and 50 for targets, and fewer for
        wide tables. Cells are never finer than a column's rounding.
    progressbar : bool, default True
        Whether long work shows its progress.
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
    >>> fig = pmc.plot_decision_regions(pmc.MBIClassifier().fit(iris, "target"), iris)
    """
    schema = reading.schema_of(model)
    if schema.label is None:
        raise ValueError("This model was fitted without a label, so it decides nothing.")
    check_size(len(schema.classes), style.MAX_STYLES, "classes to tell apart", "Fit on fewer.")
    columns = {column.name: column for column in (*schema.features, *schema.covariates)}
    default = sorted(columns, key=lambda n: (is_dull(columns[n]), bool(columns[n].levels)))[:2]
    names = reading.chosen_names(features, list(columns), default)
    given = {} if given is None else dict(given)
    if len(names) != 2:
        raise ValueError(f"A plane needs two different columns as features=, not {names}.")
    if wrong := [name for name in given if name not in columns or not is_name(given[name])]:
        raise ValueError(f"given must map features or covariates to single values, unlike {wrong}.")
    if resolution is None:
        resolution = int(np.clip(10_000 // len(columns), 30, 150 if schema.classes else 50))
    check_count(resolution, "resolution", least=2)
    check_size(resolution, MAX_RESOLUTION, "cells along an axis", "Lower resolution=.")

    pair = [columns[name] for name in names]
    rows = pd.DataFrame(columns=names) if X is None else reading.table_of(schema, X, y)
    rows = reading.some_rows(rows, MAX_POINTS)
    points = [codes_of(column, rows) for column in pair]
    nodes = [_nodes(*each, resolution) for each in zip(pair, points, strict=True)]
    cells = {c.name: c.decode(v.ravel()) for c, v in zip(pair, np.meshgrid(*nodes), strict=True)}
    plane = pd.DataFrame(dict.fromkeys(columns, np.nan) | given | cells)
    options = {} if schema.classes else {"grid": 2}  # the median needs no tabulated density
    answer = model.predict(
        plane, prior=prior, draws=0, progressbar=progressbar, **options
    ).closed_form

    fig, ax = style.panel(ax, (6.8, 4.6))
    rng, shape = np.random.default_rng(0), (len(nodes[1]), len(nodes[0]))
    edges = [placed(c, _edges(codes)) for c, codes in zip(pair, nodes, strict=True)]
    spots = np.array([jittered(c, codes, rng) for c, codes in zip(pair, points, strict=True)])
    labelled = schema.label.name in rows
    labels = codes_of(schema.label, rows) if labelled else np.full(len(rows), np.nan)
    if schema.classes:
        probability = answer["probability"].to_numpy().reshape(*shape, -1)
        _regions(ax, edges, probability, schema.classes)
        _class_points(ax, spots, labels, schema.classes)
    else:
        _surface(ax, edges, answer["median"].to_numpy().reshape(shape), spots, labels, schema.label)
    if np.isnan(labels).any():
        across, up = spots[:, np.isnan(labels)]
        ax.scatter(across, up, s=8, color=style.INK, marker=".")
    ax.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
    dress(ax.xaxis, pair[0])
    dress(ax.yaxis, pair[1])
    return fig


def _nodes(column: Column, points: Array, resolution: int) -> Array:
    """Return values that the column could hold, over the training rows and those shown."""
    if column.levels:
        return np.arange(len(column.levels), dtype=float)
    values = np.concatenate([column.profile, points])
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.05 * (high - low)
    return np.unique(column.tidy(np.linspace(low - margin, high + margin, resolution)))


def _edges(nodes: Array) -> Array:
    if len(nodes) == 1:
        return nodes + np.array([-0.5, 0.5])
    padded = np.pad(nodes, 1, mode="reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2


def _regions(ax: Axes, edges: list[Array], probability: Array, classes: tuple) -> None:
    (x, y), best = edges, probability.argmax(axis=2)
    colours = to_rgba_array([style.colour(k) for k in range(len(classes))])[best, :3]
    strength = 0.1 + 0.35 * probability.max(axis=2, keepdims=True) ** 2
    ax.pcolormesh(x, y, 1 - strength * (1 - colours), rasterized=True)
    # Borders and names tell the regions apart where colour alone does not.
    row, column = np.nonzero(np.diff(best, axis=1))
    ax.vlines(x[column + 1], y[row], y[row + 1], color=style.INK, linewidth=0.5)
    row, column = np.nonzero(np.diff(best, axis=0))
    ax.hlines(y[row + 1], x[column], x[column + 1], color=style.INK, linewidth=0.5)
    box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
    for k in np.unique(best):
        depth = distance_transform_edt(np.pad(best == k, 1), 1 / np.array(best.shape))[1:-1, 1:-1]
        deepest = np.argwhere(depth == depth.max())
        i, j = deepest[len(deepest) // 2]
        centre, name = (x[j : j + 2].mean(), y[i : i + 2].mean()), style.shown(classes[k])
        text = ax.text(*centre, name, ha="center", va="center", bbox=box, **style.LITERAL)
        text.set(fontsize="small", in_layout=False)


def _class_points(ax: Axes, spots: Array, labels: Array, classes: tuple) -> None:
    look: dict[str, Any] = {"s": 22, "edgecolors": style.INK, "linewidths": 0.4}
    entries = [
        (
            ax.scatter(
                spots[0, labels == k], spots[1, labels == k], **style.point_style(k), **look
            ),
            name,
        )
        for k, name in enumerate(classes)
    ]
    style.legend(ax, entries)


def _surface(
    ax: Axes, edges: list[Array], median: Array, spots: Array, targets: Array, label: Column
) -> None:
    values = np.append(median, targets)
    scale: dict[str, Any] = {
        "cmap": "viridis",
        "vmin": np.nanmin(values),
        "vmax": np.nanmax(values),
    }
    mesh = ax.pcolormesh(*edges, median, rasterized=True, **scale)
    ax.scatter(spots[0], spots[1], c=targets, s=22, edgecolors="white", linewidths=0.5, **scale)
    name = f"{style.shown(label.name)}: posterior median"
    ax.figure.colorbar(mesh, ax=ax).set_label(name, **style.LITERAL)
