"""DataFrames to records, and Arrow tables to DataFrames."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.claims.batch import Tables
from qtf_stream.claims.cells.arrays import from_objects, is_numeric, plain, text
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.grid import Grid
from qtf_stream.claims.lookups import Lookup, to_lookup
from qtf_stream.claims.parsed import NO_REJECTS
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records.base import Records, Rows, TableRecords, dump_record
from qtf_stream.claims.records.mapping import Mapping, find_field
from qtf_stream.claims.side_tables import Answers, to_answers
from qtf_stream.engine.store.claim_store import ClaimStore
from qtf_stream.pipeline.protocols import Processor
from qtf_stream.pipeline.step import process, receive

SOURCE = "claims"
PIECE = 1 << 18  # rows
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


def open_claims(claims: Any) -> tuple[Reader, WholeRecords]:
    """A user's table as records, with a reader that knows its columns."""
    records = _records(claims, SOURCE, ["task", "worker", "value"])
    # In `task, worker, value, id` the last is the claim's identity. No flag can say so here.
    has_id = find_field(["id"], records.fields, SOURCE) is not None
    return Reader(Mapping(id=("id",) * has_id), cli=False), records


def open_answers(table: Any, name: str = "truth", grid: Grid | None = None) -> Answers:
    """A user's table of tasks and truths, which was passed as the argument `name`."""
    return to_answers([_records(table, name, ["task", "truth"])], grid)


def open_lookup(table: Any, key: str) -> Lookup:
    """A user's table of tasks or of workers, as its key says."""
    return to_lookup(key, [_records(table, f"{key}_table", [key, "those that describe it"])])


def to_name(worker: object) -> str:
    """A worker's name, as it would be read from a table of claims."""
    (name,) = text(from_objects([worker]))[0].to_pylist()
    if not name:
        raise InputError(f"worker is {worker!r}; give its name, as its claims have it")
    return str(name)


def fit_all(processor: Processor, claims: Any, hint: str) -> Tables:
    """Give a batch processor all of its claims, and settle it. Warns of any `rejects`."""
    reader, records = open_claims(claims)
    rejects, changes = _load(reader, processor, records), processor.settle()
    reader.count(late := changes.get("rejects", NO_REJECTS))
    if rejects := pa.concat_tables([rejects, late]):
        reasons = "; ".join(reader.explain_rejects())
        if len(rejects) == reader.read:
            raise InputError(f"every row was rejected. {reasons}")
        warnings.warn(f"some rows were left out{hint}. {reasons}", stacklevel=3)
    return changes | {"rejects": rejects}


def _load(reader: Reader, processor: Processor, records: WholeRecords) -> pa.Table:
    store, pieces, rejects = processor.store, _pieces(records), []
    for number, piece in enumerate(pieces):
        # Room that is never used costs nothing, and growing by steps is slow.
        if number == 1 and isinstance(store, ClaimStore):
            store.expect(len(records), growth=len(pieces))
        outcome = process(processor, receive(reader, store.options, piece))
        rejects.append(reader.finish(outcome.parsed))
    return pa.concat_tables(rejects)


def _pieces(records: WholeRecords) -> list[Records]:
    """Cut a table up to spare memory, unless it has text whose spelling needs the whole column."""
    if len(records) <= PIECE:
        return [records]
    head = records[:0]
    value, time = (head.lookup(Mapping().names(role)) for role in ("value", "time"))
    typed = value is not None and is_numeric(value.type)
    if not (typed and (time is None or pa.types.is_temporal(time.type))):
        return [records]
    return [records[start : start + PIECE] for start in range(0, len(records), PIECE)]


def _records(table: Any, name: str, columns: list[str]) -> WholeRecords:
    if isinstance(table, pd.DataFrame):
        frame = pd.DataFrame(columns=columns) if table.shape == (0, 0) else table
        return FrameRecords(frame, name, range(len(frame)))
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):
        table = pa.table(table)
        return TableRecords(table, name, range(len(table)))
    raise TypeError(
        f"{name} is a {type(table).__name__}; pass a pandas DataFrame or an Arrow table "
        f"with the columns {', '.join(columns[:-1])} and {columns[-1]}"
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
