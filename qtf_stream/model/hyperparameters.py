"""The hyperparameters, which are selected from the raw claims, such as the scale and s0."""

from dataclasses import dataclass

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.numeric.jit import kernel
from qtf_stream.model.numeric.medians import sort_segments
from qtf_stream.model.scales import rescale

MULTIPLICATIVE_SLOPE = 0.4
SLOPE_CHANGE = 0.4  # by how much the slope may differ between small levels and large
LEVEL_NOISE = 10.0  # noise alone gives ln(level) about 3 (spread / level)^2 / claims of variance
FEWEST_TASKS = 5
GROSS = 1e3  # a claim this many times its task's median says nothing about ordinary noise
MAD_TO_SD, DECILES_TO_SD = 1.4826, 0.39
ROUNDING = 1e-12  # relative differences below this are ties
DEFAULT_S0 = 0.01
LEAST_S0 = 1e-60  # keeps precision times squared error finite for claims up to 1e100


@dataclass(frozen=True)
class Hyperparameters:
    multiplicative: bool = False
    offset: float = 0.0
    s0: float = DEFAULT_S0
    reason: str = ""  # for the scale, in words
    empties: bool = False  # a task whose claims are mostly 0 is truly 0
    ties: float = 0.0  # as `_tie_rates` gives them
    near_ties: float = 0.0
    level_variance: float = 0.0  # of the tasks' medians


class Sample:
    """Raw claims by task, without the gross ones. Task j has x[starts[j]:starts[j + 1]]."""

    def __init__(self, x: Floats, starts: Ints) -> None:
        sort_segments(x, starts)
        self.x, self.starts = x, starts
        centre = self.per_claim(self.medians(x))
        sane = np.abs(x - centre) <= GROSS * np.maximum(np.abs(centre), 1)
        if not sane.all():
            kept = np.concatenate(([0], np.cumsum(sane)))
            self.x, self.starts = x[sane], np.unique(kept[starts])

    def medians(self, y: Floats) -> Floats:
        """Each task's median of y, which rises with x."""
        twice_middle = self.starts[:-1] + self.starts[1:] - 1
        return np.asarray((y[twice_middle // 2] + y[(twice_middle + 1) // 2]) / 2)

    def per_claim(self, per_task: Floats) -> Floats:
        return np.repeat(per_task, np.diff(self.starts))

    def deviations(self, multiplicative: bool, offset: float) -> Floats:
        """The non-zero distances of claims from their tasks' medians, on a scale."""
        y = self.x.copy()
        rescale(y, multiplicative, offset)
        deviation = np.abs(y - self.per_claim(self.medians(y)))
        return deviation[deviation > ROUNDING * np.abs(y)]


def select(
    sample: Sample,
    multiplicative: bool | None,
    offset: float | None,
    negatives: int,
    presumed: bool = False,
) -> Hyperparameters:
    """Select whichever of `multiplicative` and `offset` is None, and all the rest.

    Where the claims cannot show the scale, it is multiplicative if that is `presumed`.
    """
    reason = ""
    if multiplicative is None:
        multiplicative, reason = _select_scale(sample, negatives, presumed)
    if not multiplicative:
        offset = 0.0
    elif offset is None:
        positive = sample.x[sample.x > 0]
        offset = max(0.1 * float(np.percentile(positive, 10)), 1e-300) if len(positive) else 1.0
    s0 = _spread(sample, multiplicative, offset)
    found = *_ties(sample, multiplicative), _level_variance(sample, multiplicative, offset)
    return Hyperparameters(multiplicative, offset, s0, reason, multiplicative, *found)


def select_for_paper(sample: Sample, multiplicative: bool) -> Hyperparameters:
    """The paper's methods have none. Here s0 only sets the unit of the stopping tolerance."""
    deviation = sample.deviations(multiplicative, 0.0)
    s0 = float(np.square(deviation).sum()) / max(len(sample.x), 1)
    levels = _level_variance(sample, multiplicative, 0.0)
    return Hyperparameters(multiplicative, 0.0, max(s0, LEAST_S0), level_variance=levels)


def _select_scale(sample: Sample, negatives: int, presumed: bool) -> tuple[bool, str]:
    """Whether the scale is multiplicative, by regressing ln(spread) on ln(level); and why."""
    if negatives:
        return False, f"{negatives:,} of the claims {'is' if negatives == 1 else 'are'} negative"
    level = sample.medians(sample.x)
    deviation = np.abs(sample.x - sample.per_claim(level))
    claims = np.diff(sample.starts)
    spread = np.add.reduceat(deviation, sample.starts[:-1]) / claims
    usable = (level > 0) & (spread > ROUNDING * level)
    x, y = np.log(level[usable]), np.log(spread[usable])
    upper = x >= np.median(x) if len(x) else usable[:0]
    if np.count_nonzero(upper) < FEWEST_TASKS or np.ptp(x[upper]) < ROUNDING:
        return presumed, "too few tasks show how the claims' spread grows with their level"
    if x.var() < LEVEL_NOISE * np.median(np.exp(2 * np.minimum(y - x, 0)) / claims[usable]):
        return presumed, "the tasks' levels differ too little to show how the spread grows"
    # Small counts are dominated by rounding, so the lower half counts only as a prior.
    (slope, variance), (overall, _) = _regress(x[upper], y[upper]), _regress(x, y)
    slope += (overall - slope) * variance / (variance + SLOPE_CHANGE**2)
    multiplicative = slope > MULTIPLICATIVE_SLOPE
    side = "above" if multiplicative else "not above"
    return multiplicative, (
        f"the claims' spread grows as their level to the power {slope:.2f}, "
        f"{side} {MULTIPLICATIVE_SLOPE}"
    )


def _regress(x: Floats, y: Floats) -> tuple[float, float]:
    """The slope, and its variance."""
    x, y = x - x.mean(), y - y.mean()
    slope = (x * y).sum() / (x * x).sum()
    return float(slope), float(np.square(y - slope * x).sum() / (len(x) - 2) / (x * x).sum())


def _ties(sample: Sample, empties: bool) -> tuple[float, float]:
    """Empty tasks are left out, as they have a rule of their own."""
    wanted = (np.diff(sample.starts) > 1) & ((sample.medians(sample.x) != 0) | (not empties))
    ranks = np.unique(sample.x).searchsorted(sample.x)
    return _tie_rates(ranks, sample.starts, np.flatnonzero(wanted))


@kernel
def _tie_rates(ranks: Ints, starts: Ints, wanted: Ints) -> tuple[float, float]:
    """The chances that a claim equals another on its task, and that it is the next value up.

    `ranks` are the claims' places among all the values ever given, sorted within each task.
    """
    ties = near_ties = 0.0
    for j in wanted:
        m, same, below = starts[j + 1] - starts[j], 0, 0
        for i in range(starts[j] + 1, starts[j + 1]):
            if ranks[i] == ranks[i - 1]:
                same += 1
            else:
                same, below = 0, (same + 1) * (ranks[i] == ranks[i - 1] + 1)
            ties += 2 * same / (m * (m - 1))
            near_ties += below / (m * (m - 1))
    return ties / max(len(wanted), 1), near_ties / max(len(wanted), 1)


def _level_variance(sample: Sample, multiplicative: bool, offset: float) -> float:
    rescale(levels := sample.medians(sample.x), multiplicative, offset)
    low, high = np.quantile(levels, [0.1, 0.9]) if len(levels) else (0.0, 0.0)
    return float(DECILES_TO_SD * (high - low)) ** 2


def _spread(sample: Sample, multiplicative: bool, offset: float) -> float:
    """s0: a first, robust guess at the variance of a claim about its truth."""
    deviation = sample.deviations(multiplicative, offset)
    if len(deviation):
        middle = (len(deviation) - 1) // 2
        deviation.partition(middle)
        return max(float(MAD_TO_SD * deviation[middle]) ** 2, LEAST_S0)
    size = 0.0 if multiplicative or not len(sample.x) else float(np.median(np.abs(sample.x)))
    return max((0.1 * size) ** 2, LEAST_S0) if size else DEFAULT_S0
