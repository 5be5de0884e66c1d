"""Claims that leave memory: with their evidence kept, or with their worker erased."""

import math

from qtf_stream.engine.solver.task_step import add_terms
from qtf_stream.engine.store.claims import count_say, vacate
from qtf_stream.engine.store.queues import push
from qtf_stream.engine.store.schema import NONE, UNSOLVED, State
from qtf_stream.engine.windows.kalman import absorb, is_past
from qtf_stream.model.numeric.arrays import Bools, Ints, Row
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.sums import clear, shift_residuals


@kernel
def retire(s: State, tasks: Ints, stays: Bools) -> None:
    """Move final windows, oldest first, into their places' past and their workers' frozen sums."""
    for k in range(len(tasks)):
        t = tasks[k]
        window = s.windows[t]
        place = s.places[window.place]
        if not is_past(place, window):
            absorb(s, place, t)
        place.oldest = place.oldest if place.oldest == NONE else _after(s, place, window.number)
        window.previous = window.next = NONE
        if stays[k]:
            continue
        i = s.tasks[t].head
        while i:
            if not math.isnan(s.says[i].value):
                _freeze(s, i, place)
            _drop_superseded(s, i)
            i = s.says[i].next_in_task
        s.counts[0].retired_tasks += 1


@kernel
def erase(s: State, w: int) -> None:
    """Remove every trace of a worker's claims."""
    i = s.workers[w].head
    while i:
        _drop_superseded(s, i)
        if not math.isnan(s.says[i].value):
            vacate(s, i)
        i = s.says[i].next_in_worker
    clear(s.frozen[w])
    s.workers[w].claims = 0


@helper
def _after(s: State, place: Row, number: int) -> int:
    """Cut a chain's windows off, up to a number. Returns the first that is left."""
    t = place.oldest
    while t != NONE and s.windows[t].number <= number:
        t = s.windows[t].next
    if t == NONE:
        place.newest = NONE
    else:
        s.windows[t].previous = NONE
    return int(t)


@helper
def _freeze(s: State, i: int, place: Row) -> None:
    say = s.says[i]
    heir = say.worker
    if s.workers[heir].anonymous:  # a place's are pooled in one, or they would fill memory
        place.pool = heir = heir if place.pool == NONE else place.pool
        s.workers[say.worker].claims -= 1
        s.workers[heir].claims += 1
    if say.weight != UNSOLVED:
        by = s.groups[s.workers[heir].group].shift - s.groups[s.workers[say.worker].group].shift
        add_terms(s, s.deltas[say.worker], -1.0, i)
        shift_residuals(s.frozen[heir], -by)
        add_terms(s, s.frozen[heir], 1.0, i)
        shift_residuals(s.frozen[heir], by)
    place.worker = heir
    push(s.touched, say.worker)
    push(s.touched, heir)
    count_say(s, i, -1)
    say.value, say.weight = math.nan, UNSOLVED
    s.by_id[s.details[i].id] = 0
    s.counts[0].garbage += 1


@helper
def _drop_superseded(s: State, i: int) -> None:
    detail = s.details[i]
    while detail.superseded:
        loser = s.superseded[detail.superseded]
        if not math.isnan(loser.value):
            s.by_id[loser.id] = 0
        loser.value, detail.superseded = math.nan, loser.next
        s.counts[0].garbage += 1
