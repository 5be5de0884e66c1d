"""Reads a Delta Lake table by its log: the rows that it has, and then how they change."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError
from pyarrow import fs

from qtf_stream.claims.cells.arrays import to_objects
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records, Scope, TableRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Deliveries, Delivery, Positions, RunContext

POLL_SECONDS = 1.0
IDLE_SECONDS = 0.05
AFRESH = "read it with a new --state"


class DeltaSource:
    def __init__(self, folder: Path, context: RunContext, mapping: Mapping) -> None:
        self._folder, self._context, self._mapping = folder, context, mapping
        self._key = f"delta:{str(folder.resolve())!a}"

    def deliveries(self, size: int, positions: Positions) -> Deliveries:
        """A position has the version that was read, and any rows read on the way to the next."""
        at = positions.get(self._key, {"id": None, "version": None, "next": None, "rows": 0})
        while True:
            try:
                table = DeltaTable(self._folder, at["next"])
                if at["id"] not in (None, table.metadata().id):
                    raise InputError(f"{self._folder} is another table than was read; {AFRESH}")
                was_resumed = at["next"] is not None
                if table.version() != at["version"]:
                    at = at | {"id": table.metadata().id, "next": table.version()}
                    for records in self._changes(at["version"], table, size, at["rows"]):
                        at = at | {"rows": int(records.positions[-1])}
                        yield Delivery(records, {self._key: at})
                    at = at | {"version": at["next"], "next": None, "rows": 0}
                    yield Delivery(None, {self._key: at})
            except (DeltaError, OSError, pa.ArrowException) as error:
                advice = "export it as Parquet" if at["version"] is None else AFRESH
                raise InputError(
                    f"the Delta Lake table {self._folder} cannot be read "
                    f"({str(error).strip()[:300]}); {advice}"
                ) from error
            if not (self._context.follow or was_resumed):
                return
            due = time.monotonic() + POLL_SECONDS * (not was_resumed)
            while time.monotonic() < due:
                yield Delivery(None, {}, backlog=())
                time.sleep(IDLE_SECONDS)

    def progress(self) -> None:
        return None

    def _changes(
        self, version: int | None, table: DeltaTable, size: int, after: int
    ) -> Iterator[Records]:
        """Yield the rows that have gone since a version, and then those that have come."""
        old = {} if version is None else self._files(DeltaTable(self._folder, version))
        new = self._files(table)
        gone, come = (
            [f for p, f in old.items() if p not in new],
            [f for p, f in new.items() if p not in old],
        )
        name, count = f"{self._folder}, version {table.version()}", 0
        scope = Scope(lambda: (TableRecords(t, name, range(len(t))) for t in _tables(come, size)))
        for files, others in ((gone, come), (come, gone)):
            for rows in _without(_tables(files, size), _tables(others if files else (), size)):
                if files is gone and not self._mapping.id:
                    raise InputError(
                        f"rows of {self._folder} have been deleted or changed since they were "
                        f"read, and only --id can say which claims they were; {AFRESH}, and --id"
                    )
                skipped, count = max(after - count, 0), count + len(rows)
                if rows := rows[skipped:]:
                    records = TableRecords(rows, name, range(count - len(rows) + 1, count + 1))
                    records.are_deleted, records.scope = files is gone, scope
                    yield records

    def _files(self, table: DeltaTable) -> dict[str, Any]:
        """Return each file of a version as a data set, the oldest first."""
        local = fs.SubTreeFileSystem(str(self._folder.resolve()), fs.LocalFileSystem())
        whole, actions = table.to_pyarrow_dataset(filesystem=local), table.get_add_actions()
        added = pa.table(actions).select(["path", "modification_time"]).to_pylist()
        times = {unquote(one["path"]): one["modification_time"] for one in added}
        parts = sorted(whole.get_fragments(), key=lambda one: (times.get(one.path, 0), one.path))
        return {one.path: type(whole)([one], whole.schema, whole.format, local) for one in parts}


def _tables(files: Iterable[Any], size: int) -> Iterator[pa.Table]:
    for file in files:
        for batch in file.to_batches(batch_size=size, use_threads=False):
            yield pa.Table.from_batches([batch])


def _without(tables: Iterable[pa.Table], others: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Drop the rows that were only moved from one file to another, as a deletion moves the rest."""
    moved = Counter(digest for table in others for digest in _digests(table))
    for table in tables:
        if moved:
            is_kept = []
            for digest in _digests(table):
                is_kept.append(moved[digest] <= 0)
                moved[digest] -= 1
            table = table.filter(pa.array(is_kept, pa.bool_()))
        if table:
            yield table


def _digests(table: pa.Table) -> Iterator[bytes]:
    for cells in zip(*map(to_objects, table.columns), strict=True):
        row = [pair for pair in zip(table.column_names, cells, strict=True) if pair[1] is not None]
        yield blake2b(ascii(row).encode(), digest_size=16).digest()
