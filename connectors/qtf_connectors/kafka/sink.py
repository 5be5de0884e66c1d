"""Publishes rows to Kafka topics, and waits until the broker has every message."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.admin import ConfigResource

from qtf_connectors.kafka.connection import Connection
from qtf_connectors.kafka.probe import BrokerProbe
from qtf_stream.claims.batch import KEYS, Tables, key_of
from qtf_stream.claims.errors import say_once
from qtf_stream.pipeline.protocols import GetResults, Summary
from qtf_stream.pipeline.stopping import StoppedError

IN_FLIGHT = 5000  # messages sent before their results are checked
LONGEST_RECORD = 50_000  # characters; a reject must fit in a message, whatever it quotes
POLICY, EXPIRES = "cleanup.policy", "or rows that do not change will expire"

Message = tuple[str, bytes, bytes | None]  # topic, key and value


class KafkaSink:
    """Claims go to the address's topic, and each other table to TOPIC.TABLE."""

    def __init__(self, conn: Connection, tables: Sequence[str]) -> None:
        self._conn, topic = conn, conn.address.topic
        self._topics = {name: topic if name == "claims" else f"{topic}.{name}" for name in tables}
        self._producer: Any = None
        conn.context.probes.append(BrokerProbe(conn))
        self._deliver([])  # so that a wrong address shows before anything is read

    def publish(self, changes: Tables) -> None:
        messages: list[Message] = []
        for name, table in changes.items():
            for rows in table.to_batches(IN_FLIGHT) if name in self._topics else ():
                messages += _messages(self._topics[name], name, rows)
                if len(messages) >= IN_FLIGHT:
                    self._deliver(messages)
                    messages = []
        if messages:
            self._deliver(messages)

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        """Everything has been acknowledged already."""

    def close(self) -> None:
        self._conn.close()

    def _deliver(self, messages: list[Message]) -> None:
        """Send messages, and resend them all on failure so that each key's last one stays last."""
        try:
            while True:
                try:
                    self._conn.call(partial(self._send, messages))
                except errors.MessageSizeTooLargeError as error:
                    raise OSError(
                        f"Kafka refused a message for {self._conn.address.topic} as too large; "
                        "raise the topic's max.message.bytes and run again"
                    ) from error
                except errors.KafkaError as error:
                    self._producer = None
                    self._conn.record_failure(error)
                else:
                    return self._conn.record_success()
        except StoppedError:
            raise ConnectionError(
                "stopped while Kafka was unreachable; with --state, the next run sends what is owed"
            ) from None

    def _send(self, messages: list[Message]) -> None:
        conn = self._conn
        if self._producer is None:
            self._create_topics()
            self._producer = conn.client(
                KafkaProducer,
                linger_ms=50,  # the flush cuts it short
                batch_size=1 << 17,
                max_block_ms=conn.request_ms,
                delivery_timeout_ms=2 * conn.request_ms,
            )
        sends = [self._producer.send(topic, value, key) for topic, key, value in messages]
        self._producer.flush(2 * conn.request_ms / 1000)
        for send in sends:  # a flush ends just the same when they have failed
            if not send.succeeded():
                send.get(conn.request_ms / 1000)

    def _create_topics(self) -> None:
        admin = self._conn.client(KafkaAdminClient)
        existing = admin.list_topics()
        for name, topic in self._topics.items():
            configs = {POLICY: "compact"} if name in KEYS else {}
            try:
                if topic not in existing:
                    admin.create_topics({topic: {"configs": configs}})
                elif configs:
                    _check_compaction(admin, topic)
            except errors.TopicAlreadyExistsError:
                pass
            except (errors.BrokerResponseError, errors.IncompatibleBrokerVersion) as error:
                # The broker still might make it on first use, with its own defaults.
                advice = f" Give it {POLICY}=compact, {EXPIRES}." * bool(configs)
                say_once(f"{topic} could not be set up: {type(error).__name__}.{advice}")
        self._conn.release(admin)


def _check_compaction(admin: Any, topic: str) -> None:
    found = admin.describe_configs([ConfigResource("topic", topic, [POLICY])], config_filter="all")
    if (policy := found["topic"][topic][POLICY]["value"]) != "compact":
        say_once(f"{topic} has {POLICY}={policy}. Make that compact, {EXPIRES}.")


def _messages(topic: str, name: str, rows: pa.RecordBatch) -> Iterator[Message]:
    encode = msgspec.json.Encoder().encode
    for row in rows.to_pylist():
        if name == "claims":  # so that a correction follows its claim to the same partition
            yield topic, (row.get("id") or row["task"]).encode(), encode(row)
        elif name == "rejects":
            if len(row["record"]) > LONGEST_RECORD:
                row |= {"record": row["record"][:LONGEST_RECORD], "truncated": True}
            yield topic, encode({"origin": row["origin"]}), encode(row)
        else:
            key = encode({column: row[column] for column in key_of(name, row)})
            yield topic, key, None if row["deleted"] else encode(row)
