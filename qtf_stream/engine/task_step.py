"""The task step: solve tasks against the workers as they stand.

All that it tells the workers is `deltas`, the changes to their sums. Those add, so tasks
can be solved anywhere and in any order.
"""

import math

from qtf_stream.engine.chains import belief
from qtf_stream.engine.queues import pending, pop, push
from qtf_stream.engine.state import UNSOLVED, State
from qtf_stream.model import paper, robust
from qtf_stream.model.arrays import Floats, Row
from qtf_stream.model.jit import inline, kernel
from qtf_stream.model.medians import median
from qtf_stream.model.scales import to_scale
from qtf_stream.model.sums import add_claim, fade

SCRATCH_ROWS = 6  # each as long as the longest task
MOST_REFINEMENTS = 30
REWEIGHINGS = 2  # of the claims, once a prior has moved their truth


@kernel
def solve_dirty(s: State, scratch: Floats, tolerance: float) -> None:
    while pending(s.dirty):
        t = pop(s.dirty)
        _solve(s, t, scratch, tolerance, True)
        push(s.unreported_tasks, t)


@kernel
def solve_all(s: State, scratch: Floats, tolerance: float) -> float:
    """Solve every task, making `deltas` the whole of the live sums. Returns the largest step."""
    largest = 0.0
    for t in range(s.counts[0].tasks):
        largest = max(largest, _solve(s, t, scratch, tolerance, False))
    return largest


@inline
def add_terms(s: State, sums: Row, sign: float, i: int) -> None:
    """Add, or take back, what a say last contributed."""
    crowd = s.crowd[0]
    _add_scaled_terms(
        s, sums, sign, i, to_scale(s.says[i].value, crowd.multiplicative, crowd.offset)
    )


@inline
def _add_scaled_terms(s: State, sums: Row, sign: float, i: int, y: float) -> None:
    say, crowd = s.says[i], s.crowd[0]
    task = s.tasks[say.task]
    if crowd.half_life:
        sign *= fade(crowd.clock - s.details[i].time, crowd.half_life)
    add_claim(sums, sign, say.weight, y, y - task.z, task.v if crowd.robust else 0.0)


@inline
def _solve(s: State, t: int, scratch: Floats, tolerance: float, withdraw: bool) -> float:
    """Returns the last step: in standard errors or, for the paper's methods, in sqrt(s0)."""
    task, crowd = s.tasks[t], s.crowd[0]
    m = task.claims
    y, corrected, lam = scratch[0, :m], scratch[1, :m], scratch[2, :m]
    vh, weight, work = scratch[3, :m], scratch[4, :m], scratch[5, :m]
    restart, task.changed, task.stirs = task.changed, False, 0
    if m == 0:
        return 0.0
    s.counts[0].visits += m

    i, k, zeros = task.head, 0, 0
    while i:
        say = s.says[i]
        if not math.isnan(say.value):
            worker = s.workers[say.worker]
            y[k] = to_scale(say.value, crowd.multiplicative, crowd.offset)
            corrected[k], lam[k], vh[k] = y[k] - worker.h, worker.lam, worker.vh
            work[k] = corrected[k] if crowd.robust else y[k]
            if withdraw and say.weight != UNSOLVED:
                _add_scaled_terms(s, s.deltas[say.worker], -1.0, i, y[k])
            zeros += say.value == 0
            k += 1
        i = say.next_in_task

    step, difficulty = 0.0, 1.0
    task.empty = crowd.empties and 2 * zeros > m
    if task.empty:  # nobody miscounts nothing
        task.z, task.v = to_scale(0.0, crowd.multiplicative, crowd.offset), 1 / lam.sum()
    elif crowd.robust:
        if restart:  # heavy tails make several optima, and the median picks the majority's
            task.z, task.v, task.g = median(work), 0.0, 1.0
        elif crowd.smooth:
            task.z, task.v = s.windows[t].own_z, s.windows[t].own_v
        for _ in range(MOST_REFINEMENTS):
            z, v, task.g = robust.refine_truth(corrected, lam, vh, weight, task.z, task.v, task.g)
            step = max(abs(z - task.z) / math.sqrt(v), abs(v - task.v) / (4 * v))
            task.z, task.v = z, v
            if step <= tolerance:
                break
        difficulty = task.g
        if crowd.smooth:
            s.windows[t].own_z, s.windows[t].own_v = task.z, task.v
            if task.prior_variance:
                task.z, variance = belief(task, s.windows[t])
                task.v = variance / robust.INTERVAL_INFLATION
                for _ in range(REWEIGHINGS):
                    difficulty = robust.refine_truth(
                        corrected, lam, vh, weight, task.z, task.v, difficulty
                    )[2]
    else:
        if restart:
            task.prior_mean, task.prior_variance = paper.truth_prior(work, weight)
        z, task.v = paper.truth(corrected, lam, task.prior_mean, task.prior_variance)
        step = math.inf if restart else abs(z - task.z) / math.sqrt(crowd.s0)
        task.z = z

    i, k = task.head, 0
    while i:
        say = s.says[i]
        if not math.isnan(say.value):
            say.weight = UNSOLVED
            if not task.empty:
                say.weight = weight[k] * difficulty if crowd.robust else 1.0
                _add_scaled_terms(s, s.deltas[say.worker], 1.0, i, y[k])
            push(s.touched, say.worker)
            k += 1
        i = say.next_in_task
    return step
