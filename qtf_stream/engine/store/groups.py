"""The crowd's running sums, and groups of workers connected by shared tasks.

Raising a group's truths and lowering its biases fits the claims equally well, and plain
iteration crawls along that direction. So each group's biases are shrunk toward their own
mean, its `shift`, which is taken off only when results are published.
"""

import math

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import State
from qtf_stream.model import robust
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.sums import shift_residuals


@inline
def count_worker(s: State, w: int, sign: int) -> None:
    """Add a worker to its group's and the crowd's sums, or take it out."""
    worker, crowd = s.workers[w], s.crowd[0]
    if crowd.robust and worker.counted:
        group = s.groups[worker.group]
        bias, count = worker.h - group.shift, sign * worker.counted
        group.counted += count
        group.excess += count * bias
        crowd.counted += count
        crowd.sum_lam += count * worker.lam
        crowd.scatter += count * (bias * bias + worker.vh)
        push(s.moved_groups, worker.group)


@inline
def group_of(s: State, t: int) -> int:
    return int(s.workers[s.says[s.tasks[t].head].worker].group)


@inline
def shift_of(s: State, t: int) -> float:
    return float(s.groups[group_of(s, t)].shift)


@helper
def recentre(s: State, eps: float) -> float:
    """Update shifts and the crowd's variances, and queue the workers that their drift affects.

    Returns the largest step.
    """
    crowd, counts = s.crowd[0], s.counts[0]
    typical_v = crowd.s2 * counts.live_tasks / max(counts.claims, 1)
    largest = 0.0
    while pending(s.moved_groups):
        leader = pop(s.moved_groups)
        group = s.groups[leader]
        step = group.excess / group.counted if group.counted else 0.0
        group.shift += step
        group.excess = 0.0
        crowd.scatter -= group.counted * step * step
        shared = robust.shared_variance(crowd.tau2, group.counted)
        variance = typical_v + shared
        largest = max(largest, abs(step) / math.sqrt(variance))
        if group.counted and (
            abs(group.shift - group.seen_shift) > eps * math.sqrt(variance)
            or abs(shared - group.seen_shared) > 2 * eps * variance
        ):
            group.seen_shift, group.seen_shared = group.shift, shared
            wake_members(s, leader)
    if crowd.counted == 0:
        return largest

    s2, tau2 = crowd.s2, crowd.tau2
    crowd.s2, crowd.tau2 = robust.crowd_variances(
        crowd.sum_lam / crowd.counted, crowd.scatter / crowd.counted, crowd.s0
    )
    if _crowd_drift(s, crowd.seen_s2, crowd.seen_tau2) > eps:
        crowd.seen_s2, crowd.seen_tau2 = crowd.s2, crowd.tau2
        for w in range(counts.workers):
            push(s.touched, w)
    return max(largest, _crowd_drift(s, s2, tau2))


@helper
def _crowd_drift(s: State, s2: float, tau2: float) -> float:
    return max(abs(math.log(s.crowd[0].s2 / s2)), abs(math.log(s.crowd[0].tau2 / tau2))) / 2


@helper
def wake_members(s: State, leader: int) -> None:
    """Have a group's rows looked at again. A slot that leads no group has no members."""
    w = leader
    for _ in range(s.groups[leader].members):
        if s.workers[w].claims or s.workers[w].elsewhere:
            push(s.touched, w)
            push(s.waking, w)
        w = s.workers[w].next_member


@helper
def join(s: State, one: int, other: int) -> None:
    """Merge two groups. The smaller takes the larger's shift, and its results do not move."""
    if s.groups[one].members > s.groups[other].members:
        one, other = other, one
    small, large = s.groups[one], s.groups[other]
    wake_members(s, one)  # their intervals narrow
    w = one
    for _ in range(small.members):
        s.workers[w].group = other
        if large.shift != small.shift:
            _translate(s, w, large.shift - small.shift)
        w = s.workers[w].next_member
    first, second = s.workers[one], s.workers[other]
    first.next_member, second.next_member = second.next_member, first.next_member
    large.members += small.members
    large.counted += small.counted
    large.excess += small.excess
    small.members = small.counted = 0
    push(s.moved_groups, other)


@helper
def _translate(s: State, w: int, by: float) -> None:
    """Raise a worker's bias, and lower the truths of the tasks whose lists it heads."""
    worker = s.workers[w]
    worker.h += by
    worker.seen_h += by
    shift_residuals(s.live[w], by)
    shift_residuals(s.frozen[w], by)
    shift_residuals(s.remote[w], by)
    shift_residuals(s.deltas[w], by)
    i = worker.head
    while i:
        task = s.tasks[s.says[i].task]
        if task.head == i:
            task.z -= by
            if s.crowd[0].smooth:
                task.prior_mean -= by
                s.windows[s.says[i].task].own_z -= by
        i = s.says[i].next_in_worker


@kernel
def tally(s: State) -> None:
    """Rebuild the rings and the running sums from each worker's `group`."""
    crowd = s.crowd[0]
    crowd.counted, crowd.sum_lam, crowd.scatter = 0, 0.0, 0.0
    for w in range(s.counts[0].workers):
        group = s.groups[w]
        group.members, group.counted, group.excess = 0, 0, 0.0
        s.workers[w].next_member = w
    for w in range(s.counts[0].workers):
        worker = s.workers[w]
        leader = s.workers[worker.group]
        worker.next_member, leader.next_member = leader.next_member, worker.next_member
        s.groups[worker.group].members += 1
        count_worker(s, w, 1)


@kernel
def connect(s: State) -> None:
    """Join the groups of all workers who share a task."""
    for i in range(1, s.counts[0].says):
        say = s.says[i]
        one, other = s.workers[say.worker].group, group_of(s, say.task)
        if one != other:
            join(s, one, other)


@kernel
def unite(s: State, workers: Ints, mates: Ints) -> None:
    """Join each worker's group to its mate's."""
    for k in range(len(workers)):
        one, other = s.workers[workers[k]].group, s.workers[mates[k]].group
        if one != other:
            join(s, one, other)
