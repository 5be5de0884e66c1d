"""Tables as CSV and JSON Lines."""

from collections.abc import Iterator
from typing import IO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

SLICE = 50_000  # rows turned into text at a time


def json_lines(table: pa.Table, /, **constants: str) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for rows in table.to_batches(SLICE):
        yield encoder.encode_lines([constants | row for row in rows.to_pylist()])


def write_csv(table: pa.Table, file: IO[bytes], header: bool = True) -> None:
    """Times are ISO 8601, and text is quoted only where a slice of the table needs it."""
    if header:
        file.write(",".join(table.column_names).encode() + b"\n")
    for batch in table.to_batches(SLICE):
        rows = pa.table([_iso_times(column) for column in batch.columns], table.column_names)
        try:
            file.write(_csv(rows, "none"))
        except pa.ArrowInvalid:
            file.write(_csv(rows, "needed"))


def _csv(rows: pa.Table, quoting: str) -> bytes:
    buffer = pa.BufferOutputStream()
    arrow_csv.write_csv(
        rows, buffer, arrow_csv.WriteOptions(include_header=False, quoting_style=quoting)
    )
    return bytes(buffer.getvalue())


def _iso_times(column: pa.Array) -> pa.Array:
    if not pa.types.is_timestamp(column.type):
        return column
    text = column.cast(pa.timestamp("us")).cast(pa.string())
    return pc.replace_substring_regex(text, r"^(\S+) (.{8})(?:\.0{6}|(\.\d+))$", r"\1T\2\3Z")
