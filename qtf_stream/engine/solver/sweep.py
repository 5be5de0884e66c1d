"""The task step on every task at once, on all cores.

The claims are first laid side by side, on the model's scale. The tasks are cut into lanes, each
with sums of its own, and those are added in order.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.solver.task_step import (
    Scratch,
    freshness,
    new_scratch,
    note_zeros,
    solve,
)
from qtf_stream.engine.store.schema import UNSOLVED, State, Store
from qtf_stream.engine.threads import in_parallel
from qtf_stream.model.numeric.arrays import Floats, Ints, Slots, Table
from qtf_stream.model.numeric.jit import kernel, prefetch
from qtf_stream.model.scales import to_scale
from qtf_stream.model.sums import add_claim, add_moments

LANE_CLAIMS = 100_000  # at least,
LANE_CLAIMS_PER_WORKER = 8  # or a lane's sums would outweigh its claims
MOST_LANES = 64
AHEAD = 24  # claims


class Layout(NamedTuple):
    """Task t has the claims from starts[t] to starts[t + 1]."""

    starts: Ints
    say: Slots
    by: Slots
    y: Floats


class Sweeper:
    """Good for as long as the claims and the choices stay as they are, in a compact store."""

    def __init__(self, store: Store) -> None:
        self._store, s, claims = store, store.state, int(store.counts["claims"])
        starts = np.zeros(len(s.tasks) + 1, np.int32)
        say, by = np.empty((2, claims), np.uint32)
        layout = self._layout = Layout(starts, say, by, np.empty(claims))
        _sort_says(s, layout)
        lanes = claims // max(LANE_CLAIMS, LANE_CLAIMS_PER_WORKER * len(s.workers))
        goals = np.linspace(0, claims, min(lanes, MOST_LANES), endpoint=False, dtype=np.int32)
        cuts = [0, *np.searchsorted(starts, goals[1:]).tolist(), len(s.tasks)]
        self._lanes = list(pairwise(cuts))
        in_parallel(lambda lane: _lay_out(s, layout, *lane), self._lanes)

    def sweep(self, tolerance: float, last: bool) -> float:
        """Make `deltas` the whole of the live sums. Returns the largest step.

        Only one that may be the `last` adds the moments, and has each say remember its weight.
        """
        store, s = self._store, self._store.state

        def sweep_lane(lane: tuple[int, int]) -> tuple[float, Table]:
            sums = np.zeros_like(s.deltas)
            return _sweep(s, self._layout, *lane, new_scratch(store), tolerance, last, sums), sums

        steps, sums = zip(*in_parallel(sweep_lane, self._lanes), strict=True)
        s.live.fill(0)
        s.deltas.view(float)[:] = sum(part.view(float) for part in sums)
        store.counts["visits"] += len(self._layout.y)
        return float(max(steps))


@kernel
def _sort_says(s: State, layout: Layout) -> None:
    """A counting sort by task, in which each task's start moves up to become the next one's."""
    starts, total = layout.starts, 0
    for t in range(len(s.tasks)):
        starts[t + 1] = total
        total += s.tasks[t].claims
    for i in range(1, len(s.says)):
        t = s.says[i].task
        layout.say[starts[t + 1]] = i
        starts[t + 1] += 1


@kernel
def _lay_out(s: State, layout: Layout, first: int, stop: int) -> None:
    crowd = s.crowd[0]
    for t in range(first, stop):
        zeros = 0
        for k in range(layout.starts[t], layout.starts[t + 1]):
            prefetch(s.says, layout.say[min(k + AHEAD, len(layout.say) - 1)])
            say = s.says[layout.say[k]]
            layout.by[k] = say.worker
            layout.y[k] = to_scale(say.value, crowd.multiplicative, crowd.offset)
            zeros += say.value == 0
            say.weight = UNSOLVED
        note_zeros(s.tasks[t], zeros, crowd)


@kernel
def _sweep(
    s: State,
    layout: Layout,
    first: int,
    stop: int,
    scratch: Scratch,
    tolerance: float,
    last: bool,
    sums: Table,
) -> float:
    largest, robust = 0.0, s.crowd[0].robust
    for t in range(first, stop):
        task, start, end = s.tasks[t], layout.starts[t], layout.starts[t + 1]
        y, by, says = layout.y[start:end], layout.by[start:end], layout.say[start:end]
        step, difficulty = solve(s, t, y, by, scratch, tolerance)
        largest, z, v = max(largest, step), task.z, task.v if robust else 0.0
        if task.empty:
            continue
        for k in range(len(y)):
            weight = scratch.weight[k] * difficulty
            add_claim(sums[by[k]], freshness(s, says[k]), weight, y[k] - z, v)
        for k in range(len(y) * last):
            prefetch(s.says, layout.say[min(start + k + AHEAD, len(layout.say) - 1)])
            add_moments(sums[by[k]], freshness(s, says[k]), y[k], y[k] - z)
            s.says[says[k]].weight = scratch.weight[k] * difficulty
    return math.sqrt(largest)
