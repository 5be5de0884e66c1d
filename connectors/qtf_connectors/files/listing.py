"""Expands files, folders and globs into the list of files to read."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from qtf_connectors.formats.names import SUFFIXES, has_suffix, is_temporary
from qtf_stream.claims.errors import InputError

OUTPUTS = {"rejects.jsonl", "summary.json", "updates"} | {
    f"{table}.{ending}" for table in ("truths", "abilities") for ending in ("parquet", "csv")
}


class Listing:
    """Lists the files in the order given. Those of a folder or a glob are sorted by name."""

    def __init__(self, places: Sequence[str], excluded: Sequence[Path], may_be_empty: bool) -> None:
        """No folder or glob includes the `excluded` files, or what is in such folders."""
        self.skipped: list[Path] = []  # in folders, and of no format that we read
        self._excluded = [folder.resolve() for folder in excluded]
        files: dict[Path, Path] = {}
        for place in places:
            found = self._expand(place, may_be_empty)
            if not (found or may_be_empty):
                endings = ", ".join(SUFFIXES)
                raise InputError(f"{place} has no claims files; their names end in {endings}")
            for path in found:
                files.setdefault(path.resolve(), path)  # named twice is read once
        self.files = list(files.values())
        parents = {path.parent for path in files if path.suffix == ".parquet"}
        for table in filter(is_delta_table, {up for one in parents for up in (one, *one.parents)}):
            raise InputError(
                f"{table} is a Delta Lake table, whose files still hold deleted rows; give that "
                "folder itself as a source"
            )

    def _expand(self, place: str, may_be_empty: bool) -> list[Path]:
        path = Path(place).expanduser()
        if path.exists():
            return self._in_folder(path) if path.is_dir() else [path]
        matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not (matches or may_be_empty):
            raise InputError(f"no file or folder matches {place}; check the path")
        # A glob that starts inside an excluded folder means to read from it.
        excluded = [folder for folder in self._excluded if folder not in path.resolve().parents]
        found = []
        for match in matches:
            inside = any(match.resolve().is_relative_to(folder) for folder in excluded)
            wild = [part for part in match.parent.parts if part not in path.parts]
            hidden = any(is_temporary(part) and not _is_partition(part) for part in wild)
            if not (inside or hidden or self._is_ignored(match)):
                found += self._in_folder(match) if match.is_dir() else [match]
        return found

    def _in_folder(self, folder: Path) -> list[Path]:
        found = []
        for path in sorted(folder.glob("*")):
            if self._is_ignored(path):
                continue
            if path.is_dir():
                found += self._in_folder(path)
            elif has_suffix(path.name, SUFFIXES):
                found.append(path)
            else:
                self.skipped.append(path)
        return found

    def _is_ignored(self, path: Path) -> bool:
        hidden = is_temporary(path.name) and not (_is_partition(path.name) and path.is_dir())
        if hidden or (path.name in OUTPUTS and path.parent.resolve() in self._excluded):
            return True
        return path.resolve() in self._excluded


def is_delta_table(folder: Path) -> bool:
    return os.path.isdir(folder / "_delta_log")  # noqa: PTH112  # which never raises


def _is_partition(folder: str) -> bool:
    """Recognise a Hive folder, whose value may end like a temporary file's name."""
    return "=" in folder and not folder.startswith(".")
