"""Which of a user's columns hold the parts of a claim."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import ClaimBatch
from qtf_stream.claims.cells.arrays import is_empty
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.mapping import ROLES, Mapping, find_field
from qtf_stream.engine.store.claim_store import ClaimStore

KEYWORDS = {
    "task": "The column that says what a claim is about. By default, task.",
    "worker": "The column that says who made it. By default, worker; False for none.",
    "value": "The column with the number claimed. By default, value or label.",
    "time": "The column that says when. By default, time, if there is one; False for none.",
    "id": "The columns that identify it. By default, id, if there is one; False for none.",
}
REPLACING = (
    "the column `id` is taken as each claim's identity, so claims with the same id replace each "
    "other, and some have. Pass id=False to ignore the column, or id='id' if this is meant"
)


@dataclass
class Columns:
    """None takes the usual name. Only an `id` that was not asked for is watched."""

    task: Any = None
    worker: Any = None
    value: Any = None
    time: Any = None
    id: Any = None
    _has_warned: bool = False

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> Self:
        """Remove the keywords that name columns."""
        columns = cls(**{name: keywords.pop(name, None) for name in KEYWORDS})
        for role in ROLES:
            given, is_needed = getattr(columns, role), role in ("task", "value")
            is_name = given is None or (isinstance(given, str | int) and given is not True)
            if not is_name or (is_needed and (given is False or given == "")):
                raise InputError(f"{role} must be the name of a column, such as {role}='{role}'")
        return columns

    def mapping(self, fields: list[str], source: str) -> Mapping:
        if self.id is None:
            ids = ["id"] * (find_field(["id"], fields, source) is not None)
        elif isinstance(self.id, bool):
            ids = ["id"] * self.id
        else:
            ids = list(self.id) if isinstance(self.id, list | tuple) else [self.id]
        task, worker, value, time = (_to_field(getattr(self, role)) for role in ROLES)
        return Mapping(task, worker, value, time, tuple(filter(None, map(str, ids))))

    def usual_names(self, fields: list[str]) -> dict[str, str]:
        """For a table of truths, tasks or workers that has the claims' names for its columns."""
        given = {_to_field(getattr(self, role)): role for role in ("task", "worker", "time")}
        return {
            field: given[field]
            for field in fields
            if field and field in given and find_field([given[field]], fields, "") is None
        }

    def watch(self, store: ClaimStore, batch: ClaimBatch) -> None:
        """Warn once if these claims are about to replace any that they would otherwise join."""
        if self.id is None and batch.id is not None and not self._has_warned:
            self._has_warned = _replaces_others(store, batch)
            if self._has_warned:
                warnings.warn(REPLACING, stacklevel=4)


def _to_field(given: Any) -> str | None:
    return None if given is None else "" if given is False else str(given)


def _replaces_others(store: ClaimStore, batch: ClaimBatch) -> bool:
    assert batch.id is not None
    batch = batch.filter(~(batch.retract | is_empty(batch.id)))
    ids, options, times = batch.id, store.options, store.arrays.claims.details["time"]
    held = (rows := store.rows_with(ids)) != 0
    if not held.any() and pc.count_distinct(ids).as_py() == len(batch):
        return False
    old, new = store.arrays.claims.active.take(rows[held]), batch
    parts = {
        "id": [ids.filter(held), ids],  # type: ignore[union-attr]
        "task": [store.tasks.names(old["task"]), new.task],
        "worker": [store.workers.names(old["worker"]), new.worker],
    }
    if options.window:
        parts["window"] = [options.grid.numbers(one) for one in (times[rows[held]], new.time)]
    if options.repeats == "all":  # or the worker's later answer would take over anyway
        parts["value"] = [np.ascontiguousarray(old["value"]), new.value]
    claims = pa.table({name: pa.chunked_array(both) for name, both in parts.items()})
    return len(claims.group_by(list(parts)).aggregate([])) > len(claims["id"].unique())
