"""A bank of Kalman filters for a place's level, averaged by how well each has predicted it.

Each filter has one kind of dynamics and one process variance. The level is a random walk; or it has
a damped trend; or it follows the place's profile, and a departure from that fades slowly or fast.
In all of them it now and then jumps.
"""

import math

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row, record
from qtf_stream.model.numeric.jit import helper, inline
from qtf_stream.model.temporal.running import MEDIUM, fading

JUMP = 0.01  # the chance of one in a window
WILD = 0.02  # the chance that a lone reading says nothing of the truth
REACH = 3.0  # the scale of both, in standard deviations
DAMPING = 0.98  # the share of a trend that is left after a window

_RATES = 2 * 5.0 ** -np.arange(6)  # process variances, over the place's mean squared step
# For each kind: the share of a departure from the profile that is left after a window (1 for no
# profile), and the factors on the rate for the level and for the trend.
_KINDS = np.array([(1, 1, 0), (1, 1 / 8, 1 / 16), (0.97, 1, 0), (0.85, 1, 0), (0.2, 1, 0)])
PERSISTENCE = np.repeat(_KINDS[:, 0], len(_RATES))
LEVEL_RATE, TREND_RATE = (np.outer(_KINDS[:, k], _RATES).ravel() for k in (1, 2))
FILTERS = len(PERSISTENCE)

BANK = record(
    **dict.fromkeys(("level", "trend", "variance", "covariance", "trend_variance"), f"{FILTERS}f8"),
    score=f"{FILTERS}f8",  # the log-likelihood of its recent predictions
    weight=f"{FILTERS}f8",
)


@helper
def start(bank: Row, z: float, noise: float) -> None:
    for k in range(FILTERS):
        bank.level[k], bank.variance[k], bank.weight[k] = z, noise, 1 / FILTERS
        bank.trend[k] = bank.covariance[k] = bank.trend_variance[k] = 0.0


@helper
def predict(bank: Row, windows: int, step: float, then: float, now: float) -> None:
    """The prediction step, over so many windows with this mean squared step.

    `then` and `now` are the profile at the two ends.
    """
    damped = DAMPING**windows
    reach = DAMPING * (1 - damped) / (1 - DAMPING)  # how many windows' worth of the trend is felt
    for k in range(FILTERS):
        span, persistence = float(windows), PERSISTENCE[k]
        if persistence < 1:
            left = persistence**windows
            bank.level[k] = now + left * (bank.level[k] - then)
            bank.variance[k] *= left * left
            span = (1 - left * left) / (1 - persistence * persistence)
        bank.variance[k] += LEVEL_RATE[k] * step * span
        if TREND_RATE[k]:
            trend_variance = bank.trend_variance[k] + TREND_RATE[k] * step * reach
            bank.level[k] += reach * bank.trend[k]
            bank.variance[k] += reach * (2 * bank.covariance[k] + reach * trend_variance)
            bank.covariance[k] = damped * (bank.covariance[k] + reach * trend_variance)
            bank.trend[k] *= damped
            bank.trend_variance[k] = damped * damped * trend_variance


@helper
def update(bank: Row, z: float, noise: float, lone: bool, popularity: Floats) -> float:
    """The update step, for an observation z. Returns z's share in the new level.

    `popularity` is each filter's total weight at all places, which is its prior at this one.
    """
    best, evenly = -math.inf, 1.0
    for k in range(FILTERS):
        best, evenly = max(best, bank.score[k]), evenly + popularity[k] / FILTERS / FILTERS
    total = share = 0.0
    for k in range(FILTERS):
        own, likelihood = _update_one(bank, k, z, noise, lone)
        before = fading(MEDIUM) * (bank.score[k] - best)
        bank.score[k] = before + math.log(likelihood)
        bank.weight[k] = (popularity[k] + evenly) * math.exp(before) * likelihood
        total += bank.weight[k]
        share += bank.weight[k] * own
    for k in range(FILTERS):
        bank.weight[k] /= total
    return share / total


@helper
def moments(bank: Row) -> tuple[float, float]:
    """The level's mean and variance, over all the filters."""
    mean, variance = bank.level[0], 0.0
    for k in range(FILTERS):
        mean += bank.weight[k] * (bank.level[k] - bank.level[0])
    for k in range(FILTERS):
        variance += bank.weight[k] * (bank.variance[k] + (bank.level[k] - mean) ** 2)
    return mean, variance


@inline
def _update_one(bank: Row, k: int, z: float, noise: float, lone: bool) -> tuple[float, float]:
    """Match the moments of a mixture: an ordinary step, a jump to z, or a wild reading.

    Returns z's share in the level, and its likelihood in units of the noise.
    """
    variance, gap = bank.variance[k], z - bank.level[k]
    total = variance + noise
    squared, gain = gap * gap / total, variance / total
    step = math.exp(-squared / 2) / math.sqrt(2 * math.pi)
    far = max(REACH / (math.pi * (REACH * REACH + squared)), 1e-100)  # Cauchy
    jump, wild = JUMP * far, WILD * far * lone
    likelihood = step + jump + wild
    step, jump, wild = step / likelihood, jump / likelihood, wild / likelihood
    share = step * gain + jump
    between = step * (gain - share) ** 2 + jump * (1 - share) ** 2 + wild * share**2
    bank.level[k] += share * gap
    bank.variance[k] = share * noise + wild * variance + between * gap * gap
    trend_gain = step * bank.covariance[k] / total
    bank.trend[k] += trend_gain * gap
    bank.trend_variance[k] -= trend_gain * bank.covariance[k]
    bank.covariance[k] *= step * (1 - gain) + wild
    return share, max(likelihood * math.sqrt(noise / total), 1e-200)
