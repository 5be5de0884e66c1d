"""The robust methods with windows: each place is followed from one window to the next.

A window is *absorbed* into the model once, when it becomes final. Until then it is run on trial
from that state whenever its claims change, so late claims and corrections leave no trace.
"""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, Tables
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.listed import has_references
from qtf_stream.engine.results import tables
from qtf_stream.engine.solver.allreduce import Exchange
from qtf_stream.engine.solver.answers import AnswerIndex
from qtf_stream.engine.solver.iterate import OnSweep
from qtf_stream.engine.store.claim_store import FILLED_WINDOWS, ClaimStore
from qtf_stream.engine.store.queues import pending, push_all, push_each
from qtf_stream.engine.store.schema import OPEN
from qtf_stream.engine.tracking import abilities, filling, freeing, rounds
from qtf_stream.engine.tracking.readings import Readings
from qtf_stream.engine.windows import lists
from qtf_stream.engine.windows.lifecycle import Lifecycle
from qtf_stream.model.feeds.noise import evident_growth
from qtf_stream.model.feeds.records import LEADS
from qtf_stream.model.feeds.sources import bias_on_scale
from qtf_stream.model.numeric.arrays import Bools, Ints, Row, distinct
from qtf_stream.model.scales import SCALES

PIECE = 50_000  # claims are absorbed about so many at a time, to bound the memory used
LOOKBACK = 24  # a trial starts at most so many open windows before the first that changed
# Under `auto`, abilities turn multiplicative above the first growth, and back below the second.
MULTIPLICATIVE, ADDITIVE = 0.45, 0.35


class Tracker:
    """One of an `Estimator`'s two models. See `Crowd` for what each public method is for."""

    queued = 0

    def __init__(self, store: ClaimStore, windows: Lifecycle) -> None:
        self._store, self._windows, self._arrays = store, windows, store.arrays
        self._known, self._exchange = AnswerIndex(store), Exchange(store)
        self._rules = rounds.rules_of(store.options)
        store.arrays.settings.multiplicative = bool(store.options.multiplicative)

    @property
    def fitted(self) -> bool:
        return not self.busy

    @property
    def busy(self) -> bool:
        counters = self._store.counters
        return pending(self._arrays.windows.changed) or bool(counters.absorbed < counters.frontier)

    def note_rows(self, rows: int) -> None:
        """Their windows are queued already."""

    def catch_up(self, rows: int) -> None:
        if self._store.needs_compaction:
            self.compact()

    def settle(self, on_sweep: OnSweep) -> None:
        """There is nothing to iterate: the final windows were absorbed in order."""

    def fill(self, watermark: int | None, everywhere: bool = False) -> None:
        """Give rows to the silent windows up to a watermark, and withdraw any not now due."""
        store, a = self._store, self._arrays
        if not (store.options.fill or everywhere):
            return
        changed, places = self._windows.link(), np.arange(store.places.size)
        if (present := store.next_present(watermark)) is not None:
            a.counters.present = present
        elif not everywhere:
            places = distinct(a.windows.rows["place"][changed])
        push_each(a.windows.changed, changed)
        self._reserve()
        filling.fill_places(store, places)

    def conclude(self, ending: Ints, settling: bool, behind: bool = False) -> None:
        """Absorb the final windows, and run the open ones that this or their claims have changed.

        When `settling`, all the open windows are run, and learn from one another as final ones do.
        When `behind`, none is, as they stay queued.
        """
        store, changed = self._store, self._windows.link()
        self._reserve()
        if self._exchange.run() or settling:
            push_all(self._arrays.workers.unpublished, store.workers.size)
        absorbed = self._absorb(changed)
        if settling:
            slots = self._between(store.counters.frontier)
        elif behind:
            push_each(self._arrays.windows.changed, self._stale(changed, absorbed, lookback=0))
            slots = changed[:0]
        else:
            slots = self._windows.in_order(self._stale(changed, absorbed, LOOKBACK))
        numbers = distinct(self._arrays.windows.rows["number"][slots])
        if settling:
            numbers = store.peers.allreduce(numbers, _union)
        readings = self._read(slots)
        with rounds.on_trial(store, readings, learn=settling):
            rounds.run(store, readings, numbers, self._rules, learn=settling)
            self._choose_scale()
            abilities.update_workers(store)
        freeing.free_silent_pairs(store, self._arrays.tasks.rows["claims"][absorbed].sum())

    def changed_rows(self, exact: bool) -> Tables:
        return tables.changed_rows(self._store, np.zeros(1), self._known.truths, exact)

    def refit_before_evicting(self) -> bool:
        return False

    def evict(self) -> None:
        self._windows.evict()
        self.catch_up(0)  # there is least to move before the next batch is in

    def forget(self, worker: str) -> None:
        """While every claim is still held, the model is simply learnt again without the worker."""
        if self._store.counters.evicting:
            freeing.forget_source(self._store, worker)
        else:
            freeing.forget_all(self._store)

    def expire(self, workers: pa.LargeStringArray, places: Bools) -> None:
        self._reserve()
        freeing.drop_sources(self._store, workers)
        freeing.drop_places(self._store, places)

    def revise_known(self, answers: Answers, replaces: bool) -> None:
        """Likewise, answers for final windows teach only while every claim is still held."""
        slots = self._known.revise(answers)
        push_each(
            self._arrays.windows.changed, slots[self._arrays.tasks.rows["stage"][slots] == OPEN]
        )
        if not self._store.counters.evicting:
            freeing.forget_all(self._store)
        elif replaces:
            freeing.forget_answers(self._store)

    @uninterrupted()
    def compact(self) -> None:
        self._windows.compact()
        if self._store.options.fill:  # growing by a window's rows at a time would be slow
            rows = self._store.tasks.size + (FILLED_WINDOWS + 2) * self._store.places.size
            self._arrays.reserve(tasks=rows, windows=rows)

    def describe(self) -> dict[str, object]:
        store, pooled = self._store, self._arrays.feeds.pooled[0]
        totals, multiplicative = pooled["totals"], bool(self._arrays.settings.multiplicative)
        summary: dict[str, object] = {"why": self._why(), "converged": True, "iterations": 1}
        summary["intervals"] = tables.coverage(totals["checked"], totals["covered"])
        if store.options.known or has_references(store.options):
            waiting = np.count_nonzero(
                self._known.find(self._between(store.counters.absorbed)) >= 0
            )
            misses = pooled["answers"]["offset"]
            summary["known"] = {
                "answers": len(store.options.known) or int(totals["checked"]),
                "with_claims": int(totals["checked"] + store.peers.sum(waiting)),
                "bias": bias_on_scale(misses, 1.0, multiplicative),
                "slope": _slope(misses),
                "scale": SCALES[multiplicative],
            }
        return summary

    def _reserve(self) -> None:
        store, places = self._store, self._store.places.size
        leads = LEADS * places * store.options.looks_ahead
        self._arrays.reserve(profiles=places, leads=leads, terms=store.counters.active)

    def _absorb(self, changed: Ints) -> Ints:
        """Returns the windows with claims that were due."""
        store, a, counters = self._store, self._arrays, self._store.counters
        if counters.absorbed >= counters.frontier:
            return np.zeros(0, np.int64)
        slots = self._between(counters.absorbed, counters.frontier)
        # At a place that has had no news, a filled window has its final values already.
        heard, places = slots[a.tasks.rows["claims"][slots] > 0], a.windows.rows["place"]
        news = np.zeros(store.places.size, bool)
        ended = changed[self._windows.times[changed] < counters.frontier]
        news[places[heard]] = news[places[ended]] = True
        slots = slots[news[places[slots]]]
        self._learn(slots, a.windows.rows["number"][slots], self._read)
        counters.absorbed = counters.frontier
        return np.asarray(heard)

    def _learn(self, slots: Ints, held: Ints, read: Callable[[Ints], Readings]) -> None:
        """Take windows through the model for good. `held` has their numbers, which are in order."""
        store, a = self._store, self._arrays
        numbers = store.peers.allreduce(distinct(held), _union)
        claims = np.maximum(a.tasks.rows["claims"][slots], 1)
        sizes = np.bincount(numbers.searchsorted(held), claims, len(numbers))
        pieces = store.peers.sum(sizes).cumsum() // PIECE
        for piece in np.split(numbers, np.flatnonzero(np.diff(pieces)) + 1) if len(numbers) else ():
            readings = read(
                slots[held.searchsorted(piece[0]) : held.searchsorted(piece[-1], "right")]
            )
            rounds.run(store, readings, piece, self._rules, learn=True)
            push_each(a.workers.unpublished, readings.workers.astype(np.int64))

    def _between(self, first: int, stop: float = math.inf) -> Ints:
        """The windows with rows whose numbers are in this range, in order of time."""
        numbers, tasks = (
            self._windows.times[: self._store.tasks.size].copy(),
            self._arrays.tasks.rows,
        )
        slots = np.flatnonzero((numbers >= first) & (numbers < stop))
        return self._windows.in_order(slots[(tasks["claims"][slots] > 0) | tasks["filled"][slots]])

    def _stale(self, changed: Ints, absorbed: Ints, lookback: int) -> Ints:
        """The open windows that follow any of these at its place."""
        a, news = self._arrays, np.concatenate((changed, absorbed))
        earliest = np.full(self._store.places.size, END_OF_TIME)
        np.minimum.at(earliest, a.windows.rows["place"][news], a.windows.rows["number"][news])
        slots, frontier = np.empty(self._store.tasks.size, np.int64), a.counters.frontier
        count = lists.open_since(a.windows, a.tasks.rows, earliest, frontier, lookback, slots)
        return slots[:count]

    def _read(self, slots: Ints) -> Readings:
        answers = np.full(len(slots), np.nan)
        if len(self._known.truths):
            answers = np.append(self._known.truths, np.nan)[self._known.find(slots)]
        push_each(self._arrays.tasks.unpublished, slots)
        return Readings(self._store, slots, answers)

    def _choose_scale(self) -> None:
        """The scale on which abilities are published. The model itself needs no choice."""
        store, settings, pooled = self._store, self._arrays.settings, self._arrays.feeds.pooled[0]
        if store.options.multiplicative is None:
            (growth, doubt), before = evident_growth(pooled), settings.multiplicative
            grows = growth > (ADDITIVE if before else MULTIPLICATIVE + 2 * doubt)
            negatives = pooled["totals"].negatives or store.global_counters().negatives
            settings.multiplicative = grows and not negatives
            if settings.multiplicative != before:
                push_all(self._arrays.workers.unpublished, store.workers.size)

    def _why(self) -> str | None:
        pooled = self._arrays.feeds.pooled[0]
        if self._store.options.multiplicative is not None:
            return None
        if pooled["totals"].negatives:
            return "there have been negative values"
        growth, doubt = evident_growth(pooled)
        if doubt > MULTIPLICATIVE / 2:
            return "too few windows show how the noise grows with the level"
        return f"{growth:.0%} of the noise grows in proportion to the level"


def _union(parts: list[Ints]) -> Ints:
    return distinct(np.concatenate(parts))


def _slope(line: Row) -> float:
    spread = line.n * line.xx - line.x**2
    return (
        float((line.n * line.xy - line.x * line.y) / spread) if spread > 1e-9 * line.x**2 else 0.0
    )
