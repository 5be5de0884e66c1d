"""Adds time-outs and retries to Kafka's clients, as a broker or a client may hang."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from kafka import errors

from qtf_connectors.kafka.settings import Address
from qtf_stream.claims.errors import InputError, log
from qtf_stream.pipeline.protocols import RunContext
from qtf_stream.pipeline.stopping import GRACE_SECONDS

T = TypeVar("T")
TICK = 0.1  # seconds

# Waiting and building a new client may cure these, as well as the errors marked as retriable.
TRANSIENT_ERRORS = (
    errors.KafkaTimeoutError,
    errors.KafkaConnectionError,
    errors.Cancelled,
    errors.OffsetOutOfRangeError,  # connecting again finds out what was lost
    errors.UnknownBrokerIdError,  # a leader is named that has just gone, as in a rolling restart
)


class _BootstrapErrorLog(logging.Handler):
    """Keeps the logged cause of a refused login, which the client raises as a time-out."""

    cause = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message.startswith("Bootstrap connection") and "timed out" not in message.lower():
            self.cause = message


_bootstrap_errors = _BootstrapErrorLog(logging.WARNING)
logging.getLogger("kafka").addHandler(_bootstrap_errors)


class Connection:
    def __init__(self, address: Address, settings: dict[str, Any], context: RunContext) -> None:
        self.address, self.context = address, context
        self.request_ms = int(context.timeout * 1000 / 3)
        self.settings = settings
        self._clients: list[Any] = []
        self._ever_worked, self._down_since = False, 0.0
        self._call_started = 0.0

    def client(self, kind: Any, **defaults: object) -> Any:
        """Create a client with our defaults, overridden by the user's settings that apply to it."""
        settings = {
            "bootstrap_servers": self.address.servers.split(","),
            "client_id": "qtf-stream",
            "bootstrap_timeout_ms": self.request_ms,
            "request_timeout_ms": self.request_ms,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
            # These keep within the limits of Azure Event Hubs.
            "connections_max_idle_ms": 180_000,
            "metadata_max_age_ms": 180_000,
            "max_request_size": 1_000_000,
            **defaults,
            **self.settings,
            "group_id": None,  # we assign partitions ourselves, and never rebalance
        }
        try:
            client = kind(**{k: v for k, v in settings.items() if k in kind.DEFAULT_CONFIG})
        except (errors.KafkaConfigurationError, ValueError, AssertionError) as error:
            raise InputError(f"the Kafka settings are unusable: {error}") from error
        self._clients.append(client)
        return client

    def release(self, client: Any) -> None:
        self._clients.remove(client)
        _close(client)

    def call(self, work: Callable[[], T]) -> T:
        """Do some work with the clients on another thread, so that a hang cannot hold this one."""
        self._call_started = time.monotonic()
        future, ticks, stopping = _in_background(work), 0, 0
        # Counting ticks, not time, keeps a process that was paused from blaming its client.
        while not wait([future], TICK).done:
            ticks, stopping = ticks + 1, stopping + self.context.stop.requested
            if stopping * TICK > GRACE_SECONDS:
                self.context.stop.check()
            if ticks * TICK > 2 * self.context.timeout:
                raise TimeoutError(
                    f"a call to Kafka at {self.address.servers} has hung for "
                    f"{2 * self.context.timeout:g} s; run again to carry on from the last commit"
                )
        return future.result()

    @property
    def down(self) -> bool:
        return bool(self._down_since)

    def record_success(self) -> None:
        if self._down_since:
            log.info("Kafka at %s is back.", self.address.servers)
        self._ever_worked, self._down_since, _bootstrap_errors.cause = True, 0.0, ""

    def record_failure(self, error: Exception) -> None:
        """Drop the clients, which may be in any state. Raises unless it is worth trying again."""
        self.close()
        where = f"Kafka at {self.address.servers}"
        if not (isinstance(error, TRANSIENT_ERRORS) or getattr(error, "retriable", False)):
            raise ConnectionError(f"{where} failed on {self.address.topic}: {error}") from error
        cause = f"{error}; {_bootstrap_errors.cause}".removesuffix("; ")
        if not self._down_since:
            self._down_since = self._call_started
            log.warning("%s is unreachable (%s). Retrying.", where, cause)
        retry_for_ever = self.context.follow and self._ever_worked
        if not retry_for_ever and time.monotonic() - self._down_since > self.context.timeout:
            if "sasl_mechanism" in self.settings:  # the broker often just hangs up on a bad login
                cause += "; a refused login can look like this"
            raise ConnectionError(
                f"{where} has been unreachable for {self.context.timeout:g} s ({cause}); "
                "check the address and the --kafka settings"
            ) from error
        time.sleep(0.5)
        self.context.stop.check()

    def close(self) -> None:
        clients, self._clients = self._clients, []
        wait([_in_background(partial(_close, client)) for client in clients], 1.0)


def _close(client: Any) -> None:
    with suppress(Exception):
        client.close(timeout=0) if hasattr(client, "flush") else client.close()


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Run work on a daemon thread, because an executor's thread would delay the exit."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except (errors.KafkaError, InputError, OSError) as error:
            future.set_exception(error)
        except Exception as error:  # the client has internal errors when metadata changes
            future.set_exception(errors.KafkaConnectionError(repr(error)))

    threading.Thread(target=run, daemon=True).start()
    return future
