"""Change detection: which rows have moved enough to be published again."""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT, TIME
from qtf_stream.engine.queues import pending, pop
from qtf_stream.engine.state import State
from qtf_stream.engine.vocabulary import Vocabulary
from qtf_stream.model import robust
from qtf_stream.model.arrays import Floats, Ints, Table
from qtf_stream.model.intervals import interval
from qtf_stream.model.jit import kernel

TRUTH_SHARE = 0.04  # of the interval's width
BOUND_SHARE = 0.1
ABILITY_SHARE = 0.3  # of the standard error
SCALES = pa.array(["additive", "multiplicative"], TEXT)


@kernel
def report_truths(s: State, quantiles: Floats, exact: bool, slots: Ints) -> int:
    """Update the published rows of the tasks that moved. Lists them in `slots`, and counts them."""
    crowd, count = s.crowd[0], 0
    while pending(s.unreported_tasks):
        t = pop(s.unreported_tasks)
        task, row = s.tasks[t], s.truth_rows[t]
        moved = task.claims != row.claims
        if task.claims:
            z, error = task.z, math.sqrt(task.v)
            if crowd.robust:
                group = s.groups[s.workers[s.says[task.head].worker].group]
                shared = robust.shared_variance(crowd.tau2, group.counted)
                z, error = z + group.shift, robust.standard_error(task.v, shared)
            half_width = error * quantiles[min(task.claims, len(quantiles) - 1)]
            truth, lower, upper = interval(z, half_width, crowd.multiplicative, crowd.offset)
            bounds = max(abs(lower - row.lower), abs(upper - row.upper))
            gap = max(abs(truth - row.truth) / TRUTH_SHARE, bounds / BOUND_SHARE)
            if moved or gap > (0.0 if exact else upper - lower):
                row.truth, row.lower, row.upper, moved = truth, lower, upper, True
        if moved:
            row.claims, slots[count] = task.claims, t
            count += 1
    return count


@kernel
def report_abilities(s: State, exact: bool, slots: Ints) -> int:
    """As `report_truths`, for the workers who have names."""
    multiplicative, count = s.crowd[0].multiplicative, 0
    while pending(s.unreported_workers):
        w = pop(s.unreported_workers)
        worker, row = s.workers[w], s.ability_rows[w]
        if worker.anonymous or worker.claims == row.claims == 0:
            continue
        bias = worker.h - s.groups[worker.group].shift
        share = 0.0 if exact else ABILITY_SHARE / math.sqrt(max(worker.claims, 1))
        if (
            worker.claims != row.claims
            or multiplicative != row.multiplicative
            or abs(bias - row.bias) * math.sqrt(worker.lam) > share
            or abs(worker.lam - row.precision) > share * math.sqrt(2) * worker.lam
        ):
            row.bias, row.precision, row.claims = bias, worker.lam, worker.claims
            row.multiplicative, slots[count] = multiplicative, w
            count += 1
    return count


def truths_table(s: State, tasks: Vocabulary, slots: Ints, changes: bool) -> pa.Table:
    rows = s.truth_rows.take(slots)
    columns = {"task": tasks.names(slots), **_numbers(rows, "truth", "lower", "upper")}
    columns["claims"] = pa.array(rows["claims"])
    if (windows := tasks.windows(slots)) is not None:
        columns["window_start"] = pa.array(windows, TIME)
    return _table(columns, rows, changes)


def abilities_table(s: State, workers: Vocabulary, slots: Ints, changes: bool) -> pa.Table:
    rows = s.ability_rows.take(slots)
    columns = {"worker": workers.names(slots), **_numbers(rows, "bias", "precision")}
    columns["scale"] = SCALES.take(rows["multiplicative"].astype(np.int8))
    columns["claims"] = pa.array(rows["claims"])
    columns["flag"] = pa.nulls(len(rows), TEXT)
    return _table(columns, rows, changes)


def _numbers(rows: Table, *names: str) -> dict[str, pa.Array]:
    deleted = rows["claims"] == 0
    mask = deleted if deleted.any() else None
    return {name: pa.array(rows[name], mask=mask) for name in names}


def _table(columns: dict[str, pa.Array], rows: Table, changes: bool) -> pa.Table:
    if changes:
        columns["deleted"] = pa.array(rows["claims"] == 0)
    return pa.Table.from_arrays(list(columns.values()), list(columns))
