"""Everything that the engine remembers, as dense arrays.

A *say* is the claim that speaks for one worker on one task. Says are threaded on a list for
their task and a list for their worker. Row 0 of `says` and `superseded` is never used, so
that a zero link ends a list and an array grown with zeros is valid.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.store.arrays import reserve, resize, table_size
from qtf_stream.engine.store.queues import HEADER
from qtf_stream.model.calibration import CALIBRATION, GROUP_BIAS
from qtf_stream.model.numeric.arrays import Ints, Row, Table, record
from qtf_stream.model.sums import SUMS
from qtf_stream.model.temporal.smoothing import FILTERS

SAY = record(
    value="f8",  # NaN once vacant; compaction then reclaims the row
    weight="f8",  # in its worker's sums, where its task's z and v give the rest; or UNSOLVED
    task="i4",
    worker="i4",
    next_in_task="i4",
    next_in_worker="i4",
)
UNSOLVED = -1.0
NONE = -1  # no task, or no worker

# What solving never reads, kept apart from SAY to spare the cache.
DETAIL = record(time="i8", id="i4", superseded="i4")

SUPERSEDED = record(
    value="f8",  # NaN once retracted or revived
    time="i8",
    rank="i8",  # breaks ties in time: the higher wins
    id="i4",
    say="i4",
    next="i4",
)

TASK = record(
    z="f8",
    v="f8",
    g="f8",
    prior_mean="f8",
    prior_variance="f8",
    head="i4",
    claims="i4",
    listed="i4",  # says on its list, vacant ones included
    stirs="i4",  # reasons to solve it again, since it was last solved
    answer="i4",  # which of the known answers is its own, from 1; or 0
    changed="?",  # its claims have, since it was last solved
    empty="?",  # most of them are 0, which says nothing of their workers
    stage="i1",
)
OPEN, CLOSING, FINAL = range(3)  # a closing window is to be published once more

# With windows, a task is one window of a place, and has one of these rows too.
WINDOW = record(
    number="i8",  # counted in windows from 1970
    own_z="f8",  # what its claims say without the prior
    own_v="f8",
    place="i4",
    previous="i4",
    next="i4",
    linked="?",
)

PLACE = record(
    oldest="i4",  # the ends of its chain of windows in memory
    newest="i4",
    worker="i4",  # one that has reported on it, and so is in its group
    pool="i4",  # the anonymous worker that stands for all of those in its past
    rate="f8",  # times s0; or 0 for the crowd's
    number="i8",  # the last window of its past, and the belief that it left
    z="f8",
    variance="f8",
    **FILTERS,
    latest="i8",  # the window of its row in `latest_rows`
)

WORKER = record(
    h="f8",
    vh="f8",
    lam="f8",
    seen_h="f8",  # h and lam when its tasks were last woken
    seen_lam="f8",
    peak_c="f8",  # the largest that its live c has been: a measure of the rounding in it
    peak_squares="f8",  # likewise, of yy + rr
    claims="i8",
    elsewhere="i8",  # its claims on other shards
    head="i4",
    cursor="i4",  # the next say to wake, if the budget ran out halfway
    group="i4",  # the slot of one member
    next_member="i4",  # around a ring
    counted="i8",  # as how many workers it is in its group's and the crowd's sums
    drifted="?",  # its tasks are to be solved again, not only reported
    anonymous="?",
    flag="i1",
)

GROUP = record(
    shift="f8",  # the mean of h. Results are z + shift and h - shift.
    excess="f8",  # the sum of h - shift, which is zero between worker steps
    seen_shift="f8",
    seen_shared="f8",
    members="i4",
    counted="i8",
)

CROWD = record(
    robust="?",
    multiplicative="?",
    warm="?",  # there is a fit to build on, so it matters what a claim makes dirty
    empties="?",
    windowed="?",
    smooth="?",
    low="f8",  # the bounds
    high="f8",
    target_width="f8",  # or 0
    half_life="i8",
    clock="i8",  # what ages are measured from
    rate="f8",
    offset="f8",
    s0="f8",
    s2="f8",
    tau2="f8",
    seen_s2="f8",
    seen_tau2="f8",
    counted="i8",
    sum_lam="f8",
    scatter="f8",  # the sum of (h - shift)^2 + vh
)

COUNTS = record(
    says="i8",  # rows in use
    superseded="i8",
    pairs="i8",
    tasks="i8",
    workers="i8",
    claims="i8",  # says that are not vacant
    live_tasks="i8",
    negatives="i8",
    longest="i8",  # of the tasks' lists
    garbage="i8",  # roughly, the rows that compaction would free
    accepted="i8",  # what became of the rows received
    repeated="i8",
    retracted="i8",
    out_of_bounds="i8",
    visits="i8",  # work done, in claims
    newest="i8",  # the latest time of any claim
    frontier="i8",  # the windows before this one are final
    retired_tasks="i8",
    unlearnt="i8",  # windows changed since the rates were learnt
)

# The rows last published. None has been where `claims` is 0.
TRUTH_ROW = record(truth="f8", lower="f8", upper="f8", claims="i8")
ABILITY_ROW = record(bias="f8", precision="f8", claims="i8", multiplicative="?", flag="i1")


class State(NamedTuple):
    says: Table
    details: Table
    superseded: Table
    by_id: Ints  # for each claim id: its say, minus its superseded row, or 0
    pairs: Ints  # a hash table of says by task and worker, for tasks too long to scan
    tasks: Table
    truth_rows: Table
    windows: Table
    places: Table
    latest_rows: Table  # each place's last final row
    workers: Table
    ability_rows: Table
    groups: Table
    group_biases: Table
    live: Table  # a worker's sums over the tasks in memory,
    frozen: Table  # over those that have left it,
    remote: Table  # over those of other shards,
    deltas: Table  # and the changes to `live` that the worker step has yet to add
    crowd: Table
    calibration: Table
    counts: Table
    dirty: Ints  # tasks to solve now
    deferred: Ints  # huge tasks that can wait
    unreported_tasks: Ints
    altered: Ints  # windows whose claims have changed
    touched: Ints  # workers to step
    urgent: Ints  # workers whose tasks are to be woken first,
    waking: Ints  # and after them
    unreported_workers: Ints
    moved_groups: Ints


# The arrays that have a row, and the queues that have a cell, for each say, task and so on.
ROWS: dict[str, dict[str, np.dtype[np.generic]]] = {
    "says": {"says": SAY, "details": DETAIL},
    "superseded": {"superseded": SUPERSEDED},
    "ids": {"by_id": np.dtype(np.int32)},
    "tasks": {"tasks": TASK, "truth_rows": TRUTH_ROW},
    "windows": {"windows": WINDOW},
    "places": {"places": PLACE, "latest_rows": TRUTH_ROW},
    "workers": {"workers": WORKER, "ability_rows": ABILITY_ROW, "groups": GROUP}
    | {"group_biases": GROUP_BIAS}
    | dict.fromkeys(("live", "frozen", "remote", "deltas"), SUMS),
}
QUEUES = {
    "tasks": ("dirty", "deferred", "unreported_tasks"),
    "windows": ("altered",),
    "workers": ("touched", "urgent", "waking", "unreported_workers", "moved_groups"),
}


class Store:
    """Owns the arrays. Kernels see them as a `State`, which is stale after `reserve`."""

    def __init__(self) -> None:
        self.arrays: dict[str, Table] = {
            "pairs": np.zeros(table_size(0), np.int32),
            "crowd": np.zeros(1, CROWD),
            "calibration": np.zeros(1, CALIBRATION),
            "counts": np.zeros(1, COUNTS),
        }
        for arrays in ROWS.values():
            self.arrays |= {name: np.zeros(1, dtype) for name, dtype in arrays.items()}
        for queues in QUEUES.values():
            self.arrays |= {name: np.zeros(HEADER, np.int32) for name in queues}
        self.counts["says"] = self.counts["superseded"] = 1
        self.counts["newest"] = self.counts["frontier"] = NO_TIME

    @property
    def crowd(self) -> Row:
        return self.arrays["crowd"][0]

    @property
    def counts(self) -> Row:
        return self.arrays["counts"][0]

    @property
    def state(self) -> State:
        return State(**self.arrays)

    def reserve(self, **rows: int) -> None:
        for name, size in _lengths(rows):
            reserve(self.arrays, name, size)

    def trim(self, **rows: int) -> None:
        for name, size in _lengths(rows):
            if size < len(self.arrays[name]):
                resize(self.arrays, name, size)

    @property
    def nbytes(self) -> int:
        return sum(int(array.nbytes) for array in self.arrays.values())


def _lengths(rows: dict[str, int]) -> Iterator[tuple[str, int]]:
    for kind, size in rows.items():
        yield from ((name, size) for name in ROWS[kind])
        yield from ((name, size + HEADER) for name in QUEUES.get(kind, ()))
