"""Files, folders, globs and standard input as a source."""

import glob
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

from qtf_connectors.formats import read_records
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records import Records

STDIN = "-"
SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")


class FileSource:
    """Reads files in the order given; those of a folder or a glob go by name."""

    def __init__(self, places: Sequence[str], outputs: Sequence[Path] = ()) -> None:
        """A folder or a glob never includes what is in the `outputs` folders."""
        self.passed_over: list[Path] = []  # in folders, and of no format that we read
        self._outputs = [folder.resolve() for folder in outputs]
        files: dict[Path | None, Path | None] = {}
        for place in places:
            for path in [None] if place == STDIN else self._expand(place):
                files.setdefault(path and path.resolve(), path)  # named twice is read once
        self._files = list(files.values())
        regular = all(path is not None and path.is_file() for path in self._files)
        self._total = sum(path.stat().st_size for path in self._files if path) if regular else 0
        self._done = self._position = 0

    def batches(self, size: int) -> Iterator[Records]:
        for path in self._files:
            if path is None:
                yield from read_records(cast(io.BufferedReader, sys.stdin.buffer), "stdin", size)
                continue
            with _open(path) as file:
                length = os.fstat(file.fileno()).st_size
                for records in read_records(file, _display(path), size):
                    if records.share is not None:
                        self._position = round(records.share * length)
                    elif self._total:
                        self._position = length if file.closed else file.tell()
                    yield records
            self._done, self._position = self._done + length, 0

    def progress(self) -> float | None:
        return (self._done + self._position) / self._total if self._total else None

    def _expand(self, place: str) -> list[Path]:
        path = Path(place).expanduser()
        if path.exists() and not path.is_dir():
            return [path]
        if path.is_dir():
            found = self._in_folder(path)
        elif matches := sorted(map(Path, glob.glob(str(path), recursive=True))):  # noqa: PTH207
            found = []
            for match in matches:
                if not self._is_ignored(match):
                    found += self._in_folder(match) if match.is_dir() else [match]
        else:
            raise InputError(f"no file or folder matches {place}; check the path")
        if not found:
            raise InputError(
                f"{place} has no claims files; their names end in {', '.join(SUFFIXES)}"
            )
        return found

    def _in_folder(self, folder: Path) -> list[Path]:
        found = []
        for path in sorted(folder.iterdir()):
            if self._is_ignored(path):
                continue
            if path.is_dir():
                found += self._in_folder(path)
            elif path.name.lower().removesuffix(".gz").endswith(SUFFIXES):
                found.append(path)
            else:
                self.passed_over.append(path)
        return found

    def _is_ignored(self, path: Path) -> bool:
        return path.name.startswith((".", "_", "~$")) or path.resolve() in self._outputs


def _open(path: Path) -> io.BufferedReader:
    try:
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}") from error


def _display(path: Path) -> str:
    """A file's name need not be valid Unicode, but an origin must."""
    return os.fsencode(path).decode(errors="backslashreplace")
