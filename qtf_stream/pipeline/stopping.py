"""Ending a run between batches, on SIGTERM or Ctrl-C."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StoppedError(Exception):
    """A stop was requested during work that can be dropped."""


class Stop:
    def __init__(self) -> None:
        self.requested = False
        self._at_once = False

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        previous = [signal.signal(number, self._request) for number in SIGNALS]
        try:
            yield
        finally:
            for number, handler in zip(SIGNALS, previous, strict=True):
                signal.signal(number, handler)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For a wait that might never end."""
        self._at_once = True
        try:
            self.check()
            yield
        finally:
            self._at_once = False

    def check(self) -> None:
        if self.requested:
            raise StoppedError

    def sleep(self, seconds: float) -> None:
        with self.at_once():
            time.sleep(seconds)

    def _request(self, *_: object) -> None:
        self.requested = True
        if self._at_once:
            self._at_once = False
            raise StoppedError
