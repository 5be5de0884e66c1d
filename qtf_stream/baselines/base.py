"""Every baseline's `fit` takes `Claims` and `Sweeps`, and returns an `Estimate`."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qtf_stream.model.numeric.arrays import Bools, Floats, Ints

MAX_SWEEPS = 100
TOLERANCE = 1e-6  # of the claims' RMS about their medians


class Claims:
    """The claims, at least one, are sorted by task and then value. Ids run from 0 without gaps.

    Attributes:
        task, worker, value: For each claim.
        order: Where each claim was among those given.
        m, n: The number of claims on each task, and by each worker.
        starts: Task j has the claims starts[j]:starts[j + 1].
        median: For each task.
        deviation: Each claim less its task's median. Sums of these keep their digits when
            the claims are large and close together, and are exactly 0 when they agree.
    """

    def __init__(self, task: Ints, worker: Ints, value: Floats) -> None:
        order = self.order = np.lexsort((value, task))
        self.task, self.worker, self.value = task[order], worker[order], value[order]
        self.m, self.n = np.bincount(task), np.bincount(worker)
        self.starts = np.concatenate(([0], np.cumsum(self.m)))
        self.median = self.sorted_median(self.value)
        self.deviation = self.value - self.median[self.task]

    def task_sum(self, x: Floats | Bools) -> Floats:
        return group_sum(self.task, x)

    def worker_sum(self, x: Floats | Bools) -> Floats:
        return group_sum(self.worker, x)

    def task_mean(self, x: Floats, weight: Floats | Bools | None = None) -> Floats:
        """Return each task's weighted mean of x, which is 0 for a task that has no weight."""
        if weight is None:
            return self.task_sum(x) / self.m
        return divide(self.task_sum(weight * x), self.task_sum(weight))

    def worker_mean(self, x: Floats) -> Floats:
        return self.worker_sum(x) / self.n

    def sorted_median(self, x: Floats) -> Floats:
        """Return each task's median of x, which must be sorted within each task."""
        first = self.starts[:-1]
        return (x[first + (self.m - 1) // 2] + x[first + self.m // 2]) / 2

    def residual(self, shift: Floats) -> Floats:
        """Return each claim less its task's truth, where the truths are median + shift."""
        return self.deviation - shift[self.task]

    def sd(self, kept: Bools | None = None) -> Floats:
        """Return each task's population standard deviation, over all its claims or those kept."""
        residual = self.residual(self.task_mean(self.deviation, kept))
        return np.sqrt(self.task_mean(residual**2, kept))

    @cached_property
    def variance(self) -> float:
        """Return the variance of all the claims about their medians, or 1 if that is 0."""
        return float(np.mean(self.deviation**2)) or 1.0

    def has_converged(self, before: Floats, after: Floats) -> bool:
        """Say whether no truth moved noticeably. It serves methods that have no stop rule."""
        return bool(np.abs(after - before).max() <= TOLERANCE * np.sqrt(self.variance))


class Estimate(NamedTuple):
    """An estimate is in the claims' units. A field is None if the method does not give it."""

    truth: Floats
    standard_error: Floats | None = None
    bias: Floats | None = None
    precision: Floats | None = None


class Sweeps:
    """This counts iterations. A method loops over it, and sets `converged` in each sweep.

    A sweep that is broken off is not counted. A method that does not iterate ignores this object,
    and so reports no sweeps and convergence.
    """

    def __init__(self, on_sweep: Callable[[int], None] | None = None) -> None:
        self.count, self.converged = 0, True
        self._on_sweep = on_sweep

    def exactly(self, count: int) -> Iterator[None]:
        self.converged = False
        while self.count < count:
            yield
            self.count += 1
            if self._on_sweep:
                self._on_sweep(self.count)

    def until_converged(self, limit: int = MAX_SWEEPS) -> Iterator[None]:
        for _ in self.exactly(limit):
            if self.converged:
                return
            yield


def group_sum(group: Ints, x: Floats | Bools) -> Floats:
    return np.asarray(np.bincount(group, x), np.float64)


def divide(x: Floats, by: Floats) -> Floats:
    """Divide, giving 0 wherever the divisor is 0."""
    return np.asarray(np.divide(x, by, out=np.zeros(len(x)), where=by != 0))
