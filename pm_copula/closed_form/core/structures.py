"""Correlation structures as users state them. Their parameters are numbers or tensors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index

WHOLE = 1e-9  # relative to a step of time, this far from a whole number is rounding error


@dataclass(frozen=True)
class AR1:
    """A correlation that fades with time: ``rho ** abs(s - t)`` between the times s and t.

    It serves as ``corr`` of `GaussianCopula` and `StudentTCopula`, and as ``obs_cov``.

    Parameters
    ----------
    rho : float or tensor
        The correlation one unit of time apart, between -1 and 1. It can be negative only if the
        times are whole steps apart.
    groups : array_like or tensor, optional
        Each row's group, such as a patient. Different groups are independent.
    times : array_like or tensor, optional
        Each row's time, as a number; they may be uneven and in any order. By default a group's
        rows are one unit apart, in the order in which they come.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model():
    ...     corr = pmc.AR1(pm.Beta("rho", 2, 2), groups=list("aaabb"), times=[0, 1, 4, 0, 2.5])
    ...     marginal = pm.Poisson.dist(pm.Exponential("rate", 0.2))
    ...     y = pmc.GaussianCopula("y", marginal, corr=corr, observed=[3, 5, 2, 0, 1])

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> model = pmc.MBIClassifier().fit(X, y, obs_cov=pmc.AR1(0.25))
    """

    rho: Any
    groups: Any = None
    times: Any = None


@dataclass(frozen=True)
class ARMA:
    """The correlation of a stationary autoregressive moving average, as a copula's ``corr``.

    The scores follow ``z[t] = Σ ar[i] z[t-1-i] + e[t] + Σ ma[i] e[t-1-i]``, scaled to unit
    variance.

    Parameters
    ----------
    ar, ma : array_like or tensor, optional
        The coefficients, from the shortest lag on. `stationary_arma` is a prior for them.
    groups : array_like or tensor, optional
        Each row's group. Different groups are independent.
    times : array_like or tensor, optional
        Each row's time, in whole steps and in any order. A skipped step costs as much as a row. By
        default a group's rows are one step apart, in the order in which they come.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> corr = pmc.ARMA(ar=[0.5, 0.2], ma=[0.4])
    >>> pmc.GaussianCopula.dist(pm.Poisson.dist(3), corr=corr, shape=100).type.shape
    (100,)
    """

    ar: Any = ()
    ma: Any = ()
    groups: Any = None
    times: Any = None


@dataclass(frozen=True)
class Exchangeable:
    """One correlation between any two rows of a group.

    It serves as ``corr`` of `GaussianCopula` and `StudentTCopula`, and as ``obs_cov``.

    Parameters
    ----------
    rho : float or tensor
        The correlation: below 1, and above ``-1 / (m - 1)`` if the largest group has m rows.
    groups : array_like or tensor, optional
        Each row's group. Different groups are independent. By default all rows are one group.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> with pm.Model():
    ...     corr = pmc.Exchangeable(pm.Beta("rho", 2, 2), groups=[1, 2, 1, 2, 2])
    ...     marginal = pm.Bernoulli.dist(pm.Beta("p", 1, 1))
    ...     y = pmc.GaussianCopula("y", marginal, corr=corr, observed=[1, 0, 1, 0, 1])
    """

    rho: Any
    groups: Any = None


@dataclass(frozen=True)
class Factor:
    """Columns that share a few factors, as a copula's ``corr``.

    The correlation is ``loadings @ loadings.T`` off the diagonal.

    Parameters
    ----------
    loadings : array_like or tensor of shape (..., columns, factors)
        Each column's correlation with each factor; the squares in a row sum to less than 1. A
        vector is one factor. `FactorLoadings` is a prior that identifies them.

    Examples
    --------
    >>> import pymc as pm
    >>> import pm_copula as pmc
    >>> corr = pmc.Factor([[0.9, 0], [0.6, 0.5], [0.2, 0.7], [0.1, 0.8]])
    >>> pmc.GaussianCopula.dist(pm.Bernoulli.dist(0.3), corr=corr, size=50).type.shape
    (50, 4)
    """

    loadings: Any


def group_codes(groups: Any) -> Index:
    """Return each row's group as a number from 0, in the order of the sorted labels."""
    labels = _column(groups, "groups")
    if labels.dtype != object:
        is_missing = (labels != labels).any()
    else:
        # pandas' NA compares to neither True nor False.
        is_missing = any(x is None or str(x == x) != "True" for x in set(labels))
    if is_missing or np.ma.is_masked(groups):
        raise ValueError("`groups` has missing values. Drop those rows, or give them groups.")
    if labels.dtype != object:
        return np.unique(labels, return_inverse=True)[1]
    distinct = sorted(set(labels), key=lambda label: (isinstance(label, str), label))
    code = {label: i for i, label in enumerate(distinct)}
    return np.array([code[label] for label in labels], np.intp)


def checked_times(times: Any, groups: Index | None) -> Array:
    """Return the rows' times as floats, unless one is missing or repeats within its group."""
    given = _column(times, "times")
    try:
        values = given.astype(str if given.dtype.kind in "mM" else object).astype(float)
    except (TypeError, ValueError):
        values = None
    if values is None or given.dtype.kind in "mM":
        raise ValueError(
            "`times` must all be numbers, since their unit is that of the correlation. Convert "
            "dates, as in (dates - dates.min()) / pd.Timedelta(weeks=1)."
        )
    if not np.isfinite(values).all() or np.ma.is_masked(times):
        raise ValueError("`times` has missing values. Drop those rows, or give them times.")
    if groups is not None and len(groups) != len(values):
        raise ValueError(f"`groups` has {len(groups)} rows, but `times` has {len(values)}.")
    order, steps = time_steps(groups, values)
    if (steps == 0).any():
        later = np.flatnonzero(steps == 0)[0]
        hint = " of one group" if groups is not None else ". If they are apart, give `groups`"
        raise ValueError(
            f"The time {values[order[later]]:.10g} is repeated, in the rows {order[later - 1]} "
            f"and {order[later]}{hint}."
        )
    return values


def time_steps(groups: Index | None, times: Array) -> tuple[Index, Array]:
    """Order rows by group and time, and return the time since the last: infinite at a start."""
    groups = np.zeros(len(times), np.intp) if groups is None else groups
    order = np.lexsort([times, groups])
    is_first = np.diff(groups[order], prepend=-1) != 0
    return order, np.where(is_first, np.inf, np.diff(times[order], prepend=0))


def _column(values: Any, name: str) -> np.ndarray:
    if isinstance(values, str):
        raise TypeError(f"`{name}` takes values, not a name. Pass table[{values!r}].")
    # In a list of text, NumPy would turn NaN into a word.
    column = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
    if column.ndim != 1:
        raise ValueError(
            f"`{name}` must have one value for each row, but has shape {column.shape}."
        )
    return column
