"""The loop: read a batch, update the engine, commit, publish."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, KEYS, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.engine.durations import now
from qtf_stream.engine.results.decisions import decide
from qtf_stream.pipeline.feed import Feed, Plan, Step
from qtf_stream.pipeline.protocols import (
    Observer,
    Positions,
    Processor,
    Progress,
    Sink,
    Source,
    Watcher,
)
from qtf_stream.pipeline.stopping import Stop, StoppedError
from qtf_stream.state.header import Header
from qtf_stream.state.journal import Journal
from qtf_stream.state.spill import UNSORTED, SpillStore

OUTCOMES = ("accepted", "filtered", "repeated", "retracted", "rejected")  # they add up to `read`
STAMPS = 100_000  # are made for a table, and used over and over
FLUSH_SECONDS = 2.0  # between flushes, at least,
FLUSH_SHARE = 0.1  # and they take at most this share of the time


class Pipeline:
    def __init__(
        self,
        reader: Reader,
        processor: Processor,
        sinks: Mapping[str, Sink],
        journal: Journal | None,
        plan: Plan,
        size: int,
        observer: Observer | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        """Sinks go by the names under which the journal remembers what they were given."""
        self._reader, self._processor, self._sinks = reader, processor, sinks
        self._journal, self._plan, self._observer, self._watcher = journal, plan, observer, watcher
        self._header, self._shelf = (
            (journal.header, journal.shelf) if journal else (Header(), SpillStore())
        )
        self._feed = Feed(reader, processor, self._shelf, plan, size)
        self._earlier = Counter(self._header.counts), Counter(self._header.reasons)
        self._replayed = processor.book.outcomes()
        self._started = time.monotonic()
        self._flush_due = self._started + FLUSH_SECONDS
        self._committed = dict.fromkeys(self._counts(), 0)  # of this run's rows
        self._verdict: dict[str, object] = {}
        reader.proven |= self._earlier[0]["accepted"] > 0

    def run(self, source: Source, stop: Stop, progress: Progress) -> dict[str, Any]:
        """Read until the source ends, and then settle; or until stopped. Returns the summary."""

        def on_sweep(sweeps: int) -> None:
            stop.check()
            progress.settling(sweeps)

        if self._watcher:
            self._watcher.begin(self._header, self._results(), self._shelf.horizon)
        self._resend()
        feed, usable = self._feed, True
        positions = dict(self._journal.positions) if self._journal else {}
        with suppress(StoppedError), closing(source.deliveries(feed.size, positions)) as deliveries:
            for step in feed.steps(deliveries, positions):
                self._take(step)
                progress.reading(self._reader.read, feed.share or source.progress())
                stop.check()
                if time.monotonic() >= self._flush_due:
                    self._flush(last=False)
            self._reader.check_fields()
            counts = Counter(self._header.counts)
            usable = counts["read"] > counts["filtered"] + counts["rejected"]
            if usable:
                changes = self._processor.settle(on_sweep, self._last_watermark())
                self._commit(ClaimBatch.empty(), changes, {})
        if not usable:
            for sink in self._sinks.values():  # earlier results stay; the rejects say what is wrong
                sink.flush(dict, self._summary(), True)
            raise InputError(_why_unusable(self._reader, feed))
        if self._journal:
            self._journal.start_snapshot()
        self._verdict = self._observer.describe() if self._observer else {}
        self._flush(last=True)
        return self._summary()

    def _last_watermark(self) -> int:
        if self._plan.finalize and self._feed.exhausted:
            return END_OF_TIME
        newest = int(self._processor.book.store.counts["newest"])
        return min(newest if self._feed.exhausted else self._plan.until, now())

    def _take(self, step: Step) -> None:
        started, processor, batch, changes = time.monotonic(), self._processor, step.batch, {}
        if batch and self._journal:
            self._journal.stage(batch)
        closing_time = processor.book.next_frontier(step.watermark) is not None
        if batch is not None and (batch or processor.busy or closing_time):
            changes = processor.update(batch, step.watermark)
        read = bool(batch or step.tables or step.positions)
        self._commit(batch or ClaimBatch.empty(), changes | step.tables, step.positions, read)
        if self._watcher:
            self._watcher.after_step(
                time.monotonic() - started, step.watermark, self._shelf.horizon
            )

    def _commit(
        self, batch: ClaimBatch, changes: Tables, positions: Positions, read: bool = False
    ) -> None:
        header, frontier = self._header, self._processor.book.frontier
        changes = {name: table for name, table in changes.items() if table is None or len(table)}
        if not (read or changes or frontier != header.frontier):
            return
        header.revision, header.frontier = header.revision + 1, frontier
        self._committed = self._counts()
        header.counts = {name: self._earlier[0][name] + n for name, n in self._committed.items()}
        header.reasons = dict((self._earlier[1] + self._reader.rejected).most_common())
        if self._journal:
            self._journal.commit(changes, positions)
        else:
            self._shelf.keep(header.revision, changes)
        changes.pop(UNSORTED, None)
        changes = decide(changes, self._processor.book.options)
        if self._observer:
            self._observer.see(batch, changes)
        if self._watcher:
            self._watcher.committed(header, batch, changes)
        stamped = stamp(changes, header.epoch, header.revision)
        for sink in self._sinks.values():
            sink.publish(stamped)

    def _resend(self) -> None:
        for name, sink in self._sinks.items():
            for revision, changes in self._journal.outbox(name) if self._journal else ():
                decided = decide(changes, self._processor.book.options)
                sink.publish(stamp(decided, self._header.epoch, revision))

    def _flush(self, last: bool) -> None:
        started, header, summary = time.monotonic(), self._header, self._summary()
        horizon = self._plan.horizon(self._processor.book.clock)
        if horizon is not None:
            self._shelf.horizon = max(self._shelf.horizon, horizon)
        for sink in self._sinks.values():
            sink.flush(self._results, summary, last)
        pause = (time.monotonic() - started) / FLUSH_SHARE
        if self._journal:
            self._journal.maintain(self._sinks, horizon)
        self._shelf.maintain(header.revision)
        self._flush_due = time.monotonic() + max(FLUSH_SECONDS, pause)

    def _results(self) -> Tables:
        results = self._processor.results()
        if "truths" in results:
            results = results | {"truths": self._shelf.with_finals(results["truths"])}
        return decide(results, self._processor.book.options)

    def _counts(self) -> dict[str, int]:
        """Of this run's rows. Those that are waiting on the shelf are not yet read."""
        reader, outcomes = self._reader, self._processor.book.outcomes()
        counts = {"read": reader.read - self._feed.shelved, **dict.fromkeys(OUTCOMES, 0)}
        counts |= {name: count - self._replayed[name] for name, count in outcomes.items()}
        return counts | {"filtered": reader.filtered, "rejected": reader.rejected.total()}

    def _summary(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(self._committed, 0) | self._header.counts,
            "reasons": self._header.reasons,
            **self._processor.describe(),
            **self._verdict,
            "this_run": self._committed,
            "seconds": round(time.monotonic() - self._started, 3),
        }


def stamp(changes: Tables, epoch: int, revision: int) -> Tables:
    """Mark changed rows so that, for each key, the latest can be told from a resent one."""
    stamped = dict(changes)
    for name in changes.keys() & KEYS:
        for column, number in (("epoch", epoch), ("revision", revision)):
            whole, rest = divmod(len(changes[name]), STAMPS)
            run = pa.array(np.full(min(len(changes[name]), STAMPS), number))
            numbers = pa.chunked_array([run] * whole + [run[:rest]])
            stamped[name] = stamped[name].append_column(column, numbers)
    return stamped


def _why_unusable(reader: Reader, feed: Feed) -> str:
    if not feed.exhausted:
        return "every claim is dated after --until; give a later time"
    if not reader.read:
        return "the input has no rows; give a source with at least one claim"
    lines = [f"none of the {reader.read:,} rows read is a usable claim"]
    if reader.filtered:
        lines.append(f"{reader.filtered:,} filtered out; check --where, --missing and any --until")
    return "\n  ".join(lines + reader.explain_rejects())
