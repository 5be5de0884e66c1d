"""How a task's claims add up to its truth."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME, explained_schema
from qtf_stream.engine.results.estimates import calibrated, from_claims
from qtf_stream.engine.results.tables import FLAG_NAMES
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import pending
from qtf_stream.engine.store.schema import NONE, TERM, Calibration, Graph, Priors, Settings
from qtf_stream.model import robust
from qtf_stream.model.crowds.copying import Claims
from qtf_stream.model.crowds.hedge import model_share
from qtf_stream.model.crowds.voices import MUTED, is_heard
from qtf_stream.model.intervals import within
from qtf_stream.model.numeric.arrays import Floats, Ints, Row, Slots, Table
from qtf_stream.model.numeric.jit import helper, kernel
from qtf_stream.model.scales import from_scale

MOST_OF_A_WORKER = 20_000  # claims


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
    a, (rows, starts) = store.arrays, store.rows_of(slots)
    claims, times = a.claims.active.take(rows), a.claims.details["time"][rows]
    if store.options.tracking:  # which leaves its terms with the claims
        a.reserve(terms=a.counters.active)
        terms = a.claims.terms.take(rows)
    else:
        terms, by = np.zeros(len(rows), TERM), claims["worker"].astype(np.uint32)
        terms["corrected"], held = claims["value"], Claims(starts, by, store.scaled(rows))
        parts = a.graph, a.calibration, a.settings, a.priors
        _explain(*parts, slots.astype(np.int64), held, np.zeros(1), terms)
        terms["flag"] = a.workers.rows["flag"][by]
    limits = within(*store.options.limits, store.capacities(claims["task"]))
    named = pa.array(claims["worker"], mask=store.is_anonymous(claims["worker"]))
    unknown = None if fitted else np.ones(len(terms), bool)
    published = a.published.truths.take(claims["task"])
    columns = store.task_columns(claims["task"]) | {
        "worker": store.workers.names(named),
        "value": pa.array(claims["value"]),
        "time": pa.array(times, TIME, mask=times == NO_TIME),
        "corrected": pa.array(np.clip(terms["corrected"], *limits), mask=unknown),
        "weight": pa.array(terms["weight"], mask=unknown),
        "flag": FLAG_NAMES.take(terms["flag"]),
        "truth": pa.array(published["truth"], mask=~published["shown"]),
    }
    return pa.table(columns).select(explained_schema(bool(store.options.window)).names)


def explain_worker(store: ClaimStore, worker: str, fitted: bool) -> pa.Table:
    """As `explain`, for the last claims that a worker has in memory."""
    (slot,) = store.workers.find(pa.array([worker], TEXT))
    tasks = store.arrays.claims.active["task"][store.rows_by(int(slot))[-MOST_OF_A_WORKER:]]
    return explain(store, np.unique(tasks), fitted).filter(pc.field("worker") == worker)


@kernel
def _explain(
    graph: Graph,
    calibration: Calibration,
    settings: Settings,
    priors: Priors,
    slots: Ints,
    claims: Claims,
    quantiles: Floats,
    terms: Table,
) -> None:
    """The terms of the task step's weighted mean, z = sum u lam (y - h) / sum u lam.

    The share of a truth that is the median's goes to the middle claims, uncorrected.
    """
    workers = graph.workers.rows
    for k, t in enumerate(slots):
        task, start, stop = graph.tasks.rows[t], claims.starts[k], claims.starts[k + 1]
        y, by, own = claims.y[start:stop], claims.by[start:stop], terms[start:stop]
        total = _weigh(task, y, by, workers, settings, own)
        if task.mostly_zero or not total:
            for term in own:
                term.weight /= total if total and not task.answer else math.inf
            continue
        found = from_claims(graph, settings, priors, quantiles, t)
        z, _, exactness = calibrated(graph, calibration, settings, found, t)
        level = robust.level_of(graph.workers.groups[found.group])
        # Under the paper's methods, the rest is the prior's.
        share = model_share(task.voices) * (1 - exactness) if settings.robust else total * task.v
        below = _nearest(task, -1, y, by, workers, settings.s0)
        above = _nearest(task, 1, y, by, workers, settings.s0)
        for i, term in enumerate(own):
            modelled = weight = share * term.weight / total
            if settings.robust and _in_median(i, y, by, workers, settings.s0):
                weight += (
                    (1 - share)
                    * ((y[i] == below[0]) / below[1] + (y[i] == above[0]) / above[1])
                    / 2
                )
            bias = (workers[by[i]].h - level) * (modelled / weight if weight else 1.0)
            corrected = y[i] - bias + (1 - exactness) * (z - found.z)
            term.corrected = from_scale(corrected, settings.multiplicative, settings.offset)
            term.weight = 0.0 if task.answer else weight


@helper
def _weigh(
    task: Row, y: Floats, by: Slots, workers: Table, settings: Settings, terms: Table
) -> float:
    """Set the claims' weights in the model, and return their sum."""
    total = 0.0
    for i, term in enumerate(terms):
        worker = workers[by[i]]
        term.weight = term.corrected == 0 if task.mostly_zero else worker.lam
        if settings.robust and not task.mostly_zero:
            squared = robust.scaled_error(y[i] - worker.h - task.z, worker.lam, task.v + worker.vh)
            term.weight *= robust.tail_weight(task.g * squared) * is_heard(
                i, y, by, workers, settings.s0
            )
        total += term.weight
    return total


@helper
def _in_median(i: int, y: Floats, by: Slots, workers: Table, s0: float) -> bool:
    for w in by[: len(by) if workers[by[i]].roles & MUTED else 0]:
        if not workers[w].roles & MUTED:
            return False
    return is_heard(i, y, by, workers, s0)


@helper
def _nearest(
    task: Row, side: int, y: Floats, by: Slots, workers: Table, s0: float
) -> tuple[float, int]:
    """The value of the middle claims on one side of the median, and how many there are."""
    value, count = side * math.inf, 1
    for i in range(len(y)):
        if side * task.median <= side * y[i] <= side * value and _in_median(i, y, by, workers, s0):
            value, count = y[i], 1 + count * (y[i] == value)
    return value, count
