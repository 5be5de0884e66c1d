"""The task step: solve tasks against the workers as they stand.

All that it tells the workers is `deltas`, the changes to their sums. Those add, so tasks
can be solved anywhere and in any order.
"""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import UNSOLVED, State, Store
from qtf_stream.engine.windows.kalman import belief
from qtf_stream.model import paper, robust
from qtf_stream.model.numeric.arrays import Floats, Row, Slots
from qtf_stream.model.numeric.jit import inline, kernel
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.scales import to_scale
from qtf_stream.model.sums import add_claim, add_moments, fade

MOST_REFINEMENTS = 30
REWEIGHINGS = 2  # of the claims, once a prior has moved their truth


class Scratch(NamedTuple):
    """Each has a cell for every claim of the longest task."""

    y: Floats
    by: Slots
    weight: Floats
    work: Floats


def new_scratch(store: Store) -> Scratch:
    size = int(store.counts["longest"])
    return Scratch(np.empty(size), np.empty(size, np.uint32), np.empty(size), np.empty(size))


@kernel
def solve_dirty(s: State, scratch: Scratch, tolerance: float) -> None:
    crowd = s.crowd[0]
    while pending(s.dirty):
        t = pop(s.dirty)
        push(s.unreported_tasks, t)
        task = s.tasks[t]
        s.counts[0].visits += task.claims
        i, k, zeros = task.head, 0, 0
        while i:
            say = s.says[i]
            if not math.isnan(say.value):
                y = to_scale(say.value, crowd.multiplicative, crowd.offset)
                scratch.y[k], scratch.by[k] = y, say.worker
                if say.weight != UNSOLVED:
                    _add_scaled_terms(s, s.deltas[say.worker], -1.0, i, y)
                zeros += say.value == 0
                k += 1
            i = say.next_in_task
        note_zeros(task, zeros, crowd)

        _, difficulty = solve(s, t, scratch.y[:k], scratch.by[:k], scratch, tolerance)
        i, k = task.head, 0
        while i:
            say = s.says[i]
            if not math.isnan(say.value):
                say.weight = UNSOLVED if task.empty else scratch.weight[k] * difficulty
                if not task.empty:
                    _add_scaled_terms(s, s.deltas[say.worker], 1.0, i, scratch.y[k])
                push(s.touched, say.worker)
                k += 1
            i = say.next_in_task


@inline
def note_zeros(task: Row, zeros: int, crowd: Row) -> None:
    task.empty = crowd.empties and 2 * zeros > task.claims


@inline
def solve(
    s: State, t: int, y: Floats, by: Slots, scratch: Scratch, tolerance: float
) -> tuple[float, float]:
    """Solve a task from its claims y by these workers, and leave their weights in `scratch`.

    Returns the square of the last step, in standard errors or, for the paper's methods, in
    sqrt(s0); and the difficulty that the weights are to be multiplied by.
    """
    task, crowd, weight, m = s.tasks[t], s.crowd[0], scratch.weight, len(y)
    restart, task.changed, task.stirs = task.changed, False, 0
    step, difficulty = 0.0, 1.0
    if m == 0:
        return step, difficulty
    for k in range(m * restart):
        scratch.work[k] = y[k] - (s.workers[by[k]].h if crowd.robust else 0.0)

    if task.empty:  # nobody miscounts nothing
        precision = 0.0
        for w in by:
            precision += s.workers[w].lam
        task.z, task.v = to_scale(0.0, crowd.multiplicative, crowd.offset), 1 / precision
    elif crowd.robust:
        z, v, g = task.z, task.v, task.g
        if restart:  # heavy tails make several optima, and the median picks the majority's
            z, v, g = median(scratch.work[:m]), 0.0, 1.0
        elif crowd.smooth:
            z, v = s.windows[t].own_z, s.windows[t].own_v
        for _ in range(MOST_REFINEMENTS):
            old_z, old_v = z, v
            z, v, g = robust.refine_truth(y, by, s.workers, weight, z, v, g)
            precision = 1 / v
            step = max((z - old_z) ** 2 * precision, ((v - old_v) * precision / 4) ** 2)
            if step <= tolerance**2:
                break
        task.z, task.v, task.g, difficulty = z, v, g, g
        if crowd.smooth:
            s.windows[t].own_z, s.windows[t].own_v = z, v
            if task.prior_variance:
                task.z, variance = belief(task, s.windows[t])
                task.v = variance / robust.INTERVAL_INFLATION
                for _ in range(REWEIGHINGS):
                    difficulty = robust.refine_truth(
                        y, by, s.workers, weight, task.z, task.v, difficulty
                    )[2]
    else:
        if restart:
            task.prior_mean, task.prior_variance = paper.truth_prior(scratch.work[:m], weight[:m])
        z, task.v = paper.truth(y, by, s.workers, task.prior_mean, task.prior_variance)
        step = math.inf if restart else (z - task.z) ** 2 / crowd.s0
        task.z = z
        weight[:m] = 1.0
    return step, difficulty


@inline
def add_terms(s: State, sums: Row, sign: float, i: int) -> None:
    """Add, or take back, what a say last contributed."""
    crowd = s.crowd[0]
    y = to_scale(s.says[i].value, crowd.multiplicative, crowd.offset)
    _add_scaled_terms(s, sums, sign, i, y)


@inline
def freshness(s: State, i: int) -> float:
    """How much is left of a say as evidence about its worker."""
    crowd = s.crowd[0]
    return fade(crowd.clock - s.details[i].time, crowd.half_life) if crowd.half_life else 1.0


@inline
def _add_scaled_terms(s: State, sums: Row, sign: float, i: int, y: float) -> None:
    say = s.says[i]
    task, sign = s.tasks[say.task], sign * freshness(s, i)
    add_claim(sums, sign, say.weight, y - task.z, task.v if s.crowd[0].robust else 0.0)
    add_moments(sums, sign, y, y - task.z)
