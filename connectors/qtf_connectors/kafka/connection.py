"""Adds time-outs and retries to Kafka's clients, as a broker or a client may hang."""

import logging
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from kafka import KafkaProducer, errors

from qtf_connectors.kafka.settings import Address
from qtf_connectors.outage import Outage, in_background
from qtf_stream.claims.errors import InputError
from qtf_stream.pipeline.protocols import RunContext

T = TypeVar("T")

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
        self._clients: dict[int, Callable[[], object]] = {}  # how to close each, by its id
        advice = "check the address and the --kafka settings"
        self._outage = Outage(f"Kafka at {address.servers}", context, advice)
        self._call_started = 0.0

    def settings_with(self, defaults: Mapping[str, object]) -> dict[str, Any]:
        """Our defaults and these, overridden by the user's settings."""
        return {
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

    def client(self, kind: Any, **defaults: object) -> Any:
        """Create one of kafka-python's clients, with the settings that apply to it."""
        settings = self.settings_with(defaults)
        try:
            client = kind(**{k: v for k, v in settings.items() if k in kind.DEFAULT_CONFIG})
        except (errors.KafkaConfigurationError, ValueError, AssertionError) as error:
            raise InputError(f"the Kafka settings are unusable: {error}") from error
        self.adopt(
            client, partial(client.close, timeout=0) if kind is KafkaProducer else client.close
        )
        return client

    def adopt(self, client: object, close: Callable[[], object]) -> None:
        self._clients[id(client)] = close

    def release(self, client: object) -> None:
        _quietly(self._clients.pop(id(client)))

    def call(self, work: Callable[[], T]) -> T:
        self._call_started = time.monotonic()
        return self._outage.call(partial(_with_client_errors, work))

    @property
    def down(self) -> bool:
        return self._outage.since is not None

    def record_success(self) -> None:
        self._outage.end()
        _bootstrap_errors.cause = ""

    def record_failure(self, error: Exception) -> None:
        """Drop the clients, which may be in any state. Raises unless it is worth trying again."""
        self.close()
        if not (isinstance(error, TRANSIENT_ERRORS) or getattr(error, "retriable", False)):
            where = f"{self._outage.server} failed on {self.address.topic}"
            raise ConnectionError(f"{where}: {error}") from error
        cause = f"{error}; {_bootstrap_errors.cause}".removesuffix("; ")
        # The broker often just hangs up on a bad login.
        hint = "; a refused login can look like this" * ("sasl_mechanism" in self.settings)
        self._outage.note(cause, self._call_started, hint)
        self._outage.pause()

    def close(self) -> None:
        clients, self._clients = self._clients, {}
        wait([in_background(partial(_quietly, close)) for close in clients.values()], 1.0)


def _quietly(close: Callable[[], object]) -> None:
    with suppress(Exception):
        close()


def _with_client_errors(work: Callable[[], T]) -> T:
    try:
        return work()
    except (errors.KafkaError, InputError, OSError):
        raise
    except Exception as error:  # the client has internal errors when metadata changes
        raise errors.KafkaConnectionError(repr(error)) from error
