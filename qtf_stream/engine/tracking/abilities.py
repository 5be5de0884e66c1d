"""From what the model knows of sources and pairs to the workers' biases, precisions and flags."""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.grid import Grid
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, push_each
from qtf_stream.engine.store.schema import Graph
from qtf_stream.model.feeds.sources import ability_of, flag_of
from qtf_stream.model.health import COPY
from qtf_stream.model.numeric.arrays import Ints, Row, Table
from qtf_stream.model.numeric.jit import kernel

# The flagged pairs: each one's worker, flag, and row of ALARM.
Alarms = tuple[pa.LargeStringArray, Ints, Table]


def update_workers(store: ClaimStore) -> None:
    """Set the ability of each worker that awaits publishing, and the flag of each that has one."""
    alarms = store.peers.allreduce(_alarms(store), _concatenate)
    flagged = store.workers.find(alarms[0])
    workers, feeds = store.arrays.workers, store.arrays.feeds
    push_each(
        workers.unpublished, np.union1d(np.flatnonzero(workers.rows["flag"]), flagged[flagged >= 0])
    )
    slots = np.empty(len(workers.rows), np.int64)
    slots = slots[: drain(workers.unpublished, slots)]
    slots = slots[~store.is_anonymous(slots)]
    push_each(workers.unpublished, slots)
    sources, multiplicative = (
        store.sources.find(store.workers.names(slots)) + 1,
        store.arrays.settings.multiplicative,
    )
    _set_abilities(
        store.arrays.graph, slots, feeds.sources, sources, feeds.pooled[0], multiplicative
    )
    verdicts = feeds.verdicts.take(sources)
    dated = (verdicts["flag"] != 0) & (verdicts["flag"] == workers.rows["flag"][slots])
    workers.rows["since"][slots[dated]] = store.options.grid.starts(verdicts["since"][dated])
    if len(flagged):
        _set_flags(workers.rows, flagged, *alarms[1:], store.options.grid)


def _alarms(store: ClaimStore) -> Alarms:
    feeds = store.arrays.feeds
    rows = np.flatnonzero(feeds.flags)
    return store.pairs.names(rows - 1), feeds.flags[rows], feeds.alarms.take(rows)


def _concatenate(parts: list[Alarms]) -> Alarms:
    names, flags, alarms = zip(*parts, strict=True)
    return pa.concat_arrays(names), np.concatenate(flags), np.concatenate(alarms)


def _set_flags(workers: Table, slots: Ints, flags: Ints, alarms: Table, grid: Grid) -> None:
    """A worker has the gravest of its flags, from the earliest time that it had it at any place."""
    order = np.lexsort((alarms["twin"], alarms["since"], flags))
    slots, firsts = np.unique(slots[order], return_index=True)
    at, own = order[firsts], workers["flag"][slots]
    graver = (slots >= 0) & ((own == 0) | (flags[at] <= own))
    slots, at = slots[graver], at[graver]
    workers["flag"][slots], workers["since"][slots] = flags[at], grid.starts(alarms["since"][at])
    workers["twin"][slots] = alarms["twin"][at] * (flags[at] == COPY)


@kernel
def _set_abilities(
    graph: Graph, slots: Ints, sources: Table, rows: Ints, pooled: Row, multiplicative: bool
) -> None:
    for k, w in enumerate(slots):
        worker, source, belief = graph.workers.rows[w], sources[rows[k]], graph.workers.beliefs[w]
        claim = graph.claims.active[worker.head].value
        claim = 0.0 if math.isnan(claim) else claim
        worker.h, worker.lam = ability_of(source, belief, claim, pooled, multiplicative)
        worker.flag, worker.since, worker.twin = flag_of(source, pooled), NO_TIME, 0
