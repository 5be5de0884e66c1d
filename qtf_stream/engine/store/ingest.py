"""Applying rows: the repeats rule, corrections by id, and retractions.

A claim's *address* is its active row, or minus its superseded row, or 0 if it is not held.
Under `mean`, every claim is a superseded row, and their active row holds the mean.
"""

import math
from typing import NamedTuple

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.options import REPEATS
from qtf_stream.engine.store.claim_lists import SCAN_LIMIT, find_row, insert, new_row, remove
from qtf_stream.engine.store.groups import group_of, join
from qtf_stream.engine.store.schema import Claims, Graph, Settings, Statistics, Windows
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Table
from qtf_stream.model.numeric.jit import helper, inline, kernel, prefetch

LAST, FIRST, ALL, MEAN = map(REPEATS.index, ("last", "first", "all", "mean"))
AHEAD = 8  # memory is prefetched for the row that is this far ahead


class Rows(NamedTuple):
    """A `ClaimBatch` with its names encoded as slots. Claim ids count from 1, and 0 is none."""

    task: Ints
    worker: Ints
    id: Ints
    value: Floats
    time: Ints
    retract: Bools


@kernel
def ingest(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, rows: Rows, at: int
) -> int:
    """Apply the rows from `at` on, until done or short of room. Returns the next row."""
    claims, tasks, workers, counters = graph
    for k in range(at, len(rows.task)):
        if counters.superseded == len(claims.superseded) or pairs_are_full(counters, claims.pairs):
            return k
        if k + 2 * AHEAD < len(rows.task):
            prefetch(tasks.rows, rows.task[k + 2 * AHEAD])
            prefetch(claims.active, tasks.rows[rows.task[k + AHEAD]].head)
        address = claims.by_id[rows.id[k]]
        if rows.retract[k]:
            if not rows.id[k]:
                address = _find_retracted(graph, rows, k, settings.repeats)
            _withdraw(graph, statistics, windows, settings, address)
            counters.retracted += 1
            counters.garbage += 1
            continue
        if address:
            counters.garbage += 1
            if _is_redelivery(claims, workers.rows, address, rows, k):
                counters.repeated += 1
                continue
            _withdraw(graph, statistics, windows, settings, address)
        if _add(graph, statistics, windows, settings, rows, k) and not address:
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
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, rows: Rows, k: int
) -> bool:
    """Add row k under the repeats rule. Returns whether it is its worker's first on its task."""
    claims, counters, t, w = graph.claims, graph.counters, rows.task[k], rows.worker[k]
    value, time, key = rows.value[k], rows.time[k], rows.id[k]
    task = graph.tasks.rows[t]
    task.last = max(task.last, time) if task.listed else time
    counters.oldest = min(counters.oldest, task.last)
    i = 0 if settings.repeats == ALL else find_row(graph, t, w)
    if not i:
        if task.head and settings.robust and settings.warm:
            join(graph, statistics, w, group_of(graph, t))
        i = new_row(graph, t, w)
    first = math.isnan(claims.active[i].value)
    if settings.repeats == MEAN:
        _add_to_mean(graph, statistics, windows, settings, i, rows, k)
        return first
    if not first:
        held, arrival = claims.details[i], counters.repeated + 1
        sign = 1 if settings.repeats == LAST else -1
        if not _beats(time, sign, held.time, 0, settings.repeats):
            _supersede(claims, counters, i, value, time, key, sign * arrival)
            return False
        former = claims.active[i].value
        remove(graph, statistics, windows, settings, i)
        # The old claim outranks all those that it had superseded.
        _supersede(claims, counters, i, former, held.time, held.id, arrival)
    insert(graph, windows, settings, i, value, time, key)
    return first


@helper
def _add_to_mean(
    graph: Graph,
    statistics: Statistics,
    windows: Windows,
    settings: Settings,
    i: int,
    rows: Rows,
    k: int,
) -> None:
    claims, value, time = graph.claims, rows.value[k], rows.time[k]
    mean, latest, count = value, time, 1
    if not math.isnan(claims.active[i].value):
        mean, held = claims.active[i].value, claims.details[i]
        latest, count = max(time, held.time), claims.superseded[held.superseded].rank + 1
        remove(graph, statistics, windows, settings, i)
    _supersede(claims, graph.counters, i, value, time, rows.id[k], count)
    insert(graph, windows, settings, i, _next_mean(mean, value, count), latest, 0)


@helper
def _take_mean(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, i: int
) -> None:
    """Work out an active row again, from those of its claims that are left."""
    held, members = graph.claims.details[i], graph.claims.superseded
    remove(graph, statistics, windows, settings, i)
    mean, latest, count, row = 0.0, NO_TIME, 0, held.superseded
    while row:
        if not math.isnan(members[row].value):
            count += 1
            mean, latest = (
                _next_mean(mean, members[row].value, count),
                max(latest, members[row].time),
            )
        row = members[row].next
    left, row = count, held.superseded
    while row:
        members[row].rank = left
        left -= not math.isnan(members[row].value)
        row = members[row].next
    if count:
        insert(graph, windows, settings, i, mean, latest, 0)
    else:
        held.superseded = 0


@inline
def _next_mean(mean: float, value: float, count: int) -> float:
    """The mean of claims that are all equal is exactly that number, so it can still tie."""
    return mean + (value - mean) / count


@helper
def _beats(time: int, rank: int, other_time: int, other_rank: int, repeats: int) -> bool:
    if time == other_time:
        return rank > other_rank
    return (time > other_time) == (repeats == LAST)


@helper
def _supersede(
    claims: Claims, counters: Row, i: int, value: float, time: int, key: int, rank: int
) -> None:
    """Keep a claim on the list of those that have lost to the active row i."""
    row = counters.superseded
    counters.superseded += 1
    loser = claims.superseded[row]
    loser.value, loser.time, loser.id, loser.rank, loser.active = value, time, key, rank, i
    loser.next, claims.details[i].superseded = claims.details[i].superseded, row
    if key:
        claims.by_id[key] = -row


@helper
def _withdraw(
    graph: Graph, statistics: Statistics, windows: Windows, settings: Settings, address: int
) -> None:
    """Drop the claim at an address. If it was active, the runner-up takes its place."""
    claims, repeats = graph.claims, settings.repeats
    if address < 0:
        claims.by_id[claims.superseded[-address].id] = 0
        claims.superseded[-address].value = math.nan
        if repeats == MEAN:
            _take_mean(graph, statistics, windows, settings, claims.superseded[-address].active)
    elif address > 0:
        remove(graph, statistics, windows, settings, address)
        best, row = claims.superseded[0], claims.details[address].superseded
        while row:
            rival = claims.superseded[row]
            if not math.isnan(rival.value) and (
                not best.active or _beats(rival.time, rival.rank, best.time, best.rank, repeats)
            ):
                best = rival
            row = rival.next
        if best.active:
            insert(graph, windows, settings, address, best.value, best.time, best.id)
            best.value = math.nan
        else:
            claims.details[address].superseded = 0


@helper
def _same_worker(workers: Table, one: int, other: int) -> bool:
    return one == other or bool(workers[one].anonymous and workers[other].anonymous)


@helper
def _is_redelivery(claims: Claims, workers: Table, address: int, rows: Rows, k: int) -> bool:
    """Whether row k is the very claim that is already held under its id."""
    if address > 0:
        claim = claims.active[address]
        value, time = claim.value, claims.details[address].time
    else:
        loser = claims.superseded[-address]
        claim, value, time = claims.active[loser.active], loser.value, loser.time
    same = value == rows.value[k] and time == rows.time[k] and claim.task == rows.task[k]
    return bool(same and _same_worker(workers, claim.worker, rows.worker[k]))


@helper
def _matches(rows: Rows, k: int, value: float, time: int) -> bool:
    """Whether a claim has the value and the time that a retraction gives, if it gives them."""
    same_value = math.isnan(rows.value[k]) or rows.value[k] == value
    same_time = rows.time[k] == NO_TIME or rows.time[k] == time
    return bool(same_value and same_time and not math.isnan(value))


@helper
def _find_retracted(graph: Graph, rows: Rows, k: int, repeats: int) -> int:
    """The address of the claim that a retraction without an id means.

    Of the worker's claims on the task, it is the newest that the row matches, or failing
    that the one that counts. An anonymous claim has to match.
    """
    claims, workers, t, w = graph.claims, graph.workers.rows, rows.task[k], rows.worker[k]
    if repeats == MEAN:
        return -_find_in_means(graph, rows, k)
    if repeats == ALL or workers[w].anonymous:
        newest, i = 0, graph.tasks.rows[t].head
        while i:
            claim = claims.active[i]
            if not math.isnan(claim.value) and _same_worker(workers, claim.worker, w):
                if _matches(rows, k, claim.value, claims.details[i].time):
                    return int(i)
                if not (newest or workers[w].anonymous):
                    newest = i
            i = claim.next_in_task
        return int(newest)
    i = find_row(graph, t, w)
    if not i or math.isnan(claims.active[i].value):
        return 0
    if _matches(rows, k, claims.active[i].value, claims.details[i].time) and (
        repeats == LAST or math.isnan(rows.value[k])
    ):
        return i
    row = claims.details[i].superseded
    while row and not _matches(rows, k, claims.superseded[row].value, claims.superseded[row].time):
        row = claims.superseded[row].next
    return -int(row) if row else i


@helper
def _find_in_means(graph: Graph, rows: Rows, k: int) -> int:
    """The worker's newest claim that row k matches or, failing that, its newest."""
    claims, workers, t, w = graph.claims, graph.workers.rows, rows.task[k], rows.worker[k]
    newest, anonymous = 0, workers[w].anonymous
    i = graph.tasks.rows[t].head if anonymous else find_row(graph, t, w)
    while i:
        row = claims.details[i].superseded * _same_worker(workers, claims.active[i].worker, w)
        while row:
            member = claims.superseded[row]
            if _matches(rows, k, member.value, member.time):
                return int(row)
            if not (newest or anonymous or math.isnan(member.value)):
                newest = row
            row = member.next
        i = claims.active[i].next_in_task if anonymous else 0
    return int(newest)
