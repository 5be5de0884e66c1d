"""Telling, from one window to the next, which sources at a place have failed or recovered.

Every test compares a source with its peers there, so a place that is simply empty raises no flag.
"""

import math

import numpy as np

from qtf_stream.model.feeds.records import Work
from qtf_stream.model.feeds.sources import GAIN
from qtf_stream.model.health import COPY, DRIFTING, INVERTED, SOUND, STUCK
from qtf_stream.model.numeric.arrays import Floats, Row, Table
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.numeric.medians import median
from qtf_stream.model.temporal.running import (
    FAR,
    LONG,
    MEDIUM,
    PRIOR,
    SHORT,
    TIE,
    add,
    add_point,
    average,
    clip,
    correlation,
    fading,
    ratio,
    shrunk,
)

EVIDENCE = 7.0  # the log-odds that make a source stuck: about 1,000 to 1
TIES = 14  # changes in a row to another source's very value that make a copy
WITNESS = 0.9  # the correlation with the median at which a source may speak against another
OPPOSITE = -0.6  # and that at which it is inverted
SETTLED = FAR * SHORT  # the readings that it takes to know a source's habits
MAJORITY = 3  # it takes so many sources to say which one is wrong


@helper
def check_faults(pairs: Table, readings: Table, work: Work, number: int, unit: float) -> None:
    """Update the pairs' flags, and mark the readings that count. `work.x` has them in order."""
    m = len(readings)
    ordered, firsts = work.x[:m], work.by
    for k in range(m):  # at each value, the reading whose source has the first name
        firsts[k] = m
    for k in range(m):
        at = np.searchsorted(ordered, readings[k].value)
        if readings[k].pair and (
            firsts[at] == m or pairs[readings[k].pair].name < pairs[readings[firsts[at]].pair].name
        ):
            firsts[at] = k
    distinct = 0
    for k in range(m):
        reading, pair = readings[k], pairs[readings[k].pair]
        if reading.pair:
            at, before = np.searchsorted(ordered, reading.value), pair.flag
            if pair.visit and reading.value != pair.value:
                _check_copy(pair, pairs[readings[firsts[at]].pair].name)
            _check_stuck(pair, reading, _median_without(ordered, at))
            if pair.flag in (SOUND, COPY):
                pair.flag = COPY if pair.ties >= TIES else SOUND
            pair.since = pair.since if pair.flag == before else number
        distinct += reading.sound and pair.flag not in (STUCK, COPY)
    for reading in readings:
        # Two exact sources look like a source and its copy, so a copy counts unless enough remain.
        flag = pairs[reading.pair].flag
        reading.sound &= flag != STUCK and (flag != COPY or distinct < MAJORITY)
        reading.sound &= not (m == 2 and _may_be_dead(pairs[reading.pair], reading))
    _check_courses(pairs, readings, work, number, unit)
    for reading in readings:
        reading.sound &= pairs[reading.pair].flag not in (INVERTED, DRIFTING)
        reading.flag = pairs[reading.pair].flag or reading.flag


@inline
def _may_be_dead(pair: Row, reading: Row) -> bool:
    """Of two sources, no third can outvote one that has only ever said 0, as dead ones do."""
    return bool(reading.regular and not (pair.moved or reading.value))


@inline
def _median_without(ordered: Floats, at: int) -> float:
    """The median of all but one of these values, or NaN if there are no others."""
    low, high = (len(ordered) - 2) // 2, (len(ordered) - 1) // 2
    if low < 0:
        return math.nan
    return float(ordered[low + (low >= at)] + ordered[high + (high >= at)]) / 2


@helper
def _check_stuck(pair: Row, reading: Row, peers: float) -> None:
    """Stuck: it has repeated itself for improbably long, while its peers have moved elsewhere."""
    repeated, peers_moved = reading.value == pair.value, abs(peers - pair.peers) > TIE * abs(peers)
    if pair.visit and peers_moved and pair.flag != STUCK:
        # Many sound sources rest at 0, so repeating that has a chance of its own.
        usual = shrunk(pair.repeats, 0.5, 1.0)
        if not pair.run:
            pair.chance = usual if pair.value else shrunk(pair.rests, usual, SHORT)
        add(pair.repeats if pair.value else pair.rests, repeated, 1.0, fading(MEDIUM))
        pair.run += 1
        gap, evidence = abs(reading.value - peers), -pair.run * math.log(2 * pair.chance)
        if pair.moved:
            # The longer it has stood still, the less far off it need be, unless it is at rest.
            limit = FAR * EVIDENCE / max(evidence, EVIDENCE) if pair.value else FAR
            far = (reading.value - reading.h - peers) ** 2 * reading.lam > limit**2
            stuck = far and evidence >= EVIDENCE
        else:  # it has no history to be judged by
            far = gap * gap * reading.lam > FAR**2 or gap > (FAR + TIE) * abs(peers - pair.peers)
            dead = reading.regular and not pair.value
            stuck = pair.run >= SETTLED or (far and (dead or pair.run >= PRIOR))
        if repeated and stuck:
            pair.flag = STUCK
    if pair.visit and not repeated:
        pair.moved, pair.run = True, 0
        pair.flag = SOUND if pair.flag == STUCK else pair.flag
    if not (pair.visit and math.isnan(peers)):
        pair.peers = peers
    pair.value = reading.value


@inline
def _check_copy(pair: Row, first: int) -> None:
    """Copy: its changes keep landing on the very value of one other source."""
    if first != pair.name and (pair.twin == first or not pair.ties):
        pair.twin, pair.ties = first, min(pair.ties + 1, 2 * TIES)
    else:
        pair.ties = max(pair.ties - TIES // 2, 0)


@helper
def _check_courses(pairs: Table, readings: Table, work: Work, number: int, unit: float) -> None:
    """Compare each regular with the median. Visitors have one vote in it, if one is needed."""
    m = visitors = known = witnesses = 0
    for reading in readings:
        pair = pairs[reading.pair]
        if reading.sound and reading.regular:
            work.x[m] = reading.value
            m += 1
            if pair.habit.n > SHORT:
                work.weight[known] = average(pair.scatter)
                known += 1
                witnesses += correlation(pair.habit) > WITNESS
        elif reading.sound:
            work.y[visitors] = reading.value - reading.h
            visitors += 1
    if visitors and m == MAJORITY - 1:
        work.x[m] = median(work.y[:visitors])
        m += 1
    if m < MAJORITY:
        return
    centre, farthest = median(work.x[:m]), 0.0
    for k in range(m):
        farthest = max(farthest, abs(work.x[k] - centre))
    usual = math.sqrt(median(work.weight[:known])) if known else 0.0
    heard = known > 1 and 2 * witnesses > known
    for reading in readings:
        if reading.sound and reading.regular and farthest:  # a tie shows nothing of their habits
            pair, before = pairs[reading.pair], pairs[reading.pair].flag
            _check_inverted(pair, centre, heard)
            accused = heard and abs(pair.value - centre) > (1 - TIE) * farthest
            _check_drift(pair, centre, usual, unit, accused)
            pair.since = pair.since if pair.flag == before else number


@inline
def _check_inverted(pair: Row, centre: float, heard: bool) -> None:
    """Inverted: it has lately moved against the median."""
    add_point(pair.course, centre, pair.value, 1.0, fading(SETTLED))
    if pair.flag == INVERTED:
        pair.flag = INVERTED if correlation(pair.course) < 0 else SOUND
    elif heard and pair.course.n > SHORT and correlation(pair.course) < OPPOSITE:
        pair.flag = INVERTED


@inline
def _check_drift(pair: Row, centre: float, usual: float, unit: float, accused: bool) -> None:
    """Drifting: it has left its long-run line against the median, and away from the others."""
    habit, own = pair.habit, math.sqrt(average(pair.scatter))
    ridge = (own * unit / GAIN) ** 2
    slope = 1 + ratio(habit.xy - habit.xx, habit.xx + ridge)
    expected = habit.y + slope * (centre - habit.x) if habit.n else centre
    error = kept = clip((pair.value - expected) / unit, LONG)
    if habit.n > SETTLED and usual:
        limit = max(2 * usual, own)
        add(pair.drift, clip(error / limit, 2.0), 1.0, fading(SHORT))
        drift, kept = shrunk(pair.drift, 0.0, 1.0), clip(error, limit)
        error = clip(error, FAR * limit)  # or a few wild readings would become its habit
        outward = drift * (pair.value - centre) > 0
        if pair.flag == DRIFTING:
            pair.flag = DRIFTING if abs(drift) > 0.5 else SOUND
        elif pair.flag == SOUND and accused and outward and abs(drift) > 1:
            pair.flag = DRIFTING
    if pair.flag == DRIFTING:  # its habit follows slowly, so that a lasting shift is accepted
        habit.y += kept * unit / MEDIUM
    elif pair.flag != INVERTED:
        add(pair.scatter, kept * kept, habit.n > 0, fading(MEDIUM))
        add_point(habit, centre, expected + error * unit, 1.0, fading(LONG))
