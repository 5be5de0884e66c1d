"""An external merge sort, which puts claims in order of event time in bounded memory.

Sorted runs are held in memory while they fit, and otherwise go to the spill store. A row's `order`
is its time and its `arrival` breaks ties.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME, TEXT, ClaimBatch, concatenate
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.state.format import ARRIVAL, ORDER, claims_to_table

# A merge's progress: of the rows up to this arrival, those up to this order and arrival are taken.
# A fourth number says how those since the cursor before were moved, as in `revisions`.
Cursor: TypeAlias = list[int]


def to_run(batches: list[ClaimBatch], arrival: int, newest: int) -> pa.Table:
    """One sorted run, whose names are indices until it is `decoded`.

    A row with no time stays behind the newest before it, as in a live feed.
    """
    rows = concatenate([claims_to_table(batch) for batch in batches])
    rows = _with_names(rows, pa.ChunkedArray.dictionary_encode).combine_chunks()
    time = np.asarray(rows["time"])
    order = np.where(time == NO_TIME, np.maximum.accumulate(np.maximum(time, newest)), time)
    rows = rows.append_column(ORDER, pa.array(order))
    rows = rows.append_column(ARRIVAL, pa.array(arrival + np.arange(len(rows))))
    return rows if (order[1:] >= order[:-1]).all() else rows.take(np.argsort(order, kind="stable"))


def decoded(rows: pa.Table) -> pa.Table:
    return _with_names(rows, lambda names: names.cast(TEXT))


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
            yield _merged(ready)
        block = block.filter(~_among(block, elsewhere)) if moved else block
        held = [*waiting, _not_taken(block, cursors)]
    if any(held):
        yield _merged(held)


def _with_names(rows: pa.Table, change: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> pa.Table:
    for name in ("task", "worker"):
        rows = rows.set_column(rows.column_names.index(name), name, change(rows[name]))
    return rows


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


def _merged(runs: list[pa.Table]) -> pa.Table:
    first, *others = filter(None, runs)
    return _in_order([first, *others]) if others else first


def _in_order(tables: list[pa.Table]) -> pa.Table:
    return concatenate(tables).sort_by([(ORDER, "ascending"), (ARRIVAL, "ascending")])
