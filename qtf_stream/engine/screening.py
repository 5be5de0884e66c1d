"""Screening: every reason why a well-formed row may still be refused."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, ClaimBatch, Refusals
from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.engine.durations import now
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.engine.store.view import ABSENT, StoreView
from qtf_stream.model.numeric.arrays import Bools

UNDATED = "no time, which a window or a half-life needs"
UNDATED_TASK = "no time, which closing quiet tasks needs"
EARLY = "dated in the future, by more than the maximum skew"
NEGATIVE = "value is negative, and the model is multiplicative"
LATE = "late: its window is final"
LATE_TASK = "late: its task is final"
LATE_CORRECTION = "late: it corrects a claim in a final window"
UNMATCHED = "late or unknown: no claim in an open window has this id"
UNMATCHED_TASK = "late or unknown: no claim on an open task has this id"


def against_options(options: Options, batch: ClaimBatch) -> tuple[ClaimBatch, Refusals, int]:
    """The checks that need no state, and so are made once, as a row arrives.

    Returns the rows with their values clipped if that was asked for, those that are refused,
    and how many were outside the bounds.
    """
    refused: Refusals = {}
    micros, count = options.micros, 0
    if options.bounds:
        clipped = np.clip(batch.value, *options.bounds)
        count = int(np.count_nonzero(outside := (clipped != batch.value) & ~batch.retract))
        if options.out_of_bounds == "reject":
            refused["value is outside the bounds, {:g} to {:g}".format(*options.bounds)] = outside
        elif options.out_of_bounds == "clip":
            batch = replace(batch, value=clipped)
    if options.closes or micros.half_life:
        timed = ~(_retracts_by_id(batch) if micros.window else batch.retract)
        refused[UNDATED_TASK if micros.close_after else UNDATED] = timed & (batch.time == NO_TIME)
        refused[EARLY] = timed & (batch.time > now() + micros.max_skew)
    return batch, refused, count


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
        refused[LATE] = ~by_id & (batch.time // window < counters.frontier)
    if batch.id is not None:
        stages = store.stages(batch.id)
        refused[LATE_CORRECTION if window else LATE_TASK] = stages == FINAL
        if in_turn and counters.evicted_tasks and by_id.any():
            added = np.asarray(pc.is_in(batch.id, batch.id.filter(~batch.retract)))
            refused[UNMATCHED if window else UNMATCHED_TASK] = by_id & (stages == ABSENT) & ~added
    return refused


def _retracts_by_id(batch: ClaimBatch) -> Bools:
    return np.zeros(len(batch), bool) if batch.id is None else batch.retract & ~is_empty(batch.id)
