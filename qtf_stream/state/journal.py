"""Durable state: a log of claims, rejects and published rows, and how far each reader has got.

The published rows are the outbox too. Each destination has been given those up to some
revision, and is owed the rest.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import (
    KEYS,
    NO_TIME,
    TIME,
    ClaimBatch,
    Tables,
    key_of,
    last_rows,
    schema_of,
)
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.lookups import Lookup
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import LOOKUPS, SPECS, Options
from qtf_stream.state import format as fmt
from qtf_stream.state import migration, snapshot
from qtf_stream.state.changes import as_changes, as_results, deletions
from qtf_stream.state.database import Database, Part, pack
from qtf_stream.state.restore import Restorable, RestorableEstimator
from qtf_stream.state.run_metadata import Header
from qtf_stream.state.spill import SpillStore

COMPACTED = (fmt.CLAIMS, *KEYS, *fmt.EVICTED_TABLES)  # the parts that compaction rewrites
SLACK = 200_000  # the log is compacted when it has over 3 times the rows held, plus this many
SNAPSHOT_SECONDS = 30.0  # between snapshots, at least,
SNAPSHOT_SHARE = 0.05  # and they take at most this share of the time


class Journal:
    _engine: Restorable  # from `rebuild` or `replace`

    def __init__(self, folder: Path | None, create: bool = True) -> None:
        """With no folder it is temporary, and only there for a cluster to roll back to."""
        self.db, self.temporary = Database(folder, create), folder is None
        self.folder = self.db.folder
        try:
            saved = self.db.facts(fmt.HEADER)
            if not (saved or create):
                raise InputError(f"{folder} holds no saved state; check the path")
            self.header = Header(**fmt.from_saved(fmt.HEADER_FIELDS, saved.get(fmt.HEADER, {})))
            self.is_new = not saved
            self._lookups, self._lookups_saved = self.db.facts(fmt.LOOKUPS), True
            if self.db.version < fmt.VERSION:
                migration.upgrade(self.db, self.options(), self.header)
            self.positions, self.spill = self.db.facts(fmt.POSITIONS), SpillStore(self.db)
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
        for name in () if self.temporary else (fmt.FILE, snapshot.FILE):
            (self.folder / name).unlink(missing_ok=True)

    def save_known(self, answers: Mapping[Any, float]) -> None:
        """Put these in place of the saved known answers."""
        with self.db.transaction():
            self.db.put_facts(fmt.KNOWN, {fmt.ANSWERS: list(answers.items())})

    def set_lookups(self, lookups: Mapping[str, Lookup | None]) -> bool:
        """Put these in place of the saved ones at the next commit. Returns whether any differs."""
        rows = self._lookups | {name: lookup and lookup.rows for name, lookup in lookups.items()}
        changed = any(rows[name] != self._lookups.get(name) for name in rows)
        self._lookups, self._lookups_saved = rows, self._lookups_saved and not changed
        return changed

    def options(self) -> Options:
        """The saved options. One that is newer than the state has its default."""
        pairs = self.db.facts(fmt.KNOWN).get(fmt.ANSWERS, [])
        known = {key if isinstance(key, str) else tuple(key): truth for key, truth in pairs}
        settings = self.header.settings
        saved = {name: settings[name] for name in settings if name not in fmt.READING_FLAGS}
        if unknown := saved.keys() - SPECS.keys():
            raise InputError(
                f"the state in {self.folder} was made with the option {min(unknown)}, "
                "which this qtf-stream does not have; upgrade qtf-stream"
            )
        saved |= {name: Lookup(rows) for name, rows in self._lookups.items() if rows is not None}
        return Options(**saved, known=known)

    def engine(self) -> Estimator:
        """The engine as it was at the last commit."""
        estimator, header = Estimator(self.options()), self.header
        usable = range(header.compacted, header.revision + 1)
        revision = snapshot.read_snapshot(self.folder, estimator, header.epoch, usable)
        self._snapshot_revision = revision
        if not revision:
            estimator.store.expect(self.db.weight([fmt.CLAIMS]), growth=1)
        self.rebuild(RestorableEstimator(estimator), revision)
        return estimator

    def rebuild(self, engine: Restorable, after: int = 0) -> None:
        """Bring an engine from a revision, or from nothing, to the last commit."""
        self._engine, db = engine, self.db
        if not after and (facts := db.facts(fmt.EVICTED)):
            engine.restore_evicted(facts, self.evicted_tables())
        for claims in db.merged_parts(fmt.CLAIMS, after):
            engine.load(fmt.claims_from_table(claims))
        for name in KEYS:
            for rows in db.merged_parts(name, after):
                is_filtered = name == "truths" and engine.store.options.closes
                engine.restore_rows(name, self._last_of(name, rows) if is_filtered else rows)
        for _, _, rows in db.parts([fmt.FINALS], after) if engine.store.options.window else ():
            engine.restore_finals(rows)
        if self.header.frontier is not None:
            engine.close_before(self.header.frontier)
        engine.store.reached = self.header.watermark

    def stage(self, batch: ClaimBatch) -> None:
        """Make these the next commit's claims. They are compressed while the engine works."""
        self._staged = self._helper.submit(lambda: list(pack(fmt.claims_to_table(batch))))

    def commit(self, changes: Tables, positions: dict[str, Any]) -> None:
        """Store the header with one revision's claims, changes and positions: all or none."""
        revision, clock = self.header.revision, self._engine.store.clock
        with self.db.transaction():
            changes = self.spill.keep(revision, changes, self.header.frontier)
            parts: dict[str, Iterable[Part]] = {name: pack(rows) for name, rows in changes.items()}
            if self._staged:
                parts[fmt.CLAIMS], self._staged = self._staged.result(), None
            for name in parts:
                weight = self.db.append(name, revision, parts[name], clock)
                self._weight += weight * (name in COMPACTED)
            self._save_header(positions)
        self.positions |= positions
        for key in (key for key, position in positions.items() if position is None):
            del self.positions[key]

    def outbox(self, destination: str) -> Iterator[tuple[int, Tables]]:
        """What a destination is owed, with each part's revision."""
        after = self.header.delivered.get(destination, 0)
        for name, revision, table in self.db.parts([*KEYS, fmt.FINALS, fmt.REJECTS], after):
            if name == "truths":
                table = self._still_open(table)
            yield revision, {"truths" if name == fmt.FINALS else name: table}

    def rejects(self, destination: str | None = None) -> Iterator[pa.Table]:
        """All of them, or those that a destination has been given."""
        for _, revision, table in self.db.parts([fmt.REJECTS], 0):
            if destination is None or revision <= self.header.delivered.get(destination, 0):
                yield table

    def has_undated_claims(self) -> bool:
        batches = map(fmt.claims_from_table, self.db.merged_parts(fmt.CLAIMS, 0))
        return any(((batch.time == NO_TIME) & ~batch.retract).any() for batch in batches)

    def results(self) -> Tables:
        """The last published rows, apart from the final ones. They need no engine."""
        return as_results(self.last_rows())

    def revisions(self) -> Iterator[tuple[int, pa.Table]]:
        """The rows of truths in the log, each part with the revision that published it."""
        return ((revision, rows) for _, revision, rows in self.db.parts(["truths"], 0))

    def start_snapshot(self) -> None:
        """Write one in the background. The engine may only be read until `maintain` returns."""
        self._snapshotting = self._helper.submit(self._snapshot)

    def maintain(self, destinations: Iterable[str], horizon: int | None) -> None:
        """Note that these destinations are up to date. Expire, compact and snapshot where due."""
        header, store = self.header, self._engine.store
        delivered = header.delivered | dict.fromkeys(destinations, header.revision)
        if delivered != header.delivered:
            header.delivered = delivered
            self.commit({}, {})
        if self._snapshotting:
            self._snapshotting.result()
        stale = False
        if horizon is not None:
            self.db.expire(fmt.REJECTS, horizon, store.clock)
            stale = store.options.closes and self.db.any_before(fmt.CLAIMS, horizon)
        if header.unscrubbed:
            self.rewrite()
            self.scrub()
            header.unscrubbed = False
            self.commit({}, {})
        elif stale or self._weight > 3 * store.rows + SLACK:
            self.rewrite()
            self._snapshot()
            self.db.shrink()
        elif time.monotonic() >= self._snapshot_due:
            self._snapshot()
        if self.db.half_empty:  # as after sorting
            self.db.shrink()

    def replace(
        self, estimator: Estimator, header: Header, positions: dict[str, Any], spill: SpillStore
    ) -> None:
        """Make this the state of an engine that was run elsewhere."""
        stale = [fmt.POSITIONS, fmt.SPILL, fmt.FINALS, fmt.UNSORTED]
        if header.epoch != self.header.epoch:
            past = (fmt.REJECTS, fmt.PLACE_ROWS, fmt.FINAL_CLAIMS, fmt.FLAGS)
            stale += [name for prefix in past for name in self.db.names_under(prefix)]
        before = self.last_rows(estimator.store.frontier) if header.delivered else None
        header.revision = max(header.revision, self.header.revision) + 1
        self.header, self.positions = header, positions
        with self.db.transaction():
            for name in stale:
                self.db.drop([name])
            self.db.drop_names()
            self.spill.copy(spill, header.revision)
            self.adopt(estimator)
            self.rewrite(before and deletions(before, estimator.results()))
        self._snapshot()
        self.db.shrink()

    def adopt(self, estimator: Estimator) -> None:
        """Take on another engine and its options. Call `rewrite` in the same transaction."""
        self._engine, options = RestorableEstimator(estimator), estimator.options
        self.header.settings |= options.settings
        self.set_lookups({name: getattr(options, name) for name in LOOKUPS})
        self.save_known(options.known)

    def republish_all(self, results: Tables) -> None:
        """Make the engine, which was changed outside a run and has these, the next revision."""
        self.header.revision += 1
        self.rewrite(deletions(self.last_rows(), results))

    def start_epoch(self) -> None:
        """A restored state repeats revisions, so its rows need a higher epoch to be believed."""
        header = self.header
        header.epoch, header.delivered = max(Header().epoch, header.epoch + 1), {}
        self.commit({}, {})
        self._snapshot_revision = 0  # it names the old epoch
        self._snapshot()

    def scrub(self) -> None:
        """Leave no bytes of what has been deleted."""
        self._engine.compact()
        self._snapshot_revision = 0
        for stale in self.folder.glob(f"{snapshot.FILE}*"):
            stale.unlink()
        self.db.vacuum()
        self._snapshot()

    def rewrite(self, deleted: Tables | None = None) -> None:
        """Replace the log by what the engine holds, and these deletions."""
        (facts, tables), store, header = self._engine.contents(), self._engine.store, self.header
        header.compacted, header.frontier = header.revision, store.frontier
        header.watermark = store.reached
        header.logged_since = header.frontier if facts else header.logged_since
        tables |= as_changes({name: tables[name] for name in KEYS})
        with self.db.transaction():
            self.db.drop([*COMPACTED, fmt.EVICTED])
            self._weight = 0
            for name, rows in [*tables.items(), *(deleted or {}).items()]:
                self._weight += self.db.append(name, header.revision, pack(rows), store.clock)
            self.db.put_facts(fmt.EVICTED, facts)
            self._save_header(self.positions)

    def _save_header(self, positions: dict[str, Any]) -> None:
        self.db.put_facts(fmt.POSITIONS, positions)
        self.db.put_facts(fmt.LOOKUPS, {} if self._lookups_saved else self._lookups)
        self._lookups_saved = True
        self.db.put_facts(fmt.HEADER, {fmt.HEADER: fmt.to_saved(fmt.HEADER_FIELDS, self.header)})

    def _snapshot(self) -> None:
        started, header, engine = time.monotonic(), self.header, self._engine
        if isinstance(engine, RestorableEstimator) and header.revision != self._snapshot_revision:
            snapshot.write_snapshot(self.folder, engine.estimator, header.epoch, header.revision)
            self._snapshot_revision = header.revision
        pause = (time.monotonic() - started) / SNAPSHOT_SHARE
        self._snapshot_due = time.monotonic() + max(SNAPSHOT_SECONDS, pause)

    def evicted_tables(self) -> Tables:
        return {name: self._whole(name) for name in fmt.EVICTED_TABLES}

    def _whole(self, name: str) -> pa.Table | None:
        parts = [table for _, _, table in self.db.parts([name], 0)]
        return pa.concat_tables(parts) if parts else None

    def last_rows(self, frontier: int | None = None) -> Tables:
        """Each open key's last row, which may be a deletion."""
        columns = self.options().columns
        tables = ((n, self._whole(n) or schema_of(n, columns).empty_table()) for n in KEYS)
        return {name: self._last_of(name, rows, frontier) for name, rows in tables}

    def _last_of(self, name: str, rows: pa.Table, frontier: int | None = None) -> pa.Table:
        """For each open key, its last row, which may be a deletion."""
        return self._still_open(last_rows(rows, key_of(name, rows.column_names)), frontier)

    def _still_open(self, truths: pa.Table, frontier: int | None = None) -> pa.Table:
        """Without the rows of windows or tasks that are final, which the spill store has."""
        if "final" in truths.column_names and "window_start" not in truths.column_names:
            return truths.filter(pc.invert(truths["final"]))
        frontier = self.header.frontier if frontier is None else frontier
        if frontier is None or "window_start" not in truths.column_names:
            return truths
        open_ = pc.greater_equal(truths["window_start"], pa.scalar(frontier, TIME))
        return truths.filter(pc.or_(open_, truths["deleted"]))
