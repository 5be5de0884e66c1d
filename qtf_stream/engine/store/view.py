"""What the pipeline may ask of the claims held, whether they are here or on shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, ClaimBatch
from qtf_stream.engine import jumps
from qtf_stream.engine.durations import now
from qtf_stream.engine.options import Options
from qtf_stream.model.numeric.arrays import Ints, Row

T = TypeVar("T")

ABSENT = -1  # in place of a stage, for a claim that is not held
OUTCOMES = ("accepted", "repeated", "retracted")  # of a row that is applied


class StoreView(ABC):
    options: Options
    reached: int = NO_TIME  # the highest watermark that has been trusted
    _held = False  # back, at the last call to `trust`

    @property
    @abstractmethod
    def counters(self) -> Row:
        """A row of COUNTERS."""

    @property
    @abstractmethod
    def rows(self) -> int:
        """How many rows are held, of all kinds."""

    @abstractmethod
    def stages(self, ids: pa.LargeStringArray) -> Ints:
        """The stage of the task that holds each of these claims, or ABSENT."""

    @abstractmethod
    def open_claims(self) -> tuple[Ints, Ints]:
        """For each open task or window: the time of its newest claim, and how many it has."""

    @abstractmethod
    def outcomes(self) -> dict[str, int]:
        """How many of the rows applied so far had each of the OUTCOMES."""

    @abstractmethod
    def atomically(self, work: Callable[[], T]) -> T:
        """Do some work on the claims, which neither Ctrl-C nor a lost shard can leave half done."""

    @property
    def newest(self) -> int:
        """The latest time of any claim, or NO_TIME."""
        return int(self.counters.newest)

    @property
    def frontier(self) -> int | None:
        """The time before which every window is final, or every task that has been quiet since."""
        number = int(self.counters.frontier)
        return None if number == NO_TIME else int(self.options.grid.starts(number))

    @property
    def present(self) -> int:
        """The start of the last window that silent places have been filled up to, or NO_TIME."""
        number = int(self.counters.present)
        return number if number == NO_TIME else int(self.options.grid.starts(number))

    def trust(self, watermark: int | None, batch: ClaimBatch) -> int | None:
        """The watermark, or less if it rests on stray claims. The batch is not yet applied."""
        if watermark is None or watermark <= self.reached or not self.options.closes:
            return watermark
        if self._held and not batch:
            return self.reached
        gap, last = jumps.far(self.options.micros), None
        if watermark > self.reached + gap:
            (times, claims), new = self.open_claims(), batch.time[~batch.retract]
            known = np.full(int(self.reached > NO_TIME // 2), self.reached)
            earlier = int(self.counters.claims + self.counters.evicted_tasks - claims.sum())
            times = np.maximum(np.concatenate((times, new, known)), self.reached)
            claims = np.concatenate((claims, np.ones(len(new), int), np.zeros(len(known), int)))
            last = jumps.confirmed(times, claims, earlier, gap)
        self._held = last is not None and last < watermark
        self.reached = watermark if last is None else min(last, watermark)
        return self.reached

    def next_frontier(self, watermark: int | None) -> int | None:
        """The counter's value after a watermark, if that may make something final."""
        if not self.options.closes:
            return None
        micros, counters, number = self.options.micros, self.counters, NO_TIME
        if watermark is not None and min(watermark, newest := self.newest) > NO_TIME // 2:
            if micros.window:
                # It stops just after the last row, so that a silence cannot make a backlog late.
                number = int(self.options.grid.numbers(watermark - micros.grace))
                number = min(number, self._last_window(watermark) + 1)
            else:
                number = min(watermark - micros.close_after, newest) + 1
        number = max(number, int(counters.frontier))
        return (
            number if number > (counters.frontier if micros.window else counters.oldest) else None
        )

    def next_present(self, watermark: int | None) -> int | None:
        """The window up to which silent places have rows, if a watermark moves that on."""
        if (
            not self.options.fill
            or watermark is None
            or min(watermark, self.newest) <= NO_TIME // 2
        ):
            return None
        number = min(int(self.options.grid.numbers(watermark)), self._last_window(watermark))
        return number if number > self.counters.present else None

    def is_moved_by(self, watermark: int | None) -> bool:
        """Whether time's passing alone may change a row."""
        return not (self.next_frontier(watermark) is self.next_present(watermark) is None)

    def _last_window(self, watermark: int) -> int:
        """The last that may have a row. The end of the input is no silence, and is not filled."""
        newest, micros = int(self.options.grid.numbers(self.newest)), self.options.micros
        filled = 0 if watermark == END_OF_TIME else micros.fill // micros.window
        return max(newest + filled, int(self.counters.present))

    @property
    def clock(self) -> int | None:
        """The time by which saved rows age: event time if they close, and else the wall clock."""
        if not self.options.closes:
            return now()
        frontier = self.frontier  # at the end of the input, it passes even a stray claim
        far_ahead = (
            frontier and frontier - jumps.far(self.options.micros) > self.reached > NO_TIME // 2
        )
        return self.reached if far_ahead else frontier
