"""One page of rows in sorted order, in linear time: only the page's own rows are sorted."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.model.arrays import Ints
from qtf_stream.service.errors import bad_request
from qtf_stream.service.rows import Rows


def page_of_rows(rows: Rows, slots: Ints, sort: str, offset: int, limit: int) -> pa.Table:
    """Nulls come last. A name's rows go by time, and other ties in order of first appearance."""
    column, descending = _parse(sort, rows.schema)
    if (end := min(offset + limit, len(slots))) <= offset:
        return rows.take(slots[:0])
    if column == rows.name:
        ties = rows["window_start"][slots] if rows.windowed else slots
        chosen = _by_name(rows.names_of(slots), ties, descending, offset, end)
    else:
        chosen = _by_number(_ascending(rows[column][slots], descending), offset, end)
    return rows.take(slots[chosen])


def page_of_table(table: pa.Table, sort: str, offset: int, limit: int) -> pa.Table:
    """For the few rows of one task."""
    column, descending = _parse(sort, table.schema)
    order = pc.sort_indices(table, [(column, "descending" if descending else "ascending")])
    return table.take(order[offset : offset + limit])


def _parse(sort: str, schema: pa.Schema) -> tuple[str, bool]:
    if (column := sort.removeprefix("-")) not in schema.names:
        raise bad_request(
            f"sort is {sort!r}; give one of {', '.join(schema.names)}, with - before it to descend"
        )
    return column, column != sort


def _ascending(cells: NDArray[Any], descending: bool) -> NDArray[Any]:
    """Keys that put a copy of some cells in the order wanted."""
    if cells.dtype == bool:
        cells = cells.astype(np.int64)
    floats = cells.dtype.kind == "f"
    null = np.isnan(cells) if floats else cells == NO_TIME
    if descending:
        np.negative(cells, out=cells)
    cells[null] = np.inf if floats else np.iinfo(np.int64).max
    return cells


def _by_number(keys: NDArray[Any], start: int, end: int) -> Ints:
    head = np.partition(keys, end - 1)[:end]
    low, high = np.partition(head, start)[start], head[-1]
    band = np.flatnonzero((keys >= low) & (keys <= high))
    before = np.count_nonzero(head < low)
    return band[np.argsort(keys[band], kind="stable")[start - before : end - before]]


def _by_name(names: pa.Array, ties: Ints, descending: bool, start: int, end: int) -> Ints:
    if descending:
        return _by_name(names, -ties, False, len(names) - end, len(names) - start)[::-1]

    def nth(rank: int) -> pa.Scalar:
        if rank in (0, len(names) - 1):
            return pc.max(names) if rank else pc.min(names)
        return names[pc.partition_nth_indices(names, pivot=rank)[rank].as_py()]

    earlier = pc.less(names, nth(start))
    band = np.asarray(pc.indices_nonzero(pc.and_not(pc.less_equal(names, nth(end - 1)), earlier)))
    table = pa.table({"name": names.take(band), "tie": ties[band]})
    order = np.asarray(pc.sort_indices(table, [("name", "ascending"), ("tie", "ascending")]))
    before = int(earlier.true_count)
    return np.asarray(band[order[start - before : end - before]])
