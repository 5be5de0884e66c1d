"""Settling what a cell such as 1,234 or 03/04/2024 means, from the rest of its column."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np
import pyarrow as pa

from qtf_stream.claims.cells.arrays import Mask, is_numeric, text
from qtf_stream.claims.cells.conventions import COMMA, POINT, UNSHOWN, Choose, consensus
from qtf_stream.claims.cells.numbers import mark_votes
from qtf_stream.claims.cells.times import order_votes
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.reshape import column_of, shape

VOTES: dict[str, Callable[[pa.Array], Counter[str]]] = {"value": mark_votes, "time": order_votes}
DOUBTS = {
    "value": (
        "value could have a decimal mark or a thousands separator",
        "pass --decimal . or --decimal ,",
    ),
    "time": (
        "time could have its day or its month first",
        "pass --date-order dmy or --date-order mdy",
    ),
}


def chooser(role: str, column: pa.Array, records: Records, mapping: Mapping) -> Choose:
    """The convention of the value or the time, whose cells in these records are `column`.

    A file is read again from its start, so neither a batch's size nor a restart changes the answer.
    A pipe is judged by what has come so far, and a message by itself alone.
    """
    typed = is_numeric(column.type) or pa.types.is_temporal(column.type)
    if typed or (scope := records.scope) is None:
        return lambda: UNSHOWN
    if scope.reread is None and consensus(scope.votes[role]) != POINT:
        scope.votes[role] += VOTES[role](column)
        if scope.assumed_points and consensus(scope.votes["value"]) == COMMA:
            scope.assumed_points = False
            raise InputError(
                f"{records.source} has decimal commas (after numbers like 1.234 were read with "
                "decimal points); pass --decimal , or --decimal ."
            )

    @cache
    def choose() -> str | None:
        if scope.reread and role not in scope.votes:
            votes = scope.votes[role]
            with suppress(InputError):  # damage further on is reported when it is reached
                for part in scope.reread():
                    rows, long = shape(part, mapping)
                    votes += VOTES[role](column_of(long.names(role), rows))
                    if consensus(votes) == POINT:
                        break
        choice = consensus(scope.votes[role])
        if role == "value" and choice == UNSHOWN:
            scope.assumed_points = not records.has_semicolons
            return None if records.has_semicolons else UNSHOWN
        return choice

    return choose


def refusal(role: str, column: pa.Array, doubtful: Mask, rows: Records) -> str | None:
    """What to say of the first cell that could not be settled."""
    if not doubtful.any():
        return None
    first = np.flatnonzero(doubtful)[:1]
    (origin,), (cell,) = rows.origins(first), text(column.take(first))[0].to_pylist()
    doubt, fix = DOUBTS[role]
    return f"{origin}: the {doubt} ({cell!r}), and the rest of its column does not settle it; {fix}"
