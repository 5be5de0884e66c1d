"""These functions read a lone column as numbers or times, with no file or flags to go by."""

from datetime import UTC, tzinfo
from functools import cache

import pyarrow as pa

from qtf_stream.claims.cells.arrays import Floats, Mask
from qtf_stream.claims.cells.conventions import date_order, decimal_mark
from qtf_stream.claims.cells.numbers import mark_votes, read_numbers
from qtf_stream.claims.cells.times import Micros, order_votes, read_times


def numbers(column: pa.Array) -> tuple[Floats, Mask]:
    """Return the cells as numbers, with NaN for none, and a mask of those that are not numbers."""
    return read_numbers(column, cache(lambda: decimal_mark(mark_votes(column))))[:2]


def times(column: pa.Array, zone: tzinfo = UTC) -> tuple[Micros, Mask]:
    """Return the cells as microseconds since 1970, or NO_TIME, and a mask of the bad ones."""
    return read_times(column, zone, cache(lambda: date_order(order_votes(column))))[:2]
