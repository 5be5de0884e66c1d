"""Reads Parquet files."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qtf_connectors.formats.options import MOST_CELLS, ReadOptions
from qtf_stream.claims import limits
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records, TableRecords


def read_parquet(stream: Any, options: ReadOptions) -> Iterator[Records]:
    file = pq.ParquetFile(
        stream,
        buffer_size=limits.MB,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds would wrap round after the year 2262
    )
    row = 1
    for batch in file.iter_batches(_batch_size(file.metadata, options), use_threads=False):
        start, row = max(row, options.after + 1), row + len(batch)
        if start < row:
            records = TableRecords(pa.table(batch[start - row :]), options.name, range(start, row))
            records.share = (row - 1) / file.metadata.num_rows
            yield records


def _batch_size(metadata: Any, options: ReadOptions) -> int:
    """Choose fewer rows at a time where they are wide, long, or full of arrays."""
    size = options.size
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if not group.num_rows:
            continue
        weight = group.total_byte_size / group.num_rows
        if weight > limits.LONGEST_RECORD:
            raise InputError(f"{options.name} has a row that is {limits.TOO_LONG}")
        cells = sum(group.column(k).num_values for k in range(group.num_columns)) / group.num_rows
        size = min(size, MOST_CELLS // max(cells, 1), limits.LONGEST_RECORD // max(weight, 1))
    return max(int(size), 1)
