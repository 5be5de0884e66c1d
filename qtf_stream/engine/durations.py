"""The clock, and lengths of time as people write them."""

import re
import time
from datetime import timedelta

from qtf_stream.claims.errors import InputError

# In microseconds, like every time in the engine. The first name of each is the one written.
UNITS = {
    ("w", "week", "weeks"): 604_800_000_000,
    ("d", "day", "days"): 86_400_000_000,
    ("h", "hr", "hour", "hours"): 3_600_000_000,
    ("min", "m", "mins", "minute", "minutes"): 60_000_000,
    ("s", "sec", "second", "seconds"): 1_000_000,
    ("ms",): 1000,
    ("us",): 1,
}
SIZES = {name: size for names, size in UNITS.items() for name in names}
TERM = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*([a-z]+)\s*")
LONGEST = 36_525 * SIZES["d"]


def now() -> int:
    return time.time_ns() // 1000


def to_micros(name: str, duration: object, may_be_zero: bool = False) -> int:
    """`name` is the option that was given this text or timedelta."""
    micros = -1.0
    if isinstance(duration, timedelta):
        micros = duration / timedelta(microseconds=1)
    elif str(duration) == "0":
        micros = 0
    elif isinstance(duration, str) and not TERM.sub("", text := duration.lower()):
        terms = TERM.findall(text)
        # pandas' M is a month, which has no fixed length.
        if terms and all(unit in SIZES for _, unit in terms) and not re.search(r"M\b", duration):
            micros = sum(float(number) * SIZES[unit] for number, unit in terms)
    if not (0 if may_be_zero else 1) <= micros <= LONGEST:
        raise InputError(
            f"{name} is {duration!r}; give a length of time with its unit, such as 30s, 5min, "
            f"1h30min or 7d, {'' if may_be_zero else 'above 0 and '}up to 100 years"
        )
    return round(micros)


def to_text(micros: int) -> str:
    return next(f"{micros // size}{names[0]}" for names, size in UNITS.items() if not micros % size)
