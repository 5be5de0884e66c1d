"""Answers as JSON, in which a table is a list of objects."""

import msgspec
import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TIME


def to_json(answer: object) -> bytes:
    return msgspec.json.encode(answer, enc_hook=to_objects)


def to_objects(table: pa.Table) -> list[dict[str, object]]:
    columns = [_times(c) if c.type == TIME else c.to_pylist() for c in table.columns]
    names = table.column_names
    return [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]


def to_iso(micros: int | None) -> str | None:
    return _times(pa.array([micros], TIME))[0]


def _times(column: pa.Array) -> list[str | None]:
    """Several times as fast as by way of datetimes."""
    texts = np.datetime_as_string(np.asarray(column)).tolist()
    return [None if text == "NaT" else text.removesuffix(".000000") + "Z" for text in texts]
