"""An exponentially weighted moving average of each place's window medians.

A median's weight halves with each half-life of its age, so a long silence forgets the past.

Chosen here: the half-life, where none is given.
"""

import numpy as np

from qtf_stream.baselines.history import History
from qtf_stream.model.numeric.arrays import Floats

HALF_LIFE = 2  # windows


def fit(history: History) -> Floats:
    keep = 0.5 ** (1 / HALF_LIFE) if history.keep is None else history.keep
    truth, places = np.empty(len(history.place)), history.place.max() + 1
    (level, weight), heard = np.zeros((2, places)), np.full(places, history.number[0])
    for step in history.steps():
        at = history.place[step.tasks]
        weight[at] = weight[at] * keep ** (step.number - heard[at]) + 1
        level[at] += (step.claims.median - level[at]) / weight[at]
        truth[step.tasks], heard[at] = level[at], step.number
    return truth
