"""Recognising a stream of bytes, and handing it to the reader of its format."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from qtf_connectors.formats import streams
from qtf_connectors.formats.delimited import read_delimited
from qtf_connectors.formats.json_text import read_json
from qtf_connectors.formats.names import SUFFIXES, is_temporary, partition_of
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.formats.parquet import read_parquet
from qtf_connectors.formats.streams import CHUNK, Stream, prepend
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records, Scope
from qtf_stream.claims.records.mapping import listed

PARQUET, GZIP, ZIP, OLD_EXCEL = b"PAR1", b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
JSON_START = re.compile(rb"\s*(\{|\[\s*([{\[\]]|$))")


def read_records(
    stream: Stream, options: ReadOptions, scope: Scope | None = None
) -> Iterator[Records]:
    """The stream's records. Its first bytes decide the format."""
    scope, partition = scope or Scope(), partition_of(options.name)
    try:
        for records in _read(stream, options, packed=False):
            records.scope, records.constants = scope, partition
            yield records
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "Unicode")
        raise InputError(
            f"{options.name} is not valid {encoding}; name its encoding with --encoding"
        ) from error
    except (pa.ArrowException, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{options.name} cannot be read: {str(error).strip()[:200]}. "
            "Check that it is a whole Parquet, CSV, JSON or xlsx file"
        ) from error


def _read(stream: Stream, options: ReadOptions, packed: bool) -> Iterator[Records]:
    stream = prepend(head := stream.read(4), stream)
    if head == PARQUET:
        with streams.seekable(stream) as file:
            yield from read_parquet(file, options)
    elif head == ZIP:
        with streams.seekable(stream) as file:
            yield from _read_zip(file, options, packed)
    elif head.startswith(GZIP):
        _refuse_nested_archive(options, packed)
        yield from _read(streams.gunzip(stream, options.name), options, packed=True)
    elif head == OLD_EXCEL:
        raise InputError(f"{options.name} is an xls file, or has a password; save it as plain xlsx")
    else:
        mark, encoding = streams.unicode_form(head)
        stream.read(len(mark))
        if encoding not in (None, "utf-8"):
            stream = streams.recoded(stream, str(encoding))
        yield from _read_text(stream, options, None if encoding else options.mapping.encoding)


def _read_text(stream: Stream, options: ReadOptions, encoding: str | None) -> Iterator[Records]:
    head = b""
    while not head.strip() and len(head) < CHUNK and (more := stream.read1(CHUNK)):
        head += more
    named_json = options.name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))
    if not (is_json := named_json or bool(JSON_START.match(head))):
        head += stream.read(CHUNK)
    stream = prepend(head, stream)
    if encoding and not streams.is_utf8(head):
        yield from _read_text(streams.recoded(stream, encoding), options, None)
    elif is_json:
        yield from read_json(stream, options)
    elif head.strip() or len(head) >= CHUNK:
        yield from read_delimited(stream, head, options)


def _read_zip(file: Any, options: ReadOptions, packed: bool) -> Iterator[Records]:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            sizes = sum(m.compress_size for m in members), sum(m.file_size for m in members)
            streams.check_compression_ratio(options.name, min(sizes[0], file.seek(0, 2)), sizes[1])
            if "[Content_Types].xml" in archive.namelist():
                from qtf_connectors.formats.workbook import (
                    read_workbook,  # its library is slow to load
                )

                yield from read_workbook(file, members, options)
                return
            _refuse_nested_archive(options, packed)
            with archive.open(_only_member(archive, options)) as member:
                stream: Any = member  # seeking in it would unpack it again
                yield from _read(
                    streams.from_chunks(streams.chunks_of(stream)), options, packed=True
                )
    except NotImplementedError as error:
        raise InputError(f"{options.name} cannot be unpacked: {error}; unpack it first") from error


def _only_member(archive: zipfile.ZipFile, options: ReadOptions) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith(SUFFIXES)
        and not any(map(is_temporary, PurePosixPath(member.filename).parts))
    ]
    if len(members) != 1:
        raise InputError(
            f"{options.name} must hold one file of claims (found: {listed(archive.namelist())}); "
            "unpack it and name the ones to read, or save it as xlsx or CSV"
        )
    (member,) = members
    if member.flag_bits & 1 or member.compress_type > zipfile.ZIP_DEFLATED:
        raise NotImplementedError("it has a password, or an unusual compression")
    return member


def _refuse_nested_archive(options: ReadOptions, packed: bool) -> None:
    if packed:
        raise InputError(f"{options.name} has an archive inside an archive; unpack it first")
