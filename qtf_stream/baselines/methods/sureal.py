"""Subject bias and inconsistency, as SubjectMLEModelProjectionSolver in Netflix's sureal 0.9.

This is the likelihood of qtf-a with no priors. On sparse claims some variances fall to the
floor, and the intervals of those workers' tasks then mean nothing.

Chosen here: the floor is also in the precisions and standard errors, to keep them finite.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps

MIN_VARIANCE = 1e-8
TOLERANCE = 1e-8  # of the Euclidean change in the truths
MAX_SWEEPS = 1000


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    shift = claims.task_mean(claims.deviation)
    residual = claims.residual(shift)
    bias = claims.worker_mean(residual)
    for _ in sweeps.until_converged(MAX_SWEEPS):
        own_bias = bias[claims.worker]
        precision = 1 / (claims.worker_mean((residual - own_bias) ** 2) + MIN_VARIANCE)
        weight = precision[claims.worker]
        before, shift = shift, claims.task_mean(claims.deviation - own_bias, weight)
        residual = claims.residual(shift)
        bias = claims.worker_mean(residual)
        # Not np.linalg.norm, whose BLAS threads would spin through the next sweep.
        sweeps.converged = bool(np.sum((shift - before) ** 2) < TOLERANCE**2)
    shared = bias.mean()
    error = claims.task_sum(weight) ** -0.5
    return Estimate(claims.median + shift + shared, error, bias - shared, precision)
