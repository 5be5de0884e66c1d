"""Compiling or loading every kernel, so that a service does not pause for one later."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, TEXT, ClaimBatch
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.solver import rings
from qtf_stream.engine.solver.answers import AnswerIndex
from qtf_stream.engine.store.dirty import reschedule
from qtf_stream.engine.store.ingestion.rows import take_means
from qtf_stream.engine.tracking.rounds import LARGE
from qtf_stream.engine.windows.eviction import evict
from qtf_stream.model.numeric.interpreting import always_compile


def warm_up(options: Options | None = None) -> None:
    """Run the kernels that these options can call for or, by default, all of them."""
    always_compile()
    every = Options(), Options(window="1s"), Options("qtf-a", window="1s")
    for like in [options] if options else every:
        method, window = "auto" if like.robust else "qtf-a", "1s" if like.window else None
        _exercise(Estimator(Options(method, known={"0": 0.0}, window=window)))


def _exercise(engine: Estimator) -> None:
    rows = np.arange(LARGE)
    names = pa.array(rows).cast(TEXT)
    engine.update(ClaimBatch(names, names, rows.astype(float), rows, np.zeros(len(rows), bool)))
    engine.republish()
    engine.explain("0")
    engine.candidates("0", 1)
    engine.forget("1")  # which compacts, too
    engine.store.counters.evicting = True
    engine.update(ClaimBatch.empty(), END_OF_TIME)
    a, none = engine.store.arrays, rows[:0]
    engine.store.join(none, none)
    take_means(a.graph, a.statistics, a.windows, a.settings, none.astype(np.int32))
    if not engine.options.tracking:
        reschedule(a.graph, 0, False)
        evict(a.graph, a.statistics, a.windows, a.settings, none, none > 0)
        rings.warm_up(a)
        AnswerIndex(engine.store).follow_references()


if __name__ == "__main__":
    warm_up()
