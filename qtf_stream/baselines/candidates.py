"""Voting methods pick among candidates, which are the distinct values claimed for each task."""

import numpy as np

from qtf_stream.baselines.base import Claims, group_sum
from qtf_stream.model.numeric.arrays import Floats

TIE = 1e-12  # scores this close, relatively, may differ only by the order of a sum


class Candidates:
    """The candidates are sorted by task and then value.

    Attributes:
        of_claim: The candidate that each claim supports.
        task, value, votes: For each candidate.
        starts: Task j has the candidates starts[j]:starts[j + 1].
    """

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        is_first = np.concatenate(([True], claims.value[1:] != claims.value[:-1]))
        is_first[claims.starts[:-1]] = True
        self.of_claim = np.cumsum(is_first) - 1
        self.task, self.value = claims.task[is_first], claims.value[is_first]
        self.votes = np.bincount(self.of_claim).astype(np.float64)
        self.starts = np.append(self.of_claim[claims.starts[:-1]], len(self.value))

    def support(self, per_worker: Floats) -> Floats:
        """Sum, for each candidate, over the workers who claim it."""
        return group_sum(self.of_claim, per_worker[self._claims.worker])

    def worker_mean(self, per_candidate: Floats) -> Floats:
        """Average, for each worker, over the candidates that it claims."""
        return self._claims.worker_mean(per_candidate[self.of_claim])

    def shares(self, x: Floats) -> Floats:
        """Scale x to add up to 1 in each task."""
        return x / group_sum(self.task, x)[self.task]

    def highest(self, score: Floats) -> Floats:
        """Return, for each candidate, the highest score in its task."""
        return np.maximum.reduceat(score, self.starts[:-1])[self.task]

    def best(self, score: Floats, value: Floats | None = None) -> Floats:
        """Pick each task's value of highest score, the smallest in a tie. No score is negative."""
        tied = score >= (1 - TIE) * self.highest(score)
        contenders = np.where(tied, self.value if value is None else value, np.inf)
        return np.minimum.reduceat(contenders, self.starts[:-1])
