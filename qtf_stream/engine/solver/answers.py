"""Finding a task's known answer, which is either for one of its windows or for them all."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME, TEXT
from qtf_stream.claims.side_tables import Answers
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.model.numeric.arrays import Floats, Ints

ALWAYS = NO_TIME  # in place of a window's number


class AnswerIndex:
    def __init__(self, store: ClaimStore) -> None:
        self._store, self._keys, self._timed = store, IdEncoder(), False
        self.truths: Floats = np.zeros(0)  # NaN for one that has been withdrawn
        self.revise(store.options.known)

    def revise(self, answers: Answers) -> Ints:
        """Add, replace or, with NaN, withdraw these. Returns the tasks that they may be for."""
        if not answers:
            return np.zeros(0, np.int64)
        store, window = self._store, self._store.options.micros.window
        keys = [(k, ALWAYS) if isinstance(k, str) else (k[0], k[1] // window) for k in answers]
        names, numbers = pa.array([k[0] for k in keys], TEXT), np.array([k[1] for k in keys])
        at = self._keys.encode(names, numbers)
        self.truths = np.append(self.truths, np.zeros(self._keys.size - len(self.truths)))
        self.truths[at] = list(answers.values())
        self._timed |= bool((numbers != ALWAYS).any())
        if window:
            return np.flatnonzero(pc.is_in(store.tasks.all_names(), names))
        return np.setdiff1d(store.tasks.find(names), [-1]).astype(np.int64)

    def find(self, slots: Ints) -> Ints:
        """The index in `truths` of each of these tasks, or -1."""
        names = self._store.tasks.names(slots)
        found = self._find(names, np.full(len(slots), ALWAYS))
        if self._timed:
            timed = self._find(names, self._store.tasks.windows(slots))
            found = np.where(timed < 0, found, timed)
        return found

    def _find(self, names: pa.LargeStringArray, numbers: Ints | None) -> Ints:
        found = self._keys.find(names, numbers)
        held = np.flatnonzero(found >= 0)
        found[held[np.isnan(self.truths[found[held]])]] = -1
        return found
