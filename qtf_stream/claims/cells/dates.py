"""Parses one date or time, in the many ways that people and their tools write it."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import MAXYEAR, UTC, datetime, timedelta, timezone, tzinfo
from typing import TypeAlias
from zoneinfo import ZoneInfo

from qtf_stream.claims.errors import InputError

Readings: TypeAlias = tuple[datetime | None, datetime | None]

LONGEST = 100  # characters
HOUR = timedelta(hours=1)
EPOCHS = {"epoch-days": 86_400e6, "epoch-s": 1e6, "epoch-ms": 1e3, "epoch-us": 1, "epoch-ns": 1e-3}
MONTHS = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: k for k, name in enumerate(MONTHS.split(), 1) for n in (3, 4, 9)}
# Hours from UTC. CST, IST and BST each name several zones, so they need --timezone.
_ZONES = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2}
_ZONES |= {"EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
_ZONES |= {"EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}

_OFFSET = r"(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?"
_INTERVAL = re.compile(r"(\d{4}-\d\d-\d\d[^/]*)/[\dP][^/]*")
_DECORATION = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | ?[(\[].*[)\]]$", re.I)
_CLOCK = re.compile(
    r"(?:T|,? |, )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    rf"(?: ?(?P<half>[AP])\.?M\b\.?)?(?: ?{_OFFSET})?(?: ?(?P<zone>[A-Z]{{1,4}}))?(?= \d{{4}}$|$)",
    re.I,
)
_YEAR = r"(?P<year>\d{4}|\d\d)"
_DATES = [
    re.compile(pattern, re.I)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        rf"(?P<day>\d\d?)(?P<either>[-/.])(?P<month>\d\d?)\2{_YEAR}",
        rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ](?P<month>[a-z]+)[.,]?[-/ ]{_YEAR}",
        rf"(?P<month>[a-z]+)\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
    )
]


def to_zone(name: str | None, flag: str = "--timezone") -> tzinfo:
    if name is None or name.upper() in ("UTC", "Z"):
        return UTC
    with suppress(ValueError, KeyError, OSError):
        offset = re.fullmatch(_OFFSET, name)
        return _offset(offset) if offset else ZoneInfo(name)
    raise InputError(f"there is no time zone {name!r}; give {flag} like Europe/Oslo or +02:00")


def check_format(spelling: str) -> None:
    """Refuse a --time-format that is neither a unit of EPOCHS nor strptime codes for a date."""
    sample = datetime(2024, 5, 14, 9, 30, tzinfo=UTC)
    with suppress(ValueError, re.error):
        if (
            spelling in EPOCHS
            or datetime.strptime(sample.strftime(spelling), spelling).year == sample.year
        ):
            return
    raise InputError(
        f"--time-format is {spelling!r}; give strptime codes that include the year, such as "
        f"'%d%m%Y %H.%M', or one of {', '.join(EPOCHS)}"
    )


def parse_time(cell: str, zone: tzinfo, spelling: str | None = None) -> Readings:
    """Parse a time with the day first, and with the month first. Hour 24 is the next day's 0."""

    def parse(text: str) -> Readings:
        return _parse_as(text, spelling) if spelling else _parse_any(text, zone)

    found = parse(cell) if len(cell) <= LONGEST else (None, None)
    return found if any(found) or len(cell) > LONGEST else _with_hour_24(cell, parse)


def _with_hour_24(cell: str, parse: Callable[[str], Readings]) -> Readings:
    """In any spelling, the hour is the 24 for which 23 is 23 hours later than 00."""
    for at in (found.start() for found in re.finditer("(?=24)", cell)):
        firsts, lasts = (parse(f"{cell[:at]}{hour}{cell[at + 2 :]}") for hour in ("00", "23"))
        one, other = map(_next_day, firsts, lasts)
        if one or other:
            return one, other
    return None, None


def _next_day(first: datetime | None, last: datetime | None) -> datetime | None:
    is_hour = first and last and last - first == 23 * HOUR
    return first + 24 * HOUR if first and is_hour and first.year < MAXYEAR else None


def _parse_as(cell: str, spelling: str) -> Readings:
    with suppress(ValueError):
        time = datetime.strptime(cell, spelling)
        return time, time
    return None, None


def _parse_any(cell: str, zone: tzinfo) -> Readings:
    """An interval gives its start. A time with no zone is left naive; `zone` explains any name."""
    cell = _DECORATION.sub("", " ".join(cell.split()))
    if interval := _INTERVAL.fullmatch(cell):
        cell = interval[1]
    if cell[8:9] in "T " or cell[10:11] in "T ":  # Python would take any character for the T
        with suppress(ValueError):
            time = datetime.fromisoformat(cell)
            return time, time
    if clock := _CLOCK.search(cell):
        cell = cell[: clock.start()] + cell[clock.end() :]
    if not (date := next(filter(None, (form.fullmatch(cell) for form in _DATES)), None)):
        return None, None
    year, day = int(date["year"]), int(date["day"])
    if len(date["year"]) == 2:
        year += 2000 if year < 69 else 1900  # as POSIX has it
    month = int(date["month"]) if date["month"].isdigit() else _MONTHS.get(date["month"].lower(), 0)
    first = _time(year, month, day, clock, zone)
    return first, _time(year, day, month, clock, zone) if "either" in date.re.groupindex else first


def _time(
    year: int, month: int, day: int, clock: re.Match[str] | None, zone: tzinfo
) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if clock is None:
            return datetime(year, month, day)
        hour, micros = int(clock["hour"]), int((clock["part"] or "").ljust(6, "0")[:6])
        if clock["half"]:
            if hour > 12:
                return None
            hour = hour % 12 + 12 * (clock["half"].upper() == "P")
        second = int(clock["second"] or 0)
        time = datetime(year, month, day, hour, int(clock["minute"]), second, micros)
        if clock["sign"]:
            return time.replace(tzinfo=_offset(clock))
        return _in_named_zone(time, clock["zone"].upper(), zone) if clock["zone"] else time
    return None


def _offset(found: re.Match[str]) -> tzinfo:
    size = timedelta(hours=int(found["hours"]), minutes=int(found["minutes"] or 0))
    return timezone(-size if found["sign"] == "-" else size)


def _in_named_zone(time: datetime, name: str, zone: tzinfo) -> datetime | None:
    for fold in (0, 1):
        if (local := time.replace(tzinfo=zone, fold=fold)).tzname() == name:
            return local
    return time.replace(tzinfo=timezone(timedelta(hours=_ZONES[name]))) if name in _ZONES else None
