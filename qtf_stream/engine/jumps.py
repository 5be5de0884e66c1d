"""Far jumps in event time, which a few misdated claims must not be able to make.

The watermark crosses a long gap between claims only once there are enough claims beyond it.
"""

import math

import numpy as np

from qtf_stream.engine.options import Micros
from qtf_stream.model.numeric.arrays import Ints

FAR_WINDOWS = 12
ENOUGH = 50  # claims; in a young stream, the square root of those before the gap is


def far(micros: Micros) -> int:
    """The longest gap that needs no confirming."""
    return FAR_WINDOWS * micros.window + micros.grace if micros.window else micros.close_after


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
