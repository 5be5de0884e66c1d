"""Reads CSV and other delimited text, and leaves every cell as text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from qtf_connectors.formats import header_row
from qtf_connectors.formats.dialects import Dialect
from qtf_connectors.formats.options import MOST_CELLS, ReadOptions
from qtf_connectors.formats.streams import CHUNK, Stream, prepend
from qtf_stream.claims import limits
from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records

DELIMITERS = ",;\t|"
NARROW = 16  # columns

csv.field_size_limit(4 * limits.LONGEST_RECORD)  # so that our own limit is the one that is met


class Block(NamedTuple):
    """The complete rows that were parsed from a piece of text."""

    cells: list[pa.Array]  # by column
    overlong: dict[int, str]  # the text of rows that have too many cells, by their index here
    rest: bytes = b""  # what follows them


def read_delimited(stream: Stream, rest: Stream | None, options: ReadOptions) -> Iterator[Records]:
    """Read UTF-8 text a block at a time. Rows are numbered as a spreadsheet would number them.

    If `rest` is given, the rows come from it, and `stream` shows only the delimiter and the header.
    """
    head = stream.read(CHUNK)
    if not head.strip() and len(head) < CHUNK:
        return
    delimiter, header = _detect_layout(head, options)
    dialect = Dialect(head.decode(errors="ignore"), delimiter, header, options.mapping)
    stream, first, done = rest or prepend(head, stream), header, options.rows_before
    pending = partial_line = b""
    while True:
        held = len(pending) + len(partial_line)  # reading as much again keeps a long row cheap
        more = stream.read(max(CHUNK, min(held, limits.LONGEST_RECORD - held)))
        text = partial_line + more if more else partial_line + b"\n" * bool(partial_line)
        # A last carriage return may be half of a line end.
        end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1 if more else None)) + 1
        pending, partial_line = pending + text[:end], text[end:]
        if pending.isspace():  # a flood of blank lines only has to be counted
            done += pending.count(b"\n") + pending.count(b"\r") - pending.count(b"\r\n")
            pending = b""
        pending = dialect.prepare(pending)
        while pending:
            if found := dialect.next_header(pending):
                pending = dialect.without_repeats(pending, header)
                found = dialect.next_header(pending)
            start, end, fields = found or (len(pending), 0, [])
            if not start:  # the first header, or a further table's
                done, pending = done + 1, pending[end:]
                is_new = done > first.row and fields != header.fields
                header = header_row.Header(0, done, fields, 0) if is_new else header
                continue
            block = _parse(pending[:start], delimiter, len(header.fields))
            if not (count := len(block.cells[0])):
                break
            cells = dialect.finish(list(map(pc.utf8_trim_whitespace, block.cells)), header)
            overlong = {done + 1 + k: row for k, row in block.overlong.items()}
            numbers, absent = np.arange(done + 1, done + 1 + count), dialect.missing(header)
            cells += [pa.nulls(count, TEXT)] * len(absent)
            whole = header._replace(fields=header.fields + absent)
            for records in header_row.batches(cells, numbers, overlong, whole, options):
                records.has_semicolons = delimiter == ";"
                yield records
            pending, done = block.rest + pending[start:], done + count
        if pending and (not more or len(pending) > limits.LONGEST_RECORD):
            raise InputError(
                f"{options.name}, row {done + 1} opens a quote that is not closed; close it"
            )
        if len(partial_line) > limits.LONGEST_RECORD:
            raise InputError(f"{options.name}, row {done + 1} is {limits.TOO_LONG}")
        if not more:
            if header is first:  # or what follows could not be read by the first header
                options.on_end(done)
            return


def _parse(text: bytes, delimiter: str, width: int) -> Block:
    """Parse the whole rows of a text. Arrow is ten times as fast, but only Python reads any CSV."""
    return _parse_with_arrow(text, delimiter, width) or _parse_with_python(text, delimiter, width)


def _parse_with_arrow(text: bytes, delimiter: str, width: int) -> Block | None:
    """Return None unless all the rows are whole and of the header's width."""
    if b" " in text and b'"' in text and re.search(f'[{delimiter}] +"[^"]'.encode(), text):
        return None  # Arrow would keep quotes that come after a space
    if width > NARROW and (text.count(b"\n") + 1) * width > 2 * len(text) + MOST_CELLS:
        return None  # or it would pad a flood of blank lines to the full width
    names = list(map(str, range(width)))
    # This blank row comes out as one only if the text does not end inside quotes.
    text += delimiter.encode() * (width - 1) + b"\n"
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(text),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return None
    if any(column[-1].as_py() for column in table.columns):
        return None
    return Block(table[:-1].columns, {})


def _parse_with_python(text: bytes, delimiter: str, width: int) -> Block:
    lines = io.StringIO(text.decode(), newline="").readlines()
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    rows, overlong, used = list[list[str]](), {}, 0
    for row in islice(reader, max(MOST_CELLS // width, 1)):
        if reader.line_num > len(lines):  # the line added, or a row whose quotes swallowed it
            break
        if "".join(row[width:]).strip():
            overlong[len(rows)], row = "".join(lines[used : reader.line_num]).rstrip("\r\n"), []
        rows.append(row + [""] * (width - len(row)))
        used = reader.line_num
    cells = [pa.array([row[k] for row in rows], TEXT) for k in range(width)]
    return Block(cells, overlong, "".join(lines[used:]).encode())


def _detect_layout(head: bytes, options: ReadOptions) -> tuple[str, header_row.Header]:
    """Find the delimiter that gives the best header or, failing that, the most even rows."""
    whole = max(head.rfind(b"\n"), head.rfind(b"\r")) + 1 if len(head) >= CHUNK else len(head)
    text = head[:whole].decode()
    candidates = []
    for delimiter in [one for one in DELIMITERS if one in text] or ",":
        reader = csv.reader(io.StringIO(text, ""), delimiter=delimiter, skipinitialspace=True)
        filled = (
            (number, [cell.strip() for cell in row])
            for number, row in enumerate(reader, 1)
            if "".join(row).strip().strip(DELIMITERS)
        )
        if rows := dict(islice(filled, header_row.SAMPLE)):
            widths = Counter(len(row) for row in rows.values() if len(row) > 1)
            header = header_row.find_header(rows, options.mapping)
            evenness = widths.total(), max(widths.values(), default=0), len(header.fields)
            candidates.append(((header.matches, *evenness), delimiter, header, rows))
    if not candidates:
        raise InputError(
            f"{options.name} has no header in its first megabyte; name its columns there"
        )
    _, delimiter, header, rows = max(candidates, key=lambda one: one[0])
    if len(header.fields) > limits.MOST_COLUMNS:
        raise InputError(f"{options.name} has over {limits.MOST_COLUMNS:,} columns; split it up")
    header_row.warn_of_title(rows, header, options)
    return delimiter, header
