"""Reading CSV and its relatives, with every cell left as text."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records import BrokenRecords, Records, TableRecords

DELIMITERS = ",;\t|"
BLOCK = 1 << 20  # also the longest that a row may be


def read_delimited(
    stream: io.BufferedIOBase, head: bytes, name: str, size: int
) -> Iterator[Records]:
    """`head` is how the stream begins. Rows are numbered as a spreadsheet would number them."""
    delimiter, header_row, fields = _header(head, name)
    misfits: list[arrow_csv.InvalidRow] = []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip"

    reader = arrow_csv.open_csv(
        stream,
        arrow_csv.ReadOptions(use_threads=False, block_size=BLOCK, column_names=fields),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(fields, pa.string())),
    )

    def broken(rows: list[arrow_csv.InvalidRow]) -> Iterator[Records]:
        fault = f"not the header's {len(fields)} cells; quote any cell that holds a delimiter"
        found = [(row.number, row.text, fault) for row in rows if row.text.strip(delimiter + " ")]
        for start in range(0, len(found), size):
            yield BrokenRecords(name, found[start : start + size])

    done = 0
    for block in reader:
        skipped = [row.number for row in misfits]
        candidates = np.arange(done + 1, done + 1 + len(block) + len(skipped))
        numbers = candidates[~np.isin(candidates, skipped)][: len(block)]
        done = int(numbers[-1]) if len(block) else done
        table = pa.table([pc.utf8_trim_whitespace(column) for column in block.columns], fields)
        filled = np.any([pc.binary_length(column).to_numpy() for column in table.columns], axis=0)
        if not (wanted := filled & (numbers > header_row)).all():
            table, numbers = table.filter(wanted), numbers[wanted]
        for start in range(0, len(table), size):
            yield TableRecords(table.slice(start, size), name, numbers[start : start + size])
        passed = sum(number <= done for number in skipped)
        yield from broken(misfits[:passed])
        del misfits[:passed]
    yield from broken(misfits)


def _header(head: bytes, name: str) -> tuple[str, int, list[str]]:
    """The delimiter, the header's row number and its fields."""
    text = head.decode(errors="replace")
    if "\0" in text[:1000]:
        raise InputError(f"{name} is not Parquet, or CSV or JSON Lines in UTF-8; save it as one")
    readings = []
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        try:
            for number, row in enumerate(islice(rows, 1000), 1):
                if "".join(row).strip(DELIMITERS + " "):
                    readings.append((delimiter, number, [field.strip() for field in row]))
                    break
        except csv.Error:
            continue
    if not readings:
        raise InputError(f"{name} has no header; its first row must name the columns")
    return max(readings, key=lambda reading: len(reading[2]))
