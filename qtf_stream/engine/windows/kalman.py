"""Each place's windows in order of time, and the beliefs that pass along them.

A window's prior is a constant to the task step, and is renewed only from here. Beliefs flow one
way, so renewing them in every round would push a trending place's workers along for ever.
"""

import math

from qtf_stream.engine.store.dirty import stir
from qtf_stream.engine.store.groups import join, shift_of
from qtf_stream.engine.store.schema import NONE, State
from qtf_stream.model.numeric.arrays import Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.robust import INTERVAL_INFLATION
from qtf_stream.model.temporal import smoothing

MOVED = 0.05  # the change in a prior, in its own standard deviations, that is worth a solve


@kernel
def link(s: State, tasks: Ints) -> None:
    """Put windows in their places' chains. They come by place, the newest first."""
    earlier = later = current = NONE
    for t in tasks:
        window = s.windows[t]
        place = s.places[window.place]
        if window.place != current:
            current, earlier, later = window.place, place.newest, NONE
        worker = s.says[s.tasks[t].head].worker
        if place.worker == NONE:
            place.worker = worker
        one, other = s.workers[worker].group, s.workers[place.worker].group
        if one != other and s.crowd[0].smooth:  # each one's claims now bear on the other's
            join(s, one, other)
        window.linked, window.previous, window.next = True, NONE, NONE
        if is_past(place, window):
            continue
        while earlier != NONE and s.windows[earlier].number > window.number:
            earlier, later = s.windows[earlier].previous, earlier
        window.previous, window.next = earlier, later
        if earlier == NONE:
            place.oldest = t
        else:
            s.windows[earlier].next = t
        if later == NONE:
            place.newest = t
        else:
            s.windows[later].previous = t
        later = t


@kernel
def carry(s: State, firsts: Ints) -> None:
    """Renew the priors of these windows, and of all that follow them."""
    for t in firsts:
        place = s.places[s.windows[t].place]
        if is_past(place, s.windows[t]):
            t = place.oldest
        rate = (place.rate or s.crowd[0].rate) * s.crowd[0].s0
        while t != NONE:
            task, window = s.tasks[t], s.windows[t]
            if window.previous == NONE:
                mean, variance = place.z - shift_of(s, t), place.variance
                number = place.number
            else:
                mean, variance = belief(s.tasks[window.previous], s.windows[window.previous])
                number = s.windows[window.previous].number
            variance = smoothing.grow(variance, rate, window.number - number)
            if (
                abs(mean - task.prior_mean) > MOVED * math.sqrt(variance)
                or abs(variance - task.prior_variance) > 2 * MOVED * variance
            ):
                task.prior_mean, task.prior_variance = mean, variance
                stir(s, t)
            t = window.next


@kernel
def score(s: State, trials: Table) -> None:
    """Run copies of places through their windows in memory."""
    for trial in trials:
        t = trial.oldest
        while t != NONE:
            absorb(s, trial, t)
            t = s.windows[t].next


@helper
def absorb(s: State, place: Row, t: int) -> None:
    """Make a window part of its place's past, which is kept free of the group's shift."""
    task, window = s.tasks[t], s.windows[t]
    if _informs(task, window):
        shift, gap = shift_of(s, t), window.number - place.number
        noise = INTERVAL_INFLATION * window.own_v
        smoothing.score(place, gap, window.own_z + shift, noise, task.claims, s.crowd[0].s0)
        place.z, place.variance = task.z + shift, INTERVAL_INFLATION * task.v
        place.number = window.number


@inline
def belief(task: Row, window: Row) -> tuple[float, float]:
    """A window's prior, combined with what its own claims last said."""
    if not _informs(task, window):
        return task.prior_mean, task.prior_variance
    noise = INTERVAL_INFLATION * window.own_v
    mean, variance, _ = smoothing.combine(
        task.prior_mean, task.prior_variance, window.own_z, noise, task.claims
    )
    return mean, variance


@inline
def is_past(place: Row, window: Row) -> bool:
    """A window with a known answer stays in memory after its place has absorbed it."""
    return bool(place.variance > 0 and window.number <= place.number)


@inline
def _informs(task: Row, window: Row) -> bool:
    return bool(task.claims > 0 and window.own_v > 0 and not task.empty)
