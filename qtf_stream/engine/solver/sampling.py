"""Drawing the claims from which the scale, offset and spread are chosen."""

import math

import numpy as np

from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.engine.store.schema import State
from qtf_stream.model.hyperparameters import Sample
from qtf_stream.model.numeric.arrays import Floats, Ints
from qtf_stream.model.numeric.jit import kernel

SAMPLE = 250_000  # claims, about
FEWEST_TASKS = 2_000


def sample_claims(book: ClaimStore) -> Sample:
    """Tasks are drawn by their names, so the order of their arrival cannot matter."""
    s, counts = book.store.state, book.census()
    share = max(SAMPLE / max(counts["claims"], 1), FEWEST_TASKS / max(counts["live_tasks"], 1))
    tasks = np.arange(book.tasks.size)
    if share < 1:
        tasks = np.flatnonzero(book.tasks.digests() < share * 2**32)
    sizes = s.tasks["claims"][tasks]
    _gather(s, tasks, values := np.empty(sizes.sum()))
    return book.peers.pool((values, sizes[sizes > 0]), _to_sample)


def _to_sample(parts: list[tuple[Floats, Ints]]) -> Sample:
    values, sizes = map(np.concatenate, zip(*parts, strict=True))
    return Sample(values, np.concatenate(([0], np.cumsum(sizes, dtype=np.int64))))


@kernel
def _gather(s: State, tasks: Ints, values: Floats) -> None:
    k = 0
    for t in tasks:
        i = s.tasks[t].head
        while i:
            if not math.isnan(s.says[i].value):
                values[k] = s.says[i].value
                k += 1
            i = s.says[i].next_in_task
