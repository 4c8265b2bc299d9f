"""A fitted mixture as the dependence of a copula."""

# The methods of the dependence are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from pm_copula._compat import draw_with_next_rng
from pm_copula.closed_form.core.arrays import Array, Index
from pm_copula.distributions.copulas.dependence import Dependence, Draw
from pm_copula.distributions.fitted.components import ClassComponents, moved, standard_log_density
from pm_copula.distributions.fitted.marginals import by_class
from pm_copula.distributions.marginals.columns import Scores, spread, take
from pm_copula.distributions.marginals.log_tails import Tensor, log_sum

NO_INTERVALS = "Ranges and probabilities need normal components of full rank"


class LatentClass(NamedTuple):
    """A class's ``components`` and their ``log_weight``.

    ``log_yes`` and ``log_no``, ``(components, flags)``, are the chances that a row has a flag's
    level or not, given that it has no earlier level of the same column.
    """

    components: ClassComponents
    log_weight: Array
    log_yes: Array
    log_no: Array


@dataclass(frozen=True, eq=False)
class MixtureDependence(Dependence):
    """Scores that follow a mixture in each class, which also bends their own distributions.

    The parameters are each row's class, a shift of its scores, and a factor of their variance.
    The columns that are ``flags`` are indicators of the levels of some ``column``, and independent
    within a component. A flag is set where its score is positive.
    """

    classes: tuple[LatentClass, ...]
    flags: Index
    column: Index

    core_ndims = (0, 1, 0)

    @property
    def name(self) -> str:  # type: ignore[override]
        """One normal component is a Gaussian copula, whatever its means and variances."""
        each = (part.components for part in self.classes)
        return "Gaussian" if all(c.count == 1 and np.isinf(c.df) for c in each) else "Mixture"

    def requirements(self) -> dict[str, Tensor]:
        is_class = pt.eq(self.params[0][..., None], np.arange(len(self.classes))).any(-1)
        return {"the label is a position in classes_": is_class}

    def log_joint(self, scores: Scores) -> Tensor:
        label, _, variance = self.params
        own = self._residuals(scores)
        each = [
            part.components.log_density(own, self._log_weight(part, scores), variance)
            for part in self.classes
        ]
        return self._if_in_reach(by_class(label, each), own) - standard_log_density(scores)

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        each = []
        for part in self.classes:
            rng, k = _draw_component(rng, batch, part, pt.as_tensor(part.log_weight))
            rng, z = part.components.draw(rng, batch, k, self.params[2])
            rng, z = self._whole(rng, batch, part, k, z, None)
            each.append(z)
        return rng, by_class(self.params[0][..., None], each)

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        label, _, variance = self.params
        own, each = self._residuals(scores), []
        for part in self.classes:
            log_weight = self._log_weight(part, scores)
            if part.components.count > 1:
                # A component's responsibility is the slope of the log density in its log weight.
                log_weight = log_weight + pt.zeros((*batch, part.components.count), "float64")
                total = part.components.log_density(own, log_weight, variance).sum()
                log_weight = pt.log(pt.maximum(pt.grad(total, log_weight), np.float64(1e-30)))
            rng, k = _draw_component(rng, batch, part, log_weight)
            rng, z = part.components.draw_given(rng, batch, k, variance, own)
            rng, z = self._whole(rng, batch, part, k, z, scores)
            each.append(z)
        return rng, by_class(label[..., None], each)

    @property
    def _scored(self) -> list[int]:
        return np.setdiff1d(np.arange(self.d), self.flags).tolist()

    @property
    def _earlier(self) -> Array:
        """Mark ``[i, j]`` where flag i comes before flag j of the same column."""
        return np.triu(self.column[:, None] == self.column, 1).astype(float)

    def _residuals(self, scores: Scores) -> Scores:
        """Return the scores that the components describe."""
        lower, upper = (take(end, self._scored) for end in (scores.lower, scores.upper))
        return moved(replace(scores, lower=lower, upper=upper), self.params[1])

    def _answers(self, scores: Scores) -> tuple[Tensor, Tensor]:
        """Mark the flags that are known to be set, and those known not to be."""
        lower, upper = (take(end, self.flags.tolist()) for end in (scores.lower, scores.upper))
        return ~pt.isinf(lower), ~pt.isinf(upper)

    def _log_weight(self, part: LatentClass, scores: Scores) -> Tensor:
        """Return each component's weight, times its chance of each row's levels."""
        if not len(self.flags):
            return pt.as_tensor(part.log_weight)
        yes, no = (answer.astype("float64") for answer in self._answers(scores))
        is_asked = pt.eq(yes @ self._earlier, 0)
        return part.log_weight + (is_asked * yes) @ part.log_yes.T + (is_asked * no) @ part.log_no.T

    def _whole(
        self,
        rng: Any,
        batch: Sequence[Tensor],
        part: LatentClass,
        k: Tensor,
        residuals: Tensor,
        known: Scores | None,
    ) -> Draw:
        """Shift drawn scores back, and draw the flags beside them."""
        z = residuals + self.params[1]
        if not len(self.flags):
            return rng, z
        size = (*batch, len(self.flags))
        rng, u = draw_with_next_rng(pt.random.uniform, size=size, rng=rng, dtype="float64")
        is_set = u < pt.as_tensor(np.exp(part.log_yes))[k]
        if known is not None:
            yes, no = self._answers(known)
            is_set = yes | (is_set & ~no)
        is_set &= pt.eq(is_set.astype("float64") @ self._earlier, 0)
        both = pt.concatenate([z, 2 * is_set.astype("float64") - 1], axis=-1)
        return rng, spread(both, [*self._scored, *self.flags.tolist()], range(self.d), np.nan)

    def _if_in_reach(self, log_density: Tensor, scores: Scores) -> Tensor:
        """Refuse intervals, unless the components are normal and full."""
        components = self.classes[0].components
        if not scores.intervals or (np.isinf(components.df) and not components.subspace):
            return log_density
        is_gap = pt.isinf(scores.lower) & pt.isinf(scores.upper)
        is_fine = pt.eq(scores.lower, scores.upper) | is_gap
        return check_parameters(
            log_density, is_fine, msg=NO_INTERVALS, can_be_replaced_by_ninf=False
        )


def _draw_component(
    rng: Any, batch: Sequence[Tensor], part: LatentClass, log_weight: Tensor
) -> Draw:
    if part.components.count == 1:
        return rng, pt.as_tensor(0)
    rng, u = draw_with_next_rng(pt.random.uniform, size=batch, rng=rng, dtype="float64")
    through = pt.exp(log_weight - log_sum(log_weight)[..., None]).cumsum(-1)
    return rng, (u[..., None] > through[..., :-1]).sum(-1)
