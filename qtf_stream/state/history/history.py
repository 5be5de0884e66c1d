"""The lasting history, which is written in the transaction of the commit that it is from."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import EXPLAINED, NO_TIME, Tables
from qtf_stream.engine.durations import now
from qtf_stream.engine.store.view import StoreView
from qtf_stream.model.numeric.arrays import Bools
from qtf_stream.state import format as fmt
from qtf_stream.state.database import Database, pack
from qtf_stream.state.history.buckets import Buckets
from qtf_stream.state.history.flags import FlagLog


class History:
    def __init__(self, db: Database, keeps_rejects: bool = False) -> None:
        """A journal keeps the rejects itself."""
        self.db, self._keeps_rejects, self.flags = db, keeps_rejects, FlagLog(db)
        self.rows = Buckets(db, fmt.PLACE_ROWS, ("task",))
        self.claims = Buckets(db, fmt.FINAL_CLAIMS, ("task", "worker"))

    def keep(self, revision: int, changes: Tables, store: StoreView) -> None:
        with self.db.transaction():
            self.keep_finals(revision, changes, store)
            if store.options.tracking and changes.get(EXPLAINED):
                self.flags.note_claims(changes[EXPLAINED])
            if changes.get("abilities"):
                time = now() if store.newest == NO_TIME else store.newest
                self.flags.note_abilities(changes["abilities"], time)
            self.flags.save(revision)
            if self._keeps_rejects and changes.get("rejects"):
                self.db.append(fmt.REJECTS, revision, pack(changes["rejects"]), store.clock)

    def keep_finals(self, revision: int, changes: Tables, store: StoreView) -> None:
        """A window counts as closed at its end, and a task at the frontier of its commit."""
        grid = store.options.windows

        def dated(rows: pa.Table) -> pa.Table:
            ends = np.full(len(rows), store.frontier or 0)
            if grid:
                ends = grid.end_of(np.asarray(rows["window_start"].cast("int64")))
            return rows.append_column(fmt.CLOSED_AT, pa.array(ends))

        if grid and (truths := changes.get("truths")):
            self.rows.add(revision, dated(truths.filter(truths["final"]).drop_columns("deleted")))
        if changes.get(EXPLAINED):
            self.claims.add(revision, dated(changes[EXPLAINED]))

    def keep_up(self, revision: int) -> None:
        for table in (self.rows, self.claims):
            table.keep_up(revision)

    def maintain(self, revision: int, horizon: int, clock: int | None) -> None:
        for table in (self.rows, self.claims):
            table.maintain(revision, horizon, clock)
        self.flags.maintain(revision, horizon)
        if self._keeps_rejects and horizon > NO_TIME:
            self.db.expire(fmt.REJECTS, horizon, clock)

    def forget(self, worker: str) -> int:
        """Returns how many of its claims were here."""
        self.flags.forget(worker)
        count = sum(map(len, self.claims.read("worker", worker)))
        self.claims.edit(
            lambda rows: rows.filter(pc.not_equal(rows["worker"], worker).fill_null(True))
        )
        return count

    def drop_finals(self, are_stale: Callable[[pa.Table], Bools]) -> None:
        for table in (self.rows, self.claims):
            table.edit(lambda rows: rows.filter(~are_stale(rows)))
