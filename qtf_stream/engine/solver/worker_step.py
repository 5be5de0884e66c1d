"""The worker step: add `deltas` to the touched workers' sums, and estimate each from its sums."""

import math

from qtf_stream.engine.solver.task_step import add_terms
from qtf_stream.engine.store.dirty import drift, note_drift
from qtf_stream.engine.store.groups import count_worker, recentre
from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import UNSOLVED, State
from qtf_stream.model import paper, robust
from qtf_stream.model.health import judge
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.sums import add_sums, clear

REFINEMENTS = 2  # h and lam depend on each other
CANCELLATION = 1e-9  # a sum that falls to this share of its peak is mostly rounding error


@kernel
def step_workers(s: State, eps: float, and_crowd: bool) -> float:
    """Queue for waking those that drift by more than eps. Returns the largest step."""
    largest = 0.0
    while pending(s.touched):
        w = pop(s.touched)
        worker, live = s.workers[w], s.live[w]
        if worker.anonymous and worker.elsewhere:  # a proxy
            continue
        worker.peak_c = max(worker.peak_c, live.c)
        worker.peak_squares = max(worker.peak_squares, live.yy + live.rr)
        add_sums(live, s.deltas[w])
        clear(s.deltas[w])
        if (
            live.n == 0
            or worker.claims == 0
            or live.c < CANCELLATION * worker.peak_c
            or live.yy + live.rr < CANCELLATION * worker.peak_squares
        ):
            _recount(s, w)
        h, lam = worker.h, worker.lam
        count_worker(s, w, -1)
        worker.counted = _estimate(s, w) * (worker.claims if worker.anonymous else 1)
        count_worker(s, w, 1)
        largest = max(largest, drift(worker, h, lam))
        note_drift(s, w, eps)
        push(s.unreported_workers, w)
    return max(largest, recentre(s, eps)) if and_crowd else largest


@kernel
def enrol(s: State, first: int) -> None:
    """Start each worker from `first` on in a group of its own, as one with no claims."""
    for w in range(first, s.counts[0].workers):
        worker = s.workers[w]
        worker.group = worker.next_member = w
        s.groups[w].members = 1
        _estimate(s, w)
        worker.seen_h, worker.seen_lam = worker.h, worker.lam


@helper
def _estimate(s: State, w: int) -> bool:
    """Returns whether the worker is evidence about the crowd."""
    worker, crowd = s.workers[w], s.crowd[0]
    sums = s.deltas[w]  # free between steps
    add_sums(sums, s.live[w])
    add_sums(sums, s.frozen[w])
    add_sums(sums, s.remote[w])
    evidence = bool(sums.n > 0)
    if crowd.robust:
        shift = s.groups[worker.group].shift
        apart = robust.stands_apart(sums, shift, crowd)
        evidence, pull = evidence and not apart, 0.0 if apart else 1 / crowd.tau2
        for _ in range(REFINEMENTS):
            worker.h, worker.vh, worker.lam = robust.refine_ability(
                sums, worker.lam, shift, pull, crowd
            )
    else:
        worker.h, worker.lam = paper.ability(sums)
    worker.flag = judge(sums, worker.lam, crowd)
    clear(sums)
    return evidence


@helper
def _recount(s: State, w: int) -> None:
    """Rebuild a worker's live sums, which a wild claim has swamped and then left."""
    live, i = s.live[w], s.workers[w].head
    remaining = live.n  # an exact count, unless claims fade
    clear(live)
    s.workers[w].peak_c = s.workers[w].peak_squares = 0.0
    while i and (remaining or s.crowd[0].half_life):
        say = s.says[i]
        if not math.isnan(say.value) and say.weight != UNSOLVED:
            add_terms(s, live, 1.0, i)
            remaining -= 1
        i = say.next_in_worker
