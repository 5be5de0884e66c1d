"""Deciding which tasks to solve again: those whose claims changed, or whose workers drifted."""

import math

from qtf_stream.engine.store.queues import peek, pending, pop, push
from qtf_stream.engine.store.schema import Graph, Tasks, Workers
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper, inline, kernel

# Solving a task costs a visit to each of its claims. So that a huge one is not quadratic, it
# waits to be marked once for every VISITS_PER_MARK claims that it has beyond PROMPT_CLAIMS.
PROMPT_CLAIMS = 256
VISITS_PER_MARK = 32

URGENCY = 4  # times eps, the drift that is worth a solve


@inline
def drift(worker: Row, h: float, lam: float) -> float:
    """How far a worker has moved from (h, lam), as a share of its noise."""
    larger = max(worker.lam, lam)
    if larger == 0:
        return 0.0
    return float(max(abs(worker.h - h) * math.sqrt(larger), abs(worker.lam - lam) / (2 * larger)))


@inline
def mark_dirty(tasks: Tasks, t: int) -> int:
    """Queue a task to be solved. Returns the visits that this commits us to."""
    task = tasks.rows[t]
    task.marks += 1
    if task.marks * VISITS_PER_MARK < task.claims - PROMPT_CLAIMS:
        push(tasks.deferred, t)
        return 0
    return int(task.claims) if push(tasks.dirty, t) else 0


@inline
def note_drift(workers: Workers, w: int, eps: float) -> None:
    """Queue a worker for `reschedule` if it has drifted by more than eps since it last was."""
    worker = workers.rows[w]
    distance = drift(worker, worker.seen_h, worker.seen_lam)
    if distance > eps:
        worker.drifted = True
        push(workers.urgent if distance > URGENCY * eps else workers.routine, w)


@helper
def mark_group(workers: Workers, leader: int) -> None:
    """Have a group's published rows checked again. A slot that leads no group has no members."""
    w = leader
    for _ in range(workers.groups[leader].members):
        if workers.rows[w].claims or workers.rows[w].remote_claims:
            push(workers.dirty, w)
            push(workers.routine, w)
        w = workers.rows[w].next_member


@kernel
def reschedule(graph: Graph, budget: int, idle: bool) -> None:
    """Mark the queued workers' tasks dirty, as many as the budget of visits will pay for.

    While some workers are urgent, the others wait, as they would only drift again.
    When idle, the huge tasks that were deferred come first.
    """
    claims, tasks, workers, counters = graph
    while idle and budget > 0 and pending(tasks.deferred):
        t = pop(tasks.deferred)
        if tasks.rows[t].marks and push(tasks.dirty, t):
            budget -= tasks.rows[t].claims
    queue = workers.urgent if pending(workers.urgent) else workers.routine
    while budget > 0 and pending(queue):
        worker = workers.rows[peek(queue)]
        if not worker.cursor:
            worker.cursor = worker.head
            if worker.drifted:
                worker.seen_h, worker.seen_lam = worker.h, worker.lam
        while budget > 0 and worker.cursor:
            claim = claims.active[worker.cursor]
            worker.cursor = claim.next_in_worker
            counters.visits += 1
            budget -= 1
            if not worker.drifted:  # only its group has, which moves the results but not the fit
                push(tasks.unpublished, claim.task)
            elif not math.isnan(claim.value):
                budget -= mark_dirty(tasks, claim.task)
        if not worker.cursor:
            worker.drifted = False
            push(workers.dirty, pop(queue))
