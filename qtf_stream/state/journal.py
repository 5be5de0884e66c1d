"""Durable state: a log of claims, rejects and published rows, and how far each reader has got.

The published rows are the outbox too. Each destination has been given those up to some
revision, and is owed the rest.
"""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import CHANGES, KEYS, TEXT, ClaimBatch, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.engine import image
from qtf_stream.engine.core import Core
from qtf_stream.engine.options import Options
from qtf_stream.state import snapshot
from qtf_stream.state.database import FILE, Database, Part, pack

COMPACTED = ("claims", *KEYS)  # the parts that compaction rewrites
SLACK = 200_000  # rows; the log is compacted when it weighs this more than thrice what is held
SNAPSHOT_SECONDS = 30.0  # between snapshots, at least,
SNAPSHOT_SHARE = 0.05  # and they take at most this share of the time


@dataclass
class Header:
    """What a run carries from commit to commit, besides the engine."""

    epoch: int = field(default_factory=lambda: time.time_ns() // 1_000_000)
    revision: int = 0
    compacted: int = 0  # the revision that the log was last rewritten at
    settings: dict[str, Any] = field(default_factory=dict)  # that give the claims their meaning
    counts: dict[str, int] = field(default_factory=dict)  # of rows, as in the summary
    reasons: dict[str, int] = field(default_factory=dict)
    delivered: dict[str, int] = field(default_factory=dict)  # revisions, by destination


class Journal:
    def __init__(self, folder: Path, create: bool = True) -> None:
        self._db = Database(folder, create)
        try:
            saved = self._db.facts("header")
            if not (saved or create):
                raise InputError(f"{folder} holds no saved state; check the path")
            self.header, self.is_new = Header(**saved.get("header", {})), not saved
            self.positions = self._db.facts("positions")
            self._weight = self._db.weight(COMPACTED)
        except BaseException:
            self._db.close()
            raise
        self._helper = ThreadPoolExecutor(1)
        self._staged: Future[list[Part]] | None = None
        self._snapshotting: Future[None] | None = None
        self._snapshot_revision = 0
        self._snapshot_due = time.monotonic() + SNAPSHOT_SECONDS

    def close(self) -> None:
        self._helper.shutdown()
        self._db.close()

    def discard(self) -> None:
        self.close()
        for name in (FILE, snapshot.FILE):
            (self._db.folder / name).unlink(missing_ok=True)

    def insist_on(self, settings: dict[str, Any]) -> None:
        """Record these settings, unless the state was made with others."""
        for name, wanted in settings.items():
            if (saved := self.header.settings.setdefault(name, wanted)) != wanted:
                raise InputError(
                    f"the state in {self._db.folder} was made with {_flag(name, saved)}, and "
                    f"{_flag(name, wanted)} would change its meaning. Run as before, or start a "
                    "new --state folder; `qtf export --claims` gives the claims that this one holds"
                )

    def know(self, answers: Mapping[str, float]) -> None:
        """Put these in place of the saved known answers."""
        if answers != self._known():
            with self._db.transaction():
                self._db.put_facts("known", {"answers": answers})

    def engine(self) -> Core:
        """The engine as it was at the last commit."""
        header = self.header
        settings = {name: header.settings[name] for name in Options().settings}
        core = Core(Options(**settings, known=self._known()))
        usable = range(header.compacted, header.revision + 1)
        after = snapshot.read_snapshot(self._db.folder, core, header.epoch, usable)
        self._snapshot_revision = after
        for _, _, claims in self._db.parts(["claims"], after):
            core.load(ClaimBatch.from_arrow(claims))
        image.republish(core, self._last_rows(after))
        return core

    def stage(self, batch: ClaimBatch) -> None:
        """Make these the next commit's claims. They are compressed while the engine works."""
        self._staged = self._helper.submit(lambda: list(pack(batch.to_arrow())))

    def commit(self, changes: Tables, positions: dict[str, Any]) -> None:
        """Store the header with one revision's claims, changes and positions: all or none."""
        parts: dict[str, Iterable[Part]] = {name: pack(table) for name, table in changes.items()}
        if self._staged:
            parts["claims"], self._staged = self._staged.result(), None
        with self._db.transaction():
            for name in parts:
                weight = self._db.append(name, self.header.revision, parts[name])
                self._weight += weight * (name in COMPACTED)
            self._db.put_facts("positions", positions)
            self._db.put_facts("header", {"header": asdict(self.header)})
        self.positions |= positions

    def outbox(self, destination: str) -> Iterator[tuple[int, Tables]]:
        """What a destination is owed, with each part's revision."""
        after = self.header.delivered.get(destination, 0)
        for name, revision, table in self._db.parts([*KEYS, "rejects"], after):
            yield revision, {name: table}

    def rejects(self, destination: str | None = None) -> Iterator[pa.Table]:
        """All of them, or those that a destination has been given."""
        for _, revision, table in self._db.parts(["rejects"], 0):
            if destination is None or revision <= self.header.delivered.get(destination, 0):
                yield table

    def results(self) -> Tables:
        """The last published rows, which need no engine."""
        return {
            name: table.filter(~np.asarray(table["deleted"])).drop_columns("deleted")
            for name, table in self._last_rows(0).items()
        }

    def start_snapshot(self, core: Core) -> None:
        """Write one in the background. The engine may only be read until `maintain` returns."""
        self._snapshotting = self._helper.submit(self._snapshot, core)

    def maintain(self, core: Core) -> None:
        """Compact and snapshot, where due. Every destination in use must be up to date."""
        if self._snapshotting:
            self._snapshotting.result()
        counts = core.book.store.counts
        held = sum(int(counts[name]) for name in ("says", "superseded", "tasks", "workers"))
        if self._weight > 3 * held + SLACK:
            self.rewrite(core)
        elif time.monotonic() >= self._snapshot_due:
            self._snapshot(core)

    def rewrite(
        self, core: Core, also_drop: Sequence[str] = (), owed: Tables | None = None
    ) -> None:
        """Replace the log by what the engine holds, and any deletions still `owed`."""
        header = self.header
        header.compacted = header.revision
        with self._db.transaction():
            self._db.drop([*COMPACTED, *also_drop])
            self._db.put_facts("positions", self.positions)
            self._db.put_facts("known", {"answers": core.options.known})
            claims = pack(core.book.history().to_arrow())
            self._weight = self._db.append("claims", header.revision, claims)
            for name, rows in as_changes(core.results()).items():
                self._weight += self._db.append(name, header.revision, pack(rows))
            for name, rows in (owed or {}).items():
                self._weight += self._db.append(name, header.revision, pack(rows))
            self._db.put_facts("header", {"header": asdict(header)})
        self._snapshot(core)
        self._db.shrink()

    def replace(self, core: Core, header: Header, positions: dict[str, Any]) -> None:
        """Make this the state of an engine that was run elsewhere."""
        stale = ["positions"] + ["rejects"] * (header.epoch != self.header.epoch)
        header.revision = max(header.revision, self.header.revision) + 1
        owed = _deletions(self._last_rows(0), core.results()) if header.delivered else None
        self.header, self.positions = header, positions
        self.rewrite(core, stale, owed)

    def _known(self) -> dict[str, float]:
        return dict(self._db.facts("known").get("answers", {}))

    def _snapshot(self, core: Core) -> None:
        started, header = time.monotonic(), self.header
        if header.revision != self._snapshot_revision:
            snapshot.write_snapshot(self._db.folder, core, header.epoch, header.revision)
            self._snapshot_revision = header.revision
        pause = (time.monotonic() - started) / SNAPSHOT_SHARE
        self._snapshot_due = time.monotonic() + max(SNAPSHOT_SECONDS, pause)

    def _last_rows(self, after: int) -> Tables:
        """For each key published after a revision, its last row, which may be a deletion."""
        tables = {}
        for name, key in KEYS.items():
            parts = [table for _, _, table in self._db.parts([name], after)]
            rows = pa.concat_tables([CHANGES[name].empty_table(), *parts])
            numbered = pa.table({key: rows[key], "row": np.arange(len(rows))})
            last = numbered.group_by(key).aggregate([("row", "min"), ("row", "max")])
            tables[name] = rows.take(last.sort_by("row_min")["row_max"])
        return tables


def as_changes(results: Tables) -> Tables:
    return {
        name: table.append_column("deleted", pa.array(np.zeros(len(table), bool)))
        for name, table in results.items()
    }


def _deletions(before: Tables, after: Tables) -> Tables:
    """A deleted row for each key that was there before and is not now."""
    deletions = {}
    for name, key in KEYS.items():
        gone = before[name].filter(pc.invert(pc.is_in(before[name][key], after[name][key])))
        for index, column in enumerate(gone.schema):
            if column.type != TEXT:
                blank = pa.scalar({"claims": 0, "deleted": True}.get(column.name), column.type)
                gone = gone.set_column(index, column, pa.repeat(blank, len(gone)))
        deletions[name] = gone
    return deletions


def _flag(name: str, value: object) -> str:
    values = value if isinstance(value, list) else [] if value is None else [value]
    return " ".join(f"--{name} {one}" for one in values) or f"no --{name}"
