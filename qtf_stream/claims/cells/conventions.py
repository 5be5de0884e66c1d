"""Decides a column's decimal mark, or its order of day and month, by a vote.

A cell such as 12,5 or 25/04/2024 has one meaning, and votes for the convention that it shows.
A cell such as 1,234 or 03/04/2024 is ambiguous, and follows the votes if they are strong enough.
"""

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

# These are the keys of a count of votes. The ledger saves such counts, so keep the spellings.
POINT, COMMA = ".", ","
DAY_FIRST, MONTH_FIRST = "dmy", "mdy"
DOTTED, UNDOTTED = "dotted", "undotted"  # the ambiguous cells with a point in them, and the rest
GROUPED = {POINT: "1,234.5", COMMA: "1.234,5"}  # the votes that show a thousands separator too

UNSHOWN = ""  # nothing shows the convention, so only 1.234 and 03.04.2024 are read, by custom

CELLS_PER_VOTE = 12  # so that the thirteenth of a month settles the days before it
ENOUGH_VOTES = 10  # for any number of ambiguous cells

# Gives the column's convention, or None if it cannot be known. It may have to read a whole file,
# so it is called only for an ambiguous cell.
GetConvention: TypeAlias = Callable[[], str | None]


def consensus(votes: Counter[str]) -> str | None:
    """Return what the votes are for, or None if they disagree by more than a few commas."""
    if votes[POINT] > 9 * votes[COMMA]:
        return POINT
    shown = [one for one in (POINT, COMMA, DAY_FIRST, MONTH_FIRST) if votes[one]]
    return None if len(shown) > 1 else next(iter(shown), UNSHOWN)


def decimal_mark(votes: Counter[str], has_semicolons: bool = False) -> str | None:
    """Return the decimal mark that ambiguous numbers follow, or None if the user must say."""
    mark, usual = consensus(votes), COMMA if has_semicolons else POINT
    if mark and _settles_mark(votes, mark, usual):
        return mark
    return UNSHOWN if usual == POINT and mark in (POINT, UNSHOWN) else None


def _settles_mark(votes: Counter[str], mark: str, usual: str) -> bool:
    decimals, thousands = votes[DOTTED], votes[UNDOTTED]
    if mark == COMMA:
        decimals, thousands = thousands, decimals
    # 21,5 shows what a comma means, but is weak evidence that the point in 21.100 means thousands.
    grouped = votes[GROUPED[mark]]
    if mark != usual:
        outnumbered = not grouped and votes[mark] <= thousands
        return not outnumbered and _is_enough(votes[mark], decimals + thousands)
    return grouped > 0 or _is_enough(votes[mark], thousands)


def date_order(votes: Counter[str]) -> str | None:
    """Return the order that ambiguous dates follow, or None if the user must say."""
    order = consensus(votes)
    if not order or _is_enough(votes[order], votes[DOTTED] + votes[UNDOTTED]):
        return order
    return UNSHOWN if order == DAY_FIRST else None


def _is_enough(votes: int, ambiguous: int) -> bool:
    return votes >= min(ambiguous / CELLS_PER_VOTE, ENOUGH_VOTES)
