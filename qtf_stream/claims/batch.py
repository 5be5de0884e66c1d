"""A batch of parsed claims, and the tables that are published."""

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
LEAST_WIDTH = "least_width"  # that more claims could give an interval. Users get `needed` instead.
CHANGES = {
    "truths": pa.schema(
        {"task": TEXT, "truth": _NUMBER, "lower": _NUMBER, "upper": _NUMBER}
        | {"claims": _COUNT, "deleted": _FLAG, LEAST_WIDTH: _NUMBER}
    ),
    "abilities": pa.schema(
        {"worker": TEXT, "bias": _NUMBER, "precision": _NUMBER, "scale": TEXT}
        | {"claims": _COUNT, "flag": TEXT, "deleted": _FLAG}
        | {"flagged_since": TIME, "copy_of": TEXT}
    ),
}
WINDOW_COLUMNS = {"window_start": TIME, "window_end": TIME, "final": _FLAG}
FORECAST_COLUMNS = ("forecast", "forecast_lower", "forecast_upper")
ADDED_COLUMNS = dict.fromkeys((*FORECAST_COLUMNS, "percent"), _NUMBER)  # a state may gain and lose


def schema_of(name: str, columns: Container[str]) -> pa.Schema:
    """The schema of the changed truths or abilities, with any of these optional columns."""
    fields, at = list(CHANGES[name]), CHANGES[name].get_field_index("deleted")
    if name == "truths":
        fields[at:at] = [field for field in WINDOW_COLUMNS.items() if field[0] in columns]
        fields += [field for field in ADDED_COLUMNS.items() if field[0] in columns]
    return pa.schema(fields)


def explained_schema(windowed: bool) -> pa.Schema:
    """Of claims, each with its part in its task's truth and any flag that its worker had then."""
    key = {"task": TEXT} | ({"window_start": TIME} if windowed else {})
    claim = {"worker": TEXT, "value": _NUMBER, "time": TIME, "corrected": _NUMBER}
    return pa.schema(key | claim | {"weight": _NUMBER, "flag": TEXT, "truth": _NUMBER})


def with_added(truths: pa.Table, columns: Container[str]) -> pa.Table:
    """Rows that may have been made under other options, with just these of the ADDED_COLUMNS."""
    wanted, held = (
        [n for n in ADDED_COLUMNS if n in own] for own in (columns, truths.schema.names)
    )
    if wanted == held:
        return truths
    rows = truths.drop_columns(held)
    for name in wanted:
        cells = truths[name] if name in held else pa.nulls(len(rows), ADDED_COLUMNS[name])
        rows = rows.append_column(name, cells)
    return rows


def key_of(name: str, columns: Container[str]) -> list[str]:
    return [KEYS[name], *["window_start"] * ("window_start" in columns)]


def last_rows(changes: pa.Table, key: list[str]) -> pa.Table:
    """Each key's last row, in order of first appearance."""
    numbered = changes.select(key).append_column("row", pa.array(np.arange(len(changes))))
    rows = numbered.group_by(key).aggregate([("row", "min"), ("row", "max")])
    return changes.take(rows.sort_by("row_min")["row_max"])


def concatenate(tables: list[pa.Table]) -> pa.Table:
    """Join tables of which only some may have the column `id`. The others get empty ids."""
    rows = pa.concat_tables(tables, promote_options="default")
    if "id" in rows.column_names and rows["id"].null_count:
        rows = rows.set_column(rows.column_names.index("id"), "id", rows["id"].fill_null(""))
    return rows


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
        return self._map(lambda column: column[rows])

    def take(self, rows: NDArray[np.intp]) -> "ClaimBatch":
        return self._map(lambda column: column.take(rows))

    def filter(self, keep: NDArray[np.bool_]) -> "ClaimBatch":
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def _map(self, function: Callable[[Any], Any]) -> "ClaimBatch":
        return ClaimBatch(**{name: function(column) for name, column in self.columns().items()})

    @classmethod
    def from_columns(cls, columns: dict[str, pa.ChunkedArray]) -> "ClaimBatch":
        whole = {name: column.combine_chunks() for name, column in columns.items()}
        return cls(**{k: v if v.type == TEXT else np.asarray(v) for k, v in whole.items()})


Refusals: TypeAlias = dict[str, NDArray[np.bool_]]  # for each reason, the rows that it applies to

# Rows to publish, by table: truths, abilities, claims or rejects.
Tables: TypeAlias = dict[str, pa.Table]
EXPLAINED = "explained"  # a further table, for the history: the claims behind the new final rows
EXPIRED = "expired"  # and another: each `task` that has been silent for too long to keep
