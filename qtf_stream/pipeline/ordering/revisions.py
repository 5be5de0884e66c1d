"""Keeping the changes to one claim id in the order of their log, while rows are sorted by time.

A correction or a retraction may be dated before the row that it follows, so some rows have to
move from the place that their time gives them.
"""

from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.engine.store.ids import IdEncoder, digest
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.state.database import Database, pack
from qtf_stream.state.format import ARRIVAL, ORDER

PARTITION_ROWS = 500_000  # the ids are grouped about so many at a time, by way of a temporary file

# How rows move. Not at all, as in format 1; or all of an id's go to the time of its earliest, so
# that only the last counts, as in a fit; or each waits for the one before it, as in a live feed.
STAY, GATHER, WAIT = range(3)


def find_moves(
    blocks: Iterable[pa.Table], on_disk: int, lasts: Ints, ways: Ints
) -> tuple[Ints, Ints]:
    """The arrivals, in order, of the rows that move, and where they go. So many are `on_disk`.

    The rows are in spans that end at these `lasts` arrivals. Each has its own way, and is taken on
    its own, so that rows which come later cannot move those that a cursor has passed.
    """
    named = (
        block.select(["id", ORDER, ARRIVAL]).filter(~is_empty(block["id"].combine_chunks()))
        for block in blocks
        if "id" in block.column_names
    )
    groups = _partitions(named, 1 + on_disk // PARTITION_ROWS) if on_disk else [list(named)]
    moves = [_moves(pa.concat_tables(tables), lasts, ways) for tables in groups if tables]
    arrivals, orders = np.concatenate([np.zeros((2, 0), np.int64), *moves], axis=1)
    return np.sort(arrivals), orders[np.argsort(arrivals)]


def _partitions(blocks: Iterable[pa.Table], count: int) -> Iterator[list[pa.Table]]:
    """So many sets of rows, each with all that have its ids."""
    with closing(Database(None, create=True)) as db:
        with db.transaction():
            for block in blocks:
                parts = digest(block["id"].combine_chunks()) % count
                for part in range(count):
                    db.append(str(part), 1, pack(block.filter(parts == part)), None)
        yield from (list(db.merged_parts(str(part), 0)) for part in range(count))


def _moves(rows: pa.Table, lasts: Ints, ways: Ints) -> Ints:
    ids = IdEncoder().encode(rows["id"].combine_chunks())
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
