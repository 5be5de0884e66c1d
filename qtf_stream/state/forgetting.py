"""Erasing a worker from saved state."""

import json
import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.cells.arrays import text
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.lookups import Lookup
from qtf_stream.claims.records.base import dump_record
from qtf_stream.claims.records.documents import decode
from qtf_stream.claims.records.json_records import JsonRecords
from qtf_stream.claims.records.mapping import Mapping, listed
from qtf_stream.claims.records.reshape import column_of, shape
from qtf_stream.claims.records.transform import FAILED, ORIGINAL
from qtf_stream.state.format import CLAIMS, REJECTS, UNSORTED
from qtf_stream.state.history.history import History
from qtf_stream.state.journal import Journal

WITHHELD = "withheld, as this record also held claims by a worker who was forgotten"


class Erased(NamedTuple):
    claims: int
    rejects: int
    truths: int  # open rows that this changed


def forget(journal: Journal, worker: str) -> Erased:
    """Erase a worker in one transaction. The next run publishes the changes, and scrubs again."""
    if not worker.strip():
        raise InputError("the worker's name is empty; give it as the abilities table has it")
    engine, db = journal.engine(), journal.db
    claims, changes = engine.forget(worker)
    # One whose claims were all retracted is gone from the engine, but not yet from the log.
    logged = (rows["worker"] for _, _, rows in db.parts([CLAIMS, "abilities"], 0))
    named = claims or any(pc.index(workers, worker).as_py() >= 0 for workers in logged)
    with db.transaction():
        rejects = db.rewrite(REJECTS, RejectEraser(worker, journal.header.settings).edit)
        waiting = db.rewrite(UNSORTED, lambda rows: rows.filter(pc.field("worker") != worker))
        past = History(db).forget(worker)
        if not (named or rejects or waiting or past):
            raise InputError(f"the state has no worker called {worker!r}; check the spelling")
        if (table := engine.options.worker_table) and worker in table.rows:
            others = {name: row for name, row in table.rows.items() if name != worker}
            journal.set_lookups({"worker_table": Lookup(others)})
        journal.header.unscrubbed = True
        journal.republish_all(engine.results())
    journal.scrub()
    return Erased(max(claims, past) + waiting, rejects, len(changes["truths"]))


class RejectEraser:
    """Drops one worker's rejects, and takes its claims out of the records of other rejects."""

    def __init__(self, worker: str, settings: dict[str, str]) -> None:
        self._worker, self._is_column = worker, settings.get("wide") and not settings["worker"]
        given = {role: name or None for role, name in settings.items()}.get
        self._mapping = Mapping(given("task"), given("worker"), given("value"))
        spellings = {worker}
        for _ in range(2):  # JSON may be quoted in JSON
            dumps = (json.dumps(s, ensure_ascii=only) for s in spellings for only in (True, False))
            spellings |= {dump[1:-1] for dump in dumps}
        spellings |= {spelling.replace("/", r"\/") for spelling in spellings}
        self._mention = re.compile(rf"(?<![\w-])(?:{'|'.join(map(re.escape, spellings))})(?![\w-])")

    def edit(self, rejects: pa.Table) -> pa.Table:
        rows = (row | {"record": self._record(**row)} for row in rejects.to_pylist())
        kept = [row for row in rows if row["record"] is not None]
        return pa.Table.from_pylist(kept, rejects.schema)

    def _record(self, origin: str, reason: str, record: str) -> str | None:
        """What may remain of a reject's record, or None if the reject is this worker's."""
        if not self._mention.search(record):
            return record
        if reason.startswith(FAILED) or not isinstance(fields := decode(record.encode()), dict):
            return None  # it has no fields to go by, so the name is taken to be the worker's
        if self._is_column:
            fields.pop(self._worker, None)
            is_own = origin.endswith(f", column {listed([self._worker])}")
            return None if is_own else dump_record(list(fields), list(fields.values()))
        rows, _ = shape(JsonRecords([record.encode()], origin, "", [0]), self._mapping)
        workers = text(column_of((*self._mapping.names("worker"), "worker"), rows))[0].to_pylist()
        if not any(workers) and re.search(r"[$.\[]", self._mapping.worker or ""):
            return None  # likewise, as the path leads to nothing that was kept
        if self._worker not in workers:
            if self._mention.search(str(fields.pop(ORIGINAL, ""))):  # what a transform made it from
                return dump_record(list(fields), list(fields.values()))
            return record
        item = re.search(r", item (\d+)$", origin) if len(workers) > 1 else None
        return WITHHELD if item and self._worker not in workers[int(item[1]) - 1 :][:1] else None
