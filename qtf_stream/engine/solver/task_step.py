"""The task step, which is EM's E-step: estimate truths, with the workers held as they stand.

All that it tells the workers is `deltas`, the changes to their sums. Those add, so tasks
can be solved anywhere and in any order.
"""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import UNSOLVED, Graph, Settings, Workers
from qtf_stream.engine.store.worker_sums import add_scaled_terms
from qtf_stream.model import paper, robust
from qtf_stream.model.crowds.voices import COPYING, MUTED, REFERENCE, is_heard, roles_among
from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.scales import to_scale

MOST_REFINEMENTS = 30
# How much a solve has to allow for: nothing but new claims, workers' roles, or their effect on the
# task's median too.
NO_ROLES, ROLES, MEDIAN = range(3)


class Scratch(NamedTuple):
    """Working space, with a cell for every claim of the longest task."""

    y: Floats
    by: Slots
    weight: Floats
    work: Floats
    heard_y: Floats
    heard_by: Slots


def new_scratch(size: int) -> Scratch:
    (y, weight, work, heard_y), (by, heard_by) = np.empty((4, size)), np.empty((2, size), np.uint32)
    return Scratch(y, by, weight, work, heard_y, heard_by)


@kernel
def solve_dirty(
    graph: Graph, deltas: Table, settings: Settings, scratch: Scratch, tol: float
) -> None:
    """Solve each dirty task, and replace its claims' old terms in `deltas` by their new ones."""
    claims, tasks, workers, counters = graph
    while pending(tasks.dirty):
        t = pop(tasks.dirty)
        push(tasks.unpublished, t)
        task = tasks.rows[t]
        counters.visits += task.claims
        i, k, zeros, fresh = task.head, 0, 0, 0
        while i:
            claim = claims.active[i]
            if not math.isnan(claim.value):
                y = to_scale(claim.value, settings.multiplicative, settings.offset)
                scratch.y[k], scratch.by[k] = y, claim.worker
                if claim.weight != UNSOLVED:
                    add_scaled_terms(deltas[claim.worker], -1.0, claims, task, settings, i, y)
                zeros += claim.value == 0
                fresh += claim.weight == UNSOLVED and not workers.rows[claim.worker].twin
                k += 1
            i = claim.next_in_task
        note_zeros(task, zeros, settings)

        ys, by = scratch.y[:k], scratch.by[:k]
        if task.changed and settings.robust:
            _note_news(workers, by, fresh / k if fresh else 1.0)  # a withdrawal counts in full
        _, difficulty = solve(task, ys, by, workers.rows, settings, scratch, tol, MEDIAN)
        i, k = task.head, 0
        while i:
            claim = claims.active[i]
            if not math.isnan(claim.value):
                claim.weight = weight_of(task, scratch.weight[k], difficulty)
                if claim.weight != UNSOLVED:
                    add_scaled_terms(deltas[claim.worker], 1.0, claims, task, settings, i, ys[k])
                push(workers.dirty, claim.worker)
                k += 1
            i = claim.next_in_task


@inline
def _note_news(workers: Workers, by: Slots, share: float) -> None:
    """A change to this share of a task's claims brings its workers nearer to being examined."""
    for w in by:
        worker = workers.rows[w]
        worker.patience -= share
        if worker.patience <= 0 and not worker.anonymous:
            push(workers.unexamined, w)


@inline
def weight_of(task: Row, weight: float, difficulty: float) -> float:
    """A claim's weight in its worker's sums, from what `solve` gave."""
    return UNSOLVED if task.mostly_zero or weight == UNSOLVED else weight * difficulty


@inline
def note_zeros(task: Row, zeros: int, settings: Settings) -> None:
    task.mostly_zero = settings.empties and 2 * zeros > task.claims


@inline
def solve(
    task: Row,
    y: Floats,
    by: Slots,
    workers: Table,
    settings: Settings,
    scratch: Scratch,
    tolerance: float,
    care: int,
) -> tuple[float, float]:
    """Solve a task from its claims y by these workers, and leave their weights in `scratch`.

    It iterates `robust.refine_truth`, or applies `paper.truth`. Returns the square of the last
    step, in standard errors or, for the paper's methods, in sqrt(s0); and the difficulty that the
    weights are to be multiplied by.
    """
    weight, m = scratch.weight, len(y)
    restart, task.changed, task.marks = task.changed, False, 0
    step, difficulty = 0.0, 1.0
    if m == 0:
        return step, difficulty
    heard_y, heard_by = y, by
    if settings.robust:
        roles = roles_among(by, workers) if care != NO_ROLES else 0
        if roles & (COPYING | REFERENCE):
            n = _list_heard(y, by, workers, settings.s0, scratch)
            heard_y, heard_by = scratch.heard_y[:n], scratch.heard_by[:n]
        if restart or care == MEDIAN:
            _find_median(task, heard_y, heard_by, workers, roles, scratch.work)
    for k in range(len(heard_y) if restart else 0):
        scratch.work[k] = heard_y[k] - (workers[heard_by[k]].h if settings.robust else 0.0)

    if task.mostly_zero:  # there is nothing there to miscount, so the truth is 0
        precision = 0.0
        for w in by:
            precision += workers[w].lam
        task.z = to_scale(0.0, settings.multiplicative, settings.offset)
        task.v, task.g = 1 / precision, 1.0
    elif settings.robust:
        z, v, g = task.z, task.v, task.g
        if restart:  # heavy tails make several optima, and the median picks the majority's
            z, v, g = median(scratch.work[: len(heard_y)]), 0.0, 1.0
        for _ in range(MOST_REFINEMENTS):
            old_z, old_v = z, v
            z, v, g = robust.refine_truth(heard_y, heard_by, workers, weight, z, v, g)
            precision = 1 / v
            step = max((z - old_z) ** 2 * precision, ((v - old_v) * precision / 4) ** 2)
            if step <= tolerance**2:
                break
        task.z, task.v, task.g, difficulty = z, v, g, g
        n = len(heard_y)
        for k in range(m - 1, -1 if n < m else m - 1, -1):  # a copy says nothing of its worker
            heard = n > 0 and heard_by[n - 1] == by[k] and heard_y[n - 1] == y[k]
            n -= heard
            weight[k] = weight[n] if heard else UNSOLVED
    else:
        if restart:
            task.median, task.prior_variance = paper.truth_prior(scratch.work[:m], weight[:m])
        z, task.v = paper.truth(y, by, workers, task.median, task.prior_variance)
        step = math.inf if restart else (z - task.z) ** 2 / settings.s0
        task.z = z
        weight[:m] = 1.0
    return step, difficulty


@helper
def _list_heard(y: Floats, by: Slots, workers: Table, s0: float, scratch: Scratch) -> int:
    count = 0
    for k in range(len(y)):
        if is_heard(k, y, by, workers, s0):
            scratch.heard_y[count], scratch.heard_by[count] = y[k], by[k]
            count += 1
    return count


@inline
def _find_median(task: Row, y: Floats, by: Slots, workers: Table, roles: int, work: Floats) -> None:
    """Muted workers' claims count only if there are no others."""
    n = 0
    for k in range(len(y)):
        work[n] = y[k]
        n += not (roles & MUTED and workers[by[k]].roles & MUTED)
    if n == 0:
        n = len(y)
        for k in range(n):
            work[k] = y[k]
    task.median, task.voices, task.tied = median(work[:n]), n, 0
    for k in range(n):
        task.tied += work[k] == task.median
