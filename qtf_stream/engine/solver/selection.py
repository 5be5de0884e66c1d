"""When the choices that come from the claims are made again, and when that calls for a refit."""

from dataclasses import replace

from qtf_stream.engine.solver.sampling import SAMPLE, sample_claims
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.model.hyperparameters import Hyperparameters, choose, choose_for_paper

YOUNG = 100_000  # up to this many claims, refit at each doubling to shed early mistakes
TINY = 5_000  # up to this many claims, review at every batch;
REVIEWS_PER_DOUBLING = 32  # then this often, while the sample is all the claims; then once
OFFSET_SLACK = 1.25  # a new offset means a refit, so it has to differ by this factor


class Selector:
    def __init__(self, book: ClaimStore) -> None:
        self._book, self._store, self._options = book, book.store, book.options
        self.choices = Hyperparameters(bool(book.options.multiplicative))
        self.pinned = False  # evidence has left memory, so the choices can no longer be remade
        self.fitted_claims = 0  # at the last full fit; 0 while there is none to build on
        self.rows_to_review = 0
        self.reviewed_negatives = False

    def review(self) -> Hyperparameters | None:
        """Remake the choices if that is due. Returns them if they call for a refit."""
        if not self.fitted_claims:
            return self.choose()
        if self.pinned:
            return None
        counts, old = self._book.census(), self.choices
        if 2 * self.fitted_claims <= min(counts["claims"], YOUNG):
            return self.choose()
        due = self.rows_to_review <= 0 or self.reviewed_negatives != (counts["negatives"] > 0)
        if not (due and self._options.robust):
            return None
        new = self.choose()
        low, high = sorted((old.offset, new.offset))
        if (new.multiplicative, new.empties) != (
            old.multiplicative,
            old.empties,
        ) or high > OFFSET_SLACK * low:
            return new
        self.adopt(replace(new, offset=old.offset))
        return None

    def choose(self) -> Hyperparameters:
        if self.pinned:
            return self.choices
        options, sample = self._options, sample_claims(self._book)
        if not options.robust:
            return choose_for_paper(sample, bool(options.multiplicative))
        negatives = int(self._book.census()["negatives"])
        return choose(
            sample, options.multiplicative, options.offset, negatives, bool(options.window)
        )

    def adopt(self, choices: Hyperparameters) -> None:
        crowd, counts = self._store.crowd, self._book.census()
        crowd["multiplicative"], crowd["offset"] = choices.multiplicative, choices.offset
        crowd["s0"], crowd["empties"] = choices.s0, choices.empties
        self.choices = choices
        self.reviewed_negatives = bool(counts["negatives"])
        claims = int(counts["claims"])
        interval = (claims - TINY) // REVIEWS_PER_DOUBLING if claims < SAMPLE else claims
        self.rows_to_review = max(interval, 1)
