"""The task step, which is EM's E-step: estimate truths, with the workers held as they stand.

All that it tells the workers is `deltas`, the changes to their sums. Those add, so tasks
can be solved anywhere and in any order.
"""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import UNSOLVED, Graph, Settings
from qtf_stream.engine.store.worker_sums import add_scaled_terms
from qtf_stream.model import paper, robust
from qtf_stream.model.numeric.arrays import Floats, Row, Slots, Table
from qtf_stream.model.numeric.jit import inline, kernel
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.scales import to_scale

MOST_REFINEMENTS = 30


class Scratch(NamedTuple):
    """Working space, with a cell for every claim of the longest task."""

    y: Floats
    by: Slots
    weight: Floats
    work: Floats


def new_scratch(size: int) -> Scratch:
    return Scratch(np.empty(size), np.empty(size, np.uint32), np.empty(size), np.empty(size))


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
        i, k, zeros = task.head, 0, 0
        while i:
            claim = claims.active[i]
            if not math.isnan(claim.value):
                y = to_scale(claim.value, settings.multiplicative, settings.offset)
                scratch.y[k], scratch.by[k] = y, claim.worker
                if claim.weight != UNSOLVED:
                    add_scaled_terms(deltas[claim.worker], -1.0, claims, task, settings, i, y)
                zeros += claim.value == 0
                k += 1
            i = claim.next_in_task
        note_zeros(task, zeros, settings)

        ys, by = scratch.y[:k], scratch.by[:k]
        _, difficulty = solve(task, ys, by, workers.rows, settings, scratch, tol)
        i, k = task.head, 0
        while i:
            claim = claims.active[i]
            if not math.isnan(claim.value):
                claim.weight = UNSOLVED if task.mostly_zero else scratch.weight[k] * difficulty
                if not task.mostly_zero:
                    add_scaled_terms(deltas[claim.worker], 1.0, claims, task, settings, i, ys[k])
                push(workers.dirty, claim.worker)
                k += 1
            i = claim.next_in_task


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
    for k in range(m if restart else 0):
        scratch.work[k] = y[k] - (workers[by[k]].h if settings.robust else 0.0)

    if task.mostly_zero:  # there is nothing there to miscount, so the truth is 0
        precision = 0.0
        for w in by:
            precision += workers[w].lam
        task.z, task.v = to_scale(0.0, settings.multiplicative, settings.offset), 1 / precision
    elif settings.robust:
        z, v, g = task.z, task.v, task.g
        if restart:  # heavy tails make several optima, and the median picks the majority's
            z, v, g = median(scratch.work[:m]), 0.0, 1.0
        for _ in range(MOST_REFINEMENTS):
            old_z, old_v = z, v
            z, v, g = robust.refine_truth(y, by, workers, weight, z, v, g)
            precision = 1 / v
            step = max((z - old_z) ** 2 * precision, ((v - old_v) * precision / 4) ** 2)
            if step <= tolerance**2:
                break
        task.z, task.v, task.g, difficulty = z, v, g, g
    else:
        if restart:
            task.prior_mean, task.prior_variance = paper.truth_prior(scratch.work[:m], weight[:m])
        z, task.v = paper.truth(y, by, workers, task.prior_mean, task.prior_variance)
        step = math.inf if restart else (z - task.z) ** 2 / settings.s0
        task.z = z
        weight[:m] = 1.0
    return step, difficulty
