"""What readers see: the last published rows, with a bounded history. One thread has it."""

from collections import deque
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import KEYS, NO_TIME, TIME, Tables
from qtf_stream.service.queries.events import Events
from qtf_stream.service.queries.rows import Rows

FINAL_ROWS = 500_000  # kept, besides each place's newest
CLAIM_BYTES = 64 << 20  # of final windows
REJECT_BYTES = 1 << 20
REJECTS_A_COMMIT, RECORD_CHARACTERS = 1000, 1000
PARTS = 16  # the oldest rows go in about this many steps
SLACK = 1000  # rows; a table is tidied when it has grown by this and a half


class Commit(NamedTuple):
    revision: int
    time: int
    changes: Tables
    final_claims: list[pa.Table]


class Recent:
    def __init__(self, most_bytes: int) -> None:
        self._most = most_bytes
        self.parts: deque[pa.Table] = deque()  # oldest first

    def add(self, rows: pa.Table) -> None:
        parts = self.parts
        if rows.nbytes > self._most:
            parts.clear()
            first = len(rows) - max(len(rows) * self._most // rows.nbytes, 1)
            rows = rows.take(np.arange(first, len(rows)))  # a slice would hold on to it all
        # Parts of like size are joined, so that there are few, and a row is seldom copied.
        while parts and parts[-1].nbytes < min(2 * rows.nbytes, self._most // PARTS):
            rows = pa.concat_tables([parts.pop(), rows]).combine_chunks()
        parts.append(rows)
        while len(parts) > 1 and sum(part.nbytes for part in parts) > self._most:
            parts.popleft()


class Board:
    def __init__(self, epoch: int, revision: int, results: Tables) -> None:
        """The truths may come as a reader, and be more than is kept."""
        self.epoch, self.revision, self.horizon = epoch, revision, NO_TIME
        self.tables = {name: Rows(results[name].schema) for name in KEYS}
        self.final_claims, self.rejects = Recent(CLAIM_BYTES), Recent(REJECT_BYTES)
        self.events = Events(epoch, revision)
        self._tidy_at = dict.fromkeys(KEYS, SLACK)
        for name in KEYS:
            rows = results[name]
            for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
                self._put(name, pa.table(batch), NO_TIME)

    def apply(self, commit: Commit) -> None:
        changes = dict(commit.changes)
        for name in changes.keys() & KEYS:
            self._put(name, changes[name], commit.time)
        for claims in filter(None, commit.final_claims):
            self.final_claims.add(claims.sort_by("window_start"))
        if "rejects" in changes:
            changes["rejects"] = _shortened(changes["rejects"])
            last = changes["rejects"].take(np.arange(len(changes["rejects"]))[-REJECTS_A_COMMIT:])
            seen = pa.repeat(pa.scalar(commit.time, TIME), len(last))
            self.rejects.add(last.append_column("updated", seen))
        self.revision = commit.revision
        self.events.add(commit.revision, changes)

    def expire(self, horizon: int) -> None:
        """Hide the windows that ended by this time."""
        self.horizon = horizon

    def _put(self, name: str, changes: pa.Table, time: int) -> None:
        rows = self.tables[name]
        rows.put(changes, time)
        if len(rows) < self._tidy_at[name]:
            return
        kept = rows["live"].copy()
        if rows.windowed:
            finals = kept & rows["final"]
            # Not the newest of all, for an open window may yet be retracted.
            history = np.flatnonzero(finals & ~rows.newest(finals))
            ends = rows["window_end"][history]
            kept[history[ends <= self.horizon]] = False
            kept[history[np.argsort(ends, kind="stable")[:-FINAL_ROWS]]] = False
        if not kept.all():
            rows.keep(kept)
        self._tidy_at[name] = len(rows) * 3 // 2 + SLACK


def _shortened(rejects: pa.Table) -> pa.Table:
    records = pc.utf8_slice_codeunits(rejects["record"], 0, RECORD_CHARACTERS)
    return rejects.drop_columns("record").append_column("record", records)
