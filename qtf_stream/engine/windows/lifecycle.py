"""Windows over time: chaining them by place, closing them, and letting them leave memory."""

import numpy as np

from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import drain, pending, push_all, push_each
from qtf_stream.engine.store.schema import CLOSING, FINAL, NONE, OPEN
from qtf_stream.engine.windows import eviction, kalman
from qtf_stream.model.numeric.arrays import Ints
from qtf_stream.model.temporal.smoothing import choose_rates, learn_prior

LESSONS_PER_TURNOVER = 16  # the rates are learnt again when this share of the windows has changed
ANSWERED_WINDOWS = 1000  # of those with known answers, the newest stay in memory to calibrate
MATURE_TASKS, MATURE_CLAIMS = 500, 100_000  # with 3 claims each, and in all


class Timeline:
    """Without windows, nothing is ever altered or ends, and so it does nothing."""

    def __init__(self, book: ClaimStore) -> None:
        self._book, self._store = book, book.store

    @property
    def altered(self) -> bool:
        return self.anywhere(pending(self._store.arrays["altered"]))

    def anywhere(self, here: object) -> bool:
        """Whether something is so of the windows of any shard."""
        return bool(self._book.options.window and self._book.peers.most(bool(here)))

    @uninterrupted()
    def link(self) -> Ints:
        """Chain the windows that are new. Returns all whose claims have changed."""
        store, s = self._store, self._store.state
        slots = np.empty(len(s.windows), np.int64)
        slots = slots[: drain(s.altered, slots)]
        new = slots[~s.windows["linked"][slots] & (s.tasks["claims"][slots] > 0)]
        del s  # so that the arrays can grow in place
        if len(new):
            places = self._book.place_slots(self._book.tasks.names(new))
            windows = store.arrays["windows"]
            windows["place"][new] = places
            kalman.link(store.state, new[np.lexsort((-windows["number"][new], places))])
        return np.asarray(slots[store.arrays["windows"]["linked"][slots]])

    def unlink(self) -> None:
        """Slots have been renumbered, so the chains are to be made again."""
        if self._book.options.window:
            s = self._store.state
            s.windows["linked"], s.places["oldest"], s.places["newest"] = False, NONE, NONE
            push_all(s.altered, int(self._store.counts["tasks"]))

    @uninterrupted()
    def smooth(self, slots: Ints) -> None:
        """Renew the priors from these windows on, having learnt the rates if that is due."""
        s, counts = self._store.state, self._store.counts
        if not self._store.crowd["smooth"]:
            return
        counts["unlearnt"] += len(slots)
        census = self._book.census()
        if census["unlearnt"] * LESSONS_PER_TURNOVER >= max(census["live_tasks"], 1):
            counts["unlearnt"] = 0
            places = np.unique(s.windows["place"][s.windows["linked"]])
            kalman.score(s, trials := s.places[places])
            prior = self._book.peers.pool(trials["scores"], learn_prior)
            s.places["rate"][places], s.crowd["rate"] = choose_rates(trials["scores"], prior)
        slots = self._in_order(slots)
        _, firsts = np.unique(s.windows["place"][slots], return_index=True)
        kalman.carry(s, slots[firsts])

    def ending(self, watermark: int | None) -> Ints:
        """Move the frontier up to a watermark. Returns the windows that are to become final."""
        if (frontier := self._book.next_frontier(watermark)) is None:
            return np.zeros(0, np.int64)
        s, counts = self._store.state, self._store.counts
        counts["frontier"] = frontier
        behind = s.windows["number"][: counts["tasks"]] < counts["frontier"]
        tasks = s.tasks[: counts["tasks"]]
        return np.flatnonzero(behind & (tasks["stage"] == OPEN) & (tasks["claims"] > 0))

    def close(self, slots: Ints) -> None:
        """Have these windows published once more, as final."""
        if len(slots):
            self._store.arrays["tasks"]["stage"][slots] = CLOSING
            push_each(self._store.arrays["unreported_tasks"], slots)

    @property
    def mature(self) -> bool:
        """Whether there are claims enough to make the choices for good."""
        tasks = self._book.peers.total(np.count_nonzero(self._store.arrays["tasks"]["claims"] >= 3))
        return bool(tasks >= MATURE_TASKS or self._book.census()["claims"] >= MATURE_CLAIMS)

    @uninterrupted()
    def retire(self) -> None:
        s = self._store.state
        tasks = s.tasks[: self._store.counts["tasks"]]
        slots = self._in_order(np.flatnonzero((tasks["stage"] == FINAL) & (tasks["claims"] > 0)))
        answered = slots[tasks["answer"][slots] > 0][-ANSWERED_WINDOWS:]
        eviction.retire(s, slots, np.isin(slots, answered))

    def _in_order(self, slots: Ints) -> Ints:
        return slots[np.argsort(self._store.arrays["windows"]["number"][slots], kind="stable")]
