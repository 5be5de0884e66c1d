"""Streams of bytes: put back, unpacked and decoded."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa

from qtf_connectors.formats.options import ReadOptions
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.limits import FREE_UNPACKING, MB, MOST_INFLATION

Stream: TypeAlias = io.BufferedIOBase

CHUNK = MB
BOMS = {  # UTF-32's starts with UTF-16's, so it comes first
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# From bytes that were not UTF-8, as surrogateescape leaves them.
WESTERN = {0xDC00 + k: bytes([k]).decode("cp1252", "ignore") or chr(k) for k in range(128, 256)}


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest, self.given = filter(None, chunks), io.BytesIO(), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (count := self._rest.readinto(buffer)):
            self._rest = io.BytesIO(next(self._chunks, b""))
            count = self._rest.readinto(buffer)
        self.given += count
        return count


def from_chunks(chunks: Iterator[bytes]) -> Stream:
    return io.BufferedReader(_ChunkReader(chunks))


def chunks_of(stream: Stream) -> Iterator[bytes]:
    """Takes what a pipe has, rather than wait for more."""
    return iter(lambda: stream.read1(CHUNK), b"")


def prepend(head: bytes, stream: Stream) -> Stream:
    """The stream with the bytes just taken from it put back."""
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return stream
    return from_chunks(chain([head], chunks_of(stream)))


@contextmanager
def seekable(stream: Stream) -> Iterator[Any]:
    """For a format whose index is at its end, a pipe has to be kept somewhere."""
    if stream.seekable():
        yield stream
        return
    with tempfile.TemporaryFile() as spool:
        shutil.copyfileobj(stream, spool)
        yield spool


def gunzip(stream: Stream, name: str) -> Stream:
    def unpack() -> Iterator[bytes]:
        packed, unpacked = _ChunkReader(chunks_of(stream)), 0
        source = pa.input_stream(io.BufferedReader(packed), compression="gzip")
        while chunk := source.read(CHUNK):
            check_compression_ratio(name, packed.given, unpacked := unpacked + len(chunk))
            yield chunk

    return from_chunks(unpack())


def check_compression_ratio(name: str, packed: int, unpacked: int) -> None:
    if unpacked > max(FREE_UNPACKING, MOST_INFLATION * packed):
        raise InputError(
            f"{name} unpacks to over {FREE_UNPACKING // MB} MB and over {MOST_INFLATION} times its "
            "size; if it is what you expect, unpack it first"
        )


def unicode_form(head: bytes) -> tuple[bytes, str | None]:
    """The byte-order mark, and the encoding that it or the first four bytes show."""
    for mark, encoding in BOMS.items():
        if head.startswith(mark):
            return mark, encoding
    zeros = [byte == 0 for byte in head[:4]]
    if zeros in ([False, True] * 2, [True, False] * 2):
        return b"", "utf-16-be" if zeros[0] else "utf-16-le"
    return b"", None


def recoded(stream: Stream, encoding: str) -> Stream:
    """In UTF-8."""
    return from_chunks(text.encode() for text in codecs.iterdecode(chunks_of(stream), encoding))


def mended(text: bytes, options: ReadOptions) -> bytes:
    """Whole lines in UTF-8, where bytes that are not are taken to be from Western Windows."""
    try:
        return text if text.isascii() or text.decode() else b""
    except UnicodeDecodeError:
        say_once(
            f"{options.name} is not all UTF-8, and is read as Windows-1252. "
            "If its names look wrong, pass --encoding."
        )
        return text.decode(errors="surrogateescape").translate(WESTERN).encode()


def is_utf8(head: bytes) -> bool:
    """Whether it has UTF-8's sequences, which a code page all but never forms by chance."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False
