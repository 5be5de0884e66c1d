"""A worker's sufficient statistics.

With r = y - z a claim's residual, w its weight and v the variance of its task's truth:

    n = sum 1      a = sum w      b = sum w r      c = sum w (r^2 + v)

The moments are the plain sums of y, r and their products, from which a worker is flagged.
"""

from typing import Any

from qtf_stream.model.numeric.arrays import Row, record
from qtf_stream.model.numeric.jit import inline

NAMES = ("n", "a", "b", "c", "y", "yy", "r", "rr", "yr")
SUMS = record(**dict.fromkeys(NAMES, "f8"))


@inline
def add_claim(sums: Row, sign: float, weight: float, r: float, v: float) -> None:
    """Add one claim's terms, or with sign -1 take them out. Decay scales the sign down."""
    sums.n += sign
    sums.a += sign * weight
    sums.b += sign * weight * r
    sums.c += sign * weight * (r * r + v)


@inline
def add_moments(sums: Row, sign: float, y: float, r: float) -> None:
    sums.y += sign * y
    sums.yy += sign * y * y
    sums.r += sign * r
    sums.rr += sign * r * r
    sums.yr += sign * y * r


@inline
def decay(age: int, half_life: int) -> float:
    """The weight of evidence of this age."""
    return float(0.5 ** (max(age, 0) / half_life))


@inline
def add_sums(sums: Row, other: Row) -> None:
    sums.n += other.n
    sums.a += other.a
    sums.b += other.b
    sums.c += other.c
    sums.y += other.y
    sums.yy += other.yy
    sums.r += other.r
    sums.rr += other.rr
    sums.yr += other.yr


@inline
def clear(sums: Row) -> None:
    sums.n = sums.a = sums.b = sums.c = 0.0
    sums.y = sums.yy = sums.r = sums.rr = sums.yr = 0.0


@inline
def squared_error(sums: Row, h: float, vh: float) -> float:
    """The expected sum of w (r - h)^2, for a bias with mean h and variance vh."""
    return max(float(_expand(sums, h, vh)), 0.0)  # rounding can take it below zero


@inline
def _expand(sums: Row, h: Any, vh: float) -> Any:
    return sums.c - 2 * h * sums.b + (h * h + vh) * sums.a


@inline
def shift_residuals(sums: Row, by: Any) -> None:
    """The sums as they would be had every residual been larger by `by`."""
    sums.c = _expand(sums, -by, 0.0)
    sums.b += by * sums.a
    sums.rr += by * (2 * sums.r + by * sums.n)
    sums.r += by * sums.n
    sums.yr += by * sums.y
