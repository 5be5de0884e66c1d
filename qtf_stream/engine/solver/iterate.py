"""The two ways to iterate: on what changed, and on everything from a cold start."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.engine.solver.acceleration import Extrapolation, OverRelaxation
from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.solver.rings import Rings
from qtf_stream.engine.solver.sweep import Sweeper
from qtf_stream.engine.solver.task_step import new_scratch, solve_dirty
from qtf_stream.engine.solver.worker_step import step_priors, step_workers
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.compaction import regroup
from qtf_stream.engine.store.dirty import reschedule
from qtf_stream.engine.store.groups import join_by_task
from qtf_stream.engine.store.queues import length, pending, push_all
from qtf_stream.model.crowds.voices import REFERENCE
from qtf_stream.model.robust import level_of, shared_variance

# The drift, as a share of a worker's noise, that reschedules its tasks. A small state can afford
# the finer; past FINE_CLAIMS it loosens with the square root of the claims.
FINE_EPS, COARSE_EPS, FINE_CLAIMS = 0.03, 0.08, 250_000
TASK_TOLERANCE = 0.02  # in standard errors, for a task solved in a stream
MOST_VISITS = 2_000_000_000  # in one fit,
ALWAYS_ALLOWED = 200  # unless that is fewer sweeps than this
NEAR = 5  # tolerances, within which a sweep may well be the last
SCREENING = 3  # the sweep after which copiers and spammers are looked for, before they take hold

OnSweep: TypeAlias = Callable[[int], None] | None  # it is told the number of sweeps so far


class Stopping(NamedTuple):
    tolerance: float
    most_sweeps: int
    plain_sweeps: int  # before any acceleration, which should not decide between fixed points


ROBUST = Stopping(1e-4, 2000, 3)
PAPER = Stopping(1e-6, 5000, 200)
ROUGH = Stopping(0.005, 50, 8)  # as good as a stream needs
ROUGH_PAPER = Stopping(0.005, 50, 50)


class Solver:
    """Alternates the task step and the worker step over a store's claims."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._arrays, self.exchange = store, store.arrays, Exchange(store)
        self.rings = Rings(store, self.exchange)

    @property
    def queued(self) -> int:
        """The workers and tasks that are waiting for idle time."""
        workers = self._arrays.workers
        return sum(map(length, (workers.urgent, workers.routine, self._arrays.tasks.deferred)))

    def has_backlog(self, idle: bool) -> bool:
        workers, deferred = self._arrays.workers, [self._arrays.tasks.deferred] * idle
        return any(map(pending, [workers.urgent, workers.routine, workers.dirty, *deferred]))

    def solve_new(self) -> int:
        """Run only the task step, for other shards to use. Returns its visits."""
        counters = self._arrays.counters
        before = counters.visits
        self._step_tasks()
        if self.exchange.run():
            push_all(self._arrays.workers.dirty, counters.workers)
        self.rings.review()
        return int(counters.visits - before)

    def catch_up(self, budget: int, idle: bool = False) -> None:
        """Solve the dirty tasks, then follow the drift until it dies out or the budget is spent."""
        counters = self._arrays.counters
        limit = counters.visits + budget
        eps = min(FINE_EPS * math.sqrt(max(counters.claims / FINE_CLAIMS, 1)), COARSE_EPS)
        while True:
            self._step_tasks()
            self._step_workers(eps, judge=True)
            self._step_priors(eps)
            if (left := limit - counters.visits) <= 0 or not self.has_backlog(idle):
                return
            reschedule(self._arrays.graph, left, idle)

    def restart(self) -> None:
        """Forget all that was fitted from the claims in a compact store. Evicted evidence stays."""
        store, a, statistics = self._store, self._arrays, self._arrays.statistics
        workers, groups = a.workers.rows, a.workers.groups
        s0, robust = a.settings.s0, a.settings.robust
        a.priors.s2 = a.priors.tau2 = s0
        a.tasks.rows["changed"], a.tasks.rows["prior_variance"] = True, 0.0
        if store.options.half_life and not store.global_counters().evicted_tasks:
            newest = a.claims.details["time"][1:].max(initial=NO_TIME)  # it may have been retracted
            a.counters.newest = store.peers.max(newest)
        for sums in (statistics.live, statistics.remote, statistics.deltas):
            sums.fill(0)

        kept = statistics.evicted["n"] > 0
        shifts = np.where(kept, groups["shift"][workers["group"]], 0.0)
        regroup(workers, np.where(kept, workers["group"], -1 - np.arange(len(kept))))
        groups["shift"], groups["centre"], workers["counted"] = (
            shifts,
            0.0,
            workers["counted"] * kept,
        )
        starts = {"h": 0.0, "lam": robust / s0, "vh": robust * s0, "flag": 0, "twin": 0}
        for name, start in starts.items():
            workers[name][~kept] = start
        workers["roles"][~kept] &= REFERENCE
        beliefs = a.workers.beliefs
        beliefs["h"][~kept] = beliefs["s2"][~kept] = 0.0
        store.recount_groups()
        if robust:
            join_by_task(a.graph, statistics)

    def converge(self, sweeper: Sweeper, stopping: Stopping, on_sweep: OnSweep) -> tuple[int, bool]:
        """Sweep until no step exceeds the tolerance. Returns (sweeps, converged)."""
        store, a, robust = self._store, self._arrays, self._store.options.robust
        extrapolation, relaxation, step = Extrapolation(), OverRelaxation(), math.inf
        affordable = max(ALWAYS_ALLOWED, MOST_VISITS // max(store.global_counters().claims, 1))
        most_sweeps = min(stopping.most_sweeps, affordable)
        for sweeps in range(1, most_sweeps + 1):
            if sweeps > stopping.plain_sweeps and step > stopping.tolerance:
                if not robust:
                    relaxation.apply(a.graph, a.statistics, self.exchange)
                elif extrapolation.apply(a.workers):
                    store.recount_groups()
                    self._step_workers(math.inf, judge=False)
                    self._step_priors(math.inf)
            last = step <= NEAR * stopping.tolerance or sweeps == most_sweeps
            screening = robust and sweeps == SCREENING
            # There is no use in solving tasks more finely than the workers are known.
            task_step = sweeper.sweep(step, last or screening)
            if screening:
                self.rings.review_all(sweeper.blocks)
            worker_step = self._step_every_worker(last or screening)
            if robust:
                step = store.peers.max(max(worker_step, task_step if task_step > step else 0.0))
            else:  # a runaway precision would make any step in bias look large
                step = store.peers.max(task_step)
            if on_sweep:
                on_sweep(sweeps)
            if last and step <= stopping.tolerance and (sweeps >= SCREENING or not robust):
                break
        return sweeps, bool(step <= stopping.tolerance)

    def mark_clean(self) -> None:
        """Note that everything is up to date: nothing is queued, except to be published."""
        tasks, workers, priors = self._arrays.tasks, self._arrays.workers, self._arrays.priors
        self._arrays.clear_queues("tasks", "workers")
        push_all(tasks.unpublished, len(tasks.rows))
        push_all(workers.unpublished, len(workers.rows))
        rows, groups = workers.rows, workers.groups
        rows["drifted"], rows["seen_h"], rows["seen_lam"] = False, rows["h"], rows["lam"]
        groups["seen_level"] = level_of(groups.view(np.recarray))
        groups["seen_shared"] = shared_variance(priors.tau2, groups["counted"])
        priors.seen_s2, priors.seen_tau2 = priors.s2, priors.tau2

    def _step_every_worker(self, judge: bool) -> float:
        self.exchange.run()
        rows = self._arrays.workers.rows
        rows["peak_c"] = rows["peak_squares"] = 0.0
        push_all(self._arrays.workers.dirty, len(rows))
        step = self._step_workers(math.inf, judge)
        if self.exchange.has_proxies:  # the priors need the other shards' anonymous workers, as new
            self.exchange.run()
            step = max(step, self._step_workers(math.inf, judge))
        return max(step, self._step_priors(math.inf))

    def _step_tasks(self) -> None:
        a, scratch = self._arrays, new_scratch(self._arrays.counters.longest)
        deltas = a.statistics.deltas
        solve_dirty(a.graph, deltas, a.settings, scratch, TASK_TOLERANCE)

    def _step_workers(self, eps: float, judge: bool) -> float:
        a = self._arrays
        return step_workers(a.graph, a.statistics, a.settings, a.priors, eps, judge)

    def _step_priors(self, eps: float) -> float:
        a, work = self._arrays, np.empty((2, self._arrays.counters.workers))
        return step_priors(a.workers, a.priors, a.counters, a.settings.s0, eps, work)
