"""The linear model of all but each fold of the training rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.data.source import Source
from pm_copula.models.density import Density
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.linear.estimation import NothingVaries, varying
from pm_copula.models.training import TrainingRows

# A fit to nine tenths of the rows is near enough to the fit to all; EM affords only four fifths.
FOLDS = 10
COSTLY_FOLDS = 5
# From so many features on, a fold's factorisations take longer than all the sums.
COSTLY_FEATURES = 300
# By the usual rule of thumb, so many rows a feature leave the estimates little error.
ROWS_PER_FEATURE = 10


def linear_folds(
    whole: LinearDensity,
    source: Source,
    training: TrainingRows,
    fitted: Callable[..., LinearDensity],
) -> list[tuple[TrainingRows, Density]]:
    """Take each fold out of the ``whole`` fit where that is exact, or else fit the others."""
    design, estimate = whole.design, whole.estimate
    share = len(training) / source.class_rows.sum()
    # A unit's rows beyond the sample would stay in the sums. If the table is worth many rows, that
    # flatters the fit less than a fit to the sample alone would belittle it.
    needed = max(len(training), ROWS_PER_FEATURE * len(estimate.kept))
    is_apart = share == 1 or not training.sampling.units or (training.effective_rows or 0) > needed
    # A warp flatters the rows that it was fitted to, as none of them lies beyond its range.
    subtracts = (
        estimate.complete and source.independent and is_apart and not (design.warp and share == 1)
    )
    count = FOLDS if estimate.complete and len(estimate.kept) < COSTLY_FEATURES else COSTLY_FOLDS
    if subtracts and share * count <= 1:
        splits = [(training, training)]
    else:
        splits = list(
            training.splits(max(2, round(count * share)) if subtracts else count, TUNING_ROWS)
        )
    folds: list[tuple[TrainingRows, Density]] = []
    for others, fold in splits:
        source.tick()
        if not subtracts:
            with suppress(NothingVaries):
                folds.append((fold, fitted(others.source, final=False)))
            continue
        rest = estimate.moments - estimate.expected_moments(design, fold.rows)
        if rest.count >= design.size + 2 and varying(design, rest).any():
            folds.append(
                (fold, replace(whole, estimate=estimate.with_moments(design, rest, "auto")))
            )
    return folds
