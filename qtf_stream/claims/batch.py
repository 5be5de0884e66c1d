"""Claims once they are understood."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

NO_TIME = np.iinfo(np.int64).min  # NumPy's NaT; earlier than every time
END_OF_TIME = np.iinfo(np.int64).max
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
WINDOW_COLUMNS = {"window_start": TIME, "window_end": TIME, "final": _FLAG}


def schema_of(name: str, windowed: bool) -> pa.Schema:
    """That of a table of changed rows."""
    *columns, deleted = CHANGES[name]
    return pa.schema(
        [*columns, *WINDOW_COLUMNS.items(), deleted]
        if windowed and name == "truths"
        else CHANGES[name]
    )


def key_of(name: str, columns: Container[str]) -> list[str]:
    return [KEYS[name], *["window_start"] * ("window_start" in columns)]


def last_rows(changes: pa.Table, key: list[str]) -> pa.Table:
    """Each key's last row, in order of first appearance."""
    numbered = changes.select(key).append_column("row", pa.array(np.arange(len(changes))))
    rows = numbered.group_by(key).aggregate([("row", "min"), ("row", "max")])
    return changes.take(rows.sort_by("row_min")["row_max"])


@dataclass(frozen=True)
class ClaimBatch:
    """Valid rows, each an upsert or a retraction. Text is never null: empty means absent."""

    task: pa.LargeStringArray
    worker: pa.LargeStringArray
    value: NDArray[np.float64]  # NaN only where a retraction names no value
    time: NDArray[np.int64]  # microseconds since 1970, or NO_TIME
    retract: NDArray[np.bool_]
    id: pa.LargeStringArray | None = None
    partition: NDArray[np.int64] | None = None  # of its source, if that has several

    def __len__(self) -> int:
        return len(self.value)

    @classmethod
    @cache
    def empty(cls) -> "ClaimBatch":
        text = pa.array([], TEXT)
        return cls(text, text, np.zeros(0), np.zeros(0, np.int64), np.zeros(0, bool))

    def __getitem__(self, rows: slice) -> "ClaimBatch":
        return ClaimBatch(**{name: part[rows] for name, part in self._parts().items()})

    def filter(self, keep: NDArray[np.bool_]) -> "ClaimBatch":
        if keep.all():
            return self
        parts = self._parts().items()
        return ClaimBatch(
            **{k: v.filter(keep) if isinstance(v, pa.Array) else v[keep] for k, v in parts}
        )

    def to_arrow(self) -> pa.Table:
        return pa.table({name: part for name, part in self._parts().items() if name != "partition"})

    def _parts(self) -> dict[str, Any]:
        return {name: part for name, part in vars(self).items() if part is not None}

    @classmethod
    def from_arrow(cls, table: pa.Table) -> "ClaimBatch":
        parts = {name: table[name].combine_chunks() for name in table.column_names}
        return cls(**{k: v if v.type == TEXT else np.asarray(v) for k, v in parts.items()})


# Given valid rows, it returns them as they are to be taken, and those that it refuses, by reason.
Screen: TypeAlias = Callable[[ClaimBatch], tuple[ClaimBatch, dict[str, NDArray[np.bool_]]]]

# Rows to publish, by table: truths, abilities, claims or rejects.
Tables: TypeAlias = dict[str, pa.Table]
