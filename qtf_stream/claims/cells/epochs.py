"""Tells when numbers that were read as epoch times may well have been meant as dates."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import NO_TIME
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.cells.times import DAY, HOUR, MONTH, YEAR, Micros
from qtf_stream.claims.errors import say_once

A_DAY, A_YEAR = 86_400, 366 * 86_400  # in seconds
FIRST_DAY, FIRST_YEAR = 7305, 1900  # as counts, lower ones are no dates; day 7305 is in 1990
SHEET_DAYS = 36_526, 54_789  # a spreadsheet's dates from 2000 to 2049
YEAR_2001 = 1e9
SAMPLE = 1000  # cells

# Dates in digits that land in 1970, and times that land before 2001 or in the future.
DATES = rf"\d\d{MONTH}{DAY}|{YEAR}({MONTH}|[0-3]\d\d)|\d?\d\d\d{YEAR}"
TIMES = rf"{YEAR}{MONTH}{DAY}{HOUR}|\d\d{MONTH}{DAY}{HOUR}[0-5]\d([0-5]\d)?"


class Suspicion(NamedTuple):
    rows: Mask | None = None  # those that the user has to settle
    warning: str | None = None  # if there is less to go by
    counts_from_zero: bool = False  # so these are the seconds of something else, such as a video

    def warn(self, source: str) -> None:
        if self.warning:
            say_once(
                f"The times in {source} are read as seconds since 1970. If they are {self.warning}."
            )


def suspect(column: pa.Array, micros: Micros) -> Suspicion:
    """It goes by most of the cells, as any one number may spell a date by chance."""
    given, now = micros != NO_TIME, time.time()
    if pa.types.is_temporal(column.type) or not len(rows := np.flatnonzero(given)[:SAMPLE]):
        return Suspicion()
    seconds = micros[rows] / 1e6
    if YEAR_2001 <= np.median(seconds) <= now + A_DAY:
        return Suspicion()
    cells = pc.utf8_trim_whitespace(arrays.text(arrays.plain(column).take(rows))[0])

    def are_mostly(pattern: str) -> bool:
        return bool(np.mean(pc.match_substring_regex(cells, f"^(?:{pattern})$")) > 0.5)

    if not are_mostly(r"-?[\d.]+"):
        return Suspicion()
    if micros[given].min() < FIRST_YEAR * 1e6:
        return Suspicion(counts_from_zero=True)
    are_days = seconds.min() >= FIRST_DAY and seconds.max() <= (now + A_YEAR) / A_DAY
    if are_days or are_mostly(f"{DATES}|{TIMES}"):
        return Suspicion(given)
    if seconds.max() >= A_YEAR:
        return Suspicion()
    if SHEET_DAYS[0] <= seconds.min() and seconds.max() < SHEET_DAYS[1]:
        return Suspicion(
            warning="a spreadsheet's day numbers, format them as dates and save it again"
        )
    return Suspicion(warning="meant as dates, pass --time-format")
