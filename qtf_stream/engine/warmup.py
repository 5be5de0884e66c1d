"""Compiling or loading every kernel, so that a service does not pause for one later."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import END_OF_TIME, TEXT, ClaimBatch
from qtf_stream.engine.estimator import Estimator
from qtf_stream.engine.options import Options
from qtf_stream.engine.store.dirty import wake
from qtf_stream.engine.store.groups import unite


def warm_up(options: Options | None = None) -> None:
    """Those that these options can call for; by default, all."""
    windowed, known = (bool(options.window), bool(options.known)) if options else (True, True)
    core = Estimator(Options(known={"0": 0.0} if known else {}, window="1s" if windowed else None))
    rows = np.arange(40)
    names = pa.array(rows).cast(TEXT)
    core.update(ClaimBatch(names, names, rows.astype(float), rows, np.zeros(len(rows), bool)))
    core.explain("0")
    core.forget("1")  # which compacts, too
    core.chooser.pinned = True  # so that the windows retire
    core.update(ClaimBatch.empty(), END_OF_TIME)
    unite(core.book.store.state, rows[:0], rows[:0])
    wake(core.book.store.state, 0, False)
