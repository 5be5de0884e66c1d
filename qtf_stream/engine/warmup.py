"""Compiling or loading every kernel, so that a service does not pause for one later."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, TEXT, ClaimBatch
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.dirty import reschedule


def warm_up(options: Options | None = None) -> None:
    """Run the kernels that these options can call for or, by default, all of them."""
    windowed, known = (bool(options.window), bool(options.known)) if options else (True, True)
    answers = {"0": 0.0} if known else {}
    engine = Estimator(Options(known=answers, window="1s" if windowed else None))
    rows = np.arange(40)
    names = pa.array(rows).cast(TEXT)
    engine.update(ClaimBatch(names, names, rows.astype(float), rows, np.zeros(len(rows), bool)))
    engine.explain("0")
    engine.forget("1")  # which compacts, too
    engine.selector.fixed = True  # so that the windows are evicted
    engine.update(ClaimBatch.empty(), END_OF_TIME)
    engine.store.join(rows[:0], rows[:0])
    reschedule(engine.store.arrays.graph, 0, False)
