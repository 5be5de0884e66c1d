"""Tracks which of a topic's partitions the source is behind on."""

from collections.abc import Iterable
from typing import Any

from kafka import IsolationLevel, OffsetSpec, TopicPartition


class Backlog:
    """A partition has caught up at the end offset last seen, as a busy one always has more."""

    def __init__(self) -> None:
        self.partitions: tuple[int, ...] = ()
        self._targets: dict[int, int] = {}
        self.unread = 0  # messages

    def forget(self, partitions: Iterable[int]) -> None:
        """Until the broker says otherwise, all of these may be behind."""
        self.partitions, self.unread = tuple(partitions), 0

    def measure(self, admin: Any, topic: str, offsets: dict[int, int]) -> None:
        behind = []
        for partition, end in end_offsets(admin, topic, offsets).items():
            at, target = offsets[partition], self._targets.pop(partition, None)
            if at < end:
                self.unread += end - at
                reached = target is not None and at >= target
                self._targets[partition] = end if reached or target is None else target
                behind += [partition] * (not reached)
        self.partitions = tuple(behind)


def end_offsets(admin: Any, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """Ask the admin client for end offsets: a consumer would queue this behind its fetch."""
    wanted = {TopicPartition(topic, partition): OffsetSpec.LATEST for partition in partitions}
    ends = admin.list_partition_offsets(wanted, isolation_level=IsolationLevel.READ_COMMITTED)
    return {part.partition: end.offset for part, end in ends.items()}
