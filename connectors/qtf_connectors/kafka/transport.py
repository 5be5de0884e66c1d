"""What carries the messages, which is the one part that depends on `--kafka-client`.

These are kafka-python's. With either client, it does all the rest: metadata, offsets and topics.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from kafka import KafkaProducer
from kafka.consumer import fetcher

from qtf_connectors.kafka.connection import Connection

POLL_MS = 100
SENDING = {"linger_ms": 50, "batch_size": 1 << 17}  # a flush cuts the lingering short


class Messages(NamedTuple):
    topic: str
    keys: Sequence[bytes]
    values: Sequence[bytes | None]


class Fetcher(Protocol):
    def __init__(self, conn: Connection, consumer: Any) -> None:
        """Carry on from the positions of a kafka-python consumer, which is one of the `conn`'s."""

    def poll(self, size: int) -> tuple[list[Any], dict[int, int]]:
        """Return at most so many messages, and by partition the offsets that follow them.

        Markers and aborted records move an offset too, and give no message.
        """

    def close(self) -> None: ...


class Sender(Protocol):
    def __init__(self, conn: Connection) -> None: ...

    def send(self, batches: Sequence[Messages]) -> None:
        """Return once the broker has every message, or raise one of kafka-python's errors."""


class Transport(NamedTuple):
    fetcher: type[Fetcher]
    sender: type[Sender]


def _is_abort_marker(_: object, batch: Any) -> bool:
    """Compaction can leave a transaction's marker with no record, which the client trips on."""
    return bool(batch.is_control_batch and (record := next(batch, None)) and record.abort)


fetcher.Fetcher.PartitionRecords._contains_abort_marker = _is_abort_marker


class PythonFetcher:
    def __init__(self, conn: Connection, consumer: Any) -> None:
        self._conn, self._consumer = conn, consumer

    def poll(self, size: int) -> tuple[list[Any], dict[int, int]]:
        batches = self._consumer.poll(POLL_MS, size)
        offsets = {part.partition: batch[-1].offset + 1 for part, batch in batches.items() if batch}
        for part in self._consumer.assignment():
            if part.partition not in offsets and (at := self._consumer.position(part, POLL_MS)):
                offsets[part.partition] = at
        return [message for batch in batches.values() for message in batch], offsets

    def close(self) -> None:
        self._conn.release(self._consumer)


class PythonSender:
    def __init__(self, conn: Connection) -> None:
        self._seconds, limit = conn.request_ms / 1000, conn.request_ms
        self._producer = conn.client(
            KafkaProducer, **SENDING, max_block_ms=limit, delivery_timeout_ms=2 * limit
        )

    def send(self, batches: Sequence[Messages]) -> None:
        sends = [
            self._producer.send(topic, value, key)
            for topic, keys, values in batches
            for key, value in zip(keys, values, strict=True)
        ]
        self._producer.flush(2 * self._seconds)
        for send in sends:  # a flush ends just the same when they have failed
            if not send.succeeded():
                send.get(self._seconds)


KAFKA_PYTHON = Transport(PythonFetcher, PythonSender)
