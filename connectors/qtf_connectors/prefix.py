"""The first bytes of a file that may still be growing."""

import codecs
import io
from pathlib import Path
from typing import Any

from crc32c import crc32c

CHUNK = 1 << 20
NOT_LINES = (b"PAR1", b"\x1f\x8b", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Prefix(io.RawIOBase):
    """Reads as a file that ends at `length`."""

    def __init__(self, path: Path, length: int) -> None:
        self.length, self._at = length, 0
        self._file = path.open("rb", buffering=0)
        self._has_lines = not self._bytes(0, 4).startswith(NOT_LINES)

    @property
    def share(self) -> float:
        return self._at / max(self.length, 1)

    def checksum(self, length: int) -> int:
        checksum = 0
        for start in range(0, length, CHUNK):
            checksum = crc32c(self._bytes(start, min(CHUNK, length - start)), checksum)
        return checksum

    def whole_lines(self) -> int:
        """The length up to the last line end."""
        if not self._has_lines:
            return self.length
        start = max(self.length - CHUNK, 0)
        tail = self._bytes(start, self.length - start)
        end = max(tail.rfind(b"\n"), tail.rfind(b"\r"))
        return start + end + 1 if end >= 0 else 0

    def splits_a_line(self, at: int) -> bool:
        inside = self._has_lines and 0 < at < self.length
        return inside and not set(self._bytes(at - 1, 2)) & set(b"\r\n")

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
