"""Applying rows: the repeats rule, corrections by id, and retractions.

Under `mean`, every claim is a superseded row, and their active row holds the mean.
"""

import math
from typing import NamedTuple

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.claim_lists import SCAN_LIMIT, find_row, insert, new_row, remove
from qtf_stream.engine.store.groups import group_of, join
from qtf_stream.engine.store.ingestion import matching
from qtf_stream.engine.store.ingestion.matching import author_of, claim_at, note_claim
from qtf_stream.engine.store.ingestion.superseded import (
    ALL,
    LAST,
    MEAN,
    beats,
    runner_up,
    supersede,
)
from qtf_stream.engine.store.schema import Graph, Matches, Settings, Statistics, Windows
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row
from qtf_stream.model.numeric.jit import helper, inline, kernel, prefetch

AHEAD = 8  # memory is prefetched for the row that is this far ahead


class Rows(NamedTuple):
    """A `ClaimBatch` with its names encoded as slots. Claim ids count from 1, and 0 is none."""

    task: Ints
    worker: Ints
    id: Ints
    value: Floats
    time: Ints
    retract: Bools
    stale: Ints  # filled in with the active row whose mean each has taken a claim out of


@kernel
def ingest(
    graph: Graph,
    statistics: Statistics,
    windows: Windows,
    settings: Settings,
    matches: Matches,
    rows: Rows,
    at: int,
) -> int:
    """Apply the rows from `at` on, until done or short of room. Returns the next row."""
    claims, tasks, _, counters = graph
    for k in range(at, len(rows.task)):
        if counters.superseded == len(claims.superseded) or pairs_are_full(counters, claims.pairs):
            return k
        if k + 2 * AHEAD < len(rows.task):
            prefetch(tasks.rows, rows.task[k + 2 * AHEAD])
            prefetch(claims.active, tasks.rows[rows.task[k + AHEAD]].head)
        address = int(claims.by_id[rows.id[k]])
        if rows.retract[k] and not rows.id[k]:
            described = rows.task[k], rows.worker[k], rows.value[k], rows.time[k]
            address = matching.find_retracted(graph, matches, settings.repeats, *described)
            if address == matching.NO_ROOM:
                return k
        counters.garbage += rows.retract[k] or address != 0
        if address and not rows.retract[k] and _is_redelivery(graph, address, rows, k):
            counters.repeated += 1
            continue
        if address:
            rows.stale[k] = _withdraw(graph, statistics, windows, settings, address)
        if rows.retract[k]:
            counters.retracted += 1
        elif _add(graph, statistics, windows, settings, matches, rows, k) and not address:
            counters.accepted += 1
        else:
            counters.repeated += 1
    return len(rows.task)


@inline
def pairs_are_full(counters: Row, pairs: Ints) -> bool:
    """Whether the hash table lacks room for a whole task's claims, which one row can bring."""
    return bool(3 * (counters.pairs + SCAN_LIMIT + 1) > 2 * len(pairs))


@inline
def _add(
    graph: Graph,
    statistics: Statistics,
    windows: Windows,
    settings: Settings,
    matches: Matches,
    rows: Rows,
    k: int,
) -> bool:
    """Add row k under the repeats rule. Returns whether it is its worker's first on its task."""
    claims, counters, t, w = graph.claims, graph.counters, rows.task[k], rows.worker[k]
    value, time, key, repeats = rows.value[k], rows.time[k], rows.id[k], settings.repeats
    task = graph.tasks.rows[t]
    task.last = max(task.last, time) if task.listed else time
    counters.oldest = min(counters.oldest, task.last)
    graph.workers.rows[w].last = max(graph.workers.rows[w].last, time)
    i = 0 if repeats == ALL else find_row(graph, t, w)
    if not i:
        if task.head and settings.robust and settings.warm:
            join(graph, statistics, w, group_of(graph, t))
        i = new_row(graph, t, w)
    former, held, address = claims.active[i].value, claims.details[i], 0
    first, arrival, sign = math.isnan(former), counters.repeated + 1, 1 if repeats == LAST else -1
    if repeats == MEAN:
        count = 1 if first else claims.superseded[held.superseded].rank + 1
        address = -supersede(claims, counters, repeats, i, value, time, key, count)
        if not first:
            remove(graph, statistics, windows, settings, i)
            value, time = _next_mean(former, value, count), max(time, held.time)
        insert(graph, windows, settings, i, value, time, 0)
    elif first:
        insert(graph, windows, settings, i, value, time, key)
        address = i * matching.stands_alone(graph, repeats, w)
    elif beats(time, sign, held.time, 0, repeats):
        remove(graph, statistics, windows, settings, i)
        # The old claim outranks all those that it had superseded.
        address = -supersede(claims, counters, repeats, i, former, held.time, held.id, arrival)
        insert(graph, windows, settings, i, value, time, key)
    else:
        address = -supersede(claims, counters, repeats, i, value, time, key, sign * arrival)
    if address:
        note_claim(graph, matches, t, address)
    return first


@kernel
def take_means(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, stale: Ints
) -> None:
    """Work out these active rows again. Subtracting a wild claim would leave rounding behind."""
    members = graph.claims.superseded
    for i in stale:
        if math.isnan(graph.claims.active[i].value):
            continue
        mean, latest, count, row = 0.0, NO_TIME, 0, graph.claims.details[i].superseded
        while row:
            if not math.isnan(members[row].value):
                count += 1
                mean = _next_mean(mean, members[row].value, count)
                latest = max(latest, members[row].time)
            row = members[row].next
        row = graph.claims.details[i].superseded
        while row:
            members[row].rank = count
            count -= not math.isnan(members[row].value)
            row = members[row].next
        remove(graph, statistics, windows, settings, i)
        insert(graph, windows, settings, i, mean, latest, 0)


@inline
def _next_mean(mean: float, value: float, count: int) -> float:
    """The mean of claims that are all equal is exactly that number, so it can still tie."""
    return mean + (value - mean) / count


@helper
def _withdraw(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, address: int
) -> int:
    """Drop a claim. Any runner-up takes its place. Returns an active row whose mean is stale."""
    claims, repeats = graph.claims, settings.repeats
    if address > 0:
        remove(graph, statistics, windows, settings, address)
        row = runner_up(claims, repeats, address)
        if row:
            best = claims.superseded[row]
            insert(graph, windows, settings, address, best.value, best.time, best.id)
            best.value = math.nan
        return 0
    loser = claims.superseded[-address]
    claims.by_id[loser.id], loser.value = 0, math.nan
    if repeats == MEAN and not runner_up(claims, repeats, loser.active):
        remove(graph, statistics, windows, settings, loser.active)
    return int(loser.active) if repeats == MEAN else 0


@helper
def _is_redelivery(graph: Graph, address: int, rows: Rows, k: int) -> bool:
    """Whether row k is the very claim that is already held under its id."""
    i, value, time = claim_at(graph.claims, address)
    claim = graph.claims.active[i]
    same = value == rows.value[k] and time == rows.time[k] and claim.task == rows.task[k]
    return bool(same and author_of(graph, claim.worker) == author_of(graph, rows.worker[k]))
