"""A place's profile: its usual level at each half hour of each day of the week.

A day borrows from the others, most from those of its own kind, so one day's history is of use on
the next, and a weekly pattern takes over as the weeks pass.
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


@helper
def usual_level(profile: Row, time: int, mean: float) -> float:
    """The profile at a time, or the place's mean level if no day has been seen at that hour."""
    level = 0.0
    for side in range(2):
        knot, day, share = _knot(time, side)
        total = weight = 0.0
        for other in range(DAYS):
            borrowed = BORROWING[day, other] * profile.weights[knot * DAYS + other]
            total += borrowed * profile.levels[knot * DAYS + other]
            weight += borrowed
        level += share * (total / weight if weight else mean)
    return level


@helper
def learn_level(profile: Row, time: int, level: float) -> None:
    for side in range(2):
        knot, day, share = _knot(time, side)
        if share:
            at = knot * DAYS + day
            weight = profile.weights[at] * (1 - share / MEMORY) + share
            profile.weights[at] = weight
            profile.levels[at] += share / weight * (level - profile.levels[at])


@inline
def _knot(time: int, side: int) -> tuple[int, int, float]:
    """The knot before a time (side 0) or after it: its number, its day, and its share."""
    before, past = divmod(time - DAY // KNOTS // 2, DAY // KNOTS)  # knots are at :15 and :45
    day, knot = divmod(before + side, KNOTS)
    share = past / (DAY // KNOTS)
    return knot, (day + THURSDAY) % DAYS, share if side else 1 - share
