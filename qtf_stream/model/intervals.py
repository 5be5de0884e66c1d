"""Intervals around truths."""

from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import inline
from qtf_stream.model.robust import TAIL
from qtf_stream.model.scales import from_scale, to_scale

MOST_CLAIMS = 1000  # past this, Student's t is as good as normal


def quantiles(level: float, robust: bool) -> Floats:
    """An interval's half-width in standard errors, indexed by the task's number of claims."""
    below = (1 - level) / 2
    if robust:
        return np.asarray(-stdtrit(np.arange(MOST_CLAIMS + 1) + TAIL, below))
    return np.array([-ndtri(below)])


def heavy_tailed_quantile(level: float) -> float:
    """An interval's half-width in mean absolute errors, for Student's t(3)."""
    return float(-stdtrit(3, (1 - level) / 2) * np.pi / (2 * np.sqrt(3)))


@inline
def within(low: float, high: float, capacity: Any) -> tuple[Any, Any]:
    """A task's own bounds, from those of all tasks and its capacity, which may be NaN."""
    highest = np.fmin(high, capacity)
    return np.fmin(np.fmax(low, 0 * capacity), highest), highest


@inline
def interval(
    z: float, half_width: float, multiplicative: bool, offset: float, low: float, high: float
) -> tuple[float, float, float]:
    """The truth and its bounds, in the claims' own units, and between low and high."""
    truth = min(max(from_scale(z, multiplicative, offset), low), high)
    if truth != from_scale(z, multiplicative, offset) or truth == 0:
        z = to_scale(truth, multiplicative, offset)  # so that the interval reaches in from the edge
    lower = min(max(from_scale(z - half_width, multiplicative, offset), low), truth)
    upper = max(min(from_scale(z + half_width, multiplicative, offset), high), truth)
    if half_width > 0 and upper == lower:  # narrower than floating point can show
        if upper < high:
            return truth, lower, np.nextafter(upper, high)
        lower = np.nextafter(lower, low)
    return truth, lower, upper
