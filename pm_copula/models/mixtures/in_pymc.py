"""Fitted mixtures as PyMC sees them."""

from functools import partial

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.closed_form.core.student import log_density_of_scores
from pm_copula.closed_form.latent.targets import Parabolas
from pm_copula.data.schema import Rows
from pm_copula.distributions.fitted.targets import TargetCurves, of_parabolas
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.mixtures.warp_scores import WarpScores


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
