"""DataFrames to records, and Arrow tables to DataFrames."""

from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.claims.answers import Answers, to_answers
from qtf_stream.claims.columns import from_objects
from qtf_stream.claims.mapping import Mapping, find_field
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records import Records, Rows, TableRecords, dump_record

SOURCE = "claims"
STR: Any = pd.StringDtype("pyarrow", na_value=float("nan"))


class FrameRecords(Records):
    def __init__(self, frame: pd.DataFrame, source: str) -> None:
        super().__init__(source, "row", range(len(frame)))
        self._frame = frame
        self._fields = [str(name) for name in frame.columns.tolist()]

    @property
    def fields(self) -> list[str]:
        return self._fields

    def column(self, field: str) -> pa.Array:
        series = self._frame[self._frame.columns[self._fields.index(field)]]
        if isinstance(series.dtype, pd.DatetimeTZDtype):  # Arrow is slow to look up a zone
            return pa.array(series.to_numpy(f"datetime64[{series.dtype.unit}]"))
        if series.dtype != object:
            try:
                return pa.array(series.array, from_pandas=True)
            except (pa.ArrowException, TypeError):  # such as mixed categories
                pass
        return from_objects(series.astype(object).where(series.notna(), None).tolist())

    def raw(self, rows: Rows) -> list[str]:
        cells = self._frame.iloc[rows].astype(object)
        cells = cells.where(cells.notna(), None)
        return [dump_record(self._fields, row) for row in cells.to_numpy().tolist()]


def open_claims(claims: Any) -> tuple[Reader, Records]:
    """A user's table as records, with a reader that knows its columns."""
    records = _records(claims, SOURCE, ["task", "worker", "value"])
    # In `task, worker, value, id` the last is the claim's identity. No flag can say so here.
    has_id = find_field(["id"], records.fields, SOURCE) is not None
    return Reader(Mapping(id=("id",) * has_id), cli=False), records


def open_answers(table: Any, name: str = "truth") -> Answers:
    """A user's table of tasks and truths, which was passed as the argument `name`."""
    return to_answers([_records(table, name, ["task", "truth"])])


def open_known(known: Any) -> Answers:
    return {} if known is None else open_answers(known, "known")


def _records(table: Any, name: str, columns: list[str]) -> Records:
    if isinstance(table, pd.DataFrame):
        return FrameRecords(pd.DataFrame(columns=columns) if table.shape == (0, 0) else table, name)
    if hasattr(table, "__arrow_c_stream__") and not isinstance(table, pd.Series):
        table = pa.table(table)
        return TableRecords(table, name, range(len(table)))
    raise TypeError(
        f"{name} is a {type(table).__name__}; pass a pandas DataFrame or an Arrow table "
        f"with the columns {', '.join(columns[:-1])} and {columns[-1]}"
    )


def to_frame(table: pa.Table) -> pd.DataFrame:
    """`Table.to_pandas`, without its fixed cost, which would outweigh a small update."""
    columns = {
        name: STR.__from_arrow__(column)
        if pa.types.is_large_string(column.type)
        else column.to_numpy().copy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    return pd.DataFrame(columns, copy=False)
