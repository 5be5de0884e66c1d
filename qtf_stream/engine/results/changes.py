"""Change detection: which rows have moved enough to be published again."""

import math
from typing import Any

from qtf_stream.engine.store.groups import group_of
from qtf_stream.engine.store.queues import pending, pop
from qtf_stream.engine.store.schema import CLOSING, FINAL, State
from qtf_stream.model import robust
from qtf_stream.model.calibration import half_width, shared_error
from qtf_stream.model.intervals import interval
from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.numeric.jit import inline, kernel
from qtf_stream.model.scales import lowest

TRUTH_SHARE = 0.04  # of the interval's width
BOUND_SHARE = 0.1
ABILITY_SHARE = 0.3  # of the standard error


@inline
def estimate(s: State, t: int, quantiles: Floats) -> tuple[float, float, float, float, int]:
    """What the claims alone say of a task: z, two variances, a quantile and its group."""
    task, crowd = s.tasks[t], s.crowd[0]
    leader = group_of(s, t)
    z, variance, shared = task.z, task.v, 0.0
    if crowd.robust:
        group = s.groups[leader]
        z, variance = z + group.shift, robust.INTERVAL_INFLATION * variance
        shared = robust.shared_variance(crowd.tau2, group.counted)
    z = max(z, lowest(crowd.multiplicative, crowd.offset))
    return z, variance, shared, quantiles[min(task.claims, len(quantiles) - 1)], leader


@inline
def worth_publishing(truth_step: Any, bound_step: Any, width: Any) -> Any:
    return (truth_step > TRUTH_SHARE * width) | (bound_step > BOUND_SHARE * width)


@kernel
def report_truths(s: State, quantiles: Floats, known: Floats, exact: bool, slots: Ints) -> int:
    """Update the published rows of the tasks that moved. Lists them in `slots`, and counts them."""
    count = 0
    while pending(s.unreported_tasks):
        t = pop(s.unreported_tasks)
        task, row = s.tasks[t], s.truth_rows[t]
        if task.stage == FINAL:
            continue
        moved = task.claims != row.claims or task.stage == CLOSING
        if task.claims:
            if task.answer:
                truth = lower = upper = known[task.answer - 1]
            else:
                truth, lower, upper = _interval(s, t, quantiles)
            bounds = max(abs(lower - row.lower), abs(upper - row.upper))
            width, target = 0.0 if exact else upper - lower, s.crowd[0].target_width
            moved |= (upper - lower <= target) != (row.upper - row.lower <= target)
            if moved or worth_publishing(abs(truth - row.truth), bounds, width):
                row.truth, row.lower, row.upper, moved = truth, lower, upper, True
        if moved:
            row.claims, slots[count] = task.claims, t
            count += 1
        if task.stage == CLOSING:
            task.stage, window = FINAL, s.windows[t]
            place = s.places[window.place]
            if window.number > place.latest or not s.latest_rows[window.place].claims:
                place.latest, s.latest_rows[window.place] = window.number, row
    return count


@inline
def _interval(s: State, t: int, quantiles: Floats) -> tuple[float, float, float]:
    crowd, calibration = s.crowd[0], s.calibration[0]
    z, variance, shared, quantile, leader = estimate(s, t, quantiles)
    error, doubt = shared_error(calibration, s.group_biases[leader], z, shared)
    half = half_width(calibration, variance, doubt, quantile, quantiles[0])
    z, low = (
        (-math.inf, min(max(crowd.low, 0.0), crowd.high))
        if s.tasks[t].empty
        else (z - error, crowd.low)
    )
    return interval(z, half, crowd.multiplicative, crowd.offset, low, crowd.high)


@kernel
def report_abilities(s: State, exact: bool, slots: Ints) -> int:
    """As `report_truths`, for the workers who have names."""
    multiplicative, calibration, count = s.crowd[0].multiplicative, s.calibration[0], 0
    while pending(s.unreported_workers):
        w = pop(s.unreported_workers)
        worker, row = s.workers[w], s.ability_rows[w]
        claims = worker.claims + worker.elsewhere
        if worker.anonymous or claims == row.claims == 0:
            continue
        error, _ = shared_error(calibration, s.group_biases[worker.group], calibration.centre, 0.0)
        bias = worker.h - s.groups[worker.group].shift + error
        share = 0.0 if exact else ABILITY_SHARE / math.sqrt(max(claims, 1))
        if (
            claims != row.claims
            or worker.flag != row.flag
            or multiplicative != row.multiplicative
            or abs(bias - row.bias) * math.sqrt(worker.lam) > share
            or abs(worker.lam - row.precision) > share * math.sqrt(2) * worker.lam
        ):
            row.bias, row.precision, row.claims = bias, worker.lam, claims
            row.multiplicative, row.flag, slots[count] = multiplicative, worker.flag, w
            count += 1
    return count
