"""Has the error and the warnings about input, whose text may not be safe to show."""

import logging
import re
from functools import lru_cache

log = logging.getLogger("qtf")


class InputError(ValueError):
    """The options, or the input as a whole, cannot be used. The message says what to do."""


# What moves a terminal's cursor, starts a line of a log, or reverses the text after it.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Return the text on one line, with its control characters spelt out."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


@lru_cache(1024)
def say_once(message: str, level: int = logging.WARNING) -> None:
    """Log a message only once, although its cause recurs with every batch or poll."""
    log.log(level, "%s", message)


def without_flags(message: str) -> str:
    """Drop a message's advice to pass a flag, which a caller in Python cannot follow."""
    return message.partition("; pass --")[0]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
