"""Writes tables as CSV and as JSON Lines."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells.numbers import PLAIN
from qtf_stream.claims.errors import printable

SLICE = 50_000  # rows turned into text at a time
FEW = 100  # times, which Python turns into text faster than Arrow can start to
FORMULA = r"^([\t\r]|\s*[-=+@])"
UNESCAPED = re.compile(r"[\x80-\x9f\u2028-\u202e\u2066-\u2069]")  # controls that JSON allows raw


def json_lines(table: pa.Table, /, **constants: str) -> Iterator[bytes]:
    for rows in table.to_batches(SLICE):
        lines = encode_lines(rows, **constants)
        if not lines.isascii():
            lines = UNESCAPED.sub(lambda found: f"\\u{ord(found[0]):04x}", lines.decode()).encode()
        yield lines


def encode_lines(rows: pa.RecordBatch, /, **constants: str) -> bytes:
    """A line of JSON for each row. It goes column by column, and makes no dictionaries."""
    columns = [*([text] * len(rows) for text in constants.values()), *map(_cells, rows.columns)]
    kind = _row_type(*constants, *rows.column_names)
    return msgspec.json.Encoder().encode_lines(list(map(kind, *columns)))


@cache
def _row_type(*names: str) -> type[msgspec.Struct]:
    return msgspec.defstruct("Row", names, gc=False)


def _cells(column: pa.Array) -> list[Any]:
    if pa.types.is_timestamp(column.type) and len(column) > FEW:  # which are slow, and repeat
        coded = column.dictionary_encode()
        column = _iso_times(coded.dictionary).take(coded.indices)
    elif not (column.null_count or pa.types.is_temporal(column.type)):
        return list(column.to_numpy(zero_copy_only=False).tolist())
    return list(column.to_pylist())


def for_spreadsheet(names: pa.Array) -> pa.Array:
    """Put an apostrophe before names that a spreadsheet would run. -5 is not one of them."""
    risky = pc.match_substring_regex(names, FORMULA)
    if not pc.any(risky).as_py():
        return names
    risky = pc.and_not(risky, pc.match_substring_regex(names, PLAIN))
    return pc.if_else(risky, pc.utf8_replace_slice(names, 0, 0, "'"), names)


def for_terminal(names: pa.Array) -> pa.Array:
    return pa.array([name and printable(name) for name in names.to_pylist()], TEXT)


def write_csv(
    table: pa.Table,
    file: IO[bytes],
    header: bool = True,
    guard: Callable[[pa.Array], pa.Array] | None = for_spreadsheet,
) -> None:
    """Write CSV with ISO 8601 times, quoting text only where a slice of the table needs it."""
    if header:
        file.write(",".join(table.column_names).encode() + b"\n")
    for batch in table.to_batches(SLICE):
        cells = [guard(c) if guard and c.type in (TEXT, pa.string()) else c for c in batch.columns]
        rows = pa.table(list(map(_iso_times, cells)), table.column_names)
        try:
            file.write(_csv(rows, "none"))
        except pa.ArrowInvalid:
            file.write(_csv(rows, "needed"))


def _csv(rows: pa.Table, quoting: str) -> bytes:
    buffer = pa.BufferOutputStream()
    options = arrow_csv.WriteOptions(include_header=False, quoting_style=quoting)
    arrow_csv.write_csv(rows, buffer, options)
    return bytes(buffer.getvalue())


def _iso_times(column: pa.Array) -> pa.Array:
    if not pa.types.is_timestamp(column.type):
        return column
    text = column.cast(pa.timestamp("us")).cast(pa.string())
    return pc.replace_substring_regex(text, r"^(\S+) (.{8})(?:\.0{6}|(\.\d+))$", r"\1T\2\3Z")
