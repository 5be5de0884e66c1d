"""A page of sorted rows is found in linear time, because only the rows on the page are sorted."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from starlette.exceptions import HTTPException

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints
from qtf_stream.service.queries.encoding import JsonRows, Query, to_rows
from qtf_stream.service.queries.rows import KeyedTable

SAMPLE_STRIDE = 199  # sampling one row in this many rules most rows out of an early page


class Order(NamedTuple):
    column: str
    descending: bool

    @classmethod
    def parse(cls, sort: str, columns: list[str]) -> "Order":
        if (column := sort.removeprefix("-")) not in columns:
            fix = f"give one of {', '.join(columns)}, with - before it to descend"
            raise HTTPException(400, f"sort is {sort!r}; {fix}")
        return cls(column, column != sort)


def page_of_rows(rows: KeyedTable, slots: Ints, query: Query) -> JsonRows:
    return rows.take(page_of_slots(rows, slots, query))


def page_of_slots(rows: KeyedTable, slots: Ints, query: Query) -> Ints:
    """Return one page. Nulls come last; one name's rows go by time, and other ties by slot."""
    order, offset = Order.parse(query["sort"], list(rows.types)), query["offset"]
    if (end := min(offset + query["limit"], len(slots))) <= offset:
        return slots[:0]
    if len(slots) > 2 * SAMPLE_STRIDE * end:
        (bound,) = _ranked(rows, slots[::SAMPLE_STRIDE], order, end - 1, end)
        slots = slots[_not_after(rows, order, bound)[slots]]
    return _ranked(rows, slots, order, offset, end)


def page_of_table(table: pa.Table, query: Query) -> JsonRows:
    """Return one page of a table that is small enough to sort whole, such as a task's claims."""
    column, descending = Order.parse(query["sort"], table.column_names)
    order = pc.sort_indices(table, [(column, "descending" if descending else "ascending")])
    return to_rows(table.take(order[query["offset"] :][: query["limit"]]))


def _ranked(rows: KeyedTable, slots: Ints, order: Order, start: int, end: int) -> Ints:
    """Return the slots that would stand from `start` to `end` if they were all sorted."""
    if len(slots) == 1:
        return slots
    if order.column != rows.name:
        keys = ascending(rows[order.column][slots], order.descending)
        return slots[by_number(keys, start, end)]
    names = rows.names.take(rows["name_id"][slots])
    ties = rows["window_start"][slots] if rows.windowed else slots
    if order.descending:
        return slots[by_name(names, -ties, len(slots) - end, len(slots) - start)[::-1]]
    return slots[by_name(names, ties, start, end)]


def _not_after(rows: KeyedTable, order: Order, slot: int) -> Bools:
    """Mark every row that sorts no later than this slot, and perhaps some that tie with it."""
    if order.column == rows.name:
        names, compare = rows.names, pc.greater_equal if order.descending else pc.less_equal
        return rows.with_names(compare(names, names[int(rows["name_id"][slot])]))
    cells = rows[order.column]
    if _is_null(bound := cells[slot]):
        return ~_is_null(cells) | (np.arange(len(cells)) <= slot)
    chosen: Bools = cells > bound if order.descending else cells < bound
    chosen[: slot + 1] |= cells[: slot + 1] == bound
    return chosen


def _is_null(cells: NDArray[Any]) -> Bools:
    return np.asarray(np.isnan(cells) if cells.dtype.kind == "f" else cells == NO_TIME)


def ascending(cells: NDArray[Any], descending: bool) -> Floats:
    """Return keys that sort the cells as wanted. Floats hold times exactly until the year 2255."""
    keys: Floats = cells.astype(float) * (-1 if descending else 1)
    keys[_is_null(cells)] = np.inf
    return keys


def by_number(keys: Floats, start: int, end: int) -> Ints:
    """Return `argsort(keys)[start:end]`, sorting only the keys that can fall in that range."""
    head = np.partition(keys, end - 1)[:end]
    low, high = np.partition(head, start)[start], head[-1]
    band = np.flatnonzero((keys >= low) & (keys <= high))
    before = np.count_nonzero(head < low)
    return band[np.argsort(keys[band], kind="stable")[start - before : end - before]]


def by_name(names: pa.Array, ties: Ints, start: int, end: int) -> Ints:
    """Do as `by_number` does for text, with equal names in the order of `ties`."""
    low, high = (
        names[pc.partition_nth_indices(names, pivot=rank)[rank].as_py()]
        for rank in (start, end - 1)
    )
    earlier = pc.less(names, low)
    band = np.asarray(pc.indices_nonzero(pc.and_not(pc.less_equal(names, high), earlier)))
    table = pa.table({"name": names.take(band), "tie": ties[band]})
    order = np.asarray(pc.sort_indices(table, [("name", "ascending"), ("tie", "ascending")]))
    before = int(earlier.true_count)
    return np.asarray(band[order[start - before : end - before]])
