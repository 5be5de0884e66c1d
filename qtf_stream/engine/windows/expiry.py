"""Dropping the workers, places and tasks that have had no claim since some time, the *horizon*.

Where rows become final, a worker or a place goes only once all of its claims have been evicted.
"""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.store.schema import NONE
from qtf_stream.engine.windows import eviction
from qtf_stream.model.numeric.arrays import Bools, Ints


def any_silent(store: ClaimStore, horizon: int) -> bool:
    """Whether this shard may have anything to drop."""
    if not store.options.closes:
        return bool(len(silent_tasks(store, horizon)))
    workers = store.arrays.workers.rows
    named = ~workers["anonymous"] & (workers["claims"] > 0)
    return bool((workers["last"][named] < horizon).any() or _old_places(store, horizon).any())


def silent_tasks(store: ClaimStore, horizon: int) -> Ints:
    """Those with a known answer stay, to calibrate the rest, and so do those with no time."""
    tasks = store.arrays.tasks.rows[: store.tasks.size]
    old = (tasks["last"] < horizon) & (tasks["last"] != NO_TIME)
    return np.flatnonzero(old & (tasks["claims"] > 0) & (tasks["answer"] == 0))


def silent_workers(store: ClaimStore, horizon: int) -> Ints:
    """The named ones that are silent on every shard."""
    size = store.workers.size
    workers, held = store.arrays.workers.rows[:size], store.held_by_worker()[:size]
    silent = ~workers["anonymous"] & (workers["claims"] + workers["remote_claims"] > 0)
    active = np.flatnonzero(silent & ((workers["last"] >= horizon) | (held > 0)))
    slots = store.workers.find(store.peers.allreduce(store.workers.names(active), pa.concat_arrays))
    silent[slots[slots >= 0]] = False
    return np.flatnonzero(silent)


def silent_places(store: ClaimStore, horizon: int) -> Bools:
    """The store must be compact, so that every window in it is in use."""
    silent = _old_places(store, horizon)
    if store.options.window:
        silent[store.arrays.windows.rows["place"][: store.tasks.size]] = False
    return silent


def erase_claims(store: ClaimStore, rows: Ints) -> None:
    a = store.arrays
    eviction.erase(a.graph, a.statistics, a.windows, a.settings, rows.astype(np.int64))


def erase_evidence(store: ClaimStore, slots: Ints) -> None:
    """These workers have no claim in memory. Leave them with none at all, and so with no row."""
    a, slots = store.arrays, slots.astype(np.int64)
    a.statistics.evicted[slots], a.workers.rows["claims"][slots] = 0, 0
    for queue in (a.workers.dirty, a.workers.unpublished):
        push_each(queue, slots)


def drop_places(store: ClaimStore, gone: Bools) -> None:
    """The others are renumbered in order."""
    if not gone.any():
        return
    pools, windows = store.arrays.windows.places["pool"][: len(gone)], store.arrays.windows.rows
    erase_evidence(store, pools[gone & (pools != NONE)])
    held = windows["place"][: store.tasks.size]
    held -= np.cumsum(gone, dtype=np.int32)[held]
    store.arrays.keep("places", ~gone)
    store.places = store.places.keep(~gone)


def _old_places(store: ClaimStore, horizon: int) -> Bools:
    """Without windows, the one place is no real one."""
    old = store.arrays.windows.places["last"][: store.places.size] < horizon
    return np.asarray(old & bool(store.options.window))
