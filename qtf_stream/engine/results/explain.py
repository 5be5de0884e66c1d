"""How a task's claims add up to its truth."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.groups import group_of
from qtf_stream.engine.store.queues import pending
from qtf_stream.engine.store.schema import NONE, Calibration, Graph, Settings
from qtf_stream.model import robust
from qtf_stream.model.calibration import shared_error
from qtf_stream.model.numeric.arrays import Ints, Row, Table, record
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.scales import from_scale, to_scale

TERM = record(claim="i8", corrected="f8", weight="f8")


def slots_of(store: ClaimStore, task: str) -> Ints:
    """The task's slot or, with windows, those of its windows in memory."""
    windows, name = store.arrays.windows, pa.array([task], TEXT)
    if not store.options.window:
        return np.setdiff1d(store.tasks.find(name), [NONE])
    if pending(windows.changed):  # some are not yet on their places' lists
        return np.flatnonzero(pc.equal(store.tasks.names(np.arange(store.tasks.size)), task))
    slots, (place,) = [], store.places.find(name)
    t = NONE if place == NONE else windows.places[place].oldest
    while t != NONE:
        slots.append(t)
        t = windows.rows[t].next
    return np.array(slots, np.int64)


def explain(store: ClaimStore, slots: Ints, fitted: bool) -> pa.Table:
    """Each claim that counts on these tasks, as corrected, and its share of the truth."""
    a = store.arrays
    terms = np.empty(a.tasks.rows["claims"][slots].sum(), TERM)
    if store.options.tracking:
        a.reserve(terms=a.counters.active)
        _recall(a.graph, slots.astype(np.int64), terms)
    else:
        _explain(a.graph, a.calibration, a.settings, slots.astype(np.int64), terms)
    claims, times = a.claims.active.take(terms["claim"]), a.claims.details["time"][terms["claim"]]
    columns = store.task_columns(claims["task"])
    columns.pop("window_end", None)
    named = pa.array(claims["worker"], mask=store.is_anonymous(claims["worker"]))
    unknown = np.full(len(terms), not fitted)
    columns |= {
        "worker": store.workers.names(named),
        "value": pa.array(claims["value"]),
        "time": pa.array(times, TIME, mask=times == NO_TIME),
        **{name: pa.array(terms[name], mask=unknown) for name in ("corrected", "weight")},
    }
    return pa.table(columns)


@kernel
def _recall(graph: Graph, slots: Ints, terms: Table) -> None:
    """The terms that the tracker left with the claims."""
    stop = 0
    for t in slots:
        i = graph.tasks.rows[t].head
        stop = k = stop + graph.tasks.rows[t].claims
        while i:  # from the newest
            if not math.isnan(graph.claims.active[i].value):
                k -= 1
                term, own = terms[k], graph.claims.terms[i]
                term.claim, term.corrected, term.weight = i, own.corrected, own.weight
            i = graph.claims.active[i].next_in_task


@kernel
def _explain(
    graph: Graph,
    calibration: Calibration,
    settings: Settings,
    slots: Ints,
    terms: Table,
) -> None:
    """The terms of the task step's weighted mean, z = sum u lam (y - h) / sum u lam."""
    crowd, stop = calibration.crowd[0], 0
    multiplicative, offset = settings.multiplicative, settings.offset
    for t in slots:
        task, leader = graph.tasks.rows[t], group_of(graph, t)
        z, v = task.z, task.v
        shift = graph.workers.groups[leader].shift
        shift -= shared_error(crowd, calibration.groups[leader], task.z + shift, 0.0)[0]
        start, total, i = stop, 0.0, task.head
        stop = k = start + task.claims
        while i:  # from the newest
            claim = graph.claims.active[i]
            if not math.isnan(claim.value):
                k -= 1
                worker, term = graph.workers.rows[claim.worker], terms[k]
                y = to_scale(claim.value, multiplicative, offset) - worker.h
                term.claim, term.weight = i, worker.lam
                term.corrected = from_scale(y + shift, multiplicative, offset)
                if task.mostly_zero:
                    term.corrected, term.weight = claim.value, claim.value == 0
                elif settings.robust:
                    squared = robust.scaled_error(y - z, worker.lam, v + worker.vh)
                    term.weight *= robust.tail_weight(task.g * squared)
                total += term.weight
            i = claim.next_in_task
        share = _share_of_claims(task, settings, total)
        for k in range(start, stop):
            terms[k].weight *= share / total if total else 0.0


@helper
def _share_of_claims(task: Row, settings: Settings, precision: float) -> float:
    """The claims' share of a truth. The rest is the prior's, or the known answer's."""
    if task.answer or task.mostly_zero:
        return 0.0 if task.answer else 1.0
    return 1.0 if settings.robust else float(precision * task.v)
