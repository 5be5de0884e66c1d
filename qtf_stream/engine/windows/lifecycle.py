"""A window's life: it is linked to its place, given a prior, closed, and evicted."""

import numpy as np

from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, pending, push_all, push_each
from qtf_stream.engine.store.schema import CLOSING, FINAL, NONE, OPEN
from qtf_stream.engine.windows import eviction, filtering
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.temporal.kalman import choose_rates, rate_prior

SCORINGS = 16  # the rates are estimated again when one in so many of the windows has changed
ANSWERED_WINDOWS = 1000  # of those with known answers, the newest stay in memory to calibrate
MATURE_TASKS, MATURE_CLAIMS = 500, 100_000  # with 3 claims each, and in all


class Lifecycle:
    """Takes windows through their stages. Without windows it does nothing."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._arrays = store, store.arrays

    @property
    def changed(self) -> bool:
        """Whether any window's claims have changed since `link`."""
        return self.on_any_shard(pending(self._arrays.windows.changed))

    def on_any_shard(self, here: object) -> bool:
        return bool(self._store.options.window and self._store.peers.max(bool(here)))

    @uninterrupted()
    def link(self) -> Ints:
        """Link the new windows to their places. Returns all whose claims have changed."""
        a, rows = self._arrays, self._arrays.windows.rows
        slots = np.empty(len(rows), np.int64)
        slots = slots[: drain(a.windows.changed, slots)]
        if len(new := slots[~rows["linked"][slots] & (a.tasks.rows["claims"][slots] > 0)]):
            rows["place"][new] = places = self._store.place_slots(self._store.tasks.names(new))
            new = new[np.lexsort((-rows["number"][new], places))]
            filtering.link(a.graph, a.statistics, a.windows, a.settings, new)
        return np.asarray(slots[rows["linked"][slots]])

    def unlink(self) -> None:
        """Have every window linked again, as compaction has renumbered them."""
        if self._store.options.window:
            rows, places, changed = self._arrays.windows
            rows["linked"], places["oldest"], places["newest"] = False, NONE, NONE
            push_all(changed, self._arrays.counters.tasks)

    @uninterrupted()
    def smooth(self, slots: Ints) -> None:
        """Renew the priors from these windows on, after estimating the rates if that is due."""
        if not self._store.options.smoothing:
            return
        a, windows = self._arrays, self._arrays.windows
        a.counters.unscored += len(slots)
        counters = self._store.global_counters()
        if counters.unscored * SCORINGS >= max(counters.live_tasks, 1):
            a.counters.unscored = 0
            places = np.unique(windows.rows["place"][windows.rows["linked"]])
            filtering.score(a.graph, windows.rows, a.settings.s0, copies := windows.places[places])
            prior = self._store.peers.allreduce(copies["scores"], rate_prior)
            windows.places["rate"][places], a.priors.rate = choose_rates(copies["scores"], prior)
        slots = self._in_order(slots)
        _, firsts = np.unique(windows.rows["place"][slots], return_index=True)
        filtering.predict(a.graph, windows, a.settings, a.priors, slots[firsts])

    def advance(self, watermark: int | None) -> Ints:
        """Move the frontier up to a watermark. Returns the windows that are to become final."""
        if (frontier := self._store.next_frontier(watermark)) is None:
            return np.zeros(0, np.int64)
        a, tasks = self._arrays, self._arrays.tasks.rows[: self._store.tasks.size]
        a.counters.frontier, behind = frontier, a.windows.rows["number"][: len(tasks)] < frontier
        return np.flatnonzero(behind & (tasks["stage"] == OPEN) & (tasks["claims"] > 0))

    def close(self, slots: Ints) -> None:
        """Have these windows published once more, as final."""
        if len(slots):
            self._arrays.tasks.rows["stage"][slots] = CLOSING
            push_each(self._arrays.tasks.unpublished, slots)

    @property
    def mature(self) -> bool:
        """Whether there are claims enough to fix the hyperparameters, and so to start evicting."""
        tasks = self._store.peers.sum(np.count_nonzero(self._arrays.tasks.rows["claims"] >= 3))
        return bool(tasks >= MATURE_TASKS or self._store.global_counters().claims >= MATURE_CLAIMS)

    @uninterrupted()
    def evict(self) -> None:
        a, tasks = self._arrays, self._arrays.tasks.rows[: self._store.tasks.size]
        slots = self._in_order(np.flatnonzero((tasks["stage"] == FINAL) & (tasks["claims"] > 0)))
        stays = np.isin(slots, slots[tasks["answer"][slots] > 0][-ANSWERED_WINDOWS:])
        eviction.evict(a.graph, a.statistics, a.windows, a.settings, slots, stays)

    def _in_order(self, slots: Ints) -> Ints:
        return slots[np.argsort(self._arrays.windows.rows["number"][slots], kind="stable")]
