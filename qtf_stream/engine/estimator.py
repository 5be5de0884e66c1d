"""The engine: claim batches in, changed rows out."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa

from qtf_stream.claims.batch import KEYS, ClaimBatch, Tables, key_of, last_rows
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import Options
from qtf_stream.engine.peers import Peers
from qtf_stream.engine.results import explain, tables
from qtf_stream.engine.solver import iterate
from qtf_stream.engine.solver.allreduce import Sharing
from qtf_stream.engine.solver.known import Known
from qtf_stream.engine.solver.selection import Selector
from qtf_stream.engine.solver.sweep import Sweeper
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import length, push_each
from qtf_stream.engine.windows import decay, eviction
from qtf_stream.engine.windows.lifecycle import Timeline
from qtf_stream.model.hyperparameters import Hyperparameters
from qtf_stream.model.intervals import quantiles
from qtf_stream.model.numeric.arrays import Ints

# A batch's work budget, in claims visited.
BASE_BUDGET = 500_000
BUDGET_PER_ROW = 50

RENEWALS = 8  # of the windows' priors, in a refit


class Estimator:
    """What `Engine`, `fit` and the pipeline drive. Its tables are Arrow.

    A `watermark` is the event time before which no more claims are expected.
    """

    retires = True

    def __init__(self, options: Options, peers: Peers | None = None) -> None:
        self.options, self.book = options, ClaimStore(options, peers)
        crowd = self.book.store.crowd
        crowd["robust"], crowd["smooth"] = options.robust, options.smoothing
        crowd["low"], crowd["high"] = options.limits
        crowd["half_life"] = options.micros.half_life
        crowd["target_width"] = options.target_width or 0.0
        self.chooser, self.timeline = Selector(self.book), Timeline(self.book)
        self.iterations, self.converged = 0, True  # of the last full fit
        self.settled = True
        self.on_final: Callable[[pa.Table], None] | None = None  # is given their explanation
        self._quantiles = quantiles(options.level, options.robust)
        self._sharing = Sharing(self.book)
        self._known = Known(options, self._quantiles, self._sharing)

    @property
    def choices(self) -> Hyperparameters:
        return self.chooser.choices

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked."""
        if self.options.method != "auto":
            return self.options.method
        return "robust-m" if self.choices.multiplicative else "robust-a"

    @property
    def accepts_negative(self) -> bool:
        options = self.options
        if options.limits[0] >= 0 and options.out_of_bounds != "allow":
            return True  # the bounds will see to them
        return not (self.choices.multiplicative if self.chooser.pinned else options.multiplicative)

    @property
    def busy(self) -> bool:
        """Whether there is work for idle time."""
        store = self.book.store
        unfitted = not self.chooser.fitted_claims and bool(store.counts["claims"])
        return unfitted or iterate.has_backlog(store.state, idle=True)

    @property
    def queued(self) -> int:
        """The workers and tasks that are waiting for idle time."""
        s = self.book.store.state
        return sum(map(length, (s.urgent, s.waking, s.deferred)))

    def load(self, batch: ClaimBatch) -> None:
        """Take in rows, and leave the fitting for later."""
        store, peers = self.book.store, self.book.peers
        self.settled &= (rows := peers.total(len(batch))) == 0
        self.chooser.rows_to_review -= rows
        store.crowd["warm"] = self.chooser.fitted_claims > 0
        with uninterrupted():
            self.book.apply(batch)
            if self.options.window or self.options.half_life:
                store.counts["newest"] = peers.most(store.counts["newest"])
            decay.advance(store)

    def update(self, batch: ClaimBatch, watermark: int | None = None) -> Tables:
        """Take in rows, and iterate on what they change. No rows means idle time."""
        if len(steps := decay.in_steps(self.book, batch, watermark)) == 1:
            return self.step(*steps[0])
        with uninterrupted():
            changes = [self.step(*step) for step in steps]
        return merge(changes)

    def settle(
        self, on_sweep: iterate.OnSweep | None = None, watermark: int | None = None
    ) -> Tables:
        """Reach the batch answer. The start is cold, so the claims' history cannot matter."""
        if not self.settled:
            stopping = iterate.ROBUST if self.options.robust else iterate.PAPER
            self._refit(self.chooser.choose(), stopping, on_sweep)
            self.settled = True
        with uninterrupted():
            self.timeline.link()
            return self._publish(True, self.timeline.ending(watermark))

    def forget(self, worker: str) -> Tables | None:
        """Erase a worker and settle. None if there is no such worker."""
        (slot,) = self.book.workers.find(pa.array([worker], pa.large_string()))
        if slot < 0 or not self.book.store.arrays["workers"]["claims"][slot]:
            return None
        eviction.erase(self.book.store.state, int(slot))
        self.settled = False
        changes = self.settle()
        self.compact()
        return changes

    def results(self) -> Tables:
        """The last published row of every worker, and of every task that is not final."""
        return tables.results(self.book)

    def explain(self, task: str) -> pa.Table:
        """The claims in memory that count on a task, each as corrected and with its weight."""
        slots = explain.slots_of(self.book, task)
        return explain.explain(self.book, slots, bool(self.chooser.fitted_claims))

    def describe(self) -> dict[str, object]:
        """For the summary of a run."""
        return {
            **self.book.describe(),
            "method": self.method,
            "why": self.choices.reason or None,
            "settled": self.settled,
            "converged": self.converged,
            "iterations": self.iterations,
            **self._known.describe(self.book),
        }

    @uninterrupted()
    def compact(self) -> None:
        self.book.compact()
        self.timeline.unlink()
        self._known.forget_slots()

    def step(self, batch: ClaimBatch, watermark: int | None) -> Tables:
        """`update`, for rows that need no cutting."""
        self.load(batch)
        store, scale = self.book.store, self.choices.multiplicative
        budget = BASE_BUDGET + BUDGET_PER_ROW * len(batch)
        if (choices := self.chooser.review()) is not None:
            self._refit(choices)
        else:
            if self.book.cluttered:
                self.compact()
            altered = self.timeline.link() if self.timeline.altered else None
            budget -= iterate.solve_new(store, self._sharing)
            if altered is not None:
                self.timeline.smooth(altered)
            iterate.catch_up(store, budget, idle=len(batch) == 0)
            if self._known.review(self.book, exact=False):
                iterate.catch_up(store, budget, idle=False)
        with uninterrupted():
            ending = self.timeline.ending(watermark)
            if self.timeline.anywhere(len(ending)):  # their last chance to be right
                self.timeline.smooth(ending)
                push_each(store.arrays["dirty"], ending)
                iterate.catch_up(store, budget, idle=False)
            return self._publish(scale != self.choices.multiplicative, ending)

    def _refit(
        self,
        choices: Hyperparameters,
        stopping: iterate.Stopping | None = None,
        on_sweep: iterate.OnSweep | None = None,
    ) -> None:
        book, store = self.book, self.book.store
        self.chooser.fitted_claims = 0  # if this is interrupted, the next update starts it again
        self.compact()
        with uninterrupted():
            self.chooser.adopt(choices)
            iterate.restart(book)
            decay.advance(store)
        windows = self.timeline.link()
        self._sharing.exchange()
        converge = partial(iterate.converge, book, self._sharing, Sweeper(store), on_sweep)
        for _ in range(RENEWALS * self.options.smoothing):
            converge(iterate.GLANCE)
            self.timeline.smooth(windows)
        rough = iterate.ROUGH if self.options.robust else iterate.ROUGH_PAPER
        self.iterations, self.converged = converge(stopping or rough)
        self._known.review(book, exact=True)
        iterate.rest(store)
        self.chooser.fitted_claims = max(int(book.census()["claims"]), self.chooser.pinned)

    def _publish(self, exact: bool, ending: Ints) -> Tables:
        """The rows that have moved or ended. What has ended then leaves memory, if it may."""
        timeline = self.timeline
        timeline.close(ending)
        changes = tables.report(self.book, self._quantiles, self._known.truths, exact)
        if len(ending) and self.on_final:
            self.on_final(explain.explain(self.book, ending, fitted=True))
        leaving = self.retires and timeline.anywhere(len(ending))
        if leaving and (self.chooser.pinned or timeline.mature):
            if not (self.chooser.pinned or self.settled):
                self._refit(self.chooser.choose())
                changes = merge([changes, self._publish(False, ending[:0])])
            self.chooser.pinned = True
            timeline.retire()
            iterate.catch_up(self.book.store, 0, idle=False)
        return changes


def merge(changes: list[Tables]) -> Tables:
    """Successive changes as one."""
    rows = {name: pa.concat_tables(part[name] for part in changes) for name in KEYS}
    return {
        name: last_rows(table, key_of(name, table.column_names)) for name, table in rows.items()
    }
