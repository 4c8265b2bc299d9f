"""Spread blocks of NumPy work over the cores that BLAS would otherwise use alone."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# Blocks are bound by memory, which more threads than this only fight over.
MAX_THREADS = 8
# Each thread gets so many items at a time, which evens out their sizes.
ITEMS_PER_THREAD = 2


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Map in order, with as many threads as BLAS may use and only a few results in hand.

    Off the main thread, as on a Dask worker, someone else is already sharing out the cores.
    """
    items = list(items)
    threads = 1
    if len(items) > 1 and threading.current_thread() is threading.main_thread():
        allowed = min((library["num_threads"] for library in _blas().info()), default=1)
        threads = min(allowed, MAX_THREADS)
    if threads == 1:
        yield from map(function, items)
        return
    batch = ITEMS_PER_THREAD * threads
    for start in range(0, len(items), batch):
        # Some builds of BLAS have one limit for the process, and others one for each thread.
        with _one_blas_thread(), ThreadPoolExecutor(threads, initializer=_one_blas_thread) as pool:
            results = list(pool.map(function, items[start : start + batch]))
        # The limit is lifted first, because an interrupted caller never comes back.
        yield from results


def _one_blas_thread() -> Any:
    return _blas().limit(limits=1)
