"""Reads Parquet files."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qtf_connectors.formats.options import MOST_CELLS, ReadOptions
from qtf_stream.claims import limits
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.records.base import Records, TableRecords
from qtf_stream.claims.records.paths import starts_at

TRAILER = 8  # bytes: the footer's length, and the format's mark


def read_parquet(stream: Any, options: ReadOptions) -> Iterator[Records]:
    file = pq.ParquetFile(
        stream,
        buffer_size=limits.MB,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds would wrap round after the year 2262
    )
    groups = list(map(file.metadata.row_group, range(file.metadata.num_row_groups)))
    row, total = 1, sum(group.num_rows for group in groups)  # the footer's own count may be wrong
    encrypted = _encrypted_columns(file, stream, options)
    columns = [name for name in file.schema_arrow.names if name not in encrypted]
    size = _batch_size(groups, options, by_cells=not encrypted)
    for batch in file.iter_batches(size, columns=columns if encrypted else None, use_threads=False):
        start, row = max(row, options.after + 1), row + len(batch)
        if start < row:
            records = TableRecords(pa.table(batch[start - row :]), options.name, range(start, row))
            records.share = (row - 1) / total
            yield records


def _encrypted_columns(file: Any, stream: Any, options: ReadOptions) -> list[str]:
    """List them, unless one is needed. Even looking at their metadata would abort the process."""
    stream.seek(-TRAILER, io.SEEK_END)
    if int.from_bytes(stream.read(4), "little") == file.metadata.serialized_size:
        return []  # a file with any has a signature after its metadata
    encrypted = []
    for name in file.schema_arrow.names:
        try:
            next(file.iter_batches(1, columns=[name], use_threads=False), None)
        except OSError as error:
            if "crypt" not in str(error):
                raise
            if any(starts_at(field, name) for field in options.mapping.fields()):
                raise InputError(
                    f"the column {name!r} of {options.name} is encrypted; save a copy that is not"
                ) from error
            say_once(f"The column {name!r} of {options.name} is encrypted, and is passed over.")
            encrypted.append(name)
    return encrypted


def _batch_size(groups: list[Any], options: ReadOptions, by_cells: bool) -> int:
    """Choose fewer rows at a time where they are wide, long, or full of arrays."""
    size = options.size
    for group in groups:
        if not group.num_rows:
            continue
        weight = group.total_byte_size / group.num_rows
        if weight > limits.LONGEST_RECORD:
            raise InputError(f"{options.name} has a row that is {limits.TOO_LONG}")
        counted = range(group.num_columns * by_cells)
        cells = sum(group.column(k).num_values for k in counted) / group.num_rows
        size = min(size, MOST_CELLS // max(cells, 1), limits.LONGEST_RECORD // max(weight, 1))
    return max(int(size), 1)
