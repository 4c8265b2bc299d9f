"""The density of rows whose scores follow a mixture in each class."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import chdtrc

from pm_copula.closed_form.core.arrays import BLOCK_CELLS, Array, Index, Mask, blocks, log_sum
from pm_copula.closed_form.core.gaussian import Gaussian
from pm_copula.closed_form.latent.cases import Cases
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.latent.targets import Parabolas, interpolated
from pm_copula.closed_form.linear.predictive import f_tail
from pm_copula.closed_form.targets.quadrature import LogDensity
from pm_copula.data.limits import MAX_CELLS, check_size
from pm_copula.data.results import as_draws, per_class
from pm_copula.data.schema import Rows, Schema
from pm_copula.models.density import Typicality
from pm_copula.models.mixtures.scores import Reading, ScoreMap
from pm_copula.models.mixtures.warp_scores import WarpScores
from pm_copula.models.table_like import TableLike
from pm_copula.models.training import strata

# Scoring a row takes about so many numbers for each of its cells, and for each component.
TEMPORARIES = 4
NO_ROWS_IN_RANGE = "The model has no rows of this label within the given ranges. Widen them."


@dataclass(frozen=True)
class Setting:
    """The choices behind a fit: its marginals, its most components a class, and its prior."""

    marginals: str
    components: int
    borrowing: float
    ridge: float
    df: float


@dataclass(frozen=True)
class MixtureDensity:
    """``mixtures`` has one for each class; a regressor's one mixture includes the target.

    Where one component stands for several states of the fitter, parameters are drawn from those
    ``states``, as if from ``design_effect`` times fewer rows.
    """

    scores: ScoreMap
    mixtures: tuple[Mixture, ...]
    states: tuple[Mixture, ...] = ()
    setting: Setting | None = None
    design_effect: float = 1.0

    @property
    def schema(self) -> Schema:
        """The columns."""
        return self.scores.schema

    @property
    def cells_per_row(self) -> int:
        """About how many numbers it takes to score a row."""
        components = len(self._stack) if self._stack else max(map(len, self.mixtures))
        return TEMPORARIES * (len(self.scores.coding.source) + components) + len(self.mixtures)

    @property
    def method(self) -> str:
        """How log densities treat point masses."""
        return max(self.mixtures, key=len).method(self.scores.intervals)

    @cached_property
    def _stack(self) -> Mixture | None:
        """All classes' components, where they read a row alike and are small enough to copy."""
        first = self.mixtures[0]
        is_small = sum(mixture.covariance.size for mixture in self.mixtures) <= BLOCK_CELLS
        are_alike = all(mixture.subspace is first.subspace for mixture in self.mixtures)
        is_useful = len(self.mixtures) > 1 and self.scores.is_shared and is_small and are_alike
        return Mixture.stacked(self.mixtures) if is_useful else None

    @cached_property
    def _is_given(self) -> tuple[Mask, Mask]:
        """Mark the scores, and the flags, that are conditioned on."""
        features = len(self.schema.features)
        return self.scores.source >= features, self.scores.column >= features

    @cached_property
    def _of_given(self) -> tuple[Mixture, ...]:
        """Each class's distribution of what is conditioned on, if anything is."""
        scores, flags = self._is_given
        return (
            tuple(m.marginal(scores) for m in self.mixtures) if scores.any() or flags.any() else ()
        )

    def _conditional(self, cases: Cases, k: int) -> Array:
        joint = self.mixtures[k].log_density(cases)
        if not self._of_given:
            return joint
        return joint - self._of_given[k].log_density(cases.select(*self._is_given))

    def in_class(self, reading: Reading, k: int) -> Array:
        """Return the log density of rows as a class reads them."""
        if _is_empty(reading.cases):
            return np.full(len(reading.cases), -np.inf)
        return self._conditional(reading.cases, k) + reading.log_slope.sum(axis=1)

    def _each_class(self, rows: Rows) -> Iterator[tuple[int, Index, Rows]]:
        classes = strata(self.schema, rows)
        for k in np.unique(classes):
            members = np.flatnonzero(classes == k)
            yield int(k), members, rows.take(members)

    def _averaged(self, rows: Rows, function: Callable[[Rows], Array]) -> Array:
        """Average a log density over the missing covariates."""
        each = [share + function(part) for share, part in self.scores.completions(rows)]
        return log_sum(np.array(each), axis=0)

    def _at_own(self, rows: Rows, function: Callable[[Reading, int], Array], *shape: int) -> Array:
        def of_class(k: int, own: Rows) -> Array:
            return function(self.scores.read(own)(k), k)

        values = np.empty((len(rows), *shape))
        for k, members, own in self._each_class(rows):
            values[members] = self._averaged(own, partial(of_class, k))
        return values

    def log_density(self, rows: Rows) -> Array:
        """Return each row's log density at its own label."""
        return self._at_own(rows, self.in_class)

    def at_labels(self, rows: Rows, exact: bool = True) -> Any:
        """Return the ``(rows, classes)`` log densities, or a function of the target."""
        if self.schema.has_target:
            return self._at_targets(rows, exact)

        def of_part(part: Rows) -> Array:
            reading, classes = self.scores.read(part), range(len(self.mixtures))
            if all(_is_empty(reading(k).cases) for k in classes):
                raise ValueError(NO_ROWS_IN_RANGE)
            # A mixture may take its intervals more exactly than one at a time.
            is_better = exact and reading(0).cases.box
            if is_better or self._of_given or any(_is_empty(reading(k).cases) for k in classes):
                return np.column_stack([self.in_class(reading(k), k) for k in classes])
            return self.by_tails([reading(k) for k in classes])(self.mixtures[0].df)

        return self._averaged(rows, of_part)

    def by_tails(
        self, readings: list[Reading], targets: Array | None = None
    ) -> Callable[[float], Array]:
        """Score rows in each class, or roughly at their ``targets``, under any degrees of freedom.

        Intervals are taken one at a time.
        """
        if targets is not None:
            assert isinstance(self.scores, WarpScores)
            scores = self.scores.of_targets(targets)
            joint, given = self.parabolas(readings[0])
            rough = joint.rough()
            return lambda df: rough.log_density(scores, df) - interpolated(given.table(df), scores)
        if self._stack:
            terms, slope = self._stack.terms(readings[0].cases), readings[0].log_slope.sum(axis=1)
            edges = np.cumsum([len(mixture) for mixture in self.mixtures])[:-1]
            return lambda df: np.column_stack(
                [slope + log_sum(own, axis=0) for own in np.split(terms.at(df), edges)]
            )
        each = [m.terms(reading.cases) for m, reading in zip(self.mixtures, readings, strict=True)]
        slopes = np.column_stack([reading.log_slope.sum(axis=1) for reading in readings])
        return lambda df: slopes + np.column_stack([log_sum(t.at(df), axis=0) for t in each])

    def parabolas(self, reading: Reading) -> tuple[Parabolas, Parabolas]:
        """Return the joint density of rows and any target, and that of what is conditioned on."""
        given = reading.cases.select(*self._is_given)
        if given.scores.shape[1] == 1 and not given.flags.any() and np.ptp(given.variance) == 0:
            given = given.take(slice(1))
        joint = Parabolas.of(self.mixtures[0], reading.cases)
        joint = replace(joint, constant=joint.constant + reading.log_slope.sum(axis=1))
        return joint, Parabolas.of(self._of_given[0], given)

    def _at_targets(self, rows: Rows, exact: bool) -> LogDensity:
        assert isinstance(self.scores, WarpScores)
        of_targets, df = self.scores.of_targets, self.mixtures[0].df
        parts: list[tuple[float, Any, Any]] = []
        for share, part in self.scores.completions(rows):
            joint, given = self.parabolas(self.scores.read(part)(0))
            parts.append(
                (share, joint, given) if exact else (share, joint.table(df) - given.table(df), None)
            )

        def log_density(target: Array, chosen: Index) -> Array:
            scores = np.broadcast_to(of_targets(target), (len(chosen), target.shape[1]))
            each = []
            for share, joint, given in parts:
                if exact:
                    own = given.take(chosen if len(given.size) > 1 else 0 * chosen)
                    values = joint.take(chosen).log_density(scores, df) - own.log_density(
                        scores, df
                    )
                else:
                    values = interpolated(joint[chosen], scores)
                each.append(share + values)
            return log_sum(np.array(each), axis=0)

        return log_density

    def marginals(self, rows: Rows) -> Array:
        """Return each feature's own log density at the row's label."""
        given, given_flags = self._is_given

        def of_features(reading: Reading, k: int) -> Array:
            values = reading.log_slope.copy()
            for j in range(values.shape[1]):
                columns = given | (self.scores.source == j)
                cases = reading.cases.select(columns, given_flags | (self.scores.column == j))
                mixture = self.mixtures[k].marginal(columns)
                values[:, j] += log_sum(mixture.terms(cases).at(mixture.df), axis=0)
            if self._of_given:
                cases = reading.cases.select(given, given_flags)
                values -= self._of_given[k].log_density(cases)[:, None]
            return values

        return self._at_own(rows, of_features, len(self.schema.features))

    @cached_property
    def _overall(self) -> dict[int, tuple[Array, Gaussian]]:
        return {}

    def overall(self, k: int) -> tuple[Array, Gaussian]:
        """Return the mean and the covariance of a class's scores."""
        if k not in self._overall:
            mean, covariance = self.mixtures[k].moments()
            self._overall[k] = mean, Gaussian(covariance)
        return self._overall[k]

    def typicality(self, rows: Rows) -> Typicality:
        """Measure rows by the density, and by their distance from their class as a whole."""
        given = self._is_given[0]

        def measured(reading: Reading, k: int) -> Array:
            mean, noise = self.overall(k)
            residual = reading.cases.scores - mean
            missing = np.isnan(residual)
            squared = noise.distance(residual, missing)[0]
            if given.any():
                squared -= noise.marginal(given).distance(residual[:, given], missing[:, given])[0]
            squared = squared.clip(min=0) / reading.cases.variance
            size = (~missing[:, ~given]).sum(axis=1)
            log_density = self.in_class(reading, k) + reading.log_unit
            return np.column_stack([log_density, squared, size])

        # Averaging over missing covariates lets the nearest level speak, as it does in the density.
        values = np.empty((len(rows), 3))
        for k, members, own in self._each_class(rows):
            each = np.array(
                [measured(self.scores.read(x)(k), k) for _, x in self.scores.completions(own)]
            )
            values[members] = each[each[..., 0].argmax(axis=0), np.arange(len(own))]
        log_density, squared, size = values.T
        measures = {"mahalanobis": np.sqrt(squared)}
        df = self.mixtures[0].df
        tail = (
            chdtrc(size.clip(min=1), squared)
            if np.isinf(df)
            else f_tail(squared * df / (df - 2), size, df)
        )
        measures["f_tail" if isinstance(self.scores, WarpScores) else "chi2"] = tail
        return Typicality(-log_density, measures)

    def drawn_rows(
        self, rng: np.random.Generator, rows: Rows, mass: float, convert: Callable[..., Array]
    ) -> Array:
        """Draw complete cases, and ``convert`` them as ``ScoreMap.values`` does."""
        parts, order = [], []
        for k, members, own in self._each_class(rows):
            is_one = own.are_alike and np.ptp(own.label) == np.ptp(own.covariance.variances) == 0
            for block in [slice(None)] if is_one else blocks(len(own), self.cells_per_row):
                part = own.take(block)
                cases = self.scores.read(part.take(slice(1)) if is_one else part)(k).cases
                if _is_empty(cases):
                    raise ValueError(NO_ROWS_IN_RANGE)
                drawn = self.mixtures[k].draw(rng, cases, len(part) if is_one else 1, mass)
                parts.append(convert(drawn, part, k))
            order.append(members)
        return np.vstack(parts)[np.argsort(np.concatenate(order))]

    @cached_property
    def table_like(self) -> TableLike | None:
        """What gives a warp's draws the table's levels, point masses and signs."""
        if not isinstance(self.scores, WarpScores):
            return None
        draw = partial(self.drawn_rows, mass=1.0, convert=self.scores.coded_values)
        return TableLike.of(self.scores.feature_coding, self.schema, draw)

    def draw(self, rng: np.random.Generator, rows: Rows, mass: float = 1.0) -> Array:
        """Draw features at each row's label, given its known ones."""
        if isinstance(self.scores, WarpScores) and self.table_like:
            return self.table_like(self.drawn_rows(rng, rows, mass, self.scores.coded_values))
        return self.drawn_rows(rng, rows, mass, self.scores.values)

    def within(self, low: Array, high: Array) -> "MixtureDensity":
        """Confine each missing feature to its closed range, as far as the scores can."""
        scores = self.scores.within(low, high)
        return self if scores is self.scores else replace(self, scores=scores)

    def posterior(self, rng: np.random.Generator, draws: int) -> "MixtureDraws":
        """Draw the parameters."""
        return MixtureDraws(self, rng.integers(2**63, size=draws))

    def encode(self, rows: Rows) -> tuple[Array, list]:
        """Return the features as ``dist`` takes them, and the names of their columns."""
        return self.scores.encode(rows)


@dataclass(frozen=True)
class MixtureDraws:
    """Draws of the parameters, each made anew from its seed, since together they may be large."""

    fitted: MixtureDensity
    seeds: Array

    def _mixtures(self) -> Iterator[tuple[Mixture, ...]]:
        fitted = self.fitted
        first = self.seeds[0]
        for number, seed in enumerate(self.seeds):
            rng = np.random.default_rng(seed)
            # The runs take turns, so that even a few draws show how they differ.
            run = int(first % 2**31) + number
            states = fitted.states or fitted.mixtures
            yield tuple(state.drawn(rng, run, fitted.design_effect) for state in states)

    @cached_property
    def _all(self) -> list[tuple[Mixture, ...]]:
        """Every draw, for ``variables``, which checks their size, and for the replicates."""
        return list(self._mixtures())

    def _densities(self, draws: Iterable[tuple[Mixture, ...]]) -> Iterator[MixtureDensity]:
        for seed, mixtures in zip(self.seeds, draws, strict=True):
            scores = self.fitted.scores.drawn(np.random.default_rng([seed, 1]), mixtures)
            yield MixtureDensity(scores, mixtures)

    def __iter__(self) -> Iterator[MixtureDensity]:
        """Go through the densities that the draws make."""
        for density in self._densities(self._mixtures()):
            vars(density)["table_like"] = self.fitted.table_like
            yield density

    def replicated(self, rng: np.random.Generator, rows: Rows) -> Iterator[tuple[Array, Array]]:
        """Go through the draws, with the rows' log likelihood and their replicates."""
        fitted = self.fitted
        blank = replace(rows, features=np.full(rows.features.shape, np.nan))
        classes = [(k, i, fitted.scores.read(own)(k)) for k, i, own in fitted._each_class(rows)]
        for density in self._densities(self._all):
            if density.scores is fitted.scores:
                log_likelihood = np.empty(len(rows))
                for k, members, reading in classes:
                    log_likelihood[members] = density.in_class(reading, k)
            else:
                log_likelihood = density.log_density(rows)
            yield log_likelihood, density.drawn_rows(rng, blank, 1.0, density.scores.values)
            # The factorisations of all draws together would take several times their own memory.
            for mixture in density.mixtures:
                vars(mixture).pop("normals", None)

    def variables(self) -> xr.Dataset:
        """Return each class's moments and, where there are several, its components."""
        fitted = self.fitted
        count = max(np.bincount(mixture.run).max() for mixture in fitted.mixtures)
        rank = fitted.mixtures[0].mean.shape[1]
        each = len(fitted.scores.coding.source) ** 2 + (count > 1) * count * rank**2
        size = len(self.seeds) * len(fitted.mixtures) * each
        check_size(
            size, MAX_CELLS, "drawn parameters", "Ask for fewer draws, or fit fewer features."
        )
        draws = self._all
        variables = fitted.scores.variables(draws, (one.scores for one in self._densities(draws)))
        if count == 1:
            return variables
        shape = len(draws), len(fitted.mixtures), count
        weight, mean, covariance = (np.zeros(shape + (rank,) * axes) for axes in range(3))
        for index in np.ndindex(shape[:2]):
            mixture = draws[index[0]][index[1]]
            own = *index, slice(len(mixture))
            weight[own], mean[own] = np.exp(mixture.log_weight), mixture.mean
            covariance[own] = mixture.covariance
        dims = "category", "component", "score", "other_score"
        named = {
            "component_weight": weight,
            "component_mean": mean,
            "component_covariance": covariance,
        }
        # Components are numbered anew in each draw, so they are coordinates, which ArviZ skips.
        for name, values in named.items():
            labelled = per_class(as_draws(values, dims[: values.ndim - 1]), fitted.schema.classes)
            variables = variables.assign_coords({name: labelled})
        return variables


def _is_empty(cases: Cases) -> bool:
    """Tell whether some range holds no value."""
    return cases.box is not None and bool((cases.box.lower > cases.box.upper).any())
