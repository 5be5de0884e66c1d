"""Majority voting, a baseline of the QTF paper, takes the value that is claimed most often.

The smallest value wins a tie, as in the code of that paper's laboratory (nesl/TruthDiscovery).
So where all the claims differ, this is their minimum.
"""

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.baselines.candidates import Candidates


def fit(claims: Claims, sweeps: Sweeps) -> Estimate:
    candidates = Candidates(claims)
    return Estimate(candidates.best(candidates.votes))
