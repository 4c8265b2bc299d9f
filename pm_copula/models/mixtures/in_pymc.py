"""Fitted mixtures as PyMC sees them."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant

from pm_copula.closed_form.core.arrays import Array, Index, Mask
from pm_copula.closed_form.core.student import log_density_of_scores
from pm_copula.closed_form.latent.mixture import LEAST_SHARE, Mixture
from pm_copula.closed_form.latent.normals import Normals
from pm_copula.closed_form.latent.targets import Parabolas
from pm_copula.closed_form.marginals.one_column import ColumnMarginal
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.components import ClassComponents
from pm_copula.distributions.fitted.dependence import LatentClass, MixtureDependence
from pm_copula.distributions.fitted.marginals import FLAG, Moved, Warped, tabulated_blocks
from pm_copula.distributions.fitted.rows import RowModel
from pm_copula.distributions.fitted.targets import TargetCurves, of_parabolas
from pm_copula.distributions.marginals.columns import Block, Columns
from pm_copula.distributions.marginals.log_tails import Tensor
from pm_copula.distributions.marginals.univariate import Univariate
from pm_copula.models.coded_tensors import coded, predicted, regressors
from pm_copula.models.linear.design import Design
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.mixtures.warp_scores import WarpScores
from pm_copula.storage.copulas_of_format_2 import NODES, MovedScores


def row_model(density: MixtureDensity, label: Tensor, covariates: Sequence[Tensor]) -> RowModel:
    """Return the marginals and the mixtures of the classes that the rows may have."""
    scores, zero = density.scores, pt.as_tensor(np.float64(0))
    classes, position = list(range(len(density.mixtures))), label
    if not density.schema.classes:
        position = zero
    elif isinstance(label, Constant):
        present, own = np.unique(label.data, return_inverse=True)
        if set(present) <= set(classes):
            classes = present.astype(int).tolist()
            position = pt.as_tensor(own.reshape(label.data.shape).astype(float))
    if isinstance(scores, CopulaScores):
        return _of_copula(scores, density.mixtures, classes, position)
    assert isinstance(scores, WarpScores)
    mixtures = [density.mixtures[k] for k in classes]
    return _of_warp(scores, mixtures, position, label, covariates)


def _of_copula(
    scores: CopulaScores, mixtures: Sequence[Mixture], classes: list[int], position: Tensor
) -> RowModel:
    marginals, layout = scores.marginals, scores.marginals.layout
    scored, sources = scores.scored, scores.coding.source
    is_constant = layout.discrete & np.isinf(layout.atoms[:, 1])
    resolved = np.where(layout.has_atoms & ~is_constant, marginals.score_variance, -1)[:, scored]
    # The last level of a column is never asked for.
    asked = np.diff(scores.column, append=-1) == 0
    parts = tuple(_latent_class(mixtures[k], resolved[scores.own(k)], asked) for k in classes)
    params = position, pt.as_tensor(np.zeros(scored.sum())), pt.as_tensor(np.float64(1))
    flags = np.flatnonzero(~scored)
    dependence = MixtureDependence(params, len(scored), parts, flags, sources[flags])
    return RowModel(_marginals(scores, classes, position), dependence, sources.tolist(), {})


def _marginals(scores: CopulaScores, classes: list[int], position: Tensor) -> Columns:
    def of_class(k: int) -> dict[int, ColumnMarginal]:
        single = partial(scores.marginals.single, scores.own(k))
        return {j: single(j) if is_scored else FLAG for j, is_scored in enumerate(scores.scored)}

    if isinstance(scores, MovedScores):
        adapt = partial(_moved, scores, classes)
        return Columns(tuple(tabulated_blocks([*map(of_class, classes)], position, adapt)))
    distinct = classes[:1] if scores.is_shared else classes
    return Columns(tuple(tabulated_blocks([*map(of_class, distinct)], position)))


def _moved(
    scores: MovedScores, classes: list[int], law: Univariate, place: int, columns: list[int]
) -> Univariate:
    """Give a block the margins of its class's mixture; other columns keep a standard normal's."""
    margins = scores.margins[classes[place]]
    if margins is None:
        return law
    nodes = np.tile(NODES, (len(scores.scored), 1))
    normal = margins.to_normal(nodes.T).T
    mean, sd = np.zeros((len(nodes), len(margins.mean))), np.ones((len(nodes), len(margins.mean)))
    mean[margins.columns], sd[margins.columns] = margins.mean.T, margins.sd.T
    warp = Warp(normal, nodes, np.full(len(nodes), len(NODES))).select(np.array(columns))
    moments = {"mean": mean[columns], "sd": sd[columns]}
    return Moved((), (law,), warp=warp, log_weight=margins.log_weight, **moments)


def _of_warp(
    scores: WarpScores,
    mixtures: Sequence[Mixture],
    position: Tensor,
    label: Tensor,
    covariates: Sequence[Tensor],
) -> RowModel:
    kept = np.flatnonzero(scores.scored | np.isnan(scores.constant))
    scored, sources = scores.scored[kept], scores.coding.source[kept]
    flags = np.flatnonzero(~scored)
    blocks = [Block(Warped((), warp=scores.warp), tuple(np.flatnonzero(scored).tolist()), True)]
    blocks += tabulated_blocks([dict.fromkeys(flags.tolist(), FLAG)], position)

    plain, asked = np.full(scored.sum(), -1.0), np.ones(len(flags), bool)
    parts = tuple(_latent_class(mixture, plain, asked) for mixture in mixtures)
    params = position, *_shift(scores, label, covariates)
    dependence = MixtureDependence(params, len(kept), parts, flags, sources[flags])
    of_features = sources[sources < len(scores.schema.features)]
    given = _conditions(scores, kept[len(of_features) :], label, covariates)
    return RowModel(Columns(tuple(blocks)), dependence, of_features.tolist(), given)


def _shift(
    scores: WarpScores, label: Tensor, covariates: Sequence[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return what ``WarpScores.shift`` does."""
    if scores.effects is None:
        return pt.as_tensor(np.zeros(len(scores.source))), pt.as_tensor(np.float64(1))
    parts = regressors(Design(scores.schema, None, every_level=True), label, covariates)
    shift, variance = predicted(scores.effects, parts[1:] if scores.is_shared else parts, 1.0)
    return shift @ np.eye(scores.size, len(scores.source)), variance


def _conditions(
    scores: WarpScores, columns: Index, label: Tensor, covariates: Sequence[Tensor]
) -> dict:
    """Return the coded ``columns`` that follow the features: any covariates, and then a target."""
    coding, features = scores.coding, len(scores.schema.features)
    cells = [*covariates] if scores.schema.classes else [*covariates, label]
    cells = cells[len(cells) - (len(coding.columns) - features) :]
    parts = coded(coding, dict(enumerate(cells, features)))
    first = np.searchsorted(coding.source, coding.source)
    return {coding.names[j]: parts[coding.source[j] - features][..., j - first[j]] for j in columns}


def _latent_class(mixture: Mixture, resolved: Array, asked: Mask) -> LatentClass:
    """Return a mixture as the dependence takes it. Only some levels are ``asked`` for by a flag."""
    normals = Normals(mixture.mean, mixture.covariance * (1 - 2 / mixture.df))
    method = mixture.method(int((resolved >= 0).sum()))
    is_propagated = method == "expectation propagation"
    components = ClassComponents(normals, mixture.df, resolved, mixture.subspace, is_propagated)
    shares = np.exp(mixture.log_share).clip(min=LEAST_SHARE)
    later = (shares @ np.tril(mixture.column[:, None] == mixture.column, -1)).clip(min=LEAST_SHARE)
    log_yes, log_no = (np.log(part / (shares + later))[:, asked] for part in (shares, later))
    return LatentClass(components, mixture.log_weight, log_yes, log_no)


def target_curves(density: MixtureDensity) -> TargetCurves:
    """Return the density of rows as a function of their targets."""
    assert isinstance(density.scores, WarpScores)
    of_target = density.scores.warp.select(np.array([-1]))
    log_density = partial(of_parabolas, of_target, density.mixtures[0].df)
    return TargetCurves(partial(_parabolas, density), log_density)


def _parabolas(density: MixtureDensity, rows: Rows) -> list[Array]:
    [mixture] = density.mixtures

    def stacked(own: Parabolas, share: float) -> Array:
        height = share + own.constant + log_density_of_scores(0.0 * own.size, own.size, mixture.df)
        parts = own.least, own.curvature, own.centre, height, own.size
        return np.array([np.broadcast_to(part, (len(mixture), len(rows))).T for part in parts])

    each = []
    for share, completed in density.scores.completions(rows):
        joint, given = density.parabolas(density.scores.read(completed)(0))
        each.append((stacked(joint, share), stacked(given, 0.0)))
    return [np.stack(arrays, axis=1) for arrays in zip(*each, strict=True)]
