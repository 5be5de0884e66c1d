"""The result cache holds what readers see: the last published rows, and a way to the history."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import END_OF_TIME, KEYS, NO_TIME, Tables
from qtf_stream.engine.options import Options
from qtf_stream.engine.results.targets import Targets
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.pipeline.protocols import Earlier
from qtf_stream.service.queries.events import EventLog
from qtf_stream.service.queries.rows import REVISION, KeyedTable
from qtf_stream.state.database import Listed
from qtf_stream.state.run_metadata import Header

MAX_FINAL_ROWS = 500_000  # kept, besides each place's newest
MAX_REJECT_PARTS = 10_000  # the newest commits with rejects that are served
MAX_RECORD_LENGTH = 1000  # in an event
SLACK = 1000  # a table is compacted when it has grown by half, plus this many rows


class ResultCache:
    """Only the query executor's thread may change the cache or run a view on it."""

    def __init__(self, header: Header, earlier: Earlier, options: Options) -> None:
        """Load the results. The truths may be a batch reader, with more rows than will be kept."""
        self.epoch, self.revision, self.frontier = header.epoch, header.revision, header.frontier
        self.options, self.targets = options, Targets(options)
        self.horizon, self.history = earlier.horizon, earlier.history
        self.tables = {name: KeyedTable(earlier.results[name].schema) for name in KEYS}
        self.events = EventLog(header.epoch, header.revision)
        self.watermark = NO_TIME
        self.reject_times: dict[int, int] = {}  # of this process's commits, by revision
        self.reject_reasons: dict[Listed, dict[str, int]] = {}
        self._compact_at = dict.fromkeys(KEYS, SLACK)
        self._recent, self._scanned = np.zeros(0, np.int64), 0
        for name in KEYS:
            rows = earlier.results[name]
            for batch in rows.to_batches() if isinstance(rows, pa.Table) else rows:
                self._upsert(name, pa.table(batch), NO_TIME)
        for revision, rows in () if options.window else earlier.revisions:
            truths = self.tables["truths"]  # a task that closes is published again, but is no newer
            still_open = rows.filter(pc.invert(rows["final"])) if options.closes else rows
            truths[REVISION][truths.find(still_open)] = revision

    def apply(self, revision: int, frontier: int | None, time: int, changes: Tables) -> None:
        """Take in one commit's changed rows."""
        for name in changes.keys() & KEYS:
            self._upsert(name, changes[name], time, revision)
        if "rejects" in changes:
            rejects = changes["rejects"]
            records = pc.utf8_slice_codeunits(rejects["record"], 0, MAX_RECORD_LENGTH)
            changes = changes | {
                "rejects": rejects.drop_columns("record").append_column("record", records)
            }
            self.reject_times[revision] = time
            if len(self.reject_times) > MAX_REJECT_PARTS:
                del self.reject_times[next(iter(self.reject_times))]
        self.revision, self.frontier = revision, frontier
        self.events.add(revision, changes)

    def advance(self, horizon: int, watermark: int) -> None:
        """Hide the windows that ended by the horizon, and note how far event time has got."""
        self.horizon, self.watermark = horizon, watermark

    def closed_between(self, since: int | None, until: int = END_OF_TIME) -> tuple[int, int]:
        """The part of a range that may be read from the history, which can be a commit ahead."""
        first = max(self.horizon, NO_TIME if since is None else since) + 1
        return first, min(until, NO_TIME if self.frontier is None else self.frontier)

    def recent(self) -> Ints:
        """The slots of the open windows, and of each place's last final and last heard ones."""
        rows = self.tables["truths"]
        slots = np.concatenate((self._recent, np.arange(self._scanned, len(rows))))
        finals = slots[rows["final"][slots] & rows["live"][slots]]
        last, heard = rows.last_of(finals), rows.last_of(finals[rows["claims"][finals] > 0])
        lasts = last[rows["claims"][last] == 0], heard
        self._recent = np.sort(np.concatenate((slots[~rows["final"][slots]], *lasts)))
        self._scanned = len(rows)
        return np.asarray(self._recent[rows["live"][self._recent]])

    @property
    def present(self) -> int:
        """The event time that places are fresh or stale by. A stray claim cannot move it far."""
        newest = self.tables["truths"]["window_start"][self.recent()].max(initial=NO_TIME)
        return int(newest) if self.watermark == NO_TIME else self.watermark

    def drop(self, tasks: pa.ChunkedArray) -> None:
        """Delete every row of these places or tasks."""
        rows = self.tables["truths"]
        rows["live"][rows.with_names(pc.is_in(rows.names, tasks))] = False

    def _upsert(self, name: str, changes: pa.Table, time: int, revision: int = 0) -> None:
        """Update a table and, once it has grown enough, drop its deleted and oldest rows."""
        rows = self.tables[name]
        slots = rows.upsert(changes, time)
        rows[REVISION][slots[~rows["final"][slots]] if "final" in rows.types else slots] = revision
        if len(rows) < self._compact_at[name]:
            return
        kept = rows["live"].copy()
        if rows.windowed:
            # Each place keeps its newest final window, as an open one may yet be retracted.
            is_old = kept.copy()
            is_old[self.recent()] = False
            history = np.flatnonzero(is_old)
            ends = rows["window_end"][history]
            kept[history[ends <= self.horizon]] = False
            kept[history[np.argsort(ends, kind="stable")[:-MAX_FINAL_ROWS]]] = False
        elif "final" in rows.types:
            kept[np.flatnonzero(kept & rows["final"])[:-MAX_FINAL_ROWS]] = False
        if not kept.all():
            rows.keep(kept)
            self._recent, self._scanned = self._recent[:0], 0
        self._compact_at[name] = len(rows) * 3 // 2 + SLACK
