"""Responses are encoded as JSON, in which an Arrow table becomes a list of objects."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from qtf_stream.claims.batch import TIME

Query: TypeAlias = Mapping[str, Any]  # a request's parsed parameters, by name
Body: TypeAlias = dict[str, Any]  # a response, before it is encoded
JsonRows: TypeAlias = list[dict[str, Any]]


def to_json(answer: object) -> bytes:
    """Encode a response. NaN and infinity become null."""
    return msgspec.json.encode(answer, enc_hook=to_rows)


def to_rows(table: pa.Table) -> JsonRows:
    cells = (to_iso(c) if c.type == TIME else c.to_pylist() for c in table.columns)
    return transpose(dict(zip(table.column_names, cells, strict=True)))


def transpose(columns: Mapping[str, list[Any]]) -> JsonRows:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def to_iso(times: ArrayLike) -> list[str | None]:
    """Format microseconds as ISO 8601, several times as fast as `datetime` would."""
    texts = np.datetime_as_string(np.asarray(times).astype("datetime64[us]")).tolist()
    return [None if text == "NaT" else text.removesuffix(".000000") + "Z" for text in texts]
