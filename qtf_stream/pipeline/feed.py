"""From a source's deliveries to the steps that the pipeline commits."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, TIME, ClaimBatch, Tables
from qtf_stream.claims.reader import NO_REJECTS, Reader
from qtf_stream.claims.records.base import TableRecords
from qtf_stream.claims.validation import NEGATIVE
from qtf_stream.engine.durations import now
from qtf_stream.engine.screening import admit, too_late
from qtf_stream.pipeline import sorting
from qtf_stream.pipeline.protocols import Delivery, Positions, Processor
from qtf_stream.pipeline.watermark import Watermark
from qtf_stream.state.spill import UNSORTED, SpillStore

RUN_ROWS = 500_000  # sorted at a time
NAP_SECONDS = 0.05
SORTING = "sorting"  # its position: the rows shelved so far, and the cursors


@dataclass(frozen=True)
class Plan:
    """What a run does about time."""

    sort: bool = False  # read everything first, and take it in order of event time
    replay: bool = False  # and cut it into batches as it happened
    speed: float | None = None  # times as fast as it happened
    until: int = END_OF_TIME
    finalize: bool = True  # at the end of the input
    resumable: bool = False  # a later run may take what `until` leaves
    retain: int | None = None

    def horizon(self, clock: int | None) -> int | None:
        """The time up to which nothing is retained."""
        return None if self.retain is None or clock is None else clock - self.retain


class Step(NamedTuple):
    batch: ClaimBatch | None = None  # an empty one is idle time, and None is no time for the engine
    tables: Tables = {}  # noqa: RUF012  # rejects, and rows for the shelf
    positions: Positions = {}  # noqa: RUF012
    watermark: int | None = None


@dataclass
class Feed:
    reader: Reader
    processor: Processor
    shelf: SpillStore
    plan: Plan
    size: int
    shelved: int = field(default=0, init=False)  # rows put on the shelf, less those taken from it
    share: float | None = field(default=None, init=False)  # of the sorted rows, taken so far
    exhausted: bool = field(default=True, init=False)  # or stopped short by `until`

    def steps(self, deliveries: Iterable[Delivery], positions: Positions) -> Iterator[Step]:
        self._sorting = positions.get(SORTING) or {"rows": 0, "cursors": []}
        if self.plan.sort:
            yield from self._shelve(deliveries)
        if self._sorting["rows"]:  # an earlier run may have left some
            yield from self._unshelve()
        if not self.plan.sort:
            yield from self._as_they_come(deliveries)

    def _as_they_come(self, deliveries: Iterable[Delivery]) -> Iterator[Step]:
        book = self.processor.book
        clock = Watermark(book.options.micros) if book.options.window else None
        for delivery in deliveries:
            batch, tables = self._read(delivery, in_turn=True)
            watermark, newest = None, int(book.store.counts["newest"])
            if clock:
                watermark = clock.advance(batch, delivery.source, delivery.backlog, newest)
                watermark = min(watermark, now())  # a fast clock must not make the others late
            yield Step(batch, tables, delivery.positions, watermark)

    def _shelve(self, deliveries: Iterable[Delivery]) -> Iterator[Step]:
        batches: list[ClaimBatch] = []
        rejects: list[pa.Table] = []
        positions: Positions = {}
        newest, committed = NO_TIME, 0

        def run() -> Step:
            tables = {"rejects": pa.concat_tables([NO_REJECTS, *rejects])}
            if batches:
                rows = tables[UNSORTED] = sorting.to_run(batches, self._sorting["rows"], newest)
                self.shelved += len(rows)
                self._sorting = self._sorting | {"rows": self._sorting["rows"] + len(rows)}
                positions[SORTING] = self._sorting
            return Step(None, tables, positions)

        for delivery in deliveries:
            batch, tables = self._read(delivery, in_turn=False)
            batches += [batch] * bool(batch)
            rejects += filter(None, tables.values())
            positions |= delivery.positions
            if self.reader.read - committed < RUN_ROWS:
                yield Step()
                continue
            yield run()
            newest = max([newest, *(int(batch.time.max()) for batch in batches)])
            batches, rejects, positions, committed = [], [], {}, self.reader.read
        if positions or self.reader.read > committed:
            yield run()

    def _unshelve(self) -> Iterator[Step]:
        plan, book = self.plan, self.processor.book
        total, cursors = self._sorting["rows"], self._sorting["cursors"]
        rows = _until(sorting.merge(self.shelf.unsorted(), cursors), plan.until, self)
        cut = sorting.as_they_happened(book.options.micros) if plan.replay else sorting.by_count
        earlier, taken = [cursor for cursor in cursors if cursor[0] < total - 1], 0
        pace = None
        for table, following in sorting.in_batches(rows, self.size, cut):
            order, arrival = (table[name][-1].as_py() for name in ("order", "arrival"))
            if plan.speed and order != NO_TIME:
                pace = pace or partial(_due, time.monotonic(), order, plan.speed)
                while (wait := pace(order) - time.monotonic()) > 0:
                    time.sleep(min(wait, NAP_SECONDS))
                    yield Step()
            taken += len(table)
            self.shelved, self.share = self.shelved - len(table), taken / total
            position = {"rows": total, "cursors": [*earlier, [total - 1, order, arrival]]}
            watermark = min(order if following is None else following, now())
            yield Step(*self._screen_again(table), {SORTING: position}, watermark)
        if not plan.resumable:
            self.reader.filtered += self.shelved
            self.shelved, self.exhausted = 0, True
        if self.exhausted:
            yield Step(None, {UNSORTED: None}, {SORTING: None})

    def _screen_again(self, rows: pa.Table) -> tuple[ClaimBatch, Tables]:
        """While rows wait, windows close and the scale may be fixed."""
        batch = sorting.to_batch(rows)
        problems = too_late(self.processor.book, batch)
        problems[NEGATIVE] = (
            (batch.value < 0) & ~batch.retract & (not self.processor.accepts_negative)
        )
        if not (refused := np.any(list(problems.values()), axis=0)).any():
            return batch, {}
        time = pa.array(batch.time, TIME, mask=batch.time == NO_TIME)
        fields = rows.drop_columns(["time", "order", "arrival"]).append_column("time", time)
        records = TableRecords(fields, "the valid rows as read", np.asarray(rows["arrival"]) + 1)
        return batch.filter(~refused), {"rejects": self.reader.reject(records, refused, problems)}

    def _read(self, delivery: Delivery, in_turn: bool) -> tuple[ClaimBatch, Tables]:
        if delivery.records is None:
            return ClaimBatch.empty(), {}
        screen = partial(admit, self.processor.book, in_turn=in_turn)
        batch, rejects = self.reader.claims(
            delivery.records, self.processor.accepts_negative, screen
        )
        return batch, {"rejects": rejects}


def _until(tables: Iterable[pa.Table], until: int, feed: Feed) -> Iterator[pa.Table]:
    for rows in tables:
        count = int(np.searchsorted(np.asarray(rows["order"]), until, side="right"))
        yield rows.slice(0, count)
        if count < len(rows):
            feed.exhausted = False
            return


def _due(started: float, first: int, speed: float, order: int) -> float:
    return started + (order - first) / 1e6 / speed
