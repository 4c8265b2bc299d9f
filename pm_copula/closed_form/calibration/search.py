"""Coordinate descent on a few short grids."""

from collections.abc import Callable, Sequence
from typing import Any

Point = tuple[Any, ...]


def descend(
    wins: Callable[[Point, Point], bool], grids: Sequence[Sequence[Any]], start: Point
) -> Point:
    """Walk along each grid in turn, from the last, for as long as a step ``wins`` over its start.

    A point has one value of each grid. None is tried twice, so the walk ends whatever wins.
    """
    point, last, tried = start, None, {start}
    while point != last:
        last = point
        for axis, grid in reversed(list(enumerate(grids))):
            place = grid.index(point[axis])
            for values in (grid[place + 1 :], grid[:place][::-1]):
                before = point
                for value in values:
                    ahead = (*point[:axis], value, *point[axis + 1 :])
                    is_new = ahead not in tried
                    tried.add(ahead)
                    if not (is_new and wins(ahead, point)):
                        break
                    point = ahead
                if point != before:
                    break
    return point
