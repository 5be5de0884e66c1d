"""Where windows start and end: at fixed steps from 1970 in UTC, or by a zone's clock.

On a calendar, a window starts whenever the local clock reaches a multiple of its length, or jumps
past one. When the clock goes back, windows no longer than that step come twice, and a longer one
lasts longer. Either way, windows are numbered without a gap.
"""

from bisect import bisect_left
from datetime import datetime, timedelta, tzinfo
from functools import cache
from typing import Any

import numpy as np

from qtf_stream.claims.cells.dates import to_zone
from qtf_stream.claims.cells.times import EARLIEST

SECOND, DAY = 1_000_000, 86_400_000_000  # in microseconds, like every time here
WEEK, MONDAY = 7 * DAY, 4 * DAY  # 1970 began on a Thursday
SEARCHED = range(0, 2**32, 3 * DAY // SECOND)  # for changes of the clock, from 1970 to 2106
REFERENCE = 10_957 * DAY  # the start of 2000, whose window has the same number on any calendar
FAR = 2**62  # from any real time, and from overflow


class Grid:
    """Its methods take one number or an array of them."""

    def __init__(self, length: int, calendar: str | None = None) -> None:
        self.length, self.calendar = length, calendar
        if calendar is None:
            return
        # The time from one change of the clock to the next is a span, with one offset from UTC.
        self._begins, self._offsets = _spans(calendar)
        self._shifts = self._offsets - MONDAY * (length % WEEK == 0)
        changes, back = self._begins[1:], -np.diff(self._offsets)
        before = (changes - 1 + self._shifts[:-1]) // length
        after, rest = np.divmod(changes + self._shifts[1:], length)
        repeats = length <= back
        step = np.where(repeats, rest == 0, np.minimum(after - before, 1))
        self._bases = np.append(0, np.cumsum(before + step - after))
        self._lasts = np.append(before + self._bases[:-1], FAR)  # the number that each span ends in
        self._firsts = np.append(-FAR, self._lasts[:-1])
        self._origin = 0
        self._origin = REFERENCE // length - self.numbers(REFERENCE)

    def numbers(self, times: Any) -> Any:
        """The windows that these times are in."""
        if self.calendar is None:
            return times // self.length
        span, times = self._span(times), np.maximum(np.minimum(times, FAR), -FAR)
        by_clock = (times + self._shifts[span]) // self.length + self._bases[span]
        return np.maximum(by_clock, self._firsts[span]) + self._origin

    def starts(self, numbers: Any) -> Any:
        """No window starts before the year 1, which is the first that can be written."""
        if self.calendar is None:
            return np.maximum(numbers * self.length, EARLIEST)
        span = self._lasts.searchsorted(numbers := numbers - self._origin)
        by_clock = (numbers - self._bases[span]) * self.length - self._shifts[span]
        return np.maximum(by_clock, self._begins[span])

    def floor(self, times: Any) -> Any:
        """The starts of the windows that these times are in."""
        return self.starts(self.numbers(times))

    def end_of(self, times: Any) -> Any:
        """The ends of the windows that these times are in."""
        return self.starts(self.numbers(times) + 1)

    def clock(self, numbers: Any) -> Any:
        """What the local clock reads half way through these windows."""
        starts = self.starts(numbers)
        offsets = 0 if self.calendar is None else self._offsets[self._span(starts)]
        return starts + offsets + self.length // 2

    @property
    def is_plain(self) -> bool:
        """Whether its windows, in this century, are those that there would be with no calendar."""
        if self.calendar is None:
            return True
        return not (self._shifts[self._span(REFERENCE) :] % self.length).any()

    def _span(self, times: Any) -> Any:
        return self._begins[1:].searchsorted(times, "right")


@cache
def _spans(calendar: str) -> tuple[Any, Any]:
    """When each begins, and its offset. A zone does not list its changes, so they are searched."""
    zone = to_zone(calendar, "--calendar")
    begins, offsets = [EARLIEST], [_offset(zone, 0)]
    for late in SEARCHED:
        if (offset := _offset(zone, late)) == offsets[-1]:
            continue
        seconds = range(late - SEARCHED.step, late + 1)
        change = bisect_left(seconds, True, key=lambda at: _offset(zone, at) != offsets[-1])
        begins.append(seconds[change] * SECOND)
        offsets.append(offset)
    return np.array(begins), np.array(offsets)


def _offset(zone: tzinfo, seconds: int) -> int:
    offset = datetime.fromtimestamp(seconds, zone).utcoffset() or timedelta()
    return offset // timedelta(microseconds=1)


INSTANTS = Grid(1)  # on which every time stands for itself
