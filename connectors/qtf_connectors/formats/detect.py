"""Detects a stream's format and encoding, and calls the reader for that format."""

import codecs
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any

import pyarrow as pa

from qtf_connectors.formats import names, streams
from qtf_connectors.formats.delimited import read_delimited
from qtf_connectors.formats.json_text import read_json
from qtf_connectors.formats.options import ReadOptions
from qtf_connectors.formats.parquet import read_parquet
from qtf_connectors.formats.streams import CHUNK, Stream, prepend
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.records.base import Records, Scope
from qtf_stream.claims.records.mapping import listed

PARQUET, GZIP, ZIP, OLD_EXCEL = b"PAR1", b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
ENCRYPTED_PARQUET = b"PARE"
JSON_START = re.compile(r"\s*(\{|\[\s*([{\[\]]|$))", re.ASCII)


def read_records(
    stream: Stream, options: ReadOptions, scope: Scope | None = None
) -> Iterator[Records]:
    """Yield a stream's records in batches. Its first bytes decide the format."""
    scope, constants = scope or Scope(), names.fields_of(options.name, options.mapping)
    try:
        for records in _read(stream, options, packed=False):
            records.scope, records.constants = scope, constants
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
    elif head == ENCRYPTED_PARQUET:
        raise InputError(f"{options.name} is encrypted Parquet; save a copy that is not")
    elif head == OLD_EXCEL:
        raise InputError(f"{options.name} is an xls file, or has a password; save it as plain xlsx")
    else:
        yield from _read_text(stream, options, *streams.unicode_form(head))


def _read_text(stream: Stream, options: ReadOptions, mark: bytes, form: str) -> Iterator[Records]:
    """Read CSV or JSON, given the byte-order mark and the form of Unicode that it starts with."""
    stream.read(len(mark))
    flag = options.mapping.encoding and codecs.lookup(options.mapping.encoding).name
    if flag and (mark or (form != "utf-8" and not flag.endswith(("-le", "-be")))):
        flag = None  # text with a byte-order mark, or with zeros in it, is in no code page
    head, start = b"", ""
    while not start.strip() and len(head) < CHUNK and (more := stream.read1(CHUNK)):
        head += more
        start = head.decode(flag or form, "ignore")
    is_json = names.has_suffix(options.name, names.JSON_SUFFIXES) or bool(JSON_START.match(start))
    if not is_json or (flag and options.may_be_utf8):
        head += stream.read(CHUNK)
    start = head[:1000].decode(flag or form, "replace")
    if not is_json and start.count("\0") > len(start) // 10:
        raise InputError(
            f"{options.name} is not Parquet, CSV, JSON or xlsx; save it as one of them"
        )
    if flag and not flag.startswith("utf") and streams.is_utf8(head):
        flag = _resolve_conflict(flag, options)
    encoding, errors = flag or form, "strict"
    if encoding == "utf-8" and is_json:
        errors = "surrogateescape"  # bad bytes pass through, and cost only their own record
    elif encoding == "utf-8" and not flag:
        errors = streams.windows_1252_handler(options.name)
    text = streams.to_utf8(streams.chunks_of(prepend(head, stream)), encoding, errors)
    rest = streams.to_utf8(streams.chunks_of(stream, options.offset), encoding, errors)
    if not stream.seekable() or encoding == "iso2022_kr":  # which needs its start to be decoded
        options = options._replace(on_end=lambda rows: None)
    read = read_json if is_json else read_delimited
    yield from read(text, rest if options.offset else None, options)


def _resolve_conflict(flag: str, options: ReadOptions) -> str | None:
    """Return the encoding to use, or None for UTF-8, when the text does not look as `flag` says."""
    seen = f"{options.name} looks like UTF-8"
    if options.may_be_utf8:
        say_once(f"{seen}, and is read as that. Only a claims file given by name must be {flag}.")
        return None
    say_once(f"{seen}, but is read as {flag}. If its names look wrong, drop --encoding.")
    return flag


def _read_zip(file: Any, options: ReadOptions, packed: bool) -> Iterator[Records]:
    """Read a zip archive, which is either an xlsx workbook or holds one file of claims."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            sizes = sum(m.compress_size for m in members), sum(m.file_size for m in members)
            streams.check_compression_ratio(options.name, min(sizes[0], file.seek(0, 2)), sizes[1])
            if "[Content_Types].xml" in archive.namelist():
                from qtf_connectors.formats import workbook  # openpyxl is slow to load

                yield from workbook.read_workbook(file, members, options)
                return
            _refuse_nested_archive(options, packed)
            with archive.open(_only_member(archive, options)) as member:
                chunks = iter(lambda: member.read(CHUNK), b"")  # seeking would unpack it again
                yield from _read(streams.from_chunks(chunks), options, packed=True)
    except NotImplementedError as error:
        raise InputError(f"{options.name} cannot be unpacked: {error}; unpack it first") from error


def _only_member(archive: zipfile.ZipFile, options: ReadOptions) -> zipfile.ZipInfo:
    members = [
        member
        for member in archive.infolist()
        if member.filename.lower().endswith(names.SUFFIXES)
        and not any(map(names.is_temporary, PurePosixPath(member.filename).parts))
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
