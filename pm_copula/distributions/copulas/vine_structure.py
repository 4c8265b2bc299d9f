"""The pairs of a vine: checked, put in order, and linked to those that they depend on.

Each pair ``(a, b | D)`` implies three sets of columns: D with a, with b, and with both. They are
nodes of one regular vine exactly if they form a totally balanced hypergraph, since the regular
vines are the largest of those. So the pairs that are left out never have to be found.

References
----------
Lehel (1985), "A characterization of totally balanced hypergraphs", Discrete Mathematics 57.
"""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array
from pm_copula.distributions.copulas.joint import positions
from pm_copula.distributions.kernels import vine_order
from pm_copula.distributions.kernels.vine_order import COLUMN, IS_READ, SLOT, WIDTH


class Edge(NamedTuple):
    """A pair's two columns, those that it is given, and the key that the user gave it."""

    a: int
    b: int
    given: frozenset[int]
    key: tuple

    @property
    def columns(self) -> frozenset[int]:
        """All of its columns."""
        return self.given | {self.a, self.b}


def edges_of(keys: Iterable[Any], d: int, names: Sequence | None) -> list[Edge]:
    """Read the pairs' keys, tree by tree, and refuse them unless they lie in one regular vine."""
    edges = sorted((_edge(key, d, names) for key in keys), key=lambda edge: len(edge.given))
    joined: dict[frozenset[int], Edge] = {}
    for edge in edges:
        other = joined.setdefault(frozenset(edge[:2]), edge)
        if other is not edge:
            raise ValueError(
                f"The pair {edge.key} joins the same two columns as {other.key}. In a regular "
                "vine, two columns are joined once."
            )
    if not _is_in_a_vine(edges):
        first = bisect_left(
            range(len(edges)), True, key=lambda i: not _is_in_a_vine(edges[: i + 1])
        )
        raise ValueError(
            f"No regular vine holds the pair {edges[first].key} along with the pairs before it. "
            "The pairs of each tree must close no cycle, and (a, b, *given) needs the tree below "
            "to join a to all of `given`, and b too. A pair that is left out still counts."
        )
    return edges


def _edge(key: Any, d: int, names: Sequence | None) -> Edge:
    if not isinstance(key, tuple) or len(key) < 2:
        raise ValueError(
            f"A pair's key must be a tuple of its two columns and then those that it is given, as "
            f"(0, 2, 1) is, but got {key!r}."
        )
    a, b, *given = positions(key, d, names, "pairs")
    return Edge(a, b, frozenset(given), key)


def _is_in_a_vine(edges: Sequence[Edge]) -> bool:
    """Remove one column after another whose sets are nested, and tell whether all can go."""
    nodes = {
        sum(1 << j for j in node)
        for edge in edges
        for node in (edge.columns, edge.given | {edge.a}, edge.given | {edge.b})
    }
    left = {j for edge in edges for j in edge.columns}
    while left:
        before = len(left)
        for j in sorted(left):
            own = sorted(node for node in nodes if node >> j & 1)  # a subset is a smaller number
            if all(small & large == small for small, large in pairwise(own)):
                nodes = {node & ~(1 << j) for node in nodes}
                left.remove(j)
        if len(left) == before:
            return False
    return True


def table_of(edges: Sequence[Edge], d: int) -> Array:
    """Return the table of `vine_order`, with its columns and slots filled in."""
    table = np.zeros((len(edges), WIDTH), dtype=np.int64)
    # For each column, the slots that hold its score, and the columns that each is given.
    scores: list[list[tuple[int, frozenset[int]]]] = [[(j, frozenset())] for j in range(d)]
    for p, edge in enumerate(edges):
        for side, j in enumerate(edge[:2]):
            # An independent pair changes no score, so the latest that the pair is given serves.
            slot = next(slot for slot, given in reversed(scores[j]) if given <= edge.given)
            table[p, COLUMN + side], table[p, SLOT + side] = j, slot
            scores[j].append((d + 2 * p + side, edge.columns - {j}))
    written = d + np.arange(2 * len(edges)).reshape(-1, 2)
    table[:, IS_READ : IS_READ + 2] = np.isin(written, table[:, SLOT : SLOT + 2])
    return table


@dataclass(frozen=True, eq=False)
class VineStructure:
    """A vine's table, with the names of its columns for messages."""

    table: Array
    names: tuple[Hashable, ...]

    def leaves(self) -> list[int]:
        """List the columns on which no pair is conditioned."""
        is_leaf = vine_order.leaves(self.table, np.ones(len(self.names), dtype=bool))
        return np.flatnonzero(is_leaf).tolist()

    def can_lack(self, columns: Iterable[int]) -> bool:
        """Tell whether some columns can be integrated out together."""
        is_missing = np.isin(np.arange(len(self.names)), list(columns))
        nothing, order = np.zeros_like(is_missing), np.empty(len(is_missing))
        return vine_order.find_order(self.table, is_missing, nothing, order)

    def shown(self, columns: Iterable[int]) -> list[Hashable]:
        """Name some columns."""
        return [self.names[j] for j in columns]

    def order(self) -> list[int]:
        """List all the columns in an order in which each can be drawn given those before it."""
        everything, order = np.ones(len(self.names), dtype=bool), np.empty(len(self.names), int)
        vine_order.find_order(self.table, everything, ~everything, order)
        return order.tolist()

    def advice(self) -> str:
        """Say which columns can be missing, and which given."""
        return (
            f"Any of {self.shown(self.leaves())} can be missing, and then in turn any column on "
            "which no remaining pair is conditioned. The columns that are left can be given: for "
            f"example, the first few of {self.shown(self.order())}"
        )
