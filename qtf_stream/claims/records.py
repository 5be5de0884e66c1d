"""Raw records, as a source found them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qtf_stream.claims.columns import from_objects

Rows = NDArray[np.int64]


class Records(ABC):
    """A batch of records. Record i comes from `source`, at `unit` number `positions[i]`."""

    has_schema = True  # every record has every field, so one batch shows what is missing
    share: float | None = None  # how far through its file it ends, where bytes read cannot say

    def __init__(self, source: str, unit: str, positions: Sequence[int] | Rows) -> None:
        self.source, self.unit, self.positions = source, unit, positions

    def __len__(self) -> int:
        return len(self.positions)

    @property
    @abstractmethod
    def fields(self) -> list[str]: ...

    @abstractmethod
    def column(self, field: str) -> pa.Array: ...

    @abstractmethod
    def raw(self, rows: Rows) -> list[str]:
        """These records whole, as text."""

    @property
    def faults(self) -> dict[int, str]:
        """Why each record that could not be parsed could not."""
        return {}

    def origins(self, rows: Rows) -> list[str]:
        return [f"{self.source}, {self.unit} {self.positions[row]}" for row in rows]


class TableRecords(Records):
    def __init__(self, table: pa.Table, source: str, positions: Sequence[int] | Rows) -> None:
        super().__init__(source, "row", positions)
        self._table = table

    @property
    def fields(self) -> list[str]:
        return list(self._table.column_names)

    def column(self, field: str) -> pa.Array:
        return self._table.column(field)

    def raw(self, rows: Rows) -> list[str]:
        columns = [_cells(column, rows) for column in self._table.columns]
        return [dump_record(self.fields, cells) for cells in zip(*columns, strict=True)]


class BrokenRecords(Records):
    """Rows of a table that do not fit its columns."""

    has_schema = False

    def __init__(self, source: str, rows: Sequence[tuple[int, str, str]]) -> None:
        """Each row is its position, its text and what is wrong with it."""
        super().__init__(source, "row", [position for position, _, _ in rows])
        self._rows = rows

    @property
    def fields(self) -> list[str]:
        return []

    def column(self, field: str) -> pa.Array:
        raise KeyError(field)

    def raw(self, rows: Rows) -> list[str]:
        return [self._rows[row][1] for row in rows]

    @property
    def faults(self) -> dict[int, str]:
        return {row: fault for row, (_, _, fault) in enumerate(self._rows)}


class JsonRecords(Records):
    """JSON objects, each decoded alone so that a bad one costs only itself."""

    has_schema = False

    def __init__(
        self, documents: Sequence[bytes], source: str, unit: str, positions: Sequence[int]
    ) -> None:
        super().__init__(source, unit, positions)
        self._documents = documents
        self._faults: dict[int, str] = {}
        self._objects = [self._decode(row, text) for row, text in enumerate(documents)]

    @cached_property
    def fields(self) -> list[str]:
        return sorted(set[str]().union(*self._objects))

    def column(self, field: str) -> pa.Array:
        return from_objects([record.get(field) for record in self._objects])

    def raw(self, rows: Rows) -> list[str]:
        return [_readable(self._documents[row]) for row in rows]

    @property
    def faults(self) -> dict[int, str]:
        return self._faults

    def _decode(self, row: int, text: bytes) -> dict[str, Any]:
        try:
            try:
                record = msgspec.json.decode(text)
            except ValueError:  # Python's own json module writes NaN and Infinity
                record = json.loads(text)
        except (ValueError, RecursionError):
            self._faults[row] = "not valid JSON; each record must be one JSON object"
            return {}
        if not isinstance(record, dict):
            self._faults[row] = "not a JSON object"
            return {}
        return record


def dump_record(fields: Sequence[str], cells: Sequence[object]) -> str:
    text = json.dumps(dict(zip(fields, cells, strict=True)), default=_readable, ensure_ascii=False)
    return _readable(text.encode(errors="backslashreplace"))


def _readable(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _cells(column: pa.ChunkedArray, rows: Rows) -> list[object]:
    try:
        return list(column.take(rows).to_pylist())
    except (pa.ArrowException, ValueError, OverflowError):  # such as a date past the year 9999
        return [_cell(column[row]) for row in rows]


def _cell(scalar: pa.Scalar) -> object:
    try:
        return scalar.as_py()
    except (ValueError, OverflowError):
        return scalar.value if hasattr(scalar, "value") else scalar.as_buffer().to_pybytes()
