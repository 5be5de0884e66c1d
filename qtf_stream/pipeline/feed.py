"""From a source's deliveries to the micro-batches that the pipeline commits."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.parsed import NO_REJECTS, Parsed
from qtf_stream.claims.reader import Reader
from qtf_stream.engine import jumps
from qtf_stream.engine.durations import now
from qtf_stream.pipeline.ordering import cuts, revisions, sorting
from qtf_stream.pipeline.ordering.held_runs import HeldRuns
from qtf_stream.pipeline.protocols import Delivery, Positions, Processor
from qtf_stream.pipeline.step import WatermarkOf, receive, screen
from qtf_stream.pipeline.watermark import Watermark
from qtf_stream.state.format import ARRIVAL, ORDER, SORTING, UNSORTED, claims_from_table
from qtf_stream.state.spill import SpillStore

RUN_ROWS = 500_000  # sorted at a time
NAP_SECONDS = 0.05


@dataclass(frozen=True)
class Plan:
    """What a run does about time."""

    batch: bool = False  # nothing closes before the end, so it needs no watermark
    sort: bool = False  # read everything first, and take it in order of event time
    replay: bool = False  # and cut it into batches as it happened
    speed: float | None = None  # times as fast as it happened
    until: int = END_OF_TIME
    finalize: bool = True  # at the end of the input
    resumable: bool = False  # a later run may take what `until` leaves
    retain: int | None = None
    live: bool = False  # a folder's results are written as they change, and not only at the end

    def horizon(self, clock: int | None) -> int | None:
        """The time up to which nothing is retained."""
        return None if self.retain is None or clock is None else clock - self.retain


class MicroBatch(NamedTuple):
    """One step of the pipeline: what is processed and committed together."""

    parsed: Parsed | None = None  # an empty one is idle time, and None is no time for the engine
    tables: Tables = {}  # noqa: RUF012  # while sorting: rejects, and rows for the spill store
    positions: Positions = {}  # noqa: RUF012
    watermark_of: WatermarkOf | None = None
    on_commit: Callable[[Parsed], None] | None = None
    behind: bool = False  # so no provisional rows are wanted


@dataclass
class Feed:
    """Gives steps in order of arrival or, by way of sorted runs, in order of event time."""

    reader: Reader
    processor: Processor
    spill: SpillStore
    plan: Plan
    size: int
    spilled: int = field(default=0, init=False)  # rows put in sorted runs, less those taken
    share: float | None = field(default=None, init=False)  # of the sorted rows, taken so far
    exhausted: bool = field(default=True, init=False)  # or stopped short by `until`

    def steps(self, deliveries: Iterable[Delivery], positions: Positions) -> Iterator[MicroBatch]:
        self._sorting = positions.get(SORTING) or {"rows": 0, "cursors": []}
        self._held = None if self._sorting["rows"] else HeldRuns()
        if self.plan.sort:
            yield from self._sort_runs(deliveries)
        if self._sorting["rows"]:  # an earlier run may have left some
            yield from self._merge_runs()
        if not self.plan.sort:
            yield from self._as_they_come(deliveries)

    def _as_they_come(self, deliveries: Iterable[Delivery]) -> Iterator[MicroBatch]:
        store = self.processor.store
        watermark, resumed = Watermark(store.options.micros), store.present

        def watermark_of(delivery: Delivery, batch: ClaimBatch) -> int | None:
            if self.plan.batch or not store.options.closes:
                return None
            newest = max(store.newest, resumed)  # an earlier run may have filled a silence
            reached = watermark.advance(batch, delivery.source, delivery.backlog, newest)
            return min(reached, now())  # a fast clock must not make the others late

        lagging = set[int]()  # partitions that fell behind, and have had a backlog ever since
        for delivery in deliveries:
            lagging = set(delivery.backlog) if delivery.behind else lagging & set(delivery.backlog)
            parsed, reached = self._receive(delivery), partial(watermark_of, delivery)
            behind = delivery.behind or bool(lagging)
            yield MicroBatch(parsed, {}, delivery.positions, reached, delivery.on_commit, behind)

    def _sort_runs(self, deliveries: Iterable[Delivery]) -> Iterator[MicroBatch]:
        batches: list[ClaimBatch] = []
        rejects: list[pa.Table] = []
        positions: Positions = {}
        newest, committed = NO_TIME, 0

        def run() -> Iterator[MicroBatch]:
            tables = {"rejects": pa.concat_tables([NO_REJECTS, *rejects])}
            if batches:
                rows = sorting.to_run(batches, self._sorting["rows"], newest)
                if self._held and not self._held.add(rows):
                    unsaved, self._held = () if self.plan.resumable else self._held.runs(), None
                    yield from (MicroBatch(None, {UNSORTED: earlier}) for earlier in unsaved)
                if self.plan.resumable or not self._held:  # a state must have all that was read
                    tables[UNSORTED] = sorting.decoded(rows)
                self.spilled += len(rows)
                self._sorting = self._sorting | {"rows": self._sorting["rows"] + len(rows)}
                positions[SORTING] = self._sorting
            yield MicroBatch(None, tables, positions)

        for delivery in deliveries:
            if delivery.on_commit:
                raise InputError("a source that awaits each commit cannot be sorted; use `qtf run`")
            # What can be refused already is refused now, while its record and origin are at hand.
            parsed = self._receive(delivery)
            parsed = parsed.without(screen(self.processor, parsed.claims, in_turn=False))
            batches += filter(None, [parsed.claims])
            rejects += filter(None, [self.reader.finish(parsed)])
            positions |= delivery.positions
            if self.reader.read - committed < RUN_ROWS:
                yield MicroBatch()
                continue
            yield from run()
            newest = max([newest, *(int(batch.time.max()) for batch in batches)])
            batches, rejects, positions, committed = [], [], {}, self.reader.read
        if positions or self.reader.read > committed:
            yield from run()

    def _merge_runs(self) -> Iterator[MicroBatch]:
        plan, options = self.plan, self.processor.store.options
        total, cursors = self._sorting["rows"], self._sorting["cursors"]
        ways = {total - 1: revisions.WAIT if plan.replay else revisions.GATHER}
        ways |= {cursor[0]: (*cursor, revisions.STAY)[3] for cursor in cursors}
        rows = self._until(sorting.merge(self._blocks(), cursors, self._moved(ways)))
        # The robust methods' final rows do not depend on the batches, and large ones are faster.
        stepwise = plan.replay and (bool(plan.speed) or not options.tracking)
        cut = cuts.as_they_happened(options) if stepwise else cuts.by_count
        if plan.replay and not stepwise:
            cut = cuts.before_late_rows(self.processor.store, plan.retain)
        earlier, taken, pace = [cursor for cursor in cursors if cursor[0] < total - 1], 0, None
        for table, following in cuts.in_batches(rows, self.size, cut):
            order, arrivals = table[ORDER][-1].as_py(), np.asarray(table[ARRIVAL])
            if plan.speed and order != NO_TIME:
                pace = pace or partial(_due, time.monotonic(), order, plan.speed)
                while (wait := pace(order) - time.monotonic()) > 0:
                    time.sleep(min(wait, NAP_SECONDS))
                    yield MicroBatch()
            taken += len(table)
            self.spilled, self.share = self.spilled - len(table), taken / total
            cursor = [total - 1, order, int(arrivals[-1]), ways[total - 1]]
            position = {"rows": total, "cursors": [*earlier, cursor]}
            parsed = Parsed.of(claims_from_table(table), "the valid rows as read", arrivals + 1)
            reached = order if following is None else following
            if reached - order > jumps.far(options.micros):  # the next row may be a stray
                reached = order
            watermark, behind = partial(_not_past_now, reached), not (stepwise or following is None)
            yield MicroBatch(parsed, {}, {SORTING: position}, watermark, behind=behind)
        self._held = None
        if not plan.resumable:
            self.reader.filtered += self.spilled
            self.spilled, self.exhausted = 0, True
        if self.exhausted:
            yield MicroBatch(None, {UNSORTED: None}, {SORTING: None})

    def _moved(self, ways: dict[int, int]) -> list[pa.Table]:
        """The rows that their ids move. `ways` is by the last arrival of each span of rows."""
        if not self.reader.mapping.id:
            return []
        lasts, kinds = np.array(sorted(ways.items())).T
        on_disk = 0 if self._held else self._sorting["rows"]
        moves = revisions.find_moves(self._blocks(), on_disk, lasts, kinds)
        return sorting.take_moved(self._blocks(), *moves)

    def _blocks(self) -> Iterator[pa.Table]:
        return self._held.blocks() if self._held else self.spill.unsorted()

    def _receive(self, delivery: Delivery) -> Parsed:
        if delivery.records is None:
            return Parsed.empty()
        parsed = receive(self.reader, self.processor.store.options, delivery.records)
        if delivery.is_new is None:
            return parsed
        is_new = delivery.is_new(parsed.claims)
        self.reader.filtered += int(np.count_nonzero(~is_new))
        return parsed.filtered(is_new)

    def _until(self, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for rows in tables:
            count = int(np.searchsorted(np.asarray(rows[ORDER]), self.plan.until, side="right"))
            yield rows.slice(0, count)
            if count < len(rows):
                self.exhausted = False
                return


def _not_past_now(watermark: int, _: ClaimBatch) -> int:
    return min(watermark, now())


def _due(started: float, first: int, speed: float, order: int) -> float:
    return started + (order - first) / 1e6 / speed
