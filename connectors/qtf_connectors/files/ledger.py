"""The ledger: how far each file has been read, and what content that was.

An entry follows its content. When a file is moved or rotated, the entry goes with it, and the name
that it leaves behind is free for a new file.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from qtf_connectors.files.bounded import BoundedFile
from qtf_connectors.formats.names import SUFFIXES, fields_of, has_suffix
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.pipeline.protocols import Positions

# An entry is saved state, so its keys keep their spellings. It has the file's `stamp` (size and
# date), the `length` and `checksum` of the bytes being read, digests of their `first` two lines and
# their `last`, the `row` reached in them, and whether that is the end (`done`). CSV and JSON Lines
# that were once read to the end also have `resume`: the byte `offset` of that end, the `rows`
# before it, and the `votes` and `applied` conventions of their `Scope`.
Entry: TypeAlias = dict[str, Any]
NEW_ENTRY: Entry = {"stamp": [], "length": 0, "checksum": 0, "row": 0, "done": False}

PREFIX = "file:"
LOST = "\n"  # parts a path from the digest of content that has left it, for somewhere unknown
NUMBERED = re.compile(r"[.-]\d[\d-]*")  # what a rotation adds after a name's ending


class Ledger:
    """Each method that changes it returns the change, which is to be committed."""

    def __init__(self, positions: Positions, mapping: Mapping) -> None:
        # A transform may not ask for $file at all, and must not make a moved file count twice.
        self._entries, self._mapping = positions, replace(mapping, transform=None)
        self._index: defaultdict[object, set[str]] = defaultdict(set)  # by `first` and by stamp
        for key in self._keys():
            self._put(key, positions[key])

    def __getitem__(self, path: Path) -> Entry:
        return self._entries.get(key_of(path)) or NEW_ENTRY

    def update(self, path: Path, **changes: object) -> Positions:
        return self._put(key_of(path), self[path] | changes)

    def recognise(self, path: Path, file: BoundedFile, stamp: list[int]) -> Positions:
        """Give a file that is not what its name's entry says the entry of its content, if any."""
        own, marks = key_of(path), (*file.first_lines(file.length), tuple(stamp))
        for key in sorted(set().union(*(self._index.get(mark, ()) for mark in marks)) - {own}):
            entry, origin = self._entries.get(key), _path_of(key)
            # The same rows mean something else under another Hive partition, or another $file.
            theirs, ours = (fields_of(name, self._mapping) for name in (str(origin), own))
            if not (entry and entry["row"]) or theirs != ours:
                continue
            is_there = LOST not in key and _holds(origin, entry)
            if not is_there and file.holds(entry):
                return self._move(key, path)
            if _is_rotation(path, origin) and _is_copy(file, origin if is_there else None, entry):
                return self.release(path) | self._put(own, _copy(stamp))
            if is_there and _is_rotation(origin, path) and file.holds(entry):  # its copy came first
                return self._move(key, path) | self._put(key, _copy(entry["stamp"]))
        return {}

    def follow_rotation(self, path: Path) -> Positions:
        """Find the file beside this one that now has its content, and move the entry there."""
        for other in sorted(path.parent.iterdir()):
            if _is_rotation(other, path) and _holds(other, self[path]):
                return self._move(key_of(path), other)
        return {}

    def rotations(self, path: Path) -> list[tuple[int, int, Path]]:
        """The date, size and path of each file that has left this name since it was last seen."""
        found, stamp = [], self[path]["stamp"]
        for other in path.parent.iterdir() if stamp else ():
            if _is_rotation(other, path) and (_is_numbered(other, path) or self[other]["row"]):
                with suppress(FileNotFoundError):
                    status = other.stat()
                    found += [(status.st_mtime_ns, status.st_size, other)]
        return sorted(one for one in found if one[0] >= stamp[1])

    def release(self, path: Path) -> Positions:
        """Free a name. Its entry is kept apart, as its content may yet turn up."""
        key, entry = key_of(path), self[path]
        lost = self._put(f"{key}{LOST}{entry['checksum']}", entry) if entry["row"] else {}
        return lost | self._put(key, None)

    def gone(self) -> Iterator[str]:
        """The keys of content that is no more. An empty folder may be a lost mount, and is left.

        So is a name that has been rotated and not yet used again, as its last rows may be unread.
        """
        names_in = cache(_unnumbered_names)
        for key in self._keys():
            with suppress(OSError):
                path = _path_of(key)
                if LOST in key or not path.exists():
                    names = names_in(next(folder for folder in path.parents if folder.exists()))
                    if names and (LOST in key or path.name not in names):
                        yield key

    def drop(self, keys: list[str]) -> Positions:
        return {key: self._put(key, None)[key] for key in keys}

    def _move(self, key: str, path: Path) -> Positions:
        """After a rotation, the old name keeps its stamp, by which later rotations are found."""
        entry = self._entries[key]
        is_rotated = LOST not in key and _is_rotation(path, _path_of(key))
        left = NEW_ENTRY | {"stamp": entry["stamp"]} if is_rotated else None
        return self.release(path) | self._put(key, left) | self._put(key_of(path), entry)

    def _put(self, key: str, entry: Entry | None) -> Positions:
        for mark in _marks(self._entries.pop(key, None)):
            self._index[mark].discard(key)
            if not self._index[mark]:
                del self._index[mark]
        if entry:
            self._entries[key] = entry
        for mark in _marks(entry):
            self._index[mark].add(key)
        return {key: entry}

    def _keys(self) -> list[str]:
        return [key for key, entry in self._entries.items() if key.startswith(PREFIX) and entry]


def key_of(path: Path) -> str:
    return PREFIX + display(path.resolve())


def display(path: Path) -> str:
    """Return a path as valid Unicode, which an origin must be and a file's name need not."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _path_of(key: str) -> Path:
    return Path(key.removeprefix(PREFIX).partition(LOST)[0])


def _copy(stamp: list[int]) -> Entry:
    """The entry of a file whose rows are all read from another."""
    return NEW_ENTRY | {"stamp": stamp, "done": True}


def _unnumbered_names(folder: Path) -> set[str]:
    return {re.sub(f"{NUMBERED.pattern}$", "", path.name) for path in folder.iterdir()}


def _marks(entry: Entry | None) -> list[object]:
    """An entry from format 1 has only its stamp to be found by."""
    return [entry.get("first") or tuple(entry["stamp"])] if entry and entry["row"] else []


def _holds(path: Path, entry: Entry) -> bool:
    with suppress(OSError):
        if path.is_file():
            with BoundedFile(path, path.stat().st_size) as file:
                return file.holds(entry)
    return False


def _is_rotation(path: Path, origin: Path) -> bool:
    """Whether it is named as claims-1.csv and claims.csv.1 are after claims.csv."""
    stem = origin.name.partition(".")[0]
    rest = path.name.removeprefix(stem)
    if path.name == origin.name or rest == path.name or rest[:1].isalnum():
        return False
    return has_suffix(rest, SUFFIXES) or _is_numbered(path, origin)


def _is_numbered(path: Path, origin: Path) -> bool:
    return bool(NUMBERED.fullmatch(path.name.removeprefix(origin.name)))


def _is_copy(file: BoundedFile, origin: Path | None, entry: Entry) -> bool:
    """Whether all its rows are another file's, as they are between a copy and a truncation.

    If that file has been truncated already, a copy can be known only by its start and its length.
    """
    if origin is None:
        return file.length < entry["length"] and entry.get("first") in file.first_lines(file.length)
    return _holds(origin, {"length": file.length, "checksum": file.checksum(file.length)})
