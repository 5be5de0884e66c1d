"""Which of two ways a column has of writing its numbers, or its dates."""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

POINT, COMMA = ".", ","  # the decimal mark
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
UNSHOWN = ""  # no cell shows it, so only what is customary stands: 1.234 and 03.04.2024

# Gives the column's convention, or None if it cannot be known. It may have to read a whole file,
# so it is called only for a cell that could be read both ways.
Choose: TypeAlias = Callable[[], str | None]


def consensus(votes: Counter[str]) -> str | None:
    """A few commas do not put a column of decimal points in doubt. Any other dissent does."""
    if votes[POINT] > 9 * votes[COMMA]:
        return POINT
    return None if len(votes) > 1 else next(iter(votes), UNSHOWN)
