"""Reclaiming the slots of what has gone, and laying each task's claims side by side."""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.store.arrays import QUEUES, ROWS, Arrays, table_size
from qtf_stream.engine.store.claim_lists import SCAN_LIMIT, index_pairs
from qtf_stream.engine.store.groups import recount
from qtf_stream.engine.store.ingestion.superseded import merge
from qtf_stream.engine.store.queues import HEADER, pending, pop, push
from qtf_stream.engine.store.schema import NONE, OPEN, Claims, Graph
from qtf_stream.model.numeric.arrays import Bools, Ints, Table
from qtf_stream.model.numeric.jit import kernel


class Kept(NamedTuple):
    """Which of the old slots remain. They keep their order."""

    tasks: Bools
    workers: Bools
    ids: Bools


def compact(arrays: Arrays) -> Kept:
    """Drop empty active rows, and the tasks, workers and claim ids that nothing refers to."""
    kept, counters, windowed = _in_use(arrays), arrays.counters, arrays.settings.windowed
    is_compact = counters.active == counters.claims + 1 and not counters.garbage
    if is_compact and kept.tasks.all() and kept.workers.all():
        tasks, windows = counters.tasks, counters.tasks if windowed else 1
        arrays.trim(active=counters.active, tasks=tasks, windows=windows, workers=counters.workers)
        return kept._replace(ids=np.ones_like(kept.ids))
    old, groups, biases = arrays.claims, arrays.workers.groups, arrays.calibration.groups
    counters.tasks, counters.workers = map(np.count_nonzero, kept[:2])
    fresh = {}
    for kind in ("tasks", "workers", *["windows"] * bool(windowed)):
        mask = kept.workers if kind == "workers" else kept.tasks
        for name in ROWS[kind]:
            fresh[name] = arrays.named[name][: len(mask)].compress(mask)
        for name in QUEUES[kind]:
            fresh[name] = np.zeros(np.count_nonzero(mask) + HEADER, np.int32)
            _move_queue(arrays.named[name], fresh[name], _renumber(mask))
    sizes = {"active": counters.claims + 1, "superseded": counters.superseded}
    sizes["terms"] = sizes["active"] if arrays.settings.tracking else 1
    for kind, size in (sizes | {"ids": np.count_nonzero(kept.ids) + 1}).items():
        fresh |= {name: np.zeros(size, dtype) for name, dtype in ROWS[kind].items()}
    arrays.named |= fresh

    new_workers, new_ids = _renumber(kept.workers), _renumber(np.concatenate(([True], kept.ids)))
    arrays.clear_matches(0)
    slots = _renumber(kept.tasks), new_workers, new_ids
    _move_claims(old, arrays.graph, arrays.settings.repeats, *slots)
    listed, workers, places = arrays.tasks.rows["listed"], arrays.workers, arrays.windows.places
    reindex(arrays, np.flatnonzero(np.repeat(listed > SCAN_LIMIT, listed)).astype(np.int32) + 1)
    labels = workers.rows["group"].copy()
    leaders = regroup(workers.rows, labels)
    workers.groups[leaders] = groups[labels[leaders]]
    arrays.calibration.groups[leaders] = biases[labels[leaders]]
    recount(workers, arrays.settings, arrays.priors, counters.workers)
    places["pool"] = np.append(new_workers, NONE)[places["pool"]]
    counters.garbage = 0
    return kept


def reindex(arrays: Arrays, rows: Ints) -> None:
    """Put these active rows in a new `pairs` table, with room for more."""
    arrays.named["claims.pairs"] = np.zeros(table_size(len(rows) + 2 * SCAN_LIMIT), np.int32)
    index_pairs(arrays.claims, arrays.counters, rows)


def regroup(workers: Table, labels: Ints) -> Ints:
    """Make the first worker with each label the leader of all who have it. Returns the leaders."""
    _, leaders, members = np.unique(labels, return_index=True, return_inverse=True)
    workers["group"] = leaders[members]
    return leaders


def _in_use(arrays: Arrays) -> Kept:
    """A task or worker whose deletion has yet to be published is in use: it needs its name."""
    tasks, workers, published = arrays.tasks.rows, arrays.workers.rows, arrays.published
    shown = (published.truths["shown"] | tasks["filled"]) & (tasks["stage"] == OPEN)
    claims = workers["claims"] + workers["remote_claims"] + published.abilities["claims"]
    return Kept(
        ((tasks["claims"] > 0) | shown)[: arrays.counters.tasks],
        claims[: arrays.counters.workers] > 0,
        arrays.claims.by_id[1:] != 0,
    )


def _renumber(kept: Bools) -> Ints:
    return np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, np.int32(-1))


@kernel
def _move_queue(old: Ints, new: Ints, slots: Ints) -> None:
    while pending(old):
        slot = slots[pop(old)]
        if slot >= 0:
            push(new, slot)


@kernel
def _move_claims(
    old: Claims, graph: Graph, repeats: int, new_tasks: Ints, new_workers: Ints, ids: Ints
) -> None:
    """A counting sort by task, which keeps the order of arrival within each."""
    new, tasks, workers, counters = graph
    old_rows, counters.active, counters.superseded, counters.longest = counters.active, 1, 1, 0
    for task in tasks.rows:
        task.head, task.listed = counters.active - 1 if task.claims else 0, 0
        counters.active += task.claims
        counters.longest = max(counters.longest, task.claims)

    for source in range(1, old_rows):
        if math.isnan(old.active[source].value):
            continue
        t = new_tasks[old.active[source].task]
        task = tasks.rows[t]
        i = task.head + 1
        new.active[i], new.details[i] = old.active[source], old.details[source]
        if source < len(old.terms):
            new.terms[i] = old.terms[source]
        claim, detail = new.active[i], new.details[i]
        claim.task, claim.worker, detail.id = t, new_workers[claim.worker], ids[detail.id]
        claim.next_in_task = task.head if task.listed else 0
        task.head, task.listed = i, task.listed + 1
        new.by_id[detail.id] = i

        k, detail.superseded = detail.superseded, 0
        while k:
            if not math.isnan(old.superseded[k].value):
                row = counters.superseded
                counters.superseded += 1
                new.superseded[row] = old.superseded[k]
                loser = new.superseded[row]
                loser.active, loser.id, loser.next = i, ids[loser.id], 0
                loser.left = loser.right = loser.best = 0
                new.by_id[loser.id] = -row
                if detail.superseded:
                    new.superseded[row - 1].next = row
                else:
                    detail.superseded = row
                first = new.superseded[detail.superseded]
                first.best = merge(new.superseded, first.best, row, repeats)
            k = old.superseded[k].next
    new.by_id[0] = 0

    for worker in workers.rows:
        worker.head = worker.cursor = 0
    for i in range(1, counters.active):
        worker = workers.rows[new.active[i].worker]
        new.active[i].next_in_worker, worker.head = worker.head, i
