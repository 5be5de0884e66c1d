"""A Kalman filter for a place's truth, which is a random walk that now and then jumps.

Its state is a mean and a variance, which grows by a `rate` (the process variance) each window.
A variance of 0 stands for no observation yet. The rate is estimated by running a bank of filters,
one at each of several rates, and scoring each by the log-likelihood of its predictions.
"""

import math

import numpy as np

from qtf_stream.model.numeric.arrays import Floats, Row
from qtf_stream.model.numeric.jit import helper, inline

RATES = 4.0 ** np.arange(-6, 5)  # times s0. At the last, a window owes nothing to the one before.
JUMP = 0.01  # the chance of one in a window
WILD = 0.02  # the chance that a lone claim says nothing of the truth
REACH = 3.0  # the scale of both, in standard deviations
MEMORY = 1000  # windows over which a score decays, so that a place may change its ways
EM_STEPS = 10  # for the prior over rates

_BANK = f"{len(RATES)}f8"
FILTERS = {"means": _BANK, "variances": _BANK, "scores": _BANK}


@helper
def update(
    mean: float, variance: float, z: float, noise: float, claims: int
) -> tuple[float, float, float]:
    """The update step, for an observation z. Returns the mean, the variance and z's likelihood.

    They match the moments of a mixture: an ordinary step, a jump to z, or a wild claim.
    """
    if variance == 0:
        return z, noise, 1.0
    total, gap = variance + noise, z - mean
    squared, gain = gap * gap / total, variance / total
    step = math.exp(-squared / 2) / math.sqrt(2 * math.pi)
    far = REACH / (math.pi * (REACH * REACH + squared))  # Cauchy
    jump, wild = JUMP * far, WILD * far if claims == 1 else 0.0
    likelihood = step + jump + wild
    step, jump, wild = step / likelihood, jump / likelihood, wild / likelihood
    share = step * gain + jump
    between = step * (gain - share) ** 2 + jump * (1 - share) ** 2 + wild * share**2
    spread = (step * gain + jump) * noise + wild * variance + between * gap * gap
    return mean + share * gap, spread, likelihood / math.sqrt(total)


@inline
def predict(variance: float, rate: float, windows: int) -> float:
    """The prediction step: the variance so many windows later. The mean does not move."""
    return variance + rate * windows if variance else 0.0


@helper
def score(filters: Row, windows: int, z: float, noise: float, claims: int, s0: float) -> None:
    """Run a place's bank of FILTERS on one observation, so many windows after the last."""
    for k in range(len(RATES)):
        variance = predict(filters.variances[k], RATES[k] * s0, windows)
        mean, variance, likelihood = update(filters.means[k], variance, z, noise, claims)
        filters.means[k], filters.variances[k] = mean, variance
        filters.scores[k] += math.log(max(likelihood, 1e-300)) - filters.scores[k] / MEMORY


def rate_prior(scores: list[Floats]) -> Floats:
    """The empirical Bayes prior: how common each rate is among places with these scores."""
    prior, places = np.full(len(RATES), 1 / len(RATES)), np.concatenate(scores)
    for _ in range(EM_STEPS):
        prior = (_posterior(places, prior).sum(axis=0) + 1 / len(RATES)) / (len(places) + 1)
    return prior


def choose_rates(scores: Floats, prior: Floats) -> tuple[Floats, float]:
    """Each place's rate, and that of a new place. One with little history follows the others."""
    logs = np.log(RATES)
    return np.exp((_posterior(scores, prior) * logs).sum(axis=1)), math.exp(prior @ logs)


def _posterior(scores: Floats, prior: Floats) -> Floats:
    posterior = np.exp(scores - scores.max(axis=1, keepdims=True)) * prior
    return np.asarray(posterior / posterior.sum(axis=1, keepdims=True))
