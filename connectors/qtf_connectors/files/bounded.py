"""Reads a file up to a fixed length, although the file may still be growing."""

import errno
import hashlib
import io
import os
from pathlib import Path
from typing import Any

from crc32c import crc32c

from qtf_connectors.formats.detect import GZIP, PARQUET, ZIP
from qtf_connectors.formats.streams import CHUNK, unicode_form

NOT_LINES = (PARQUET, GZIP, ZIP, b"[{")  # the last is a JSON array, which may be one long line
LINES_SEARCHED = 1 << 16  # bytes at each end


class BoundedFile(io.RawIOBase):
    """A file that appears to end at `length`."""

    def __init__(self, path: Path, length: int) -> None:
        self.length, self._at = length, 0
        self._file = path.open("rb", buffering=0)
        self._start = self._bytes(0, min(length, LINES_SEARCHED))
        head = self._bytes(0, 4)
        self._has_lines = not head.startswith(NOT_LINES)
        self._line_ends = [end.encode(unicode_form(head)[1]) for end in "\r\n"]

    @property
    def share(self) -> float:
        return self._at / max(self.length, 1)

    def check_intact(self) -> None:
        """Raise if it has been truncated since it was opened, as what was read may be wrong."""
        is_short = os.fstat(self._file.fileno()).st_size < self.length
        if is_short or self._bytes(0, len(self._start)) != self._start:
            raise OSError(errno.EAGAIN, "it was truncated while it was being read")

    def checksum(self, length: int) -> int:
        checksum = 0
        for start in range(0, length, CHUNK):
            checksum = crc32c(self._bytes(start, min(CHUNK, length - start)), checksum)
        return checksum

    def holds(self, entry: dict[str, Any]) -> bool:
        """Tell whether it starts with the bytes that have this `length` and `checksum`."""
        length = entry["length"]
        return bool(length <= self.length and self.checksum(length) == entry["checksum"])

    def first_lines(self, length: int) -> tuple[str, str]:
        """Return digests of the first line and of the first two, within so many bytes."""
        lines = self._bytes(0, min(length, LINES_SEARCHED)).splitlines()
        return _digest(b"".join(lines[:1])), _digest(b"".join(lines[:2]))

    def last_line(self, length: int) -> str:
        """Return a digest of the last line that is not empty, within so many bytes."""
        start = max(length - LINES_SEARCHED, 0)
        return _digest(self._bytes(start, length - start).rstrip().rpartition(b"\n")[2].strip())

    def is_edit_of(self, entry: dict[str, Any]) -> bool:
        """Tell whether it may have some rows of the content that this entry is of."""
        if not (self._has_lines and "first" in entry) or entry["first"] in self.first_lines(
            self.length
        ):
            return True
        self._file.seek(0)
        with open(self._file.fileno(), "rb", closefd=False) as lines:
            return any(_digest(line.strip()) == entry["last"] for line in lines)

    @property
    def has_rows(self) -> bool:
        """Whether there is more to it than a line, which may be only a header."""
        head = self._bytes(0, min(self.length, LINES_SEARCHED))
        return (
            self.length > len(head) or head.startswith(b"{") or len(head.strip().splitlines()) > 1
        )

    def last_line_end(self) -> int:
        """Return the length of the file up to and including its last line end."""
        if not self._has_lines:
            return self.length
        start = max(self.length - CHUNK, 0)
        tail = self._bytes(start, self.length - start)
        last = max(map(tail.rfind, self._line_ends))
        return start + last + len(self._line_ends[0]) if last >= 0 else 0

    def splits_a_line(self, at: int) -> bool:
        return self._has_lines and self.rows_before(at, 0) is None

    def rows_before(self, at: int, rows: int) -> int | None:
        """Return how many rows end before byte `at`, given how many start before it.

        The result is None if that byte is in the middle of a row's text.
        """
        ends, width = self._line_ends, len(self._line_ends[0])
        if not width <= at < self.length:
            return rows
        before, after = self._bytes(at - width, width), self._bytes(at, width)
        if before in ends and [before, after] != ends:  # a CRLF is one line end
            return rows
        return rows - 1 if after in ends else None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self.length)[whence] + offset
        return self._at

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._at)
        count = self._file.readinto(memoryview(buffer)[: max(self.length - self._at, 0)])
        self._at += count
        return count

    def close(self) -> None:
        super().close()
        if hasattr(self, "_file"):
            self._file.close()

    def _bytes(self, start: int, count: int) -> bytes:
        self._file.seek(start)
        return self._file.read(count)


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=8).hexdigest()
