"""Incremental EM, for tasks that stand alone and for the paper's methods."""

import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.results import tables
from qtf_stream.engine.solver import iterate
from qtf_stream.engine.solver.iterate import OnSweep, Solver, Stopping
from qtf_stream.engine.solver.known import Calibrator
from qtf_stream.engine.solver.selection import Selector
from qtf_stream.engine.solver.sweep import Sweeper
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.windows import decay
from qtf_stream.engine.windows.lifecycle import Lifecycle
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.intervals import quantiles
from qtf_stream.model.numeric.arrays import Bools, Ints

# A batch's work budget, in claims visited.
BASE_BUDGET = 500_000
BUDGET_PER_ROW = 50


class Crowd:
    """One of an `Estimator`'s two models. The other, `Tracker`, has the same public methods."""

    def __init__(self, store: ClaimStore, windows: Lifecycle) -> None:
        self._store, self._windows, self._options = store, windows, store.options
        self.selector, self._solver = Selector(store), Solver(store)
        self.iterations, self.converged = 0, True  # of the last full fit
        self._quantiles = quantiles(store.options.level, store.options.robust)
        self._known = Calibrator(store, self._quantiles, self._solver.exchange)
        self._budget = 0

    @property
    def fitted(self) -> bool:
        return bool(self._store.arrays.settings.warm)

    @property
    def busy(self) -> bool:
        unfitted = not self.fitted and bool(self._store.counters.claims)
        return unfitted or self._solver.has_backlog(idle=True)

    @property
    def queued(self) -> int:
        return self._solver.queued

    def note_rows(self, rows: int) -> None:
        """So many rows, over all shards, have just been applied."""
        self.selector.rows_to_review -= rows
        decay.advance(self._store.arrays)

    def catch_up(self, rows: int) -> None:
        """Iterate on what a batch of so many rows has changed."""
        solver, self._budget = self._solver, BASE_BUDGET + BUDGET_PER_ROW * rows
        if (hyperparameters := self.selector.review()) is not None:
            self._refit(hyperparameters)
            return
        if self._store.needs_compaction:
            self.compact()
        self._budget -= solver.solve_new()
        solver.catch_up(self._budget, idle=rows == 0)
        if self._known.review(exact=False):
            solver.catch_up(self._budget)

    def settle(self, on_sweep: OnSweep) -> None:
        stopping = iterate.ROBUST if self._options.robust else iterate.PAPER
        self._refit(self.selector.select(), stopping, on_sweep)

    def fill(self, watermark: int | None, everywhere: bool = False) -> None:
        """Give rows to silent windows, which only a model of time can."""

    def conclude(self, ending: Ints, settling: bool, behind: bool = False) -> None:
        """The last work before rows are published, and these windows are made final."""
        self._windows.link()
        if not settling and self._windows.on_any_shard(len(ending)):
            push_each(self._store.arrays.tasks.dirty, ending)
            self._solver.catch_up(self._budget)

    def changed_rows(self, exact: bool) -> Tables:
        return tables.changed_rows(self._store, self._quantiles, self._known.index.truths, exact)

    def refit_before_evicting(self) -> bool:
        """Evicted evidence cannot be fitted again. Returns whether rows may have moved."""
        self._refit(self.selector.select())
        return True

    def evict(self) -> None:
        self._windows.evict(self._solver.rings.keep)
        self._solver.catch_up(0)

    def forget(self, worker: str) -> None:
        """The store has erased its claims and its sums."""
        self._solver.rings.forget(worker)

    def expire(self, workers: pa.LargeStringArray, places: Bools) -> None:
        """These are about to leave the store, which has all that this model knows of them."""

    def revise_known(self, answers: Answers, replaces: bool) -> None:
        """`replaces` says whether any of them changes or withdraws an earlier answer."""
        self._known.revise(answers)

    @uninterrupted()
    def compact(self) -> None:
        self._windows.compact()
        self._known.forget_slots()

    def describe(self) -> dict[str, object]:
        why = self.selector.current.reason or None
        fit = {"why": why, "converged": self.converged, "iterations": self.iterations}
        return fit | self._known.describe()

    def _refit(
        self, new: Hyperparameters, stopping: Stopping | None = None, on_sweep: OnSweep = None
    ) -> None:
        """Fit every claim in memory from a cold start; by default, only roughly."""
        store, solver, selector = self._store, self._solver, self.selector
        selector.note_fit(0)  # if this is interrupted, the next update starts it again
        self.compact()
        with uninterrupted():
            selector.adopt(new)
            solver.restart()
            decay.advance(store.arrays)
        solver.exchange.run()
        rough = iterate.ROUGH if self._options.robust else iterate.ROUGH_PAPER
        sweeper = Sweeper(store.arrays)
        self.iterations, self.converged = solver.converge(sweeper, stopping or rough, on_sweep)
        self._known.review(exact=True)
        solver.mark_clean()
        selector.note_fit(max(int(store.global_counters().claims), int(store.counters.evicting)))
