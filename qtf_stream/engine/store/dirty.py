"""Deciding which tasks to solve again."""

import math

from qtf_stream.engine.store.queues import peek, pending, pop, push
from qtf_stream.engine.store.schema import State
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import inline, kernel

# Solving a task costs a visit to each of its claims. So that a huge one is not quadratic, it
# waits for one stir for every VISITS_PER_STIR claims that it has beyond PROMPT_CLAIMS.
PROMPT_CLAIMS = 256
VISITS_PER_STIR = 32

URGENCY = 4  # times eps


@inline
def drift(worker: Row, h: float, lam: float) -> float:
    """How far a worker has moved from (h, lam), as a share of its noise."""
    larger = max(worker.lam, lam)
    if larger == 0:
        return 0.0
    return float(max(abs(worker.h - h) * math.sqrt(larger), abs(worker.lam - lam) / (2 * larger)))


@inline
def stir(s: State, t: int) -> int:
    """Give a task a reason to be solved. Returns the visits that this commits us to."""
    task = s.tasks[t]
    task.stirs += 1
    if task.stirs * VISITS_PER_STIR < task.claims - PROMPT_CLAIMS:
        push(s.deferred, t)
        return 0
    return int(task.claims) if push(s.dirty, t) else 0


@inline
def note_drift(s: State, w: int, eps: float) -> None:
    """Queue a worker's tasks for solving if it has drifted since they last were."""
    worker = s.workers[w]
    distance = drift(worker, worker.seen_h, worker.seen_lam)
    if distance > eps:
        worker.drifted = True
        push(s.urgent if distance > URGENCY * eps else s.waking, w)


@kernel
def wake(s: State, budget: int, idle: bool) -> None:
    """Make the queued workers' tasks dirty, as many as the budget will pay for.

    While some workers are far from rest, the others wait: they would only drift again.
    When idle, the huge tasks that were kept waiting come first.
    """
    while idle and budget > 0 and pending(s.deferred):
        t = pop(s.deferred)
        if s.tasks[t].stirs and push(s.dirty, t):
            budget -= s.tasks[t].claims
    queue = s.urgent if pending(s.urgent) else s.waking
    while budget > 0 and pending(queue):
        w = peek(queue)
        worker = s.workers[w]
        if not worker.cursor:
            worker.cursor = worker.head
            if worker.drifted:
                worker.seen_h, worker.seen_lam = worker.h, worker.lam
        while budget > 0 and worker.cursor:
            say = s.says[worker.cursor]
            worker.cursor = say.next_in_worker
            s.counts[0].visits += 1
            budget -= 1
            if not worker.drifted:  # only its group has, which moves results but not the fit
                push(s.unreported_tasks, say.task)
            elif not math.isnan(say.value):
                budget -= stir(s, say.task)
        if not worker.cursor:
            worker.drifted = False
            push(s.touched, pop(queue))
