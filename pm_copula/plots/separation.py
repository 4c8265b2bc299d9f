"""How far apart the classes are."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.closed_form.arrays import Array
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.results import to_frame
from pm_copula.plots import reading, style

MAX_CLASSES = 100


def plot_separation(
    model: Any, *, draws: int = 500, random_seed: Any = None, ax: Axes | None = None
) -> Figure:
    """Show the Jensen-Shannon divergence of each pair of classes: 0 if alike, 1 if disjoint.

    Parameters
    ----------
    model : YADA, MBIClassifier or CopulaClassifier
        Fitted, with up to 100 classes.
    draws : int, default 500
        The synthetic rows of each class from which it is estimated.
    random_seed : int or Generator, optional
        The seed of the draws.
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
    >>> fig = pmc.plot_separation(pmc.MBIClassifier().fit(iris, "target"), random_seed=1)
    """
    classes, draws = reading.schema_of(model).classes, check_count(draws, "draws")
    if not classes:
        raise ValueError("This model has no classes to compare. Fit a classifier, with y.")
    check_size(len(classes), MAX_CLASSES, "classes to compare", "Fit on those of interest.")
    if hasattr(model, "separation"):
        apart = model.separation(draws=draws, random_seed=random_seed).to_numpy()
    else:
        apart = _from_synthetic_rows(model, classes, draws, np.random.default_rng(random_seed))
    fig, ax = style.panel(ax, (6, 4.8))
    style.heatmap(ax, apart, "Jensen-Shannon divergence (bits)", 1, ".2f")
    for axis in (ax.xaxis, ax.yaxis):
        style.name_ticks(axis, model.classes_)
    style.name_axes(ax, "class", "class")
    return fig


def _from_synthetic_rows(model: Any, classes: tuple, draws: int, rng: np.random.Generator) -> Array:
    halves = np.empty((len(classes), len(classes)))
    for k, label in enumerate(classes):
        rows = to_frame(model.sample(draws, label=label, random_seed=rng))
        density = model.log_density(rows, progressbar=False).to_numpy()
        halves[k] = 1 - np.logaddexp(0, density - density[:, [k]]).mean(axis=0) / np.log(2)
    return ((halves + halves.T) / 2).clip(0, 1)
