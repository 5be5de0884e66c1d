"""Ending a run between batches, on SIGTERM or Ctrl-C."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)
GRACE_SECONDS = 3.0  # for a server to answer once a stop is requested


class StoppedError(Exception):
    """A stop was requested during work that can be dropped."""


class Stop:
    def __init__(self) -> None:
        self.requested = False

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        previous = [signal.signal(number, self._request) for number in SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(SIGNALS, previous, strict=True):
                signal.signal(number, handler)

    def check(self) -> None:
        if self.requested:
            raise StoppedError

    def _request(self, *_: object) -> None:
        self.requested = True
