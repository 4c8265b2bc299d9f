"""Every form of ``cv=``: which fold tests each row, and which rows train it."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pm_copula.closed_form.core.arrays import Index
from pm_copula.data.limits import check_count
from pm_copula.data.source import InMemory
from pm_copula.data.table import Table

UNTESTED = -1


class Splits(NamedTuple):
    """The ``fold`` that tests each row, and each fold's ``training`` rows: None for all others."""

    fold: Index
    training: list[Index] | None = None


def splits_of(cv: Any, given: Table, kept: Index, source: InMemory) -> Splits:
    """Read ``cv`` for the ``kept`` rows of a table."""
    group = source.rows.group
    unit = np.arange(len(kept)) if group is None else pd.factorize(group)[0]
    if isinstance(cv, str):
        if cv != "loo":
            raise ValueError(f"cv={cv!r} is neither 'loo' nor a column of the table.")
        fold = unit
    elif hasattr(cv, "split"):
        groups = None if given.groups is None else given.groups.iloc[kept].to_numpy()
        return _of_splitter(cv, source, unit, groups)
    elif np.ndim(cv) == 0:
        fold = _consecutive(check_count(cv, "cv", least=2), source, unit)
    else:
        fold = pd.factorize(given.beside(cv, "cv").iloc[kept], sort=True)[0]
    if (fold < 0).any() or len(np.unique(fold)) < 2:
        raise ValueError("cv must put every row in a fold, and make at least two folds.")
    return Splits(fold)


def _consecutive(count: int, source: InMemory, unit: Index) -> Index:
    """Cut the units of each class, in their order, into parts of about as many rows."""
    _, first, rows = np.unique(unit, return_index=True, return_counts=True)
    if count > len(rows):
        what = "rows" if source.rows.group is None else "groups"
        raise ValueError(f"cv={count} needs as many {what}, and there are {len(rows)}. Use 'loo'.")
    label = source.rows.label
    if not source.schema.classes and _is_sorted_by_target(source):
        return unit % count
    # Units whose rows differ in class are one more stratum.
    mixed = np.bincount(unit, label != label[first][unit]) > 0
    strata = np.where(mixed, -1, label[first]) if source.schema.classes else np.zeros(len(rows))
    sizes = pd.Series(rows).groupby(strata)
    middle = sizes.cumsum() - (rows + 1) / 2
    return (middle * count // sizes.transform("sum")).to_numpy(np.intp)[unit]


def _is_sorted_by_target(source: InMemory) -> bool:
    """Tell whether consecutive folds would each test targets beyond the others' range."""
    target = pd.Series(source.rows.label)
    ordered = target.is_monotonic_increasing or target.is_monotonic_decreasing
    # Correlated rows stay together, lest each be tested beside its neighbours.
    return ordered and source.rows.covariance.independent


def _of_splitter(splitter: Any, source: InMemory, unit: Index, groups: Any) -> Splits:
    name, rows = type(splitter).__name__, len(unit)
    if "Group" in name and groups is None:
        raise ValueError(f"{name} needs each row's group. Pass groups=.")
    labels = source.rows.classes if source.schema.classes else source.rows.label
    with warnings.catch_warnings():
        # Groups serve each fold's fit too, so a splitter may well have no use for them.
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        given = {} if groups is None else {"groups": groups}
        pairs = list(splitter.split(np.empty((rows, 0)), labels, **given))

    fold = np.full(rows, UNTESTED)
    training = [np.sort(train) for train, test in pairs if len(test)]
    tests = [test for _, test in pairs if len(test)]
    for number, (train, test) in enumerate(zip(training, tests, strict=True)):
        if (fold[test] != UNTESTED).any() or np.isin(test, train).any():
            raise ValueError(
                f"{name} must test each row once at most, and never train on its test rows. To "
                "repeat a cross-validation, call it again with other folds."
            )
        fold[test] = number
    if not tests:
        raise ValueError(f"{name} tests no row.")
    sizes = [len(train) + len(test) for train, test in zip(training, tests, strict=True)]
    if (fold == UNTESTED).any() or min(sizes) < rows:
        return Splits(fold, training)
    if pd.Series(fold).groupby(unit).nunique().max() > 1:
        raise ValueError(
            f"{name} puts rows of one group in different folds. Use a number of folds, or a group "
            "splitter such as GroupKFold."
        )
    return Splits(fold)
