"""With a half-life, a claim's terms in its worker's sums are weighed by its age.

Ages are measured from a clock that moves in steps, and each step scales every sum at once.
"""

import numpy as np

from qtf_stream.claims.batch import END_OF_TIME, NO_TIME, ClaimBatch
from qtf_stream.engine.store.claim_store import ABSENT, ClaimStore
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.engine.store.queues import push_all
from qtf_stream.engine.store.schema import Store
from qtf_stream.model.sums import NAMES, fade

STEPS = 8  # in a half-life


def advance(store: Store) -> None:
    """Bring the clock level with the newest claim, or just past it."""
    s, crowd, newest = store.state, store.crowd, int(store.counts["newest"])
    if not crowd["half_life"] or newest == NO_TIME:
        return
    step = max(int(crowd["half_life"]) // STEPS, 1)
    before, crowd["clock"] = int(crowd["clock"]), -(-newest // step) * step
    if crowd["clock"] != before:
        share = fade(int(crowd["clock"]) - before, crowd["half_life"])
        for sums in (s.live, s.frozen, s.remote, s.deltas):
            for name in NAMES:
                sums[name] *= share
        for name in ("peak_c", "peak_squares"):
            s.workers[name] *= share
        push_all(s.touched, int(store.counts["workers"]))


def in_steps(
    book: ClaimStore, batch: ClaimBatch, watermark: int | None
) -> list[tuple[ClaimBatch, int | None]]:
    """Cut a batch wherever all that follows is a step later, each piece with its watermark.

    Then windows can close while their workers are still as they were at the time.
    """
    micros = book.options.micros
    if not (micros.window and micros.half_life and len(batch) > 1) or watermark is None:
        return [(batch, watermark)]
    step = max(micros.half_life // STEPS, micros.window)
    time = np.where(batch.time == NO_TIME, END_OF_TIME, batch.time)
    if batch.id is not None:  # a correction is as early as the claim that it corrects
        ids = IdEncoder().encode(batch.id)
        np.minimum.at(first := np.full(len(batch), END_OF_TIME), ids, time)
        time = np.where(book.standing(batch.id) == ABSENT, first[ids], NO_TIME)
    earliest_left = np.minimum.accumulate(time[::-1])[::-1]
    cuts = np.flatnonzero(np.diff(earliest_left // step)) + 1
    starts, laters = [0, *cuts], [*earliest_left[cuts], END_OF_TIME]
    stops = [*cuts, len(batch)]
    return [
        (batch[a:b], min(int(later), watermark))
        for a, b, later in zip(starts, stops, laters, strict=True)
    ]
