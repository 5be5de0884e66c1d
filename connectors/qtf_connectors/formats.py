"""Recognising a stream of bytes, and reading it as Parquet, JSON Lines or CSV."""

import codecs
import io
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qtf_connectors.delimited import Cut, read_delimited
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records import JsonRecords, Records, TableRecords

CHUNK = 1 << 20
LONGEST_LINE = 1 << 24


def read_records(stream: io.BufferedIOBase, cut: Cut) -> Iterator[Records]:
    """The stream's records. Its first bytes decide the format."""
    try:
        yield from _read(stream, cut)
    except UnicodeError as error:
        raise InputError(f"{cut.name} is not in UTF-8 or UTF-16; save it as UTF-8") from error
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"{cut.name} cannot be read: {str(error).strip()[:200]}. "
            "Check that it is a whole Parquet, CSV or JSON Lines file"
        ) from error


def _read(stream: io.BufferedIOBase, cut: Cut) -> Iterator[Records]:
    head = stream.read(4)
    if head == b"PAR1" and stream.seekable():
        yield from _read_parquet(stream, cut)
        return
    stream = _prepend(head, stream)
    if head == b"PAR1":  # its index is at its end, so a pipe has to be kept somewhere
        with tempfile.TemporaryFile() as spool:
            shutil.copyfileobj(stream, spool)
            yield from _read_parquet(spool, cut)
    elif head.startswith(b"\x1f\x8b"):
        yield from _read(io.BufferedReader(pa.input_stream(stream, compression="gzip")), cut)
    elif head.startswith(b"PK\x03\x04"):
        raise InputError(
            f"{cut.name} is a zip archive or a spreadsheet; unpack it, or save it as CSV"
        )
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        yield from _read_text(_as_utf8(stream, "utf-16"), cut)
    else:
        if head.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        yield from _read_text(stream, cut)


def _read_text(stream: io.BufferedIOBase, cut: Cut) -> Iterator[Records]:
    head = b""
    while not head.strip() and len(head) < CHUNK and (more := stream.read1(CHUNK)):
        head += more
    named_json = cut.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    if named_json or head.lstrip().startswith(b"{"):
        yield from _read_json_lines(_prepend(head, stream), cut)
    elif head.strip():
        head += stream.read(CHUNK)
        yield from read_delimited(_as_utf8(_prepend(head, stream), "utf-8-sig"), head, cut)


def _read_parquet(stream: Any, cut: Cut) -> Iterator[Records]:
    file = pq.ParquetFile(
        stream, buffer_size=CHUNK, pre_buffer=False, page_checksum_verification=True
    )
    row = 1
    for batch in file.iter_batches(cut.size, use_threads=False):
        start, row = max(row, cut.after + 1), row + len(batch)
        if start < row:
            records = TableRecords(pa.table(batch[start - row :]), cut.name, range(start, row))
            records.share = (row - 1) / file.metadata.num_rows
            yield records


def _read_json_lines(stream: io.BufferedIOBase, cut: Cut) -> Iterator[Records]:
    """Takes what a pipe has, rather than wait for a full batch."""
    first = 1
    while chunk := stream.read1(4 * CHUNK):
        if not chunk.endswith(b"\n"):
            chunk += (rest := stream.readline(LONGEST_LINE))
            if len(rest) == LONGEST_LINE:
                line = first + chunk.count(b"\n")
                raise InputError(
                    f"{cut.name}, line {line} is over 16 MB; put one claim on each line"
                )
        lines = chunk.splitlines()
        numbers = [n for n, line in enumerate(lines, first) if n > cut.after and line.strip()]
        for start in range(0, len(numbers), cut.size):
            batch = numbers[start : start + cut.size]
            yield JsonRecords([lines[n - first] for n in batch], cut.name, "line", batch)
        first += len(lines)


def _as_utf8(stream: io.BufferedIOBase, encoding: str) -> io.BufferedIOBase:
    utf8 = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
    return io.BufferedReader(utf8)


def _prepend(head: bytes, stream: io.BufferedIOBase) -> io.BufferedIOBase:
    if stream.seekable():
        stream.seek(-len(head), io.SEEK_CUR)
        return stream
    return io.BufferedReader(_Rewound(head, stream))


class _Rewound(io.RawIOBase):
    """A stream with the bytes already taken from it put back, as a pipe cannot seek."""

    def __init__(self, head: bytes, stream: io.BufferedIOBase) -> None:
        self._head, self._stream = io.BytesIO(head), stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._head.readinto(buffer):
            return count
        data = self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)
