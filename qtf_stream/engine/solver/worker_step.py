"""The worker step, which is EM's M-step: estimate each worker from its sums, then the priors."""

import math

from qtf_stream.engine.store.dirty import drift, mark_group, note_drift
from qtf_stream.engine.store.groups import count_worker
from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import Graph, Priors, Settings, Statistics, Workers
from qtf_stream.engine.store.worker_sums import apply_deltas
from qtf_stream.model import health, paper, robust
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.sums import add_sums, clear

REFINEMENTS = 2  # h and lam depend on each other


@kernel
def step_workers(
    graph: Graph, statistics: Statistics, settings: Settings, priors: Priors, eps: float
) -> float:
    """Estimate the dirty workers, and queue those that drift by eps. Returns the largest step."""
    workers, largest = graph.workers, 0.0
    while pending(workers.dirty):
        w = pop(workers.dirty)
        worker = workers.rows[w]
        if worker.anonymous and worker.remote_claims:  # a proxy for another shard's
            continue
        apply_deltas(graph, statistics, settings, w)
        sums = statistics.deltas[w]  # now zero, so it can serve as scratch space
        for part in (statistics.live, statistics.evicted, statistics.remote):
            add_sums(sums, part[w])
        h, lam = worker.h, worker.lam
        count_worker(workers, settings, priors, w, -1)
        typical = _estimate(worker, sums, workers.groups[worker.group].shift, settings, priors)
        worker.counted = typical * (worker.claims if worker.anonymous else 1)
        count_worker(workers, settings, priors, w, 1)
        clear(sums)
        largest = max(largest, drift(worker, h, lam))
        note_drift(workers, w, eps)
        push(workers.unpublished, w)
    return largest


@helper
def _estimate(worker: Row, sums: Row, shift: float, settings: Settings, priors: Priors) -> bool:
    """Set a worker's ability and its flag. Returns whether it is evidence about the crowd."""
    typical = bool(sums.n > 0)
    if settings.robust:
        outlier = robust.is_outlier(sums, shift, priors.tau2)
        typical, prior = typical and not outlier, 0.0 if outlier else 1 / priors.tau2
        for _ in range(REFINEMENTS):
            worker.h, worker.vh, worker.lam = robust.refine_ability(
                sums, worker.lam, shift, prior, priors.s2, settings.s0
            )
    else:
        worker.h, worker.lam = paper.ability(sums)
    worker.flag = health.diagnose(sums, worker.lam, priors.s2, settings.s0)
    return typical


@kernel
def step_priors(workers: Workers, priors: Priors, counters: Row, s0: float, eps: float) -> float:
    """Update the groups' shifts, and s2 and tau2 by `robust.crowd_variances`.

    The workers whom a drift of more than eps affects are queued. Returns the largest step.
    """
    typical_v = priors.s2 * counters.live_tasks / max(counters.claims, 1)
    largest = 0.0
    while pending(workers.dirty_groups):
        leader = pop(workers.dirty_groups)
        group = workers.groups[leader]
        step = group.excess / group.counted if group.counted else 0.0
        group.shift += step
        group.excess = 0.0
        priors.scatter -= group.counted * step * step
        shared = robust.shared_variance(priors.tau2, group.counted)
        variance = typical_v + shared
        largest = max(largest, abs(step) / math.sqrt(variance))
        moved = abs(group.shift - group.seen_shift) > eps * math.sqrt(variance)
        if group.counted and (moved or abs(shared - group.seen_shared) > 2 * eps * variance):
            group.seen_shift, group.seen_shared = group.shift, shared
            mark_group(workers, leader)
    if priors.counted == 0:
        return largest

    s2, tau2 = priors.s2, priors.tau2
    priors.s2, priors.tau2 = robust.crowd_variances(
        priors.sum_lam / priors.counted, priors.scatter / priors.counted, s0
    )
    if _distance(priors, priors.seen_s2, priors.seen_tau2) > eps:
        priors.seen_s2, priors.seen_tau2 = priors.s2, priors.tau2
        for w in range(counters.workers):
            push(workers.dirty, w)
    return max(largest, _distance(priors, s2, tau2))


@helper
def _distance(priors: Priors, s2: float, tau2: float) -> float:
    """The larger of the relative changes in the two standard deviations."""
    return max(abs(math.log(priors.s2 / s2)), abs(math.log(priors.tau2 / tau2))) / 2
