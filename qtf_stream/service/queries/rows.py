"""The last published row of each key, updated in place at a cost that follows the changes."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import TEXT, TIME
from qtf_stream.engine.store.ids import IdEncoder
from qtf_stream.model.numeric.arrays import Bools, Ints
from qtf_stream.service.queries.encoding import Objects, by_row, to_iso

# Text other than names is held as its place here. The order is the alphabet's, for sorting.
LABELS = {"scale": ("additive", "multiplicative"), "flag": ("inverted", "noisy", "stuck")}
DTYPES = {TEXT: np.float32, TIME: np.int64}


class Rows:
    """A key is a name, with a window if there are any. Null is NaN, or NO_TIME for a time.

    Besides the schema's columns there are `live`, and `owner`: the slot of the row's name.
    """

    def __init__(self, schema: pa.Schema) -> None:
        """The first column has the names."""
        self.types = {field.name: field.type for field in schema} | {"updated": TIME}
        self.name, self.windowed = schema.names[0], "window_start" in schema.names
        self._keys = IdEncoder()
        self._names = IdEncoder() if self.windowed else self._keys
        dtypes = {
            name: DTYPES.get(kind) or kind.to_pandas_dtype() for name, kind in self.types.items()
        }
        dtypes |= {"live": bool, "owner": np.int32}
        self._columns = {name: np.zeros(0, dtypes[name]) for name in dtypes if name != self.name}

    def __len__(self) -> int:
        """Deleted rows count, until they are dropped."""
        return self._keys.size

    def __getitem__(self, column: str) -> NDArray[Any]:
        return self._columns[column][: len(self)]

    def put(self, changes: pa.Table, updated: int) -> None:
        names = changes[self.name].combine_chunks()
        cells = {c: _to_cells(c, changes[c]) for c in changes.column_names if c in self._columns}
        slots = self._keys.encode(names, cells["window_start"].copy() if self.windowed else None)
        cells["owner"] = self._names.encode(names) if self.windowed else slots
        deleted = "deleted" in changes.column_names and np.asarray(changes["deleted"])
        for name, values in (cells | {"live": np.logical_not(deleted), "updated": updated}).items():
            if len(column := self._columns[name]) < len(self):
                spare = np.zeros(len(self) * 3 // 2 - len(column), column.dtype)
                self._columns[name] = np.concatenate((column, spare))
            self._columns[name][slots] = values

    def keep(self, kept: Bools) -> None:
        """Drop the other rows, and the names that are left with none."""
        columns = {name: self[name][kept] for name in self._columns}
        named = np.bincount(columns["owner"], minlength=self._names.size) > 0
        columns["owner"] = (np.cumsum(named, dtype=np.int32) - 1)[columns["owner"]]
        self._keys, self._columns = self._keys.keep(kept), columns
        self._names = self._names.keep(named) if self.windowed else self._keys

    def named(self, name: str) -> Ints:
        """The slots of a name's rows."""
        owner = self._names.find(pa.array([name], TEXT))
        return np.flatnonzero(self["owner"] == owner[0]) if self.windowed else owner[owner >= 0]

    def newest(self, among: Bools) -> Bools:
        """Of these rows, each name's last window."""
        owners, starts = self["owner"], self["window_start"]
        last = np.full(self._names.size, np.iinfo(np.int64).min)
        np.maximum.at(last, owners[among], starts[among])
        return np.asarray(among & (starts == last[owners]))

    def count(self, column: str) -> dict[str, int]:
        """The rows with each label. Any thread may ask, and be out by a commit in progress."""
        columns = self._columns
        size = min(len(columns[column]), len(columns["live"]))
        codes = columns[column][:size][columns["live"][:size]]
        return {label: int(np.sum(codes == code)) for code, label in enumerate(LABELS[column])}

    @property
    def names(self) -> pa.Array:
        """By owner. It shares the vocabulary's memory, and so is not to be kept."""
        buffers = (pa.py_buffer(self._names.arrays[name]) for name in ("ends", "text"))
        return pa.LargeStringArray.from_buffers(self._names.size, *buffers)

    def owned(self, chosen: pa.BooleanArray) -> Bools:
        """The rows of the chosen names."""
        return np.asarray(chosen)[self["owner"] if self.windowed else slice(None)]

    def take(self, slots: Ints) -> Objects:
        return by_row({column: self._to_list(column, slots) for column in self.types})

    def _to_list(self, column: str, slots: Ints) -> list[Any]:
        if column == self.name:
            return list(self.names.take(self["owner"][slots]).to_pylist())
        if self.types[column] == TIME:
            return to_iso(self[column][slots])
        cells: list[Any] = self[column][slots].tolist()
        if labels := LABELS.get(column):
            return [None if math.isnan(code) else labels[int(code)] for code in cells]
        return cells


def _to_cells(name: str, column: pa.ChunkedArray) -> NDArray[Any]:
    if name in LABELS:
        column = pc.index_in(column, pa.array(LABELS[name], TEXT))
    elif column.type == TIME:
        column = column.cast(pa.int64())
    elif column.type == pa.bool_():
        column = column.fill_null(False)
    return np.asarray(column)
