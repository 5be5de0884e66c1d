"""Which shard has what. A task's name decides, so all of a place's windows are together."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.engine.store.ids import IdEncoder, digest
from qtf_stream.engine.store.schema import NONE
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.state.evicted import Facts
from qtf_stream.state.format import LEADS, PAIRS, PLACES, PROFILES, SUM_COLUMNS, TASKS, WORKERS

BY_PLACE = {LEADS, PAIRS, PROFILES}


def shard_of(tasks: pa.LargeStringArray | pa.ChunkedArray, shards: int) -> Ints:
    names = tasks.combine_chunks() if isinstance(tasks, pa.ChunkedArray) else tasks
    return (digest(names) % shards).astype(np.int64)


def split_rows(rows: pa.Table, shards: int, column: str = "task") -> list[pa.Table]:
    homes = shard_of(rows[column], shards)
    return [rows.filter(homes == shard) for shard in range(shards)]


def split_batch(
    batch: ClaimBatch, holders: Ints | None, shards: int
) -> tuple[list[ClaimBatch], int]:
    """Each shard's rows. `holders` has the shard that holds each row's id, or NONE.

    A retraction by id goes to wherever the claim is. A correction that moves a claim to another
    shard is also sent to the old one, as a retraction; the number of those is returned too.
    """
    homes, leaving = shard_of(batch.task, shards), np.full(len(batch), NONE)
    if holders is not None and batch.id is not None:
        ids = IdEncoder().encode(batch.id)
        order = np.argsort(ids, kind="stable")
        again = ids[order[1:]] == ids[order[:-1]]
        holders = holders.copy()
        holders[order[1:][again]] = np.where(batch.retract, NONE, homes)[order[:-1][again]]
        by_id = batch.retract & ~is_empty(batch.id)
        homes = np.where(by_id & (holders != NONE), holders, homes)
        leaving = np.where(holders != homes, holders, NONE)
    parts = [
        replace(batch, retract=batch.retract | (leaving == k)).filter((homes == k) | (leaving == k))
        for k in range(shards)
    ]
    return parts, int(np.count_nonzero(leaving != NONE))


def merge_evicted(shards: list[tuple[Facts, Tables]]) -> tuple[Facts, Tables]:
    """The evicted evidence as one engine would save it, except that a worker may have many rows."""
    if not shards[0][0]:
        return {}, {}
    workers, places, rows = [], [], 0
    for _, tables in shards:
        own, at = tables[WORKERS], tables[PLACES]
        pools = np.asarray(at["pool"])
        workers.append(own)
        places.append(_with(at, pool=np.where(pools == NONE, pools, pools + rows)))
        rows += len(own)
    facts = shards[0][0] | {TASKS: sum(facts[TASKS] for facts, _ in shards)}
    merged = shards[0][1] | {WORKERS: pa.concat_tables(workers), PLACES: pa.concat_tables(places)}
    for name in (
        merged.keys() & BY_PLACE
    ):  # of the tracker's other tables, every shard has the whole
        merged[name] = pa.concat_tables(tables[name] for _, tables in shards)
    return facts, merged


def split_evicted(facts: Facts, tables: Tables, shards: int) -> list[tuple[Facts, Tables]]:
    """A place's anonymous evidence goes to its shard, and all other evidence to the first."""
    workers, places = tables[WORKERS], tables[PLACES]
    parts = [
        {name: tables[name] for name in tables.keys() - {WORKERS, PLACES}} for _ in range(shards)
    ]
    for name in BY_PLACE:
        for k, rows in enumerate(
            split_rows(tables[name], shards, "place") if tables.get(name) else ()
        ):
            parts[k][name] = rows
    if workers and places:
        owners = np.zeros(len(workers) + 1, np.int64)  # the extra one is for NONE
        owners[np.asarray(places["pool"])] = shard_of(places["place"], shards)
        for k, own_places in enumerate(split_rows(places, shards, "place")):
            sums = {
                n: np.asarray(workers[n]) * (owners[:-1] == k) for n in ("claims", *SUM_COLUMNS)
            }
            parts[k] |= {WORKERS: _with(workers, **sums), PLACES: own_places}
    return [(facts | {TASKS: facts[TASKS] * (k == 0)}, part) for k, part in enumerate(parts)]


def _with(table: pa.Table, **columns: Ints) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
