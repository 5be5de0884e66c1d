"""Whether a broker is there, and how far behind we are, however busy or idle the pipeline is."""

import threading
import time
from contextlib import closing, suppress

from qtf_stream.pipeline.protocols import Probe

POLL_SECONDS = 2.0  # between looks, at most
OUTAGE_SHARE = 2 / 3  # of the timeout, with no answer, means down


class BrokerMonitor:
    def __init__(self, probe: Probe, timeout: float) -> None:
        self.lag: int | None = None
        self._probe, self._timeout = probe, timeout
        self._last_success: float | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._watch, name="broker-monitor", daemon=True).start()

    @property
    def outage(self) -> str | None:
        if self._last_success is None:
            return f"{self._probe.name} has not answered yet"
        if (silence := time.monotonic() - self._last_success) > OUTAGE_SHARE * self._timeout:
            return f"{self._probe.name} has been unreachable for {silence:.0f} s"
        return None

    def close(self) -> None:
        self._closing.set()

    def _watch(self) -> None:
        with closing(self._probe):
            while not self._closing.is_set():
                with suppress(OSError):
                    self.lag, self._last_success = self._probe.lag(), time.monotonic()
                self._closing.wait(min(POLL_SECONDS, self._timeout / 10))
