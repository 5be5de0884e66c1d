"""AverageLog (Pasternack and Roth 2010), in the form of the truthdiscovery package.

A worker's trust is the mean belief in its values, times the logarithm of their number.

Chosen here: if every worker has one claim, and so no trust, the answer is the majority's.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.candidates import Candidates

SWEEPS = 20


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    candidates = Candidates(claims)
    truth = candidates.best(candidates.votes)
    if claims.n.max() == 1:
        return Estimate(truth)
    belief = np.ones(len(candidates.value))
    for _ in sweeps.exactly(SWEEPS):
        trust = np.log(claims.n) * candidates.worker_mean(belief)
        belief = candidates.support(trust)
        belief /= belief.max()
        before, truth = truth, candidates.best(belief)
        sweeps.converged = claims.has_converged(before, truth)
    return Estimate(truth)
