"""Running each place's Kalman filter along its windows, in order of time.

A window's prior is the filter's prediction for it. That is a constant to the task step, and is
renewed only from here. Information flows one way in time, so renewing the priors in every round
would push a trending place's workers along for ever.
"""

import math

from qtf_stream.engine.store.dirty import mark_dirty
from qtf_stream.engine.store.groups import join, shift_of
from qtf_stream.engine.store.schema import NONE, Graph, Priors, Settings, Statistics, Windows
from qtf_stream.model.numeric.arrays import Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.robust import INTERVAL_INFLATION
from qtf_stream.model.temporal import kalman

MOVED = 0.05  # the change in a prior, in its own standard deviations, that is worth a solve


@kernel
def link(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, slots: Ints
) -> None:
    """Put these windows on their places' lists. They come by place, the newest first."""
    earlier = later = current = NONE
    for t in slots:
        window = windows.rows[t]
        place = windows.places[window.place]
        if window.place != current:
            current, earlier, later = window.place, place.newest, NONE
        worker = graph.claims.active[graph.tasks.rows[t].head].worker
        if place.worker == NONE:
            place.worker = worker
        if settings.smooth:  # each one's claims now bear on the other's
            join(graph, statistics, windows, settings, worker, place.worker)
        window.linked, window.previous, window.next = True, NONE, NONE
        if is_absorbed(place, window):
            continue
        while earlier != NONE and windows.rows[earlier].number > window.number:
            earlier, later = windows.rows[earlier].previous, earlier
        window.previous, window.next = earlier, later
        if earlier == NONE:
            place.oldest = t
        else:
            windows.rows[earlier].next = t
        if later == NONE:
            place.newest = t
        else:
            windows.rows[later].previous = t
        later = t


@kernel
def predict(
    graph: Graph, windows: Windows, settings: Settings, priors: Priors, slots: Ints
) -> None:
    """The prediction step: renew the priors of these windows, and of all that follow them."""
    for t in slots:
        place = windows.places[windows.rows[t].place]
        if is_absorbed(place, windows.rows[t]):
            t = place.oldest
        rate = (place.rate or priors.rate) * settings.s0
        while t != NONE:
            task, window = graph.tasks.rows[t], windows.rows[t]
            if window.previous == NONE:
                mean, variance, number = place.z - shift_of(graph, t), place.variance, place.number
            else:
                before = windows.rows[window.previous]
                mean, variance = posterior(graph.tasks.rows[window.previous], before)
                number = before.number
            variance = kalman.predict(variance, rate, window.number - number)
            moved = abs(mean - task.prior_mean) > MOVED * math.sqrt(variance)
            if moved or abs(variance - task.prior_variance) > 2 * MOVED * variance:
                task.prior_mean, task.prior_variance = mean, variance
                mark_dirty(graph.tasks, t)
            t = window.next


@inline
def posterior(task: Row, window: Row) -> tuple[float, float]:
    """The update step: a window's mean and variance, given its prior and its own claims."""
    if not _is_observed(task, window):
        return task.prior_mean, task.prior_variance
    noise = INTERVAL_INFLATION * window.own_v
    mean, variance, _ = kalman.update(
        task.prior_mean, task.prior_variance, window.own_z, noise, task.claims
    )
    return mean, variance


@kernel
def score(graph: Graph, windows: Table, s0: float, copies: Table) -> None:
    """Run copies of places through their windows in memory, to score each candidate rate."""
    for place in copies:
        t = place.oldest
        while t != NONE:
            absorb(place, graph.tasks.rows[t], windows[t], shift_of(graph, t), s0)
            t = windows[t].next


@helper
def absorb(place: Row, task: Row, window: Row, shift: float, s0: float) -> None:
    """Advance a place's saved filter state past a window. It is kept free of the group's shift."""
    if _is_observed(task, window):
        gap, noise = window.number - place.number, INTERVAL_INFLATION * window.own_v
        kalman.score(place, gap, window.own_z + shift, noise, task.claims, s0)
        place.z, place.variance = task.z + shift, INTERVAL_INFLATION * task.v
        place.number = window.number


@inline
def is_absorbed(place: Row, window: Row) -> bool:
    """Whether a place's state includes a window. One with a known answer stays in memory after."""
    return bool(place.variance > 0 and window.number <= place.number)


@inline
def _is_observed(task: Row, window: Row) -> bool:
    return bool(task.claims > 0 and window.own_v > 0 and not task.mostly_zero)
