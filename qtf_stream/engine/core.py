"""The engine: claim batches in, changed rows out."""

from dataclasses import replace

import numpy as np

from qtf_stream.claims.batch import ClaimBatch, Tables
from qtf_stream.engine import fitting, publishing, retiring
from qtf_stream.engine.claim_book import ClaimBook
from qtf_stream.engine.interrupts import uninterrupted
from qtf_stream.engine.known import Known
from qtf_stream.engine.options import Options
from qtf_stream.engine.sampling import sample_claims
from qtf_stream.model.arrays import Ints
from qtf_stream.model.choices import Choices, choose, choose_for_paper
from qtf_stream.model.intervals import quantiles

# A batch's work budget, in claims visited.
BASE_BUDGET = 500_000
BUDGET_PER_ROW = 50

YOUNG = 100_000  # up to this many claims, refit at each doubling to shed early mistakes
SAMPLE = 250_000  # the most claims that a review of the choices reads
TINY = 5_000  # up to this many claims, review at every batch;
REVIEWS_PER_DOUBLING = 32  # then this often, while the sample is all the claims; then once
OFFSET_SLACK = 1.25  # a new offset means a refit, so it has to differ by this factor


class Core:
    """What `Engine`, `fit` and the pipeline drive. Its tables are Arrow."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.book = ClaimBook(options.repeats)
        self.book.store.crowd["robust"] = options.robust
        self.choices = Choices(bool(options.multiplicative))
        self.iterations, self.converged = 0, True  # of the last full fit
        self.pinned = False  # evidence has left memory, so the choices can no longer be remade
        self.settled = True
        self.fitted_claims = 0  # at the last full fit; 0 while there is none to build on
        self.rows_to_review = 0
        self.reviewed_negatives = False
        self._quantiles = quantiles(options.level, options.robust)
        self._known = Known(options.known, options.level, self._quantiles)

    @property
    def method(self) -> str:
        """The method in force: under `auto`, the one that it has picked."""
        if self.options.method != "auto":
            return self.options.method
        return "robust-m" if self.choices.multiplicative else "robust-a"

    @property
    def accepts_negative(self) -> bool:
        return not (self.choices.multiplicative if self.pinned else self.options.multiplicative)

    @property
    def busy(self) -> bool:
        """Whether there is work for idle time."""
        store = self.book.store
        unfitted = not self.fitted_claims and bool(store.counts["claims"])
        return unfitted or fitting.has_backlog(store.state, idle=True)

    def load(self, batch: ClaimBatch) -> None:
        """Take in rows, and leave the fitting for later."""
        self.settled &= len(batch) == 0
        self.rows_to_review -= len(batch)
        self.book.apply(batch)

    def update(self, batch: ClaimBatch) -> Tables:
        """Take in rows, and iterate on what they change. No rows means idle time."""
        self.load(batch)
        scale = self.choices.multiplicative
        if (choices := self._review()) is not None:
            self._refit(choices, fitting.ROUGH if self.options.robust else fitting.ROUGH_PAPER)
        else:
            budget = BASE_BUDGET + BUDGET_PER_ROW * len(batch)
            fitting.catch_up(self.book.store, budget, idle=len(batch) == 0)
            if self.book.cluttered:
                self._compact()
            if self._known.review(self.book, exact=False):
                fitting.catch_up(self.book.store, budget, idle=False)
        return self._publish(exact=scale != self.choices.multiplicative)

    def settle(self, on_sweep: fitting.OnSweep | None = None) -> Tables:
        """Reach the batch answer. The start is cold, so the claims' history cannot matter."""
        if not self.settled:
            stopping = fitting.ROBUST if self.options.robust else fitting.PAPER
            self._refit(self._choose(), stopping, on_sweep)
            self.settled = True
        return self._publish(exact=True)

    def retire(self, before: int) -> Tables:
        """Publish the windows that start before a time exactly, and let them leave memory."""
        store = self.book.store
        slots = np.flatnonzero(store.arrays["tasks"]["claims"])
        windows = self.book.tasks.windows(slots)
        ending = slots[:0] if windows is None else slots[windows < before]
        with uninterrupted():
            retiring.make_dirty(store.state, ending)
            fitting.catch_up(store, 0, idle=False)
            changes = self._publish(exact=True)
            retiring.retire(store.state, ending)
            fitting.catch_up(store, 0, idle=False)
            self.pinned |= len(ending) > 0
        return changes

    def results(self) -> Tables:
        """The last published row of every task and worker."""
        s = self.book.store.state
        tasks, workers = (np.flatnonzero(rows["claims"]) for rows in (s.truth_rows, s.ability_rows))
        return self._tables(tasks, workers, changes=False)

    def outcomes(self) -> dict[str, int]:
        return self.book.outcomes()

    def describe(self) -> dict[str, object]:
        """For the summary of a run."""
        return {
            **self.book.describe(),
            "method": self.method,
            "why": self.choices.reason or None,
            "settled": self.settled,
            "converged": self.converged,
            "iterations": self.iterations,
            **self._known.describe(self.book.store.state),
        }

    def _review(self) -> Choices | None:
        """Remake the choices if that is due. Returns them if they call for a refit."""
        counts, old = self.book.store.counts, self.choices
        claims = int(counts["claims"])
        if not self.fitted_claims or 2 * self.fitted_claims <= min(claims, YOUNG):
            return self._choose(SAMPLE)
        due = self.rows_to_review <= 0 or self.reviewed_negatives != (counts["negatives"] > 0)
        if not (due and self.options.robust):
            return None
        new = self._choose(SAMPLE)
        low, high = sorted((old.offset, new.offset))
        if new.multiplicative != old.multiplicative or high > OFFSET_SLACK * low:
            return new
        self._adopt(replace(new, offset=old.offset))
        return None

    def _choose(self, about: int | None = None) -> Choices:
        if self.pinned:
            return self.choices
        store, options = self.book.store, self.options
        sample = sample_claims(store, about)
        if not options.robust:
            return choose_for_paper(sample, bool(options.multiplicative))
        negatives = int(store.counts["negatives"])
        return choose(sample, options.multiplicative, options.offset, negatives)

    def _adopt(self, choices: Choices) -> None:
        crowd, counts = self.book.store.crowd, self.book.store.counts
        crowd["multiplicative"], crowd["offset"] = choices.multiplicative, choices.offset
        crowd["s0"] = choices.s0
        self.choices = choices
        self.reviewed_negatives = bool(counts["negatives"])
        claims = int(counts["claims"])
        interval = (claims - TINY) // REVIEWS_PER_DOUBLING if claims < SAMPLE else claims
        self.rows_to_review = max(interval, 1)

    def _refit(
        self, choices: Choices, stopping: fitting.Stopping, on_sweep: fitting.OnSweep | None = None
    ) -> None:
        store = self.book.store
        self.fitted_claims = 0  # if this is interrupted, the next update starts it again
        self._compact()
        with uninterrupted():
            self._adopt(choices)
            fitting.restart(store)
        self.iterations, self.converged = fitting.converge(store, stopping, on_sweep)
        self._known.review(self.book, exact=True)
        fitting.rest(store)
        self.fitted_claims = int(store.counts["claims"])

    @uninterrupted()
    def _compact(self) -> None:
        self.book.compact()
        self._known.forget_slots()

    @uninterrupted()
    def _publish(self, exact: bool) -> Tables:
        s = self.book.store.state
        tasks, workers = np.empty(len(s.tasks), np.int32), np.empty(len(s.workers), np.int32)
        moved = publishing.report_truths(s, self._quantiles, self._known.truths, exact, tasks)
        tasks = tasks[:moved]
        workers = workers[: publishing.report_abilities(s, exact, workers)]
        return self._tables(tasks, workers, changes=True)

    def _tables(self, tasks: Ints, workers: Ints, changes: bool) -> Tables:
        s = self.book.store.state
        return {
            "truths": publishing.truths_table(s, self.book.tasks, tasks, changes),
            "abilities": publishing.abilities_table(s, self.book.workers, workers, changes),
        }
