"""Finds the header of a CSV file or a spreadsheet, and batches the rows under it."""

from collections.abc import Iterator
from functools import cache
from statistics import median_high, median_low
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_connectors.formats.options import ReadOptions
from qtf_stream.claims.cells.arrays import is_blank
from qtf_stream.claims.errors import say_once
from qtf_stream.claims.records.base import Records, Rows, TableRecords
from qtf_stream.claims.records.mapping import Mapping
from qtf_stream.claims.records.paths import starts_at
from qtf_stream.claims.records.wide import UNNAMED

SAMPLE = 100  # rows that are not blank, among which the header is looked for
LONGEST_HEADING = 1000


class Header(NamedTuple):
    matches: int  # how many of the mapping's fields it has
    row: int
    fields: list[str]
    margin: int  # empty columns to the left of the table


def find_header(rows: dict[int, list[str]], mapping: Mapping) -> Header:
    """Choose the row that names the most of the fields wanted, or else the first full row.

    `rows` has the first rows that are not blank, by number.
    """
    margin = median_low(map(_indent, rows.values()))
    # The first cell counts even if it is blank, as a table's corner often is.
    filled = {n: sum(map(bool, row[margin + 1 :])) + 1 for n, row in rows.items()}
    widest, wanted = max(filled.values()), {names for _, names in mapping.required(False)}

    @cache
    def named_by(cell: str) -> set[tuple[str, ...]]:
        return {names for names in wanted if any(starts_at(name, cell) for name in names)}

    best, chosen = (-1, False), 0
    for number, row in rows.items():
        headings = (cell for cell in row if len(cell) < LONGEST_HEADING)
        count = len({names for cell in headings for names in named_by(cell)})
        is_wide_enough = 2 * filled[number] > widest
        count = count if count > 1 or is_wide_enough else 0  # or "Task,Count cars" would do
        usual = median_high(cells for n, cells in filled.items() if n >= number)
        if (score := (count, count > 0 or (is_wide_enough and filled[number] >= usual))) > best:
            best, chosen = score, number
        if count == len(wanted):
            break
    fields = [cell or f"{UNNAMED}{k}" for k, cell in enumerate(rows[chosen], 1)]
    # A title may start further left than the table does.
    margin = min(_indent(row) for number, row in rows.items() if number >= chosen)
    return Header(best[0], chosen, fields, margin)


def _indent(row: list[str]) -> int:
    return next(k for k, cell in enumerate(row) if cell)


def warn_of_title(rows: dict[int, list[str]], header: Header, options: ReadOptions) -> None:
    if header.row > min(rows):
        say_once(
            f"The header of {options.name} is row {header.row}; what is above it is passed over."
        )


def batches(
    cells: list[pa.Array],
    numbers: Rows,
    overlong: dict[int, str],
    header: Header,
    options: ReadOptions,
) -> Iterator[Records]:
    """Yield the rows that are under the header, not blank, and not read already."""
    table = pa.table(cells[header.margin :], header.fields[header.margin :])
    wanted = np.isin(numbers, list(overlong))
    for column in cells:
        if not wanted.all():
            wanted |= ~is_blank(column)
    wanted &= numbers > max(header.row, options.after)
    if not wanted.all():
        table, numbers = table.filter(wanted), numbers[wanted]
    for start in range(0, len(table), options.size):
        part = slice(start, start + options.size)
        records = TableRecords(table[part], options.name, numbers[part], overlong)
        records.is_sheet = True
        yield records
