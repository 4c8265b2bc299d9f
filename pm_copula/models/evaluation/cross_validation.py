"""Out-of-fold posteriors, for any of the five models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.data.frames import as_frame
from pm_copula.data.progress import progress
from pm_copula.data.results import result
from pm_copula.data.table import Table
from pm_copula.models import inversion
from pm_copula.models.base import Model
from pm_copula.models.evaluation.fold_models import held_out_queries, refitted_query
from pm_copula.models.evaluation.splits import UNTESTED, splits_of
from pm_copula.models.priors.classes import ClassPrior, class_prior
from pm_copula.models.query.base import observed_labels, provenance
from pm_copula.models.query.classes import ClassQuery


def cross_validate(
    model: Model,
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    covariates: Any = None,
    obs_cov: Any = None,
    groups: Any = None,
    weights: Any = None,
    prior: Any = None,
    grid: Any = None,
    interval: float | None = None,
    draws: int | str = "auto",
    random_seed: Any = None,
    progressbar: bool = True,
) -> Any:
    """Predict each row from a model that was fitted without it.

    Parameters
    ----------
    model : YADA, MBIClassifier, MBIRegressor, CopulaClassifier or CopulaRegressor
        Only its options are used, and it is left as it is.
    X, y, covariates, obs_cov, groups, weights
        As in ``fit``. Rows that ``fit`` would leave out are left out of the result.
    cv : int, "loo", column name, array_like or splitter, default 10
        A number of folds, leave-one-out, a fold for each row, or a scikit-learn splitter. A number
        cuts each class, or for a regressor the table, into consecutive parts without shuffling.
        Independent rows that are sorted by their target are dealt to the folds in turn. With
        ``groups``, a number, ``"loo"`` and a group splitter hold out whole groups. A splitter
        tests each row once at most, and the rows that it never tests are left out of the result.
    prior, grid, interval, draws, random_seed, progressbar
        As in ``predict``. A prior that depends on the training rows is formed in each fold.

    Returns
    -------
    ArviZ object
        What ``predict`` returns, with the true labels in ``observed_data``, each row's ``fold`` and
        any ``weight`` in ``constant_data``, and its ``log_density`` at the true label in
        ``closed_form``.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> idata = pmc.cross_validate(pmc.MBIClassifier(), iris, "target", cv=5)
    >>> pmc.score(idata)["accuracy"].item()
    0.98
    """
    if not isinstance(model, Model) or y is None:
        raise TypeError("cross_validate needs one of pm_copula's models, and a label y.")
    model._check_arguments(y, covariates, obs_cov)
    given = Table.of(X, y, covariates, obs_cov, groups=groups, weights=weights)
    if isinstance(cv, str) and cv != "loo" and cv in given.columns:
        given = replace(given, features=given.features.drop(columns=cv, errors="ignore"))
        cv = as_frame(X)[cv]
    table, kept = given.for_fitting()
    source = model._source(table)
    label = source.schema.columns[-1]
    if label.levels and interval is not None:
        raise ValueError("interval= is for regressors. A classifier gives probabilities.")
    fold, training = splits_of(cv, given, kept, source)
    tested = np.flatnonzero(fold != UNTESTED)
    index = table.index[tested]
    draws = inversion.draw_count(draws, len(tested))
    grid = inversion.checked_grid(grid, len(tested))
    interval = inversion.checked_interval(interval)
    log_density = np.empty(len(tested))

    def queries() -> Iterator[tuple[Index, Any]]:
        if training is None:
            yield from held_out_queries(model, table, source, fold, prior)
        for number, train in enumerate(training or ()):
            test = np.flatnonzero(fold == number)
            yield test, refitted_query(model, table, source, train, test)

    with progress("Cross-validating", len(tested), progressbar) as advance:

        def folds() -> Iterator[tuple[Index, Index, Any]]:
            """Yield test rows' places in the result and in the given table, and their query."""
            for test, query in queries():
                place = np.searchsorted(tested, test)
                log_density[place] = query.at_label(query.rows.label)
                yield place, kept[test], query
                advance(len(test))

        if label.levels:
            log_probability = np.empty((len(tested), len(label.levels)))
            for place, rows, query in folds():
                log_probability[place] = _classes(query, label.levels, prior, given, rows)
            posterior = inversion.class_posterior(
                log_probability, label.levels, index, draws, random_seed
            )
        else:
            parts = []
            for place, rows, query in folds():
                # A prior for each row is given for the whole table.
                tabulated = replace(query, table=given).target_prior(prior, grid).take(rows)
                for part in query.target_rows(tabulated):
                    parts.append(replace(part, position=place[part.position]).prepared())
            span = label.profile[0], label.profile[-1]
            posterior = inversion.target_posterior(
                parts, index, span, grid, draws, random_seed, lambda _: None, interval
            )

    closed_form = posterior.closed_form.assign(log_density=("obs", log_density))
    obs = closed_form["obs"]
    design = {"fold": fold} | ({} if table.weights is None else {"weight": table.weights})
    return result(
        posterior=posterior.draws,
        closed_form=closed_form.assign_attrs(provenance(label, table)),
        observed_data=observed_labels(label, xr.DataArray(source.rows.label[tested], [obs])),
        constant_data=xr.Dataset({k: xr.DataArray(v[tested], [obs]) for k, v in design.items()}),
    )


def _classes(query: ClassQuery, classes: tuple, prior: Any, table: Table, test: Index) -> Array:
    """Invert one fold. A class that its training rows lack gets probability zero."""
    known = [classes.index(label) for label in query.fit.schema.classes]
    log_likelihood = np.full((len(test), len(classes)), -np.inf)
    log_likelihood[:, known] = query.log_likelihood()
    counts = np.zeros((*query.fit.labels.counts.shape[:-1], len(classes)))
    counts[..., known] = query.fit.labels.counts
    log_prior = class_prior(prior, classes, counts, table, test).log_probability
    possible = np.isfinite(log_prior) & np.isfinite(log_likelihood)
    if not possible.any(axis=2).all():
        raise ValueError("The prior gives no mass to the classes that a fold was trained on.")
    return ClassPrior(log_prior).posterior(log_likelihood)
