"""DataFrames to records, and Arrow tables to DataFrames."""

from typing import Any

import pandas as pd
import pyarrow as pa

from qtf_stream.claims.columns import from_objects
from qtf_stream.claims.mapping import Mapping, find_field
from qtf_stream.claims.reader import Reader
from qtf_stream.claims.records import Records, Rows, TableRecords, dump_record

SOURCE = "claims"
STR: Any = pd.StringDtype("pyarrow", na_value=float("nan"))


class FrameRecords(Records):
    def __init__(self, frame: pd.DataFrame) -> None:
        super().__init__(SOURCE, "row", range(len(frame)))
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
    records: Records
    if isinstance(claims, pd.DataFrame):
        if claims.shape == (0, 0):
            claims = pd.DataFrame(columns=["task", "worker", "value"])
        records = FrameRecords(claims)
    elif hasattr(claims, "__arrow_c_stream__") and not isinstance(claims, pd.Series):
        table = pa.table(claims)
        records = TableRecords(table, SOURCE, range(len(table)))
    else:
        raise TypeError(
            f"claims is a {type(claims).__name__}; pass a pandas DataFrame or an Arrow table "
            "with the columns task, worker and value"
        )
    # In `task, worker, value, id` the last is the claim's identity. No flag can say so here.
    has_id = find_field(["id"], records.fields, SOURCE) is not None
    return Reader(Mapping(id=("id",) * has_id), cli=False), records


def to_frame(table: pa.Table) -> pd.DataFrame:
    """`Table.to_pandas`, without its fixed cost, which would outweigh a small update."""
    columns = {
        name: STR.__from_arrow__(column)
        if pa.types.is_large_string(column.type)
        else column.to_numpy().copy()
        for name, column in zip(table.column_names, table.columns, strict=True)
    }
    return pd.DataFrame(columns, copy=False)
