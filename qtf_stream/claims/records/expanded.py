"""Holds the rows that nested or wide records expand to."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from qtf_stream.claims import limits
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.cells.arrays import Mask
from qtf_stream.claims.records.base import Records, Rows, dump_record

CELL_SHOWN = 200  # characters
BATCH_ALLOWANCE = 8  # a batch may expand to this many times what one record may


class LazyColumn(NamedTuple):
    """A column whose cells are shared between rows, and are copied to them only on demand."""

    cells: pa.Array
    rows: Rows  # the cell of each row

    def take(self, rows: Rows) -> "LazyColumn":
        return LazyColumn(self.cells, self.rows[rows])

    def column(self) -> pa.Array:
        return self.cells.take(self.rows)


class Expanded(Records):
    """Rows that have only the mapped fields. All the rows of a record are adjacent."""

    def __init__(
        self,
        records: Records,
        owners: Rows,
        fields: dict[str, LazyColumn],
        *,
        faults: dict[int, str] | None = None,
        refused: dict[int, str] | None = None,
        vacant: Mask | None = None,
        places: Callable[[Rows], list[str]] | None = None,
    ) -> None:
        """`owners` has each row's record, and `places` says where rows are within theirs.

        `faults` go by row. `refused` goes by record, and adds to the records' own faults.
        """
        oversized = too_large(_text_sizes(records, owners, fields), limits.MOST_TEXT)
        whole = dict.fromkeys(np.flatnonzero(oversized).tolist(), limits.TOO_MANY)
        whole |= (refused or {}) | records.faults
        # A record that is refused, or is a tombstone, keeps only its first row.
        single = np.isin(owners, [*whole, *records.tombstones])
        self._kept = np.flatnonzero(~single | (np.diff(owners, prepend=-1) > 0))
        self._records, self._owners, self._places = records, owners[self._kept], places
        self._fields = {name: lazy.take(self._kept) for name, lazy in fields.items()}

        super().__init__(records.source, records.unit, np.asarray(records.positions)[self._owners])
        for row, fault in (faults or {}).items():
            if not single[row]:
                self.faults[int(self._kept.searchsorted(row))] = fault
        self.faults |= {self._first_row(record): fault for record, fault in whole.items()}
        self.tombstones = {self._first_row(k): key for k, key in records.tombstones.items()}
        self.vacant = None if vacant is None else vacant[self._kept]
        if records.vacant is not None:
            self.vacant = records.vacant[self._owners] | (self.vacant is not None and self.vacant)
        self.partitions = None if records.partitions is None else records.partitions[self._owners]
        self.is_sheet = records.is_sheet

    @property
    def fields(self) -> list[str]:
        return list(self._fields)

    def column(self, field: str) -> pa.Array:
        return self._fields[field].column()

    def raw(self, rows: Rows) -> list[str]:
        """Give a record's whole text for its first row, and only their own fields for the rest."""
        owners, firsts = np.unique(self._owners[rows], return_index=True)
        cells = [_clipped(lazy.take(rows).column()) for lazy in self._fields.values()]
        texts = [dump_record(self.fields, row) for _, *row in zip(rows, *cells, strict=True)]
        for first, text in zip(firsts, self._records.raw(owners), strict=True):
            texts[first] = text
        return texts

    def origins(self, rows: Rows) -> list[str]:
        owners = self._owners[rows]
        if self._places:
            places = self._places(self._kept[rows])
        else:
            starts, ends = (self._owners.searchsorted(owners, side) for side in ("left", "right"))
            spans = zip(rows, starts, ends, strict=True)
            places = [f"item {row - a + 1}" if b - a > 1 else "" for row, a, b in spans]
        pairs = zip(self._records.origins(owners), places, strict=True)
        return [f"{origin}, {place}" if place else origin for origin, place in pairs]

    def _first_row(self, record: int) -> int:
        return int(self._owners.searchsorted(record))


def too_large(sizes: np.ndarray, limit: int) -> Mask:
    """Find the records over the limit, and the largest others if the batch is too large."""
    over = sizes > limit
    if sizes.sum() > BATCH_ALLOWANCE * limit:
        order = np.argsort(sizes, kind="stable")
        over[order[np.cumsum(sizes[order]) > BATCH_ALLOWANCE * limit]] = True
    return over


def _text_sizes(records: Records, owners: Rows, fields: dict[str, LazyColumn]) -> np.ndarray:
    """Return the bytes of text in each record's rows."""
    sizes = np.zeros(len(owners))
    for cells, rows in fields.values():
        if not (arrays.is_numeric(cells.type) or pa.types.is_temporal(cells.type)):
            sizes += arrays.lengths(arrays.text(cells)[0])[rows]
    return np.bincount(owners, sizes, len(records))


def _clipped(column: pa.Array) -> list[object]:
    cells = arrays.to_objects(column)
    return [cell[:CELL_SHOWN] if isinstance(cell, str | bytes) else cell for cell in cells]
