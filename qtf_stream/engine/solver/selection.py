"""When the hyperparameters are selected, from which claims, and when that calls for a refit."""

from dataclasses import replace

import numpy as np

from qtf_stream.engine.listed import believes_in_ratios
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.queues import push_all
from qtf_stream.model.crowds.hedge import tie_beliefs
from qtf_stream.model.hyperparameters import Hyperparameters, Sample, select, select_for_paper
from qtf_stream.model.numeric.arrays import Floats, Ints

SAMPLE, FEWEST_TASKS = 250_000, 2_000  # about so many claims are sampled, on at least so many tasks
YOUNG = 100_000  # up to this many claims, refit at each doubling to shed early mistakes
TINY = 5_000  # up to this many claims, review at every batch;
REVIEWS_PER_DOUBLING = 32  # then this often, while the sample is all the claims; then once
OFFSET_SLACK = 1.25  # a new offset means a refit, so it has to differ by this factor
TIES_SLACK = 0.1  # and new beliefs about ties mean checking every row


class Selector:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._options = store, store.options
        self.current = Hyperparameters(bool(store.options.multiplicative))
        self.fitted_claims = 0  # at the last full fit; 0 while there is none to start from
        self.rows_to_review = 0
        self.saw_negatives = False  # at the last review

    def note_fit(self, claims: int) -> None:
        self.fitted_claims, self._store.arrays.settings.warm = claims, claims > 0

    def review(self) -> Hyperparameters | None:
        """Select again if that is due. Returns the result if it calls for a refit."""
        if not self.fitted_claims:
            return self.select()
        if self._store.counters.evicting:
            return None
        counters, old = self._store.global_counters(), self.current
        if 2 * self.fitted_claims <= min(counters.claims, YOUNG):
            return self.select()
        due = self.rows_to_review <= 0 or self.saw_negatives != (counters.negatives > 0)
        if not (due and self._options.robust):
            return None
        new = self.select()
        low, high = sorted((old.offset, new.offset))
        same_model = (new.multiplicative, new.empties) == (old.multiplicative, old.empties)
        if not same_model or high > OFFSET_SLACK * low:
            return new
        beliefs = [tie_beliefs(one.ties, one.near_ties) for one in (old, new)]
        if np.ptp(beliefs, axis=0).max() > TIES_SLACK:
            push_all(self._store.arrays.tasks.unpublished, self._store.tasks.size)
        else:
            new = replace(new, ties=old.ties, near_ties=old.near_ties)
        self.adopt(replace(new, offset=old.offset))
        return None

    def select(self) -> Hyperparameters:
        if self._store.counters.evicting:
            return self.current
        options, sample = self._options, self._sample()
        if not options.robust:
            return select_for_paper(sample, bool(options.multiplicative))
        negatives = int(self._store.global_counters().negatives)
        return select(
            sample, options.multiplicative, options.offset, negatives, believes_in_ratios(options)
        )

    def adopt(self, new: Hyperparameters) -> None:
        settings, counters = self._store.arrays.settings, self._store.global_counters()
        for name in vars(new).keys() - {"reason"}:
            settings[name] = getattr(new, name)
        self.current, self.saw_negatives = new, bool(counters.negatives)
        claims = int(counters.claims)
        interval = (claims - TINY) // REVIEWS_PER_DOUBLING if claims < SAMPLE else claims
        self.rows_to_review = max(interval, 1)

    def _sample(self) -> Sample:
        """Tasks are drawn by a hash of their names, so the order of arrival cannot matter."""
        store, counters = self._store, self._store.global_counters()
        share = max(SAMPLE / max(counters.claims, 1), FEWEST_TASKS / max(counters.live_tasks, 1))
        slots = np.arange(store.tasks.size)
        if share < 1:
            slots = np.flatnonzero(store.tasks.digests() < share * 2**32)
        rows, starts = store.rows_of(slots)
        values, sizes = store.arrays.claims.active["value"][rows], np.diff(starts)
        return store.peers.allreduce((values, sizes[sizes > 0]), _to_sample)


def _to_sample(parts: list[tuple[Floats, Ints]]) -> Sample:
    values, sizes = map(np.concatenate, zip(*parts, strict=True))
    return Sample(values, np.concatenate(([0], np.cumsum(sizes, dtype=np.int64))))
