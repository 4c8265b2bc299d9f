"""How well a result's posteriors match the true labels.

References
----------
Giudici and Raffinetti (2025). RGA: a unified measure of predictive accuracy. Advances in Data
Analysis and Classification 19.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula._compat import arviz_groups
from pm_copula.closed_form.core.arrays import Array, blocks, divide
from pm_copula.data.cells import is_missing, level_array
from pm_copula.data.column import UNSEEN
from pm_copula.data.frames import as_series, has_index, line_up
from pm_copula.data.results import group, obs_coordinate
from pm_copula.data.table import ZERO_WEIGHTS, checked_weights
from pm_copula.data.text import normal_form
from pm_copula.models.evaluation.on_grid import LEAST_PROBABILITY, MAX_CDF_ERROR, OnGrid

POINTS = ("median", "mean", "map")


def score(idata: Any, y: Any = None, *, point: str = "median", weights: Any = None) -> xr.Dataset:
    """Score the result of ``predict`` or ``cross_validate``.

    Parameters
    ----------
    idata : ArviZ object
        The result.
    y : array_like, optional
        The true labels, unless the result has them. Rows without one are left out.
    point : {"median", "mean", "map"}, default "median"
        The estimate of a target that is scored.
    weights : array_like, optional
        The rows' sampling weights; by default those that ``cross_validate`` was given.

    Returns
    -------
    Dataset
        For classes: ``accuracy``, ``class_accuracy``, ``balanced_accuracy``, ``confusion`` (true
        ``category`` by ``predicted``), ``log_loss`` and ``rga``. For targets: ``correlation``,
        ``r2``, ``mae``, ``mse``, ``rga``, the ``coverage`` of the central interval, and of the
        whole posterior the ``crps`` (lower is better) and the ``log_score``, its mean log density
        or probability at the truth (higher is better). Those two are read off the result's grid,
        and are NaN if that is too coarse.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.MBIClassifier().fit(iris, "target")
    >>> pmc.score(model.predict(iris))["confusion"].sum().item()
    150
    """
    if point not in POINTS:
        raise ValueError(f"point must be one of {POINTS}, not {point!r}.")
    closed_form, truth = labelled_rows(idata, y, weights)
    if "probability" in closed_form:
        return _class_scores(closed_form, truth.astype(int))
    return _target_scores(closed_form, truth, point)


def labelled_rows(idata: Any, y: Any = None, weights: Any = None) -> tuple[xr.Dataset, Array]:
    """Return the closed form of the rows that have a true label, and those targets or positions.

    The closed form gains each row's ``weight``, whose mean is 1.
    """
    closed_form = group(idata, "closed_form", "predict or cross_validate")
    if y is None:
        source = (
            "cross_validate, or predict on a table in memory with the label's column; or pass y"
        )
        [truth] = (values.to_numpy() for values in group(idata, "observed_data", source).values())
    else:
        values = _beside(closed_form, y, "y")
        truth = np.full(len(values), np.nan)
        known = ~is_missing(values)
        classes = closed_form.indexes.get("category")
        truth[known] = values[known] if classes is None else _positions(values[known], classes)
    known = ~np.isnan(truth)
    if not known.any():
        raise ValueError("No row has a true label to compare with.")
    if "category" in closed_form.coords and (truth == UNSEEN).any():
        raise ValueError(
            f"{(truth == UNSEEN).sum()} rows have a true label that is not among the model's "
            f"classes, {closed_form['category'].values.tolist()}. Leave them out, or fit on them."
        )
    weight = _weights(idata, closed_form, weights)[known]
    if not weight.any():
        raise ValueError(ZERO_WEIGHTS)
    closed_form = closed_form if known.all() else closed_form.isel(obs=known)
    return closed_form.assign(weight=("obs", weight / weight.mean())), truth[known]


def _beside(closed_form: xr.Dataset, given: Any, what: str) -> pd.Series:
    """Line a column up with a result's rows."""
    values = as_series(given, what)
    values = values.set_axis(pd.Index(obs_coordinate(values.index)["obs"]))
    by_index = has_index(given) and closed_form.attrs.get("indexed", 0)
    return line_up(values, closed_form.indexes["obs"], by_index, what)


def _weights(idata: Any, closed_form: xr.Dataset, weights: Any) -> Array:
    if weights is not None:
        return checked_weights(_beside(closed_form, weights, "weights"))
    stored = arviz_groups(idata).get("constant_data", {}).get("weight")
    return np.ones(closed_form.sizes["obs"]) if stored is None else stored.to_numpy()


def _positions(labels: pd.Series, classes: pd.Index) -> Array:
    """Find labels among the classes, whatever spaces surround them."""
    codes, found = pd.factorize(labels)
    position = {normal_form(name): k for k, name in enumerate(classes)}
    exact = classes.get_indexer(level_array(found))
    alike = [position.get(normal_form(label), UNSEEN) for label in found]
    return np.where(exact >= 0, exact, alike)[codes]


def _target_scores(closed_form: xr.Dataset, truth: Array, point: str) -> xr.Dataset:
    weight = closed_form["weight"].to_numpy()
    share = weight / len(weight)
    estimate = closed_form[point].to_numpy()
    error = estimate - truth
    deviation = truth - share @ truth
    centred = estimate - share @ estimate
    lengths = np.sqrt((share @ centred**2) * (share @ deviation**2))
    inside = (closed_form["lower"].to_numpy() <= truth) & (truth <= closed_form["upper"].to_numpy())
    crps, log_score = share @ read_off_grid(closed_form, truth, _proper_scores)
    return xr.Dataset(
        {
            "correlation": divide(share @ (centred * deviation), lengths, np.nan),
            "r2": 1 - divide(share @ error**2, share @ deviation**2, np.nan),
            "mae": share @ abs(error),
            "mse": share @ error**2,
            "rga": rank_graduation_accuracy(truth, estimate, weight),
            "coverage": np.average(inside, weights=weight),
            "crps": crps,
            "log_score": log_score,
        }
    )


def _proper_scores(posteriors: OnGrid, truth: Array) -> tuple[Array, Array]:
    return posteriors.crps(truth), posteriors.log_score(truth)


def read_off_grid(
    closed_form: xr.Dataset, truth: Array, measure: Callable[[OnGrid, Array], tuple[Array, ...]]
) -> Array:
    """Return ``(rows, measures)`` of the posteriors at the truth: NaN if the grid is too coarse."""
    measures, errors = [], []
    for block in blocks(len(truth), closed_form.sizes["grid"]):
        part = closed_form.isel(obs=block).compute()
        posteriors = OnGrid.of(part)
        measures.append(np.column_stack(measure(posteriors, truth[block])))
        errors.append(posteriors.level_errors(part))
    return np.where(np.concatenate(errors).mean() < MAX_CDF_ERROR, np.vstack(measures), np.nan)


def _class_scores(closed_form: xr.Dataset, truth: np.ndarray) -> xr.Dataset:
    log_probability = closed_form["log_probability"].to_numpy()
    classes = closed_form["category"].values
    size = len(classes)
    predicted = log_probability.argmax(axis=1)
    weight = closed_form["weight"].to_numpy()
    unless_equal = None if (weight == 1).all() else weight
    confusion = np.bincount(truth * size + predicted, unless_equal, size**2).reshape(size, size)
    class_accuracy = divide(confusion.diagonal(), confusion.sum(axis=1), np.nan)
    at_truth = log_probability[np.arange(len(truth)), truth].clip(min=np.log(LEAST_PROBABILITY))
    rga = [
        rank_graduation_accuracy(1.0 * (truth == k), log_probability[:, k], weight)
        for k in np.unique(truth)
    ]
    return xr.Dataset(
        {
            "accuracy": np.average(predicted == truth, weights=weight),
            "class_accuracy": ("category", class_accuracy),
            "balanced_accuracy": np.nanmean(class_accuracy),
            "confusion": (("category", "predicted"), confusion),
            "log_loss": -np.average(at_truth, weights=weight),
            "rga": np.mean(rga),
        },
        {"category": classes, "predicted": classes},
    )


def rank_graduation_accuracy(truth: Array, scores: Array, weight: Array | None = None) -> float:
    """Return how well ``scores`` order ``truth``, from 0 to 1. Tied scores share their ranks."""
    weight = np.ones(len(truth)) if weight is None else weight
    centred = weight * (truth - np.average(truth, weights=weight))
    rank, best = _centred_ranks(scores, weight), _centred_ranks(truth, weight)
    return float(0.5 + divide(rank @ centred, 2 * best @ centred, np.nan))


def _centred_ranks(values: Array, weight: Array) -> Array:
    _, position = np.unique(values, return_inverse=True)
    tied = np.bincount(position, weight)
    return (np.cumsum(tied) - tied / 2 - tied.sum() / 2)[position]
