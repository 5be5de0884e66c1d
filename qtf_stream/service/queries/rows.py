"""A keyed table holds the last published row of each key, and is updated in place."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.model.health import FLAGS
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.model.scales import SCALES
from qtf_stream.service.queries.encoding import JsonRows, to_iso, transpose

# These columns hold an index into their labels, which are in alphabetical order for sorting.
LABELS = {"scale": SCALES, "flag": tuple(sorted(filter(None, FLAGS)))}
OTHER_WORKER = "copy_of"  # this one holds an index into the names that it has had
COUNT_OR_NULL = "needed"  # and this one is a float, for its nulls
REVISION = "last_revision"  # a column that is not published
DTYPES = {TEXT: np.float32, TIME: np.int64}


class KeyedTable:
    """A key is a name and, if the run has windows, a window. A slot is a row's position.

    The columns are NumPy arrays, in which null is NaN, or NO_TIME for a time. Besides the schema's
    columns there are `live`, which is false for a deleted row, and `name_id`, an index into
    `names`.
    """

    def __init__(self, schema: pa.Schema) -> None:
        """Make an empty table. The schema's first column holds the names."""
        self.types = {field.name: field.type for field in schema} | {"updated": TIME}
        self.schema = schema
        self.name, self.windowed = schema.names[0], "window_start" in schema.names
        self._keys, self._others = IdEncoder(), IdEncoder()
        self._names = IdEncoder() if self.windowed else self._keys
        dtypes = {name: DTYPES.get(t) or t.to_pandas_dtype() for name, t in self.types.items()}
        dtypes |= {"live": bool, "name_id": np.int32, REVISION: np.int64}
        dtypes |= {COUNT_OR_NULL: float} if COUNT_OR_NULL in dtypes else {}
        self._columns = {name: np.zeros(0, dtypes[name]) for name in dtypes if name != self.name}

    def __len__(self) -> int:
        """Count the slots, including those of deleted rows that `keep` has not yet dropped."""
        return self._keys.size

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._columns[column][: len(self)]

    def upsert(self, changes: pa.Table, updated: int) -> Ints:
        """Insert or overwrite rows, as published at the time `updated`. Return their slots."""
        names = changes[self.name].combine_chunks()
        cells = {
            c: self._to_cells(c, changes[c]) for c in changes.column_names if c in self._columns
        }
        slots = self._keys.encode(names, cells["window_start"].copy() if self.windowed else None)
        cells["name_id"] = self._names.encode(names) if self.windowed else slots
        deleted = "deleted" in changes.column_names and np.asarray(changes["deleted"])
        self._put(slots, cells | {"live": np.logical_not(deleted), "updated": updated})
        return slots

    def _put(self, slots: Ints, cells: dict[str, Any]) -> None:
        for name, values in ({REVISION: None} | cells).items():
            if len(column := self._columns[name]) < len(self):
                spare = np.zeros(len(self) * 3 // 2 - len(column), column.dtype)
                self._columns[name] = np.concatenate((column, spare))
            if values is not None:
                self._columns[name][slots] = values

    def keep(self, kept: Bools) -> None:
        """Drop the other rows, and the names that are left with none."""
        columns = {name: self[name][kept] for name in self._columns}
        in_use = np.bincount(columns["name_id"], minlength=self._names.size) > 0
        columns["name_id"] = (np.cumsum(in_use, dtype=np.int32) - 1)[columns["name_id"]]
        self._keys, self._columns = self._keys.keep(kept), columns
        self._names = self._names.keep(in_use) if self.windowed else self._keys

    def id_of(self, name: str) -> int:
        """Return a name's index among the names, or -1."""
        return int(self._names.find(pa.array([name], TEXT))[0])

    def slots_of(self, name: str) -> Ints:
        """Return the slots of one name's live rows."""
        found = np.array([self.id_of(name)])
        slots = np.flatnonzero(self["name_id"] == found) if self.windowed else found[found >= 0]
        return np.asarray(slots[self["live"][slots]])

    def find(self, rows: pa.Table) -> Ints:
        """Return the slots of these rows' keys, leaving out any that is not here."""
        starts = np.array(rows["window_start"].cast(pa.int64())) if self.windowed else None
        slots = self._keys.find(rows[self.name].combine_chunks(), starts)
        return slots[slots >= 0]

    def last_of(self, slots: Ints) -> Ints:
        """Return each name's last window among these slots."""
        name_ids, starts = self["name_id"][slots], self["window_start"][slots]
        np.maximum.at(last := np.full(self._names.size, NO_TIME), name_ids, starts)
        return np.asarray(slots[starts == last[name_ids]])

    def copy_rows(self, other: "KeyedTable", slots: Ints) -> None:
        """Insert or overwrite these rows of another table of truths with windows."""
        starts = other["window_start"][slots]
        names = other.names.take(other["name_id"][slots])
        cells = {name: other[name][slots] for name in self._columns}
        self._put(self._keys.encode(names, starts), cells | {"name_id": self._names.encode(names)})

    def count(self, column: str) -> dict[str, int]:
        """Count the rows with each label. Any thread may call this, and see a commit half done."""
        columns = self._columns
        size = min(len(columns[column]), len(columns["live"]))
        codes = columns[column][:size][columns["live"][:size]]
        return {label: int(np.sum(codes == code)) for code, label in enumerate(LABELS[column])}

    @property
    def names(self) -> pa.Array:
        """Return the names by id. They share the encoder's memory, so do not keep them."""
        return self._names.all_names()

    def with_names(self, chosen: pa.BooleanArray | Bools) -> Bools:
        """Turn a mask over the names into a mask over the rows."""
        return np.asarray(chosen)[self["name_id"] if self.windowed else slice(None)]

    def take(self, slots: Ints) -> JsonRows:
        return transpose({column: self._to_list(column, slots) for column in self.types})

    def _to_list(self, column: str, slots: Ints) -> list[Any]:
        if column == self.name:
            return list(self.names.take(self["name_id"][slots]).to_pylist())
        if self.types[column] == TIME:
            return to_iso(self[column][slots])
        cells: list[Any] = self[column][slots].tolist()
        if column == COUNT_OR_NULL:
            return [None if math.isnan(count) else int(count) for count in cells]
        labels = (
            self._others.all_names().to_pylist() if column == OTHER_WORKER else LABELS.get(column)
        )
        if labels is not None:
            return [None if math.isnan(code) else labels[int(code)] for code in cells]
        return cells

    def _to_cells(self, name: str, column: pa.ChunkedArray) -> NDArray[Any]:
        if name in LABELS:
            column = pc.index_in(column, pa.array(LABELS[name], TEXT))
        elif name == OTHER_WORKER:
            self._others.encode(column.drop_null().combine_chunks())
            column = pc.index_in(column, self._others.all_names())
        elif column.type == TIME:
            column = column.cast(pa.int64()).fill_null(NO_TIME)
        elif column.type == pa.bool_():
            column = column.fill_null(False)
        return np.asarray(column)
