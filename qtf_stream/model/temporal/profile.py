"""A place's profile: its usual level at each half hour of each day of the week.

A day borrows from the others, most from those of its own kind, so one day's history is of use on
the next, and a weekly pattern takes over as the weeks pass. Times are those of the local clock.
"""

import numpy as np

from qtf_stream.model.numeric.arrays import Row, record
from qtf_stream.model.numeric.jit import helper, inline

KNOTS, DAYS = 48, 7
DAY = 86_400_000_000  # microseconds
THURSDAY, SATURDAY = 3, 5  # counted from Monday; 1970 began on a Thursday
MEMORY = 12  # observations at one knot of one day
SAME_KIND, OTHER_KIND = 0.3, 0.03  # a day's weight in another's profile

_WEEKEND = np.arange(DAYS) >= SATURDAY
BORROWING = np.maximum(np.where(_WEEKEND[:, None] == _WEEKEND, SAME_KIND, OTHER_KIND), np.eye(DAYS))

PROFILE = record(levels=f"{KNOTS * DAYS}f8", weights=f"{KNOTS * DAYS}f4")
HELD = record(knot="i8", totals="2f8", weights="2f8")


@helper
def usual_level(profile: Row, time: int, mean: float) -> float:
    """The profile at a time, or the place's mean level if no day has been seen at that hour."""
    level = 0.0
    for side in range(2):
        knot, share = _knot(time, side)
        total, weight = _sums(profile, knot)
        level += share * (total / weight if weight else mean)
    return level


@helper
def hold_knots(held: Row, profile: Row, time: int) -> None:
    """Keep the two knots around a time as they were before that time's own levels were learnt."""
    knot = _knot(time, 0)[0]
    if knot == held.knot + 1:
        held.totals[0], held.weights[0] = held.totals[1], held.weights[1]
    elif knot != held.knot:
        held.totals[0], held.weights[0] = _sums(profile, knot)
    if knot != held.knot:
        held.totals[1], held.weights[1] = _sums(profile, knot + 1)
    held.knot = knot


@helper
def other_days(held: Row, profile: Row, time: int) -> tuple[float, float]:
    """The level at this time on other days, and the weight of the observations behind that."""
    totals = weights = 0.0
    for side in range(2):
        knot, share = _knot(time, side)
        if 0 <= knot - held.knot < 2:
            total, weight = held.totals[knot - held.knot], held.weights[knot - held.knot]
        else:
            total, weight = _sums(profile, knot)
        totals, weights = totals + share * total, weights + share * weight
    return totals / weights if weights else 0.0, weights


@helper
def learn_level(profile: Row, time: int, level: float) -> None:
    for side in range(2):
        knot, share = _knot(time, side)
        if share:
            first, day = _cells(knot)
            at = first + day
            weight = profile.weights[at] * (1 - share / MEMORY) + share
            profile.weights[at] = weight
            profile.levels[at] += share / weight * (level - profile.levels[at])


@inline
def _sums(profile: Row, knot: int) -> tuple[float, float]:
    """The weighted sum of the days' levels at a knot, and the sum of the weights."""
    (first, day), total, weight = _cells(knot), 0.0, 0.0
    for other in range(DAYS):
        borrowed = BORROWING[day, other] * profile.weights[first + other]
        total += borrowed * profile.levels[first + other]
        weight += borrowed
    return total, weight


@inline
def _cells(knot: int) -> tuple[int, int]:
    """The first of the cells for a knot's time of day, and its day of the week."""
    day, within = divmod(knot, KNOTS)
    return within * DAYS, (day + THURSDAY) % DAYS


@inline
def _knot(time: int, side: int) -> tuple[int, float]:
    """The knot before a time (side 0) or after it, counted from 1970, and its share."""
    before, past = divmod(time - DAY // KNOTS // 2, DAY // KNOTS)  # knots are at :15 and :45
    share = past / (DAY // KNOTS)
    return before + side, share if side else 1 - share
