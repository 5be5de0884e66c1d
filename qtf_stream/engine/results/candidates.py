"""The open tasks on which one worker's answer would help most."""

import math

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.results.tables import truths_of
from qtf_stream.engine.results.targets import is_done
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import NONE, OPEN, Graph, Priors, Settings
from qtf_stream.model.numeric.arrays import Floats, Row, Table
from qtf_stream.model.numeric.jit import inline, kernel

GAIN = "gain"  # a further column: the fall in the task's standard error that is to be expected
EXCLUDED = -1.0


def best(store: ClaimStore, worker: str, count: int) -> pa.Table:
    """So many rows of truths, in no order."""
    a, (slot,) = store.arrays, store.workers.find(pa.array([worker], TEXT))
    gains, about = np.empty(store.tasks.size), (int(slot), store.options.robust)
    _find_gains(a.graph, a.published.truths, a.settings, a.priors, *about, gains)
    slots = np.flatnonzero(gains != EXCLUDED)
    if count < len(slots):
        slots = np.sort(slots[np.argpartition(-gains[slots], count)[:count]])
    return (
        truths_of(store, slots).drop_columns("deleted").append_column(GAIN, pa.array(gains[slots]))
    )


@kernel
def _find_gains(
    graph: Graph,
    rows: Table,
    settings: Settings,
    priors: Priors,
    w: int,
    robust: bool,
    gains: Floats,
) -> None:
    noise, doubt = priors.s2, priors.tau2  # a newcomer is taken to be ordinary
    if w != NONE and graph.workers.rows[w].lam:
        noise, doubt = 1 / graph.workers.rows[w].lam, graph.workers.rows[w].vh
    for t in range(len(gains)):
        task, row = graph.tasks.rows[t], rows[t]
        width = row.upper - row.lower
        done = is_done(settings, row.truth, width) and (robust or row.claims > 1)
        if done or task.answer or task.stage != OPEN or not (row.claims and task.claims):
            gains[t] = EXCLUDED
            continue
        if settings.robust and task.v:
            error, share = math.sqrt(task.v), task.v / (noise / task.g + doubt)
            error *= abs(row.truth) + settings.offset if settings.multiplicative else 1.0
        else:  # the other models are judged by their rows alone
            error, share = math.sqrt(max(width**2 - row.least_width**2, 0.0)), 1 / row.claims
        gains[t] = error * (1 - 1 / math.sqrt(1 + share)) / _unit(settings, row)
    i = 0 if w == NONE else graph.workers.rows[w].head
    while i:
        if not math.isnan(graph.claims.active[i].value):
            gains[graph.claims.active[i].task] = EXCLUDED
        i = graph.claims.active[i].next_in_worker


@inline
def _unit(settings: Settings, row: Row) -> float:
    """Errors are relative if the target is or, with no target, if the scale is multiplicative."""
    relative = settings.target_share > 0 or (settings.multiplicative and not settings.target_width)
    return float(abs(row.truth) + settings.offset or 1.0) if relative else 1.0
