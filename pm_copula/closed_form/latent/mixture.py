"""A mixture of normal or t components over scores, each with its own shares of flagged levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np
from scipy.special import ndtri

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks, draw_index, log_sum
from pm_copula.closed_form.core.gaussian import Gaussian, draw_covariances, patterns
from pm_copula.closed_form.core.student import log_density_of_scores
from pm_copula.closed_form.latent.cases import Box, Cases
from pm_copula.closed_form.latent.draws import Spread, draw_scores
from pm_copula.closed_form.latent.normals import Normals
from pm_copula.closed_form.latent.rectangle import joint_log_density, sequential_log_density
from pm_copula.closed_form.latent.subspace import Subspace

# The fields of ``Mixture``, beside the weights, that have an entry for each component.
OF_COMPONENTS = ("mean", "covariance", "log_share", "rows", "covariance_rows", "run")
# Up to this many intervals, one component uses expectation propagation, at their cube a row.
MOST_PROPAGATED = 32
# Intervals are taken for so many rows at a time, or more, however many the components are.
LEAST_BLOCK_ROWS = 500
# Stands for a share of zero, which has neither a logarithm nor a normal score.
LEAST_SHARE = 1e-100


class Terms(NamedTuple):
    """Rows under each component, as ``(components, rows)``, before its tails are chosen.

    ``squared`` is the distance of ``size`` points, and ``constant`` all else in the log density.
    """

    squared: Array
    constant: Array
    size: Array

    @classmethod
    def zeros(cls, components: int, rows: int) -> "Terms":
        """Return those of rows that have no score."""
        return cls(np.zeros((components, rows)), np.zeros((components, rows)), np.zeros(rows))

    def at(self, df: float) -> Array:
        """Return the log of each component's weight times its density."""
        return self.constant + log_density_of_scores(self.squared, self.size, df)


@dataclass(frozen=True)
class Mixture:
    """The average of a few runs of the fitter; ``run`` tells from which each component comes.

    Attributes
    ----------
    mean, covariance
        ``(components, rank)`` and ``(components, rank, rank)``. Without a ``subspace`` the rank is
        the number of scores.
    log_share, column
        ``(components, levels)``, and each level's column.
    rows, covariance_rows
        How many rows each component's mean rests on, and its covariance, the prior's included.
    df
        The degrees of freedom of t components. Only normal ones take intervals.
    """

    log_weight: Array
    mean: Array
    covariance: Array
    log_share: Array
    rows: Array
    covariance_rows: Array
    run: Index
    column: Index
    subspace: Subspace | None = None
    df: float = np.inf

    @classmethod
    def single(cls, mean: Array, covariance: Array, rows: float, df: float = np.inf) -> Self:
        """Return one component, which was fitted to so many rows."""
        count, none = np.array([rows], float), np.zeros(0, np.intp)
        parts = mean[None], covariance[None], np.zeros((1, 0)), count, count + len(mean)
        return cls(np.zeros(1), *parts, np.zeros(1, np.intp), none, df=df)

    @classmethod
    def stacked(cls, mixtures: Sequence[Self]) -> Self:
        """Return the components of like mixtures side by side, to be measured all at once."""
        names = "log_weight", *OF_COMPONENTS
        parts = {name: np.concatenate([getattr(m, name) for m in mixtures]) for name in names}
        return replace(mixtures[0], **cast(Any, parts))

    def __len__(self) -> int:
        return len(self.log_weight)

    @property
    def runs(self) -> Index:
        """The numbers of the runs."""
        return np.unique(self.run)

    @cached_property
    def normals(self) -> Normals:
        """The components' means and covariances, factorised on first use."""
        return Normals(self.mean, self.covariance)

    def select(self, kept: Mask) -> Self:
        """Return the mixture of some components."""
        part = self._sliced(kept)
        return replace(part, log_weight=part.log_weight - log_sum(part.log_weight))

    def _sliced(self, kept: Mask | slice) -> Self:
        names = "log_weight", *OF_COMPONENTS
        return replace(self, **{name: getattr(self, name)[kept] for name in names})

    def marginal(self, columns: Mask) -> "Mixture":
        """Return the distribution of some scores, and of all the levels."""
        if self.subspace:
            normals = self.subspace.expanded(self.normals, np.flatnonzero(columns))
        else:
            normals = self.normals.marginal(np.flatnonzero(columns))
        return replace(self, mean=normals.mean, covariance=normals.covariance, subspace=None)

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the covariance of the scores, over all components."""
        weight = np.exp(self.log_weight)
        mean = weight @ self.mean
        between = (self.mean - mean).T * weight @ (self.mean - mean)
        overall = Normals(mean[None], (np.tensordot(weight, self.covariance, 1) + between)[None])
        overall = self.subspace.expanded(overall) if self.subspace else overall
        return overall.mean[0], overall.covariance[0]

    def method(self, intervals: int) -> str:
        """Say how the probability of so many intervals in a row is found."""
        if intervals <= 1:
            return "exact"
        is_propagated = len(self) == 1 and intervals <= MOST_PROPAGATED
        return "expectation propagation" if is_propagated else "sequential conditioning"

    def log_density(self, cases: Cases) -> Array:
        """Return the density of each row's points, times the probability of all else."""
        if cases.box and self.method(len(cases.box.columns)) == "expectation propagation":
            lower, upper = (end - self.mean for end in cases.ends())
            of_levels = cases.flags @ self.log_share[0]
            return of_levels + joint_log_density(Gaussian(self.covariance[0]), lower, upper)
        return log_sum(self.terms(cases).at(self.df), axis=0)

    def terms(self, cases: Cases) -> Terms:
        """Measure rows from each component. Intervals are conditioned on one at a time."""
        if self.subspace:
            terms = self._in_subspace(cases.scores)
        elif cases.box:
            terms = self._with_intervals(cases.scores, cases.box)
        else:
            terms = _of_points(self.normals, cases.scores)
        squared, constant, size = terms
        constant += self.log_weight[:, None]
        if len(self.column):
            constant += self.log_share @ cases.flags.T
        if (cases.variance != 1).any():
            squared /= cases.variance
            constant -= size * np.log(cases.variance) / 2
        return terms

    def _in_subspace(self, scores: Array) -> Terms:
        assert self.subspace is not None
        terms = Terms.zeros(len(self), len(scores))
        for rows, known in patterns(~np.isnan(scores)):
            seen = self.subspace.seen(scores[np.ix_(rows, known)], known, self.normals)
            squared, constant, terms.size[rows] = _of_points(seen.normals, seen.values)
            terms.squared[:, rows] = squared
            terms.constant[:, rows] = constant + seen.log_rest
        return terms

    def _with_intervals(self, scores: Array, box: Box) -> Terms:
        """Condition exactly on the plain columns, and then on those of the box in turn."""
        parts = list(blocks(len(self), len(box.columns) * min(len(scores), LEAST_BLOCK_ROWS)))
        if len(parts) > 1:
            each = [self._sliced(part)._with_intervals(scores, box) for part in parts]
            squared, constant, sizes = zip(*each, strict=True)
            return Terms(np.vstack(squared), np.vstack(constant), sizes[0])
        is_plain = ~np.isnan(scores).all(axis=0)
        is_plain[box.columns] = False
        plain = np.flatnonzero(is_plain)
        normals = self.normals.marginal(plain)
        cross = self.covariance[:, plain[:, None], box.columns]
        slopes = normals.precision @ cross
        rest = self.covariance[:, box.columns[:, None], box.columns] - cross.mT @ slopes
        offset = self.mean[:, box.columns, None] - slopes.mT @ normals.mean[..., None]

        size = (~np.isnan(scores[:, plain])).sum(axis=1)
        terms = Terms.zeros(len(self), len(scores))._replace(size=size)
        for rows in blocks(len(scores), len(self) * len(box.columns)):
            values = scores[rows, plain]
            terms.squared[:, rows], log_det, gaps = normals.measure(values, keep_gaps=True)
            mean = offset + slopes.mT @ np.nan_to_num(values).T
            spread = np.zeros_like(mean) if gaps else None
            for part in gaps:
                own = slopes[:, part.columns]
                mean[:, :, part.rows] += np.einsum("krm,krma->kar", part.mean, own)
                variances = np.einsum("krma,krma->kar", part.covariance @ own, own)
                spread[:, :, part.rows] = variances  # type: ignore[index]
            ends = box.lower[rows].T, box.upper[rows].T
            in_box = sequential_log_density(mean, rest, box.resolved, *ends, spread)
            terms.constant[:, rows] = in_box - log_det / 2
        return terms

    def draw(self, rng: np.random.Generator, cases: Cases, copies: int, mass: float) -> Cases:
        """Draw so many ``copies`` of the rows in turn, given what is known of each.

        The free scores come from the central region of their component that holds ``mass``.
        """
        is_blank = np.isnan(cases.scores).all() and not (cases.flags.any() or cases.is_bounded)
        terms = self.log_weight[:, None].repeat(len(cases), axis=1)
        terms = terms if len(self) == 1 or is_blank else self.terms(cases).at(self.df)
        weights = np.exp(terms - terms.max(axis=0)).T
        component = draw_index(weights, rng.random((len(cases), copies))).T.ravel()
        row = np.tile(np.arange(len(cases)), copies)
        lower, upper = (end[row] for end in cases.ends())
        spread = Spread(cases.variance[row], self.df, mass)
        if self.subspace:
            scores = self.subspace.draw(rng, self.normals, component, lower, upper, spread)
        else:
            scores = draw_scores(rng, self.normals, component, lower, upper, spread)
        flags = cases.flags[row]
        for name in np.unique(self.column):
            levels = np.flatnonzero(self.column == name)
            lacking = np.flatnonzero(~flags[:, levels].any(axis=1))
            shares = np.exp(self.log_share[np.ix_(component[lacking], levels)])
            flags[lacking, levels[draw_index(shares, rng.random((len(lacking), 1)))[:, 0]]] = 1
        return Cases(scores, flags, cases.variance[row])

    def drawn(self, rng: np.random.Generator, run: int, design_effect: float = 1.0) -> Self:
        """Draw the parameters of one run from their conjugate posterior."""
        one = self.select(self.run == self.runs[run % len(self.runs)])
        rows = (one.rows / design_effect).clip(min=1)
        rank = one.mean.shape[1]
        count = (one.covariance_rows / design_effect).clip(min=1)
        roots = draw_covariances(rng, count[:, None, None] * one.covariance, count + rank + 1)
        shift = np.vecdot(roots, rng.standard_normal((len(one), 1, rank)))
        # A level's count is rarely whole, and the gamma draw of a tiny one can round to zero.
        counts = rng.gamma(rows[:, None] * np.exp(one.log_share)) + np.exp(one.log_share)
        return replace(
            one,
            log_weight=np.log(rng.dirichlet(rows)),
            mean=one.mean + shift / np.sqrt(rows)[:, None],
            covariance=roots @ roots.mT,
            log_share=np.log(counts / column_totals(counts, one.column)),
        )

    def spelt_out(self, scored: Mask, thresholds: Array) -> Self:
        """Return the same distribution with a latent normal for each question about a level.

        The levels are asked for in turn, all but the last of each column. Among all the columns,
        the mixture's own are ``scored``, and a question's answer is yes above its threshold.
        """
        if scored.all():
            return self
        shares = np.exp(self.log_share).clip(min=LEAST_SHARE)
        same = self.column[:, None] == self.column
        later = (shares @ np.tril(same, -1))[:, np.diff(self.column, append=-1) == 0]
        own = shares[:, np.diff(self.column, append=-1) == 0]
        score = np.copysign(ndtri(np.minimum(own, later) / (own + later)), own - later)
        mean = np.empty((len(self), len(scored)))
        mean[:, scored] = self.mean
        mean[:, ~scored] = thresholds + score
        covariance = np.tile(np.eye(len(scored)), (len(self), 1, 1))
        covariance[:, *np.ix_(scored, scored)] = self.covariance
        levels: dict[str, Any] = {"log_share": self.log_share[:, :0], "column": self.column[:0]}
        return replace(self, mean=mean, covariance=covariance, **levels)


def column_totals(values: Array, column: Index) -> Array:
    """Give each level, along the last axis, the sum over the levels of its column."""
    is_first = column != np.append(-1, column[:-1])
    totals = np.add.reduceat(values, np.flatnonzero(is_first), axis=-1)
    return totals.take(np.cumsum(is_first) - 1, axis=-1)


def _of_points(normals: Normals, scores: Array) -> Terms:
    known = ~np.isnan(scores)
    if (kept := Gaussian.worth_keeping(~known)) is not None:
        normals, scores = normals.marginal(np.flatnonzero(kept)), scores[:, kept]
    if not known.any():
        return Terms.zeros(len(normals.mean), len(scores))
    squared, log_det, _ = normals.measure(scores)
    return Terms(squared, -log_det / 2, known.sum(axis=1))
