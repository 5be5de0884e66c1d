"""The loop: read a batch, process it, commit, publish."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, EXPIRED, EXPLAINED, KEYS, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.parsed import Parsed
from qtf_stream.claims.reader import Reader
from qtf_stream.engine.durations import now
from qtf_stream.engine.results.targets import Targets
from qtf_stream.pipeline import protocols, retention
from qtf_stream.pipeline.feed import Feed, MicroBatch, Plan
from qtf_stream.pipeline.protocols import Positions, Processor, Progress, Sink, Source
from qtf_stream.pipeline.step import process, without_closed
from qtf_stream.pipeline.stopping import Stop, StoppedError
from qtf_stream.state.changes import as_changes
from qtf_stream.state.format import UNSORTED
from qtf_stream.state.history.history import History
from qtf_stream.state.journal import Journal
from qtf_stream.state.run_metadata import Header
from qtf_stream.state.spill import SpillStore

OUTCOMES = ("accepted", "filtered", "repeated", "retracted", "rejected")  # they add up to `read`
STAMPS = 100_000  # rows of a constant column are made once, and then shared by its chunks
FLUSH_SECONDS = 2.0  # between flushes, at least,
FLUSH_SHARE = 0.1  # and they take at most this share of the time

# Called between steps. If a followed table has changed, it returns the rows that this changes.
Revise: TypeAlias = Callable[[], Tables | None]


class Pipeline:
    def __init__(
        self,
        reader: Reader,
        processor: Processor,
        sinks: Mapping[str, Sink],
        journal: Journal | None,
        plan: Plan,
        size: int,
        observer: protocols.Observer | None = None,
        watcher: protocols.Watcher | None = None,
    ) -> None:
        """Sinks go by the names under which the journal remembers what they were given."""
        self._reader, self._processor, self._sinks = reader, processor, sinks
        self._journal, self._plan, self._observer, self._watcher = journal, plan, observer, watcher
        self._targets = Targets(processor.store.options)
        self._header = journal.header if journal else Header()
        self._spill = journal.spill if journal else SpillStore()
        self._history = None
        if watcher or (journal and not journal.temporary):
            self._history = History(self._spill.db, keeps_rejects=not journal)
            cast(protocols.Explainer, processor).explains_finals = True
        self._feed = Feed(reader, processor, self._spill, plan, size)
        self._earlier = Counter(self._header.counts), Counter(self._header.reasons)
        self._replayed = processor.store.outcomes()
        self._started = time.monotonic()
        self._flush_due = self._started + FLUSH_SECONDS
        self._committed = dict.fromkeys(self._counts(), 0)  # of this run's rows
        self._behind = False
        self._observed: dict[str, object] = {}
        reader.proven |= self._earlier[0]["accepted"] > 0

    def run(
        self, source: Source, stop: Stop, progress: Progress, revise: Revise | None = None
    ) -> dict[str, Any]:
        """Read until the source ends, and then settle; or until stopped. Returns the summary."""

        def on_sweep(sweeps: int) -> None:
            stop.check()
            progress.settling(sweeps)

        if self._watcher and self._history:
            self._begin(self._watcher, self._history)
        self._resend()
        feed, usable = self._feed, True
        positions = dict(self._journal.positions) if self._journal else {}
        with suppress(StoppedError), closing(source.deliveries(feed.size, positions)) as deliveries:
            for step in feed.steps(deliveries, positions):
                self._take(step)
                if revise and (changes := revise()) is not None:
                    self._commit(ClaimBatch.empty(), changes, {}, advanced=True)
                progress.reading(self._reader.read, feed.share or source.progress())
                stop.check()
                if time.monotonic() >= self._flush_due:
                    self._flush(last=False)
            self._reader.check_fields()
            counts = Counter(self._header.counts)
            usable = counts["read"] > counts["filtered"] + counts["rejected"]
            if usable:
                changes = self._processor.settle(on_sweep, self._last_watermark())
                self._reader.count(changes.get("rejects"))
                self._commit(ClaimBatch.empty(), changes, {})
        if self._behind and self._processor.busy and stop.requested:
            self._take(MicroBatch(Parsed.empty()))  # for the provisional rows that were put off
        if not usable:
            for sink in self._sinks.values():  # earlier results stay; the rejects say what is wrong
                sink.flush(dict, self._summary(), True)
            raise InputError(_why_unusable(self._reader, feed))
        if self._journal:
            self._journal.start_snapshot()
        self._observed = self._observer.describe() if self._observer else {}
        self._flush(last=True)
        return self._summary()

    def _begin(self, watcher: protocols.Watcher, history: History) -> None:
        header, results = self._header, self._results()
        # A state that was saved from Python, or by format 1, may have flags that were never noted.
        flags = as_changes({"abilities": results["abilities"]})
        history.keep(header.revision, flags, self._processor.store)
        revisions = self._journal.revisions() if self._journal else ()
        watcher.begin(header, protocols.Earlier(results, self._spill.horizon, history, revisions))

    def _last_watermark(self) -> int | None:
        if self._plan.finalize and self._feed.exhausted:
            return END_OF_TIME
        store = self._processor.store
        reached = store.newest if self._feed.exhausted else self._plan.until
        return store.trust(min(reached, now()), ClaimBatch.empty())

    def _take(self, step: MicroBatch) -> None:
        started, batch, changes, watermark = time.monotonic(), ClaimBatch.empty(), step.tables, None
        if step.parsed is not None:
            self._expire(step.parsed.claims)
            if self._journal and step.parsed.claims:  # to be compressed while the engine works
                self._journal.stage(step.parsed.claims)
            parsed = without_closed(step.parsed, self._spill, self._processor.store.options)
            outcome = process(self._processor, parsed, step.watermark_of, step.behind)
            (parsed, changes, watermark), self._behind = outcome, step.behind
            batch, changes = parsed.claims, changes | {"rejects": self._reader.finish(parsed)}
            if self._journal and batch is not step.parsed.claims:
                self._journal.stage(batch)  # the log has only what was applied
        advanced = bool(step.positions or step.tables or (step.parsed and step.parsed.records))
        self._commit(batch, changes, step.positions, advanced)
        if step.on_commit:
            step.on_commit(parsed)
        if self._history:
            self._history.keep_up(self._header.revision)
        if self._watcher:
            self._watcher.after_step(time.monotonic() - started, watermark, self._spill.horizon)

    def _expire(self, coming: ClaimBatch) -> None:
        """Drop what has long been silent, as a revision of its own."""
        header, plan = self._header, self._plan
        engine = cast(protocols.Explainer, self._processor)  # no other is told what to retain
        horizon, since = retention.advance(engine.store, coming, plan.retain, header.horizon)
        # Until a run that is not live has ended, its tasks' rows are nowhere but in the engine.
        is_unwritten = self._committed["read"] and not (plan.live or engine.store.options.closes)
        if since is None or is_unwritten or not engine.has_silent(since):
            header.horizon = horizon
            return
        self._flush(last=False)  # as the log is about to lose the rows that it might have to resend
        say_once("Dropping whatever has been silent for longer than --retain.", logging.INFO)
        changes = engine.expire(since)
        header.revision, header.horizon = header.revision + 1, horizon
        with self._with_history(changes):
            if self._journal:
                self._journal.rewrite({n: changes[n].filter(changes[n]["deleted"]) for n in KEYS})
        self._publish(ClaimBatch.empty(), changes)

    def _commit(
        self, batch: ClaimBatch, changes: Tables, positions: Positions, advanced: bool = False
    ) -> None:
        """A crash before step 2 loses nothing, and one after it only repeats output."""
        header, frontier = self._header, self._processor.store.frontier
        saved = {n: t for n, t in changes.items() if n != EXPLAINED and (t is None or len(t))}
        if not (advanced or saved or frontier != header.frontier):
            return
        # 1. Give the step the next revision, and bring the counts up to date.
        header.revision, header.frontier = header.revision + 1, frontier
        header.watermark = self._processor.store.reached
        self._committed = self._counts()
        header.counts = {name: self._earlier[0][name] + n for name, n in self._committed.items()}
        header.reasons = dict((self._earlier[1] + self._reader.rejected).most_common())
        # 2. Save its claims, changes and positions in one transaction.
        with self._with_history(changes):
            if self._journal:
                self._journal.commit(saved, positions)
            else:
                self._spill.keep(header.revision, saved, frontier)
        # 3. Publish. A later flush notes which revision each sink has.
        self._publish(batch, changes)

    @contextmanager
    def _with_history(self, changes: Tables) -> Iterator[None]:
        """Save their history, in one transaction with whatever is saved inside this."""
        with self._history.db.transaction() if self._history else nullcontext():
            yield
            if self._history:
                self._history.keep(self._header.revision, changes, self._processor.store)

    def _publish(self, batch: ClaimBatch, changes: Tables) -> None:
        header = self._header
        changes = {
            name: table
            for name, table in changes.items()
            if table and name not in (UNSORTED, EXPLAINED)
        }
        served = {name: changes.pop(name) for name in changes.keys() & {EXPIRED}}
        changes = self._targets.apply(changes)
        if self._observer:
            self._observer.see(batch, changes)
        if self._watcher:
            self._watcher.committed(header, batch, changes | served)
        stamped = stamp(changes, header.epoch, header.revision)
        for sink in self._sinks.values():
            sink.publish(stamped)

    def _resend(self) -> None:
        for name, sink in self._sinks.items():
            for revision, changes in self._journal.outbox(name) if self._journal else ():
                sink.publish(stamp(self._targets.apply(changes), self._header.epoch, revision))

    def _flush(self, last: bool) -> None:
        started, header, summary = time.monotonic(), self._header, self._summary()
        horizon = self._plan.horizon(self._processor.store.clock)
        if horizon is not None:
            self._spill.horizon = max(self._spill.horizon, horizon)
        for sink in self._sinks.values():
            sink.flush(self._results, summary, last)
        pause = (time.monotonic() - started) / FLUSH_SHARE
        if self._history:
            self._history.maintain(
                header.revision, self._spill.horizon, self._processor.store.clock
            )
        if self._journal:
            self._journal.maintain(self._sinks, horizon)
        self._spill.maintain(header.revision)
        self._flush_due = time.monotonic() + max(FLUSH_SECONDS, pause)

    def _results(self) -> Tables:
        results = self._processor.results()
        if "truths" in results:
            results = results | {"truths": self._spill.with_finals(results["truths"])}
        return self._targets.apply(results)

    def _counts(self) -> dict[str, int]:
        """What became of this run's rows. Those that are waiting to be sorted are not yet read."""
        reader, outcomes = self._reader, self._processor.store.outcomes()
        counts = {"read": reader.read - self._feed.spilled, **dict.fromkeys(OUTCOMES, 0)}
        counts |= {name: count - self._replayed[name] for name, count in outcomes.items()}
        if self._processor.store.options.bounded:
            counts["out_of_bounds"] = reader.out_of_bounds
        return counts | {"filtered": reader.filtered, "rejected": reader.rejected.total()}

    def _summary(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(self._committed, 0) | self._header.counts,
            "reasons": self._header.reasons,
            **self._processor.describe(),
            **self._observed,
            "this_run": self._committed,
            "seconds": round(time.monotonic() - self._started, 3),
        }


def stamp(changes: Tables, epoch: int, revision: int) -> Tables:
    """Mark changed rows so that, for each key, the latest can be told from a resent one."""
    stamped = dict(changes)
    for name in changes.keys() & KEYS:
        at = changes[name].column_names.index("deleted") + 1  # newer columns come after these
        for column, number in (("revision", revision), ("epoch", epoch)):
            whole, rest = divmod(len(changes[name]), STAMPS)
            run = pa.array(np.full(min(len(changes[name]), STAMPS), number))
            numbers = pa.chunked_array([run] * whole + [run[:rest]])
            stamped[name] = stamped[name].add_column(at, column, numbers)
    return stamped


def _why_unusable(reader: Reader, feed: Feed) -> str:
    if not feed.exhausted:
        return "every claim is dated after --until; give a later time"
    if not reader.read:
        if reader.mapping.wide and reader.mapping.value:
            return "no field of the input that matches --value holds a claim; check that pattern"
        return "the input has no rows; give a source with at least one claim"
    lines = [f"none of the {reader.read:,} rows read is a usable claim"]
    if reader.filtered:
        lines.append(f"{reader.filtered:,} filtered out; check --where, --missing and any --until")
    return "\n  ".join(lines + reader.explain_rejects())
