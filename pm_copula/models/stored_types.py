"""The records that a model file may hold, by their tags.

The tags and the records' fields are the file format. Classes may be renamed and moved freely; a
change of fields needs a step in ``storage/migrations.py``.
"""

from dataclasses import dataclass
from typing import Any

from pm_copula.closed_form.calibration.class_errors import ClassErrors
from pm_copula.closed_form.calibration.distortion import Distortion
from pm_copula.closed_form.calibration.presence import Presence
from pm_copula.closed_form.calibration.typicality import Reference
from pm_copula.closed_form.calibration.verdicts import Verdicts
from pm_copula.closed_form.core.low_rank import LowRank
from pm_copula.closed_form.core.moments import Moments
from pm_copula.closed_form.latent.mixture import Mixture
from pm_copula.closed_form.latent.subspace import Subspace
from pm_copula.closed_form.linear.basis import Basis
from pm_copula.closed_form.linear.conjugate import Coefficients, ConjugatePrior, Posterior
from pm_copula.closed_form.linear.least_squares import Shrinkage
from pm_copula.closed_form.marginals.by_class import ClassMarginals
from pm_copula.closed_form.marginals.curve import Curve
from pm_copula.closed_form.marginals.layout import Layout
from pm_copula.closed_form.marginals.warp import Warp
from pm_copula.closed_form.targets.tally import Tally
from pm_copula.data.column import Column
from pm_copula.data.level_coding import Coding
from pm_copula.data.schema import Schema
from pm_copula.models.fit import Fit, YADAFit
from pm_copula.models.labels import Classes, Targets
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.linear.design import Design
from pm_copula.models.linear.estimation import Estimate
from pm_copula.models.mixtures.copula_scores import CopulaScores
from pm_copula.models.mixtures.density import MixtureDensity, Setting
from pm_copula.models.mixtures.warp_scores import WarpScores
from pm_copula.models.sampling.patterns import Patterns
from pm_copula.models.training import Sampling
from pm_copula.rules.density import RuledDensity
from pm_copula.rules.flags import OneFlag
from pm_copula.rules.gaps import GapTree, GapTrees
from pm_copula.rules.heaps import Heaps
from pm_copula.rules.identities import Identity
from pm_copula.rules.lookups import Blank, Lookup
from pm_copula.rules.one_column import Ceiling, Months, Step, Weekdays
from pm_copula.rules.orders import Order
from pm_copula.rules.recoding import Recoding
from pm_copula.storage.copulas_of_format_2 import Margins, MovedScores, SequentialMixture
from pm_copula.storage.fits_of_format_2 import (
    LinearFitOfFormat2,
    MixtureOfFormat2,
    Pool,
    YADAFitOfFormat2,
)
from pm_copula.storage.rules_of_format_2 import GaplessOrder


@dataclass(frozen=True)
class SavedModel:
    """The whole content of a file: the model's tag, its options, its fit and its rules."""

    kind: str
    options: dict[str, Any]
    state: Any
    patterns: Patterns


STORED_TYPES: dict[str, type] = {
    "basis": Basis,
    "blank_rule": Blank,
    "ceiling_rule": Ceiling,
    "class_errors": ClassErrors,
    "class_marginals": ClassMarginals,
    "classes": Classes,
    "coefficients": Coefficients,
    "column": Column,
    "conjugate_prior": ConjugatePrior,
    "copula_scores": CopulaScores,
    "curve": Curve,
    "default_prior": Shrinkage,
    "design": Design,
    "distortion": Distortion,
    "estimate": Estimate,
    "fit": Fit,
    "gap_tree": GapTree,
    "gap_trees": GapTrees,
    "heaps_rule": Heaps,
    "identity_rule": Identity,
    "layout": Layout,
    "level_coding": Coding,
    "linear_density": LinearDensity,
    "lookup_rule": Lookup,
    "low_rank": LowRank,
    "mixture": Mixture,
    "mixture_density": MixtureDensity,
    "model": SavedModel,
    "moments": Moments,
    "months_rule": Months,
    "normal_wishart": Posterior,
    "one_flag_rule": OneFlag,
    "order_rule": Order,
    "patterns": Patterns,
    "presence": Presence,
    "recoding": Recoding,
    "reference": Reference,
    "ruled_density": RuledDensity,
    "sampling": Sampling,
    "schema": Schema,
    "setting": Setting,
    "step_rule": Step,
    "subspace": Subspace,
    "tally": Tally,
    "targets": Targets,
    "verdicts": Verdicts,
    "warp": Warp,
    "warp_scores": WarpScores,
    "weekdays_rule": Weekdays,
    "yada_fit": YADAFit,
    # Only a model that was first saved in format 1 or 2 has these.
    "earlier_linear_fit": LinearFitOfFormat2,
    "earlier_mixture_density": MixtureOfFormat2,
    "earlier_yada_fit": YADAFitOfFormat2,
    "gapless_order_rule": GaplessOrder,
    "margins": Margins,
    "moved_scores": MovedScores,
    "pool": Pool,
    "sequential_mixture": SequentialMixture,
}
