"""An external merge sort, which puts claims in order of event time in bounded memory.

Sorted runs go to the spill store, and are merged from there. A row's `order` is its time and its
`arrival` breaks ties.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, ClaimBatch, concatenate
from qtf_stream.engine.options import Options
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.state.format import ARRIVAL, ORDER, claims_to_table

CLOSINGS = 4  # a replay looks for quiet tasks at least so often, in the time that closes one
GROWTH = 0.01  # without windows, a replay's batch is this share of the rows before it

# A merge's progress: of the rows up to this arrival, those up to this order and arrival are taken.
# A fourth number says how those since the cursor before were moved, as in `revisions`.
Cursor: TypeAlias = list[int]
Cut: TypeAlias = Callable[[Ints, int], int]  # the length of a batch, from orders and rows so far


def to_run(batches: list[ClaimBatch], arrival: int, newest: int) -> pa.Table:
    """One sorted run. A row with no time stays behind the newest before it, as in a live feed."""
    rows = concatenate([claims_to_table(batch) for batch in batches])
    time = np.asarray(rows["time"])
    order = np.where(time == NO_TIME, np.maximum.accumulate(np.maximum(time, newest)), time)
    rows = rows.append_column(ORDER, pa.array(order))
    rows = rows.append_column(ARRIVAL, pa.array(arrival + np.arange(len(rows))))
    return rows.take(np.argsort(order, kind="stable"))


def take_moved(blocks: Iterable[pa.Table], arrivals: Ints, orders: Ints) -> list[pa.Table]:
    """The rows with these arrivals, as a sorted run in which they have these orders."""
    if not len(arrivals):
        return []
    rows = concatenate([block.filter(_among(block, arrivals)) for block in blocks])
    new = pa.array(orders[arrivals.searchsorted(np.asarray(rows[ARRIVAL]))])
    return [_in_order([rows.set_column(rows.column_names.index(ORDER), ORDER, new)])]


def merge(
    blocks: Iterable[pa.Table], cursors: list[Cursor], moved: Sequence[pa.Table] = ()
) -> Iterator[pa.Table]:
    """The rows that no cursor has taken, in order. The blocks come in order of their first row.

    A row that is in a `moved` run is taken from there, and not from its block.
    """
    held = [_not_taken(run, cursors) for run in moved]
    elsewhere = np.sort(np.concatenate([np.zeros(0, np.int64), *(run[ARRIVAL] for run in moved)]))
    for block in blocks:
        first = block[ORDER][0].as_py(), block[ARRIVAL][0].as_py()
        ready, waiting = [], []
        for rows in held:
            count = int(np.count_nonzero(_up_to(rows, *first)))
            ready.append(rows.slice(0, count))
            waiting += [rows.slice(count)] * (count < len(rows))
        if any(ready):
            yield _in_order(ready)
        block = block.filter(~_among(block, elsewhere)) if moved else block
        held = [*waiting, _not_taken(block, cursors)]
    if any(held):
        yield _in_order(held)


def in_batches(
    tables: Iterable[pa.Table], size: int, cut: Cut
) -> Iterator[tuple[pa.Table, int | None]]:
    """Sorted rows, cut the same way however they come. Each batch has the next row's order."""
    tables, rows, done = iter(tables), None, 0
    while True:
        while (rows is None or len(rows) <= size) and (more := next(tables, None)) is not None:
            rows = more if rows is None else concatenate([rows, more]).combine_chunks()
        if not rows:
            return
        order = np.asarray(rows[ORDER].slice(0, size + 1))
        length = min(cut(order, done), size)
        yield rows.slice(0, length), int(order[length]) if length < len(order) else None
        rows, done = rows.slice(length), done + length


def by_count(order: Ints, done: int) -> int:
    return len(order)


def as_they_happened(options: Options) -> Cut:
    """A replay's batches end wherever a window ends or becomes final, so that none sees ahead."""
    micros, grid = options.micros, options.grid

    def cut(order: Ints, done: int) -> int:
        if micros.window:
            lags = np.array([0, micros.grace])
            edge = (grid.end_of(order[0] - lags) + lags).min()
            return int(np.searchsorted(order, edge))
        last = order[min(int(GROWTH * done), len(order) - 1)]
        if micros.close_after:
            last = min(last, order[0] + micros.close_after // CLOSINGS)
        return int(np.searchsorted(order, last, side="right"))

    return cut


def _not_taken(rows: pa.Table, cursors: list[Cursor]) -> pa.Table:
    for last, order, arrival, *_ in cursors:
        rows = rows.filter(~(_up_to(rows, order, arrival) & (np.asarray(rows[ARRIVAL]) <= last)))
    return rows


def _among(rows: pa.Table, arrivals: Ints) -> Bools:
    """The arrivals are in order."""
    own = np.asarray(rows[ARRIVAL])
    return np.asarray(arrivals.take(arrivals.searchsorted(own), mode="clip") == own)


def _up_to(rows: pa.Table, order: int, arrival: int) -> Bools:
    orders, arrivals = np.asarray(rows[ORDER]), np.asarray(rows[ARRIVAL])
    return np.asarray((orders < order) | ((orders == order) & (arrivals <= arrival)))


def _in_order(tables: list[pa.Table]) -> pa.Table:
    return concatenate(tables).sort_by([(ORDER, "ascending"), (ARRIVAL, "ascending")])
