"""What connectors do about a server that is down, or a client that hangs."""

import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from qtf_stream.claims.errors import log
from qtf_stream.pipeline.protocols import RunContext
from qtf_stream.pipeline.stopping import GRACE_SECONDS

T = TypeVar("T")
TICK = 0.1  # seconds
RETRY_SECONDS = 0.5

logging.getLogger("httpx").setLevel(logging.WARNING)  # or it logs addresses, with their keys


class Outage:
    """A service waits for ever for a server that has worked. Other runs wait for --timeout."""

    def __init__(self, server: str, context: RunContext, advice: str) -> None:
        self.server, self._context, self._advice = server, context, advice
        self.has_worked = False
        self.since: float | None = None

    def end(self) -> None:
        if self.since is not None:
            log.info("%s is back.", self.server)
        self.has_worked, self.since = True, None

    def note(self, cause: str, since: float | None = None, hint: str = "") -> None:
        """Take note of a failure. Raises ConnectionError unless it is worth trying again."""
        if self.since is None:
            self.since = since or time.monotonic()
            log.warning("%s is unreachable (%s). Retrying.", self.server, cause)
        timeout = self._context.timeout
        if time.monotonic() - self.since > timeout and not (
            self._context.follow and self.has_worked
        ):
            raise ConnectionError(
                f"{self.server} has been unreachable for {timeout:g} s ({cause}{hint}); "
                f"{self._advice}"
            )

    def pause(self) -> None:
        time.sleep(RETRY_SECONDS)
        self._context.stop.check()

    def call(self, work: Callable[[], T]) -> T:
        """Do some work on another thread, so that a hang cannot hold this one."""
        future, ticks, stopping = in_background(work), 0, 0
        # Counting ticks, not time, keeps a process that was paused from blaming its client.
        while not wait([future], TICK).done:
            ticks, stopping = ticks + 1, stopping + self._context.stop.requested
            if stopping * TICK > GRACE_SECONDS:
                self._context.stop.check()
            if ticks * TICK > 2 * self._context.timeout:
                raise TimeoutError(
                    f"a call to {self.server} has hung for {2 * self._context.timeout:g} s; "
                    "run again to carry on from the last commit"
                )
        return future.result()


class OutageProbe:
    """Reports what a connector's own calls have found."""

    def __init__(self, outage: Outage) -> None:
        self.name, self._outage = outage.server, outage

    def lag(self) -> None:
        if self._outage.since is not None:
            raise ConnectionError("the run's own calls are failing")

    def close(self) -> None:
        """It has no connection of its own."""


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run work on a daemon thread, because an executor's thread would delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def without_secrets(url: str) -> str:
    """Drop an address's login and its query, in which keys are often sent."""
    return re.sub(r"//[^/]*@", "//", url, count=1).partition("?")[0]
