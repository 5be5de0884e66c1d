"""What known answers say about the errors that a whole crowd shares.

On a task with a known answer, the crowd's estimate z is wrong by

    its group's bias + slope (z - centre) + Student-t noise

Groups' biases scatter about the crowd's by their shared variance. The noise has the variance
that the claims imply, plus an `excess` where the workers err together, or less a share of `slack`
where they are better than they look.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from qtf_stream.model.hyperparameters import MAD_TO_SD
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Table, record
from qtf_stream.model.numeric.jit import inline
from qtf_stream.model.robust import tail_weight

CAUTION = 24.0  # with this many answers, an effect needs twice the evidence that it does with many
SLACK_CAUTION = 16.0  # and with this many, the variance that the claims imply may be halved
BIAS_PRIOR = 2.0  # standard deviations: in sqrt(s0) for each answer,
SLOPE_PRIOR = 0.2  # and as a pure number
REFINEMENTS = 20
LEAST_HELD_OUT = 0.1  # 1 - leverage, by which an error is divided to leave its answer out

# With no known answers, both are all zeros.
CALIBRATION = record(
    bias="f8",
    bias_variance="f8",
    slope="f8",
    slope_variance="f8",
    centre="f8",
    low="f8",  # the slope is not carried past the estimates that it was seen on
    high="f8",
    excess="f8",
    slack="f8",
    widening="f8",  # of intervals, as a share
    checked="f8",  # the answers,
    covered="f8",  # and those that their intervals hold when each is left out, before the widening
)
GROUP_BIAS = record(bias="f8", trust="f8")  # what its own answers say, and their weight


class Evidence(NamedTuple):
    """A row for each task that has claims and a known answer, on the model's scale."""

    z: Floats
    truth: Floats
    variance: Floats  # of z, apart from its group's bias
    shared: Floats  # the variance of that bias
    quantile: Floats  # its interval's half-width, in standard errors
    group: Ints  # numbered from 0


@inline
def shared_error(crowd: Row, group: Row, z: Any, shared: Any) -> tuple[Any, Any]:
    """By how much an estimate z is too high, and the variance of that."""
    x, rest = np.minimum(np.maximum(z, crowd.low), crowd.high) - crowd.centre, 1 - group.trust
    error = group.trust * group.bias + rest * crowd.bias + crowd.slope * x
    extra = rest * (shared + rest * crowd.bias_variance) + crowd.slope_variance * x * x
    return error, extra


@inline
def half_width(crowd: Row, variance: Any, extra: Any, quantile: Any, tail_quantile: float) -> Any:
    """Half an interval's width, from the variances of the estimate and of its correction."""
    claimed = (1 - crowd.slack) * variance + extra
    return (1 + crowd.widening) * np.sqrt(quantile**2 * claimed + tail_quantile**2 * crowd.excess)


def calibrate(seen: Evidence, s0: float, level: float, tail_quantile: float) -> tuple[Row, Table]:
    """The crowd's CALIBRATION, and each group's GROUP_BIAS."""
    crowd = np.zeros(1, CALIBRATION)[0]
    groups = np.recarray(seen.group.max() + 1, GROUP_BIAS)
    crowd.low, crowd.high = seen.z.min(), seen.z.max()
    misses, typical = seen.z - seen.truth, np.median(seen.variance)
    # One pseudo-answer has the crowd right, so that it takes two real ones to show otherwise.
    squared = (np.append(misses, 0.0) - np.median(np.append(misses, 0.0))) ** 2
    crowd.excess = max(MAD_TO_SD**2 * np.median(squared) - typical, 0.0)
    squared = squared[:-1]
    for _ in range(REFINEMENTS):
        variance = (1 - crowd.slack) * seen.variance + crowd.excess
        weight = tail_weight(squared / variance) / variance
        _regress(crowd, groups, seen, weight, s0)
        error, extra = shared_error(crowd, groups[seen.group], seen.z, seen.shared)
        squared = (misses - error) ** 2 + extra
        surplus = tail_weight(squared / variance) * squared - seen.variance
        surplus = np.average(surplus, weights=(variance.min() / variance) ** 2)
        crowd.excess = max(surplus, 0.0)
        crowd.slack = min(max(-surplus / typical, 0.0), len(misses) / (len(misses) + SLACK_CAUTION))

    held_out = np.maximum(1 - weight * extra, LEAST_HELD_OUT)
    width = half_width(crowd, seen.variance, extra / held_out, seen.quantile, tail_quantile)
    scores = np.abs(misses - error) / held_out / width
    crowd.checked, crowd.covered = len(scores), np.count_nonzero(scores <= 1)
    crowd.widening = _widening(scores, level)
    return crowd, groups


def _regress(crowd: Row, groups: Table, seen: Evidence, weight: Floats, s0: float) -> None:
    """Generalised least squares with a random effect for each group, and then shrinkage."""
    misses, total = seen.z - seen.truth, np.bincount(seen.group, weight)
    mean_z, mean_miss, shared = (
        np.bincount(seen.group, weight / total[seen.group] * column)
        for column in (seen.z, misses, seen.shared)
    )
    inverse = 1 / (shared + 1 / total)  # inverse-variance weights, for the groups
    groups.trust = shared * inverse
    crowd.centre = np.average(mean_z, weights=inverse)
    x, mean_x = seen.z - crowd.centre, mean_z - crowd.centre
    regressor = weight * (x - (groups.trust * mean_x)[seen.group])

    # The prior on the bias loosens with the answers: it is there to bound what a wrong one can do.
    crowd.bias_variance = 1 / (inverse.sum() + 1 / ((BIAS_PRIOR * len(misses)) ** 2 * s0))
    bias = crowd.bias_variance * (inverse @ mean_miss)
    crowd.bias = _shrink(bias, crowd.bias_variance, len(misses))
    crowd.slope_variance = 1 / (max(regressor @ x, 0.0) + SLOPE_PRIOR**-2)
    slope = crowd.slope_variance * (regressor @ misses)
    crowd.slope = _shrink(min(slope, 1.0), crowd.slope_variance, len(misses))  # never inverts
    groups.bias = mean_miss - crowd.slope * mean_x


def _shrink(effect: float, variance: float, answers: int) -> float:
    """Shrink an estimate toward 0: a little if it stands out from its noise, and else a lot."""
    return effect * (effect**2 / (effect**2 + variance * (1 + CAUTION / answers)))


def _widening(scores: Floats, level: float) -> float:
    """What intervals lack to cover a new task at the level, given the errors in half-widths.

    This is a conformal quantile. The worst error is left out, as its answer may be wrong.
    """
    rank = min(math.ceil(level * (len(scores) + 1)), len(scores) - 1)
    return max(float(np.sort(scores)[rank - 1]) - 1, 0.0) if rank else 0.0
