"""Holding work that is done for readers to a share of the time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

SAVINGS_SECONDS = 1.0  # what was not spent in this long may be spent at once


class Allowance:
    def __init__(self, share: float) -> None:
        self._share, self._repaid_at = share, 0.0

    @property
    def available(self) -> bool:
        return time.monotonic() >= self._repaid_at

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        earliest = time.monotonic() - SAVINGS_SECONDS
        cost = time.thread_time() - started
        self._repaid_at = max(self._repaid_at, earliest) + cost / self._share
