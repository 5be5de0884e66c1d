"""DataFrames to records, and Arrow tables to DataFrames."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.api.columns import Columns
from qtf_stream.claims.cells.arrays import from_objects, plain, text
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.lookups import Lookup, to_lookup
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import Records, Rows, TableRecords, dump_record
from qtf_stream.claims.side_tables import Answers, to_answers

SOURCE = "claims"
USUAL = Columns()
STR: Any = pd.StringDtype("pyarrow", na_value=float("nan"))


class FrameRecords(Records):
    def __init__(self, frame: pd.DataFrame, source: str, positions: Sequence[int] | Rows) -> None:
        super().__init__(source, "row", positions)
        self._frame = frame
        self._fields = [str(name) for name in frame.columns.tolist()]

    def __getitem__(self, rows: slice) -> "FrameRecords":
        return FrameRecords(self._frame.iloc[rows], self.source, self.positions[rows])

    @property
    def fields(self) -> list[str]:
        return self._fields

    def column(self, field: str) -> pa.Array:
        series = self._frame[self._frame.columns[self._fields.index(field)]]
        if isinstance(series.dtype, pd.DatetimeTZDtype):  # Arrow is slow to look up a zone
            return pa.array(series.to_numpy(f"datetime64[{series.dtype.unit}]"))
        if series.dtype != object:
            with suppress(pa.ArrowException, TypeError):  # such as mixed categories
                return pa.array(series.array, from_pandas=True)
        return from_objects(series.astype(object).where(series.notna(), None).tolist())

    def raw(self, rows: Rows) -> list[str]:
        try:
            cells = self._frame.iloc[rows].astype(object)
        except pa.ArrowException:  # a type that cannot be taken from
            columns = [plain(self.column(field)) for field in self._fields]
            return TableRecords(pa.table(columns, self._fields), "", self.positions).raw(rows)
        cells = cells.where(cells.notna(), None)
        return [dump_record(self._fields, row) for row in cells.to_numpy().tolist()]


WholeRecords = FrameRecords | TableRecords


def open_claims(claims: Any, columns: Columns = USUAL) -> tuple[Reader, WholeRecords]:
    """A user's table as records, with a reader that knows its columns."""
    records = _records(claims, SOURCE, ["task", "worker", "value"])
    return Reader(columns.mapping(records.fields, SOURCE), cli=False), records


def open_answers(table: Any, name: str, grid: Grid | None, columns: Columns) -> Answers:
    """A user's table of tasks and truths, which was passed as the argument `name`."""
    return to_answers([_records(table, name, ["task", "truth"], columns)], grid)


def open_lookup(table: Any, key: str, columns: Columns) -> Lookup:
    """A user's table of tasks or of workers, as its key says."""
    needed = [key, "those that describe it"]
    return to_lookup(key, [_records(table, f"{key}_table", needed, columns)])


def to_name(given: object, role: str = "worker") -> str:
    """A worker's or task's name, as it would be read from a table of claims."""
    (name,) = text(from_objects([given]))[0].to_pylist()
    if not name:
        raise InputError(f"{role} is {given!r}; give its name, as its claims have it")
    return str(name)


def _records(table: Any, name: str, needed: list[str], columns: Columns = USUAL) -> WholeRecords:
    if isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(columns=needed) if table.shape == (0, 0) else table
        if usual := columns.usual_names(list(map(str, frame.columns))):
            frame = frame.rename(columns=str).rename(columns=usual)
        return FrameRecords(frame, name, range(len(frame)))
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):
        if not isinstance(table, pa.Table):  # pyarrow 21 can crash as it exports string views
            table = pa.table(table)
        table = table.rename_columns(columns.usual_names(table.column_names))
        return TableRecords(table, name, range(len(table)))
    raise TypeError(
        f"{name} is a {type(table).__name__}; pass a pandas DataFrame or an Arrow table, or a "
        f"Polars DataFrame, with the columns {', '.join(needed[:-1])} and {needed[-1]}"
        + ", as from its .collect()"
        * hasattr(table, "collect")
    )


def to_frame(table: pa.Table) -> pd.DataFrame:
    """`Table.to_pandas`, without its fixed cost, which would outweigh a small update."""
    columns = zip(table.column_names, map(_to_array, table.columns), strict=True)
    return pd.DataFrame(dict(columns), copy=False)


def _to_array(column: pa.ChunkedArray) -> Any:
    if pa.types.is_large_string(column.type):
        return STR.__from_arrow__(column)
    if pa.types.is_timestamp(column.type):
        return pd.array(column.to_numpy()).tz_localize("UTC")
    if pa.types.is_boolean(column.type) and column.null_count:  # `done`, where there is no interval
        return pd.array(column.to_numpy(), "boolean")
    return column.to_numpy().copy()
