"""The compiled loop that takes windows through the model, in order of time.

All the windows with one number make a *round*. Each reads the shared statistics as the round
before left them, and adds its own evidence to `news`, which is folded in when the round is over.
So neither the order of places, nor the batches, nor the shards or threads can change a result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import Feeds
from qtf_stream.model.feeds import answers, corrections, forecast
from qtf_stream.model.feeds.place import began_wild, observe, sorted_median
from qtf_stream.model.feeds.records import LEADS, PLACE, POOLED, TERMS, Shared, Work
from qtf_stream.model.feeds.sources import flag_of, kept_after
from qtf_stream.model.intervals import interval
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import helper, inline, kernel, prefetch_row
from qtf_stream.model.temporal.profile import hold_knots, learn_level
from qtf_stream.model.temporal.running import LONG, MEDIUM, fading

OBSERVE, FOLD, CONCLUDE, LEARN = 1, 2, 4, 8  # what to do in a round; they add up
LANES = 2  # on any machine, as their number decides the order in which sums are rounded
PATIENCE = 10  # each reading lets a pair miss so many more of its place's windows
ROUND = record(number="i8", start="i8", stop="i8")  # its windows

# Where each part of POOLED starts, as a row of floats.
_FIELDS: Any = POOLED.fields
ANSWERS, LATEST, TOTALS = (_FIELDS[name][1] // 8 for name in ("answers", "latest", "totals"))
_PLACE: Any = PLACE.fields
FOLLOWED = _PLACE["answers"][1]  # the bytes of a place that every window uses


class Model(NamedTuple):
    feeds: Feeds
    blank: Table  # one place that is never used,
    blank_lead: Table  # and one lead
    pooled: Floats  # three of the tables again, as rows of floats
    sources: Floats
    news: Floats


class Lane(NamedTuple):
    """Some of the places, whose windows one thread can take through a round."""

    places: Bools  # which of the remainders of their slots, divided by LANES, are its own
    pooled: Table  # its news, in one row of POOLED
    sources: Table  # and one of SOURCE for each,
    touched: Ints  # with a queue of those that have any
    work: Work


def new_work(readings: int) -> Work:
    x, y, weight = np.empty((3, readings + 3))
    matrix, vectors = np.empty((TERMS, TERMS + 1)), np.zeros((corrections.GUESSES + 1, TERMS))
    return Work(x, y, weight, np.empty(readings + 3, np.uint32), matrix, vectors)


@kernel
def run_rounds(
    model: Model, lane: Lane, rounds: Table, windows: Table, readings: Table, rules: Row, what: int
) -> None:
    """Without LEARN, the news is dropped and the profiles and leads stay as they are."""
    feeds, learn = model.feeds, what & LEARN > 0
    for one in rounds:
        if what & OBSERVE:
            _observe_round(model, lane, windows[one.start : one.stop], readings, rules, learn)
        if what & FOLD:
            _fold(model, one.number, rules, learn)
        for window in windows[one.start : one.stop if what & CONCLUDE else 0]:
            if lane.places[window.place % LANES]:
                own = readings[window.start : window.stop]
                _conclude(feeds, window, own, lane.work, rules, learn)


@kernel
def move_news(pooled: Floats, sources: Floats, touched: Ints, model: Model) -> None:
    """Add another lane's news to the model's own, and leave it with none."""
    _merge(model.pooled[1], pooled[0], 1.0)
    pooled[0][:] = 0.0
    while pending(touched):
        s = pop(touched)
        push(model.feeds.touched, s)
        _merge(model.news[s], sources[s], 1.0)
        sources[s][:] = 0.0


@inline
def _observe_round(
    model: Model, lane: Lane, windows: Table, readings: Table, rules: Row, learn: bool
) -> None:
    feeds, work, pairs = model.feeds, lane.work, model.feeds.pairs
    shared, news = Shared(feeds.pooled[0], feeds.sources), Shared(lane.pooled[0], lane.sources)
    following = _next_in_lane(lane, windows, 0)
    while following < len(windows):
        window, following = windows[following], _next_in_lane(lane, windows, following + 1)
        if following < len(windows):
            _prefetch_state(feeds, windows[following], readings)
        own = readings[window.start : window.stop]
        middle = sorted_median(own, work)
        _prepare(model, window, own, middle, learn)
        for reading in own:
            push(lane.touched, pairs[reading.pair].source)
        place, profile = feeds.places[window.place], feeds.profiles[window.place]
        observe(place, profile, pairs, own, window, middle, shared, news, work, rules)
        if window.disagreement:
            hold_knots(place.held, profile, window.clock)
        if learn and window.disagreement:
            learn_level(profile, window.clock, place.fused)
        if not math.isnan(window.answer):
            answers.learn_answer(place, pairs, own, window, shared.pooled, news.pooled, work, rules)


@inline
def _next_in_lane(lane: Lane, windows: Table, k: int) -> int:
    """The first of the lane's windows from this one on that has readings, if any."""
    while k < len(windows) and not (
        lane.places[windows[k].place % LANES] and windows[k].stop > windows[k].start
    ):
        k += 1
    return k


@inline
def _prefetch_state(feeds: Feeds, window: Row, readings: Table) -> None:
    """A city's places and pairs are far larger than the processor's cache."""
    prefetch_row(feeds.places, window.place, FOLLOWED)
    for reading in readings[window.start : window.stop]:
        prefetch_row(feeds.pairs, reading.pair, feeds.pairs.itemsize)


@inline
def _conclude(
    feeds: Feeds, window: Row, readings: Table, work: Work, rules: Row, learn: bool
) -> None:
    """Set a window's truth and any forecast. A silent one only reads its own place's model."""
    place, profile, pooled = (
        feeds.places[window.place],
        feeds.profiles[window.place],
        feeds.pooled[0],
    )
    leads = feeds.leads[LEADS * window.place : LEADS * (window.place + 1)]
    if len(readings):
        answers.conclude(place, feeds.pairs, readings, window, pooled, work, rules, learn)
        if window.disagreement:
            forecast.note_origin(place, profile, window, pooled, rules)
            place.origin.positive = answers.all_positive(pooled, readings)
        if window.disagreement and learn and rules.looks_ahead:
            forecast.learn_leads(place.origin, leads, work)
    low = answers.floor_of(window, place.origin.positive)
    if not len(readings):
        z, half = forecast.predict(place, profile, leads, window.number, window.clock, work, rules)
        window.truth, window.lower, window.upper = interval(z, half, False, 0.0, low, window.high)
    if rules.horizon:
        number, out = window.number + rules.horizon, window.ahead
        z, half = forecast.predict(place, profile, leads, number, window.later_clock, work, rules)
        bounded = interval(z, half, False, 0.0, low, window.high)
        out.forecast, out.forecast_lower, out.forecast_upper = bounded


@inline
def has_expired(missed: Any, silence: Any, readings: Any) -> Any:
    """Whether a pair is no longer worth keeping.

    It has missed so many of its place's visits, in so many windows, after so many readings.
    """
    return (missed > MEDIUM + PATIENCE * readings) | (silence > PATIENCE * LONG)


@inline
def _prepare(model: Model, window: Row, readings: Table, middle: float, learn: bool) -> None:
    """Blank a place that began wild, and the pairs that have expired but are not yet freed."""
    feeds = model.feeds
    if began_wild(feeds.places[window.place], middle):
        feeds.places[window.place] = model.blank[0]
        feeds.places[window.place].born = window.number
        if learn:
            feeds.profiles[window.place].weights[:] = 0
            for k in range(LEADS * window.place, min(LEADS * (window.place + 1), len(feeds.leads))):
                feeds.leads[k] = model.blank_lead[0]
    for reading in readings:
        pair, place = feeds.pairs[reading.pair], feeds.places[window.place]
        source, name, silence = pair.source, pair.name, window.number - pair.number
        expired = has_expired(place.visits - pair.visit, silence, pair.noise.weight)
        if pair.visit and (expired or (place.born and pair.number < place.born)):
            feeds.pairs[reading.pair] = feeds.pairs[0]
            pair.source, pair.name = source, name


@helper
def _fold(model: Model, number: int, rules: Row, learn: bool) -> None:
    """Fade the shared statistics, and add the news."""
    feeds, sums, news, told = model.feeds, model.pooled[0], model.pooled[1], model.feeds.pooled[1]
    if learn:
        answers.note_agreement(told)
        _merge(sums[:ANSWERS], news[:ANSWERS], fading(LONG) ** told.recent.windows)
        keep = fading(answers.MEMORY) ** told.answers.count
        _merge(sums[ANSWERS:LATEST], news[ANSWERS:LATEST], keep)
        _merge(sums[LATEST:TOTALS], news[LATEST:TOTALS], 0.0)
        _merge(sums[TOTALS:], news[TOTALS:], 1.0)
    news[:] = 0.0
    while pending(feeds.touched):
        s = pop(feeds.touched)
        if learn and s:
            readings = max(feeds.news[s].noise.weight, feeds.news[s].visits.n)
            keep = kept_after(rules, number - feeds.numbers[s], readings)
            _merge(model.sources[s], model.news[s], keep)
            feeds.numbers[s], verdict = number, feeds.verdicts[s]
            flag = flag_of(feeds.sources[s], feeds.pooled[0])
            verdict.flag, verdict.since = flag, verdict.since if flag == verdict.flag else number
        model.news[s][:] = 0.0


@inline
def _merge(sums: Floats, news: Floats, keep: float) -> None:
    for k in range(len(sums)):
        sums[k] = keep * sums[k] + news[k]
