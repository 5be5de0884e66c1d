"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234 or 45%."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.arrays import (
    MIXED,
    Floats,
    Mask,
    floats,
    is_empty,
    is_numeric,
    lengths,
    offsets,
    plain,
    text,
)
from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.conventions import COMMA, POINT, UNSHOWN, Choose

PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_SPACERS = r"\p{Zs}'\x{2019}"


def read_numbers(column: pa.Array, choose: Choose) -> tuple[Floats, Mask, Mask]:
    """The values, with NaN for none; the bad cells; and which of those have two meanings."""
    column, none = plain(column), np.zeros(len(column), bool)
    if is_numeric(column.type):
        return floats(column), none, none
    cells, typed = _untyped(column)
    try:
        values = floats(cells)
    except pa.ArrowInvalid:
        cells = pc.utf8_trim_whitespace(cells)
        values = plain_numbers(cells)
    given, doubtful = ~is_empty(cells), none.copy()
    unread = given & np.isnan(values)
    if (like_thousands := _has_three_decimals(cells)).any() and choose() not in (POINT, UNSHOWN):
        unread |= like_thousands
    if unread.any():
        values = values.copy()
        values[unread], doubtful[unread] = _read_spelt(cells.filter(unread), choose)
    bad = given & np.isnan(values)
    return values if typed is None else np.where(given, values, typed), bad, doubtful


def _read_spelt(cells: pa.LargeStringArray, choose: Choose) -> tuple[Floats, Mask]:
    point, comma = _readings(cells)
    torn = np.isfinite(point) & np.isfinite(comma) & (point != comma)
    mark = choose() if torn.any() else POINT
    doubtful = torn & (mark not in (POINT, COMMA))
    if mark == UNSHOWN:
        doubtful &= np.asarray(pc.match_substring(cells, COMMA))
    best, other = (comma, point) if mark == COMMA else (point, comma)
    return np.where(doubtful, np.nan, np.where(np.isnan(best), other, best)), doubtful


def mark_votes(column: pa.Array) -> Counter[str]:
    """How many cells make sense under only one of the decimal marks."""
    if is_numeric(column.type):
        return Counter()
    cells, _ = _untyped(plain(column))
    marked = pc.or_(pc.match_substring(cells, POINT), pc.match_substring(cells, COMMA))
    point, comma = map(np.isfinite, _readings(pc.utf8_trim_whitespace(cells.filter(marked))))
    return +Counter({POINT: int((point & ~comma).sum()), COMMA: int((comma & ~point).sum())})


def _untyped(column: pa.Array) -> tuple[pa.LargeStringArray, Floats | None]:
    """The cells that are text, and the values of any that are numbers already."""
    cells, _ = text(column)
    if column.type != MIXED:
        return cells, None
    typed = floats(column.field(1))
    return pc.if_else(np.isnan(typed), cells, pa.scalar("", TEXT)), typed


def _has_three_decimals(cells: pa.LargeStringArray) -> Mask:
    """By their bytes, as a pattern would cost more than reading the numbers does."""
    found = lengths(cells) > 4
    if found.any():
        data = np.frombuffer(cells.buffers()[2], np.uint8)
        at = offsets(cells)[1:][found] - 4
        digits = [data[at + k] - np.uint8(ord("0")) < 10 for k in (-1, 1, 2, 3)]
        found[found] = (data[at] == ord(POINT)) & np.all(digits, axis=0)
    return found


def plain_numbers(cells: pa.Array) -> Floats:
    """The cells that are written as programs write numbers, with NaN for the rest."""
    return floats(pc.if_else(pc.match_substring_regex(cells, PLAIN), cells, None))


def _readings(cells: pa.Array) -> tuple[Floats, Floats]:
    """Each cell's value if the decimal mark is a point, and if it is a comma; or NaN."""
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, r"\p{Zs}*%$", "")
    return _reading(cells, POINT, COMMA), _reading(cells, COMMA, POINT)


def _reading(cells: pa.Array, mark: str, other: str) -> Floats:
    thousands = rf"[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([{_SPACERS}]\d{{3}})+)"
    lakhs = rf"[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}" if mark == POINT else thousands
    ungrouped = rf"(\d+([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?"
    form = rf"^[-+]?({ungrouped}|({thousands}|{lakhs})([{mark}]\d+)?)$"
    cells = pc.if_else(pc.match_substring_regex(cells, form), cells, None)
    cells = pc.replace_substring_regex(cells, f"[{other}{_SPACERS}]", "")
    return floats(pc.replace_substring(cells, mark, POINT))
