"""How a task's claims add up to its truth."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.groups import group_of
from qtf_stream.engine.store.queues import pending
from qtf_stream.engine.store.schema import NONE, State
from qtf_stream.model import robust
from qtf_stream.model.calibration import shared_error
from qtf_stream.model.numeric.arrays import Ints, Table, record
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.scales import from_scale, to_scale

PART = record(say="i8", corrected="f8", weight="f8")


def slots_of(book: ClaimStore, task: str) -> Ints:
    """The task's slot or, with windows, those of its windows in memory."""
    s, name = book.store.state, pa.array([task], TEXT)
    if not book.options.window:
        return np.setdiff1d(book.tasks.find(name), [NONE])
    if pending(s.altered):  # the chains are not whole
        return np.flatnonzero(pc.equal(book.tasks.names(np.arange(book.tasks.size)), task))
    slots, (place,) = [], book.places.find(name)
    t = NONE if place == NONE else s.places[place].oldest
    while t != NONE:
        slots.append(t)
        t = s.windows[t].next
    return np.array(slots, np.int64)


def explain(book: ClaimStore, tasks: Ints, fitted: bool) -> pa.Table:
    """Each claim that counts on these tasks, as corrected, and its share of the truth."""
    s = book.store.state
    parts = np.empty(s.tasks["claims"][tasks].sum(), PART)
    _explain(s, tasks.astype(np.int64), parts)
    says, times = s.says.take(parts["say"]), s.details["time"][parts["say"]]
    columns = book.task_columns(says["task"])
    columns.pop("window_end", None)
    named = pa.array(says["worker"], mask=s.workers["anonymous"][says["worker"]])
    columns |= {
        "worker": book.workers.names(named),
        "value": pa.array(says["value"]),
        "time": pa.array(times, TIME, mask=times == NO_TIME),
    }
    unknown = np.full(len(parts), not fitted)
    return pa.table(
        columns | {n: pa.array(parts[n], mask=unknown) for n in ("corrected", "weight")}
    )


@kernel
def _explain(s: State, tasks: Ints, parts: Table) -> None:
    crowd, stop = s.crowd[0], 0
    for t in tasks:
        task, leader = s.tasks[t], group_of(s, t)
        z, v = (s.windows[t].own_z, s.windows[t].own_v) if crowd.smooth else (task.z, task.v)
        shift = s.groups[leader].shift
        shift -= shared_error(s.calibration[0], s.group_biases[leader], task.z + shift, 0.0)[0]
        start, total, i = stop, 0.0, task.head
        stop = k = start + task.claims
        while i:  # from the newest
            say = s.says[i]
            if not math.isnan(say.value):
                k -= 1
                worker, part = s.workers[say.worker], parts[k]
                y = to_scale(say.value, crowd.multiplicative, crowd.offset) - worker.h
                part.say, part.weight = i, worker.lam
                part.corrected = from_scale(y + shift, crowd.multiplicative, crowd.offset)
                if task.empty:
                    part.corrected, part.weight = say.value, say.value == 0
                elif crowd.robust:
                    surprise = robust.surprise(y - z, worker.lam, v + worker.vh)
                    part.weight *= robust.tail_weight(task.g * surprise)
                total += part.weight
            i = say.next_in_task
        share = _share_of_claims(s, t, total)
        for k in range(start, stop):
            parts[k].weight *= share / total if total else 0.0


@helper
def _share_of_claims(s: State, t: int, precision: float) -> float:
    """The rest is the prior's, or the known answer's."""
    task, crowd = s.tasks[t], s.crowd[0]
    if task.answer or task.empty:
        return 0.0 if task.answer else 1.0
    if not crowd.robust:
        return float(precision * task.v)
    if not (crowd.smooth and task.prior_variance):
        return 1.0
    gap = s.windows[t].own_z - task.prior_mean
    share = (task.z - task.prior_mean) / gap if gap else task.v / s.windows[t].own_v
    return float(min(max(share, 0.0), 1.0))
