"""A bank of Kalman filters for a place's level, averaged by how well each has predicted it.

Each filter has one kind of dynamics and one process variance. The level is a random walk; or it has
a damped trend; or it follows the place's profile, and a departure from that fades slowly, fast or
almost at once. In all of them it now and then jumps.
"""

import math

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row, record
from qtf_stream.model.numeric.jit import helper, inline

JUMP = 0.012  # the chance of one in a window
WILD = 0.03  # the chance that a lone reading says nothing of the truth
REACH = 3.0  # the scale of both, in standard deviations
SWITCH = 0.01  # the chance that a place changes its dynamics in a window
DAMPING = 0.98  # the share of a trend that is left after a window

RATES = 2 * 5.0 ** -np.arange(6)  # process variances, over the place's mean squared step
# For each kind: the share of a departure from the profile that is left after a window (1 for no
# profile), and the factors on the rate for the level and for the trend.
KINDS = np.array([(1, 1, 0), (1, 1 / 8, 1 / 16), (0.97, 1, 0), (0.85, 1, 0), (0.2, 2, 0)])
FILTERS = len(KINDS) * len(RATES)

BANK = record(
    **dict.fromkeys(("level", "trend", "variance", "covariance", "trend_variance"), f"{FILTERS}f8"),
    suspect=f"{FILTERS}f8",  # the chance that its last reading was no ordinary step, with its sign
    support=f"{FILTERS}f8",  # its probability on this place's evidence alone,
    weight=f"{FILTERS}f8",  # and given its popularity too
)


@helper
def start(bank: Row, z: float, noise: float) -> None:
    for k in range(FILTERS):
        bank.level[k], bank.variance[k] = z, noise
        bank.support[k] = bank.weight[k] = 1 / FILTERS
        bank.trend[k] = bank.covariance[k] = bank.trend_variance[k] = bank.suspect[k] = 0.0


@helper
def predict(bank: Row, windows: int, step: float, then: float, now: float) -> None:
    """The prediction step, over so many windows with this mean squared step.

    `then` and `now` are the profile at the two ends.
    """
    damped = DAMPING**windows
    reach = DAMPING * (1 - damped) / (1 - DAMPING)  # how many windows' worth of the trend is felt
    for kind in range(len(KINDS)):
        persistence, level_rate, trend_rate = KINDS[kind, 0], KINDS[kind, 1], KINDS[kind, 2]
        left, span = persistence**windows, float(windows)
        if persistence < 1:
            span = (1 - left * left) / (1 - persistence * persistence)
        for at in range(len(RATES)):
            k, rate = kind * len(RATES) + at, RATES[at] * step
            if persistence < 1:
                kept = max(left, abs(bank.suspect[k]))  # a jump does not fade
                bank.level[k] = now + kept * (bank.level[k] - then)
            bank.variance[k] = left * left * bank.variance[k] + level_rate * rate * span
            if trend_rate:
                trend_variance = bank.trend_variance[k] + trend_rate * rate * reach
                bank.level[k] += reach * bank.trend[k]
                bank.variance[k] += reach * (2 * bank.covariance[k] + reach * trend_variance)
                bank.covariance[k] = damped * (bank.covariance[k] + reach * trend_variance)
                bank.trend[k] *= damped
                bank.trend_variance[k] = damped * damped * trend_variance


@helper
def update(bank: Row, z: float, noise: float, lone: bool, popularity: Floats) -> float:
    """The update step, for an observation z. Returns z's share in the new level.

    `popularity` is each filter's total weight at all places, which is its prior at this one.
    The loops are apart so that those with no exponential and no sum can take several filters in
    one instruction. Until the last, `weight` is their working space.
    """
    for k in range(FILTERS):
        bank.weight[k] = math.exp(-_surprise(bank, k, z, noise)[0] / 2)
    for k in range(FILTERS):
        bank.weight[k], likelihood = _update_one(bank, k, z, noise, lone, bank.weight[k])
        bank.support[k] = ((1 - SWITCH) * bank.support[k] + SWITCH / FILTERS) * likelihood
    popular = evidence = total = share = 0.0
    for k in range(FILTERS):
        popular, evidence = popular + popularity[k], evidence + bank.support[k]
    least = 1 + popular / FILTERS**2
    for k in range(FILTERS):
        weight = (popularity[k] + least) * bank.support[k]
        total, share, bank.weight[k] = total + weight, share + weight * bank.weight[k], weight
    for k in range(FILTERS):
        bank.support[k] /= evidence
        bank.weight[k] /= total
    return share / total


@helper
def mean_level(bank: Row) -> float:
    """Over all the filters. If they agree, it is exactly theirs."""
    mean = bank.level[0]
    for k in range(FILTERS):
        mean += bank.weight[k] * (bank.level[k] - bank.level[0])
    return float(mean)


@helper
def moments(bank: Row) -> tuple[float, float]:
    """The level's mean and variance, over all the filters."""
    mean, variance = mean_level(bank), 0.0
    for k in range(FILTERS):
        variance += bank.weight[k] * (bank.variance[k] + (bank.level[k] - mean) ** 2)
    return mean, variance


@inline
def _surprise(bank: Row, k: int, z: float, noise: float) -> tuple[float, float]:
    """z's squared distance from a filter's level, in standard deviations; and its precision."""
    gap, inverse = z - bank.level[k], 1 / (bank.variance[k] + noise)
    return gap * gap * inverse, inverse


@inline
def _update_one(
    bank: Row, k: int, z: float, noise: float, lone: bool, gaussian: float
) -> tuple[float, float]:
    """Match the moments of a mixture: an ordinary step, a jump to z, or a wild reading.

    Returns z's share in the level, and its likelihood in units of the noise.
    """
    variance, gap = bank.variance[k], z - bank.level[k]
    squared, inverse = _surprise(bank, k, z, noise)
    step, gain = gaussian * (1 / math.sqrt(2 * math.pi)), variance * inverse
    far = max(REACH / (math.pi * (REACH * REACH + squared)), 1e-100)  # Cauchy
    # A second surprise on the same side as the last shows that both were a jump.
    again = abs(bank.suspect[k]) if bank.suspect[k] * gap > 0 else 0.0
    jump, wild = (JUMP + again * again) * far, WILD * far * lone
    likelihood = step + jump + wild
    scaling = 1 / likelihood
    step, jump, wild = step * scaling, jump * scaling, wild * scaling
    share, bank.suspect[k] = step * gain + jump, math.copysign(wild + jump * (1 - again), gap)
    between = step * (gain - share) ** 2 + jump * (1 - share) ** 2 + wild * share**2
    bank.level[k] += share * gap
    bank.variance[k] = share * noise + wild * variance + between * gap * gap
    trend_gain = step * bank.covariance[k] * inverse
    bank.trend[k] += trend_gain * gap
    bank.trend_variance[k] -= trend_gain * bank.covariance[k]
    bank.covariance[k] *= step * (1 - gain) + wild
    return share, max(likelihood * math.sqrt(noise * inverse), 1e-200)
