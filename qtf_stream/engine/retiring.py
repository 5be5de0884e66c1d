"""Letting tasks leave memory while their evidence stays with their workers."""

import math

from qtf_stream.engine.queues import push
from qtf_stream.engine.says import count_say
from qtf_stream.engine.state import UNSOLVED, State
from qtf_stream.engine.task_step import add_terms
from qtf_stream.model.arrays import Ints
from qtf_stream.model.jit import kernel


@kernel
def make_dirty(s: State, tasks: Ints) -> None:
    for t in tasks:
        push(s.dirty, t)


@kernel
def retire(s: State, tasks: Ints) -> None:
    """Move solved tasks' terms from the live sums to the frozen, and drop their claims."""
    crowd = s.crowd[0]
    for t in tasks:
        task = s.tasks[t]
        s.truth_rows[t].claims = 0  # so that its going is not published as a deletion
        i = task.head
        while i:
            say, detail = s.says[i], s.details[i]
            if not math.isnan(say.value):
                add_terms(s.deltas[say.worker], -1.0, say, task, crowd)
                add_terms(s.frozen[say.worker], 1.0, say, task, crowd)
                push(s.touched, say.worker)
                count_say(s, i, -1)
                say.value, say.weight = math.nan, UNSOLVED
                s.places[detail.id] = 0
                s.counts[0].garbage += 1
            while detail.superseded:
                loser = s.superseded[detail.superseded]
                if not math.isnan(loser.value):
                    s.places[loser.id] = 0
                detail.superseded = loser.next
                s.counts[0].garbage += 1
            i = say.next_in_task
