"""The loop: read a batch, update the engine, commit, publish."""

import time
from collections import Counter
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import KEYS, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.engine.core import Core
from qtf_stream.pipeline.protocols import Delivery, Positions, Processor, Progress, Sink, Source
from qtf_stream.pipeline.stopping import Stop, StoppedError
from qtf_stream.state.journal import Header, Journal

OUTCOMES = ("accepted", "filtered", "repeated", "retracted", "rejected")  # they add up to `read`
FLUSH_SECONDS = 2.0  # between flushes, at least,
FLUSH_SHARE = 0.1  # and they take at most this share of the time


class Pipeline:
    def __init__(
        self,
        reader: Reader,
        processor: Processor,
        sinks: Mapping[str, Sink],
        journal: Journal | None = None,
    ) -> None:
        """Sinks go by the names under which the journal remembers what they were given."""
        self._reader, self._processor, self._sinks = reader, processor, sinks
        self._journal = journal
        self._header = journal.header if journal else Header()
        self._earlier = Counter(self._header.counts), Counter(self._header.reasons)
        self._replayed = processor.outcomes()
        self._started = time.monotonic()
        self._flush_due = self._started + FLUSH_SECONDS
        reader.proven |= self._earlier[0]["accepted"] > 0

    def run(self, source: Source, size: int, stop: Stop, progress: Progress) -> dict[str, Any]:
        """Read until the source ends, and then settle; or until stopped. Returns the summary."""

        def on_sweep(sweeps: int) -> None:
            stop.check()
            progress.settling(sweeps)

        self._resend()
        usable, positions = True, dict(self._journal.positions) if self._journal else {}
        with suppress(StoppedError), closing(source.deliveries(size, positions)) as deliveries:
            for delivery in deliveries:
                self._process(delivery)
                progress.reading(self._reader.read, source.progress())
                stop.check()
                if time.monotonic() >= self._flush_due:
                    self._flush(last=False)
            self._reader.check_fields()
            counts = Counter(self._header.counts)
            usable = counts["read"] > counts["filtered"] + counts["rejected"]
            if usable:
                self._commit(self._processor.settle(on_sweep), {}, read=False)
        if not usable:
            for sink in self._sinks.values():  # earlier results stay; the rejects say what is wrong
                sink.flush(dict, self._summary(), True)
            raise InputError(_why_unusable(self._reader))
        if self._journal and isinstance(self._processor, Core):
            self._journal.start_snapshot(self._processor)
        self._flush(last=True)
        return self._summary()

    def _process(self, delivery: Delivery) -> None:
        processor, batch, changes = self._processor, None, {}
        if delivery.records is not None:
            batch, changes["rejects"] = self._reader.claims(
                delivery.records, processor.accepts_negative
            )
        if batch and self._journal:
            self._journal.stage(batch)
        if batch or processor.busy:
            changes = processor.update(batch or ClaimBatch.empty()) | changes
        self._commit(changes, delivery.positions, read=batch is not None)

    def _commit(self, changes: Tables, positions: Positions, read: bool) -> None:
        header = self._header
        changes = {name: table for name, table in changes.items() if len(table)}
        if not (read or changes or positions):
            return
        header.revision += 1
        header.counts = {name: self._earlier[0][name] + n for name, n in self._counts().items()}
        header.reasons = dict((self._earlier[1] + self._reader.rejected).most_common())
        if self._journal:
            self._journal.commit(changes, positions)
        stamped = stamp(changes, header.epoch, header.revision)
        for sink in self._sinks.values():
            sink.publish(stamped)

    def _resend(self) -> None:
        for name, sink in self._sinks.items():
            for revision, changes in self._journal.outbox(name) if self._journal else ():
                sink.publish(stamp(changes, self._header.epoch, revision))

    def _flush(self, last: bool) -> None:
        started, header, summary = time.monotonic(), self._header, self._summary()
        for sink in self._sinks.values():
            sink.flush(self._processor.results, summary, last)
        pause = (time.monotonic() - started) / FLUSH_SHARE
        if self._journal and isinstance(self._processor, Core):
            delivered = header.delivered | dict.fromkeys(self._sinks, header.revision)
            if delivered != header.delivered:
                header.delivered = delivered
                self._journal.commit({}, {})
            self._journal.maintain(self._processor)
        self._flush_due = time.monotonic() + max(FLUSH_SECONDS, pause)

    def _counts(self) -> dict[str, int]:
        """Of this run's rows."""
        reader = self._reader
        counts = {name: n - self._replayed[name] for name, n in self._processor.outcomes().items()}
        counts |= {"filtered": reader.filtered, "rejected": reader.rejected.total()}
        return {"read": reader.read} | {name: counts[name] for name in OUTCOMES}

    def _summary(self) -> dict[str, Any]:
        return {
            **dict.fromkeys(self._counts(), 0) | self._header.counts,
            "reasons": self._header.reasons,
            **self._processor.describe(),
            "this_run": self._counts(),
            "seconds": round(time.monotonic() - self._started, 3),
        }


def stamp(changes: Tables, epoch: int, revision: int) -> Tables:
    """Mark changed rows so that, for each key, the latest can be told from a resent one."""
    stamped = dict(changes)
    for name in changes.keys() & KEYS:
        for column, number in (("epoch", epoch), ("revision", revision)):
            numbers = pa.array(np.full(len(changes[name]), number))
            stamped[name] = stamped[name].append_column(column, numbers)
    return stamped


def _why_unusable(reader: Reader) -> str:
    if not reader.read:
        return "the input has no rows; give a source with at least one claim"
    lines = [f"none of the {reader.read:,} rows read is a usable claim"]
    if reader.filtered:
        lines.append(f"{reader.filtered:,} filtered out; check --where and --missing")
    return "\n  ".join(lines + reader.explain_rejects())
