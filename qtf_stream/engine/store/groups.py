"""Groups: the connected components of the workers, who are joined by the tasks that they share.

Raising a group's truths and lowering its biases fits the claims equally well, and plain
iteration crawls along that direction. So each group's biases are shrunk toward their own
mean, its `shift`. Their robust centre, its *level*, is taken off only when results are published.
Here, a bias is measured from any starting belief in it.
"""

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.dirty import mark_group
from qtf_stream.engine.store.queues import push
from qtf_stream.engine.store.schema import Graph, Priors, Settings, Statistics, Workers
from qtf_stream.model import robust
from qtf_stream.model.crowds.copying import FEWEST_CLAIMS
from qtf_stream.model.numeric.arrays import Ints, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.sums import shift_residuals


@inline
def group_of(graph: Graph, t: int) -> int:
    """The leader of the group that a task's workers are in."""
    return int(graph.workers.rows[graph.claims.active[graph.tasks.rows[t].head].worker].group)


@kernel
def enrol(
    workers: Workers, live: Table, settings: Settings, priors: Priors, first: int, stop: int
) -> None:
    """Start each new worker in a group of its own, with the ability that the priors give."""
    for w in range(first, stop):
        worker = workers.rows[w]
        worker.group = worker.next_member = w
        worker.since, worker.last, worker.patience = NO_TIME, NO_TIME, FEWEST_CLAIMS
        workers.groups[w].members = 1
        if settings.robust:
            worker.h, worker.vh, worker.lam = robust.refine_ability(
                live[w], 0.0, 0.0, 1 / priors.tau2, priors.s2, settings.s0, 0.0
            )
        worker.seen_h, worker.seen_lam = worker.h, worker.lam


@inline
def count_worker(workers: Workers, settings: Settings, priors: Priors, w: int, sign: int) -> None:
    """Add a worker to its group's and the crowd's running sums. Sign -1 takes it out."""
    worker = workers.rows[w]
    if settings.robust and worker.counted:
        group = workers.groups[worker.group]
        bias, count = worker.h - workers.beliefs[w].h - group.shift, sign * worker.counted
        group.counted += count
        group.excess += count * bias
        priors.counted += count
        priors.sum_lam += count * worker.lam
        priors.scatter += count * (bias * bias + worker.vh)
        push(workers.dirty_groups, worker.group)


@kernel
def recount(workers: Workers, settings: Settings, priors: Priors, count: int) -> None:
    """Rebuild the lists of members and the running sums, from so many workers' `group`."""
    priors.counted, priors.sum_lam, priors.scatter = 0, 0.0, 0.0
    for w in range(count):
        group = workers.groups[w]
        group.members, group.counted, group.excess = 0, 0, 0.0
        workers.rows[w].next_member = w
    for w in range(count):
        worker = workers.rows[w]
        leader = workers.rows[worker.group]
        worker.next_member, leader.next_member = leader.next_member, worker.next_member
        workers.groups[worker.group].members += 1
        count_worker(workers, settings, priors, w, 1)


@kernel
def join_by_task(graph: Graph, statistics: Statistics) -> None:
    """Join the groups of all workers who share a task."""
    for i in range(1, graph.counters.active):
        claim = graph.claims.active[i]
        join(graph, statistics, claim.worker, group_of(graph, claim.task))


@kernel
def join_pairs(graph: Graph, statistics: Statistics, a: Ints, b: Ints) -> None:
    """Join the groups of the workers a[k] and b[k], for each k."""
    for k in range(len(a)):
        join(graph, statistics, a[k], b[k])


@inline
def join(graph: Graph, statistics: Statistics, a: int, b: int) -> None:
    """Merge two workers' groups, if they differ."""
    one, other = graph.workers.rows[a].group, graph.workers.rows[b].group
    if one != other:
        _merge(graph, statistics, one, other)


@helper
def _merge(graph: Graph, statistics: Statistics, one: int, other: int) -> None:
    """Union by size. The smaller group takes the larger's shift, and its results do not move."""
    claims, tasks, workers = graph.claims, graph.tasks, graph.workers
    if workers.groups[one].members > workers.groups[other].members:
        one, other = other, one
    small, large = workers.groups[one], workers.groups[other]
    mark_group(workers, one)  # their intervals narrow
    w, by = one, large.shift - small.shift
    for _ in range(small.members):
        worker = workers.rows[w]
        worker.group = other
        if by:  # raise its bias, and lower the truths of the tasks whose lists it heads
            worker.h += by
            worker.seen_h += by
            for sums in statistics:
                shift_residuals(sums[w], by)
            i = worker.head
            while i:
                t = claims.active[i].task
                if tasks.rows[t].head == i:
                    tasks.rows[t].z -= by
                i = claims.active[i].next_in_worker
        w = worker.next_member
    first, second = workers.rows[one], workers.rows[other]
    first.next_member, second.next_member = second.next_member, first.next_member
    large.members += small.members
    large.steps += small.members
    large.counted += small.counted
    large.excess += small.excess
    small.members = small.counted = 0
    push(workers.dirty_groups, other)
