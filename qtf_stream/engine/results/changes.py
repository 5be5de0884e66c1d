"""Change detection: which rows have moved enough to be published again."""

import math
from typing import Any

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store import schema
from qtf_stream.engine.store.groups import group_of
from qtf_stream.engine.store.queues import pending, pop
from qtf_stream.engine.store.schema import Calibration, Graph, Priors, Published, Settings
from qtf_stream.model import robust
from qtf_stream.model.calibration import half_width, shared_error
from qtf_stream.model.intervals import interval
from qtf_stream.model.numeric.arrays import Floats, Ints, Table
from qtf_stream.model.numeric.jit import inline, kernel
from qtf_stream.model.scales import lowest

TRUTH_SHARE = 0.04  # of the interval's width
BOUND_SHARE = 0.1
ABILITY_SHARE = 0.3  # of the standard error


@inline
def estimate(
    graph: Graph, settings: Settings, priors: Priors, quantiles: Floats, t: int
) -> tuple[float, float, float, float, int]:
    """What the claims alone say of a task, in the order of `calibration.Evidence`."""
    task, leader = graph.tasks.rows[t], group_of(graph, t)
    z, variance, shared = task.z, task.v, 0.0
    if settings.robust:
        group = graph.workers.groups[leader]
        z, variance = z + group.shift, robust.INTERVAL_INFLATION * variance
        shared = robust.shared_variance(priors.tau2, group.counted)
        shared += settings.shared_error**2 * (priors.tau2 + priors.s2)
    z = max(z, lowest(settings.multiplicative, settings.offset))
    return z, variance, shared, quantiles[min(task.claims, len(quantiles) - 1)], leader


@inline
def worth_publishing(truth_step: Any, bound_step: Any, width: Any) -> Any:
    return (truth_step > TRUTH_SHARE * width) | (bound_step > BOUND_SHARE * width)


@kernel
def update_truths(
    graph: Graph,
    windows: schema.Windows,
    calibration: Calibration,
    published: Published,
    settings: Settings,
    priors: Priors,
    quantiles: Floats,
    known: Floats,
    exact: bool,
    slots: Ints,
) -> int:
    """Update the published rows of the tasks that moved. Lists them in `slots`, and counts them."""
    count, crowd, target = 0, calibration.crowd[0], settings.target_width
    while pending(graph.tasks.unpublished):
        t = pop(graph.tasks.unpublished)
        task, row = graph.tasks.rows[t], published.truths[t]
        if task.stage == schema.FINAL:
            continue
        moved = task.claims != row.claims or task.stage == schema.CLOSING
        if task.claims:
            if settings.tracking:
                window = windows.rows[t]
                truth, lower, upper = window.truth, window.lower, window.upper
            elif task.answer:
                truth = lower = upper = known[task.answer - 1]
            else:
                z, variance, shared, quantile, g = estimate(graph, settings, priors, quantiles, t)
                error, error_variance = shared_error(crowd, calibration.groups[g], z, shared)
                half = half_width(crowd, variance, error_variance, quantile, quantiles[0])
                truth, lower, upper = _interval(settings, z - error, half, task.mostly_zero)
            bounds = max(abs(lower - row.lower), abs(upper - row.upper))
            moved |= (upper - lower <= target) != (row.upper - row.lower <= target)
            width = 0.0 if exact else upper - lower
            if moved or worth_publishing(abs(truth - row.truth), bounds, width):
                row.truth, row.lower, row.upper, moved = truth, lower, upper, True
        if moved:
            row.claims, slots[count] = task.claims, t
            count += 1
        if task.stage == schema.CLOSING:
            task.stage, window = schema.FINAL, windows.rows[t]
            place = windows.places[window.place]
            if window.number > place.latest or not published.latest[window.place].claims:
                place.latest, published.latest[window.place] = window.number, row
    return count


@inline
def _interval(settings: Settings, z: float, half: float, zero: bool) -> tuple[float, float, float]:
    """If a task's claims are mostly 0, its truth is 0, or as near as the bounds allow."""
    low, high = settings.low, settings.high
    if zero:
        z, low = -math.inf, min(max(low, 0.0), high)
    return interval(z, half, settings.multiplicative, settings.offset, low, high)


@kernel
def update_abilities(
    workers: schema.Workers,
    calibration: Calibration,
    published: Table,
    multiplicative: bool,
    newest: int,
    exact: bool,
    slots: Ints,
) -> int:
    """As `update_truths`, for the workers who have names."""
    count, crowd = 0, calibration.crowd[0]
    while pending(workers.unpublished):
        w = pop(workers.unpublished)
        worker, row = workers.rows[w], published[w]
        claims = worker.claims + worker.remote_claims
        if worker.anonymous or claims == row.claims == 0:
            continue
        error, _ = shared_error(crowd, calibration.groups[worker.group], crowd.centre, 0.0)
        bias = worker.h - workers.groups[worker.group].shift + error
        share = 0.0 if exact else ABILITY_SHARE / math.sqrt(max(claims, 1))
        since = row.since if worker.flag == row.flag else newest
        since = since if worker.since == NO_TIME else worker.since
        if (
            claims != row.claims
            or worker.flag != row.flag
            or (worker.flag and (since != row.since or worker.twin != row.twin))
            or multiplicative != row.multiplicative
            or abs(bias - row.bias) * math.sqrt(worker.lam) > share
            or abs(worker.lam - row.precision) > share * math.sqrt(2) * worker.lam
        ):
            row.bias, row.precision, row.claims = bias, worker.lam, claims
            row.flag, row.since, row.twin = worker.flag, since, worker.twin
            row.multiplicative, slots[count] = multiplicative, w
            count += 1
    return count
