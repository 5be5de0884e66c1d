"""Publishes rows to Kafka topics. A large commit's are sent while the run works on the next."""

from collections.abc import Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from qtf_connectors.formats.writers import encode_lines
from qtf_connectors.kafka.connection import Connection
from qtf_connectors.kafka.probe import BrokerProbe
from qtf_connectors.kafka.transport import Messages, Sender, Transport
from qtf_connectors.outage import in_background
from qtf_stream.claims.batch import KEYS, Tables, key_of
from qtf_stream.claims.errors import say_once
from qtf_stream.pipeline.protocols import GetResults, Summary
from qtf_stream.pipeline.stopping import StoppedError

IN_FLIGHT = 5000  # messages sent before their results are checked
FEW = 1000  # rows, as in a live feed, are out sooner if the run does not compete with them
LONGEST_RECORD = 50_000  # characters; a reject must fit in a message, whatever it quotes
POLICY, EXPIRES = "cleanup.policy", "or rows that do not change will expire"


class KafkaSink:
    """Claims go to the address's topic, and each other table to TOPIC.TABLE."""

    def __init__(self, conn: Connection, transport: Transport, tables: Sequence[str]) -> None:
        self._conn, topic = conn, conn.address.topic
        self._topics = {name: topic if name == "claims" else f"{topic}.{name}" for name in tables}
        self._transport = transport
        self._sender: Sender | None = None
        self._sending: Future[None] | None = None
        conn.context.probes.append(BrokerProbe(conn))
        self._deliver([])  # so that a wrong address shows before anything is read

    def publish(self, changes: Tables) -> None:
        if tables := {
            name: rows for name, rows in changes.items() if name in self._topics and rows
        }:
            self._wait()
            self._sending = in_background(partial(self._publish, tables))
            if sum(map(len, tables.values())) < FEW:
                self._wait()

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        self._wait()

    def close(self) -> None:
        """A run that has failed still gives its last commit's rows a while to go."""
        wait([self._sending] if self._sending else [], self._conn.request_ms / 1000)
        self._conn.close()

    def _wait(self) -> None:
        """Until the broker has every message. This is where a failure to send them is raised."""
        if self._sending:
            self._sending.result()

    def _publish(self, tables: Tables) -> None:
        batches: list[Messages] = []
        for name, table in tables.items():
            for rows in table.to_batches(IN_FLIGHT):
                batches.append(Messages(self._topics[name], *_keys_and_values(name, rows)))
                if sum(len(batch.keys) for batch in batches) >= IN_FLIGHT:
                    self._deliver(batches)
                    batches = []
        if batches:
            self._deliver(batches)

    def _deliver(self, messages: list[Messages]) -> None:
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
                    self._sender = None
                    self._conn.record_failure(error)
                else:
                    return self._conn.record_success()
        except StoppedError:
            raise ConnectionError(
                "stopped while Kafka was unreachable; with --state, the next run sends what is owed"
            ) from None

    def _send(self, messages: list[Messages]) -> None:
        if self._sender is None:
            self._create_topics()
            self._sender = self._transport.sender(self._conn)
        self._sender.send(messages)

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


def _keys_and_values(name: str, rows: pa.RecordBatch) -> tuple[list[bytes], Sequence[bytes | None]]:
    if name == "claims":  # so that a correction follows its claim to the same partition
        tasks = rows["task"].to_pylist()
        ids = rows["id"].to_pylist() if "id" in rows.column_names else tasks
        return [(key or task).encode() for key, task in zip(ids, tasks, strict=True)], _each(rows)
    if name == "rejects":
        return _each(rows.select(["origin"])), list(map(_short_reject, rows.to_pylist()))
    values = zip(_each(rows), rows["deleted"].to_pylist(), strict=True)
    keys = _each(rows.select(key_of(name, rows.column_names)))
    return keys, [None if deleted else value for value, deleted in values]


def _each(rows: pa.RecordBatch) -> list[bytes]:
    return encode_lines(rows).splitlines()


def _short_reject(row: dict[str, Any]) -> bytes:
    if len(row["record"]) > LONGEST_RECORD:
        row |= {"record": row["record"][:LONGEST_RECORD], "truncated": True}
    return msgspec.json.encode(row)
