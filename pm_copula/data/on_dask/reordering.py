"""Give a partition the same order of rows at each read, which Dask's shuffles do not."""

from hashlib import sha256
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.delayed import Delayed
from pandas.util import hash_pandas_object

from pm_copula.closed_form.core.arrays import Index
from pm_copula.data.frames import has_index


def in_order(part: list[Any], index: pd.Index) -> list[Any]:
    """Make a delayed partition, and the columns beside it, come in the order of ``index``."""
    # The index itself would make the graph as long as the table. A sorted one needs no ranks.
    ranks = None
    if not index.is_monotonic_increasing:
        ranks = _by_hash(index).argsort().astype(np.min_scalar_type(len(index)))
    lazy = [item for item in part if isinstance(item, Delayed)]
    ordered = iter(dask.delayed(_ordered, nout=len(lazy))(ranks, _checksum(index), *lazy))
    return [next(ordered) if isinstance(item, Delayed) else item for item in part]


def _ordered(ranks: Index | None, checksum: bytes, *tables: Any) -> tuple[Any, ...]:
    index = tables[0].index
    if _checksum(index) == checksum:
        return tables
    order = index.argsort() if ranks is None else _by_hash(index)
    if ranks is not None and len(ranks) == len(order):
        order = order[ranks]
    if _checksum(index[order]) != checksum:
        raise ValueError("The Dask table gave other rows when it was read again. Persist it.")
    return tuple(t.take(order) if has_index(t) and t.index.equals(index) else t for t in tables)


def _hashes(index: pd.Index) -> np.ndarray:
    return hash_pandas_object(index).to_numpy()


def _by_hash(index: pd.Index) -> Index:
    """Sort labels of any types, which need not be comparable."""
    return _hashes(index).argsort(kind="stable")


def _checksum(index: pd.Index) -> bytes:
    return sha256(_hashes(index).tobytes()).digest()
