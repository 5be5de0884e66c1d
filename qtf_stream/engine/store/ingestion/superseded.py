"""The claims that lost to an active one under the repeats rule.

They are on a list, the newest first, and in a skew heap, whose root is next in line to count. A
withdrawn one is only blanked, and leaves the heap when it reaches the root.
"""

import math

from qtf_stream.engine.options import REPEATS
from qtf_stream.engine.store.schema import Claims
from qtf_stream.model.numeric.arrays import Row, Table
from qtf_stream.model.numeric.jit import helper

LAST, FIRST, ALL, MEAN = map(REPEATS.index, ("last", "first", "all", "mean"))


@helper
def beats(time: int, rank: int, other_time: int, other_rank: int, repeats: int) -> bool:
    if time == other_time:
        return rank > other_rank
    return (time > other_time) != (repeats == FIRST)


@helper
def supersede(
    claims: Claims,
    counters: Row,
    repeats: int,
    i: int,
    value: float,
    time: int,
    key: int,
    rank: int,
) -> int:
    """Keep a claim among those that have lost to the active row i. Returns its row."""
    row, losers, first = int(counters.superseded), claims.superseded, claims.details[i].superseded
    counters.superseded += 1
    loser = losers[row]
    loser.value, loser.time, loser.id, loser.rank, loser.active = value, time, key, rank, i
    loser.next, claims.details[i].superseded = first, row
    loser.best = merge(losers, losers[first].best, row, repeats)
    if key:
        claims.by_id[key] = -row
    return row


@helper
def runner_up(claims: Claims, repeats: int, i: int) -> int:
    """The row of the best claim left of those that lost to the active row i, or 0."""
    losers = claims.superseded
    first = losers[claims.details[i].superseded]
    while first.best and math.isnan(losers[first.best].value):
        first.best = merge(losers, losers[first.best].left, losers[first.best].right, repeats)
    if not first.best:
        claims.details[i].superseded = 0
    return int(first.best)


@helper
def merge(losers: Table, one: int, other: int, repeats: int) -> int:
    """Make one heap of two, either of which may be empty. Returns its root."""
    root = parent = 0
    while one or other:
        a, b = losers[one], losers[other]
        if not one or (other and beats(b.time, b.rank, a.time, a.rank, repeats)):
            one, other = other, one
        if parent:
            losers[parent].left = one
        else:
            root = one
        if not other:
            break
        parent, one = one, losers[one].right
        losers[parent].right = losers[parent].left
    return root
