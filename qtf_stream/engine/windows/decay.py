"""Exponential decay: with a half-life, a claim's terms in its worker's sums are weighed by its age.

Ages are measured from a clock that moves in steps, and each step scales every sum at once.
"""

import numpy as np

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, ClaimBatch
from qtf_stream.engine.store.arrays import Arrays
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.queues import push_all
from qtf_stream.engine.store.view import ABSENT, StoreView
from qtf_stream.model.sums import NAMES, decay

STEPS = 8  # in a half-life


def advance(arrays: Arrays) -> None:
    """Bring the clock level with the newest claim, or just past it, and scale the sums to match."""
    workers, settings, counters = arrays.workers, arrays.settings, arrays.counters
    if not (half_life := int(settings.half_life)) or (newest := int(counters.newest)) == NO_TIME:
        return
    step = max(half_life // STEPS, 1)
    before, settings.clock = int(settings.clock), -(-newest // step) * step
    if settings.clock != before:
        share = decay(int(settings.clock) - before, settings.half_life)
        for sums in arrays.statistics:
            for name in NAMES:
                sums[name] *= share
        for name in ("peak_c", "peak_squares"):
            workers.rows[name] *= share
        push_all(workers.dirty, counters.workers)


def split(
    store: StoreView, batch: ClaimBatch, watermark: int | None
) -> list[tuple[slice, int | None]]:
    """Cut a batch wherever all that follows is a step later. Each piece has its own watermark.

    Then windows can close while their workers are still as they were at the time.
    """
    micros = store.options.micros
    if not store.options.fits_in_pieces or len(batch) < 2 or watermark is None:
        return [(slice(None), watermark)]
    step = max(micros.half_life // STEPS, micros.window)
    time = np.where(batch.time == NO_TIME, END_OF_TIME, batch.time)
    if batch.id is not None:  # a correction is as early as the claim that it corrects
        ids = IdEncoder().encode(batch.id)
        np.minimum.at(first := np.full(len(batch), END_OF_TIME), ids, time)
        time = np.where(store.stages(batch.id) == ABSENT, first[ids], NO_TIME)
    earliest_left = np.minimum.accumulate(time[::-1])[::-1]
    cuts = np.flatnonzero(np.diff(earliest_left // step)) + 1
    pieces = zip([0, *cuts], [*cuts, len(batch)], [*earliest_left[cuts], END_OF_TIME], strict=True)
    return [(slice(start, stop), min(int(later), watermark)) for start, stop, later in pieces]
