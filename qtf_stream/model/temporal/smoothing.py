"""A place's truth over time: a random walk that now and then jumps.

A belief about it is a mean and a variance, which grows by a `rate` each window. A variance of 0
stands for no belief. The rate is learnt by running a filter at each of several, side by side, and
scoring how well each predicts the next window.
"""

import math

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row
from qtf_stream.model.numeric.jit import helper, inline

RATES = 4.0 ** np.arange(-6, 5)  # times s0. At the last, a window owes nothing to the one before.
JUMP = 0.01  # the chance of one in a window
WILD = 0.02  # the chance that a lone claim says nothing of the truth
REACH = 3.0  # the scale of both, in standard deviations
MEMORY = 1000  # windows over which a score fades, so that a place may change its ways
POOLINGS = 10

_BANK = f"{len(RATES)}f8"
FILTERS = {"means": _BANK, "variances": _BANK, "scores": _BANK}


@helper
def combine(
    mean: float, variance: float, z: float, noise: float, claims: int
) -> tuple[float, float, float]:
    """A belief, given a window whose claims say z. Returns it, and the likelihood of z.

    It is the mean and variance of three stories: a step, a jump to z, or a wild claim.
    """
    if variance == 0:
        return z, noise, 1.0
    total, gap = variance + noise, z - mean
    surprise, gain = gap * gap / total, variance / total
    step = math.exp(-surprise / 2) / math.sqrt(2 * math.pi)
    far = REACH / (math.pi * (REACH * REACH + surprise))  # Cauchy
    jump, wild = JUMP * far, WILD * far if claims == 1 else 0.0
    likelihood = step + jump + wild
    step, jump, wild = step / likelihood, jump / likelihood, wild / likelihood
    share = step * gain + jump
    doubt = step * (gain - share) ** 2 + jump * (1 - share) ** 2 + wild * share**2
    spread = (step * gain + jump) * noise + wild * variance + doubt * gap * gap
    return mean + share * gap, spread, likelihood / math.sqrt(total)


@inline
def grow(variance: float, rate: float, windows: int) -> float:
    return variance + rate * windows if variance else 0.0


@helper
def score(filters: Row, windows: int, z: float, noise: float, claims: int, s0: float) -> None:
    """Pass a window through a place's FILTERS, so many windows after the last."""
    for k in range(len(RATES)):
        variance = grow(filters.variances[k], RATES[k] * s0, windows)
        mean, variance, likelihood = combine(filters.means[k], variance, z, noise, claims)
        filters.means[k], filters.variances[k] = mean, variance
        filters.scores[k] += math.log(max(likelihood, 1e-300)) - filters.scores[k] / MEMORY


def learn_prior(scores: list[Floats]) -> Floats:
    """How common each rate is among the places that have these scores."""
    prior, places = np.full(len(RATES), 1 / len(RATES)), np.concatenate(scores)
    for _ in range(POOLINGS):
        prior = (_posterior(places, prior).sum(axis=0) + 1 / len(RATES)) / (len(places) + 1)
    return prior


def choose_rates(scores: Floats, prior: Floats) -> tuple[Floats, float]:
    """Each place's rate, and that of a new place. One with little history follows the others."""
    logs = np.log(RATES)
    return np.exp((_posterior(scores, prior) * logs).sum(axis=1)), math.exp(prior @ logs)


def _posterior(scores: Floats, prior: Floats) -> Floats:
    posterior = np.exp(scores - scores.max(axis=1, keepdims=True)) * prior
    return np.asarray(posterior / posterior.sum(axis=1, keepdims=True))
