"""These classes hold batches of raw records, as a source found them."""

import json
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.records.documents import SAMPLE, outline
from qtf_stream.claims.records.mapping import find_field

Rows = NDArray[np.int64]


@dataclass
class Scope:
    """The file or pipe that a batch is part of, which shows what one batch cannot.

    The roles that its votes and conventions go by are "value" and "time".
    """

    reread: Callable[[], Iterator["Records"]] | None = None  # all of it, however far it was read
    neighbours: Callable[[], Iterable["Records"]] = tuple  # the start of each file read with it
    votes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    applied: dict[str, str] = field(default_factory=dict)  # the conventions that cells were read by
    uncounted: dict[str, Iterator["Records"]] = field(default_factory=dict)  # since saved `votes`
    counts_from_zero: bool = False  # its times are seconds from some start, and no dates
    # For an hour that the clocks repeat: the time of each row in it, where their order shows that.
    hours: dict[int, dict[tuple[int, int], int]] = field(default_factory=dict)


class Records(ABC):
    """A batch of records. Record i comes from `source`, at `unit` number `positions[i]`."""

    has_schema = True  # every record has every field, so one batch shows what is missing
    share: float | None = None  # how far through its file it ends, where bytes read cannot say
    partitions: Rows | None = None  # each record's, in a source that has them
    vacant: arrays.Mask | None = None  # the rows that stand for an empty array of values
    are_deleted = False  # from their table, so that their claims are to be retracted
    is_sheet = False  # from CSV or a spreadsheet, where people add totals
    has_semicolons = False  # between its cells, as where the decimal mark is a comma

    def __init__(self, source: str, unit: str, positions: Sequence[int] | Rows) -> None:
        self.source, self.unit, self.positions = source, unit, positions
        self.faults: dict[int, str] = {}  # by row: why it could not be parsed
        self.tombstones: dict[int, bytes] = {}  # by row: the key of what it deletes
        self.constants: Mapping[
            str, str | None
        ] = {}  # more fields, such as from its folders' names
        self.scope: Scope | None = Scope()  # None where each record stands alone

    def __len__(self) -> int:
        return len(self.positions)

    @property
    @abstractmethod
    def fields(self) -> list[str]: ...

    @abstractmethod
    def column(self, field: str) -> pa.Array: ...

    @abstractmethod
    def raw(self, rows: Rows) -> list[str]:
        """Return the whole text of these records, for their rejects."""

    @property
    def names(self) -> list[str]:
        """List the fields and the constants, which are all that `lookup` can find."""
        return [*self.fields, *self.constants]

    @property
    def extras(self) -> list[str]:
        """List the fields that say where a record is from, and are no part of it."""
        return list(self.constants)

    def extra_fields(self) -> list[dict[str, Any]]:
        return [dict(self.constants)] * len(self)

    def lookup(self, names: Sequence[str]) -> pa.Array | None:
        """Return the column that has one of these names, or None."""
        if (field := find_field(names, self.fields, self.source)) is not None:
            return self.column(field)
        if (field := find_field(names, list(self.constants), self.source)) is not None:
            return pa.repeat(pa.scalar(self.constants[field], TEXT), len(self))
        return None

    def documents(self, fields: Sequence[str], count: int | None = None) -> list[dict[str, Any]]:
        """Return the first `count` records, or all, as objects with at least these fields."""
        found: list[dict[str, Any]] = [{} for _ in self.positions[:count]]
        for name in fields:
            cells = arrays.to_objects(self.lookup([name])[:count])  # type: ignore[index]
            for document, cell in zip(found, cells, strict=True):
                document[name] = cell
        return found

    def outline(self) -> list[str]:
        """List the names and paths that a user could choose from."""
        counts = Counter(self.names)
        paths = outline(self.documents([name for name in counts if counts[name] == 1], SAMPLE))
        inside = {path[:k] for path in paths for k, c in enumerate(path) if c in ".["}
        return list(dict.fromkeys([*paths, *(name for name in counts if name not in inside)]))

    def origins(self, rows: Rows) -> list[str]:
        return [f"{self.source}, {self.unit} {self.positions[row]}" for row in rows]


class TableRecords(Records):
    def __init__(
        self,
        table: pa.Table,
        source: str,
        positions: Sequence[int] | Rows,
        overlong: dict[int, str] | None = None,
    ) -> None:
        """`overlong` has the text, by position, of rows that had too many cells."""
        super().__init__(source, "row", positions)
        self._table, self._overlong = table, overlong or {}
        if overlong:
            fault = f"not the header's {table.num_columns} cells; quote cells that hold a delimiter"
            rows = np.flatnonzero(np.isin(positions, list(overlong)))
            self.faults = dict.fromkeys(rows.tolist(), fault)

    def __getitem__(self, rows: slice) -> "TableRecords":
        return TableRecords(self._table[rows], self.source, self.positions[rows], self._overlong)

    @property
    def fields(self) -> list[str]:
        return list(self._table.column_names)

    def column(self, field: str) -> pa.Array:
        return self._table.column(field)

    def raw(self, rows: Rows) -> list[str]:
        cells = [_cells(column, rows) for column in self._table.columns]
        fields, shared = [*self.constants, *self.fields], list(self.constants.values())
        return [
            self._overlong.get(self.positions[row]) or dump_record(fields, shared + record)
            for row, *record in zip(rows, *cells, strict=True)
        ]


class SourceError(Records):
    """A single reject that reports a problem with a whole file."""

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
        return [self._detail] * len(rows)

    def origins(self, rows: Rows) -> list[str]:
        return [self.source] * len(rows)


def dump_record(fields: Sequence[str], cells: Sequence[object]) -> str:
    record = dict(zip(fields, cells, strict=True))
    text = json.dumps(record, default=readable, ensure_ascii=False, skipkeys=True)
    return readable(text.encode(errors="backslashreplace"))


def readable(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _cells(column: pa.ChunkedArray, rows: Rows) -> list[object]:
    try:
        return arrays.to_objects(column.take(rows))
    except pa.ArrowException:  # a type that cannot be taken from
        return [arrays.to_objects(column[row : row + 1])[0] for row in rows]
