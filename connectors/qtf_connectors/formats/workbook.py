"""Reads xlsx workbooks, and takes each cell as the spreadsheet shows it."""

import re
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any
from zipfile import ZipInfo

import numpy as np
import openpyxl

from qtf_connectors.formats import header_row
from qtf_connectors.formats.options import MOST_CELLS, ReadOptions
from qtf_stream.claims.cells.arrays import from_objects
from qtf_stream.claims.errors import InputError, say_once
from qtf_stream.claims.limits import FREE_UNPACKING, MB
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import find_field, listed

LAST_ROW = 1 << 20  # of any sheet
LITERALS = re.compile(r'"[^"]*"|\\.')  # in a number format


def read_workbook(file: Any, members: list[ZipInfo], options: ReadOptions) -> Iterator[Records]:
    held = sum(m.file_size for m in members if not re.search("/(worksheets|media)/", m.filename))
    if held > FREE_UNPACKING:  # all but the sheets is loaded whole
        raise InputError(
            f"{options.name} has over {FREE_UNPACKING // MB} MB of text; save it as CSV"
        )
    with _xlsx_errors(options):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    with closing(book):
        with _xlsx_errors(options):
            sheet, header = _choose_sheet(book.worksheets, options)
        if header is None:
            return
        width, rows = len(header.fields), _rows(sheet)
        while True:
            with _xlsx_errors(options):
                part = dict(islice(rows, max(min(options.size, MOST_CELLS // width), 1)))
            if not part:
                return
            # A note to the right of the table does not shift its cells, as a stray comma would.
            fitted = [(row + [None] * width)[:width] for row in part.values()]
            cells = [from_objects(column) for column in zip(*fitted, strict=True)]
            yield from header_row.batches(cells, np.array(list(part)), {}, header, options)


@contextmanager
def _xlsx_errors(options: ReadOptions) -> Iterator[None]:
    """Hide openpyxl's warnings about styles, and turn its many errors into `InputError`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"{options.name} cannot be read as xlsx: {str(error)[:200]}. Save it again, or as CSV"
        ) from error


def _choose_sheet(
    candidates: list[Any], options: ReadOptions
) -> tuple[Any, header_row.Header | None]:
    """Choose the sheet named, or else the first that has the most of the fields wanted."""
    titles, named = [sheet.title for sheet in candidates], options.mapping.sheet
    if named is None:
        candidates = [sheet for sheet in candidates if sheet.sheet_state == "visible"]
    elif title := find_field([named], titles, options.name):
        candidates = [candidates[titles.index(title)]]
    else:
        raise InputError(
            f"{options.name} has no sheet {named!r} (found: {listed(titles)}); fix --sheet"
        )
    found = []
    for sheet in candidates:
        with closing(_rows(sheet)) as rows:
            sample = {n: list(map(_heading, row)) for n, row in islice(rows, header_row.SAMPLE)}
        if sample:
            width = max(map(len, sample.values()))
            sample = {n: row + [""] * (width - len(row)) for n, row in sample.items()}
            found.append((sheet, header_row.find_header(sample, options.mapping), sample))
    if not found:
        return None, None
    sheet, header, sample = max(found, key=lambda one: one[1].matches)
    if others := [other.title for other, _, _ in found if other is not sheet]:
        say_once(
            f"Reading the sheet {sheet.title!r} of {options.name}, and not {listed(others)}. "
            "--sheet picks another."
        )
    header_row.warn_of_title(sample, header, options)
    return sheet, header


def _rows(sheet: Any) -> Generator[tuple[int, list[object]], None, None]:
    """Yield the rows that are not blank, with their numbers."""
    sheet.reset_dimensions()  # some writers understate them, which would hide rows
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if number > LAST_ROW:
            raise ValueError(f"it has over {LAST_ROW:,} rows")
        row = list(map(_displayed_value, cells))
        while row and row[-1] is None:
            row.pop()
        if row:
            yield number, row


def _displayed_value(cell: Any) -> object:
    value = cell.value
    if isinstance(value, str):
        return value.strip() or None
    if type(value) not in (int, float):
        return value
    style = cell.number_format or ""
    if "%" in style and "%" in LITERALS.sub("", style):  # 45% is kept as 0.45
        return float(f"{value * 100:.15g}")
    if re.fullmatch("00+", style) and isinstance(value, int):  # 007 is kept as 7
        return f"{value:0{len(style)}}"
    return value


def _heading(cell: object) -> str:
    return "" if cell is None else str(cell)
