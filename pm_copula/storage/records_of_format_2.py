"""The present types, from the records that only formats 1 and 2 have.

Each reader takes a record's fields, with the records among them already built.
"""

from collections.abc import Callable
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from pm_copula.closed_form.calibration.typicality import Reference
from pm_copula.closed_form.core.order_statistics import evenly
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.linear.conjugate import Coefficients
from pm_copula.data.schema import Schema
from pm_copula.models.fit import Fit
from pm_copula.models.labels import Classes
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.mixtures.warp_scores import WarpScores
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.models.stored_types import SavedModel
from pm_copula.storage import rules_of_format_2 as rules
from pm_copula.storage.copulas_of_format_2 import as_density
from pm_copula.storage.fits_of_format_2 import (
    LinearFitOfFormat2,
    MixtureOfFormat2,
    Pool,
    YADAFitOfFormat2,
)


def _model(old: Any) -> SavedModel:
    patterns = Patterns(old.patterns.gaps, old.patterns.drawing(old.state.density))
    return SavedModel(old.kind, old.options, old.state, patterns)


def _yada_fit(old: Any) -> Fit:
    tuned = old.copulas
    generative, classifying = tuned.generative, tuned.discriminative or tuned.generative
    unflagged = np.zeros(len(old.schema.features), bool)
    scores = CopulaScores(old.schema, old.coding, generative.marginals, unflagged)
    return YADAFitOfFormat2(
        as_density(scores, generative.correlation, generative.mixtures, tuned.rows),
        Classes(tuned.rows),
        old.power,
        (tuned.surprises,),
        old.track_record,
        rule=old.rule,
        subsets=old.subsets,
        distances=tuned.distances,
        presence=old.presence,
        pool=old.pool and _pool(old.schema, old.pool),
        scores=replace(scores, marginals=classifying.marginals),
        correlation=classifying.correlation,
        df=tuned.discriminative and tuned.discriminative.df,
    )


def _linear_fit(old: Any) -> Fit:
    linear = (
        _with_class_noise(old) if old.noise else LinearDensity(old.design, old.estimate, old.df)
    )
    pool = _pool(linear.schema, old.pool) if hasattr(old, "pool") else None
    density: Any = linear
    # Mixtures of low rank only predicted.
    if pool and not pool.density.mixtures[0].subspace:
        density = MixtureOfFormat2(pool.density.scores, pool.density.mixtures, linear=linear)
    can_merge = old.reference and not old.design.warp and isinstance(density, LinearDensity)
    return LinearFitOfFormat2(
        density,
        old.labels,
        old.power,
        _surprises(density, old.labels, old.reference) if can_merge else (),
        old.track_record,
        presence=old.estimate.presence if old.estimate.shrinkage else None,
        pool=pool,
        linear=linear,
        damping=old.damping and (old.damping.left, old.damping.right),
        reference=old.reference or (old.noise and old.noise.reference),
        ranks_novel=old.reference is not None,
    )


def _with_class_noise(old: Any) -> MixtureDensity:
    """Return one t component for each class, about the means of the linear model."""
    design, kept, posterior = old.design, old.estimate.kept, old.estimate.posterior
    schema, coding = design.schema, design.feature_coding
    scored = np.isin(np.arange(len(coding.source)), kept)
    least = [[0 if column.form == "level" else column.profile[0] for column in schema.features]]
    constant = np.where(scored, np.nan, coding.expand(np.array(least, float))[0])
    # A mixture's variances are relative to that of the training rows.
    effects = Coefficients(posterior.centre, posterior.M, posterior.spread / schema.row_variance)
    scores = WarpScores(schema, coding, design.warp.select(kept), scored, constant, effects)
    mixtures = (
        Mixture.single(np.zeros(len(kept)), schema.row_variance * covariance, rows, old.df)
        for covariance, rows in zip(old.noise.covariance, old.labels.counts, strict=True)
    )
    return MixtureDensity(scores, tuple(mixtures))


def _pool(schema: Schema, old: Any) -> Pool:
    coding = old.scores.coding
    scored = np.bincount(coding.source)[coding.source] == 1
    scores = WarpScores(schema, coding, old.scores.warp, scored, np.full(len(scored), np.nan))
    return Pool(MixtureDensity(scores, old.mixtures), old.ends, old.kept, old.power)


def _surprises(density: LinearDensity, labels: Any, distances: Reference) -> tuple[Reference, ...]:
    """Turn the squared distances of held-out rows into surprises, for ``update`` and ``merge``.

    The rows' classes are not known, so each class gets its share of them.
    """
    schema, counts = density.schema, labels.strata
    middle = np.tile([c.quantile(np.array([0.5]))[0] for c in schema.columns], (len(counts), 1))
    if schema.classes:
        middle[:, -1] = np.arange(len(counts))
    surprise, measures = density.typicality(schema.rows_of(middle))
    df, size = density.predictive.df, len(density.estimate.kept)

    def rise(squared: Any) -> Any:
        return (df + size) / 2 * np.log1p(np.maximum(squared, 0) / df)

    centres = surprise - rise(measures["mahalanobis"] ** 2) + rise(distances.centre)
    ordered = rise(distances.ordered + distances.centre) - rise(distances.centre)
    sizes = np.ceil(len(ordered) * counts / counts.sum()).astype(int)
    return tuple(
        Reference(float(centre), ordered[evenly(len(ordered), size)])
        for centre, size in zip(centres, sizes, strict=True)
    )


def _reader(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda **fields: convert(SimpleNamespace(**fields))


READERS: dict[str, Any] = {
    "model_of_2": _reader(_model),
    "yada_fit_of_2": _reader(_yada_fit),
    "linear_fit_of_2": _reader(_linear_fit),
    "part_of_2": SimpleNamespace,
    "patterns_of_2": rules.PatternsOfFormat2,
    "blank_rule_of_2": rules.blank,
    "determined_rule_of_2": rules.determined,
}
