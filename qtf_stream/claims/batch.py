"""Claims once they are understood."""

from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT; earlier than every time
TIME = pa.timestamp("us", "UTC")
TEXT = pa.large_string()

REJECTS = pa.schema({"origin": TEXT, "reason": TEXT, "record": TEXT})

# The tables of changed rows, and the column that is the key of each.
KEYS = {"truths": "task", "abilities": "worker"}
_NUMBER, _COUNT, _FLAG = pa.float64(), pa.int64(), pa.bool_()
CHANGES = {
    "truths": pa.schema(
        {"task": TEXT, "truth": _NUMBER, "lower": _NUMBER, "upper": _NUMBER}
        | {"claims": _COUNT, "deleted": _FLAG}
    ),
    "abilities": pa.schema(
        {"worker": TEXT, "bias": _NUMBER, "precision": _NUMBER, "scale": TEXT}
        | {"claims": _COUNT, "flag": TEXT, "deleted": _FLAG}
    ),
}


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

    @classmethod
    @cache
    def empty(cls) -> "ClaimBatch":
        text = pa.array([], TEXT)
        return cls(text, text, np.zeros(0), np.zeros(0, np.int64), np.zeros(0, bool))

    def to_arrow(self) -> pa.Table:
        return pa.table({name: part for name, part in vars(self).items() if part is not None})

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "ClaimBatch":
        parts = {name: table[name].combine_chunks() for name in table.column_names}
        return cls(**{k: v if v.type == TEXT else np.asarray(v) for k, v in parts.items()})


# Rows to publish, by table: truths, abilities, claims or rejects.
Tables: TypeAlias = dict[str, pa.Table]
