"""Finding the claim that a retraction without an id means, in constant time.

The first such retraction on a task puts the task's claims in a hash table. Each claim is there
under four keys, as a retraction may give its value, its time, both or neither. A withdrawn claim's
entries are dropped when they are next met.

A claim's *address* is its active row, or minus its superseded row, or 0 if it is not held.
"""

import math

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.claim_lists import find_row
from qtf_stream.engine.store.ids import scramble
from qtf_stream.engine.store.ingestion.superseded import ALL, FIRST, LAST
from qtf_stream.engine.store.schema import NONE, Claims, Graph, Matches
from qtf_stream.model.numeric.arrays import Row
from qtf_stream.model.numeric.jit import helper, inline

NO_ROOM = np.iinfo(np.int32).max  # in place of an address
KEYS = 4


@helper
def find_retracted(
    graph: Graph, matches: Matches, repeats: int, t: int, w: int, value: float, time: int
) -> int:
    """The worker's newest claim on the task with this value and time, each of which may be absent.

    Failing that, it is the one that counts, or else the newest. An anonymous claim has to match.
    """
    claims, author, winner = graph.claims, author_of(graph, w), 0
    if author != NONE and repeats in (LAST, FIRST):
        winner = find_row(graph, t, w)
        if not winner or math.isnan(claims.active[winner].value):
            return 0
        is_newest = repeats == LAST or math.isnan(value)
        if not claims.details[winner].superseded or (
            is_newest and _fits(claims, winner, value, time)
        ):
            return winner
    if not graph.tasks.rows[t].indexed:
        _index_task(graph, matches, repeats, t)
    if graph.counters.entries >= len(matches.entries):
        return NO_ROOM
    found = _look_up(graph, matches, t, author, value, time) or winner
    if found or author == NONE:
        return found
    return _look_up(graph, matches, t, author, math.nan, NO_TIME)


@inline
def note_claim(graph: Graph, matches: Matches, t: int, address: int) -> None:
    """Index a task's claim at its new address, if its others are indexed."""
    if graph.tasks.rows[t].indexed:
        _link(graph, matches, _add_entries(graph.counters, matches, address))


@inline
def stands_alone(graph: Graph, repeats: int, w: int) -> bool:
    """Whether this worker's active claims are indexed. Otherwise, `find_row` gives the only one."""
    return bool(repeats == ALL or (repeats in (LAST, FIRST) and graph.workers.rows[w].anonymous))


@helper
def _index_task(graph: Graph, matches: Matches, repeats: int, t: int) -> None:
    claims, counters, task = graph.claims, graph.counters, graph.tasks.rows[t]
    start, i = counters.entries + 1, task.head
    while i:
        if stands_alone(graph, repeats, claims.active[i].worker):
            _add_entries(counters, matches, i)
        row = claims.details[i].superseded
        while row:
            _add_entries(counters, matches, -row)
            row = claims.superseded[row].next
        i = claims.active[i].next_in_task
    task.indexed = True
    for first in range(counters.entries + 1 - KEYS, start - 1, -KEYS):  # the oldest goes in first
        _link(graph, matches, first)


@helper
def _add_entries(counters: Row, matches: Matches, address: int) -> int:
    """Returns the first. With no room they are only counted, and the table must be made anew."""
    first = int(counters.entries) + 1
    counters.entries += KEYS
    if counters.entries < len(matches.entries):
        for k in range(KEYS):
            matches.entries[first + k].address = address
    return first


@helper
def _link(graph: Graph, matches: Matches, first: int) -> None:
    if graph.counters.entries >= len(matches.entries):
        return
    i, value, time = claim_at(graph.claims, matches.entries[first].address)
    claim = graph.claims.active[i]
    for k in range(0 if math.isnan(value) else KEYS):
        key = value if k & 1 else math.nan, time if k & 2 else NO_TIME
        cell = _cell(matches, claim.task, author_of(graph, claim.worker), *key)
        matches.entries[first + k].next, matches.heads[cell] = matches.heads[cell], first + k


@helper
def _look_up(graph: Graph, matches: Matches, t: int, author: int, value: float, time: int) -> int:
    cell, entries, before = _cell(matches, t, author, value, time), matches.entries, 0
    at = matches.heads[cell]
    while at:
        address, following = entries[at].address, entries[at].next
        i, held, _ = claim_at(graph.claims, address)
        if not math.isnan(held):
            claim = graph.claims.active[i]
            is_theirs = claim.task == t and author_of(graph, claim.worker) == author
            if is_theirs and _fits(graph.claims, address, value, time):
                return int(address)
            before = at
        elif before:
            entries[before].next = following
        else:
            matches.heads[cell] = following
        at = following
    return 0


@helper
def _cell(matches: Matches, t: int, author: int, value: float, time: int) -> int:
    digits, exponent = math.frexp(math.pi if math.isnan(value) else value)
    code, bits = np.uint64(0), np.int64(digits * 2.0**53) + exponent
    for part in (np.int64(t), np.int64(author), bits, np.int64(time)):
        code = np.uint64(scramble(code ^ np.uint64(part))) << np.uint64(32)
    return int(code >> np.uint64(32)) & (len(matches.heads) - 1)


@helper
def claim_at(claims: Claims, address: int) -> tuple[int, float, int]:
    """Its active row, its value, which is NaN once it has been withdrawn, and its time."""
    if address > 0:
        return address, claims.active[address].value, claims.details[address].time
    loser = claims.superseded[-address]
    return int(loser.active), loser.value, loser.time


@helper
def _fits(claims: Claims, address: int, value: float, time: int) -> bool:
    _, held, since = claim_at(claims, address)
    return (math.isnan(value) or value == held) and time in (NO_TIME, since)


@inline
def author_of(graph: Graph, w: int) -> int:
    """To a retraction, all anonymous workers are one."""
    return NONE if graph.workers.rows[w].anonymous else int(w)
