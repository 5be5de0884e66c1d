"""A window's life: it is linked to its place, closed, and evicted.

With `close_after`, tasks are closed and evicted in the same way, by the time of their last claim.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, TEXT
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, push_each
from qtf_stream.engine.store.schema import CLOSING, FINAL, NONE, OPEN
from qtf_stream.engine.windows import eviction, lists
from qtf_stream.model.numeric.arrays import Ints

ANSWERED_WINDOWS = 1000  # of those with known answers, the newest stay in memory to calibrate
EVERYWHERE = "*"  # without windows, the one place, which counts the evicted anonymous claims
MATURE_TASKS, MATURE_CLAIMS = 500, 100_000  # with 3 claims each, and in all


class Lifecycle:
    """Takes windows or tasks through their stages. If none ever closes, it does nothing."""

    def __init__(self, store: ClaimStore) -> None:
        self._store, self._arrays = store, store.arrays

    def on_any_shard(self, here: object) -> bool:
        return bool(self._store.options.closes and self._store.peers.max(bool(here)))

    @uninterrupted()
    def link(self) -> Ints:
        """Link the new windows to their places. Returns all whose claims have changed."""
        rows, _, changed = self._arrays.windows
        slots = np.empty(len(rows), np.int64)
        self._link(slots := slots[: drain(changed, slots)])
        return np.asarray(slots[rows["linked"][slots]])

    @uninterrupted()
    def compact(self) -> None:
        """Compact the store, and link its windows again under their new slots."""
        self._store.compact()
        if self._store.options.window:
            rows, places, _ = self._arrays.windows
            slots = np.flatnonzero(rows["linked"])
            rows["linked"], places["oldest"], places["newest"] = False, NONE, NONE
            lists.link(self._arrays.windows, self._by_place(slots))

    def advance(self, watermark: int | None) -> Ints:
        """Move the frontier up to a watermark. Returns the windows that are to become final."""
        if (frontier := self._store.next_frontier(watermark)) is None:
            return np.zeros(0, np.int64)
        a, tasks = self._arrays, self._arrays.tasks.rows[: self._store.tasks.size]
        slots = np.flatnonzero(tasks["stage"] == OPEN)
        slots = slots[(tasks["claims"][slots] > 0) | tasks["filled"][slots]]
        a.counters.frontier, behind = frontier, self.times[slots] < frontier
        a.counters.oldest = tasks["last"][slots[~behind]].min(initial=END_OF_TIME)
        return np.asarray(slots[behind])

    def restore(self, frontier: int) -> None:
        """Mark as final what was so when the frontier was at this time."""
        window, tasks = self._store.options.micros.window, self._arrays.tasks.rows
        number = self._arrays.counters.frontier = int(self._store.options.grid.numbers(frontier))
        slots = np.flatnonzero(self.times[: self._store.tasks.size] < number)
        tasks["stage"][slots if window else slots[tasks["claims"][slots] > 0]] = FINAL
        tasks["filled"][slots] = False

    @property
    def times(self) -> Ints:
        """For each slot, what the frontier is compared with."""
        a = self._arrays
        return np.asarray(
            a.windows.rows["number"] if self._store.options.window else a.tasks.rows["last"]
        )

    def close(self, slots: Ints) -> None:
        """Have these windows published once more, as final."""
        if len(slots):
            self._arrays.tasks.rows["stage"][slots] = CLOSING
            push_each(self._arrays.tasks.unpublished, slots)

    @contextmanager
    def holding_open_rows(self) -> Iterator[None]:
        """Keep them from being published inside this. They stay due."""
        tasks, slots = self._arrays.tasks, np.empty(self._store.tasks.size, np.int64)
        slots = slots[: drain(tasks.unpublished, slots)]
        is_open = tasks.rows["stage"][slots] == OPEN
        push_each(tasks.unpublished, slots[~is_open])
        yield
        push_each(tasks.unpublished, slots[is_open])

    @property
    def mature(self) -> bool:
        """Whether there are claims enough to start evicting."""
        tasks = self._store.peers.sum(np.count_nonzero(self._arrays.tasks.rows["claims"] >= 3))
        counters, means = self._store.global_counters(), self._store.options.repeats == "mean"
        claims = counters.superseded if means else counters.claims
        return bool(tasks >= MATURE_TASKS or claims >= MATURE_CLAIMS)

    @uninterrupted()
    def evict(self, before: Callable[[Ints], None] = lambda _: None) -> None:
        """Evict the final ones, once `before` has been called with them."""
        a, tasks = self._arrays, self._arrays.tasks.rows[: self._store.tasks.size]
        slots = self.in_order(np.flatnonzero((tasks["stage"] == FINAL) & (tasks["claims"] > 0)))
        stays = np.isin(slots, slots[tasks["answer"][slots] > 0][-ANSWERED_WINDOWS:])
        before(slots[~stays])
        if not self._store.options.window:
            self._store.place_slots(pa.array([EVERYWHERE], TEXT))
        eviction.evict(a.graph, a.statistics, a.windows, a.settings, slots, stays)

    def in_order(self, slots: Ints) -> Ints:
        return slots[np.argsort(self.times[slots], kind="stable")]

    def _link(self, slots: Ints) -> None:
        a, rows = self._arrays, self._arrays.windows.rows
        wanted = (a.tasks.rows["claims"][slots] > 0) | a.tasks.rows["filled"][slots]
        if len(new := slots[wanted & ~rows["linked"][slots]]):
            rows["place"][new] = self._store.place_slots(self._store.tasks.names(new))
            lists.link(a.windows, self._by_place(new))

    def _by_place(self, slots: Ints) -> Ints:
        """The newest first at each. Sorting one packed key is far faster than `np.lexsort`."""
        slots = self.in_order(slots)[::-1]
        places = self._arrays.windows.rows["place"][slots].astype(np.int64)
        return np.asarray(slots[np.sort(places << 32 | np.arange(len(slots))) & 0xFFFFFFFF])
