"""A whole column of any type, read as text, numbers or times. A bad cell costs only its own row."""

from datetime import UTC, tzinfo
from functools import cache

import pyarrow as pa

from qtf_stream.claims.cells.arrays import Floats, Mask, from_objects, is_empty
from qtf_stream.claims.cells.conventions import date_order, decimal_mark
from qtf_stream.claims.cells.numbers import mark_votes, read_numbers
from qtf_stream.claims.cells.times import Micros, order_votes, read_times

__all__ = ["from_objects", "is_empty", "numbers", "times"]


def numbers(column: pa.Array) -> tuple[Floats, Mask]:
    """The cells as numbers, with NaN for none, and which hold something that is not a number."""
    return read_numbers(column, cache(lambda: decimal_mark(mark_votes(column))))[:2]


def times(column: pa.Array, zone: tzinfo = UTC) -> tuple[Micros, Mask]:
    """The cells as microseconds since 1970, with NO_TIME for none, and which are not times."""
    return read_times(column, zone, cache(lambda: date_order(order_votes(column))))[:2]
