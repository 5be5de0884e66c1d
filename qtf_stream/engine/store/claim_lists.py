"""Finding, inserting and removing active claims, and marking what that makes dirty."""

import math

import numpy as np

from qtf_stream.engine.store.dirty import mark_dirty
from qtf_stream.engine.store.ids import scramble
from qtf_stream.engine.store.queues import push
from qtf_stream.engine.store.schema import UNSOLVED, Claims, Graph, Settings, Statistics, Windows
from qtf_stream.engine.store.worker_sums import add_terms
from qtf_stream.model.numeric.arrays import Ints, Row
from qtf_stream.model.numeric.jit import helper, inline, kernel

SCAN_LIMIT = 32  # a task with a longer list than this has its claims in the `pairs` hash table


@inline
def find_row(graph: Graph, t: int, w: int) -> int:
    """The active row for this task and worker, whether or not it holds a claim now; or 0."""
    claims, task = graph.claims, graph.tasks.rows[t]
    if task.listed > SCAN_LIMIT:
        return int(claims.pairs[_pair_cell(claims, t, w)])
    i = task.head
    while i and claims.active[i].worker != w:
        i = claims.active[i].next_in_task
    return int(i)


@inline
def new_row(graph: Graph, t: int, w: int) -> int:
    """Put an empty active row on a task's list and a worker's."""
    claims, tasks, workers, counters = graph
    i, task, worker = int(counters.active), tasks.rows[t], workers.rows[w]
    counters.active += 1
    claim = claims.active[i]
    claim.task, claim.worker, claim.value, claim.weight = t, w, math.nan, UNSOLVED
    claim.next_in_task, task.head = task.head, i
    claim.next_in_worker, worker.head = worker.head, i
    task.listed += 1
    counters.longest = max(counters.longest, task.listed)
    if task.listed > SCAN_LIMIT:
        _index(claims, counters, i)
        older = claim.next_in_task
        while older and task.listed == SCAN_LIMIT + 1:
            _index(claims, counters, older)
            older = claims.active[older].next_in_task
    return i


@inline
def insert(
    graph: Graph, windows: Windows, settings: Settings, i: int, value: float, time: int, key: int
) -> None:
    """Put a claim in an empty active row. `key` is its id, or 0."""
    claims = graph.claims
    claims.active[i].value, claims.details[i].time, claims.details[i].id = value, time, key
    if key:
        claims.by_id[key] = i
    graph.counters.newest = max(graph.counters.newest, time)
    _note_change(graph, windows, settings, i, 1)


@helper
def remove(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, i: int
) -> None:
    """Empty an active row, and take its claim's terms out of its worker's sums."""
    claim = graph.claims.active[i]
    if claim.weight != UNSOLVED:
        add_terms(statistics.deltas[claim.worker], -1.0, graph, settings, i)
    _note_change(graph, windows, settings, i, -1)
    graph.claims.by_id[graph.claims.details[i].id] = 0
    claim.value, claim.weight = math.nan, UNSOLVED


@inline
def count_claim(counters: Row, task: Row, claim: Row, sign: int) -> None:
    counters.claims += sign
    counters.negatives += sign * (claim.value < 0)
    counters.live_tasks -= task.claims > 0
    task.claims += sign
    counters.live_tasks += task.claims > 0


@inline
def _note_change(graph: Graph, windows: Windows, settings: Settings, i: int, sign: int) -> None:
    claims, tasks, workers, counters = graph
    claim = claims.active[i]
    count_claim(counters, tasks.rows[claim.task], claim, sign)
    workers.rows[claim.worker].claims += sign
    if settings.warm:
        tasks.rows[claim.task].changed = True
        mark_dirty(tasks, claim.task)
        push(tasks.unpublished, claim.task)
        push(workers.dirty, claim.worker)
    if settings.tracking:
        push(tasks.unpublished, claim.task)
        push(workers.unpublished, claim.worker)
    if settings.windowed:
        push(windows.changed, claim.task)


@helper
def _pair_cell(claims: Claims, t: int, w: int) -> int:
    """The cell of `pairs` that holds this task and worker, or the empty one that would."""
    mask = len(claims.pairs) - 1
    at = int(scramble(np.uint64(t) * np.uint64(0xD6E8FEB86659FD93) + np.uint64(w))) & mask
    while claims.pairs[at]:
        claim = claims.active[claims.pairs[at]]
        if claim.task == t and claim.worker == w:
            break
        at = (at + 1) & mask
    return at


@helper
def _index(claims: Claims, counters: Row, i: int) -> None:
    at = _pair_cell(claims, claims.active[i].task, claims.active[i].worker)
    counters.pairs += claims.pairs[at] == 0
    claims.pairs[at] = i


@kernel
def list_rows(graph: Graph, slots: Ints, rows: Ints) -> None:
    """Write down the active rows that hold these tasks' claims, task by task, the oldest first."""
    stop = 0
    for t in slots:
        i = graph.tasks.rows[t].head
        stop = k = stop + graph.tasks.rows[t].claims
        while i:
            if not math.isnan(graph.claims.active[i].value):
                k -= 1
                rows[k] = i
            i = graph.claims.active[i].next_in_task


@kernel
def index_pairs(claims: Claims, counters: Row, rows: Ints) -> None:
    """Fill an empty `pairs` table with these active rows."""
    counters.pairs = 0
    for i in rows:
        _index(claims, counters, i)
