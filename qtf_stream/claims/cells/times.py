"""Reads columns of any type as times."""

import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import NO_TIME, TIME
from qtf_stream.claims.cells import arrays, conventions, dates, numbers
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.cells.conventions import DAY_FIRST, MONTH_FIRST, UNSHOWN, GetConvention

Micros = NDArray[np.int64]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
NAIVE_EPOCH = EPOCH.replace(tzinfo=None)
MICROSECOND, MINUTE = timedelta(microseconds=1), 60_000_000
EARLIEST = (datetime.min - NAIVE_EPOCH) // MICROSECOND
LATEST = (datetime.max - NAIVE_EPOCH) // MICROSECOND
MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
# As epoch times, 20240514 would be in 1970, 202405140900 in 1976 and 20240514090010 in 2611.
YEAR, MONTH, DAY = r"(?:19|20)\d\d", "(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
HOUR = r"(?:[01]\d|2[0-4])"
COMPACT = rf"^({YEAR}{MONTH}{DAY})(?:({HOUR}[0-5]\d|\d{{6}})|(\d{{6}})(\d{{3}}))?(?:\.0*)?$"
COMPACT_DIGITS = (8, 12, 14, 17)
YEAR_LAST = r"^\D*\d\d?[-/.]\d\d?[-/.]\d"
DOTTED_DATE = re.compile(r"\D*\d+\.")


class Times(NamedTuple):
    micros: Micros  # since 1970, or NO_TIME
    bad: Mask  # given, but not read
    doubtful: Mask  # bad because the day could be the month
    shifted: Mask  # bad because a change of the clocks skips or repeats the hour

    @classmethod
    def of(cls, micros: Micros, given: Mask) -> "Times":
        valid, none = _in_range(micros), np.zeros(len(micros), bool)
        return cls(np.where(valid, micros, NO_TIME), given & ~valid, none, none)


def read_times(
    column: pa.Array, zone: tzinfo, convention: GetConvention, spelling: str | None = None
) -> Times:
    """Read a column as times. A time that names no zone is in `zone`.

    With no `spelling`, a number is an epoch time, whose size shows its unit, or a compact date.
    """
    column = arrays.plain(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("s"), safe=False)
    if pa.types.is_timestamp(column.type):
        micros = column.cast(TIME, safe=False).cast(pa.int64()).fill_null(0).to_numpy()
        ticks = arrays.floats(column.cast(pa.int64()))  # these cannot have overflowed
        valid = _in_range(ticks * MICROSECONDS[column.type.unit])
        times = Times.of(np.where(valid, micros, NO_TIME), np.asarray(column.is_valid()))
        return times if column.type.tz else _localise(times, valid, zone)
    if spelling in dates.EPOCHS:
        ticks, _, _ = numbers.read_numbers(column, lambda: conventions.POINT)
        return Times.of(_to_micros(ticks * dates.EPOCHS[spelling or ""]), ~arrays.is_blank(column))
    if arrays.is_numeric(column.type) and not spelling:
        ticks = arrays.floats(column)
        if not _may_be_compact(ticks).any():
            return Times.of(_from_epoch(ticks), ~np.isnan(ticks))
    cells = pc.utf8_trim_whitespace(arrays.text(column)[0])
    if spelling:
        return _parse_text(cells, zone, convention, spelling)
    given = ~arrays.is_empty(cells)
    filled = pc.if_else(given, cells, None)
    for uniform in (TIME, pa.timestamp("us"), pa.float64()):
        with suppress(pa.ArrowInvalid):
            filled.drop_null()[:1].cast(uniform)  # failing on every cell is slow
            typed = filled.cast(uniform)
            if uniform != pa.float64() or not _may_be_compact(arrays.floats(typed)).any():
                times = read_times(typed, zone, convention)
                return times._replace(bad=given & (times.micros == NO_TIME))
    return _parse_text(cells, zone, convention)


def order_votes(column: pa.Array) -> Counter[str]:
    """Count the cells that fit only one order of day and month, and the ambiguous ones."""
    if arrays.is_numeric(column.type) or pa.types.is_temporal(column.type):
        return Counter()
    cells, _ = arrays.text(column)
    cells = cells.filter(pc.match_substring_regex(cells, YEAR_LAST))
    days = pc.extract_regex(cells, r"(?P<date>\d+[-/.]\d+[-/.]\d+)").field(0)
    votes = Counter[str]()
    for day, count in (found.values() for found in days.value_counts().to_pylist()):
        day_first, month_first = dates.parse_time(day, UTC)
        if bool(day_first) != bool(month_first):
            votes[DAY_FIRST if day_first else MONTH_FIRST] += count
        elif day_first != month_first:
            votes[conventions.DOTTED if "." in day else conventions.UNDOTTED] += count
    return votes


def _may_be_compact(ticks: NDArray[np.float64]) -> Mask:
    """Find the numbers of the size of a compact date, which is cheaper than matching COMPACT."""
    if np.fmin.reduce(ticks, initial=np.inf) > 21e6 and np.fmax.reduce(ticks, initial=0) < 19e10:
        return np.zeros(len(ticks), bool)  # the usual seconds
    scales = (10.0 ** (digits - 2) for digits in COMPACT_DIGITS)
    return np.asarray(
        np.any([(ticks > 19 * size) & (ticks < 21 * size) for size in scales], axis=0)
    )


def _parse_text(
    cells: pa.LargeStringArray, zone: tzinfo, convention: GetConvention, spelling: str | None = None
) -> Times:
    """Parse times that Arrow cannot, taking each distinct one once."""
    distinct = cells.dictionary_encode()
    texts, micros = distinct.dictionary, np.full(len(distinct.dictionary), NO_TIME)
    if not spelling:
        texts = pc.replace_substring_regex(texts, COMPACT, r"\1T\2\3.\4")
        texts = pc.replace_substring_regex(texts, r"^(\d{8}T\d*)\.$", r"\1")
        texts = pc.replace_substring_regex(texts, r"^(\d{8})T$", r"\1T00")
        micros = _from_epoch(numbers.plain_numbers(texts))
    naive, doubtful = np.zeros((2, len(micros)), bool)
    for k, cell in enumerate(texts.to_pylist()):
        if micros[k] != NO_TIME:
            continue
        day_first, month_first = dates.parse_time(cell, zone, spelling)
        time = day_first or month_first
        if day_first and month_first and day_first != month_first:
            order = convention()
            if order == UNSHOWN and DOTTED_DATE.match(cell):
                order = DAY_FIRST
            time = {DAY_FIRST: day_first, MONTH_FIRST: month_first}.get(order or "")
            doubtful[k] = time is None
        if time:
            naive[k] = time.tzinfo is None
            micros[k] = (time - (NAIVE_EPOCH if naive[k] else EPOCH)) // MICROSECOND
    rows = distinct.indices.to_numpy()
    times = Times.of(micros[rows], ~arrays.is_empty(cells))._replace(doubtful=doubtful[rows])
    return _localise(times, naive[rows] & ~times.bad, zone)


def _localise(times: Times, naive: Mask, zone: tzinfo) -> Times:
    """Convert the `naive` times from the zone's local time to UTC."""
    if zone is UTC or not naive.any():
        return times
    minutes, which = np.unique(times.micros[naive] // MINUTE, return_inverse=True)
    clocks = [NAIVE_EPOCH + timedelta(minutes=minute) for minute in minutes.tolist()]
    before, after = (
        np.array([utc_offset(clock.replace(fold=fold), zone) for clock in clocks])[which]
        for fold in (0, 1)
    )
    micros, shifted = times.micros.copy(), np.zeros(len(naive), bool)
    micros[naive] -= before
    shifted[naive] = before != after
    local = Times.of(np.where(shifted, NO_TIME, micros), naive | times.bad)
    return local._replace(doubtful=times.doubtful, shifted=shifted)


def utc_offset(clock: datetime, zone: tzinfo) -> int:
    return (zone.utcoffset(clock) or timedelta()) // MICROSECOND


def _from_epoch(ticks: NDArray[np.float64]) -> Micros:
    unit = np.searchsorted([1e11, 1e14, 1e17], np.abs(ticks), side="right")
    return _to_micros(ticks * np.array(list(MICROSECONDS.values()))[unit])


def _to_micros(micros: NDArray[np.float64]) -> Micros:
    return np.where(_in_range(micros), np.round(micros), NO_TIME).astype(np.int64)


def _in_range(micros: NDArray[np.float64] | Micros) -> Mask:
    return (micros >= EARLIEST) & (micros < LATEST)
