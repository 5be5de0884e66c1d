"""Writes results to a folder, replacing its files atomically."""

import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qtf_connectors.formats.names import SUFFIXES
from qtf_connectors.formats.writers import json_lines, write_csv
from qtf_stream.claims.batch import ADDED_COLUMNS, TIME, Tables
from qtf_stream.claims.errors import InputError
from qtf_stream.pipeline.protocols import GetResults, Summary

PART_ROWS = 250_000
GROUP_ROWS = 200_000  # of results that are read from disk as they are written
ESTIMATES = ("truth", "lower", "upper", *ADDED_COLUMNS)

# Gives the time that new parts are dated by, and the time up to which none is kept.
Ages: TypeAlias = Callable[[], tuple[int | None, int | None]]


class FolderSink:
    """Writes the results, `rejects.jsonl` and `summary.json` at the end, or not at all.

    A `live` one writes them at every flush, with the changed rows as parts under `updates/`.
    """

    def __init__(
        self, folder: Path, file_format: str, live: Ages | None, rejects: Iterable[pa.Table] = ()
    ) -> None:
        """`rejects` are those of earlier runs."""
        self._folder, self._format, self._live = folder, file_format, live
        self._created = not folder.exists()
        make_folder(folder)
        self._lock = _lock(folder)
        self._writer = AtomicWriter()
        self._rejects = self._writer.open(folder / "rejects.jsonl")
        self._updates: dict[str, list[pa.Table]] = defaultdict(list)
        self._stale = True
        for table in rejects:
            self._rejects.writelines(json_lines(table))

    def publish(self, changes: Tables) -> None:
        self._stale = True
        for name, table in changes.items():
            if name == "rejects":
                self._rejects.writelines(json_lines(table))
            elif self._live:
                self._updates[name].append(table)
                if sum(map(len, self._updates[name])) > PART_ROWS:
                    self._write_updates()

    def flush(self, results: GetResults, summary: Summary, last: bool) -> None:
        if not (last or (self._live and self._stale)):
            return
        self._write_updates()
        for name, table in results().items():
            self._writer.write_table(self._folder / f"{name}.{self._format}", table)
        text = json.dumps(summary, indent=2) + "\n"
        self._writer.open(self._folder / "summary.json").write(text.encode())
        self._writer.commit()
        self._rejects.close()
        self._rejects, self._stale = (self._folder / "rejects.jsonl").open("ab"), False

    def close(self) -> None:
        self._writer.discard()
        with suppress(OSError):
            self._rejects.close()
            if self._created:
                self._folder.rmdir()  # only if it is empty
        if self._lock is not None:
            os.close(self._lock)

    def _write_updates(self) -> None:
        clock, horizon = self._live() if self._live else (None, None)
        while self._updates:
            name, parts = self._updates.popitem()
            table = pa.concat_tables(parts)
            # Names sort in order of publication. Rows that are sent again repeat under another.
            stem = f"{table['epoch'][0]}-{table['revision'][-1].as_py():012}-{time.time_ns()}"
            if horizon is not None and "window_end" in table.column_names:
                table = table.filter(pc.greater(table["window_end"], pa.scalar(horizon, TIME)))
            file = f"{stem}_{clock or 0}.{self._format}"
            write_tables(self._folder / "updates" / name, {file: table})
        if horizon is None:
            return
        for part in self._folder.glob("updates/*/*_*"):
            with suppress(ValueError):  # it is not one of ours
                if int(part.stem.rpartition("_")[2]) <= horizon:
                    part.unlink(missing_ok=True)


def _lock(folder: Path) -> int | None:
    """Return a descriptor that keeps other runs out of the folder, until it is closed."""
    if sys.platform == "win32":  # where a folder cannot be opened
        return None
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise InputError(
            f"another run is writing to {folder}; stop that first, or give another --out"
        ) from None
    except OSError:  # some network file systems have no locks on folders
        pass
    return descriptor


class AtomicWriter:
    """Writes files under hidden names, and renames them only when all are complete."""

    def __init__(self) -> None:
        self._files: dict[Path, IO[bytes]] = {}

    def open(self, path: Path) -> IO[bytes]:
        self._files[path] = path.with_name(f".{path.name}.tmp").open("wb")
        return self._files[path]

    def write_table(self, path: Path, table: pa.Table | pa.RecordBatchReader) -> None:
        file, groups = (self.open(path), [table] if isinstance(table, pa.Table) else _groups(table))
        if path.suffix == ".csv":
            for number, rows in enumerate(groups):
                write_csv(rows, file, header=not number)
            return
        # Estimates hardly repeat, and looking for repeats among them would take most of the time.
        repeating = [field.name for field in table.schema if field.name not in ESTIMATES]
        settings = {"use_dictionary": repeating, "write_page_checksum": True}
        with pq.ParquetWriter(file, table.schema, **settings) as parquet:
            for rows in groups:
                parquet.write_table(rows)

    def commit(self) -> None:
        for file in self._files.values():
            file.flush()
            os.fsync(file.fileno())
            file.close()
        for path, file in self._files.items():
            Path(file.name).replace(path)
        self._files.clear()

    def discard(self) -> None:
        for file in self._files.values():
            with suppress(OSError):
                file.close()
            Path(file.name).unlink(missing_ok=True)
        self._files.clear()


def _groups(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    batches, rows = [], 0
    for batch in reader:
        batches.append(batch)
        if (rows := rows + len(batch)) >= GROUP_ROWS:
            yield pa.Table.from_batches(batches)
            batches, rows = [], 0
    yield pa.Table.from_batches(batches, reader.schema)


def make_folder(folder: Path) -> None:
    if folder.suffix.lower() in SUFFIXES and not folder.is_dir():
        raise InputError(f"--out takes a folder, and {folder} looks like a file; drop the ending")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"{folder} cannot be made a folder: {error.strerror}; change --out"
        ) from error
    if not os.access(folder, os.W_OK):
        raise InputError(f"{folder} is not writable; change --out")


def write_tables(folder: Path, tables: Mapping[str, pa.Table]) -> None:
    """Write tables by file name, all or none."""
    make_folder(folder)
    writer = AtomicWriter()
    try:
        for name, table in tables.items():
            writer.write_table(folder / name, table)
        writer.commit()
    finally:
        writer.discard()
