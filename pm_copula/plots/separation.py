"""How far apart the classes are."""

from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pm_copula.closed_form.arrays import Array
from pm_copula.data.limits import check_count, check_size
from pm_copula.data.schema import Rows
from pm_copula.models.linear_draws import predictive_draws
from pm_copula.models.linear_fit import LinearFit
from pm_copula.models.synthesis import drawn_covariates
from pm_copula.plots import reading, style

MAX_CLASSES = 100


def plot_separation(
    model: Any, *, draws: int = 500, random_seed: Any = None, ax: Axes | None = None
) -> Figure:
    """Show the Jensen-Shannon divergence of each pair of classes: 0 if alike, 1 if disjoint.

    Models other than ``YADA`` treat levels as numbers, so with levels theirs is a lower bound.

    Parameters
    ----------
    model : YADA, MBIClassifier or CopulaClassifier
        Fitted, with up to 100 classes.
    draws : int, default 500
        How many draws from each class estimate it.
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
        apart = _linear_separation(model.state_, draws, np.random.default_rng(random_seed))
    fig, ax = style.class_matrix(ax, model.classes_, "class", "class")
    style.heatmap(ax, apart, "Jensen-Shannon divergence (bits)", 1, ".2f")
    return fig


def _linear_separation(fit: LinearFit, draws: int, rng: np.random.Generator) -> Array:
    schema, halves = fit.schema, []
    unknown = np.full((draws, len(schema.features)), np.nan)
    covariates = drawn_covariates(rng, schema, np.full((draws, len(schema.covariates)), np.nan))
    for k in range(len(schema.classes)):
        rows = Rows(unknown, covariates, np.full(draws, float(k)), schema.typical(draws))
        # The draws must follow the density. Those of sample are reshaped to look like the table.
        drawn = fit.design.feature_coding.collapse(predictive_draws(fit, rng, rows, 1.0))
        density = fit.class_log_density(replace(rows, features=drawn))
        halves.append(1 - np.logaddexp(0, density - density[:, [k]]).mean(axis=0) / np.log(2))
    return ((halves + np.transpose(halves)) / 2).clip(0, 1)
