"""Change detection: which rows have moved enough to be published again."""

import math
from typing import Any

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.results.estimates import at_best, calibrated, from_claims
from qtf_stream.engine.results.targets import is_done
from qtf_stream.engine.store import schema
from qtf_stream.engine.store.queues import pending, pop
from qtf_stream.engine.store.schema import Calibration, Graph, Priors, Published, Settings
from qtf_stream.model.crowds.calibration import half_width, usual_error
from qtf_stream.model.crowds.lessons import taught_precision
from qtf_stream.model.crowds.voices import volume
from qtf_stream.model.health import COPY
from qtf_stream.model.intervals import interval, within
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.robust import level_of
from qtf_stream.model.scales import from_scale, to_scale

TRUTH_SHARE = 0.04  # of the interval's width
BOUND_SHARE = 0.1
ABILITY_SHARE = 0.3  # of the standard error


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
    count = 0
    while pending(graph.tasks.unpublished):
        t = pop(graph.tasks.unpublished)
        task, row = graph.tasks.rows[t], published.truths[t]
        if task.stage == schema.FINAL:
            continue
        shown = task.claims > 0 or task.filled
        moved = task.claims != row.claims or shown != row.shown or task.stage == schema.CLOSING
        moved, row.outdated = moved or (shown and row.outdated), False
        if shown:
            if settings.tracking:
                window = windows.rows[t]
                truth, lower, upper, least = (
                    window.truth,
                    window.lower,
                    window.upper,
                    window.least_width,
                )
            elif task.answer:
                truth = lower = upper = known[task.answer - 1]
                least = 0.0
            else:
                truth, lower, upper, least = _fitted(
                    graph, calibration, settings, priors, quantiles, t
                )
            bounds = max(abs(lower - row.lower), abs(upper - row.upper))
            moved |= is_done(settings, truth, upper - lower) != is_done(
                settings, row.truth, row.upper - row.lower
            )
            moved |= is_done(settings, truth, least) != is_done(
                settings, row.truth, row.least_width
            )
            width = 0.0 if exact else upper - lower
            moved |= worth_publishing(abs(truth - row.truth), bounds, width)
            if settings.tracking:
                moved = _update_forecast(
                    windows.rows[t].ahead, published.forecasts[t], moved, exact
                )
            if moved:
                row.truth, row.lower, row.upper, row.least_width = truth, lower, upper, least
        if moved:
            row.claims, row.shown, slots[count] = task.claims, shown, t
            count += 1
        if task.stage == schema.CLOSING:
            graph.counters.garbage += task.filled
            task.stage, task.filled = schema.FINAL, False
            if settings.windowed:
                _note_latest(windows, published, t)
    return count


@inline
def _update_forecast(new: Row, old: Row, moved: bool, exact: bool) -> bool:
    """Returns whether its row has moved, in the forecast or otherwise."""
    lower, upper = new.forecast_lower, new.forecast_upper
    bounds = max(abs(lower - old.forecast_lower), abs(upper - old.forecast_upper))
    moved |= worth_publishing(
        abs(new.forecast - old.forecast), bounds, (upper - lower) * (not exact)
    )
    if moved:
        old.forecast, old.forecast_lower, old.forecast_upper = new.forecast, lower, upper
    return bool(moved)


@inline
def _note_latest(windows: schema.Windows, published: Published, t: int) -> None:
    window = windows.rows[t]
    place = windows.places[window.place]
    if window.number > place.latest or not published.latest[window.place].shown:
        place.latest, published.latest[window.place] = window.number, published.truths[t]
        published.latest_forecasts[window.place] = published.forecasts[t]


@inline
def _fitted(
    graph: Graph,
    calibration: Calibration,
    settings: Settings,
    priors: Priors,
    quantiles: Floats,
    t: int,
) -> tuple[float, float, float, float]:
    """A task's truth, its interval and the least width of that, from the crowd's model."""
    found, crowd = from_claims(graph, settings, priors, quantiles, t), calibration.crowd[0]
    z, extra, exactness = calibrated(graph, calibration, settings, found, t)
    half = half_width(crowd, found, extra, quantiles[0], settings.shared_error)
    task = graph.tasks.rows[t]
    truth, lower, upper = _interval(settings, task, z, half)
    if exactness and not task.mostly_zero:
        truth = _toward_median(graph, settings, t, z, exactness)
    half = half_width(
        crowd, at_best(found, quantiles[-1]), extra, quantiles[0], settings.shared_error
    )
    _, least, most = _interval(settings, task, z, half)
    return truth, min(lower, truth), max(upper, truth), most - least


@helper
def _toward_median(graph: Graph, settings: Settings, t: int, z: float, share: float) -> float:
    """All the way there, it is the very number that was claimed, which logarithms would round."""
    task, scale = graph.tasks.rows[t], (settings.multiplicative, settings.offset)
    truth, i = from_scale(z + share * (task.median - z), *scale), task.head
    while i and share == 1:
        claim = graph.claims.active[i]
        if not math.isnan(claim.value) and to_scale(claim.value, *scale) == task.median:
            truth = claim.value
            break
        i = claim.next_in_task
    low, high = _limits(settings, task)
    return float(min(max(truth, low), high))


@inline
def _limits(settings: Settings, task: Row) -> tuple[float, float]:
    if not task.capacity:
        return settings.low, settings.high
    return within(settings.low, settings.high, task.capacity)


@inline
def _interval(settings: Settings, task: Row, z: float, half: float) -> tuple[float, float, float]:
    """If a task's claims are mostly 0, its truth is 0, or as near as the bounds allow."""
    low, high = _limits(settings, task)
    if task.mostly_zero:
        z, low = -math.inf, min(max(low, 0.0), high)
    return interval(z, half, settings.multiplicative, settings.offset, low, high)


@kernel
def update_abilities(
    workers: schema.Workers,
    calibration: Calibration,
    published: Table,
    multiplicative: bool,
    s2: float,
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
        lesson, twin = calibration.lessons[w], worker.twin * (worker.flag == COPY)
        bias = worker.h - level_of(workers.groups[worker.group]) + lesson.bias
        bias += usual_error(crowd, calibration.groups[worker.group])
        precision = taught_precision(lesson, worker.lam / volume(worker), s2)
        share = 0.0 if exact else ABILITY_SHARE / math.sqrt(max(claims, 1))
        since = row.since if worker.flag == row.flag else newest
        since = since if worker.since == NO_TIME else worker.since
        if (
            claims != row.claims
            or worker.flag != row.flag
            or (worker.flag and (since != row.since or twin != row.twin))
            or multiplicative != row.multiplicative
            or abs(bias - row.bias) * math.sqrt(precision) > share
            or abs(precision - row.precision) > share * math.sqrt(2) * precision
        ):
            row.bias, row.precision, row.claims = bias, precision, claims
            row.flag, row.since, row.twin = worker.flag, since, twin
            row.multiplicative, slots[count] = multiplicative, w
            count += 1
    return count
