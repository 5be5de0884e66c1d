"""Which valid rows the options still refuse: out of bounds, undated, early or late."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, ClaimBatch
from qtf_stream.claims.cells.columns import is_empty
from qtf_stream.engine.durations import now
from qtf_stream.engine.store.claim_store import ABSENT, ClaimStore
from qtf_stream.engine.store.schema import FINAL
from qtf_stream.model.numeric.arrays import Bools

UNDATED = "no time, which a window or a half-life needs"
EARLY = "dated in the future, by more than the maximum skew"
LATE = "late: its window is final"
LATE_CORRECTION = "late: it corrects a claim in a final window"
UNMATCHED = "late or unknown: no claim in an open window has this id"


def admit(
    book: ClaimStore, batch: ClaimBatch, in_turn: bool
) -> tuple[ClaimBatch, dict[str, Bools]]:
    """A `Screen`. Rows are `in_turn` unless earlier ones are waiting to be sorted."""
    options, micros = book.options, book.options.micros
    refused: dict[str, Bools] = {}
    if options.bounds:
        clipped = np.clip(batch.value, *options.bounds)
        outside = (clipped != batch.value) & ~batch.retract
        book.store.counts["out_of_bounds"] += np.count_nonzero(outside)
        if options.out_of_bounds == "reject":
            refused["value is outside the bounds, {:g} to {:g}".format(*options.bounds)] = outside
        elif options.out_of_bounds == "clip":
            batch = replace(batch, value=clipped)
    if micros.window or micros.half_life:
        timed = ~(_by_id(batch) if micros.window else batch.retract)
        refused[UNDATED] = timed & (batch.time == NO_TIME)
        refused[EARLY] = timed & (batch.time > now() + micros.max_skew)
    refused |= too_late(book, batch, in_turn)
    return batch, {reason: rows for reason, rows in refused.items() if rows.any()}


def too_late(book: ClaimStore, batch: ClaimBatch, in_turn: bool = True) -> dict[str, Bools]:
    """The rows that would change a final window, by reason."""
    counts, window = book.store.counts, book.options.micros.window
    if not window:
        return {}
    by_id = _by_id(batch)
    late = {LATE: ~by_id & (batch.time // window < counts["frontier"])}
    if batch.id is not None:
        standing = book.standing(batch.id)
        late[LATE_CORRECTION] = standing == FINAL
        if in_turn and counts["retired_tasks"] and by_id.any():
            added = np.asarray(pc.is_in(batch.id, batch.id.filter(~batch.retract)))
            late[UNMATCHED] = by_id & (standing == ABSENT) & ~added
    return late


def _by_id(batch: ClaimBatch) -> Bools:
    return np.zeros(len(batch), bool) if batch.id is None else batch.retract & ~is_empty(batch.id)
