"""Claims once they are understood."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT; earlier than every time
TIME = pa.timestamp("us", "UTC")
TEXT = pa.large_string()

REJECTS = pa.schema({"origin": TEXT, "reason": TEXT, "record": TEXT})


@dataclass(frozen=True)
class ClaimBatch:
    """Valid rows, each an upsert or a retraction. Text is never null: empty means absent."""

    task: pa.LargeStringArray
    worker: pa.LargeStringArray
    value: NDArray[np.float64]  # NaN only where a retraction names no value
    time: NDArray[np.int64]  # microseconds since 1970, or NO_TIME
    retract: NDArray[np.bool_]
    id: pa.LargeStringArray | None = None
    window: NDArray[np.int64] | None = None  # with `task`, the key of a truth

    def __len__(self) -> int:
        return len(self.value)


# Rows to publish, by table: truths, abilities, claims or rejects.
Tables: TypeAlias = dict[str, pa.Table]
