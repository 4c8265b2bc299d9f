"""The predictive density of a row, as a function of its unknown label.

It is a multivariate t, which depends on the label only through the squared distance ``q`` of the
row from its mean and the factor ``c`` of its scale. Rows are whitened once, so a candidate label's
cost does not depend on the number of features.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from pm_copula.closed_form.core.arrays import Array, Index, Mask, divide
from pm_copula.closed_form.core.gaussian import Gaussian, Unknown
from pm_copula.closed_form.core.student import student_log_density
from pm_copula.closed_form.linear.conjugate import Posterior

# A row that leaves less than this share of its variance to the others alone fixes a parameter.
SINGULAR_WITHOUT_ROW = 1e-7


class Unlabelled(NamedTuple):
    """Rows' ``values``, ``(rows, features)`` with NaN where missing, and what else is known.

    ``covariates`` are the last, centred columns of the design, and ``variances`` are ``(rows,)``.
    """

    values: Array
    covariates: Array
    variances: Array

    def columns(self, posterior: Posterior) -> slice:
        """Return where the covariates lie in the centred design."""
        return slice(len(posterior.M) - self.covariates.shape[1], None)

    def own_scale(self, posterior: Posterior) -> Array:
        """Return the part of ``c`` that no label changes."""
        own = self.columns(posterior)
        reach = self.covariates @ posterior.spread[own, own]
        return self.variances + np.einsum("ij,ij->i", reach, self.covariates)


class _Whitened:
    """The products of the rows' residuals and the label's ``effects``, in the noise's metric.

    A missing cell is first taken as zero. ``gaps`` then gives what marginalising it takes off.
    """

    def __init__(self, posterior: Posterior, rows: Unlabelled, effects: Array) -> None:
        residual = rows.values - posterior.M[0]
        if rows.covariates.size:
            residual -= rows.covariates @ posterior.M[rows.columns(posterior)]
        missing = np.isnan(residual)
        residual[missing] = 0
        noise = posterior.noise
        if (kept := noise.worth_keeping(missing)) is not None:
            noise = noise.marginal(kept)
            residual = residual[:, kept]
            missing = missing[:, kept]
            effects = effects[:, kept]
        self.noise: Gaussian = noise
        self.residual = residual
        self.missing: Mask = missing
        self.effects = effects

        white = noise.whiten(residual)
        self.white_effects = noise.whiten(effects)
        self.own = np.einsum("ij,ij->i", white, white)
        self.cross = white @ self.white_effects.T
        self.size = (~missing).sum(axis=1).astype(float)

    def gaps(self) -> Iterator[tuple[Unknown, Array, Array]]:
        """Go through the incomplete rows, with the pull on their missing cells.

        That of the residual is ``(rows, cells, 1)``, and of the effects ``(rows, cells, effects)``.
        """
        if not self.missing.any():
            return
        of_effects = self.noise.solve(self.effects).T
        for part in self.noise.unknowns(self.missing, len(self.effects)):
            of_residual = self.noise.solve(self.residual[part.rows])
            own = np.take_along_axis(of_residual, part.columns, axis=1)
            yield part, own[:, :, None], of_effects[part.columns]


@dataclass(frozen=True)
class ClassMeans:
    """Each class's ``effects`` and, for its centred design x, ``x spread`` and ``x spread x'``."""

    effects: Array
    reach: Array
    spread: Array

    @classmethod
    def of(cls, posterior: Posterior, classes: int) -> "ClassMeans":
        """Work them out for a design whose first regressors are the class indicators."""

        def from_average(matrix: Array) -> Array:
            own = matrix[1 : 1 + classes]
            return own - posterior.centre[:classes] @ own

        reach = posterior.spread[0] + from_average(posterior.spread)
        spread = reach[:, 0] + from_average(reach.T).diagonal()
        return cls(from_average(posterior.M), reach, spread)


@dataclass(frozen=True)
class AtClasses:
    """``q`` and ``c`` of each row in each class, ``(rows, classes)``; ``size`` counts its cells."""

    q: Array
    c: Array
    log_det: Array
    size: Array
    df: float

    @classmethod
    def of(cls, posterior: Posterior, means: ClassMeans, rows: Unlabelled) -> "AtClasses":
        """Measure rows from the classes' means, marginalising the missing cells."""
        white = _Whitened(posterior, rows, means.effects)
        q = white.own[:, None] - 2 * white.cross + (white.white_effects**2).sum(axis=1)
        log_det = np.full(len(q), white.noise.log_det)
        for part, of_residual, of_effects in white.gaps():
            pull = of_residual - of_effects
            q[part.rows] -= np.einsum("rmk,rmk->rk", part.covariance @ pull, pull)
            log_det[part.rows] -= part.log_det
        q[white.size == 0] = 0
        log_det[white.size == 0] = 0
        cross = rows.covariates @ means.reach[:, rows.columns(posterior)].T
        c = rows.own_scale(posterior)[:, None] + 2 * cross + means.spread
        return cls(q, c, log_det, white.size, posterior.df)

    @classmethod
    def left_out(
        cls, posterior: Posterior, means: ClassMeans, rows: Unlabelled, design: Array
    ) -> "AtClasses":
        """Take each complete training row, whose centred ``design`` is given, out of the posterior.

        This is the rank-one downdate of ``Lambda``, ``M`` and ``Omega``; see ``can_leave_out``.
        """
        whole = cls.of(posterior, means, rows)
        covariates = rows.columns(posterior)
        error = rows.values - design @ posterior.M
        weighed = posterior.noise.solve(error)
        own = np.einsum("ij,ij->i", weighed, error)[:, None]
        residual = rows.values - posterior.M[0] - rows.covariates @ posterior.M[covariates]
        pull = np.einsum("ij,ij->i", weighed, residual)[:, None] - weighed @ means.effects.T

        spread = design @ posterior.spread
        leverage = np.einsum("ij,ij->i", spread, design)[:, None]
        reach = design @ means.reach.T
        reach += np.einsum("ij,ij->i", spread[:, covariates], rows.covariates)[:, None]
        gap = rows.variances[:, None] - leverage
        shift = reach / gap
        moved = pull + own * shift
        q = whole.q + (pull + moved) * shift + moved**2 / (gap - own)
        log_det = whole.log_det + np.log1p(-own / gap)[:, 0]
        return cls(q, whole.c + reach * shift, log_det, whole.size, whole.df - 1)

    def log_density(self) -> Array:
        """Return the log density as ``(rows, classes)``."""
        q = self.q.clip(min=0)
        return student_log_density(q, self.c, self.log_det[:, None], self.size[:, None], self.df)


@dataclass(frozen=True)
class AtTargets:
    """For a target's centred regressors ``b``, ending in 1, ``q = b'Qb`` and ``c = b'Cb``.

    ``Q`` and ``C`` are ``(rows, regressors, regressors)``, and ``size`` counts each row's cells.
    """

    Q: Array
    C: Array
    log_det: Array
    size: Array
    df: float

    @classmethod
    def of(cls, posterior: Posterior, regressors: int, rows: Unlabelled) -> "AtTargets":
        """Prepare rows for any target, marginalising the missing cells."""
        # The centred design has the constant first.
        order = np.roll(np.arange(regressors), -1)
        unit = 1.0 * (order == 0)
        white = _Whitened(posterior, rows, posterior.M[order] * (1 - unit[:, None]))
        Q = _quadratic(unit, white.own, -white.cross, white.white_effects @ white.white_effects.T)
        log_det = np.full(len(Q), white.noise.log_det)
        for part, of_residual, of_effects in white.gaps():
            pull = of_residual * unit - of_effects
            Q[part.rows] -= pull.mT @ part.covariance @ pull
            log_det[part.rows] -= part.log_det
        Q[white.size == 0] = 0
        log_det[white.size == 0] = 0
        cross = rows.covariates @ posterior.spread[rows.columns(posterior)][:, order]
        shared = posterior.spread[np.ix_(order, order)]
        C = _quadratic(unit, rows.own_scale(posterior), cross, shared)
        return cls(Q, C, log_det, white.size, posterior.df)

    def take(self, rows: slice | Index) -> "AtTargets":
        """Return some rows."""
        return AtTargets(self.Q[rows], self.C[rows], self.log_det[rows], self.size[rows], self.df)

    def left_out(self, truth: Array, variances: Array) -> "AtTargets":
        """Take each training row, whose regressors are ``truth``, out of the posterior.

        This is the downdate of ``AtClasses.left_out``, for all candidates at once.
        """
        reach = np.einsum("nij,nj->ni", self.C, truth)
        reach[:, -1] -= variances
        pull = np.einsum("nij,nj->ni", self.Q, truth)
        own = np.einsum("ni,ni->n", pull, truth)
        gap = variances - np.einsum("ni,ni->n", reach, truth)
        shift = reach / gap[:, None]
        moved = pull + own[:, None] * shift
        Q = self.Q + _outer(shift, pull) + _outer(moved, shift)
        Q += _outer(moved, moved / (gap - own)[:, None])
        log_det = self.log_det + np.log1p(-own / gap)
        return replace(self, Q=Q, C=self.C + _outer(reach, shift), log_det=log_det, df=self.df - 1)

    def log_density(self, b: Array) -> Array:
        """Return the log density at each of ``(rows or 1, candidates, regressors)``."""
        q = _evaluated(self.Q, b).clip(min=0)
        c = _evaluated(self.C, b)
        return student_log_density(q, c, self.log_det[:, None], self.size[:, None], self.df)


def f_tail(squared: Array, size: Array, df: float) -> Array:
    """Return the chance that a t in ``size`` dimensions has a greater ``squared`` distance."""
    return fdtrc(size.clip(min=1), df, divide(squared, size))


def can_leave_out(q: Array, c: Array, variances: Array) -> Mask:
    """Mark the training rows without which the posterior is regular, given their own q and c."""
    leverage = c - variances
    return variances - leverage - q > SINGULAR_WITHOUT_ROW * variances


def _evaluated(form: Array, b: Array) -> Array:
    if len(b) > 1:
        return np.einsum("ngi,ngi->ng", b @ form, b)
    # Candidates that all rows share take one matrix product.
    squares = _outer(b[0], b[0]).reshape(b.shape[1], -1).T
    return form.reshape(len(form), len(squares)) @ squares


def _outer(left: Array, right: Array) -> Array:
    return left[:, :, None] * right[:, None, :]


def _quadratic(unit: Array, own: Array, cross: Array, shared: Array) -> Array:
    """Return each row's matrix of ``own + 2 cross·b + b' shared b``, where ``b·unit`` is 1."""
    half = (cross + own[:, None] * unit / 2)[:, :, None] * unit
    return shared + half + half.mT
