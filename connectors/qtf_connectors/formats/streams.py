"""These helpers peek into, decompress and decode streams of bytes, including pipes."""

import codecs
import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, TypeAlias

import pyarrow as pa

from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.limits import FREE_UNPACKING, MB, MOST_INFLATION

Stream: TypeAlias = io.BufferedIOBase

CHUNK = MB
WINDOWS_1252 = {k: bytes([k]).decode("cp1252", "ignore") or chr(k) for k in range(128, 256)}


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


def chunks_of(stream: Stream, offset: int = 0) -> Iterator[bytes]:
    """Yield what a pipe has, without waiting for more. An offset is sought at the first read."""
    if offset:
        stream.seek(offset)
    yield from iter(lambda: stream.read1(CHUNK), b"")


def prepend(head: bytes, stream: Stream) -> Stream:
    """Return the stream with the bytes just read from it put back."""
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return stream
    return from_chunks(chain([head], chunks_of(stream)))


@contextmanager
def seekable(stream: Stream) -> Iterator[Any]:
    """Give a stream that can seek, by copying a pipe to a temporary file."""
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


def unicode_form(head: bytes) -> tuple[bytes, str]:
    """Return a text's byte-order mark, if any, and the encoding that its first four bytes show."""
    # A log that was truncated under its writer starts with zeros, and is not UTF-32.
    encoding: str = json.detect_encoding(head[:4] if any(head[:4]) else b"")
    mark = head[: len("".encode(encoding))]
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if mark.startswith(codecs.BOM_UTF16_LE) else "-be"
    return mark, encoding.removesuffix("-sig")


def to_utf8(chunks: Iterator[bytes], encoding: str, errors: str) -> Stream:
    """Transcode text. Unlike `io.TextIOWrapper`, this passes on what a pipe has at once."""
    texts = codecs.iterdecode(chunks, encoding, errors)
    return from_chunks(text.encode(errors=errors) for text in texts)


def windows_1252_handler(name: str) -> str:
    """Register an error handler that reads bad bytes as Windows-1252, and return its name.

    A codec does not tell a handler what it is decoding, so each file has its own for the warning.
    """
    warning = (
        f"{name} is not all UTF-8, and is read as Windows-1252. "
        "If its names look wrong, pass --encoding."
    )

    def handle(error: Any) -> tuple[str, int]:
        say_once(warning)
        return WINDOWS_1252[error.object[error.start]], error.start + 1

    codecs.register_error(handler := f"windows-1252 in {name!a}", handle)
    return handler


def is_utf8(head: bytes) -> bool:
    """Tell whether this is valid UTF-8 beyond ASCII, which a code page seldom is by chance."""
    try:
        return not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    except UnicodeDecodeError:
        return False
