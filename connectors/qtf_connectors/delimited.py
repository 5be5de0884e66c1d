"""Reading CSV and its relatives, with every cell left as text."""

import csv
import io
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records import Records, TableRecords

DELIMITERS = ",;\t|"
BLOCK = 1 << 20  # also the longest that a row may be


class Cut(NamedTuple):
    """How to cut a file into batches."""

    name: str  # for origins and messages
    size: int  # the most records in a batch
    after: int = 0  # the row or line up to which it has been read already


def read_delimited(stream: io.BufferedIOBase, head: bytes, cut: Cut) -> Iterator[Records]:
    """`head` is how the stream begins. Rows are numbered as a spreadsheet would number them."""
    delimiter, header_row, fields = _header(head, cut.name)
    misfits: dict[int, str] = {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        misfits[row.number] = row.text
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

    done = 0
    for block in chain(reader, [None]):
        # The parser may be ahead of this block, so only some of the misfits lie within it.
        fitting = len(block) if block else 0
        candidates = np.arange(done + 1, done + 1 + fitting + len(misfits))
        fits = ~np.isin(candidates, list(misfits))
        count = (
            len(candidates) if block is None else np.flatnonzero(fits)[:fitting].max(initial=-1) + 1
        )
        numbers, fits, done = candidates[:count], fits[:count], done + int(count)
        cells = block.columns if block else [pa.array([], pa.string())] * len(fields)
        table = pa.table([pc.utf8_trim_whitespace(column) for column in cells], fields)
        wanted = np.zeros(count, bool)
        wanted[fits] = np.any([pc.binary_length(c).to_numpy() for c in table.columns], axis=0)
        texts = {int(number): misfits.pop(number) for number in numbers[~fits]}
        wanted[~fits] = [bool(text.strip(delimiter + " ")) for text in texts.values()]
        wanted &= numbers > max(header_row, cut.after)
        if not (wanted & fits).all():
            rows = pa.array((np.cumsum(fits) - 1)[wanted], mask=~fits[wanted])
            table, numbers = table.take(rows), numbers[wanted]
        for start in range(0, len(table), cut.size):
            part = slice(start, start + cut.size)
            yield TableRecords(table[part], cut.name, numbers[part], texts)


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
