"""SimpleLCA (Pasternack and Roth 2013), by the EM of DAFNA-EA.

A worker states the truth with a probability, its honesty, and otherwise any other of the
values claimed for the task. A dishonest worker's claim therefore counts against its value.

Chosen here: the margin that keeps honesty from 0 and 1, and the stop rule.
"""

import numpy as np
from scipy.special import logit

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.candidates import Candidates

INITIAL_HONESTY = 0.8
MARGIN = 1e-6
TOLERANCE = 1e-6


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    candidates = Candidates(claims)
    rivals = np.maximum(np.diff(candidates.starts) - 1, 1)  # a lone value wins at any score
    coincidence = candidates.votes * np.log(rivals)[candidates.task]
    honesty = np.full(len(claims.n), INITIAL_HONESTY)
    for _ in sweeps.until_converged():
        score = candidates.support(logit(honesty)) + coincidence
        belief = candidates.shares(np.exp(score - candidates.highest(score)))
        before, honesty = honesty, candidates.worker_mean(belief).clip(MARGIN, 1 - MARGIN)
        sweeps.converged = bool(np.abs(honesty - before).max() < TOLERANCE)
    return Estimate(candidates.best(belief))
