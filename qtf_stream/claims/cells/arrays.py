"""These helpers build Arrow arrays of any type, join them, and read them as text."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import TEXT

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

EXACT_INTEGERS = 2.0**53
BYTES = pa.large_binary()
# A number among text keeps its value, or the text's decimal commas would make 1.234 a thousand.
MIXED = pa.struct({"$spelling": BYTES, "$number": pa.float64()})
VIEWS = {pa.string_view(): TEXT, pa.binary_view(): BYTES}  # Arrow cannot take rows from these
FRACTIONS = (float, np.floating, Decimal)


def from_objects(cells: Sequence[object]) -> pa.Array:
    """Build a column from Python values, which may be of mixed types."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {str} or (kinds and kinds <= {int, float}):
        with suppress(OverflowError, UnicodeError, pa.ArrowInvalid):
            return pa.array(cells)
    spellings = pa.array(map(_to_bytes, cells), BYTES, size=len(cells))
    if not any(issubclass(kind, FRACTIONS) for kind in kinds):
        return spellings
    values = [float(cell) if isinstance(cell, FRACTIONS) else math.nan for cell in cells]
    return _mixed(spellings, np.array(values))


def _mixed(spellings: pa.Array, values: Floats) -> pa.Array:
    return pa.StructArray.from_arrays([spellings, pa.array(values)], fields=list(MIXED))


def _to_bytes(cell: object) -> bytes | None:
    if cell is None or isinstance(cell, bytes):
        return cell
    if isinstance(cell, float | np.floating):
        if math.isnan(cell):
            return None
        number = float(cell)
        cell = int(number) if number.is_integer() and abs(number) <= EXACT_INTEGERS else number
    elif isinstance(cell, bool | dict | list):
        cell = json.dumps(cell, default=str, ensure_ascii=False, skipkeys=True)
    return str(cell).encode(errors="surrogatepass")


def stack(parts: Sequence[pa.Array]) -> pa.Array:
    """Concatenate columns, which may be of different types."""
    parts = [plain(part) for part in parts]
    if len({part.type for part in parts}) > 1:
        parts = [_as_mixed(part) for part in parts]
    return pa.concat_arrays(parts)


def _as_mixed(column: pa.Array) -> pa.Array:
    if column.type == MIXED:
        return column
    spellings = column if column.type == BYTES else text(column)[0].cast(BYTES)
    typed = is_numeric(column.type)
    return _mixed(spellings, floats(column) if typed else np.full(len(column), np.nan))


def text(column: pa.Array) -> tuple[pa.LargeStringArray, Mask]:
    """Return the cells as text, with "" for null, and a mask of those that are not valid UTF-8."""
    column = plain(column)
    bad = np.zeros(len(column), bool)
    if column.type == MIXED:
        column = column.field(0)
    elif pa.types.is_floating(column.type):  # integers with gaps, once pandas has had them
        column = pa.array([_to_bytes(cell) for cell in column.to_pylist()], BYTES)
    try:
        column = column.cast(TEXT)
    except pa.ArrowException:
        cells = [_to_bytes(cell) or b"" for cell in to_objects(column)]
        names = [cell.decode(errors="replace") for cell in cells]
        bad[:] = [name.encode() != cell for name, cell in zip(names, cells, strict=True)]
        column = pa.array(names, TEXT)
    return column.fill_null("") if column.null_count else column, bad


def to_objects(column: pa.Array) -> list[object]:
    if column.type == MIXED:
        column = plain(column).field(0)
    try:
        maps = {"maps_as_pydicts": "strict"} if "map<" in str(column.type) else {}
        return list(column.to_pylist(**maps))
    except (pa.ArrowException, ValueError, OverflowError, KeyError):
        return [_to_object(scalar) for scalar in column]


def _to_object(scalar: pa.Scalar) -> object:
    """One part that Python cannot hold, such as a date past the year 9999, spoils no other."""
    with suppress(ValueError, OverflowError, KeyError):
        return scalar.as_py(maps_as_pydicts="strict")
    if isinstance(scalar, pa.StructScalar):
        return {name: _to_object(part) for name, part in scalar.items()}
    if isinstance(scalar, pa.MapScalar):
        return {_to_object(pair[0]): _to_object(pair[1]) for pair in scalar.values}
    if isinstance(scalar, pa.ListScalar):
        return list(map(_to_object, scalar.values))
    if isinstance(scalar, pa.StringScalar):
        return scalar.as_buffer().to_pybytes()
    return f"{getattr(scalar, 'value', None)} as {scalar.type}"


def is_empty(column: pa.LargeStringArray) -> Mask:
    ends = offsets(column)
    return np.asarray(ends[1:] == ends[:-1])


def is_blank(column: pa.Array) -> Mask:
    """Find the cells, of any type, that are null, NaN or only white space."""
    if is_numeric(column.type):
        return np.asarray(pc.is_null(column, nan_is_null=True))
    return is_empty(pc.utf8_trim_whitespace(text(column)[0]))


def lengths(column: pa.LargeStringArray) -> NDArray[np.int64]:
    ends = offsets(column)
    return ends[1:] - ends[:-1]


def offsets(column: pa.LargeStringArray) -> NDArray[np.int64]:
    return np.frombuffer(column.buffers()[1], np.int64, len(column) + 1, 8 * column.offset)


def plain(column: pa.Array) -> pa.Array:
    """Return the values as one contiguous array, without dictionary encoding."""
    if pa.types.is_dictionary(kind := column.type):
        values = VIEWS.get(kind.value_type, kind.value_type)
        column = column.cast(pa.dictionary(kind.index_type, values)).cast(values)
    elif kind in VIEWS:
        column = column.cast(VIEWS[kind])
    if isinstance(column, pa.ChunkedArray):
        if column.type == pa.string():
            column = column.cast(TEXT)  # or 2 GB of text would not fit in one array
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def is_numeric(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)
    )


def floats(column: pa.Array) -> Floats:
    """Return the cells as floats, with NaN for null."""
    if pa.types.is_decimal(column.type):  # a direct cast is not correctly rounded
        column = column.cast(TEXT)
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
