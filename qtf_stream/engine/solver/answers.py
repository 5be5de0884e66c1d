"""Finding a task's known answer, which is either for one of its windows or for them all.

In a crowd, a task without one takes the mean of its claims by workers who are references.
"""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.model.crowds.voices import REFERENCE
from qtf_stream.model.numeric.arrays import Floats, Ints, Table
from qtf_stream.model.numeric.jit import kernel

ALWAYS = NO_TIME  # in place of a window's number


class AnswerIndex:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._keys, self._timed = store, IdEncoder(), False
        self.truths: Floats = np.zeros(0)  # NaN for one that has been withdrawn
        self.referenced: Ints = np.zeros(0, np.int64)  # the tasks whose answers come last there,
        self._counts: Ints = np.zeros(0, np.int64)  # and their numbers of references
        self.revise(store.options.known)

    def revise(self, answers: Answers) -> Ints:
        """Add, replace or, with NaN, withdraw these. Returns the tasks that they may be for."""
        if not answers:
            return np.zeros(0, np.int64)
        store, grid = self._store, self._store.options.grid
        keys = [(k, ALWAYS) if isinstance(k, str) else (k[0], grid.numbers(k[1])) for k in answers]
        names, numbers = pa.array([k[0] for k in keys], TEXT), np.array([k[1] for k in keys])
        before, at = self._keys.size, self._keys.encode(names, numbers)
        self.truths = np.insert(self.truths, before, np.zeros(self._keys.size - before))
        self.truths[at] = list(answers.values())
        self._timed |= bool((numbers != ALWAYS).any())
        if store.options.window:
            return np.flatnonzero(pc.is_in(store.tasks.all_names(), names))
        return np.setdiff1d(store.tasks.find(names), [-1]).astype(np.int64)

    def follow_references(self) -> bool:
        """Take in the references' claims as they are now. Returns whether an answer has changed."""
        a, first = self._store.arrays, self._keys.size
        workers = a.workers.rows.take(np.flatnonzero(a.workers.rows["roles"] & REFERENCE))
        rows = np.empty(workers["claims"].sum(), np.int64)
        claims = a.claims.active.take(rows[: _list_claims(a.claims.active, workers, rows)])
        slots, at, counts = np.unique(claims["task"], return_inverse=True, return_counts=True)
        means, old = np.bincount(at, claims["value"]) / counts, self.truths[first:]
        same = np.array_equal(slots, self.referenced) and np.array_equal(means, old)
        self.truths = np.append(self.truths[:first], means)
        self.referenced, self._counts = slots.astype(np.int64), counts
        return not same

    @property
    def unchecked(self) -> Ints:
        """The tasks with no claims but the references', on which there is no estimate to check."""
        claims = self._store.arrays.tasks.rows["claims"][self.referenced]
        return np.asarray(self.referenced[claims == self._counts])

    def find(self, slots: Ints) -> Ints:
        """The index in `truths` of each of these tasks, or -1."""
        names = self._store.tasks.names(slots)
        found = self._find(names, np.full(len(slots), ALWAYS))
        if self._timed:
            timed = self._find(names, self._store.tasks.windows(slots))
            found = np.where(timed < 0, found, timed)
        if len(self.referenced):
            wanted = (found < 0) & np.isin(slots, self.referenced)
            found[wanted] = self._keys.size + self.referenced.searchsorted(slots[wanted])
        return found

    def _find(self, names: pa.LargeStringArray, numbers: Ints | None) -> Ints:
        found = self._keys.find(names, numbers)
        held = np.flatnonzero(found >= 0)
        found[held[np.isnan(self.truths[found[held]])]] = -1
        return found


@kernel
def _list_claims(active: Table, workers: Table, rows: Ints) -> int:
    count = 0
    for worker in workers:
        i = worker.head
        while i:
            if not math.isnan(active[i].value):
                rows[count] = i
                count += 1
            i = active[i].next_in_worker
    return count
