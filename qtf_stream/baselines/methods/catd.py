"""CATD (Li et al. 2014), in the form of reshef24/Easy_truth_discovery_AAAI2023.

A worker's weight is the lower confidence limit of its precision, so few claims earn little.

Chosen here: the floor, and a single sweep from the medians. With more, a worker comes to
capture its tasks and accuracy falls.
"""

import numpy as np
from scipy.special import chdtri

from qtf_stream.baselines.base import Claims, Estimate, Sweeps

ALPHA = 0.05
MIN_ERROR = 1e-9  # of the claims' variance


def fit(claims: Claims, sweeps: Sweeps, count: int = 1) -> Estimate:
    sizes, size_of_worker = np.unique(claims.n, return_inverse=True)  # quantiles are slow
    quantile = chdtri(sizes, 1 - ALPHA / 2)[size_of_worker]  # it takes the upper tail's area
    shift = np.zeros(len(claims.m))
    for _ in sweeps.exactly(count):
        error = claims.worker_sum(claims.residual(shift) ** 2) / claims.variance
        weight = quantile / np.maximum(error, MIN_ERROR)
        before, shift = shift, claims.task_mean(claims.deviation, weight[claims.worker])
        sweeps.converged = claims.has_converged(before, shift)
    return Estimate(claims.median + shift)
