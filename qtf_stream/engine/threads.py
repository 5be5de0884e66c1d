"""Running kernels on every core, as they release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

A = TypeVar("A")
B = TypeVar("B")


def in_parallel(work: Callable[[A], B], parts: Sequence[A]) -> list[B]:
    threads = min(numba.config.NUMBA_NUM_THREADS, len(parts))
    if threads < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(threads) as pool:  # none is kept, as it would not survive a fork
        return list(pool.map(work, parts))


def in_advance(work: Callable[[A], B], parts: Sequence[A]) -> Iterator[B]:
    """Work on the parts in order, each while the caller is busy with the one before."""
    if min(numba.config.NUMBA_NUM_THREADS, len(parts)) < 2:
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(1) as pool:
        yield from pool.map(work, parts)
