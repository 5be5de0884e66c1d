"""Adding, finding and vacating says, and marking what that makes dirty."""

import math

import numpy as np

from qtf_stream.engine.solver.task_step import add_terms
from qtf_stream.engine.store.dirty import stir
from qtf_stream.engine.store.groups import join
from qtf_stream.engine.store.ids import scramble
from qtf_stream.engine.store.queues import push
from qtf_stream.engine.store.schema import UNSOLVED, State
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.numeric.jit import helper, inline, kernel

SCAN_LIMIT = 32  # a task with more says than this has them in the `pairs` hash table


@inline
def find_say(s: State, task: int, worker: int) -> int:
    """The worker's say on the task, vacant or not, or 0."""
    if s.tasks[task].listed > SCAN_LIMIT:
        return int(s.pairs[_pair_cell(s, task, worker)])
    i = s.tasks[task].head
    while i and s.says[i].worker != worker:
        i = s.says[i].next_in_task
    return int(i)


@inline
def new_say(s: State, t: int, w: int) -> int:
    """A vacant say, on its task's and its worker's lists."""
    counts, task, worker = s.counts[0], s.tasks[t], s.workers[w]
    if task.head and s.crowd[0].robust and s.crowd[0].warm:
        other = s.workers[s.says[task.head].worker].group
        if other != worker.group:
            join(s, worker.group, other)
    i = int(counts.says)
    counts.says += 1
    say = s.says[i]
    say.task, say.worker, say.value, say.weight = t, w, math.nan, UNSOLVED
    say.next_in_task, task.head = task.head, i
    say.next_in_worker, worker.head = worker.head, i
    task.listed += 1
    counts.longest = max(counts.longest, task.listed)
    if task.listed > SCAN_LIMIT:
        _index(s, i)
        older = say.next_in_task
        while older and task.listed == SCAN_LIMIT + 1:
            _index(s, older)
            older = s.says[older].next_in_task
    return i


@inline
def seat(s: State, i: int, value: float, time: int, claim_id: int) -> None:
    """Put a claim in a vacant say."""
    s.says[i].value, s.details[i].time, s.details[i].id = value, time, claim_id
    if claim_id:
        s.by_id[claim_id] = i
    s.counts[0].newest = max(s.counts[0].newest, time)
    count_say(s, i, 1)
    _mark_changed(s, i, 1)


@helper
def vacate(s: State, i: int) -> None:
    """Take a say's claim out of it, and its terms out of its worker's sums."""
    say = s.says[i]
    if say.weight != UNSOLVED:
        add_terms(s, s.deltas[say.worker], -1.0, i)
    count_say(s, i, -1)
    _mark_changed(s, i, -1)
    s.by_id[s.details[i].id] = 0
    say.value, say.weight = math.nan, UNSOLVED


@inline
def count_say(s: State, i: int, sign: int) -> None:
    counts, task = s.counts[0], s.tasks[s.says[i].task]
    counts.claims += sign
    counts.negatives += sign * (s.says[i].value < 0)
    counts.live_tasks -= task.claims > 0
    task.claims += sign
    counts.live_tasks += task.claims > 0


@inline
def _mark_changed(s: State, i: int, sign: int) -> None:
    say = s.says[i]
    s.workers[say.worker].claims += sign
    if s.crowd[0].warm:
        s.tasks[say.task].changed = True
        stir(s, say.task)
        push(s.unreported_tasks, say.task)
        push(s.touched, say.worker)
    if s.crowd[0].windowed:
        push(s.altered, say.task)


@helper
def _pair_cell(s: State, task: int, worker: int) -> int:
    """The cell that holds the pair's say, or the empty one that would."""
    mask = len(s.pairs) - 1
    key = np.uint64(task) * np.uint64(0xD6E8FEB86659FD93) + np.uint64(worker)
    at = int(scramble(key)) & mask
    while s.pairs[at]:
        say = s.says[s.pairs[at]]
        if say.task == task and say.worker == worker:
            break
        at = (at + 1) & mask
    return at


@helper
def _index(s: State, i: int) -> None:
    at = _pair_cell(s, s.says[i].task, s.says[i].worker)
    s.counts[0].pairs += s.pairs[at] == 0
    s.pairs[at] = i


@kernel
def index_pairs(s: State, says: Ints) -> None:
    """Fill an empty `pairs` table."""
    s.counts[0].pairs = 0
    for i in says:
        _index(s, i)
