"""Far jumps in event time, which a few misdated claims must not be able to make.

The watermark crosses a long gap between claims only once there are enough claims beyond it.
"""

import math

import numpy as np

from qtf_stream.claims.grid import DAY
from qtf_stream.engine.options import Micros
from qtf_stream.model.numeric.arrays import Ints

FAR_STEPS = 12  # windows, or the silences that close a task
ENOUGH = 50  # claims; in a young stream, the square root of those before the gap is


def far(micros: Micros) -> int:
    """The longest gap that needs no confirming. A night's silence is ordinary."""
    return DAY + FAR_STEPS * (micros.window or micros.close_after) + micros.grace + micros.fill


def confirmed(times: Ints, claims: Ints, earlier: int, gap: int) -> int | None:
    """The last time before the first gap that too few claims lie beyond, if there is one.

    There are so many `claims` at each of the times, and `earlier` ones before them all.
    """
    order = np.argsort(times)
    times, before = times[order], np.cumsum(claims[order])
    for k in np.flatnonzero(np.diff(times) > gap):
        if before[-1] - before[k] < min(ENOUGH, math.isqrt(earlier + int(before[k]))):
            return int(times[k])
    return None
