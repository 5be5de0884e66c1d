"""Carries messages with confluent-kafka, whose librdkafka fetches and sends on its own threads."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import confluent_kafka as rdkafka
import msgspec
from confluent_kafka import KafkaError, KafkaException, Message
from kafka import errors

from qtf_connectors.kafka.connection import Connection
from qtf_connectors.kafka.transport import POLL_MS, SENDING, Messages, Transport
from qtf_stream.claims.errors import InputError

# From kafka-python's settings to librdkafka's. Those in neither list do not concern messages.
DOTTED = (
    *("client_id", "client_rack", "client_dns_lookup", "connections_max_idle_ms"),
    *("reconnect_backoff_ms", "reconnect_backoff_max_ms", "retry_backoff_ms", "retries"),
    *("metadata_max_age_ms", "request_timeout_ms", "max_in_flight_requests_per_connection"),
    *("security_protocol", "sasl_mechanism", "sasl_kerberos_service_name"),
    *("fetch_min_bytes", "fetch_max_bytes", "max_partition_fetch_bytes", "check_crcs"),
    *("compression_type", "batch_size", "linger_ms", "delivery_timeout_ms"),
    "receive_message_max_bytes",
)
NAMES = {name: name.replace("_", ".") for name in DOTTED} | {
    "receive_buffer_bytes": "socket.receive.buffer.bytes",
    "send_buffer_bytes": "socket.send.buffer.bytes",
    "fetch_max_wait_ms": "fetch.wait.max.ms",
    "max_request_size": "message.max.bytes",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
    "ssl_crlfile": "ssl.crl.location",
    "ssl_ciphers": "ssl.cipher.suites",
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
}
UNSUPPORTED = ("proxy_url", "socks5_proxy", "sasl_kerberos_name", "sasl_kerberos_domain_name")

FETCHING = {
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "enable.partition.eof": True,  # which gives the offset after any last markers
    "fetch.queue.backoff.ms": 10,  # or a full queue would stop the fetching for a second
}
# The partitioner is that of kafka-python and of Java, so that a key stays in its partition.
IDEMPOTENT = {"enable.idempotence": True, "partitioner": "murmur2_random"}
UNREADABLE = KafkaError._BAD_COMPRESSION, KafkaError._BAD_MSG, KafkaError._NOT_IMPLEMENTED


class Fetched(msgspec.Struct, gc=False):
    """A message, under kafka-python's names."""

    topic: str | None
    partition: int | None
    offset: int | None
    leader_epoch: int
    key: bytes | None
    value: bytes | None
    timestamp: int
    headers: Any


class ConfluentFetcher:
    def __init__(self, conn: Connection, consumer: Any) -> None:
        self._conn, starts = conn, []
        for part in consumer.assignment():
            for _ in range(2):  # one call checks for truncation, and the next reports it
                consumer.position(part, conn.request_ms)
            state = consumer._subscription.assignment[part]
            if state.awaiting_validation:
                raise errors.KafkaTimeoutError("the offsets to read from could not be checked")
            starts.append(rdkafka.TopicPartition(part.topic, part.partition, state.position.offset))
        conn.release(consumer)
        # It must be told of a group, though it joins none.
        fixed = FETCHING | {"group.id": conn.settings.get("group_id", "qtf-stream")}
        defaults = {"fetch_max_wait_ms": POLL_MS, "check_crcs": True}
        self._consumer = _client(rdkafka.Consumer, conn, defaults, fixed)
        conn.adopt(self._consumer, self._consumer.close)
        self._consumer.assign(starts)

    def poll(self, size: int) -> tuple[list[Any], dict[int, int]]:
        if (first := self._consumer.poll(POLL_MS / 1000)) is None:
            return [], {}
        # Given any time to wait, `consume` would spend it all on filling the batch.
        events = [first, *self._consumer.consume(min(size, 1_000_000) - 1, 0)]
        failures, offsets = list(map(Message.error, events)), dict[int, int]()
        for k in [k for k, failure in enumerate(failures) if failure is not None]:
            if (failure := failures[k]) and failure.code() == KafkaError._PARTITION_EOF:
                offsets[events[k].partition()] = events[k].offset()
            elif failure and failure.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise _translated(failure)
        messages = _fetched([one for one, e in zip(events, failures, strict=True) if e is None])
        for partition, last in {one.partition: one.offset for one in messages}.items():
            offsets[partition] = max(offsets.get(partition, 0), last + 1)
        return messages, offsets

    def close(self) -> None:
        self._conn.release(self._consumer)


class ConfluentSender:
    def __init__(self, conn: Connection) -> None:
        failures = self._failures = list[KafkaError]()
        self._seconds = 2 * conn.request_ms / 1000
        reports = {"on_delivery": lambda failure, _: failures.append(failure)}
        fixed = IDEMPOTENT | reports | {"delivery.report.only.error": True}
        defaults = SENDING | {"delivery_timeout_ms": 2 * conn.request_ms}
        self._producer = _client(rdkafka.Producer, conn, defaults, fixed)
        conn.adopt(self._producer, self._producer.purge)

    def send(self, batches: Sequence[Messages]) -> None:
        try:
            for topic, keys, values in batches:
                for key, value in zip(keys, values, strict=True):
                    self._producer.produce(topic, value, key)
            unsent = self._producer.flush(self._seconds)
        except KafkaException as error:
            raise _translated(error.args[0]) from error
        if self._failures:
            raise _translated(self._failures[0])
        if unsent:
            raise errors.KafkaTimeoutError(f"{unsent:,} messages were not acknowledged in time")


def _client(
    kind: Callable[[dict[str, Any]], Any],
    conn: Connection,
    defaults: Mapping[str, object],
    fixed: Mapping[str, object],
) -> Any:
    given = conn.settings_with(defaults)
    if name := next(filter(given.get, UNSUPPORTED), None):
        raise InputError(f"confluent-kafka has no {name}; drop that, or drop --kafka-client")
    if "ssl_certfile" in given:  # which may hold the key too
        given.setdefault("ssl_keyfile", given["ssl_certfile"])
    settings = {NAMES[name]: value for name, value in given.items() if name in NAMES}
    settings |= {"bootstrap.servers": conn.address.servers, "log_level": 0, **fixed}
    settings["enable.metrics.push"] = False
    if not given.get("ssl_check_hostname", True):
        settings["ssl.endpoint.identification.algorithm"] = "none"
    try:
        return kind(settings)
    except KafkaException as error:
        raise InputError(f"the Kafka settings are unusable: {error.args[0].str()}") from error


def _fetched(messages: list[Message]) -> list[Any]:
    """Reading them field by field keeps the loops in C."""
    origins = (map(get, messages) for get in (Message.topic, Message.partition, Message.offset))
    epochs = [-1 if epoch is None else epoch for epoch in map(Message.leader_epoch, messages)]
    contents = map(Message.key, messages), map(Message.value, messages)
    times = map(itemgetter(1), map(Message.timestamp, messages))
    headers = [pairs or () for pairs in map(Message.headers, messages)]
    return list(map(Fetched, *origins, epochs, *contents, times, headers))


def _translated(failure: KafkaError) -> Exception:
    """The client's own errors have negative codes. Reconnecting cures or explains most."""
    if failure.code() > 0:
        kind = errors.for_code(failure.code())
    else:
        kind = errors.KafkaError if failure.code() in UNREADABLE else errors.KafkaConnectionError
    error: Exception = kind(failure.str())
    return error


CONFLUENT = Transport(ConfluentFetcher, ConfluentSender)
