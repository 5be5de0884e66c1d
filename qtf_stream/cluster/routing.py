"""Which shard has what. A task's name decides, so all of a place's windows are together."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.claims.cells.columns import is_empty
from qtf_stream.engine.store.ids import IdEncoder, digest
from qtf_stream.engine.store.schema import NONE
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.sums import NAMES
from qtf_stream.state.restore import Facts

LINKS = ("worker", "pool")  # the columns of past places that are rows of past workers


def shard_of(tasks: pa.LargeStringArray | pa.ChunkedArray, shards: int) -> Ints:
    names = tasks.combine_chunks() if isinstance(tasks, pa.ChunkedArray) else tasks
    return (digest(names) % shards).astype(np.int64)


def split_rows(rows: pa.Table, shards: int, column: str = "task") -> list[pa.Table]:
    homes = shard_of(rows[column], shards)
    return [rows.filter(homes == shard) for shard in range(shards)]


def split_batch(
    batch: ClaimBatch, holders: Ints | None, shards: int
) -> tuple[list[ClaimBatch], int]:
    """`holders` has the shard that holds each row's id, or NONE.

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


def merge_pasts(pasts: list[tuple[Facts, Tables]]) -> tuple[Facts, Tables]:
    """As one engine would have saved it, except that a worker may have several rows."""
    if not pasts[0][0]:
        return {}, {}
    workers, places, rows = [], [], 0
    for number, (_, tables) in enumerate(pasts):
        own, at = tables["past_workers"], tables["past_places"]
        workers.append(_with(own, group=np.asarray(own["group"], np.int64) + (number << 32)))
        links = {name: np.asarray(at[name]) for name in LINKS}
        places.append(
            _with(at, **{n: np.where(to == NONE, to, to + rows) for n, to in links.items()})
        )
        rows += len(own)
    facts = pasts[0][0] | {"tasks": sum(facts["tasks"] for facts, _ in pasts)}
    return facts, {
        "past_workers": pa.concat_tables(workers),
        "past_places": pa.concat_tables(places),
    }


def split_past(facts: Facts, tables: Tables, shards: int) -> list[tuple[Facts, Tables]]:
    """A pool's evidence goes with its place, and all other to the first shard."""
    workers, places = tables["past_workers"], tables["past_places"]
    if not (workers and places):
        return [(facts | {"tasks": facts["tasks"] * (k == 0)}, {}) for k in range(shards)]
    owners = np.zeros(len(workers) + 1, np.int64)  # the extra one is for NONE
    owners[np.asarray(places["pool"])] = shard_of(places["place"], shards)
    pasts = []
    for k, own_places in enumerate(split_rows(places, shards, "place")):
        evidence = {n: np.asarray(workers[n]) * (owners[:-1] == k) for n in ("claims", *NAMES)}
        own = {"past_workers": _with(workers, **evidence), "past_places": own_places}
        pasts.append((facts | {"tasks": facts["tasks"] * (k == 0)}, own))
    return pasts


def _with(table: pa.Table, **columns: Ints) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})
