"""A background thread polls a connector, so that readiness never waits for the pipeline."""

import threading
import time
from contextlib import closing

from qtf_stream.pipeline.protocols import Probe

POLL_SECONDS = 2.0  # the longest wait between polls
OUTAGE_SHARE = 2 / 3  # a broker that is silent for this share of the timeout counts as down


class BrokerMonitor:
    def __init__(self, probe: Probe, timeout: float) -> None:
        self.lag: int | None = None
        self._probe, self._timeout = probe, timeout
        self._last_success: float | None = None
        self._missing: str | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._watch, name="broker-monitor", daemon=True).start()

    @property
    def outage(self) -> str | None:
        """Say why the broker counts as down, or return None if it is up."""
        if self._missing:
            return self._missing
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
                try:
                    self.lag, self._last_success = self._probe.lag(), time.monotonic()
                    self._missing = None
                except FileNotFoundError as error:  # which no patience will cure
                    self._missing = str(error)
                except OSError:
                    pass
                self._closing.wait(min(POLL_SECONDS, self._timeout / 10))
