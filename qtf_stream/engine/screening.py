"""Screening: every reason why a well-formed row may still be refused."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, ClaimBatch, Refusals
from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.claims.lookups import COUNT, FREE, IGNORE, PERCENT
from qtf_stream.engine.durations import now
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.engine.store.view import ABSENT, StoreView
from qtf_stream.model.intervals import within
from qtf_stream.model.numeric.arrays import Bools, Floats

YEAR_1000 = np.datetime64("1000-01-01", "us").astype(np.int64)

UNDATED = "no time, which a window or a half-life needs"
UNDATED_TASK = "no time, which closing quiet tasks needs"
EARLY = "dated in the future, by more than the maximum skew"
ANCIENT = "dated before the year 1000, as a time that was never set often is"
NO_CAPACITY = "its worker's unit needs a capacity, and the task table has none for its task"
OVER_CAPACITY = "value is outside 0 to its task's capacity"
NEGATIVE = "value is negative, and the model is multiplicative"
LATE = "late: its window is final"
LATE_TASK = "late: its task is final"
LATE_CORRECTION = "late: it corrects a claim in a final window"
UNMATCHED = "late or unknown: no claim in an open window has this id"
UNMATCHED_TASK = "late or unknown: no claim on an open task has this id"


class Screened(NamedTuple):
    claims: ClaimBatch  # as counts, and clipped if that was asked for
    refused: Refusals
    outside: Bools  # the bounds
    ignored: Bools


def against_options(options: Options, batch: ClaimBatch) -> Screened:
    """The checks that need no state, and so are made once, as a row arrives."""
    refused: Refusals = {}
    micros, tasks, workers = options.micros, options.task_table, options.worker_table
    capacity = tasks.column("capacity")[tasks.find(batch.task)] if tasks else np.nan
    outside = ignored = np.zeros(len(batch), bool)
    if workers:
        rows = workers.find(batch.worker)
        workers.warn_of_near_misses(batch.worker.filter(rows == len(workers.rows)).unique())
        ignored = (workers.column("role", "") == IGNORE)[rows] & ~batch.retract
        free, percent = ((workers.column("unit", COUNT) == one)[rows] for one in (FREE, PERCENT))
        batch = replace(batch, value=_as_counts(batch.value, free, percent, capacity))
        refused[NO_CAPACITY] = np.isnan(batch.value) & ~batch.retract
    if options.bounded:
        clipped = np.clip(batch.value, *within(*options.limits, capacity))
        outside = (np.abs(clipped - batch.value) > 0) & ~(batch.retract | ignored)
        if options.out_of_bounds == "reject":
            low, high = options.limits
            beyond = outside & ((batch.value < low) | (batch.value > high))
            refused[f"value is outside the bounds, {low:g} to {high:g}"] = beyond
            refused[OVER_CAPACITY] = outside & ~beyond
        elif options.out_of_bounds == "clip":
            batch = replace(batch, value=clipped)
    if options.closes or micros.half_life:
        timed = ~(_retracts_by_id(batch) if micros.window else batch.retract)
        refused[UNDATED_TASK if micros.close_after else UNDATED] = timed & (batch.time == NO_TIME)
        refused[ANCIENT] = timed & (batch.time < YEAR_1000)
        refused[EARLY] = timed & (batch.time > now() + micros.max_skew)
    return Screened(batch, refused, outside, ignored)


def _as_counts(values: Floats, free: Bools, percent: Bools, capacity: Floats | float) -> Floats:
    """Rounding must not take 100% above the capacity."""
    shares = np.where(values == 100, capacity, values * capacity / 100)
    return np.where(free, capacity - values, np.where(percent, shares, values))


def against_state(
    store: StoreView, accepts_negative: bool, batch: ClaimBatch, in_turn: bool = True
) -> Refusals:
    """The checks whose outcome changes as windows close, and so are made just before an update.

    `in_turn` is false for rows that have yet to be sorted, whose earlier rows may not be in yet.
    """
    refused = {} if accepts_negative else {NEGATIVE: (batch.value < 0) & ~batch.retract}
    if not (store.options.closes and len(batch)):
        return refused
    by_id, counters, window = _retracts_by_id(batch), store.counters, store.options.micros.window
    if window:  # the names of final tasks are on disk, where the pipeline looks them up
        refused[LATE] = ~by_id & (store.options.grid.numbers(batch.time) < counters.frontier)
    if batch.id is not None:
        stages = store.stages(batch.id)
        refused[LATE_CORRECTION if window else LATE_TASK] = stages == FINAL
        if in_turn and counters.evicted_tasks and by_id.any():
            added = np.asarray(pc.is_in(batch.id, batch.id.filter(~batch.retract)))
            refused[UNMATCHED if window else UNMATCHED_TASK] = by_id & (stages == ABSENT) & ~added
    return refused


def _retracts_by_id(batch: ClaimBatch) -> Bools:
    return np.zeros(len(batch), bool) if batch.id is None else batch.retract & ~is_empty(batch.id)
