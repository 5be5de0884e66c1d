"""Drawing the claims from which the scale, offset and spread are chosen."""

import math

import numpy as np

from qtf_stream.engine.state import State, Store
from qtf_stream.model.arrays import Floats, Ints
from qtf_stream.model.choices import Sample
from qtf_stream.model.jit import kernel


def sample_claims(store: Store, about: int | None = None) -> Sample:
    """Every claim, or the claims of enough randomly drawn tasks to make about so many."""
    s, claims = store.state, int(store.counts["claims"])
    tasks = np.arange(store.counts["tasks"])
    if about is not None and claims > about:
        size = math.ceil(len(tasks) * about / claims)
        tasks = np.random.default_rng(0).choice(len(tasks), size, replace=False)
    sizes = s.tasks["claims"][tasks]
    starts = np.concatenate(([0], np.cumsum(sizes[sizes > 0], dtype=np.int64)))
    values = np.empty(starts[-1])
    _gather(s, tasks, values)
    return Sample(values, starts)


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
