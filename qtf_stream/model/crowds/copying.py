"""Telling workers who copy each other from workers who agree because they are right.

Each worker has one *suspect*: the worker whose claim is most often nearest to its own. So the cost
grows with the claims, and not with the pairs of workers. The two copy if both of these hold:

- Where either is in a minority, they match far more often than third workers match them.
- Where they match, they are wrong by more than they differ, as the other claims agree in showing.

Members of a large ring may seldom meet. So once some workers are found to copy, they also stand
together as one suspect, called ANYONE, for the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from qtf_stream.model.numeric.arrays import Bools, Floats, Ints, Row, Slots, Table, record
from qtf_stream.model.numeric.jit import helper, inline, kernel
from qtf_stream.model.robust import level_of

FEWEST_CLAIMS, MOST_CLAIMS = 4, 200  # on a task that gives evidence
MINORITY = 0.56  # the largest share of a task's claims that is one: about half
NEAR = 0.25  # claims match if they are this close, in units of sqrt(s0),
# The least chances of a match, and of an exact one. Good workers with like biases match often.
CHANCE_OF_MATCH, CHANCE_OF_TIE = 0.2, 0.007
PRIOR_WORKERS = 3.0  # imagined third workers, who match by chance
FIDELITY = 0.9  # the share of its answers that a copier is taken to copy
SURE = 15.0  # a log likelihood ratio
CAP = 6.0  # on a difference between claims, in the same units
LEAST_CORRELATION, STANDARD_ERRORS = 0.1, 3.0
MOST_GAP = 0.2  # between two copies, squared, as a share of the variance of their error
LEAN = 0.5  # the others may all be off by this much, in the same units
ANYONE = -1  # in place of a name

# A worker's sums. The first three are over the tasks that it shares with its suspect, and the rest
# over its minority claims y that have a match. d is y less another's claim, averaged over those.
EVIDENCE = record(
    ratio="f8",  # the log likelihood ratio of copying
    shared="f8",  # matches with the suspect
    gap="f8",  # the squared differences in those
    matches="f8",
    ties="f8",  # exact matches
    pairs="f8",  # of other claims
    y="f8",
    yy="f8",
    d="f8",
    dd="f8",
    cross="f8",  # the product of d for two different workers
)


class Claims(NamedTuple):
    """Task t has the claims from starts[t] to starts[t + 1]."""

    starts: Ints
    by: Slots
    y: Floats


@inline
def reach_of(s0: float) -> float:
    return NEAR * math.sqrt(s0)


def copies(evidence: Table) -> Bools:
    """Whether each of these workers copies its suspect, or is copied by it.

    A worker is wrong as far as d is correlated from one of the other workers to the next. A steady
    offset counts only if it ties exactly, as sound sensors can have like biases.
    """
    e, n = evidence.view(np.recarray), np.maximum(evidence["matches"], 1e-9)
    offset = (e.d / n) ** 2
    offset = np.where(e.ties > FIDELITY * n, np.minimum(offset, LEAN**2), offset)
    error = e.cross / n - offset  # the variance of its own
    correlation = error / np.maximum(e.dd / n - offset, 1e-9)
    wrong = correlation > np.maximum(LEAST_CORRELATION, STANDARD_ERRORS / np.sqrt(e.pairs + 1))
    together = e.gap < MOST_GAP * error * e.shared
    varied = e.yy / n - (e.y / n) ** 2 > NEAR  # or they merely have the same favourite answer
    return np.asarray((e.ratio > SURE) & wrong & together & varied)


@kernel
def list_matches(
    claims: Claims, workers: Table, lots: Floats, shares: Floats, s0: float, pairs: Ints
) -> int:
    """List each minority claim's worker with that of its nearest match. Returns how many.

    A pair is two slots in one number. Among equal matches it takes the next name after the
    worker's own, so that those in a ring suspect each other in a circle. A worker is looked at only
    on the tasks whose lots, from 0 to 1, are below its share.
    """
    count, reach = 0, reach_of(s0)
    for t in range(len(claims.starts) - 1):
        y, by = _of_task(claims, t)
        for i in range(len(y)):
            if not (lots[t] < shares[by[i]] and _is_shared_dissent(y, i, reach)):
                continue
            best, least = i, math.inf
            for j in range(len(y)):
                gap = abs(y[j] - y[i]) if by[j] != by[i] else math.inf
                if gap < least or (gap == least and _is_sooner(workers, by[i], by[j], by[best])):
                    best, least = j, gap
            if least <= reach:
                pairs[count] = np.int64(by[i]) << 32 | np.int64(by[best])
                count += 1
    return count


@kernel
def add_matches(
    claims: Claims, workers: Table, rows: Ints, suspects: Table, settings: Row, names: Ints
) -> None:
    """Add to the likelihood ratios. `rows` has each worker's row of `suspects`, from 1; or 0.

    `names` is working space for one task. The suspects are either all ANYONE, or none is.
    """
    anyone = len(suspects) > 0 and suspects[0].name == ANYONE
    for t in range(len(claims.starts) - 1):
        y, by = _of_task(claims, t)
        if not _any_examined(by, rows):
            continue
        for j in range(len(y)):
            names[j] = ANYONE if anyone and workers[by[j]].twin else workers[by[j]].name
        for i in range(len(y)):
            suspect, twin, present = suspects[rows[by[i]] - 1], i, 0
            for j in range(len(y) if rows[by[i]] else 0):
                if names[j] == suspect.name and by[j] != by[i]:
                    if not present or abs(y[j] - y[i]) < abs(y[twin] - y[i]):
                        twin = j
                    present += 1
            if present:
                _compare(suspect.evidence, y, i, twin, present, settings)


@kernel
def add_errors(
    claims: Claims, workers: Table, rows: Ints, suspects: Table, settings: Row, groups: Table
) -> None:
    """Add the rest of the evidence. The other workers' claims are corrected for their biases."""
    unit = math.sqrt(settings.s0)
    for t in range(len(claims.starts) - 1):
        y, by = _of_task(claims, t)
        for i in range(len(y)):
            if not (rows[by[i]] and _is_shared_dissent(y, i, NEAR * unit)):
                continue
            others = total = squares = 0.0
            for j in range(len(y)):
                if abs(y[j] - y[i]) > NEAR * unit:
                    other = workers[by[j]]
                    d = (y[i] - y[j] + other.h - level_of(groups[other.group])) / unit
                    # Claims that tie with each other count as one, as they may be a ring's too.
                    d, share = min(max(d, -CAP), CAP), 1 / count_near(y, y[j], 0.0)
                    others, total, squares = (
                        others + share,
                        total + share * d,
                        squares + share * d * d,
                    )
            if others > 1.5:
                e = suspects[rows[by[i]] - 1].evidence
                e.matches, e.ties = e.matches + 1, e.ties + (count_near(y, y[i], 0.0) > 1)
                e.pairs += others * (others - 1) / 2
                e.y, e.yy = e.y + y[i] / unit, e.yy + (y[i] / unit) ** 2
                e.d, e.dd = e.d + total / others, e.dd + squares / others
                e.cross += (total * total - squares) / (others * (others - 1))


@inline
def _of_task(claims: Claims, t: int) -> tuple[Floats, Slots]:
    """A task's claims, or none if they are too few or too many."""
    start, stop = claims.starts[t], claims.starts[t + 1]
    stop = stop if FEWEST_CLAIMS <= stop - start <= MOST_CLAIMS else start
    return claims.y[start:stop], claims.by[start:stop]


@inline
def count_near(y: Floats, value: float, reach: float) -> int:
    count = 0
    for j in range(len(y)):
        count += abs(y[j] - value) <= reach
    return count


@inline
def _company(y: Floats, i: int, reach: float) -> int:
    """How many claims give this one's answer: exactly, or if none does then nearly."""
    near = count_near(y, y[i], reach)
    tied = count_near(y, y[i], 0.0) if near > 2 else near
    return tied if tied > 1 else near


@inline
def _is_shared_dissent(y: Floats, i: int, reach: float) -> bool:
    """Whether a claim has a match, and they are in a minority."""
    return 1 < _company(y, i, reach) <= len(y) * MINORITY


@inline
def _any_examined(by: Slots, rows: Ints) -> bool:
    total = 0
    for w in by:
        total += rows[w]
    return total > 0


@inline
def _is_sooner(workers: Table, own: int, one: int, other: int) -> bool:
    """Whether one's name comes before the other's, going round from this worker's own."""
    name, first, second = workers[own].name, workers[one].name, workers[other].name
    return bool((first <= name, first) < (second <= name, second))


@helper
def _compare(evidence: Row, y: Floats, i: int, j: int, suspects: int, settings: Row) -> None:
    """Claim j is the nearest to claim i, of so many by its suspect."""
    reach, tied = reach_of(settings.s0), y[i] == y[j]
    if min(_company(y, i, reach), _company(y, j, reach)) > len(y) * MINORITY:
        return
    match = abs(y[i] - y[j]) <= reach
    # The crowd's ties overstate chance, as a ring adds to them, and its near ties understate it.
    usual = math.sqrt(settings.ties * settings.near_ties) if tied else CHANCE_OF_MATCH
    others = count_near(y, y[i], 0.0 if tied else reach) - 2
    chance = (others + PRIOR_WORKERS * usual) / (len(y) - 2 + PRIOR_WORKERS)
    chance = max(chance, CHANCE_OF_TIE if tied else CHANCE_OF_MATCH)
    chance = 1 - (1 - chance) ** suspects
    evidence.ratio += math.log(1 - FIDELITY + FIDELITY * match / chance)
    evidence.shared += match
    evidence.gap += (y[i] - y[j]) ** 2 / settings.s0 if match else 0.0
