"""Coordinate descent on a few short grids."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

# A step must lower the loss by so many nats, which held-out rows would hardly do by chance alone.
LEAST_GAIN = 0.5

Point = tuple[Any, ...]


def descend(loss: Callable[..., float], grids: Sequence[Sequence[Any]], start: Point) -> Point:
    """Walk along each grid in turn, from the last, until no step lowers the loss.

    ``loss`` takes one value of each grid, and is called at most once for each point.
    """
    loss = cache(loss)
    point, last = start, None
    while point != last:
        last = point
        for axis, grid in reversed(list(enumerate(grids))):
            place = grid.index(point[axis])
            for values in (grid[place + 1 :], grid[:place][::-1]):
                before = point
                for value in values:
                    ahead = (*point[:axis], value, *point[axis + 1 :])
                    if not loss(*point) > loss(*ahead) + LEAST_GAIN:
                        break
                    point = ahead
                if point != before:
                    break
    return point
