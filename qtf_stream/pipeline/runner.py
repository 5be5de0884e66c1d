"""The loop that moves batches from sources, through a processor, to sinks."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.reader import Reader
from qtf_stream.pipeline.protocols import Processor, Progress, Sink, Source

OUTCOMES = ("accepted", "filtered", "repeated", "retracted", "rejected")  # they add up to `read`


class Pipeline:
    def __init__(self, reader: Reader, processor: Processor, sinks: Sequence[Sink]) -> None:
        self._reader, self._processor, self._sinks = reader, processor, sinks
        self._epoch, self._revision = time.time_ns() // 1_000_000, 0

    def run(self, source: Source, batch_size: int, progress: Progress) -> dict[str, Any]:
        """Read everything, settle and publish. Returns the summary."""
        reader, processor, started = self._reader, self._processor, time.monotonic()
        for records in source.batches(batch_size):
            batch, rejects = reader.claims(records, processor.accepts_negative)
            self._publish((processor.update(batch) if len(batch) else {}) | {"rejects": rejects})
            progress.reading(reader.read, source.progress())
        reader.check_fields()
        usable = reader.read > reader.filtered + reader.rejected.total()
        if usable:
            self._publish(processor.settle(progress.settling))
        summary = self._summary() | {"seconds": round(time.monotonic() - started, 3)}
        for sink in self._sinks:
            # With nothing usable, earlier results stay, and the rejects say what went wrong.
            sink.finish(processor.results if usable else dict, summary)
        if not usable:
            raise InputError(_why_unusable(reader))
        return summary

    def _publish(self, changes: Tables) -> None:
        self._revision += 1
        stamped = {name: self._stamp(table) for name, table in changes.items() if len(table)}
        for sink in self._sinks:
            sink.publish(stamped)

    def _stamp(self, table: pa.Table) -> pa.Table:
        if "deleted" in table.column_names:  # changed rows, as against claims or rejects
            for name, number in (("epoch", self._epoch), ("revision", self._revision)):
                table = table.append_column(name, pa.array(np.full(len(table), number)))
        return table

    def _summary(self) -> dict[str, Any]:
        reader = self._reader
        facts = self._processor.describe() | {
            "filtered": reader.filtered,
            "rejected": reader.rejected.total(),
            "reasons": dict(reader.rejected.most_common()),
        }
        return {"read": reader.read} | {name: facts[name] for name in OUTCOMES} | facts


def _why_unusable(reader: Reader) -> str:
    if not reader.read:
        return "the input has no rows; give a source with at least one claim"
    lines = [f"none of the {reader.read:,} rows read is a usable claim"]
    if reader.filtered:
        lines.append(f"{reader.filtered:,} filtered out; check --where and --missing")
    return "\n  ".join(lines + reader.explain_rejects())
