"""Lookup tables: what users know of their tasks and workers, with a row for each that they list."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells import arrays, conventions
from qtf_stream.claims.cells.numbers import mark_votes, read_numbers
from qtf_stream.claims.errors import InputError, say_once, without_flags
from qtf_stream.claims.inference import ambiguity_error
from qtf_stream.claims.limits import LARGEST_VALUE
from qtf_stream.claims.records.base import Records
from qtf_stream.claims.records.mapping import Mapping, listed
from qtf_stream.claims.records.paths import fold
from qtf_stream.claims.records.wide import UNNAMED
from qtf_stream.claims.side_tables import SHARED_FLAGS, bad_row

Cells: TypeAlias = dict[str, Any]  # a row's, apart from its key and those that are blank


class Range(NamedTuple):
    low: float
    high: float
    advice: str


POSITIVE = Range(1 / LARGEST_VALUE, LARGEST_VALUE, "a number above 0")
LARGEST_LOG = 100.0  # of a multiplicative bias
COUNT, FREE, PERCENT = UNITS = "count", "free", "percent"
REFERENCE, IGNORE = ROLES = "reference", "ignore"

# By the name of its key: what each column of a table takes, which is a range, words or any text.
COLUMNS: dict[str, dict[str, Range | list[str] | None]] = {
    "task": {
        "name": None,
        "capacity": POSITIVE,
        "latitude": Range(-90, 90, "degrees from -90 to 90"),
        "longitude": Range(-180, 180, "degrees from -180 to 180"),
    },
    "worker": {
        "unit": list(UNITS),
        "role": list(ROLES),
        "bias": Range(-LARGEST_VALUE, LARGEST_VALUE, "a finite number"),
        "precision": POSITIVE,
        "scale": ["additive", "multiplicative"],
        "claims": Range(0, LARGEST_VALUE, "a number, 0 or more"),
    },
}
NUMBERS = [n for own in COLUMNS.values() for n in own if isinstance(own[n], Range)]
# The rest of a table of abilities, so that an earlier run's is a valid table of workers.
PASSED_OVER = {"task": (), "worker": ("flag", "flagged_since", "copy_of", "revision", "epoch")}
NO_HEADING = (UNNAMED, "Unnamed: ", "__index_level_")  # as a sheet and pandas name such a column


class Lookup:
    """A table that has been checked. Its `rows`, by name, can be saved as JSON."""

    def __init__(self, rows: dict[str, Cells], origins: dict[str, str] | None = None) -> None:
        self.rows, self._origins = rows, origins or {}
        self._columns: dict[str, NDArray[Any]] = {}
        self._texts: dict[str, pa.LargeStringArray] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Lookup) and self.rows == other.rows

    def find(self, names: pa.LargeStringArray) -> NDArray[Any]:
        """The row of each name, as an index into a `column`."""
        return np.asarray(pc.index_in(names, self._names).fill_null(len(self.rows)))

    def column(self, name: str, blank: Any = math.nan) -> NDArray[Any]:
        """Its cells, and one more, which is blank, for the names that are not listed."""
        if name not in self._columns:
            cells = (row.get(name, blank) for row in self.rows.values())
            self._columns[name] = np.array([*cells, blank])
        return self._columns[name]

    def texts(self, name: str) -> pa.LargeStringArray:
        """As `column`, for text, in which a blank is null."""
        if name not in self._texts:
            self._texts[name] = pa.array(
                [*(row.get(name) for row in self.rows.values()), None], TEXT
            )
        return self._texts[name]

    def warn_of_near_misses(self, unlisted: pa.LargeStringArray) -> None:
        """A worker who is listed under another spelling would silently lose its unit."""
        if not len(unlisted):
            return
        near = pc.index_in(_loosely(unlisted), _loosely(self._names))
        pairs = unlisted.filter(near.is_valid()), self._names.take(near.drop_null())
        for name, spelt in zip(*(names.to_pylist() for names in pairs), strict=True):
            say_once(f"{name!r} is not in its table, but {spelt!r} is. Are they the same?")

    def refuse(self, faulty: Callable[[Cells], object], fault: str) -> None:
        """Raise an error that names the first row with this fault, if there is one."""
        for name, row in self.rows.items():
            if faulty(row):
                where = self._origins.get(name, f"the saved row for {name!r}")
                raise InputError(f"{where}: {fault.format_map(row)}")

    @cached_property
    def _names(self) -> pa.LargeStringArray:
        return pa.array(list(self.rows), TEXT)


def _loosely(names: pa.LargeStringArray) -> pa.LargeStringArray:
    return pc.utf8_lower(pc.utf8_trim_whitespace(names))


def for_lookup(key: str, flags: dict[str, Any]) -> Mapping:
    """The mapping by which a file's header is found, given the flags of the claims."""
    shared = {name: flags[name] for name in SHARED_FLAGS if name in flags}
    return Mapping(task=key, worker="", value="", time="", id=tuple(COLUMNS[key]), **shared)


def to_lookup(key: str, batches: Iterable[Records], mapping: Mapping | None = None) -> Lookup:
    """Read a table whose key is `task` or `worker`. Blank rows are skipped."""
    batches, rows, origins = list(batches), {}, dict[str, str]()
    for records in batches:
        for row, fault in records.faults.items():
            raise bad_row(records, row, fault)
        names, columns = _keys(key, records), _columns(key, records, batches, mapping)
        places = records.origins(np.arange(len(names)))
        for row, (name, origin) in enumerate(zip(names, places, strict=True)):
            cells = {column: own[row] for column, own in columns.items() if own[row] is not None}
            if name in rows:
                raise bad_row(records, row, f"{name!r} is listed already, at {origins[name]}")
            if name.strip():
                rows[name], origins[name] = cells, origin
            elif cells:
                raise bad_row(records, row, f"the {key} is missing")
    lookup = Lookup(rows, origins)
    lookup.refuse(
        lambda row: row.get("scale") == "multiplicative" and abs(row.get("bias", 0)) > LARGEST_LOG,
        "the bias is {bias:g}, but a multiplicative one is a logarithm; give 0.1 for 10% high",
    )
    return lookup


def _keys(key: str, records: Records) -> list[str]:
    if (column := records.lookup([key])) is None:
        raise InputError(
            f"{records.source} needs the column {key} (found: {listed(records.fields)}); "
            "rename the right one"
        )
    for field in records.fields:
        known = fold(field) in (key, *COLUMNS[key], *PASSED_OVER[key])
        if not (known or field.startswith(NO_HEADING)):
            raise InputError(
                f"{records.source}, header row: {listed([field])!r} is not a column of a {key} "
                f"table; remove it, or rename it to one of {', '.join(COLUMNS[key])}"
            )
    names, bad = arrays.text(column)
    if bad.any():
        raise bad_row(records, int(bad.argmax()), f"the {key} is not UTF-8 text")
    return list(names.to_pylist())


def _columns(
    key: str, records: Records, whole: Sequence[Records], mapping: Mapping | None
) -> dict[str, list[Any]]:
    """The cells of each column that is there, with None for a blank."""
    columns = {}
    for name, takes in COLUMNS[key].items():
        if (column := records.lookup([name])) is None:
            continue
        texts = [cell.strip() for cell in arrays.text(column)[0].to_pylist()]
        blanks = arrays.is_blank(column)
        cells: list[Any] = [None if blanks[row] else text for row, text in enumerate(texts)]
        wrong, advice = [], ""
        if isinstance(takes, Range):
            numbers, advice = _numbers(name, column, records, whole, mapping), takes.advice
            cells = [cell and number for cell, number in zip(cells, numbers, strict=True)]
            wrong = [cell is not None and not takes.low <= cell <= takes.high for cell in cells]
        elif takes:
            cells, advice = [cell and fold(cell) for cell in cells], f"one of {', '.join(takes)}"
            wrong = [cell is not None and cell not in takes for cell in cells]
        if any(wrong):
            row = wrong.index(True)
            raise bad_row(records, row, f"the {name} is {listed([texts[row]])!r}, not {advice}")
        columns[name] = cells
    return columns


def _numbers(
    name: str, column: pa.Array, records: Records, whole: Sequence[Records], mapping: Mapping | None
) -> list[float]:
    """Each column shows its own decimal mark, as positions are often pasted in from elsewhere."""

    def votes(name: str) -> Counter[str]:
        parts = (part.lookup([name]) for part in whole)
        return sum((mark_votes(part) for part in parts if part is not None), Counter[str]())

    def convention() -> str | None:
        shown = conventions.decimal_mark(votes(name), records.has_semicolons)
        if shown == conventions.UNSHOWN and any(votes(one)[conventions.COMMA] for one in NUMBERS):
            shown = None  # beside 52,48, the point in 1.250 cannot be taken for granted
        return shown or (mapping and mapping.decimal) or shown

    numbers, _, doubtful = read_numbers(column, convention)
    if message := ambiguity_error("value", column, doubtful, records):
        raise InputError(message if mapping else without_flags(message))
    return list(numbers.tolist())
