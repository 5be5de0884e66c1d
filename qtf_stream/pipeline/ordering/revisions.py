"""Keeping the changes to one claim id in the order of their log, while rows are sorted by time.

A correction or a retraction may be dated before the row that it follows, so some rows have to
move from the place that their time gives them.
"""

from collections.abc import Iterable
from contextlib import closing

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.engine.store.ids import digest
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.state.database import Database, pack
from qtf_stream.state.format import ARRIVAL, ORDER

PARTITION_ROWS = 500_000  # the ids are grouped about so many at a time, by way of a temporary file

# How rows move. Not at all, as in format 1; or all of an id's go to the time of its earliest, so
# that only the last counts, as in a fit; or each waits for the one before it, as in a live feed.
STAY, GATHER, WAIT = range(3)


def find_moves(blocks: Iterable[pa.Table], rows: int, lasts: Ints, ways: Ints) -> tuple[Ints, Ints]:
    """The arrivals, in order, of the rows that move, and where they go.

    The rows are in spans that end at these `lasts` arrivals. Each has its own way, and is taken on
    its own, so that rows which come later cannot move those that a cursor has passed.
    """
    count, moves = 1 + rows // PARTITION_ROWS, [np.zeros((2, 0), np.int64)]
    with closing(Database(None, create=True)) as db:
        with db.transaction():
            for block in (block for block in blocks if "id" in block.column_names):
                ids = block["id"].combine_chunks()
                parts = np.where(is_empty(ids), -1, digest(ids).astype(np.int64) % count)
                for part in np.setdiff1d(parts, [-1]):
                    own = block.select(["id", ORDER, ARRIVAL]).filter(parts == part)
                    db.append(str(part), 1, pack(own), None)
        for part in range(count):
            if tables := list(db.merged_parts(str(part), 0)):
                moves.append(_moves(pa.concat_tables(tables), lasts, ways))
    arrivals, orders = np.concatenate(moves, axis=1)
    return np.sort(arrivals), orders[np.argsort(arrivals)]


def _moves(rows: pa.Table, lasts: Ints, ways: Ints) -> Ints:
    ids = np.asarray(rows["id"].combine_chunks().dictionary_encode().indices)
    repeated = np.flatnonzero(np.bincount(ids)[ids] > 1)
    arrival = np.asarray(rows[ARRIVAL])
    at = repeated[np.lexsort((arrival[repeated], ids[repeated]))]
    arrival, order, span = arrival[at], np.asarray(rows[ORDER])[at], lasts.searchsorted(arrival[at])
    if not len(at):
        return np.zeros((2, 0), np.int64)
    is_first = (np.diff(ids[at], prepend=-1) != 0) | (np.diff(span, prepend=-1) != 0)
    group, (times, rank) = np.cumsum(is_first) - 1, np.unique(order, return_inverse=True)
    earliest = np.minimum.reduceat(order, np.flatnonzero(is_first))[group]
    so_far = times[np.maximum.accumulate(rank + group * len(times)) % len(times)]
    new = np.choose(ways[span], [order, earliest, so_far])
    return np.stack((arrival, new))[:, new != order]
