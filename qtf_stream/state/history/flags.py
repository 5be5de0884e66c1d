"""When each flag was raised and cleared.

An *interval* is one flag on one worker: as it was published, with no task, or as its final claims
on one task bore it. The second kind shows even a flag that came and went within one batch. A row is
saved when an interval begins and again when it ends.
"""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT, last_rows
from qtf_stream.state.database import Database, pack
from qtf_stream.state.format import FLAG_INTERVALS, FLAGS

MOST_INTERVALS = 50_000  # that have ended are kept
MOST_PARTS = 100

Interval = dict[str, Any]


class FlagLog:
    def __init__(self, db: Database) -> None:
        self._db, self._saved = db, list[Interval]()
        self._open: dict[str, dict[str | None, Interval]] = {}  # by worker, and then by task
        rows = self.read()
        for row in rows.filter(rows["cleared"].is_null()).to_pylist():
            self._open.setdefault(row["worker"], {})[row["task"]] = row
        self._first_end: int | None = pc.min(rows["cleared"]).as_py()

    def read(self) -> pa.Table:
        """Every interval, in its last form. Any thread may call this."""
        with self._db.lock:
            tables = [rows for _, _, rows in self._db.parts([FLAGS], -1)]
        rows = pa.concat_tables([FLAG_INTERVALS.empty_table(), *tables])
        return last_rows(rows, ["worker", "task", "flag", "raised"])

    def note_claims(self, claims: pa.Table) -> None:
        """These are the claims of windows that have become final."""
        claims = self._of_interest(claims).sort_by("window_start")
        columns = (
            *claims.select(["worker", "task", "flag"]).columns,
            _micros(claims, "window_start"),
        )
        for worker, task, flag, time in zip(*(c.to_pylist() for c in columns), strict=True):
            self._see(worker, task, flag, time, time)

    def note_abilities(self, abilities: pa.Table, now: int) -> None:
        rows = self._of_interest(abilities)
        flags = pc.if_else(rows["deleted"], None, rows["flag"])
        columns = rows["worker"], flags, _micros(rows, "flagged_since"), rows["copy_of"]
        for worker, flag, since, twin in zip(*(c.to_pylist() for c in columns), strict=True):
            if flag is None and None in self._open.get(worker, ()):
                for task in list(self._open[worker]):  # it may never report on them again
                    self._see(worker, task, None, now, now)
            self._see(worker, None, flag, now if since is None else since, now, twin)

    def save(self, revision: int) -> None:
        rows, self._saved = pa.Table.from_pylist(self._saved, FLAG_INTERVALS), []
        self._db.append(FLAGS, revision, pack(rows), None)

    def maintain(self, revision: int, horizon: int) -> None:
        """Keep each interval once, and none that had ended by the horizon."""
        has_expired = self._first_end is not None and self._first_end <= horizon
        if not (has_expired or len(self._db.listing(FLAGS)) > MOST_PARTS):
            return
        rows = self.read()
        ended = rows.filter(pc.field("cleared") > horizon).sort_by("cleared")[-MOST_INTERVALS:]
        kept = pa.concat_tables([ended, rows.filter(rows["cleared"].is_null())])
        self._first_end = pc.min(ended["cleared"]).as_py()
        with self._db.transaction():
            self._db.drop([FLAGS])
            self._db.append(FLAGS, revision, pack(kept), None)

    def forget(self, worker: str) -> None:
        def without(rows: pa.Table) -> pa.Table:
            twins = pc.if_else(pc.equal(rows["copy_of"], worker), None, rows["copy_of"])
            rows = rows.set_column(rows.column_names.index("copy_of"), "copy_of", twins)
            return rows.filter(pc.field("worker") != worker)

        self._db.rewrite(FLAGS, without)

    def _of_interest(self, rows: pa.Table) -> pa.Table:
        """Those of the workers who have a flag here, or had one before."""
        flagged = rows["worker"].filter(rows["flag"].is_valid()).drop_null().unique()
        workers = pa.concat_arrays([flagged, pa.array(list(self._open), TEXT)])
        return rows.filter(pc.is_in(rows["worker"], workers)) if len(workers) else rows[:0]

    def _see(
        self,
        worker: str,
        task: str | None,
        flag: str | None,
        since: int,
        now: int,
        twin: Any = None,
    ) -> None:
        own = self._open.get(worker, {})
        if flag == (old := own.get(task, {})).get("flag"):
            return
        if old:
            self._saved.append(own.pop(task) | {"cleared": (end := max(now, old["raised"]))})
            self._first_end = min(end, self._first_end or end)
        if flag:
            own[task] = {
                "worker": worker,
                "task": task,
                "flag": flag,
                "copy_of": twin,
                "raised": since,
            }
            self._saved.append(own[task])
        if own:
            self._open[worker] = own
        else:
            del self._open[worker]


def _micros(rows: pa.Table, column: str) -> pa.ChunkedArray:
    return rows[column].cast(pa.int64())
