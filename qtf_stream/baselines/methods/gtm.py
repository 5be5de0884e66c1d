"""The Gaussian Truth Model (Zhao and Han 2012).

Outliers are dropped and each task's claims standardised. There a truth has a standard normal
prior, and a worker a variance with an inverse-gamma prior. The outlier step follows TrustFuse,
and the updates the code of Meir et al. (reshef24/Easy_truth_discovery_AAAI2023).

Chosen here: outliers lie beyond 3 standard deviations, a task is never emptied, one with no
spread keeps its median and says nothing of its workers, and the stop rule.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps, divide
from qtf_stream.model.numeric.arrays import Bools

OUTLIER = 3.0
ALPHA = BETA = 10.0


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    kept = _inliers(claims)
    sd = claims.sd(kept)
    kept &= sd[claims.task] > 0
    y, n = divide(kept * claims.deviation, sd[claims.task]), claims.worker_sum(kept)
    u = np.zeros(len(sd))
    for _ in sweeps.until_converged():
        error = claims.worker_sum(kept * (y - u[claims.task]) ** 2)
        variance = (2 * BETA + error) / (2 * (ALPHA + 1) + n)
        weight = kept / variance[claims.worker]
        before, u = u, claims.task_sum(weight * y) / (1 + claims.task_sum(weight))
        sweeps.converged = claims.has_converged(sd * before, sd * u)
    return Estimate(claims.median + sd * u)


def _inliers(claims: Claims) -> Bools:
    """Drop each task's outliers, again and again until none is left, and mark the rest."""
    distance, kept = np.abs(claims.deviation), np.ones(len(claims.value), bool)
    while True:
        near = kept & (distance <= OUTLIER * claims.sd(kept)[claims.task])
        dropped = kept & ~near & (claims.task_sum(near) > 0)[claims.task]
        if not dropped.any():
            return kept
        kept &= ~dropped
