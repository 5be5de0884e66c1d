"""Applying rows: the repeats rule, corrections by id, and retractions."""

import math
from typing import NamedTuple

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.options import REPEATS
from qtf_stream.engine.store.claims import SCAN_LIMIT, find_say, new_say, seat, vacate
from qtf_stream.engine.store.schema import State
from qtf_stream.model.numeric.arrays import Bools, Floats, Ints
from qtf_stream.model.numeric.jit import helper, inline, kernel, prefetch

LAST, ALL = REPEATS.index("last"), REPEATS.index("all")
AHEAD = 8  # rows


class Rows(NamedTuple):
    """A `ClaimBatch` with its ids encoded. Claim ids count from 1, and 0 is none."""

    task: Ints
    worker: Ints
    id: Ints
    value: Floats
    time: Ints
    retract: Bools


@kernel
def ingest(s: State, rows: Rows, start: int, repeats: int) -> int:
    """Apply rows from `start`, until done or short of room. Returns the next row."""
    counts = s.counts[0]
    for row in range(start, len(rows.task)):
        if counts.superseded == len(s.superseded) or pairs_are_full(counts.pairs, s.pairs):
            return row
        if row + 2 * AHEAD < len(rows.task):
            prefetch(s.tasks, rows.task[row + 2 * AHEAD])
            prefetch(s.says, s.tasks[rows.task[row + AHEAD]].head)
        where = s.by_id[rows.id[row]]
        if rows.retract[row]:
            if not rows.id[row]:
                where = _find_claim(s, rows, row, repeats)
            _remove(s, where, repeats)
            counts.retracted += 1
            counts.garbage += 1
            continue
        if where:
            counts.garbage += 1
            if _is_redelivery(s, where, rows, row):
                counts.repeated += 1
                continue
            _remove(s, where, repeats)
        if _add(s, rows, row, repeats) and not where:
            counts.accepted += 1
        else:
            counts.repeated += 1
    return len(rows.task)


@inline
def pairs_are_full(used: int, pairs: Ints) -> bool:
    """One row can bring a whole task's says into the table."""
    return 3 * (used + SCAN_LIMIT + 1) > 2 * len(pairs)


@inline
def _add(s: State, rows: Rows, row: int, repeats: int) -> bool:
    """Returns whether the worker had no say on the task until now."""
    task, worker = rows.task[row], rows.worker[row]
    value, time, claim_id = rows.value[row], rows.time[row], rows.id[row]
    i = 0 if repeats == ALL else find_say(s, task, worker)
    if not i:
        i = new_say(s, task, worker)
    first = math.isnan(s.says[i].value)
    if not first:
        held, arrival = s.details[i], s.counts[0].repeated + 1
        sign = 1 if repeats == LAST else -1
        if not _beats(time, sign, held.time, 0, repeats):
            _supersede(s, i, value, time, claim_id, sign * arrival)
            return False
        former = s.says[i].value
        vacate(s, i)
        _supersede(s, i, former, held.time, held.id, arrival)  # it beat all those before it
    seat(s, i, value, time, claim_id)
    return first


@helper
def _beats(time: int, rank: int, other_time: int, other_rank: int, repeats: int) -> bool:
    if time == other_time:
        return rank > other_rank
    return (time > other_time) == (repeats == LAST)


@helper
def _supersede(s: State, i: int, value: float, time: int, claim_id: int, rank: int) -> None:
    k = s.counts[0].superseded
    s.counts[0].superseded += 1
    loser = s.superseded[k]
    loser.value, loser.time, loser.id, loser.rank, loser.say = value, time, claim_id, rank, i
    loser.next, s.details[i].superseded = s.details[i].superseded, k
    if claim_id:
        s.by_id[claim_id] = -k


@helper
def _remove(s: State, where: int, repeats: int) -> None:
    """Forget a claim. If it had the say, the runner-up takes it."""
    if where < 0:
        s.by_id[s.superseded[-where].id] = 0
        s.superseded[-where].value = math.nan
    elif where > 0:
        vacate(s, where)
        best, k = s.superseded[0], s.details[where].superseded
        while k:
            rival = s.superseded[k]
            if not math.isnan(rival.value) and (
                not best.say or _beats(rival.time, rival.rank, best.time, best.rank, repeats)
            ):
                best = rival
            k = rival.next
        if best.say:
            seat(s, where, best.value, best.time, best.id)
            best.value = math.nan
        else:
            s.details[where].superseded = 0


@helper
def _same_worker(s: State, one: int, other: int) -> bool:
    return one == other or bool(s.workers[one].anonymous and s.workers[other].anonymous)


@helper
def _is_redelivery(s: State, where: int, rows: Rows, row: int) -> bool:
    if where > 0:
        say, value, time = s.says[where], s.says[where].value, s.details[where].time
    else:
        loser = s.superseded[-where]
        say, value, time = s.says[loser.say], loser.value, loser.time
    return bool(
        value == rows.value[row]
        and time == rows.time[row]
        and say.task == rows.task[row]
        and _same_worker(s, say.worker, rows.worker[row])
    )


@helper
def _describes(rows: Rows, row: int, value: float, time: int) -> bool:
    """Whether a claim has the value and the time that a retraction gives, if it gives them."""
    return (
        not math.isnan(value)
        and (math.isnan(rows.value[row]) or rows.value[row] == value)
        and (rows.time[row] == NO_TIME or rows.time[row] == time)
    )


@helper
def _find_claim(s: State, rows: Rows, row: int, repeats: int) -> int:
    """Where the claim is that a retraction without an id means, as in `by_id`.

    Of the worker's claims on the task, it is the newest that the row describes, or failing
    that the one that counts. An anonymous claim must be described.
    """
    task, worker = rows.task[row], rows.worker[row]
    anonymous = s.workers[worker].anonymous
    if repeats == ALL or anonymous:
        newest, i = 0, s.tasks[task].head
        while i:
            say = s.says[i]
            if not math.isnan(say.value) and _same_worker(s, say.worker, worker):
                if _describes(rows, row, say.value, s.details[i].time):
                    return int(i)
                if not (newest or anonymous):
                    newest = i
            i = say.next_in_task
        return int(newest)
    i = find_say(s, task, worker)
    if not i or math.isnan(s.says[i].value):
        return 0
    if _describes(rows, row, s.says[i].value, s.details[i].time) and (
        repeats == LAST or math.isnan(rows.value[row])
    ):
        return i
    k = s.details[i].superseded
    while k and not _describes(rows, row, s.superseded[k].value, s.superseded[k].time):
        k = s.superseded[k].next
    return -int(k) if k else i
