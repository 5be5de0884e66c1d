"""The two ways to iterate: on what changed, and on everything from a cold start."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.solver.acceleration import Extrapolation, Stretching
from qtf_stream.engine.solver.allreduce import Sharing
from qtf_stream.engine.solver.sweep import Sweeper
from qtf_stream.engine.solver.task_step import new_scratch, solve_dirty
from qtf_stream.engine.solver.worker_step import step_workers
from qtf_stream.engine.store import groups
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.compaction import regroup
from qtf_stream.engine.store.dirty import wake
from qtf_stream.engine.store.queues import pending, push_all
from qtf_stream.engine.store.schema import QUEUES, State, Store

# The drift, as a share of a worker's noise, that wakes its tasks. A small state can afford the
# finer; past FINE_CLAIMS it loosens with the square root of the claims.
FINE_EPS, COARSE_EPS, FINE_CLAIMS = 0.03, 0.08, 250_000
TASK_TOLERANCE = 0.02  # in standard errors, for a task solved in a stream
MOST_VISITS = 2_000_000_000  # in one fit,
ALWAYS_ALLOWED = 200  # unless that is fewer sweeps than this
NEAR = 5  # tolerances, within which a sweep may well be the last

OnSweep = Callable[[int], None]


class Stopping(NamedTuple):
    tolerance: float
    most_sweeps: int
    plain_sweeps: int  # before any hastening, which should not decide between fixed points


ROBUST = Stopping(1e-4, 2000, 3)
PAPER = Stopping(1e-6, 5000, 200)
ROUGH = Stopping(0.005, 50, 8)  # as good as a stream needs
GLANCE = Stopping(0.005, 3, 3)  # between renewals of the windows' priors
ROUGH_PAPER = Stopping(0.005, 50, 50)


def catch_up(store: Store, budget: int, idle: bool) -> None:
    """Solve the dirty tasks, then follow the drift until it dies out or the budget is spent."""
    s, counts, scratch = store.state, store.counts, new_scratch(store)
    limit = int(counts["visits"]) + budget
    eps = min(FINE_EPS * math.sqrt(max(counts["claims"] / FINE_CLAIMS, 1)), COARSE_EPS)
    while True:
        solve_dirty(s, scratch, TASK_TOLERANCE)
        step_workers(s, eps, True)
        if counts["visits"] >= limit or not has_backlog(s, idle):
            return
        wake(s, limit - int(counts["visits"]), idle)


def solve_new(store: Store, sharing: Sharing) -> int:
    """Only the task step, as news for other shards and later windows. Returns its visits."""
    before = int(store.counts["visits"])
    solve_dirty(store.state, new_scratch(store), TASK_TOLERANCE)
    if sharing.exchange():
        push_all(store.state.touched, int(store.counts["workers"]))
    return int(store.counts["visits"]) - before


def has_backlog(s: State, idle: bool) -> bool:
    return any(map(pending, [s.urgent, s.waking, s.touched] + [s.deferred] * idle))


def restart(book: ClaimStore) -> None:
    """Forget all that was fitted from the claims in a compact store. Frozen evidence stays."""
    store = book.store
    s, crowd = store.state, store.crowd
    crowd["s2"] = crowd["tau2"] = crowd["s0"]
    s.tasks["changed"] = True
    s.tasks["prior_variance"] = 0.0
    if crowd["half_life"] and not book.census()["retired_tasks"]:  # the newest may be retracted
        store.counts["newest"] = book.peers.most(s.details["time"][1:].max(initial=NO_TIME))
    for sums in (s.live, s.remote, s.deltas):
        sums.fill(0)

    seasoned = s.frozen["n"] > 0
    labels = np.where(seasoned, s.workers["group"], -1 - np.arange(len(seasoned)))
    shifts = np.where(seasoned, s.groups["shift"][s.workers["group"]], 0.0)
    regroup(s, labels)
    s.groups["shift"] = shifts
    s.workers["counted"] = seasoned * np.where(s.workers["anonymous"], s.workers["claims"], 1)
    s.workers["h"][~seasoned] = 0.0
    s.workers["lam"][~seasoned] = 1 / crowd["s0"] if crowd["robust"] else 0.0
    s.workers["vh"][~seasoned] = crowd["s0"] if crowd["robust"] else 0.0
    groups.tally(s)
    if crowd["robust"]:
        groups.connect(s)


def converge(
    book: ClaimStore,
    sharing: Sharing,
    sweeper: Sweeper,
    on_sweep: OnSweep | None,
    stopping: Stopping,
) -> tuple[int, bool]:
    """Sweep until no step exceeds the tolerance. Returns (sweeps, converged)."""
    store, robust = book.store, bool(book.store.crowd["robust"])
    hastening = Extrapolation() if robust else Stretching(sharing)
    affordable = max(ALWAYS_ALLOWED, MOST_VISITS // max(int(book.census()["claims"]), 1))
    most_sweeps = min(stopping.most_sweeps, affordable)
    step = math.inf
    for sweeps in range(1, most_sweeps + 1):
        if sweeps > stopping.plain_sweeps and step > stopping.tolerance:
            hastening.before_sweep(store.state)
        last = step <= NEAR * stopping.tolerance or sweeps == most_sweeps
        # There is no use in solving tasks more finely than the workers are known.
        task_step = sweeper.sweep(step, last)
        worker_step = _step_every_worker(store, sharing)
        if robust:
            step = book.peers.most(max(worker_step, task_step if task_step > step else 0.0))
        else:  # a runaway precision would make any step in bias look large
            step = book.peers.most(task_step)
        if on_sweep:
            on_sweep(sweeps)
        if last and step <= stopping.tolerance:
            break
    return sweeps, bool(step <= stopping.tolerance)


def _step_every_worker(store: Store, sharing: Sharing) -> float:
    sharing.exchange()
    s = store.state
    s.workers["peak_c"] = s.workers["peak_squares"] = 0.0
    push_all(s.touched, len(s.workers))
    if not sharing.has_proxies:
        return step_workers(s, math.inf, True)
    step = step_workers(s, math.inf, False)
    sharing.exchange()  # the crowd's step needs the other shards' anonymous workers as they now are
    return max(step, step_workers(store.state, math.inf, True))


def rest(store: Store) -> None:
    """Everything is up to date: nothing is queued, except to be reported."""
    s, crowd = store.state, store.crowd
    for name in (*QUEUES["tasks"], *QUEUES["workers"]):
        store.arrays[name].fill(0)
    push_all(s.unreported_tasks, len(s.tasks))
    push_all(s.unreported_workers, len(s.workers))
    s.workers["drifted"] = False
    s.workers["seen_h"], s.workers["seen_lam"] = s.workers["h"], s.workers["lam"]
    s.groups["seen_shift"] = s.groups["shift"]
    s.groups["seen_shared"] = crowd["tau2"] / np.maximum(s.groups["counted"], 1)
    crowd["seen_s2"], crowd["seen_tau2"] = crowd["s2"], crowd["tau2"]
