"""Rows that live on disk and not in memory: every final result, and claims that await sorting."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME, Tables, with_added
from qtf_stream.engine.threads import in_parallel
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.state.database import Database, Part, pack
from qtf_stream.state.format import CLOSED_AT, FINALS, HORIZON, ORDER, SPILL, UNSORTED

BLOCK = 8192  # rows; sorting holds one block of each run, and expiry drops whole blocks
SMALL, MOST_SMALL = 1000, 200  # parts with fewer rows are merged when there are so many


class SpillStore:
    """It uses the state's database or, with no state, a temporary one."""

    def __init__(self, db: Database | None = None) -> None:
        self._given = db
        self.horizon: int = db.facts(SPILL).get(HORIZON, NO_TIME) if db else NO_TIME

    @property
    def db(self) -> Database:
        self._given = self._given or Database(None, create=True)
        return self._given

    def keep(self, revision: int, changes: Tables, frontier: int | None = None) -> Tables:
        """Store what belongs here, and return what belongs in the log.

        Final rows are in both, so the log knows each key's last. UNSORTED as None clears those.
        """
        rest = dict(changes)
        if "truths" in rest and "final" in (truths := rest["truths"]).column_names:
            finals = truths.filter(truths["final"])
            if finals and "window_end" not in finals.column_names:
                times = pa.repeat(pa.scalar(frontier or 0, TIME), len(finals))
                finals = finals.append_column(CLOSED_AT, times)
                self.db.add_names(finals["task"].to_pylist())
            if finals:
                self._keep_finals(revision, finals)
        if UNSORTED in rest and rest[UNSORTED] is None:
            self.db.drop([UNSORTED])
        for block, parts in _blocks(rest.pop(UNSORTED, None)):
            self.db.append(UNSORTED, revision, parts, block[ORDER][0].as_py())
        return rest

    def finals(self) -> Iterator[pa.Table]:
        """The final rows in order of time, as changed rows."""
        for rows in self._retained():
            yield rows.select([name for name in rows.column_names if name != CLOSED_AT])

    def are_closed(self, tasks: pa.LargeStringArray) -> Bools:
        """Which of these tasks have been final. Their names outlast their rows."""
        found = self.db.find_names(tasks.unique().to_pylist()) if self._given else []
        return np.asarray(pc.is_in(tasks, pa.array(found, TEXT)))

    def with_finals(self, truths: pa.Table) -> pa.Table | pa.RecordBatchReader:
        """The final rows and then these open ones. They are read as they are wanted."""
        if "final" not in truths.column_names:
            return truths
        finals = (
            with_added(rows, truths.schema.names).drop_columns("deleted") for rows in self.finals()
        )
        tables = chain(finals, [truths.filter(pc.invert(truths["final"]))])
        batches = (batch for table in tables for batch in table.to_batches())
        return pa.RecordBatchReader.from_batches(truths.schema, batches)

    def unsorted(self) -> Iterator[pa.Table]:
        """Blocks of sorted rows, in order of their first."""
        return self.db.by_time(UNSORTED) if self._given else iter(())

    def maintain(self, revision: int) -> None:
        """Drop the windows that ended by the horizon. Every destination must be up to date."""
        if not self._given:
            return
        with self.db.transaction():
            if self.horizon > self.db.facts(SPILL).get(HORIZON, NO_TIME):
                self.db.put_facts(SPILL, {HORIZON: self.horizon})
                self.db.expire(FINALS, self.horizon, None)
            if small := self.db.take_small(FINALS, SMALL, MOST_SMALL):
                self._keep_finals(revision, pa.concat_tables(small, promote_options="default"))

    def copy(self, other: "SpillStore", revision: int) -> None:
        """Add another store's rows to this one."""
        for names in other.db.all_names() if other._given else ():
            self.db.add_names(names)
        for rows in other._retained():
            self._keep_finals(revision, rows)
        for rows in other.unsorted():
            self.keep(revision, {UNSORTED: rows})

    def _retained(self) -> Iterator[pa.Table]:
        for rows in self.db.by_time(FINALS) if self._given else ():
            yield rows.filter(_ends(rows) > self.horizon)

    def _keep_finals(self, revision: int, rows: pa.Table) -> None:
        if (np.diff(ends := _ends(rows)) < 0).any():
            rows = rows.take(np.argsort(ends, kind="stable"))
        for block, parts in _blocks(rows):
            self.db.append(FINALS, revision, parts, int(_ends(block)[-1]))


def _blocks(rows: pa.Table | None) -> Iterable[tuple[pa.Table, list[Part]]]:
    """Each as it is, and packed."""
    blocks = [rows.slice(start, BLOCK) for start in range(0, len(rows), BLOCK)] if rows else []
    return in_parallel(lambda block: (block, list(pack(block))), blocks)


def _ends(rows: pa.Table) -> Ints:
    return np.asarray(
        rows[CLOSED_AT if CLOSED_AT in rows.column_names else "window_end"].cast(pa.int64())
    )
