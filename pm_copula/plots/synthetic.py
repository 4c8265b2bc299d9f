"""Real rows against synthetic ones."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from pm_copula.data.column import Column
from pm_copula.data.frames import as_frame
from pm_copula.data.limits import check_size
from pm_copula.models.base import Model
from pm_copula.models.evaluation.fidelity import (
    fidelity,
    pooled_column,
    shared_names,
    table_of_draws,
)
from pm_copula.plots import reading, style
from pm_copula.plots.columns import best_first, bin_edges, codes_of, dress, jittered, placed, shares

DEFAULT_COLUMNS = 4
MAX_COLUMNS = 8
MAX_CHECKED = 50
MAX_INDICATORS = 5
MAX_ROWS = 5_000
MAX_POINTS = 500
MAX_BARS = 6
LOOKS: dict[str, dict[str, Any]] = {
    "real": {"color": style.colour(0), "marker": "o"},
    "synthetic": {"color": style.colour(6), "marker": "x"},
}


def plot_synthetic(
    synthetic: Any, X: Any, *, features: Sequence[Any] | None = None, random_seed: Any = 0
) -> Figure:
    """Draw real and synthetic rows pair by pair, with what they lose of the dependence.

    The comparison covers up to 50 columns, those drawn among them, in up to 5,000 rows. Unordered
    levels enter it as indicators of the five commonest. The pairs show equally many rows of each
    table, up to 500, and the outer 0.2% at each end of a column may lie off its axis.

    The bars are the ``skill`` of ``fidelity`` for the six columns that lose most of it, and the
    detection score is that function's too.

    Parameters
    ----------
    synthetic : ArviZ object, table or model
        A result of ``sample``, its table, or a fitted model to draw from.
    X : table
        The real rows. Columns are paired by name.
    features : column names, optional
        Two to eight columns to draw; by default the first four, preferring numbers that vary.
    random_seed : int or Generator, default 0
        The seed of a model's sample, of the jitter of levels and rounded values, and of the split.

    Returns
    -------
    Figure

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> rows = pmc.YADA().fit(iris, "target").sample(500, random_seed=1)
    >>> fig = pmc.plot_synthetic(rows, iris, features=["sepal width (cm)", "petal width (cm)"])
    """
    rng = np.random.default_rng(random_seed)
    if isinstance(synthetic, Model):
        X = reading.table_of(reading.schema_of(synthetic), X)
        synthetic = synthetic.sample(MAX_ROWS, random_seed=rng)
    real, fake = (reading.some_rows(t, MAX_ROWS) for t in (as_frame(X), table_of_draws(synthetic)))
    shared = shared_names(real, fake)
    described = {name: pooled_column(name, [real, fake]) for name in shared}
    ranked = best_first(described.values())
    names = reading.chosen_names(features, shared, ranked[:DEFAULT_COLUMNS])
    if len(names) < 2:
        raise ValueError(f"Pairs need two or more features, not {names}.")
    check_size(len(names), MAX_COLUMNS, "columns to pair", "Choose fewer features=.")

    columns = [described[name] for name in dict.fromkeys([*names, *ranked])][:MAX_CHECKED]
    tables = [pd.DataFrame([codes_of(c, table) for c in columns]).T for table in (real, fake)]
    ticks = max(style.room(described[name].levels, 14) for name in names)
    side = 1.2 + 1.5 * max(len(names), 3) + ticks
    fig = plt.figure(figsize=(side + 4, side), layout="constrained")
    halves = fig.add_gridspec(1, 2, width_ratios=[side, 4])
    left, right = fig.add_subfigure(halves[0]), fig.add_subfigure(halves[1])
    _pairs(left, columns[: len(names)], tables, rng)
    above, below = np.ravel(np.array(right.subfigures(2, height_ratios=[4, 3])))
    _skills(below.add_subplot(), fidelity(real[[c.name for c in columns]], fake, random_seed=rng))
    _dependence(above.add_subplot(box_aspect=1), columns, tables)
    return fig


def _skills(ax: Axes, report: xr.Dataset) -> None:
    known = report.dropna("column", subset=["skill_lost"])
    worst = known.sortby("skill_lost").isel(column=slice(-MAX_BARS, None))
    places = np.arange(worst.sizes["column"])
    for shift, (name, look) in zip((0.2, -0.2), LOOKS.items(), strict=True):
        skill = worst["skill"].sel(trained_on=name).clip(min=0)
        ax.barh(places + shift, skill, height=0.4, color=look["color"])
    names = style.shown_apart(worst["column"].values.tolist(), 18)
    ax.set_yticks(places, names, size="small", **style.LITERAL)
    ax.set(xlim=(0, 1), xlabel="R² on real rows, by training table")
    score = report["detection"].item()
    found = f"Detection score {score:.2f}; 0.5 is best"
    style.title(ax, [found if np.isfinite(score) else "Too few rows to train on"])


def _pairs(
    fig: SubFigure, columns: list[Column], tables: list[pd.DataFrame], rng: np.random.Generator
) -> None:
    grid, count = fig.add_gridspec(len(columns), len(columns)), min(MAX_POINTS, *map(len, tables))
    edges = [bin_edges(c, *(t[j].to_numpy() for t in tables)) for j, c in enumerate(columns)]
    # Equally many points of each, so that neither cloud looks wider for being larger.
    thinned = [reading.some_rows(table, count) for table in tables]
    spots = [[jittered(c, t[j].to_numpy(), rng) for j, c in enumerate(columns)] for t in thinned]
    bounds = [placed(column, each) for column, each in zip(columns, edges, strict=True)]
    for i, j in np.argwhere(np.tri(len(columns))):
        ax = fig.add_subplot(grid[i, j], xlim=bounds[j][[0, -1]])
        for table, points, (name, look) in zip(tables, spots, LOOKS.items(), strict=True):
            if i == j:
                heights = shares(table[j].to_numpy(), edges[j])[0]
                filled: dict[str, Any] = {"fill": True, "alpha": 0.4} if name == "real" else {}
                ax.stairs(heights, bounds[j], color=look["color"], **filled)
            else:
                ax.scatter(points[j], points[i], s=9, alpha=0.65, linewidths=0.7, **look)
        dress(ax.xaxis, columns[j], small=True)
        if i == j:
            ax.set(yticks=[], ylabel="share of rows")
        else:
            dress(ax.yaxis, columns[i], small=True)
            ax.set_ylim(*bounds[i][[0, -1]])
        ax.label_outer()
    entries = [(style.key(linestyle="", **look), name) for name, look in LOOKS.items()]
    style.legend(fig, entries, loc="upper right")


def _dependence(ax: Axes, columns: list[Column], tables: list[pd.DataFrame]) -> None:
    both = pd.concat(tables, keys=list(LOOKS))
    parts: list[pd.Series] = []
    owners: list[int] = []
    for j, column in enumerate(columns):
        each = [both[j]]
        if len(column.levels) > 2 and "ordered" not in column.dtype:
            commonest = both[j].value_counts().index[:MAX_INDICATORS]
            each = [both[j].eq(code).astype(float).where(both[j].notna()) for code in commonest]
        parts, owners = parts + each, owners + [j] * len(each)
    coded, owner = pd.concat(parts, axis=1, ignore_index=True), np.array(owners)
    real, fake = (coded.loc[name].rank().corr().to_numpy() for name in LOOKS)
    pairs = (owner[:, None] < owner) & np.isfinite(real) & np.isfinite(fake)

    style.diagonal(ax, low=-1)
    ax.scatter(real[pairs], fake[pairs], s=14, color=style.colour(4), alpha=0.7, linewidths=0)
    style.name_axes(ax, "rank correlation of real rows", "rank correlation of synthetic rows")
    if not pairs.any():
        style.title(ax, ["No pair of columns varies in both tables"])
        return
    gaps = abs(real - fake)[pairs]
    worst = np.argwhere(pairs)[gaps.argmax()]
    first, second = style.shown_apart([columns[owner[k]].name for k in worst], 30)
    summary = f"Mean gap {gaps.mean():.2f}; largest {gaps.max():.2f}, between"
    style.title(ax, [summary], [first, f"and {second}"])
