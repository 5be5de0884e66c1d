"""The compiled loop that takes windows through the model, in order of time.

All the windows with one number make a *round*. Each reads the shared statistics as the round
before left them, and adds its own evidence to `news`, which is folded in when the round is over.
So neither the order of places, nor the batches, nor the shards can change a result.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.engine.store.queues import pending, pop, push
from qtf_stream.engine.store.schema import Feeds
from qtf_stream.model.feeds import answers, corrections, forecast
from qtf_stream.model.feeds.place import began_wild, observe, sorted_median
from qtf_stream.model.feeds.records import LEADS, POOLED, TERMS, Shared, Work
from qtf_stream.model.feeds.sources import kept_after
from qtf_stream.model.intervals import interval
from qtf_stream.model.numeric.arrays import Floats, Row, Table, record
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.temporal.profile import hold_knots, learn_level
from qtf_stream.model.temporal.running import LONG, MEDIUM, fading

OBSERVE, LEARN, CONCLUDE = 1, 2, 4  # what to do in a round; they add up
PATIENCE = 10  # each reading lets a pair miss so many more of its place's windows
ROUND = record(number="i8", start="i8", stop="i8")  # its windows

# Where each part of POOLED starts, as a row of floats.
_FIELDS: Any = POOLED.fields
ANSWERS, LATEST, TOTALS = (_FIELDS[name][1] // 8 for name in ("answers", "latest", "totals"))


class Model(NamedTuple):
    feeds: Feeds
    blank: Table  # one place that is never used,
    blank_lead: Table  # and one lead
    pooled: Floats  # three of the tables again, as rows of floats
    sources: Floats
    news: Floats


def new_work(readings: int) -> Work:
    x, y, weight = np.empty((3, readings + 3))
    matrix, vectors = np.empty((TERMS, TERMS + 1)), np.zeros((corrections.GUESSES + 1, TERMS))
    return Work(x, y, weight, np.empty(readings + 3, np.uint32), matrix, vectors)


@kernel
def run_rounds(
    model: Model, rounds: Table, windows: Table, readings: Table, work: Work, rules: Row, what: int
) -> None:
    """Without LEARN, the news is dropped and the profiles and leads stay as they are."""
    feeds, learn = model.feeds, what & LEARN > 0
    pairs, pooled, pooled_news = feeds.pairs, feeds.pooled[0], feeds.pooled[1]
    shared, news = Shared(pooled, feeds.sources), Shared(pooled_news, feeds.news)
    for one in rounds:
        for window in windows[one.start : one.stop if what & OBSERVE else 0]:
            own = readings[window.start : window.stop]
            if not len(own):
                continue
            middle = sorted_median(own, work)
            _prepare(model, window, own, middle, learn)
            place, profile = feeds.places[window.place], feeds.profiles[window.place]
            observe(place, profile, pairs, own, window, middle, shared, news, work, rules)
            if window.disagreement:
                hold_knots(place.held, profile, window.clock)
            if learn and window.disagreement:
                learn_level(profile, window.clock, place.fused)
            if not math.isnan(window.answer):
                answers.learn_answer(place, pairs, own, window, pooled, pooled_news, work, rules)
        if what & CONCLUDE:
            _fold(model, one.number, rules, learn)
            for window in windows[one.start : one.stop]:
                _conclude(feeds, window, readings[window.start : window.stop], work, rules, learn)


@helper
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


@helper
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
        push(feeds.touched, source)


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
            feeds.numbers[s] = number
        model.news[s][:] = 0.0


@inline
def _merge(sums: Floats, news: Floats, keep: float) -> None:
    for k in range(len(sums)):
        sums[k] = keep * sums[k] + news[k]
