"""Compiling or loading every kernel, so that a service does not pause for one later."""

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT, ClaimBatch
from qtf_stream.engine.core import Core
from qtf_stream.engine.options import Options
from qtf_stream.engine.waking import wake


def warm_up() -> None:
    core, rows = Core(Options(known={"0": 0.0})), np.arange(40)
    names = pa.array(rows).cast(TEXT)
    core.update(ClaimBatch(names, names, rows.astype(float), rows, np.zeros(len(rows), bool)))
    core.update(ClaimBatch.empty())
    wake(core.book.store.state, 0, False)
