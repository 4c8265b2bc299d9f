"""Expectation-maximisation for rows that lack features.

References
----------
Little and Rubin (2019). Statistical Analysis with Missing Data, third edition, chapter 11.
"""

from dataclasses import replace

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.core.row_covariance import RowCovariance

# Linked cells are solved by one full inverse, which at this size takes 200 MB and some seconds.
MAX_LINKED_CELLS = 5_000


def expected_values(
    values: Array, mean: Array, noise: Gaussian, covariance: RowCovariance, weight: Array
) -> tuple[Array, Array]:
    """Fill NaN cells with their conditional means; return also the scatter that this leaves out.

    ``values`` and ``mean`` are ``(rows, features)``, and the scatter is ``(features, features)``.
    """
    missing = np.isnan(values)
    residual = np.where(missing, 0, values - mean)
    size = values.shape[1]
    unseen = np.zeros(size * size)
    if covariance.independent:
        # A row's variance scales its conditional covariance, and its weight undoes that.
        for part, expected in noise.condition(residual, missing):
            residual[part.cells] = expected
            pairs = part.columns[:, :, None] * size + part.columns[:, None, :]
            hidden = part.covariance * weight[part.rows, None, None]
            unseen += np.bincount(pairs.ravel(), hidden.ravel(), size * size)
    elif missing.any():
        unseen = weight.mean() * _fill_linked(residual, missing, noise, covariance)
    return np.where(missing, mean + residual, values), unseen.reshape(size, size)


def _fill_linked(residual: Array, missing: Array, noise: Gaussian, rows: RowCovariance) -> Array:
    """Solve together the missing cells that the precision between rows links."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size = residual.shape[1]
    W = rows.whitener
    pull = W.T @ (W @ residual) @ noise.precision
    row, column = np.nonzero(missing)
    incomplete, local = np.unique(row, return_inverse=True)
    links = W[:, incomplete].T @ W[:, incomplete]
    _, component_of_row = connected_components(links != 0, directed=False)
    component = component_of_row[local]
    order = np.argsort(component, kind="stable")
    unseen = np.zeros(size * size)
    for cells in np.split(order, np.flatnonzero(np.diff(component[order])) + 1):
        if len(cells) > MAX_LINKED_CELLS:
            raise ValueError(
                f"obs_cov links {len(cells):,} missing cells, and the limit is "
                f"{MAX_LINKED_CELLS:,}. Drop the emptiest columns, or give only the variances."
            )
        between = links[np.ix_(local[cells], local[cells])]
        between = between.toarray() if sparse.issparse(between) else between
        j = column[cells]
        spread = np.linalg.inv(between * noise.precision[np.ix_(j, j)])
        residual[row[cells], j] = -spread @ pull[row[cells], j]
        pairs = j[:, None] * size + j
        unseen += np.bincount(pairs.ravel(), (between * spread).ravel(), size * size)
    return unseen


def with_unseen(moments: Moments, unseen: Array) -> Moments:
    """Add the scatter that filled cells leave out to the last columns of ``moments``."""
    scatter = moments.scatter + np.pad(unseen, (len(moments.mean) - len(unseen), 0))
    return replace(moments, scatter=scatter)
