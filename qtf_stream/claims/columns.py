"""Columns of any type, read as text, numbers or times. A bad cell costs only its own row."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import NO_TIME, TEXT, TIME

Mask = NDArray[np.bool_]

NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
EXACT_INTEGERS = 2.0**53
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
EARLIEST = (datetime.min.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
LATEST = (datetime.max.replace(tzinfo=UTC) - EPOCH) // MICROSECOND
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}


def from_objects(cells: Sequence[object]) -> pa.Array:
    """Python values as a column. Mixed ones become text, which every reader here understands."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) == 1 and kinds <= {str, int, float}:
        with suppress(OverflowError, UnicodeError):
            return pa.array(cells)
    return pa.array(map(_spell, cells), pa.large_binary(), size=len(cells))


def _spell(cell: object) -> bytes | None:
    if cell is None or isinstance(cell, bytes):
        return cell
    if isinstance(cell, float | np.floating):
        if math.isnan(cell):
            return None
        number = float(cell)
        cell = int(number) if number.is_integer() and abs(number) <= EXACT_INTEGERS else number
    elif isinstance(cell, bool | dict | list):
        cell = json.dumps(cell, default=str, ensure_ascii=False)
    return str(cell).encode(errors="surrogatepass")


def text(column: pa.Array) -> tuple[pa.LargeStringArray, Mask]:
    """The cells as text, with "" for none, and which are not text at all."""
    column = _plain(column)
    bad = np.zeros(len(column), bool)
    if pa.types.is_floating(column.type):  # integers with gaps, once pandas has had them
        column = from_objects([_spell(cell) for cell in column.to_pylist()])
    try:
        column = column.cast(TEXT)
    except pa.ArrowException:
        cells = [_spell(cell) or b"" for cell in column.to_pylist()]
        names = [cell.decode(errors="replace") for cell in cells]
        bad[:] = [name.encode() != cell for name, cell in zip(names, cells, strict=True)]
        column = pa.array(names, TEXT)
    return column.fill_null("") if column.null_count else column, bad


def is_empty(column: pa.LargeStringArray) -> Mask:
    return np.asarray(lengths(column) == 0)


def lengths(column: pa.LargeStringArray) -> NDArray[np.int64]:
    ends = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)
    return np.asarray(ends[1:] - ends[:-1])


def numbers(column: pa.Array) -> tuple[NDArray[np.float64], Mask]:
    """The cells as numbers, with NaN for none, and which hold something that is not a number."""
    column = _plain(column)
    if _is_numeric(column.type):
        return _floats(column), np.zeros(len(column), bool)
    cells, _ = text(column)
    try:
        values = _floats(cells)
    except pa.ArrowInvalid:
        cells = pc.utf8_trim_whitespace(cells)
        values = _floats(pc.if_else(pc.match_substring_regex(cells, NUMBER), cells, None))
    return values, np.isnan(values) & ~is_empty(cells)


def times(column: pa.Array) -> tuple[NDArray[np.int64], Mask]:
    """The cells as microseconds since 1970, with NO_TIME for none, and which are not times.

    A time with no zone is in UTC. A number is an epoch time, whose size shows its unit.
    """
    column = _plain(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(column.type):
        given = np.asarray(column.is_valid())
        micros = column.cast(TIME, safe=False).cast(pa.int64()).fill_null(0).to_numpy()
        ticks = _floats(column.cast(pa.int64()))  # these cannot have overflowed
        valid = _in_range(ticks * MICROSECONDS[column.type.unit])
    elif _is_numeric(column.type):
        ticks = _floats(column)
        given, (micros, valid) = ~np.isnan(ticks), _from_epoch(ticks)
    else:
        cells = pc.utf8_trim_whitespace(text(column)[0])
        given = ~is_empty(cells)
        cells = pc.if_else(given, cells, None)
        for uniform in (TIME, pa.timestamp("us"), pa.float64()):
            with suppress(pa.ArrowInvalid):
                cells.drop_null()[:1].cast(uniform)  # failing on every cell is slow
                micros, bad = times(cells.cast(uniform))
                return micros, bad | (given & (micros == NO_TIME))
        distinct = cells.fill_null("").dictionary_encode()
        parsed = np.array([_parse_time(cell) for cell in distinct.dictionary.to_pylist()], np.int64)
        micros = parsed[distinct.indices.to_numpy()]
        valid = _in_range(micros)
    return np.where(valid, micros, NO_TIME), given & ~valid


def _parse_time(cell: str) -> int:
    with suppress(ValueError):
        micros, valid = _from_epoch(np.array([float(cell)]))
        return int(micros[0]) if valid[0] else NO_TIME
    with suppress(ValueError):
        time = datetime.fromisoformat(cell)
        return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND
    return NO_TIME


def _from_epoch(ticks: NDArray[np.float64]) -> tuple[NDArray[np.int64], Mask]:
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(ticks), side="right")
    micros = np.round(ticks * np.array(list(MICROSECONDS.values()))[unit])
    valid = _in_range(micros)
    return np.where(valid, micros, 0).astype(np.int64), valid


def _in_range(micros: NDArray[np.float64] | NDArray[np.int64]) -> Mask:
    return (micros >= EARLIEST) & (micros < LATEST)


def _plain(column: pa.Array) -> pa.Array:
    """One contiguous array of the values themselves."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if isinstance(column, pa.ChunkedArray):
        if column.type == pa.string():
            column = column.cast(TEXT)  # or 2 GB of text would not fit in one array
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _floats(column: pa.Array) -> NDArray[np.float64]:
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
