"""The result cache holds what readers see: the last published rows and a bounded history."""

from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import KEYS, NO_TIME, TIME, Tables
from qtf_stream.service.queries.events import EventLog
from qtf_stream.service.queries.rows import KeyedTable

MAX_FINAL_ROWS = 500_000  # kept, besides each place's newest
MAX_CLAIM_BYTES = 64 << 20  # of final windows
MAX_REJECT_BYTES = 1 << 20
MAX_REJECTS_PER_COMMIT, MAX_RECORD_LENGTH = 1000, 1000
CHUNKS = 16  # a buffer drops about one part in this many at a time
SLACK = 1000  # a table is compacted when it has grown by half, plus this many rows


class TableBuffer:
    """A buffer keeps the newest rows of a growing table that fit in a number of bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self.chunks: deque[pa.Table] = deque()  # oldest first

    def add(self, rows: pa.Table) -> None:
        chunks = self.chunks
        if rows.nbytes > self._max_bytes:
            chunks.clear()
            first = len(rows) - max(len(rows) * self._max_bytes // rows.nbytes, 1)
            rows = rows.take(np.arange(first, len(rows)))  # a slice would keep all the memory
        # Chunks of like size are joined, so that there are few, and a row is seldom copied.
        while chunks and chunks[-1].nbytes < min(2 * rows.nbytes, self._max_bytes // CHUNKS):
            rows = pa.concat_tables([chunks.pop(), rows]).combine_chunks()
        chunks.append(rows)
        while len(chunks) > 1 and sum(chunk.nbytes for chunk in chunks) > self._max_bytes:
            chunks.popleft()


class ResultCache:
    """Only the query executor's thread may change the cache or run a view on it."""

    def __init__(self, epoch: int, revision: int, results: Tables) -> None:
        """Load the results. The truths may be a batch reader, with more rows than will be kept."""
        self.epoch, self.revision, self.horizon = epoch, revision, NO_TIME
        self.tables = {name: KeyedTable(results[name].schema) for name in KEYS}
        self.final_claims = TableBuffer(MAX_CLAIM_BYTES)
        self.rejects = TableBuffer(MAX_REJECT_BYTES)
        self.events = EventLog(epoch, revision)
        self._compact_at = dict.fromkeys(KEYS, SLACK)
        for name in KEYS:
            rows = results[name]
            for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
                self._upsert(name, pa.table(batch), NO_TIME)

    def apply(self, revision: int, time: int, changes: Tables, claims: list[pa.Table]) -> None:
        """Take in one commit: its changed rows, and the claims of the windows that became final."""
        for name in changes.keys() & KEYS:
            self._upsert(name, changes[name], time)
        for table in filter(None, claims):
            windowed = "window_start" in table.column_names
            self.final_claims.add(table.sort_by("window_start") if windowed else table)
        if "rejects" in changes:
            rejects = changes["rejects"]
            records = pc.utf8_slice_codeunits(rejects["record"], 0, MAX_RECORD_LENGTH)
            rejects = rejects.drop_columns("record").append_column("record", records)
            changes = {**changes, "rejects": rejects}
            last = rejects.take(np.arange(len(rejects))[-MAX_REJECTS_PER_COMMIT:])
            seen = pa.repeat(pa.scalar(time, TIME), len(last))
            self.rejects.add(last.append_column("updated", seen))
        self.revision = revision
        self.events.add(revision, changes)

    def expire(self, horizon: int) -> None:
        """Hide the windows that ended by this time."""
        self.horizon, chunks = horizon, self.final_claims.chunks
        windowed = self.tables["truths"].windowed
        while windowed and len(chunks) > 1 and chunks[1]["window_start"][0].value <= horizon:
            chunks.popleft()

    def drop(self, tasks: pa.ChunkedArray) -> None:
        """Delete every row of these places or tasks."""
        rows = self.tables["truths"]
        rows["live"][rows.with_names(pc.is_in(rows.names, tasks))] = False

    def _upsert(self, name: str, changes: pa.Table, time: int) -> None:
        """Update a table and, once it has grown enough, drop its deleted and oldest rows."""
        rows = self.tables[name]
        rows.upsert(changes, time)
        if len(rows) < self._compact_at[name]:
            return
        kept = rows["live"].copy()
        if rows.windowed:
            finals = kept & rows["final"]
            # Each place keeps its newest final window, as an open one may yet be retracted.
            history = np.flatnonzero(finals & ~rows.newest(finals))
            ends = rows["window_end"][history]
            kept[history[ends <= self.horizon]] = False
            kept[history[np.argsort(ends, kind="stable")[:-MAX_FINAL_ROWS]]] = False
        elif "final" in rows.types:
            kept[np.flatnonzero(kept & rows["final"])[:-MAX_FINAL_ROWS]] = False
        if not kept.all():
            rows.keep(kept)
        self._compact_at[name] = len(rows) * 3 // 2 + SLACK
