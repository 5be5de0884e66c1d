"""Places local times in the hour that the clocks repeat, by the order of their rows.

A series that runs through that hour steps back once, where the clocks did. Each task and worker is
tried as a series first, and then the file as a whole. Its rows may be in either direction.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, timedelta, tzinfo
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.cells.conventions import GetConvention
from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.times import MINUTE, NAIVE_EPOCH, Times, read_times, utc_offset
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.reshape import column_of, shape

NEAR = 240 * MINUTE  # the rows within this of the repeated hour show a series' direction

Key: TypeAlias = tuple[int, int]  # a row's record, and its number among that record's rows


class Row(NamedTuple):
    key: Key
    series: tuple[str, str]
    clock: int  # its local time
    first: int  # the two times that it may be, which are the same outside the repeated hour
    second: int


def settle(times: Times, records: Records, mapping: Mapping, order: GetConvention) -> Times:
    """The times of these records' rows, with those that their file's order settles filled in."""
    if not times.shifted.any() or (scope := records.scope) is None:
        return times
    rows, long = shape(records, mapping)
    clocks, keys = _clocks(rows, long, order), _keys(rows)
    micros, shifted = times.micros.copy(), times.shifted.copy()
    if not scope.reread:  # a pipe is judged a batch at a time
        scope.hours.clear()
    for k in np.flatnonzero(shifted):
        if (hour := int(clocks[k]) // (60 * MINUTE)) not in scope.hours:
            parts = scope.reread() if scope.reread else [records]
            scope.hours[hour] = _by_order(list(_rows_near(int(clocks[k]), parts, mapping, order)))
        micros[k] = scope.hours[hour].get(keys[k], NO_TIME)
        shifted[k] = micros[k] == NO_TIME
    return times._replace(micros=micros, bad=times.bad & (micros == NO_TIME), shifted=shifted)


def _by_order(rows: list[Row]) -> dict[Key, int]:
    series = defaultdict(list)
    for row in rows:
        series[row.series].append(row)
    settled = _settle_series(rows, may_tie=False)
    for own in series.values():
        settled |= _settle_series(own, may_tie=True)
    return settled


def _settle_series(rows: list[Row], may_tie: bool) -> dict[Key, int]:
    """With `may_tie`, an hourly series shows the change by giving one time twice."""
    found = []
    for ordered in (rows, rows[::-1]):
        twice = [row for row in ordered if row.first != row.second]
        is_hourly = may_tie and len(twice) == 2
        pairs = enumerate(pairwise(twice), 1)
        steps = [k for k, (a, b) in pairs if b.clock < a.clock + is_hourly]
        if len(steps) == 1:
            times = {
                row.key: row.first if k < steps[0] else row.second for k, row in enumerate(twice)
            }
            whole = [times.get(row.key, row.first) for row in ordered]
            found += [times] * (whole == sorted(whole))
    return found[0] if len(found) == 1 else {}


def _rows_near(
    clock: int, parts: Iterable[Records], mapping: Mapping, order: GetConvention
) -> Iterator[Row]:
    zone = to_zone(mapping.timezone)
    with suppress(InputError):  # damage further on is reported when it is reached
        for rows, long in (shape(part, mapping) for part in parts):
            clocks = _clocks(rows, long, order)
            near = np.flatnonzero((clocks > clock - NEAR) & (clocks < clock + NEAR))
            if not len(near):
                continue
            names = (arrays.text(column_of(long.names(r), rows))[0] for r in ("task", "worker"))
            keys, series = (
                _keys(rows),
                zip(*(one.take(near).to_pylist() for one in names), strict=True),
            )
            for k, own in zip(near, series, strict=True):
                first, second = _candidates(int(clocks[k]), zone)
                if first <= second:  # or the clocks skip it
                    yield Row(keys[k], own, int(clocks[k]), first, second)


def _candidates(clock: int, zone: tzinfo) -> tuple[int, int]:
    local = NAIVE_EPOCH + timedelta(microseconds=clock)
    return clock - utc_offset(local, zone), clock - utc_offset(local.replace(fold=1), zone)


def _clocks(rows: Records, mapping: Mapping, order: GetConvention) -> np.ndarray:
    column = column_of(mapping.names("time"), rows)
    return read_times(column, UTC, order, mapping.time_format).micros


def _keys(rows: Records) -> list[Key]:
    positions = np.asarray(rows.positions)
    numbers = np.arange(len(positions)) - positions.searchsorted(positions)
    return list(zip(positions.tolist(), numbers.tolist(), strict=True))
