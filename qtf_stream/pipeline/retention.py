"""When to drop the workers, places and tasks that have been silent for longer than is retained.

That goes by event time alone, and is asked before each batch, so a replay always does the same.
"""

from typing import Any

from qtf_stream.claims.batch import NO_TIME, ClaimBatch
from qtf_stream.engine.durations import now
from qtf_stream.engine.store.view import StoreView

STEPS = 4  # the horizon moves so many times in the length retained, as each may rewrite the log


def advance(
    store: StoreView, coming: ClaimBatch, retain: int | None, last: int
) -> tuple[int, int | None]:
    """The new horizon and, if it is not the `last`, the time since which a silence is too long.

    That is the earlier of the two. So after a stray date or an outage, sources have a step of event
    time in which to be heard again.
    """
    if retain is None or (clock := _clock(store, coming)) is None:
        return last, None
    horizon = max(horizon_at(clock, retain), NO_TIME)
    return horizon, None if last in (horizon, NO_TIME) else min(horizon, last)


def horizon_at(clock: Any, retain: int) -> Any:
    step = max(retain // STEPS, 1)
    return (clock - retain) // step * step


def _clock(store: StoreView, coming: ClaimBatch) -> int | None:
    """With no watermark, it is the batch's earliest claim, so that disorder holds it back."""
    if store.options.closes:
        return store.clock
    times = coming.time[~coming.retract & (coming.time != NO_TIME)]
    return min(int(times.min()), now()) if len(times) else None
