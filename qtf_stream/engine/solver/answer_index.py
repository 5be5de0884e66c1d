"""Looking up the tasks' known answers."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.model.numeric.arrays import Ints


class AnswerKey:
    """An answer is for a task in the window that starts at some time, or in every window."""

    def __init__(self, options: Options) -> None:
        always = [key for key in options.known if isinstance(key, str)]
        timed = [key for key in options.known if not isinstance(key, str)]
        self.truths = np.array([options.known[key] for key in always + timed], float)
        self._always, self._timed = IdEncoder(), IdEncoder()
        self._always.encode(pa.array(always, TEXT))
        if timed:
            names, starts = zip(*timed, strict=True)
            self._timed.encode(pa.array(names, TEXT), np.array(starts) // options.micros.window)

    def find(self, book: ClaimStore, tasks: Ints) -> Ints:
        """Each task's place in `truths`, or -1."""
        names = book.tasks.names(tasks)
        found = self._always.find(names)
        if self._timed.size:
            timed = self._timed.find(names, book.tasks.windows(tasks))
            found = np.where(timed < 0, found, self._always.size + timed)
        return found
