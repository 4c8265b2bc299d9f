"""From rows to the posterior of the linear model: sufficient statistics, EM and the prior."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.calibration.presence import Presence, doubting_rows
from pm_copula.closed_form.core import wide_gaps
from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.closed_form.core.em import expected_values, with_unseen
from pm_copula.closed_form.core.fixed_point import converge
from pm_copula.closed_form.core.low_rank import gaussian, is_wide, plus_diagonal, rescaled
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.linear.conjugate import ConjugatePrior, Posterior, inverse_root
from pm_copula.closed_form.linear.least_squares import LeastSquares, Shrinkage
from pm_copula.data.limits import MAX_SCATTER_CELLS, check_size
from pm_copula.data.schema import Rows
from pm_copula.data.source import Source
from pm_copula.models.linear.design import Design
from pm_copula.models.training import strata

ParameterPrior = str | ConjugatePrior

# EM chooses the default prior's strength at the start, and once more when it has settled this far.
# Chosen at every step, the strength would drift.
ROUGH_TOLERANCE = 1e-3
# Gaps can hide much of a column's variance, but hardly more than this many times what shows.
MOST_GROWTH = 4.0
# An error lists this many columns at most.
NAMED_COLUMNS = 10


class Statistics(NamedTuple):
    """The ``moments`` of the regressors and all features, and how many rows had each feature.

    Unless the rows are ``complete``, the moments are EM's expectation.
    """

    moments: Moments
    complete: bool
    presence: Presence | None

    def joined(self, other: "Statistics") -> "Statistics":
        """Return the statistics of both sets of rows."""
        presence = self.presence and other.presence and self.presence + other.presence
        return Statistics(self.moments + other.moments, self.complete and other.complete, presence)

    def seen(self, design: Design) -> Array:
        """Return the share of the rows that have each coded feature."""
        source = design.feature_coding.source
        return self.presence.share[source] if self.presence else np.ones(len(source))

    def regression(self, design: Design) -> tuple[LeastSquares, Index]:
        """Return the least-squares fit that the default prior starts from, and its features."""
        kept = np.flatnonzero(varying(design, self.moments))
        if len(kept) == 0:
            raise NothingVaries("Every feature is constant, so none can tell the labels apart.")
        return least_squares(design, self._doubted(design), kept), kept

    def _doubted(self, design: Design) -> Moments:
        """Weaken what few rows say of a feature's ties to the rest, as made-up rows would."""
        moments = self.moments
        doubt = doubting_rows(moments.count * self.seen(design), moments.count, len(moments.mean))
        if not doubt.any():
            return moments
        trust = np.append(np.ones(design.size), moments.count / (moments.count + doubt))
        if moments.wide:
            restored = (1 - trust**2) * moments.scatter.diagonal()
            return replace(
                moments, scatter=plus_diagonal(rescaled(moments.scatter, trust), restored)
            )
        # The indicators of one feature's levels stay as they are among themselves.
        group = np.append(np.full(design.size, -1), design.feature_coding.source)
        factor = np.where(group[:, None] == group, 1, np.outer(trust, trust))
        return replace(moments, scatter=moments.scatter * factor)


class NothingVaries(ValueError):
    """Some rows have only constant features, as those of a fold may."""


@dataclass(frozen=True)
class Estimate:
    """The posterior for the ``kept`` features; the default prior sets constant ones aside.

    ``shrinkage`` is the default prior, and None under another. The rest is as in ``Statistics``.
    """

    moments: Moments
    complete: bool
    presence: Presence | None
    kept: Index
    posterior: Posterior
    shrinkage: Shrinkage | None

    @classmethod
    def of(cls, design: Design, statistics: Statistics, prior: ParameterPrior) -> "Estimate":
        """Combine sufficient statistics with a prior."""
        if prior == "auto":
            fit, kept = statistics.regression(design)
            is_known = statistics.complete or statistics.moments.wide
            shrinkage = fit.shrinkage(design.label_size, bool(design.basis) and is_known)
            posterior = _neutral(design, fit.shrunk(shrinkage), statistics.presence, kept)
            return cls(*statistics, kept, posterior, shrinkage)
        kept = np.arange(len(design.feature_coding.source))
        fit = least_squares(design, statistics.moments, kept)
        if isinstance(prior, ConjugatePrior):
            posterior, _ = fit.conjugate(prior.checked(design.size, len(kept)))
        else:
            posterior = _flat(design, fit, varying(design, statistics.moments))
        return cls(*statistics, kept, posterior, None)

    @property
    def statistics(self) -> Statistics:
        """What the posterior was made from."""
        return Statistics(self.moments, self.complete, self.presence)

    def with_moments(self, design: Design, moments: Moments, prior: ParameterPrior) -> "Estimate":
        """Fit other rows that are like these, such as a fold's."""
        return Estimate.of(design, self.statistics._replace(moments=moments), prior)

    def filled(self, design: Design, rows: Rows) -> tuple[Array, Array]:
        """Return the features with missing cells at their means, and the scatter this hides."""
        values = design.features(rows)
        unseen = np.zeros((values.shape[1],) * 2)
        if not np.isnan(values.sum()):
            return values, unseen
        posterior = self.posterior
        kept = self.kept
        # Dividing by the prior's count of rows as well makes EM agree with the posterior mean.
        count = posterior.nu - (len(kept) + 1 if self.shrinkage else 0)
        mean = posterior.centred(design.regressors(rows)) @ posterior.M
        filled = np.where(np.isnan(values), self.moments.mean[design.size :], values)
        filled[:, kept], unseen[np.ix_(kept, kept)] = expected_values(
            values[:, kept], mean, gaussian(posterior.Omega / count), rows.covariance, rows.weights
        )
        return filled, unseen

    def expected_moments(self, design: Design, rows: Rows) -> Moments:
        """Return the rows' sufficient statistics, or their expectation where cells are missing."""
        regressors = design.regressors(rows)
        if not np.isnan(rows.features.sum()):
            values = design.features(rows)
            return Moments.of(
                regressors,
                values,
                covariance=rows.covariance,
                wide=self.moments.wide,
                weight=rows.weight,
            )
        values, unseen = self.filled(design, rows)
        moments = Moments.of(regressors, values, covariance=rows.covariance, weight=rows.weight)
        return with_unseen(moments, unseen)


def _neutral(
    design: Design, posterior: Posterior, presence: Presence | None, kept: Index
) -> Posterior:
    """Give a class that has hardly seen a feature the regression of it that the others have.

    The feature then neither helps nor harms that class.
    """
    if presence is None or presence.known.all() or design.basis:
        return posterior
    known = presence.known[:, design.feature_coding.source[kept]]
    effects = posterior.M[1 : 1 + len(known)]
    weight = presence.rows * (known.sum(axis=1) == known.sum(axis=1).max())
    typical = weight @ effects / weight.sum()
    change = (
        typical + posterior.noise.expected(np.where(known, effects - typical, np.nan)) - effects
    )
    M = posterior.M.copy()
    M[0] += posterior.centre[: len(known)] @ change
    M[1 : 1 + len(known)] += change
    return replace(posterior, M=M)


def varying(design: Design, moments: Moments) -> Mask:
    """Mark the features that are not constant."""
    return moments.scatter.diagonal()[design.size :] > 0


def least_squares(design: Design, moments: Moments, kept: Index) -> LeastSquares:
    """Regress the kept features on the design."""
    columns = np.append(np.arange(design.size), design.size + kept)
    return LeastSquares.of(moments.select(columns), design.size)


def estimate(
    design: Design,
    source: Source,
    prior: ParameterPrior,
    earlier: Statistics | None = None,
    final: bool = True,
) -> Estimate:
    """Fit the rows of ``source``, together with ``earlier`` statistics.

    A fit that is not ``final`` is a fold's: it is rougher, and its design may leave effects open.
    """
    rows = int(source.class_rows.sum()) + (earlier.moments.count if earlier else 0)
    features = len(design.feature_coding.source)
    wide = prior == "auto" and is_wide(rows, design.size + features)
    columns = features + len(design.covariate_coding.source)
    _check_scatter(int(rows) if wide else columns, columns)
    first_pass = partial(_first_pass, design, _middle(design), wide)
    whole, roughly_filled, presence = source.reduce(first_pass)
    known = Statistics(whole, roughly_filled.count == 0, presence)
    known = known.joined(earlier) if earlier else known
    moments = known.moments + roughly_filled
    if final and not isinstance(prior, ConjugatePrior):
        check_identified(design, moments)
    if roughly_filled.count and moments.wide and source.independent and not earlier:
        moments = wide_moments(design, source.sample(int(rows)))
    elif roughly_filled.count:
        _check_scatter(columns, columns)
        known = known._replace(moments=known.moments.in_full())
        moments = moments.in_full()
        # Cells filled with the median have no spread: give them that of the others.
        gaps = (1 - presence.share[design.feature_coding.source]) * (
            whole.count + roughly_filled.count
        )
        variances = divide(moments.scatter.diagonal()[design.size :], moments.count - gaps)
        start = with_unseen(moments, np.diag(gaps * variances))
        moments = _expected(design, source, prior, known, start, final)
    return Estimate.of(design, known._replace(moments=moments), prior)


def wide_moments(design: Design, rows: Rows) -> Moments:
    """Summarise all the rows of a wide table, filling its gaps from those rows alone."""
    regressors = design.regressors(rows)
    values, unseen = wide_gaps.filled(design.features(rows), regressors, rows.covariance.variances)
    moments = Moments.of(
        regressors, values, covariance=rows.covariance, wide=True, weight=rows.weight
    )
    scatter = plus_diagonal(moments.scatter, np.pad(unseen * rows.weights.mean(), (design.size, 0)))
    return replace(moments, scatter=scatter)


def _check_scatter(rank: int, columns: int) -> None:
    what = "cells of scatter: features x rows in a wide table, and else features²"
    check_size(rank * columns, MAX_SCATTER_CELLS, what, "Select or project the features.")


def _expected(
    design: Design,
    source: Source,
    prior: ParameterPrior,
    known: Statistics,
    start: Moments,
    final: bool,
) -> Moments:
    """Run EM on the incomplete rows of ``source``; ``known`` are the statistics of all others."""
    at_start = start.scatter.diagonal()[design.size :] / start.count

    def chosen_at(moments: Moments) -> Shrinkage:
        fit, _ = known._replace(moments=moments).regression(design)
        return fit.shrinkage(design.label_size)

    def step(chosen: Shrinkage | None, moments: Moments) -> Moments:
        statistics = known._replace(moments=moments)
        if chosen is None:
            fitted = Estimate.of(design, statistics, prior)
        else:
            fit, kept = statistics.regression(design)
            # A column whose few cells the design fits exactly would let its variance drift.
            variances = np.minimum(fit.variances, MOST_GROWTH * at_start[kept])
            lighter = chosen.for_filling(known.seen(design).mean(), variances)
            fitted = Estimate(*statistics, kept, fit.shrunk(lighter), lighter)
        incomplete = source.reduce(lambda rows: fitted.expected_moments(design, _split(rows)[1]))
        return known.moments + incomplete

    if prior != "auto":
        return converge(partial(step, None), start)
    # Medians in the gaps weaken the effects, which would then be taken for noise and stay weak.
    at_first = Shrinkage.of_covariance(chosen_at(start).weight, at_start)
    rough = converge(partial(step, at_first), start, ROUGH_TOLERANCE, warns=False)
    return converge(partial(step, chosen_at(rough)), rough) if final else rough


def _middle(design: Design) -> Array:
    """Return what EM first fills with: the median of numbers, and the mean indicators of levels."""
    coding = design.feature_coding
    medians = [column.profile[len(column.profile) // 2] for column in coding.columns]
    row = np.array([medians], dtype=float)[:, coding.source]
    for j, table in coding.tables.items():
        row[:, coding.source == j] = coding.columns[j].profile @ table
    return design.warp.forward(row) if design.warp else row


def _split(rows: Rows) -> tuple[Rows, Rows]:
    """Part the complete rows from the others; correlated rows stay together."""
    if not np.isnan(rows.features.sum()):
        return rows, rows.take(slice(0))
    incomplete = np.isnan(rows.features).any(axis=1) | (not rows.covariance.independent)
    return rows.take(~incomplete), rows.take(incomplete)


def _first_pass(
    design: Design, middle: Array, wide: bool, rows: Rows
) -> tuple[Moments, Moments, Presence]:
    """Summarise the complete rows, and the others filled with ``middle``; count the cells."""
    schema = design.schema
    presence = Presence.of(rows.features, strata(schema, rows), len(schema.classes) or 1)
    is_complete = presence.seen.sum() == rows.features.size
    whole, part = (rows, rows.take(slice(0))) if is_complete else _split(rows)
    values = design.features(part)
    filled = np.where(np.isnan(values), middle, values)

    def moments(some: Rows, values: Array) -> Moments:
        return Moments.of(
            design.regressors(some),
            values,
            covariance=some.covariance,
            wide=wide,
            weight=some.weight,
        )

    return moments(whole, design.features(whole)), moments(part, filled), presence


def check_identified(design: Design, moments: Moments) -> None:
    """Refuse covariates that leave some effect of the label impossible to estimate."""
    label = np.arange(design.label_size)
    source = design.covariate_coding.source

    def rank(*parts: Index) -> int:
        return inverse_root(moments.select(np.concatenate(parts)).in_full().scatter).shape[1]

    def confounds(chosen: Mask) -> bool:
        covariates = design.label_size + np.flatnonzero(chosen)
        return rank(label, covariates) < rank(label) + rank(covariates)

    if len(source) and confounds(source >= 0):
        names = [column.name for column in design.schema.covariates]
        guilty = [name for j, name in enumerate(names) if confounds(source == j)] or names
        raise ValueError(
            f"The covariates {guilty} determine the label {design.schema.columns[-1].name!r}, "
            "wholly or for some classes, so their effects cannot be told from its. Drop them, or "
            "use them as features."
        )


def _flat(design: Design, fit: LeastSquares, varies: Mask) -> Posterior:
    posterior = fit.flat() if varies.all() else None
    if posterior is not None:
        return posterior
    names = design.feature_coding.names
    if not varies.all():
        constant = [names[j] for j in np.flatnonzero(~varies)]
        cause = f"the features {constant[:NAMED_COLUMNS]} are constant"
    elif fit.df < len(names):
        cause = f"{len(names)} features need as many residual degrees of freedom, not {fit.df}"
    else:
        cause = "some features are collinear with other features, the label or the covariates"
    raise ValueError(f"The flat prior is singular here: {cause}. Use parameter_prior='auto'.")
