"""Infers what a cell such as 1,234 or 03/04/2024 means from the rest of its column."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells import conventions
from qtf_stream.claims.cells.arrays import Mask, is_numeric, text
from qtf_stream.claims.cells.conventions import POINT, UNSHOWN, GetConvention, consensus
from qtf_stream.claims.cells.numbers import mark_votes
from qtf_stream.claims.cells.times import order_votes
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.reshape import column_of, shape

VOTES: dict[str, Callable[[pa.Array], Counter[str]]] = {"value": mark_votes, "time": order_votes}
CUSTOMARY = {"value": POINT, "time": conventions.DAY_FIRST}  # for 1.234 and 03.04.2024
CONCLUSIVE = 100  # votes for a decimal point, after which counting stops
CONTRADICTIONS = {
    "value": "decimal commas (after numbers like 1.234 were read with decimal points)",
    "time": "dates with the month first (after dates like 03.04.2024 were read day first)",
}
AMBIGUITIES = {
    "value": (
        "value could have a decimal mark or a thousands separator",
        "pass --decimal . or --decimal ,",
    ),
    "time": (
        "time could have its day or its month first",
        "pass --date-order dmy or --date-order mdy",
    ),
}


def convention_of(role: str, column: pa.Array, records: Records, mapping: Mapping) -> GetConvention:
    """Return a function that gives the convention of `column`, the value or time of `records`.

    A file is judged as a whole, so neither a batch's size nor a restart changes the answer.
    A pipe is judged by what has come so far, and a message by itself alone.
    """
    typed = is_numeric(column.type) or pa.types.is_temporal(column.type)
    if typed or (scope := records.scope) is None:
        return lambda: UNSHOWN
    if role in scope.uncounted and not _is_conclusive(scope.votes[role]):
        _count_file(role, scope.uncounted.pop(role), scope.votes[role], mapping)
    if scope.reread is None and not _is_conclusive(scope.votes[role]):
        assumed = role in scope.applied and consensus(scope.votes[role]) == UNSHOWN
        scope.votes[role] += VOTES[role](column)
        if assumed and consensus(scope.votes[role]) not in (CUSTOMARY[role], UNSHOWN, None):
            raise InputError(f"{records.source} has {CONTRADICTIONS[role]}; {AMBIGUITIES[role][1]}")

    @cache
    def convention() -> str | None:
        if scope.reread and role not in scope.votes:
            _count_file(role, scope.reread(), scope.votes[role], mapping)
        votes = scope.votes[role]
        if role == "value":
            choice = conventions.decimal_mark(votes, records.has_semicolons)
        else:
            choice = conventions.date_order(votes)
        # Later rows may put a convention in doubt, but must not switch the column to the other.
        applied = CUSTOMARY[role] if choice == UNSHOWN and votes[conventions.DOTTED] else choice
        return None if applied and scope.applied.setdefault(role, applied) != applied else choice

    return convention


def _count_file(role: str, parts: Iterable[Records], votes: Counter[str], mapping: Mapping) -> None:
    with suppress(InputError):  # damage further on is reported when it is reached
        for part in parts:
            rows, long = shape(part, mapping)
            votes += VOTES[role](column_of(long.names(role), rows))
            if _is_conclusive(votes):
                break


def _is_conclusive(votes: Counter[str]) -> bool:
    """Decimal points are the usual case, which must not cost a second pass over a file."""
    return votes[POINT] >= CONCLUSIVE and consensus(votes) == POINT


def ambiguity_error(role: str, column: pa.Array, doubtful: Mask, rows: Records) -> str | None:
    """Return the error message for the first cell that stayed ambiguous, if there is one."""
    if not doubtful.any():
        return None
    first = np.flatnonzero(doubtful)[:1]
    (origin,), (cell,) = rows.origins(first), text(column.take(first))[0].to_pylist()
    doubt, fix = AMBIGUITIES[role]
    return f"{origin}: the {doubt} ({cell!r}), and the rest of its column does not settle it; {fix}"
