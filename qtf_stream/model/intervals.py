"""Intervals around truths."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from qtf_stream.model.arrays import Floats
from qtf_stream.model.jit import inline
from qtf_stream.model.robust import TAIL
from qtf_stream.model.scales import from_scale, lowest

MOST_CLAIMS = 1000  # past this, Student's t is as good as normal


def quantiles(level: float, robust: bool) -> Floats:
    """An interval's half-width in standard errors, indexed by the task's number of claims."""
    below = (1 - level) / 2
    if robust:
        return np.asarray(-stdtrit(np.arange(MOST_CLAIMS + 1) + TAIL, below))
    return np.array([-ndtri(below)])


@inline
def interval(
    z: float, half_width: float, multiplicative: bool, offset: float
) -> tuple[float, float, float]:
    """The truth and its bounds, in the claims' own units."""
    z = max(z, lowest(multiplicative, offset))
    truth = from_scale(z, multiplicative, offset)
    lower = from_scale(z - half_width, multiplicative, offset)
    upper = from_scale(z + half_width, multiplicative, offset)
    if half_width > 0 and upper == lower:  # narrower than floating point can show
        upper = np.nextafter(upper, math.inf)
    return truth, lower, upper
