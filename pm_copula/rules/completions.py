"""Ways to complete a row that has a worked-out cell and lacks what it follows from.

A total without two of its parts says something of each. The parts are *borrowed* from drawn rows,
the last is solved for, and each completion is weighed by importance sampling.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pm_copula.closed_form.core.arrays import Array, Index, Mask, blocks
from pm_copula.rules.recoding import Recoding
from pm_copula.rules.shapes import Shape

# A row keeps up to so many completions, and tries more donors if it has too few.
MOST_KEPT = 32
TOO_FEW = 8
DONORS_TRIED = (256, 2_048)


class Completions(NamedTuple):
    """Completed ``cells``, sorted by the row that is their ``owner``.

    ``log_share`` is the log of the share of the donors that each stands for.
    """

    owner: Index
    cells: Array
    borrowed: Mask
    log_share: Array


def completions(
    recoding: Recoding, shapes: Sequence[Shape], cells: Array, donors: Array, first: Index
) -> Completions:
    """Complete settled rows, each from the donors that follow its ``first``. Some may get none."""
    excused = recoding.broken(cells)
    rows, parts = np.arange(len(cells)), []
    for tried in DONORS_TRIED:
        again = []
        for block in blocks(len(rows), tried * cells.shape[1]):
            owner = rows[block].repeat(tried)
            turn = np.resize(np.arange(tried), len(owner))
            known = np.asfortranarray(cells[owner])
            trial = known.copy(order="F")
            borrowed = _borrow(recoding, shapes, trial, donors, (first[owner] + turn) % len(donors))
            good = ~(recoding.broken(trial, known) & ~excused[owner]).any(axis=1)
            good &= _is_plausible(recoding, trial, known)
            # Completions are spread over the values of a solved cell, on which weights depend most.
            new = (np.isnan(known) & ~np.isnan(trial)) * (2 - borrowed)
            key = np.where(good, trial[np.arange(len(trial)), new.argmax(axis=1)], np.nan)
            found = good.reshape(-1, tried).sum(axis=1)
            enough = (found >= TOO_FEW) | (tried == DONORS_TRIED[-1])
            kept = _stratified(key.reshape(-1, tried), found * enough, first[rows[block]])
            share = (found.clip(min=MOST_KEPT) / MOST_KEPT / tried)[kept // tried]
            parts.append((owner[kept], trial[kept], borrowed[kept], share))
            again.append(rows[block][~enough])
        if len(rows := np.concatenate(again)) == 0:
            break
    owner, trial, borrowed, share = (np.concatenate(part) for part in zip(*parts, strict=True))
    # Donors of a level are mostly alike, and each different completion costs a density.
    kept, kind = distinct_rows(np.c_[owner, trial])
    kept_shares = np.bincount(kind, share, len(kept))
    order = np.argsort(owner[kept], kind="stable")
    kept = kept[order]
    return Completions(owner[kept], trial[kept], borrowed[kept], np.log(kept_shares[order]))


def distinct_rows(cells: Array) -> tuple[Index, Index]:
    """Return the first row of each kind, and each row's kind."""
    rows = np.ascontiguousarray(np.nan_to_num(cells, nan=np.inf))
    whole = rows.view(f"V{rows.itemsize * rows.shape[1]}")[:, 0]
    return np.unique(whole, return_index=True, return_inverse=True)[1:]


def _stratified(keys: Array, found: Index, seed: Index) -> Index:
    """Choose evenly among the ``found`` least keys of each row, as positions in all of them."""
    offset = (0.5 + seed * np.sqrt(2)) % 1
    ranks = (np.arange(MOST_KEPT) + offset[:, None]) * (found / MOST_KEPT).clip(min=1)[:, None]
    chosen = np.take_along_axis(np.argsort(keys, axis=1, kind="stable"), ranks.astype(np.intp), 1)
    chosen += keys.shape[1] * np.arange(len(keys))[:, None]
    return chosen[ranks < found[:, None]]


def _borrow(
    recoding: Recoding, shapes: Sequence[Shape], cells: Array, donors: Array, donor: Index
) -> Mask:
    """Settle rows in place with the fewest cells of their ``donor``, and mark those."""
    borrowed = np.zeros(cells.shape, bool, order="F")

    def take(j: int, rows: Mask) -> None:
        if not (rows := rows & np.isnan(cells[:, j])).any():
            return
        for rule in recoding.of_density.relations:
            if j in rule.targets:
                for i in rule.inputs:
                    take(i, rows)
                rule.fill(cells, shapes)
        rows &= np.isnan(cells[:, j])
        cells[rows, j] = donors[donor[rows], j]
        borrowed[:, j] |= rows

    # A cell that is solved for may be the target of an earlier rule.
    for _ in recoding.relations:
        if not recoding.unsettled(cells).any():
            break
        for rule in recoding.relations:
            if (wanted := rule.unsettled(cells)).any():
                for j, rows in zip(rule.inputs, wanted.T, strict=True):
                    take(j, rows)
                recoding.settle(cells, shapes)
    return borrowed


def _is_plausible(recoding: Recoding, cells: Array, known: Array) -> Mask:
    """Mark the rows that bring no gap, and no cell that a level might have fixed, out of reach."""
    plausible = np.ones(len(cells), bool)
    shown, before = recoding.hide(cells), recoding.hide(known)
    for j in recoding.modelled:
        low, high = recoding.shapes[j].reach
        plausible &= ~(((shown[:, j] < low) | (shown[:, j] > high)) & np.isnan(before[:, j]))
    return plausible
