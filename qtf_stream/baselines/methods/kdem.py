"""KDEm (Wan et al. 2016), in the form of its authors' code (MengtingWan/KDEm).

Each task has a kernel density of its claims, weighted by their workers' reliability. A worker is
reliable if its claims lie where the density is high. The truth is the highest mode.

Unlike in that code, each task has its own bandwidth, and a claim that matches the density exactly
keeps its weight. Chosen here: the floor on a worker's loss, and the tolerance of the mean shift.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps, divide, group_sum
from qtf_stream.baselines.candidates import Candidates
from qtf_stream.baselines.densities import Densities

MIN_BANDWIDTH = 1e-10  # of the task's standard deviation
MIN_LOSS = 1e-12  # of all the loss
TOLERANCE = 1e-5  # of the loss, relatively
MAX_SWEEPS = 99


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    candidates, distance = Candidates(claims), np.abs(claims.deviation)
    bandwidth = claims.sorted_median(distance[np.lexsort((distance, claims.task))])
    bandwidth += MIN_BANDWIDTH * claims.sd()
    position = divide(candidates.value - claims.median[candidates.task], bandwidth[candidates.task])
    densities = Densities(position, candidates.starts)
    weight, total = candidates.shares(candidates.votes), 0.0
    for _ in sweeps.until_converged(MAX_SWEEPS):
        density = densities.at_points(weight)
        norm = group_sum(candidates.task, weight * density)[candidates.task]
        misfit = np.maximum(1 - 2 * density + norm, 0)  # a squared distance in the kernel's space
        loss = candidates.worker_mean(misfit / claims.m[candidates.task])
        before, total = total, float(np.sum(loss * claims.n))
        sweeps.converged = abs(total - before) <= TOLERANCE * before
        if total:
            reliability = -np.log(np.maximum(loss / total, MIN_LOSS / claims.n))
            weight = candidates.shares(candidates.support(reliability))
    mode, height = densities.modes(weight)
    return Estimate(claims.median + bandwidth * candidates.best(height, mode))
