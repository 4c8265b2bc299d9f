"""The moments that an EM step leaves as they are, found by extrapolating from the last few steps.

Plain EM closes only the observed share of its gap in each step, so a column that is seen in one row
of a hundred takes it thousands.

References
----------
Walker and Ni (2011). Anderson acceleration for fixed-point iterations. SIAM J. Numer. Anal. 49.
"""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import WIDE_BLOCK_CELLS, Array, divide
from pm_copula.closed_form.core.moments import Moments

# Several times what a table with nine tenths of its cells missing needs.
MAX_STEPS = 1_000
# In standard deviations and correlations: far below the sampling error of any table.
TOLERANCE = 1e-8
# Each remembered step removes about one slow direction. Wide tables keep fewer, to save memory.
MOST_REMEMBERED = 30
LEAST_REMEMBERED = 3
# An extrapolation keeps this share of the variance in every direction, so it cannot turn singular.
LEAST_VARIANCE_KEPT = 0.25
# One that does not is halved so many times, and then given up.
HALVINGS = 10
# A step that moves this many times as far as the one before shows that the history misleads.
SETBACK = 10.0
# Singular values of the history below this share of the largest are rounding error.
ROUNDING = 1e-10


class _Step(NamedTuple):
    """Where a step ended and how far it moved, as vectors that are free of units."""

    end: Array
    move: Array


def converge(
    step: Callable[[Moments], Moments],
    start: Moments,
    tolerance: float = TOLERANCE,
    warns: bool = True,
) -> Moments:
    """Repeat an EM step until the means and correlations stand still; warn if they never do."""
    stepped = step(start)
    units = _Units(stepped)
    affordable = WIDE_BLOCK_CELLS // start.scatter.size
    history: deque[_Step] = deque(maxlen=max(LEAST_REMEMBERED, min(affordable, MOST_REMEMBERED)))
    for _ in range(MAX_STEPS):
        end = units.vector(stepped)
        move = end - units.vector(start)
        if abs(move).max() < tolerance:
            return stepped
        if history and np.linalg.norm(move) > SETBACK * np.linalg.norm(history[-1].move):
            history.clear()
        history.append(_Step(end, move))
        start = _leap(stepped, _extrapolation(history), units)
        stepped = step(start)
    if not warns:
        return stepped
    warnings.warn(
        f"The estimates for the missing cells were still moving after {MAX_STEPS:,} steps of EM, "
        "so the fit is approximate. Drop the emptiest columns.",
        stacklevel=2,
    )
    return stepped


class _Units:
    """Measures moments from the means of ``origin``, in its standard deviations."""

    def __init__(self, origin: Moments) -> None:
        self.origin = origin.mean
        root = np.sqrt(origin.scatter.diagonal().clip(min=0))
        self.of_mean = root / np.sqrt(origin.weight)
        self.of_scatter = np.outer(root, root)

    def vector(self, moments: Moments) -> Array:
        mean = divide(moments.mean - self.origin, self.of_mean)
        return np.append(mean, divide(moments.scatter, self.of_scatter))

    def moved(self, moments: Moments, change: Array) -> Moments:
        mean, scatter = np.split(change, [len(self.origin)])
        return replace(
            moments,
            mean=moments.mean + mean * self.of_mean,
            scatter=moments.scatter + scatter.reshape(self.of_scatter.shape) * self.of_scatter,
        )


def _extrapolation(history: deque[_Step]) -> Array:
    """Return the change from the last step's end to the mix of steps that would move least."""
    ends = np.diff([step.end for step in history], axis=0)
    moves = np.diff([step.move for step in history], axis=0)
    unit = divide(1, np.linalg.norm(moves, axis=1))
    mix = np.linalg.lstsq(moves.T * unit, history[-1].move, rcond=ROUNDING)[0]
    return -(mix * unit) @ ends


def _leap(moments: Moments, change: Array, units: _Units) -> Moments:
    """Take as much of a change as leaves the scatter well within the positive definite ones."""
    for halving in range(HALVINGS):
        ahead = units.moved(moments, change / 2**halving)
        spare = divide(ahead.scatter - LEAST_VARIANCE_KEPT * moments.scatter, units.of_scatter)
        try:
            np.linalg.cholesky(spare + ROUNDING * np.eye(len(spare)))
        except np.linalg.LinAlgError:
            continue
        return ahead
    return moments
