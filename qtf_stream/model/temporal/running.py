"""Running statistics with exponential forgetting.

`keep` is the share of the old evidence that outlasts a new observation.
"""

import math
from typing import Any

from qtf_stream.model.numeric.arrays import Row, record
from qtf_stream.model.numeric.jit import inline

# Memories, in observations: of a fault, of a source's ways, and of a place's.
SHORT, MEDIUM, LONG = 8, 100, 1000
PRIOR = 3.0  # the weight of a prior, in observations
FAR = 3.0  # standard deviations
TIE = 1e-9  # a relative difference below this is rounding, which must not decide a test

MEAN = record(total="f8", weight="f8")
LINE = record(n="f8", x="f8", y="f8", xx="f8", xy="f8", yy="f8")  # means, and centred sums
MOMENTS = record(n="f8", x="f8", y="f8", xx="f8", xy="f8")  # plain sums, which add across shards


@inline
def fading(memory: float) -> float:
    """The `keep` that gives this memory."""
    return 1 - 1 / memory


@inline
def ratio(a: float, b: float) -> float:
    """a / b, or 0 where there is nothing to divide by."""
    return a / b if b > 0 else 0.0


@inline
def clip(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)


@inline
def add(mean: Row, x: float, weight: float, keep: float) -> None:
    mean.total = keep * mean.total + weight * x
    mean.weight = keep * mean.weight + weight


@inline
def shrunk(mean: Row, prior: float, weight: float) -> float:
    """A MEAN, with a prior that counts as so many observations."""
    return prior + ratio(mean.total - mean.weight * prior, mean.weight + weight)


@inline
def average(mean: Row) -> float:
    return ratio(mean.total, mean.weight)


@inline
def discount(mean: Row, most: float) -> None:
    """Leave a MEAN at most this weight, so that it soon follows new observations."""
    if mean.weight > most:
        mean.total, mean.weight = average(mean) * most, most


@inline
def add_point(line: Row, x: float, y: float, weight: float, keep: float) -> None:
    """Welford's update, which stays exact far from the origin."""
    old = keep * line.n
    line.n = old + weight
    dx, dy, share = x - line.x, y - line.y, ratio(weight, line.n)
    line.x += share * dx
    line.y += share * dy
    line.xx = keep * line.xx + old * share * dx * dx
    line.xy = keep * line.xy + old * share * dx * dy
    line.yy = keep * line.yy + old * share * dy * dy


@inline
def add_moments(sums: Row, x: Any, y: Any, weight: Any) -> None:
    sums.n += weight
    sums.x += weight * x
    sums.y += weight * y
    sums.xx += weight * x * x
    sums.xy += weight * x * y


@inline
def correlation(line: Row) -> float:
    return ratio(line.xy, math.sqrt(line.xx) * math.sqrt(line.yy))
