"""Reads claims from standard input, and writes results to standard output."""

import sys
from contextlib import suppress
from queue import Empty, Queue
from select import select
from threading import Thread

from qtf_connectors.formats.detect import read_records
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.formats.writers import for_terminal, json_lines, write_csv
from qtf_stream.claims.batch import Tables
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, GetResults, Positions, Summary


class StdinSource:
    """Standard input has no position, so what is not committed when the run ends is lost."""

    def __init__(self, mapping: Mapping | None = None) -> None:
        self._mapping = mapping or Mapping()

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        # Read on a thread, so that a quiet pipe does not hold up flushing or stopping.
        batches: Queue[Records | Exception | None] = Queue(maxsize=1)
        options = ReadOptions("stdin", size, 0, self._mapping)
        Thread(target=_read_stdin, args=(batches, options), daemon=True).start()
        while True:
            try:
                records = batches.get(timeout=0.1)
            except Empty:
                yield Delivery(None, {}, _backlog(batches))
                continue
            if isinstance(records, Exception):
                raise records
            if records is None:
                return
            yield Delivery(records, {}, _backlog(batches))

    def progress(self) -> None:
        return None


def _backlog(batches: Queue[Records | Exception | None]) -> tuple[int, ...]:
    """Report a backlog if input is ready, as a file or a pipe that has ended always is."""
    with suppress(OSError):  # Windows cannot ask a pipe
        if select([0], [], [], 0)[0]:
            return (0,)
    return () if batches.empty() else (0,)


def _read_stdin(batches: Queue[Records | Exception | None], options: ReadOptions) -> None:
    try:
        # Not sys.stdin, which Python cannot close at exit while a thread is reading it.
        with open(0, "rb", closefd=False) as pipe:
            for records in read_records(pipe, options):
                batches.put(records)
        batches.put(None)
    except Exception as error:
        batches.put(error)


class StdoutSink:
    """Writes each changed row and reject at once, as a line of JSON that names its `table`."""

    def publish(self, changes: Tables) -> None:
        for name, table in changes.items():
            sys.stdout.buffer.writelines(json_lines(table, table=name))
        sys.stdout.buffer.flush()

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        """Everything has been published already."""

    def close(self) -> None:
        """The stream is not ours to close."""


class ClaimsCsvSink(StdoutSink):
    """Writes only the claims, as CSV."""

    def publish(self, changes: Tables) -> None:
        """Claims are written whole, at the end."""

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        for table in results().values() if last else ():
            write_csv(table, sys.stdout.buffer, guard=for_terminal if sys.stdout.isatty() else None)
        sys.stdout.buffer.flush()
