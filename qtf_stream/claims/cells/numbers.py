"""Parses numbers as people write them: 1,234.5 or 1.234,5 or 1 234 or 45%."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells import arrays, conventions
from qtf_stream.claims.cells.arrays import Floats, Mask, floats
from qtf_stream.claims.cells.conventions import COMMA, POINT, UNSHOWN, GetConvention

PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
SPACERS = r"\p{Zs}'\x{2019}"  # between thousands, whatever the decimal mark
MINUS = "\N{MINUS SIGN}"
OTHER = {POINT: COMMA, COMMA: POINT}


def read_numbers(column: pa.Array, convention: GetConvention) -> tuple[Floats, Mask, Mask]:
    """Return the values (NaN for none), a mask of bad cells, and one of the ambiguous ones."""
    column, none = arrays.plain(column), np.zeros(len(column), bool)
    if arrays.is_numeric(column.type):
        return floats(column), none, none
    cells, typed = _split_typed(column)
    try:
        values = floats(cells)
    except pa.ArrowInvalid:
        cells = pc.utf8_trim_whitespace(cells)
        values = plain_numbers(cells)
    given, doubtful = ~arrays.is_empty(cells), none.copy()
    unread = given & np.isnan(values)
    like_thousands = _has_three_decimals(cells)
    if like_thousands.any() and convention() not in (POINT, UNSHOWN):
        unread |= like_thousands
    if unread.any():
        values = values.copy()
        values[unread], doubtful[unread] = _parse_text(cells.filter(unread), convention)
    bad = given & np.isnan(values)
    return values if typed is None else np.where(given, values, typed), bad, doubtful


def _parse_text(cells: pa.LargeStringArray, convention: GetConvention) -> tuple[Floats, Mask]:
    """Parse cells that may have separators. Return their values, and which stay ambiguous."""
    point, comma = _fits(cells, POINT), _fits(cells, COMMA)
    ambiguous = point & comma & _has_mark(cells)
    mark = convention() if ambiguous.any() else POINT
    doubtful = ambiguous & (mark not in (POINT, COMMA))
    if mark == UNSHOWN:
        doubtful &= np.asarray(pc.match_substring(cells, COMMA))
    by_comma = comma & (~point | (mark == COMMA))
    values = np.full(len(cells), np.nan)
    for its_mark, rows in ((COMMA, by_comma), (POINT, point & ~by_comma & ~doubtful)):
        values[rows] = _parse_with_mark(cells.filter(rows), its_mark)
    return values, doubtful


def mark_votes(column: pa.Array) -> Counter[str]:
    """Count the cells that fit only one decimal mark, and the ambiguous ones that fit both."""
    if arrays.is_numeric(column.type):
        return Counter()
    cells, _ = _split_typed(arrays.plain(column))
    cells = pc.utf8_trim_whitespace(cells.filter(_has_mark(cells)))
    fits = {mark: _fits(cells, mark) for mark in OTHER}
    found = {}
    for mark, ambiguous in ((POINT, conventions.DOTTED), (COMMA, conventions.UNDOTTED)):
        has_mark = np.asarray(pc.match_substring(cells, mark))
        found[ambiguous] = has_mark & fits[POINT] & fits[COMMA]
        found[mark] = fits[mark] & ~fits[OTHER[mark]]
        found[conventions.GROUPED[OTHER[mark]]] = has_mark & fits[OTHER[mark]] & ~fits[mark]
    return +Counter({key: int(rows.sum()) for key, rows in found.items()})


def _split_typed(column: pa.Array) -> tuple[pa.LargeStringArray, Floats | None]:
    """Return the cells that are text, and the values of any that are numbers already."""
    cells, _ = arrays.text(column)
    if column.type != arrays.MIXED:
        return cells, None
    typed = floats(column.field(1))
    return pc.if_else(np.isnan(typed), cells, pa.scalar("", TEXT)), typed


def _has_mark(cells: pa.LargeStringArray) -> Mask:
    return np.asarray(pc.or_(pc.match_substring(cells, POINT), pc.match_substring(cells, COMMA)))


def _has_three_decimals(cells: pa.LargeStringArray) -> Mask:
    """Find cells like 1.234 by their bytes, as a pattern would cost more than parsing."""
    found = arrays.lengths(cells) > 4
    if found.any():
        data = np.frombuffer(cells.buffers()[2], np.uint8)
        at = arrays.offsets(cells)[1:][found] - 4
        digits = [data[at + k] - np.uint8(ord("0")) < 10 for k in (-1, 1, 2, 3)]
        found[found] = (data[at] == ord(POINT)) & np.all(digits, axis=0)
    return found


def plain_numbers(cells: pa.Array) -> Floats:
    """Parse the cells that are written as programs write numbers, with NaN for the rest."""
    return floats(pc.if_else(pc.match_substring_regex(cells, PLAIN), cells, None))


def _fits(cells: pa.Array, mark: str) -> Mask:
    """Find the cells that are numbers if this is the decimal mark."""
    other = OTHER[mark]
    thousands = rf"[1-9]\d{{0,2}}(([{other}]\d{{3}})+|([{SPACERS}]\d{{3}})+)"
    lakhs = rf"[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}" if mark == POINT else thousands
    ungrouped = rf"(\d+([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?"
    size = rf"({ungrouped}|({thousands}|{lakhs})([{mark}]\d+)?)"
    return np.asarray(pc.match_substring_regex(cells, rf"^[-+{MINUS}]?{size}(\p{{Zs}}*%)?$"))


def _parse_with_mark(cells: pa.Array, mark: str) -> Floats:
    """Parse cells that are known to fit this decimal mark."""
    cells = pc.replace_substring(pc.replace_substring(cells, OTHER[mark], ""), mark, POINT)
    if pc.any(pc.match_substring_regex(cells, f"[{SPACERS}%{MINUS}]")).as_py():
        cells = pc.replace_substring_regex(cells, f"[{SPACERS}%]", "")
        cells = pc.replace_substring(cells, MINUS, "-")
    return floats(cells)
