"""CRH (Li et al. 2014) with squared loss, in the form of MengtingWan/KDEm.

A worker's weight is minus the logarithm of its share of all the loss.

Chosen here: a worker's loss is a mean and not a sum, which would count against the prolific;
the two floors; and the stop rule.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps, divide
from qtf_stream.model.numeric.arrays import Floats

MIN_LOSS = 1e-12
MIN_WEIGHT = 1e-7  # for a worker that has all the loss


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    sd, shift = claims.sd(), np.zeros(len(claims.m))
    for _ in sweeps.until_converged():
        weight = weights(claims.worker_mean(losses(claims, shift, sd)))
        before, shift = shift, claims.task_mean(claims.deviation, weight[claims.worker])
        sweeps.converged = claims.has_converged(before, shift)
    return Estimate(claims.median + shift)


def losses(claims: Claims, shift: Floats, sd: Floats) -> Floats:
    """Return each claim's loss, given each task's standard deviation."""
    return divide(claims.residual(shift) ** 2, sd[claims.task])


def weights(loss: Floats) -> Floats:
    """Return each worker's weight, given its mean loss."""
    loss = np.maximum(loss, MIN_LOSS)
    return np.asarray(MIN_WEIGHT - np.log(loss / loss.sum()))
