"""The streaming engine: screened claims in, changed rows out."""

import pyarrow as pa

from qtf_stream.claims.batch import EXPLAINED, TEXT, ClaimBatch, Tables
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import Options
from qtf_stream.engine.other_shards import Peers
from qtf_stream.engine.results import explain, tables
from qtf_stream.engine.solver import iterate
from qtf_stream.engine.solver.iterate import OnSweep, Solver, Stopping
from qtf_stream.engine.solver.known import Calibrator
from qtf_stream.engine.solver.selection import Selector
from qtf_stream.engine.solver.sweep import Sweeper
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.windows import decay, eviction
from qtf_stream.engine.windows.lifecycle import Lifecycle
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.intervals import quantiles
from qtf_stream.model.numeric.arrays import Ints

# A batch's work budget, in claims visited.
BASE_BUDGET = 500_000
BUDGET_PER_ROW = 50

RENEWALS = 8  # a refit recomputes each window's prior this many times


class Estimator:
    """Keeps truths and abilities up to date by incremental EM. Its tables are Arrow.

    A `watermark` is the event time before which no more claims are expected.
    """

    evicts = True  # whether final windows are dropped from memory
    explains_finals = False  # if set, the changes have the claims of the windows that became final

    def __init__(self, options: Options, peers: Peers | None = None) -> None:
        self.options, self.store = options, ClaimStore(options, peers)
        self.selector, self.solver = Selector(self.store), Solver(self.store)
        self.iterations, self.converged = 0, True  # of the last full fit
        self.settled = True
        self._windows = Lifecycle(self.store)
        self._quantiles = quantiles(options.level, options.robust)
        self._known = Calibrator(self.store, self._quantiles, self.solver.exchange)
        self.configure()

    def configure(self) -> None:
        """Copy the options that the kernels read into their settings."""
        settings, options = self.store.arrays.settings, self.options
        settings.robust, settings.smooth = options.robust, options.smoothing
        settings.low, settings.high = options.limits
        settings.half_life = options.micros.half_life
        settings.target_width = options.target_width or 0.0

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked."""
        if self.options.method != "auto":
            return self.options.method
        return "robust-m" if self.selector.current.multiplicative else "robust-a"

    @property
    def accepts_negative(self) -> bool:
        """Under `auto` a negative claim makes the scale additive, unless the scale is fixed."""
        selector = self.selector
        return not (selector.current if selector.fixed else self.options).multiplicative

    @property
    def busy(self) -> bool:
        """Whether there is work for idle time."""
        unfitted = not self.selector.fitted_claims and bool(self.store.counters.claims)
        return unfitted or self.solver.has_backlog(idle=True)

    @property
    def queued(self) -> int:
        return self.solver.queued

    def load(self, batch: ClaimBatch) -> None:
        """Take in rows, and leave the fitting for later."""
        store = self.store
        self.settled &= (rows := store.peers.sum(len(batch))) == 0
        self.selector.rows_to_review -= rows
        store.arrays.settings.warm = self.selector.fitted_claims > 0
        with uninterrupted():
            store.apply(batch)
            if self.options.window or self.options.half_life:
                store.counters.newest = store.peers.max(store.counters.newest)
                decay.advance(store.arrays)

    def update(self, batch: ClaimBatch, watermark: int | None = None) -> Tables:
        """Take in rows, and iterate on what they change. No rows means idle time."""
        self.load(batch)
        solver, windows, before = self.solver, self._windows, self.method
        budget = BASE_BUDGET + BUDGET_PER_ROW * len(batch)
        if (hyperparameters := self.selector.review()) is not None:
            self._refit(hyperparameters)
        else:
            if self.store.needs_compaction:
                self.compact()
            changed = windows.link() if windows.changed else None
            budget -= solver.solve_new()
            if changed is not None:
                windows.smooth(changed)
            solver.catch_up(budget, idle=len(batch) == 0)
            if self._known.review(exact=False):
                solver.catch_up(budget)
        with uninterrupted():
            ending = windows.advance(watermark)
            if windows.on_any_shard(len(ending)):  # this is their last chance to be right
                windows.smooth(ending)
                push_each(self.store.arrays.tasks.dirty, ending)
                solver.catch_up(budget)
            return self._publish(ending, exact=self.method != before)

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        """Reach the batch answer. The start is cold, so the claims' history cannot matter."""
        if not self.settled:
            stopping = iterate.ROBUST if self.options.robust else iterate.PAPER
            self._refit(self.selector.select(), stopping, on_sweep)
            self.settled = True
        with uninterrupted():
            self._windows.link()
            return self._publish(self._windows.advance(watermark), exact=True)

    def forget(self, worker: str) -> tuple[int, Tables]:
        """Erase a worker and settle. Returns the number of its claims, and the changes."""
        a, (slot,) = self.store.arrays, self.store.workers.find(pa.array([worker], TEXT))
        if slot < 0 or not (claims := int(a.workers.rows["claims"][slot])):
            return 0, tables.no_changes(self.options)
        eviction.erase(a.graph, a.statistics, a.windows, a.settings, int(slot))
        self.settled = False
        changes = self.settle()
        self.compact()
        return claims, changes

    def results(self) -> Tables:
        return tables.results(self.store)

    def explain(self, task: str) -> pa.Table:
        """The claims in memory that count on a task, each as corrected and with its weight."""
        slots = explain.slots_of(self.store, task)
        return explain.explain(self.store, slots, bool(self.selector.fitted_claims))

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary."""
        return {
            **self.store.describe(),
            "method": self.method,
            "why": self.selector.current.reason or None,
            "settled": self.settled,
            "converged": self.converged,
            "iterations": self.iterations,
            **self._known.describe(),
        }

    @uninterrupted()
    def compact(self) -> None:
        self.store.compact()
        self._windows.unlink()
        self._known.forget_slots()

    def _refit(
        self, new: Hyperparameters, stopping: Stopping | None = None, on_sweep: OnSweep = None
    ) -> None:
        """Fit every claim in memory from a cold start; by default, only roughly."""
        store, solver, selector = self.store, self.solver, self.selector
        selector.fitted_claims = 0  # if this is interrupted, the next update starts it again
        self.compact()
        with uninterrupted():
            selector.adopt(new)
            solver.restart()
            decay.advance(store.arrays)
        windows = self._windows.link()
        solver.exchange.run()
        sweeper = Sweeper(store.arrays)
        for _ in range(RENEWALS * self.options.smoothing):
            solver.converge(sweeper, iterate.BRIEF, on_sweep)
            self._windows.smooth(windows)
        rough = iterate.ROUGH if self.options.robust else iterate.ROUGH_PAPER
        self.iterations, self.converged = solver.converge(sweeper, stopping or rough, on_sweep)
        self._known.review(exact=True)
        solver.mark_clean()
        selector.fitted_claims = max(int(store.global_counters().claims), int(selector.fixed))

    def _publish(self, ending: Ints, exact: bool) -> Tables:
        """Close these windows, and return the rows that have moved enough or, if `exact`, at all.

        Final windows are evicted once there are claims enough to fix the hyperparameters for good.
        """
        windows, selector = self._windows, self.selector
        windows.close(ending)
        changes = tables.changed_rows(self.store, self._quantiles, self._known.truths, exact)
        if len(ending) and self.explains_finals:
            changes[EXPLAINED] = explain.explain(self.store, ending, fitted=True)
        if self.evicts and windows.on_any_shard(len(ending)) and (selector.fixed or windows.mature):
            if not (selector.fixed or self.settled):
                self._refit(selector.select())
                changes = tables.merge([changes, self._publish(ending[:0], exact=False)])
            selector.fixed = True
            windows.evict()
            self.solver.catch_up(0)
        return changes
