"""TruthFinder (Yin et al. 2008), with the QTF paper's implication between nearby values.

The settings are those in the code of that paper's laboratory (nesl/TruthDiscovery).

Chosen here: the winner goes by score, since confidences saturate at 1 and would tie, and trust
stays short of 1. Derived here: two running sums stand for the sum over all pairs of values.
"""

import numpy as np
from scipy.special import expit

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.candidates import Candidates
from qtf_stream.model.numeric.arrays import Floats
from qtf_stream.model.numeric.jit import compiled

REACH = 20.0  # in the claims' units: values this far apart imply each other by 1 / e
INITIAL_TRUST, MAX_TRUST = 0.8, 1 - 1e-10
DAMPING = 0.3
TOLERANCE = 1e-4  # of 1 - cosine, between one sweep's trusts and the next's


def fit(claims: Claims, sweeps: Sweeps, reach: float = REACH) -> Estimate:
    candidates = Candidates(claims)
    gap = np.diff(candidates.value, prepend=0.0)
    gap[candidates.starts[:-1]] = np.inf  # nothing carries over from another task
    decay, score = np.exp(-gap / reach), np.empty(len(gap))
    trust = np.full(len(claims.n), INITIAL_TRUST)
    for _ in sweeps.until_converged():
        _add_implications(candidates.support(-np.log1p(-trust)), decay, score)
        confidence = expit(DAMPING * score)
        before, trust = trust, np.minimum(candidates.worker_mean(confidence), MAX_TRUST)
        cosine = np.sum(before * trust) / np.sqrt(np.sum(before**2) * np.sum(trust**2))
        sweeps.converged = bool(1 - cosine < TOLERANCE)
    return Estimate(candidates.best(score))


@compiled
def _add_implications(own: Floats, decay: Floats, score: Floats) -> None:
    """decay[c] is the implication between candidates c - 1 and c. Further ones multiply."""
    below = above = 0.0
    for c in range(len(own)):
        below = below * decay[c] + own[c]
        score[c] = below
    for c in range(len(own) - 1, -1, -1):
        score[c] += above
        above = (above + own[c]) * decay[c]
