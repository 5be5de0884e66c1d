"""The worker step, which is EM's M-step: estimate each worker from its sums, then the priors."""

import math

from qtf_stream.engine.store.dirty import drift, mark_group, note_drift
from qtf_stream.engine.store.groups import count_worker
from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import Graph, Priors, Settings, Statistics, Workers
from qtf_stream.engine.store.worker_sums import apply_deltas
from qtf_stream.model import beliefs, health, paper, robust
from qtf_stream.model.centre import FOR_CROWDS, centre
from qtf_stream.model.crowds.voices import COPYING, MUTED, REFERENCE, volume
from qtf_stream.model.numeric.arrays import Floats, Row
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.sums import add_sums, clear

REFINEMENTS = 2  # h and lam depend on each other
CENTRINGS = 8  # a group's centre is worked out so many times while each of its members steps once


@kernel
def step_workers(
    graph: Graph,
    statistics: Statistics,
    settings: Settings,
    priors: Priors,
    eps: float,
    judge: bool,
) -> float:
    """Estimate the dirty workers, and queue those that drift by eps. Returns the largest step.

    Their flags and roles stay as they are unless `judge` says that the sums have their moments.
    """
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
        h, lam, group = worker.h, worker.lam, workers.groups[worker.group]
        count_worker(workers, settings, priors, w, -1)
        belief = workers.beliefs[w]
        if belief.bias or belief.variance:
            _rescale(belief, sums, settings, judge)
        typical = _estimate(worker, belief, sums, group.shift, settings, priors)
        if judge and _judge(worker, sums, settings, priors):
            typical = _estimate(worker, belief, sums, group.shift, settings, priors)
            lam = worker.seen_lam = 0.0  # a new role is as large a step as there is
        worker.counted = typical * (worker.claims if worker.anonymous else 1)
        group.steps += 1
        count_worker(workers, settings, priors, w, 1)
        clear(sums)
        largest = max(largest, drift(worker, h, lam))
        note_drift(workers, w, eps)
        push(workers.unpublished, w)
    return largest


@helper
def _rescale(belief: Row, sums: Row, settings: Settings, has_moments: bool) -> None:
    """This takes the worker's mean claim. Until then, a belief on the model's scale will do."""
    if has_moments and sums.n > 0:
        y = sums.y / sums.n
        belief.h, s2 = beliefs.on_scale(belief, y, settings.multiplicative, settings.offset)
    elif belief.multiplicative == settings.multiplicative and not (belief.h or belief.s2):
        belief.h, s2 = belief.bias, belief.variance
    else:
        return
    belief.s2 = s2 and min(max(s2, robust.LEAST_LAM * settings.s0), settings.s0 / robust.LEAST_LAM)


@helper
def _estimate(
    worker: Row, belief: Row, sums: Row, shift: float, settings: Settings, priors: Priors
) -> bool:
    """Set a worker's ability. Returns whether it is evidence about the crowd."""
    typical = bool(sums.n > 0)
    if settings.robust:
        # A worker who answers at random has no steady bias, so a wider range of them is ordinary.
        spread = max(priors.tau2, settings.s0) if worker.roles & MUTED else priors.tau2
        faulty = worker.flag in (health.STUCK, health.INVERTED)
        expected, s2 = shift + belief.h, belief.s2 or priors.s2
        outlier = robust.is_outlier(sums, expected, spread) or (faulty and sums.a > 0)
        typical = typical and not outlier
        prior = 0.0 if outlier else 1 / priors.tau2 + belief.bias_claims / s2
        for _ in range(REFINEMENTS):
            worker.h, worker.vh, worker.lam = robust.refine_ability(
                sums, worker.lam, expected, prior, s2, settings.s0, belief.noise_claims
            )
            worker.lam *= volume(worker)
    else:
        worker.h, worker.lam = paper.ability(sums)
    return typical


@helper
def _judge(worker: Row, sums: Row, settings: Settings, priors: Priors) -> bool:
    """Set a worker's flag and its roles. Returns whether the roles are new."""
    worker.flag, ignores_truths = health.diagnose(
        sums, worker.lam / volume(worker), priors.s2, settings.s0
    )
    if worker.twin and worker.flag in (health.SOUND, health.NOISY):
        worker.flag = health.COPY
    before = worker.roles
    if before & REFERENCE:
        worker.flag = health.SOUND
        return False
    worker.roles = settings.robust * (MUTED * ignores_truths + COPYING * (worker.twin != 0))
    return bool(worker.roles != before)


@kernel
def step_priors(
    workers: Workers, priors: Priors, counters: Row, s0: float, eps: float, work: Floats
) -> float:
    """Update the groups' levels, and s2 and tau2 by `robust.crowd_variances`.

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
        if group.steps * CENTRINGS >= group.members:
            group.centre, group.steps = _centre(workers, leader, priors, work), 0
        level, shared = robust.level_of(group), robust.shared_variance(priors.tau2, group.counted)
        variance = typical_v + shared
        largest = max(largest, abs(step) / math.sqrt(variance))
        moved = abs(level - group.seen_level) > eps * math.sqrt(variance)
        if group.counted and (moved or abs(shared - group.seen_shared) > 2 * eps * variance):
            group.seen_level, group.seen_shared = level, shared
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
            push(workers.routine, w)  # as its tasks' intervals depend on them
    return max(largest, _distance(priors, s2, tau2))


@helper
def _centre(workers: Workers, leader: int, priors: Priors, work: Floats) -> float:
    """The robust centre of a group's biases, from their mean. Anonymous ones vote for the mean."""
    group, votes, w, count = workers.groups[leader], work[0], leader, 0
    for _ in range(group.members):
        worker = workers.rows[w]
        if worker.counted and not worker.anonymous:
            votes[count] = worker.h - workers.beliefs[w].h - group.shift
            count += 1
        w = worker.next_member
    if count == 0:
        return 0.0
    found, _ = centre(votes[:count], FOR_CROWDS, math.sqrt(priors.s2), work[1])
    return float(found * count / group.counted)


@helper
def _distance(priors: Priors, s2: float, tau2: float) -> float:
    """The larger of the relative changes in the two standard deviations."""
    return max(abs(math.log(priors.s2 / s2)), abs(math.log(priors.tau2 / tau2))) / 2
