"""Cutting sorted rows into batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, concatenate
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.view import ABSENT, StoreView
from qtf_stream.pipeline import retention
from qtf_stream.state.format import ORDER

CLOSINGS = 4  # a replay looks for quiet tasks at least so often, in the time that closes one
GROWTH = 0.01  # without windows, a replay's batch is this share of the rows before it

# The length of a batch, from the rows that may be in it and the number before them.
Cut: TypeAlias = Callable[[pa.Table, int], int]


def in_batches(
    tables: Iterable[pa.Table], size: int, cut: Cut
) -> Iterator[tuple[pa.Table, int | None]]:
    """Sorted rows, cut the same way however they come. Each batch has the next row's order."""
    tables, waiting, done = filter(None, tables), list[pa.Table](), 0
    while True:
        while sum(map(len, waiting)) <= size and (more := next(tables, None)):
            waiting.append(more)
        if not waiting:
            return
        rows = concatenate(waiting).combine_chunks()
        length = cut(rows[:size], done)
        yield rows[:length], rows[ORDER][length].as_py() if length < len(rows) else None
        waiting, done = [rows[length:]] * (length < len(rows)), done + length


def by_count(rows: pa.Table, done: int) -> int:
    return len(rows)


def as_they_happened(options: Options) -> Cut:
    """Batches end wherever a window ends or becomes final, so that none sees ahead."""
    micros, grid = options.micros, options.grid

    def cut(rows: pa.Table, done: int) -> int:
        order = np.asarray(rows[ORDER])
        if micros.window:
            lags = np.array([0, micros.grace])
            edge = (grid.end_of(order[0] - lags) + lags).min()
            return int(np.searchsorted(order, edge))
        last = order[min(int(GROWTH * done), len(order) - 1)]
        if micros.close_after:
            last = min(last, order[0] + micros.close_after // CLOSINGS)
        return int(np.searchsorted(order, last, side="right"))

    return cut


def before_late_rows(store: StoreView, retain: int | None) -> Cut:
    """Batches span many windows, and end only where it would matter that some had become final.

    That is before a row which may touch one of those, and where silent names are to be dropped.
    """
    grid, grace = store.options.grid, store.options.micros.grace

    def cut(rows: pa.Table, done: int) -> int:
        frontier = grid.floor(np.asarray(rows[ORDER]) - grace)  # as it would be at each row
        earliest = np.asarray(rows["time"])
        if "id" in rows.column_names:
            names = rows["id"].combine_chunks()
            ids, first = IdEncoder().encode(names), np.full(len(rows), END_OF_TIME)
            np.minimum.at(first, ids, np.where(earliest == NO_TIME, END_OF_TIME, earliest))
            is_new = (store.stages(names) == ABSENT) & (first[ids] < END_OF_TIME)
            earliest = np.where(is_new, first[ids], NO_TIME)
        matters = earliest < frontier
        if retain is not None:
            horizon = retention.horizon_at(frontier, retain)
            matters |= horizon > horizon[0]
        return int(np.argmax(matters & (frontier > frontier[0]))) or len(rows)

    return cut
