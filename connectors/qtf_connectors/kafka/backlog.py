"""Which of a topic's partitions we are behind on."""

from typing import Any

from kafka import IsolationLevel, OffsetSpec, TopicPartition


class Backlog:
    """A busy partition always has something new, so it is enough to reach the end last seen."""

    def __init__(self) -> None:
        self.partitions: tuple[int, ...] = ()
        self._goals: dict[int, int] = {}

    def measure(self, admin: Any, topic: str, offsets: dict[int, int]) -> None:
        # Not through the consumer, where the question would queue behind a waiting fetch.
        wanted = {TopicPartition(topic, partition): OffsetSpec.LATEST for partition in offsets}
        ends = admin.list_partition_offsets(wanted, isolation_level=IsolationLevel.READ_COMMITTED)
        behind = []
        for part, end in ends.items():
            at, goal = offsets[part.partition], self._goals.pop(part.partition, None)
            if at < end.offset:
                reached = goal is not None and at >= goal
                self._goals[part.partition] = end.offset if reached or goal is None else goal
                behind += [part.partition] * (not reached)
        self.partitions = tuple(behind)
