"""CRH (Li et al. 2014) with squared loss, in the form of MengtingWan/KDEm.

A worker's weight is minus the logarithm of its share of all the loss.

Chosen here: a worker's loss is a mean and not a sum, which would count against the prolific;
the two floors; and the stop rule.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps, divide

MIN_LOSS = 1e-12
MIN_WEIGHT = 1e-7  # for a worker that has all the loss


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    sd, shift = claims.sd()[claims.task], np.zeros(len(claims.m))
    for _ in sweeps.until_converged():
        loss = np.maximum(claims.worker_mean(divide(claims.residual(shift) ** 2, sd)), MIN_LOSS)
        weight = MIN_WEIGHT - np.log(loss / loss.sum())
        before, shift = shift, claims.task_mean(claims.deviation, weight[claims.worker])
        sweeps.converged = claims.has_converged(before, shift)
    return Estimate(claims.median + shift)
