"""Durable state: a log of claims, rejects and published rows, and how far each reader has got.

The published rows are the outbox too. Each destination has been given those up to some
revision, and is owed the rest.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import KEYS, TIME, ClaimBatch, Tables, key_of, last_rows, schema_of
from qtf_stream.claims.errors import InputError
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.state import evicted, snapshot
from qtf_stream.state.database import FILE, Database, Part, pack
from qtf_stream.state.header import Header
from qtf_stream.state.restore import Restorable, RestorableEstimator
from qtf_stream.state.rows import as_changes, as_results, deletions
from qtf_stream.state.spill import FINALS, UNSORTED, SpillStore

COMPACTED = ("claims", *KEYS, *evicted.TABLES)  # the parts that compaction rewrites
SLACK = 200_000  # rows; the log is compacted when it weighs this more than thrice what is held
SNAPSHOT_SECONDS = 30.0  # between snapshots, at least,
SNAPSHOT_SHARE = 0.05  # and they take at most this share of the time


class Journal:
    _memory: Restorable  # from `rebuild` or `replace`

    def __init__(self, folder: Path | None, create: bool = True) -> None:
        """With no folder it is temporary, and there only for a cluster to go back to."""
        self.db, self.temporary = Database(folder, create), folder is None
        self.folder = self.db.folder
        try:
            saved = self.db.facts("header")
            if not (saved or create):
                raise InputError(f"{folder} holds no saved state; check the path")
            self.header, self.is_new = Header(**saved.get("header", {})), not saved
            self.positions, self.shelf = self.db.facts("positions"), SpillStore(self.db)
            self._weight = self.db.weight(COMPACTED)
        except BaseException:
            self.db.close()
            raise
        self._helper = ThreadPoolExecutor(1)
        self._staged: Future[list[Part]] | None = None
        self._snapshotting: Future[None] | None = None
        self._snapshot_revision = 0
        self._snapshot_due = time.monotonic() + SNAPSHOT_SECONDS

    def close(self) -> None:
        self._helper.shutdown()
        self.db.close()

    def discard(self) -> None:
        self.close()
        for name in () if self.temporary else (FILE, snapshot.FILE):
            (self.folder / name).unlink(missing_ok=True)

    def know(self, answers: Mapping[Any, float]) -> None:
        """Put these in place of the saved known answers."""
        with self.db.transaction():
            self.db.put_facts("known", {"answers": list(answers.items())})

    def options(self) -> Options:
        """One that is newer than the state has its default."""
        pairs = self.db.facts("known").get("answers", [])
        known = {key if isinstance(key, str) else tuple(key): truth for key, truth in pairs}
        saved = self.header.settings
        return Options(**{n: saved[n] for n in Options().settings if n in saved}, known=known)

    def engine(self) -> Estimator:
        """The engine as it was at the last commit."""
        core, header = Estimator(self.options()), self.header
        usable = range(header.compacted, header.revision + 1)
        self._snapshot_revision = snapshot.read_snapshot(self.folder, core, header.epoch, usable)
        self.rebuild(RestorableEstimator(core), self._snapshot_revision)
        return core

    def rebuild(self, memory: Restorable, after: int = 0) -> None:
        """Bring an engine from a revision, or from nothing, to the last commit."""
        self._memory, db = memory, self.db
        if not after and (facts := db.facts("past")):
            memory.restore_past(facts, {name: self._whole(name) for name in evicted.TABLES})
        for claims in db.runs("claims", after):
            memory.load(ClaimBatch.from_arrow(claims))
        for name in KEYS:
            for rows in db.runs(name, after):
                memory.republish(name, self._last_of(name, rows))
        for _, _, rows in db.parts([FINALS], after):
            memory.recall_finals(rows)
        if self.header.frontier is not None:
            memory.close_before(self.header.frontier)

    def stage(self, batch: ClaimBatch) -> None:
        """Make these the next commit's claims. They are compressed while the engine works."""
        self._staged = self._helper.submit(lambda: list(pack(batch.to_arrow())))

    def commit(self, changes: Tables, positions: dict[str, Any]) -> None:
        """Store the header with one revision's claims, changes and positions: all or none."""
        revision, clock = self.header.revision, self._memory.book.clock
        with self.db.transaction():
            changes = self.shelf.keep(revision, changes)
            parts: dict[str, Iterable[Part]] = {name: pack(rows) for name, rows in changes.items()}
            if self._staged:
                parts["claims"], self._staged = self._staged.result(), None
            for name in parts:
                weight = self.db.append(name, revision, parts[name], clock)
                self._weight += weight * (name in COMPACTED)
            self.db.put_facts("positions", positions)
            self.db.put_facts("header", {"header": asdict(self.header)})
        self.positions |= positions

    def outbox(self, destination: str) -> Iterator[tuple[int, Tables]]:
        """What a destination is owed, with each part's revision."""
        after = self.header.delivered.get(destination, 0)
        for name, revision, table in self.db.parts([*KEYS, FINALS, "rejects"], after):
            if name == "truths":
                table = self._still_open(table)
            yield revision, {"truths" if name == FINALS else name: table}

    def rejects(self, destination: str | None = None) -> Iterator[pa.Table]:
        """All of them, or those that a destination has been given."""
        for _, revision, table in self.db.parts(["rejects"], 0):
            if destination is None or revision <= self.header.delivered.get(destination, 0):
                yield table

    def results(self) -> Tables:
        """The last published rows, apart from the shelf's. They need no engine."""
        return as_results(self._last_rows())

    def start_snapshot(self) -> None:
        """Write one in the background. The engine may only be read until `maintain` returns."""
        self._snapshotting = self._helper.submit(self._snapshot)

    def maintain(self, destinations: Iterable[str], horizon: int | None) -> None:
        """Note that these destinations are up to date. Expire, compact and snapshot where due."""
        header, book = self.header, self._memory.book
        delivered = header.delivered | dict.fromkeys(destinations, header.revision)
        if delivered != header.delivered:
            header.delivered = delivered
            self.commit({}, {})
        if self._snapshotting:
            self._snapshotting.result()
        stale = False
        if horizon is not None:
            self.db.expire("rejects", horizon, book.clock)
            stale = bool(book.options.window) and self.db.any_before("claims", horizon)
        if header.unscrubbed:
            self._rewrite()
            self.scrub()
            header.unscrubbed = False
            self.commit({}, {})
        elif stale or self._weight > 3 * book.rows + SLACK:
            self._rewrite()
            self._snapshot()
            self.db.shrink()
        elif time.monotonic() >= self._snapshot_due:
            self._snapshot()
        if self.db.half_empty:  # as after sorting
            self.db.shrink()

    def replace(
        self, core: Estimator, header: Header, positions: dict[str, Any], shelf: SpillStore
    ) -> None:
        """Make this the state of an engine that was run elsewhere."""
        stale = ["positions", "shelf", FINALS, UNSORTED] + ["rejects"] * (
            header.epoch != self.header.epoch
        )
        before = self._last_rows(core.book.frontier) if header.delivered else None
        header.revision = max(header.revision, self.header.revision) + 1
        self._memory, self.header, self.positions = RestorableEstimator(core), header, positions
        with self.db.transaction():
            self.db.drop(stale)
            self.shelf.copy(shelf, header.revision)
            self.know(core.options.known)
            self._rewrite(before)
        self._snapshot()
        self.db.shrink()

    def supersede(self, deleting: bool) -> None:
        """Make the engine, which was changed outside a run, the next revision."""
        before = self._last_rows() if deleting else None
        self.header.revision += 1
        self._rewrite(before)

    def start_epoch(self) -> None:
        """A restored state repeats revisions, so its rows need a higher epoch to be believed."""
        header = self.header
        header.epoch, header.delivered = max(Header().epoch, header.epoch + 1), {}
        self.commit({}, {})
        self._snapshot_revision = 0  # it names the old epoch
        self._snapshot()

    def scrub(self) -> None:
        """Leave no bytes of what has been deleted."""
        self._memory.compact()
        self._snapshot_revision = 0
        for stale in self.folder.glob(f"{snapshot.FILE}*"):
            stale.unlink()
        self.db.vacuum()
        self._snapshot()

    def _rewrite(self, before: Tables | None = None) -> None:
        """Replace the log by what the engine holds, and the deletions since the rows `before`."""
        (facts, tables), book, header = self._memory.contents(), self._memory.book, self.header
        header.compacted, header.frontier = header.revision, book.frontier
        results = {name: tables[name] for name in KEYS}
        tables |= as_changes(results)
        with self.db.transaction():
            self.db.drop([*COMPACTED, "past"])
            self._weight = 0
            for name, rows in [
                *tables.items(),
                *(deletions(before, results) if before else {}).items(),
            ]:
                self._weight += self.db.append(name, header.revision, pack(rows), book.clock)
            self.db.put_facts("past", facts)
            self.db.put_facts("positions", self.positions)
            self.db.put_facts("header", {"header": asdict(header)})

    def _snapshot(self) -> None:
        started, header, memory = time.monotonic(), self.header, self._memory
        if isinstance(memory, RestorableEstimator) and header.revision != self._snapshot_revision:
            snapshot.write_snapshot(self.folder, memory.core, header.epoch, header.revision)
            self._snapshot_revision = header.revision
        pause = (time.monotonic() - started) / SNAPSHOT_SHARE
        self._snapshot_due = time.monotonic() + max(SNAPSHOT_SECONDS, pause)

    def _whole(self, name: str) -> pa.Table | None:
        parts = [table for _, _, table in self.db.parts([name], 0)]
        return pa.concat_tables(parts) if parts else None

    def _last_rows(self, frontier: int | None = None) -> Tables:
        windowed = bool(self.header.settings.get("window"))
        tables = {
            name: self._whole(name) or schema_of(name, windowed).empty_table() for name in KEYS
        }
        return {name: self._last_of(name, rows, frontier) for name, rows in tables.items()}

    def _last_of(self, name: str, rows: pa.Table, frontier: int | None = None) -> pa.Table:
        """For each open key, its last row, which may be a deletion."""
        return self._still_open(last_rows(rows, key_of(name, rows.column_names)), frontier)

    def _still_open(self, truths: pa.Table, frontier: int | None = None) -> pa.Table:
        """Without the rows of windows that are final, which the shelf has."""
        frontier = self.header.frontier if frontier is None else frontier
        if frontier is None or "window_start" not in truths.column_names:
            return truths
        open_ = pc.greater_equal(truths["window_start"], pa.scalar(frontier, TIME))
        return truths.filter(pc.or_(open_, truths["deleted"]))
