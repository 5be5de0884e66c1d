"""How far event time has got in a live source, without running ahead of any partition."""

import time
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from qtf_stream.claims.batch import NO_TIME, ClaimBatch
from qtf_stream.engine.options import Micros

HELD_ROWS = 1_000_000  # in a backlog, a claim may be out of order by this many rows
PATIENCE = 1.0, 10.0  # a partition is idle after a silence of the grace, within these seconds


@dataclass
class Lane:
    """One partition of one source."""

    seen: int = NO_TIME  # the latest time in it,
    safe: int = NO_TIME  # and the latest that nothing unread should come before
    heard: float = 0.0  # when it last had rows, or had some waiting
    marks: deque[tuple[int, int]] = field(default_factory=deque)  # rows in all, and `seen` then


class Watermark:
    def __init__(self, micros: Micros) -> None:
        self._patience = min(max(micros.grace / 1e6, PATIENCE[0]), PATIENCE[1])
        self._lanes: dict[int, Lane] = {}
        self._rows, self._heard = 0, time.monotonic()

    def advance(self, batch: ClaimBatch, source: int, backlog: Collection[int], newest: int) -> int:
        """`backlog` has the lanes with unread rows, and `newest` is the latest time taken."""
        now, self._rows = time.monotonic(), self._rows + len(batch)
        partitions = np.zeros(len(batch), int) if batch.partition is None else batch.partition
        for partition in np.unique(partitions[~batch.retract]).tolist():
            lane = self._lanes.setdefault(lane_of(source, partition), Lane())
            times = batch.time[(partitions == partition) & ~batch.retract]
            lane.seen, lane.heard = max(lane.seen, int(times.max())), now
            lane.marks.append((self._rows, lane.seen))
            self._heard = now
        for key in backlog:
            self._lanes.setdefault(key, Lane()).heard = self._heard = now
        for key, lane in self._lanes.items():
            while lane.marks and (key not in backlog or lane.marks[0][0] + HELD_ROWS <= self._rows):
                lane.safe = max(lane.safe, lane.marks.popleft()[1])
        active = [
            lane.safe
            for key, lane in self._lanes.items()
            if key in backlog or (lane.seen != NO_TIME and now - lane.heard < self._patience)
        ]
        return min(active) if active else newest + round((now - self._heard) * 1e6)


def lane_of(source: int, partition: int) -> int:
    return source << 32 | partition
