"""Reads a file up to a fixed length, although the file may still be growing."""

import io
from pathlib import Path
from typing import Any

from crc32c import crc32c

from qtf_connectors.formats.detect import GZIP, PARQUET, ZIP
from qtf_connectors.formats.streams import CHUNK, unicode_form

NOT_LINES = (PARQUET, GZIP, ZIP, b"[{")  # the last is a JSON array, which may be one long line


class BoundedFile(io.RawIOBase):
    """A file that appears to end at `length`."""

    def __init__(self, path: Path, length: int) -> None:
        self.length, self._at = length, 0
        self._file = path.open("rb", buffering=0)
        head = self._bytes(0, 4)
        self._has_lines = not head.startswith(NOT_LINES)
        self._line_ends = [end.encode(unicode_form(head)[1]) for end in "\r\n"]

    @property
    def share(self) -> float:
        return self._at / max(self.length, 1)

    def checksum(self, length: int) -> int:
        checksum = 0
        for start in range(0, length, CHUNK):
            checksum = crc32c(self._bytes(start, min(CHUNK, length - start)), checksum)
        return checksum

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
