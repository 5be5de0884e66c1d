"""Running kernels on every core, as they release the GIL."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numba

from qtf_stream.model.numeric.interpreting import is_interpreting

A = TypeVar("A")
B = TypeVar("B")


def in_parallel(work: Callable[[A], B], parts: Sequence[A]) -> list[B]:
    if (count := _count(len(parts))) < 2:
        return list(map(work, parts))
    with ThreadPoolExecutor(count) as pool:  # none is kept, as it would not survive a fork
        return list(pool.map(work, parts))


@contextmanager
def threads(parts: int) -> Iterator[Callable[[Callable[[A], None], Sequence[A]], None]]:
    """For many short turns of work, each on so many parts. The caller's thread takes the first."""
    own = 1 if _count(parts) > 1 else parts

    def run(work: Callable[[Any], None], parts: Sequence[Any]) -> None:
        others = [pool.submit(work, part) for part in parts[own:]]
        for part in parts[:own]:
            work(part)
        for other in others:
            other.result()

    with ThreadPoolExecutor(max(_count(parts) - 1, 1)) as pool:
        yield run


def in_advance(work: Callable[[A], B], parts: Sequence[A]) -> Iterator[B]:
    """Work on the parts in order, each while the caller is busy with the one before."""
    if _count(len(parts)) < 2:
        yield from map(work, parts)
        return
    with ThreadPoolExecutor(1) as pool:
        yield from pool.map(work, parts)


def _count(parts: int) -> int:
    return 1 if is_interpreting() else int(min(numba.config.NUMBA_NUM_THREADS, parts))
