"""How well synthetic rows can stand in for real ones.

References
----------
Esteban, Hyland and Rätsch (2017). Real-valued (medical) time series generation with recurrent
conditional GANs, on training on synthetic rows and testing on real ones. arXiv:1706.02633.
Lopez-Paz and Oquab (2017). Revisiting classifier two-sample tests. ICLR.
"""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_copula.closed_form.calibration.units import people
from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.data.cells import form_of, level_array
from pm_copula.data.column import Column
from pm_copula.data.drawn_rows import to_frame
from pm_copula.data.frames import as_frame
from pm_copula.data.privacy import is_private, once_each
from pm_copula.data.profile import described
from pm_copula.data.table import select
from pm_copula.models.evaluation.metrics import rank_graduation_accuracy
from pm_copula.rules.selection import cdf_gaps

# A learner trains on at most so many rows of a table, and on no fewer than the least.
MOST_ROWS = 2_500
LEAST_ROWS = 20
# Unordered columns are predicted as the indicators of their commonest levels.
PREDICTED_LEVELS = 5
# The most levels that scikit-learn's trees take. Rarer ones become one.
MOST_LEVELS = 255
LEARNER = {"max_iter": 30, "learning_rate": 0.15, "max_leaf_nodes": 8, "min_samples_leaf": 10}


def fidelity(real: Any, synthetic: Any, *, holdout: Any = None, random_seed: Any = 0) -> xr.Dataset:
    """Measure whether synthetic rows are like real ones, as useful, and no copies of them.

    The learner is scikit-learn's boosted trees, trained on equally many rows of each table, up to
    2,500. With fewer than 20 its measures are NaN.

    Parameters
    ----------
    real : table
        The rows that the synthetic ones were made from. Columns are paired by name.
    synthetic : table or ArviZ object
        Rows from any generator, or a result of ``sample``.
    holdout : table, optional
        Other real rows, on which the learners are tested. Without it half of ``real`` serves, which
        flatters a generator that copies.
    random_seed : int or Generator, default 0
        The seed of the split.

    Returns
    -------
    Dataset
        For each ``column``:

        - ``distance``: Kolmogorov's between its values, or for unordered levels total variation.
        - ``skill``: the R² of its ranks or levels in real rows, predicted from the other columns by
          a learner that was ``trained_on`` real or on synthetic rows.
        - ``skill_lost``: the first less the second.
        - ``rare_values``: the share of synthetic cells with a value that only one or two real
          people have.

        ``detection`` is the AUC of telling synthetic rows from real ones, 0.5 at best, and
        ``copied_rows`` the share that equal a real row. With a holdout, ``holdout_rare_values`` and
        ``holdout_copied_rows`` show how much of that is chance.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> shuffled = iris.assign(target=iris["target"].sample(frac=1, random_state=0).array)
    >>> report = pmc.fidelity(iris, shuffled)
    >>> report["distance"].max().item(), report["skill_lost"].idxmax().item()
    (0.0, 'target')
    """
    rng = np.random.default_rng(random_seed)
    frames = [as_frame(real), table_of_draws(synthetic)]
    names = shared_names(*frames)
    if holdout is not None:
        frames.append(select(as_frame(holdout), names, "holdout"))
    columns = [pooled_column(name, frames) for name in names]
    unordered = np.array([column.unordered for column in columns])
    tables = [np.column_stack([c.encode(f[c.name]) for c in columns]) for f in frames]
    own, fake, *other = (_as_precise_as(tables[0], table) for table in tables)

    person = people(own)
    once = once_each(own, columns)
    measures: dict[str, Any] = {"distance": ("column", [*map(_distance, own.T, fake.T, unordered)])}
    for prefix, table in zip(("", "holdout_"), (fake, *other), strict=False):
        measures[f"{prefix}rare_values"] = "column", [*map(_rare_share, once.T, table.T)]
        measures[f"{prefix}copied_rows"] = _copied_share(own, table)

    own, fake, *other = _for_trees([own, fake, *other], unordered)
    if other:
        train, test = own, other[0]
        detection = _detection(rng, test, people(test), fake, unordered)
    else:
        first = _half(rng, person)
        train, test = own[first], own[~first]
        detection = _detection(rng, own, person, fake, unordered)
    rows = min(len(train), len(fake), MOST_ROWS)
    tables = [rng.permutation(table)[:rows] for table in (train, fake)]
    test = rng.permutation(test)[: 4 * MOST_ROWS]
    skill = np.array([[_skill(t, test, j, unordered) for t in tables] for j in range(len(names))])
    measures |= {
        "skill": (("column", "trained_on"), skill),
        "skill_lost": ("column", skill[:, 0] - skill[:, 1]),
        "detection": detection,
    }
    return xr.Dataset(measures, {"column": level_array(names), "trained_on": ["real", "synthetic"]})


def table_of_draws(synthetic: Any) -> pd.DataFrame:
    """Return a result of ``sample``, or any table, as a DataFrame."""
    return as_frame(to_frame(synthetic) if hasattr(type(synthetic), "groups") else synthetic)


def shared_names(real: pd.DataFrame, fake: pd.DataFrame) -> list[Hashable]:
    """Return the columns that have values in both tables."""
    shared = [name for name in real if name in fake and real[name].count() and fake[name].count()]
    if len(shared) < 2:
        raise ValueError(f"The tables must share two columns with values, and share {shared}.")
    return shared


def pooled_column(name: Hashable, tables: Sequence[pd.DataFrame]) -> Column:
    """Describe a column of several tables as one, of the form that it has in the first."""
    kind = "categorical" if form_of(tables[0][name]) == "level" else "continuous"
    return described(pd.concat([table[name] for table in tables], ignore_index=True), kind)


def _as_precise_as(real: Array, table: Array) -> Array:
    """Round the columns that ``real`` has in single precision, where 3.2 is 3.2000000477."""
    with np.errstate(over="ignore"):
        # Text files keep only 15 digits of it.
        is_single = np.isclose(real.astype(np.float32), real, rtol=1e-14, atol=0, equal_nan=True)
        return np.where(is_single.all(axis=0), table.astype(np.float32), table)


def _distance(real: Array, fake: Array, unordered: bool) -> float:
    gap = cdf_gaps(real, fake)
    return float(abs(np.diff(gap, prepend=0)).sum() / 2 if unordered else abs(gap).max())


def _rare_share(once: Array, x: Array) -> float:
    copies = float(np.sum(np.isin(x, once) & is_private(x, once)))
    return float(divide(copies, float(np.sum(~np.isnan(x))), np.nan))


def _copied_share(real: Array, table: Array) -> float:
    # Adding zero gives -0 the bits of 0.
    filled = (pd.DataFrame(np.nan_to_num(t, nan=np.inf) + 0.0) for t in (real, table))
    own, other = (pd.util.hash_pandas_object(frame, index=False) for frame in filled)
    return float(other.isin(own).mean())


def _for_trees(tables: list[Array], unordered: Mask) -> list[Array]:
    """Turn ordered columns into ranks, and number the levels of the others, commonest first."""
    pooled = pd.DataFrame(np.vstack(tables))
    for j, is_unordered in enumerate(unordered):
        if is_unordered:
            counts = pooled[j].value_counts()
            number = pd.Series(np.arange(len(counts)).clip(max=MOST_LEVELS - 1), counts.index)
            pooled[j] = pooled[j].map(number)
        else:
            pooled[j] = pooled[j].rank(pct=True)
    return np.split(pooled.to_numpy(float), np.cumsum([len(table) for table in tables[:-1]]))


def _half(rng: np.random.Generator, person: Index) -> Mask:
    """Mark the rows of half the people, lest a learner be tested on those that it knows."""
    return rng.permutation(person.max() + 1)[person] % 2 == 0


def _predicted(X: Array, y: Array, new: Array, unordered: Mask) -> Array:
    from sklearn.ensemble import HistGradientBoostingRegressor

    used = np.fmin.reduce(X) < np.fmax.reduce(X)
    if not used.any():
        return np.full(len(new), y.mean())
    trees = HistGradientBoostingRegressor(categorical_features=unordered[used], **LEARNER)
    return trees.fit(X[:, used], y).predict(new[:, used])


def _skill(train: Array, test: Array, j: int, unordered: Mask) -> float:
    """Return the share of a column's variance in ``test`` that the other columns explain."""
    train, test = (table[~np.isnan(table[:, j])] for table in (train, test))
    if min(len(train), len(test)) < LEAST_ROWS or np.ptp(test[:, j]) == 0:
        return np.nan
    taught, truth = train[:, [j]], test[:, [j]]
    if unordered[j]:
        # The last level follows from the others.
        levels = np.arange(min(PREDICTED_LEVELS, truth.max()))
        taught, truth = 1.0 * (taught == levels), 1.0 * (truth == levels)
    others = np.arange(len(unordered)) != j
    each = [_predicted(train[:, others], y, test[:, others], unordered[others]) for y in taught.T]
    error = np.square(np.transpose(each) - truth).mean(axis=0).sum()
    return float(1 - divide(error, truth.var(axis=0).sum(), np.nan))


def _detection(
    rng: np.random.Generator, real: Array, person: Index, fake: Array, unordered: Mask
) -> float:
    """Return the AUC of a learner that is trained on each half of both tables in turn."""
    rows = min(len(real), len(fake), 2 * MOST_ROWS)
    chosen = rng.permutation(len(real))[:rows]
    real, fake = real[chosen], rng.permutation(fake)[:rows]
    # Columns that were drawn without gaps get the real ones', so as not to be told apart by that.
    fake[np.isnan(real) & ~np.isnan(fake).any(axis=0)] = np.nan
    first = np.r_[_half(rng, person)[chosen], np.arange(rows) % 2 == 0]
    if min(first[:rows].sum(), (~first[:rows]).sum()) < LEAST_ROWS:
        return np.nan
    both, is_real = np.vstack([real, fake]), np.repeat([1.0, 0.0], rows)
    each = [
        rank_graduation_accuracy(
            is_real[~half], _predicted(both[half], is_real[half], both[~half], unordered)
        )
        for half in (first, ~first)
    ]
    return float(np.mean(each))
