"""The marginals of a copula laid out as columns, and whole rows passed through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.logprob.utils import CheckParameterValue
from pymc.util import check_dist_not_registered
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, applys_between

from pm_copula.distributions.graphs import is_random_variable, last_length, shape_of, with_width
from pm_copula.distributions.marginals.compound import Censored
from pm_copula.distributions.marginals.log_tails import FAR, LOG_ZERO, Tensor
from pm_copula.distributions.marginals.pymc_families import is_tabled
from pm_copula.distributions.marginals.transformed import holds_distribution
from pm_copula.distributions.marginals.univariate import Family, Univariate, describe, just_below

# A point mass whose scores are closer than this counts as a point. Its width would be lost to
# rounding, and the copula's density changes across it by about 1e-10.
THIN = 1e-5


@dataclass(frozen=True)
class Scores:
    """What rows say about their normal scores: all that a dependence sees of the marginals.

    ``lower`` and ``upper`` have the shape ``(..., d)``. They are equal at a point, and an end that
    is not known is infinite. The other fields are known before any data are.
    """

    lower: Tensor
    upper: Tensor
    is_complete: bool  # every cell is a point
    intervals: int  # the most in a row
    bounded_below: int  # the most of those whose lower end is finite
    bounded_above: int

    @classmethod
    def unknown(cls, shape: Sequence[Tensor]) -> Self:
        """Return rows in which every cell is a gap."""
        ends = pt.full(shape, np.inf, dtype="float64")
        return cls(-ends, ends, False, intervals=0, bounded_below=0, bounded_above=0)


class _Cells(NamedTuple):
    logp: Tensor
    lower: Tensor
    upper: Tensor


@dataclass(frozen=True)
class Block:
    """A marginal and the columns that it stands for."""

    marginal: Univariate
    columns: tuple[int, ...]
    is_vector: bool  # whether the last axis of its parameters runs over the columns

    def read(self, rows: Tensor) -> Tensor:
        """Take the block's cells from whole rows, in the shape that its marginal expects."""
        return take(rows, self.columns) if self.is_vector else rows[..., self.columns[0]]

    def widen(self, cells: Tensor) -> Tensor:
        """Give a result of the marginal a last axis over the block's columns."""
        return cells if self.is_vector else cells[..., None]


@dataclass(frozen=True)
class Columns:
    """All the marginals of a copula."""

    blocks: tuple[Block, ...]

    @property
    def count(self) -> int:
        """The number of columns."""
        return sum(len(block.columns) for block in self.blocks)

    def with_atoms(self, columns: Sequence[int]) -> list[int]:
        """List those of some columns that have point masses."""
        held = {j for block in self.blocks if block.marginal.has_atoms for j in block.columns}
        return sorted(held & set(columns))

    def flatten(self) -> list[Tensor]:
        """List the parameters of all the marginals."""
        return [param for block in self.blocks for param in block.marginal.flatten()]

    def bind(self, params: Iterator[Tensor]) -> Self:
        """Return a copy that takes its parameters, in the order of `flatten`, from an iterator."""
        blocks = [replace(block, marginal=block.marginal.bind(params)) for block in self.blocks]
        return replace(self, blocks=tuple(blocks))

    def merged(self) -> Self:
        """Join single columns of one family into a block, which compiles once for all of them."""
        groups: dict[object, list[Block]] = {}
        for block in self.blocks:
            op = block.marginal.op if isinstance(block.marginal, Family) else None
            joins = is_tabled(op) and not (block.is_vector or isinstance(op, pm.Categorical))
            groups.setdefault(type(op) if joins else block.columns, []).append(block)
        return replace(self, blocks=tuple(map(_join, groups.values())))

    def uncensored(self) -> Self:
        """Replace each censored marginal by the distribution behind it."""
        blocks = [
            replace(block, marginal=block.marginal.parts[0])
            if isinstance(block.marginal, Censored)
            else block
            for block in self.blocks
        ]
        return replace(self, blocks=tuple(blocks))

    def is_censored(self, rows: Tensor, columns: Sequence[int]) -> Tensor:
        """Flag, in some columns of whole rows, the cells that lie on a censoring limit."""
        blocks, flags = self.covering(columns), []
        for block in blocks:
            x = block.marginal.as_observed(block.read(rows))
            flag = pt.zeros_like(x, dtype="bool")
            if isinstance(block.marginal, Censored):
                lower, upper = block.marginal.params
                flag = (x <= lower) | (x >= upper)
            flags.append(flag.astype("float64"))
        return gather(blocks, flags, columns) > 0

    def quantile(self, z: Tensor, columns: Sequence[int], extreme: bool = False) -> Tensor:
        """Turn whole rows of normal scores into the values of some columns.

        A cell with a NaN parameter, as from a covariate that is missing with it, is NaN.
        """
        blocks, cells = self.covering(columns), []
        for block in blocks:
            is_defined = block.marginal.is_defined()
            x = block.marginal.only_for(is_defined).quantile(block.read(z), extreme)
            cells.append(pt.switch(is_defined, x, np.nan))
        return gather(blocks, cells, columns)

    def checked(self, result: Tensor, rows: Tensor, is_logp: bool = False) -> Tensor:
        """Give a result the checks that the logp of whole rows makes on the parameters."""
        for block in self.blocks:
            x = block.read(rows).type()
            marginal = block.marginal.only_for(block.marginal.is_defined())
            for node in applys_between([x], [marginal.logp(x)]):
                conditions = node.inputs[1:]
                if isinstance(node.op, CheckParameterValue) and x not in ancestors(conditions):
                    result = check_parameters(
                        result, *conditions, msg=node.op.msg, can_be_replaced_by_ninf=is_logp
                    )
        return result

    def covering(self, columns: Sequence[int]) -> list[Block]:
        """List the blocks that hold any of some columns."""
        return [block for block in self.blocks if set(block.columns) & set(columns)]

    def evaluate(
        self, rows: Tensor, columns: Sequence[int], has_gaps: bool
    ) -> tuple[Tensor, Scores]:
        """Return the summed marginal logp of the cells that are points, and the scores.

        ``rows`` are whole, with NaN outside ``columns``; ``has_gaps`` allows it inside them too.
        """
        blocks, whole = self.covering(columns), range(self.count)
        cells = [
            _evaluate(block, block.read(rows), has_gaps or not {*block.columns} <= {*columns})
            for block in blocks
        ]
        atoms = len(self.with_atoms(columns))
        is_complete = not (has_gaps or atoms) and len(set(columns)) == self.count
        scores = Scores(
            lower=gather(blocks, [each.lower for each in cells], whole, -np.inf),
            upper=gather(blocks, [each.upper for each in cells], whole, np.inf),
            is_complete=is_complete,
            intervals=atoms,
            bounded_below=atoms,
            bounded_above=atoms,
        )
        pairs = zip(blocks, cells, strict=True)
        return pt.add(*(c.logp.sum(-1) if b.is_vector else c.logp for b, c in pairs)), scores

    def limit_scores(self, rows: Tensor, columns: Sequence[int], is_lower: bool) -> Tensor:
        """Return the scores of limits that belong to their intervals. NaN is no limit."""
        blocks, scores = self.covering(columns), []
        no_limit = -np.inf if is_lower else np.inf
        for block in blocks:
            x = block.marginal.as_observed(block.read(rows))
            x = pt.switch(pt.isnan(x), no_limit, x)
            finite = pt.switch(pt.isinf(x), 0.5, x)
            is_shifted = is_lower and block.marginal.has_atoms
            z = block.marginal.only_for(~pt.isinf(x)).score(
                just_below(finite) if is_shifted else finite
            )
            scores.append(pt.switch(pt.isinf(x), x, _with_infinities(z)))
        return gather(blocks, scores, range(self.count), no_limit)


def lay_out(marginals: Any, d: int | None) -> tuple[Columns, list[tuple]]:
    """Assign d columns, or one each if d is None, to the marginals; give each one's batch shape."""
    is_sequence = isinstance(marginals, Sequence)
    marginals = list(marginals) if is_sequence else [marginals]
    one_each = is_sequence and d in (None, len(marginals))
    blocks, shapes, start = [], [], 0
    for marginal in marginals:
        _check_marginal(marginal)
        is_vector = not one_each and marginal.ndim > 0
        width = last_length(marginal) if is_vector else 1
        if not is_sequence and (width is None or marginal.type.shape[-1:] in [(), (1,)]):
            width = d  # a lone marginal covers every column
        if width is None:
            raise ValueError("The number of columns in a block is unknown: give it a `shape`.")
        columns = tuple(range(start, start + width))
        blocks.append(Block(describe(marginal), columns, is_vector or not is_sequence))
        shapes.append(shape_of(marginal)[: marginal.ndim - is_vector])
        start += width
    if start != (d or start) or not start:
        raise ValueError(
            f"The copula has {d} columns, but the marginals cover {start}. Give one marginal for "
            "each column, or blocks whose last axes add up to that number; beside blocks, a "
            "single column that varies by row has the shape (rows, 1)."
        )
    return Columns(tuple(blocks)), shapes


def _check_marginal(marginal: Any) -> None:
    if is_random_variable(marginal):
        check_dist_not_registered(marginal)
    elif not (isinstance(marginal, Variable) and holds_distribution(marginal)):
        raise TypeError(f"Marginals must be made with `.dist()`, but got {marginal!r}.")


def take(rows: Tensor, columns: Sequence[int]) -> Tensor:
    """Take columns from the last axis, by a slice where one will do."""
    if list(columns) == list(range(rows.type.shape[-1] or 0)):
        return rows
    is_run = list(columns) == list(range(columns[0], columns[-1] + 1))
    taken = rows[..., columns[0] : columns[-1] + 1] if is_run else rows[..., list(columns)]
    return with_width(taken, len(columns))


def spread(cells: Tensor, held: Sequence[int], columns: Sequence[int], fill: float) -> Tensor:
    """Rearrange the cells of the ``held`` columns as other columns, which may include new ones."""
    held = list(held)
    if not set(columns) <= set(held):
        cells = pt.concatenate([cells, pt.full_like(cells[..., :1], fill)], axis=-1)
        cells = with_width(cells, len(held) + 1)
    return take(cells, [held.index(j) if j in held else len(held) for j in columns])


def gather(
    blocks: Sequence[Block], cells: Sequence[Tensor], columns: Sequence[int], fill: float = np.nan
) -> Tensor:
    """Join a result of each block into some columns, with ``fill`` in those that none holds."""
    held = [j for block in blocks for j in block.columns]
    joined = blocks[0].widen(cells[0])
    if len(blocks) > 1:
        # Adding into place, and its gradient, compile seconds faster than concatenating.
        dtype = np.result_type(*(x.dtype for x in cells)).name
        joined = pt.zeros((*shape_of(joined)[:-1], len(held)), dtype=dtype)
        for block, x in zip(blocks, cells, strict=True):
            start = held.index(block.columns[0])
            place = slice(start, start + len(block.columns)) if block.is_vector else start
            joined = joined[..., place].inc(x)
    return spread(with_width(joined, len(held)), held, columns, fill)


def _join(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    across = zip(*(block.marginal.params for block in blocks), strict=True)
    params = (pt.stack(pt.broadcast_arrays(*param), axis=-1) for param in across)
    return Block(blocks[0].marginal.bind(params), tuple(b.columns[0] for b in blocks), True)


def _with_infinities(z: Tensor) -> Tensor:
    return pt.switch(z <= -FAR, -np.inf, pt.switch(z >= FAR, np.inf, z))


def _evaluate(block: Block, x: Tensor, has_gaps: bool) -> _Cells:
    """Return the limits of each cell's score, and its logp if it is a point or impossible."""
    is_missing = pt.isnan(x)
    marginal = block.marginal.only_for(~is_missing) if has_gaps else block.marginal
    x = marginal.as_observed(x)
    is_usable = ~(is_missing | pt.isinf(x))
    # The stand-in is masked out later, but its gradient must be finite: real data are safest.
    stand_in = np.float64(0.5)
    if has_gaps:
        largest = pt.switch(is_usable, x, -np.inf).max(tuple(range(x.ndim - block.is_vector)))
        stand_in = pt.switch(pt.isinf(largest), stand_in, largest)
    x = pt.switch(is_usable, x, stand_in)
    logp = marginal.logp(x)

    if marginal.has_atoms:
        edges = marginal.score(pt.stack([just_below(x), x]))
        start, stop = edges[0], edges[1]
        if marginal.has_density:
            start = pt.switch(pt.eq(marginal.last_atom(x), x), start, stop)
        is_point, z = stop - start < THIN, (start + stop) / 2
        is_possible = is_usable & (logp > LOG_ZERO / 2) & (~is_point | (pt.abs(z) < FAR))
        lower = pt.switch(is_possible, pt.switch(is_point, z, _with_infinities(start)), 0.0)
        upper = pt.switch(is_possible, pt.switch(is_point, z, _with_infinities(stop)), 0.0)
        logp = pt.switch(is_point, logp, 0.0)
    else:
        z = marginal.score(x)
        is_possible = is_usable & (pt.abs(z) < FAR)
        lower = upper = pt.switch(is_possible, z, 0.0)

    logp = pt.switch(is_possible, logp, -np.inf)
    if not has_gaps:
        return _Cells(logp, lower, upper)
    return _Cells(
        logp=pt.switch(is_missing, 0.0, logp),
        lower=pt.switch(is_missing, -np.inf, lower),
        upper=pt.switch(is_missing, np.inf, upper),
    )
