"""Which silent windows have rows: those soon enough after a claim, up to the present.

Each is a task with no claims that is marked `filled`, and lives and ends like any other window.
"""

from typing import NamedTuple

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push, push_each
from qtf_stream.engine.store.schema import NONE, Tasks, Windows
from qtf_stream.engine.windows import lists
from qtf_stream.model.numeric.arrays import Ints, Table, record
from qtf_stream.model.numeric.jit import helper, kernel

MISSING = record(place="i8", number="i8")


class Span(NamedTuple):
    """In windows."""

    frontier: int
    present: int
    fill: int


def fill_places(store: ClaimStore, places: Ints) -> None:
    """Bring these places' filled windows into line with their claims, and queue what changes."""
    a, micros = store.arrays, store.options.micros
    span = Span(int(a.counters.frontier), int(a.counters.present), micros.fill // micros.window)
    about, missing = (a.feeds.places, places.astype(np.int64), span), np.empty(len(places), MISSING)
    if (count := _review(a.tasks, a.windows, *about, missing)) > len(missing):
        _review(a.tasks, a.windows, *about, missing := np.empty(count, MISSING))
    if count:
        places, numbers = (missing[name][:count].copy() for name in MISSING.names or ())
        slots = store.task_slots(store.places.names(places), store.options.grid.starts(numbers))
        slots = slots.astype(np.int64)
        a.tasks.rows["filled"][slots], a.windows.rows["place"][slots] = True, places
        lists.link(a.windows, slots[::-1].copy())
        push_each(a.windows.changed, slots)


@kernel
def _review(
    tasks: Tasks, windows: Windows, models: Table, places: Ints, span: Span, missing: Table
) -> int:
    """Mark the windows on the places' lists. Counts those that are missing, and lists what fits."""
    count = 0
    for p in places:
        t, heard = _first_open(tasks.rows, windows, p, span.frontier)
        if models[p].visits:
            heard = max(heard, models[p].heard)
        start = span.frontier
        while True:
            stop = span.present + 1 if t == NONE else min(windows.rows[t].number, span.present + 1)
            number = max(start, heard + 1)
            while heard != NO_TIME and number < min(stop, heard + span.fill + 1):
                if count < len(missing):
                    missing[count].place, missing[count].number = p, number
                count, number = count + 1, number + 1
            if t == NONE:
                break
            task, number = tasks.rows[t], windows.rows[t].number
            heard = number if task.claims else heard
            wanted = not task.claims and number <= min(heard + span.fill, span.present)
            if wanted != task.filled:
                task.filled = wanted
                push(windows.changed, t)
                push(tasks.unpublished, t)
            start, t = number + 1, windows.rows[t].next
    return count


@helper
def _first_open(tasks: Table, windows: Windows, p: int, frontier: int) -> tuple[int, int]:
    """A place's first open window, and the number of the last one before it that holds a claim."""
    first, t = NONE, windows.places[p].newest
    while t != NONE:
        if windows.rows[t].number >= frontier:
            first = t
        elif tasks[t].claims:
            return first, windows.rows[t].number
        t = windows.rows[t].previous
    return first, NO_TIME
