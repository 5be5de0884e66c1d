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
from qtf_stream.claims.mapping import find_field, spellings

Rows = NDArray[np.int64]


class Records(ABC):
    """A batch of records. Record i comes from `source`, at `unit` number `positions[i]`."""

    has_schema = True  # every record has every field, so one batch shows what is missing
    share: float | None = None  # how far through its file it ends, where bytes read cannot say
    partitions: Rows | None = None  # each record's, in a source that has them

    def __init__(self, source: str, unit: str, positions: Sequence[int] | Rows) -> None:
        self.source, self.unit, self.positions = source, unit, positions
        self.faults: dict[int, str] = {}  # by row: why it could not be parsed
        self.tombstones: dict[int, bytes] = {}  # by row: the key of what it deletes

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

    def lookup(self, names: Sequence[str]) -> pa.Array | None:
        """The column with one of these names."""
        field = find_field(names, self.fields, self.source)
        return None if field is None else self.column(field)

    def origins(self, rows: Rows) -> list[str]:
        return [f"{self.source}, {self.unit} {self.positions[row]}" for row in rows]


class TableRecords(Records):
    def __init__(
        self,
        table: pa.Table,
        source: str,
        positions: Sequence[int] | Rows,
        misfits: dict[int, str] | None = None,
    ) -> None:
        """`misfits` has the text, by position, of rows that did not fit the columns."""
        super().__init__(source, "row", positions)
        self._table, self._misfits = table, misfits or {}
        if misfits:
            fault = f"not the header's {table.num_columns} cells; quote cells that hold a delimiter"
            rows = np.flatnonzero(np.isin(positions, list(misfits)))
            self.faults = dict.fromkeys(rows.tolist(), fault)

    @property
    def fields(self) -> list[str]:
        return list(self._table.column_names)

    def column(self, field: str) -> pa.Array:
        return self._table.column(field)

    def raw(self, rows: Rows) -> list[str]:
        columns = [_cells(column, rows) for column in self._table.columns]
        return [
            self._misfits.get(self.positions[row]) or dump_record(self.fields, cells)
            for row, *cells in zip(rows, *columns, strict=True)
        ]


class Trouble(Records):
    """One reject that stands for a whole file."""

    has_schema = False

    def __init__(self, source: str, reason: str, detail: str) -> None:
        super().__init__(source, "", [0])
        self.faults, self._detail = {0: reason}, detail

    @property
    def fields(self) -> list[str]:
        return []

    def column(self, field: str) -> pa.Array:
        raise KeyError(field)

    def raw(self, rows: Rows) -> list[str]:
        return [self._detail]

    def origins(self, rows: Rows) -> list[str]:
        return [self.source]


class JsonRecords(Records):
    """JSON objects, each decoded alone so that a bad one costs only itself."""

    has_schema = False

    def __init__(
        self, documents: Sequence[bytes], source: str, unit: str, positions: Sequence[int]
    ) -> None:
        super().__init__(source, unit, positions)
        self._documents = documents
        self._objects = [self._decode(row, text) for row, text in enumerate(documents)]

    @cached_property
    def fields(self) -> list[str]:
        return sorted(set[str]().union(*self._objects))

    def column(self, field: str) -> pa.Array:
        return from_objects([record.get(field) for record in self._objects])

    def raw(self, rows: Rows) -> list[str]:
        return [_readable(self._documents[row]) for row in rows]

    def lookup(self, names: Sequence[str]) -> pa.Array | None:
        """Each record may spell a field its own way, and must not decide for the others."""
        fields = [field for name in names for field in spellings(name, self.fields)]
        if len(fields) < 2:
            return self.column(fields[0]) if fields else None
        return from_objects(
            [next((row[field] for field in fields if field in row), None) for row in self._objects]
        )

    def _decode(self, row: int, text: bytes) -> dict[str, Any]:
        try:
            try:
                record = msgspec.json.decode(text)
            except ValueError:  # Python's own json module writes NaN and Infinity
                record = json.loads(text)
        except (ValueError, RecursionError):
            self.faults[row] = "not valid JSON; each record must be one JSON object"
            return {}
        if not isinstance(record, dict):
            self.faults[row] = "not a JSON object"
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
