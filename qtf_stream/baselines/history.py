"""Claims with their places and times, for the methods that take one window after another."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qtf_stream.baselines.base import Claims, Estimate, Sweeps
from qtf_stream.model.numeric.arrays import Floats, Ints

Method = Callable[[Claims, Sweeps], Estimate]


class Step(NamedTuple):
    """The tasks of one window, which has at most one at each place."""

    number: int
    gap: int  # in windows, since the step before
    tasks: slice
    claims: Claims  # whose tasks and workers are numbered from 0 again
    workers: Ints  # their numbers in the history


@dataclass(frozen=True)
class History:
    """A task is one place's window, and the tasks are in order of time."""

    claims: Claims
    time: Ints  # for each claim, in the order in which they were given to `Claims`
    place: Ints  # for each task
    number: Ints  # of each task's window
    keep: float | None  # the share of old evidence that the half-life leaves after a window

    def steps(self) -> Iterator[Step]:
        claims, before = self.claims, int(self.number[0])
        cuts = np.flatnonzero(np.diff(self.number)) + 1
        for first, stop in pairwise([0, *cuts.tolist(), len(self.number)]):
            rows, number = slice(claims.starts[first], claims.starts[stop]), int(self.number[first])
            workers, worker = np.unique(claims.worker[rows], return_inverse=True)
            own = Claims(claims.task[rows] - first, worker, claims.value[rows])
            yield Step(number, number - before, slice(first, stop), own, workers)
            before = number

    def fade(self, gap: int, *sums: Floats) -> None:
        """Scale sums of evidence in place, for so many windows. With no half-life, they last."""
        if self.keep is not None:
            for one in sums:
                one *= self.keep**gap


def window_by_window(method: Method, history: History, sweeps: Sweeps) -> Estimate:
    """Fit a batch method afresh to each window, so that it cannot see the later ones."""
    truth, error = np.full((2, len(history.number)), np.nan)
    for step in history.steps():
        found = method(step.claims, own := Sweeps())
        truth[step.tasks] = found.truth
        if found.standard_error is not None:
            error[step.tasks] = found.standard_error
        sweeps.count = max(sweeps.count, own.count)
        sweeps.converged &= own.converged
    return Estimate(truth, error)
