"""Unpivots wide tables, which have a column for each worker or for each task."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from qtf_stream.claims.batch import TEXT
from qtf_stream.claims.cells import arrays
from qtf_stream.claims.cells.columns import numbers
from qtf_stream.claims.errors import InputError
from qtf_stream.claims.records.base import Records, Rows
from qtf_stream.claims.records.documents import follow_all, parse_embedded
from qtf_stream.claims.records.expanded import Expanded, LazyColumn
from qtf_stream.claims.records.mapping import HEADING, Mapping, listed, missing_field
from qtf_stream.claims.records.paths import (
    Wildcard,
    expands,
    fold,
    match_wildcard,
    paths_of,
    starts_at,
)

CELL = "$cell"
UNNAMED = "$unnamed "  # with its number, the name of a sheet's column that has no heading
NO_ANSWER = ("NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NULL", "null", "None", "-", ".")


def melt(records: Records, rows: Records, mapping: Mapping) -> tuple[Records, Mapping]:
    """Make a row for each cell that is not blank. `rows` has each record's mapped fields."""
    found = {names[0]: rows.lookup(names) for _, names in mapping.used()}
    taken = mapping.fields()
    if (
        records.has_schema
        and mapping.across == "worker"
        and not mapping.task
        and found["task"] is None
    ):
        first = _first_column(records, mapping)
        found["task"], taken = records.lookup(first), taken + first
    columns = _columns(records, mapping, taken)
    headings = list(columns)

    cells, owners, which = [], [], []
    for k, column in enumerate(map(arrays.plain, columns.values())):
        filled = np.flatnonzero(~arrays.is_blank(column))
        cells.append(column.take(filled))
        owners.append(filled)
        which.append(np.full(len(filled), k))
    # Faulty records and tombstones have no cells, but each needs a row to be reported.
    unparsed = np.array([*rows.faults, *rows.tombstones], np.int64)
    cells.append(pa.nulls(len(unparsed), cells[0].type if cells else TEXT))
    owner = np.concatenate([*owners, unparsed])
    order = np.argsort(owner, kind="stable")
    owner = owner[order]
    column_number = np.concatenate([*which, np.full(len(unparsed), len(headings))])[order]

    fields = {
        name: LazyColumn(arrays.plain(c), owner) for name, c in found.items() if c is not None
    }
    fields[HEADING] = LazyColumn(arrays.from_objects([*headings, None]), column_number)
    fields[CELL] = LazyColumn(arrays.stack(cells), order)
    unnamed = [k for k, heading in enumerate(headings) if heading.startswith(UNNAMED)]
    orphans = np.flatnonzero(np.isin(column_number, unnamed)).tolist()

    def places(at: Rows) -> list[str]:
        return [
            f"column {listed([headings[k]])}" if k < len(headings) else ""
            for k in column_number[at]
        ]

    faults = dict.fromkeys(orphans, "its column has no heading")
    roles = {"task": mapping.task, "worker": mapping.worker, str(mapping.across): HEADING}
    long = replace(
        mapping,
        wide=False,
        task=roles["task"],
        worker=roles["worker"],
        value=CELL,
        id=(*mapping.id, HEADING) if mapping.id else (),
        missing=(*mapping.missing, *NO_ANSWER),
    )
    melted = Expanded(records, owner, fields, faults=faults, refused=rows.faults, places=places)
    return melted, long


def _first_column(records: Records, mapping: Mapping) -> list[str]:
    """The first that no flag names is the task, unless it looks like a place's counts over time."""
    fields = records.fields
    first = [field for field in fields if not _is_taken(field, mapping.fields())][:1]
    if first and _is_taken(fields[0], list(mapping.names("time"))):
        values, bad = numbers(records.column(first[0]))
        if np.count_nonzero(~np.isnan(values)) > np.count_nonzero(bad):
            raise InputError(
                f"{records.source} has numbers in its column {first[0]!r}, after the time. If each "
                f"column is a place, pass --task '{HEADING}'; otherwise name the tasks' with --task"
            )
    return first


def _columns(records: Records, mapping: Mapping, taken: list[str]) -> dict[str, pa.Array]:
    """The columns of claims: those that no flag names, and that match any `--value`."""
    headings = [
        field
        for field in records.fields
        if not _is_taken(field, taken)
        and (field.startswith(UNNAMED) or not field.startswith(("$", "__index_level_")))
        and (not mapping.value or _matches(mapping.value, field))
    ]
    for heading, count in Counter(headings).most_common(1):
        if count > 1:
            raise InputError(f"{records.source} has {count} columns called {heading!r}; rename one")
    columns = {heading: records.column(heading) for heading in headings}
    for pattern in mapping.value.split("|") if mapping.value else ():
        columns |= _inner_columns(records, pattern, taken)
    if records.has_schema and not columns:
        if mapping.value:
            raise missing_field("value", mapping.value, records.names, records.source, True)
        raise InputError(
            f"{records.source} has no column of claims (found: {listed(records.names)}); "
            "--wide needs one for each worker"
        )
    return columns


def _inner_columns(records: Records, pattern: str, taken: list[str]) -> dict[str, pa.Array]:
    """The keys of an inner object that a path such as `payload.*` matches."""
    *outer, last = paths_of(pattern)[0]
    roots = [field for field in records.names if starts_at(pattern, field)]
    if (
        not outer
        or expands(tuple(outer))
        or isinstance(last, int)
        or any(_matches(pattern, f) for f in roots)
    ):
        return {}
    cells = map(parse_embedded, follow_all(records.documents(roots), tuple(outer)))
    objects = [cell if isinstance(cell, dict) else {} for cell in cells]
    wanted = (last.pattern or "") if isinstance(last, Wildcard) else last
    others = {paths_of(name)[0] for name in taken}
    return {
        str(key): arrays.from_objects([one.get(key) for one in objects])
        for key in dict.fromkeys(key for one in objects for key in one)
        if _matches(wanted, str(key)) and (*outer, key) not in others
    }


def _is_taken(field: str, names: list[str]) -> bool:
    return any(starts_at(name, field) for name in names)


def _matches(patterns: str, field: str) -> bool:
    return any(
        match_wildcard(pattern, field) is not None
        if "*" in pattern
        else fold(pattern) == fold(field)
        for pattern in patterns.split("|")
    )
