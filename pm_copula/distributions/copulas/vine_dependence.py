"""A regular vine as a dependence: pairs of scores, each given the scores of earlier trees."""

# The methods of the dependence are documented once, on Dependence.
# ruff: noqa: D102

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.gradient import disconnected_grad

from pm_copula._compat import draw_with_next_rng
from pm_copula.data.limits import check_size
from pm_copula.distributions.copulas.archimedean import TURNED
from pm_copula.distributions.copulas.dependence import Dependence, Draw
from pm_copula.distributions.copulas.joint import Joint
from pm_copula.distributions.copulas.pairs import GaussianPairs, Pair, PairFamily
from pm_copula.distributions.copulas.stacking import stack_by_kind, stack_compactly
from pm_copula.distributions.copulas.vine_ops import ORDERS, VineDensityOp, VineDrawOp, vine_ops
from pm_copula.distributions.copulas.vine_structure import VineStructure, edges_of, table_of
from pm_copula.distributions.graphs import with_width
from pm_copula.distributions.kernels.ops import on_rows
from pm_copula.distributions.kernels.vine_order import FAMILY, IS_READ, IS_TURNED
from pm_copula.distributions.marginals.columns import Columns, Scores, spread
from pm_copula.distributions.marginals.compound import Censored
from pm_copula.distributions.marginals.log_tails import TINY, Tensor

MOST_COLUMNS = 500
MOST_PAIRS = 5_000  # all the pairs of 100 columns
NO_MARGINALS = Columns(())


@dataclass(frozen=True, eq=False)
class Vine(Dependence):
    """Its parameters are each pair's θ and ν, along their last axes.

    A pair that is given a point mass is given its whole interval. So a vine is not a continuous
    one cut into cells, and unlike other families it must know which intervals are single values,
    and how to complete one from a score that it has drawn. `VineJoint` tells it.
    """

    structure: VineStructure
    families: tuple[type[PairFamily], ...]
    marginals: Columns = NO_MARGINALS
    valued: tuple[int, ...] = ()  # the columns whose intervals are single values, and not limits
    narrowed: tuple[int, ...] = ()  # those whose intervals a draw narrows to a point

    name = "Vine"
    core_ndims = (1, 1)

    @classmethod
    def of(cls, pairs: Mapping[tuple, Pair], names: Sequence | None, d: int) -> Self:
        """Make the dependence of d columns from the user's pairs."""
        check_size(d, MOST_COLUMNS, "columns in a vine", "GaussianCopula takes more.")
        check_size(len(pairs), MOST_PAIRS, "pairs", "Truncate the vine: leave out its last trees.")
        if d < 2:
            raise ValueError("A vine needs at least two columns.")
        pairs = pairs or {(0, 1): GaussianPairs.pair(rho=0.0)}  # a kernel needs some family
        edges = edges_of(pairs, d, names)
        ordered = [pairs[edge.key] for edge in edges]
        families = tuple(sorted({pair.family for pair in ordered}, key=lambda family: family.name))
        table = table_of(edges, d)
        for row, pair in zip(table, ordered, strict=True):
            turned = TURNED[pair.rotation]
            row[FAMILY] = families.index(pair.family)
            row[IS_TURNED : IS_TURNED + 2] = [turned is None or side in turned for side in (0, 1)]
        thetas = stack_by_kind(ordered, lambda pair: (pair.family, pair.is_tau), _thetas)
        nus = stack_compactly([pair.nu for pair in ordered])
        params = tuple(with_width(x.astype("float64"), len(table)) for x in (thetas, nus))
        return cls(params, d, VineStructure(table, tuple(names or range(d))), families)

    def requirements(self) -> dict[str, Tensor]:
        found = {}
        for number, family in enumerate(self.families):
            is_other = self.structure.table[:, FAMILY] != number
            for words, condition in family.pair_requirements(*self.params).items():
                found[f"in each {family.name} pair, {words}"] = condition | is_other
        return found

    def log_joint(self, scores: Scores) -> Tensor:
        op = vine_ops(self.families, scores.intervals > 0)[VineDensityOp]
        log_p = on_rows(op, scores.lower, scores.upper, *self._inputs(self.structure.table))
        if scores.is_complete:
            return log_p
        limited = [j for j in range(self.d) if j not in self.valued]
        # JAX drops checks, so a row that is not exact is also NaN.
        return log_p + 0 * self._orders(scores, limited)[..., 0]

    def draw(self, rng: Any, batch: Sequence[Tensor]) -> Draw:
        return self.draw_given(rng, batch, Scores.unknown((*batch, self.d)))

    def draw_given(self, rng: Any, batch: Sequence[Tensor], scores: Scores) -> Draw:
        size = (*batch, self.d)
        rng, u = draw_with_next_rng(pt.random.uniform, size=size, rng=rng, dtype="float64")
        leaves = self.structure.leaves()
        stops = self.marginals.with_atoms([j for j in range(self.d) if j not in leaves])
        is_stop, table = np.isin(np.arange(self.d), stops), self.structure.table.copy()
        if self.narrowed:
            table[:, IS_READ : IS_READ + 2] = True  # a draw starts from the end of its chain
        op = vine_ops(self.families, bool(scores.intervals or stops))[VineDrawOp]
        orders = self._orders(scores, self.narrowed)
        others = *self._inputs(table), (orders, 1), (is_stop, 1), (pt.maximum(u, TINY), 1)

        def draw_to_a_stop(lower: Tensor, upper: Tensor, z: Tensor) -> list[Tensor]:
            new = on_rows(op, lower, upper, (pt.isnan(z), 1), *others)
            is_old = pt.isnan(new)
            start = stop = new = pt.switch(is_old, 0.0, new)
            if stops:
                masses = self._point_masses(new, stops)
                start = pt.switch(is_stop, masses.lower, new)
                stop = pt.switch(is_stop, masses.upper, new)
            steps = zip((lower, upper, z), (start, stop, new), strict=True)
            return [old.type.filter_variable(pt.switch(is_old, old, x)) for old, x in steps]

        lower, upper = (end + pt.zeros_like(u) for end in (scores.lower, scores.upper))
        is_pending = (pt.isinf(lower) & pt.isinf(upper)) | self._is_wide(scores, self.narrowed)
        z = pt.switch(is_pending, np.nan, pt.clip(0.0, lower, upper))
        if not stops:
            return rng, draw_to_a_stop(lower, upper, z)[-1]
        *_, steps = pytensor.scan(
            draw_to_a_stop,
            outputs_info=[lower, upper, z],
            n_steps=len(stops) + 1,
            return_updates=False,
        )
        return rng, steps[-1]

    def _inputs(self, table: np.ndarray) -> list[tuple[Tensor, int]]:
        return [(self.params[0], 1), (self.params[1], 1), (table.astype(float), 2)]

    def _point_masses(self, z: Tensor, columns: list[int]) -> Scores:
        """Return the scores of the values that some columns take at whole rows of scores."""
        values = self.marginals.quantile(z, columns, extreme=True)
        rows = spread(values, columns, range(self.d), np.nan)
        return self.marginals.evaluate(rows, columns, has_gaps=False)[1]

    def _is_wide(self, scores: Scores, columns: Sequence[int]) -> Tensor:
        """Flag the cells of some columns that are not points."""
        return (scores.lower < scores.upper) & np.isin(np.arange(self.d), columns)

    def _orders(self, scores: Scores, limited: Sequence[int]) -> Tensor:
        """Return each row's order of drawing, and raise if a row has none."""
        is_missing = pt.isinf(scores.lower) & pt.isinf(scores.upper)
        is_limited = self._is_wide(scores, limited)
        table = self.structure.table.astype(float)
        orders = disconnected_grad(on_rows(ORDERS, is_missing, is_limited, (table, 2)))
        return check_parameters(
            orders,
            ~pt.isnan(orders),
            msg="The vine has no exact answer for some row's gaps or limits. "
            f"{self.structure.advice()}. Only columns that could be missing next can have limits; "
            "for other probabilities, count draws",
            can_be_replaced_by_ninf=False,
        )


def _thetas(pairs: list[Pair]) -> Tensor:
    """Stack the own parameters of pairs that have one family, and all or none a τ."""
    values = stack_compactly([pair.value for pair in pairs])
    if not pairs[0].is_tau:
        return values
    signs = np.array([-1.0 if pair.rotation in (90, 270) else 1.0 for pair in pairs])
    return pairs[0].family.from_tau(values * signs)


@dataclass(frozen=True)
class VineJoint(Joint):
    """Marginals and a `Vine`, which is told what it cannot see in the scores."""

    dependence: Vine

    def ready(self, params: Iterable[Tensor]) -> Self:
        joint = super().ready(params)
        censored = self._uncensored() if self.uncensors else ()
        dependence = replace(
            joint.dependence,
            marginals=joint.marginals,
            valued=self._valued(self.known),
            narrowed=censored + self.ranged,
        )
        return replace(joint, dependence=dependence)

    def _valued(self, columns: Sequence[int]) -> tuple[int, ...]:
        return tuple(j for j in columns if j not in self.ranged)

    def _uncensored(self) -> tuple[int, ...]:
        """List the variable's censored columns, unless a pair is conditioned on one."""
        blocks = [block for block in self.marginals.blocks if isinstance(block.marginal, Censored)]
        censored = tuple(j for block in blocks for j in block.columns if j in self.columns)
        structure = self.dependence.structure
        if inner := sorted({*censored} - {*structure.leaves()}):
            raise ValueError(
                f"Pairs are conditioned on the censored values of {structure.shown(inner)}, so the "
                "vine says nothing of the values behind them. `censored=True` needs censored "
                f"columns among {structure.shown(structure.leaves())}."
            )
        return censored

    def check_exact(self, present: Iterable[int], what: str) -> None:
        """Refuse to integrate out all but some columns, unless that is exact."""
        structure, absent = self.dependence.structure, sorted({*range(self.d)} - {*present})
        if not structure.can_lack(absent):
            raise ValueError(
                f"{what} would need the vine without {structure.shown(absent)}, which has no "
                f"exact form. {structure.advice()}."
            )

    def logp(self, rows: Tensor, columns: Sequence[int], has_gaps: bool) -> Tensor:
        self.check_exact(columns, "This logp")
        joint = replace(self, dependence=replace(self.dependence, valued=self._valued(columns)))
        return Joint.logp(joint, rows, columns, has_gaps)
