"""Which valid rows the options still refuse: out of bounds, undated, early or late."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, ClaimBatch
from qtf_stream.claims.columns import is_empty
from qtf_stream.engine.claim_book import ClaimBook
from qtf_stream.engine.durations import now
from qtf_stream.engine.state import FINAL
from qtf_stream.model.arrays import Bools

UNDATED = "no time, which a window or a half-life needs"
EARLY = "dated in the future, by more than the maximum skew"
LATE = "late: its window is final"
LATE_CORRECTION = "late: it corrects a claim in a final window"
UNMATCHED = "late or unknown: no claim in an open window has this id"


def admit(book: ClaimBook, batch: ClaimBatch, in_turn: bool) -> tuple[ClaimBatch, dict[str, Bools]]:
    """A `Screen`. Rows are `in_turn` unless earlier ones are waiting to be sorted."""
    options, micros, counts = book.options, book.options.micros, book.store.counts
    refused: dict[str, Bools] = {}
    if options.bounds:
        clipped = np.clip(batch.value, *options.bounds)
        outside = (clipped != batch.value) & ~batch.retract
        counts["out_of_bounds"] += np.count_nonzero(outside)
        if options.out_of_bounds == "reject":
            refused["value is outside the bounds, {:g} to {:g}".format(*options.bounds)] = outside
        elif options.out_of_bounds == "clip":
            batch = replace(batch, value=clipped)
    by_id = np.False_ if batch.id is None else batch.retract & ~is_empty(batch.id)
    if micros.window or micros.half_life:
        timed = ~(by_id if micros.window else batch.retract)
        refused[UNDATED] = timed & (batch.time == NO_TIME)
        refused[EARLY] = timed & (batch.time > now() + micros.max_skew)
    if micros.window:
        refused[LATE] = ~by_id & (batch.time // micros.window < counts["frontier"])
    if micros.window and batch.id is not None:
        s, slots = book.store.state, book.ids.find(batch.id)
        held = s.by_id[slots + 1]
        says = np.where(held < 0, s.superseded["say"][np.maximum(-held, 0)], held)
        refused[LATE_CORRECTION] = final = held != 0
        final[held != 0] = s.tasks["stage"][s.says["task"][says[held != 0]]] == FINAL
        if in_turn and counts["retired_tasks"] and by_id.any():
            added = np.asarray(pc.is_in(batch.id, batch.id.filter(~batch.retract)))
            refused[UNMATCHED] = by_id & (held == 0) & ~added
    return batch, {reason: rows for reason, rows in refused.items() if rows.any()}
