"""A sweep: the task step on every task at once, on all cores.

The claims are first copied side by side, on the model's scale. The tasks are cut into blocks, each
with sums of its own, and those are added in order, so that threads change no bit.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from qtf_stream.engine.solver.task_step import (
    MEDIAN,
    NO_ROLES,
    ROLES,
    Scratch,
    new_scratch,
    note_zeros,
    solve,
    weight_of,
)
from qtf_stream.engine.store.arrays import Arrays
from qtf_stream.engine.store.schema import UNSOLVED, Graph, Settings
from qtf_stream.engine.store.worker_sums import age_weight
from qtf_stream.engine.threads import in_parallel
from qtf_stream.model.crowds import copying
from qtf_stream.model.numeric.arrays import Floats, Ints, Slots, Table
from qtf_stream.model.numeric.jit import kernel, prefetch
from qtf_stream.model.scales import to_scale
from qtf_stream.model.sums import SUMS, add_claim, add_moments

BLOCK_CLAIMS = 100_000  # at least,
BLOCK_CLAIMS_PER_WORKER = 8  # or a block's sums would outweigh its claims
MOST_BLOCKS = 64
AHEAD = 24  # claims


class Layout(NamedTuple):
    """The claims in compressed sparse rows: task t has those from starts[t] to starts[t + 1]."""

    starts: Ints
    row: Slots  # among the active claims
    by: Slots
    y: Floats


class Sweeper:
    """Sweeps a compact store, for as long as its claims and hyperparameters stay as they are."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays, claims = arrays, int(arrays.counters.claims)
        active, tasks, settings = arrays.claims.active, arrays.tasks.rows, arrays.settings
        starts, (row, by) = np.zeros(len(tasks) + 1, np.int32), np.empty((2, claims), np.uint32)
        layout = self._layout = Layout(starts, row, by, np.empty(claims))
        self._has_roles = False  # whether any worker has had one
        _sort_by_task(active, tasks, layout)
        blocks = claims // max(BLOCK_CLAIMS, BLOCK_CLAIMS_PER_WORKER * len(arrays.workers.rows))
        goals = np.linspace(0, claims, min(blocks, MOST_BLOCKS), endpoint=False, dtype=np.int32)
        self._blocks = list(pairwise([0, *np.searchsorted(starts, goals[1:]).tolist(), len(tasks)]))
        in_parallel(lambda block: _lay_out(active, tasks, settings, layout, block), self._blocks)

    @property
    def blocks(self) -> list[copying.Claims]:
        starts, _, by, y = self._layout
        return [copying.Claims(starts[first : stop + 1], by, y) for first, stop in self._blocks]

    def sweep(self, tolerance: float, last: bool) -> float:
        """Solve every task, and make `deltas` the whole of the live sums. Returns the largest step.

        Only a sweep that may be the `last` adds the moments, and saves each claim's weight.
        """
        a, statistics = self._arrays, self._arrays.statistics
        self._has_roles |= bool(a.workers.rows["roles"].any())
        care = NO_ROLES if not self._has_roles else MEDIAN if last else ROLES
        parts = a.graph, a.settings, self._layout

        def sweep_block(block: tuple[int, int]) -> tuple[float, Table]:
            sums, scratch = np.zeros(len(statistics.deltas), SUMS), new_scratch(a.counters.longest)
            return _sweep(*parts, block, scratch, tolerance, last, care, sums), sums

        steps, sums = zip(*in_parallel(sweep_block, self._blocks), strict=True)
        statistics.live.fill(0)
        statistics.deltas.view(float)[:] = sum(part.view(float) for part in sums)
        a.counters.visits += len(self._layout.y)
        return float(max(steps))


@kernel
def _sort_by_task(claims: Table, tasks: Table, layout: Layout) -> None:
    """A counting sort, in which each task's start moves up to become the next one's."""
    starts, total = layout.starts, 0
    for t in range(len(tasks)):
        starts[t + 1] = total
        total += tasks[t].claims
    for i in range(1, len(claims)):
        t = claims[i].task
        layout.row[starts[t + 1]] = i
        starts[t + 1] += 1


@kernel
def _lay_out(
    claims: Table, tasks: Table, settings: Settings, layout: Layout, block: tuple[int, int]
) -> None:
    for t in range(*block):
        zeros = 0
        for k in range(layout.starts[t], layout.starts[t + 1]):
            prefetch(claims, layout.row[min(k + AHEAD, len(layout.row) - 1)])
            claim = claims[layout.row[k]]
            layout.by[k] = claim.worker
            layout.y[k] = to_scale(claim.value, settings.multiplicative, settings.offset)
            zeros += claim.value == 0
            claim.weight = UNSOLVED
        note_zeros(tasks[t], zeros, settings)


@kernel
def _sweep(
    graph: Graph,
    settings: Settings,
    layout: Layout,
    block: tuple[int, int],
    scratch: Scratch,
    tolerance: float,
    last: bool,
    care: int,
    sums: Table,
) -> float:
    claims, workers, largest = graph.claims, graph.workers.rows, 0.0
    for t in range(*block):
        task = graph.tasks.rows[t]
        start, end = layout.starts[t], layout.starts[t + 1]
        y, by, rows = layout.y[start:end], layout.by[start:end], layout.row[start:end]
        step, difficulty = solve(task, y, by, workers, settings, scratch, tolerance, care)
        largest, z, v = max(largest, step), task.z, task.v if settings.robust else 0.0
        for k in range(len(y)):
            weight = weight_of(task, scratch.weight[k], difficulty)
            if weight != UNSOLVED:
                add_claim(sums[by[k]], age_weight(claims, settings, rows[k]), weight, y[k] - z, v)
        for k in range(len(y) if last else 0):
            prefetch(claims.active, layout.row[min(start + k + AHEAD, len(layout.row) - 1)])
            weight = claims.active[rows[k]].weight = weight_of(task, scratch.weight[k], difficulty)
            if weight != UNSOLVED:
                add_moments(sums[by[k]], age_weight(claims, settings, rows[k]), y[k], y[k] - z)
    return math.sqrt(largest)
