"""The SQLite file: its lock, its format version, and checksummed JSON and Arrow values."""

import json
import sqlite3
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
from crc32c import crc32c

from qtf_stream.claims.errors import InputError
from qtf_stream.state.format import CLOSED_SCHEMA, FILE, SCHEMA, VERSION

PART_ROWS = 100_000
NAMES_AT_ONCE = 500  # well within the parameters that any SQLite allows
PART_COST = 100  # reading a part at all costs about as much as this many rows

Part = tuple[int, memoryview]  # a number of rows, and those rows as compressed Arrow


class Listed(NamedTuple):
    """A part that has not been read."""

    key: int
    name: str
    revision: int
    rows: int
    time: int | None


def pack(table: pa.Table) -> Iterator[Part]:
    for start in range(0, len(table), PART_ROWS):
        rows, buffer = table.slice(start, PART_ROWS), pa.BufferOutputStream()
        codec, large = pa.Codec("zstd", -1), len(rows) > 10_000
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=large)
        with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
            writer.write_table(rows)
        yield len(rows), memoryview(buffer.getvalue())


class Database:
    """One connection, which holds the file's lock until it is closed or its process dies.

    Other threads may read. They wait on `lock` while a transaction is open.
    """

    version: int  # of its format

    def __init__(self, folder: Path | None, create: bool) -> None:
        """With no folder it is a temporary file, which is gone when the process is."""
        self.folder, self.lock = folder or Path(tempfile.gettempdir()), threading.RLock()
        if folder and create:
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"{folder} cannot hold state: {error.strerror}") from error
        elif folder and not (folder / FILE).is_file():
            raise InputError(f"{folder} holds no saved state; check the path")
        with self._explained():
            path = folder / FILE if folder else ""
            self._sql = sqlite3.connect(
                path, timeout=0, isolation_level=None, check_same_thread=False
            )
            self.close = weakref.finalize(self, self._sql.close)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A transaction, unless one is open already."""
        if self._sql.in_transaction:
            yield
            return
        with self._explained(), self._sql:
            self._sql.execute("BEGIN")
            yield

    def facts(self, kind: str) -> dict[str, Any]:
        with self._explained():
            query = "SELECT key, json, checksum FROM facts WHERE kind = ?"
            rows = self._sql.execute(query, [kind]).fetchall()
        if any(checksum != crc32c(f"{key}{text}".encode()) for key, text, checksum in rows):
            raise self._damaged(f"its {kind} fails its checksum")
        return {key: json.loads(text) for key, text, _ in rows}

    def put_facts(self, kind: str, facts: Mapping[str, Any]) -> None:
        """A fact that is None is deleted."""
        for key, value in facts.items():
            if value is None:
                self._sql.execute("DELETE FROM facts WHERE kind = ? AND key = ?", (kind, key))
                continue
            text = json.dumps(value)
            row = kind, key, text, crc32c(f"{key}{text}".encode())
            self._sql.execute("REPLACE INTO facts VALUES (?, ?, ?, ?)", row)

    def append(self, name: str, revision: int, parts: Iterable[Part], time: int | None) -> int:
        """Add parts under a name. Returns the cost, in rows, of reading them."""
        weight = 0
        for rows, data in parts:
            row = name, revision, rows, time, crc32c(data), data
            self._sql.execute("INSERT INTO parts VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            weight += rows + PART_COST
        return weight

    def parts(self, names: Sequence[str], after: int) -> Iterator[tuple[str, int, pa.Table]]:
        """Each part's name, revision and rows, in the order written."""
        keys = self._keys(f"{_among(names)} AND revision > ? ORDER BY id", *names, after)
        return map(self._read, keys)

    def merged_parts(self, name: str, after: int) -> Iterator[pa.Table]:
        """The rows of these parts, with small ones put together."""
        run: list[pa.Table] = []
        rows = 0
        for _, _, table in self.parts([name], after):
            if run and (rows >= PART_ROWS or table.schema != run[0].schema):
                yield pa.concat_tables(run)
                run, rows = [], 0
            run.append(table)
            rows += len(table)
        if run:
            yield pa.concat_tables(run)

    def by_time(self, name: str) -> Iterator[pa.Table]:
        return (self._read(key)[2] for key in self._keys("name = ? ORDER BY time, id", name))

    def listing(self, name: str, since: int | None = None, most: int = -1) -> list[Listed]:
        """The last so many parts as written or, given a time, those since then in its order."""
        query = "SELECT id, name, revision, rows, time FROM parts WHERE name = ? "
        query += (
            "ORDER BY revision DESC, id DESC LIMIT ?"
            if since is None
            else "AND time >= ? ORDER BY time DESC, id DESC"
        )
        with self._explained():
            found = self._sql.execute(query, (name, most if since is None else since)).fetchall()
        return [Listed(*row) for row in reversed(found)]

    def fetch(self, part: Listed) -> pa.Table | None:
        """Its rows, or None if it has been deleted since it was listed."""
        with self._explained():
            query = "SELECT checksum, arrow FROM parts WHERE id = ? AND name = ? AND revision = ?"
            found = self._sql.execute(query, part[:3]).fetchall()
        return self._unpack(part.name, part.revision, *found[0]) if found else None

    def names_under(self, prefix: str) -> list[str]:
        with self._explained():
            query = "SELECT DISTINCT name FROM parts WHERE name GLOB ?"
            return [name for (name,) in self._sql.execute(query, [f"{prefix}*"])]

    def expire_under(self, prefix: str, horizon: int) -> None:
        query = "DELETE FROM parts WHERE name >= ? AND name < ? AND time <= ?"
        self._sql.execute(query, (prefix, f"{prefix}~", horizon))

    def any_before(self, name: str, time: int) -> bool:
        return bool(self._keys("name = ? AND time < ? LIMIT 1", name, time))

    def expire(self, name: str, horizon: int, now: int | None) -> None:
        """Delete the parts up to a time. Those that have none are given the present."""
        with self.transaction():
            self._sql.execute(
                "UPDATE parts SET time = ? WHERE name = ? AND time IS NULL", (now, name)
            )
            self._sql.execute("DELETE FROM parts WHERE name = ? AND time <= ?", (name, horizon))

    def take_small(self, name: str, rows: int, many: int) -> list[pa.Table]:
        """Remove the parts with fewer rows than this, if there are so many."""
        keys = self._keys("name = ? AND rows < ? ORDER BY id", name, rows)
        tables = [self._read(key)[2] for key in keys] if len(keys) >= many else []
        self._sql.executemany("DELETE FROM parts WHERE id = ?", zip(keys[: len(tables)]))
        return tables

    def rewrite(self, name: str, edit: Callable[[pa.Table], pa.Table]) -> int:
        """Edit each of these parts in place. Returns how many rows went."""
        gone = 0
        for key in self._keys("name = ?", name):
            table = self._read(key)[2]
            gone += len(table) - len(edited := edit(table))
            if not edited:
                self._sql.execute("DELETE FROM parts WHERE id = ?", [key])
            for rows, data in () if edited.equals(table) else pack(edited):
                query = "UPDATE parts SET rows = ?, checksum = ?, arrow = ? WHERE id = ?"
                self._sql.execute(query, (rows, crc32c(data), data, key))
        return gone

    def weight(self, names: Sequence[str]) -> int:
        """The cost, in rows, of reading these parts."""
        with self._explained():
            query = f"SELECT total(rows + {PART_COST}) FROM parts WHERE {_among(names)}"
            return int(self._sql.execute(query, names).fetchone()[0])

    def drop(self, names: Sequence[str]) -> None:
        """Delete the parts and the facts that have these names."""
        self._sql.execute(f"DELETE FROM parts WHERE {_among(names)}", names)
        self._sql.execute(f"DELETE FROM facts WHERE {_among(names, 'kind')}", names)

    def add_names(self, tasks: Sequence[str]) -> None:
        """Note that these tasks are closed."""
        with self.transaction():
            self._sql.executemany("INSERT OR IGNORE INTO closed VALUES (?)", zip(tasks))

    def find_names(self, tasks: Sequence[str]) -> list[str]:
        found = []
        with self._explained():
            for start in range(0, len(tasks), NAMES_AT_ONCE):
                some = tasks[start : start + NAMES_AT_ONCE]
                query = f"SELECT task FROM closed WHERE {_among(some, 'task')}"
                found += [task for (task,) in self._sql.execute(query, some)]
        return found

    def all_names(self) -> Iterator[list[str]]:
        with self._explained():
            cursor = self._sql.execute("SELECT task FROM closed")
            while rows := cursor.fetchmany(PART_ROWS):
                yield [task for (task,) in rows]

    def drop_names(self) -> None:
        self._sql.execute("DELETE FROM closed")

    def mark_upgraded(self) -> None:
        """Call it in the transaction that brings the contents to the present format."""
        self._sql.execute(CLOSED_SCHEMA)
        self._sql.execute(f"PRAGMA user_version = {VERSION}")
        self.version = VERSION

    def shrink(self) -> None:
        with self._explained():
            self._sql.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    @property
    def half_empty(self) -> bool:
        with self._explained():
            query = "SELECT * FROM pragma_freelist_count, pragma_page_count"
            free, pages = self._sql.execute(query).fetchone()
        return bool(2 * free > pages)

    def vacuum(self) -> None:
        """Write the file afresh, as free space within it keeps old bytes."""
        with self._explained():
            self._sql.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def _keys(self, condition: str, *values: object) -> list[int]:
        with self._explained():
            found = self._sql.execute(f"SELECT id FROM parts WHERE {condition}", values)
            return [key for (key,) in found]

    def _read(self, key: int) -> tuple[str, int, pa.Table]:
        with self._explained():
            query = "SELECT name, revision, checksum, arrow FROM parts WHERE id = ?"
            name, revision, checksum, data = self._sql.execute(query, [key]).fetchone()
        return name, revision, self._unpack(name, revision, checksum, data)

    def _unpack(self, name: str, revision: int, checksum: int, data: bytes) -> pa.Table:
        if crc32c(data) != checksum:
            raise self._damaged(f"the {name} of revision {revision} fail their checksum")
        return pa.ipc.open_stream(data).read_all()

    def _prepare(self) -> None:
        self._sql.execute("PRAGMA locking_mode = EXCLUSIVE")
        (version,) = self._sql.execute("PRAGMA user_version").fetchone()
        if version > VERSION:
            raise InputError(
                f"the state in {self.folder} has format version {version}, and this qtf-stream "
                f"reads up to {VERSION}; upgrade qtf-stream"
            )
        if version == 0:
            self._sql.executescript("PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL;")
        self._sql.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = OFF;"
            "BEGIN EXCLUSIVE; COMMIT;"
        )
        if version == 0:
            self._sql.executescript(SCHEMA)
        self.version = version or VERSION

    def _damaged(self, cause: str) -> InputError:
        return InputError(
            f"the state in {self.folder} is damaged: {cause}. "
            "Restore it from a backup, or read the sources again into a new folder"
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorname", "SQLITE_CORRUPT")
            if code.startswith("SQLITE_BUSY"):
                raise InputError(
                    f"the state in {self.folder} is in use by another process; stop that first"
                ) from error
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(str(error)) from error
            raise OSError(
                f"the state in {self.folder} cannot be written: {error}. It is whole up to its "
                "last commit; check the disk's free space and permissions, and run again"
            ) from error


def _among(names: Sequence[str], column: str = "name") -> str:
    return f"{column} IN ({', '.join('?' * len(names))})"
