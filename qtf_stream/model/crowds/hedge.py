"""When to believe a task's plain median over the model.

The model beats the median by averaging out noise and bias. Little of that is left to gain when a
task has very many claims, and nothing when several workers are exactly right. What remains then is
the model's misfit, such as skewed errors.
"""

from typing import Any

import numpy as np

from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import inline

MANY, STEEPNESS = 25.0, 6  # with so many claims, a truth is half the model's and half the median
MEDIAN_INEFFICIENCY = np.pi / 2  # the variance of a median, over that of a mean
SPIKE = 1.5, 2.0  # ties over near ties: as a coarse scale gives, and as only exact answers do
USUAL = 0.06, 0.1  # ties: so rare that they may be a ring's or spam, and too many for that
COMMON = 0.1, 0.2  # ties less near ties: where exact answers are rare, and where they are common
HIT_RATE = 0.4, 0.6  # of tied medians on known answers: too low to rely on, and high enough
PRIOR_HITS, PRIOR_TRIES = 1.5, 2.0


@inline
def ramp(x: Any, ends: tuple[float, float]) -> Any:
    """0 at or below the first end, and 1 at or above the second."""
    return np.minimum(np.maximum((x - ends[0]) / (ends[1] - ends[0]), 0.0), 1.0)


@inline
def hedge(
    z: float, variance: float, median: float, disagreement: float, voices: int
) -> tuple[float, float]:
    """The model's estimate and its variance, each moved toward the median's."""
    trust = model_share(voices)
    plain = MEDIAN_INEFFICIENCY * disagreement / voices
    return median + trust * (z - median), plain + trust * (variance - plain)


@inline
def model_share(voices: int) -> float:
    return float(1 / (1 + (voices / MANY) ** STEEPNESS))


@inline
def tie_beliefs(ties: float, near_ties: float) -> tuple[float, float]:
    """How far a median is taken to be exact when most claims give it, and when only some do.

    On a coarse scale, two claims are about as often one step above each other as equal. Exact
    answers make a spike at equality.
    """
    spike = ramp(ties / max(near_ties, 1e-12), SPIKE) * ramp(ties, USUAL)
    return spike, spike * ramp(ties - near_ties, COMMON)


@inline
def exactness(tied: int, voices: int, ties: float, near_ties: float) -> float:
    """How far to take a median for exact, when so many of its task's claims give it."""
    majority, minority = tie_beliefs(ties, near_ties)
    return 0.0 if tied < 2 else majority if 2 * tied > voices else minority


def doubt_of_ties(exact: Floats, hits: Floats) -> float:
    """The share of all that belief which goes, when known answers show tied medians to miss."""
    return float(1 - ramp((exact @ hits + PRIOR_HITS) / (exact.sum() + PRIOR_TRIES), HIT_RATE))
