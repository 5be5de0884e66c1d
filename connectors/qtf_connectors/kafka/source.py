"""Reads a Kafka topic from the offsets in our state, which it copies to a group."""

import logging
import time
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, OffsetAndMetadata, TopicPartition, errors

from qtf_connectors.formats.messages import KafkaRecords, Unframe, strip_frame
from qtf_connectors.kafka.backlog import Backlog
from qtf_connectors.kafka.connection import Connection
from qtf_connectors.kafka.probe import BrokerProbe
from qtf_connectors.kafka.transport import POLL_MS, Fetcher, Transport
from qtf_connectors.outage import in_background
from qtf_stream.claims.errors import InputError, log, say_once
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions
from qtf_stream.pipeline.stopping import StoppedError

METADATA_SECONDS = 2.0  # between metadata requests, as polling a dead broker does not fail
RECOMMIT_SECONDS = 3600.0  # a group's offsets expire some days after their last commit
PARTS = ("offsets", "epochs", "ends")  # of a position, each by partition
CODEC_PACKAGES = {"snappy": "python-snappy", "lz4": "lz4", "zstd": "zstandard"}


class KafkaSource:
    def __init__(
        self,
        conn: Connection,
        transport: Transport,
        group: str | None,
        skip_lost: bool,
        mapping: Mapping,
        unframe: Unframe = strip_frame,
    ) -> None:
        self._transport, self._mapping, self._unframe = transport, mapping, unframe
        self._conn, self._topic = conn, conn.address.topic
        self._group, self._skip_lost = group, skip_lost
        self._key = f"kafka:{self._topic}"  # not the brokers, which may move
        self._fetcher: Fetcher | None = None
        self._assigned: set[Any] = set()
        self._admin: Any = None
        self._topic_id: str | None = None
        self._offsets: dict[int, int] = {}  # the next to read, by partition
        self._epochs: dict[int, int] = {}  # of the leader that wrote the last message read
        self._ends: dict[int, int] = {}  # of those messages; markers may have been passed since
        self._committed: dict[int, int] = {}  # the offsets in our state
        self._group_offsets: dict[int, int] = {}  # those last copied to the group
        self._ranges: dict[int, tuple[int, int]] | None = None  # the offsets unread at the start
        self._saved: dict[str, Any] = {}  # the position last delivered
        self._share: float | None = None  # of those
        self._backlog = Backlog()
        self._refresh_due = self._recommit_due = 0.0
        conn.context.probes.append(BrokerProbe(conn, lambda: self._offsets | self._committed))

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        saved = positions.get(self._key, {"id": None, "offsets": {}})
        self._topic_id = None if saved["id"] == "None" else saved["id"]  # as format 1 saved it
        self._offsets, self._epochs, self._ends = (
            {int(partition): at for partition, at in saved.get(name, {}).items()} for name in PARTS
        )
        self._committed, self._saved = dict(self._offsets), saved
        ahead: Future[Delivery] | None = None
        try:
            while ahead or self._has_more:
                delivery, ahead = ahead.result() if ahead else self._deliver(size), None
                offsets = dict(self._offsets)
                if delivery.behind and delivery.records and self._has_more:
                    ahead = in_background(lambda: self._deliver(size))
                try:
                    yield delivery
                except GeneratorExit:
                    if self._conn.context.stop.requested:  # and so this delivery was committed
                        self._committed = offsets
                    raise
                self._committed = offsets
        finally:
            wait([ahead] if ahead else [])
            if self._admin:
                with suppress(OSError, StoppedError):
                    self._conn.call(self._commit_to_group)
            self._conn.close()

    def progress(self) -> float | None:
        return self._share

    def _share_read(self) -> float | None:
        if self._ranges is None or self._conn.context.follow:
            return None
        left = sum(max(end - self._offsets[p], 0) for p, (_, end) in self._ranges.items())
        return 1 - left / sum(end - start for start, end in self._ranges.values()) if left else 1

    @property
    def _has_more(self) -> bool:
        return self._conn.context.follow or self._share != 1

    def _deliver(self, size: int) -> Delivery:
        """While the source is behind, this runs on another thread, a batch ahead of the run."""
        is_starting = self._ranges is None
        messages, records = self._fetch(size), None
        position: dict[str, Any] = {"id": self._topic_id}
        for name, part in zip(PARTS, (self._offsets, self._epochs, self._ends), strict=True):
            position[name] = {str(partition): at for partition, at in part.items()}
        moved, self._saved = {self._key: position} if position != self._saved else {}, position
        if messages:
            records = KafkaRecords(self._topic, messages, self._mapping, self._unframe)
        self._share = self._share_read()
        # A busy feed always has a little more, which is no reason to hold rows back.
        behind = self._backlog.unread >= (1 if is_starting else size)
        behind |= not self._conn.context.follow
        return Delivery(records, moved, self._backlog.partitions, behind=behind)

    def _fetch(self, size: int) -> list[Any]:
        self._backlog.forget(self._offsets)
        try:
            messages, offsets = self._conn.call(lambda: self._poll(size))
        except (OSError, StoppedError):
            self._admin = None
            raise
        except errors.UnsupportedCodecError as error:
            names = [package for codec, package in CODEC_PACKAGES.items() if codec in str(error)]
            raise OSError(f"{self._topic}: {error}; pip install {' '.join(names)}") from error
        except errors.LogTruncationError as error:
            self._admin = None
            self._conn.close()
            self._go_back(error.divergent_offsets)
            return []
        except errors.KafkaError as error:
            # After an error in unpacking, polling the same consumer would spin for ever.
            self._admin = None
            self._conn.record_failure(error)
            return []
        self._conn.record_success()
        self._offsets |= offsets
        for partition, last in {message.partition: message for message in messages}.items():
            self._epochs[partition], self._ends[partition] = last.leader_epoch, last.offset + 1
        return messages

    def _go_back(self, divergent: dict[Any, Any]) -> None:
        """Go back to where these partitions' logs differ from what was read, if that is allowed."""
        for part, found in divergent.items():
            if found and found.offset >= self._ends.get(part.partition, found.offset + 1):
                # No message is in doubt. A later leader may have written its transaction's marker.
                self._offsets[part.partition] = found.offset
                continue
            self._report_loss(
                f"{self._topic}, partition {part.partition}, was read up to offset "
                f"{self._offsets[part.partition]:,}, but has since been truncated"
                f"{f' to {found.offset:,}' if found else ''}, as after an unclean election"
            )
            self._epochs.pop(part.partition, None)
            if found:
                self._offsets[part.partition] = found.offset

    def _poll(self, size: int) -> tuple[list[Any], dict[int, int]]:
        """Return the next messages, and the offsets that follow them."""
        if self._admin is None:
            self._admin, self._fetcher = self._conn.client(KafkaAdminClient), None
            self._refresh_due = 0.0
        if time.monotonic() >= self._refresh_due:
            self._refresh_metadata()
            self._commit_to_group()
            self._refresh_due = time.monotonic() + METADATA_SECONDS
        if (fetcher := self._fetcher) is None:
            time.sleep(POLL_MS / 1000)
            return [], {}
        messages, offsets = fetcher.poll(size)
        if offsets.items() - self._offsets.items():
            # The client fetches by name. Only the topic's id, seen afterwards, says from which.
            self._refresh_metadata()
            if self._fetcher is not fetcher:
                return [], {}
        if self._conn.context.windowed:
            self._backlog.measure(self._admin, self._topic, self._offsets | offsets)
        return messages, offsets

    def _refresh_metadata(self) -> None:
        """Check that the topic is still the same one, and take on any new partitions."""
        (topic,) = self._admin.describe_topics([self._topic])
        if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
            if not self._conn.context.follow:
                raise InputError(f"there is no topic {self._topic}; check its name")
            say_once(f"Waiting for the topic {self._topic} to be created.", logging.INFO)
            self._release()
            return
        if topic["error_code"]:
            raise errors.for_code(topic["error_code"])()
        topic_id = str(topic["topic_id"]) if topic.get("topic_id") else self._topic_id
        if recreated := self._topic_id not in (None, topic_id):
            self._report_loss(
                f"{self._topic} is not the topic that was being read: it has been recreated"
            )
            self._offsets, self._epochs, self._ends, self._ranges = {}, {}, {}, None
        self._topic_id = topic_id
        parts = [TopicPartition(self._topic, p["partition_index"]) for p in topic["partitions"]]
        if recreated or self._fetcher is None or set(parts) != self._assigned:
            self._assign(parts)

    def _assign(self, parts: list[Any]) -> None:
        self._release()  # its metadata would be too old to find the new partitions
        consumer = self._conn.client(
            KafkaConsumer,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            fetch_max_wait_ms=POLL_MS,
        )
        # The client drops this setting when given it, and would bring a deleted topic back.
        consumer._cluster.config["allow_auto_create_topics"] = False
        consumer.assign(parts)
        starts, ends = consumer.beginning_offsets(parts), consumer.end_offsets(parts)
        for part in parts:
            start, end = starts[part], ends[part]
            at = self._offsets.get(part.partition, start)
            if not start <= at <= end:
                self._report_loss(
                    f"{self._topic}, partition {part.partition}, was read up to offset {at:,}, but "
                    f"now runs from {start:,} to {end:,}: messages were deleted, as by retention"
                )
                self._epochs.pop(part.partition, None)
            self._offsets[part.partition] = at = min(max(at, start), end)
            # With the epoch, which the public `seek` cannot take, the client checks for truncation.
            position = OffsetAndMetadata(at, "", self._epochs.get(part.partition, -1))
            consumer._subscription.seek(part, position)
        if self._ranges is None:
            self._ranges = {p.partition: (self._offsets[p.partition], ends[p]) for p in parts}
        self._fetcher, self._assigned = self._transport.fetcher(self._conn, consumer), set(parts)

    def _release(self) -> None:
        if self._fetcher:
            self._fetcher.close()
            self._fetcher = None

    def _report_loss(self, what: str) -> None:
        if not self._skip_lost:
            raise InputError(f"{what}. To go on without what was lost, pass --skip-lost")
        log.warning("%s. Going on, as --skip-lost says.", what)

    def _commit_to_group(self) -> None:
        """Copy the committed offsets to the consumer group, so that its lag can be monitored."""
        committed = self._committed
        is_fresh = committed == self._group_offsets and time.monotonic() < self._recommit_due
        if is_fresh or not (self._group and committed):
            return
        offsets = {
            TopicPartition(self._topic, p): OffsetAndMetadata(at) for p, at in committed.items()
        }
        try:
            for outcome in self._admin.alter_group_offsets(self._group, offsets).values():
                if outcome is not errors.NoError:
                    raise outcome()
            self._group_offsets = committed
            self._recommit_due = time.monotonic() + RECOMMIT_SECONDS
        except errors.KafkaError as error:
            if isinstance(error, errors.NotCoordinatorError):  # the client never looks it up again
                self._conn.release(self._admin)
                self._admin = self._conn.client(KafkaAdminClient)
            if error.retriable:  # as while the broker creates its topic for offsets
                return
            cause = type(error).__name__
            say_once(f"Offsets are not reaching the group {self._group}: {cause}.", logging.INFO)
