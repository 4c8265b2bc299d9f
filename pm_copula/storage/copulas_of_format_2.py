"""The copulas that ``YADA`` saved in formats 1 and 2, as mixtures with the same density.

A class had the correlation of its mean scores, and perhaps a mixture whose copula replaced the
Gaussian one. The constants are those of versions 0.1.0 and 0.2.0, and must not change.

References
----------
Lancaster (1957). Some properties of the bivariate normal distribution considered in the form of a
contingency table. Biometrika 44, 289-292.
Olsson (1979). Maximum likelihood estimation of the polychoric correlation coefficient.
Psychometrika 44, 443-460.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import ndtr

from pm_copula.closed_form.core.arrays import Array, Index, blocks, divide, log_sum
from pm_copula.closed_form.core.gaussian import patterns
from pm_copula.closed_form.latent.cases import Cases
from pm_copula.closed_form.latent.mixture import OF_COMPONENTS, Mixture, column_totals
from pm_copula.closed_form.latent.rectangle import sequential_log_density
from pm_copula.closed_form.marginals.by_class import ClassMarginals, normal_score
from pm_copula.closed_form.marginals.tail_models import normal_logpdf
from pm_copula.data.schema import Rows
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.mixtures.scores import Reading

# Up to this many columns with point masses, a Gaussian copula used expectation propagation.
MOST_PROPAGATED = 32
# The scores of a mixture at which its margins are tabulated.
NODES = 1.5 * np.sinh(np.linspace(-1, 1, 1201) * np.arcsinh(40 / 1.5))
# The rows' worth of independent scores that keeps a density from vanishing between components.
INDEPENDENT_ROWS = 0.5
RAKING_ROUNDS = 40
LEAST_SHARE = 1e-100

# The orders of the Hermite polynomials in which a mean score is expanded.
ORDERS = np.arange(1, 61)
FARTHEST_SCORE = 38
LEAST_SCORE_VARIANCE = 1e-9
TRIAL_CORRELATIONS = 0.999 * np.sin(np.linspace(0, np.pi / 2, 33))
# Where the implied correlation grows by less than this share a unit of ρ, it has levelled off.
FLAT = 0.05
# The least variance that a mix of latent columns with point masses keeps, given the others.
LEAST_VARIANCE = (0.02, 0.1)
LEAST_CERTAINTY = 0.03


@dataclass(frozen=True)
class SequentialMixture(Mixture):
    """A mixture whose density takes all of a row's cells in turn, and not just its intervals."""

    def log_density(self, cases: Cases) -> Array:
        """Return the density of each row's points, times the probability of its intervals."""
        if cases.box is None or (len(self) == 1 and len(cases.box.columns) <= MOST_PROPAGATED):
            return super().log_density(cases)
        lower, upper = cases.ends()
        resolved = np.ones(lower.shape[1])
        resolved[cases.box.columns] = cases.box.resolved
        terms = np.repeat(self.log_weight[:, None], len(cases), axis=1)
        # Mixtures left out the missing cells, and a Gaussian copula took them for intervals.
        for rows, columns in patterns(np.isfinite(lower) | np.isfinite(upper) | (len(self) == 1)):
            own = self.normals.marginal(columns)
            for block in blocks(len(rows), len(self) * len(columns)):
                low, high = (end[np.ix_(rows[block], columns)].T for end in (lower, upper))
                terms[:, rows[block]] += sequential_log_density(
                    own.mean[..., None], own.covariance, resolved[columns], low, high
                )
        return log_sum(terms, axis=0)


@dataclass(frozen=True)
class Margins:
    """The distribution of each of some ``columns`` of a mixture; the moments are by component."""

    columns: Index
    log_weight: Array
    mean: Array
    sd: Array

    def _standard(self, place: int, scores: Array) -> Array:
        return (scores[:, None] - self.mean[:, place]) / self.sd[:, place]

    @cached_property
    def _tables(self) -> dict[int, Array]:
        """For each column, the standard normal scores that have the same cdf as ``NODES``."""
        tables, weight = {}, np.exp(self.log_weight)
        for place, j in enumerate(self.columns.tolist()):
            z = self._standard(place, NODES)
            near = ndtr(-abs(z))
            below = np.where(z < 0, near, 1 - near) @ weight
            above = np.where(z < 0, 1 - near, near) @ weight
            # A trace of slope keeps the map rising where the cdf stands still in floating point.
            tables[j] = np.maximum.accumulate(normal_score(below, above)) + 1e-9 * NODES
        return tables

    def to_normal(self, scores: Array) -> Array:
        """Map the mixture's scores to standard normal ones."""
        normal = scores.copy()
        for j, table in self._tables.items():
            normal[:, j] = np.interp(scores[:, j], NODES, table)
        return normal

    def from_normal(self, normal: Array) -> Array:
        """Undo ``to_normal``. Infinite ends stay infinite."""
        scores = normal.copy()
        for j, table in self._tables.items():
            scores[:, j] = np.interp(normal[:, j], table, NODES)
        return np.where(np.isinf(normal), normal, scores)

    def moved(self, reading: Reading, source: Index) -> Reading:
        """Move each normal score to the place that has the same cdf under the mixture."""
        cases, log_slope = reading.cases, reading.log_slope.copy()
        normal = cases.ends()
        lower, upper = map(self.from_normal, normal)
        for place, j in enumerate(self.columns):
            exact = normal[0][:, j] == normal[1][:, j]
            z = self._standard(place, lower[exact, j])
            own = log_sum(self.log_weight - np.log(self.sd[:, place]) + normal_logpdf(z))
            log_slope[exact, source[j]] += normal_logpdf(normal[0][exact, j]) - own
        if box := cases.box:
            box = replace(box, lower=lower[:, box.columns], upper=upper[:, box.columns])
        moved = replace(cases, scores=self.from_normal(cases.scores), box=box)
        return reading._replace(cases=moved, log_slope=log_slope)


@dataclass(frozen=True)
class MovedScores(CopulaScores):
    """Scores that have the ``margins`` of each class's mixture, which so gives only a copula."""

    margins: tuple[Margins | None, ...] = field(kw_only=True)

    def read(self, rows: Rows) -> Callable[[int], Reading]:
        """Return the rows as each class reads them."""
        normal = super().read(rows)

        def of_class(k: int) -> Reading:
            margins = self.margins[k]
            return margins.moved(normal(k), self.source) if margins else normal(k)

        return of_class

    def values(self, cases: Cases, rows: Rows, k: int) -> Array:
        """Turn complete cases into features."""
        if margins := self.margins[k]:
            cases = replace(cases, scores=margins.to_normal(cases.scores))
        return super().values(cases, rows, k)


def as_density(
    scores: CopulaScores, correlation: Array, mixtures: tuple[Mixture | None, ...], rows: Array
) -> MixtureDensity:
    """Join the marginals with each class's mixture, or else with its correlation of mean scores."""
    each, margins = [], []
    for k, count in enumerate(rows):
        if mixtures and (fitted := mixtures[k]):
            mixture, own = _spelt_out(fitted, scores.marginals, k)
        else:
            latent = _latent_correlation(correlation[k], scores.marginals, k)
            mixture, own = Mixture.single(np.zeros(len(latent)), latent, count), None
        each.append(SequentialMixture(**_fields(mixture)))
        margins.append(own)
    if any(margins):
        scores = MovedScores(**_fields(scores), margins=tuple(margins))
    return MixtureDensity(scores, tuple(each))


def _fields(record: Mixture | CopulaScores) -> dict:
    return {name: getattr(record, name) for name in record.__dataclass_fields__}


def _spelt_out(fitted: Mixture, marginals: ClassMarginals, k: int) -> tuple[Mixture, Margins]:
    """Add a trace of independence, match the shares of levels, and give each question a score."""
    group = marginals.layout.group
    ordered = np.bincount(group)[group] == 1
    mixture = _with_independence(fitted).marginal(np.ones(ordered.sum(), bool))
    weight, shares = np.exp(mixture.log_weight), np.exp(mixture.log_share)
    wanted = [np.zeros(0)]
    for name in np.unique(group[~ordered]):
        yes = marginals.masses[k, group == name, 1]
        wanted.append(np.append(1, np.cumprod(1 - yes)) * np.append(yes, 1))
    for _ in range(RAKING_ROUNDS):
        shares *= np.concatenate(wanted).clip(min=LEAST_SHARE) / (weight @ shares)
        shares /= column_totals(shares, mixture.column)
    thresholds = marginals.atom_intervals[1][k, ~ordered, 0]
    sd = np.sqrt(np.einsum("kii->ki", mixture.covariance))
    margins = Margins(np.flatnonzero(ordered), mixture.log_weight, mixture.mean, sd)
    return replace(mixture, log_share=np.log(shares)).spelt_out(ordered, thresholds), margins


def _with_independence(mixture: Mixture) -> Mixture:
    rank = mixture.mean.shape[1]
    independent = {
        "mean": np.zeros(rank),
        "covariance": np.eye(rank),
        "log_share": np.log(np.exp(mixture.log_weight) @ np.exp(mixture.log_share)),
        "rows": INDEPENDENT_ROWS,
        "covariance_rows": INDEPENDENT_ROWS + rank,
        "run": mixture.run[0],
    }
    parts: dict[str, Any] = {
        name: np.concatenate([getattr(mixture, name), [independent[name]]])
        for name in OF_COMPONENTS
    }
    rows = mixture.rows.sum() / len(mixture.runs)
    log_weight = np.append(mixture.log_weight + np.log(rows), np.log(INDEPENDENT_ROWS))
    return replace(mixture, log_weight=log_weight - np.log(rows + INDEPENDENT_ROWS), **parts)


def _latent_correlation(observed: Array, marginals: ClassMarginals, k: int) -> Array:
    """Undo the weakening of correlations by point masses: the polychoric estimates, repaired."""
    atomic, group = marginals.layout.has_atoms, marginals.layout.group
    if not atomic.any():
        return observed
    series = _score_series(marginals, k)
    latent = observed.copy()
    latent[atomic] = _solved(observed[atomic], series[atomic], series)
    latent[:, atomic] = latent[atomic].T
    same = group[:, None] == group
    latent[same] = np.eye(len(group))[same]

    # The repair leaves the continuous columns as they are, and falls on rare point masses.
    cross = latent[np.ix_(~atomic, atomic)]
    explained = cross.T @ np.linalg.solve(latent[np.ix_(~atomic, ~atomic)], cross)
    certainty = series[atomic, 0].clip(min=LEAST_CERTAINTY)
    weight = np.outer(certainty, certainty)
    weighted = weight * (latent[np.ix_(atomic, atomic)] - explained)
    floor = np.clip(-np.linalg.eigvalsh(weighted)[0] / 2, *LEAST_VARIANCE)
    rest = _of_eigenvalues(weighted, lambda x: x.clip(min=0)) / weight
    latent[np.ix_(atomic, atomic)] = explained + _of_eigenvalues(rest, lambda x: x.clip(min=floor))
    latent /= np.sqrt(np.outer(latent.diagonal(), latent.diagonal()))

    # Independent questions about a category keep its levels' frequencies exact.
    for name in np.flatnonzero(np.bincount(group) > 1):
        own = group == name
        whitener = _of_eigenvalues(latent[np.ix_(own, own)], lambda x: x**-0.5)
        latent[own] = whitener @ latent[own]
        latent[:, own] = latent[:, own] @ whitener
    return latent


def _of_eigenvalues(matrix: Array, function: Callable[[Array], Array]) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


def _score_series(marginals: ClassMarginals, k: int) -> Array:
    """Expand each column's standardised mean score in the Hermite polynomials of unit variance."""
    ends = np.stack([end[k] for end in marginals.atom_intervals])
    ends = np.nan_to_num(ends, posinf=FARTHEST_SCORE, neginf=-FARTHEST_SCORE)
    # Term m is the integral of φ hₘ over each point mass's interval.
    terms = [marginals.masses[k] * np.isfinite(marginals.layout.atoms)]
    previous, current = np.zeros_like(ends), np.exp(normal_logpdf(ends))
    for m in range(1, len(ORDERS) + 2):
        terms.append((current[0] - current[1]) / np.sqrt(m))
        previous, current = current, (ends * current - np.sqrt(m - 1) * previous) / np.sqrt(m)
    within = np.stack(terms, axis=-1)
    # The score is z, whose series is h₁, except that each point mass puts its mean in place of z.
    of_mean = marginals.atom_scores[k][..., None] * within[..., 1:-1]
    of_z = np.sqrt(ORDERS + 1) * within[..., 2:] + np.sqrt(ORDERS) * within[..., :-2]
    series = (ORDERS == 1) + (of_mean - of_z).sum(axis=1)

    # A later question about a category is put only to the rows that answered no so far.
    asked = np.ones(len(series))
    for j in np.flatnonzero(np.diff(marginals.layout.group) == 0) + 1:
        asked[j] = asked[j - 1] * marginals.masses[k, j - 1, 0]
    variance = marginals.score_variance[k]
    return series * np.sqrt(divide(asked, variance * (variance > LEAST_SCORE_VARIANCE)))[:, None]


def _solved(target: Array, first: Array, second: Array) -> Array:
    """Find the ρ under which Mehler's formula gives each pair of series its ``target``."""
    solved = np.zeros_like(target)
    # Walk outwards from zero, adding each step of ρ whose implied correlation falls short.
    for sign in (1, -1):
        reached = np.zeros_like(target)
        for start, rho in pairwise(TRIAL_CORRELATIONS):
            step = rho - start
            implied = sign * (first * (sign * rho) ** ORDERS) @ second.T
            gain = np.where(implied > (1 + FLAT * step) * reached, implied - reached, 0)
            solved += sign * step * divide(sign * target - reached, gain).clip(0, 1)
            reached += gain
    return solved
