"""The streaming engine: screened claims in, changed rows out."""

from contextlib import nullcontext

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import EXPIRED, EXPLAINED, TEXT, ClaimBatch, Tables
from qtf_stream.claims.lookups import Lookup
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.options import Options
from qtf_stream.engine.other_shards import Peers
from qtf_stream.engine.results import candidates, explain, tables
from qtf_stream.engine.solver.crowd import Crowd
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push_each
from qtf_stream.engine.tracking.hindsight import Hindsight
from qtf_stream.engine.tracking.tracker import Tracker
from qtf_stream.engine.windows import expiry
from qtf_stream.engine.windows.lifecycle import Lifecycle
from qtf_stream.model.numeric.arrays import Ints


class Estimator:
    """Keeps truths and abilities up to date. Its tables are Arrow.

    Its `model` is a `Tracker` for the robust methods with windows, and a `Crowd` otherwise.
    A `watermark` is the event time before which no more claims are expected.
    """

    evicts = True  # whether final windows or tasks are dropped from memory
    explains_finals = False  # if set, the changes have the claims of the windows that became final

    def __init__(self, options: Options, peers: Peers | None = None) -> None:
        self.options, self.store = options, ClaimStore(options, peers)
        self.settled, self.behind = True, False
        self._windows = Lifecycle(self.store)
        tracker = Hindsight if options.hindsight else Tracker
        self.model = (tracker if options.tracking else Crowd)(self.store, self._windows)
        self.configure()

    def configure(self) -> None:
        """Copy the options that the kernels read into their settings."""
        settings, options = self.store.arrays.settings, self.options
        settings.robust = options.robust and not options.tracking
        settings.low, settings.high = options.limits
        settings.half_life, settings.level = options.micros.half_life, options.level
        settings.target_width, settings.target_share = options.target
        settings.shared_error = options.shared_share

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked."""
        if self.options.method != "auto":
            return self.options.method
        return "robust-m" if self.store.arrays.settings.multiplicative else "robust-a"

    @property
    def accepts_negative(self) -> bool:
        """Under `auto`, a negative claim makes the scale additive, unless eviction has fixed it."""
        settings = self.store.arrays.settings
        fixed = settings.robust and settings.multiplicative and self.store.counters.evicting
        return not (self.options.multiplicative or fixed)

    @property
    def busy(self) -> bool:
        """Whether there is work for idle time."""
        return self.behind or self.model.busy

    @property
    def queued(self) -> int:
        return self.model.queued

    def load(self, batch: ClaimBatch) -> None:
        """Take in rows, and leave the fitting for later."""
        store = self.store
        self.settled &= (rows := store.peers.sum(len(batch))) == 0
        with uninterrupted():
            store.apply(batch)
            store.counters.newest = store.peers.max(store.counters.newest)
            self.model.note_rows(rows)

    def update(
        self, batch: ClaimBatch, watermark: int | None = None, behind: bool = False
    ) -> Tables:
        """Take in rows, and estimate what they change. No rows means idle time.

        When it is `behind`, more rows are waiting. If rows become final, only those are published.
        """
        self.load(batch)
        before, self.behind = self.method, behind and self.options.closes
        self.model.catch_up(len(batch))
        with uninterrupted():
            self.model.fill(watermark)
            ending = self._windows.advance(watermark)
            self.model.conclude(ending, settling=False, behind=self.behind)
            return self._publish(ending, exact=self.method != before)

    def settle(self, on_sweep: OnSweep = None, watermark: int | None = None) -> Tables:
        """Reach the batch answer, in which the order of the claims' arrival cannot matter."""
        self.behind = False
        if not self.settled:
            self.model.settle(on_sweep)
            self.settled = True
        with uninterrupted():
            self.model.fill(watermark)
            ending = self._windows.advance(watermark)
            self.model.conclude(ending, settling=True)
            return self._publish(ending, exact=True)

    def revise_known(self, answers: Answers) -> Tables:
        """Add, replace or, with NaN, withdraw known answers, and estimate what that changes."""
        if not answers:
            return tables.no_changes(self.options)
        with uninterrupted():
            replaces = any(self.options.known.get(key, new) != new for key, new in answers.items())
            self.options.revise_known(answers)
            self.model.revise_known(answers, replaces)
            self.settled = False
        if not self.store.global_counters().claims:
            return tables.no_changes(self.options)
        return self.update(ClaimBatch.empty())

    def revise_tasks(self, tasks: Lookup) -> Tables:
        """Take a new table of tasks, and publish the open rows whose capacity it changes."""
        self.options.revise_tasks(tasks)
        return self.republish(self.store.look_up_capacities())

    def republish(self, slots: Ints | None = None) -> Tables:
        """Publish these open rows, or all of them, under the options as they are now."""
        store, a, none = self.store, self.store.arrays, np.zeros(0, np.int64)
        self.behind = False
        if slots is None:
            slots, self.settled = np.arange(store.tasks.size), False
            store.look_up_capacities()
        a.published.truths["outdated"][slots] = True
        push_each(a.tasks.unpublished, slots)
        push_each(a.windows.changed, slots if self.options.window else none)
        if store.global_counters().claims:
            self.model.catch_up(0)
        with uninterrupted():
            self.model.fill(None, everywhere=True)
            self.model.conclude(none, settling=False)
            return self._publish(none, exact=False)

    def candidates(self, worker: str, count: int) -> pa.Table:
        """So many of the open tasks that would gain most from this worker's answer."""
        return candidates.best(self.store, worker, count)

    def forget(self, worker: str) -> tuple[int, Tables]:
        """Erase a worker and settle. Returns the number of its claims, and the changes."""
        a, (slot,) = self.store.arrays, self.store.workers.find(pa.array([worker], TEXT))
        if slot < 0 or not (claims := int(a.workers.rows["claims"][slot])):
            return 0, tables.no_changes(self.options)
        expiry.erase_claims(self.store, self.store.rows_by(int(slot)))
        expiry.erase_evidence(self.store, np.array([slot]))
        self.model.forget(worker)
        self.settled = False
        changes = self.settle()
        self.compact()
        return claims, changes

    def has_silent(self, horizon: int) -> bool:
        """Whether `expire` may find anything to drop. It costs far less."""
        is_young = self.options.closes and not self._may_evict()
        return not is_young and self.store.peers.max(expiry.any_silent(self.store, horizon))

    @uninterrupted()
    def expire(self, horizon: int) -> Tables:
        """Drop the workers, places and tasks that have been silent since a time, if `has_silent`.

        The workers' rows are deleted. The places and tasks are only named, in the table EXPIRED, as
        what was published of them is still true.
        """
        self.settled = False
        changes = [self.update(ClaimBatch.empty())]  # an engine that was just restored is behind
        if self.options.closes:
            changes.append(self._evict())
        gone = self._drop_evicted(horizon) if self.options.closes else self._drop_tasks(horizon)
        changes.append(self.update(ClaimBatch.empty()))
        self.compact()
        return tables.merge(changes) | {EXPIRED: pa.table({"task": gone})}

    def results(self) -> Tables:
        return tables.results(self.store)

    def explain(self, task: str) -> pa.Table:
        """The claims in memory that count on a task, each as corrected and with its weight."""
        return explain.explain(self.store, explain.slots_of(self.store, task), self.model.fitted)

    def explain_worker(self, worker: str) -> pa.Table:
        return explain.explain_worker(self.store, worker, self.model.fitted)

    def describe(self) -> dict[str, object]:
        """Its part of a run's summary."""
        own = {"method": self.method, "settled": self.settled}
        return self.store.describe() | own | self.model.describe()

    def compact(self) -> None:
        self.model.compact()

    def _publish(self, ending: Ints, exact: bool) -> Tables:
        """Close these windows, and return the rows that have moved enough or, if `exact`, at all.

        A young stream keeps its final windows, so that it can be fitted again from the start.
        """
        self._windows.close(ending)
        changes = self._changed_rows(exact)
        if len(ending) and self.explains_finals:
            changes[EXPLAINED] = explain.explain(self.store, ending, fitted=True)
        evicts = self._windows.on_any_shard(len(ending)) and self._may_evict()
        return tables.merge([changes, more]) if evicts and (more := self._evict()) else changes

    def _changed_rows(self, exact: bool) -> Tables:
        with self._windows.holding_open_rows() if self.behind else nullcontext():
            return self.model.changed_rows(exact)

    def _may_evict(self) -> bool:
        return self.evicts and bool(self.store.counters.evicting or self._windows.mature)

    def _evict(self) -> Tables:
        """Returns any rows that have moved, as they may the first time."""
        is_exact = self.store.counters.evicting or self.settled
        refitted = not is_exact and self.model.refit_before_evicting()
        changes = self._changed_rows(exact=False) if refitted else {}
        self.store.counters.evicting = True
        self.model.evict()
        return changes

    def _drop_evicted(self, horizon: int) -> pa.LargeStringArray:
        """Drop the silent workers and places. Returns the places' names."""
        self.compact()
        store, workers = self.store, expiry.silent_workers(self.store, horizon)
        places = expiry.silent_places(store, horizon)
        names = store.places.names(np.flatnonzero(places))
        self.model.expire(store.workers.names(workers), places)
        expiry.erase_evidence(store, workers)
        expiry.drop_places(store, places)
        return names

    def _drop_tasks(self, horizon: int) -> pa.LargeStringArray:
        """Drop the silent tasks, as if they had never been published. Returns their names."""
        store, slots = self.store, expiry.silent_tasks(self.store, horizon)
        expiry.erase_claims(store, store.rows_of(slots)[0])
        store.arrays.published.truths[slots] = 0
        return store.tasks.names(slots)
