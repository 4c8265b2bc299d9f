"""The posterior of a target, from curves in the target or from a mixture that includes it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from pm_copula.closed_form.calibration.folds import TUNING_ROWS
from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.targets.tally import Tally
from pm_copula.data.source import Source
from pm_copula.models.base import Model
from pm_copula.models.fit import Fit
from pm_copula.models.held_out import calibrated
from pm_copula.models.labels import Targets
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import estimate
from pm_copula.models.linear.folds import linear_folds
from pm_copula.models.mixtures.density import Setting
from pm_copula.models.mixtures.fitting import (
    STUDENT_DFS,
    Mixtures,
    component_count,
    training_sample,
)
from pm_copula.models.mixtures.race import Choice, Race
from pm_copula.models.mixtures.search import Search
from pm_copula.models.mixtures.warped import Warps
from pm_copula.models.options import power_of

# The knots of the spline that stands for the target's normal score.
TARGET_SCORES = np.linspace(-3, 3, 17)
MAX_DEGREE = 3
ROWS_PER_DEGREE = 10  # the usual rule of thumb for each coefficient of a regression


class CopulaRegressor(Model):
    """The posterior density of a target, for features that are neither normal nor linear in it.

    One component is MBI's linear model with Student t noise: of the features' normal scores, cubic
    in the target's, or of straight lines in their own units. Several are a mixture of the features
    and the target. The held-out log loss of the target chooses among these.

    Parameters
    ----------
    temperature : float or "auto", default "auto"
        What the log density is divided by before Bayes' rule; chosen by held-out log loss.
    components : int or "auto", default "auto"
        The components of the mixture; 1 is the linear model.
    kinds : mapping, optional
        Overrides the inferred kind of a column, as in ``YADA``.
    bounds : pair, optional
        The least and the greatest possible target, with None for an open end.

    Examples
    --------
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> model = pmc.CopulaRegressor().fit(iris, "petal length (cm)")
    >>> bool(model.predict(iris.head(1)).closed_form["median"] < 2)
    True
    """

    _tag = "copula_regressor"
    _classifies = False

    def __init__(
        self,
        temperature: float | str = "auto",
        *,
        components: int | str = "auto",
        kinds: Mapping | None = None,
        bounds: tuple[float | None, float | None] | None = None,
    ) -> None:
        self.temperature = temperature
        self.components = components
        self.kinds = kinds
        self.bounds = bounds

    def _fit(self, source: Source, like: Any = None) -> Fit:
        power, components = power_of(self.temperature), component_count(self.components)
        labels = Targets.of(source)
        if like:
            fitted = estimate(like.density.design, source, "auto")
            return Fit(replace(like.density, estimate=fitted), labels, like.power)
        training = training_sample(source)
        warps = Warps(training, _curves(labels.tally, len(np.unique(training.rows.label))))
        mixtures = Mixtures(warps.options, components, STUDENT_DFS, 0.0, power)
        search = Search(mixtures, source, training)
        linear = [_Linear(warps, curved).tried(search.race) for curved in (False, True)]
        setting = search.best(search.race.least(linear))
        if isinstance(setting, Setting):
            fit = Fit(mixtures.fitted(source, training, setting), labels)
            return calibrated(fit, training, mixtures.folds(training, setting), power)
        density = replace(setting.fitted(source), design_effect=training.sampling.design_effect)
        some = training.thinned(TUNING_ROWS)
        folds = linear_folds(density, source, some, setting.fitted)
        return calibrated(Fit(density, labels), some, folds, power)


@dataclass(frozen=True)
class _Linear:
    """The one-component model: ``curved`` between normal scores, or straight in the plain units."""

    warps: Warps
    curved: bool
    df: float | None = None

    @property
    def marginals(self) -> str:
        return "ranks" if self.curved else "plain"

    def fitted(self, source: Source, final: bool = True) -> LinearDensity:
        plain = Design(source.schema, Basis.linear(), every_level=True)
        design = self.warps.design("ranks", source) if self.curved else plain
        return LinearDensity(design, estimate(design, source, "auto", final=final), self.df)

    def tried(self, race: Race) -> Choice:
        """Choose the tails; the lightest are the predictive's own."""
        fit = cache(lambda number: self.fitted(race.splits[number][0].source, final=False))

        def table(df: float | None, number: int) -> Array:
            density, rows = replace(fit(number), df=df), race.held_out.folds[number].rows
            return race.held_out.at_targets(density.at_labels(rows, exact=False), number)

        dfs = None, *STUDENT_DFS[1:]
        return race.least([race.choice(replace(self, df=df), partial(table, df)) for df in dfs])


def _curves(tally: Tally, distinct: int) -> Basis:
    """Return powers of the target's normal score, up to a cubic where the rows allow one."""
    knots, scores = tally.at_scores(TARGET_SCORES)
    rows = tally.weight.sum().round()
    allowed = min(rows // ROWS_PER_DEGREE, distinct - 1, len(knots) - 2)
    degree = int(np.clip(allowed, 1, MAX_DEGREE))
    columns = [scores**exponent for exponent in range(1, degree + 1)]
    if degree == MAX_DEGREE:
        # Features are often linear in a skewed target itself, which no cubic in its score is.
        columns.append((knots - knots.mean()) / knots.std())
    return Basis.spline(knots, np.column_stack(columns))
