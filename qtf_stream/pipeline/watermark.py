"""How far event time has got in a live source, without running ahead of any partition."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from qtf_stream.claims.batch import NO_TIME, ClaimBatch
from qtf_stream.engine.options import Micros
from qtf_stream.model.numeric.arrays import distinct

HELD_ROWS = 1_000_000  # in a backlog, a claim may be out of order by this many rows
LEAST_IDLE_SECONDS = 1.0  # a partition is idle after a silence of the grace, or of this


@dataclass
class Partition:
    """One partition of one source."""

    seen: int = NO_TIME  # the latest time in it,
    safe: int = NO_TIME  # and the latest that nothing unread should come before
    heard: float = 0.0  # when it last had rows, or had some waiting
    marks: deque[tuple[int, int]] = field(default_factory=deque)  # rows in all, and `seen` then


class Watermark:
    def __init__(self, micros: Micros) -> None:
        wait = micros.grace or micros.close_after
        self._idle_after = max(wait / 1e6, LEAST_IDLE_SECONDS)
        self._partitions: dict[int, Partition] = {}
        self._rows, self._heard = 0, time.monotonic()

    def advance(self, batch: ClaimBatch, source: int, backlog: Collection[int], newest: int) -> int:
        """The watermark after this batch: the least safe time among the partitions not idle.

        Time goes on in a silent partition, but too slowly to close its window before it is idle.
        `backlog` has the partitions with unread rows, and `newest` is the latest time taken.
        """
        now, self._rows = time.monotonic(), self._rows + len(batch)
        numbers = np.zeros(len(batch), int) if batch.partition is None else batch.partition
        for number in distinct(numbers[~batch.retract]).tolist():
            part = self._partitions.setdefault(key_of(source, number), Partition())
            times = batch.time[(numbers == number) & ~batch.retract]
            part.seen, part.heard = max(part.seen, int(times.max())), now
            part.marks.append((self._rows, part.seen))
            self._heard = now
        for key in backlog:
            self._partitions.setdefault(key, Partition()).heard = self._heard = now
        for key, part in self._partitions.items():
            while part.marks and (key not in backlog or part.marks[0][0] + HELD_ROWS <= self._rows):
                part.safe = max(part.safe, part.marks.popleft()[1])
        active = [
            part.safe + round((now - part.heard) * 1e6)
            for key, part in self._partitions.items()
            if key in backlog or (part.seen != NO_TIME and now - part.heard < self._idle_after)
        ]
        return min(active) if active else newest + round((now - self._heard) * 1e6)


def key_of(source: int, partition: int) -> int:
    return source << 32 | partition
