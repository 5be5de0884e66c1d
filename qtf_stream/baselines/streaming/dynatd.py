"""DynaTD (Li et al. 2015, "On the Discovery of Evolving Truth").

A truth is the mean of its claims and the place's last truth. A worker's weight is its precision,
from its errors in the windows before and a gamma prior. The equations are reconstructed from two
other implementations, and have not been checked against the paper.

Chosen here: the prior counts as two claims with the variance of the first window, and does not
fade; and the last truth weighs as much as the mean claim in the window.
"""

import numpy as np

from qtf_stream.baselines.history import History
from qtf_stream.model.numeric.arrays import Floats

PRIOR_CLAIMS = 2.0  # 2 alpha - 2


def fit(history: History) -> Floats:
    truth, last = np.empty(len(history.place)), np.full(history.place.max() + 1, np.nan)
    errors, count = np.zeros((2, len(history.claims.n)))
    prior = PRIOR_CLAIMS * next(history.steps()).claims.variance
    for step in history.steps():
        claims, workers, at = step.claims, step.workers, history.place[step.tasks]
        weight = ((PRIOR_CLAIMS + count[workers]) / (prior + errors[workers]))[claims.worker]
        smoothing = np.where(np.isnan(last[at]), 0.0, weight.mean())
        total = claims.task_sum(weight * claims.deviation)
        total += smoothing * np.nan_to_num(last[at] - claims.median)
        shift = total / (claims.task_sum(weight) + smoothing)
        truth[step.tasks] = last[at] = claims.median + shift
        history.fade(step.gap, errors, count)
        errors[workers] += claims.worker_sum(claims.residual(shift) ** 2)
        count[workers] += claims.n
    return truth
