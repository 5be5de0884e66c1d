"""Reclaiming the slots of what has gone, and laying each task's says side by side."""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.store.arrays import table_size
from qtf_stream.engine.store.claims import SCAN_LIMIT, index_pairs
from qtf_stream.engine.store.groups import tally
from qtf_stream.engine.store.queues import HEADER, pending, pop, push
from qtf_stream.engine.store.schema import NONE, OPEN, QUEUES, ROWS, State, Store
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.model.numeric.jit import kernel


class Kept(NamedTuple):
    """Which of the old slots remain. They keep their order."""

    tasks: Bools
    workers: Bools
    ids: Bools


def compact(store: Store) -> Kept:
    """Drop vacant says, and the tasks, workers and claim ids that nothing refers to."""
    old, counts = store.state, store.counts
    tasks, workers = int(counts["tasks"]), int(counts["workers"])
    # A row whose deletion has yet to be published still needs its name.
    kept = Kept(
        (old.tasks["claims"][:tasks] > 0)
        | ((old.truth_rows["claims"] > 0) & (old.tasks["stage"] == OPEN))[:tasks],
        (old.workers["claims"] + old.workers["elsewhere"] + old.ability_rows["claims"])[:workers]
        > 0,
        old.by_id[1:] != 0,
    )
    if (
        counts["says"] == counts["claims"] + 1
        and not counts["garbage"]
        and all(map(np.all, kept[:2]))
    ):
        del old  # so that the arrays can shrink in place
        windows = tasks if store.crowd["windowed"] else 1
        store.trim(says=int(counts["says"]), tasks=tasks, windows=windows, workers=workers)
        return kept._replace(ids=np.ones_like(kept.ids))
    renumbered = {"tasks": _renumber(kept.tasks), "workers": _renumber(kept.workers)}
    counts["tasks"], counts["workers"] = map(np.count_nonzero, kept[:2])
    fresh = {}
    for kind in ("tasks", "workers", *["windows"] * bool(store.crowd["windowed"])):
        mask = kept.workers if kind == "workers" else kept.tasks
        for name in ROWS[kind]:
            fresh[name] = store.arrays[name][: len(mask)].compress(mask)
        for name in QUEUES[kind]:
            fresh[name] = np.zeros(np.count_nonzero(mask) + HEADER, np.int32)
            _move_queue(store.arrays[name], fresh[name], _renumber(mask))
    fresh["says"] = np.zeros(counts["claims"] + 1, old.says.dtype)
    fresh["details"] = np.zeros(counts["claims"] + 1, old.details.dtype)
    fresh["superseded"] = np.zeros(counts["superseded"], old.superseded.dtype)
    fresh["by_id"] = np.zeros(np.count_nonzero(kept.ids) + 1, np.int32)
    store.arrays |= fresh

    new = store.state
    new_ids = _renumber(np.concatenate(([True], kept.ids)))
    _move_says(old, new, renumbered["tasks"], renumbered["workers"], new_ids)
    long = np.repeat(new.tasks["listed"] > SCAN_LIMIT, new.tasks["listed"])
    reindex(store, np.flatnonzero(long).astype(np.int32) + 1)
    labels = new.workers["group"].copy()
    leaders = regroup(new, labels)
    new.groups[leaders] = old.groups[labels[leaders]]
    new.group_biases[leaders] = old.group_biases[labels[leaders]]
    tally(new)
    for name in ("worker", "pool"):
        new.places[name] = np.append(renumbered["workers"], NONE)[new.places[name]]
    counts["garbage"] = 0
    return kept


def reindex(store: Store, says: Ints) -> None:
    """Put these says in a new `pairs` table, with room for more."""
    store.arrays["pairs"] = np.zeros(table_size(len(says) + 2 * SCAN_LIMIT), np.int32)
    index_pairs(store.state, says)


def regroup(s: State, labels: Ints) -> Ints:
    """Make the first worker with each label the leader of all who have it. Returns the leaders."""
    _, leaders, members = np.unique(labels, return_index=True, return_inverse=True)
    s.workers["group"] = leaders[members]
    return leaders


def _renumber(kept: Bools) -> Ints:
    return np.where(kept, np.cumsum(kept, dtype=np.int32) - 1, np.int32(-1))


@kernel
def _move_queue(old: Ints, new: Ints, slots: Ints) -> None:
    while pending(old):
        slot = slots[pop(old)]
        if slot >= 0:
            push(new, slot)


@kernel
def _move_says(old: State, new: State, tasks: Ints, workers: Ints, ids: Ints) -> None:
    """A counting sort by task, which keeps the order of arrival within each."""
    counts = new.counts[0]
    old_rows, counts.says, counts.superseded, counts.longest = counts.says, 1, 1, 0
    for task in new.tasks:
        task.head, task.listed = counts.says - 1 if task.claims else 0, 0
        counts.says += task.claims
        counts.longest = max(counts.longest, task.claims)

    for source in range(1, old_rows):
        if math.isnan(old.says[source].value):
            continue
        t = tasks[old.says[source].task]
        task = new.tasks[t]
        i = task.head + 1
        new.says[i], new.details[i] = old.says[source], old.details[source]
        say, detail = new.says[i], new.details[i]
        say.task, say.worker, detail.id = t, workers[say.worker], ids[detail.id]
        say.next_in_task = task.head if task.listed else 0
        task.head, task.listed = i, task.listed + 1
        new.by_id[detail.id] = i

        k, detail.superseded = detail.superseded, 0
        while k:
            if not math.isnan(old.superseded[k].value):
                row = counts.superseded
                counts.superseded += 1
                new.superseded[row] = old.superseded[k]
                loser = new.superseded[row]
                loser.say, loser.id, loser.next = i, ids[loser.id], 0
                new.by_id[loser.id] = -row
                if detail.superseded:
                    new.superseded[row - 1].next = row
                else:
                    detail.superseded = row
            k = old.superseded[k].next
    new.by_id[0] = 0

    for worker in new.workers:
        worker.head = worker.cursor = 0
    for i in range(1, counts.says):
        worker = new.workers[new.says[i].worker]
        new.says[i].next_in_worker, worker.head = worker.head, i
