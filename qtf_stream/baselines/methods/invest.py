"""Investment (Pasternack and Roth 2010), in the form of the truthdiscovery package.

A worker stakes its trust evenly on its values, and is repaid its share of the belief in each.
Trust gathers in ever fewer hands, so the sweeps are counted and not run to convergence.

Chosen here: if all the stakes on some value underflow, the last full sweep stands.
"""

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.candidates import Candidates

SWEEPS = 20
GROWTH = 1.2


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    candidates = Candidates(claims)
    belief = candidates.shares(candidates.votes)
    truth = candidates.best(belief)
    stake = np.ones(len(claims.n)) / claims.n
    staked = candidates.support(stake)
    for _ in sweeps.exactly(SWEEPS):
        if not staked.all():
            break
        share = stake[claims.worker] / staked[candidates.of_claim]
        trust = claims.worker_sum(share * belief[candidates.of_claim])
        stake = trust / trust.max() / claims.n
        staked = candidates.support(stake)
        belief = (staked / staked.max()) ** GROWTH
        before, truth = truth, candidates.best(belief)
        sweeps.converged = claims.has_converged(before, truth)
    return Estimate(truth)
