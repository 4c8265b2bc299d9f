"""How far apart a model's classes are: from rows that it simulates, and rows it held out."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.overlap import jensen_shannon
from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, blocks
from pm_copula.data.cells import level_array
from pm_copula.data.limits import MAX_CELLS, check_count, check_size
from pm_copula.data.schema import Rows
from pm_copula.models.fit import Fit
from pm_copula.models.query import query_rows
from pm_copula.models.sampling.cells import drawn_covariates


def simulated_rows(fit: Fit, rng: np.random.Generator, draws: int) -> Rows:
    """Draw so many rows of each class in turn. All classes get the same covariates."""
    schema, classes = fit.schema, len(fit.labels)
    rows = schema.rows_of(np.full((draws * classes, len(schema.columns)), np.nan))
    covariates = np.tile(drawn_covariates(rng, schema, rows.covariates[:draws]), (classes, 1))
    rows = replace(rows, covariates=covariates, label=np.arange(classes, dtype=float).repeat(draws))
    return replace(rows, features=fit.density.draw(rng, rows))


def simulated_log_density(fit: Fit, draws: int, random_seed: Any, progressbar: bool) -> Array:
    """Return ``[i, draw, j]``: the log density in class j of rows drawn from class i."""
    classes = len(fit.labels)
    size = check_count(draws, "draws") * classes * max(classes, len(fit.schema.features))
    check_size(size, MAX_CELLS, "simulated values", "Ask for fewer draws.")
    rng = np.random.default_rng(random_seed)
    log_density = np.empty((classes, draws, classes))
    for block in blocks(draws, size // draws, WIDE_BLOCK_CELLS):
        rows = simulated_rows(fit, rng, block.stop - block.start)
        scored = query_rows(fit, rows, progressbar).class_log_density()
        log_density[:, block] = scored.reshape(classes, -1, classes)
    return log_density


def between_classes(fit: Fit, values: Array) -> xr.DataArray:
    """Label a matrix of classes by classes."""
    if not fit.schema.classes:
        raise ValueError("This model has no classes to compare. Pass y to fit.")
    dims = ("category", "other_category")
    return xr.DataArray(values, dict.fromkeys(dims, level_array(fit.schema.classes)), dims)


def separation(fit: Fit, draws: int, random_seed: Any, progressbar: bool) -> xr.DataArray:
    """Return the Jensen-Shannon divergence of each pair of classes, in bits."""
    log_density = simulated_log_density(fit, draws, random_seed, progressbar)
    bits = jensen_shannon(log_density)
    if isinstance(fit.errors, ClassErrors):
        # Fitted classes differ by their sampling error too, which held-out rows do not bear out.
        bits = np.minimum(bits, fit.errors.separation)
    return between_classes(fit, bits).rename("separation")
