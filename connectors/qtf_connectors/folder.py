"""A folder as a sink."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from qtf_connectors.files import SUFFIXES
from qtf_connectors.writers import json_lines, write_csv
from qtf_stream.claims.batch import Tables
from qtf_stream.claims.errors import InputError


class FolderSink:
    """Writes the results, `rejects.jsonl` and `summary.json`. A failed run replaces none."""

    def __init__(self, folder: Path, file_format: str) -> None:
        self._folder, self._format = folder, file_format
        self._created = not folder.exists()
        make_folder(folder)
        self._drafts = Drafts()
        self._rejects = self._drafts.open(folder / "rejects.jsonl")

    def publish(self, changes: Tables) -> None:
        if "rejects" in changes:
            self._rejects.writelines(json_lines(changes["rejects"]))

    def finish(self, results: Callable[[], Tables], summary: Mapping[str, object]) -> None:
        for name, table in results().items():
            self._drafts.write_table(self._folder / f"{name}.{self._format}", table)
        text = json.dumps(summary, indent=2) + "\n"
        self._drafts.open(self._folder / "summary.json").write(text.encode())
        self._drafts.commit()

    def close(self) -> None:
        self._drafts.discard()
        if self._created:
            with suppress(OSError):
                self._folder.rmdir()  # only if it is empty


class Drafts:
    """Files written under hidden names, and renamed only when all are whole."""

    def __init__(self) -> None:
        self._files: dict[Path, IO[bytes]] = {}

    def open(self, path: Path) -> IO[bytes]:
        self._files[path] = path.with_name(f".{path.name}.{os.getpid()}.tmp").open("wb")
        return self._files[path]

    def write_table(self, path: Path, table: pa.Table) -> None:
        if path.suffix == ".csv":
            write_csv(table, self.open(path))
        else:
            pq.write_table(table, self.open(path), write_page_checksum=True)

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
    drafts = Drafts()
    try:
        for name, table in tables.items():
            drafts.write_table(folder / name, table)
        drafts.commit()
    finally:
        drafts.discard()
